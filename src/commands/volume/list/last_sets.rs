//! The newest whole set of each volume.

use std::collections::BTreeMap;
use std::time::SystemTime;

use crate::cloud::{Cloud, CloudResult, Volume};
use crate::identity::VolumeId;
use crate::order::Order;
use crate::sets::Catalog;
use crate::state::tags::MoveStage;

/// A set that could be restored.
pub(super) struct LastSet {
    pub name: String,
    pub created: Option<SystemTime>,
    /// The volume that it was taken of.
    pub volume: VolumeId,
}

/// For each volume that has a set, the newest.
pub(super) struct LastSets {
    own: BTreeMap<VolumeId, LastSet>,
    predecessors: Predecessors,
}

impl LastSets {
    /// `former` may have volumes that the `listed` ones have replaced.
    pub(super) fn find(
        cloud: Cloud<'_>,
        listed: &[Volume],
        former: &[Volume],
    ) -> CloudResult<Self> {
        let predecessors = Predecessors::among(listed.iter().chain(former));
        let mut ids = Vec::from_iter(listed.iter().map(|volume| volume.id.clone()));
        ids.extend(predecessors.0.values().cloned());
        ids.order();
        ids.dedup();

        let mut own = BTreeMap::new();
        let sets = Catalog::sets_of(cloud, &ids)?;
        for set in sets.iter().filter(|set| set.flaw().is_none()) {
            for member in &set.members {
                own.entry(member.volume_id.clone()).or_insert(LastSet {
                    name: set.name.clone(),
                    created: set.created(),
                    volume: member.volume_id.clone(),
                });
            }
        }
        Ok(Self { own, predecessors })
    }

    /// Until a moved or restored volume has a set of its own, a restore would take its predecessor's.
    pub(super) fn of<'a>(&'a self, mut id: &'a VolumeId) -> Option<&'a LastSet> {
        // Tags can be edited into a circle.
        for _ in 0..=self.predecessors.0.len() {
            if let Some(set) = self.own.get(id) {
                return Some(set);
            }
            id = self.predecessors.0.get(id)?;
        }
        None
    }
}

/// For each volume that took another's place, that other.
struct Predecessors(BTreeMap<VolumeId, VolumeId>);

impl Predecessors {
    fn among<'a>(volumes: impl Iterator<Item = &'a Volume>) -> Self {
        let mut links = BTreeMap::new();
        for volume in volumes {
            match MoveStage::of(&volume.tags) {
                Some(MoveStage::From(old)) => links.insert(volume.id.clone(), old),
                Some(MoveStage::To(new)) => links.insert(new, volume.id.clone()),
                _ => None,
            };
        }
        Self(links)
    }
}

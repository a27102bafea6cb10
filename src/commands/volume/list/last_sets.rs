//! The newest whole set of each volume.

use std::collections::BTreeMap;
use std::time::SystemTime;

use crate::cloud::{Cloud, CloudResult, TagFilter, Volume};
use crate::identity::VolumeId;
use crate::order::Order;
use crate::sets::SnapshotSet;
use crate::state::sets::MEMBERS_TAG;
use crate::state::tags::MoveStage;

/// A set that could be restored.
#[derive(Clone)]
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
        let mut judge = Judge {
            cloud,
            fetched: BTreeMap::new(),
        };
        for set in SnapshotSet::among(cloud.snapshots_of(&ids)?) {
            let is_news = set
                .members
                .iter()
                .any(|member| !own.contains_key(&member.volume_id));
            if !is_news || !judge.is_whole(&set)? {
                continue;
            }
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

/// Tells whether a set is whole, although some of its members are of volumes that are not listed.
struct Judge<'a> {
    cloud: Cloud<'a>,
    /// The names of the whole sets, for each list of members. One call settles all that share a list.
    fetched: BTreeMap<String, Vec<String>>,
}

impl Judge<'_> {
    fn is_whole(&mut self, set: &SnapshotSet) -> CloudResult<bool> {
        if set.has_all_members() {
            return Ok(set.flaw().is_none());
        }
        let Some(members) = set
            .members
            .first()
            .and_then(|first| first.tags.get(MEMBERS_TAG))
        else {
            return Ok(false);
        };
        if !self.fetched.contains_key(members) {
            let alike = [TagFilter::equals(MEMBERS_TAG, members)];
            let mut sets = SnapshotSet::among(self.cloud.snapshots(&alike)?);
            sets.retain(|set| set.flaw().is_none());
            let mut names = Vec::from_iter(sets.into_iter().map(|set| set.name));
            names.order();
            self.fetched.insert(members.clone(), names);
        }
        Ok(self.fetched[members].binary_search(&set.name).is_ok())
    }
}

//! The newest whole set of each volume.

use std::collections::BTreeMap;
use std::time::SystemTime;

use crate::acquire::before_create::is_current;
use crate::cloud::{Cloud, CloudResult, Snapshot, Volume};
use crate::identity::VolumeId;
use crate::order::Order;
use crate::sets::{Catalog, SnapshotSet, is_original};
use crate::state::sets::SET_TAG;
use crate::state::tags::{CREATE_TAG, MoveStage, descriptive, put_back};

/// A set that could be restored.
pub(super) struct LastSet {
    pub name: String,
    pub created: Option<SystemTime>,
    /// The volume that it was taken of.
    pub volume: VolumeId,
}

impl LastSet {
    fn new(set: &SnapshotSet, member: &Snapshot) -> Self {
        Self {
            name: set.name.clone(),
            created: set.created(),
            volume: member.volume_id.clone(),
        }
    }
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
        if cloud.profile().lacks_snapshots {
            return Ok(Self { own, predecessors });
        }
        let sets = Catalog::sets_of(cloud, &ids)?;
        for set in sets.iter().filter(|set| set.flaw().is_none()) {
            for member in &set.members {
                own.entry(member.volume_id.clone())
                    .or_insert(LastSet::new(set, member));
            }
        }
        let mut found = Self { own, predecessors };
        for volume in listed.iter().chain(former) {
            if found.of(&volume.id).is_none()
                && let Some(set) = made_from(cloud, volume)?
            {
                found.own.insert(volume.id.clone(), set);
            }
        }
        Ok(found)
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

/// The set that a lost volume was restored from. With no old volume, no tag links the two.
fn made_from(cloud: Cloud<'_>, volume: &Volume) -> CloudResult<Option<LastSet>> {
    // Every root disk has a source too, and must not cost a call.
    let is_volinits = put_back(&volume.tags).contains_key(CREATE_TAG);
    let Some(source) = volume.source.as_ref().filter(|_| is_volinits) else {
        return Ok(None);
    };
    let Some(snapshot) = cloud.describe_snapshot(source)? else {
        return Ok(None);
    };
    let Some(name) = snapshot.tags.get(SET_TAG) else {
        return Ok(None);
    };
    if is_clone(cloud, volume, &snapshot)? {
        return Ok(None);
    }
    let whole = SnapshotSet::fetch(cloud, name)?.filter(|set| set.flaw().is_none());
    Ok(whole.map(|set| LastSet::new(&set, &snapshot)))
}

/// A clone has other tags than its snapshot, or an original that goes on.
fn is_clone(cloud: Cloud<'_>, volume: &Volume, snapshot: &Snapshot) -> CloudResult<bool> {
    let mut shared = descriptive(&put_back(&volume.tags));
    shared.retain(|key, _| snapshot.tags.contains_key(key));
    if shared.is_empty()
        || shared
            .iter()
            .any(|(key, value)| snapshot.tags[key] != *value)
    {
        return Ok(true);
    }
    if !is_original(snapshot) {
        return Ok(false);
    }
    let original = cloud.describe(&snapshot.volume_id)?;
    Ok(original.is_some_and(|original| is_current(&original)))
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

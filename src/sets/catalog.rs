//! Asking the cloud for some selectors' snapshots, and for no other's.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::set::SnapshotSet;
use super::subject::Subject;
use crate::cloud::{Cloud, CloudResult, Snapshot, TagFilter};
use crate::identity::VolumeId;
use crate::order::Order;
use crate::state::sets::{MEMBERS_TAG, SET_TAG};

/// The snapshots that some subjects match. Both lists have the newest first.
#[derive(Debug, Default)]
pub(crate) struct Catalog {
    /// With all of their members, whoever's those are.
    pub sets: Vec<SnapshotSet>,
    /// Those that have no set's tag.
    pub loose: Vec<Snapshot>,
}

impl Catalog {
    pub(crate) fn fetch(cloud: Cloud<'_>, subjects: &[Subject]) -> CloudResult<Self> {
        let mut catalog = Self::of(Self::matches(cloud, subjects)?);
        catalog.complete(cloud)?;
        Ok(catalog)
    }

    /// Only the sets. Other tools' snapshots of the same volumes cost nothing.
    pub(crate) fn sets_of(cloud: Cloud<'_>, volumes: &[VolumeId]) -> CloudResult<Vec<SnapshotSet>> {
        let in_a_set = TagFilter::any_value(SET_TAG);
        let mut catalog = Self::of(cloud.call(|provider, deadline| {
            provider
                .snapshots()?
                .of_volumes_with(volumes, &in_a_set, deadline)
        })?);
        catalog.complete(cloud)?;
        Ok(catalog.sets)
    }

    /// By their tags, and by their volumes, since a selector can change.
    pub(crate) fn matches(cloud: Cloud<'_>, subjects: &[Subject]) -> CloudResult<Vec<Snapshot>> {
        let (mut snapshots, mut seen) = (Vec::new(), BTreeSet::new());
        let mut add = |mut more: Vec<Snapshot>| {
            more.retain(|snapshot| seen.insert(snapshot.id.clone()));
            snapshots.append(&mut more);
        };
        for subject in subjects {
            if !subject.tags.is_empty() && subject.id.is_none() {
                add(cloud.snapshots(&subject.tags)?);
            }
        }
        let volumes = Vec::from_iter(subjects.iter().flat_map(|one| one.volumes.clone()));
        if !volumes.is_empty() {
            add(cloud.snapshots_of(&volumes)?);
        }
        Ok(snapshots)
    }

    pub(crate) fn of(snapshots: Vec<Snapshot>) -> Self {
        let (members, mut loose): (Vec<_>, Vec<_>) = snapshots
            .into_iter()
            .partition(|snapshot| snapshot.tags.contains_key(SET_TAG));
        loose.order_by_key(|snapshot| Reverse(snapshot.created));
        Self {
            sets: SnapshotSet::among(members),
            loose,
        }
    }

    fn complete(&mut self, cloud: Cloud<'_>) -> CloudResult<()> {
        let partial = self.sets.iter().filter(|set| !set.has_all_members());
        let rosters = rosters_of(partial);
        self.add_sets_with(cloud, &rosters)
    }

    /// For another region, where volumes' IDs say nothing. It has all sets of the same volumes as `like`.
    pub(crate) fn fetch_like(
        cloud: Cloud<'_>,
        subjects: &[Subject],
        like: &[&SnapshotSet],
    ) -> CloudResult<Self> {
        let mut subjects = subjects.to_vec();
        subjects
            .iter_mut()
            .for_each(|subject| subject.volumes.clear());
        let mut catalog = Self::of(Self::matches(cloud, &subjects)?);
        let partial = catalog.sets.iter().filter(|set| !set.has_all_members());
        let rosters = rosters_of(partial.chain(like.iter().copied()));
        catalog.add_sets_with(cloud, &rosters)?;
        Ok(catalog)
    }

    /// Takes the place of the set of that name.
    pub(crate) fn put(&mut self, set: SnapshotSet) {
        self.sets.retain(|other| other.name != set.name);
        let place = self.sets.partition_point(|other| other.rank() > set.rank());
        self.sets.insert(place, set);
    }

    /// All sets of the same volumes have one roster, so this costs a call for each change of a volume.
    fn add_sets_with(&mut self, cloud: Cloud<'_>, rosters: &BTreeSet<String>) -> CloudResult<()> {
        if rosters.is_empty() {
            return Ok(());
        }
        let mut snapshots = Vec::new();
        for roster in rosters {
            snapshots.extend(cloud.snapshots(&[TagFilter::equals(MEMBERS_TAG, roster)])?);
        }
        for set in std::mem::take(&mut self.sets) {
            snapshots.extend(set.members.into_iter().chain(set.spares));
        }
        let mut seen = BTreeSet::new();
        snapshots.retain(|snapshot| seen.insert(snapshot.id.clone()));
        self.sets = SnapshotSet::among(snapshots);
        Ok(())
    }

    pub(crate) fn named(&self, name: &str) -> Option<&SnapshotSet> {
        self.sets.iter().find(|set| set.name == name)
    }

    /// The set that has this snapshot.
    pub(crate) fn set_with(&self, id: &str) -> Option<&SnapshotSet> {
        self.sets.iter().find(|set| set.contains(id))
    }
}

fn rosters_of<'s>(sets: impl Iterator<Item = &'s SnapshotSet>) -> BTreeSet<String> {
    let mut rosters = BTreeSet::new();
    for set in sets {
        rosters.extend(set.members[0].tags.get(MEMBERS_TAG).cloned());
    }
    rosters
}

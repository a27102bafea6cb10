//! When a snapshot that is in no set counts as `latest`. It says neither whose it is nor, if it is a copy, of when.

use std::collections::BTreeSet;
use std::time::Duration;

use super::catalog::Catalog;
use super::latest::{NAME_ONE, Source};
use super::set::{SnapshotSet, is_original};
use super::subject::Subject;
use crate::cloud::{Snapshot, SnapshotOrigin, TagFilter};
use crate::error::{Error, Exit, Result};
use crate::order::gather;
use crate::state::tags::{OWN_PREFIX, descriptive};

/// Snapshots that are this close in time belong to one round of a backup tool.
const ONE_ROUND: Duration = Duration::from_secs(3600);

/// The newest usable snapshot that is in no set, if it is newer than `set`.
pub(super) fn newest_loose<'c>(
    subject: &Subject,
    catalog: &'c Catalog,
    foreign: &[&SnapshotSet],
    set: Option<&Source>,
) -> Result<Option<&'c Snapshot>> {
    let members = foreign
        .iter()
        .flat_map(|set| &set.members)
        .filter(|one| is_original(one));
    let foreign_volumes: BTreeSet<_> = gather(members.map(|member| &member.volume_id));
    let usable = Vec::from_iter(catalog.loose.iter().filter(|snapshot| {
        snapshot.is_usable()
            && is_candidate(subject, snapshot)
            && !foreign_volumes.contains(&snapshot.volume_id)
    }));
    let Some(newest) = usable
        .first()
        .filter(|one| set.is_none_or(|set| set.moment < one.created))
    else {
        return Ok(None);
    };
    refuse_other_disks(newest, &usable)?;
    if let Some(set) = set {
        refuse_lesser_witness(subject, newest, set)?;
    }
    let known = set.map(|set| &set.snapshots[0]);
    if let Some(known) = known.or(usable.iter().copied().find(|one| subject.owns(one))) {
        refuse_narrower(subject, newest, known)?;
    }
    Ok(Some(newest))
}

/// A move's snapshot lacks the tags, and is nobody's backup.
pub(super) fn is_candidate(subject: &Subject, snapshot: &Snapshot) -> bool {
    subject.matches(snapshot) && TagFilter::all_match(&subject.tags, &snapshot.tags)
}

/// A launch template's tags land on root disks too, and backup tools copy them to their snapshots.
fn refuse_other_disks(newest: &Snapshot, usable: &[&Snapshot]) -> Result<()> {
    if is_known_to_volinit(newest) {
        return Ok(());
    }
    let rival = usable.iter().find(|other| {
        other.volume_id != newest.volume_id
            && other.size_gib != newest.size_gib
            && is_same_round(newest, other)
    });
    let Some(rival) = rival else { return Ok(()) };
    let what = format!(
        "the latest snapshots are of different disks: {} of {} has {} GiB, and {} of {} has {} GiB",
        newest.id, newest.volume_id, newest.size_gib, rival.id, rival.volume_id, rival.size_gib
    );
    Err(Error::new(Exit::Ambiguous, what)
        .fix("One may be a root disk's. Give a snapshot's ID, or select by a tag that only the data volume has"))
}

fn is_known_to_volinit(snapshot: &Snapshot) -> bool {
    snapshot.tags.keys().any(|key| key.starts_with(OWN_PREFIX))
}

/// A set says what it is of, and when. A loose snapshot beats it only if it can say as much.
fn refuse_lesser_witness(subject: &Subject, newest: &Snapshot, set: &Source) -> Result<()> {
    let known = &set.snapshots[0];
    let is_of_the_data = is_known_to_volinit(newest)
        || newest.volume_id == known.volume_id
        || subject.volumes.contains(&newest.volume_id);
    let why = if newest.origin != SnapshotOrigin::Volume {
        "is a copy, whose time is that of the copying"
    } else if !is_of_the_data && newest.size_gib != known.size_gib {
        "is of a disk of another size, such as a root disk"
    } else {
        return Ok(());
    };
    let what = format!("{} is later than {}, but {why}", newest.id, set.name);
    Err(Error::new(Exit::Ambiguous, what).fix(NAME_ONE))
}

fn is_same_round(newer: &Snapshot, older: &Snapshot) -> bool {
    let (Some(newer), Some(older)) = (newer.created, older.created) else {
        return false;
    };
    newer.duration_since(older).is_ok_and(|gap| gap < ONE_ROUND)
}

/// A loose snapshot names no selector. One of another volume, with a tag that `known` lacks, may be staging's.
fn refuse_narrower(subject: &Subject, newest: &Snapshot, known: &Snapshot) -> Result<()> {
    if subject.owns(newest) || newest.volume_id == known.volume_id {
        return Ok(());
    }
    let mut tags = descriptive(&newest.tags).into_iter();
    let Some((key, value)) = tags.find(|(key, value)| known.tags.get(key) != Some(value)) else {
        return Ok(());
    };
    let what = format!(
        "the latest snapshot, {}, may be another service's: unlike {}, it is of {} and has the tag {key}={value}",
        newest.id, known.id, newest.volume_id
    );
    Err(Error::new(Exit::Ambiguous, what).fix(NAME_ONE))
}

//! Which snapshot `--from-snapshot latest` means.

use std::cmp::Reverse;
use std::time::Duration;

use crate::cloud::{Cloud, Snapshot, SnapshotState, TagFilter};
use crate::error::{Error, Exit, Result};
use crate::state::tags::OWN_PREFIX;
use crate::suspicion;

/// Snapshots that are this close in time belong to one round of a backup tool.
const ONE_ROUND: Duration = Duration::from_secs(3600);

/// This account's newest snapshot with these tags that can be restored now.
pub(crate) fn latest_snapshot(cloud: Cloud<'_>, tags: &[TagFilter]) -> Result<String> {
    let mut all = cloud.snapshots(tags)?;
    all.sort_by_key(|snapshot| Reverse(snapshot.created));
    let usable: Vec<&Snapshot> = all
        .iter()
        .filter(|snapshot| snapshot.state == SnapshotState::Completed && !snapshot.is_archived)
        .collect();
    let Some(newest) = usable.first() else {
        let tags: Vec<_> = tags.iter().map(TagFilter::to_string).collect();
        let mut what = format!(
            "this account has no completed snapshot tagged {}",
            tags.join(" and ")
        );
        if let Some(other) = all.first() {
            what += &format!("; {}", condition(other));
        }
        return Err(Error::new(Exit::NoMatch, what)
            .fix("Give a snapshot's ID, or drop --from-snapshot to start with an empty volume"));
    };
    refuse_other_disks(newest, &usable)?;
    if all[0].id != newest.id {
        suspicion::warn(
            format!(
                "restoring {}, which is {} old, because the newer {}",
                newest.id,
                age(newest),
                condition(&all[0])
            ),
            "To have the newer one, delete the restored volume and run this again once that is ready",
        );
    }
    log::info!(
        "the latest snapshot is {}, which is {} old",
        newest.id,
        age(newest)
    );
    Ok(newest.id.clone())
}

/// A launch template's tags land on root disks too, and backup tools copy them to their snapshots.
fn refuse_other_disks(newest: &Snapshot, usable: &[&Snapshot]) -> Result<()> {
    if newest.tags.keys().any(|key| key.starts_with(OWN_PREFIX)) {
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

fn is_same_round(newer: &Snapshot, older: &Snapshot) -> bool {
    let (Some(newer), Some(older)) = (newer.created, older.created) else {
        return false;
    };
    newer.duration_since(older).is_ok_and(|gap| gap < ONE_ROUND)
}

fn condition(snapshot: &Snapshot) -> String {
    let Snapshot { id, status, .. } = snapshot;
    match &snapshot.progress {
        _ if snapshot.is_archived => format!("{id} is archived"),
        Some(progress) => format!("{id} is {status} ({progress})"),
        None => format!("{id} is {status}"),
    }
}

pub(crate) fn age(snapshot: &Snapshot) -> humantime::FormattedDuration {
    let age = snapshot
        .created
        .and_then(|time| time.elapsed().ok())
        .unwrap_or_default();
    humantime::format_duration(Duration::from_secs(age.as_secs()))
}

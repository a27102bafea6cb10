//! `lock`: keeping a set from being deleted for some days.

use std::time::Duration;

use crate::cloud::{Cloud, DESCRIPTION_LAG, Fault, Snapshot, SnapshotState};
use crate::error::{Error, Exit, Result};
use crate::sets::SnapshotSet;
use crate::wait::Polling;

/// How many sets a later run looks at, since each costs calls.
const MOST_CAUGHT_UP: usize = 2;
const DAY: Duration = Duration::from_secs(86_400);

/// Locks the set, unless it is `days` old already. A lock that it has stays as it is.
pub(super) fn set(cloud: Cloud<'_>, set: &SnapshotSet, days: Option<u32>) -> Result<()> {
    snapshots(cloud, set, &set.members, days)
}

/// Locks some snapshots of `set`, or their copies. A late lock lasts as long as any, since the policy allows no other.
pub(super) fn snapshots(
    cloud: Cloud<'_>,
    set: &SnapshotSet,
    snapshots: &[Snapshot],
    days: Option<u32>,
) -> Result<()> {
    let now = cloud.clock.time_of_day();
    let age = set
        .created()
        .and_then(|moment| now.duration_since(moment).ok());
    let Some(days) = days.filter(|days| set.label.wants_lock && age < Some(DAY * *days)) else {
        return Ok(());
    };
    for snapshot in snapshots {
        if snapshot.state != SnapshotState::Failed {
            one(cloud, &snapshot.id, days)?;
        }
    }
    Ok(())
}

fn one(cloud: Cloud<'_>, id: &str, days: u32) -> Result<()> {
    // A denial is not waited out, since the next run catches up.
    let cloud = cloud.if_possible();
    let mut waiter = cloud.within(DESCRIPTION_LAG).waiter(Polling::Command);
    loop {
        match cloud.call(|provider, deadline| provider.safekeeping()?.lock(id, days, deadline)) {
            Ok(()) => return Ok(()),
            // A new snapshot can be unknown for a moment.
            Err(error) if error.fault() == Fault::NotFound && waiter.pause() => {}
            Err(error) => {
                return Err(Error::from(error)
                    .with_exit(Exit::Cloud)
                    .at(format!("cannot lock {id}")));
            }
        }
    }
}

/// For a lock's failure that another error is about to hide.
pub(super) fn mention(locked: &Result<()>) {
    if let Err(error) = locked {
        log::error!("{error}");
    }
}

/// Locks what the last runs may have failed to. `sets` has the newest first.
pub(super) fn catch_up(cloud: Cloud<'_>, sets: &[&SnapshotSet], days: Option<u32>) -> Result<()> {
    let whole = sets.iter().filter(|set| set.flaw().is_none());
    whole
        .take(MOST_CAUGHT_UP)
        .try_for_each(|whole| set(cloud, whole, days))
}

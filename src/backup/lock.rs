//! `lock`: keeping a set from being deleted for some days.

use crate::cloud::Cloud;
use crate::error::{Error, Result};
use crate::sets::SnapshotSet;

/// How many sets a later run looks at, since each costs calls.
const MOST_CAUGHT_UP: usize = 2;
const SECONDS_IN_A_DAY: u64 = 86_400;

/// Locks the set until it is `days` old. A lock that it has stays as it is.
pub(super) fn set(cloud: Cloud<'_>, set: &SnapshotSet, days: Option<u32>) -> Result<()> {
    let now = cloud.clock.time_of_day();
    let age = set
        .created()
        .and_then(|moment| now.duration_since(moment).ok());
    let days_gone = age.unwrap_or_default().as_secs() / SECONDS_IN_A_DAY;
    let days_left = days.unwrap_or(0).saturating_sub(days_gone as u32);
    if days_left == 0 || !set.label.wants_lock {
        return Ok(());
    }
    for member in &set.members {
        cloud
            .call(|provider, deadline| {
                provider
                    .safekeeping()?
                    .lock(&member.id, days_left, deadline)
            })
            .map_err(|error| Error::from(error).at(format!("cannot lock {}", member.id)))?;
    }
    Ok(())
}

/// Locks what the last runs may have failed to. `sets` has the newest first.
pub(super) fn catch_up(cloud: Cloud<'_>, sets: &[&SnapshotSet], days: Option<u32>) -> Result<()> {
    let whole = sets.iter().filter(|set| set.flaw().is_none());
    whole
        .take(MOST_CAUGHT_UP)
        .try_for_each(|whole| set(cloud, whole, days))
}

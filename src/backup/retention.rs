//! Which of a branch's sets go, and deleting them.

use std::time::{Duration, SystemTime};

use crate::clock::as_millis;
use crate::cloud::{Cloud, Fault, SnapshotState, TagFilter};
use crate::config::{BackupSettings, Keep};
use crate::error::{Error, Result};
use crate::sets::{SnapshotSet, is_own};
use crate::state::tags::{RESTORE_TAG, RestoreMark};

/// No freeze is longer, so a set that is not sealed by then never will be.
const SEALING_TIME: Duration = Duration::from_secs(3600);
const MILLIS_IN_A_DAY: u64 = 86_400_000;

/// Numbers the period that a moment is in.
type PeriodOf = fn(SystemTime) -> u64;

/// Keeps the last set of each of some periods.
struct Tier {
    room: usize,
    /// Without it, each set has a period of its own.
    period_of: Option<PeriodOf>,
    last_period: Option<u64>,
}

impl Tier {
    fn keeps(&mut self, set: &SnapshotSet) -> bool {
        let period = self
            .period_of
            .zip(set.created())
            .map(|(period_of, moment)| period_of(moment));
        if self.room == 0 || (period.is_some() && period == self.last_period) {
            return false;
        }
        self.room -= 1;
        self.last_period = period;
        true
    }
}

fn day(moment: SystemTime) -> u64 {
    as_millis(moment) / MILLIS_IN_A_DAY
}

/// A week begins on Monday, and 1970 began on a Thursday.
fn week(moment: SystemTime) -> u64 {
    (day(moment) + 3) / 7
}

/// Counts by the calendar's cycles, from a March, so that a leap day ends its year.
fn month(moment: SystemTime) -> u64 {
    let quarter_days = 4 * (day(moment) + 719_468) + 3;
    let (century, day_of_century) = (quarter_days / 146_097, quarter_days % 146_097 / 4);
    let quarter_days = 4 * day_of_century + 3;
    let (year, day_of_year) = (quarter_days / 1461, quarter_days % 1461 / 4);
    (100 * century + year) * 12 + (5 * day_of_year + 2) / 153
}

/// Those of `sets`, which has the newest first, that no tier keeps. A pure decision.
///
/// A set that is not whole takes up no place, and goes once `keep.last` whole ones are newer.
pub(super) fn expired<'s>(
    sets: &[&'s SnapshotSet],
    keep: Keep,
    now: SystemTime,
) -> Vec<&'s SnapshotSet> {
    let periods: [Option<PeriodOf>; 4] = [None, Some(day), Some(week), Some(month)];
    let rooms = [keep.last.max(1), keep.daily, keep.weekly, keep.monthly];
    let mut tiers = Vec::from_iter(
        rooms
            .into_iter()
            .zip(periods)
            .map(|(room, period_of)| Tier {
                room,
                period_of,
                last_period: None,
            }),
    );
    let mut expired = Vec::new();
    for set in sets
        .iter()
        .filter(|set| keep.is_set() && may_expire(set, now))
    {
        let mut is_kept = false;
        if set.flaw().is_none() {
            for tier in &mut tiers {
                is_kept |= tier.keeps(set);
            }
        } else {
            is_kept = tiers[0].room > 0;
        }
        if !is_kept {
            expired.push(*set);
        }
    }
    expired
}

/// A person's set stays, and so does one that a person or another tool has archived or copied.
fn may_expire(set: &SnapshotSet, now: SystemTime) -> bool {
    let is_young = set
        .created()
        .is_none_or(|moment| now < moment + SEALING_TIME);
    let is_at_rest = set
        .members
        .iter()
        .all(|member| member.state != SnapshotState::Pending && !member.is_archived);
    set.label.may_expire
        && is_at_rest
        && (set.is_sealed() || !is_young)
        && set.members.iter().all(is_own)
}

/// `sets` are of one branch, and the first is whole. Returns the names of those that went.
/// `place` follows each name in the log.
pub(super) fn prune(
    cloud: Cloud<'_>,
    sets: &[&SnapshotSet],
    settings: &BackupSettings,
    place: &str,
) -> Result<Vec<String>> {
    let now = cloud.clock.time_of_day();
    let expired = expired(sets, settings.keep, now);
    let mut deleted = Vec::new();
    if expired.is_empty() {
        return Ok(deleted);
    }
    let restoring = cloud.list(&[TagFilter::any_value(RESTORE_TAG)])?;
    let marks = restoring.iter().filter(|volume| !volume.is_gone());
    let marks = Vec::from_iter(marks.filter_map(|volume| RestoreMark::of(&volume.tags)));
    let mut has_met_a_lock = false;
    for set in expired.into_iter().rev() {
        // If an older set's lock still holds, so does this one's.
        let is_locked = set.label.wants_lock
            && day(now).saturating_sub(set.created().map_or(0, day))
                < settings.lock_days.unwrap_or(0).into();
        if is_locked && has_met_a_lock {
            continue;
        }
        if marks
            .iter()
            .any(|mark| mark.source == set.name || set.contains(&mark.source))
        {
            log::warn!("{} stays, since a restore of it is unfinished", set.name);
        } else if delete(cloud, set, sets[0])? {
            log::info!("deleted {}{place}", set.name);
            deleted.push(set.name.clone());
        } else {
            has_met_a_lock |= is_locked;
        }
    }
    Ok(deleted)
}

/// Whether all of it went. A snapshot that is locked, or that something depends on, does not fail the backup.
fn delete(cloud: Cloud<'_>, set: &SnapshotSet, newest: &SnapshotSet) -> Result<bool> {
    // The role's policy may go by today's selector.
    let is_of_old_selector = set.scope != newest.scope;
    let cloud = if is_of_old_selector {
        cloud.if_possible()
    } else {
        cloud
    };
    for snapshot in set.snapshots() {
        let Err(error) = cloud.delete_snapshot(&snapshot.id) else {
            continue;
        };
        match error.fault() {
            Fault::Conflict if set.label.wants_lock => {
                log::info!("{} stays for now: {}", set.name, error.summary())
            }
            Fault::Conflict | Fault::Rejected => {
                log::warn!("could not delete {} of {}: {error}", snapshot.id, set.name)
            }
            Fault::Denied if is_of_old_selector => log::warn!(
                "could not delete {}, which an earlier selector took: {error}",
                set.name
            ),
            _ => {
                return Err(Error::from(error)
                    .at(format!("the new set is complete, but {} stays", set.name)));
            }
        }
        return Ok(false);
    }
    Ok(true)
}

#[cfg(test)]
mod tests {
    use std::time::UNIX_EPOCH;

    use super::*;

    #[test]
    fn periods_change_where_the_calendar_does() {
        let date = |day: u64| UNIX_EPOCH + Duration::from_secs(day * 86_400 + 86_399);
        for day in 1..60_000 {
            let is_first = humantime::format_rfc3339(date(day)).to_string()[8..10] == *"01";
            assert_eq!(month(date(day)) - month(date(day - 1)), u64::from(is_first));
        }
        let monday = humantime::parse_rfc3339("2026-12-28T00:00:00Z").unwrap();
        assert_eq!(week(monday), week(monday - Duration::from_secs(1)) + 1);
        assert_eq!(
            week(monday),
            week(monday + Duration::from_secs(7 * 86_400 - 1))
        );
    }
}

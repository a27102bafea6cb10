//! Which of a branch's sets go, and deleting them.

use std::time::{Duration, SystemTime};

use crate::clock::as_millis;
use crate::cloud::{Cloud, CloudResult, Fault, SnapshotState, TagFilter, unless_silent};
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
    fn keeps(&mut self, created: Option<SystemTime>) -> bool {
        let period = self
            .period_of
            .zip(created)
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
    unkept(sets, keep, tiers(keep), now)
}

/// Those of `sets` that may go to make room for a new one, the least missed first. A pure decision.
///
/// The newest whole set is never among them, nor the newest that is also beyond doubt, nor the
/// newest that also shows one moment.
pub(super) fn dispensable<'s>(
    sets: &[&'s SnapshotSet],
    keep: Keep,
    now: SystemTime,
) -> Vec<&'s SnapshotSet> {
    let is_whole = |set: &&&SnapshotSet| set.flaw().is_none();
    let newest = sets.iter().find(is_whole);
    let is_good = |set: &&&SnapshotSet| is_whole(set) && !set.label.is_in_doubt;
    let last_good = sets.iter().find(is_good);
    let last_consistent = sets
        .iter()
        .find(|set| is_good(set) && !set.label.may_be_torn);
    let is_spared = |set: &SnapshotSet| {
        let mut spared = newest.into_iter().chain(last_good).chain(last_consistent);
        spared.any(|spared| spared.name == set.name)
    };

    let mut tiers = tiers(keep);
    for tier in &mut tiers {
        tier.keeps(Some(now));
    }
    let due = unkept(sets, keep, tiers, now);
    let (mut flawed, mut expiring, mut kept) = (Vec::new(), Vec::new(), Vec::new());
    for set in sets.iter().rev().copied() {
        if !keep.is_set() || !may_expire(set, now) || is_spared(set) {
            continue;
        }
        if set.flaw().is_some() {
            flawed.push(set);
        } else if due.iter().any(|due| due.name == set.name) {
            expiring.push(set);
        } else {
            kept.push(set);
        }
    }
    [flawed, expiring, kept].concat()
}

fn tiers(keep: Keep) -> [Tier; 4] {
    let tier = |room, period_of| Tier {
        room,
        period_of,
        last_period: None,
    };
    [
        tier(keep.last.max(1), None),
        tier(keep.daily, Some(day)),
        tier(keep.weekly, Some(week)),
        tier(keep.monthly, Some(month)),
    ]
}

fn unkept<'s>(
    sets: &[&'s SnapshotSet],
    keep: Keep,
    mut tiers: [Tier; 4],
    now: SystemTime,
) -> Vec<&'s SnapshotSet> {
    let mut expired = Vec::new();
    for set in sets
        .iter()
        .filter(|set| keep.is_set() && may_expire(set, now))
    {
        let mut is_kept = false;
        if set.flaw().is_none() {
            for tier in &mut tiers {
                is_kept |= tier.keeps(set.created());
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
    let Some(restores) = restores(cloud)? else {
        log::warn!(
            "no set is deleted while a zone does not answer, since a restore there may need it"
        );
        return Ok(deleted);
    };
    let mut has_met_a_lock = false;
    for set in expired.into_iter().rev() {
        // If an older set's lock still holds, so does this one's.
        let is_locked = set.label.wants_lock
            && day(now).saturating_sub(set.created().map_or(0, day))
                < settings.lock_days.unwrap_or(0).into();
        if is_locked && has_met_a_lock {
            continue;
        }
        if is_being_restored(set, &restores) {
            log::warn!("{} stays, since a restore of it is unfinished", set.name);
        } else if delete(cloud, set, &sets[0].scope).map_err(|error| {
            Error::from(error).at(format!("the new set is complete, but {} stays", set.name))
        })? {
            log::info!("deleted {}{place}", set.name);
            deleted.push(set.name.clone());
        } else {
            has_met_a_lock |= is_locked;
        }
    }
    Ok(deleted)
}

/// The marks of the restores that are unfinished. `None` while a zone does not answer.
pub(super) fn restores(cloud: Cloud<'_>) -> CloudResult<Option<Vec<RestoreMark>>> {
    let marked = [TagFilter::any_value(RESTORE_TAG)];
    let restoring = cloud
        .call(|provider, deadline| unless_silent(provider.volumes()?.list(&marked, deadline)))?;
    Ok(restoring.map(|restoring| {
        let volumes = restoring.iter().filter(|volume| !volume.is_gone());
        volumes
            .filter_map(|volume| RestoreMark::of(&volume.tags))
            .collect()
    }))
}

pub(super) fn is_being_restored(set: &SnapshotSet, restores: &[RestoreMark]) -> bool {
    restores
        .iter()
        .any(|mark| mark.source == set.name || set.contains(&mark.source))
}

/// Whether all of it went. A snapshot that is locked, or that something depends on, does not fail the backup.
/// `scope` is that of today's selectors.
pub(super) fn delete(cloud: Cloud<'_>, set: &SnapshotSet, scope: &str) -> CloudResult<bool> {
    // The role's policy may go by today's selector.
    let is_of_old_selector = set.scope != scope;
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
            _ => return Err(error),
        }
        return Ok(false);
    }
    Ok(true)
}

#[cfg(test)]
mod tests {
    use std::time::UNIX_EPOCH;

    use super::*;
    use crate::cloud::{Snapshot, SnapshotOrigin};
    use crate::identity::VolumeId;
    use crate::state::sets::{self, Label, member_key};

    const DAY: Duration = Duration::from_secs(86_400);

    fn set_at(moment: SystemTime, state: SnapshotState, is_in_doubt: bool) -> SnapshotSet {
        let label = Label {
            may_expire: true,
            is_in_doubt,
            ..Label::default()
        };
        let (name, volume_id) = (sets::new_name(moment), VolumeId::new("vol-1"));
        let mut tags = sets::tags(&name, "scope", &[member_key(&volume_id)]);
        tags.extend(label.tag());
        let snapshot = Snapshot {
            id: name,
            volume_id,
            size_gib: 1,
            state,
            status: String::new(),
            progress: None,
            is_archived: false,
            is_from_afar: false,
            origin: SnapshotOrigin::Volume,
            tags,
            created: Some(moment),
        };
        SnapshotSet::among(vec![snapshot]).remove(0)
    }

    #[test]
    fn room_is_made_from_flawed_sets_then_due_ones_then_the_oldest_and_never_the_last_good() {
        let friday = humantime::parse_rfc3339("2027-01-01T12:00:00Z").unwrap();
        let ages = [1, 2, 3, 4, 5, 12, 19];
        let sets = ages.map(|age| {
            let state = match age {
                1 => SnapshotState::Failed,
                _ => SnapshotState::Completed,
            };
            set_at(friday - DAY * age, state, age == 2)
        });
        let keep = Keep {
            last: 3,
            weekly: 4,
            ..Keep::default()
        };
        let order = dispensable(&sets.each_ref(), keep, friday);
        let age = |set: &&SnapshotSet| day(friday) - day(set.created().unwrap());
        assert_eq!(Vec::from_iter(order.iter().map(age)), [1, 4, 19, 12, 5]);
    }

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

//! `[backup]`: the defaults of `snapshot create`.

use std::time::Duration;

use super::setting::Takes::{Nothing, One};
use super::setting::{Setting, SettingGroup, set};
use super::values::{self, Parsed};
use crate::disk::DEFAULT_FREEZE_LIMIT;
use crate::text::is_alphanumeric_or;

const LONGEST_FREEZE_LIMIT: Duration = Duration::from_secs(3600);
const SECONDS_A_DAY: u64 = 86_400;
const MAX_LOCK_DAYS: u64 = 36_500;
const MAX_SCHEDULE_BYTES: usize = 256;
const MAX_REGION_BYTES: usize = 63;

/// How sets are taken and looked after. Unset means the default.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BackupSettings {
    /// An `OnCalendar=` value.
    pub schedule: Option<String>,
    pub keep: Keep,
    pub lock_days: Option<u32>,
    pub copy_to: Option<String>,
    pub copy_kms_key: Option<String>,
    pub no_freeze: bool,
    pub freeze_timeout: Option<Duration>,
}

impl BackupSettings {
    /// `None` if the file systems are not to be frozen.
    pub fn freeze_limit(&self) -> Option<Duration> {
        if self.no_freeze {
            return None;
        }
        Some(self.freeze_timeout.unwrap_or(DEFAULT_FREEZE_LIMIT))
    }
}

/// How many sets each tier of the retention keeps. With none in any tier, nothing is deleted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Keep {
    pub last: usize,
    pub daily: usize,
    pub weekly: usize,
    pub monthly: usize,
}

impl Keep {
    pub fn is_set(self) -> bool {
        self != Self::default()
    }
}

pub const GROUPS: &[&SettingGroup<BackupSettings>] = &[
    &SettingGroup {
        heading: "Backup settings",
        has_flags: true,
        settings: &[
            Setting {
                name: "keep",
                takes: One("N"),
                help: "Keep the newest N sets; once this one is complete, delete those that no --keep flag keeps",
                apply: |backup, text| set(&mut backup.keep.last, sets(text)),
            },
            Setting {
                name: "keep-daily",
                takes: One("N"),
                help: "Keep the newest set of each of the last N days that have one",
                apply: |backup, text| set(&mut backup.keep.daily, sets(text)),
            },
            Setting {
                name: "keep-weekly",
                takes: One("N"),
                help: "Likewise for weeks",
                apply: |backup, text| set(&mut backup.keep.weekly, sets(text)),
            },
            Setting {
                name: "keep-monthly",
                takes: One("N"),
                help: "Likewise for months",
                apply: |backup, text| set(&mut backup.keep.monthly, sets(text)),
            },
            Setting {
                name: "lock",
                takes: One("DURATION"),
                help: "AWS: lock the snapshots against deletion for whole days, such as 7d",
                apply: |backup, text| set(&mut backup.lock_days, lock_days(text)),
            },
            Setting {
                name: "copy-to",
                takes: One("REGION"),
                help: "AWS: copy the set to this region, and lock and keep it there alike",
                apply: |backup, text| set(&mut backup.copy_to, region(text)),
            },
            Setting {
                name: "copy-kms-key",
                takes: One("KEY"),
                help: "Encrypt the copies with this KMS key of that region: an ID, alias or ARN",
                apply: |backup, text| set(&mut backup.copy_kms_key, Ok(text.to_owned())),
            },
            Setting {
                name: "no-freeze",
                takes: Nothing,
                help: "Do not freeze the file systems",
                apply: |backup, text| set(&mut backup.no_freeze, values::switch(text)),
            },
            Setting {
                name: "freeze-timeout",
                takes: One("DURATION"),
                help: "Thaw them after this long in any case [default: 60s]",
                apply: |backup, text| set(&mut backup.freeze_timeout, freeze_limit(text)),
            },
        ],
    },
    &SettingGroup {
        heading: "Keys of the timer",
        has_flags: false,
        settings: &[Setting {
            name: "schedule",
            takes: One("CALENDAR"),
            help: "When the timer that `install` writes takes a set",
            apply: |backup, text| set(&mut backup.schedule, schedule(text)),
        }],
    },
];

fn sets(text: &str) -> Parsed<usize> {
    values::count(text).map(|count| count as usize)
}

fn lock_days(text: &str) -> Parsed<u32> {
    let lock = values::duration(text).unwrap_or_default();
    match lock.as_secs() / SECONDS_A_DAY {
        days @ 1..=MAX_LOCK_DAYS if lock == Duration::from_secs(days * SECONDS_A_DAY) => {
            Ok(days as u32)
        }
        _ => Err(format!(
            "use whole days, from 1d to {MAX_LOCK_DAYS}d, such as 7d"
        )),
    }
}

fn region(text: &str) -> Parsed<String> {
    if text.len() <= MAX_REGION_BYTES && is_alphanumeric_or(text, "-") {
        return Ok(text.to_lowercase());
    }
    Err("use one region's name, such as eu-central-1".into())
}

fn freeze_limit(text: &str) -> Parsed<Duration> {
    match values::duration(text) {
        Ok(limit) if !limit.is_zero() && limit <= LONGEST_FREEZE_LIMIT => Ok(limit),
        _ => Err("use a duration such as 30s, up to 1h".into()),
    }
}

/// systemd judges the meaning. These characters mean nothing else in a unit file.
fn schedule(text: &str) -> Parsed<String> {
    // No calendar has five words, and every line of a crontab has.
    let fits = text.len() <= MAX_SCHEDULE_BYTES && text.split_whitespace().count() < 5;
    if fits && is_alphanumeric_or(text, " *,-./:~+_") {
        return Ok(text.into());
    }
    Err("use a value of systemd's OnCalendar=, such as daily or Mon..Fri 03:00".into())
}

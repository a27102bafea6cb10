//! `[backup]`: the defaults of `snapshot create`.

use std::time::Duration;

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

//! How long `group leave` has.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use crate::acquire::with_grace;
use crate::clock::Deadline;
use crate::cloud::{Cloud, CloudResult};

/// A Spot notice comes two minutes ahead, and may be seen late. This is also the guess where no heartbeat is known.
const SPOT_TIME: Duration = Duration::from_secs(110);
/// Kept back for an attempt that runs over, and for completing the hook.
const RESERVE: Duration = Duration::from_secs(10);

/// The time until the hook's heartbeat, a Spot notice or `--timeout` ends.
pub(super) struct Allowance<'a> {
    /// Its deadline is the `--timeout`.
    pub cloud: Cloud<'a>,
    /// The group, and its hook that holds this instance.
    hook: Option<(&'a str, &'a str)>,
    began: Instant,
    end: OnceLock<Deadline>,
}

impl<'a> Allowance<'a> {
    pub(super) fn start(cloud: Cloud<'a>, hook: Option<(&'a str, &'a str)>) -> Self {
        Self {
            cloud,
            hook,
            began: cloud.now(),
            end: OnceLock::new(),
        }
    }

    /// The first use asks the cloud, so a leave that meets no delay never needs this.
    pub(super) fn left(&self) -> Duration {
        let end = self.end.get_or_init(|| {
            let granted = self.granted().saturating_sub(RESERVE);
            self.cloud.deadline.within(self.began, granted)
        });
        end.left(self.cloud.now())
    }

    fn granted(&self) -> Duration {
        let heartbeat = self
            .hook
            .and_then(|(group, hook)| heartbeat(self.cloud, group, hook).ok()?);
        let granted = heartbeat.unwrap_or(SPOT_TIME);
        if is_interrupted(self.cloud) {
            return granted.min(SPOT_TIME);
        }
        granted
    }
}

/// `None` if the group has no such hook.
pub(super) fn heartbeat(
    cloud: Cloud<'_>,
    group: &str,
    hook: &str,
) -> CloudResult<Option<Duration>> {
    with_grace(cloud).call(|provider, deadline| provider.groups()?.heartbeat(group, hook, deadline))
}

pub(super) fn is_interrupted(cloud: Cloud<'_>) -> bool {
    cloud.try_once(|provider, deadline| provider.groups()?.is_interrupted(deadline)) == Some(true)
}

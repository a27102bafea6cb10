//! Short retries for brief local errors, such as EBUSY while udev reads a disk.

use std::io;
use std::time::{Duration, Instant};

use crate::clock::Deadline;

const SHORTEST_LOCK_WAIT: Duration = Duration::from_secs(5);
const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);

/// How long to wait for a lock. A long fsck may have used up the deadline, and udev's brief hold must not fail the mount.
pub(crate) fn lock_wait(deadline: Deadline) -> Duration {
    deadline.left(Instant::now()).max(SHORTEST_LOCK_WAIT)
}

pub(crate) fn is_busy(cause: &io::Error) -> bool {
    cause.kind() == io::ErrorKind::ResourceBusy
}

/// Repeats `attempt` for up to `limit` while it fails in a way that `may_pass`.
pub(crate) fn retry_for<T, E>(
    limit: Duration,
    mut attempt: impl FnMut() -> Result<T, E>,
    may_pass: impl Fn(&E) -> bool,
) -> Result<T, E> {
    let start = Instant::now();
    let mut pause = FIRST_PAUSE;
    loop {
        match attempt() {
            Err(error) if may_pass(&error) && start.elapsed() < limit => std::thread::sleep(pause),
            outcome => return outcome,
        }
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
}

/// Repeats `attempt` for up to `limit`, until it gives a value.
pub(crate) fn retry_until_some<T>(
    limit: Duration,
    mut attempt: impl FnMut() -> Option<T>,
) -> Option<T> {
    retry_for(limit, || attempt().ok_or(()), |()| true).ok()
}

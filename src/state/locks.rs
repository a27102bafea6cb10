//! Keeps two runs on one node from working on the same selector or volume.

use std::time::Duration;

use crate::clock::{Deadline, SystemClock};
use crate::error::{Exit, Result};
use crate::files::{Lock, LockError};
use crate::wait::{Polling, Wait, Waiter};

const POLL: Duration = Duration::from_millis(50);
const TURN_POLL: Duration = Duration::from_millis(5);

/// Takes the lock once it is free. Where no lock can be made, the run goes on with a warning and
/// `None`, since a format has a lock of its own on the device.
pub(crate) fn wait_for(
    name: &str,
    deadline: Deadline,
    before_waiting: &dyn Fn(),
) -> Result<Option<Lock>> {
    let mut waiter = Waiter::new(&SystemClock, deadline, Polling::Every(POLL));
    loop {
        match Lock::try_take(name) {
            Ok(lock) => return Ok(Some(lock)),
            Err(LockError::Held) => {
                before_waiting();
                let reason = "another volinit on this node is working on this volume";
                waiter.wait(Wait::new(Exit::Unavailable, reason, "Let it finish"))?;
            }
            Err(LockError::Unusable(cause)) => {
                Lock::warn_of_failure(&cause);
                return Ok(None);
            }
        }
    }
}

/// Takes a lock that guards a few writes. The holder is often another thread of this run, so nothing
/// is said of the wait. `None` if the lock cannot be had.
pub(crate) fn take_turn(name: &str, deadline: Deadline) -> Option<Lock> {
    let mut waiter = Waiter::new(&SystemClock, deadline, Polling::Every(TURN_POLL));
    loop {
        match Lock::try_take(name) {
            Err(LockError::Held) if waiter.pause() => {}
            taken => return taken.ok(),
        }
    }
}

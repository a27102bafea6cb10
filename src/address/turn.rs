//! Keeps two volumes of one node from putting their Elastic IPs on the same interface.
//!
//! The second would push the first off. A look refuses that, but only once the descriptions show the first.
//! So the volumes take turns, and each leaves a note of what it has asked for.

use std::time::{Duration, Instant};

use crate::cloud::{Cloud, DESCRIPTION_LAG};
use crate::error::{Exit, Result};
use crate::note::Note;
use crate::state::locks;
use crate::text::fingerprint;
use crate::wait::Wait;

/// Runs `associate` for the Elastic IP `id`, unless the look that began at `looked` may have missed another.
pub(super) fn take(
    cloud: Cloud<'_>,
    interface: Option<&str>,
    id: &str,
    looked: Instant,
    associate: &dyn Fn() -> Result<Option<Wait>>,
) -> Result<Option<Wait>> {
    let name = format!(
        "elastic-ip-{}",
        fingerprint(&[interface.unwrap_or_default()])
    );
    let _lock = locks::wait_for(&name, cloud.deadline, &|| {})?;
    let note = Note::<String>::named(&name);
    if let Some(text) = note.read()
        && let Some((seconds, other)) = text.split_once(' ')
        && let Ok(asked) = seconds.parse().map(Duration::from_secs)
        && other != id
        && uptime() < asked + DESCRIPTION_LAG + (cloud.now() - looked)
    {
        let reason = format!("{other} was just put on the same interface");
        return Ok(Some(Wait::new(Exit::Unavailable, reason, "Run it again")));
    }
    let leave_note = || note.write(&format!("{} {id}", uptime().as_secs() + 1));
    // The run may be killed during the call, and the call may take long.
    leave_note();
    let outcome = associate();
    leave_note();
    outcome
}

/// In whole seconds. The time of day may be stepped during a boot.
fn uptime() -> Duration {
    Duration::from_secs(rustix::system::sysinfo().uptime as u64)
}

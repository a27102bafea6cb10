//! Keeps a child process from working on a disk after volinit has been killed.

use rustix::io::{Errno, Result};
use rustix::process::{Pid, Signal, getppid, set_parent_process_death_signal};

/// Called in a child, which then dies with the thread that forked it. It makes only system calls.
pub(super) fn die_with(parent: Pid) -> Result<()> {
    set_parent_process_death_signal(Some(Signal::KILL))?;
    // The parent may have died before the signal was asked for.
    if getppid() != Some(parent) {
        return Err(Errno::SRCH);
    }
    Ok(())
}

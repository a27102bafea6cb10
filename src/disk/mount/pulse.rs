//! Asks a mounted file system for a change that comes to nothing: the removal of an attribute that it
//! does not have. That opens a transaction, so it fails on a dead journal and waits on a frozen one.
//!
//! No signal ends that wait, and no call tells of a freeze without it. So a child process asks, and
//! is left behind if it gets no answer.

#![expect(
    unsafe_code,
    reason = "a process cannot end while a thread of it waits"
)]

use std::ffi::{CStr, CString};
use std::io::{self, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use nix::sys::wait::waitpid;
use nix::unistd::{ForkResult, fork};
use rustix::fs::{self, Access, Mode, OFlags, RawDir};
use rustix::io::Errno;
use rustix::process::getpid;
use serde::{Deserialize, Serialize};

use crate::disk::block::retry::retry_for;
use crate::disk::child::die_with;
use crate::disk::lock;
use crate::disk::usage::mountinfo::MountEntry;
use crate::files::{Lock, LockError};
use crate::note::Note;

/// A snapshot's freeze is far shorter.
const PATIENCE: Duration = Duration::from_secs(5);
const ABSENT_ATTRIBUTE: &CStr = c"trusted.volinit.absent";
/// No file system has this kind of attribute, so only a freeze holds up the refusal.
const IMPOSSIBLE_ATTRIBUTE: &CStr = c"volinit.absent";

/// How a file system answered.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum Pulse {
    /// With this error's number, or 0.
    Answered(i32),
    Frozen,
    Stalled,
}

/// A child holds the file system's lock until it has its answer, so that no more than one is ever left behind.
pub(super) fn take(entry: &MountEntry) -> Pulse {
    let name = format!("pulse-{}", entry.device);
    let left_behind = Note::named(&name);
    let may_pass = |error: &LockError| error.is_held() && !left_behind.exists();
    let lock = match retry_for(PATIENCE, || Lock::try_take(&name), may_pass) {
        Err(LockError::Held) => return left_behind.read().unwrap_or(Pulse::Stalled),
        taken => taken.ok(),
    };
    left_behind.clear();
    let pulse = ask_through_child(entry, lock.as_ref()).unwrap_or_else(|cause| {
        log::warn!("cannot try a write to {}: {cause}", entry.target.display());
        ask_without_child(entry)
    });
    if !matches!(pulse, Pulse::Answered(_)) {
        left_behind.write(&pulse);
    }
    pulse
}

/// The child reports after each of its three steps.
fn ask_through_child(entry: &MountEntry, lock: Option<&Lock>) -> io::Result<Pulse> {
    let directory = CString::new(entry.target.as_os_str().as_bytes())?;
    let (mut socket, mut childs_end) = UnixStream::pair()?;
    let kept = [
        Some(childs_end.as_raw_fd()),
        lock.map(|lock| lock.as_fd().as_raw_fd()),
    ];
    let parent = getpid();
    let no_other_forks = lock::hold_forks();
    // SAFETY: the child makes only system calls, and never returns.
    let ForkResult::Parent { child } = unsafe { fork() }? else {
        let mut report = |outcome: Result<(), Errno>| {
            let errno = outcome.map_or_else(Errno::raw_os_error, |()| 0);
            let _ = childs_end.write_all(&errno.to_ne_bytes());
        };
        if die_with(parent).is_ok() {
            report(close_all_but(&kept));
            report(fs::removexattr(&*directory, IMPOSSIBLE_ATTRIBUTE));
            report(ask(&directory, entry.read_only));
        }
        // SAFETY: unlike an ordinary exit, this runs none of the parent's handlers.
        unsafe { nix::libc::_exit(0) }
    };
    drop(childs_end);
    let mut errno = [0; 4];
    socket.read_exact(&mut errno)?;
    drop(no_other_forks);
    socket.set_read_timeout(Some(PATIENCE))?;
    for silence in [Pulse::Frozen, Pulse::Stalled] {
        match socket.read_exact(&mut errno) {
            Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => return Ok(silence),
            read => read?,
        }
    }
    let _ = waitpid(child, None);
    Ok(Pulse::Answered(i32::from_ne_bytes(errno)))
}

/// A read waits for no freeze, and still fails on a file system that has shut down.
fn ask_without_child(entry: &MountEntry) -> Pulse {
    let directory = CString::new(entry.target.as_os_str().as_bytes()).unwrap_or_default();
    Pulse::Answered(ask(&directory, true).map_or_else(Errno::raw_os_error, |()| 0))
}

fn ask(directory: &CStr, is_read_only: bool) -> Result<(), Errno> {
    fs::stat(directory)?;
    // The mount table does not show that a btrfs subvolume is read-only.
    let answer = if is_read_only || fs::access(directory, Access::WRITE_OK) == Err(Errno::ROFS) {
        fs::getxattr(directory, ABSENT_ATTRIBUTE, &mut [0; 1]).map(drop)
    } else {
        fs::removexattr(directory, ABSENT_ATTRIBUTE)
    };
    match answer {
        Err(Errno::NODATA) => Ok(()),
        other => other,
    }
}

/// A child that is left behind must not hold the run's locks and disks, or its caller's pipes.
fn close_all_but(kept: &[Option<RawFd>]) -> Result<(), Errno> {
    let list = fs::open(c"/proc/self/fd", OFlags::DIRECTORY, Mode::empty())?;
    let mut buffer = [MaybeUninit::uninit(); 2048];
    let mut entries = RawDir::new(&list, &mut buffer);
    while let Some(entry) = entries.next() {
        let number = entry?.file_name().to_str().unwrap_or_default().parse().ok();
        if let Some(file) = number
            && file != list.as_raw_fd()
            && !kept.contains(&number)
        {
            // SAFETY: the child ends without using or dropping what owns these files.
            unsafe { rustix::io::close(file) };
        }
    }
    Ok(())
}

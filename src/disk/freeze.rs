//! Freezes a mounted file system for a snapshot. A child process does it, and thaws it however volinit ends.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rustix::process::{Pid, WaitOptions, waitpid};

use super::{Device, claim, grow, sys};
use crate::clock::Took;
use crate::error::{Exit, OrExit, Result};

/// The service is stalled meanwhile, and volinit itself could be stuck writing its log to the frozen volume.
const LONGEST_FREEZE: Duration = Duration::from_secs(60);

/// The file systems thaw when this is dropped.
pub struct Frozen {
    _guardians: Vec<Guardian>,
    since: Instant,
}

impl Frozen {
    /// False once the limit of 60 s has ended the freeze.
    pub fn holds(&self) -> bool {
        self.since.elapsed() < LONGEST_FREEZE
    }
}

/// `None` if nothing of the device is mounted writable here.
pub fn freeze(device: &Device) -> Result<Option<Frozen>> {
    let since = Instant::now();
    let guardians = grow::writable_file_systems(device)?
        .into_iter()
        .map(|(_, directory)| Guardian::start(&directory));
    let guardians = guardians
        .collect::<io::Result<Vec<_>>>()
        .or_exit(Exit::Disk, || format!("cannot freeze {device}"))?;
    Ok((!guardians.is_empty()).then_some(Frozen {
        _guardians: guardians,
        since,
    }))
}

struct Guardian {
    pid: Option<Pid>,
    line: UnixStream,
    since: Instant,
}

impl Guardian {
    fn start(directory: &File) -> io::Result<Self> {
        let (line, childs_end) = UnixStream::pair()?;
        childs_end.set_read_timeout(Some(LONGEST_FREEZE))?;
        let no_other_forks = claim::hold_forks();
        // SAFETY: the child makes only system calls, and leaves through _exit.
        let pid = match unsafe { libc::fork() } {
            -1 => return Err(io::Error::last_os_error()),
            0 => guard(directory, &childs_end, &line),
            pid => Pid::from_raw(pid),
        };
        drop((no_other_forks, childs_end));
        let guardian = Self {
            pid,
            line,
            since: Instant::now(),
        };
        let mut errno = [0; 4];
        (&guardian.line).read_exact(&mut errno)?;
        match i32::from_ne_bytes(errno) {
            0 => Ok(guardian),
            libc::EBUSY => Err(io::Error::other("another program has already frozen it")),
            errno => Err(io::Error::from_raw_os_error(errno)),
        }
    }
}

impl Drop for Guardian {
    fn drop(&mut self) {
        let _ = self.line.shutdown(Shutdown::Both);
        let _ = rustix::io::retry_on_intr(|| waitpid(self.pid, WaitOptions::empty()));
        match self.since.elapsed() {
            held if held < LONGEST_FREEZE => log::debug!("thawed after {}", Took(held)),
            _ => log::warn!("the freeze ended by itself after {}", Took(LONGEST_FREEZE)),
        }
    }
}

/// The child: freezes, reports, and thaws when the line closes or the time is up.
fn guard(directory: &File, mut line: &UnixStream, parents_end: &UnixStream) -> ! {
    // Ctrl-C, or a kill of volinit's process group, must not take the child along.
    let _ = rustix::process::setsid();
    // SAFETY: plain system calls on a descriptor and a signal set that the child owns and never uses again.
    unsafe {
        libc::close(parents_end.as_raw_fd());
        let mut all = std::mem::zeroed();
        libc::sigfillset(&mut all);
        libc::sigprocmask(libc::SIG_SETMASK, &all, std::ptr::null_mut());
    }
    let errno = sys::freeze(directory)
        .err()
        .map_or(0, |errno| errno.raw_os_error());
    let _ = line.write_all(&errno.to_ne_bytes());
    if errno == 0 {
        let _ = line.read_exact(&mut [0]);
        let _ = sys::thaw(directory);
    }
    // SAFETY: _exit runs none of the parent's destructors or exit handlers.
    unsafe { libc::_exit(0) }
}

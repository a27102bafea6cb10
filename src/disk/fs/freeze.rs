//! Freezes a mounted file system for a snapshot. A child process does it, and thaws it however volinit ends.

#![expect(
    unsafe_code,
    reason = "only a forked child can outlive a killed volinit"
)]

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::Shutdown;

use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::signal::{SigSet, Signal, raise};
use nix::sys::wait::waitpid;
use nix::unistd::{ForkResult, Pid, fork, setsid};

use super::grow;
use crate::clock::Took;
use crate::disk::block::device::Device;
use crate::disk::block::ioctl;
use crate::disk::lock;
use crate::disk::luks::opened;
use crate::disk::mount::health::Ailment;
use crate::disk::usage::table;
use crate::error::{Exit, OrExit, Result};
use crate::logging::HeldLog;

/// A freeze stalls the service, so it ends by itself.
pub(crate) const DEFAULT_FREEZE_LIMIT: Duration = Duration::from_secs(60);

/// The file systems thaw when this is dropped.
pub(crate) struct Frozen {
    guardians: Vec<Guardian>,
    /// Dropped after the thaw.
    _log: HeldLog,
    since: Instant,
    limit: Duration,
}

impl Frozen {
    /// False once the limit has ended the freeze.
    pub(crate) fn holds(&self) -> bool {
        self.since.elapsed() < self.limit
    }

    /// Returns how long the service was stalled.
    pub(crate) fn thaw(mut self) -> Duration {
        self.guardians.clear();
        self.since.elapsed().min(self.limit)
    }
}

/// Whether the device is in use with no mount that this process sees, as in a container.
pub(crate) fn is_beyond_freezing(device: &Device) -> bool {
    table::mounts_of(device).is_ok_and(|mounts| mounts.is_empty())
        && opened::innermost(device).iter().any(lock::is_in_use)
}

/// Freezes them all, for at most `limit`. `None` if nothing of the devices is mounted writable here.
pub(crate) fn freeze(devices: &[&Device], limit: Duration) -> Result<Option<Frozen>> {
    let mut file_systems = Vec::new();
    for device in devices {
        refuse_dead(device)?;
        for (_, directory) in grow::writable_file_systems(device)? {
            // What is flushed now need not be flushed while the service waits.
            let _ = rustix::fs::syncfs(&directory);
            file_systems.push((device, directory));
        }
    }
    if file_systems.is_empty() {
        return Ok(None);
    }
    let mut frozen = Frozen {
        guardians: Vec::new(),
        _log: HeldLog::start(),
        since: Instant::now(),
        limit,
    };
    for (device, directory) in file_systems {
        let guardian = Guardian::start(&directory, limit);
        frozen
            .guardians
            .push(guardian.or_exit(Exit::Disk, || format!("cannot freeze {device}"))?);
    }
    Ok(Some(frozen))
}

/// Its snapshot would pass for a backup of now, and push out those from when it was sound.
fn refuse_dead(device: &Device) -> Result<()> {
    match Ailment::of_disk(device)? {
        Some((ailment, path)) if ailment.is_fatal() => Err(ailment.at(&path)),
        _ => Ok(()),
    }
}

/// A child process that keeps one file system frozen until its socket to the parent closes.
struct Guardian {
    pid: Pid,
    socket: UnixStream,
    since: Instant,
    limit: Duration,
}

impl Guardian {
    fn start(directory: &File, limit: Duration) -> io::Result<Self> {
        let (socket, childs_end) = UnixStream::pair()?;
        childs_end.set_read_timeout(Some(limit))?;
        let no_other_forks = lock::hold_forks();
        // SAFETY: the child makes only system calls, and never returns.
        let pid = match unsafe { fork() }? {
            ForkResult::Parent { child } => child,
            ForkResult::Child => {
                drop(socket);
                guard(directory, &childs_end)
            }
        };
        drop(no_other_forks);
        drop(childs_end);
        let guardian = Self {
            pid,
            socket,
            since: Instant::now(),
            limit,
        };
        let mut errno = [0; 4];
        (&guardian.socket).read_exact(&mut errno)?;
        match i32::from_ne_bytes(errno) {
            0 => Ok(guardian),
            errno if errno == Errno::EBUSY as i32 => {
                Err(io::Error::other("another program has already frozen it"))
            }
            errno => Err(io::Error::from_raw_os_error(errno)),
        }
    }
}

impl Drop for Guardian {
    fn drop(&mut self) {
        let _ = self.socket.shutdown(Shutdown::Both);
        while waitpid(self.pid, None) == Err(Errno::EINTR) {}
        let held = self.since.elapsed();
        if held < self.limit {
            log::debug!("thawed after {}", Took(held));
        } else {
            log::warn!("the freeze ended by itself after {}", Took(self.limit));
        }
    }
}

/// The child: freezes, reports, and thaws when the socket closes or the time is up.
fn guard(directory: &File, mut socket: &UnixStream) -> ! {
    // Ctrl-C, or a kill of volinit's process group, must not take the child along.
    let _ = setsid();
    let _ = SigSet::all().thread_set_mask();
    let errno = match ioctl::freeze(directory) {
        Ok(()) => 0,
        Err(errno) => errno.raw_os_error(),
    };
    let _ = socket.write_all(&errno.to_ne_bytes());
    if errno == 0 {
        let _ = socket.read_exact(&mut [0]);
        let _ = ioctl::thaw(directory);
    }
    // An ordinary exit would run the parent's exit handlers, which is unsafe after a fork.
    let _ = raise(Signal::SIGKILL);
    std::process::abort()
}

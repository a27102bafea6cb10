//! Keeps udev, other runs and other users of a device out of the way.

use std::cell::OnceCell;
use std::fs::{File, TryLockError};
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use rustix::fs::OFlags;

use super::device::{Buffer, Device};
use super::patience::{lock_wait, retry_for};
use super::{sys, users};
use crate::clock::Deadline;
use crate::error::{Error, Exit, OrExit, Result};
use crate::logging::WaitLog;

/// udev's hold on it is not worth a log line.
const QUIET_WAIT: Duration = Duration::from_secs(1);
const BUSY_WAIT: Duration = Duration::from_secs(3);

/// The whole-disk lock that udev and other formatting tools honour.
pub struct DiskLock<'a> {
    pub part: &'a Device,
    lock: File,
    /// Closing it makes udev read the device again, which works only once the lock is gone.
    writer: OnceCell<File>,
}

impl<'a> DiskLock<'a> {
    /// Locks `disk` in order to work on `part`, which is that disk or a partition of it.
    pub fn take(disk: &Device, part: &'a Device, deadline: Deadline) -> Result<Self> {
        let lock = disk
            .reopen(OFlags::RDONLY)
            .or_exit(Exit::Unavailable, || format!("cannot open {disk}"))?;
        let (start, mut waiting) = (Instant::now(), WaitLog::default());
        let attempt = || {
            if start.elapsed() > QUIET_WAIT {
                waiting.say(
                    Instant::now(),
                    &format!("another program has locked {disk}"),
                );
            }
            lock.try_lock()
        };
        retry_for(lock_wait(deadline), attempt, |error| {
            matches!(error, TryLockError::WouldBlock)
        })
        .map_err(|cause| {
            Error::new(Exit::Unavailable, format!("cannot lock {disk}: {cause}"))
                .fix("`lslocks` shows who holds it")
        })?;
        part.verify()?;
        Ok(Self {
            part,
            lock,
            writer: OnceCell::new(),
        })
    }

    pub fn lock(&self) -> &File {
        &self.lock
    }

    /// Writes whole sectors, past the page cache.
    pub fn write(&self, offset: u64, bytes: &Buffer) -> Result<()> {
        let part = self.part;
        self.writer()?
            .write_all_at(bytes, offset)
            .or_exit(Exit::Disk, || {
                format!("cannot write {part} at byte {offset}")
            })
    }

    /// Returns once everything written so far, by anyone, would survive a power cut.
    pub fn flush(&self) -> Result<()> {
        self.writer()?
            .sync_all()
            .or_exit(Exit::Disk, || format!("cannot flush {}", self.part))
    }

    /// mkfs, fsck and mount read through the page cache, which may date from before the volume was used elsewhere.
    pub fn drop_cache(&self) {
        if let Err(cause) = sys::drop_cache(self.part) {
            log::debug!("cannot drop the cache of {}: {cause}", self.part);
        }
    }

    fn writer(&self) -> Result<&File> {
        if let Some(writer) = self.writer.get() {
            return Ok(writer);
        }
        let part = self.part;
        part.verify()?;
        let writer = part
            .reopen(OFlags::RDWR | OFlags::DIRECT)
            .or_exit(Exit::Disk, || format!("cannot open {part} to write"))?;
        Ok(self.writer.get_or_init(|| writer))
    }
}

impl Drop for DiskLock<'_> {
    fn drop(&mut self) {
        // Closing would not do: a child that another thread is starting may have a copy for a moment.
        let _ = self.lock.unlock();
    }
}

/// While this is held, nobody can mount the device or build on it. That includes mkfs and fsck.
pub struct Exclusive {
    _file: File,
}

impl Exclusive {
    /// `None` if the device is in use.
    pub fn try_take(device: &Device) -> Result<Option<Self>> {
        match device.reopen(OFlags::RDONLY | OFlags::EXCL) {
            Err(cause) if cause.kind() == io::ErrorKind::ResourceBusy => Ok(None),
            opened => {
                let file = opened.or_exit(Exit::Unavailable, || format!("cannot open {device}"))?;
                Ok(Some(Self { _file: file }))
            }
        }
    }

    pub fn take(device: &Device) -> Result<Self> {
        wait_while_busy(device, || Self::try_take(device))
    }
}

/// Returns once nothing holds the device, volinit included.
pub fn wait_until_free(device: &Device) -> Result<()> {
    wait_while_busy(device, || {
        let _no_forks = hold_forks();
        Ok(Exclusive::try_take(device)?.map(drop))
    })
}

/// A child has copies of every open file from fork to exec, and so would prolong another thread's [`Exclusive`].
pub fn hold_forks() -> MutexGuard<'static, ()> {
    static FORKS: Mutex<()> = Mutex::new(());
    FORKS
        .lock()
        .unwrap_or_else(|poisoned| poisoned.into_inner())
}

fn wait_while_busy<T>(device: &Device, attempt: impl Fn() -> Result<Option<T>>) -> Result<T> {
    retry_for(BUSY_WAIT, || attempt().transpose().ok_or(()), |()| true)
        .unwrap_or_else(|()| Err(users::in_use(device)))
}

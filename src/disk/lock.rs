//! Keeps udev, other runs and other users of a device out of the way.

use std::cell::OnceCell;
use std::fs::{File, TryLockError};
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rustix::fs::OFlags;

use super::block::device::{Buffer, Device};
use super::block::ioctl;
use super::block::retry::{is_busy, lock_wait, retry_for};
use super::usage::users;
use crate::clock::Deadline;
use crate::error::{Error, Exit, OrExit, Result};
use crate::logging::WaitLog;

/// udev locks a disk for a moment after each event, which is not worth a log line.
const QUIET_WAIT: Duration = Duration::from_secs(1);
const BUSY_WAIT: Duration = Duration::from_secs(3);

/// The whole-disk lock that udev and other formatting tools honour. All writes go through it.
pub(crate) struct DiskLock {
    device: Device,
    file: File,
    /// Closing a writer makes udev read the device again, so it stays open until the lock is gone.
    writer: OnceCell<File>,
}

impl DiskLock {
    /// Locks `disk` in order to work on `fs_device`, which is that disk, or a partition or a mapping on it.
    pub(crate) fn take(disk: &Device, fs_device: &Device, deadline: Deadline) -> Result<Self> {
        let file = disk
            .reopen(OFlags::RDONLY)
            .or_exit(Exit::Unavailable, || format!("cannot open {disk}"))?;
        let began = Instant::now();
        let mut wait_log = WaitLog::default();
        let locked = retry_for(
            lock_wait(deadline),
            || {
                if began.elapsed() > QUIET_WAIT {
                    wait_log.say(
                        Instant::now(),
                        &format!("another program has locked {disk}"),
                    );
                }
                file.try_lock()
            },
            |error| matches!(error, TryLockError::WouldBlock),
        );
        if let Err(cause) = locked {
            let error = Error::new(Exit::Unavailable, format!("cannot lock {disk}: {cause}"));
            return Err(error.fix("`lslocks` shows who holds it"));
        }
        fs_device.verify()?;
        Ok(Self {
            device: fs_device.clone(),
            file,
            writer: OnceCell::new(),
        })
    }

    /// Turns to another device on the same disk, and keeps the lock.
    pub(super) fn turn_to(&mut self, device: &Device) -> Result<()> {
        device.verify()?;
        self.writer.take();
        self.device = device.clone();
        Ok(())
    }

    /// The device to work on.
    pub(crate) fn device(&self) -> &Device {
        &self.device
    }

    /// The descriptor that holds the lock.
    pub(crate) fn file(&self) -> &File {
        &self.file
    }

    /// Writes whole sectors, past the page cache.
    pub(super) fn write(&self, offset: u64, bytes: &Buffer) -> Result<()> {
        self.writer()?
            .write_all_at(bytes, offset)
            .or_exit(Exit::Disk, || {
                format!("cannot write {} at byte {offset}", self.device)
            })
    }

    /// Returns once everything written so far, by anyone, would survive a power cut.
    pub(crate) fn flush(&self) -> Result<()> {
        self.writer()?
            .sync_all()
            .or_exit(Exit::Disk, || format!("cannot flush {}", self.device))
    }

    /// mkfs, fsck and mount read through the page cache, which may date from before the volume was used elsewhere.
    pub(crate) fn drop_cache(&self) {
        if let Err(cause) = ioctl::drop_cache(&self.device) {
            log::debug!("cannot drop the cache of {}: {cause}", self.device);
        }
    }

    fn writer(&self) -> Result<&File> {
        if let Some(writer) = self.writer.get() {
            return Ok(writer);
        }
        self.device.verify()?;
        let writer = self.device.reopen(OFlags::RDWR | OFlags::DIRECT);
        let writer = writer.or_exit(Exit::Disk, || {
            format!("cannot open {} to write", self.device)
        })?;
        Ok(self.writer.get_or_init(|| writer))
    }
}

impl Drop for DiskLock {
    fn drop(&mut self) {
        // Closing would not unlock at once: a child that another thread is starting may have a copy.
        let _ = self.file.unlock();
    }
}

/// Sole use of a locked device. While this is held, nobody can mount the device or build on it,
/// and that includes mkfs and fsck.
pub(crate) struct Exclusive<'l> {
    lock: &'l DiskLock,
    _file: File,
}

impl<'l> Exclusive<'l> {
    /// `None` if the device is in use.
    pub(crate) fn try_take(lock: &'l DiskLock) -> Result<Option<Self>> {
        match open_exclusively(lock.device()) {
            Ok(file) => Ok(Some(Self { lock, _file: file })),
            Err(cause) if is_busy(&cause) => Ok(None),
            Err(cause) => Err(cannot_open(lock.device(), &cause)),
        }
    }

    /// Waits a little for a device that is in use.
    pub(crate) fn take(lock: &'l DiskLock) -> Result<Self> {
        let opened = retry_for(BUSY_WAIT, || open_exclusively(lock.device()), is_busy);
        let file = opened.map_err(|cause| cannot_open(lock.device(), &cause))?;
        Ok(Self { lock, _file: file })
    }

    pub(crate) fn lock(&self) -> &'l DiskLock {
        self.lock
    }
}

/// Returns once nothing holds the device, volinit included.
pub(crate) fn wait_until_free(device: &Device) -> Result<()> {
    retry_for(BUSY_WAIT, || check_free(device), is_busy)
        .map_err(|cause| cannot_open(device, &cause))
}

pub(super) fn is_in_use(device: &Device) -> bool {
    check_free(device).is_err_and(|cause| is_busy(&cause))
}

fn check_free(device: &Device) -> io::Result<()> {
    let _no_forks = hold_forks();
    open_exclusively(device).map(drop)
}

/// Keeps other threads from starting a child. From fork to exec, a child has copies of every open
/// file, and so would prolong another thread's [`Exclusive`].
pub(crate) fn hold_forks() -> MutexGuard<'static, ()> {
    static FORKS: Mutex<()> = Mutex::new(());
    FORKS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn open_exclusively(device: &Device) -> io::Result<File> {
    device.reopen(OFlags::RDONLY | OFlags::EXCL)
}

fn cannot_open(device: &Device, cause: &io::Error) -> Error {
    if is_busy(cause) {
        return users::in_use(device);
    }
    Error::new(Exit::Unavailable, format!("cannot open {device}: {cause}"))
}

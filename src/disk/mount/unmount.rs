//! Unmounts a volume for real: never lazily, because a detach follows.

use std::path::Path;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::mount::UnmountFlags;

use crate::clock::{Deadline, Took};
use crate::disk::block::device::Device;
use crate::disk::block::retry::retry_for;
use crate::disk::lock::{self, DiskLock};
use crate::disk::usage::mountinfo::MountEntry;
use crate::disk::usage::{table, users};
use crate::error::{Error, Exit, Result};

/// A service that has just been stopped may take a moment to close its files.
const BUSY_WAIT: Duration = Duration::from_secs(1);

/// Unmounts every mount of the device, and makes sure that nothing else still holds it.
pub(crate) fn unmount_all(device: &Device, deadline: Deadline) -> Result<()> {
    let _lock = DiskLock::take(device, device, deadline)?;
    let all = table::mounts_of(device)?;
    // A running service must not lose some of its directories before one turns out to be busy.
    if all.len() > 1 {
        retry_for(BUSY_WAIT, || check_idle(&all), |_| true).map_err(busy)?;
    }
    // One unmount can take others along through propagation, so the table is read again each time.
    for _ in &all {
        let left = table::mounts_of(device)?;
        let Some(newest) = left.last() else { break };
        let Some(visible) = left.iter().rev().find(|entry| is_visible(entry)) else {
            let what = format!(
                "cannot unmount {device} from {}: another mount covers it",
                newest.target.display()
            );
            return Err(Error::new(Exit::Disk, what).fix("Unmount that one first"));
        };
        remove(visible)?;
    }
    lock::wait_until_free(device)
}

/// The error is the first mount that a process uses.
fn check_idle(mounts: &[MountEntry]) -> Result<(), &MountEntry> {
    match mounts
        .iter()
        .find(|mount| !users::of_mount(mount).is_empty())
    {
        Some(used) => Err(used),
        None => Ok(()),
    }
}

fn is_visible(entry: &MountEntry) -> bool {
    table::mount_id_at(&entry.target) == Some(entry.id)
}

/// Unmounts what is on top at `directory`, if anything is.
pub(crate) fn unmount(directory: &Path) -> Result<()> {
    let Ok(directory) = directory.canonicalize() else {
        return Ok(());
    };
    match table::visible_at(&directory)? {
        Some(entry) => remove(&entry),
        None => Ok(()),
    }
}

fn remove(entry: &MountEntry) -> Result<()> {
    let began = Instant::now();
    let target = entry.target.display();
    let outcome = retry_for(
        BUSY_WAIT,
        || rustix::mount::unmount(&entry.target, UnmountFlags::NOFOLLOW),
        |cause| *cause == Errno::BUSY,
    );
    match outcome {
        Ok(()) => log::info!(
            "unmounted {} from {target} ({})",
            entry.source.display(),
            Took(began.elapsed())
        ),
        Err(Errno::BUSY) => return Err(busy(entry)),
        Err(cause) => {
            return Err(Error::new(
                Exit::Disk,
                format!("cannot unmount {target}: {cause}"),
            ));
        }
    }
    Ok(())
}

fn busy(entry: &MountEntry) -> Error {
    let mut users = users::of_mount(entry);
    for other in table::read().unwrap_or_default() {
        if other.target != entry.target && other.target.starts_with(&entry.target) {
            users.push(format!("the mount on {}", other.target.display()));
        }
    }
    if users.is_empty() {
        users.push("something that has no file open there, such as a mapping, a swap file or a loop device".into());
    }
    Error::new(
        Exit::Disk,
        format!(
            "cannot unmount {}: it is busy, in use by {}",
            entry.target.display(),
            users.join(", ")
        ),
    )
    .fix("Stop that use and try again")
}

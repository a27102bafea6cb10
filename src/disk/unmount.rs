//! Unmounts a volume for real: never lazily, because a detach follows.

use std::path::Path;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::mount::UnmountFlags;

use super::claim::{self, DiskLock};
use super::mountinfo::MountEntry;
use super::patience::retry_for;
use super::{Device, mounts, users};
use crate::clock::{Deadline, Took};
use crate::error::{Error, Exit, Result};

/// A service that has just been stopped may take a moment to close its files.
const BUSY_WAIT: Duration = Duration::from_secs(1);

/// Unmounts every mount of the device, and makes sure that nothing else still holds it.
pub fn unmount_all(device: &Device, deadline: Deadline) -> Result<()> {
    let _claim = DiskLock::take(device, device, deadline)?;
    let all = mounts::mounts_of(device)?;
    // Otherwise a running service would lose some of its directories before one turned out to be busy.
    if all.len() > 1 {
        let idle = || {
            all.chunks(1)
                .find(|one| !users::of_mounts(one).is_empty())
                .map_or(Ok(()), |one| Err(&one[0]))
        };
        retry_for(BUSY_WAIT, idle, |_| true).map_err(busy)?;
    }
    // One unmount can take others along, through propagation.
    for _ in &all {
        let left = mounts::mounts_of(device)?;
        let is_visible = |entry: &&MountEntry| mounts::mount_id_at(&entry.target) == Some(entry.id);
        match (left.iter().rev().find(is_visible), left.last()) {
            (Some(entry), _) => remove(entry)?,
            (None, Some(covered)) => {
                let what = format!(
                    "cannot unmount {device} from {}: another mount covers it",
                    covered.target.display()
                );
                return Err(Error::new(Exit::Disk, what).fix("Unmount that one first"));
            }
            (None, None) => break,
        }
    }
    claim::wait_until_free(device)
}

/// Unmounts what is on top at `directory`, if anything is.
pub fn unmount(directory: &Path) -> Result<()> {
    let Ok(directory) = directory.canonicalize() else {
        return Ok(());
    };
    mounts::visible_at(&directory)?.map_or(Ok(()), |entry| remove(&entry))
}

fn remove(entry: &MountEntry) -> Result<()> {
    let (start, target) = (Instant::now(), entry.target.display());
    let attempt = || rustix::mount::unmount(&entry.target, UnmountFlags::NOFOLLOW);
    retry_for(BUSY_WAIT, attempt, |cause| *cause == Errno::BUSY).map_err(|cause| match cause {
        Errno::BUSY => busy(entry),
        _ => Error::new(Exit::Disk, format!("cannot unmount {target}: {cause}")),
    })?;
    log::info!(
        "unmounted {} from {target} ({})",
        entry.source.display(),
        Took(start.elapsed())
    );
    Ok(())
}

fn busy(entry: &MountEntry) -> Error {
    let mut users = users::of_mounts(std::slice::from_ref(entry));
    let inside = |other: &MountEntry| {
        other.target != entry.target && other.target.starts_with(&entry.target)
    };
    let nested = mounts::table()
        .unwrap_or_default()
        .into_iter()
        .filter(inside);
    users.extend(nested.map(|other| format!("the mount on {}", other.target.display())));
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

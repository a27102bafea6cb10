//! Unmounts volumes, all of them or none. Never lazily, because a detach follows.

use std::path::Path;
use std::time::{Duration, Instant};

use rustix::fs::Dev;
use rustix::io::Errno;
use rustix::mount::UnmountFlags;

use super::health::Ailment;
use super::put_back::{Restorable, put_back};
use super::watched::{self, Watched};
use crate::clock::{Deadline, Took};
use crate::disk::block::device::Device;
use crate::disk::block::mapping::{self, Mapping};
use crate::disk::block::retry::retry_for;
use crate::disk::lock::{self, DiskLock};
use crate::disk::luks::opened::{self, Opened};
use crate::disk::usage::mountinfo::MountEntry;
use crate::disk::usage::{table, users};
use crate::error::{Error, Exit, Result};

/// A service that has just been stopped may take a moment to close its files.
const BUSY_WAIT: Duration = Duration::from_secs(1);

/// What is to lose all of its mounts.
pub(crate) enum Leaving {
    Disk(Device),
    /// The file system, by its device number, of a disk that was pulled out from under it.
    DeadMount(Dev),
    /// The same, and the new device as which that disk has come back.
    Returned(Dev, Device),
}

impl Leaving {
    /// Oldest first.
    fn mounts_in(&self, table: &[MountEntry]) -> Vec<MountEntry> {
        let mut mounts = Vec::new();
        if let Some(number) = self.dead_mount() {
            mounts.extend(table.iter().filter(|one| one.device == number).cloned());
        }
        if let Some(device) = self.device() {
            mounts.extend(table::only_of(device, table.to_vec()));
        }
        mounts
    }

    pub(crate) fn dead_mount(&self) -> Option<Dev> {
        match self {
            Self::DeadMount(number) | Self::Returned(number, _) => Some(*number),
            Self::Disk(_) => None,
        }
    }

    pub(crate) fn is_open(&self) -> bool {
        self.device()
            .is_some_and(|disk| !Mapping::on_disk(disk.block()).is_empty())
    }

    /// Closes its LUKS mappings, once it is unmounted. Only the key takes this step back.
    pub(crate) fn close(&self) -> Result<()> {
        self.device().map_or(Ok(()), opened::close_and_free)
    }

    fn device(&self) -> Option<&Device> {
        match self {
            Self::Disk(device) | Self::Returned(_, device) => Some(device),
            Self::DeadMount(_) => None,
        }
    }
}

/// What was taken away.
pub(crate) struct Unmounted {
    /// Oldest first.
    mounts: Vec<Restorable>,
    watched: Vec<Watched>,
}

impl Unmounted {
    /// Mounts them again as they were. `reopen` is called for a mapping that has been closed since.
    pub(crate) fn put_back(self, reopen: &dyn Fn(&Opened) -> Result<()>) {
        put_back(&self.mounts, reopen);
        self.watched.into_iter().for_each(Watched::resume);
    }
}

/// Unmounts every mount of the device, closes its mappings, and makes sure that nothing else still holds it.
pub(crate) fn unmount_all(device: &Device, deadline: Deadline) -> Result<()> {
    unmount_together(&[Leaving::Disk(device.clone())], deadline)?;
    opened::close_and_free(device)
}

/// Unmounts all of `leaving`, and makes sure that nothing else holds the disks. A failure leaves
/// everything mounted, since a service must not lose its log and keep its data.
pub(crate) fn unmount_together(leaving: &[Leaving], deadline: Deadline) -> Result<Unmounted> {
    let devices: Vec<&Device> = leaving.iter().filter_map(Leaving::device).collect();
    let mut locks = Vec::new();
    for device in &devices {
        locks.push(DiskLock::take(device, device, deadline)?);
    }
    refuse_frozen(&devices)?;
    retry_for(BUSY_WAIT, || check_idle(leaving), |_| true)?;
    for device in &devices {
        if !table::is_mounted(device)? {
            wait_until_idle(device)?;
        }
    }

    let before = table::read()?;
    let all = mounts_of_all(leaving, &before);
    let mut on_disks = Vec::new();
    for device in &devices {
        on_disks.extend(table::only_of(device, all.clone()));
    }
    let restorable = all.iter().filter(|entry| on_disks.contains(entry));
    let mounts = Vec::from_iter(restorable.map(Restorable::of));
    let watched = watched::release(&Vec::from_iter(all.iter().map(|one| &*one.target)));
    let outcome = remove_each(leaving, all.len())
        .and_then(|()| devices.iter().copied().try_for_each(wait_until_idle));
    let unmounted = Unmounted { mounts, watched };
    mapping::close_orphans();
    match outcome {
        Ok(()) => Ok(unmounted),
        // Some uses, such as an overlay's or a lazily unmounted copy's, show only now.
        Err(error) => {
            unmounted.put_back(&|_| Ok(()));
            Err(error)
        }
    }
}

fn wait_until_idle(disk: &Device) -> Result<()> {
    opened::innermost(disk)
        .iter()
        .try_for_each(lock::wait_until_free)
}

/// The kernel would unmount it, but keep the disk and leave no path by which to thaw it.
fn refuse_frozen(devices: &[&Device]) -> Result<()> {
    for device in devices {
        if let Some((ailment @ (Ailment::Frozen | Ailment::Suspended), path)) =
            Ailment::of_disk(device)?
        {
            return Err(ailment.at(&path));
        }
    }
    Ok(())
}

fn mounts_of_all(leaving: &[Leaving], table: &[MountEntry]) -> Vec<MountEntry> {
    let all: Vec<_> = leaving
        .iter()
        .flat_map(|one| one.mounts_in(table))
        .collect();
    let in_order = table.iter().filter(|mount| all.contains(mount));
    in_order.cloned().collect()
}

fn check_idle(leaving: &[Leaving]) -> Result<()> {
    let table = table::read()?;
    let all = mounts_of_all(leaving, &table);
    for mount in &all {
        check_nothing_rests_on(mount, &all, &table)?;
    }
    for one in leaving {
        let mounts = one.mounts_in(&table);
        let Some(first) = mounts.first() else {
            continue;
        };
        let users = users::of_file_system(&mounts);
        if !users.is_empty() {
            return Err(busy(first, &users));
        }
        // A dead mount's copies elsewhere keep nothing from being detached.
        let Some(device) = one.device() else { continue };
        let mounts = table::only_of(device, mounts);
        let mut uses = users::outlasting(&mounts, &table);
        uses.extend(users::built_on(device));
        uses.extend(users::of_mappings(device));
        if !uses.is_empty() {
            return Err(users::in_use_by(device, &uses));
        }
    }
    Ok(())
}

/// Other people's mounts are left alone, and each keeps the one below it.
fn check_nothing_rests_on(
    mount: &MountEntry,
    leaving: &[MountEntry],
    table: &[MountEntry],
) -> Result<()> {
    let mut staying = table.iter().filter(|other| !leaving.contains(other));
    match staying.find(|other| other.parent == mount.id) {
        Some(other) if other.target == mount.target => Err(covered(mount)),
        Some(other) => {
            let user = format!("the mount on {}", other.target.display());
            Err(busy(mount, &[user]))
        }
        None => Ok(()),
    }
}

fn remove_each(leaving: &[Leaving], count: usize) -> Result<()> {
    // One unmount can take others along through propagation, so the table is read again each time.
    for _ in 0..count {
        let left = mounts_of_all(leaving, &table::read()?);
        let Some(newest) = left.last() else { break };
        let next = left
            .iter()
            .rev()
            .find(|mount| mount.is_visible() && !left.iter().any(|other| other.parent == mount.id));
        remove(next.ok_or_else(|| covered(newest))?)?;
    }
    Ok(())
}

/// Unmounts what is on top at `directory`, if anything is.
pub(crate) fn unmount(directory: &Path) -> Result<()> {
    let Ok(directory) = directory.canonicalize() else {
        return Ok(());
    };
    let Some(entry) = table::visible_at(&directory)? else {
        return Ok(());
    };
    let watched = watched::release(&[&directory]);
    remove(&entry).inspect_err(|_| watched.iter().for_each(Watched::begin))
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
        Ok(()) => {
            let (source, took) = (entry.source.display(), Took(began.elapsed()));
            log::info!("unmounted {source} from {target} ({took})");
            Ok(())
        }
        Err(Errno::BUSY) => Err(busy(entry, &users_of(entry))),
        Err(cause) => Err(Error::new(
            Exit::Disk,
            format!("cannot unmount {target}: {cause}"),
        )),
    }
}

fn users_of(entry: &MountEntry) -> Vec<String> {
    let mut users = users::under(&entry.target);
    for other in table::read().unwrap_or_default() {
        if other.parent == entry.id {
            users.push(format!("the mount on {}", other.target.display()));
        }
    }
    if users.is_empty() {
        users.push(
            "something that has no file open there, such as this shell, a socket or an NFS export"
                .into(),
        );
    }
    users
}

fn covered(entry: &MountEntry) -> Error {
    let what = format!(
        "cannot unmount {} from {}: another mount covers it",
        entry.source.display(),
        entry.target.display()
    );
    Error::new(Exit::Disk, what).fix("Unmount that one first")
}

fn busy(entry: &MountEntry, users: &[String]) -> Error {
    let what = format!(
        "cannot unmount {}: it is busy, in use by {}",
        entry.target.display(),
        users.join(", ")
    );
    Error::new(Exit::Disk, what).fix("Stop that use and try again")
}

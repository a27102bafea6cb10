//! What is mounted where. Devices are compared by number, never by name.

use std::cell::OnceCell;
use std::fs;
use std::io;
use std::io::ErrorKind::{NotADirectory, NotFound};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::path::Path;
use std::sync::Arc;

use rustix::fs::{AtFlags, CWD, Dev, Mode, OFlags, StatxFlags, major, openat, statx};
use rustix::io::Errno;

use super::mountinfo::MountEntry;
use super::snapshot::Snapshot;
pub(crate) use super::snapshot::forget;
use crate::disk::block::device::{Device, number_at};
use crate::disk::block::mapping;
use crate::disk::block::sysfs::Block;
use crate::error::{Exit, OrExit, Result};

impl MountEntry {
    /// The block device behind the mount.
    pub(in crate::disk) fn block_number(&self) -> Option<Dev> {
        match major(self.device) {
            0 if self.fs == "btrfs" => number_at(&self.source),
            0 => None,
            _ => Some(self.device),
        }
    }

    /// False if another mount covers it.
    pub(in crate::disk) fn is_visible(&self) -> bool {
        mount_id_at(&self.target) == Some(self.id)
    }

    pub(in crate::disk) fn is_on(&self, fs_device: &Device) -> bool {
        Sought::exactly(fs_device).is_behind(self)
    }
}

/// The block devices whose mounts are looked for.
pub(super) struct Sought {
    blocks: Vec<Block>,
    numbers: Vec<Dev>,
    /// The table names only one device of a btrfs that spans several.
    btrfs_members: OnceCell<Vec<Dev>>,
}

impl Sought {
    fn exactly(fs_device: &Device) -> Self {
        Self {
            blocks: vec![fs_device.block().clone()],
            numbers: vec![fs_device.number()],
            btrfs_members: OnceCell::new(),
        }
    }

    pub(super) fn with_layers(device: &Device) -> Self {
        let mut sought = Self::exactly(device);
        for layer in mapping::layers_on(device.block()) {
            sought.numbers.extend(layer.number());
            sought.blocks.push(layer);
        }
        sought
    }

    pub(super) fn mounts_in(&self, table: &Snapshot) -> Vec<MountEntry> {
        let likely = table.select(|mount| {
            self.numbers.contains(&mount.device)
                || mount.is_btrfs && !self.btrfs_members().is_empty()
        });
        likely.filter(|entry| self.is_behind(entry)).collect()
    }

    fn is_behind(&self, entry: &MountEntry) -> bool {
        let Some(number) = entry.block_number() else {
            return false;
        };
        self.numbers.contains(&number)
            || entry.fs == "btrfs" && self.btrfs_members().contains(&number)
    }

    fn btrfs_members(&self) -> &[Dev] {
        self.btrfs_members
            .get_or_init(|| self.blocks.iter().flat_map(Block::btrfs_members).collect())
    }
}

fn snapshot() -> Result<Arc<Snapshot>> {
    Snapshot::own().or_exit(Exit::Other, || {
        "cannot read /proc/self/mountinfo; is /proc mounted?".into()
    })
}

/// The whole table. The look-ups below cost far less.
pub(in crate::disk) fn read() -> Result<Vec<MountEntry>> {
    Ok(snapshot()?.select(|_| true).collect())
}

/// Every mount of the device, its partitions and their mappings, oldest first.
pub(crate) fn mounts_of(device: &Device) -> Result<Vec<MountEntry>> {
    Ok(Sought::with_layers(device).mounts_in(&*snapshot()?))
}

pub(in crate::disk) fn only_of(device: &Device, mut table: Vec<MountEntry>) -> Vec<MountEntry> {
    let sought = Sought::with_layers(device);
    table.retain(|entry| sought.is_behind(entry));
    table
}

/// The mount that a program sees at exactly `directory`, which has no symlinks in it.
pub(in crate::disk) fn visible_at(directory: &Path) -> Result<Option<MountEntry>> {
    let id = mount_rooted_at(directory).or_exit(Exit::Other, || {
        format!("cannot tell what is mounted on {}", directory.display())
    })?;
    match id {
        Some(id) => Ok(snapshot()?.numbered(id)),
        None => Ok(None),
    }
}

/// The mounts that rest directly on the one which holds `directory`, at or below that directory.
pub(in crate::disk) fn mounts_below(directory: &Path) -> Result<Vec<MountEntry>> {
    // A mount needs a directory or a file to rest on.
    if is_empty(directory) {
        return Ok(Vec::new());
    }
    let parent = mount_id_at(directory);
    let table = snapshot()?;
    let resting = table.select(|mount| Some(mount.parent) == parent);
    Ok(resting
        .filter(|mount| mount.target.starts_with(directory))
        .collect())
}

/// A directory that is not there is empty, and one that cannot be read is not.
pub(super) fn is_empty(directory: &Path) -> bool {
    match fs::read_dir(directory) {
        Ok(mut entries) => entries.next().is_none(),
        Err(cause) => cause.kind() == NotFound,
    }
}

/// The mount that an open file is on.
pub(in crate::disk) fn entry_of(file: impl AsFd) -> Result<Option<MountEntry>> {
    let id = try_mount_id(file).or_exit(Exit::Other, || {
        "cannot tell which mount a directory is on".into()
    })?;
    Ok(snapshot()?.numbered(id))
}

/// The ID of the mount on exactly `directory`, which has no symlinks in it.
pub(crate) fn mount_rooted_at(directory: &Path) -> io::Result<Option<u64>> {
    let own = match find_mount_id(CWD, directory) {
        Err(cause) if matches!(cause.kind(), NotFound | NotADirectory) => return Ok(None),
        own => own?,
    };
    match directory.parent() {
        Some(parent) if find_mount_id(CWD, parent)? == own => Ok(None),
        _ => Ok(Some(own)),
    }
}

pub(in crate::disk) fn mount_id_at(path: &Path) -> Option<u64> {
    find_mount_id(CWD, path).ok()
}

pub(in crate::disk) fn mount_id(file: impl AsFd) -> Option<u64> {
    try_mount_id(file).ok()
}

/// Which mount an open file is on. Unlike `st_dev`, this is right for btrfs and for binds.
pub(in crate::disk) fn try_mount_id(file: impl AsFd) -> io::Result<u64> {
    find_mount_id(file.as_fd(), Path::new(""))
}

/// An empty `path` stands for `start` itself. No server is asked, so a hung one cannot block this.
fn find_mount_id(start: BorrowedFd<'_>, path: &Path) -> io::Result<u64> {
    let flags = AtFlags::EMPTY_PATH | AtFlags::NO_AUTOMOUNT | AtFlags::STATX_DONT_SYNC;
    match statx(start, path, flags, StatxFlags::MNT_ID) {
        // An emulator may pass on the mask, and leave the field at 0.
        Ok(found) if found.stx_mask & StatxFlags::MNT_ID.bits() != 0 && found.stx_mnt_id != 0 => {
            Ok(found.stx_mnt_id)
        }
        Err(Errno::NOENT) => Err(Errno::NOENT.into()),
        // Linux before 5.8 does not say, and neither does a file system that has shut down.
        _ if path.as_os_str().is_empty() => mount_id_in_proc(start),
        _ => {
            let file = openat(start, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
            mount_id_in_proc(file.as_fd())
        }
    }
}

fn mount_id_in_proc(file: BorrowedFd<'_>) -> io::Result<u64> {
    let path = format!("/proc/self/fdinfo/{}", file.as_raw_fd());
    // A missing /proc must not pass for a missing file.
    let info = fs::read_to_string(path).map_err(io::Error::other)?;
    let field = info.lines().find_map(|line| line.strip_prefix("mnt_id:"));
    let id = field.unwrap_or_default().trim().parse();
    id.map_err(io::Error::other)
}

/// Whether the device, a partition or a mapping of it is mounted in this namespace.
pub(crate) fn is_mounted(device: &Device) -> Result<bool> {
    Ok(!mounts_of(device)?.is_empty())
}

/// The oldest mount of exactly this device.
pub(in crate::disk) fn first_mount_of(fs_device: &Device) -> Result<Option<MountEntry>> {
    let mounts = Sought::exactly(fs_device).mounts_in(&*snapshot()?);
    Ok(mounts.into_iter().next())
}

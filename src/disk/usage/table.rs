//! What is mounted where. Devices are compared by number, never by name.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::path::Path;

use rustix::fs::{AtFlags, CWD, Dev, Mode, OFlags, StatxFlags, major, openat, statx};
use rustix::io::Errno;

use super::mountinfo::{self, MountEntry};
use crate::disk::block::device::{Device, number_at};
use crate::disk::block::sysfs::Block;
use crate::error::{Exit, OrExit, Result};
use crate::files::if_present;

const MAX_TABLE_BYTES: u64 = 64 << 20;

impl MountEntry {
    /// The block device behind the mount.
    pub(in crate::disk) fn block_number(&self) -> Option<Dev> {
        match major(self.device) {
            0 if self.fs == "btrfs" => number_at(&self.source),
            0 => None,
            _ => Some(self.device),
        }
    }

    pub(in crate::disk) fn is_on(&self, fs_device: &Device) -> bool {
        self.block_numbers().contains(&fs_device.number())
    }

    /// The table names only one device of a btrfs that spans several.
    fn block_numbers(&self) -> Vec<Dev> {
        let mut numbers = Vec::from_iter(self.block_number());
        if self.fs == "btrfs"
            && let Some(named) = self.block_number().and_then(Block::numbered)
        {
            numbers.extend(named.btrfs_members());
        }
        numbers
    }
}

pub(in crate::disk) fn read() -> Result<Vec<MountEntry>> {
    read_of(Path::new("/proc/self")).or_exit(Exit::Other, || {
        "cannot read /proc/self/mountinfo; is /proc mounted?".into()
    })
}

/// The table of the process whose directory in /proc is `process`. Its paths start at that process's root.
pub(in crate::disk) fn read_of(process: &Path) -> io::Result<Vec<MountEntry>> {
    let mut bytes = Vec::new();
    File::open(process.join("mountinfo"))?
        .take(MAX_TABLE_BYTES)
        .read_to_end(&mut bytes)?;
    if bytes.len() as u64 == MAX_TABLE_BYTES {
        return Err(io::Error::other("it is larger than the limit of 64 MiB"));
    }
    Ok(mountinfo::parse(&bytes))
}

/// Every mount of the device and of its partitions, oldest first.
pub(crate) fn mounts_of(device: &Device) -> Result<Vec<MountEntry>> {
    Ok(only_of(device, read()?))
}

pub(in crate::disk) fn only_of(device: &Device, mut table: Vec<MountEntry>) -> Vec<MountEntry> {
    let partitions = device
        .block()
        .partitions()
        .filter_map(|block| block.number());
    let numbers: Vec<Dev> = partitions.chain([device.number()]).collect();
    table.retain(|entry| {
        let behind = entry.block_numbers();
        behind.iter().any(|number| numbers.contains(number))
    });
    table
}

/// The mount that a program sees at exactly `directory`, which has no symlinks in it.
pub(in crate::disk) fn visible_at(directory: &Path) -> Result<Option<MountEntry>> {
    let Some(id) = mount_id_at(directory) else {
        return Ok(None);
    };
    Ok(read()?
        .into_iter()
        .find(|entry| entry.id == id && entry.target == directory))
}

/// The mount that an open file is on.
pub(in crate::disk) fn entry_of(file: impl AsFd) -> Result<Option<MountEntry>> {
    let id = mount_id(file);
    Ok(read()?.into_iter().find(|entry| Some(entry.id) == id))
}

/// Whether something is mounted on exactly `directory`, which has no symlinks in it.
pub(in crate::disk) fn is_mount_point(directory: &Path) -> io::Result<bool> {
    let Some(own) = if_present(find_mount_id(CWD, directory))? else {
        return Ok(false);
    };
    match directory.parent() {
        Some(parent) => Ok(find_mount_id(CWD, parent)? != own),
        None => Ok(true),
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
        Ok(found) if found.stx_mask & StatxFlags::MNT_ID.bits() != 0 => Ok(found.stx_mnt_id),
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

/// Whether the device or one of its partitions is mounted in this namespace.
pub(crate) fn is_mounted(device: &Device) -> Result<bool> {
    Ok(!mounts_of(device)?.is_empty())
}

/// The oldest mount of exactly this device.
pub(in crate::disk) fn first_mount_of(fs_device: &Device) -> Result<Option<MountEntry>> {
    Ok(read()?.into_iter().find(|entry| entry.is_on(fs_device)))
}

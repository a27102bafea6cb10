//! What is mounted where. Devices are compared by number, never by name.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd};
use std::path::{Path, PathBuf};

use rustix::fs::{Dev, Mode, OFlags, major};

use super::device::number_at;
use super::mountinfo::{self, MountEntry};
use super::sysfs::Block;
use super::{Device, find, stage};
use crate::error::{Exit, OrExit, Result};

const MAX_TABLE_BYTES: u64 = 64 << 20;

/// The volume that shows at a directory.
#[derive(Clone, Debug)]
pub struct Mounted {
    /// The whole disk.
    pub device: Device,
    /// `None` if the kernel has only part of it, as with virtio. `Identity::is` can then test candidates.
    pub volume_id: Option<String>,
    pub backing_file: Option<PathBuf>,
    /// The volume has an earlier mount elsewhere.
    pub is_bind: bool,
}

impl MountEntry {
    /// The block device behind the mount.
    pub(super) fn block_number(&self) -> Option<Dev> {
        match major(self.device) {
            0 if self.fs == "btrfs" => number_at(&self.source),
            0 => None,
            _ => Some(self.device),
        }
    }

    pub(super) fn is_on(&self, part: &Device) -> bool {
        self.block_number() == Some(part.number())
    }
}

pub(super) fn table() -> Result<Vec<MountEntry>> {
    table_of(Path::new("/proc/self")).or_exit(Exit::Other, || {
        "cannot read /proc/self/mountinfo; is /proc mounted?".into()
    })
}

pub(super) fn table_of(process: &Path) -> io::Result<Vec<MountEntry>> {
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
pub fn mounts_of(device: &Device) -> Result<Vec<MountEntry>> {
    Ok(only_of(device, table()?))
}

pub(super) fn only_of(device: &Device, mut table: Vec<MountEntry>) -> Vec<MountEntry> {
    let partitions = device
        .block()
        .partitions()
        .filter_map(|block| block.number());
    let numbers: Vec<Dev> = partitions.chain([device.number()]).collect();
    table.retain(|entry| {
        entry
            .block_number()
            .is_some_and(|number| numbers.contains(&number))
    });
    table
}

/// The mount that a program sees at exactly `directory`, which has no symlinks in it.
pub(super) fn visible_at(directory: &Path) -> Result<Option<MountEntry>> {
    let Some(id) = mount_id_at(directory) else {
        return Ok(None);
    };
    Ok(table()?
        .into_iter()
        .find(|entry| entry.id == id && entry.target == directory))
}

pub(super) fn mount_id_at(path: &Path) -> Option<u64> {
    mount_id(rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok()?)
}

/// Which mount an open file is on. Unlike `st_dev`, this is right for btrfs and for binds.
pub(super) fn mount_id(file: impl AsFd) -> Option<u64> {
    let info =
        fs::read_to_string(format!("/proc/self/fdinfo/{}", file.as_fd().as_raw_fd())).ok()?;
    info.lines()
        .find_map(|line| line.strip_prefix("mnt_id:"))?
        .trim()
        .parse()
        .ok()
}

/// `None` unless a block device is mounted at exactly `directory`.
pub fn mounted_at(directory: &Path) -> Result<Option<Mounted>> {
    let Ok(directory) = directory.canonicalize() else {
        return Ok(None);
    };
    let Some(entry) = visible_at(&directory)? else {
        return Ok(None);
    };
    let Some(disk) = entry
        .block_number()
        .and_then(Block::numbered)
        .map(|block| block.whole_disk())
    else {
        return Ok(None);
    };
    let (volume_id, backing_file) = (find::volume_id_of(&disk), find::backing_file(&disk));
    let device = Device::open(disk, volume_id.as_deref().unwrap_or(""), false)
        .or_exit(Exit::Other, || {
            format!("cannot open the device behind {}", directory.display())
        })?;
    let first = mounts_of(&device)?
        .into_iter()
        .find(|mount| !stage::is_staging(&mount.target));
    Ok(Some(Mounted {
        device,
        volume_id,
        backing_file,
        is_bind: first.is_some_and(|first| first.id != entry.id),
    }))
}

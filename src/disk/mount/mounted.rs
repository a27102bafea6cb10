//! From a directory back to the disk that is mounted there.

use std::path::{Path, PathBuf};

use rustix::fs::Dev;

use super::{health, place, temp};
use crate::disk::block::device::{Device, Formatting, number_at};
use crate::disk::block::find;
use crate::disk::block::sysfs::Block;
use crate::disk::usage::mountinfo::MountEntry;
use crate::disk::usage::table;
use crate::error::{Exit, OrExit, Result};
use crate::identity::DiskLabels;

/// The disk that shows at a directory.
#[derive(Clone, Debug)]
pub(crate) struct Mounted {
    /// The whole disk.
    pub device: Device,
    pub labels: DiskLabels,
    /// The disk has an earlier mount elsewhere.
    pub is_bind: bool,
}

/// `None` unless a block device is mounted at exactly `directory`.
pub(crate) fn mounted_at(directory: &Path) -> Result<Option<Mounted>> {
    let Ok(directory) = directory.canonicalize() else {
        return Ok(None);
    };
    let Some(entry) = table::visible_at(&directory)? else {
        return Ok(None);
    };
    let block = entry.block_number().and_then(Block::numbered);
    let Some(base) = block.and_then(|block| block.base()) else {
        return Ok(None);
    };
    let disk = base.whole_disk();
    let device = Device::open(disk, None, Formatting::Forbidden).or_exit(Exit::Other, || {
        format!("cannot open the device behind {}", directory.display())
    })?;
    let labels = find::labels_of(&device);
    let first = table::mounts_of(&device)?
        .into_iter()
        .find(|mount| !temp::is_temporary(&mount.target));
    let is_bind = first.is_some_and(|first| first.id != entry.id);
    Ok(Some(Mounted {
        device,
        labels,
        is_bind,
    }))
}

/// A file system on a block device, at a mount point.
pub(crate) struct Occupant {
    /// As the mount table has it.
    pub number: Dev,
    pub source: PathBuf,
    /// `None` if the disk was pulled out from under it.
    pub disk: Option<Mounted>,
}

impl Occupant {
    pub(crate) fn is_on(&self, device: &Device) -> bool {
        let mounts = table::mounts_of(device).unwrap_or_default();
        mounts.iter().any(|mount| mount.device == self.number)
    }
}

/// The oldest mount of the disk that has this name now.
pub(crate) fn first_mount_by_name(node: &Path) -> Option<MountEntry> {
    let disk = Block::numbered(number_at(node)?)?;
    let device = Device::open(disk, None, Formatting::Forbidden).ok()?;
    table::mounts_of(&device).ok()?.into_iter().next()
}

pub(crate) fn occupant(directory: &Path) -> Result<Option<Occupant>> {
    let Ok(directory) = place::resolve(None, directory) else {
        return Ok(None);
    };
    let Some(entry) = table::visible_at(&directory)? else {
        return Ok(None);
    };
    if entry.kind().is_none() && entry.block_number().is_none() {
        return Ok(None);
    }
    let disk = if health::has_lost_its_disk(&entry) {
        None
    } else {
        mounted_at(&directory).ok().flatten()
    };
    Ok(Some(Occupant {
        number: entry.device,
        disk,
        source: entry.source,
    }))
}

//! From a directory back to the disk that is mounted there.

use std::path::Path;

use super::temp;
use crate::disk::block::device::{Device, Formatting};
use crate::disk::block::find;
use crate::disk::block::sysfs::Block;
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
    let Some(block) = entry.block_number().and_then(Block::numbered) else {
        return Ok(None);
    };
    let disk = block.whole_disk();
    let labels = find::labels_of(&disk);
    let device = Device::open(disk, None, Formatting::Forbidden).or_exit(Exit::Other, || {
        format!("cannot open the device behind {}", directory.display())
    })?;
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

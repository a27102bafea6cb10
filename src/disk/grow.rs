//! Grows a mounted file system to fill its device. The kernel journals that; the offline tools do not.

use std::fs::File;
use std::os::fd::AsFd;
use std::time::Instant;

use super::layout::superblock::{Detail, Superblock};
use super::layout::{Bytes, MIB};
use super::prepare::mounted_file_system;
use super::sysfs::Block;
use super::{Device, Plan, mounts, sys};
use crate::clock::Timings;
use crate::error::{Error, Exit, OrExit, Result};

/// mkfs leaves a tail unused if it is too short for a group of blocks.
const LEAST_GAIN: u64 = 16 * MIB;

/// Makes the kernel ask the disk for its size again.
pub fn rescan_size(device: &Device) {
    device.block().rescan();
}

/// Grows what is mounted writable from the device. False if nothing is, or it is as large as it can be.
pub fn grow_mounted(device: &Device) -> Result<bool> {
    let mut grown = false;
    for (block, directory) in writable_file_systems(device)? {
        let part = device.part(block.partition_number())?;
        if let Some(superblock) = mounted_file_system(&part, &Plan::default())? {
            grown |= grow(&part, &superblock, &directory, None)?;
        }
    }
    Ok(grown)
}

/// One open directory for each file system of the device that is mounted writable.
pub(super) fn writable_file_systems(device: &Device) -> Result<Vec<(Block, File)>> {
    let mut found: Vec<(Block, File)> = Vec::new();
    for entry in mounts::mounts_of(device)?
        .iter()
        .filter(|entry| !entry.read_only && entry.target.is_dir())
    {
        let directory = File::open(&entry.target).or_exit(Exit::Disk, || {
            format!("cannot open {}", entry.target.display())
        })?;
        let block = entry.block_number().and_then(Block::numbered);
        let block = block.filter(|block| found.iter().all(|(seen, _)| seen != block));
        // Another file system may cover this mount.
        if let Some(block) = block.filter(|_| mounts::mount_id(&directory) == Some(entry.id)) {
            found.push((block, directory));
        }
    }
    Ok(found)
}

/// The superblock on the device may lag behind the journal. The kernel then finds that there is nothing to do.
pub(super) fn grow(
    part: &Device,
    superblock: &Superblock,
    directory: impl AsFd,
    timings: Option<&mut Timings>,
) -> Result<bool> {
    let (size, kind) = (part.size_bytes()?, superblock.kind());
    if size.saturating_sub(superblock.size_bytes) < LEAST_GAIN {
        return Ok(false);
    }
    let mut own_timings = Timings::start(Instant::now());
    let capacity = || {
        rustix::fs::fstatvfs(&directory)
            .map(|stat| stat.f_blocks)
            .ok()
    };
    let (before, blocks) = (capacity(), size / superblock.block_size);
    match superblock.detail {
        Detail::Ext4(_) => sys::grow_ext4(&directory, blocks),
        Detail::Xfs { inode_percent, .. } => {
            sys::grow_xfs(&directory, blocks, inode_percent.into())
        }
        Detail::Btrfs { device_id } => sys::grow_btrfs(&directory, device_id),
    }
    .map_err(|cause| {
        let fix = match cause {
            rustix::io::Errno::PERM => {
                "It needs CAP_SYS_RESOURCE and CAP_SYS_ADMIN, and a file system without errors"
            }
            _ => "`dmesg` may have the kernel's reason",
        };
        Error::new(
            Exit::Disk,
            format!("cannot grow {kind} on {part} to {}: {cause}", Bytes(size)),
        )
        .fix(fix)
    })?;
    let grown = capacity() > before;
    if grown {
        let took = timings.unwrap_or(&mut own_timings).finish("grow");
        log::info!(
            "grew {kind} on {part} from {} to {} ({took})",
            Bytes(superblock.size_bytes),
            Bytes(size)
        );
    }
    Ok(grown)
}

//! Grows a mounted file system to fill its device. The kernel journals that; the offline tools do not.

use std::fs::File;
use std::os::fd::AsFd;
use std::time::Instant;

use rustix::io::Errno;

use super::found::mounted_superblock;
use crate::clock::Timings;
use crate::disk::block::device::Device;
use crate::disk::block::ioctl;
use crate::disk::block::mapping::Mapping;
use crate::disk::block::sysfs::Block;
use crate::disk::luks::cryptsetup;
use crate::disk::luks::key::Key;
use crate::disk::probe;
use crate::disk::probe::layout::luks::DATA_OFFSET;
use crate::disk::probe::layout::superblock::{Detail, Superblock};
use crate::disk::units::{Bytes, MIB};
use crate::disk::usage::table;
use crate::error::{Error, Exit, OrExit, Result};

/// mkfs leaves a tail unused if it is too short for a group of blocks.
pub(super) const LEAST_GAIN: u64 = 16 * MIB;

/// Makes the kernel ask the disk for its size again.
pub(crate) fn rescan_size(device: &Device) {
    device.block().rescan();
}

/// Grows what is mounted writable from the device. False if nothing is, or it is as large as it can be.
pub(crate) fn grow_mounted(device: &Device) -> Result<bool> {
    let mut grown = false;
    for (block, directory) in writable_file_systems(device)? {
        let fs_device = (device.open_layer(&block)).or_exit(Exit::Disk, || {
            format!("cannot open {} on {device}", block.name())
        })?;
        if let Some(superblock) = mounted_superblock(&fs_device, None)? {
            grown |= grow(
                &fs_device,
                &superblock,
                &directory,
                &mut Timings::start(Instant::now()),
            )?;
        }
    }
    Ok(grown)
}

/// One open directory for each file system of the device that is mounted writable.
pub(in crate::disk) fn writable_file_systems(device: &Device) -> Result<Vec<(Block, File)>> {
    Mapping::on_disk(device.block())
        .iter()
        .try_for_each(Mapping::refuse_suspended)?;
    let mut found: Vec<(Block, File)> = Vec::new();
    for entry in table::mounts_of(device)?
        .iter()
        .filter(|entry| !entry.read_only && entry.target.is_dir())
    {
        let directory = File::open(&entry.target).or_exit(Exit::Disk, || {
            format!("cannot open {}", entry.target.display())
        })?;
        let Some(block) = entry.block_number().and_then(Block::numbered) else {
            continue;
        };
        let is_repeat = found.iter().any(|(seen, _)| *seen == block);
        let is_covered = table::mount_id(&directory) != Some(entry.id);
        if !is_repeat && !is_covered {
            found.push((block, directory));
        }
    }
    Ok(found)
}

/// Grows the mapping, if there is one, and then the file system that `directory` is on. It says whether that grew.
///
/// The superblock on the device may lag behind the journal. The kernel then finds nothing to do.
pub(in crate::disk) fn grow(
    fs_device: &Device,
    superblock: &Superblock,
    directory: impl AsFd,
    timings: &mut Timings,
) -> Result<bool> {
    grow_mapping(fs_device, None)?;
    let size = fs_device.size_bytes()?;
    let kind = superblock.kind();
    if size.saturating_sub(superblock.size_bytes) < LEAST_GAIN {
        return Ok(false);
    }
    refuse_obstacle(fs_device, superblock, &directory)?;
    let before = capacity(&directory);
    let blocks = size / superblock.block_size;
    let outcome = match superblock.detail {
        Detail::Ext4(_) => ioctl::grow_ext4(&directory, blocks),
        Detail::Xfs { inode_percent, .. } => {
            ioctl::grow_xfs(&directory, blocks, inode_percent.into())
        }
        Detail::Btrfs { device_id, .. } => ioctl::grow_btrfs(&directory, device_id),
    };
    if let Err(cause) = outcome {
        let fix = match cause {
            Errno::PERM => {
                "It needs CAP_SYS_RESOURCE and CAP_SYS_ADMIN, and a file system without errors"
            }
            _ => "`dmesg` may have the kernel's reason",
        };
        let what = format!(
            "cannot grow {kind} on {fs_device} to {}: {cause}",
            Bytes(size)
        );
        return Err(Error::new(Exit::Disk, what).fix(fix));
    }
    let has_grown = capacity(&directory) > before;
    if has_grown {
        let took = timings.finish("grow");
        log::info!(
            "grew {kind} on {fs_device} from {} to {} ({took})",
            Bytes(superblock.size_bytes),
            Bytes(size)
        );
    }
    Ok(has_grown)
}

pub(in crate::disk) fn grow_mapping(fs_device: &Device, key: Option<&Key<'_>>) -> Result<()> {
    match fs_device.mapping() {
        Some(mapping) if room_of(fs_device)? >= fs_device.size_bytes()? + LEAST_GAIN => {
            cryptsetup::grow(fs_device, &mapping, key)
        }
        _ => Ok(()),
    }
}

/// The size of a device, or the size to which a mapping could grow.
pub(super) fn room_of(fs_device: &Device) -> Result<u64> {
    let size = fs_device.size_bytes()?;
    Ok(match fs_device.under_mapping() {
        Some(base) => size.max(base.size_bytes()?.saturating_sub(DATA_OFFSET)),
        None => size,
    })
}

/// For a file system that is mounted, and so should have been grown.
pub(in crate::disk) fn why_not_grown(
    fs_device: &Device,
    superblock: &Superblock,
    directory: impl AsFd,
) -> Result<Option<Error>> {
    let size = room_of(fs_device)?;
    let has_outgrown_superblock = capacity(&directory) > Some(superblock.size_bytes);
    if size.saturating_sub(superblock.size_bytes) < LEAST_GAIN || has_outgrown_superblock {
        return Ok(None);
    }
    let what = format!(
        "the file system on {fs_device} has {} of its {}",
        Bytes(superblock.size_bytes),
        Bytes(size)
    );
    let ungrown =
        Error::new(Exit::Disk, what).fix("Run volinit up, which grows it or says why it cannot");
    let obstacle = refuse_obstacle(fs_device, superblock, directory).err();
    Ok(Some(obstacle.unwrap_or(ungrown)))
}

/// XFS cannot shrink, so what it has grown over is lost for good.
fn refuse_obstacle(
    fs_device: &Device,
    superblock: &Superblock,
    directory: impl AsFd,
) -> Result<()> {
    // The mount may have replayed an earlier growth, and the space behind is then its own.
    let live = mounted_superblock(fs_device, None)?;
    let end = live.as_ref().unwrap_or(superblock).size_bytes;
    if capacity(directory) > Some(end) {
        return Ok(());
    }
    let mut obstacle = probe::obstacle_behind(fs_device, end)?;
    // Through a mapping, what lies on the raw volume reads as noise.
    if let (None, Some((base, raw_end))) = (&obstacle, fs_device.raw_place(end)?) {
        obstacle = probe::obstacle_behind(&base, raw_end)?;
    }
    let Some(obstacle) = obstacle else {
        return Ok(());
    };
    let kind = superblock.kind();
    let what = format!("{kind} on {fs_device} is not grown, because behind it lies {obstacle}");
    Err(Error::new(Exit::Refused, what).fix(
        "If that is wanted, set --no-grow. If not, grow the file system once with its own tool",
    ))
}

fn capacity(directory: impl AsFd) -> Option<u64> {
    let space = rustix::fs::fstatvfs(directory).ok()?;
    Some(space.f_blocks.saturating_mul(space.f_frsize))
}

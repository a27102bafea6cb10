//! The ioctls that rustix does not wrap.

#![expect(
    unsafe_code,
    reason = "an ioctl's argument cannot be checked by its type"
)]

use std::os::fd::AsFd;

use rustix::io::Result;
use rustix::ioctl::{Getter, NoArg, Opcode, Setter, Updater, ioctl, opcode};

/// Writes out and then drops the kernel's cache of a block device.
pub(crate) fn drop_cache(device: impl AsFd) -> Result<()> {
    // SAFETY: BLKFLSBUF takes no argument.
    unsafe { ioctl(device, NoArg::<{ opcode::none(0x12, 97) }>::new()) }
}

pub(crate) fn reread_partitions(device: impl AsFd) -> Result<()> {
    // SAFETY: BLKRRPART takes no argument.
    unsafe { ioctl(device, NoArg::<{ opcode::none(0x12, 95) }>::new()) }
}

/// The device and inode numbers of the file behind a loop device.
pub(crate) fn loop_backing(device: impl AsFd) -> Result<(u64, u64)> {
    // SAFETY: LOOP_GET_STATUS64 fills a 232-byte loop_info64, which starts with these two numbers.
    let info = unsafe { ioctl(device, Getter::<0x4c05, [u64; 29]>::new()) }?;
    Ok((info[0], info[1]))
}

/// When a mapping is to go.
#[derive(Clone, Copy)]
pub(crate) enum Removal {
    Now = 0,
    WhenUnused = 1 << 17,
}

/// `control` is the device mapper's node, and `name` one that the kernel has given.
pub(crate) fn remove_mapping(control: impl AsFd, name: &str, when: Removal) -> Result<()> {
    const SIZE: usize = 312;
    const INTERFACE_VERSION: u32 = 4;
    const REMOVE: Opcode = opcode::read_write::<[u8; SIZE]>(0xfd, 4);
    let mut request = [0; SIZE];
    for (at, field) in [(0, INTERFACE_VERSION), (12, SIZE as u32), (28, when as u32)] {
        request[at..][..4].copy_from_slice(&field.to_ne_bytes());
    }
    request[48..][..name.len()].copy_from_slice(name.as_bytes());
    // SAFETY: DM_DEV_REMOVE reads and writes one dm_ioctl, which has this size.
    unsafe { ioctl(control, Updater::<REMOVE, [u8; SIZE]>::new(&mut request)) }
}

pub(crate) fn grow_ext4(directory: impl AsFd, blocks: u64) -> Result<()> {
    // SAFETY: EXT4_IOC_RESIZE_FS reads one u64.
    unsafe {
        ioctl(
            directory,
            Setter::<{ opcode::write::<u64>(b'f', 16) }, u64>::new(blocks),
        )
    }
}

pub(crate) fn grow_xfs(directory: impl AsFd, blocks: u64, inode_percent: u32) -> Result<()> {
    /// The argument of XFS's ioctl to grow.
    #[repr(C)]
    struct GrowData(u64, u32);
    const GROW: Opcode = opcode::write::<GrowData>(b'X', 110);
    // SAFETY: XFS_IOC_FSGROWFSDATA reads an xfs_growfs_data, which GrowData mirrors.
    unsafe {
        ioctl(
            directory,
            Setter::<GROW, GrowData>::new(GrowData(blocks, inode_percent)),
        )
    }
}

pub(crate) fn grow_btrfs(directory: impl AsFd, device_id: u64) -> Result<()> {
    const RESIZE: Opcode = opcode::write::<[u8; 4096]>(0x94, 3);
    let amount = format!("{device_id}:max");
    let mut request = [0; 4096];
    request[8..][..amount.len()].copy_from_slice(amount.as_bytes());
    // SAFETY: BTRFS_IOC_RESIZE reads 4096 bytes: an unused i64, then a string.
    unsafe { ioctl(directory, Setter::<RESIZE, [u8; 4096]>::new(request)) }
}

pub(crate) fn freeze(directory: impl AsFd) -> Result<()> {
    // SAFETY: FIFREEZE is declared with an int, which it does not use.
    unsafe {
        ioctl(
            directory,
            Updater::<{ opcode::read_write::<i32>(b'X', 119) }, i32>::new(&mut 0),
        )
    }
}

pub(crate) fn thaw(directory: impl AsFd) -> Result<()> {
    // SAFETY: FITHAW is declared with an int, which it does not use.
    unsafe {
        ioctl(
            directory,
            Updater::<{ opcode::read_write::<i32>(b'X', 120) }, i32>::new(&mut 0),
        )
    }
}

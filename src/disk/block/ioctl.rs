//! The ioctls that rustix does not wrap.

#![expect(
    unsafe_code,
    reason = "an ioctl's argument cannot be checked by its type"
)]

use std::io;
use std::os::fd::{AsFd, AsRawFd};

use nix::libc;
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

/// What an NVMe disk's controller says of that one namespace.
pub(super) fn identify_namespace(disk: impl AsFd) -> io::Result<Vec<u8>> {
    /// The kernel's nvme_passthru_cmd. Zeros ask for a namespace, within the kernel's own time limit.
    #[repr(C)]
    #[derive(Default)]
    struct Command {
        opcode: u8,
        flags: [u8; 3],
        namespace: u32,
        unused: [u64; 2],
        data: u64,
        metadata_length: u32,
        data_length: u32,
        arguments_and_result: [u32; 8],
    }
    const NAMESPACE_ID: Opcode = opcode::none(b'N', 0x40);
    const ADMIN_COMMAND: Opcode = opcode::read_write::<Command>(b'N', 0x41);
    const IDENTIFY: u8 = 6;
    let disk = disk.as_fd().as_raw_fd();
    // SAFETY: NVME_IOCTL_ID takes no argument.
    let namespace = unsafe { libc::ioctl(disk, NAMESPACE_ID as _) };
    if namespace == -1 {
        return Err(io::Error::last_os_error());
    }
    let mut identity = vec![0; 4096];
    let mut command = Command {
        opcode: IDENTIFY,
        namespace: namespace as u32,
        data: identity.as_mut_ptr() as u64,
        data_length: identity.len() as u32,
        ..Command::default()
    };
    // SAFETY: NVME_IOCTL_ADMIN_CMD updates one Command, and writes `data_length` bytes at `data`.
    match unsafe { libc::ioctl(disk, ADMIN_COMMAND as _, &raw mut command) } {
        0 => Ok(identity),
        -1 => Err(io::Error::last_os_error()),
        status => Err(io::Error::other(format!("NVMe status {status:#x}"))),
    }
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

//! The superblocks of ext4, XFS and btrfs. A magic number counts only if the geometry beside it adds up.

use super::{CRC32C, Fields, Uuid, checksum_around, crc32c};
use crate::disk::plan::options::FsKind;

pub const EXT4_OFFSET: u64 = 1024;
pub const XFS_OFFSET: u64 = 0;
pub const BTRFS_OFFSET: u64 = 64 << 10;

/// What volinit needs from a file system's superblock.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Superblock {
    pub uuid: Uuid,
    pub block_size: u64,
    /// How much of this device the file system covers.
    pub size_bytes: u64,
    pub health: Health,
    pub detail: Detail,
}

/// Whether a superblock can be trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    Sound,
    BadChecksum,
    /// mkfs has not marked the file system as complete.
    Unfinished,
}

/// What only one kind of file system records.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Detail {
    Ext4(Ext4),
    Xfs {
        log_offset: Option<u64>,
        inode_percent: u8,
    },
    Btrfs {
        device_id: u64,
        /// How many devices the file system spans.
        devices: u64,
    },
}

/// The state that ext4 records of its own use.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ext4 {
    pub was_mounted: bool,
    pub needs_replay: bool,
    pub has_errors: bool,
    /// It has no journal and was not unmounted.
    pub unclean: bool,
    pub mounts_used_up: bool,
    /// When the interval between checks ends, in Unix time.
    pub check_due: Option<u64>,
    /// The device is only the journal of a file system elsewhere.
    pub is_journal: bool,
    /// Where this copy belongs, if the file system starts where the device does.
    pub home: u64,
    /// The root of the journal's extent tree.
    pub journal_map: [u8; 60],
}

impl Superblock {
    pub fn kind(&self) -> FsKind {
        match self.detail {
            Detail::Ext4(_) => FsKind::Ext4,
            Detail::Xfs { .. } => FsKind::Xfs,
            Detail::Btrfs { .. } => FsKind::Btrfs,
        }
    }

    /// Where the kernel looks for this kind of superblock.
    pub fn primary_offset(&self) -> u64 {
        match self.kind() {
            FsKind::Ext4 => EXT4_OFFSET,
            FsKind::Xfs => XFS_OFFSET,
            FsKind::Btrfs => BTRFS_OFFSET,
        }
    }

    /// Reads whichever superblock `bytes` starts with.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        ext4(bytes).or_else(|| xfs(bytes)).or_else(|| btrfs(bytes))
    }
}

fn checked(good: bool) -> Health {
    if good {
        Health::Sound
    } else {
        Health::BadChecksum
    }
}

/// ext2 and ext3 too, which the ext4 driver mounts.
fn ext4(bytes: &[u8]) -> Option<Superblock> {
    const COMPAT_JOURNAL: u32 = 0x4;
    const INCOMPAT_RECOVER: u32 = 0x4;
    const INCOMPAT_JOURNAL_DEVICE: u32 = 0x8;
    const INCOMPAT_64BIT: u32 = 0x80;
    const RO_COMPAT_CHECKSUMS: u32 = 0x400;

    let sb = Fields(bytes.get(..1024)?);
    let block_shift = sb.le32(0x18);
    let first_block = u64::from(sb.le32(0x14));
    let per_group = u64::from(sb.le32(0x20));
    let compat = sb.le32(0x5c);
    let incompat = sb.le32(0x60);
    let ro_compat = sb.le32(0x64);
    if sb.le16(0x38) != 0xef53
        || block_shift > 6
        || first_block > 1
        || sb.le32(0x4c) > 1
        || per_group == 0
    {
        return None;
    }
    let block_size = 1024 << block_shift;
    let high = if incompat & INCOMPAT_64BIT != 0 {
        sb.le32(0x150)
    } else {
        0
    };
    let blocks = u64::from(high) << 32 | u64::from(sb.le32(0x04));
    let state = sb.le16(0x3a);
    let mounts = sb.le16(0x34);
    let most_mounts = sb.le16(0x36) as i16;
    let check_due = match sb.le32(0x44) {
        0 => None,
        interval => Some(u64::from(sb.le32(0x40)) + u64::from(interval)),
    };
    let group_start = u64::from(sb.le16(0x5a)) * per_group + first_block;
    Some(Superblock {
        uuid: Uuid::from_bytes(sb.bytes(0x68)),
        block_size,
        size_bytes: blocks.saturating_mul(block_size),
        health: checked(
            ro_compat & RO_COMPAT_CHECKSUMS == 0 || sb.le32(1020) == !crc32c(&bytes[..1020]),
        ),
        detail: Detail::Ext4(Ext4 {
            // e2fsck resets the count, but not the time or the place of the last mount.
            was_mounted: mounts != 0
                || sb.le32(0x2c) != 0
                || sb.u8(0x88) != 0
                || incompat & INCOMPAT_RECOVER != 0,
            needs_replay: incompat & INCOMPAT_RECOVER != 0,
            has_errors: state & 2 != 0,
            unclean: state & 1 == 0 && compat & COMPAT_JOURNAL == 0,
            mounts_used_up: most_mounts > 0 && i32::from(mounts) >= i32::from(most_mounts),
            check_due,
            is_journal: incompat & INCOMPAT_JOURNAL_DEVICE != 0,
            home: group_start.saturating_mul(block_size).max(EXT4_OFFSET),
            journal_map: sb.bytes(0x10c),
        }),
    })
}

fn xfs(bytes: &[u8]) -> Option<Superblock> {
    let sb = Fields(bytes.get(..512)?);
    let block_size = u64::from(sb.be32(4));
    let sector_size = usize::from(sb.be16(102));
    if !sb.has(0, b"XFSB")
        || !is_xfs_size(block_size, sb.u8(120))
        || !is_xfs_size(sector_size as u64, sb.u8(121))
    {
        return None;
    }
    let has_checksum = sb.be16(100) & 0xf >= 5;
    let health = match bytes.get(..sector_size) {
        _ if sb.u8(126) != 0 => Health::Unfinished,
        Some(sector) if has_checksum => {
            checked(checksum_around(&CRC32C, sector, 224) == Some(sb.le32(224)))
        }
        // Only a backup's sector can be longer than what was read, and its health is not used.
        _ => Health::Sound,
    };
    Some(Superblock {
        uuid: Uuid::from_bytes(sb.bytes(32)),
        block_size,
        size_bytes: sb.be64(8).saturating_mul(block_size),
        health,
        detail: Detail::Xfs {
            log_offset: xfs_log_offset(sb, block_size),
            inode_percent: sb.u8(127),
        },
    })
}

/// XFS stores each size twice, once as a power of two.
fn is_xfs_size(size: u64, shift: u8) -> bool {
    (9..=16).contains(&shift) && size == 1 << shift
}

/// The log's address holds a group number above a block number.
fn xfs_log_offset(sb: Fields<'_>, block_size: u64) -> Option<u64> {
    let address = sb.be64(48);
    let group_shift = sb.u8(124);
    if address == 0 || group_shift >= 32 {
        return None;
    }
    let group_start = (address >> group_shift).checked_mul(sb.be32(84).into())?;
    let block = group_start.checked_add(address & ((1 << group_shift) - 1))?;
    block.checked_mul(block_size)
}

fn btrfs(bytes: &[u8]) -> Option<Superblock> {
    const CHECKSUM_IS_CRC32C: u16 = 0;

    let sb = Fields(bytes.get(..4096)?);
    let finished = sb.has(0x40, b"_BHRfS_M");
    let block_size = u64::from(sb.le32(0x90));
    if !(finished || sb.has(0x40, b"!BHRfS_M"))
        || !block_size.is_power_of_two()
        || !sb.le32(0x94).is_power_of_two()
    {
        return None;
    }
    // The kernel verifies the other kinds of checksum when it mounts.
    let good = sb.le16(0xc4) != CHECKSUM_IS_CRC32C || sb.le32(0) == crc32c(&bytes[32..4096]);
    Some(Superblock {
        uuid: Uuid::from_bytes(sb.bytes(0x20)),
        block_size,
        size_bytes: sb.le64(0xd1),
        health: if finished {
            checked(good)
        } else {
            Health::Unfinished
        },
        detail: Detail::Btrfs {
            device_id: sb.le64(0xc9),
            devices: sb.le64(0x88),
        },
    })
}

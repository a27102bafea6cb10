//! Whether a file system that volinit began to make has ever been mounted.

use std::io;

use super::signature::Signature;
use super::superblock::{Detail, Ext4, Health, Superblock};
use super::{Fields, Uuid};
use crate::disk::units::{BLOCK, KIB};

/// Twice the largest log record, so that a log that has wrapped still shows a header here.
const XFS_LOG_SAMPLE: usize = 512 * KIB as usize;

/// Reads up to so many bytes at an offset: fewer, or none, at the end of the device.
pub type Read<'a> = &'a dyn Fn(u64, usize) -> io::Result<Vec<u8>>;

/// True if any of these superblocks, or a journal that one points to, may have been used.
pub fn shows_use(signatures: &[Signature], read: Read<'_>) -> io::Result<bool> {
    let has_temporary_primary = signatures
        .iter()
        .filter_map(Signature::primary)
        .any(|primary| primary.health == Health::Unfinished);
    let mut journals_read = Vec::new();
    for superblock in signatures.iter().filter_map(Signature::superblock) {
        let journal = match &superblock.detail {
            Detail::Ext4(ext4) if ext4.was_mounted => return Ok(true),
            Detail::Ext4(ext4) => ext4_journal(superblock, ext4, read)?,
            Detail::Xfs { log_offset, .. } => *log_offset,
            // mkfs.btrfs writes the real magic last, after a flush, so a superblock that has it
            // is whole. Its generation differs between versions of mkfs and proves nothing.
            Detail::Btrfs { .. }
                if superblock.health != Health::Unfinished && !has_temporary_primary =>
            {
                return Ok(true);
            }
            Detail::Btrfs { .. } => None,
        };
        let Some(offset) = journal.filter(|offset| !journals_read.contains(offset)) else {
            continue;
        };
        journals_read.push(offset);
        let used = match superblock.detail {
            Detail::Xfs { .. } => xfs_log_was_used(&read(offset, XFS_LOG_SAMPLE)?, superblock.uuid),
            _ => ext4_journal_was_used(&read(offset, BLOCK)?, superblock.uuid),
        };
        if used {
            return Ok(true);
        }
    }
    Ok(false)
}

/// A mount does not touch the backup superblocks, so with the primary gone only the journal can tell of it.
fn ext4_journal(superblock: &Superblock, ext4: &Ext4, read: Read<'_>) -> io::Result<Option<u64>> {
    let block_size = superblock.block_size;
    let mut node = ext4.journal_map.to_vec();
    for _ in 0..3 {
        let fields = Fields(&node);
        if fields.le16(0) != 0xf30a {
            break;
        }
        if fields.le16(6) == 0 {
            return Ok(block_offset(fields.le16(18), fields.le32(20), block_size));
        }
        let Some(child) = block_offset(fields.le16(20), fields.le32(16), block_size) else {
            break;
        };
        node = read(child, BLOCK)?;
    }
    Ok(None)
}

/// ext4 stores a block's number in two halves.
fn block_offset(high: u16, low: u32, block_size: u64) -> Option<u64> {
    (u64::from(high) << 32 | u64::from(low)).checked_mul(block_size)
}

fn ext4_journal_was_used(header: &[u8], uuid: Uuid) -> bool {
    let header = Fields(header);
    let sequence = header.be32(0x18);
    let start = header.be32(0x1c);
    header.be32(0) == 0xc03b_3998
        && header.has(0x30, uuid.as_bytes())
        && (sequence != 1 || start != 0)
}

/// mkfs writes one record, at block 0 of cycle 1. A mount that commits nothing adds only fillers of cycle 0.
fn xfs_log_was_used(log: &[u8], uuid: Uuid) -> bool {
    const FIRST_RECORD: u64 = 1 << 32;
    log.chunks(512).map(Fields).any(|record| {
        record.be32(0) == 0xfeed_babe
            && record.has(304, uuid.as_bytes())
            && record.be64(16) > FIRST_RECORD
    })
}

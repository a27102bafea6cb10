//! The input is a piece of a volume.

use std::cell::Cell;
use std::io;

use volinit::testing::disk::BLOCK;
use volinit::testing::disk::layout::content::{Texture, texture};
use volinit::testing::disk::layout::marker::{self, Marker};
use volinit::testing::disk::layout::signature::{Signature, scan};
use volinit::testing::disk::layout::superblock::{BTRFS_OFFSET, Detail};
use volinit::testing::disk::layout::traces::shows_use;
use volinit::testing::disk::layout::{crc32c, luks};

pub(crate) fn check(bytes: &[u8]) -> bool {
    let found = [0, BTRFS_OFFSET].map(|start| signatures(start, bytes));
    traces(&found[0], bytes);
    if let Some(block) = bytes.chunks(BLOCK).next() {
        assert_eq!(
            texture(block) == Texture::Zeros,
            block.iter().all(|byte| *byte == 0)
        );
    }
    let header = luks::Header::parse(bytes);
    marker(bytes) || header.is_some() || found.iter().any(|found| !found.is_empty())
}

fn signatures(start: u64, bytes: &[u8]) -> Vec<Signature> {
    let found = scan(start, bytes);
    for signature in &found {
        assert!(
            (start..start + bytes.len() as u64).contains(&signature.offset)
                && signature.offset % 512 == 0
        );
        assert!(
            signature
                .to_string()
                .ends_with(&format!(" at byte {}", signature.offset))
        );
        // Growing divides by it.
        assert!(
            signature
                .superblock()
                .is_none_or(|superblock| superblock.block_size.is_power_of_two())
        );
    }
    for early in scan(start, &bytes[..bytes.len() / 1024 * 512]) {
        assert!(
            found
                .iter()
                .any(|signature| signature.offset == early.offset),
            "reading more hid {early}"
        );
    }
    found
}

fn traces(signatures: &[Signature], bytes: &[u8]) {
    let reads = Cell::new(0);
    // Every address leads back into the input, so pointers can form loops.
    let read = |offset: u64, length: usize| {
        reads.set(reads.get() + 1);
        let rest = &bytes[(offset % bytes.len() as u64) as usize..];
        Ok(rest[..length.min(rest.len())].to_vec())
    };
    let used = shows_use(signatures, &read).unwrap();
    assert!(reads.get() <= 4 * signatures.len());
    let mut superblocks = signatures.iter().filter_map(Signature::superblock);
    assert!(
        used || !superblocks.any(|it| matches!(&it.detail, Detail::Ext4(ext4) if ext4.was_mounted))
    );
    let unreadable = shows_use(signatures, &|_, _| Err(io::ErrorKind::Other.into()));
    assert!(
        reads.get() == 0 || !matches!(unreadable, Ok(false)),
        "a failed read passed for an unused journal"
    );
}

fn marker(bytes: &[u8]) -> bool {
    let Some(mut sector) = bytes.first_chunk::<{ marker::LENGTH }>().copied() else {
        assert_eq!(Marker::parse(bytes), None);
        return false;
    };
    // No fuzzer guesses a checksum.
    let checksum = crc32c(&sector[..508]).to_le_bytes();
    assert!(
        sector[508..] == checksum || Marker::parse(bytes).is_none(),
        "a marker with a bad checksum counts"
    );
    sector[508..].copy_from_slice(&checksum);
    let Some(marker) = Marker::parse(&sector) else {
        return false;
    };
    assert_eq!(Marker::parse(&marker.encode().unwrap()), Some(marker));
    true
}

//! What bytes on a volume mean. Nothing here does I/O, and no input may make it panic.

pub mod content;
pub mod marker;
pub mod signature;
pub mod superblock;
pub mod traces;

use std::fmt::{self, Display};

pub use uuid::Uuid;

pub const KIB: u64 = 1 << 10;
pub const MIB: u64 = 1 << 20;
pub const GIB: u64 = 1 << 30;

/// The unit in which a volume is sampled. No sector is larger.
pub const BLOCK: usize = 4096;

static CRC32C: crc::Crc<u32> = crc::Crc::<u32>::new(&crc::CRC_32_ISCSI);

pub fn crc32c(bytes: &[u8]) -> u32 {
    CRC32C.checksum(bytes)
}

/// The checksum of a structure that holds it at `at`, taken with those four bytes as zeros.
fn checksum_around(crc: &crc::Crc<u32>, bytes: &[u8], at: usize) -> Option<u32> {
    let mut digest = crc.digest();
    digest.update(bytes.get(..at)?);
    digest.update(&[0; 4]);
    digest.update(bytes.get(at + 4..)?);
    Some(digest.finalize())
}

/// A size or an offset, in the largest unit that leaves it readable.
pub struct Bytes(pub u64);

impl Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (unit, name) = if self.0 >= GIB {
            (GIB, "GiB")
        } else {
            (MIB, "MiB")
        };
        match self.0 % unit * 10 / unit {
            0 => write!(f, "{} {name}", self.0 / unit),
            tenths => write!(f, "{}.{tenths} {name}", self.0 / unit),
        }
    }
}

/// Reads the fields of an on-disk structure. What lies past its end reads as zeros.
#[derive(Clone, Copy)]
struct Fields<'a>(&'a [u8]);

impl Fields<'_> {
    fn bytes<const N: usize>(self, at: usize) -> [u8; N] {
        self.0
            .get(at..)
            .and_then(<[u8]>::first_chunk)
            .copied()
            .unwrap_or([0; N])
    }

    fn has(self, at: usize, magic: &[u8]) -> bool {
        self.0.get(at..).is_some_and(|rest| rest.starts_with(magic))
    }

    fn from(self, at: usize) -> Self {
        Self(self.0.get(at..).unwrap_or_default())
    }

    fn u8(self, at: usize) -> u8 {
        self.bytes::<1>(at)[0]
    }

    fn le16(self, at: usize) -> u16 {
        u16::from_le_bytes(self.bytes(at))
    }

    fn le32(self, at: usize) -> u32 {
        u32::from_le_bytes(self.bytes(at))
    }

    fn le64(self, at: usize) -> u64 {
        u64::from_le_bytes(self.bytes(at))
    }

    fn be16(self, at: usize) -> u16 {
        u16::from_be_bytes(self.bytes(at))
    }

    fn be32(self, at: usize) -> u32 {
        u32::from_be_bytes(self.bytes(at))
    }

    fn be64(self, at: usize) -> u64 {
        u64::from_be_bytes(self.bytes(at))
    }
}

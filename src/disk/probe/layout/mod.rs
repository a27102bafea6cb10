//! What bytes on a volume mean. Nothing here does I/O, and no input may make it panic.

pub mod content;
pub mod luks;
mod magic;
pub mod marker;
pub mod signature;
pub mod superblock;
pub mod traces;

pub use uuid::Uuid;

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

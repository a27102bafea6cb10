//! The sector that says "volinit began to format this volume and has not finished". FORMATS.md has the format.

use super::{Fields, Uuid, crc32c};
use crate::disk::units::MIB;

const MAGIC: &[u8; 16] = b"volinit-format\n\0";
const FOR_FILE_SYSTEM: u32 = 1;
/// This version permits nothing to a release that knows no LUKS.
const FOR_LUKS: u32 = 2;
const ID_AT: usize = 48;
const INNER_START_AT: usize = 504;
const CHECKSUM_AT: usize = 508;

pub const LENGTH: usize = 512;

/// Places that mkfs leaves alone, each with the least size of a device that uses it. They do not move with the
/// size, because a volume may be enlarged between two runs.
pub const PLACES: [(u64, u64); 2] = [(63 * MIB, 66 * MIB), (7 * MIB, 16 * MIB)];

pub fn place_on(device_bytes: u64) -> Option<u64> {
    PLACES
        .iter()
        .find(|(_, least)| device_bytes >= *least)
        .map(|(offset, _)| *offset)
}

/// What the marker's sector holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Marker {
    pub volume_id: String,
    pub uuid: Uuid,
    /// `volinit format --erase` began it, so the volume may be full of old data.
    pub erased: bool,
    /// The CRC-32C of the volume's first 512 bytes before mkfs ran.
    pub first_sector: u32,
    /// For a LUKS layer: the CRC-32C of the raw bytes with which its inside begins, while nothing is there.
    pub inner_start: Option<u32>,
}

impl Marker {
    /// `None` if the volume ID is too long.
    pub fn encode(&self) -> Option<[u8; LENGTH]> {
        let id = self.volume_id.as_bytes();
        if ID_AT + id.len() > end_of_id(self.inner_start) {
            return None;
        }
        let mut sector = [0; LENGTH];
        sector[..16].copy_from_slice(MAGIC);
        let version = self.inner_start.map_or(FOR_FILE_SYSTEM, |_| FOR_LUKS);
        sector[16..20].copy_from_slice(&version.to_le_bytes());
        sector[20..24].copy_from_slice(&u32::from(self.erased).to_le_bytes());
        sector[24..40].copy_from_slice(self.uuid.as_bytes());
        sector[40..44].copy_from_slice(&self.first_sector.to_le_bytes());
        sector[44..48].copy_from_slice(&(id.len() as u32).to_le_bytes());
        sector[ID_AT..][..id.len()].copy_from_slice(id);
        if let Some(checksum) = self.inner_start {
            sector[INNER_START_AT..][..4].copy_from_slice(&checksum.to_le_bytes());
        }
        let checksum = crc32c(&sector[..CHECKSUM_AT]);
        sector[CHECKSUM_AT..].copy_from_slice(&checksum.to_le_bytes());
        Some(sector)
    }

    /// A marker of an unknown version is not a marker: it permits nothing.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let body = bytes.get(..LENGTH)?.get(..CHECKSUM_AT)?;
        let fields = Fields(bytes);
        if !fields.has(0, MAGIC) || fields.le32(CHECKSUM_AT) != crc32c(body) {
            return None;
        }
        let inner_start = match fields.le32(16) {
            FOR_FILE_SYSTEM => None,
            FOR_LUKS => Some(fields.le32(INNER_START_AT)),
            _ => return None,
        };
        let id = &body[ID_AT..end_of_id(inner_start)];
        Some(Self {
            volume_id: str::from_utf8(id.get(..fields.le32(44) as usize)?)
                .ok()?
                .to_owned(),
            uuid: Uuid::from_bytes(fields.bytes(24)),
            erased: fields.le32(20) & 1 != 0,
            first_sector: fields.le32(40),
            inner_start,
        })
    }
}

fn end_of_id(inner_start: Option<u32>) -> usize {
    inner_start.map_or(CHECKSUM_AT, |_| INNER_START_AT)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_marker_is_read_back_unless_any_bit_changed() {
        let marker = Marker {
            volume_id: "vol-1".into(),
            uuid: Uuid::from_bytes([7; 16]),
            erased: true,
            first_sector: 9,
            inner_start: Some(5),
        };
        let sector = marker.encode().unwrap();
        assert_eq!(Marker::parse(&sector), Some(marker));
        for bit in 0..LENGTH * 8 {
            let mut damaged = sector;
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert_eq!(Marker::parse(&damaged), None);
        }
    }
}

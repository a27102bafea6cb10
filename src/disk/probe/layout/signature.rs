//! Finds and names what is on a volume.
//!
//! Noise holds bare magic numbers now and then, so each is backed by a checksum or by geometry. The list need not be
//! complete: what it misses still fails the test for zeros or noise.

use std::fmt::{self, Display};

use super::superblock::{Detail, EXT4_OFFSET, Health, Superblock};
use super::{Fields, checksum_around, luks, magic};
use crate::disk::units::BLOCK;

const MD_MAGIC: u32 = 0xa92b_4efc;
static CRC32: crc::Crc<u32> = crc::Crc::<u32>::new(&crc::CRC_32_ISO_HDLC);

/// A header that was recognised, and where it is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Signature {
    pub offset: u64,
    pub found: Found,
}

/// What a header belongs to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Found {
    FileSystem(Superblock),
    Foreign(Foreign),
}

/// A format that volinit can name but not mount.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Foreign {
    Mbr,
    Gpt,
    GptBackup,
    Luks,
    LuksBackup,
    Lvm,
    Raid,
    Ext4Journal,
    Swap,
    Tar,
    Ntfs,
    Fat,
    F2fs,
    Zfs,
    Bcache,
    Iso,
    /// A dm-verity hash tree, which may lie behind the file system that it guards.
    Verity,
    /// A part of a replicated or RAID device other than md's, with its header behind the data.
    Member(&'static str),
    /// One that is known by its magic number alone.
    Other(&'static str),
}

impl Signature {
    /// Whether it makes the device a part of a RAID or a replicated device.
    pub fn is_of_member(&self) -> bool {
        matches!(
            self.found,
            Found::Foreign(Foreign::Raid | Foreign::Member(_))
        )
    }

    pub fn superblock(&self) -> Option<&Superblock> {
        match &self.found {
            Found::FileSystem(superblock) => Some(superblock),
            Found::Foreign(_) => None,
        }
    }

    /// The superblock, if it is where the kernel would find it.
    pub fn primary(&self) -> Option<&Superblock> {
        self.superblock()
            .filter(|superblock| superblock.primary_offset() == self.offset)
    }
}

impl Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.found, self.primary().map(|primary| primary.health)) {
            (Found::FileSystem(sb), Some(Health::Sound)) => {
                write!(f, "a file system of type {}", sb.kind())
            }
            (Found::FileSystem(sb), Some(Health::BadChecksum)) => {
                write!(f, "a damaged {} superblock (bad checksum)", sb.kind())
            }
            (Found::FileSystem(sb), Some(Health::Unfinished)) => {
                write!(f, "an unfinished {} superblock", sb.kind())
            }
            (Found::FileSystem(sb), None) => {
                write!(f, "a backup or displaced {} superblock", sb.kind())
            }
            (Found::Foreign(foreign), _) => f.write_str(match foreign {
                Foreign::Mbr => "an MBR partition table",
                Foreign::Gpt => "a GPT partition table",
                Foreign::GptBackup => "a backup GPT partition table",
                Foreign::Luks => "a LUKS header",
                Foreign::LuksBackup => "a backup LUKS header",
                Foreign::Lvm => "an LVM physical volume",
                Foreign::Raid => "an md RAID member",
                Foreign::Ext4Journal => "an external ext4 journal",
                Foreign::Swap => "a swap area",
                Foreign::Tar => "a tar archive",
                Foreign::Ntfs => "an NTFS file system",
                Foreign::Fat => "a FAT file system",
                Foreign::F2fs => "an F2FS file system",
                Foreign::Zfs => "a ZFS pool",
                Foreign::Bcache => "a bcache device",
                Foreign::Iso => "an ISO 9660 image",
                Foreign::Verity => "a dm-verity hash tree",
                Foreign::Member(name) | Foreign::Other(name) => name,
            }),
        }?;
        write!(f, " at byte {}", self.offset)
    }
}

/// Every signature in `bytes`, which were read from `start`, a multiple of 512.
pub fn scan(start: u64, bytes: &[u8]) -> Vec<Signature> {
    let mut signatures = Vec::new();
    // Every first boot comes this way, with thousands of empty sectors.
    if super::content::is_zeros(bytes) {
        return signatures;
    }
    for at in (0..bytes.len()).step_by(512) {
        let offset = start.saturating_add(at as u64);
        if let Some(found) = recognise(offset, &bytes[at..]) {
            signatures.push(Signature { offset, found });
        }
    }
    signatures
}

fn recognise(offset: u64, bytes: &[u8]) -> Option<Found> {
    let may_be_superblock = matches!(offset % BLOCK as u64, 0 | EXT4_OFFSET);
    if may_be_superblock && let Some(superblock) = Superblock::parse(bytes) {
        return match &superblock.detail {
            Detail::Ext4(ext4) if ext4.is_journal => Some(Found::Foreign(Foreign::Ext4Journal)),
            _ => Some(Found::FileSystem(superblock)),
        };
    }
    let sector = Fields(bytes);
    let foreign = match offset {
        0 => first_sector(sector),
        _ => later_sector(offset, sector),
    };
    foreign
        .or_else(|| by_magic(offset, sector))
        .map(Found::Foreign)
}

fn by_magic(offset: u64, sector: Fields<'_>) -> Option<Foreign> {
    if let Some(name) = magic::at_fixed_place(offset, sector) {
        return Some(Foreign::Other(name));
    }
    if offset == 0
        && let Some(name) = magic::stream(sector)
    {
        return Some(Foreign::Other(name));
    }
    magic::member(sector).map(Foreign::Member)
}

fn first_sector(sector: Fields<'_>) -> Option<Foreign> {
    let boots = sector.le16(510) == 0xaa55;
    let has_sector_size = matches!(sector.le16(11), 512 | 1024 | 2048 | 4096);
    // A swap area's magic ends its first page, whatever the page size.
    let is_swap = [4096, 16384, 65536]
        .iter()
        .any(|page| sector.has(page - 10, b"SWAPSPACE2"));
    Some(
        if sector.has(0, luks::PRIMARY_MAGIC)
            && matches!(sector.be16(6), 1 | 2)
            && is_name(sector.from(72))
        {
            Foreign::Luks
        // BitLocker's and exFAT's first sectors are made to look like FAT's.
        } else if let Some(name) = magic::at_fixed_place(0, sector) {
            Foreign::Other(name)
        } else if boots && has_sector_size && sector.has(3, b"NTFS    ") {
            Foreign::Ntfs
        } else if boots && has_sector_size && (sector.has(54, b"FAT1") || sector.has(82, b"FAT32"))
        {
            Foreign::Fat
        } else if boots && is_partition_table(sector.from(446)) {
            Foreign::Mbr
        } else if is_swap && sector.le32(1024) == 1 {
            Foreign::Swap
        } else if sector.has(257, b"ustar") && is_tar_header(sector) {
            Foreign::Tar
        } else {
            return later_sector(0, sector);
        },
    )
}

/// Structures that record their own place, so that a disk image in a file is not taken for one.
fn later_sector(offset: u64, sector: Fields<'_>) -> Option<Foreign> {
    let number = offset / 512;
    if sector.has(0, b"EFI PART") {
        gpt(offset, sector)
    } else if sector.has(0, b"LABELONE") && sector.le64(8) == number && sector.has(24, b"LVM2 001")
    {
        Some(Foreign::Lvm)
    } else if sector.has(0, luks::BACKUP_MAGIC) && sector.be64(256) == offset {
        Some(Foreign::LuksBackup)
    } else if sector.le32(0) == MD_MAGIC && is_raid_header(number, sector) {
        Some(Foreign::Raid)
    } else if sector.has(0, b"verity\0\0") {
        Some(Foreign::Verity)
    } else {
        behind_an_unused_start(offset, sector)
    }
}

fn gpt(offset: u64, sector: Fields<'_>) -> Option<Foreign> {
    let header = sector.0.get(..sector.le32(12) as usize)?;
    let own_sector = sector.le64(24);
    let is_home = [512, 4096]
        .iter()
        .any(|size| own_sector.checked_mul(*size) == Some(offset));
    if !is_home || checksum_around(&CRC32, header, 16)? != sector.le32(16) {
        return None;
    }
    Some(if own_sector == 1 {
        Foreign::Gpt
    } else {
        Foreign::GptBackup
    })
}

fn is_raid_header(sector_number: u64, sector: Fields<'_>) -> bool {
    let is_version_1 = sector.le32(4) == 1 && sector.le64(144) == sector_number;
    let is_version_0 = sector.le32(4) == 0 && sector.le32(8) == 90;
    is_version_1 || is_version_0
}

/// These leave the first sector alone, so without a name they could pass for a part of an interrupted format.
fn behind_an_unused_start(offset: u64, sector: Fields<'_>) -> Option<Foreign> {
    const BCACHE: &[u8] = b"\xc6\x85\x73\xf6\x4e\x1a\x45\xca\x82\x65\xf5\x7f\x48\xba\x6d\x81";
    match offset {
        1024 if sector.le32(0) == 0xf2f5_2010 && (12..=16).contains(&sector.le32(16)) => {
            Some(Foreign::F2fs)
        }
        // The first versions of bcachefs have bcache's number, and count on from 9.
        4096 if sector.has(24, BCACHE) && sector.le16(16) < 9 => Some(Foreign::Bcache),
        // The first label's list of settings. Unlike its uberblocks, this does not outlast a mkfs.
        16384 if sector.has(0, b"\x01") && sector.has(20, b"\0\0\0\x07version") => {
            Some(Foreign::Zfs)
        }
        32768 if sector.has(1, b"CD001\x01\0") => Some(Foreign::Iso),
        // The first label's ring of uberblocks.
        131_072..262_144 if sector.le64(0) == 0x00ba_b10c && sector.le64(8) <= 5000 => {
            Some(Foreign::Zfs)
        }
        _ => None,
    }
}

/// LUKS1 names a hash here, and LUKS2 a checksum.
fn is_name(field: Fields<'_>) -> bool {
    field
        .bytes::<32>(0)
        .iter()
        .all(|&byte| byte == 0 || byte.is_ascii_graphic())
}

fn is_partition_table(table: Fields<'_>) -> bool {
    let entries = [0, 16, 32, 48].map(|at| table.from(at));
    let has_valid_flags = entries.iter().all(|entry| matches!(entry.u8(0), 0 | 0x80));
    let has_partition = entries
        .iter()
        .any(|entry| entry.u8(4) != 0 && entry.le32(8) != 0 && entry.le32(12) != 0);
    has_valid_flags && has_partition
}

fn is_tar_header(header: Fields<'_>) -> bool {
    let mut bytes = header.bytes::<512>(0);
    let stated = str::from_utf8(&bytes[148..154])
        .ok()
        .and_then(|text| u32::from_str_radix(text.trim(), 8).ok());
    bytes[148..156].fill(b' ');
    stated == Some(bytes.iter().copied().map(u32::from).sum())
}

#[cfg(test)]
mod tests {
    use super::*;

    const MAGICS: &[(usize, &[u8])] = &[
        (0, b"XFSB"),
        (0, b"LUKS\xba\xbe\0\x01"),
        (0, b"\xfc\x4e\x2b\xa9"),
        (3, b"NTFS    "),
        (257, b"ustar"),
        (510, b"\x55\xaa"),
        (512, b"EFI PART"),
        (512, b"LABELONE"),
        (1080, b"\x53\xef"),
        (4086, b"SWAPSPACE2"),
        (4096 + 64, b"_BHRfS_M"),
        (4096, b"SKUL\xba\xbe"),
    ];

    #[test]
    fn a_bare_magic_number_in_noise_is_not_a_signature() {
        let mut rng = fastrand::Rng::with_seed(3);
        for &(at, magic) in MAGICS.iter().cycle().take(6000) {
            let mut bytes = [0; 2 * BLOCK];
            rng.fill(&mut bytes);
            bytes[at..][..magic.len()].copy_from_slice(magic);
            assert_eq!(scan(0, &bytes), [], "{magic:?}");
        }
    }

    #[test]
    fn extreme_fields_and_short_reads_do_not_panic() {
        let mut rng = fastrand::Rng::with_seed(4);
        let mut recognised = 0;
        for &(at, magic) in MAGICS.iter().cycle().take(6000) {
            let mut bytes = [0; 2 * BLOCK];
            for _ in 0..rng.usize(..3000) {
                bytes[rng.usize(..2 * BLOCK)] = rng.choice([1, 2, 9, 0x80, 0xff]).unwrap();
            }
            bytes[at..][..magic.len()].copy_from_slice(magic);
            recognised += scan(0, &bytes[..rng.usize(..=3 * BLOCK).min(2 * BLOCK)]).len();
        }
        assert!(recognised > 0, "the inputs never got past the first checks");
    }
}

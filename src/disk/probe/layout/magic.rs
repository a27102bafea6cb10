//! Formats that volinit only has to notice, each by its magic number.
//!
//! Many leave the first sector alone, so without a name they could pass for a part of an
//! interrupted format. A number counts only in a sector that cannot be noise.

use super::Fields;

const SECTOR: usize = 512;
/// A sector of noise has two zero bytes on average, and this many less than once in 10^18.
const LEAST_ZEROS: usize = 24;

/// Where a magic number is, its spellings, and what it shows.
type Magic = (usize, &'static [&'static [u8]], &'static str);

const UFS: &[&[u8]] = &[
    b"\x54\x19\x01\0",
    b"\0\x01\x19\x54",
    b"\x19\x01\x54\x19",
    b"\x19\x54\x01\x19",
];
const MINIX: &[&[u8]] = &[
    b"\x7f\x13",
    b"\x8f\x13",
    b"\x68\x24",
    b"\x78\x24",
    b"\x13\x7f",
    b"\x13\x8f",
    b"\x24\x68",
    b"\x24\x78",
];
const SWAP: &[&[u8]] = &[b"SWAPSPACE2", b"SWAP-SPACE", b"S1SUSPEND"];

/// By the offset from the start of the device.
const AT_A_FIXED_PLACE: &[Magic] = &[
    (0, &[b"bluestore block device"], "a Ceph BlueStore device"),
    (0, &[b"dmvdo001"], "a VDO volume"),
    (0, &[b"integrt\0"], "a dm-integrity device"),
    (0, &[b"hsqs", b"sqsh"], "a squashfs image"),
    (0, &[b"QFI\xfb"], "a qcow image"),
    (0, &[b"\xfe\xed\xba\xbe"], "an external XFS log"),
    (3, &[b"-FVE-FS-"], "a BitLocker volume"),
    (3, &[b"EXFAT   "], "an exFAT file system"),
    (32, &[b"ORCLDISK"], "an Oracle ASM disk"),
    (512, &[b"\x57\x45\x56\x82"], "a BSD disk label"),
    (516, &[b"!Stra0tis"], "a Stratis pool"),
    (1024, &[b"\xe2\xe1\xf5\xe0"], "an EROFS file system"),
    (1024, &[b"BD", b"H+", b"HX"], "an HFS file system"),
    (1024, &[b"\xf5\xfc\x01\xa5"], "a VxFS file system"),
    (1024, &[b"OCFSV2"], "an OCFS2 file system"),
    (1030, &[b"44"], "a NILFS2 file system"),
    (1040, MINIX, "a Minix file system"),
    (1048, &[b"ZM", b"MZ"], "a Minix file system"),
    (2048, &[b"OCFSV2"], "an OCFS2 file system"),
    (4086, SWAP, "a swap area"),
    (4096, &[b"OCFSV2"], "an OCFS2 file system"),
    (4096, &[b"SPB5"], "an NSS pool"),
    (4120, &[b"\xc6\x85\x73\xf6"], "a bcachefs file system"),
    (
        4640,
        &[b"\xf0\x16\x78\x5a", b"\xfd\x16\x78\x5a"],
        FIRMWARE_RAID,
    ),
    (8182, SWAP, "a swap area"),
    (8192, &[b"OCFSV2"], "an OCFS2 file system"),
    (8192, &[b"\xa5\x01\xfc\xf5"], "a VxFS file system"),
    (8244, &[b"ReIsEr"], "a ReiserFS file system"),
    (9564, UFS, "a UFS file system"),
    (16374, SWAP, "a swap area"),
    (32758, SWAP, "a swap area"),
    (32768, &[b"JFS1"], "a JFS file system"),
    (32769, &[b"BEA01"], "a UDF file system"),
    (65526, SWAP, "a swap area"),
    (65536, &[b"\x01\x16\x19\x70"], "a GFS2 file system"),
    (65536, &[b"ReIsEr4"], "a ReiserFS file system"),
    (65540, &[b"\x8b\x42\x3c\x10"], "a ScoutFS file system"),
    (65588, &[b"ReIsEr"], "a ReiserFS file system"),
    (66908, UFS, "a UFS file system"),
    (263_516, UFS, "a UFS file system"),
    (1 << 20, &[b"\x0d\xd0\x01\xc0"], "a VMFS volume"),
    (2 << 20, &[b"\x5e\xf1\xab\x2f"], "a VMFS file system"),
];

const FIRMWARE_RAID: &str = "a firmware RAID member";

/// Headers near the end of a disk, by the offset in their sector. Since volumes are enlarged, that
/// may be any sector.
const OF_A_MEMBER: &[Magic] = &[
    (
        60,
        &[
            b"\x83\x74\x02\x6b",
            b"\x83\x74\x02\x6c",
            b"\x83\x74\x02\x6d",
        ],
        "a DRBD backing disk",
    ),
    (0, &[b"\xde\x11\xde\x11"], "a DDF RAID member"),
    (0, &[b"Intel Raid ISM Cfg Sig. "], "an Intel RAID member"),
    (
        0,
        &[
            b"$XIDE$",
            b"NVIDIA  ",
            b"\x37\xfc\x4d\x1e",
            b"\xf3\x16\x78\x5a",
            b"\xfd\x16\x78\x5a",
        ],
        FIRMWARE_RAID,
    ),
];

/// The starts of compressed and encrypted streams, which are otherwise just like noise. Noise has
/// one of them about once in 10^9.
const STREAMS: &[(&[u8], &str)] = &[
    (b"\xfd7zXZ\0", "an xz stream"),
    (b"\x1f\x8b\x08\0", "a gzip stream"),
    (b"\x1f\x8b\x08\x08", "a gzip stream"),
    (b"\x28\xb5\x2f\xfd", "a Zstandard stream"),
    (b"\x04\x22\x4d\x18", "an LZ4 stream"),
    (b"LZIP\x01", "an lzip stream"),
    (b"\x5d\0\0\x80\0", "an LZMA stream"),
    (b"PK\x03\x04", "a zip archive"),
    (b"7z\xbc\xaf\x27\x1c", "a 7z archive"),
    (b"Salted__", "a stream that OpenSSL encrypted"),
    (b"\x8c\x0d\x04\x07\x03", OPENPGP),
    (b"\x8c\x0d\x04\x09\x03", OPENPGP),
    (b"\x85\x01\x0c\x03", OPENPGP),
    (b"\x85\x01\x8c\x03", OPENPGP),
    (b"\x85\x02\x0c\x03", OPENPGP),
];
const OPENPGP: &str = "an OpenPGP message";

/// The format that has its magic number in the sector at `offset`.
pub(super) fn at_fixed_place(offset: u64, sector: Fields<'_>) -> Option<&'static str> {
    let offset = usize::try_from(offset).ok()?;
    let mut here = AT_A_FIXED_PLACE
        .iter()
        .filter(|(at, ..)| at - at % SECTOR == offset);
    let (.., name) = here.find(|magic| is_in(magic, sector))?;
    unless_noise(name, sector)
}

/// The kind of replicated or RAID device that this sector makes its disk a part of.
pub(super) fn member(sector: Fields<'_>) -> Option<&'static str> {
    if let Some((.., name)) = OF_A_MEMBER.iter().find(|magic| is_in(magic, sector)) {
        return unless_noise(name, sector);
    }
    // This one fills its sector with a pattern, but its name is too long to come by chance.
    if sector.has(0, b"Promise Technology, Inc.") {
        return Some(FIRMWARE_RAID);
    }
    // These three have numbers so short that only their checksums set them apart.
    let is_jmicron = sector.has(0, b"JM") && sum_of_words(sector, 128) <= 1;
    let is_silicon = sector.has(96, b"\0\0\0\x2f") && sum_of_words(sector, 320) == 0;
    let is_via = sector.has(0, b"\x55\xaa")
        && sector.bytes::<50>(0).into_iter().fold(0, u8::wrapping_add) == sector.u8(50);
    if is_jmicron || is_silicon || is_via {
        return unless_noise(FIRMWARE_RAID, sector);
    }
    None
}

pub(super) fn stream(first_sector: Fields<'_>) -> Option<&'static str> {
    if first_sector.has(0, b"BZh") && first_sector.has(4, b"1AY&SY") {
        return Some("a bzip2 stream");
    }
    if first_sector.has(0, b"\x84\x5e\x03") && first_sector.u8(11) == 18 {
        return Some(OPENPGP);
    }
    let found = STREAMS.iter().find(|(start, _)| first_sector.has(0, start));
    found.map(|(_, name)| *name)
}

fn is_in((at, spellings, _): &Magic, sector: Fields<'_>) -> bool {
    spellings.iter().any(|magic| sector.has(at % SECTOR, magic))
}

fn unless_noise(name: &'static str, sector: Fields<'_>) -> Option<&'static str> {
    let bytes = sector.bytes::<SECTOR>(0);
    let zeros = bytes.iter().filter(|byte| **byte == 0).count();
    if zeros >= LEAST_ZEROS {
        Some(name)
    } else {
        None
    }
}

fn sum_of_words(sector: Fields<'_>, length: usize) -> u16 {
    let words = (0..length).step_by(2).map(|at| sector.le16(at));
    words.fold(0, u16::wrapping_add)
}

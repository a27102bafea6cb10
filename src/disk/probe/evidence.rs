//! Reads the sampled parts of a volume, and notes what they hold.

use std::io;
use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use super::layout::content::{self, Content, Texture};
use super::layout::luks::{self, Header};
use super::layout::marker::{self, Marker};
use super::layout::signature::{self, Foreign, Found, Signature};
use super::layout::superblock::{BTRFS_OFFSET, Health, Superblock};
use super::layout::{Uuid, crc32c, traces};
use super::sample;
use crate::disk::block::device::{Buffer, Device};
use crate::disk::units::BLOCK;
use crate::error::{Error, Exit, OrExit, Result};
use crate::order::Order;

/// What the reads of a volume showed. Every one of them succeeded.
#[derive(Clone, Debug)]
pub(crate) struct Evidence {
    pub size: u64,
    /// In order of offset.
    pub signatures: Vec<Signature>,
    /// The marker, and its offset.
    pub marker: Option<(u64, Marker)>,
    /// The checksum of the first 512 bytes.
    pub first_sector: u32,
    /// Of all that was read, but for the block of the marker.
    pub content: Content,
    /// A file system has been used since the marker was written.
    pub shows_use: bool,
    pub luks: Option<Header>,
    /// As [`inner_start`], if there is a marker to compare it with.
    pub inner_start: Option<u32>,
}

/// Reads as much as a verdict needs. A sound file system takes four reads; only a volume that may
/// be formatted, or whose refusal must be explained, is sampled in full.
pub(crate) fn for_verdict(device: &Device) -> Result<Evidence> {
    let mut evidence = gather(device, sample::quick_ranges)?;
    if evidence.marker.is_some() || evidence.file_system().is_none() {
        evidence = gather(device, sample::full_ranges)?;
    }
    if evidence.marker.is_some() {
        evidence.shows_use = shows_use(device, &evidence)?;
    } else if let Some(superblock) = evidence.file_system() {
        let end = superblock.size_bytes;
        let mut behind = gather(device, |size| sample::ranges_behind(end, size))?.signatures;
        behind.retain(|signature| !evidence.signatures.contains(signature));
        evidence.signatures.extend(behind);
        if let Some((base, raw_end)) = device.raw_place(end)? {
            let raw = gather(&base, |size| sample::ranges_behind(raw_end, size))?.signatures;
            evidence
                .signatures
                .extend(raw.into_iter().filter(Signature::is_of_member));
        }
    }
    Ok(evidence)
}

/// The same for a volume that is to have LUKS.
pub(super) fn for_outer_verdict(device: &Device) -> Result<Evidence> {
    let mut evidence = gather(device, sample::quick_ranges)?;
    if evidence.marker.is_some() || evidence.luks.is_none() {
        evidence = for_verdict(device)?;
    }
    if evidence.marker.is_some() {
        evidence.inner_start = Some(inner_start(device)?);
    }
    Ok(evidence)
}

/// The checksum of the raw bytes where a new LUKS layer would keep every primary superblock.
pub(crate) fn inner_start(device: &Device) -> Result<u32> {
    Ok(crc32c(&piece_at(device, luks::DATA_OFFSET)?))
}

pub(crate) fn luks_uuid(device: &Device) -> Result<Option<Uuid>> {
    Ok(Header::parse(&piece_at(device, 0)?).map(|header| header.uuid))
}

pub(super) fn shows_use(device: &Device, evidence: &Evidence) -> Result<bool> {
    traces::shows_use(&evidence.signatures, &|offset, length| {
        read_anywhere(device, evidence.size, offset, length)
    })
    .or_exit(Exit::Refused, || {
        "cannot tell whether the volume was used".into()
    })
}

pub(crate) fn gather(device: &Device, ranges: impl Fn(u64) -> Vec<Range<u64>>) -> Result<Evidence> {
    let size = device.size_bytes()?;
    let evidence = Mutex::new(Evidence {
        size,
        signatures: Vec::new(),
        marker: None,
        first_sector: 0,
        content: Content::default(),
        shows_use: false,
        luks: None,
        inner_start: None,
    });
    sample::read(device, &ranges(size), |start, bytes| {
        // The costly work comes before the lock, so that the readers do it side by side.
        let signatures = signature::scan(start, bytes);
        let mut textures = textures(bytes);
        if start == 0 && textures[0] == Texture::Noise && content::starts_with_header(bytes) {
            textures[0] = Texture::Data;
        }
        let mut evidence = evidence.lock().unwrap_or_else(PoisonError::into_inner);
        evidence.signatures.extend(signatures);
        evidence.note_markers(start, bytes);
        for (offset, texture) in (start..).step_by(BLOCK).zip(textures) {
            if evidence.marker.as_ref().is_none_or(|(at, _)| *at != offset) {
                evidence.content.note(offset, texture);
            }
        }
        if start == 0 {
            evidence.first_sector = crc32c(&bytes[..512]);
            evidence.luks = Header::parse(bytes);
        }
    })?;
    let mut evidence = evidence
        .into_inner()
        .unwrap_or_else(PoisonError::into_inner);
    evidence
        .signatures
        .order_by_key(|signature| signature.offset);
    Ok(evidence)
}

/// The texture of each block. A last piece that is too short to judge overlaps the block before it.
fn textures(bytes: &[u8]) -> Vec<Texture> {
    let mut textures = Vec::new();
    for at in (0..bytes.len()).step_by(BLOCK) {
        let end = bytes.len().min(at + BLOCK);
        textures.push(content::texture(&bytes[end.saturating_sub(BLOCK)..end]));
    }
    textures
}

impl Evidence {
    fn note_markers(&mut self, start: u64, bytes: &[u8]) {
        for (offset, _) in marker::PLACES {
            if !(start..start + bytes.len() as u64).contains(&offset) {
                continue;
            }
            // Of two markers, the one at the higher place is the later: the volume has been enlarged.
            let is_latest = self.marker.as_ref().is_none_or(|(seen, _)| *seen < offset);
            if is_latest && let Some(marker) = Marker::parse(&bytes[(offset - start) as usize..]) {
                self.marker = Some((offset, marker));
            }
        }
    }

    /// The file system to mount: there is one primary superblock, it is sound, and nothing else claims the device.
    pub(crate) fn file_system(&self) -> Option<&Superblock> {
        let primaries: Vec<_> = self
            .signatures
            .iter()
            .filter_map(Signature::primary)
            .collect();
        let [superblock] = primaries[..] else {
            return None;
        };
        let has_rival = self
            .signatures
            .iter()
            .any(|signature| is_rival(signature, superblock));
        if has_rival || superblock.health != Health::Sound {
            return None;
        }
        Some(superblock)
    }
}

/// Whether `signature` says that the device is something other than the file system of `superblock`.
fn is_rival(signature: &Signature, superblock: &Superblock) -> bool {
    match signature.found {
        Found::FileSystem(_) | Found::Foreign(Foreign::GptBackup | Foreign::LuksBackup) => false,
        // A bare magic number may be a leftover, and is no match for a sound superblock.
        Found::Foreign(Foreign::Other(_)) => false,
        Found::Foreign(Foreign::Member(_)) => signature.offset >= superblock.size_bytes,
        // A RAID 1 member looks like its file system, but for a header behind it. A header inside
        // the file system is only a file's content.
        Found::Foreign(Foreign::Raid) => {
            signature.offset >= superblock.size_bytes || signature.offset <= 4096
        }
        // Further on, a header is a file's content, or a leftover that mkfs had no need to overwrite.
        Found::Foreign(_) => signature.offset <= BTRFS_OFFSET,
    }
}

/// The primary superblocks, sound or not.
pub(crate) fn primaries(device: &Device) -> Result<Vec<Superblock>> {
    Ok(signature::scan(0, &piece_at(device, 0)?)
        .iter()
        .filter_map(Signature::primary)
        .cloned()
        .collect())
}

fn piece_at(device: &Device, offset: u64) -> Result<Vec<u8>> {
    read_anywhere(device, device.size_bytes()?, offset, sample::PIECE as usize)
        .map_err(|cause| Error::new(Exit::Disk, cause.to_string()))
}

/// Reads without regard to alignment, and stops short at the end of the device.
fn read_anywhere(device: &Device, size: u64, offset: u64, length: usize) -> io::Result<Vec<u8>> {
    if offset >= size {
        return Ok(Vec::new());
    }
    let start = offset - offset % BLOCK as u64;
    let end = (offset + length as u64)
        .next_multiple_of(BLOCK as u64)
        .min(size);
    let mut buffer = Buffer::new((end - start) as usize);
    device.read(start, &mut buffer).map_err(io::Error::other)?;
    Ok(buffer[(offset - start) as usize..].to_vec())
}

//! Reads a volume and says what may be done with it. Nothing else can make the [`Permit`] that a format needs.

mod refusal;
mod sample;
mod verdict;

use std::io;
use std::ops::Range;
use std::sync::Mutex;

use super::device::{Buffer, Device};
use super::layout::content::{self, Content};
use super::layout::marker::{self, Marker};
use super::layout::signature::{self, Signature};
use super::layout::superblock::Superblock;
use super::layout::{BLOCK, crc32c, traces};
use super::{Facts, Plan};
use crate::error::{Error, Exit, OrExit, Result};

pub enum Verdict {
    /// Mount it. A marker at `stale_marker` must be cleared first, or it could outlive its truth.
    Keep {
        superblock: Superblock,
        stale_marker: Option<u64>,
    },
    Format(Permit),
}

/// Leave to format one device.
pub struct Permit {
    grounds: Grounds,
    marker_offset: u64,
    first_sector: u32,
    signatures: Vec<Signature>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Grounds {
    Zeros,
    EncryptedNoise,
    Interrupted(Marker),
    Erase,
}

impl Permit {
    pub fn grounds(&self) -> &Grounds {
        &self.grounds
    }

    pub fn marker_offset(&self) -> u64 {
        self.marker_offset
    }

    pub fn first_sector(&self) -> u32 {
        self.first_sector
    }

    /// What is on the device and must be wiped, so that it cannot be mistaken for the new file system.
    pub fn signatures(&self) -> &[Signature] {
        &self.signatures
    }
}

/// What the reads showed. Every one of them succeeded.
#[derive(Clone, Debug, Default)]
struct Evidence {
    size: u64,
    /// In order of offset.
    signatures: Vec<Signature>,
    marker: Option<(u64, Marker)>,
    first_sector: u32,
    content: Content,
    /// A file system has been used since the marker was written.
    shows_use: bool,
}

pub fn examine(device: &Device, plan: &Plan, facts: &Facts) -> Result<Verdict> {
    let case = verdict::Circumstances {
        volume_id: device.volume_id(),
        may_format: device.may_format(),
        plan,
        facts,
    };
    // A file system costs four reads. Only what may be formatted or must be explained gets the full survey.
    let mut evidence = gather(device, sample::quick_ranges)?;
    if evidence.marker.is_some() || evidence.file_system().is_none() {
        evidence = gather(device, sample::full_ranges)?;
    }
    if evidence.marker.is_some() {
        let read = |offset, length| read_anywhere(device, evidence.size, offset, length);
        evidence.shows_use = traces::shows_use(&evidence.signatures, &read)
            .or_exit(Exit::Refused, || {
                "cannot tell whether the volume was used".into()
            })?;
    }
    verdict::decide(&evidence, &case).map_err(|refusal| refusal.explain(device, &evidence))
}

/// For `volinit format --erase` alone, where a person has said that whatever is there may go.
pub fn permit_erase(device: &Device) -> Result<Permit> {
    let evidence = gather(device, sample::full_ranges)?;
    verdict::permit(&evidence, Grounds::Erase, device.may_format())
        .map_err(|why| why.explain(device, &evidence))
}

/// The primary superblocks, sound or not.
pub fn primaries(device: &Device) -> Result<Vec<Superblock>> {
    let head = read_anywhere(device, device.size_bytes()?, 0, sample::PIECE as usize)
        .map_err(|cause| Error::new(Exit::Disk, cause.to_string()))?;
    Ok(signature::scan(0, &head)
        .iter()
        .filter_map(Signature::primary)
        .cloned()
        .collect())
}

fn gather(device: &Device, ranges: fn(u64) -> Vec<Range<u64>>) -> Result<Evidence> {
    let size = device.size_bytes()?;
    let evidence = Mutex::new(Evidence {
        size,
        ..Evidence::default()
    });
    sample::read(device, &ranges(size), |start, bytes| {
        let signatures = signature::scan(start, bytes);
        // A device may end in part of a block, too short to judge alone.
        let last_block = bytes.len().saturating_sub(BLOCK);
        let textures: Vec<_> = (0..bytes.len())
            .step_by(BLOCK)
            .map(|at| &bytes[at.min(last_block)..bytes.len().min(at + BLOCK)])
            .map(content::texture)
            .collect();

        let mut evidence = evidence
            .lock()
            .unwrap_or_else(|poisoned| poisoned.into_inner());
        evidence.signatures.extend(signatures);
        for (offset, texture) in (start..).step_by(BLOCK).zip(textures) {
            evidence.content.note(offset, texture);
        }
        if start == 0 {
            evidence.first_sector = crc32c(&bytes[..512]);
        }
        for (offset, _) in marker::PLACES {
            let sector = offset
                .checked_sub(start)
                .and_then(|at| bytes.get(usize::try_from(at).ok()?..));
            let marker = sector
                .and_then(Marker::parse)
                .map(|marker| (offset, marker));
            // Of two, the one at the higher place is the later: the volume has been enlarged.
            evidence.marker = evidence
                .marker
                .take()
                .into_iter()
                .chain(marker)
                .max_by_key(|(offset, _)| *offset);
        }
    })?;
    let mut evidence = evidence
        .into_inner()
        .unwrap_or_else(|poisoned| poisoned.into_inner());
    evidence
        .signatures
        .sort_by_key(|signature| signature.offset);
    Ok(evidence)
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

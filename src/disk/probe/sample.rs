//! Which parts of a volume are read, and reading them side by side.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{iter, panic, thread};

use super::layout::marker;
use crate::disk::block::device::{Buffer, Device};
use crate::disk::units::{BLOCK, GIB, KIB, MIB};
use crate::error::Result;
use crate::order::Order;

const EDGE: u64 = 4 * MIB;
const EVEN_SAMPLES: u64 = 256;
/// The sizes in GiB, from 1, that a blank volume is suspected of having had.
const FORMER_ENDS: u64 = 10;
/// The length of one read of an edge. It holds every primary superblock, or every header at the end of a disk.
pub(crate) const PIECE: u64 = 128 * KIB;
/// Each read crosses a network, so several are kept in flight.
const READERS: usize = 8;

/// The ranges that are enough to recognise a file system: both ends, and the marker's places.
pub(crate) fn quick_ranges(size: u64) -> Vec<Range<u64>> {
    let markers = marker::PLACES.iter().map(|(offset, _)| *offset);
    with_edges(size, PIECE, markers)
}

/// The ranges that are enough to call a volume blank.
pub(crate) fn full_ranges(size: u64) -> Vec<Range<u64>> {
    // ext4 keeps backups in the groups that are powers of 3, 5 and 7. Groups are 128 MiB unless blocks are small.
    let ext4_groups = [3, 5, 7]
        .into_iter()
        .flat_map(powers)
        .map(|group| group.saturating_mul(128 * MIB));
    let small_ext4_groups = [3, 5, 7]
        .into_iter()
        .flat_map(|group| [group * 8 * MIB, group * 32 * MIB]);
    // XFS cuts a volume into 4, 16 or 32 groups of at most a block short of 1 TiB.
    let blocks = size / BLOCK as u64;
    let xfs_groups = [2, 4, 8, 16, 32].map(|count| blocks.div_ceil(count) * BLOCK as u64);
    let places = ext4_groups
        .chain(small_ext4_groups)
        .chain(xfs_groups)
        .chain([1024 * GIB - BLOCK as u64])
        // These include btrfs's mirrors, at 64 MiB and 256 GiB.
        .chain(powers(2))
        .chain((0..EVEN_SAMPLES).map(|index| size / EVEN_SAMPLES * index))
        .chain(marker::PLACES.iter().map(|(offset, _)| *offset));
    let mut ranges = with_edges(size, EDGE, places);
    // An enlarged volume may have a RAID header where its end was.
    for end in (1..=FORMER_ENDS).map(|gib| gib * GIB) {
        if end <= size.saturating_sub(EDGE) {
            ranges.retain(|range| !(end - PIECE..end).contains(&range.start));
            ranges.push(end - PIECE..end);
        }
    }
    ranges.order_by_key(|range| range.start);
    ranges
}

/// Where another format's header would be, behind a file system that ends at `end`: right there,
/// or at the whole GiB where the volume ended before it was enlarged.
pub(crate) fn ranges_behind(end: u64, size: u64) -> Vec<Range<u64>> {
    let start = end.min(size).next_multiple_of(BLOCK as u64);
    let near_end = size.min(start + MIB);
    let mut ranges = pieces(start..near_end);
    let former_end = start.next_multiple_of(GIB);
    if near_end < former_end && former_end < size {
        ranges.push(near_end.max(former_end - PIECE)..former_end);
    }
    ranges
}

/// The last piece of the device, as far as it lies behind `end`.
pub(crate) fn tail_behind(end: u64, size: u64) -> Vec<Range<u64>> {
    let start = size.saturating_sub(PIECE).max(end.min(size));
    pieces(start.next_multiple_of(BLOCK as u64)..size)
}

/// Both edges in pieces, and one block at each place between them. Nothing is read twice.
fn with_edges(size: u64, edge: u64, places: impl Iterator<Item = u64>) -> Vec<Range<u64>> {
    let block = BLOCK as u64;
    let head_end = edge.min(size);
    let tail_start = (size.saturating_sub(edge) / block * block).max(head_end);
    let mut ranges = pieces(0..head_end);
    for place in places.map(|place| place / block * block) {
        if (head_end..tail_start).contains(&place) {
            ranges.push(place..place + block);
        }
    }
    ranges.extend(pieces(tail_start..size));
    ranges.order_by_key(|range| range.start);
    ranges.dedup();
    ranges
}

/// Cuts an edge into reads. The last one takes in any fraction of a block that the device ends with.
fn pieces(edge: Range<u64>) -> Vec<Range<u64>> {
    let mut pieces = Vec::new();
    let mut start = edge.start;
    while start < edge.end {
        let is_last = edge.end - start < PIECE + BLOCK as u64;
        let end = if is_last { edge.end } else { start + PIECE };
        pieces.push(start..end);
        start = end;
    }
    pieces
}

fn powers(base: u64) -> impl Iterator<Item = u64> {
    iter::successors(Some(1), move |power: &u64| power.checked_mul(base))
}

/// Hands each range's bytes to `visit`, in no order. The first failed read stops the rest.
pub(crate) fn read(
    device: &Device,
    ranges: &[Range<u64>],
    visit: impl Fn(u64, &[u8]) + Sync,
) -> Result<()> {
    let queue = ReadQueue {
        device,
        ranges,
        next: AtomicUsize::new(0),
        visit: &visit,
    };
    thread::scope(|scope| {
        let mut readers = Vec::new();
        for _ in 1..READERS.min(ranges.len()) {
            // If a thread cannot be started, the others do its share.
            readers.extend(thread::Builder::new().spawn_scoped(scope, || queue.drain()));
        }
        let mut outcome = queue.drain();
        for reader in readers {
            let theirs = reader
                .join()
                .unwrap_or_else(|cause| panic::resume_unwind(cause));
            outcome = outcome.and(theirs);
        }
        outcome
    })
}

/// The reads that several threads share.
struct ReadQueue<'a> {
    device: &'a Device,
    ranges: &'a [Range<u64>],
    /// The index of the first range that no thread has taken.
    next: AtomicUsize,
    visit: &'a (dyn Fn(u64, &[u8]) + Sync),
}

impl ReadQueue<'_> {
    fn drain(&self) -> Result<()> {
        let mut buffer = Buffer::new(PIECE as usize + BLOCK);
        while let Some(range) = self.ranges.get(self.next.fetch_add(1, Ordering::Relaxed)) {
            let bytes = &mut buffer[..(range.end - range.start) as usize];
            if let Err(error) = self.device.read(range.start, bytes) {
                self.next.store(self.ranges.len(), Ordering::Relaxed);
                return Err(error);
            }
            (self.visit)(range.start, bytes);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_sample_covers_both_edges_within_its_budget_at_any_size() {
        let mut rng = fastrand::Rng::with_seed(5);
        for _ in 0..500 {
            let size = (rng.u64(..) >> rng.u32(27..63)).max(1) * 512;
            let ranges = full_ranges(size);
            assert!(
                ranges.windows(2).all(|pair| pair[0].end <= pair[1].start),
                "{size}"
            );
            assert!(
                ranges
                    .iter()
                    .all(|range| range.end <= size && range.end - range.start < PIECE + 4096),
                "{size}"
            );
            let within = |from: u64, to: u64| -> u64 {
                ranges
                    .iter()
                    .map(|range| range.end.min(to).saturating_sub(range.start.max(from)))
                    .sum()
            };
            assert_eq!(within(0, EDGE), EDGE.min(size));
            assert_eq!(within(size.saturating_sub(EDGE), size), EDGE.min(size));
            assert!(within(0, size) <= 12 * MIB, "{size}");
        }
    }
}

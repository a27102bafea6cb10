//! The IDs of all disks. Every volume asks for them, and a virtio disk's serial costs a request to the host.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::DirEntryExt;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::sysfs::{Block, DISKS};

/// A host can put another volume behind a SCSI disk that stays.
const LONGEST_REUSE: Duration = Duration::from_millis(500);

/// By the inode in sysfs, which a later disk of the same name does not share.
static KNOWN: Mutex<BTreeMap<u64, Reading>> = Mutex::new(BTreeMap::new());

struct Reading {
    ids: Vec<String>,
    at: Instant,
}

/// The disks with an ID that `fits`. The list of disks is always new, but an ID may have been read
/// a moment ago, so the caller confirms what it finds.
pub(super) fn disks_with_id(fits: impl Fn(&str) -> bool) -> Vec<Block> {
    let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
    let now = Instant::now();
    known.retain(|_, reading| now < reading.at + LONGEST_REUSE);
    let mut disks = Vec::new();
    for entry in fs::read_dir(DISKS).into_iter().flatten().flatten() {
        let disk = || Block::disk_named(&entry.file_name().to_string_lossy());
        if !known.contains_key(&entry.ino())
            && let Some(ids) = settled_ids(&disk())
        {
            known.insert(entry.ino(), Reading { ids, at: now });
        }
        let reading = known.get(&entry.ino());
        if reading.is_some_and(|reading| reading.ids.iter().any(|id| fits(id))) {
            disks.push(disk());
        }
    }
    disks
}

/// `None` for a disk that shows no ID, but may when it has finished arriving.
fn settled_ids(disk: &Block) -> Option<Vec<String>> {
    if disk.is_virtual() {
        return Some(Vec::new());
    }
    Some(disk.ids()).filter(|ids| !ids.is_empty())
}

//! How much there is to copy, and whether it changes meanwhile.

use std::io;
use std::os::fd::OwnedFd;

use rustix::fs::{self, Stat};

use crate::disk::content::walk::{Visit, walk};
use crate::disk::units::BLOCK;

/// Two are equal only if no file was written, made or removed in between.
#[derive(Default, PartialEq, Eq)]
pub(super) struct Census {
    pub files: u64,
    /// Without the holes, and with each file counted once, however many names it has.
    pub bytes: u64,
    sum_of_change_times: i128,
}

impl Census {
    pub(super) fn add(&mut self, directory: &OwnedFd) -> io::Result<()> {
        self.note_change_time(&fs::fstat(directory)?);
        walk(directory, &mut |entry| {
            match entry.visit {
                Visit::File => self.count(entry.stat, entry.stat.st_nlink.max(1).into()),
                Visit::Enter => self.count(entry.stat, 1),
                Visit::Leave | Visit::MountPoint => {}
            }
            Ok(())
        })
    }

    fn count(&mut self, stat: &Stat, names: u128) {
        let stored = (stat.st_size as u64).min(stat.st_blocks as u64 * 512);
        self.bytes += stored.next_multiple_of(BLOCK as u64) / names as u64;
        self.files += 1;
        self.note_change_time(stat);
    }

    fn note_change_time(&mut self, stat: &Stat) {
        self.sum_of_change_times +=
            i128::from(stat.st_ctime) * 1_000_000_000 + i128::from(stat.st_ctime_nsec);
    }
}

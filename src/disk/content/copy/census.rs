//! How much there is to copy, and whether it changes meanwhile or afterwards.

use std::collections::BTreeSet;
use std::fmt;
use std::io;
use std::os::fd::OwnedFd;

use ring::digest::{Context, SHA256};
use rustix::fs::{FileType, Statx, StatxFlags};
use serde::{Deserialize, Serialize};

use crate::disk::content::survey::written_at;
use crate::disk::content::walk::{self, Entry, Identity, Visit, nanoseconds, walk};
use crate::disk::units::BLOCK;

/// How many files with several names are remembered. Each name of a further one counts as a share
/// of it, which is too little only if it also has names elsewhere.
const MOST_REMEMBERED: usize = 32 * 1024;
/// The shares that make up one file.
const WHOLE: u64 = 1 << 32;

/// Two are equal only if no file was written, made or removed in between.
#[derive(Default, PartialEq, Eq)]
pub(super) struct Census {
    /// Each counts once, however many names it has.
    pub files: u64,
    /// What they take on a disk, without the holes.
    pub bytes: u64,
    pub contents: Contents,
    sum_of_change_times: u64,
    linked: BTreeSet<Identity>,
    /// Less than a whole file, and not yet in `files`.
    shares: u64,
}

/// What a copy has in common with its original, on any file system.
#[derive(Default, PartialEq, Eq)]
pub(super) struct Contents {
    names: u64,
    /// The lengths of the regular files.
    length: u64,
}

impl Census {
    pub(super) fn add(&mut self, directory: &OwnedFd) -> io::Result<()> {
        self.note_change_time(&walk::status(directory)?);
        walk(directory, &mut |entry| {
            match entry.visit {
                Visit::File if entry.stat.stx_nlink > 1 => self.count_link(entry.stat),
                Visit::File | Visit::Enter => self.count(entry.stat, 1),
                Visit::Leave | Visit::MountPoint => {}
            }
            self.contents.count(entry);
            if entry.visit != Visit::MountPoint {
                self.note_change_time(entry.stat);
            }
            Ok(())
        })
    }

    fn count_link(&mut self, stat: &Statx) {
        let identity = walk::identity(stat);
        if self.linked.contains(&identity) {
            return;
        }
        if self.linked.len() < MOST_REMEMBERED {
            self.linked.insert(identity);
            self.count(stat, 1);
        } else {
            self.count(stat, stat.stx_nlink.into());
        }
    }

    /// Counts one of so many equal `parts` of a file.
    fn count(&mut self, stat: &Statx, parts: u64) {
        let stored = stat.stx_size.min(stat.stx_blocks * 512);
        self.bytes += stored.next_multiple_of(BLOCK as u64) / parts;
        self.shares += WHOLE.div_ceil(parts);
        self.files += self.shares / WHOLE;
        self.shares %= WHOLE;
    }

    fn note_change_time(&mut self, stat: &Statx) {
        let time = nanoseconds(stat.stx_ctime);
        self.sum_of_change_times = self.sum_of_change_times.wrapping_add(time);
    }
}

impl Contents {
    pub(super) fn add(&mut self, directory: &OwnedFd) -> io::Result<()> {
        walk(directory, &mut |entry| {
            self.count(entry);
            Ok(())
        })
    }

    fn count(&mut self, entry: &Entry<'_>) {
        if entry.visit != Visit::Leave {
            self.names += 1;
        }
        if entry.kind() == FileType::RegularFile {
            self.length = self.length.wrapping_add(entry.stat.stx_size);
        }
    }
}

impl fmt::Display for Contents {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} names with {} bytes", self.names, self.length)
    }
}

/// Enough of the files below a directory to tell later whether anyone has written there.
///
/// Directories, owners, modes and attributes are left out, since they are no data.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "[u64; 3]", into = "[u64; 3]")]
pub(crate) struct Originals {
    files: u64,
    /// When a file was last made or written, in nanoseconds.
    newest: u64,
    /// The sum of each file's [`fingerprint`].
    sum: u64,
}

impl Originals {
    pub(crate) fn of(directory: &OwnedFd) -> io::Result<Self> {
        let mut originals = Self::default();
        walk(directory, &mut |entry| {
            if entry.visit == Visit::File {
                let time = written_at(entry.stat).max(made_at(entry.stat));
                originals.files += 1;
                originals.newest = originals.newest.max(time);
                originals.sum = originals.sum.wrapping_add(fingerprint(entry));
            }
            Ok(())
        })?;
        Ok(originals)
    }

    /// Any difference is a change, unless deleting files explains it.
    pub(crate) fn has_changed_since(&self, earlier: &Self) -> bool {
        let were_only_deleted = self.files < earlier.files && self.newest <= earlier.newest;
        self.sum != earlier.sum && !were_only_deleted
    }

    /// It stays the same for as long as the same files have the same contents.
    pub(crate) fn digest(&self) -> String {
        format!("{:016x}", self.sum)
    }
}

impl From<[u64; 3]> for Originals {
    fn from([files, newest, sum]: [u64; 3]) -> Self {
        Self { files, newest, sum }
    }
}

impl From<Originals> for [u64; 3] {
    fn from(Originals { files, newest, sum }: Originals) -> Self {
        [files, newest, sum]
    }
}

/// Where the file system keeps no time of birth, any change may have been one.
fn made_at(stat: &Statx) -> u64 {
    if StatxFlags::from_bits_retain(stat.stx_mask).contains(StatxFlags::BTIME) {
        nanoseconds(stat.stx_btime)
    } else {
        nanoseconds(stat.stx_ctime)
    }
}

/// Stamps hold sums of these, so it must never change. It leaves out the inode's number, which a
/// root that is unpacked at every boot does not keep.
fn fingerprint(entry: &Entry<'_>) -> u64 {
    let mut hash = Context::new(&SHA256);
    hash.update(&entry.stat.stx_size.to_le_bytes());
    hash.update(&nanoseconds(entry.stat.stx_mtime).to_le_bytes());
    hash.update(entry.name.to_bytes());
    let mut start = [0; 8];
    start.copy_from_slice(&hash.finish().as_ref()[..8]);
    u64::from_le_bytes(start)
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::process::Command;

    use super::*;

    const PLANT: &str =
        "mkdir d; echo 1 >d/a; echo 2 >b; ln b c; ln -s b link; touch -d +1year late";

    fn is_a_change(script: &str) -> bool {
        let directory = tempfile::tempdir().unwrap();
        let [before, after] = [PLANT, script].map(|script| {
            // The kernel's clock for files moves in ticks.
            let mut shell = Command::new("sh");
            shell.args(["-ec", &format!("sleep 0.02; {script}")]);
            assert!(shell.current_dir(&directory).status().unwrap().success());
            Originals::of(&File::open(&directory).unwrap().into()).unwrap()
        });
        let stored = serde_json::to_string(&before).unwrap();
        assert!(stored.len() < 60);
        after.has_changed_since(&serde_json::from_str(&stored).unwrap())
    }

    #[test]
    fn every_write_is_a_change() {
        for script in [
            "touch d/new",
            "echo 3 >d/a",
            "echo 3 >>b",
            "touch -r d/a b; echo 3 >>d/a; touch -r b d/a",
            "echo 3 >d/a; touch -d 2001-01-01 d/a",
            "ln -sf c link",
            "rm b c; echo 3 >d/a",
            "rm -r ./*; touch -d 2001-01-01 restored",
        ] {
            assert!(is_a_change(script), "{script}");
        }
    }

    #[test]
    fn deleting_and_tending_are_no_change() {
        for script in [
            "cat b >/dev/null",
            "rm c",
            "rm -r ./*",
            "mkdir new",
            "chown -hR $(id -u) .; chmod -R go= .",
            "rm late; chmod -R go= .",
        ] {
            assert!(!is_a_change(script), "{script}");
        }
    }
}

//! Who owns the files in a directory. These are facts; `guards` judges them.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{self, FileType, Stat};

use super::hand_over::IdChange;
use super::listing;

/// How many files and directories are looked at, the nearest first.
const SAMPLE: usize = 128;

/// A user's ID and a group's.
pub(crate) type Ids = (u32, u32);

/// The owner of a directory, and of some of what it holds.
pub(crate) struct Owners {
    /// A change that a killed run has left.
    pub unfinished: Option<IdChange>,
    pub top: Ids,
    pub sample: Vec<Owned>,
}

/// One file or directory.
pub(crate) struct Owned {
    pub path: PathBuf,
    pub ids: Ids,
    pub mode: u32,
}

impl Owners {
    /// Leaves out the paths that `is_apart` names, with all below them.
    pub(crate) fn of(directory: &OwnedFd, is_apart: &dyn Fn(&Path) -> bool) -> Option<Self> {
        let mut sample = Vec::new();
        listing::search(directory, is_apart, &mut |path, stat| {
            if let Some(stat) = stat.filter(|stat| !is_symlink(stat)) {
                sample.push(Owned {
                    path: path.to_owned(),
                    ids: (stat.st_uid, stat.st_gid),
                    mode: stat.st_mode,
                });
            }
            sample.len() == SAMPLE
        });
        let top = fs::fstat(directory).ok()?;
        Some(Self {
            unfinished: IdChange::unfinished(directory),
            top: (top.st_uid, top.st_gid),
            sample,
        })
    }
}

fn is_symlink(stat: &Stat) -> bool {
    FileType::from_raw_mode(stat.st_mode) == FileType::Symlink
}

//! Roughly where each process keeps files. One look at all of them serves every volume of a run.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::process::{Held, Process};
use crate::disk::usage::mountinfo::MountEntry;
use crate::disk::usage::snapshot::Snapshot;

/// A process with files in more directories is left out, and so may be anywhere.
const MOST_DIRECTORIES: usize = 64;
const LONGEST_REUSE: Duration = Duration::from_secs(1);

static LATEST: Mutex<Option<Arc<Whereabouts>>> = Mutex::new(None);

pub(super) struct Whereabouts {
    /// From before the first process was looked at.
    mounts: Arc<Snapshot>,
    directories: BTreeMap<Process, BTreeSet<PathBuf>>,
    finished: Instant,
}

impl Whereabouts {
    /// Nobody can newly reach what a mount covers, so any look since it was made is as good as a new one.
    pub(super) fn since(mount: &MountEntry) -> Arc<Self> {
        let mut latest = LATEST.lock().unwrap_or_else(PoisonError::into_inner);
        latest.take_if(|latest| {
            latest.finished.elapsed() > LONGEST_REUSE
                || latest.mounts.numbered(mount.id).as_ref() != Some(mount)
        });
        Arc::clone(latest.get_or_insert_with(|| Arc::new(Self::look())))
    }

    fn look() -> Self {
        let mounts = Process::own().mounts();
        let mut directories = BTreeMap::new();
        for process in Process::others() {
            directories.extend(directories_of(process).map(|found| (process, found)));
        }
        Self {
            mounts,
            directories,
            finished: Instant::now(),
        }
    }

    /// Whether `process` may keep `path`, or something below it.
    pub(super) fn may_keep(&self, process: Process, path: &Path) -> bool {
        let Some(directories) = self.directories.get(&process) else {
            return true;
        };
        let mut directories = directories.iter();
        directories.any(|directory| directory.starts_with(path) || path.parent() == Some(directory))
    }
}

fn directories_of(process: Process) -> Option<BTreeSet<PathBuf>> {
    let working_directory = Held::behind(process.working_directory());
    let mut directories = BTreeSet::new();
    for Held { mut path, .. } in process.files().chain(working_directory) {
        path.pop();
        directories.insert(path);
        if directories.len() > MOST_DIRECTORIES {
            return None;
        }
    }
    Some(directories)
}

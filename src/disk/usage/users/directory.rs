//! The processes that a mount on a directory would cut off from it, or has cut off.

use std::path::Path;

use super::MOST_NAMED;
use super::process::{Process, identity};
use super::tree::{Hold, Tree};
use super::whereabouts::Whereabouts;
use crate::disk::usage::table;

/// Names the processes that have a file open or mapped, or their working directory, in a bare mount point.
///
/// This run's callers and its pipeline do not count for their working directory alone.
pub(crate) fn under(directory: &Path) -> Vec<String> {
    let Ok(directory) = directory.canonicalize() else {
        return Vec::new();
    };
    if table::is_empty(&directory) {
        // Every boot comes this way, and reading each process's open files would slow it.
        return name_strangers(working_in(&directory));
    }
    name_strangers(holders(&directory, &directory, None))
}

/// The processes that a mount has cut off.
#[derive(Clone)]
pub(crate) struct Hidden {
    pub with_files: Vec<String>,
    /// These have only their working directory there.
    pub without_files: Vec<String>,
}

/// Like [`under`], for the directory that a mount covers. It reads every process's open files.
pub(crate) fn hidden_under(mount_point: &Path) -> Hidden {
    let parent = mount_point.parent().unwrap_or(mount_point);
    let cover = table::visible_at(mount_point).ok().flatten();
    let known = cover.as_ref().map(Whereabouts::since);
    let (with_files, without_files) = holders(parent, mount_point, known.as_deref())
        .into_iter()
        .partition(|(_, hold)| *hold == Hold::File);
    Hidden {
        with_files: name_strangers(with_files),
        without_files: name_strangers(without_files),
    }
}

fn working_in(directory: &Path) -> Vec<(Process, Hold)> {
    let Some(wanted) = identity(directory) else {
        return holders(directory, directory, None);
    };
    Process::others()
        .filter(|process| identity(&process.working_directory()) == Some(wanted))
        .map(|process| (process, Hold::WorkingDirectory))
        .collect()
}

/// The holders of `directory`, on the mount that shows at `visible`.
fn holders(visible: &Path, directory: &Path, known: Option<&Whereabouts>) -> Vec<(Process, Hold)> {
    let id = table::mount_id_at(visible);
    let mount = id.and_then(|id| Process::own().mounts().numbered(id));
    match mount.and_then(|mount| Tree::at(&mount, directory)) {
        Some(tree) => tree.holders(known),
        None => Vec::new(),
    }
}

fn name_strangers(holders: Vec<(Process, Hold)>) -> Vec<String> {
    holders
        .into_iter()
        .filter(|(process, hold)| match hold {
            // A companion's run reads the originals, to judge or to copy them.
            Hold::File => !process.is_volinit(),
            Hold::WorkingDirectory => !process.belongs_to_this_run(),
        })
        .take(MOST_NAMED)
        .map(|(process, _)| process.to_string())
        .collect()
}

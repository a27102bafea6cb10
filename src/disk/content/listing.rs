//! Looks into the directories of a mounted volume, without following a symlink or leaving the mount.

use std::ffi::{OsStr, OsString};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{self, Dir, Mode, OFlags};

use crate::disk::usage::table;

pub(in crate::disk) const DIRECTORY: OFlags = OFlags::DIRECTORY
    .union(OFlags::NOFOLLOW)
    .union(OFlags::CLOEXEC);
/// So many empty directories are a structure that someone made, and count as files.
const MOST_EMPTY_DIRECTORIES: usize = 200;

/// `None` if `path` is not a real directory below `top`.
pub(in crate::disk) fn open_below(top: &OwnedFd, path: &Path) -> Option<OwnedFd> {
    let mut directory = top.try_clone().ok()?;
    for name in path {
        directory = fs::openat(&directory, name, DIRECTORY, Mode::empty()).ok()?;
    }
    Some(directory)
}

/// What a directory holds, but for `lost+found`. One that cannot be read shows nothing.
pub(in crate::disk) fn names_in(directory: &OwnedFd) -> impl Iterator<Item = OsString> + use<> {
    let entries = Dir::read_from(directory)
        .into_iter()
        .flatten()
        .map_while(Result::ok);
    entries
        .map(|entry| OsStr::from_bytes(entry.file_name().to_bytes()).to_owned())
        .filter(|name| !matches!(name.as_bytes(), b"." | b".." | b"lost+found"))
}

/// Whether there is a file anywhere below `path`, other than in the directories `apart`.
pub(in crate::disk) fn holds_files(top: &OwnedFd, path: &Path, apart: &[&Path]) -> bool {
    let mount = table::mount_id(top);
    let mut queue: Vec<PathBuf> = vec![path.to_owned()];
    let mut directories = 0;
    while let Some(path) = queue.pop() {
        let Some(directory) = open_below(top, &path) else {
            continue;
        };
        if table::mount_id(&directory) != mount {
            continue;
        }
        for name in names_in(&directory) {
            directories += 1;
            if directories > MOST_EMPTY_DIRECTORIES
                || open_below(&directory, name.as_ref()).is_none()
            {
                return true;
            }
            let inner = path.join(name);
            if !apart.contains(&inner.as_path()) {
                queue.push(inner);
            }
        }
    }
    false
}

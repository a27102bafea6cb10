//! Looks into the directories of a mounted volume, without following a symlink or leaving the mount.

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, Dir, FileType, Mode, OFlags, Stat, StatxFlags};
use rustix::io::Errno;

use super::walk;
use crate::disk::usage::table;

pub(in crate::disk) const DIRECTORY: OFlags = OFlags::DIRECTORY
    .union(OFlags::NOFOLLOW)
    .union(OFlags::CLOEXEC);
/// So many empty directories are a structure that someone made, and count as files.
const MOST_EMPTY_DIRECTORIES: usize = 200;

/// `None` if `path` is not a real directory below `top`.
pub(in crate::disk) fn open_below(top: &OwnedFd, path: &Path) -> Option<OwnedFd> {
    try_open_below(top, path).ok()
}

pub(super) fn try_open_below(top: &OwnedFd, path: &Path) -> Result<OwnedFd, Errno> {
    let mut directory = rustix::io::fcntl_dupfd_cloexec(top, 0)?;
    for name in path {
        directory = fs::openat(&directory, name, DIRECTORY, Mode::empty())?;
    }
    Ok(directory)
}

/// What a directory holds, but for `lost+found`. A failure shows as a name, so that it never passes for empty.
pub(in crate::disk) fn names_in(directory: &OwnedFd) -> impl Iterator<Item = OsString> + use<> {
    let entries = Dir::read_from(directory);
    let failure = entries.as_ref().err().map(|cause| Err(*cause));
    let names = entries
        .into_iter()
        .flatten()
        .chain(failure)
        .map(|entry| match entry {
            Ok(entry) => OsStr::from_bytes(entry.file_name().to_bytes()).to_owned(),
            Err(cause) => format!("({cause})").into(),
        });
    names.filter(|name| !matches!(name.as_bytes(), b"." | b".." | b"lost+found"))
}

pub(in crate::disk) fn is_empty(directory: &OwnedFd) -> bool {
    let recovered = open_below(directory, Path::new("lost+found"));
    names_in(directory).next().is_none()
        && recovered.is_none_or(|recovered| names_in(&recovered).next().is_none())
}

/// Shows `is_found` what is below `top`, the nearest first, and returns the path that it takes. What
/// `is_apart` names is left out, with all below it. What cannot be read comes with no status.
pub(super) fn search(
    top: &OwnedFd,
    is_apart: &dyn Fn(&Path) -> bool,
    is_found: &mut dyn FnMut(&Path, Option<&Stat>) -> bool,
) -> Option<PathBuf> {
    let mount = table::mount_id(top);
    let mut queue = VecDeque::from([PathBuf::new()]);
    while let Some(outer) = queue.pop_front() {
        let Some(directory) = open_below(top, &outer) else {
            if is_found(&outer, None) {
                return Some(outer);
            }
            continue;
        };
        if table::mount_id(&directory) != mount {
            continue;
        }
        for name in names_in(&directory).filter(|name| !is_apart(&outer.join(name))) {
            let path = outer.join(&name);
            let stat = fs::statat(&directory, &name, AtFlags::SYMLINK_NOFOLLOW).ok();
            if is_found(&path, stat.as_ref()) {
                return Some(path);
            }
            if stat.as_ref().is_some_and(is_directory) {
                queue.push_back(path);
            }
        }
    }
    None
}

/// Anything below `top` but an empty directory, as [`search`] finds it.
pub(in crate::disk) fn first_file(
    top: &OwnedFd,
    is_apart: &dyn Fn(&Path) -> bool,
) -> Option<PathBuf> {
    let mut directories = 0;
    search(top, is_apart, &mut |_, stat| {
        directories += 1;
        directories > MOST_EMPTY_DIRECTORIES || !stat.is_some_and(is_directory)
    })
}

fn is_directory(stat: &Stat) -> bool {
    FileType::from_raw_mode(stat.st_mode) == FileType::Directory
}

/// Whether `inner` has got its files from `outer`, and is not just a directory that a service made there.
pub(super) fn has_taken_over(inner: &OwnedFd, outer: &OwnedFd) -> bool {
    let (Some((born, changed)), Some((_, outer_changed))) =
        (times(inner, "".as_ref()), times(outer, "".as_ref()))
    else {
        return true;
    };
    let has_lost_a_name = outer_changed > born;
    // A rename changes both directories at one instant, and a copy may keep a file's time of writing.
    let names = names_in(inner).take(MOST_EMPTY_DIRECTORIES);
    let mut files = names.filter_map(|name| times(inner, &name));
    (has_lost_a_name && changed == outer_changed)
        || files.any(|(file_born, written)| file_born < born || (has_lost_a_name && written < born))
}

/// When it was made, and last written. `None` where the file system does not keep both.
fn times(directory: &OwnedFd, name: &OsStr) -> Option<(u64, u64)> {
    let flags = AtFlags::EMPTY_PATH | AtFlags::SYMLINK_NOFOLLOW;
    let found = fs::statx(
        directory,
        name,
        flags,
        StatxFlags::BTIME | StatxFlags::MTIME,
    )
    .ok()?;
    if found.stx_mask & StatxFlags::BTIME.bits() == 0 {
        return None;
    }
    Some((
        walk::nanoseconds(found.stx_btime),
        walk::nanoseconds(found.stx_mtime),
    ))
}

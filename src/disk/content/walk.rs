//! Visits everything below a directory. It follows no symlink and enters no other mount, and its
//! memory grows only with the depth.

use std::ffi::{CStr, CString, OsStr};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;

use rustix::fs::{self, AtFlags, Dir, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;

use super::listing::DIRECTORY;
use crate::disk::mount::temp;
use crate::disk::usage::table;

/// One file or directory.
pub(super) struct Entry<'a> {
    pub parent: BorrowedFd<'a>,
    pub name: &'a CStr,
    /// From before a directory was entered.
    pub stat: &'a Stat,
    pub visit: Visit,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Visit {
    /// Anything but a directory.
    File,
    /// A directory, before its contents.
    Enter,
    /// The same directory, after them.
    Leave,
    /// A directory with something else mounted on it.
    MountPoint,
}

impl Entry<'_> {
    pub(super) fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.stat.st_mode)
    }

    /// A handle that no rename or symlink can redirect. `None` if the entry has gone, or another
    /// file is mounted on it.
    pub(super) fn pin(&self) -> io::Result<Option<OwnedFd>> {
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let file = match fs::openat(self.parent, self.name, flags, Mode::empty()) {
            Err(Errno::NOENT) => return Ok(None),
            file => file?,
        };
        let is_foreign = match self.visit {
            Visit::File => fs::fstat(&file)?.st_dev != fs::fstat(self.parent)?.st_dev,
            Visit::Enter | Visit::Leave => false,
            Visit::MountPoint => true,
        };
        Ok(Some(file).filter(|_| !is_foreign))
    }
}

/// A directory that is being read, with its name and status in its parent.
struct Level {
    entries: Dir,
    name: CString,
    stat: Stat,
}

/// The top itself is not visited, nor its `lost+found`. An error names the file.
pub(super) fn walk(
    top: &OwnedFd,
    visitor: &mut dyn FnMut(&Entry<'_>) -> io::Result<()>,
) -> io::Result<()> {
    let mount = table::mount_id(top);
    let mut levels = vec![Level {
        entries: Dir::read_from(top)?,
        name: CString::default(),
        stat: fs::fstat(top)?,
    }];
    while let Some(mut level) = levels.pop() {
        let Some(next) = level.entries.next() else {
            if let Some(outer) = levels.last() {
                let entry = Entry {
                    parent: outer.entries.fd()?,
                    name: &level.name,
                    stat: &level.stat,
                    visit: Visit::Leave,
                };
                visitor(&entry).map_err(|cause| naming(top, entry.parent, entry.name, &cause))?;
            }
            continue;
        };
        let (next, parent) = (next?, level.entries.fd()?);
        let name = next.file_name();
        let mut inner = None;
        let is_lost_and_found = levels.is_empty() && name == c"lost+found";
        if ![c".", c".."].contains(&name) && !is_lost_and_found {
            inner = arrive(parent, name, mount, visitor)
                .map_err(|cause| naming(top, parent, name, &cause))?;
        }
        levels.push(level);
        levels.extend(inner);
    }
    Ok(())
}

/// Visits an entry, and returns it if it is a directory to go into.
fn arrive(
    parent: BorrowedFd<'_>,
    name: &CStr,
    mount: Option<u64>,
    visitor: &mut dyn FnMut(&Entry<'_>) -> io::Result<()>,
) -> io::Result<Option<Level>> {
    let stat = match fs::statat(parent, name, AtFlags::SYMLINK_NOFOLLOW) {
        Err(Errno::NOENT) => return Ok(None),
        stat => stat?,
    };
    let mut entry = Entry {
        parent,
        name,
        stat: &stat,
        visit: Visit::File,
    };
    let mut level = None;
    if entry.kind() == FileType::Directory {
        let directory = fs::openat(parent, name, DIRECTORY, Mode::empty())?;
        entry.visit = Visit::MountPoint;
        if table::mount_id(&directory) == mount {
            entry.visit = Visit::Enter;
            level = Some(Level {
                entries: Dir::new(directory)?,
                name: name.to_owned(),
                stat,
            });
        }
    }
    visitor(&entry)?;
    Ok(level)
}

/// Adds the file's path from `top`, which may be mounted out of sight.
fn naming(top: &OwnedFd, parent: impl AsFd, name: &CStr, cause: &io::Error) -> io::Error {
    let top = std::fs::read_link(temp::path_of(top)).unwrap_or_default();
    let parent = std::fs::read_link(temp::path_of(parent)).unwrap_or_default();
    let path = parent.join(OsStr::from_bytes(name.to_bytes()));
    let path = path.strip_prefix(top).unwrap_or(&path);
    io::Error::other(format!("{}: {cause}", path.display()))
}

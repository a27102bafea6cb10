//! Visits everything below a directory. It follows no symlink and enters no other mount. Its memory
//! grows only with the depth, and the number of its open files is bounded.

use std::ffi::{CStr, CString, OsStr};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, Dir, FileType, Mode, OFlags, Statx, StatxFlags, StatxTimestamp};
use rustix::io::Errno;

use super::listing::DIRECTORY;
use crate::disk::usage::table;

/// A directory that lies deeper is closed while the walk is below it.
const MOST_OPEN_DIRECTORIES: usize = 16;

/// One file or directory.
pub(super) struct Entry<'a> {
    pub parent: BorrowedFd<'a>,
    /// The parent's path from the top.
    pub directory: &'a Path,
    pub name: &'a CStr,
    /// From before a directory was entered.
    pub stat: &'a Statx,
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
        kind(self.stat)
    }

    pub(super) fn path(&self) -> PathBuf {
        self.directory.join(as_path(self.name))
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
            Visit::File => table::try_mount_id(&file)? != table::try_mount_id(self.parent)?,
            Visit::Enter | Visit::Leave => false,
            Visit::MountPoint => true,
        };
        Ok(Some(file).filter(|_| !is_foreign))
    }
}

/// The status of an open file.
pub(super) fn status(file: impl AsFd) -> io::Result<Statx> {
    Ok(status_at(file, Path::new(""))?)
}

pub(super) fn status_at(parent: impl AsFd, name: &Path) -> Result<Statx, Errno> {
    let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::NO_AUTOMOUNT | AtFlags::EMPTY_PATH;
    let fields = StatxFlags::BASIC_STATS | StatxFlags::BTIME;
    fs::statx(parent, name, flags, fields)
}

pub(super) fn kind(stat: &Statx) -> FileType {
    FileType::from_raw_mode(stat.stx_mode.into())
}

/// What tells a file from every other, until the next boot.
pub(super) type Identity = (u64, u64);

pub(super) fn identity(stat: &Statx) -> Identity {
    let device = fs::makedev(stat.stx_dev_major, stat.stx_dev_minor);
    (device, stat.stx_ino)
}

/// Since 1970. Times before it, and after 2554, are cut off.
pub(super) fn nanoseconds(time: StatxTimestamp) -> u64 {
    let seconds = u64::try_from(time.tv_sec).unwrap_or(0);
    seconds
        .saturating_mul(1_000_000_000)
        .saturating_add(time.tv_nsec.into())
}

type Visitor<'a> = dyn FnMut(&Entry<'_>) -> io::Result<()> + 'a;

/// The top itself is not visited, nor its `lost+found`. An error names the file.
pub(super) fn walk(top: &OwnedFd, visitor: &mut Visitor<'_>) -> io::Result<()> {
    let mut walk = Walk {
        mount: table::try_mount_id(top)?,
        entries: Dir::read_from(top)?,
        path: PathBuf::new(),
        descents: Vec::new(),
        visitor,
    };
    loop {
        match walk.entries.next().transpose()? {
            Some(next) => walk.arrive(next.file_name(), next.offset())?,
            None => match walk.descents.pop() {
                Some(descent) => walk.leave(descent)?,
                None => return Ok(()),
            },
        }
    }
}

struct Walk<'a, 'v> {
    mount: u64,
    /// The directory that is being read, and its path from the top.
    entries: Dir,
    path: PathBuf,
    descents: Vec<Descent>,
    visitor: &'a mut Visitor<'v>,
}

/// A step into a directory, with its name and status in its parent.
struct Descent {
    parent: Parent,
    name: CString,
    stat: Statx,
}

enum Parent {
    Open(Dir),
    Closed { identity: Identity, offset: i64 },
}

impl Walk<'_, '_> {
    /// `offset` is where the directory goes on after this entry.
    fn arrive(&mut self, name: &CStr, offset: i64) -> io::Result<()> {
        let is_lost_and_found = self.descents.is_empty() && name == c"lost+found";
        if [c".", c".."].contains(&name) || is_lost_and_found {
            return Ok(());
        }
        self.visit_or_enter(name, offset)
            .map_err(|cause| self.naming(name, &cause))
    }

    fn visit_or_enter(&mut self, name: &CStr, offset: i64) -> io::Result<()> {
        let stat = match status_at(self.entries.fd()?, as_path(name)) {
            Err(Errno::NOENT) => return Ok(()),
            stat => stat?,
        };
        if kind(&stat) != FileType::Directory {
            return self.visit(name, &stat, Visit::File);
        }
        let directory = fs::openat(self.entries.fd()?, name, DIRECTORY, Mode::empty())?;
        if table::try_mount_id(&directory)? != self.mount {
            return self.visit(name, &stat, Visit::MountPoint);
        }
        self.visit(name, &stat, Visit::Enter)?;
        let outer = std::mem::replace(&mut self.entries, Dir::new(directory)?);
        let parent = if self.descents.len() < MOST_OPEN_DIRECTORIES {
            Parent::Open(outer)
        } else {
            let identity = identity(&status(outer.fd()?)?);
            Parent::Closed { identity, offset }
        };
        self.path.push(as_path(name));
        let name = name.to_owned();
        self.descents.push(Descent { parent, name, stat });
        Ok(())
    }

    fn leave(&mut self, Descent { parent, name, stat }: Descent) -> io::Result<()> {
        self.path.pop();
        self.return_to(parent)
            .and_then(|()| self.visit(&name, &stat, Visit::Leave))
            .map_err(|cause| self.naming(&name, &cause))
    }

    fn return_to(&mut self, parent: Parent) -> io::Result<()> {
        match parent {
            Parent::Open(entries) => self.entries = entries,
            Parent::Closed {
                identity: expected,
                offset,
            } => {
                let outer = fs::openat(self.entries.fd()?, c"..", DIRECTORY, Mode::empty())?;
                if identity(&status(&outer)?) != expected {
                    return Err(io::Error::other("it was moved while it was read"));
                }
                self.entries = Dir::new(outer)?;
                self.entries.seek(offset)?;
            }
        }
        Ok(())
    }

    fn visit(&mut self, name: &CStr, stat: &Statx, visit: Visit) -> io::Result<()> {
        (self.visitor)(&Entry {
            parent: self.entries.fd()?,
            directory: &self.path,
            name,
            stat,
            visit,
        })
    }

    fn naming(&self, name: &CStr, cause: &io::Error) -> io::Error {
        let path = self.path.join(as_path(name));
        io::Error::other(format!("{}: {cause}", path.display()))
    }
}

fn as_path(name: &CStr) -> &Path {
    Path::new(OsStr::from_bytes(name.to_bytes()))
}

//! The directory on the volume in which a copy is gathered.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, RenameFlags, Statx};

use super::census::{Census, Contents};
use super::files::{self, TreeCopier};
use super::flags::{self, ProtectionList};
use crate::disk::content::directories::{self, Top};
use crate::disk::content::listing::{self, DIRECTORY};
use crate::disk::content::walk::{self, Entry, Visit, walk};
use crate::disk::mount::place::Place;
use crate::disk::mount::temp;
use crate::disk::usage::table;
use crate::error::{Error, Exit, OrExit, Result};
use crate::files::if_present;

pub(super) const NAME: &str = ".volinit-copy";
/// What becomes of an original with that name, which only an earlier release can have gathered.
const NAMESAKE: &str = ".volinit-copy.original";
/// It stands for the volume's top.
const FILES: &str = "files";
/// It has a further name for each file with hard links, so that they need not be kept in memory.
const LINKS: &str = "links";
/// The [`ProtectionList`].
const PROTECTED: &str = "protected";

pub(super) struct Staging<'a> {
    top: &'a Top<'a>,
}

impl<'a> Staging<'a> {
    pub(super) fn on(top: &'a Top<'a>) -> Self {
        Self { top }
    }

    /// The bytes and the inodes that a service could use, so without root's reserve. btrfs has no
    /// fixed number of inodes, and says 0.
    pub(super) fn room(&self) -> io::Result<(u64, u64)> {
        let space = fs::fstatvfs(&self.top.directory)?;
        let inodes = if space.f_files == 0 {
            u64::MAX
        } else {
            space.f_ffree
        };
        Ok((space.f_bavail * space.f_frsize, inodes))
    }

    /// Fails unless all that `census` counted has arrived.
    pub(super) fn fill(&self, sources: &[&Place], census: &Census) -> Result<()> {
        let fs_device = self.top.fs_device;
        let (files, links, protected) = self
            .make()
            .or_exit(Exit::Disk, || format!("cannot make {NAME} on {fs_device}"))?;
        let files = Top {
            directory: files,
            ..*self.top
        };
        let mut copier = TreeCopier::new(links, protected, census);
        let mut arrived = Contents::default();
        for place in sources {
            let from = directories::open(&place.target)?;
            let to = files.descend(place.subdir.as_ref())?;
            // It is counted at once, since a later source may go inside this one.
            let copied = copier
                .copy(&from, &to, place.directory())
                .and_then(|()| arrived.add(&to));
            copied.or_exit(Exit::Disk, || {
                format!("cannot copy {} to {fs_device}", place.target.display())
            })?;
        }
        if arrived == census.contents {
            return Ok(());
        }
        let what = format!(
            "{fs_device} got no whole copy, as if the files changed meanwhile: there were {}, and {arrived} arrived",
            census.contents
        );
        Err(Error::new(Exit::Refused, what)
            .fix("Stop whatever writes to the mount point, and run this again"))
    }

    fn make(&self) -> io::Result<(OwnedFd, OwnedFd, ProtectionList)> {
        let top = &self.top.directory;
        let own = make_directory(top, NAME)?;
        let files = make_directory(&own, FILES)?;
        files::copy_attributes(top, &walk::status(top)?, &files)?;
        let writing = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let list = fs::openat(&own, PROTECTED, writing, Mode::RUSR)?;
        Ok((
            files,
            make_directory(&own, LINKS)?,
            ProtectionList(list.into()),
        ))
    }

    pub(super) fn flush(&self) -> io::Result<()> {
        Ok(fs::syncfs(&self.top.directory)?)
    }

    /// Whether these sources hold all that was gathered so far, none of it shorter. It only reads.
    pub(super) fn is_part_of(&self, sources: &[&Place]) -> bool {
        let files = match self.gathered() {
            Ok(Some(files)) => files,
            Ok(None) => return true,
            Err(_) => return false,
        };
        let compared = walk(&files, &mut |entry| {
            if entry.visit == Visit::Leave || sources.iter().any(|place| is_from(place, entry)) {
                return Ok(());
            }
            Err(io::ErrorKind::NotFound.into())
        });
        compared.is_ok()
    }

    fn gathered(&self) -> io::Result<Option<OwnedFd>> {
        match open_if_present(&self.top.directory, NAME)? {
            Some(own) => open_if_present(&own, FILES),
            None => Ok(None),
        }
    }

    /// It can be repeated, and replaces nothing.
    pub(super) fn put_in_place(&self, places: &[Place]) -> io::Result<()> {
        let top = &self.top.directory;
        let Some(files) = self.gathered()? else {
            return self.remove();
        };
        let stat = walk::status(&files)?;
        flags::copy_hints(files.as_fd(), top.as_fd())?;
        files::copy_attributes(&files, &stat, top)?;
        // A directory that changes while it is read may skip entries, and the removal must find it empty.
        while move_entries(&files, top)? > 0 {}
        self.protect(places)?;
        self.remove()?;
        fs::futimens(top, &files::times(&stat))?;
        self.flush()
    }

    fn protect(&self, places: &[Place]) -> io::Result<()> {
        let own = fs::openat(&self.top.directory, NAME, DIRECTORY, Mode::empty())?;
        // A protected file could not lose its further name.
        remove_tree(&own, LINKS)?;
        let reading = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let list = fs::openat(&own, PROTECTED, reading, Mode::empty());
        match if_present(list.map_err(io::Error::from))? {
            Some(list) => ProtectionList(list.into()).apply(self.top, places),
            None => Ok(()),
        }
    }

    pub(super) fn remove(&self) -> io::Result<()> {
        remove_tree(&self.top.directory, NAME)
    }
}

fn remove_tree(parent: &OwnedFd, name: &str) -> io::Result<()> {
    let Some(directory) = open_if_present(parent, name)? else {
        return Ok(());
    };
    walk(&directory, &mut |entry| {
        let flags = match entry.visit {
            Visit::Enter => return Ok(()),
            Visit::File => AtFlags::empty(),
            Visit::Leave | Visit::MountPoint => AtFlags::REMOVEDIR,
        };
        Ok(fs::unlinkat(entry.parent, entry.name, flags)?)
    })?;
    Ok(fs::unlinkat(parent, name, AtFlags::REMOVEDIR)?)
}

/// An original that cannot be copied as it is, because its path on the volume is another place's
/// directory, `lost+found`, or the one in which the copy is gathered. An empty directory is in
/// nobody's way.
pub(crate) fn clash(places: &[&Place]) -> io::Result<Option<PathBuf>> {
    let mut sources = Vec::new();
    for place in places {
        if has_entries(&place.target)? && table::mount_rooted_at(&place.target)?.is_none() {
            sources.push(*place);
        }
    }
    for outer in &sources {
        if outer.directory().starts_with(NAME) || outer.directory().starts_with("lost+found") {
            return Ok(Some(outer.target.clone()));
        }
        let own = outer.target.join(NAME);
        if outer.subdir.is_none() && if_present(own.symlink_metadata())?.is_some() {
            return Ok(Some(own));
        }
        for inner in places.iter().filter(|inner| inner.target != outer.target) {
            let Ok(below) = inner.directory().strip_prefix(outer.directory()) else {
                continue;
            };
            if let Some(file) = file_on_the_way(&outer.target, below)? {
                return Ok(Some(file));
            }
            let shared: PathBuf = outer.target.iter().chain(below).collect();
            if sources.iter().any(|place| place.target == inner.target) && has_entries(&shared)? {
                return Ok(Some(shared));
            }
        }
    }
    Ok(None)
}

/// The step from `top` to `below` that is there, and is no directory.
fn file_on_the_way(top: &Path, below: &Path) -> io::Result<Option<PathBuf>> {
    let mut path = top.to_owned();
    for name in below {
        path.push(name);
        if if_present(path.symlink_metadata())?.is_some_and(|found| !found.is_dir()) {
            return Ok(Some(path));
        }
    }
    Ok(None)
}

fn has_entries(directory: &Path) -> io::Result<bool> {
    let entries = if_present(std::fs::read_dir(directory))?;
    for entry in entries.into_iter().flatten() {
        if entry?.file_name() != "lost+found" {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Whether a copy of `place` would have made this entry.
fn is_from(place: &Place, entry: &Entry<'_>) -> bool {
    let path = entry.path();
    if place.directory().starts_with(&path) {
        return entry.kind() == FileType::Directory;
    }
    let Some(original) = original_of(place, &path) else {
        return false;
    };
    let is_shorter =
        entry.kind() == FileType::RegularFile && original.stx_size < entry.stat.stx_size;
    walk::kind(&original) == entry.kind() && !is_shorter
}

/// `path` starts at the volume's top.
fn original_of(place: &Place, path: &Path) -> Option<Statx> {
    let below = path.strip_prefix(place.directory()).ok()?;
    let top = directories::open(&place.target).ok()?;
    let parent = listing::open_below(&top, below.parent()?)?;
    walk::status_at(parent, below.file_name()?.as_ref()).ok()
}

/// Returns how many it moved.
fn move_entries(from: &OwnedFd, to: &OwnedFd) -> io::Result<usize> {
    let mut moved = 0;
    for entry in std::fs::read_dir(temp::path_of(from))? {
        let name = entry?.file_name();
        let new_name = if name == NAME {
            NAMESAKE.as_ref()
        } else {
            &*name
        };
        fs::renameat_with(from, &name, to, new_name, RenameFlags::NOREPLACE)
            .map_err(|cause| io::Error::other(format!("{name:?}: {cause}")))?;
        moved += 1;
    }
    Ok(moved)
}

fn open_if_present(parent: &OwnedFd, name: &str) -> io::Result<Option<OwnedFd>> {
    if_present(fs::openat(parent, name, DIRECTORY, Mode::empty()).map_err(io::Error::from))
}

fn make_directory(parent: &OwnedFd, name: &str) -> io::Result<OwnedFd> {
    fs::mkdirat(parent, name, Mode::RWXU)?;
    Ok(fs::openat(parent, name, DIRECTORY, Mode::empty())?)
}

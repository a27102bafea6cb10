//! The directory on the volume in which a copy is gathered.

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{self, Mode, RenameFlags};

use super::census::Census;
use super::files::{self, TreeCopier};
use crate::disk::content::directories::{self, Top};
use crate::disk::content::listing::{self, DIRECTORY};
use crate::disk::mount::place::Place;
use crate::disk::mount::temp;
use crate::error::{Exit, OrExit, Result};
use crate::files::if_present;

pub(super) const NAME: &str = ".volinit-copy";
/// It stands for the volume's top.
const FILES: &str = "files";
/// It has a further name for each file with hard links, so that they need not be kept in memory.
const LINKS: &str = "links";

pub(super) struct Staging<'a> {
    top: &'a Top<'a>,
}

impl<'a> Staging<'a> {
    pub(super) fn on(top: &'a Top<'a>) -> Self {
        Self { top }
    }

    /// The bytes and the inodes that are free. btrfs has no fixed number of inodes, and says 0.
    pub(super) fn room(&self) -> io::Result<(u64, u64)> {
        let space = fs::fstatvfs(&self.top.directory)?;
        let inodes = if space.f_files == 0 {
            u64::MAX
        } else {
            space.f_ffree
        };
        Ok((space.f_bfree * space.f_frsize, inodes))
    }

    pub(super) fn fill(&self, sources: &[&Place], census: &Census) -> Result<()> {
        let fs_device = self.top.fs_device;
        let (files, links) = self
            .make()
            .or_exit(Exit::Disk, || format!("cannot make {NAME} on {fs_device}"))?;
        let files = Top {
            directory: files,
            ..*self.top
        };
        let mut copier = TreeCopier::new(links, census);
        for place in sources {
            let from = directories::open(&place.target)?;
            let to = files.descend(place.subdir.as_ref())?;
            copier.copy(&from, to).or_exit(Exit::Disk, || {
                format!("cannot copy {} to {fs_device}", place.target.display())
            })?;
        }
        Ok(())
    }

    fn make(&self) -> io::Result<(OwnedFd, OwnedFd)> {
        let top = &self.top.directory;
        let own = make_directory(top, NAME)?;
        let files = make_directory(&own, FILES)?;
        files::copy_attributes(top, &fs::fstat(top)?, &files)?;
        Ok((files, make_directory(&own, LINKS)?))
    }

    pub(super) fn flush(&self) -> io::Result<()> {
        Ok(fs::syncfs(&self.top.directory)?)
    }

    /// It can be repeated, and replaces nothing.
    pub(super) fn put_in_place(&self) -> io::Result<()> {
        let top = &self.top.directory;
        let Some(files) = listing::open_below(top, &Path::new(NAME).join(FILES)) else {
            return self.remove();
        };
        let stat = fs::fstat(&files)?;
        files::copy_attributes(&files, &stat, top)?;
        // A directory that changes while it is read may skip entries, and the removal must find it empty.
        while listing::names_in(&files).next().is_some() {
            for name in listing::names_in(&files) {
                fs::renameat_with(&files, &name, top, &name, RenameFlags::NOREPLACE)
                    .map_err(|cause| io::Error::other(format!("{name:?}: {cause}")))?;
            }
        }
        self.remove()?;
        fs::futimens(top, &files::times(&stat))?;
        self.flush()
    }

    pub(super) fn remove(&self) -> io::Result<()> {
        if_present(std::fs::remove_dir_all(
            temp::path_of(&self.top.directory).join(NAME),
        ))
        .map(drop)
    }
}

fn make_directory(parent: &OwnedFd, name: &str) -> io::Result<OwnedFd> {
    fs::mkdirat(parent, name, Mode::RWXU)?;
    Ok(fs::openat(parent, name, DIRECTORY, Mode::empty())?)
}

//! `--existing-files copy`: what the mount points hold goes onto a volume that has never had data.
//!
//! The files are gathered in a directory of volinit's own, flushed, and only then renamed into place.
//! So a rerun deletes nothing outside that directory, and half a copy never looks like the service's data.

mod census;
mod files;
mod flags;
mod staging;

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::Path;

use self::census::Census;
pub(crate) use self::census::Originals;
use self::staging::Staging;
pub(crate) use self::staging::clash;
use super::directories::{self, Top};
use super::listing;
use crate::disk::block::device::Device;
use crate::disk::mount::place::Place;
use crate::disk::units::Bytes;
use crate::error::{Error, Exit, OrExit, Result};
use crate::order::Order;

/// What the top of a volume holds, as far as a copy cares.
#[derive(Default)]
pub(crate) struct Ground {
    /// Whether a copy has left the directory in which it is gathered.
    pub has_staging: bool,
    /// Any other name there.
    pub other: Option<OsString>,
}

impl Ground {
    pub(crate) fn of(top: &OwnedFd) -> Self {
        Self {
            has_staging: listing::open_below(top, Path::new(staging::NAME)).is_some(),
            other: listing::names_in(top).find(|name| name != staging::NAME),
        }
    }
}

/// A copy from bare mount points to one device.
pub(crate) struct Copier<'a> {
    fs_device: &'a Device,
    sources: Vec<&'a Place>,
}

impl<'a> Copier<'a> {
    pub(crate) fn new(fs_device: &'a Device, mut sources: Vec<&'a Place>) -> Self {
        // One directory of the volume may lie inside another, which must then be made first.
        sources.order_by_key(|place| place.directory());
        Self { fs_device, sources }
    }

    /// Why the files cannot fit into `top`, or for `None` even on the bare device.
    pub(crate) fn shortage(&self, top: Option<OwnedFd>) -> Result<Option<Error>> {
        let room = match top {
            Some(top) => self.room(&self.read_only(top))?,
            None => (self.fs_device.size_bytes()?, u64::MAX),
        };
        Ok(self.check_fit(&self.census()?, room).err())
    }

    /// Whether the sources hold all that an earlier run has gathered in `top`.
    pub(crate) fn could_have_begun(&self, top: OwnedFd) -> bool {
        Staging::on(&self.read_only(top)).is_part_of(&self.sources)
    }

    /// Gathers all files on the volume, from the start. `begin` is called before the first is written.
    pub(crate) fn gather(&self, top: &Top<'_>, begin: &dyn Fn() -> Result<()>) -> Result<()> {
        let staging = Staging::on(top);
        let census = self.census()?;
        if Ground::of(&top.directory).has_staging {
            log::info!("starting an unfinished copy again");
            begin()?;
            let removed = staging.remove();
            removed.or_exit(Exit::Disk, || self.cannot("clear an unfinished copy from"))?;
        }
        self.check_fit(&census, self.room(top)?)?;
        begin()?;
        log::info!(
            "copying {} files, {}, to {}",
            census.files,
            Bytes(census.bytes),
            self.fs_device
        );
        staging.fill(&self.sources, &census)?;
        if self.census()? != census {
            let what = format!(
                "{} got no whole copy, because the files changed meanwhile",
                self.fs_device
            );
            return Err(Error::refused(what)
                .fix("Stop whatever writes to the mount point, and run this again"));
        }
        let flushed = staging.flush();
        flushed.or_exit(Exit::Disk, || self.cannot("flush the copy to"))
    }

    pub(crate) fn put_in_place(&self, top: &Top<'_>, places: &[Place]) -> Result<()> {
        let moved = Staging::on(top).put_in_place(places);
        moved.or_exit(Exit::Disk, || {
            self.cannot("put the copied files in place on")
        })
    }

    fn read_only(&self, directory: OwnedFd) -> Top<'a> {
        Top {
            directory,
            fs_device: self.fs_device,
            is_read_only: true,
        }
    }

    fn room(&self, top: &Top<'_>) -> Result<(u64, u64)> {
        let room = Staging::on(top).room();
        room.or_exit(Exit::Disk, || self.cannot("measure"))
    }

    fn census(&self) -> Result<Census> {
        let mut census = Census::default();
        for place in &self.sources {
            census
                .add(&directories::open(&place.target)?)
                .or_exit(Exit::Disk, || {
                    format!("cannot read {}", place.target.display())
                })?;
        }
        Ok(census)
    }

    fn check_fit(&self, census: &Census, (bytes, inodes): (u64, u64)) -> Result<()> {
        let shortage = if census.bytes > bytes {
            format!(
                "{}, and the files to copy take {}",
                Bytes(bytes),
                Bytes(census.bytes)
            )
        } else if census.files > inodes {
            format!("{inodes} files, and there are {} to copy", census.files)
        } else {
            return Ok(());
        };
        Err(
            Error::refused(format!("{} has room for {shortage}", self.fs_device))
                .fix("Enlarge it with `volinit volume resize`"),
        )
    }

    fn cannot(&self, what: &str) -> String {
        format!("cannot {what} {}", self.fs_device)
    }
}

/// The files of a bare mount point, as they are now.
pub(crate) fn originals_at(target: &Path) -> Result<Originals> {
    Originals::of(&directories::open(target)?)
        .or_exit(Exit::Disk, || format!("cannot read {}", target.display()))
}

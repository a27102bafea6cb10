//! `--existing-files copy`: what the mount points hold goes onto a volume that has never had data.
//!
//! The files are gathered in a directory of volinit's own, flushed, and only then renamed into place.
//! So a rerun deletes nothing outside that directory, and half a copy never looks like the service's data.

mod census;
mod files;
mod staging;

use std::path::PathBuf;

use self::census::Census;
use self::staging::Staging;
use super::directories;
use super::directories::Top;
use crate::clock::Timings;
use crate::disk::block::device::Device;
use crate::disk::mount::guards;
use crate::disk::mount::layout::Layout;
use crate::disk::mount::place::{Place, Places};
use crate::disk::mount::stamp::UnfinishedCopy;
use crate::disk::plan::Plan;
use crate::disk::units::Bytes;
use crate::disk::usage::table;
use crate::error::{Error, Exit, OrExit, Result};
use crate::suspicion;

/// What is left to do of a copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::disk) enum Work {
    Nothing,
    /// From the start, also where an earlier run began.
    Whole,
    /// An earlier run has flushed every file.
    PutInPlace,
}

/// The copy that a plan asks for, or that an earlier run left unfinished.
pub(in crate::disk) struct Copier<'a> {
    fs_device: &'a Device,
    places: &'a Places,
    plan: &'a Plan,
    /// The bare mount points that hold files.
    sources: Vec<&'a Place>,
}

impl<'a> Copier<'a> {
    pub(in crate::disk) fn new(
        fs_device: &'a Device,
        places: &'a Places,
        plan: &'a Plan,
    ) -> Result<Self> {
        let mut sources = Vec::new();
        for place in places.all() {
            if plan.copies_files()
                && table::visible_at(&place.target)?.is_none()
                && place.existing_file()?.is_some()
            {
                sources.push(place);
            }
        }
        // One directory of the volume may lie inside another, which must then be made first.
        sources.sort_by_key(|place| place.directory());
        Ok(Self {
            fs_device,
            places,
            plan,
            sources,
        })
    }

    pub(in crate::disk) fn has_sources(&self) -> bool {
        !self.sources.is_empty()
    }

    /// Refuses a blank volume that could never hold the files, before it is formatted.
    pub(in crate::disk) fn check_fit_on_blank(&self) -> Result<()> {
        self.check_fit(&self.census()?, self.fs_device.size_bytes()?, u64::MAX)
    }

    /// It changes nothing. `layout` is `None` where the stamp is out of reach.
    pub(in crate::disk) fn decide(&self, layout: Option<&Layout<'_>>) -> Result<Work> {
        let Some(layout) = layout else {
            if self.has_sources() {
                return Err(self
                    .refusal("has a stamp that this kernel cannot reach, so no copy is safe")
                    .fix("Mount the top subvolume, or use --existing-files hide"));
            }
            return Ok(Work::Nothing);
        };
        match layout.unfinished_copy() {
            Some(_) if self.plan.is_read_only() => Err(self
                .refusal("holds an unfinished copy")
                .fix("Finish it first, without --read-only")),
            Some(UnfinishedCopy::Flushed) => Ok(Work::PutInPlace),
            Some(UnfinishedCopy::Started { from }) => self.start_again(layout, from),
            None if !self.has_sources() => Ok(Work::Nothing),
            None if !layout.was_served() && layout.names().is_empty() => Ok(Work::Whole),
            None => self.leave_uncopied(layout),
        }
    }

    fn start_again(&self, layout: &Layout<'_>, from: &[PathBuf]) -> Result<Work> {
        if let Some(name) = layout.names().iter().find(|name| *name != staging::NAME) {
            return Err(self
                .refusal(&format!(
                    "holds an unfinished copy, and also {name:?}, which is no part of it"
                ))
                .fix("Mount it by hand, and move that away"));
        }
        let is_here = |path: &&PathBuf| self.sources.iter().any(|place| place.configured == **path);
        if let Some(missing) = from.iter().find(|path| !is_here(path)) {
            return Err(self.refusal(&format!("holds an unfinished copy of {}, and this run has no files to copy from there", missing.display()))
                .fix("Run it with --existing-files copy on the machine that has the files. To give them up, use `volinit format --erase`"));
        }
        Ok(Work::Whole)
    }

    /// The originals stay after a copy, and an image brings its own to every node. That is no news,
    /// unless the volume has nothing in their place.
    fn leave_uncopied(&self, layout: &Layout<'_>) -> Result<Work> {
        for place in self
            .sources
            .iter()
            .filter(|place| !layout.has_files_for(place))
        {
            let target = place.configured.display();
            if !layout.was_served() {
                return Err(self.refusal(&format!("is not empty, so nothing is copied, and it has no files for {target}, whose own it would hide"))
                    .fix("Check subdir and bind, copy the files by hand, or use --existing-files hide"));
            }
            suspicion::warn(
                format!(
                    "the files in {target} are hidden and not copied, because {} has been in use, although it has none for there",
                    self.fs_device
                ),
                "If the service needs them, stop it and copy them by hand",
            );
        }
        Ok(Work::Nothing)
    }

    /// The stamp goes on saying that the copy is unfinished, until the caller writes the layout.
    pub(in crate::disk) fn carry_out(
        &self,
        work: Work,
        top: &Top<'_>,
        layout: &mut Layout<'_>,
        timings: &mut Timings,
    ) -> Result<()> {
        let staging = Staging::on(top);
        match work {
            Work::Nothing => return Ok(()),
            Work::Whole => self.gather(&staging, layout)?,
            Work::PutInPlace => log::info!("finishing an earlier copy"),
        }
        staging.put_in_place().or_exit(Exit::Disk, || {
            format!("cannot put the copied files in place on {}", self.fs_device)
        })?;
        // The earlier run may have had another subdir.
        if work == Work::PutInPlace {
            layout.warn_of_new_subdir(self.places.main()?);
        }
        log::info!(
            "copied the files to {}, and left the originals ({})",
            self.fs_device,
            timings.finish("copy")
        );
        Ok(())
    }

    fn gather(&self, staging: &Staging<'_>, layout: &mut Layout<'_>) -> Result<()> {
        let cannot = |what: &str| format!("cannot {what} {}", self.fs_device);
        if layout.unfinished_copy().is_some() {
            log::info!("starting an unfinished copy again");
            staging
                .remove()
                .or_exit(Exit::Disk, || cannot("clear an unfinished copy from"))?;
        }
        let census = self.census()?;
        let (bytes, inodes) = staging.room().or_exit(Exit::Disk, || cannot("measure"))?;
        self.check_fit(&census, bytes, inodes)?;

        let from = self.sources.iter().map(|place| place.configured.clone());
        layout.note_copy(UnfinishedCopy::Started {
            from: from.collect(),
        })?;
        log::info!(
            "copying {} files, {}, to {}",
            census.files,
            Bytes(census.bytes),
            self.fs_device
        );
        staging.fill(&self.sources, &census)?;

        guards::check_bare(self.places)?;
        if self.census()? != census {
            return Err(self
                .refusal("got no whole copy, because the files changed meanwhile")
                .fix("Stop whatever writes to the mount point, and run this again"));
        }
        staging
            .flush()
            .or_exit(Exit::Disk, || cannot("flush the copy to"))?;
        layout.note_copy(UnfinishedCopy::Flushed)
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

    fn check_fit(&self, census: &Census, bytes: u64, inodes: u64) -> Result<()> {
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
        Err(self
            .refusal(&format!("has room for {shortage}"))
            .fix("Enlarge it with `volinit volume resize`"))
    }

    fn refusal(&self, why: &str) -> Error {
        Error::new(Exit::Refused, format!("{} {why}", self.fs_device))
    }
}

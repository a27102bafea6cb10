//! Keeps a changed config from showing the service another directory than the one with its data.

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use super::place::{Place, Places};
use super::stamp::{Showing, Stamp, UnfinishedCopy};
use crate::disk::block::device::Device;
use crate::disk::content::listing;
use crate::disk::plan::Plan;
use crate::disk::plan::options::ExistingFiles;
use crate::disk::usage::table;
use crate::error::{Error, Exit, OrExit, Result};
use crate::suspicion;

/// A volume's directories, and the plan to show them.
pub(in crate::disk) struct Layout<'a> {
    /// The very top of the file system.
    top: OwnedFd,
    /// The btrfs subvolume that the plan takes for the top. Otherwise it is empty.
    subvolume: PathBuf,
    fs_device: &'a Device,
    places: &'a Places,
    plan: &'a Plan,
    stamp: Option<Stamp>,
}

impl<'a> Layout<'a> {
    pub(in crate::disk) fn read(
        top: OwnedFd,
        subvolume: PathBuf,
        fs_device: &'a Device,
        places: &'a Places,
        plan: &'a Plan,
    ) -> Self {
        let stamp = match Stamp::read(&top) {
            Ok(stamp) => stamp,
            Err(cause) => {
                suspicion::warn(
                    format!(
                        "the stamp on {fs_device} cannot be read, so a changed layout goes unnoticed: {cause}"
                    ),
                    "Check that the mount shows the service's data",
                );
                None
            }
        };
        Self {
            top,
            subvolume,
            fs_device,
            places,
            plan,
            stamp,
        }
    }

    /// Refuses a plan that would hide the service's data.
    pub(in crate::disk) fn check(&self) -> Result<()> {
        for place in self.places.all() {
            self.refuse_hiding_files(place)?;
        }
        if self.plan.new_layout {
            return Ok(());
        }
        let Some(stamp) = &self.stamp else {
            self.warn_of_new_subdir(self.places.main()?);
            return Ok(());
        };
        for place in self.places.all() {
            if let Some(earlier) = stamp.at(&place.configured) {
                self.compare(place, &earlier.shows)?;
            }
        }
        self.warn_of_dropped_binds(stamp);
        self.warn_of_swap(stamp, self.places.main()?);
        Ok(())
    }

    pub(in crate::disk) fn unfinished_copy(&self) -> Option<&UnfinishedCopy> {
        self.stamp.as_ref()?.copy.as_ref()
    }

    /// Whether volinit has shown this volume to a service.
    pub(in crate::disk) fn was_served(&self) -> bool {
        self.stamp
            .as_ref()
            .is_some_and(|stamp| !stamp.mounts.is_empty())
    }

    /// What the file system's top holds, or the planned subvolume's.
    pub(in crate::disk) fn names(&self) -> Vec<OsString> {
        let top = listing::open_below(&self.top, &self.subvolume);
        top.iter().flat_map(listing::names_in).take(2).collect()
    }

    pub(in crate::disk) fn has_files_for(&self, place: &Place) -> bool {
        self.holds_files(&self.directory_of(place))
    }

    /// Without this note, an unfinished copy could pass for data. So a failure is an error.
    pub(in crate::disk) fn note_copy(&mut self, state: UnfinishedCopy) -> Result<()> {
        let stamp = self.stamp.get_or_insert_with(Stamp::new);
        stamp.copy = Some(state);
        let written = stamp.clone().write(&self.top);
        written.or_exit(Exit::Disk, || format!("cannot stamp {}", self.fs_device))
    }

    /// A volume that cannot be stamped still holds its data, so a failure is only a warning.
    pub(in crate::disk) fn stamp(self) -> Result<()> {
        let main = &self.places.main()?.configured;
        let mut stamp = self.stamp.clone().unwrap_or_else(Stamp::new);
        stamp.copy = None;
        if self.plan.new_layout {
            stamp.mounts.retain(|mount| !self.is_dropped_bind(mount));
        }
        for place in self.places.all() {
            stamp.note(Showing {
                at: place.configured.clone(),
                shows: self.directory_of(place),
                bind_of: Some(main.clone()).filter(|main| *main != place.configured),
            });
        }
        if self.stamp.as_ref() != Some(&stamp)
            && let Err(cause) = stamp.write(&self.top)
        {
            log::warn!(
                "cannot stamp {} with its layout, so a changed config could go unnoticed: {cause}",
                self.fs_device
            );
        }
        Ok(())
    }

    fn compare(&self, place: &Place, earlier: &Path) -> Result<()> {
        let planned = self.directory_of(place);
        if planned == earlier || !self.holds_files(earlier) {
            return Ok(());
        }
        let change = format!(
            "{} showed /{} of {}, which holds files, and would now show /{}",
            place.configured.display(),
            earlier.display(),
            self.fs_device,
            planned.display()
        );
        if self.holds_files(&planned) {
            suspicion::warn(
                change,
                "If that is not meant, put subdir or bind back as it was",
            );
            return Ok(());
        }
        Err(Error::new(Exit::Refused, format!("{change}, which has none")).fix(
            "Put subdir or bind back as it was. To change it, stop the service and move the files \
             there first, or start empty with `volinit up --new-layout`",
        ))
    }

    pub(in crate::disk) fn warn_of_new_subdir(&self, main: &Place) {
        let planned = self.directory_of(main);
        if listing::open_below(&self.top, &planned).is_none() && self.holds_files(&self.subvolume) {
            suspicion::warn(
                format!(
                    "{} has files, but no /{}, so {} shows a new, empty directory",
                    self.fs_device,
                    planned.display(),
                    main.configured.display()
                ),
                "If those files are the service's, stop it and correct subdir",
            );
        }
    }

    fn warn_of_dropped_binds(&self, stamp: &Stamp) {
        for mount in &stamp.mounts {
            if self.is_dropped_bind(mount) && self.holds_files(&mount.shows) {
                suspicion::warn(
                    format!(
                        "{} showed /{} of {}, which holds files, but no bind says so now",
                        mount.at.display(),
                        mount.shows.display(),
                        self.fs_device
                    ),
                    "Put the bind back, or accept that with `volinit up --new-layout`",
                );
            }
        }
    }

    /// Another mount point is free, but one that the config gives to another volume suggests swapped tags.
    fn warn_of_swap(&self, stamp: &Stamp, main: &Place) {
        if stamp.at(&main.configured).is_some() {
            return;
        }
        let mut neighbours = self.plan.neighbours.iter();
        if let Some(earlier) = neighbours.find(|path| stamp.at(path).is_some()) {
            suspicion::warn(
                format!(
                    "{} goes on {}, but holds what {} showed, which is another volume's mount point",
                    self.fs_device,
                    main.configured.display(),
                    earlier.display()
                ),
                "If it is no copy that you mean to look at, stop the service and check the tags",
            );
        }
    }

    fn is_dropped_bind(&self, mount: &Showing) -> bool {
        let is_planned = self
            .places
            .all()
            .iter()
            .any(|place| place.configured == mount.at);
        mount.bind_of.is_some() && mount.bind_of == self.plan.mount && !is_planned
    }

    /// By default only a blank volume is refused for this, since an empty one has always been mounted.
    fn refuse_hiding_files(&self, place: &Place) -> Result<()> {
        if self.plan.existing_files != Some(ExistingFiles::Refuse)
            || table::visible_at(&place.target)?.is_some()
            || self.has_files_for(place)
        {
            return Ok(());
        }
        place.refuse_existing_file(&format!("{} has none", self.fs_device), self.plan)
    }

    fn directory_of(&self, place: &Place) -> PathBuf {
        match &place.subdir {
            Some(subdir) => self.subvolume.join(subdir.as_path()),
            None => self.subvolume.clone(),
        }
    }

    /// The directories that show at other mount points have their own contents.
    fn holds_files(&self, directory: &Path) -> bool {
        let mounts = self.stamp.iter().flat_map(|stamp| &stamp.mounts);
        let stamped: Vec<&Path> = mounts.map(|mount| mount.shows.as_path()).collect();
        listing::holds_files(&self.top, directory, &stamped)
    }
}

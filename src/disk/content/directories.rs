//! Opens the directories of a volume that are to be shown, and gives them their owner.

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{self, Mode};
use rustix::io::Errno;

use super::hand_over::{IdChange, Reach};
use super::listing::{self, DIRECTORY};
use super::ownership::Ownership;
use crate::disk::block::device::Device;
use crate::disk::mount::place::Place;
use crate::disk::mount::temp;
use crate::disk::plan::options::Subdir;
use crate::disk::usage::table;
use crate::error::{Error, Exit, OrExit, Result};
use crate::order::Order;

const NO_DIRECTORY: &str = "is a symlink or a file";
const NEW_DIRECTORY_MODE: Mode = Mode::from_raw_mode(0o755);

/// The top directory of a mounted volume.
pub(crate) struct Top<'a> {
    pub directory: OwnedFd,
    pub fs_device: &'a Device,
    pub is_read_only: bool,
}

pub(crate) fn open(path: &Path) -> Result<OwnedFd> {
    fs::open(path, DIRECTORY, Mode::empty())
        .or_exit(Exit::Disk, || format!("cannot open {}", path.display()))
}

impl Top<'_> {
    /// The directory of each place, in their order, with its owner set after `changes`. The first is the mount point.
    pub(crate) fn directories(
        &self,
        places: &[Place],
        ownership: &Ownership,
        changes: &[IdChange],
    ) -> Result<Vec<OwnedFd>> {
        // A bind's directory gets the owner only while it is empty, so outer ones go first. The
        // mount point's goes last, since --fs-group must reach every directory that is made.
        let mut order: Vec<_> = places.iter().enumerate().collect();
        order.order_by_key(|(index, place)| {
            (*index == 0, place.subdir.as_ref().map(Subdir::as_path))
        });
        let mut spared = Vec::new();
        for place in places
            .iter()
            .skip(1)
            .filter(|place| is_spared(place, places))
        {
            spared.extend(listing::open_below(&self.directory, place.directory()));
        }
        let mut binds = Vec::new();
        for (index, place) in order {
            let directory = self.descend(place.subdir.as_ref())?;
            if index == 0 && !changes.is_empty() {
                let reach = Reach {
                    binds: &binds,
                    spared: &spared,
                };
                hand_over(changes, &directory, &reach).or_exit(Exit::Disk, || {
                    format!("cannot change the owner of the files on {}", self.fs_device)
                })?;
            }
            let applied = if index == 0 || is_empty(&directory) {
                ownership.apply(&directory, &spared)
            } else if is_spared(place, places) {
                Ok(())
            } else {
                ownership.only_fs_group().apply(&directory, &spared)
            };
            applied.or_exit(Exit::Disk, || {
                format!(
                    "cannot set the owner or mode of {} on {}",
                    place.target.display(),
                    self.fs_device
                )
            })?;
            if !is_spared(place, places) {
                binds.push(directory);
            }
        }
        let in_order = places
            .iter()
            .map(|place| self.descend(place.subdir.as_ref()));
        in_order.collect()
    }

    /// Opens a directory of the volume, making it if need be. Whoever wrote the volume chose its
    /// symlinks, so none is followed.
    pub(in crate::disk) fn descend(&self, subdir: Option<&Subdir>) -> Result<OwnedFd> {
        let fs_device = self.fs_device;
        let path = subdir.map(Subdir::as_path).unwrap_or(Path::new(""));
        let mut directory = self
            .directory
            .try_clone()
            .or_exit(Exit::Disk, || format!("cannot open the top of {fs_device}"))?;
        for name in path {
            directory = match self.open_or_make(&directory, name) {
                Err(Errno::NOTDIR | Errno::LOOP) => {
                    return Err(refusal(name, path, fs_device, NO_DIRECTORY));
                }
                opened => opened.or_exit(Exit::Disk, || {
                    format!("cannot open the directory {path:?} on {fs_device}")
                })?,
            };
            if table::mount_id(&directory) != table::mount_id(&self.directory) {
                return Err(refusal(
                    name,
                    path,
                    fs_device,
                    "has something else mounted on it",
                ));
            }
        }
        Ok(directory)
    }

    pub(super) fn open_or_make(&self, parent: &OwnedFd, name: &OsStr) -> Result<OwnedFd, Errno> {
        match fs::openat(parent, name, DIRECTORY, Mode::empty()) {
            Err(Errno::NOENT) if !self.is_read_only => {}
            opened => return opened,
        }
        fs::mkdirat(parent, name, NEW_DIRECTORY_MODE)?;
        fs::openat(parent, name, DIRECTORY, Mode::empty())
    }
}

/// Whether no place shows this one's directory for writing.
fn is_spared(place: &Place, places: &[Place]) -> bool {
    let mut alike = places
        .iter()
        .filter(|other| other.directory() == place.directory());
    alike.all(|other| other.read_only)
}

/// The first change may be one that a killed run has begun.
fn hand_over(changes: &[IdChange], top: &OwnedFd, reach: &Reach<'_>) -> std::io::Result<()> {
    for change in changes {
        if IdChange::unfinished(top).is_none() {
            log::info!(
                "giving the files of {}:{} to {}:{}",
                change.from_user,
                change.from_group,
                change.user,
                change.group
            );
            change.begin(top)?;
        }
        change.carry_out(top, reach)?;
    }
    Ok(())
}

/// Foresees the refusal of [`Top::descend`], without making anything.
pub(crate) fn refuse_symlink(top: &OwnedFd, path: &Path, fs_device: &Device) -> Result<()> {
    for step in path.ancestors() {
        if let (Some(parent), Some(name)) = (step.parent(), step.file_name())
            && let Some(parent) = listing::open_below(top, parent)
            && let Err(Errno::NOTDIR | Errno::LOOP) =
                fs::openat(parent, name, DIRECTORY, Mode::empty())
        {
            return Err(refusal(name, path, fs_device, NO_DIRECTORY));
        }
    }
    Ok(())
}

fn refusal(name: &OsStr, path: &Path, fs_device: &Device, why: &str) -> Error {
    Error::new(
        Exit::Refused,
        format!("{name:?}, in {path:?} on {fs_device}, {why}"),
    )
    .fix("Name a real directory of the volume")
}

fn is_empty(directory: &OwnedFd) -> bool {
    std::fs::read_dir(temp::path_of(directory)).is_ok_and(|mut entries| entries.next().is_none())
}

//! Gives a volume's files the SELinux label of the directory that they cover, if they have none.
//! A confined service is denied every file without one.

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{XattrFlags, getxattr, lgetxattr, removexattr, setxattr};
use rustix::io::Errno;

use super::alter::Alterer;
use super::directories::Top;
use super::listing;
use crate::disk::mount::place::Place;
use crate::disk::mount::{selinux, temp};
use crate::disk::plan::mount_options::MountOptions;
use crate::order::Order;

pub(super) const LABEL: &str = "security.selinux";
const MAX_LABEL_BYTES: usize = 4096;
/// What policies call the type of a file that has no label. Files that are made beside it store that.
const NO_TYPE: [&[u8]; 2] = [b"unlabeled_t", b"file_t"];
/// So many of the nearest files stand for all, so that a boot does not walk a large volume.
const SAMPLE: usize = 128;
/// The nearest may all be directories, so two names of each directory are also followed, this far down.
const SAMPLE_DEPTH: usize = 6;
/// Is on a directory while the files below it are being labelled, since a sample can miss what a killed walk left.
const UNFINISHED: &str = "trusted.volinit.labelling";

pub(in crate::disk) struct Labeller<'a> {
    pub top: &'a Top<'a>,
    /// All of the volume's, mounted or not.
    pub places: &'a [Place],
    pub options: &'a MountOptions,
    /// Where SELinux is off, files are not worth a walk.
    pub is_on: bool,
    /// Whether the volume has never shown at this place.
    pub is_new: &'a dyn Fn(&Place) -> bool,
}

impl Labeller<'_> {
    /// `places` must still be bare. The service may not be confined, so a failure is only a warning.
    pub(in crate::disk) fn label(&self, mut places: Vec<(&Place, &OwnedFd)>) {
        if self.has_option("context=") || self.has_option("defcontext=") {
            return;
        }
        // An inner directory goes first, or it would get the label of the outer one.
        places.order_by_key(|(place, _)| place.directory());
        let mut labelled = Vec::new();
        for (place, directory) in places.into_iter().rev() {
            // A mount point that was made before a policy was loaded has no label, and counts as its parent.
            let Some(covered) = place.target.ancestors().find_map(label_at) else {
                continue;
            };
            match self.label_place(place, directory, &covered) {
                Ok(()) => labelled.push((place, covered)),
                Err(cause) => log::warn!(
                    "cannot give the files at {} an SELinux label: {cause}. If the service is confined, mount with defcontext=",
                    place.target.display()
                ),
            }
        }
        for (place, label) in labelled {
            self.label_the_way_to(place, &label);
        }
    }

    fn has_option(&self, name: &str) -> bool {
        selinux::has_option(self.options, name)
    }

    fn label_place(&self, place: &Place, directory: &OwnedFd, covered: &[u8]) -> io::Result<()> {
        let own = label_at(&temp::path_of(directory).join("."));
        // A directory that was just made has inherited the label of whatever lies above it.
        let is_unused = (self.is_new)(place)
            && !self.top.is_read_only
            && !self.has_option("rootcontext=")
            && listing::first_file(directory, &|_| false).is_none();
        let label = match &own {
            Some(own) if !is_unused => own,
            _ => covered,
        };
        let is_unfinished =
            || getxattr(temp::path_of(directory), UNFINISHED, &mut [0; 1][..]).is_ok();
        if self.is_on && (own.is_none() || is_unfinished() || has_unlabelled_file(directory)) {
            let alterer = Alterer::on_volume_of(directory)?;
            // A volume that has no room for the note may still have some for labels.
            let _ = alterer.alter(directory, &note_unfinished);
            if !is_unused {
                log::info!(
                    "giving the unlabelled files at {} the SELinux label {}",
                    place.target.display(),
                    String::from_utf8_lossy(label).trim_end_matches('\0')
                );
            }
            let change = |file: &OwnedFd| fill_in(file, label);
            alterer.alter_below(directory, &[], &change)?;
            alterer.alter(directory, &change)?;
            alterer.alter(directory, &note_finished)?;
        }
        if is_unused {
            set(directory, label)?;
        }
        Ok(())
    }

    /// Labels the directories above it that no place shows, for what is made in them later to inherit.
    fn label_the_way_to(&self, place: &Place, label: &[u8]) {
        for path in place.directory().ancestors().skip(1) {
            let shows = |other: &Place| path.starts_with(other.directory());
            if !self.places.iter().any(shows)
                && let Some(directory) = listing::open_below(&self.top.directory, path)
                && let Err(cause) = fill_in(&directory, label)
            {
                log::debug!("cannot label {path:?} on {}: {cause}", self.top.fs_device);
            }
        }
    }
}

fn has_unlabelled_file(directory: &OwnedFd) -> bool {
    let (top, mut seen) = (temp::path_of(directory), 0);
    let found = listing::search(directory, &|_| false, &mut |path, _| {
        seen += 1;
        seen > SAMPLE || label_at(&top.join(path)).is_none()
    });
    (found.is_some() && seen <= SAMPLE) || has_unlabelled_file_within(directory, SAMPLE_DEPTH)
}

fn has_unlabelled_file_within(directory: &OwnedFd, depth: usize) -> bool {
    depth > 0
        && listing::names_in(directory).take(2).any(|name| {
            label_at(&temp::path_of(directory).join(&name)).is_none()
                || listing::open_below(directory, name.as_ref())
                    .is_some_and(|inner| has_unlabelled_file_within(&inner, depth - 1))
        })
}

fn note_unfinished(directory: &OwnedFd) -> rustix::io::Result<()> {
    setxattr(
        temp::path_of(directory),
        UNFINISHED,
        b"1",
        XattrFlags::empty(),
    )
}

fn note_finished(directory: &OwnedFd) -> rustix::io::Result<()> {
    match removexattr(temp::path_of(directory), UNFINISHED) {
        Err(Errno::NODATA) => Ok(()),
        outcome => outcome,
    }
}

/// It follows no symlink at the end of `path`.
fn label_at(path: &Path) -> Option<Vec<u8>> {
    let mut room = [0; MAX_LABEL_BYTES];
    let length = lgetxattr(path, LABEL, &mut room[..]).ok()?;
    let label = &room[..length];
    has_type(label).then(|| label.to_vec())
}

/// A label is `USER:ROLE:TYPE`, and perhaps a level and a final zero. The kernel has a word of its own
/// for a file without one, until a policy is loaded.
fn has_type(label: &[u8]) -> bool {
    let mut fields = label.split(|byte| matches!(byte, b':' | 0));
    fields.nth(2).is_some_and(|kind| !NO_TYPE.contains(&kind))
}

/// A pinned file takes attributes only by its path, which leads to the file itself even if that is a symlink.
fn fill_in(file: &OwnedFd, label: &[u8]) -> rustix::io::Result<()> {
    let mut room = [0; MAX_LABEL_BYTES];
    match getxattr(temp::path_of(file), LABEL, &mut room[..]) {
        Ok(length) if has_type(&room[..length]) => Ok(()),
        _ => set(file, label),
    }
}

fn set(file: &OwnedFd, label: &[u8]) -> rustix::io::Result<()> {
    setxattr(temp::path_of(file), LABEL, label, XattrFlags::empty())
}

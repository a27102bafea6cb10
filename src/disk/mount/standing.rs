//! How each mount point stands on this machine. These are facts; `guards` judges them.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Mode, openat};
use rustix::mount::{OpenTreeFlags, open_tree};

use super::health::{Ailment, has_lost_its_disk};
use super::options;
use super::place::{Place, Places};
use crate::disk::content::{directories, listing};
use crate::disk::plan::{Plan, Site};
use crate::disk::stack::Stack;
use crate::disk::usage::mountinfo::MountEntry;
use crate::disk::usage::table;
use crate::disk::usage::users::{self, Hidden};
use crate::error::{Error, Exit, Result};
use crate::files;

/// What `useradd` and packages leave in a new directory, wherever /etc/skel has since changed.
const SKELETON: [&str; 8] = [
    ".bash_logout",
    ".bash_profile",
    ".bashrc",
    ".profile",
    ".zshrc",
    ".cloud-locale-test.skip",
    ".keep",
    ".gitkeep",
];

/// One of a plan's places, as it was found.
#[derive(Clone)]
pub(crate) struct MountPoint {
    pub place: Place,
    pub standing: Standing,
}

#[derive(Clone)]
pub(crate) enum Standing {
    Bare(Bare),
    /// Something is mounted there, and the volume's disk is not at hand to compare.
    Occupied,
    /// Something other than what is planned is mounted there, or a mount whose disk is gone.
    Taken(Error),
    Planned(Box<Planned>),
}

/// A directory with nothing mounted on it. It need not exist.
#[derive(Clone)]
pub(crate) struct Bare {
    /// The processes that a mount would cut off.
    pub users: Vec<String>,
    pub covered: Vec<Covered>,
    pub is_empty: bool,
    /// One that a mount would hide, and that is no skeleton file.
    pub file: Option<PathBuf>,
}

/// A mount below a bare mount point.
#[derive(Clone)]
pub(crate) struct Covered {
    pub source: PathBuf,
    pub target: PathBuf,
    pub is_disk: bool,
    pub is_empty: bool,
}

/// A mount of the planned device, by an earlier run or a person.
#[derive(Clone)]
pub(crate) struct Planned {
    pub entry: MountEntry,
    /// Why it cannot serve.
    pub fault: Option<Error>,
    pub hidden: Hidden,
    /// How it differs from the plan in ways that only a new mount changes.
    pub differences: Vec<Error>,
}

impl MountPoint {
    /// The mount point, and then the binds. `earlier` spares a second look at mounts that were as planned.
    pub(crate) fn all(
        stack: Option<&Stack>,
        plan: &Plan,
        site: Site<'_>,
        mut earlier: Vec<Self>,
    ) -> Result<Vec<Self>> {
        earlier.retain(|known| matches!(known.standing, Standing::Planned(_)));
        let mut all = Vec::new();
        for place in Places::of(plan, site.root)?.into_all() {
            let known = earlier
                .iter()
                .position(|known| known.place.target == place.target);
            all.push(match known {
                Some(index) => earlier.swap_remove(index),
                None => Self {
                    standing: Standing::of(&place, stack, plan, site)?,
                    place,
                },
            });
        }
        Ok(all)
    }

    pub(crate) fn bare(&self) -> Option<&Bare> {
        match &self.standing {
            Standing::Bare(bare) => Some(bare),
            _ => None,
        }
    }
}

impl Standing {
    fn of(place: &Place, stack: Option<&Stack>, plan: &Plan, site: Site<'_>) -> Result<Self> {
        if let Some(bare) = Bare::at(&place.target, site)? {
            return Ok(Self::Bare(bare));
        }
        if table::visible_at(&place.target)?.is_some_and(|entry| has_lost_its_disk(&entry)) {
            return Ok(Self::Taken(Ailment::DiskGone.at(&place.target)));
        }
        let Some(Stack { top, .. }) = stack else {
            return Ok(Self::Occupied);
        };
        let entry = match place.mounted(Some(top)) {
            Ok(Some(entry)) => entry,
            Ok(None) => return Ok(Self::Occupied),
            Err(taken) if taken.exit == Exit::Refused => return Ok(Self::Taken(taken)),
            Err(error) => return Err(error),
        };
        Ok(Self::Planned(Box::new(Planned {
            fault: place.fault(&entry),
            hidden: users::hidden_under(&place.target),
            differences: options::differences(&entry, top, plan),
            entry,
        })))
    }
}

impl Bare {
    /// `None` if something is mounted on `target`.
    pub(crate) fn at(target: &Path, site: Site<'_>) -> Result<Option<Self>> {
        if table::visible_at(target)?.is_some() {
            return Ok(None);
        }
        let mut bare = Self {
            users: users::under(target),
            covered: covered_by(target)?,
            is_empty: true,
            file: None,
        };
        if target.exists() {
            let directory = directories::open(target)?;
            bare.is_empty = listing::is_empty(&directory);
            bare.file = first_file(&directory, site);
        }
        Ok(Some(bare))
    }
}

/// Whether a mount on `target` hides files. A kernel before 5.2 cannot tell.
pub(crate) fn hides_files(target: &Path, site: Site<'_>) -> bool {
    let beneath = || {
        // A clone of the parent's mount has none of the mounts below it.
        let clone = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
        let parent = open_tree(CWD, target.parent()?, clone).ok()?;
        let name = target.file_name()?;
        let directory = openat(&parent, name, listing::DIRECTORY, Mode::empty()).ok()?;
        first_file(&directory, site)
    };
    beneath().is_some()
}

fn first_file(directory: &OwnedFd, site: Site<'_>) -> Option<PathBuf> {
    let skeleton = files::under(site.root, Path::new("/etc/skel"));
    listing::first_file(directory, &|path| is_skeleton(path, &skeleton))
}

fn is_skeleton(path: &Path, skeleton: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    SKELETON.contains(&&*name) || skeleton.join(path).is_file()
}

fn covered_by(target: &Path) -> Result<Vec<Covered>> {
    let covered = table::mounts_below(target)?
        .into_iter()
        .map(|inner| Covered {
            is_disk: inner.block_number().is_some(),
            // Only memory is looked into, since a server may never answer.
            is_empty: inner.fs == "tmpfs"
                && directories::open(&inner.target).is_ok_and(|top| listing::is_empty(&top)),
            source: inner.source,
            target: inner.target,
        });
    Ok(covered.collect())
}

//! The mounts that services rely on: `up` has made them, and `down` has not taken them away.
//!
//! `watch` goes by these notes and not by the config, so that an edit never stops a service.

use std::path::{Path, PathBuf};

use rustix::fs::Dev;
use serde::{Deserialize, Serialize};

use super::health::{Ailment, Space};
use super::place::{Places, resolve_as_booted};
use crate::disk::plan::{Plan, Site};
use crate::disk::usage::mountinfo::MountEntry;
use crate::disk::usage::table;
use crate::error::Result;
use crate::files::{self, RUN_DIR};
use crate::note::Note;
use crate::text::fingerprint;

const DIRECTORY: &str = "watched";

/// One volume's mounts.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Watched {
    /// Its name in the config.
    pub name: Option<String>,
    /// As the config has it.
    pub mount: Option<PathBuf>,
    pub etcd_cluster: Option<String>,
    /// The key of its selector, which names the lock of `up` and `down`.
    pub selector: String,
    pub paths: Vec<WatchedPath>,
}

/// One mount point or bind.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct WatchedPath {
    /// As the booted system has it.
    pub path: PathBuf,
    is_read_only: bool,
    /// Either tells that the file system is still the same: btrfs gets a new number with each mount,
    /// and ext4 a new ID with its UUID.
    device: Option<Dev>,
    file_system: Option<u64>,
}

impl WatchedPath {
    /// For a plan that is mounted.
    pub(crate) fn all_of(plan: &Plan, site: Site<'_>) -> Result<Vec<Self>> {
        let places = Places::of(plan, site.root)?.into_all().into_iter();
        Ok(Vec::from_iter(places.map(|place| {
            Self {
                path: resolve_as_booted(site.root, &place.configured),
                is_read_only: place.read_only,
                device: table::visible_at(&place.target)
                    .ok()
                    .flatten()
                    .map(|entry| entry.device),
                file_system: file_system_at(&place.target),
            }
        })))
    }

    fn trouble(&self) -> Result<Option<Trouble>> {
        let entry = table::visible_at(&self.path)?.filter(|entry| self.is_shown_by(entry));
        let ailment = match &entry {
            Some(entry) => Ailment::of(entry, self.is_read_only),
            None => Some(Ailment::Unmounted),
        };
        Ok(ailment.map(|ailment| Trouble {
            ailment,
            path: self.path.clone(),
            device: entry.map(|entry| entry.device),
        }))
    }

    fn is_shown_by(&self, entry: &MountEntry) -> bool {
        entry.kind().is_some()
            && (self.device == Some(entry.device) || self.file_system == file_system_at(&self.path))
    }
}

fn file_system_at(directory: &Path) -> Option<u64> {
    Some(rustix::fs::statvfs(directory).ok()?.f_fsid)
}

/// An ailing mount.
pub(crate) struct Trouble {
    pub ailment: Ailment,
    pub path: PathBuf,
    /// As the mount table has it.
    pub device: Option<Dev>,
}

impl Watched {
    pub(crate) fn all() -> Vec<Self> {
        let directory = Path::new(RUN_DIR).join(DIRECTORY);
        let mut names = files::names_in(&directory).unwrap_or_default();
        names.retain(|name| !name.starts_with('.'));
        let notes = names.iter().map(|name| Note::named(directory.join(name)));
        notes.filter_map(|note| note.read()).collect()
    }

    pub(crate) fn begin(&self) {
        self.note().write(self);
    }

    /// For mounts that were made again, perhaps from a mapping with another number.
    pub(super) fn resume(mut self) {
        for one in &mut self.paths {
            if let Ok(Some(entry)) = table::visible_at(&one.path) {
                one.device = Some(entry.device);
            }
        }
        self.begin();
    }

    pub(crate) fn end(&self) {
        self.note().clear();
    }

    /// False once `up` or `down` has changed its mounts.
    pub(crate) fn is_current(&self) -> bool {
        self.note().read().as_ref() == Some(self)
    }

    /// The worst that has befallen any of its mounts.
    pub(crate) fn trouble(&self) -> Result<Option<Trouble>> {
        let mut troubles = Vec::new();
        for path in &self.paths {
            troubles.extend(path.trouble()?);
        }
        Ok(troubles.into_iter().rev().max_by_key(|one| one.ailment))
    }

    pub(crate) fn space(&self) -> Option<Space> {
        Space::at(&self.paths.first()?.path)
    }

    /// Not by its name, which a table may change, or share with one of another config.
    fn note(&self) -> Note<Self> {
        let mount = self.mount.as_deref().map(Path::to_string_lossy);
        let key = fingerprint(&[
            mount.as_deref().unwrap_or(&self.selector),
            self.etcd_cluster.as_deref().unwrap_or_default(),
        ]);
        Note::named(Path::new(DIRECTORY).join(key))
    }
}

/// Stops watching `paths`, which are about to be unmounted. Returns the notes as they were.
pub(super) fn release(paths: &[&Path]) -> Vec<Watched> {
    let mut changed = Vec::new();
    for before in Watched::all() {
        let mut after = before.clone();
        after.paths.retain(|one| !paths.contains(&&*one.path));
        if after == before {
            continue;
        }
        if after.paths.is_empty() {
            after.end();
        } else {
            after.begin();
        }
        changed.push(before);
    }
    changed
}

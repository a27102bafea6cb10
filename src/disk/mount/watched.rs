//! The mounts that services rely on: `up` has made them, and `down` has not taken them away.
//!
//! `watch` goes by these notes and not by the config, so that an edit never stops a service.

use std::path::{Path, PathBuf};

use rustix::fs::Dev;
use serde::{Deserialize, Serialize};

use super::health::{Ailment, Space};
use super::place::{Places, resolve_as_booted};
use crate::disk::plan::{Plan, Site};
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
    /// Each as the booted system has it, and whether it is meant to be read-only.
    pub paths: Vec<(PathBuf, bool)>,
}

/// An ailing mount.
pub(crate) struct Trouble {
    pub ailment: Ailment,
    pub path: PathBuf,
    /// As the mount table has it.
    pub device: Option<Dev>,
}

impl Watched {
    pub(crate) fn paths_of(plan: &Plan, site: Site<'_>) -> Result<Vec<(PathBuf, bool)>> {
        let places = Places::of(plan, site.root)?.into_all().into_iter();
        Ok(Vec::from_iter(places.map(|place| {
            (
                resolve_as_booted(site.root, &place.configured),
                place.read_only,
            )
        })))
    }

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

    pub(crate) fn end(&self) {
        self.note().clear();
    }

    /// False once `up` or `down` has changed its mounts.
    pub(crate) fn is_current(&self) -> bool {
        self.note().read().as_ref() == Some(self)
    }

    /// The worst that has befallen any of its mounts.
    pub(crate) fn trouble(&self) -> Result<Option<Trouble>> {
        let mut worst: Option<Trouble> = None;
        for (path, is_read_only) in &self.paths {
            let entry = table::visible_at(path)?;
            let ailment = match &entry {
                Some(entry) => Ailment::of(entry, *is_read_only),
                None => Some(Ailment::Unmounted),
            };
            if let Some(ailment) = ailment
                && worst.as_ref().is_none_or(|worst| ailment > worst.ailment)
            {
                worst = Some(Trouble {
                    ailment,
                    path: path.clone(),
                    device: entry.map(|entry| entry.device),
                });
            }
        }
        Ok(worst)
    }

    pub(crate) fn space(&self) -> Option<Space> {
        Space::at(&self.paths.first()?.0)
    }

    /// A named volume stays the same one when its mount point is edited.
    fn note(&self) -> Note<Self> {
        let mount = self.mount.clone().unwrap_or_default();
        let key = fingerprint(&[
            self.name.as_deref().unwrap_or(&mount.to_string_lossy()),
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
        after.paths.retain(|(path, _)| !paths.contains(&&**path));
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

//! The config's other volumes. Each volume has a unit of its own, so a run must know of those that it was not given.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{AddressSettings, Selector, VolumeSpec};
use crate::cloud::LATEST;
use crate::disk::ExistingFiles;

/// One `[volume.NAME]`, as it is written.
#[derive(Debug, PartialEq, Eq)]
pub struct Neighbour {
    pub name: String,
    /// The file that has the table.
    pub file: String,
    pub selector: Selector,
    pub mount: Option<PathBuf>,
    /// The mount point, and the directory of each bind.
    pub paths: Vec<PathBuf>,
    /// Whether the files in its bare mount points are declared to be no data.
    pub hides_files: bool,
    pub restores_latest: bool,
    pub addresses: AddressSettings,
    before: Vec<String>,
    /// Whether the others' data does not depend on which volume this is, or on its moment.
    stands_alone: bool,
}

impl Neighbour {
    pub(super) fn new(name: &str, file: &str, spec: VolumeSpec) -> Self {
        Self {
            name: name.to_owned(),
            file: file.to_owned(),
            paths: spec.mount_points().cloned().collect(),
            hides_files: spec.disk.existing_files == ExistingFiles::Hide,
            restores_latest: spec.options.from_snapshot.as_deref() == Some(LATEST),
            stands_alone: spec.selector.takes_any() || spec.optional || spec.disk.is_read_only(),
            mount: spec.disk.mount,
            selector: spec.selector,
            addresses: spec.addresses,
            before: spec.before,
        }
    }

    /// The file's name without its directory, which differs in an initramfs.
    pub fn file_name(&self) -> String {
        let name = Path::new(&self.file).file_name().unwrap_or_default();
        name.to_string_lossy().into_owned()
    }

    /// Whether it could belong to the same service as a volume that comes `before` these units.
    pub fn may_serve_with(&self, before: &[String]) -> bool {
        self.before.is_empty()
            || before.is_empty()
            || self.before.iter().any(|unit| before.contains(unit))
    }

    pub fn is_companion_of(&self, other: &Self) -> bool {
        self.file == other.file
            && self.name != other.name
            && !self.stands_alone
            && !other.stands_alone
            && self.may_serve_with(&other.before)
    }
}

/// Tells a named spec of all the config's `tables`.
pub(super) fn introduce(spec: &mut VolumeSpec, tables: &[Arc<Neighbour>]) {
    for table in tables {
        // With another `--mount`, a flag makes a look at the volume out of its table.
        if Some(&table.name) == spec.name.as_ref() && table.mount == spec.disk.mount {
            spec.table = Some(table.clone());
        } else {
            spec.neighbours.push(table.clone());
        }
    }
    for other in &spec.neighbours {
        if let Some(own) = &spec.table
            && own.is_companion_of(other)
        {
            spec.companions.push(other.clone());
        }
    }
}

//! The facts that the guards judge. They grow as a run goes on: the machine's, the volume's, then its files'.
//!
//! The paths of a [`Showing`] are resolved here, as the booted system meets them.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::testimony::Testimony;
use crate::cloud::Volume;
use crate::config::VolumeSpec;
use crate::disk::copy::{Ground, Originals};
use crate::disk::{Audience, Bare, Ids, MountPoint, Owners, Ownership, Place, Plan};
use crate::error::Error;
use crate::state::showing::Showing;
use crate::state::tenancy::Tenant;

/// One volume, on this machine, by one plan.
pub(crate) struct Scene<'a> {
    pub spec: &'a VolumeSpec,
    pub plan: Plan,
    pub ownership: Ownership,
    pub(super) machine: Machine,
    pub(super) instance: String,
    /// `None` until it is known, and for one that is yet to be created.
    pub(super) volume: Option<Volume>,
    /// The table for which another run has mounted the volume.
    pub(super) tenant: Option<Tenant>,
    pub(super) rejected_option: Option<RejectedOption>,
    /// `None` while the volume cannot be looked at.
    pub(super) content: Option<Content>,
    /// What the companions have said so far.
    pub(super) companions: Vec<Arc<Testimony>>,
    /// The changes to this volume's paths, or to a companion's, that only the other one's stamp knows of.
    pub(super) forgotten: Vec<(Arc<Testimony>, Change)>,
}

/// What holds whichever volume comes.
#[derive(Clone, Default)]
pub(super) struct Machine {
    pub mount_points: Vec<MountPoint>,
    /// Why they could not be looked at.
    pub fault: Option<Error>,
    /// Set while a volume that this one goes inside is not mounted, so that its directories will change.
    pub awaits_outer: bool,
    /// The bare mount points that not every process would see.
    pub audiences: Vec<(PathBuf, Audience)>,
    pub fstab_lines: Vec<Error>,
    /// The state directory, and the mount point that it lies under.
    pub hidden_state_dir: Option<(PathBuf, PathBuf)>,
    /// The paths of the config's other tables.
    pub neighbours: Arc<[PathBuf]>,
    /// The paths of this plan, and the mounts above them.
    pub own_paths: Vec<PathBuf>,
}

/// A mount option that the kernel does not take.
pub(super) struct RejectedOption {
    pub error: Error,
    /// Whether the volume may hold another kind of file system, which takes it.
    pub may_suit: bool,
}

/// What a volume holds, and what is remembered of its paths. A blank one has only some of this.
#[derive(Default)]
pub(super) struct Content {
    pub own: Arc<Testimony>,
    /// The entries of this node's records that have to do with these paths.
    pub recorded: Vec<Recorded>,
    /// Whether a service of this config relies on the mount, which is no mere look.
    pub is_for_service: bool,
    /// Whether this data has shown at this mount point before.
    pub is_known_here: bool,
    pub stamp_fault: Option<String>,
    /// Why a directory of the plan cannot be shown.
    pub directory_fault: Option<Error>,
    /// For each mount point, whether the volume has files to show there.
    pub has_files: Vec<bool>,
    /// Whether it has files that no mount point would show.
    pub has_other_files: bool,
    /// Whether any mount of it is remembered, by the stamp or a record.
    pub has_past: bool,
    pub changes: Vec<Change>,
    pub copy: CopyFacts,
    pub owner: OwnerFacts,
    /// Set if the selector has sets, and the volume is about to be formatted.
    pub backups: Option<Error>,
    /// Set if another volume nearly matches, and this one is about to be formatted.
    pub near_match: Option<Error>,
}

/// One entry of a record.
pub(super) struct Recorded {
    pub file: PathBuf,
    pub showing: Showing,
    pub is_of_selector: bool,
    pub is_tentative: bool,
}

/// A path that would no longer show the directory of this volume that it did.
pub(super) struct Change {
    /// Which of the remembered entries has it.
    pub entry: usize,
    pub at: PathBuf,
    pub showed: PathBuf,
    /// `None` if the volume would not show there at all.
    pub would_show: Option<PathBuf>,
    /// Whether the service would miss any files.
    pub loses_files: bool,
}

#[derive(Default)]
pub(super) struct CopyFacts {
    pub ground: Ground,
    /// Whether the stamp's copy is of this machine's files. `None` if it does not say.
    pub is_from_here: Option<bool>,
    /// For a copy that names no machine: whether the files here could be its originals.
    pub could_be_from_here: bool,
    /// Each copied path whose files have changed since and would be hidden, and how they stand now.
    pub changed: Vec<(PathBuf, Originals)>,
    /// Why the copy that is to be made cannot be.
    pub obstacle: Option<Error>,
    pub of_companions: Vec<CompanionSource>,
}

/// The directory at a companion's path, whose files belong with those to copy.
pub(super) struct CompanionSource {
    pub path: PathBuf,
    pub has_files: bool,
    pub users: Vec<String>,
}

#[derive(Default)]
pub(super) struct OwnerFacts {
    /// What the ledger says of the mount point's directory.
    pub noted: Option<Ids>,
    /// Whether a service has had this data at this mount point before.
    pub was_served: bool,
    /// `None` where there is nothing to ask.
    pub found: Option<Owners>,
    /// Whether a change of owner would make a program set-ID root.
    pub would_empower: bool,
}

impl Machine {
    /// Whether some volume is going to show at `path`.
    pub(super) fn serves(&self, path: &Path) -> bool {
        is_among(path, &self.own_paths) || is_among(path, &self.neighbours)
    }
}

impl<'a> Scene<'a> {
    pub(super) fn of(spec: &'a VolumeSpec, machine: Machine) -> Self {
        Self {
            spec,
            plan: spec.disk.clone(),
            ownership: Ownership::default(),
            machine,
            instance: String::new(),
            volume: None,
            tenant: None,
            rejected_option: None,
            content: None,
            companions: Vec::new(),
            forgotten: Vec::new(),
        }
    }

    /// Each mount point with nothing on it, and its place in the plan.
    pub(super) fn bare(&self) -> impl Iterator<Item = (usize, &Place, &Bare)> {
        let all = self.machine.mount_points.iter().enumerate();
        all.filter_map(|(index, point)| Some((index, &point.place, point.bare()?)))
    }

    /// The bare mount points that a copy would take files from.
    pub(crate) fn sources(&self) -> Vec<&Place> {
        let with_files = self.bare().filter(|(_, _, bare)| !bare.is_empty);
        let sources = with_files.filter(|_| self.plan.copies_files());
        sources.map(|(_, place, _)| place).collect()
    }

    pub(crate) fn is_mounted(&self) -> bool {
        let main = self.machine.mount_points.first();
        main.is_some_and(|main| main.bare().is_none())
    }

    pub(super) fn volume_name(&self) -> &str {
        match &self.volume {
            Some(volume) => volume.id.as_str(),
            None => "the new volume",
        }
    }
}

/// Whether `inner` is `outer` or lies below it. Both are resolved, so their bytes can be compared.
pub(super) fn is_within(inner: &Path, outer: &Path) -> bool {
    let rest = inner
        .as_os_str()
        .as_bytes()
        .strip_prefix(outer.as_os_str().as_bytes());
    matches!(rest, Some([] | [b'/', ..]))
}

pub(super) fn is_among(path: &Path, paths: &[PathBuf]) -> bool {
    paths
        .iter()
        .any(|other| other.as_os_str() == path.as_os_str())
}

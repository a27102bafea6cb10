//! One entry of the ledger: which data showed at which paths. The record and the stamp both store it.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::disk::Ids;
use crate::identity::VolumeId;

/// How many of the lineages and volumes before it an entry remembers.
const MOST_REPLACED: usize = 6;

/// What one volume showed at one mount point, and at its binds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Showing {
    /// The file system's UUID.
    pub lineage: String,
    /// A stamp of version 1 does not say.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub volume: Option<VolumeId>,
    /// Each path as the config has it, and its directory from the top of the file system. The first
    /// is the mount point.
    pub paths: Vec<(PathBuf, PathBuf)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<Ids>,
    pub role: Role,
    /// It rises each time that another lineage or volume takes these paths over.
    #[serde(skip_serializing_if = "is_zero")]
    pub generation: u32,
    /// The lineages and volumes, each with its generation, whose place this one has rightly taken. A witness that
    /// still names one of them was only away at the time.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub replaces: Vec<(String, u32)>,
    /// Set until the volume has been up together with all of its companions.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arrival: Option<Arrival>,
}

/// What a mount was for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    /// An earlier release noted it.
    #[default]
    Unknown,
    /// No service is known to rely on it: flags asked for it, or it shows a copy beside its original.
    Look,
    /// The table of this name, in the file of that name.
    Table(String, String),
}

/// How a volume came to take its place, where its companions must know.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Arrival {
    /// It had no stamp, and is none of the others.
    New,
    Created,
    Erased,
    /// From a snapshot or another volume. As far as the cloud says: the set, and the moment in
    /// milliseconds since 1970.
    Restored(Option<String>, Option<u64>),
}

impl Role {
    pub fn is_table(&self, name: &str) -> bool {
        matches!(self, Self::Table(own, _) if own == name)
    }
}

fn is_zero(number: &u32) -> bool {
    *number == 0
}

impl Showing {
    pub fn mount_point(&self) -> &Path {
        self.ats().next().unwrap_or(Path::new(""))
    }

    /// The mount point, and the path of each bind.
    pub fn ats(&self) -> impl Iterator<Item = &Path> {
        self.paths.iter().map(|(at, _)| at.as_path())
    }

    pub fn has_path(&self, path: &Path) -> bool {
        self.ats().any(|at| at.as_os_str() == path.as_os_str())
    }

    pub fn volume_name(&self) -> &str {
        self.volume.as_ref().map_or("a volume", VolumeId::as_str)
    }

    /// Whether a service may rely on it. An earlier release's mount does not say, and is taken
    /// for a look if the volume goes back to another place that it remembers.
    pub fn may_have_served(&self, has_other_place: bool) -> bool {
        match self.role {
            Role::Table(..) => true,
            Role::Unknown => !has_other_place,
            Role::Look => false,
        }
    }

    /// Whether `earlier` showed this lineage, or one that a person has given up for it.
    pub fn continues(&self, earlier: &Self) -> bool {
        self.lineage == earlier.lineage || self.has_replaced(&earlier.lineage, earlier.generation)
    }

    /// Whether the data has since gone on in another volume, which `later` names.
    pub fn was_left_for(&self, later: &Self) -> bool {
        self.lineage == later.lineage
            && self.volume != later.volume
            && later.has_replaced(self.volume_name(), self.generation)
    }

    fn has_replaced(&self, name: &str, generation: u32) -> bool {
        let mut replaced = self.replaces.iter();
        replaced.any(|(other, until)| other == name && *until >= generation)
    }

    /// Forgets the oldest volume in `replaces`. A lineage, which is known by its length, stays, or a
    /// witness that was away would refuse what a person has accepted.
    pub(super) fn forget_replaced_volume(&mut self) -> bool {
        let mut names = self.replaces.iter().map(|(name, _)| name);
        let oldest = names.rposition(|name| name.len() != self.lineage.len());
        oldest.map(|index| self.replaces.remove(index)).is_some()
    }

    /// Notes that this has rightly taken the place of `earlier`.
    pub fn succeed(&mut self, earlier: &Self) {
        let name = match &earlier.volume {
            _ if self.lineage != earlier.lineage => &earlier.lineage,
            Some(id) if self.volume != earlier.volume => id.as_str(),
            _ => return,
        };
        if !self.has_replaced(name, earlier.generation) {
            self.generation = self.generation.max(earlier.generation.saturating_add(1));
            self.replaces
                .insert(0, (name.to_owned(), earlier.generation));
            self.replaces.truncate(MOST_REPLACED);
        }
    }
}

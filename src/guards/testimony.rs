//! What one volume says of itself and of its companions.

use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::SystemTime;

use super::company::Company;
use crate::disk::Inside;
use crate::state::showing::{Arrival, Role, Showing};
use crate::state::stamp::Stamp;

/// A stamp, as the guards read it.
#[derive(Default)]
pub(super) struct Testimony {
    /// What the volume shows, or is about to.
    pub now: Showing,
    pub holds: Holds,
    /// Whether `format --erase` made its file system.
    pub is_erasure: bool,
    /// The paths at which it has served.
    pub served: Vec<Showing>,
    pub companions: Vec<Showing>,
    /// The instance whose files it was filled with, or is about to be.
    pub filled_by: Option<String>,
    /// The paths of its companions whose files on that instance belong with those.
    pub awaited: Vec<PathBuf>,
    /// As it is stored.
    pub stamp: Stamp,
    pub stamp_room: usize,
    /// It takes a look at every file, and so is set only where a moment is in doubt.
    pub last_write: OnceLock<Option<SystemTime>>,
    /// Whether its selector has ceased to match it. It takes a call, and so is set only beside a new copy.
    pub has_lost_its_tags: OnceLock<bool>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Holds {
    #[default]
    NoFileSystem,
    NoFiles,
    Files,
}

impl Testimony {
    pub(super) fn new(now: Showing, stamp: Stamp, inside: &Inside, company: &Company<'_>) -> Self {
        let mut served = company.resolve_all(&stamp.own);
        let is_known_here = served
            .iter()
            .any(|own| own.role != Role::Look && own.mount_point() == now.mount_point());
        served.retain(|own| own.may_have_served(is_known_here));
        let mut directories = now.paths.iter().map(|(_, shows)| shows);
        let has_files = directories.any(|shows| inside.holds_files(shows, &[]));
        Self {
            holds: if has_files {
                Holds::Files
            } else {
                Holds::NoFiles
            },
            is_erasure: inside.file_system.is_erasure_of(now.volume_name()),
            served,
            companions: company.resolve_all(&stamp.companions),
            filled_by: stamp.copied.as_ref().map(|copied| copied.instance.clone()),
            awaited: Vec::from_iter(
                stamp
                    .copied
                    .iter()
                    .flat_map(|copied| copied.awaited.clone()),
            ),
            stamp_room: inside.stamp_room(),
            last_write: OnceLock::new(),
            has_lost_its_tags: OnceLock::new(),
            stamp,
            now,
        }
    }

    pub(super) fn memories(&self) -> impl Iterator<Item = &Showing> {
        self.served.iter().chain(&self.companions)
    }

    /// Why it is not what `memory` remembers, as a clause.
    pub(super) fn mismatch(&self, memory: &Showing) -> Option<&'static str> {
        if !self.now.continues(memory) {
            return Some(match self.holds {
                Holds::NoFileSystem => "is blank",
                Holds::NoFiles => "has another file system, which is empty",
                Holds::Files => "has another file system",
            });
        }
        if self.now.was_left_for(memory) {
            return Some("has that data as it was before it was copied");
        }
        // A copy of a volume that has served has its stamp.
        let is_from_before = self.holds == Holds::NoFiles
            && self.stamp.own.is_empty()
            && memory.role != Role::Unknown;
        if is_from_before && self.now.lineage == memory.lineage && self.now.volume != memory.volume
        {
            return Some("has that file system as it was before its first use");
        }
        None
    }

    /// What it remembers of `other`, as a companion at the same mount point.
    pub(super) fn memory_of(&self, other: &Self) -> Option<&Showing> {
        self.companions.iter().find(|memory| {
            memory.lineage == other.now.lineage && memory.has_path(other.now.mount_point())
        })
    }

    /// Whether it has served while `added` was yet to get a volume, and so beside the files that it gets.
    pub(super) fn has_served_before(&self, added: &Self) -> bool {
        let is_predecessor = |memory: &Showing| {
            memory.has_path(added.now.mount_point()) && memory.lineage != added.now.lineage
        };
        self.served.iter().any(|own| own.arrival.is_none())
            && !self.companions.iter().any(is_predecessor)
    }

    /// Whether this config is the one that had the companion, and no other that only looks at the volume.
    pub(super) fn answers_for(&self, companion: &Showing) -> bool {
        let (Role::Table(name, _), Role::Table(_, file)) = (&self.now.role, &companion.role) else {
            return self.now.role != Role::Look;
        };
        let same_table = self
            .served
            .iter()
            .filter(|own| own.role.is_table(name) || own.has_path(self.now.mount_point()));
        let mut tables = same_table.chain([&self.now]);
        tables.any(|own| matches!(&own.role, Role::Table(_, own_file) if own_file == file))
    }

    pub(super) fn is_restored(&self) -> bool {
        matches!(self.now.arrival, Some(Arrival::Restored(..)))
    }

    /// For messages.
    pub(super) fn name(&self) -> String {
        match (&self.now.volume, &self.now.role) {
            (Some(id), _) => id.to_string(),
            (None, Role::Table(name, _)) => format!("the volume for {name}"),
            (None, _) => format!("the volume for {}", self.now.mount_point().display()),
        }
    }

    /// For tokens. A volume that `--create` makes has no ID when it is first judged.
    pub(super) fn identity(&self) -> &str {
        match self.now.arrival {
            Some(Arrival::Created) => "created",
            _ => self.now.volume_name(),
        }
    }
}

//! The guards of the data's identity: each path shows the lineage that it did, and companions show one moment.

use std::path::Path;
use std::time::{Duration, SystemTime};

use super::scene::{Content, is_within};
use super::testimony::{Holds, Testimony};
use super::{Finding, Scene, refusals};
use crate::error::Error;
use crate::sets::two_moments;
use crate::state::showing::{Arrival, Role, Showing};

/// Whether some volume is going to show at a path.
type IsServed<'a> = &'a dyn Fn(&Path) -> bool;

/// A path at which a witness remembers other data than `volume` has.
pub(super) struct Contradiction<'a> {
    pub path: &'a Path,
    pub memory: &'a Showing,
    volume: &'a Testimony,
    pub witness: Witness<'a>,
}

pub(super) enum Witness<'a> {
    Record(&'a Path),
    Stamp(&'a Testimony),
}

/// Another lineage, or a blank volume, where one of this volume's paths had data.
pub(super) fn other_data(scene: &Scene<'_>) -> Vec<Finding> {
    refusals(against_own(scene).iter().filter_map(Contradiction::refusal))
}

/// The same, where this volume's stamp is the witness against a companion that came first.
pub(super) fn other_companion(scene: &Scene<'_>) -> Vec<Finding> {
    refusals(
        against_companions(scene)
            .iter()
            .filter_map(Contradiction::refusal),
    )
}

pub(super) fn other_moment(scene: &Scene<'_>) -> Vec<Finding> {
    let Some(Content { own, .. }) = &scene.content else {
        return Vec::new();
    };
    let companions = scene.companions.iter();
    refusals(companions.filter_map(|other| moments(own, other).or_else(|| moments(other, own))))
}

pub(super) fn against_own<'a>(scene: &'a Scene<'_>) -> Vec<Contradiction<'a>> {
    let Some(content) = &scene.content else {
        return Vec::new();
    };
    let volume = &*content.own;
    let is_blank = volume.holds == Holds::NoFileSystem;
    // One member of a pool is as good as another.
    if scene.spec.selector.takes_any() && !is_blank {
        return Vec::new();
    }
    let is_served = &|path: &Path| scene.machine.serves(path);
    let disputed = |memory: &'a Showing| {
        let nested =
            || nested_path(memory, &volume.now, is_served).filter(|_| !content.is_known_here);
        same_path(memory, &volume.now, is_served).or_else(nested)
    };
    let mut found = Vec::new();
    // A volume that came without its companions may be a stand-in, and has no say against one that has served.
    let has_served = volume
        .served
        .iter()
        .any(|own| own.has_path(volume.now.mount_point()));
    for recorded in content
        .recorded
        .iter()
        .filter(|one| !(one.is_tentative && has_served))
    {
        let (memory, witness) = (&recorded.showing, Witness::Record(&recorded.file));
        let of_selector =
            Some(memory.mount_point()).filter(|_| is_blank && recorded.is_of_selector);
        if let Some(path) = disputed(memory).or(of_selector) {
            found.push(Contradiction {
                path,
                memory,
                volume,
                witness,
            });
        }
    }
    for stamp in scene.companions.iter().chain([&content.own]) {
        for memory in stamp.memories() {
            if let Some(path) = disputed(memory) {
                let witness = Witness::Stamp(stamp);
                found.push(Contradiction {
                    path,
                    memory,
                    volume,
                    witness,
                });
            }
        }
    }
    found.retain(|one| volume.mismatch(one.memory).is_some());
    found
}

pub(super) fn against_companions<'a>(scene: &'a Scene<'_>) -> Vec<Contradiction<'a>> {
    let mut found = Vec::new();
    if let Some(content) = &scene.content {
        for companion in &scene.companions {
            found.extend(between(&content.own, companion, &|path| {
                scene.machine.serves(path)
            }));
        }
    }
    found
}

/// What the stamp of `witness` has against `volume`. A blank one is left to its own run.
pub(super) fn between<'a>(
    witness: &'a Testimony,
    volume: &'a Testimony,
    is_served: IsServed<'_>,
) -> Vec<Contradiction<'a>> {
    let mut found = Vec::new();
    for memory in witness.memories() {
        if volume.holds != Holds::NoFileSystem
            && let Some(path) = same_path(memory, &volume.now, is_served)
            && volume.mismatch(memory).is_some()
        {
            let witness = Witness::Stamp(witness);
            found.push(Contradiction {
                path,
                memory,
                volume,
                witness,
            });
        }
    }
    found
}

/// A path of both. A table whose mount point was changed along with its volume counts too.
pub(super) fn same_path<'a>(
    memory: &'a Showing,
    now: &Showing,
    is_served: IsServed<'_>,
) -> Option<&'a Path> {
    let is_same_table = matches!(now.role, Role::Table(..)) && now.role == memory.role;
    if is_same_table && !is_served(memory.mount_point()) {
        return Some(memory.mount_point());
    }
    memory.ats().find(|path| now.has_path(path))
}

/// A remembered path above or below one of `now`, at which nothing is going to show.
pub(super) fn nested_path<'a>(
    memory: &'a Showing,
    now: &Showing,
    is_served: IsServed<'_>,
) -> Option<&'a Path> {
    memory.ats().find(|path| {
        now.ats()
            .any(|own| is_within(own, path) || is_within(path, own))
            && !is_served(path)
    })
}

impl Contradiction<'_> {
    /// `None` if a person has given that data up, with `format --erase`.
    pub(super) fn refusal(&self) -> Option<Error> {
        let Self {
            path,
            memory,
            volume,
            ..
        } = *self;
        let is_same_volume = memory.volume == volume.now.volume;
        if volume.now.arrival == Some(Arrival::Erased) || (volume.is_erasure && is_same_volume) {
            return None;
        }
        let witness = match self.witness {
            Witness::Record(file) => format!("the record {}", file.display()),
            Witness::Stamp(stamp) => format!("the stamp on {}", stamp.name()),
        };
        let content = volume.mismatch(memory)?;
        let what = format!(
            "{} last showed the data of {}, as {witness} says, and {} {content}",
            path.display(),
            memory.volume_name(),
            volume.name()
        );
        let facts = [
            &*path.to_string_lossy(),
            &memory.lineage,
            &memory.generation.to_string(),
            volume.identity(),
        ];
        let fix = "Find the volume that has the data, and put the selector or the tags back, or restore it";
        Some(
            Error::refused(what)
                .fix(fix)
                .unless_accepted("other-data", &facts),
        )
    }
}

/// Whether `restored` has come from a snapshot since it was last up together with `other`.
fn is_moment_in_doubt(restored: &Testimony, other: &Testimony) -> bool {
    if !restored.is_restored() || other.now.role == Role::Look {
        return false;
    }
    if let Some(memory) = other.memory_of(restored) {
        return memory.volume != restored.now.volume;
    }
    // A stamp may have had no room for it. If `other` is on a new volume and settled, it was restored along.
    match restored.memory_of(other) {
        Some(memory) => other.is_restored() || memory.volume == other.now.volume,
        None => set_of(restored).is_some() && set_of(other).is_some(),
    }
}

/// Whether the times of the two volumes' files would settle that doubt, which no sets do.
pub(super) fn needs_last_writes(one: &Testimony, other: &Testimony) -> bool {
    let is_loose = |volume: &Testimony| volume.is_restored() && set_of(volume).is_none();
    (is_loose(one) || is_loose(other))
        && (is_moment_in_doubt(one, other) || is_moment_in_doubt(other, one))
}

pub(super) fn moments(restored: &Testimony, other: &Testimony) -> Option<Error> {
    if !is_moment_in_doubt(restored, other) {
        return None;
    }
    let why = match (set_of(restored), set_of(other)) {
        (Some(own), Some(others)) if own == others => return None,
        (Some(own), Some(others)) => format!("they were restored from {own} and {others}"),
        (Some(own), None) if !other.is_restored() => {
            format!("only the first was restored, from {own}")
        }
        _ if was_written_since(restored, other) => {
            "the second has been written to since the first was copied".into()
        }
        _ if other.has_lost_its_tags.get() == Some(&true) => {
            "the second has lost its tags since it was chosen, so first try `volinit down` and `up`"
                .into()
        }
        _ => return None,
    };
    let ids = [restored.now.volume_name(), other.now.volume_name()];
    Some(two_moments([&restored.name(), &other.name()], ids, &why))
}

fn set_of(volume: &Testimony) -> Option<&str> {
    match &volume.now.arrival {
        Some(Arrival::Restored(set, _)) => set.as_deref(),
        _ => None,
    }
}

/// A copy that was made while the service stood still is a move by hand. Without the snapshot's
/// time, the copy's own last write stands in for it, which says nothing beside another such copy.
fn was_written_since(restored: &Testimony, other: &Testimony) -> bool {
    let (Some(own_write), Some(Some(other_write))) =
        (restored.last_write.get(), other.last_write.get())
    else {
        return false;
    };
    let is_later = Some(other_write) > own_write.as_ref();
    match restored.now.arrival {
        Some(Arrival::Restored(_, Some(taken))) => {
            is_later && *other_write > SystemTime::UNIX_EPOCH + Duration::from_millis(taken)
        }
        _ => is_later && !matches!(other.now.arrival, Some(Arrival::Restored(_, None))),
    }
}

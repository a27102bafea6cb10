//! The guards of layout: a path that showed files goes on showing them.

use std::path::{Path, PathBuf};

use super::lineage::nested_path;
use super::scene::{Change, Content, is_among, is_within};
use super::testimony::Testimony;
use super::{Finding, Scene, refusals};
use crate::disk::Inside;
use crate::error::Error;
use crate::state::showing::{Role, Showing};

pub(super) fn unusable_directory(scene: &Scene<'_>) -> Vec<Finding> {
    refusals(
        scene
            .content
            .iter()
            .filter_map(|content| content.directory_fault.clone()),
    )
}

/// It proves nothing, and the other witnesses still speak.
pub(super) fn damaged_stamp(scene: &Scene<'_>) -> Vec<Finding> {
    let Some(Content {
        stamp_fault: Some(cause),
        ..
    }) = &scene.content
    else {
        return Vec::new();
    };
    let what = format!(
        "the stamp on {} cannot be read: {cause}",
        scene.volume_name()
    );
    vec![Finding::Warn(
        Error::refused(what).fix("A writable mount replaces it"),
    )]
}

/// A changed subdir, subvolume or mount point, or a dropped bind.
pub(super) fn lost_path(scene: &Scene<'_>) -> Vec<Finding> {
    let Some(content) = unless_new_layout(scene) else {
        return Vec::new();
    };
    let changes = content.changes.iter();
    refusals(changes.filter_map(|change| loss(&content.own, change)))
}

/// The same, where a volume has lost its stamp and a companion's is the witness.
pub(super) fn forgotten_path(scene: &Scene<'_>) -> Vec<Finding> {
    let forgotten = scene.forgotten.iter().filter(|_| !scene.plan.new_layout);
    refusals(forgotten.filter_map(|(volume, change)| loss(volume, change)))
}

pub(super) fn loss(volume: &Testimony, change: &Change) -> Option<Error> {
    if !change.loses_files {
        return None;
    }
    let lineage = &volume.now.lineage;
    let (at, showed) = (change.at.to_string_lossy(), change.showed.to_string_lossy());
    let before = format!(
        "{at} showed /{showed} of {}, which holds files",
        volume.name()
    );
    Some(match &change.would_show {
        Some(planned) => {
            let planned = planned.to_string_lossy();
            refusal(
                format!("{before}, and would now show /{planned}"),
                "subdir or bind",
            )
            .unless_accepted("other-directory", &[&at, lineage, &showed, &planned])
        }
        None => refusal(
            format!("{before}, and would no longer"),
            "the mount point or the bind",
        )
        .unless_accepted("uncovered", &[&at, lineage]),
    })
}

pub(super) fn dropped_companion(scene: &Scene<'_>) -> Vec<Finding> {
    let Some(content) = unless_new_layout(scene) else {
        return Vec::new();
    };
    let mut errors = Vec::new();
    for memory in &content.own.companions {
        let at = memory.mount_point();
        // A companion that is still configured, under any name, answers for its own paths.
        let has_table = scene
            .spec
            .neighbours
            .iter()
            .any(|table| memory.role.is_table(&table.name));
        let is_here = scene
            .companions
            .iter()
            .any(|other| other.now.continues(memory));
        // A mount that is left from the earlier config will be gone after a reboot.
        let is_planned = content.own.now.has_path(at) || is_among(at, &scene.machine.neighbours);
        if !content.own.answers_for(memory) || has_table || is_here || is_planned {
            continue;
        }
        let what = format!(
            "{} showed {}, which belongs with {}, and the config no longer has a volume for it",
            at.display(),
            memory.volume_name(),
            scene.volume_name()
        );
        let facts = [&*at.to_string_lossy(), &memory.lineage];
        errors.push(refusal(what, "its table").unless_accepted("uncovered", &facts));
    }
    refusals(errors)
}

/// With no ledger, files that nothing would show are the only sign of a wrong subdir.
pub(super) fn new_subdir(scene: &Scene<'_>) -> Vec<Finding> {
    // The files of a copy are judged once they are in place.
    let Some(content) = unless_new_layout(scene).filter(|content| content.own.stamp.copy.is_none())
    else {
        return Vec::new();
    };
    let Some((at, planned)) = content.own.now.paths.first() else {
        return Vec::new();
    };
    let is_first_service =
        content.is_for_service && !content.is_known_here && content.changes.is_empty();
    if content.has_files[0] || !content.has_other_files || (content.has_past && !is_first_service) {
        return Vec::new();
    }
    let (at, planned) = (at.to_string_lossy(), planned.to_string_lossy());
    let what = format!(
        "{} has files, but none in /{planned}, so {at} would show an empty directory",
        scene.volume_name()
    );
    let fix =
        "If they are the service's, correct subdir. To start empty beside them, use --new-layout";
    let facts = [&*at, &content.own.now.lineage, &planned];
    refusals([Error::refused(what)
        .fix(fix)
        .unless_accepted("new-subdir", &facts)])
}

fn unless_new_layout<'a>(scene: &'a Scene<'_>) -> Option<&'a Content> {
    scene.content.as_ref().filter(|_| !scene.plan.new_layout)
}

fn refusal(what: String, setting: &str) -> Error {
    Error::refused(what).fix(format!(
        "Put {setting} back as it was. To change it, stop the service and move the files first, or use --new-layout"
    ))
}

/// A volume's remembered mounts, beside the one that is planned.
pub(super) struct Comparison<'a> {
    pub now: &'a Showing,
    /// The paths of the config's other tables.
    pub neighbours: &'a [PathBuf],
    pub is_for_service: bool,
    pub is_known_here: bool,
}

impl Comparison<'_> {
    /// As [`Self::changes`], with a look at whether each loses files.
    pub(super) fn changes_in(&self, inside: &Inside, remembered: &[Showing]) -> Vec<Change> {
        let mut changes = self.changes(remembered);
        for change in changes.iter_mut().filter(|change| change.loses_files) {
            // The other directories of that mount answer for their own files.
            let paths = remembered[change.entry].paths.iter();
            let mut apart = Vec::from_iter(paths.map(|(_, shows)| shows.as_path()));
            apart.extend(self.kept_below(change));
            let planned = change.would_show.as_deref();
            apart.extend(planned.filter(|planned| inside.was_moved_into(&change.showed, planned)));
            change.loses_files = inside.holds_files(&change.showed, &apart);
        }
        changes
    }

    /// Whether each loses files is left for a look at the volume.
    pub(super) fn changes(&self, remembered: &[Showing]) -> Vec<Change> {
        let is_near = |memory: &Showing| nested_path(memory, self.now, &|_| false).is_some();
        let is_any_near = remembered.iter().any(is_near);
        // To go back to the place of a look says nothing of where the volume has served.
        let was_look_here = remembered
            .iter()
            .any(|own| own.role == Role::Look && own.mount_point() == self.now.mount_point());
        let mut changes = Vec::new();
        for (entry, memory) in remembered.iter().enumerate() {
            let has_other_place =
                !was_look_here && (self.is_known_here || (is_any_near && !is_near(memory)));
            for (at, showed) in &memory.paths {
                let would_show = self.shown_at(at);
                let is_nested = self
                    .now
                    .ats()
                    .any(|own| is_within(own, at) || is_within(at, own));
                let matters = self.now.has_path(at)
                    || self.is_superseded(memory, has_other_place)
                    || (is_nested && !self.is_known_here && !is_among(at, self.neighbours));
                if matters && (would_show.as_ref() != Some(showed) || !self.now.has_path(at)) {
                    changes.push(Change {
                        entry,
                        at: at.clone(),
                        loses_files: would_show.as_ref() != Some(showed),
                        showed: showed.clone(),
                        would_show,
                    });
                }
            }
        }
        changes
    }

    /// Whether the planned mount takes the place of `memory`, so that its paths are this plan's to answer for.
    fn is_superseded(&self, memory: &Showing, has_other_place: bool) -> bool {
        if memory.mount_point() == self.now.mount_point() {
            return true;
        }
        if !self.is_for_service || !memory.may_have_served(has_other_place) {
            return false;
        }
        // A table with another name in another file is someone else's way to look.
        match (&memory.role, &self.now.role) {
            (Role::Table(name, file), Role::Table(own_name, own_file)) => {
                name == own_name
                    || file == own_file
                    || is_among(memory.mount_point(), self.neighbours)
            }
            _ => true,
        }
    }

    /// The directory of the volume that the service would find at `path`.
    fn shown_at(&self, path: &Path) -> Option<PathBuf> {
        let (at, shows) = self.now.paths.iter().find(|(at, _)| is_within(path, at))?;
        let mut inner_volumes = self.neighbours.iter().filter(|other| is_within(other, at));
        if inner_volumes.any(|other| is_within(path, other)) {
            return None;
        }
        Some(shows.iter().chain(path.strip_prefix(at).ok()?).collect())
    }

    /// The directory below the one that `change` showed, whose files the service would still find where they are.
    fn kept_below(&self, change: &Change) -> Option<&Path> {
        self.now.paths.iter().find_map(|(at, shows)| {
            let below = at.strip_prefix(&change.at).ok()?;
            Some(shows.as_path()).filter(|shows| *shows == change.showed.join(below))
        })
    }
}

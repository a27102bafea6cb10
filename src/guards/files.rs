//! The guards of the files in a bare mount point, and of their copy to the volume.

use std::path::{Path, PathBuf};

use super::scene::{Content, is_within};
use super::testimony::{Holds, Testimony};
use super::{Finding, Scene, machine, refusals};
use crate::acquire::before_create::id_for_token;
use crate::disk::ExistingFiles;
use crate::disk::copy::Originals;
use crate::error::Error;
use crate::state::showing::{Arrival, Showing};
use crate::state::stamp::{CopyState, UnfinishedCopy};

/// What is left to do of a copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Work {
    Nothing,
    /// From the start, also where an earlier run began.
    Whole,
    /// An earlier run has flushed every file.
    PutInPlace,
}

impl Scene<'_> {
    pub(crate) fn work(&self) -> Work {
        self.content
            .as_ref()
            .map_or(Work::Nothing, |content| self.work_for(content))
    }

    pub(super) fn work_for(&self, content: &Content) -> Work {
        let (stamp, ground) = (&content.own.stamp, &content.copy.ground);
        let may_start = ground.other.is_none() && !self.sources().is_empty();
        let is_outdated = !content.copy.changed.is_empty();
        match stamp.copy.as_ref().map(|copy| copy.state) {
            Some(CopyState::Started) => Work::Whole,
            Some(CopyState::Flushed) if may_start && is_outdated => Work::Whole,
            Some(CopyState::Flushed) => Work::PutInPlace,
            None if may_start && content.is_unused() => Work::Whole,
            None => Work::Nothing,
        }
    }
}

impl Content {
    /// Whether it is empty, and no service can have started on it. One needs all companions.
    fn is_unused(&self) -> bool {
        let (stamp, ground) = (&self.own.stamp, &self.copy.ground);
        let has_served = |own: &Showing| matches!(own.arrival, None | Some(Arrival::Restored(..)));
        let is_empty = ground.other.is_none() && !ground.has_staging;
        is_empty && stamp.copied.is_none() && !stamp.own.iter().any(has_served)
    }

    /// The paths that were copied, and how their files stood then, if that was on this machine.
    pub(super) fn copied_here(&self) -> &[(PathBuf, Originals)] {
        match (&self.own.stamp.copied, self.copy.is_from_here) {
            (Some(copied), Some(true)) => &copied.originals,
            _ => &[],
        }
    }

    /// Whether the path is new to this volume, and lay on another one of the ledger.
    pub(super) fn covers_other_volume(&self, index: usize) -> bool {
        let at = &self.own.now.paths[index].0;
        let recorded = self.recorded.iter().map(|recorded| &recorded.showing);
        let mut others = recorded.filter(|other| !self.own.now.continues(other));
        !self.is_known_here
            && self.own.stamp.copied.is_none()
            && others.any(|other| other.ats().any(|outer| outer != at && is_within(at, outer)))
    }
}

/// Half a copy is finished from the files that it began with, or not at all.
pub(super) fn unfinished_copy(scene: &Scene<'_>) -> Vec<Finding> {
    const GIVE_UP: &str = "To give them up, use `volinit format --erase`";
    let Some(content) = &scene.content else {
        return Vec::new();
    };
    let refusal = |why: &str, fix: &str| {
        let what = format!("{} holds an unfinished copy{why}", scene.volume_name());
        refusals([Error::refused(what).fix(fix)])
    };
    let (stamp, facts) = (&content.own.stamp, &content.copy);
    let from = match &stamp.copy {
        None if facts.ground.has_staging && stamp.own.is_empty() => {
            let fix =
                format!("Mount it by hand, and compare its files with the originals. {GIVE_UP}");
            return refusal(", and no stamp says how far it came", &fix);
        }
        None => return Vec::new(),
        Some(_) if scene.plan.is_read_only() => {
            return refusal("", "Finish it first, without --read-only");
        }
        Some(UnfinishedCopy {
            state: CopyState::Flushed,
            ..
        }) => return Vec::new(),
        Some(UnfinishedCopy { from, .. }) => from,
    };
    if let Some(name) = &facts.ground.other {
        let why = format!(", and also {name:?}, which is no part of it");
        return refusal(&why, "Mount it by hand, and move that away");
    }
    let fix =
        format!("Run it with --existing-files copy on the machine that has the files. {GIVE_UP}");
    let sources = scene.sources();
    if let Some(missing) = from
        .iter()
        .find(|path| sources.iter().all(|place| place.configured != **path))
    {
        let why = format!(
            " of {}, and this run has no files to copy from there",
            missing.display()
        );
        return refusal(&why, &fix);
    }
    if !facts.is_from_here.unwrap_or(facts.could_be_from_here) {
        let machine = stamp
            .copied
            .as_ref()
            .map_or("another machine", |copied| &copied.instance);
        return refusal(
            &format!(" of the files on {machine}, which are not those here"),
            &fix,
        );
    }
    Vec::new()
}

/// A copy is all or nothing across companions.
pub(super) fn split_copy(scene: &Scene<'_>) -> Vec<Finding> {
    let Some(content) = &scene.content else {
        return Vec::new();
    };
    let mut errors = Vec::new();
    for other in &scene.companions {
        errors.extend(left_behind(other, &content.own));
        errors.extend(left_behind(&content.own, other));
    }
    for source in &content.copy.of_companions {
        errors.extend(machine::in_use(&source.path, &source.users));
    }
    refusals(errors)
}

/// Set if `filled` gets one machine's files, and `other` would start without the rest of them.
pub(super) fn left_behind(filled: &Testimony, other: &Testimony) -> Option<Error> {
    let machine = filled.filled_by.as_ref()?;
    let path = filled
        .awaited
        .iter()
        .find(|path| other.now.has_path(path))?;
    match &other.filled_by {
        Some(instance) if instance == machine || other.has_served_before(filled) => return None,
        // Until the copy has begun, the files are still there to be refused for.
        None if other.holds == Holds::Files || filled.stamp.copied.is_none() => return None,
        _ => {}
    }
    let what = format!(
        "{} is filled from {machine}, and the files in {} there belong with its own, but were not copied",
        filled.name(),
        path.display()
    );
    let facts = [&*path.to_string_lossy(), filled.identity(), machine];
    Some(
        Error::refused(what)
            .fix("Finish the copy on that machine")
            .unless_accepted("split-copy", &facts),
    )
}

pub(super) fn impossible_copy(scene: &Scene<'_>) -> Vec<Finding> {
    refusals(
        scene
            .content
            .iter()
            .filter_map(|content| content.copy.obstacle.clone()),
    )
}

/// The service has run without its volume since the copy, so the volume has the older data.
pub(super) fn changed_originals(scene: &Scene<'_>) -> Vec<Finding> {
    let Some(content) = scene
        .content
        .as_ref()
        .filter(|_| scene.work() != Work::Whole)
    else {
        return Vec::new();
    };
    let mut errors = Vec::new();
    for (path, originals) in &content.copy.changed {
        let what = format!(
            "the files in {} have changed since they were copied to {}, which would hide the newer ones",
            path.display(),
            scene.volume_name()
        );
        let fix = "If the volume has the data, move them away. If they have it, copy them again after `volinit format --erase`";
        let originals = originals.digest();
        errors.push(
            Error::refused(what)
                .fix(fix)
                .unless_accepted("changed-originals", &[&content.own.now.lineage, &originals]),
        );
    }
    refusals(errors)
}

/// An empty volume over a directory with files in it looks, to the service, as if its data were gone.
pub(super) fn hidden_files(scene: &Scene<'_>) -> Vec<Finding> {
    let may_hide = scene.plan.existing_files == ExistingFiles::Hide;
    if scene.work() != Work::Nothing {
        return Vec::new();
    }
    let mut findings = Vec::new();
    for (index, place, bare) in scene.bare() {
        let Some(file) = &bare.file else {
            if scene.machine.awaits_outer && !may_hide {
                let at = place.configured.display();
                findings.push(Finding::Unknown(format!(
                    "whether the volume around {at} has files there"
                )));
            }
            continue;
        };
        let holds = format!("{} holds files, such as {file:?}", place.target.display());
        let Some(content) = scene
            .content
            .as_ref()
            .filter(|_| !scene.machine.awaits_outer)
        else {
            if scene.plan.existing_files == ExistingFiles::Refuse {
                let doubt =
                    format!("{holds}, so the volume is refused unless it has its own there");
                findings.push(Finding::Unknown(doubt));
            }
            continue;
        };
        let at = &content.own.now.paths[index].0;
        let lack = match content.own.holds {
            _ if content.copied_here().iter().any(|(path, _)| path == at) => continue,
            _ if may_hide => None,
            Holds::NoFileSystem => Some("is blank"),
            _ if !content.has_files[index] => Some("has none there"),
            _ if content.covers_other_volume(index) => Some("has other files than those"),
            _ if scene.plan.copies_files() => continue,
            _ => None,
        };
        let Some(lack) = lack else {
            let hidden = Error::refused(format!("{holds}, which the volume will hide"));
            findings.push(Finding::Warn(
                hidden.fix("Remove them if nothing needs them"),
            ));
            continue;
        };
        let what = format!(
            "{holds}, and {} {lack}, so it would hide them",
            scene.volume_name()
        );
        let error = Error::refused(what).fix(way_out(scene, content, &place.target));
        let volume = scene.volume.as_ref().and_then(id_for_token);
        let facts = [&*at.to_string_lossy(), volume.unwrap_or_default()];
        findings.push(Finding::Refuse(
            error.unless_accepted("hidden-files", &facts),
        ));
    }
    findings
}

fn way_out(scene: &Scene<'_>, content: &Content, target: &Path) -> String {
    let copy = if content.is_unused() {
        "Use --existing-files copy"
    } else {
        "A volume that is not empty, or has been in use, gets no copy. Check subdir and bind, copy them by hand"
    };
    let mut unseal = String::new();
    if scene.plan.seal {
        unseal = format!(" after `chattr -i {}`", target.display());
    }
    format!("{copy}, move them away{unseal}, or use --existing-files hide")
}

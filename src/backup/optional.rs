//! Which of the config's `optional` volumes a backup or a restore goes without. They have no companions.

use super::premises::Premises;
use super::restore::{Outlook, RestoreRequest, restore};
use super::selection::Selection;
use super::{subject_of, survey};
use crate::cloud::Cloud;
use crate::config::VolumeSpec;
use crate::error::{Exit, Result};
use crate::sets::SnapshotSet;

/// How near a spec's volume is.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Reach {
    Missing,
    InTheCloud,
    MountedHere,
}

/// Drops each optional volume that is not mounted where others are, or is missing where others exist.
pub(crate) fn leave_out_absent(
    cloud: Cloud<'_>,
    premises: &dyn Premises,
    specs: &mut Vec<VolumeSpec>,
) -> Result<()> {
    if !has_choice(specs) {
        return Ok(());
    }
    let mut reaches = Vec::new();
    for spec in specs.iter() {
        reaches.push(unless_unclear(reach_of(cloud, premises, spec))?.unwrap_or(Reach::Missing));
    }
    let nearest = reaches.iter().copied().max();
    for (spec, reach) in std::mem::take(specs).into_iter().zip(reaches) {
        if !spec.optional || Some(reach) == nearest {
            specs.push(spec);
        } else if reach == Reach::Missing {
            warn(&spec, "it cannot be found");
        } else {
            warn(&spec, "it is not mounted here");
        }
    }
    Ok(())
}

fn reach_of(cloud: Cloud<'_>, premises: &dyn Premises, spec: &VolumeSpec) -> Result<Reach> {
    let mut reach = Reach::Missing;
    for volume in &Selection::of(cloud, spec)?.matches {
        if premises.examine(volume, spec)?.is_mounted {
            return Ok(Reach::MountedHere);
        }
        reach = Reach::InTheCloud;
    }
    Ok(reach)
}

/// Drops each optional volume that the source lacks. Otherwise `latest` would go back to the last set that had it.
pub(crate) fn leave_out_unsaved(
    cloud: Cloud<'_>,
    premises: &dyn Premises,
    specs: &mut Vec<VolumeSpec>,
    request: &RestoreRequest<'_>,
) -> Result<()> {
    if !has_choice(specs) {
        return Ok(());
    }
    let Some(outlook) = foresee(cloud, premises, specs, request)? else {
        return Ok(());
    };
    let set = SnapshotSet::fetch(cloud, &outlook.source)?;
    for spec in std::mem::take(specs) {
        if !spec.optional
            || unless_unclear(is_part(cloud, &spec, &outlook, set.as_ref()))? == Some(true)
        {
            specs.push(spec);
        } else {
            warn(&spec, &format!("{} has no snapshot for it", outlook.source));
        }
    }
    Ok(())
}

/// What the other volumes would be restored from. If all are optional, that is the newest source of any.
fn foresee(
    cloud: Cloud<'_>,
    premises: &dyn Premises,
    specs: &[VolumeSpec],
    request: &RestoreRequest<'_>,
) -> Result<Option<Outlook>> {
    let dry_run = RestoreRequest {
        is_dry_run: true,
        ..*request
    };
    let required = Vec::from_iter(specs.iter().filter(|spec| !spec.optional).cloned());
    if !required.is_empty() {
        return restore(cloud, premises, &required, &dry_run).map(Some);
    }
    let mut outlooks = Vec::new();
    for one in specs.chunks(1) {
        match restore(cloud, premises, one, &dry_run) {
            Err(error) if error.exit == Exit::NoMatch => {}
            outlook => outlooks.push(outlook?),
        }
    }
    Ok(outlooks.into_iter().max_by_key(|outlook| outlook.moment))
}

/// An unfinished restore goes on with what it has made, even if its set is gone.
fn is_part(
    cloud: Cloud<'_>,
    spec: &VolumeSpec,
    outlook: &Outlook,
    set: Option<&SnapshotSet>,
) -> Result<bool> {
    let survey = survey::survey(cloud, std::slice::from_ref(spec))?.remove(0);
    let subject = subject_of(cloud, &survey.selection, &survey.olds)?;
    Ok(outlook.volumes[0].wanted == subject.wanted
        || set.is_some_and(|set| subject.member_of(set).is_some())
        || survey.made_from(&outlook.source).next().is_some())
}

fn has_choice(specs: &[VolumeSpec]) -> bool {
    specs.len() > 1 && specs.iter().any(|spec| spec.optional)
}

/// A cloud that fails says nothing of the volume, so that error stays one.
fn unless_unclear<T>(answer: Result<T>) -> Result<Option<T>> {
    match answer {
        Err(error) if error.exit != Exit::Cloud => {
            log::warn!("{}", error.what());
            Ok(None)
        }
        answer => answer.map(Some),
    }
}

fn warn(spec: &VolumeSpec, why: &str) {
    let name = spec.name.as_deref().unwrap_or_default();
    log::warn!("going on without the optional volume {name}: {why}");
}

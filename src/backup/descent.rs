//! Which volumes came before a volume, by moves and restores.

use std::time::SystemTime;

use super::selection::Selection;
use crate::acquire::before_create::{is_current, sets_by_name, unless_denied};
use crate::cloud::{
    Cloud, CloudResult, Snapshot, SnapshotOrigin, TagFilter, Volume, unless_silent,
};
use crate::error::Result;
use crate::identity::VolumeId;
use crate::sets::{Subject, is_original};
use crate::state::sets::Label;
use crate::state::tags::{MoveStage, STAGE_TAG, descriptive};

/// How many moves and restores are followed back. Only those since the last set matter.
pub(super) const MOST_STEPS: usize = 4;

/// A volume, and those that came before it.
pub(super) struct Descent {
    /// Its data comes from these.
    pub forebears: Vec<VolumeId>,
    /// Those, and the volumes that were only replaced, whatever their data was.
    pub predecessors: Vec<VolumeId>,
    /// When each predecessor's successor was made.
    pub replaced: Vec<(VolumeId, SystemTime)>,
    /// It was restored from a copy, so its data has been elsewhere.
    pub is_from_a_copy: bool,
}

/// The selection's subject, which knows the volumes that came before `volumes` too.
pub(crate) fn subject_of(
    cloud: Cloud<'_>,
    selection: &Selection<'_>,
    volumes: &[Volume],
) -> Result<Subject> {
    let mut subject = selection.subject.clone();
    if let [volume, ..] = volumes
        && !selection.spec.selector.takes_any()
    {
        let descent = Descent::of(cloud, volume, &subject)?;
        subject.volumes.extend(descent.predecessors);
        subject.replaced = descent.replaced;
    }
    if let Some(id) = &subject.id {
        for snapshot in sets_by_name(cloud, id, &subject.tags, volumes.first())? {
            if !subject.volumes.contains(&snapshot.volume_id) {
                subject.volumes.push(snapshot.volume_id);
            }
        }
    }
    subject
        .volumes
        .extend(volumes.iter().map(|volume| volume.id.clone()));
    Ok(subject)
}

impl Descent {
    pub(super) fn of(cloud: Cloud<'_>, volume: &Volume, subject: &Subject) -> Result<Self> {
        let cloud = cloud.if_possible();
        let mut descent = Self {
            forebears: vec![volume.id.clone()],
            predecessors: vec![volume.id.clone()],
            replaced: Vec::new(),
            is_from_a_copy: false,
        };
        let mut has_same_data = true;
        let mut later = volume.clone();
        for _ in 0..MOST_STEPS {
            let Some(source) = &later.source else { break };
            let replaced = replaced_by(cloud, &later)?;
            let snapshot = unless_denied(cloud.describe_snapshot(source))?;
            descent.is_from_a_copy |= snapshot
                .as_ref()
                .is_some_and(|one| one.origin != SnapshotOrigin::Volume);
            let origin = match snapshot {
                Some(snapshot) if replaced.as_ref() == Some(&snapshot.volume_id) => {
                    replaced.clone()
                }
                Some(snapshot) => origin_of(cloud, &snapshot, volume, subject)?,
                None => None,
            };
            has_same_data &= origin.is_some();
            descent
                .forebears
                .extend(origin.clone().filter(|_| has_same_data));
            for id in origin.iter().chain(&replaced) {
                descent.predecessors.push(id.clone());
                descent
                    .replaced
                    .extend(later.created.map(|time| (id.clone(), time)));
            }
            let Some(id) = origin.or(replaced) else { break };
            let Some(earlier) = unless_denied(describe_in_reach(cloud, &id).map(Option::flatten))?
            else {
                break;
            };
            later = earlier;
        }
        Ok(descent)
    }
}

/// `None` while the volume may be in a zone that does not answer. A later run then joins the histories.
fn describe_in_reach(cloud: Cloud<'_>, id: &VolumeId) -> CloudResult<Option<Option<Volume>>> {
    cloud.call(|provider, deadline| unless_silent(provider.volumes()?.describe(id, deadline)))
}

/// The volume whose tags a move or a restore gave to `heir`.
pub(super) fn replaced_by(cloud: Cloud<'_>, heir: &Volume) -> Result<Option<VolumeId>> {
    match MoveStage::of(&heir.tags) {
        Some(MoveStage::From(id)) => return Ok(Some(id)),
        Some(MoveStage::To(_)) => {}
        _ => return Ok(None),
    }
    // Its next move has overwritten where it came from, which the other still says.
    let names_it = TagFilter::equals(STAGE_TAG, MoveStage::To(heir.id.clone()).value());
    Ok(cloud.list(&[names_it])?.pop().map(|old| old.id))
}

/// The volume of a set's snapshot, if `restored` has taken its place. Otherwise `restored` is a clone.
fn origin_of(
    cloud: Cloud<'_>,
    snapshot: &Snapshot,
    restored: &Volume,
    subject: &Subject,
) -> Result<Option<VolumeId>> {
    let is_same_selector = Label::of(&snapshot.tags)
        .is_some_and(|label| label.selector == subject.key)
        || descriptive(&snapshot.tags) == descriptive(&restored.tags);
    if !is_original(snapshot) || !is_same_selector {
        return Ok(None);
    }
    let goes_on = describe_in_reach(cloud, &snapshot.volume_id)?
        .is_none_or(|origin| origin.as_ref().is_some_and(is_current));
    Ok(Some(snapshot.volume_id.clone()).filter(|_| !goes_on))
}

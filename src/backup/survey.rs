//! One selector's volumes, as a restore finds them: in use, or left by earlier runs.

use super::selection::{Selection, refuse_twice};
use super::succession::is_draft;
use crate::acquire::lookup::live;
use crate::acquire::new_volume::with_tags_aside;
use crate::cloud::{Cloud, Snapshot, TagFilter, Volume, VolumeState};
use crate::config::VolumeSpec;
use crate::error::Result;
use crate::order::Order;
use crate::state::tags::{
    Ballot, MoveStage, RESTORE_TAG, RUN_TAG, RestoreMark, RestoreRole, is_leaving, is_unused,
    is_void, put_back, restored_from,
};

pub(super) struct Survey<'a> {
    pub selection: Selection<'a>,
    /// Those that have the tags, or have not finished giving them up. The newest is first.
    pub olds: Vec<Volume>,
    /// What earlier runs have made, from any source.
    pub drafts: Vec<Volume>,
}

pub(super) fn survey<'a>(cloud: Cloud<'_>, specs: &'a [VolumeSpec]) -> Result<Vec<Survey<'a>>> {
    let mut selections = Vec::new();
    for spec in specs {
        selections.push(Selection::of_one(cloud, spec)?);
    }
    // A volume is marked before it loses its tags, so one that the searches missed is in this list.
    let marked = cloud.list(&[TagFilter::any_value(RESTORE_TAG)])?;
    let mut surveys = Vec::new();
    for selection in selections {
        surveys.push(Survey::new(cloud, selection, &marked)?);
    }
    refuse_twice(surveys.iter().flat_map(|survey| &survey.olds))?;
    forget_spent_marks(&mut surveys);
    Ok(surveys)
}

/// A restore that was killed at its very end leaves its marks on the old volumes, while the service runs on the
/// new ones. Once none of those is waiting for the tags or for a node, the marks prove nothing.
fn forget_spent_marks(surveys: &mut [Survey<'_>]) {
    let is_under_way = |survey: &Survey<'_>| {
        let is_named = |draft: &Volume| {
            let stage = Some(MoveStage::To(draft.id.clone()));
            survey
                .olds
                .iter()
                .any(|old| MoveStage::of(&old.tags) == stage)
        };
        survey.drafts.iter().any(is_named) || survey.olds.iter().any(|one| is_unused(&one.tags))
    };
    if !surveys.iter().any(is_under_way) {
        let olds = surveys.iter_mut().flat_map(|survey| &mut survey.olds);
        for old in olds.filter(|old| is_replaced(old)) {
            old.tags.remove(RESTORE_TAG);
        }
    }
}

/// The source of a restore that has begun to move tags, if no service can have started since.
pub(super) fn unfinished(surveys: &[Survey<'_>]) -> Option<String> {
    let has_gap = surveys
        .iter()
        .any(|survey| survey.olds.first().is_none_or(|old| is_leaving(&old.tags)));
    let volumes = surveys.iter().filter_map(|survey| survey.olds.first());
    let mut marks = volumes.filter(|volume| has_gap || is_unused(&volume.tags));
    marks.find_map(|volume| Some(RestoreMark::of(&volume.tags)?.source))
}

fn has_role(volume: &Volume, role: RestoreRole, source: &str) -> bool {
    RestoreMark::of(&volume.tags).is_some_and(|mark| mark.role == role && mark.source == source)
}

/// Whether a run that restores `source` has given some volume the tags.
pub(super) fn has_committed(surveys: &[Survey<'_>], source: &str) -> bool {
    surveys.iter().any(|survey| survey.has_heir_of(source))
}

/// Where the run that has come furthest with `source` makes its volumes.
pub(super) fn zone_of(surveys: &[Survey<'_>], source: &str) -> Option<String> {
    let made = surveys.iter().flat_map(|survey| survey.made_from(source));
    let furthest = made.max_by_key(|volume| (!is_draft(volume), Ballot::of(&volume.tags)))?;
    Some(furthest.zone.clone())
}

impl<'a> Survey<'a> {
    fn new(cloud: Cloud<'_>, selection: Selection<'a>, marked: &[Volume]) -> Result<Self> {
        let subject = &selection.subject;
        let is_own = |volume: &&Volume| {
            RestoreMark::of(&volume.tags).is_some_and(|mark| mark.selector == subject.key)
        };
        let mut volumes = Vec::from_iter(marked.iter().filter(is_own).cloned());
        volumes.extend(selection.matches.iter().cloned());
        // An unfinished move is replaced too, and so is a restore by another selector.
        if selection.matches.is_empty() && subject.id.is_none() {
            for old in with_tags_aside(cloud, &subject.tags)? {
                match MoveStage::of(&old.tags) {
                    // The search may have been too old to show its heir.
                    Some(MoveStage::To(heir)) if !old.tags.contains_key(RUN_TAG) => {
                        volumes.extend(live(cloud, &heir)?.filter(|heir| {
                            !is_replaced(heir)
                                && TagFilter::all_match(&subject.tags, &put_back(&heir.tags))
                        }));
                    }
                    _ => volumes.push(old),
                }
            }
        }
        // The lists may differ in age, and a selector with an ID never matches the new volume.
        for old in volumes
            .clone()
            .iter()
            .filter(|old| old.tags.contains_key(RESTORE_TAG))
        {
            if let Some(MoveStage::To(heir)) = MoveStage::of(&old.tags) {
                volumes.extend(live(cloud, &heir)?.filter(|heir| !is_replaced(heir)));
            }
        }

        let mut survey = Self {
            selection,
            olds: Vec::new(),
            drafts: Vec::new(),
        };
        for volume in volumes {
            if volume.is_gone() || survey.volumes().any(|known| known.id == volume.id) {
                continue;
            }
            if is_draft(&volume) {
                survey.drafts.push(volume);
            } else if !is_void(&volume.tags) || is_unused(&volume.tags) {
                survey.olds.push(volume);
            }
        }
        let wanted = &survey.selection.subject.tags;
        survey.olds.order_by_key(|old| {
            (
                !TagFilter::all_match(wanted, &put_back(&old.tags)),
                is_void(&old.tags),
                is_leaving(&old.tags),
                std::cmp::Reverse(old.created),
            )
        });
        Ok(survey)
    }

    pub(super) fn volumes(&self) -> impl Iterator<Item = &Volume> {
        self.olds.iter().chain(&self.drafts)
    }

    /// Whether an earlier restore of `source` was of this selector too.
    pub(super) fn has_mark_of(&self, source: &str) -> bool {
        let mut marks = self
            .volumes()
            .filter_map(|volume| RestoreMark::of(&volume.tags));
        marks.any(|mark| mark.source == source)
    }

    /// What earlier runs have made from `source`. One that has the tags is first.
    pub(super) fn made_from(&self, source: &str) -> impl Iterator<Item = &Volume> {
        let heir = self.olds.first().filter(|_| self.has_heir_of(source));
        let drafts = self
            .drafts
            .iter()
            .filter(move |draft| has_role(draft, RestoreRole::Draft, source));
        heir.into_iter().chain(drafts)
    }

    fn has_heir_of(&self, source: &str) -> bool {
        let [newest, earlier @ ..] = &self.olds[..] else {
            return false;
        };
        let names_it = |old: &Volume| {
            has_role(old, RestoreRole::Old, source)
                && MoveStage::of(&old.tags) == Some(MoveStage::To(newest.id.clone()))
        };
        // A move that has overtaken the restore leaves the same marks on the old volume.
        let is_from_it =
            [restored_from(newest), newest.source.clone()].contains(&Some(source.into()));
        !is_leaving(&newest.tags)
            && (has_role(newest, RestoreRole::New, source)
                || (is_from_it && earlier.iter().any(names_it)))
    }

    /// Takes out the volume to which a run that restores `source` has given the tags, once that has committed.
    pub(super) fn take_heir(
        &mut self,
        source: &str,
        snapshot: Option<&Snapshot>,
        zone: &str,
    ) -> Option<Volume> {
        let newest = self
            .olds
            .first()
            .filter(|newest| !is_leaving(&newest.tags) && newest.zone == zone)?;
        // It may have lost its marks. But if the run's draft is still there, it is another's, and may have served.
        let is_made_from_it = self.made_from(source).next().is_none()
            && snapshot.is_some_and(|snapshot| newest.source.as_ref() == Some(&snapshot.id));
        (is_made_from_it || self.has_heir_of(source)).then(|| self.olds.remove(0))
    }

    /// Takes out a draft of `source` that can be used.
    pub(super) fn take_draft(&mut self, source: &str, zone: &str) -> Option<Volume> {
        let index = self.drafts.iter().position(|draft| {
            has_role(draft, RestoreRole::Draft, source)
                && draft.state != VolumeState::Failed
                && draft.zone == zone
        })?;
        Some(self.drafts.remove(index))
    }
}

fn is_replaced(volume: &Volume) -> bool {
    matches!(MoveStage::of(&volume.tags), Some(MoveStage::To(_)))
}

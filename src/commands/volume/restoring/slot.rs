//! One selector's part in a restore, as the cloud's tags show it.

use crate::acquire::refusals::{
    condition, refuse_multi_attach, refuse_superseded, unfinished_move,
};
use crate::cloud::{Cloud, Snapshot, Volume, VolumeState};
use crate::commands::volume::moving::tags;
use crate::commands::volume::shared::selection::Selection;
use crate::error::{Error, Exit, Result};
use crate::state::tags::{MoveStage, RestoreMark, RestoreRole};

pub(super) struct Slot<'a> {
    pub selection: Selection<'a>,
    /// The volume that has the tags, or had them. `None` if it is lost, or the selector is new.
    pub old: Option<Volume>,
    /// The restored volume, once it exists.
    pub new: Option<Volume>,
    /// Its new volume has the tags, and no mark any more.
    pub is_finished: bool,
    /// What earlier runs have made, from any source.
    drafts: Vec<Volume>,
}

impl<'a> Slot<'a> {
    /// `marked` are all the volumes that have a restore's mark.
    pub(super) fn new(mut selection: Selection<'a>, marked: &[Volume]) -> Result<Self> {
        let key = selection.key();
        let mut own = marked.to_vec();
        own.retain(|volume| {
            !volume.is_gone()
                && RestoreMark::of(&volume.tags).is_some_and(|mark| mark.selector == key)
        });
        selection
            .matches
            .retain(|volume| own.iter().all(|marked| marked.id != volume.id));
        let (mut new, mut drafts) = (None, Vec::new());
        for volume in own {
            match role_of(&volume) {
                Some(RestoreRole::Old) => selection.matches.push(volume),
                Some(RestoreRole::New) => new = Some(volume),
                _ => drafts.push(volume),
            }
        }
        if selection.matches.len() > 1 {
            return Err(selection.several_match());
        }
        Ok(Self {
            old: selection.matches.pop(),
            selection,
            new,
            is_finished: false,
            drafts,
        })
    }

    /// The mark of a restore that has begun to move tags, and must be finished before any other.
    pub(super) fn unfinished(&self) -> Option<RestoreMark> {
        self.new
            .iter()
            .chain(&self.old)
            .filter_map(|volume| RestoreMark::of(&volume.tags))
            .find(|mark| mark.role != RestoreRole::Draft)
    }

    /// Whether its new volume has the tags.
    pub(super) fn has_switched(&self) -> bool {
        self.new.as_ref().and_then(role_of) == Some(RestoreRole::New)
    }

    /// Finds the new volume that an earlier run made from this snapshot.
    pub(super) fn recognise(&mut self, source: &str, snapshot: &Snapshot, has_any_switched: bool) {
        if has_any_switched && self.new.is_none() {
            self.new = self
                .old
                .take_if(|volume| is_made_from(volume, snapshot) && role_of(volume).is_none());
            // A selector with an ID goes on matching the old volume.
            if let Some(MoveStage::To(id)) =
                self.old.as_ref().and_then(|old| MoveStage::of(&old.tags))
            {
                (self.old, self.new) = (None, Some(Volume::undescribed(id)));
            }
            self.is_finished = self.new.is_some();
        }
        for draft in self.drafts.drain(..) {
            let is_of_source =
                RestoreMark::of(&draft.tags).is_some_and(|mark| mark.source == source);
            if self.new.is_none()
                && is_of_source
                && is_made_from(&draft, snapshot)
                && draft.state != VolumeState::Failed
            {
                self.new = Some(draft);
            } else {
                log::warn!(
                    "{} is left from a restore that did not finish, and can be deleted",
                    draft.id
                );
            }
        }
    }

    /// What can be refused before anything is changed.
    pub(super) fn check(&self, cloud: Cloud<'_>) -> Result<()> {
        let Some(old) = self.old.as_ref().filter(|_| self.unfinished().is_none()) else {
            return Ok(());
        };
        if let Some(wait) = unfinished_move(old) {
            return Err(wait.into_error());
        }
        refuse_superseded(old)?;
        refuse_attached(old)?;
        refuse_multi_attach(old)?;
        let mut limits = cloud.profile().tag_limits;
        // A restore has one more tag of its own than a move.
        limits.count -= 1;
        tags::check_fit(old, limits)
    }

    pub(super) fn mark(&self, role: RestoreRole, source: &str) -> RestoreMark {
        RestoreMark {
            role,
            selector: self.selection.key(),
            source: source.to_owned(),
        }
    }
}

fn role_of(volume: &Volume) -> Option<RestoreRole> {
    Some(RestoreMark::of(&volume.tags)?.role)
}

/// A volume that has failed can be replaced, so only an attachment counts.
pub(super) fn refuse_attached(old: &Volume) -> Result<()> {
    if old.attachments.is_empty() && !old.has_anonymous_holder() {
        return Ok(());
    }
    let what = format!("{}, and only a free volume can be replaced", condition(old));
    Err(Error::new(Exit::Unavailable, what)
        .fix("Stop the service and run `volinit down` there, then restore"))
}

fn is_made_from(volume: &Volume, snapshot: &Snapshot) -> bool {
    volume.source.as_ref() == Some(&snapshot.id)
}

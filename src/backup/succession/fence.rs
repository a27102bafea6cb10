//! Seeing to it that of several runs, only one gives a volume the tags.
//!
//! Each run marks its drafts, and then reads a list that shows those marks. So of two runs, at least one
//! sees the other's drafts. It gives way to a later run, and makes an earlier run's drafts void.
//! A draft is judged only after it was made void: it either has the tags by then, or will never be used.

use super::{Phase, Place, Succession, aside};
use crate::acquire::lookup::live;
use crate::cloud::{Fault, TagFilter, Volume};
use crate::error::{Error, Exit, Result};
use crate::identity::VolumeId;
use crate::state::tags::{
    self, Ballot, MoveStage, RUN_TAG, RestoreMark, RestoreRole, STAGE_TAG, VOID_TAG, Void,
};

/// What has become of another run's new volume.
pub(in crate::backup) enum Successor {
    /// There is none that can ever be used.
    None,
    /// It has been given the tags.
    Live(Box<Volume>),
    Gone(VolumeId),
}

/// Whether it is a new volume that has never had the tags.
pub(in crate::backup) fn is_draft(volume: &Volume) -> bool {
    matches!(MoveStage::of(&volume.tags), Some(MoveStage::DraftOf(_)))
        || RestoreMark::of(&volume.tags).is_some_and(|mark| mark.role == RestoreRole::Draft)
}

impl Place {
    /// Whether some run has made the volume for this place.
    fn is_meant_by(&self, volume: &Volume) -> bool {
        if let Some(MoveStage::DraftOf(old) | MoveStage::From(old)) = MoveStage::of(&volume.tags)
            && self.olds.iter().any(|own| own.id == old)
        {
            return true;
        }
        let marks = self.mark.as_ref().zip(RestoreMark::of(&volume.tags));
        marks.is_some_and(|(own, mark)| {
            own.selector == mark.selector && mark.role != RestoreRole::Old
        })
    }
}

impl Succession<'_> {
    /// Fails unless this run's drafts are the only ones that can still come into use.
    pub(in crate::backup) fn fence(&self) -> Result<()> {
        let open = Vec::from_iter(self.places.iter().filter(|place| !place.has_switched()));
        let drafts = Vec::from_iter(open.iter().flat_map(|place| &place.heir));
        let at_work = aside::until_current(self.cloud, "the new volumes", &mut || {
            let listed = self.cloud.list(&[TagFilter::any_value(RUN_TAG)])?;
            let is_shown = |draft: &&Volume| {
                listed
                    .iter()
                    .any(|one| one.id == draft.id && Ballot::of(&one.tags) >= self.ballot)
            };
            if drafts.iter().all(is_shown) {
                return Ok(Some(listed));
            }
            // A run that has taken a draft over may have finished with it.
            for draft in &drafts {
                if live(self.cloud, &draft.id)?.is_some_and(|seen| !is_draft(&seen)) {
                    return Err(self.overtaken(&draft.id));
                }
            }
            Ok(None)
        })?;

        let mut rivals = at_work;
        rivals.retain(|volume| {
            let is_own = Ballot::of(&volume.tags) == self.ballot
                || self.olds().any(|old| old.id == volume.id);
            let is_dead = volume.is_gone() || Void::of(&volume.tags) == Some(Void::Confirmed);
            !is_own && !is_dead && open.iter().any(|place| place.is_meant_by(volume))
        });
        if let Some(later) = rivals
            .iter()
            .find(|rival| Ballot::of(&rival.tags) > self.ballot)
        {
            return Err(self.overtaken(&later.id));
        }
        for rival in rivals {
            if let Successor::Live(winner) = self.make_void(&rival.id)? {
                return Err(self.overtaken(&winner.id));
            }
        }
        Ok(())
    }

    /// Says whether it came too late.
    pub(super) fn make_void(&self, id: &VolumeId) -> Result<Successor> {
        let cloud = self.cloud;
        // To ask again would replace the answer. Only a restore's draft can have been adopted since.
        if self.voided.borrow().contains(id) {
            return Ok(Successor::None);
        }
        let may_be_adopted =
            |seen: &Volume| is_draft(seen) && RestoreMark::of(&seen.tags).is_some();
        match cloud.describe(id)? {
            // While it is being deleted it still takes tags, but may never show them.
            Some(seen) if seen.is_gone() => return Ok(Successor::Gone(id.clone())),
            Some(seen)
                if !may_be_adopted(&seen) && Void::of(&seen.tags) == Some(Void::Confirmed) =>
            {
                return Ok(Successor::None);
            }
            _ => {}
        }
        let asked = Void::Asked.tag(self.ballot);
        match cloud.set_tags(id, &asked) {
            Err(error) if error.fault() == Fault::NotFound => {
                return Ok(Successor::Gone(id.clone()));
            }
            written => written?,
        }
        let mut seen = aside::see(cloud, id, &|seen| seen.get(VOID_TAG) == asked.get(VOID_TAG))?;
        if Ballot::of(&seen.tags) > self.ballot && is_draft(&seen) {
            return Err(self.overtaken(id));
        }
        if is_draft(&seen) {
            // Its run may have ended before it had a ballot, and a mark counts only beside one.
            let mut confirmed = Void::Confirmed.tag(self.ballot);
            if !seen.tags.contains_key(RUN_TAG) {
                confirmed.extend(self.ballot.tag());
            }
            cloud.set_tags(id, &confirmed)?;
            self.voided.borrow_mut().push(id.clone());
            return Ok(Successor::None);
        }
        cloud.remove_tags(id, &[VOID_TAG.into()])?;
        seen.tags.remove(VOID_TAG);
        Ok(Successor::Live(Box::new(seen)))
    }

    /// What an earlier run has made of `old`, which is from [`Self::take`]. `known` are not asked about.
    pub(super) fn successor_of(&self, old: &Volume, known: &[VolumeId]) -> Result<Successor> {
        let mut successor = Successor::None;
        match MoveStage::of(&old.tags) {
            Some(MoveStage::To(heir)) if known.contains(&heir) => return Ok(successor),
            Some(MoveStage::To(heir)) => {
                successor = match live(self.cloud, &heir)? {
                    Some(heir) if !is_draft(&heir) && !tags::is_void(&heir.tags) => {
                        Successor::Live(Box::new(heir))
                    }
                    _ => self.make_void(&heir)?,
                };
            }
            Some(stage) if stage.is_leaving() => {}
            _ if aside::has_any(old) => {}
            _ => return Ok(successor),
        }
        if matches!(successor, Successor::Live(_)) {
            return Ok(successor);
        }
        // Of two runs at once, the one that lost can still overwrite the stage that the other finished with.
        let mark = TagFilter::equals(STAGE_TAG, MoveStage::From(old.id.clone()).value());
        let heir = self.cloud.list(&[mark])?.into_iter().find(|heir| {
            !heir.is_gone()
                && !tags::is_void(&heir.tags)
                && !known.contains(&heir.id)
                && has_tags_of(heir, old)
        });
        Ok(heir.map_or(successor, |heir| Successor::Live(Box::new(heir))))
    }

    /// For a run that has lost. The other may be at work on the old volumes, so nothing is undone.
    pub(super) fn overtaken(&self, id: &VolumeId) -> Error {
        self.phase.set(match self.phase.get() {
            Phase::Withdrawn | Phase::Overtaken => Phase::Overtaken,
            Phase::Preparing | Phase::Committed => Phase::Committed,
        });
        let what = format!("another move or restore has taken over, with {id}");
        Error::new(Exit::Unavailable, what).fix("Let that one finish. If it has ended, see `volinit volume list`, and run this again if need be")
    }
}

/// Whether `heir` has what `old` had to give, so that the same selectors match it.
pub(super) fn has_tags_of(heir: &Volume, old: &Volume) -> bool {
    aside::carried(&old.tags)
        .keys()
        .all(|key| heir.tags.contains_key(key))
}

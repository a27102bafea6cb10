//! Giving the new volumes the tags, which cannot be undone.

use super::fence::is_draft;
use super::{Holders, Place, RESUME, Succession, aside};
use crate::acquire::lookup::live;
use crate::acquire::new_volume::with_tags_aside;
use crate::acquire::refusals::refuse_superseded;
use crate::acquire::request_detach;
use crate::cloud::{DetachMode, TagLimits, Tags, Volume};
use crate::error::{Exit, Result};
use crate::identity::VolumeId;
use crate::order::Order;
use crate::state::sets::is_name;
use crate::state::tags::{
    self, FROM_SET_TAG, MoveStage, RESTORE_TAG, RUN_TAG, RestoreRole, STAGE_TAG, VOID_TAG, Void,
    is_pending,
};
use crate::wait::{Polling, Wait};

impl Place {
    /// All that the heir gets, in one call.
    fn inheritance(&self, heir: &VolumeId, limits: TagLimits) -> Tags {
        let mut given = self.first_tags.clone();
        if let Some(old) = self.olds.first() {
            if self.has_tags_to_give() {
                given = aside::carried(&old.tags);
            }
            given.extend(MoveStage::From(old.id.clone()).tag());
        }
        given.extend(self.mark_as(RestoreRole::New));
        if let Some(mark) = self.mark.as_ref().filter(|mark| is_name(&mark.source))
            && given.len() + aside::OWN_TAGS < limits.count
        {
            given.insert(FROM_SET_TAG.into(), tags::from_set(&mark.source, heir));
        }
        given
    }
}

impl Succession<'_> {
    pub(in crate::backup) fn hand_over(&mut self) -> Result<()> {
        for place in self.places.iter().filter(|place| !place.has_switched()) {
            if let Some(rival) = self.rival_of(place, None)? {
                return Err(self.overtaken(&rival.id));
            }
        }
        self.name_heirs()?;
        self.commit();
        if self.holders() == Holders::Abandoned {
            self.olds().for_each(|old| self.force_off(old));
        }
        for index in 0..self.places.len() {
            let place = &self.places[index];
            if let Some(draft) = place.heir.as_ref().filter(|heir| is_draft(heir)) {
                self.refuse_if_used(place, draft)?;
                let heir = self.give_tags(place, draft)?;
                self.places[index].heir = Some(heir);
            }
        }
        self.remove_marks()
    }

    /// A run that takes an old volume over from now on sees its heir. One that did so before is seen here.
    fn name_heirs(&mut self) -> Result<()> {
        let mut places = self.places.clone();
        for place in &mut places {
            let Some(heir) = &place.heir else { continue };
            let stage = MoveStage::To(heir.id.clone()).tag();
            for old in &mut place.olds {
                self.cloud.set_tags(&old.id, &stage)?;
                // An earlier run may have named the same heir, so the stage alone does not show that a description is current.
                *old = aside::until_current(self.cloud, old.id.as_str(), &mut || {
                    let seen = self.look_at(old)?;
                    let is_named = seen.tags.get(STAGE_TAG) == stage.get(STAGE_TAG);
                    Ok(Some(seen).filter(|seen| is_named || !self.is_own(seen)))
                })?;
                self.check(old)?;
            }
        }
        self.places = places;
        self.note_look()
    }

    /// The holder may never let go, so nothing waits for more than the cloud's answer.
    fn force_off(&self, old: &Volume) {
        for holder in old.holders() {
            match request_detach(self.cloud.for_person(), &old.id, holder, DetachMode::Forced) {
                Ok(()) => log::info!("asked for {} to be detached from {holder} by force", old.id),
                Err(error) => log::warn!(
                    "{} stays attached to {holder}; stop that instance if it comes back: {error}",
                    old.id
                ),
            }
        }
    }

    /// The run that made an adopted draft may have finished with it, and it may have moved on since.
    fn refuse_if_used(&self, place: &Place, draft: &Volume) -> Result<()> {
        let is_adopted = self.adopted.iter().any(|one| one.id == draft.id);
        if is_adopted
            && live(self.cloud, &draft.id)?
                .is_some_and(|seen| !is_draft(&seen) && !self.is_own(&seen))
        {
            for old in &place.olds {
                self.cloud
                    .remove_tags(&old.id, &[RESTORE_TAG.into(), RUN_TAG.into()])?;
            }
            return Err(self.overtaken(&draft.id));
        }
        Ok(())
    }

    fn give_tags(&self, place: &Place, draft: &Volume) -> Result<Volume> {
        let (cloud, id) = (self.cloud, &draft.id);
        let given = place.inheritance(id, cloud.profile().tag_limits);
        cloud.set_tags(id, &given)?;
        // A run that has asked for it to be void goes on to say whether that came in time.
        let heir = aside::until_current(cloud, id.as_str(), &mut || {
            let seen = cloud.describe(id)?;
            Ok(seen.filter(|seen| !is_draft(seen) && Void::of(&seen.tags) != Some(Void::Asked)))
        })?;
        if tags::is_void(&heir.tags) {
            self.take_back(place, &heir, &given)?;
            return Err(self.overtaken(id));
        }
        if let Some(rival) = self.winner_over(place, &heir)? {
            self.take_back(place, &heir, &given)?;
            return Err(self.overtaken(&rival.id));
        }
        log::info!(
            "{id} in {} has the data of {}, and the tags",
            heir.zone,
            place.snapshot()
        );
        Ok(Volume {
            tags: heir.tags,
            ..draft.clone()
        })
    }

    /// A node's new volume gives way if the node sees `heir` in time, which only waiting can tell.
    fn winner_over(&self, place: &Place, heir: &Volume) -> Result<Option<Volume>> {
        let end = self.cloud.now() + self.node_delay();
        let mut waiter = self.cloud.waiter(Polling::Command);
        loop {
            let is_last = self.cloud.now() >= end;
            match self.rival_of(place, Some(heir))? {
                Some(rival) if !is_pending(&rival.tags) => return Ok(Some(rival)),
                Some(rival) if !is_last => {
                    let reason =
                        format!("a node has made {}, and may be about to use it", rival.id);
                    waiter.wait(Wait::new(Exit::Unavailable, reason, RESUME))?;
                }
                _ => return Ok(None),
            }
        }
    }

    /// With no old volume to hold it back, a node may have restored one by itself. A list that shows `heir` is current.
    fn rival_of(&self, place: &Place, heir: Option<&Volume>) -> Result<Option<Volume>> {
        if !place.olds.is_empty() || place.selector.is_empty() {
            return Ok(None);
        }
        let is_heir =
            |volume: &Volume| place.heir.as_ref().is_some_and(|heir| heir.id == volume.id);
        let mut matches = aside::until_current(self.cloud, "the new volumes", &mut || {
            let matches = self.cloud.list(&place.selector)?;
            Ok(Some(matches).filter(|matches| heir.is_none() || matches.iter().any(is_heir)))
        })?;
        // Lists of different ages can all have missed a volume that another run is replacing.
        let mut leaving = with_tags_aside(self.cloud, &place.selector)?;
        leaving.retain(|other| refuse_superseded(other).is_ok());
        matches.append(&mut leaving);
        matches.order_by_key(|volume| is_pending(&volume.tags));
        for other in matches {
            if !is_heir(&other)
                && !other.is_gone()
                && !tags::is_void(&other.tags)
                && !self.cloud.is_root_disk(&other)?
            {
                return Ok(Some(other));
            }
        }
        Ok(None)
    }

    /// Makes a draft again of an heir that has lost, unless a node has come for it.
    fn take_back(&self, place: &Place, heir: &Volume, given: &Tags) -> Result<()> {
        if !tags::is_void(&heir.tags) && !tags::is_unused(&heir.tags) {
            return Ok(());
        }
        let (cloud, mark) = (self.cloud.for_clean_up(), place.draft_mark());
        // A restore's mark goes with the tags, or a rerun after a kill would take them to be there.
        let stays = |key: &String| key == STAGE_TAG && mark.contains_key(key);
        let keys = Vec::from_iter(given.keys().filter(|key| !stays(key)).cloned());
        cloud.remove_tags(&heir.id, &keys)?;
        Ok(cloud.set_tags(&heir.id, &mark)?)
    }

    /// The heirs' marks go last, since they are what shows a rerun how far this one came.
    fn remove_marks(&mut self) -> Result<()> {
        let marks = [RESTORE_TAG, RUN_TAG, VOID_TAG].map(String::from);
        for old in self.olds() {
            self.cloud.remove_tags(&old.id, &marks)?;
            log::info!("{} is kept, with its tags aside", old.id);
        }
        for heir in self.places.iter_mut().flat_map(|place| &mut place.heir) {
            self.cloud.remove_tags(&heir.id, &marks)?;
            heir.tags.retain(|key, _| !marks.contains(key));
        }
        Ok(())
    }

    /// Tidies up after an earlier move that came as far as giving `copy` the tags.
    pub(in crate::backup) fn close(&self, source: &Volume, copy: &Volume) -> Result<()> {
        let stage = MoveStage::To(copy.id.clone());
        if MoveStage::of(&source.tags).as_ref() != Some(&stage) {
            self.cloud.set_tags(&source.id, &stage.tag())?;
        }
        self.leave(&source.id);
        let is_at_rest = matches!(MoveStage::of(&copy.tags), Some(MoveStage::From(_)));
        if is_at_rest && !copy.tags.contains_key(RESTORE_TAG) {
            self.leave(&copy.id);
        }
        Ok(())
    }
}

//! Mending what a run that has lost wrote too late.
//!
//! A write that is under way cannot be stopped. It may land after the winner has finished, and then take the
//! tags from a volume that has got them back, or hide that it has an heir.

use super::fence::{Successor, is_draft};
use super::undo::UNDO_TIME;
use super::{Place, Succession, aside};
use crate::acquire::lookup::live;
use crate::cloud::{Tags, Volume};
use crate::error::Result;
use crate::state::tags::{Ballot, MoveStage, RESTORE_TAG, RUN_TAG, is_leaving, is_void, put_back};
use crate::wait::Polling;

impl Succession<'_> {
    /// It takes each spoilt volume again, as a later run would.
    pub(super) fn repair(&mut self) -> Result<()> {
        self.cloud = self.cloud.with_new_deadline(self.list_lag + UNDO_TIME * 4);
        self.cloud.clock.sleep(self.list_lag);
        for place in self.places.clone() {
            for old in &place.olds {
                if let Some(seen) = self.once_left_alone(old)?
                    && self.is_spoilt(&place, old, &seen)
                {
                    self.settle(&place, old, seen)?;
                }
            }
        }
        Ok(())
    }

    /// `None` while another run is at work on it. One that calls a move off is soon done.
    fn once_left_alone(&self, old: &Volume) -> Result<Option<Volume>> {
        let mut waiter = self.cloud.within(UNDO_TIME).waiter(Polling::Command);
        while let Some(seen) = live(self.cloud, &old.id)? {
            if !seen.tags.contains_key(RUN_TAG) {
                return Ok(Some(seen));
            }
            if MoveStage::of(&seen.tags) != Some(MoveStage::CalledOff) || !waiter.pause() {
                break;
            }
        }
        Ok(None)
    }

    /// `known` is from before the late write.
    fn settle(&mut self, place: &Place, known: &Volume, mut old: Volume) -> Result<()> {
        let cloud = self.cloud;
        self.ballot = Ballot::after([&known.tags].into_iter(), cloud.clock.time_of_day());
        let mut successor = self.take(&mut old, &[])?;
        // The winner may have used this run's draft.
        if let Some(draft) = place
            .heir
            .as_ref()
            .filter(|_| !matches!(successor, Successor::Live(_)))
            && let Some(heir) =
                live(cloud, &draft.id)?.filter(|heir| !is_draft(heir) && !is_void(&heir.tags))
        {
            successor = Successor::Live(Box::new(heir));
        }
        if let Successor::Live(heir) = successor {
            cloud.remove_tags(&old.id, &[RESTORE_TAG.into()])?;
            return self.close(&old, &heir);
        }
        // Then nothing shows that the winner called it off. It may have an heir that no longer says so.
        if is_leaving(&old.tags) && aside::is_all_aside(&old) {
            log::warn!("{} still has its tags aside", old.id);
            return Ok(());
        }
        let lost = self.lost_tags(known, &old);
        if !lost.is_empty() {
            cloud.set_tags(&old.id, &lost)?;
        }
        self.call_off(&old).map(drop)
    }

    /// Whether `seen`, which no run is at work on, shows a write of this one.
    fn is_spoilt(&self, place: &Place, known: &Volume, seen: &Volume) -> bool {
        match MoveStage::of(&seen.tags) {
            Some(MoveStage::Started) => true,
            Some(MoveStage::To(heir)) => place.heir.as_ref().is_some_and(|own| own.id == heir),
            _ => aside::has_any(seen) || !self.lost_tags(known, seen).is_empty(),
        }
    }

    /// Those that this run may have removed too late. Any others were removed on purpose.
    fn lost_tags(&self, known: &Volume, seen: &Volume) -> Tags {
        let (mut lost, left) = (aside::movable(&known.tags), put_back(&seen.tags));
        lost.retain(|key, _| !self.has_seen_withdrawal && !left.contains_key(key));
        lost
    }
}

//! The old volumes: making them this run's, setting their tags aside, and keeping them in sight.

use std::time::Duration;

use super::fence::{Successor, has_tags_of};
use super::undo::UNDO_TIME;
use super::{Holders, Kind, Phase, RESUME, Succession, aside};
use crate::acquire::lookup::{live, not_found};
use crate::acquire::refusals::condition;
use crate::cloud::{DESCRIPTION_LAG, Volume};
use crate::error::{Error, Exit, Result};
use crate::identity::VolumeId;
use crate::state::tags::{Ballot, MoveStage, RUN_TAG, RestoreRole};
use crate::wait::{Polling, Wait};

/// Time enough for a node to attach a volume, write and detach it unseen.
const LONGEST_BLIND_SPELL: Duration = Duration::from_secs(30);

impl Succession<'_> {
    /// Takes every old volume, and fails if one has been replaced, or has lost its tags, since it was listed.
    pub(in crate::backup) fn take_over(&mut self) -> Result<()> {
        let mut places = self.places.clone();
        for place in &mut places {
            let known = Vec::from_iter(
                place
                    .olds
                    .iter()
                    .chain(&place.heir)
                    .map(|volume| volume.id.clone()),
            );
            for old in &mut place.olds {
                if let Successor::Live(heir) = self.take(old, &known)?
                    && (has_tags_of(&heir, old) || heir.tags.contains_key(RUN_TAG))
                {
                    self.leave(&old.id);
                    return Err(self.overtaken(&heir.id));
                }
            }
        }
        let listed = std::mem::replace(&mut self.places, places);
        let mut pairs = listed.iter().zip(&self.places);
        match pairs.find(|(listed, now)| listed.has_tags_to_give() && !now.has_tags_to_give()) {
            Some((_, place)) => {
                let what = format!("{} has lost its tags since it was listed", place.olds[0].id);
                Err(Error::new(Exit::Unavailable, what).fix("Run it again"))
            }
            None => Ok(()),
        }
    }

    /// Marks `old` as this run's, which stops any other, and describes it as it is now.
    pub(in crate::backup) fn take(
        &self,
        old: &mut Volume,
        known: &[VolumeId],
    ) -> Result<Successor> {
        *old = aside::write_and_see(self.cloud, &old.id, &self.ballot.tag(), RUN_TAG)?;
        if MoveStage::of(&old.tags) == Some(MoveStage::CalledOff) {
            log::info!(
                "waiting, since another run may still be giving {} its tags back",
                old.id
            );
            self.cloud.clock.sleep(UNDO_TIME + UNDO_TIME / 2);
            *old = aside::write_and_see(self.cloud, &old.id, &self.ballot.tag(), RUN_TAG)?;
        }
        self.taken_at.set(self.cloud.now());
        self.successor_of(old, known)
    }

    /// Afterwards no node can select an old volume.
    pub(in crate::backup) fn withdraw(&mut self) -> Result<()> {
        if self.phase.get() == Phase::Preparing {
            self.phase.set(Phase::Withdrawn);
        }
        let cloud = self.cloud;
        self.olds().try_for_each(|old| self.check(old))?;
        self.olds().try_for_each(|old| self.name_as_heir(old))?;
        for place in &mut self.places {
            let mut marks = place.mark_as(RestoreRole::Old);
            marks.extend(MoveStage::Started.tag());
            let has_switched = place.has_switched();
            for old in &mut place.olds {
                if !has_switched {
                    cloud.set_tags(&old.id, &marks)?;
                    old.tags.extend(marks.clone());
                }
                aside::set_aside(cloud, old)?;
                log::info!(
                    "set the tags of {} aside, so that no node claims it",
                    old.id
                );
            }
        }
        self.withdrawn_at = cloud.now();
        for old in self.olds() {
            let seen = aside::until_current(cloud, old.id.as_str(), &mut || {
                let seen = self.look_at(old)?;
                Ok(Some(seen).filter(|seen| aside::is_all_aside(seen) || !self.is_own(seen)))
            })?;
            self.check(&seen)?;
        }
        self.has_seen_withdrawal = true;
        Ok(())
    }

    /// `old` is about to lose the tag that says where it came from, so its predecessor must say so.
    fn name_as_heir(&self, old: &Volume) -> Result<()> {
        if let Some(MoveStage::From(id)) = MoveStage::of(&old.tags)
            && let Some(earlier) = live(self.cloud, &id)?
            && MoveStage::of(&earlier.tags) == Some(MoveStage::Started)
            && !earlier.tags.contains_key(RUN_TAG)
        {
            self.cloud
                .set_tags(&id, &MoveStage::To(old.id.clone()).tag())?;
        }
        Ok(())
    }

    /// A node may yet choose an old volume from an old list.
    pub(in crate::backup) fn await_latecomers(&self) -> Result<()> {
        let end = self.withdrawn_at + self.node_delay();
        let mut waiter = self.cloud.waiter(Polling::Command);
        while self.olds().next().is_some() && self.cloud.now() < end {
            let reason = "a node may still find the old volumes in a list that lags";
            waiter.wait(Wait::new(Exit::Unavailable, reason, RESUME))?;
            self.watch()?;
        }
        Ok(())
    }

    /// Fails unless each old volume is still this run's, and as free as it has to be.
    pub(in crate::backup) fn watch(&self) -> Result<()> {
        self.olds()
            .try_for_each(|old| self.check(&self.look_at(old)?))?;
        self.note_look()
    }

    /// A move's snapshot is good only while its source is in sight.
    pub(super) fn note_look(&self) -> Result<()> {
        let now = self.cloud.clock.time_of_day();
        let last_look = self
            .last_look
            .replace(Some(now))
            .filter(|_| self.kind == Kind::Move);
        let unseen = last_look
            .and_then(|last| now.duration_since(last).ok())
            .unwrap_or_default();
        if unseen <= LONGEST_BLIND_SPELL {
            return Ok(());
        }
        self.commit();
        let what = format!(
            "{} was out of sight for {} s, so it may have been written to",
            self.places[0].olds[0].id,
            unseen.as_secs()
        );
        Err(Error::new(Exit::Cloud, what).fix(format!("Its tags are still aside. {RESUME}")))
    }

    /// Passes over descriptions from before this run took the volume.
    pub(super) fn look_at(&self, old: &Volume) -> Result<Volume> {
        aside::until_current(self.cloud, old.id.as_str(), &mut || {
            let may_lag = self.cloud.now() - self.taken_at.get() < DESCRIPTION_LAG;
            let seen = match self.cloud.describe(&old.id)? {
                // The volume may itself be newer than the description.
                None if may_lag => return Ok(None),
                Some(seen) if !seen.is_gone() => seen,
                _ => return Err(not_found(self.cloud, &old.id)),
            };
            let stage = MoveStage::of(&seen.tags);
            let has_new_heir =
                matches!(stage, Some(MoveStage::To(_))) && stage != MoveStage::of(&old.tags);
            let is_current = Ballot::of(&seen.tags) >= self.ballot || has_new_heir || !may_lag;
            Ok(is_current.then_some(seen))
        })
    }

    pub(super) fn is_own(&self, old: &Volume) -> bool {
        Ballot::of(&old.tags) == self.ballot
    }

    pub(super) fn check(&self, old: &Volume) -> Result<()> {
        if !self.is_own(old) {
            return Err(self.overtaken(&old.id));
        }
        if !self.is_held(old) || self.holders() != Holders::Refused {
            return Ok(());
        }
        let mut refusal = self.in_use(old).into_error();
        if self.kind == Kind::Move {
            let what = format!(
                "{} since the move began, so a copy would be out of date",
                condition(old)
            );
            refusal =
                Error::new(Exit::Unavailable, what).fix("Run volinit down there, then move it");
        }
        Err(refusal)
    }

    /// Takes this run's mark off a volume.
    pub(super) fn leave(&self, id: &VolumeId) {
        if let Err(error) = self.cloud.for_tidying().remove_tags(id, &[RUN_TAG.into()]) {
            log::warn!("could not remove the tag {RUN_TAG} from {id}: {error}");
        }
    }
}

//! Giving the old volumes their tags back, so that the service can start again.

use std::time::Duration;

use super::fence::Successor;
use super::{Kind, Phase, Succession, aside};
use crate::backup::moving::snapshots_of_moves;
use crate::backup::taking;
use crate::cloud::Volume;
use crate::error::Result;
use crate::state::tags::{MoveStage, RESTORE_TAG, RUN_TAG, STAGE_TAG, is_leaving, put_back};

/// A run that takes over an undo waits this out, so that no tag comes back behind its back.
pub(super) const UNDO_TIME: Duration = Duration::from_secs(14);
pub(in crate::backup) const OF_AN_UNFINISHED_MOVE: &str = "an unfinished move took";

impl Succession<'_> {
    /// Runs the steps. If they cannot succeed, it undoes them.
    pub(in crate::backup) fn or_undo(
        &mut self,
        steps: &mut dyn FnMut(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let Err(error) = steps(self) else {
            return Ok(());
        };
        let has_time = self.cloud.time_left() >= Duration::from_secs(1);
        self.cloud = self.cloud.for_clean_up();
        let undone = match self.phase.get() {
            Phase::Preparing => self.leave_all(),
            Phase::Withdrawn if has_time => self.undo(),
            Phase::Withdrawn => {
                log::warn!(
                    "the tags stay aside, so no node can start until the {} is resumed",
                    self.name()
                );
                Ok(())
            }
            Phase::Committed => Ok(()),
            Phase::Overtaken => self.repair(),
        };
        if let Err(cause) = undone {
            log::warn!("the tags may still be aside, until this is run again: {cause}");
        }
        Err(error)
    }

    /// An earlier run's mark stays, since without it the volume would look as if it had been replaced.
    fn leave_all(&self) -> Result<()> {
        let was_unfinished = |old: &Volume| old.tags.contains_key(RUN_TAG) && is_leaving(&old.tags);
        for old in self.olds().filter(|old| !was_unfinished(old)) {
            if self
                .cloud
                .describe(&old.id)?
                .is_some_and(|seen| self.is_own(&seen))
            {
                self.leave(&old.id);
            }
        }
        Ok(())
    }

    /// A restore's drafts stay for the next try.
    fn undo(&self) -> Result<()> {
        let mut olds = Vec::new();
        for old in self.olds() {
            olds.push(self.look_at(old)?);
        }
        if !olds.iter().all(|old| self.is_own(old)) {
            return Ok(());
        }
        for draft in &self.adopted {
            if let Successor::Live(heir) = self.make_void(&draft.id)? {
                return Err(self.overtaken(&heir.id));
            }
        }
        olds.iter().try_for_each(|old| self.call_off(old).map(drop))
    }

    /// `old` is this run's, and has no heir that can come into use.
    pub(in crate::backup) fn call_off(&self, old: &Volume) -> Result<Volume> {
        let id = &old.id;
        let mut old = aside::write_and_see(self.cloud, id, &MoveStage::CalledOff.tag(), STAGE_TAG)?;
        // An earlier undo may have left the same stage.
        if !self.is_own(&old) {
            old = self.look_at(&old)?;
        }
        if !self.is_own(&old) {
            return Err(self.overtaken(id));
        }
        let marks = [STAGE_TAG, RUN_TAG, RESTORE_TAG].map(String::from);
        let in_time = self.cloud.with_new_deadline(UNDO_TIME);
        aside::put_back(in_time, &old)?;
        in_time.remove_tags(id, &marks)?;
        log::info!("called the {} off: {id} has its tags back", self.name());

        if self.kind == Kind::Move {
            self.discard_drafts(id);
            let snapshots = snapshots_of_moves(self.cloud.if_possible(), id).unwrap_or_default();
            taking::discard(self.cloud, &snapshots, OF_AN_UNFINISHED_MOVE);
        }
        old.tags = put_back(&old.tags);
        old.tags.retain(|key, _| !marks.contains(key));
        Ok(old)
    }
}

//! Following a request that the cloud has accepted, and that can still fail.

use std::time::Instant;

use super::{AttachOutcome, Attacher, RequestState, Witness};
use crate::cloud::{CloudError, DESCRIPTION_LAG, Fault, Operation, Progress};
use crate::error::Result;
use crate::wait::Polling;

/// Such a request, and what was known before it. Its failure makes that true again.
pub(super) struct Pending {
    pub operation: Operation,
    pub earlier_request: RequestState,
    pub had_requested: bool,
}

/// Operations have been failing for a reason that may pass.
pub(super) struct LateFailure {
    since: Instant,
    /// The latest reason.
    pub cause: CloudError,
}

impl Attacher<'_> {
    /// Watches the operation beside the witness, until either has something to say.
    pub(super) fn follow<W: Witness>(
        &mut self,
        pending: Pending,
        witness: &mut W,
    ) -> Result<Option<AttachOutcome<W::Proof>>> {
        let mut waiter = self.cloud.waiter(Polling::Operation);
        let mut seen_at = self.cloud.now();
        // An operation that cannot be seen leaves it to the descriptions.
        while self.cloud.now() - seen_at <= DESCRIPTION_LAG {
            if let Some(proof) = self.pause(&mut waiter, false, witness)? {
                return Ok(Some(AttachOutcome::Attached(proof)));
            }
            match self
                .patiently(&|volumes, deadline| volumes.progress(&pending.operation, deadline))
            {
                None => {}
                Some(Progress::UnderWay) => seen_at = self.cloud.now(),
                Some(Progress::Done) => {
                    self.asked_at = self.cloud.now();
                    break;
                }
                Some(Progress::Failed(error)) => {
                    self.request = pending.earlier_request;
                    self.has_requested = pending.had_requested;
                    return self.judge_late_failure(error, witness);
                }
            }
        }
        self.late_failure = None;
        Ok(None)
    }

    /// Where no description shows an attach under way, a conflict may be with a request from before a reboot.
    /// So a pool goes on only once a holder shows, unless calls are too scarce to look.
    pub(super) fn turns_out_to_be_coming(&mut self) -> Result<bool> {
        let profile = self.cloud.profile();
        if !self.manner.has_alternatives || !profile.hides_changes || profile.budget.is_some() {
            return Ok(false);
        }
        let mut waiter = self
            .cloud
            .within(DESCRIPTION_LAG)
            .waiter(Polling::Operation);
        self.describe_again()?;
        while self.volume.is_free() && waiter.pause() {
            self.describe_again()?;
        }
        Ok(self.state_here().is_some())
    }

    /// As [`Self::judge_refusal`], with the retries that [`crate::cloud::Cloud::call`] gives a refusal that comes at once.
    fn judge_late_failure<W: Witness>(
        &mut self,
        cause: CloudError,
        witness: &mut W,
    ) -> Result<Option<AttachOutcome<W::Proof>>> {
        let now = self.cloud.now();
        let since = match self.late_failure.take() {
            Some(earlier) if earlier.cause.fault() == cause.fault() => earlier.since,
            _ => now,
        };
        let is_excused = self.cloud.excuses_denial(&cause, now - since);
        if !cause.may_pass() && !is_excused {
            // It was refused, and not dropped.
            self.times_accepted -= 1;
            return self.judge_refusal(cause, witness);
        }
        // The cloud's own trouble does not say that nothing was done.
        if cause.fault() == Fault::Transient {
            self.note_uncertainty();
        }
        if self.times_accepted >= self.manner.max_drops {
            return Err(cause.into());
        }
        self.late_failure = Some(LateFailure { since, cause });
        Ok(None)
    }
}

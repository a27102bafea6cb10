//! A change that a cloud has accepted, and that can still fail.

use super::{CloudError, CloudResult, Fault, Volumes};
use crate::clock::Deadline;
use crate::wait::Waiter;

/// The provider's handle on such a change. Only that provider knows its form.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Operation(pub String);

/// How far an [`Operation`] has come.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Progress {
    UnderWay,
    Done,
    /// It has ended, and this is the refusal that the request would have had at once.
    Failed(CloudError),
}

/// What an operation is doing to a volume, whoever asked for it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Activity {
    Attach { instance: String },
    Detach,
    Other,
}

impl Operation {
    /// Waits for its end. If that cannot be learnt, the fault is `Transient`, since it may yet take effect.
    pub(crate) fn finish(
        &self,
        action: &str,
        volumes: &dyn Volumes,
        waiter: &mut Waiter<'_>,
    ) -> CloudResult<()> {
        await_change(action, waiter, &mut |deadline| {
            volumes.progress(self, deadline)
        })
    }

    /// An error only if it is seen to fail in time.
    pub(crate) fn watch_for_failure(
        &self,
        volumes: &dyn Volumes,
        waiter: &mut Waiter<'_>,
    ) -> CloudResult<()> {
        match last_look(waiter, &mut |deadline| volumes.progress(self, deadline)) {
            Ok(Progress::Failed(error)) => Err(error),
            _ => Ok(()),
        }
    }
}

type Look<'a> = &'a mut dyn FnMut(Deadline) -> CloudResult<Progress>;

/// As [`Operation::finish`], for any way to look at a change.
pub(super) fn await_change(
    action: &str,
    waiter: &mut Waiter<'_>,
    look: Look<'_>,
) -> CloudResult<()> {
    match last_look(waiter, look) {
        Ok(Progress::Done) => Ok(()),
        Ok(Progress::Failed(error)) => Err(error),
        Ok(Progress::UnderWay) => Err(CloudError::transient(
            action,
            "it was accepted, and has not ended",
        )),
        Err(error) => Err(error.with_fault(Fault::Transient)),
    }
}

/// Looks until the change has ended, it cannot be seen, or the time is up.
fn last_look(waiter: &mut Waiter<'_>, look: Look<'_>) -> CloudResult<Progress> {
    let mut seen = Ok(Progress::UnderWay);
    while waiter.pause() {
        seen = look(waiter.deadline());
        match &seen {
            Ok(Progress::UnderWay) => {}
            Err(error) if error.may_pass() => {}
            _ => break,
        }
    }
    seen
}

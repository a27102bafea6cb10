//! Google accepts a change at once, and makes or refuses it later, in an operation.

use std::time::{Duration, Instant};

use serde_json::Value;

use super::api::Api;
use super::faults;
use super::names::{is_name, scope_of};
use super::replies::text;
use crate::clock::{Deadline, SystemClock};
use crate::cloud::operation::await_change;
use crate::cloud::transport::rest::{Call, required};
use crate::cloud::{CloudResult, Fault, Operation, Progress};
use crate::wait::{Polling, Waiter};

/// Even `--timeout 0` waits this long for a change that was accepted.
const SHORTEST_WAIT: Duration = Duration::from_secs(2);

/// The handle on a change that `reply` has accepted: its action, a space, and the operation's path.
pub(super) fn accepted(action: &str, reply: &Value) -> CloudResult<Operation> {
    if let Progress::Failed(error) = progress_in(action, reply) {
        return Err(error);
    }
    let name = required(
        action,
        "name",
        Some(text(reply, "name")).filter(|name| is_name(name)),
    )?;
    let scope = scope_of(text(reply, "selfLink"));
    Ok(Operation(format!("{action} {scope}/operations/{name}")))
}

fn progress_in(action: &str, operation: &Value) -> Progress {
    if operation["status"] != "DONE" {
        return Progress::UnderWay;
    }
    faults::of_operation(action, operation).map_or(Progress::Done, Progress::Failed)
}

impl Api {
    pub(super) fn progress(
        &self,
        operation: &Operation,
        deadline: Deadline,
    ) -> CloudResult<Progress> {
        let (action, path) = operation.0.split_once(' ').unwrap_or_default();
        Ok(progress_in(
            action,
            &self.get("operations.get", path, deadline)?,
        ))
    }

    /// Asks for a change, and waits for its end.
    pub(super) fn change(&self, call: Call<'_>, deadline: Deadline) -> CloudResult<()> {
        let reply = self.send(call, deadline)?;
        self.finish(call.action, &reply, deadline)
    }

    pub(super) fn finish(
        &self,
        action: &str,
        reply: &Value,
        deadline: Deadline,
    ) -> CloudResult<()> {
        let operation = accepted(action, reply)?;
        if reply["status"] == "DONE" {
            return Ok(());
        }
        watch(action, Polling::QuickChange, deadline, &mut |deadline| {
            self.progress(&operation, deadline)
        })
    }
}

/// Waits until a change that was accepted has come far enough. A look that is refused is final, since
/// asking for the change again would only lead to the same refusal.
pub(super) fn watch(
    action: &str,
    polling: Polling,
    mut deadline: Deadline,
    look: &mut dyn FnMut(Deadline) -> CloudResult<Progress>,
) -> CloudResult<()> {
    let now = Instant::now();
    if deadline.left(now) < SHORTEST_WAIT {
        deadline = Deadline::after(now, SHORTEST_WAIT);
    }
    let mut waiter = Waiter::new(&SystemClock, deadline, polling);
    await_change(action, &mut waiter, &mut |deadline| match look(deadline) {
        Err(error) if error.fault() == Fault::Denied => {
            Ok(Progress::Failed(error.with_fault(Fault::Rejected)))
        }
        answer => answer,
    })
}

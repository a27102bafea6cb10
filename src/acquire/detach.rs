//! Detaching a volume, and waiting until the cloud shows that it has let go.

use std::time::Duration;

use super::in_flight::{self, Request};
use crate::clock::{Deadline, Took};
use crate::cloud::{
    AttachmentState, Cloud, CloudError, CloudResult, DESCRIPTION_LAG, DetachMode, Fault, Operation,
    Volume, Volumes,
};
use crate::error::{Exit, Result};
use crate::identity::VolumeId;
use crate::state::intent;
use crate::wait::{Polling, Wait};

/// So many descriptions may be too old to show a request, which is then not repeated.
const LOOKS_BEFORE_ASKING_AGAIN: u32 = 5;
/// A volume could pass to another instance while a slower description is on its way.
const OLDEST_HOLDER: Duration = Duration::from_secs(4);
/// A request whose reply was lost is taken to arrive within this time, or never.
pub(super) const LATEST_ARRIVAL: Duration = Duration::from_secs(20);
const DETACH: &str = "detach volume";

/// Returns the volume as last described, or `None` if it no longer exists. Not attached is success.
pub fn detach_and_wait(
    cloud: Cloud<'_>,
    id: &VolumeId,
    instance: &str,
    mode: DetachMode,
) -> Result<Option<Volume>> {
    request_detach(cloud, id, instance, mode)?;
    await_detach(cloud, id, instance, mode)
}

/// The second half of [`detach_and_wait`].
pub(crate) fn await_detach(
    cloud: Cloud<'_>,
    id: &VolumeId,
    instance: &str,
    mode: DetachMode,
) -> Result<Option<Volume>> {
    let mut waiter = cloud.waiter(Polling::Detach);
    let mut looks = 0;
    let mut asked_at = cloud.now();
    loop {
        let volume = cloud.describe(id)?;
        looks += 1;
        let state = volume.as_ref().and_then(|volume| volume.state_on(instance));
        let has_left = match &volume {
            Some(_) if state.is_some() => false,
            // It can show as free while its disk is still plugged in.
            Some(volume) if volume.is_free() => !in_flight::is_detach_running(cloud, id)?,
            Some(volume) => !volume.has_anonymous_holder(),
            None => true,
        };
        if has_left {
            intent::forget(id);
            in_flight::end(cloud, id, Request::Detach);
            log::info!("detached {id} from {instance} ({})", Took(waiter.elapsed()));
            return Ok(volume);
        }
        let fix = "See whether it is still mounted or open there, perhaps in a container";
        waiter.wait(Wait::new(
            Exit::Unavailable,
            format!("{id} is detaching from {instance}"),
            fix,
        ))?;
        // If a second request overtook the first, that one could take the volume from its next holder.
        let is_safe =
            cloud.profile().detach_names_holder || cloud.now() - asked_at > LATEST_ARRIVAL;
        // A detach can be refused while an attach is under way, or be accepted and then dropped.
        if is_safe
            && looks >= LOOKS_BEFORE_ASKING_AGAIN
            && state != Some(AttachmentState::Detaching)
        {
            request_detach(cloud, id, instance, mode)?;
            asked_at = cloud.now();
        }
    }
}

/// Asks for the detach, and learns whether it fails after it was accepted. Not attached is success.
/// The fault is `Transient` if it may happen all the same.
pub(crate) fn request_detach(
    cloud: Cloud<'_>,
    id: &VolumeId,
    instance: &str,
    mode: DetachMode,
) -> CloudResult<()> {
    let mut _turn = None;
    if !cloud.profile().detach_names_holder {
        // A killed run's request may still arrive, and must not be overtaken.
        if in_flight::age(cloud, id, Request::Detach).is_some_and(|age| age < LATEST_ARRIVAL) {
            return Ok(());
        }
        _turn = Some(cloud.take_turn());
    }
    // A refusal says nothing of an earlier run's request, or of an attempt whose reply was lost.
    let mut may_be_under_way = in_flight::has(cloud, id, Request::Detach);
    let answer = unless_detached(cloud.call(|provider, deadline| {
        let volumes = provider.volumes()?;
        send_detach(cloud, volumes, id, instance, mode, deadline)
            .and_then(|operation| watch_for_failure(cloud, volumes, operation))
            .inspect_err(|error| may_be_under_way |= error.fault() == Fault::Transient)
    }));
    answer.map_err(|error| {
        if may_be_under_way {
            return error.with_fault(Fault::Transient);
        }
        in_flight::end(cloud, id, Request::Detach);
        error
    })
}

/// An operation that is slow, or cannot be seen, leaves it to the descriptions.
fn watch_for_failure(
    cloud: Cloud<'_>,
    volumes: &dyn Volumes,
    operation: Option<Operation>,
) -> CloudResult<()> {
    let mut waiter = cloud.within(DESCRIPTION_LAG).waiter(Polling::Operation);
    operation.map_or(Ok(()), |operation| {
        operation.watch_for_failure(volumes, &mut waiter)
    })
}

/// One attempt, which never takes the volume from another instance than this one.
pub(super) fn send_detach(
    cloud: Cloud<'_>,
    volumes: &dyn Volumes,
    id: &VolumeId,
    instance: &str,
    mode: DetachMode,
    deadline: Deadline,
) -> CloudResult<Option<Operation>> {
    let is_blind = !cloud.profile().detach_names_holder;
    if is_blind {
        confirm_holder(cloud, volumes, id, instance, deadline).map_err(|error| {
            match error.fault() {
                // Nothing has been sent, so the caller need not wonder whether it took effect.
                Fault::Transient => error.with_fault(Fault::Throttled),
                _ => error,
            }
        })?;
    }
    in_flight::begin(cloud, id, Request::Detach);
    match volumes.detach(id, instance, mode, deadline) {
        // It may still be on its way, so it counts as accepted, and is not repeated at once.
        Err(error) if is_blind && error.fault() == Fault::Transient => {
            log::warn!("{id} may or may not be detaching: {error}");
            Ok(None)
        }
        answer => answer,
    }
}

/// The holder is read last: a volume that was at rest, and is then still held, is not about to move on.
fn confirm_holder(
    cloud: Cloud<'_>,
    volumes: &dyn Volumes,
    id: &VolumeId,
    instance: &str,
    deadline: Deadline,
) -> CloudResult<()> {
    // The change may also be an attach to this instance, which no description shows yet.
    if volumes.activity(id, deadline)?.is_some() {
        let what = format!("another change of {id} is under way");
        return Err(CloudError::transient(DETACH, what));
    }
    let asked_at = cloud.now();
    let volume = volumes.describe(id, deadline)?;
    if volume.is_none_or(|volume| volume.attachment_to(instance).is_none()) {
        let what = format!("{instance} does not hold {id}");
        return Err(CloudError::new(Fault::Conflict, DETACH, what));
    }
    if cloud.now() - asked_at > OLDEST_HOLDER {
        let what = format!("the cloud answers too slowly to tell who holds {id} now");
        return Err(CloudError::transient(DETACH, what));
    }
    Ok(())
}

/// It may be detached already, which the next description will show.
fn unless_detached(answer: CloudResult<()>) -> CloudResult<()> {
    match answer {
        Err(error) if matches!(error.fault(), Fault::Conflict | Fault::NotFound) => {
            log::debug!("{error}");
            Ok(())
        }
        answer => answer,
    }
}

//! Detaching a volume, and waiting until the cloud shows that it has let go.

use crate::clock::Took;
use crate::cloud::{AttachmentState, Cloud, CloudResult, DetachMode, Fault, Volume};
use crate::error::{Exit, Result};
use crate::identity::VolumeId;
use crate::state::intent;
use crate::wait::{Polling, Wait};

/// So many descriptions may be too old to show a request, which is then not repeated.
const LOOKS_BEFORE_ASKING_AGAIN: u32 = 5;

/// Returns the volume as last described, or `None` if it no longer exists. Not attached is success.
pub(crate) fn detach_and_wait(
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
    loop {
        let volume = cloud.describe(id)?;
        looks += 1;
        let state = volume.as_ref().and_then(|volume| volume.state_on(instance));
        if state.is_none() && !volume.as_ref().is_some_and(Volume::has_anonymous_holder) {
            intent::forget(id);
            log::info!("detached {id} from {instance} ({})", Took(waiter.elapsed()));
            return Ok(volume);
        }
        let fix = "See whether it is still mounted or open there, perhaps in a container";
        waiter.wait(Wait::new(
            Exit::Unavailable,
            format!("{id} is detaching from {instance}"),
            fix,
        ))?;
        // A detach can be refused while an attach is under way, or be accepted and then dropped.
        if looks >= LOOKS_BEFORE_ASKING_AGAIN && state != Some(AttachmentState::Detaching) {
            request_detach(cloud, id, instance, mode)?;
        }
    }
}

pub(crate) fn request_detach(
    cloud: Cloud<'_>,
    id: &VolumeId,
    instance: &str,
    mode: DetachMode,
) -> CloudResult<()> {
    match cloud.call(|provider, deadline| provider.volumes()?.detach(id, instance, mode, deadline))
    {
        // It may be detached already, which the next description will show.
        Err(error) if matches!(error.fault(), Fault::Conflict | Fault::NotFound) => {
            log::debug!("{error}");
            Ok(())
        }
        answer => answer,
    }
}

//! `volume attach`, for this instance or another.

use std::time::Duration;

use super::shared::details::details;
use super::shared::instances::resolve_one;
use super::shared::premises::local_device;
use crate::acquire::attach::{AttachOutcome, Attacher, Manner, Witness};
use crate::acquire::lookup::{existing, not_found};
use crate::acquire::{await_departure, host};
use crate::cloud::{AttachmentState, Cloud, DevicePath, Volume};
use crate::commands::shared::view::Shown;
use crate::error::{Error, Exit, Result};
use crate::identity::VolumeId;

pub(crate) fn attach(
    cloud: Cloud<'_>,
    id: &VolumeId,
    instance_flag: Option<&str>,
) -> Result<Shown> {
    let mut volume = existing(cloud, id)?;
    let Some(instance) = resolve_one(cloud, &volume, instance_flag)? else {
        let what = format!(
            "cannot attach {id} to {}",
            instance_flag.unwrap_or_default()
        );
        return Err(Error::new(Exit::NoMatch, what).fix("Give an instance's ID or its node name"));
    };
    // A disk that is leaving this machine has the name of its old attachment, wherever it is to go.
    let holder = volume.holders().first().copied().unwrap_or(&instance);
    let locator = host::locator(cloud, &volume, holder, DevicePath::Untrusted);
    if await_departure(cloud, &volume.id, &locator)? {
        volume = existing(cloud, &volume.id)?;
    }
    let mut witness = Descriptions {
        cloud,
        instance: &instance,
        is_this_machine: instance_flag.is_none(),
    };
    let mut attacher = Attacher::new(cloud, Manner::FOR_PERSON, &instance, volume);
    // For a person, only a volume that has been deleted is ever lost.
    let AttachOutcome::Attached(()) = attacher.run(&mut witness)? else {
        return Err(not_found(cloud, id));
    };

    let json = details(cloud, &attacher.volume);
    let text = match json["device"].as_str() {
        Some(device) => format!("{id} is attached to {instance} as {device}"),
        None => format!("{id} is attached to {instance}"),
    };
    Ok(Shown { json, text })
}

/// Takes the cloud's word for the attachment, and for this machine the kernel's as well.
struct Descriptions<'a> {
    cloud: Cloud<'a>,
    instance: &'a str,
    is_this_machine: bool,
}

impl Witness for Descriptions<'_> {
    type Proof = ();

    fn wait_for(&mut self, volume: &Volume, limit: Duration) -> Result<Option<()>> {
        self.cloud.clock.sleep(limit);
        if volume.state_on(self.instance) != Some(AttachmentState::Attached) {
            return Ok(None);
        }
        if self.is_this_machine && local_device(self.cloud, volume)?.is_none() {
            return Ok(None);
        }
        Ok(Some(()))
    }

    fn relies_on_descriptions(&self, _: &Volume) -> bool {
        true
    }
}

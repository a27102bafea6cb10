//! Looking up what a person has named, or has left to this machine.

use std::time::Duration;

use crate::cloud::{Cloud, Fault, Node, Volume};
use crate::error::{Error, Exit, Result};
use crate::identity::VolumeId;

/// The volume, unless it is gone or going.
pub(crate) fn live(cloud: Cloud<'_>, id: &VolumeId) -> Result<Option<Volume>> {
    Ok(cloud.describe(id)?.filter(|volume| !volume.is_gone()))
}

pub(crate) fn existing(cloud: Cloud<'_>, id: &VolumeId) -> Result<Volume> {
    live(cloud, id)?.ok_or_else(|| not_found(cloud, id))
}

/// The ID of the volume that has this name now, so that all of a command means one volume. Anything else stays as it is.
pub(crate) fn lasting_id(cloud: Cloud<'_>, id: &VolumeId) -> Result<VolumeId> {
    if (cloud.profile().is_name)(id.as_str())
        && let Some(volume) = cloud.describe(id)?
    {
        return Ok(volume.id);
    }
    Ok(id.clone())
}

pub(crate) fn not_found(cloud: Cloud<'_>, id: &VolumeId) -> Error {
    Error::new(Exit::NoMatch, no_such(cloud, id)).fix("Check the ID and --region")
}

pub(crate) fn no_such(cloud: Cloud<'_>, id: &VolumeId) -> String {
    match region(cloud) {
        Some(region) => format!("there is no volume {id} in {region}"),
        None => format!("there is no volume {id}"),
    }
}

pub(crate) fn region(cloud: Cloud<'_>) -> Option<String> {
    cloud.try_once(|provider, deadline| provider.account()?.region(deadline))?
}

/// This machine, as the default of `argument`. Outside the cloud, metadata is not waited for.
pub(crate) fn this_node(cloud: Cloud<'_>, argument: &str) -> Result<Node> {
    if (cloud.profile().hosts_this_machine)() {
        return Ok(cloud.for_person().node()?);
    }
    cloud.within(Duration::ZERO).node().map_err(|cause| {
        if cause.fault() == Fault::Usage {
            return cause.into();
        }
        Error::usage(format!(
            "this machine is not an instance of the cloud ({})",
            cause.summary()
        ))
        .fix(format!("Give {argument}"))
    })
}

//! From an ID that a person gave to the volume, and to its device if that is here.

use crate::acquire::host;
use crate::cloud::{Cloud, DevicePath, Volume};
use crate::commands::shared::machine::this_node;
use crate::disk::{self, Device};
use crate::error::{Error, Exit, Result};
use crate::identity::VolumeId;

/// The volume, unless it is gone or going.
pub(crate) fn live(cloud: Cloud<'_>, id: &VolumeId) -> Result<Option<Volume>> {
    Ok(cloud.describe(id)?.filter(|volume| !volume.is_gone()))
}

pub(crate) fn existing(cloud: Cloud<'_>, id: &VolumeId) -> Result<Volume> {
    live(cloud, id)?.ok_or_else(|| not_found(cloud, id))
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

/// The volume's device on this machine. Metadata is asked only where no serial can tell.
pub(crate) fn local_device(cloud: Cloud<'_>, volume: &Volume) -> Result<Option<Device>> {
    let mut locator = cloud
        .disks()
        .locator(&volume.id, None, DevicePath::Untrusted);
    for holder in volume.holders() {
        let on_holder = host::locator(cloud, volume, holder, DevicePath::Untrusted);
        if on_holder.name().is_some()
            && this_node(cloud, "the command on the instance that holds the volume")?.id == holder
        {
            locator = on_holder;
        }
    }
    disk::find(&locator)
}

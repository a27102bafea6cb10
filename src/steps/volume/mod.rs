//! `volinit volume`: a volume's life apart from booting. Everything here also works from outside the cloud.

mod attach;
mod create;
mod delete;
mod list;
mod moving;
mod progress;
mod resize;
mod snapshot;
pub mod view;
mod zone;

use std::time::Duration;

pub use self::attach::{attach, detach};
pub use self::create::create;
pub use self::delete::delete;
pub use self::list::{list, show};
pub use self::moving::move_to;
pub use self::resize::resize;
pub use self::snapshot::snapshot;
use super::{QUESTION_TIME, host};
use crate::cloud::{Cloud, DeviceHint, Node, Tags, Volume, VolumeState, dmi};
use crate::disk::{self, Device};
use crate::error::{Error, Exit, Result};

/// How long descriptions are taken to lag behind a change.
const LAG: Duration = Duration::from_secs(20);

/// The volume, unless it is gone or going.
fn describe(cloud: Cloud<'_>, id: &str) -> Result<Option<Volume>> {
    Ok(cloud
        .call(|provider, deadline| provider.volume(id, deadline))?
        .filter(|volume| volume.state != VolumeState::Gone))
}

fn existing(cloud: Cloud<'_>, id: &str) -> Result<Volume> {
    describe(cloud, id)?.ok_or_else(|| {
        Error::new(Exit::NoMatch, no_such(cloud, id)).fix("Check the ID and --region")
    })
}

fn no_such(cloud: Cloud<'_>, id: &str) -> String {
    match cloud
        .try_once(|provider, deadline| provider.region(deadline))
        .flatten()
    {
        Some(region) => format!("there is no volume {id} in {region}"),
        None => format!("there is no volume {id}"),
    }
}

fn is_in_cloud() -> bool {
    dmi::is_ec2() || dmi::is_openstack()
}

/// This machine, as the default of `argument`. Outside the cloud, metadata is not waited for.
pub(super) fn this_node(cloud: Cloud<'_>, argument: &str) -> Result<Node> {
    let in_cloud = is_in_cloud();
    let answer = cloud
        .within(if in_cloud {
            QUESTION_TIME
        } else {
            Duration::ZERO
        })
        .call(|it, deadline| it.node(deadline));
    answer.map_err(|cause| match in_cloud {
        true => cause.into(),
        false => Error::usage(format!(
            "this machine is not an instance of the cloud ({})",
            cause.summary()
        ))
        .fix(format!("Give {argument}")),
    })
}

/// The volume's device on this machine. Metadata is asked only where no serial can tell.
fn local_device(cloud: Cloud<'_>, volume: &Volume) -> Result<Option<Device>> {
    let mut hint = DeviceHint::None;
    for holder in volume.holders() {
        let offered = cloud.provider.device_hint(volume, holder, false);
        if offered != DeviceHint::None
            && this_node(cloud, "the command on the instance that holds the volume")?.id == holder
        {
            hint = offered;
        }
    }
    disk::find(&host::identity(&volume.id, &hint))
}

fn is_free(volume: &Volume) -> bool {
    volume.state == VolumeState::Available && volume.attachments.is_empty()
}

/// "is attached to X", or else "is" and its state.
fn condition(volume: &Volume) -> String {
    match volume.holders().as_slice() {
        [] => format!("{} is {}", volume.id, volume.status),
        holders => format!("{} is attached to {}", volume.id, holders.join(", ")),
    }
}

fn is_reserved(key: &str) -> bool {
    key.get(..4)
        .is_some_and(|start| start.eq_ignore_ascii_case("aws:"))
}

/// The tags that say what the data is. AWS's cannot be copied, and volinit's speak of one volume only.
fn descriptive(tags: &Tags) -> Tags {
    let mut tags = tags.clone();
    tags.retain(|key, _| !is_reserved(key) && !key.starts_with("volinit:"));
    tags
}

fn nonce() -> String {
    format!("{:016x}", fastrand::u64(..))
}

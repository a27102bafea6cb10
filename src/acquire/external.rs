//! `--no-attach`: something else attaches the volume. The cloud need not answer, and some are never asked.

use std::time::Duration;

use super::Origin;
use super::host;
use super::refusals::refuse_multi_attach;
use super::remembered::with_grace;
use super::standby;
use crate::cloud::{Cloud, Volume, dmi};
use crate::config::{Selector, VolumeSpec};
use crate::disk::{self, Device, Watcher};
use crate::error::{Error, Exit, Result};
use crate::identity::Locator;
use crate::state::record::UNKNOWN_INSTANCE;
use crate::wait::{Polling, Wait};

const CHECK_INTERVAL: Duration = Duration::from_secs(3);

/// Set if the selector's ID is a disk's name on this machine, of which the cloud is never asked.
pub(crate) fn unasked<'a>(cloud: Cloud<'a>, selector: &Selector) -> Option<Cloud<'a>> {
    cloud.without_api().filter(|_| selector.no_attach)
}

/// The cloud as it serves this volume.
pub(crate) fn cloud_for<'a>(cloud: Cloud<'a>, spec: &VolumeSpec) -> Cloud<'a> {
    unasked(cloud, &spec.selector).unwrap_or(cloud)
}

/// To the API, such a name could mean another volume.
pub(crate) fn refuse_if_unasked(cloud: Cloud<'_>, selector: &Selector) -> Result<()> {
    if unasked(cloud, selector).is_none() {
        return Ok(());
    }
    let what =
        format!("this needs the cloud's API, which is never asked about {selector} --no-attach");
    Err(Error::usage(what)
        .fix("Name only other volumes, or drop --no-attach and select this one by its tags"))
}

/// What is known of a volume that others attach, which may be its ID alone.
pub(crate) struct ExternalVolume {
    /// This machine.
    pub instance: String,
    pub volume: Volume,
    pub origin: Origin,
}

impl ExternalVolume {
    /// Makes one try at each call.
    pub(crate) fn ask(cloud: Cloud<'_>, spec: &VolumeSpec) -> Result<Self> {
        Self::ask_of(cloud.within(Duration::ZERO).if_possible(), spec)
    }

    pub(crate) fn ask_of(cloud: Cloud<'_>, spec: &VolumeSpec) -> Result<Self> {
        let cloud = cloud_for(cloud, spec);
        let id = spec
            .selector
            .id
            .as_ref()
            .ok_or_else(|| Error::usage("--no-attach needs --id"))?;
        let instance = match cloud.node() {
            Ok(node) => node.id,
            Err(_) => dmi::machine_id().unwrap_or_else(|| UNKNOWN_INSTANCE.into()),
        };
        match cloud.describe(id) {
            Ok(Some(volume)) => {
                return Ok(Self {
                    instance,
                    volume,
                    origin: Origin::Described,
                });
            }
            Ok(None) => {}
            Err(error) => log::debug!("going on without the cloud's description: {error}"),
        }
        Ok(Self {
            instance,
            volume: Volume::undescribed(id.clone()),
            origin: Origin::Undescribed,
        })
    }

    /// Waits until the deadline for the volume's device.
    pub(crate) fn wait(cloud: Cloud<'_>, spec: &VolumeSpec) -> Result<(Self, Device)> {
        let cloud = cloud_for(cloud, spec);
        let mut external = Self::ask(cloud, spec)?;
        let mut watcher = Watcher::start();
        let mut waiter = cloud.waiter(Polling::Every(CHECK_INTERVAL));
        let device = loop {
            let locator = external.locator(cloud, spec);
            if let Some(device) = disk::find(&locator)? {
                break device;
            }
            standby::give_way(cloud)?;
            let reason = format!(
                "no device for {} has appeared, and --no-attach leaves attaching to others",
                locator.volume
            );
            let wait = Wait::new(Exit::Unavailable, reason, how_to_attach(cloud));
            if let Some(device) = waiter.watch(wait, |limit| watcher.wait_for(&locator, limit))? {
                break device;
            }
            if locator.relies_on_descriptions() {
                external = Self::ask(cloud, spec)?;
            }
        };
        // Only a format depends on the cloud's description, so only then is it worth a wait.
        if external.origin == Origin::Undescribed
            && matches!(
                disk::peek(&device, &spec.disk),
                Ok(disk::Outermost::Nothing)
            )
        {
            external = Self::ask_of(with_grace(cloud), spec)?;
        }
        refuse_multi_attach(&external.volume)?;
        Ok((external, device))
    }

    pub(crate) fn locator(&self, cloud: Cloud<'_>, spec: &VolumeSpec) -> Locator {
        host::locator(
            cloud_for(cloud, spec),
            &self.volume,
            &self.instance,
            spec.selector.device_path(),
        )
    }

    /// The volume, with what its device proves.
    pub(crate) fn into_volume_on(self, device: &Device) -> Result<Volume> {
        let mut volume = self.volume;
        volume.mark_attached_to(&self.instance);
        if self.origin == Origin::Undescribed {
            volume.size_gib = device.size_gib()?;
        }
        Ok(volume)
    }
}

/// Where volinit does not use the cloud's API, it cannot do the attaching.
pub(super) fn how_to_attach(cloud: Cloud<'_>) -> &'static str {
    if cloud.without_api().is_none() && cloud.can_create() {
        "Attach it to this instance, or drop --no-attach"
    } else {
        "Attach it to this instance with the cloud's own tools, and check the ID"
    }
}

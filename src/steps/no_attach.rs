//! `--no-attach`: something else attaches the volume. The cloud is asked, but need not answer.

use std::time::Duration;

use super::claim::{Claimed, refuse_multi_attach};
use super::survey::CLOUD_GRACE;
use super::{Context, host};
use crate::cloud::{Attachment, Cloud, Volume, VolumeState, dmi};
use crate::config::VolumeSpec;
use crate::disk::{self, Device, Watcher};
use crate::error::{Error, Exit, Result};
use crate::logging::WaitLog;

/// Stands for this instance where neither its metadata nor its firmware names it.
pub const UNKNOWN_INSTANCE: &str = "unknown";
const CHECK_INTERVAL: Duration = Duration::from_secs(3);

/// What is known of the volume, which may be its ID alone.
pub struct Sighting {
    pub instance: String,
    pub volume: Volume,
    described: bool,
}

impl Sighting {
    /// Makes one try at each call, or keeps trying for `patience`.
    pub fn ask(cloud: Cloud<'_>, spec: &VolumeSpec, patience: Duration) -> Self {
        let id = spec.selector.id.clone().unwrap_or_default();
        let cloud = cloud.within(patience).without_denial_retry();
        let node = cloud.call(|provider, deadline| provider.node(deadline));
        let volume = cloud.call(|provider, deadline| provider.volume(&id, deadline));
        let volume = volume
            .inspect_err(|error| log::debug!("going on without the cloud's facts: {error}"))
            .ok()
            .flatten();
        Self {
            instance: node
                .map(|node| node.id)
                .ok()
                .or_else(dmi::machine_id)
                .unwrap_or_else(|| UNKNOWN_INSTANCE.into()),
            described: volume.is_some(),
            volume: volume.unwrap_or_else(|| Volume {
                id,
                status: "unknown".into(),
                ..Volume::default()
            }),
        }
    }

    pub fn device(&self, context: &Context, spec: &VolumeSpec) -> Result<Option<Device>> {
        host::find_device(
            &*context.provider,
            &self.volume,
            &self.instance,
            &spec.selector,
        )
    }

    /// The volume, with what its device proves.
    pub fn with_device(self, device: &Device) -> Result<Volume> {
        let mut volume = self.volume;
        if volume.attachment_to(&self.instance).is_none() {
            volume.attachments = vec![Attachment {
                instance: self.instance,
                ..Attachment::default()
            }];
            (volume.state, volume.status) = (VolumeState::InUse, "in-use".into());
        }
        if !self.described {
            volume.size_gib = device.size_bytes()?.div_ceil(1 << 30);
        }
        Ok(volume)
    }
}

/// Returns this instance's ID too.
pub fn wait(context: &Context, spec: &VolumeSpec) -> Result<(String, Claimed<Device>)> {
    let cloud = context.cloud();
    let by_serial = context.provider.shows_serials() && !spec.selector.trust_device_path;
    let mut seen = Sighting::ask(cloud, spec, Duration::ZERO);
    let (mut watcher, mut waiting) = (Watcher::start(), WaitLog::default());
    let reason = format!(
        "no device for {} has appeared, and --no-attach leaves attaching to others",
        seen.volume.id
    );
    let mut found = seen.device(context, spec)?;
    let device = loop {
        match found {
            Some(device) => break device,
            None if cloud.expired() => {
                let error = Error::new(Exit::Unavailable, reason).at("gave up at the --timeout");
                return Err(error.fix("Attach it to this instance, or drop --no-attach"));
            }
            None => waiting.say(cloud.now(), &reason),
        }
        let hint = context.provider.device_hint(
            &seen.volume,
            &seen.instance,
            spec.selector.trust_device_path,
        );
        found = watcher.wait_for(
            &host::identity(&seen.volume.id, &hint),
            CHECK_INTERVAL.min(cloud.deadline.left(cloud.now())),
        )?;
        if found.is_none() && !by_serial {
            seen = Sighting::ask(cloud, spec, Duration::ZERO);
        }
    };
    // Only a format depends on the cloud's facts, so only then are they worth a wait.
    if !seen.described && matches!(disk::peek(&device, &spec.disk), Ok(None)) {
        seen = Sighting::ask(cloud, spec, CLOUD_GRACE);
    }
    refuse_multi_attach(&seen.volume)?;
    let instance = seen.instance.clone();
    Ok((
        instance,
        Claimed {
            volume: seen.with_device(&device)?,
            device,
            contested: None,
        },
    ))
}

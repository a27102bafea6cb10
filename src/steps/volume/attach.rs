//! `volume attach` and `volume detach`, for this instance or another.

use std::time::{Duration, Instant};

use super::list::resolve;
use super::progress::Progress;
use super::view::{self, Shown};
use super::{LAG, condition, existing, is_free, is_in_cloud, local_device, this_node};
use crate::cloud::{AttachmentState, Cloud, DeviceHint, Fault, Volume, VolumeState};
use crate::disk::{self, Device};
use crate::error::{Error, Exit, Result};
use crate::steps::claim::{self, Wait, move_tags};
use crate::steps::{Context, detach_and_wait, host};

/// An accepted attachment that does not show after this long was dropped.
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(5);
const MAX_DROPS: u32 = 4;

pub fn attach(cloud: Cloud<'_>, id: &str, instance: Option<&str>) -> Result<Shown> {
    let mut volume = existing(cloud, id)?;
    let target = target(cloud, &volume, instance)?.ok_or_else(|| {
        Error::new(
            Exit::NoMatch,
            format!("cannot attach {id} to {}", instance.unwrap_or_default()),
        )
        .fix("Give an instance's ID or its node name")
    })?;
    let mut progress = Progress::new(cloud);
    let mut requests = Requests::default();
    loop {
        let reason = match volume
            .attachment_to(&target)
            .map(|attachment| attachment.state)
        {
            Some(AttachmentState::Attached)
                if instance.is_some() || local_device(cloud, &volume)?.is_some() =>
            {
                break;
            }
            Some(AttachmentState::Attached) => {
                format!("{id} is attached, but the kernel shows no device for it")
            }
            Some(AttachmentState::Attaching) => format!("{id} is attaching to {target}"),
            Some(AttachmentState::Detaching) => format!("{id} is detaching from {target}"),
            None => {
                refuse_unattachable(cloud, &volume)?;
                if is_free(&volume) {
                    requests.make(cloud, &volume, &target)?
                } else {
                    condition(&volume)
                }
            }
        };
        progress.wait(Wait::new(
            Exit::Unavailable,
            reason,
            "If it stays so, detach it and try again",
        ))?;
        volume = existing(cloud, id)?;
    }
    let json = view::details(cloud, &volume);
    let device = json["device"]
        .as_str()
        .map(|device| format!(" as {device}"))
        .unwrap_or_default();
    Ok(Shown {
        text: format!("{id} is attached to {target}{device}"),
        json,
    })
}

fn refuse_unattachable(cloud: Cloud<'_>, volume: &Volume) -> Result<()> {
    claim::refuse_multi_attach(volume)?;
    if let Some(wait) = move_tags::unfinished(volume) {
        return Err(wait.into_error());
    }
    let refusal = Error::new(Exit::Unavailable, condition(volume));
    if volume.state == VolumeState::Failed {
        return Err(claim::with_failure_reason(cloud, volume, refusal));
    }
    match volume
        .attachments
        .iter()
        .any(|it| !it.instance.is_empty() && it.state != AttachmentState::Detaching)
    {
        true => {
            Err(refusal.fix("Run volinit down there, or volinit volume detach with --instance"))
        }
        false => Ok(()),
    }
}

#[derive(Default)]
struct Requests {
    accepted: u32,
    last_accepted: Option<Instant>,
    first_refused: Option<Instant>,
}

impl Requests {
    /// Asks for a volume that is described as free, unless that may only be lag. Says what is awaited.
    fn make(&mut self, cloud: Cloud<'_>, volume: &Volume, instance: &str) -> Result<String> {
        let (id, now) = (&volume.id, cloud.now());
        if self
            .last_accepted
            .is_none_or(|at| now - at >= ASK_AGAIN_AFTER)
        {
            match cloud.call(|provider, deadline| provider.attach(id, instance, deadline)) {
                Ok(()) if self.accepted == MAX_DROPS => {
                    let what =
                        format!("the cloud accepts the attachment of {id}, and then drops it");
                    let error = Error::new(Exit::Unavailable, what);
                    return Err(
                        error.fix("If it is encrypted, check that this role may use its KMS key")
                    );
                }
                Ok(()) => {
                    (self.accepted, self.last_accepted) = (self.accepted + 1, Some(cloud.now()))
                }
                // It may be this very request, whose answer was lost.
                Err(error)
                    if error.fault() == Fault::Conflict
                        && now - *self.first_refused.get_or_insert(now) < LAG =>
                {
                    return Ok(error.summary());
                }
                Err(error) => return Err(error.into()),
            }
        }
        Ok(format!("{id} is attaching to {instance}"))
    }
}

pub fn detach(context: &Context, id: &str, instance: Option<&str>, force: bool) -> Result<Shown> {
    let cloud = context.cloud();
    let mut volume = existing(cloud, id)?;
    let target = target(cloud, &volume, instance)?;
    // A description that shows no holder may be old, so the cloud is asked even then.
    let may_hold =
        |target: &String| volume.holders().is_empty() || volume.attachment_to(target).is_some();
    if let Some(target) = target.filter(may_hold) {
        if cloud.call(|provider, deadline| provider.is_root_disk(&volume, deadline))? {
            let what = format!("{id} is the root disk of {target}");
            return Err(Error::new(Exit::Refused, what).fix("Give the ID of a data volume"));
        }
        let device = local_device(cloud, &volume)?;
        let is_here =
            || is_in_cloud() && this_node(cloud, "--instance").is_ok_and(|node| node.id == target);
        if device.is_none()
            && cloud.provider.device_hint(&volume, &target, true) != DeviceHint::None
            && (instance.is_none() || is_here())
        {
            host::refuse_if_mounted_by_name(cloud.provider, &volume, &target)?;
        }
        let _lock = device.as_ref().map(|_| context.lock(id)).transpose()?;
        device.map(refuse_in_use).transpose()?;
        volume = detach_and_wait(cloud, id, &target, force)?.unwrap_or(volume);
        context.records.forget(&target, id);
    } else if !volume.holders().is_empty() {
        log::warn!(
            "{}, not to {}; nothing is detached",
            condition(&volume),
            instance.unwrap_or("this instance")
        );
    }
    Ok(Shown {
        json: view::details(cloud, &volume),
        text: condition(&volume),
    })
}

/// Closes the device too, since a loop or Xen device stays while it is open.
fn refuse_in_use(device: Device) -> Result<()> {
    match disk::mounts_of(&device)?.first() {
        Some(mount) => {
            let (id, directory) = (device.volume_id(), mount.target.display());
            Err(Error::new(
                Exit::Unavailable,
                format!("{id} is mounted here, on {directory}"),
            )
            .fix(format!(
                "Run volinit down --id {id}, which unmounts it first"
            )))
        }
        None => disk::wait_until_free(&device),
    }
}

/// The ID of the instance that `--instance` means, if there is such an instance.
fn target(cloud: Cloud<'_>, volume: &Volume, instance: Option<&str>) -> Result<Option<String>> {
    let Some(name) = instance else {
        return Ok(Some(this_node(cloud, "--instance")?.id));
    };
    // An attachment can outlast its instance.
    if volume.attachment_to(name).is_some() {
        return Ok(Some(name.into()));
    }
    let mut ids: Vec<_> = resolve(cloud, &[name.into()])?
        .into_iter()
        .flat_map(|named| named.ids)
        .collect();
    if ids.len() > 1 {
        let what = format!(
            "{} instances are named {name}: {}",
            ids.len(),
            ids.join(", ")
        );
        return Err(Error::new(Exit::Ambiguous, what).fix("Give --instance one of these IDs"));
    }
    Ok(ids.pop())
}

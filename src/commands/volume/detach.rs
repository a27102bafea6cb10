//! `volume detach`, from this instance or another.

use super::shared::details::details;
use super::shared::instances::resolve_one;
use super::shared::premises::device_here;
use crate::acquire::lookup::existing;
use crate::acquire::lookup::this_node;
use crate::acquire::refusals::condition;
use crate::acquire::{await_arrival, detach_and_wait, host, note_departing_name};
use crate::cloud::{Cloud, DetachMode, DevicePath, InstanceQuery, Volume};
use crate::commands::shared::view::Shown;
use crate::context::Context;
use crate::disk::{self, Device};
use crate::error::{Error, Exit, Result};
use crate::files::Lock;
use crate::identity::VolumeId;

pub(crate) fn detach(
    context: &Context,
    id: &VolumeId,
    instance_flag: Option<&str>,
    mode: DetachMode,
) -> Result<Shown> {
    let cloud = context.cloud();
    let mut volume = existing(cloud, id)?;
    if await_arrival(cloud, &volume.id)? {
        volume = existing(cloud, &volume.id)?;
    }
    let has_holder = !volume.holders().is_empty();
    let could_lose_writes = |instance: &str| {
        cloud.profile().hides_changes
            && mode == DetachMode::Orderly
            && instance_flag.is_some()
            && !is_this_machine(cloud, instance)
    };
    match resolve_one(cloud, &volume, instance_flag)? {
        Some(instance) if !has_holder && could_lose_writes(&instance) => {}
        // A description that shows no holder may be old, so the cloud is asked even then.
        Some(instance) if !has_holder || volume.attachment_to(&instance).is_some() => {
            refuse_root_disk(cloud, &volume, &instance)?;
            let _lock = refuse_use_here(context, &volume, &instance, instance_flag)?;
            if could_lose_writes(&instance) {
                refuse_running_holder(cloud, &volume, &instance)?;
            }
            note_departing_name(cloud, &volume, &instance);
            if let Some(detached) = detach_and_wait(cloud, id, &instance, mode)? {
                volume = detached;
            }
            if instance_flag.is_none() && cloud.profile().renames_instances {
                context.ledger.follow_rename(&instance);
            }
            context.ledger.forget(&instance, id);
        }
        None if has_holder => {
            let name = instance_flag.unwrap_or_default();
            let what = format!("{}, and there is no instance {name}", condition(&volume));
            return Err(Error::new(Exit::NoMatch, what).fix("Give its holder as --instance"));
        }
        _ if has_holder => {
            log::warn!(
                "{}, not to {}; nothing is detached",
                condition(&volume),
                instance_flag.unwrap_or("this instance")
            );
        }
        _ => {}
    }
    Ok(Shown {
        json: details(cloud, &volume),
        text: condition(&volume),
    })
}

fn refuse_root_disk(cloud: Cloud<'_>, volume: &Volume, instance: &str) -> Result<()> {
    if cloud.is_root_disk(volume)? {
        let what = format!("{} is the root disk of {instance}", volume.id);
        return Err(Error::new(Exit::Refused, what).fix("Give the ID of a data volume"));
    }
    Ok(())
}

/// Where a detach does not wait for the guest, only a holder that is off is known to have unmounted.
fn refuse_running_holder(cloud: Cloud<'_>, volume: &Volume, instance: &str) -> Result<()> {
    let zone = volume
        .attachment_to(instance)
        .and_then(|one| one.zone.as_ref());
    let namesakes = cloud.instances(InstanceQuery::Named(&[instance.into()]))?;
    let running = namesakes
        .iter()
        .find(|one| zone.is_none_or(|zone| *zone == one.zone) && !one.is_off());
    let Some(holder) = running else {
        return Ok(());
    };
    let what = format!(
        "{instance} is {} and may have {} mounted, and this cloud's detach does not wait for an unmount",
        holder.state, volume.id
    );
    Err(Error::new(Exit::Unavailable, what)
        .fix("Run volinit down there, or stop it. With --force, what is not written yet is lost"))
}

/// If the volume's device is here, returns the lock that keeps other runs from mounting it.
fn refuse_use_here(
    context: &Context,
    volume: &Volume,
    instance: &str,
    instance_flag: Option<&str>,
) -> Result<Option<Lock>> {
    let cloud = context.cloud();
    if let Some(device) = device_here(context, volume)? {
        let lock = context.lock(volume.id.as_str())?;
        refuse_in_use(&device)?;
        return Ok(lock);
    }
    let locator = host::locator(cloud, volume, instance, DevicePath::Trusted);
    let has_device_name = locator.name().is_some()
        || (locator.attachment_name().is_some()
            && host::described_name(volume, instance).is_some());
    if has_device_name && (instance_flag.is_none() || is_this_machine(cloud, instance)) {
        host::refuse_if_mounted_by_name(cloud, volume, instance)?;
    }
    Ok(None)
}

fn is_this_machine(cloud: Cloud<'_>, instance: &str) -> bool {
    (cloud.profile().hosts_this_machine)()
        && this_node(cloud, "--instance").is_ok_and(|node| node.id == instance)
}

fn refuse_in_use(device: &Device) -> Result<()> {
    if let Some(mount) = disk::mounts_of(device)?.first() {
        let id = device.volume_id();
        let what = format!("{id} is mounted here, on {}", mount.target.display());
        return Err(Error::new(Exit::Unavailable, what).fix(format!(
            "Run volinit down --id {id}, which unmounts it first"
        )));
    }
    disk::close_and_free(device)
}

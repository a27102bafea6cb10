//! `volinit down`: unmount everything of a volume, and only then detach it.

use std::path::Path;
use std::time::Duration;

use super::locate::{Located, Next, locate};
use super::report::Report;
use super::side_by_side::{self, Order, Turn};
use super::survey::{CLOUD_GRACE, remembered};
use super::{Context, host};
use crate::clock::Took;
use crate::cloud::{AttachmentState, Cloud, DeviceHint, Fault, Volume, VolumeState};
use crate::config::{Selector, VolumeSpec};
use crate::disk;
use crate::error::{Error, Exit, Result};
use crate::logging::WaitLog;

const FIRST_POLL: Duration = Duration::from_millis(250);
const LONGEST_POLL: Duration = Duration::from_secs(4);

pub fn down(context: &Context, specs: &[VolumeSpec], keep_attached: bool) -> Result<Vec<Report>> {
    super::require_root()?;
    Ok(side_by_side::run(
        specs,
        Order::InnerFirst,
        &|spec, turn| {
            take_down(
                context,
                spec,
                keep_attached || spec.selector.no_attach,
                turn,
            )
            .unwrap_or_else(|error| vec![Report::new(spec).failed(error)])
        },
    ))
}

/// `down --mount DIR`, with nothing else to say which volume is meant.
pub fn down_directory(
    context: &Context,
    directory: &Path,
    keep_attached: bool,
) -> Result<Vec<Report>> {
    super::require_root()?;
    let Some(mounted) = disk::mounted_at(directory)? else {
        log::info!("nothing is mounted at {}", directory.display());
        if !keep_attached {
            warn_of_idle_volumes(context);
        }
        return Ok(Vec::new());
    };
    let id = volume_id(context, &mounted).ok_or_else(|| {
        let what = format!(
            "{} is mounted from {}, which names no volume",
            directory.display(),
            mounted.device.path().display()
        );
        Error::new(Exit::Refused, what).fix("Give --tag or --id as well, or use umount")
    })?;
    let spec = VolumeSpec {
        selector: Selector {
            id: Some(id),
            ..Selector::default()
        },
        ..VolumeSpec::default()
    };
    if mounted.is_bind && disk::mounts_of(&mounted.device)?.len() > 1 {
        disk::unmount(directory)?;
        // By its device alone, so that no cloud is needed.
        return super::status(
            context,
            &[VolumeSpec {
                selector: Selector {
                    no_attach: true,
                    ..spec.selector
                },
                ..spec
            }],
        );
    }
    drop(mounted);
    down(context, &[spec], keep_attached)
}

/// An earlier run may have ended between the unmount and the detach, and the directory no longer names the volume.
fn warn_of_idle_volumes(context: &Context) {
    for record in context.records.all() {
        let found = host::find_device(
            &*context.provider,
            &record.to_volume(),
            &record.instance,
            &Selector::default(),
        );
        if found
            .ok()
            .flatten()
            .is_some_and(|device| disk::mounts_of(&device).is_ok_and(|mounts| mounts.is_empty()))
        {
            log::warn!(
                "{0} is attached but not mounted; volinit down --id {0} detaches it",
                record.volume
            );
        }
    }
}

/// The local provider names its images after their volumes, and virtio shows only the start of an ID.
fn volume_id(context: &Context, mounted: &disk::Mounted) -> Option<String> {
    let image = || {
        Some(
            mounted
                .backing_file
                .as_ref()?
                .file_stem()?
                .to_str()?
                .to_owned(),
        )
        .filter(|id| id.starts_with("vol-"))
    };
    let is_it = |id: &String| host::identity(id, &DeviceHint::None).is(&mounted.device);
    let recorded = || {
        context
            .records
            .all()
            .into_iter()
            .map(|record| record.volume)
            .find(is_it)
    };
    let listed = || {
        let volumes = context
            .cloud()
            .within(CLOUD_GRACE)
            .without_denial_retry()
            .call(|provider, deadline| provider.volumes(&[], deadline));
        volumes
            .ok()?
            .into_iter()
            .map(|volume| volume.id)
            .find(is_it)
    };
    mounted
        .volume_id
        .clone()
        .or_else(image)
        .or_else(recorded)
        .or_else(listed)
}

fn take_down(
    context: &Context,
    spec: &VolumeSpec,
    keep_attached: bool,
    turn: Turn<'_>,
) -> Result<Vec<Report>> {
    let _lock = context.lock(&spec.selector.key())?;
    turn()?;
    Ok(side_by_side::each(
        find(context, spec, keep_attached)?,
        &|located| {
            let report = Report {
                offline: false,
                ..located.report.for_part(None)
            };
            vec![
                report
                    .completed_by(|report| release(context, spec, keep_attached, located, report)),
            ]
        },
    ))
}

/// What `up` mounted is known from the record, so that unmounting seldom needs the cloud.
fn find(context: &Context, spec: &VolumeSpec, keep_attached: bool) -> Result<Vec<Located>> {
    let is_mounted = |device| disk::mounts_of(device).is_ok_and(|mounts| !mounts.is_empty());
    let recorded = remembered(context, spec, None);
    if keep_attached
        && !recorded.is_empty()
        && recorded.iter().all(|(_, device)| is_mounted(device))
    {
        return Ok(recorded
            .into_iter()
            .map(|(record, device)| Located::from_record(spec, record, device))
            .collect());
    }
    let cloud = if keep_attached {
        context.cloud().within(CLOUD_GRACE).without_denial_retry()
    } else {
        context.cloud()
    };
    match locate(context, cloud, spec) {
        // The volume may have lost its tags since it was mounted.
        Ok(found)
            if !recorded.is_empty() && found.iter().all(|located| located.next != Next::Use) =>
        {
            Ok(recorded
                .into_iter()
                .map(|(record, device)| Located::from_record(spec, record, device))
                .collect())
        }
        Err(error) if keep_attached && error.exit == Exit::Cloud => {
            without_cloud(context, spec).ok_or(error)?
        }
        found => found,
    }
}

/// With neither a record nor the cloud, the ID or the mount point still tells what to unmount.
fn without_cloud(context: &Context, spec: &VolumeSpec) -> Option<Result<Vec<Located>>> {
    let id = match (
        &spec.selector.id,
        disk::mounted_at(spec.disk.mount.as_deref().unwrap_or(Path::new(""))),
    ) {
        (Some(id), _) => id.clone(),
        (None, Ok(Some(mounted))) => volume_id(context, &mounted)?,
        (None, Ok(None)) if spec.disk.mount.is_some() => return Some(Ok(Vec::new())),
        (None, _) => return None,
    };
    let selector = Selector {
        id: Some(id),
        no_attach: true,
        ..Selector::default()
    };
    Some(locate(
        context,
        context.cloud(),
        &VolumeSpec {
            selector,
            ..spec.clone()
        },
    ))
}

fn release(
    context: &Context,
    spec: &VolumeSpec,
    keep_attached: bool,
    located: Located,
    report: &mut Report,
) -> Result<()> {
    let Some(volume) = report.volume.clone().filter(|_| located.next == Next::Use) else {
        log::info!("no volume that matches {} is attached here", spec.selector);
        // An earlier run may have been killed between the detach and this.
        if let Some(volume) = report.volume.as_ref().filter(|_| !keep_attached) {
            context.records.forget(&located.key.instance, &volume.id);
        }
        return Ok(());
    };
    let id = &volume.id;
    let _lock = context.lock(id)?;
    match located.device {
        Some(device) => disk::unmount_all(&device, context.deadline)?,
        // Whatever is mounted there may be this volume, under a name that is not recognised.
        None => {
            disk::check_mount_point(&report.place(context.plan(spec)), None)?;
            host::refuse_if_mounted_by_name(&*context.provider, &volume, &located.key.instance)?;
        }
    }
    if !keep_attached {
        let node = context
            .cloud()
            .call(|provider, deadline| provider.node(deadline))?;
        report.volume =
            detach_and_wait(context.cloud(), id, &node.id, false)?.or(report.volume.take());
        report.device = None;
        context.records.forget(&node.id, id);
    }
    Ok(())
}

/// Returns the volume as last described, or `None` if it no longer exists. Not attached is success.
pub fn detach_and_wait(
    cloud: Cloud<'_>,
    id: &str,
    instance: &str,
    force: bool,
) -> Result<Option<Volume>> {
    let (began, mut waiting) = (cloud.now(), WaitLog::default());
    let (mut poll, mut must_ask) = (FIRST_POLL, true);
    loop {
        if must_ask {
            match cloud.call(|provider, deadline| provider.detach(id, instance, force, deadline)) {
                Err(error) if matches!(error.fault(), Fault::Conflict | Fault::NotFound) => {
                    log::debug!("{error}")
                }
                answer => answer?,
            }
        }
        let volume = cloud.call(|provider, deadline| provider.volume(id, deadline))?;
        let state = volume
            .as_ref()
            .and_then(|volume| volume.attachment_to(instance))
            .map(|attachment| attachment.state);
        let is_passing = volume
            .as_ref()
            .is_some_and(|volume| volume.state == VolumeState::Busy && volume.holders().is_empty());
        if state.is_none() && !is_passing {
            host::forget_intents(id);
            log::info!(
                "detached {id} from {instance} ({})",
                Took(cloud.now() - began)
            );
            return Ok(volume);
        }
        let reason = format!("{id} is detaching from {instance}");
        waiting.say(cloud.now(), &reason);
        if !cloud.pause(poll) || cloud.expired() {
            let error = Error::new(Exit::Unavailable, reason).at("gave up at the --timeout");
            return Err(
                error.fix("See whether it is still mounted or open there, perhaps in a container")
            );
        }
        // A detach can be refused while an attach is under way, or be accepted and then dropped.
        must_ask = poll == LONGEST_POLL && state != Some(AttachmentState::Detaching);
        poll = (poll * 2).min(LONGEST_POLL);
    }
}

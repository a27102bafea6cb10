//! `volume resize`: the cloud, then the kernel, then the file system. A rerun does whatever is left.

use serde_json::json;

use super::shared::details::details;
use super::shared::premises::local_device;
use crate::acquire::lookup::existing;
use crate::cloud::{Cloud, Fault, ResizeProgress, Volume, VolumeState};
use crate::commands::shared::view::Shown;
use crate::context::Context;
use crate::disk::{self, Device};
use crate::error::{Error, Exit, Result};
use crate::identity::VolumeId;
use crate::wait::{Polling, Wait};

/// How far this run's request to the cloud has come.
#[derive(Clone, Copy, PartialEq, Eq)]
enum ResizeState {
    NotAccepted,
    Accepted,
    /// A description has shown the volume busy with it.
    UnderWay,
}

pub(crate) fn resize(context: &Context, id: &VolumeId, size_gib: u64) -> Result<Shown> {
    let cloud = context.cloud();
    let volume = existing(cloud, id)?;
    if size_gib < volume.size_gib {
        let what = format!(
            "{id} has {} GiB, and a volume never shrinks",
            volume.size_gib
        );
        return Err(
            Error::new(Exit::Refused, what).fix("To use less, copy the files to a smaller volume")
        );
    }
    // Whatever keeps this run from the device should show before the cloud spends one of its few changes.
    local_device(cloud, &volume)?;
    let volume = grow_in_cloud(cloud, volume, size_gib)?;

    let mut has_grown = false;
    let mut note = "; volinit up grows its file system where it is mounted";
    if let Some(device) = local_device(cloud, &volume)? {
        wait_for_kernel(cloud, &device, size_gib)?;
        let _lock = context.lock(id.as_str())?;
        has_grown = disk::grow_mounted(&device)?;
        note = if has_grown {
            ", and its file system has grown"
        } else {
            ""
        };
    }
    let mut json = details(cloud, &volume);
    json["fs_grown"] = json!(has_grown);
    Ok(Shown {
        json,
        text: format!("{id} has {} GiB{note}", volume.size_gib),
    })
}

fn grow_in_cloud(cloud: Cloud<'_>, mut volume: Volume, size_gib: u64) -> Result<Volume> {
    let id = volume.id.clone();
    let mut waiter = cloud.waiter(Polling::Command);
    let mut state = ResizeState::NotAccepted;
    loop {
        let is_busy = volume.state == VolumeState::Busy;
        let shows_size = volume.size_gib >= size_gib && !is_busy;
        let mut progress = ResizeProgress::AsDescribed;
        if shows_size || state != ResizeState::NotAccepted {
            progress = ask_for_progress(cloud, &id, size_gib)?;
        }
        if shows_size && progress == ResizeProgress::AsDescribed {
            return Ok(volume);
        }
        if progress == ResizeProgress::UnderWay {
            state = ResizeState::Accepted;
        }
        refuse_failure(cloud, &volume, progress, state)?;

        let mut reason = format!("{id} is growing from {} to {size_gib} GiB", volume.size_gib);
        if state == ResizeState::NotAccepted && !is_busy {
            match cloud
                .call(|provider, deadline| provider.provisioning()?.resize(&id, size_gib, deadline))
            {
                Ok(()) => state = ResizeState::Accepted,
                // An earlier change is under way, and may be this very one.
                Err(error) if error.fault() == Fault::Conflict => reason = error.summary(),
                Err(error) => return Err(error.into()),
            }
        } else if state == ResizeState::Accepted && is_busy {
            state = ResizeState::UnderWay;
        }
        waiter.wait(Wait::new(
            Exit::Unavailable,
            reason,
            "Run it again to finish",
        ))?;
        volume = existing(cloud, &id)?;
    }
}

/// A role that may not ask has only the size to go by.
fn ask_for_progress(cloud: Cloud<'_>, id: &VolumeId, size_gib: u64) -> Result<ResizeProgress> {
    let cloud = cloud.if_possible();
    match cloud.call(|provider, deadline| {
        provider
            .provisioning()?
            .resize_progress(id, size_gib, deadline)
    }) {
        Err(error) if matches!(error.fault(), Fault::Denied | Fault::Rejected) => {
            Ok(ResizeProgress::AsDescribed)
        }
        progress => Ok(progress?),
    }
}

/// For a volume that has not reached its size.
fn refuse_failure(
    cloud: Cloud<'_>,
    volume: &Volume,
    progress: ResizeProgress,
    state: ResizeState,
) -> Result<()> {
    let id = &volume.id;
    let error = Error::new(
        Exit::Cloud,
        format!(
            "the cloud failed to resize {id}, which is {}",
            volume.status
        ),
    );
    if let ResizeProgress::Failed(why) = progress {
        return Err(error.because(why));
    }
    let has_ended = state == ResizeState::UnderWay && volume.state != VolumeState::Busy;
    if has_ended || volume.state == VolumeState::Failed {
        return Err(match cloud.failure_reason(id) {
            Some(why) => error.because(why),
            None => error,
        });
    }
    Ok(())
}

fn wait_for_kernel(cloud: Cloud<'_>, device: &Device, size_gib: u64) -> Result<()> {
    let mut waiter = cloud.waiter(Polling::Command);
    loop {
        disk::rescan_size(device);
        if device.size_bytes()? >= size_gib << 30 {
            return Ok(());
        }
        let reason = format!(
            "the kernel does not show {size_gib} GiB for {} yet",
            device.path().display()
        );
        waiter.wait(Wait::new(
            Exit::Unavailable,
            reason,
            "Run it again; or run volinit down, then volinit up",
        ))?;
    }
}

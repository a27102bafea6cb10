//! `volume resize`: the cloud, then the kernel, then the file system. A rerun does whatever is left.

use serde_json::json;

use super::progress::Progress;
use super::view::{self, Shown};
use super::{existing, local_device};
use crate::cloud::{Cloud, Fault, Volume, VolumeState};
use crate::disk::{self, Device};
use crate::error::{Error, Exit, Result};
use crate::steps::Context;
use crate::steps::claim::Wait;

pub fn resize(context: &Context, id: &str, size_gib: u64) -> Result<Shown> {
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
    let volume = in_cloud(cloud, volume, size_gib)?;
    let mut grown = false;
    if let Some(device) = local_device(cloud, &volume)? {
        in_kernel(cloud, &device, size_gib)?;
        let _lock = context.lock(id)?;
        grown = disk::grow_mounted(&device)?;
    }
    let mut json = view::details(cloud, &volume);
    json["fs_grown"] = json!(grown);
    let rest = match grown {
        true => ", and its file system has grown",
        false if json["device"].is_string() => "",
        false => "; volinit up grows its file system where it is mounted",
    };
    Ok(Shown {
        json,
        text: format!("{id} has {} GiB{rest}", volume.size_gib),
    })
}

fn in_cloud(cloud: Cloud<'_>, mut volume: Volume, size_gib: u64) -> Result<Volume> {
    let (id, mut progress) = (volume.id.clone(), Progress::new(cloud));
    let (mut accepted, mut was_busy) = (false, false);
    loop {
        let is_busy = volume.state == VolumeState::Busy;
        if volume.size_gib >= size_gib && !is_busy {
            return Ok(volume);
        }
        let failure = accepted.then(|| {
            cloud.try_once(|provider, deadline| provider.resize_failure(&id, size_gib, deadline))
        });
        let failure = failure.flatten().flatten();
        if failure.is_some() || volume.state == VolumeState::Failed || (was_busy && !is_busy) {
            let why = failure.or_else(|| cloud.provider.failure_reason(&id, cloud.deadline));
            let what = format!(
                "the cloud failed to resize {id}, which is {}",
                volume.status
            );
            return Err(why
                .into_iter()
                .fold(Error::new(Exit::Cloud, what), Error::because));
        }
        was_busy = accepted && is_busy;
        let mut reason = format!("{id} is growing from {} to {size_gib} GiB", volume.size_gib);
        if !accepted && !is_busy {
            match cloud.call(|provider, deadline| provider.resize(&id, size_gib, deadline)) {
                Ok(()) => accepted = true,
                // An earlier change is under way, and may be this very one.
                Err(error) if error.fault() == Fault::Conflict => reason = error.summary(),
                Err(error) => return Err(error.into()),
            }
        }
        progress.wait(Wait::new(
            Exit::Unavailable,
            reason,
            "Run it again to finish",
        ))?;
        volume = existing(cloud, &id)?;
    }
}

fn in_kernel(cloud: Cloud<'_>, device: &Device, size_gib: u64) -> Result<()> {
    let mut progress = Progress::new(cloud);
    loop {
        disk::rescan_size(device);
        if device.size_bytes()? >= size_gib << 30 {
            return Ok(());
        }
        let reason = format!(
            "the kernel does not show {size_gib} GiB for {} yet",
            device.path().display()
        );
        progress.wait(Wait::new(
            Exit::Unavailable,
            reason,
            "Run it again; or run volinit down, then volinit up",
        ))?;
    }
}

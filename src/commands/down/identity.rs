//! From a mounted disk back to its volume.

use std::path::Path;

use super::Extent;
use crate::acquire::{self, host};
use crate::cloud::{Cloud, DevicePath, Volume};
use crate::config::{Selector, VolumeSpec};
use crate::context::Context;
use crate::disk::{self, Device, Mounted};
use crate::error::{Error, Result};
use crate::identity::VolumeId;
use crate::state::record::Record;

/// A selector that finds the volume with no cloud.
pub(super) fn by_device_alone(id: VolumeId) -> Selector {
    Selector {
        no_attach: true,
        ..by_id(id)
    }
}

/// The selector for a recorded volume. What `--no-attach` mounted by its name is only unmounted.
pub(super) fn by_record(context: &Context, record: &Record) -> Selector {
    Selector {
        no_attach: acquire::is_by_name(context, record),
        ..by_id(record.volume.clone())
    }
}

fn by_id(id: VolumeId) -> Selector {
    Selector {
        id: Some(id),
        ..Selector::default()
    }
}

/// The selector for the disk that is mounted at `directory`.
pub(super) fn identify(
    context: &Context,
    directory: &Path,
    mounted: &Mounted,
    extent: Extent,
) -> Result<Option<Selector>> {
    let cloud = context.cloud();
    let Some(name) = local_name_of(context, mounted) else {
        return Ok(volume_of(context, mounted).map(by_id));
    };
    let records = context.ledger.records(None);
    let described = records.iter().filter(|record| record.is_described());
    for record in (records.at_path(directory).into_iter())
        .chain(described)
        .chain(records.iter())
    {
        let spec = VolumeSpec {
            selector: by_record(context, record),
            ..VolumeSpec::default()
        };
        let device = acquire::device_of(context, &spec, record);
        if device.is_some_and(|device| device.path() == mounted.device.path()) {
            return Ok(Some(spec.selector));
        }
    }
    if extent == Extent::Unmount {
        return Ok(Some(by_device_alone(name)));
    }
    if !host::goes_by_attachment(cloud) {
        return Ok(Some(by_id(name)));
    }
    let cloud = cloud.for_person();
    Ok(host::volume_attached_as(cloud, &cloud.node()?.id, name.as_str())?.map(by_id))
}

/// What `--no-attach` would call the disk, where that is the name that it shows.
pub(super) fn local_name_of(context: &Context, mounted: &Mounted) -> Option<VolumeId> {
    let platform = context.cloud().without_api()?;
    platform.disks().identify(&mounted.labels)
}

/// A record takes a copy of its volume for the original, if that has been given the same name.
pub(super) fn refuse_reused_name(
    cloud: Cloud<'_>,
    instance: &str,
    device: &Device,
    described: Option<&Volume>,
) -> Result<()> {
    let Some(name) = device.attached_as() else {
        return Ok(());
    };
    if described.is_some_and(|volume| host::described_name(volume, instance) == Some(name)) {
        return Ok(());
    }
    // If no volume has the name, the description was only old.
    match host::volume_attached_as(cloud, instance, name)? {
        Some(other) if other.as_str() != device.volume_id() => {
            let (path, recorded) = (device.path().display(), device.volume_id());
            let what = format!(
                "{path} is not {recorded} but {other}, which has taken over the name {name}"
            );
            Err(Error::refused(what)
                .fix(format!("If that is meant, run volinit down --id {other}")))
        }
        _ => Ok(()),
    }
}

/// A disk may show only the start of its ID. The records, or else the cloud's list, then give the rest.
pub(super) fn volume_of(context: &Context, mounted: &Mounted) -> Option<VolumeId> {
    let cloud = acquire::with_grace(context.cloud());
    if let Some(id) = cloud.disks().identify(&mounted.labels) {
        return Some(id);
    }
    let records = context.ledger.records(None);
    let recorded = records.iter().map(|record| record.volume.clone());
    let listed = std::iter::once_with(|| cloud.list(&[]).unwrap_or_default()).flatten();
    recorded.chain(listed.map(|volume| volume.id)).find(|id| {
        disk::is_located_by(
            &mounted.device,
            &cloud.disks().locator(id, None, DevicePath::Untrusted),
        )
    })
}

//! This machine, as a backup sees it.

use std::time::Duration;

use crate::acquire::lookup::this_node;
use crate::acquire::{device_of, host};
use crate::backup::{Freeze, Premises, Presence};
use crate::cloud::{Cloud, CloudResult, DevicePath, Snapshot, Volume};
use crate::commands::shared::side_by_side;
use crate::config::VolumeSpec;
use crate::context::Context;
use crate::disk::{self, Device, Frozen};
use crate::error::Result;

/// The volume's device on this machine. Metadata is asked only where no serial can tell.
pub(crate) fn local_device(cloud: Cloud<'_>, volume: &Volume) -> Result<Option<Device>> {
    for holder in volume.holders() {
        let on_holder = host::locator(cloud, volume, holder, DevicePath::Untrusted);
        let is_named = match on_holder.attachment_name() {
            Some(_) => {
                host::described_name(volume, holder).is_some() && disk::find(&on_holder)?.is_some()
            }
            None => on_holder.name().is_some(),
        };
        if is_named
            && this_node(cloud, "the command on the instance that holds the volume")?.id == holder
        {
            return host::find_device(cloud, volume, holder, DevicePath::Untrusted);
        }
    }
    if host::goes_by_attachment(cloud) {
        return Ok(None);
    }
    disk::find(&(cloud.disks()).locator(&volume.id, None, DevicePath::Untrusted))
}

/// As [`local_device`], but a description that shows no holder may be old, and a record then has the disk's name.
pub(crate) fn device_here(context: &Context, volume: &Volume) -> Result<Option<Device>> {
    let cloud = context.cloud();
    if !volume.holders().is_empty() || !host::goes_by_attachment(cloud) {
        return local_device(cloud, volume);
    }
    let records = context.ledger.records(None);
    let mut own = records.of_volume(&volume.id);
    let found = own.find_map(|record| device_of(context, &VolumeSpec::default(), record));
    // A copy has the same file system, and may have been given the same name.
    if let Some(name) = found.as_ref().and_then(Device::attached_as)
        && host::volume_attached_as(cloud, &cloud.node()?.id, name)?
            .is_some_and(|id| id != volume.id)
    {
        return Ok(None);
    }
    Ok(found)
}

/// No device is kept open, since that would hold up a `down` for as long as the snapshots take.
impl Premises for Context {
    fn list_lag(&self) -> Duration {
        self.list_lag
    }

    fn has(&self, volume: &Volume) -> Result<bool> {
        Ok(device_here(self, volume)?.is_some())
    }

    fn examine(&self, volume: &Volume, spec: &VolumeSpec) -> Result<Presence> {
        let device = device_here(self, volume)?;
        let misplaced = disk::check_mount_point(device.as_ref(), &spec.disk, self.site()).err();
        let mut presence = Presence {
            is_beyond_freezing: !volume.attachments.is_empty(),
            doubt: misplaced.map(|error| error.what().to_owned()),
            ..Presence::default()
        };
        let Some(device) = device else {
            return Ok(presence);
        };
        presence.is_mounted = !disk::mounts_of(&device)?.is_empty();
        presence.is_beyond_freezing = disk::is_beyond_freezing(&device);
        match disk::file_system_of(&device, &spec.disk) {
            Ok(Some(file_system)) => {
                presence.is_erasure = file_system.is_erasure_of(volume.id.as_str());
                presence.lineage = Some(file_system.uuid);
            }
            unknown => log::debug!("the lineage of {} is unknown: {unknown:?}", volume.id),
        }
        // `up` leaves a volume that it has refused attached, and not mounted.
        if !presence.is_mounted && !presence.is_beyond_freezing && spec.disk.mount.is_some() {
            presence
                .doubt
                .get_or_insert("it is attached here, but not mounted".into());
        }
        Ok(presence)
    }

    fn freeze(&self, volumes: &[Volume], limit: Duration) -> Result<Option<Box<dyn Freeze>>> {
        let mut devices = Vec::new();
        for volume in volumes {
            devices.extend(device_here(self, volume)?);
        }
        let frozen = disk::freeze(&Vec::from_iter(&devices), limit)?;
        Ok(frozen.map(|frozen| Box::new(frozen) as Box<dyn Freeze>))
    }

    fn request_each(
        &self,
        volumes: &[Volume],
        request: &(dyn Fn(&Volume) -> CloudResult<Snapshot> + Sync),
    ) -> Vec<CloudResult<Snapshot>> {
        side_by_side::map(volumes.iter().collect(), request)
    }
}

impl Freeze for Frozen {
    fn thaw(self: Box<Self>) -> Option<Duration> {
        let has_held = self.holds();
        Some(Frozen::thaw(*self)).filter(|_| has_held)
    }
}

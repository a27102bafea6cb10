//! Which configured name a mounted volume serves, so that runs for other names keep off it.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::disk::{self, Device, Site};
use crate::error::Result;
use crate::identity::VolumeId;
use crate::note::Note;

/// A note in /run. It counts only while the volume is still mounted there.
#[derive(Serialize, Deserialize)]
pub(crate) struct Tenant {
    pub name: String,
    /// As the booted system has it.
    pub mount_point: PathBuf,
}

impl Tenant {
    pub(crate) fn of(volume: &VolumeId, device: &Device, site: Site<'_>) -> Result<Option<Self>> {
        let Some(tenant) = note_of(volume, device).read() else {
            return Ok(None);
        };
        let target = disk::resolve(site.root, &tenant.mount_point).ok();
        let mounts = disk::mounts_of(device)?;
        let is_mounted = mounts
            .iter()
            .any(|mount| Some(&mount.target) == target.as_ref());
        Ok(Some(tenant).filter(|_| is_mounted))
    }

    pub(crate) fn note(&self, volume: &VolumeId, device: &Device) {
        note_of(volume, device).write(self);
    }
}

fn note_of(volume: &VolumeId, device: &Device) -> Note<Tenant> {
    Note::named(format!("{}.tenant", device.local_name(volume)))
}

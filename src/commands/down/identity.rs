//! From a mounted disk back to its volume.

use crate::acquire;
use crate::cloud::DevicePath;
use crate::config::Selector;
use crate::context::Context;
use crate::disk::{self, Mounted};
use crate::identity::VolumeId;

/// A selector that finds the volume with no cloud.
pub(super) fn by_device_alone(id: VolumeId) -> Selector {
    Selector {
        id: Some(id),
        no_attach: true,
        ..Selector::default()
    }
}

/// A disk may show only the start of its ID. The records, or else the cloud's list, then give the rest.
pub(super) fn identify(context: &Context, mounted: &Mounted) -> Option<VolumeId> {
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

//! `volume snapshot`.

use serde_json::json;

use super::shared::lookup::{existing, local_device};
use super::shared::snapshots::{self, Started};
use super::shared::tags::descriptive;
use crate::cloud::{Cloud, SnapshotState};
use crate::commands::shared::view::{self, Shown};
use crate::error::Result;
use crate::identity::VolumeId;

/// When the command returns.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum SnapshotWait {
    /// Once the snapshot's point in time is fixed.
    UntilStarted,
    UntilComplete,
}

pub(crate) fn snapshot(cloud: Cloud<'_>, id: &VolumeId, wait: SnapshotWait) -> Result<Shown> {
    let volume = existing(cloud, id)?;
    let device = local_device(cloud, &volume)?;
    if device.is_none() && !volume.holders().is_empty() {
        let holders = volume.holders().join(", ");
        log::warn!(
            "{id} is attached to {holders} and cannot be frozen from here; the snapshot is as after a power cut"
        );
    }
    let Started {
        mut snapshot,
        was_frozen,
    } = snapshots::start(cloud, id, descriptive(&volume.tags), device.as_ref())?;
    drop(device);
    if wait == SnapshotWait::UntilComplete || snapshot.state == SnapshotState::Failed {
        snapshot = snapshots::wait_until_complete(
            cloud,
            snapshot,
            "It goes on without volinit",
            &mut || Ok(()),
        )?;
    }
    let json = json!({
        "id": snapshot.id,
        "volume_id": id,
        "size_gib": snapshot.size_gib,
        "state": snapshot.status,
        "tags": snapshot.tags,
        "frozen": was_frozen,
        "created_at": view::timestamp(snapshot.created),
    });
    Ok(Shown {
        json,
        text: snapshot.id,
    })
}

//! `volume snapshot`.

use serde_json::json;

use crate::acquire::lookup::existing;
use crate::backup::{self, Premises, SnapshotWait};
use crate::commands::shared::view::{self, Shown};
use crate::context::Context;
use crate::error::Result;
use crate::identity::VolumeId;

pub(crate) fn snapshot(context: &Context, id: &VolumeId, wait: SnapshotWait) -> Result<Shown> {
    let cloud = context.cloud();
    cloud.require_snapshots()?;
    let volume = existing(cloud, id)?;
    if !volume.holders().is_empty() && !context.has(&volume)? {
        let holders = volume.holders().join(", ");
        log::warn!(
            "{id} is attached to {holders} and cannot be frozen from here; the snapshot is as after a power cut"
        );
    }
    let (snapshot, was_frozen) = backup::take_loose(cloud, context, volume, wait)?;
    if was_frozen {
        log::info!("{id} was frozen for it");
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

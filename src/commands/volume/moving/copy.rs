//! The copy that a move makes, and what unfinished moves leave behind.

use super::earlier::is_draft_of;
use super::watch::RESUME;
use crate::acquire::created::CreatedVolume;
use crate::cloud::{Cloud, NewVolume, Snapshot, TagFilter, Volume, VolumeOptions, VolumeState};
use crate::commands::volume::shared::deletion::delete_when_free;
use crate::commands::volume::shared::lookup::live;
use crate::error::{Exit, Result};
use crate::identity::VolumeId;
use crate::state::tags::{MoveStage, STAGE_TAG};
use crate::text::fingerprint;
use crate::wait::{Polling, Wait};

/// A volume like `source`, with none of its tags.
pub(crate) fn request(source: &Volume, zone: &str) -> NewVolume {
    // On Cinder, encryption comes with the type, and there is no key to name.
    let options = VolumeOptions {
        size_gib: Some(source.size_gib),
        volume_type: source.volume_type.clone(),
        iops: source.iops,
        throughput: source.throughput,
        kms_key: source.kms_key.clone(),
        ..VolumeOptions::default()
    };
    let tags = MoveStage::DraftOf(source.id.clone()).tag();
    NewVolume {
        zone: Some(zone.into()),
        name: source.name.clone(),
        tags,
        token: String::new(),
        options,
    }
}

/// Restores the snapshot, and calls `meanwhile` before each look at the new volume.
pub(crate) fn make(
    cloud: Cloud<'_>,
    source: &Volume,
    zone: &str,
    snapshot: &str,
    meanwhile: &mut dyn FnMut() -> Result<()>,
) -> Result<Volume> {
    let mut request = request(source, zone);
    request.options.from_snapshot = Some(snapshot.into());
    request.token = format!("volinit-move-{}", fingerprint(&[snapshot, zone]));
    create(cloud, request, meanwhile)
}

/// Makes one volume, however often a reply is lost, and waits until it is ready.
pub(crate) fn create(
    cloud: Cloud<'_>,
    request: NewVolume,
    meanwhile: &mut dyn FnMut() -> Result<()>,
) -> Result<Volume> {
    let sender = if cloud.profile().has_create_tokens {
        cloud
    } else {
        cloud.at_most_once()
    };
    let reply =
        sender.call(|provider, deadline| provider.provisioning()?.create(&request, deadline))?;

    let mut created = CreatedVolume::new(cloud, &reply, request);
    let mut waiter = cloud.waiter(Polling::Command);
    loop {
        waiter.wait(Wait::new(
            Exit::Cloud,
            format!("{} is being created in {}", reply.id, reply.zone),
            RESUME,
        ))?;
        meanwhile()?;
        match live(cloud, &reply.id)? {
            Some(copy) if copy.state == VolumeState::Available => return Ok(copy),
            Some(copy) => created.note_description(cloud, &copy)?,
            None if created.has_vanished(cloud) => return Err(created.vanished()),
            None => {}
        }
    }
}

fn drafts_of(source: &VolumeId) -> [TagFilter; 1] {
    [TagFilter::equals(
        STAGE_TAG,
        MoveStage::DraftOf(source.clone()).value(),
    )]
}

/// The snapshots that moves of `source` have taken.
pub(crate) fn snapshots(cloud: Cloud<'_>, source: &VolumeId) -> Result<Vec<Snapshot>> {
    let mut snapshots = cloud.snapshots(&drafts_of(source))?;
    snapshots.retain(|snapshot| snapshot.volume_id == *source);
    Ok(snapshots)
}

/// A draft has no tags that a node could select it by, so one that stays is only a cost.
pub(crate) fn discard_drafts(cloud: Cloud<'_>, source: &VolumeId) {
    let cloud = cloud.for_tidying();
    for Volume { id, .. } in cloud.list(&drafts_of(source)).unwrap_or_default() {
        // Lists lag the most, and a copy that has been given the tags may hold the newest data.
        if let Ok(Some(current)) = live(cloud, &id)
            && is_draft_of(&current, source)
        {
            match delete_when_free(cloud, &id) {
                Ok(_) => log::info!("deleted the unfinished copy {id}"),
                Err(error) => log::warn!("could not delete the unfinished copy {id}: {error}"),
            }
        }
    }
}

pub(crate) fn discard_snapshots(cloud: Cloud<'_>, snapshots: &[Snapshot]) {
    for Snapshot { id, .. } in snapshots {
        let cloud = cloud.for_tidying();
        match cloud.delete_snapshot(id) {
            Ok(()) => log::info!("deleted {id}, which an unfinished move took"),
            Err(error) => {
                log::warn!("could not delete {id}, which an unfinished move took: {error}")
            }
        }
    }
}

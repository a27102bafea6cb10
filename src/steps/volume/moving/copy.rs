//! The copy that a move makes, and what unfinished moves leave behind.

use super::RESUME;
use crate::cloud::{Cloud, NewVolume, Snapshot, TagFilter, Volume, VolumeOptions, VolumeState};
use crate::error::{Exit, Result};
use crate::steps::claim::move_tags::{STAGE_TAG, Stage};
use crate::steps::claim::{Made, Wait};
use crate::steps::volume::delete::delete_when_free;
use crate::steps::volume::progress::Progress;
use crate::steps::volume::{LAG, describe};

/// A volume like `source`, with none of its tags.
pub fn request(source: &Volume, zone: &str) -> NewVolume {
    // On Cinder, encryption comes with the type, and there is no key to name.
    let options = VolumeOptions {
        size_gib: Some(source.size_gib),
        volume_type: source.volume_type.clone(),
        iops: source.iops,
        throughput: source.throughput,
        kms_key: source.kms_key.clone(),
        ..VolumeOptions::default()
    };
    let tags = Stage::DraftOf(source.id.clone()).tag();
    NewVolume {
        zone: Some(zone.into()),
        name: source.name.clone(),
        tags,
        token: String::new(),
        options,
    }
}

/// Restores the snapshot, and calls `meanwhile` before each look at the new volume.
pub fn make(
    cloud: Cloud<'_>,
    source: &Volume,
    zone: &str,
    snapshot: &str,
    meanwhile: &mut dyn FnMut() -> Result<()>,
) -> Result<Volume> {
    let mut request = request(source, zone);
    request.options.from_snapshot = Some(snapshot.into());
    request.token = format!(
        "volinit-move-{}",
        crate::text::fingerprint(&[snapshot, zone])
    );
    let sender = if cloud.provider.has_create_tokens() {
        cloud
    } else {
        cloud.at_most_once()
    };
    let reply = sender.call(|provider, deadline| provider.create(&request, deadline))?;
    let id = reply.id.clone();
    let (mut made, mut progress) = (Made::new(cloud, &reply, request), Progress::new(cloud));
    loop {
        progress.wait(Wait::new(
            Exit::Cloud,
            format!("{id} is being created in {zone}"),
            RESUME,
        ))?;
        meanwhile()?;
        match describe(cloud, &id)? {
            Some(copy) if copy.state == VolumeState::Available => return Ok(copy),
            Some(copy) => made.seen_as(cloud, &copy)?,
            None if made.has_vanished(cloud) => return Err(made.vanished()),
            None => {}
        }
    }
}

fn drafts_of(source: &str) -> [TagFilter; 1] {
    [TagFilter::equals(
        STAGE_TAG,
        Stage::DraftOf(source.into()).value(),
    )]
}

pub fn snapshots(cloud: Cloud<'_>, source: &str) -> Result<Vec<Snapshot>> {
    let mut snapshots =
        cloud.call(|provider, deadline| provider.snapshots(&drafts_of(source), deadline))?;
    snapshots.retain(|snapshot| snapshot.volume_id == source);
    Ok(snapshots)
}

/// A draft has no tags that a node could select it by, so one that stays is only a cost.
pub fn discard_drafts(cloud: Cloud<'_>, source: &str) {
    let cloud = cloud.without_denial_retry().within(LAG);
    for draft in cloud
        .call(|provider, deadline| provider.volumes(&drafts_of(source), deadline))
        .unwrap_or_default()
    {
        // Lists lag the most, and a copy that has been given the tags may hold the newest data.
        let is_draft = |volume: Volume| TagFilter::all_match(&drafts_of(source), &volume.tags);
        if describe(cloud, &draft.id)
            .ok()
            .flatten()
            .is_some_and(is_draft)
        {
            match delete_when_free(cloud, &draft.id) {
                Ok(_) => log::info!("deleted the unfinished copy {}", draft.id),
                Err(error) => {
                    log::warn!("could not delete the unfinished copy {}: {error}", draft.id)
                }
            }
        }
    }
}

pub fn discard_snapshots(cloud: Cloud<'_>, snapshots: &[Snapshot]) {
    for Snapshot { id, .. } in snapshots {
        match cloud
            .without_denial_retry()
            .within(LAG)
            .call(|provider, deadline| provider.delete_snapshot(id, deadline))
        {
            Ok(()) => log::info!("deleted {id}, which an unfinished move took"),
            Err(error) => {
                log::warn!("could not delete {id}, which an unfinished move took: {error}")
            }
        }
    }
}

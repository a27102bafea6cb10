//! `volume snapshot`.

use std::time::Duration;

use serde_json::json;

use super::progress::Progress;
use super::view::{self, Shown};
use super::{LAG, descriptive, existing, local_device, nonce};
use crate::cloud::{Cloud, CloudError, Fault, Snapshot, SnapshotState, TagFilter, Tags};
use crate::disk::{self, Device, Frozen};
use crate::error::{Error, Exit, Result};
use crate::steps::claim::Wait;

/// No cloud takes an idempotency token for a snapshot, so one whose answer was lost is found by this tag.
const REQUEST_TAG: &str = "volinit:request";
const SEARCH_TIME: Duration = Duration::from_secs(3);

pub fn snapshot(cloud: Cloud<'_>, id: &str, wait: bool) -> Result<Shown> {
    let volume = existing(cloud, id)?;
    let device = local_device(cloud, &volume)?;
    if device.is_none() && !volume.holders().is_empty() {
        let holders = volume.holders().join(", ");
        log::warn!(
            "{id} is attached to {holders} and cannot be frozen from here; the snapshot is as after a power cut"
        );
    }
    let (mut snapshot, frozen) = take(cloud, id, descriptive(&volume.tags), device.as_ref())?;
    drop(device);
    if wait || snapshot.state == SnapshotState::Failed {
        snapshot = completed(
            cloud,
            snapshot,
            "It goes on without volinit",
            &mut || Ok(()),
        )?;
    }
    let json = json!({
        "id": snapshot.id, "volume_id": id, "size_gib": snapshot.size_gib, "state": snapshot.status,
        "tags": snapshot.tags, "frozen": frozen, "created_at": view::timestamp(snapshot.created),
    });
    Ok(Shown {
        json,
        text: snapshot.id,
    })
}

/// Starts one snapshot. Also says whether a file system was frozen for it.
pub(super) fn take(
    cloud: Cloud<'_>,
    id: &str,
    mut tags: Tags,
    device: Option<&Device>,
) -> Result<(Snapshot, bool)> {
    let has_room = tags.len() < cloud.provider.tag_limits().count;
    let mut progress = Progress::new(cloud);
    loop {
        let request = TagFilter::equals(REQUEST_TAG, nonce());
        tags.extend(
            request
                .value
                .clone()
                .filter(|_| has_room)
                .map(|value| (request.key.clone(), value)),
        );
        let (mut frozen, mut cannot_freeze) = (false, None);
        // Each attempt has its own freeze, so that the service runs during the pauses between them.
        let answer = cloud.at_most_once().call(|provider, deadline| {
            let freeze = device
                .map(disk::freeze)
                .transpose()
                .map(Option::flatten)
                .map_err(|error| {
                    cannot_freeze = Some(error);
                    CloudError::new(Fault::Rejected, "freeze", "failed")
                })?;
            let answer = provider.create_snapshot(id, &tags, deadline);
            frozen = freeze.as_ref().is_some_and(Frozen::holds);
            answer
        });
        let error = match (answer, cannot_freeze) {
            (_, Some(error)) => return Err(error),
            (Ok(snapshot), _) => {
                log::info!(
                    "started {} of {id}{}",
                    snapshot.id,
                    if frozen {
                        ", which was frozen for it"
                    } else {
                        ""
                    }
                );
                return Ok((snapshot, frozen));
            }
            (Err(error), _) if error.fault() == Fault::Transient && has_room => error,
            (Err(error), _) => return Err(error.into()),
        };
        let (search, request) = (cloud.within(SEARCH_TIME), [request]);
        while search.pause(SEARCH_TIME / 4) {
            if let Some(snapshot) = cloud
                .call(|provider, deadline| provider.snapshots(&request, deadline))?
                .pop()
            {
                log::info!(
                    "started {} of {id}, though the answer was lost",
                    snapshot.id
                );
                // The cloud may have acted only after the thaw.
                return Ok((snapshot, false));
            }
        }
        progress.wait(Wait::new(Exit::Cloud, error.summary(), "Run it again"))?;
    }
}

/// Waits for the snapshot, and calls `meanwhile` before each look.
pub(super) fn completed(
    cloud: Cloud<'_>,
    mut snapshot: Snapshot,
    at_timeout: &str,
    meanwhile: &mut dyn FnMut() -> Result<()>,
) -> Result<Snapshot> {
    let (id, mut progress, mut last_seen) =
        (snapshot.id.clone(), Progress::new(cloud), cloud.now());
    while snapshot.state == SnapshotState::Pending {
        let done = snapshot
            .progress
            .as_ref()
            .map(|done| format!(" ({done})"))
            .unwrap_or_default();
        progress.wait(Wait::new(
            Exit::Cloud,
            format!("{id} is {}{done}", snapshot.status),
            at_timeout,
        ))?;
        meanwhile()?;
        match cloud.call(|provider, deadline| provider.snapshot(&id, deadline))? {
            Some(latest) => (snapshot, last_seen) = (latest, cloud.now()),
            None if cloud.now() - last_seen < LAG * 3 => {}
            None => {
                return Err(Error::new(
                    Exit::Cloud,
                    format!("{id} was deleted before it was complete"),
                ));
            }
        }
    }
    if snapshot.state == SnapshotState::Failed {
        let what = format!("{id} failed: its state is {}", snapshot.status);
        return Err(Error::new(Exit::Cloud, what)
            .fix("Run it again; if the volume is encrypted, check its KMS key"));
    }
    Ok(snapshot)
}

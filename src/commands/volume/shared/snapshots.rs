//! Starting exactly one snapshot, and waiting for it.

use std::time::Duration;

use super::tags::nonce;
use crate::cloud::{Cloud, DESCRIPTION_LAG, Fault, Snapshot, SnapshotState, TagFilter, Tags};
use crate::disk::{self, Device, Frozen};
use crate::error::{Error, Exit, Result};
use crate::identity::VolumeId;
use crate::state::tags::REQUEST_TAG;
use crate::wait::{Polling, Wait};

/// How long a snapshot whose reply was lost is looked for, before another is asked for.
pub(crate) const SEARCH_TIME: Duration = Duration::from_secs(3);

/// A snapshot whose point in time is fixed.
pub(crate) struct Started {
    pub snapshot: Snapshot,
    /// A file system is known to have been frozen at that point.
    pub was_frozen: bool,
}

/// Freezes `device`, if it is mounted, for the moment of the request.
pub(crate) fn start(
    cloud: Cloud<'_>,
    id: &VolumeId,
    mut tags: Tags,
    device: Option<&Device>,
) -> Result<Started> {
    let can_be_found_again = tags.len() < cloud.profile().tag_limits.count;
    let mut waiter = cloud.waiter(Polling::Command);
    loop {
        let request = nonce();
        if can_be_found_again {
            tags.insert(REQUEST_TAG.into(), request.clone());
        }
        // Each attempt has its own freeze, so that the service runs during the pauses between them.
        let answer = cloud.at_most_once().call(|provider, deadline| {
            let frozen = match disk::freeze(device.as_slice(), disk::DEFAULT_FREEZE_LIMIT) {
                Ok(frozen) => frozen,
                Err(error) => return Ok(Err(error)),
            };
            let snapshot = provider.snapshots()?.create(id, &tags, deadline)?;
            Ok(Ok(Started {
                snapshot,
                was_frozen: frozen.as_ref().is_some_and(Frozen::holds),
            }))
        });
        let error = match answer {
            Ok(started) => {
                let started = started?;
                let note = if started.was_frozen {
                    ", which was frozen for it"
                } else {
                    ""
                };
                log::info!("started {} of {id}{note}", started.snapshot.id);
                return Ok(started);
            }
            Err(error) if error.fault() == Fault::Transient && can_be_found_again => error,
            Err(error) => return Err(error.into()),
        };
        if let Some(snapshot) = find_by_request(cloud, &request)? {
            log::info!(
                "started {} of {id}, though the answer was lost",
                snapshot.id
            );
            // The cloud may have acted only after the thaw.
            return Ok(Started {
                snapshot,
                was_frozen: false,
            });
        }
        waiter.wait(Wait::new(Exit::Cloud, error.summary(), "Run it again"))?;
    }
}

fn find_by_request(cloud: Cloud<'_>, request: &str) -> Result<Option<Snapshot>> {
    let mut waiter = cloud
        .within(SEARCH_TIME)
        .waiter(Polling::Every(SEARCH_TIME / 4));
    while waiter.pause() {
        if let Some(snapshot) = cloud
            .snapshots(&[TagFilter::equals(REQUEST_TAG, request)])?
            .pop()
        {
            return Ok(Some(snapshot));
        }
    }
    Ok(None)
}

/// Waits for the snapshot, and calls `meanwhile` before each look. `at_timeout` is the advice if time runs out.
pub(crate) fn wait_until_complete(
    cloud: Cloud<'_>,
    mut snapshot: Snapshot,
    at_timeout: &str,
    meanwhile: &mut dyn FnMut() -> Result<()>,
) -> Result<Snapshot> {
    let id = snapshot.id.clone();
    let mut waiter = cloud.waiter(Polling::Command);
    let mut last_seen = cloud.now();
    while snapshot.state == SnapshotState::Pending {
        waiter.wait(Wait::new(Exit::Cloud, snapshot.condition(), at_timeout))?;
        meanwhile()?;
        if let Some(latest) = cloud.describe_snapshot(&id)? {
            snapshot = latest;
            last_seen = cloud.now();
        } else if cloud.now() - last_seen >= DESCRIPTION_LAG * 3 {
            return Err(Error::new(
                Exit::Cloud,
                format!("{id} was deleted before it was complete"),
            ));
        }
    }
    if snapshot.state == SnapshotState::Failed {
        let what = format!("{id} failed: its state is {}", snapshot.status);
        return Err(Error::new(Exit::Cloud, what)
            .fix("Run it again; if the volume is encrypted, check its KMS key"));
    }
    Ok(snapshot)
}

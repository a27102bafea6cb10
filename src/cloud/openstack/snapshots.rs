//! Cinder's snapshots.

use std::time::{Duration, Instant};

use serde::Deserialize;
use serde_json::json;

use super::api::{Api, Call};
use super::checked_id;
use super::cinder::{display_name, timestamp};
use super::keystone::CatalogService::Cinder;
use crate::clock::Deadline;
use crate::cloud::{CloudError, CloudResult, Fault, Snapshot, SnapshotState, TagFilter, Tags};

const POLL: Duration = Duration::from_millis(250);

#[derive(Deserialize)]
struct RawSnapshot {
    id: String,
    volume_id: String,
    status: String,
    size: u64,
    metadata: Option<Tags>,
    created_at: Option<String>,
    #[serde(rename = "os-extended-snapshot-attributes:progress")]
    progress: Option<String>,
}

impl From<RawSnapshot> for Snapshot {
    fn from(raw: RawSnapshot) -> Self {
        let state = match raw.status.as_str() {
            "available" | "backing-up" | "restoring" => SnapshotState::Completed,
            status if status.starts_with("error") || status.starts_with("delet") => {
                SnapshotState::Failed
            }
            _ => SnapshotState::Pending,
        };
        Self {
            id: raw.id,
            volume_id: raw.volume_id,
            size_gib: raw.size,
            state,
            status: raw.status,
            progress: raw.progress,
            tags: raw.metadata.unwrap_or_default(),
            created: raw.created_at.as_deref().and_then(timestamp),
        }
    }
}

pub fn list(api: &Api, tags: &[TagFilter], deadline: Deadline) -> CloudResult<Vec<Snapshot>> {
    let keep = |raw: RawSnapshot| {
        Some(Snapshot::from(raw)).filter(|it| TagFilter::all_match(tags, &it.tags))
    };
    api.list(
        Call::new("list snapshots", Cinder, "GET", "/snapshots/detail"),
        "snapshots",
        deadline,
        keep,
    )
}

pub fn show(api: &Api, id: &str, deadline: Deadline) -> CloudResult<Option<Snapshot>> {
    let path = format!("/snapshots/{}", checked_id("snapshot", id)?);
    Ok(api
        .find::<RawSnapshot>(
            Call::new("show snapshot", Cinder, "GET", &path),
            "snapshot",
            deadline,
        )?
        .map(Snapshot::from))
}

pub fn delete(api: &Api, id: &str, deadline: Deadline) -> CloudResult<()> {
    let path = format!("/snapshots/{}", checked_id("snapshot", id)?);
    api.send(
        Call::new("delete snapshot", Cinder, "DELETE", &path),
        deadline,
    )
    .map(drop)
}

/// Cinder takes the snapshot some time after it accepts the request, so this waits until it has.
pub fn create(api: &Api, volume: &str, tags: &Tags, deadline: Deadline) -> CloudResult<Snapshot> {
    let volume = checked_id("volume", volume)?;
    // Here `force` only means that the volume may be attached.
    let body = json!({"snapshot": {"volume_id": volume, "name": display_name(tags), "metadata": tags, "force": true}});
    let call = Call::new("create snapshot", Cinder, "POST", "/snapshots").body(&body);
    let mut taken = Snapshot::from(api.fetch::<RawSnapshot>(call, "snapshot", deadline)?);
    while taken.state == SnapshotState::Pending {
        // No fault from here on may be one that is retried, or there would be a second snapshot.
        let unfinished = |why| {
            CloudError::new(
                Fault::Rejected,
                call.action,
                format!("snapshot {} {why}", taken.id),
            )
        };
        if deadline.passed(Instant::now()) {
            return Err(unfinished("was not taken in time, and may be inconsistent")
                .with_fix("Delete it and retry"));
        }
        std::thread::sleep(POLL);
        match show(api, &taken.id, deadline) {
            Ok(Some(latest)) => taken = latest,
            Ok(None) => return Err(unfinished("was deleted while it was being taken")),
            Err(error) => log::debug!("{error}"),
        }
    }
    Ok(taken)
}

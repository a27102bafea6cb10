//! Cinder's snapshots.

use std::time::{Duration, Instant};

use serde::Deserialize;
use serde_json::json;

use super::OpenStack;
use super::api::{Api, Call, checked_id, display_name};
use super::keystone::CatalogService::Cinder;
use crate::clock::Deadline;
use crate::cloud::{
    CloudError, CloudResult, Snapshot, SnapshotState, Snapshots, TagFilter, Tags, parse_time,
};
use crate::identity::VolumeId;

const POLL: Duration = Duration::from_millis(250);
const CREATE: &str = "create snapshot";

/// A snapshot as Cinder writes it.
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
            volume_id: VolumeId::new(raw.volume_id),
            size_gib: raw.size,
            state,
            status: raw.status,
            progress: raw.progress,
            is_archived: false,
            tags: raw.metadata.unwrap_or_default(),
            created: raw.created_at.as_deref().and_then(parse_time),
        }
    }
}

pub(crate) fn list(
    api: &Api,
    tags: &[TagFilter],
    deadline: Deadline,
) -> CloudResult<Vec<Snapshot>> {
    let call = Call::new("list snapshots", Cinder, "GET", "/snapshots/detail");
    api.list(call, "snapshots", deadline, |raw: RawSnapshot| {
        Some(Snapshot::from(raw)).filter(|snapshot| TagFilter::all_match(tags, &snapshot.tags))
    })
}

impl Snapshots for OpenStack {
    /// Cinder takes the snapshot some time after it accepts the request, so this polls until it has.
    fn create(&self, volume: &VolumeId, tags: &Tags, deadline: Deadline) -> CloudResult<Snapshot> {
        let api = self.api()?;
        let volume = checked_id("volume", volume.as_str())?;
        // Here `force` only means that the volume may be attached.
        let body = json!({"snapshot": {"volume_id": volume, "name": display_name(tags), "metadata": tags, "force": true}});
        let call = Call::new(CREATE, Cinder, "POST", "/snapshots").body(&body);
        let mut taken = Snapshot::from(api.fetch::<RawSnapshot>(call, "snapshot", deadline)?);
        while taken.state == SnapshotState::Pending {
            if deadline.passed(Instant::now()) {
                return Err(
                    unfinished(&taken, "was not taken in time, and may be inconsistent")
                        .with_fix("Delete it and retry"),
                );
            }
            std::thread::sleep(POLL);
            match self.describe(&taken.id, deadline) {
                Ok(Some(latest)) => taken = latest,
                Ok(None) => return Err(unfinished(&taken, "was deleted while it was being taken")),
                Err(error) => log::debug!("{error}"),
            }
        }
        Ok(taken)
    }

    fn set_tags(&self, id: &str, tags: &Tags, deadline: Deadline) -> CloudResult<()> {
        let path = format!("/snapshots/{}/metadata", checked_id("snapshot", id)?);
        let body = json!({"metadata": tags});
        let call = Call::new("set snapshot metadata", Cinder, "POST", &path).body(&body);
        self.api()?.act(call, deadline)
    }

    fn list(&self, tags: &[TagFilter], deadline: Deadline) -> CloudResult<Vec<Snapshot>> {
        list(&*self.api()?, tags, deadline)
    }

    fn of_volumes(&self, volumes: &[VolumeId], deadline: Deadline) -> CloudResult<Vec<Snapshot>> {
        let mut snapshots = Snapshots::list(self, &[], deadline)?;
        snapshots.retain(|snapshot| volumes.contains(&snapshot.volume_id));
        Ok(snapshots)
    }

    fn describe(&self, id: &str, deadline: Deadline) -> CloudResult<Option<Snapshot>> {
        let path = format!("/snapshots/{}", checked_id("snapshot", id)?);
        let call = Call::new("show snapshot", Cinder, "GET", &path);
        Ok(self
            .api()?
            .find::<RawSnapshot>(call, "snapshot", deadline)?
            .map(Snapshot::from))
    }

    fn delete(&self, id: &str, deadline: Deadline) -> CloudResult<()> {
        let path = format!("/snapshots/{}", checked_id("snapshot", id)?);
        let call = Call::new("delete snapshot", Cinder, "DELETE", &path);
        self.api()?.act(call, deadline)
    }
}

/// The fault is one that is never retried, since a retry would make a second snapshot.
fn unfinished(snapshot: &Snapshot, why: &str) -> CloudError {
    CloudError::rejected(CREATE, format!("snapshot {} {why}", snapshot.id))
}

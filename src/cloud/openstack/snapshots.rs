//! Cinder's snapshots.

use std::time::{Duration, Instant};

use serde::Deserialize;
use serde_json::json;

use super::api::{Api, checked_id, conflict_on_400, display_name};
use super::cinder::{VERSION, metadata_query};
use super::keystone::CatalogService::Cinder;
use super::{OpenStack, quotas};
use crate::clock::Deadline;
use crate::cloud::transport::rest::{Call, encode};
use crate::cloud::{
    CloudError, CloudResult, Fault, Quota, Snapshot, SnapshotOrigin, SnapshotState, Snapshots,
    TagFilter, Tags, parse_time,
};
use crate::identity::VolumeId;

const POLL: Duration = Duration::from_millis(250);
const CREATE: &str = "create snapshot";
const LIST: &str = "list snapshots";
const DELETE: &str = "delete snapshot";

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
            is_from_afar: false,
            origin: SnapshotOrigin::Volume,
            tags: raw.metadata.unwrap_or_default(),
            created: raw.created_at.as_deref().and_then(parse_time),
        }
    }
}

pub(crate) fn of_volume(
    api: &Api,
    id: &VolumeId,
    deadline: Deadline,
) -> CloudResult<Vec<Snapshot>> {
    let path = format!("/snapshots/detail?volume_id={}", encode(id.as_str()));
    let call = Cinder.call(LIST, "GET", &path);
    api.rest()
        .list(call, "snapshots", deadline, |raw: RawSnapshot| {
            Some(Snapshot::from(raw)).filter(|snapshot| snapshot.volume_id == *id)
        })
}

impl Snapshots for OpenStack {
    /// Cinder takes the snapshot some time after it accepts the request, so this polls until it has.
    fn create(&self, volume: &VolumeId, tags: &Tags, deadline: Deadline) -> CloudResult<Snapshot> {
        let api = self.api()?;
        let volume = checked_id("volume", volume.as_str())?;
        // Here `force` only means that the volume may be attached.
        let body = json!({"snapshot": {"volume_id": volume, "name": display_name(tags), "metadata": tags, "force": true}});
        let call = Cinder.call(CREATE, "POST", "/snapshots").body(&body);
        let mut taken = Snapshot::from(
            api.rest()
                .fetch::<RawSnapshot>(call, "snapshot", deadline)?,
        );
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
        let call = Cinder
            .call("set snapshot metadata", "POST", &path)
            .body(&body);
        self.api()?.rest().act(call, deadline)
    }

    fn list(&self, tags: &[TagFilter], deadline: Deadline) -> CloudResult<Vec<Snapshot>> {
        let api = self.api()?;
        let path = format!("/snapshots/detail{}", metadata_query(tags));
        let call = Cinder.call(LIST, "GET", &path);
        let list = |call: Call<'_>| {
            api.rest()
                .list(call, "snapshots", deadline, |raw: RawSnapshot| {
                    Some(Snapshot::from(raw))
                        .filter(|snapshot| TagFilter::all_match(tags, &snapshot.tags))
                })
        };
        match list(call.headers(&[(VERSION, "volume 3.22")])) {
            // An older Cinder ignores the filter, and sends all of the project's snapshots.
            Err(error) if error.code() == "HTTP 406" => list(call),
            other => other,
        }
    }

    /// Cinder's filter takes one volume at a time.
    fn of_volumes(&self, volumes: &[VolumeId], deadline: Deadline) -> CloudResult<Vec<Snapshot>> {
        let api = self.api()?;
        let mut snapshots = Vec::new();
        for id in volumes {
            snapshots.extend(of_volume(&api, id, deadline)?);
        }
        Ok(snapshots)
    }

    fn describe(&self, id: &str, deadline: Deadline) -> CloudResult<Option<Snapshot>> {
        let path = format!("/snapshots/{}", checked_id("snapshot", id)?);
        let call = Cinder.call("show snapshot", "GET", &path);
        Ok(self
            .api()?
            .rest()
            .find::<RawSnapshot>(call, "snapshot", deadline)?
            .map(Snapshot::from))
    }

    /// Cinder accepts the request before it asks its storage, which may yet refuse. So this polls until
    /// the snapshot is gone or back.
    fn delete(&self, id: &str, deadline: Deadline) -> CloudResult<()> {
        let path = format!("/snapshots/{}", checked_id("snapshot", id)?);
        let call = Cinder.call(DELETE, "DELETE", &path);
        let refusal = match self
            .api()?
            .rest()
            .act(call, deadline)
            .map_err(conflict_on_400)
        {
            Ok(()) => None,
            // It may be going already, after a request whose reply was lost.
            Err(error) if error.fault() == Fault::Conflict => Some(error),
            Err(error) => return Err(error),
        };
        while let Some(snapshot) = self.describe(id, deadline)? {
            if snapshot.status != "deleting" {
                return Err(refusal.unwrap_or_else(|| taken_back(&snapshot)));
            }
            if deadline.left(Instant::now()) < POLL * 2 {
                let what = format!("snapshot {id} is still being deleted");
                return Err(CloudError::transient(DELETE, what).with_fix("Run it again"));
            }
            std::thread::sleep(POLL);
        }
        Ok(())
    }

    fn quotas(&self, deadline: Deadline) -> CloudResult<Vec<Quota>> {
        quotas::of_snapshots(&*self.api()?, deadline)
    }
}

fn taken_back(snapshot: &Snapshot) -> CloudError {
    let Snapshot { id, status, .. } = snapshot;
    let what =
        format!("Cinder accepted the request, but then kept snapshot {id}, which is {status}");
    let fix = match snapshot.state {
        SnapshotState::Failed => "Ask an administrator to reset its state",
        _ => "Some storage keeps a snapshot for as long as a volume that was made from it exists",
    };
    CloudError::new(Fault::Conflict, DELETE, what).with_fix(fix)
}

/// The fault is one that is never retried, since a retry would make a second snapshot.
fn unfinished(snapshot: &Snapshot, why: &str) -> CloudError {
    CloudError::rejected(CREATE, format!("snapshot {} {why}", snapshot.id))
}

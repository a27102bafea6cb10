//! `volinit snapshot`: taking, listing and deleting sets.

mod members;
mod retention;
mod taking;

use std::num::NonZeroUsize;

use serde_json::{Value, json};

use self::members::Members;
use super::shared::selection::Selection;
use super::shared::snapshots::wait_until_complete;
use super::snapshot::SnapshotWait;
use crate::cloud::{Cloud, Snapshot, SnapshotState};
use crate::commands::shared::view::{self, Shown};
use crate::config::{BackupSettings, VolumeSpec};
use crate::context::Context;
use crate::error::Result;
use crate::order::Order;
use crate::state::sets::{self, SET_TAG, SnapshotSet};

const COLUMNS: [(&str, &str); 7] = [
    ("ID", "id"),
    ("SET", "set"),
    ("VOLUME", "volume_id"),
    ("STATE", "state"),
    ("GIB", "size_gib"),
    ("CREATED", "created_at"),
    ("TAGS", "own_tags"),
];

/// What `snapshot create` is asked for.
pub(crate) struct SetRequest<'a> {
    pub settings: &'a BackupSettings,
    /// A run that does not wait leaves the copy and the pruning to a later one.
    pub wait: SnapshotWait,
}

pub(crate) fn create(
    context: &Context,
    specs: &[VolumeSpec],
    request: &SetRequest<'_>,
) -> Result<Shown> {
    let cloud = context.cloud();
    let members = Members::choose(context, specs)?;
    let taking::Taken {
        mut set,
        frozen_for,
    } = taking::take(cloud, &members, request.settings.freeze_limit())?;
    let scope = members.scope();
    // An open device would hold up a `down` for as long as the snapshots take.
    drop(members);
    for member in &mut set.members {
        if request.wait == SnapshotWait::UntilComplete || member.state == SnapshotState::Failed {
            *member = wait_until_complete(
                cloud,
                member.clone(),
                "It goes on without volinit, and no older set was deleted",
                &mut || Ok(()),
            )?;
        }
    }
    let mut deleted = Vec::new();
    if let Some(keep) = NonZeroUsize::new(request.settings.keep.last)
        && request.wait == SnapshotWait::UntilComplete
    {
        deleted = retention::prune(cloud, &scope, &set, keep)?;
    }
    let json = json!({
        "set": set.name,
        "snapshots": Value::from_iter(set.members.iter().map(to_json)),
        "frozen": frozen_for.is_some(),
        "frozen_ms": frozen_for.map(|time| time.as_millis() as u64),
        "deleted": deleted,
    });
    Ok(Shown {
        json,
        text: set.name,
    })
}

/// Oldest first. With no volumes, all of the account's.
pub(crate) fn list(cloud: Cloud<'_>, specs: &[VolumeSpec]) -> Result<Shown> {
    let mut snapshots = Vec::new();
    if specs.is_empty() {
        snapshots = cloud.snapshots(&[])?;
    }
    for spec in specs {
        let selection = Selection::of(cloud, spec)?;
        let tagged = cloud.snapshots(&selection.tags)?;
        snapshots.extend(
            tagged
                .into_iter()
                .filter(|snapshot| selection.owns(snapshot)),
        );
    }
    snapshots.order_by(|one, other| (one.created, &one.id).cmp(&(other.created, &other.id)));
    snapshots.dedup_by(|one, other| one.id == other.id);
    Ok(Shown {
        json: snapshots.iter().map(to_json).collect(),
        text: table(&snapshots),
    })
}

/// The moment of the newest whole set that has this volume.
pub(crate) fn newest_moment(
    cloud: Cloud<'_>,
    spec: &VolumeSpec,
) -> Result<Option<std::time::SystemTime>> {
    let selection = Selection::of(cloud, spec)?;
    let mut own = cloud.snapshots(&selection.tags)?;
    own.retain(|snapshot| selection.owns(snapshot) && snapshot.is_usable());
    for part in SnapshotSet::among(own) {
        if let Some(set) = SnapshotSet::fetch(cloud, &part.name)?
            && set.flaw().is_none()
        {
            return Ok(set.created());
        }
    }
    Ok(None)
}

/// The snapshots that an ID or a set's name stands for. There may be none.
pub(crate) fn named(cloud: Cloud<'_>, name: &str) -> Result<Vec<Snapshot>> {
    if sets::is_name(name) {
        return Ok(SnapshotSet::fetch(cloud, name)?
            .map(|set| set.members)
            .unwrap_or_default());
    }
    Ok(Vec::from_iter(cloud.describe_snapshot(name)?))
}

pub(crate) fn delete(cloud: Cloud<'_>, name: &str, snapshots: &[Snapshot]) -> Result<Shown> {
    if snapshots.is_empty() {
        log::info!("there is no {name}, so nothing is deleted");
    }
    for snapshot in snapshots {
        cloud.delete_snapshot(&snapshot.id)?;
        match snapshot.tags.get(SET_TAG) {
            Some(set) if set != name => {
                log::warn!("deleted {}, so {set} is no longer whole", snapshot.id)
            }
            _ => log::info!("deleted {}", snapshot.id),
        }
    }
    let ids: Vec<_> = snapshots.iter().map(|snapshot| &snapshot.id).collect();
    Ok(Shown {
        json: json!({"deleted": ids}),
        text: String::new(),
    })
}

pub(crate) fn table(snapshots: &[Snapshot]) -> String {
    let mut objects = Vec::new();
    for snapshot in snapshots {
        let mut object = to_json(snapshot);
        object["own_tags"] = json!(super::shared::tags::descriptive(&snapshot.tags));
        objects.push(object);
    }
    view::table(&view::rows(&COLUMNS, &objects))
}

fn to_json(snapshot: &Snapshot) -> Value {
    json!({
        "id": snapshot.id,
        "volume_id": snapshot.volume_id,
        "set": snapshot.tags.get(SET_TAG),
        "state": snapshot.status,
        "size_gib": snapshot.size_gib,
        "tags": snapshot.tags,
        "created_at": view::timestamp(snapshot.created),
    })
}

//! `volinit snapshot`: listing and deleting sets, and what `create` prints.

use std::time::SystemTime;

use serde_json::{Value, json};

use crate::acquire::search::Search;
use crate::backup::{self, Selection, SetRequest, subject_of};
use crate::cloud::{Cloud, Snapshot, Volume};
use crate::commands::shared::view::{self, Shown};
use crate::config::VolumeSpec;
use crate::context::Context;
use crate::error::Result;
use crate::order::Order;
use crate::sets::{Catalog, SnapshotSet, Source, Subject};
use crate::state::sets::{self, SET_TAG};
use crate::state::tags::descriptive;

const COLUMNS: [(&str, &str); 7] = [
    ("ID", "id"),
    ("SET", "set"),
    ("VOLUME", "volume_id"),
    ("STATE", "state"),
    ("GIB", "size_gib"),
    ("CREATED", "created_at"),
    ("TAGS", "own_tags"),
];

pub(crate) fn create(
    context: &Context,
    specs: &[VolumeSpec],
    request: &SetRequest<'_>,
) -> Result<Shown> {
    let taken = backup::take_set(context.cloud(), context, specs, request)?;
    let json = json!({
        "set": taken.set.name,
        "snapshots": Value::from_iter(taken.set.members.iter().map(to_json)),
        "frozen": taken.frozen_for.is_some(),
        "frozen_ms": taken.frozen_for.map(|time| time.as_millis() as u64),
        "copies": Value::from_iter(taken.copies.iter().map(to_json)),
        "deleted": taken.deleted,
    });
    Ok(Shown {
        json,
        text: taken.set.name,
    })
}

fn subjects(cloud: Cloud<'_>, specs: &[VolumeSpec]) -> Result<Vec<Subject>> {
    let mut subjects = Vec::new();
    for spec in specs {
        let selection = Selection::of(cloud, spec)?;
        subjects.push(subject_of(cloud, &selection, &selection.matches)?);
    }
    Ok(subjects)
}

/// Oldest first. With no volumes, all of the account's.
pub(crate) fn list(cloud: Cloud<'_>, specs: &[VolumeSpec]) -> Result<Shown> {
    let mut snapshots = match specs {
        [] => cloud.snapshots(&[])?,
        _ => Catalog::matches(cloud, &subjects(cloud, specs)?)?,
    };
    snapshots.order_by(|one, other| (one.created, &one.id).cmp(&(other.created, &other.id)));
    Ok(Shown {
        json: snapshots.iter().map(to_json).collect(),
        text: table(&snapshots),
    })
}

/// The moment of the newest whole set that is this spec's, and has its companions too.
/// The members of a pool share their selector, so there it must be of these very `volumes`.
pub(crate) fn newest_moment(
    cloud: Cloud<'_>,
    spec: &VolumeSpec,
    volumes: &[Volume],
) -> Result<Option<SystemTime>> {
    let mut subjects = subjects(cloud, std::slice::from_ref(spec))?;
    let catalog = Catalog::fetch(cloud, &subjects)?;
    let mut whole = catalog
        .sets
        .iter()
        .filter(|set| set.flaw().is_none() && !set.is_from_afar());
    if spec.selector.takes_any() {
        let keys = Vec::from_iter(volumes.iter().map(|volume| sets::member_key(&volume.id)));
        let has_them = |set: &&SnapshotSet| keys.iter().all(|key| set.keys.contains(key));
        let newest = whole.find(has_them).filter(|_| !keys.is_empty());
        return Ok(newest.and_then(SnapshotSet::created));
    }
    for companion in &spec.companions {
        let (mut subject, matches) = Search::everywhere(cloud, &companion.selector)?;
        subject
            .volumes
            .extend(matches.into_iter().map(|volume| volume.id));
        subjects.push(subject);
    }
    let newest = whole.find(|set| {
        Source::of_set(set, &subjects).is_ok_and(|source| subjects[0].owns(&source.snapshots[0]))
    });
    Ok(newest.and_then(SnapshotSet::created))
}

/// The snapshots that an ID or a set's name stands for. There may be none.
pub(crate) fn named(cloud: Cloud<'_>, name: &str) -> Result<Vec<Snapshot>> {
    if sets::is_name(name) {
        let set = SnapshotSet::fetch(cloud, name)?;
        return Ok(set
            .iter()
            .flat_map(SnapshotSet::snapshots)
            .cloned()
            .collect());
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
        object["own_tags"] = json!(descriptive(&snapshot.tags));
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

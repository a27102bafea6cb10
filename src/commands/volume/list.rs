//! `volume list` and `volume show`.

use serde_json::{Value, json};

use super::shared::details::details;
use super::shared::instances::{NamedInstance, resolve};
use super::shared::lookup::existing;
use crate::cloud::{Cloud, TagFilter, Volume};
use crate::commands::shared::view::{self, Shown, cell};
use crate::error::Result;
use crate::identity::VolumeId;

const COLUMNS: [(&str, &str); 7] = [
    ("ID", "id"),
    ("ZONE", "zone"),
    ("GIB", "size_gib"),
    ("TYPE", "volume_type"),
    ("STATE", "state"),
    ("ATTACHED-TO", "attached_to"),
    ("DEVICE", "device"),
];
const FACTS: [&str; 16] = [
    "id",
    "kubernetes_name",
    "region",
    "zone",
    "size_gib",
    "volume_type",
    "iops",
    "throughput",
    "encrypted",
    "kms_key",
    "multi_attach",
    "source",
    "created_at",
    "state",
    "attached_to",
    "device",
];

/// Volumes named by ID are all listed; `instances` narrows only a search.
pub(crate) fn list(
    cloud: Cloud<'_>,
    ids: &[VolumeId],
    tags: &[TagFilter],
    instances: &[String],
) -> Result<Shown> {
    cloud.profile().tag_limits.check(tags)?;
    let mut volumes = match ids {
        [] => cloud.list(tags)?,
        ids => ids
            .iter()
            .map(|id| existing(cloud, id))
            .collect::<Result<_>>()?,
    };
    volumes.retain(|volume| !volume.is_gone() && TagFilter::all_match(tags, &volume.tags));
    let asked = resolve(cloud, instances)?;
    if ids.is_empty() && !asked.is_empty() {
        volumes.retain(|volume| asked.iter().any(|instance| instance.holds(volume)));
    }

    let objects: Vec<_> = volumes
        .iter()
        .map(|volume| to_json(cloud, volume, &asked))
        .collect();
    let mut rows = view::rows(&COLUMNS, &objects);
    rows[0].extend_from_slice(instances);
    rows[0].push("TAGS".into());
    for (row, object) in rows[1..].iter_mut().zip(&objects) {
        row.extend(instances.iter().map(|name| cell(&object["attached"][name])));
        row.push(cell(&object["tags"]));
    }
    Ok(Shown {
        text: view::table(&rows),
        json: objects.into(),
    })
}

pub(crate) fn show(cloud: Cloud<'_>, id: &VolumeId, instances: &[String]) -> Result<Shown> {
    let volume = existing(cloud, id)?;
    let json = to_json(cloud, &volume, &resolve(cloud, instances)?);
    let mut rows: Vec<_> = FACTS
        .iter()
        .map(|key| vec![key.replace('_', " "), cell(&json[key])])
        .collect();
    for (heading, key, joint) in [
        ("attached to", "attached", ": "),
        ("label", "labels", "="),
        ("tag", "tags", "="),
    ] {
        for (name, value) in json[key].as_object().into_iter().flatten() {
            let value = match value {
                Value::String(text) => text.clone(),
                other => cell(other),
            };
            rows.push(vec![heading.into(), format!("{name}{joint}{value}")]);
        }
    }
    Ok(Shown {
        text: view::table(&rows),
        json,
    })
}

fn to_json(cloud: Cloud<'_>, volume: &Volume, asked: &[NamedInstance]) -> Value {
    let mut object = details(cloud, volume);
    for instance in asked {
        object["attached"][&instance.name] = json!(instance.holds(volume));
    }
    object
}

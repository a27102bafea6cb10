//! `volume list` and `volume show`.

use serde_json::{Value, json};

use super::shared::details::details;
use super::shared::instances::{NamedInstance, resolve};
use super::shared::lookup::existing;
use crate::cloud::{Cloud, TagFilter, Volume};
use crate::commands::shared::view::{self, Shown, cell};
use crate::error::Result;
use crate::identity::VolumeId;
use crate::state::tags::OWN_PREFIX;

const COLUMNS: [(&str, &str); 7] = [
    ("ID", "id"),
    ("ZONE", "zone"),
    ("GIB", "size_gib"),
    ("TYPE", "volume_type"),
    ("STATE", "state"),
    ("ATTACHED-TO", "attached_to"),
    ("DEVICE", "device"),
];
const FACTS: [&str; 17] = [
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
    "root_disk",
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

    let mut objects = Vec::new();
    let mut rows = view::rows(&COLUMNS, &[]);
    rows[0].extend_from_slice(instances);
    rows[0].push("TAGS".into());
    for volume in &volumes {
        let object = to_json(cloud, volume, &asked);
        rows.push(row(volume, &object, instances));
        objects.push(object);
    }
    Ok(Shown {
        text: view::table(&rows),
        json: objects.into(),
    })
}

fn row(volume: &Volume, object: &Value, instances: &[String]) -> Vec<String> {
    let mut row = Vec::new();
    for (_, key) in COLUMNS {
        let is_marked = key == "state" && object["root_disk"] == true;
        row.push(cell(&object[key]) + if is_marked { ",root-disk" } else { "" });
    }
    row.extend(instances.iter().map(|name| cell(&object["attached"][name])));
    let mut tags = volume.tags.clone();
    tags.retain(|key, _| !key.starts_with(OWN_PREFIX));
    row.push(cell(&json!(tags)));
    row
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
    object["root_disk"] = json!(
        cloud.try_once(|provider, deadline| provider.volumes()?.is_root_disk(volume, deadline))
    );
    for instance in asked {
        object["attached"][&instance.name] = json!(instance.holds(volume));
    }
    object
}

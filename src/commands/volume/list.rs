//! `volume list` and `volume show`.

mod last_sets;
mod remains;

use std::collections::BTreeMap;
use std::time::SystemTime;

use serde_json::{Value, json};

use self::last_sets::LastSets;
use self::remains::Remains;
use super::shared::details::details;
use super::shared::instances::{NamedInstance, resolve};
use crate::acquire::lookup::existing;
use crate::cloud::{Cloud, CloudResult, Fault, InstanceQuery, TagFilter, Tags, Volume, parse_time};
use crate::commands::shared::view::{self, Shown, cell};
use crate::error::Result;
use crate::identity::VolumeId;
use crate::order::Order;
use crate::state::tags::{ASIDE_PREFIX, OWN_PREFIX, put_back};

const COLUMNS: [(&str, &str); 7] = [
    ("ID", "id"),
    ("ZONE", "zone"),
    ("GIB", "size_gib"),
    ("TYPE", "volume_type"),
    ("STATE", "state"),
    ("ATTACHED-TO", "attached_to"),
    ("DEVICE", "device"),
];
const FACTS: [&str; 21] = [
    "id",
    "volume_name",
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
    "holder_names",
    "device",
    "left_over",
    "replaced_by",
];

/// The arguments of `volume list`.
pub(crate) struct ListRequest<'a> {
    pub ids: &'a [VolumeId],
    pub tags: &'a [TagFilter],
    /// These narrow only a search: volumes named by ID are all listed.
    pub instances: &'a [String],
    pub only_left_over: bool,
}

pub(crate) fn list(cloud: Cloud<'_>, request: &ListRequest<'_>) -> Result<Shown> {
    let ListRequest {
        ids,
        tags,
        instances,
        only_left_over,
    } = *request;
    cloud.profile().tag_limits.check(tags)?;
    let mut volumes = match ids {
        [] => cloud.list(tags)?,
        ids => ids
            .iter()
            .map(|id| existing(cloud, id))
            .collect::<Result<_>>()?,
    };
    volumes.retain(|volume| !volume.is_gone());
    remains::forget_spent_marks(cloud, &mut volumes)?;
    let mut former = Vec::new();
    if only_left_over {
        if ids.is_empty() {
            volumes.extend(remains::formerly_tagged(cloud, tags)?);
        }
        volumes.retain(|volume| {
            remains::is_left_over(volume) && TagFilter::all_match(tags, &put_back(&volume.tags))
        });
    } else {
        if ids.is_empty() {
            let found = remains::formerly_tagged(cloud.for_person(), tags);
            former = optional("replaced volumes", found).unwrap_or_default();
            remains::mention(&former);
        }
        volumes.retain(|volume| TagFilter::all_match(tags, &volume.tags));
    }
    let asked = resolve(cloud, instances)?;
    if ids.is_empty() && !asked.is_empty() {
        volumes.retain(|volume| asked.iter().any(|instance| instance.holds(volume)));
    }

    let objects = describe(cloud, &volumes, &former, &asked);
    let mut rows = view::rows(&COLUMNS, &[]);
    rows[0].extend_from_slice(instances);
    rows[0].extend(["HOLDER", "LAST-SET", "LEFT-OVER", "TAGS"].map(String::from));
    for (volume, object) in volumes.iter().zip(&objects) {
        rows.push(row(volume, object, instances));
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
    row.push(cell(&object["holder_names"]));
    row.push(age_of_last_set(object));
    row.push(match object["replaced_by"].as_str() {
        Some(successor) => format!("replaced-by:{successor}"),
        None => cell(&object["left_over"]),
    });
    row.push(tags_cell(&volume.tags));
    row
}

/// In the largest unit of which there are two, so that a missed day stands out.
fn age_of_last_set(object: &Value) -> String {
    if object["has_set"] == false {
        return "none".into();
    }
    let Some(created) = object["last_set"]["created_at"]
        .as_str()
        .and_then(parse_time)
    else {
        return "?".into();
    };
    let age = SystemTime::now()
        .duration_since(created)
        .unwrap_or_default();
    match age.as_secs() / 60 {
        minutes @ ..120 => format!("{minutes}m"),
        minutes @ ..2880 => format!("{}h", minutes / 60),
        minutes => format!("{}d", minutes / 1440),
    }
}

fn tags_cell(tags: &Tags) -> String {
    let shown = |mut tags: Tags| {
        tags.retain(|key, _| !key.starts_with(OWN_PREFIX));
        cell(&json!(tags))
    };
    match (shown(tags.clone()), shown(former_tags(tags))) {
        (present, former) if former == "-" => present,
        (present, former) if present == "-" => format!("formerly {former}"),
        (present, former) => format!("{present}; formerly {former}"),
    }
}

fn former_tags(tags: &Tags) -> Tags {
    let mut aside = tags.clone();
    aside.retain(|key, _| key.starts_with(ASIDE_PREFIX));
    put_back(&aside)
}

pub(crate) fn show(cloud: Cloud<'_>, id: &VolumeId, instances: &[String]) -> Result<Shown> {
    let volume = existing(cloud, id)?;
    let json = describe(cloud, &[volume], &[], &resolve(cloud, instances)?).remove(0);
    let mut rows: Vec<_> = FACTS
        .iter()
        .map(|key| vec![key.replace('_', " "), cell(&json[key])])
        .collect();
    let age = age_of_last_set(&json);
    let last_set = match json["last_set"]["name"].as_str() {
        Some(name) => format!("{name}, {age} ago"),
        None => age,
    };
    rows.push(vec!["last set".into(), last_set]);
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

/// The JSON of each volume. What takes other permissions comes last, and is left unknown if it cannot be had.
fn describe(
    cloud: Cloud<'_>,
    volumes: &[Volume],
    former: &[Volume],
    asked: &[NamedInstance],
) -> Vec<Value> {
    let mut objects = Vec::from_iter(volumes.iter().map(|volume| to_json(cloud, volume, asked)));
    let names = optional(
        "the holders' names",
        holder_names(cloud.for_person(), volumes),
    );
    let sets = optional(
        "the sets",
        LastSets::find(cloud.for_person(), volumes, former),
    );
    for (volume, object) in volumes.iter().zip(&mut objects) {
        let holders = volume.holders().into_iter();
        object["holder_names"] = holders
            .map(|id| json!(names.as_ref().and_then(|names| names.get(id))))
            .collect();
        let last = sets.as_ref().and_then(|sets| sets.of(&volume.id));
        object["has_set"] = json!(sets.as_ref().map(|_| last.is_some()));
        object["last_set"] = match last {
            Some(set) => json!({
                "name": set.name,
                "created_at": view::timestamp(set.created),
                "volume_id": set.volume,
            }),
            None => Value::Null,
        };
    }
    objects
}

/// A role need not be allowed more than to list volumes, so a denial is no cause for a warning.
fn optional<T>(what: &str, answer: CloudResult<T>) -> Option<T> {
    match &answer {
        Err(error) if error.fault() == Fault::Denied => {
            log::info!("{what} are unknown: {}", error.summary())
        }
        Err(error) => log::warn!("{what} are unknown: {}", error.summary()),
        Ok(_) => {}
    }
    answer.ok()
}

/// By the instances' IDs.
fn holder_names(cloud: Cloud<'_>, volumes: &[Volume]) -> CloudResult<BTreeMap<String, String>> {
    let mut ids = Vec::from_iter(volumes.iter().flat_map(Volume::holders).map(String::from));
    ids.order();
    ids.dedup();
    let mut names = BTreeMap::new();
    if !ids.is_empty() {
        for mut instance in cloud.instances(InstanceQuery::Named(&ids))? {
            names.insert(
                instance.id,
                instance.tags.remove("Name").unwrap_or(instance.name),
            );
        }
    }
    Ok(names)
}

fn to_json(cloud: Cloud<'_>, volume: &Volume, asked: &[NamedInstance]) -> Value {
    let mut object = details(cloud, volume);
    object["root_disk"] = json!(
        cloud.try_once(|provider, deadline| provider.volumes()?.is_root_disk(volume, deadline))
    );
    for instance in asked {
        object["attached"][&instance.name] = json!(instance.holds(volume));
    }
    let remains = Remains::of(volume);
    object["left_over"] = json!(remains.as_ref().map(Remains::name));
    object["replaced_by"] = json!(remains.as_ref().and_then(Remains::successor));
    object["former_tags"] = json!(former_tags(&volume.tags));
    object
}

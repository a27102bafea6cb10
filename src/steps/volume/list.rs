//! `volume list` and `volume show`.

use serde_json::{Value, json};

use super::existing;
use super::view::{self, Shown, cell};
use crate::cloud::{Cloud, InstanceQuery, TagFilter, Volume, VolumeState};
use crate::error::Result;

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
pub fn list(
    cloud: Cloud<'_>,
    ids: &[String],
    tags: &[TagFilter],
    instances: &[String],
) -> Result<Shown> {
    cloud.provider.tag_limits().check(tags)?;
    let mut volumes = match ids {
        [] => cloud.call(|provider, deadline| provider.volumes(tags, deadline))?,
        ids => ids
            .iter()
            .map(|id| existing(cloud, id))
            .collect::<Result<_>>()?,
    };
    let asked = resolve(cloud, instances)?;
    volumes.retain(|volume| {
        let is_wanted = !ids.is_empty()
            || asked.is_empty()
            || asked.iter().any(|instance| instance.holds(volume));
        is_wanted && volume.state != VolumeState::Gone && TagFilter::all_match(tags, &volume.tags)
    });
    let objects: Vec<_> = volumes
        .iter()
        .map(|volume| describe(cloud, volume, &asked))
        .collect();
    let mut rows = view::rows(&COLUMNS, &objects);
    rows[0].extend(instances.iter().cloned().chain(["TAGS".into()]));
    for (row, object) in rows[1..].iter_mut().zip(&objects) {
        row.extend(
            instances
                .iter()
                .map(|name| cell(&object["attached"][name]))
                .chain([cell(&object["tags"])]),
        );
    }
    Ok(Shown {
        text: view::table(&rows),
        json: objects.into(),
    })
}

pub fn show(cloud: Cloud<'_>, id: &str, instances: &[String]) -> Result<Shown> {
    let volume = existing(cloud, id)?;
    let json = describe(cloud, &volume, &resolve(cloud, instances)?);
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
            let value = value.as_str().map_or_else(|| cell(value), str::to_owned);
            rows.push(vec![heading.into(), format!("{name}{joint}{value}")]);
        }
    }
    Ok(Shown {
        text: view::table(&rows),
        json,
    })
}

fn describe(cloud: Cloud<'_>, volume: &Volume, asked: &[Named]) -> Value {
    let mut object = view::details(cloud, volume);
    for instance in asked {
        object["attached"][&instance.name] = json!(instance.holds(volume));
    }
    object
}

/// An instance as the user named it, and the instances that have this ID or node name.
pub(super) struct Named {
    pub name: String,
    pub ids: Vec<String>,
}

impl Named {
    fn holds(&self, volume: &Volume) -> bool {
        volume
            .holders()
            .iter()
            .any(|holder| self.ids.iter().any(|id| id == holder))
    }
}

pub(super) fn resolve(cloud: Cloud<'_>, names: &[String]) -> Result<Vec<Named>> {
    if names.is_empty() {
        return Ok(Vec::new());
    }
    let found = cloud
        .call(|provider, deadline| provider.instances(InstanceQuery::Named(names), deadline))?;
    let named = |name: &String| {
        let matching = found.iter().filter(|instance| instance.answers_to(name));
        let mut ids: Vec<_> = matching.map(|instance| instance.id.clone()).collect();
        ids.sort_unstable();
        ids.dedup();
        if ids.is_empty() {
            log::warn!("there is no instance {name}");
        }
        Named {
            name: name.clone(),
            ids,
        }
    };
    Ok(names.iter().map(named).collect())
}

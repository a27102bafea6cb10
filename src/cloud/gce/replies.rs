//! Reading Google's descriptions of disks, snapshots and instances.

use std::time::{Duration, SystemTime};

use serde_json::Value;

use super::names::{is_name, is_number, last_part, part_after};
use crate::cloud::transport::rest::{required, texts};
use crate::cloud::{
    Attachment, AttachmentState, CloudResult, Instance, Node, Snapshot, SnapshotOrigin,
    SnapshotState, Tags, Volume, VolumeState, labels, parse_time,
};
use crate::identity::VolumeId;

/// Begins the description of a disk that volinit has made from the source whose number follows.
pub(super) const MADE_FROM: &str = "Made by volinit from ";
const ACTION: &str = "read a description";
/// A disk with any of these was not made blank. An ID comes before a link, whose name may be reused.
const SOURCES: [&str; 8] = [
    "sourceSnapshotId",
    "sourceDiskId",
    "sourceSnapshot",
    "sourceDisk",
    "sourceInstantSnapshot",
    "sourceImage",
    "sourceMachineImage",
    "sourceStorageObject",
];

/// The last two pass from an image to its disks, and on through their snapshots.
const SIGNS_OF_A_SYSTEM: [&str; 3] = ["sourceImage", "licenses", "guestOsFeatures"];

/// Empty if it is left out, as Google does with whatever is empty.
pub(super) fn text<'a>(object: &'a Value, key: &str) -> &'a str {
    object[key].as_str().unwrap_or_default()
}

pub(super) fn items<'a>(object: &'a Value, key: &str) -> &'a [Value] {
    object[key].as_array().map_or(&[], Vec::as_slice)
}

fn optional(object: &Value, key: &str) -> Option<String> {
    object[key]
        .as_str()
        .filter(|text| !text.is_empty())
        .map(str::to_owned)
}

/// Google writes 64-bit numbers as text.
fn number(object: &Value, key: &str) -> Option<u64> {
    text(object, key).parse().ok()
}

fn checked(object: &Value, key: &str, is_good: fn(&str) -> bool) -> CloudResult<String> {
    required(
        ACTION,
        key,
        optional(object, key).filter(|text| is_good(text)),
    )
}

pub(super) fn id(resource: &Value) -> CloudResult<String> {
    checked(resource, "id", is_number)
}

pub(super) fn labels(resource: &Value) -> CloudResult<Tags> {
    required(ACTION, "labels", texts(&resource["labels"]))
}

pub(super) fn tags(resource: &Value) -> CloudResult<Tags> {
    Ok(labels::read(&labels(resource)?))
}

/// A request names the key, and a description its version.
pub(super) fn kms_key(encryption: &Value) -> Option<String> {
    let version = optional(encryption, "kmsKeyName")?;
    version
        .split("/cryptoKeyVersions/")
        .next()
        .map(str::to_owned)
}

/// Google gives its times in California's zone.
fn created(resource: &Value) -> Option<SystemTime> {
    let time = text(resource, "creationTimestamp");
    let (local, offset) = time.split_at_checked(time.len().checked_sub(6)?)?;
    let Some((hours, minutes)) = offset
        .strip_prefix(['+', '-'])
        .and_then(|rest| rest.split_once(':'))
    else {
        return parse_time(time);
    };
    let shift =
        Duration::from_secs(hours.parse::<u64>().ok()? * 3600 + minutes.parse::<u64>().ok()? * 60);
    if offset.starts_with('-') {
        parse_time(local)?.checked_add(shift)
    } else {
        parse_time(local)?.checked_sub(shift)
    }
}

/// An instance's ID is its name. One that only shares `node`'s name is `ZONE/NAME`.
fn instance_id(zone: &str, name: &str, node: Option<&Node>) -> String {
    match node {
        Some(node) if node.id == name && node.zone != zone => format!("{zone}/{name}"),
        _ => name.to_owned(),
    }
}

/// The zone and the name of each instance that holds the disk.
pub(super) fn users(disk: &Value) -> CloudResult<Vec<(&str, &str)>> {
    required(
        ACTION,
        "users",
        Some(()).filter(|()| disk["users"].is_null() || disk["users"].is_array()),
    )?;
    let mut users = Vec::new();
    for link in items(disk, "users") {
        let link = link.as_str().unwrap_or_default();
        let zone =
            part_after(link, "zones").filter(|zone| is_name(zone) && is_name(last_part(link)));
        users.push((required(ACTION, "users", zone)?, last_part(link)));
    }
    Ok(users)
}

/// Where the disk can be attached: in its own zone, or in either replica's.
pub(super) fn zones(disk: &Value) -> Vec<&str> {
    let links = items(disk, "replicaZones").iter().chain([&disk["zone"]]);
    links
        .filter_map(Value::as_str)
        .map(last_part)
        .filter(|zone| is_name(zone))
        .collect()
}

/// The disk as `node` sees it. Only the instance can say more of an attachment.
pub fn volume(disk: &Value, node: Option<&Node>) -> CloudResult<Volume> {
    let mut attachments = Vec::new();
    for (zone, name) in users(disk)? {
        attachments.push(Attachment {
            zone: Some(zone.to_owned()),
            ..Attachment::new(&instance_id(zone, name, node), AttachmentState::Attached)
        });
    }
    let status = text(disk, "status");
    let (state, status) = match status {
        "READY" if has_wrong_source(disk) => (VolumeState::Failed, "wrong-source"),
        "READY" if attachments.is_empty() => (VolumeState::Available, "available"),
        "READY" => (VolumeState::InUse, "in-use"),
        "CREATING" | "RESTORING" => (VolumeState::Creating, status),
        "DELETING" => (VolumeState::Gone, status),
        "FAILED" => (VolumeState::Failed, status),
        _ => (VolumeState::Busy, status),
    };
    let zones = zones(disk);
    let own_zone = zones
        .iter()
        .find(|zone| node.is_some_and(|node| node.zone == **zone));
    Ok(Volume {
        name: Some(checked(disk, "name", is_name)?),
        zone: (*required(ACTION, "zone", own_zone.or(zones.first()))?).to_owned(),
        size_gib: required(ACTION, "sizeGb", number(disk, "sizeGb"))?,
        state,
        status: status.to_ascii_lowercase(),
        tags: tags(disk)?,
        attachments,
        volume_type: optional(disk, "type").map(|link| last_part(&link).to_owned()),
        iops: number(disk, "provisionedIops"),
        throughput: number(disk, "provisionedThroughput"),
        kms_key: kms_key(&disk["diskEncryptionKey"]),
        multi_attach: !matches!(text(disk, "accessMode"), "" | "READ_WRITE_SINGLE")
            || disk["multiWriter"] == true,
        multi_zone: zones.len() > 1,
        source: source(disk).or(optional(&disk["asyncPrimaryDisk"], "disk")),
        has_wrong_source: has_wrong_source(disk),
        may_be_root_disk: SIGNS_OF_A_SYSTEM.iter().any(|key| !disk[key].is_null()),
        created: created(disk),
        // `encrypted` stays false, since it would let noise pass for a blank disk.
        ..Volume::undescribed(VolumeId::new(id(disk)?))
    })
}

fn source(disk: &Value) -> Option<String> {
    SOURCES.iter().find_map(|key| optional(disk, key))
}

/// A source that had to be asked for by name may have been replaced at that moment.
fn has_wrong_source(disk: &Value) -> bool {
    let meant = text(disk, "description").strip_prefix(MADE_FROM);
    let both = meant.zip(source(disk));
    both.is_some_and(|(meant, source)| is_number(meant) && is_number(&source) && meant != source)
}

pub fn snapshot(snapshot: &Value) -> CloudResult<Snapshot> {
    let status = text(snapshot, "status");
    Ok(Snapshot {
        id: id(snapshot)?,
        volume_id: VolumeId::new(text(snapshot, "sourceDiskId")),
        size_gib: number(snapshot, "diskSizeGb").unwrap_or_default(),
        state: match status {
            "READY" => SnapshotState::Completed,
            "FAILED" | "DELETING" => SnapshotState::Failed,
            _ => SnapshotState::Pending,
        },
        status: status.to_ascii_lowercase(),
        progress: None,
        // A disk can be made straight from an archive snapshot.
        is_archived: false,
        is_from_afar: false,
        origin: SnapshotOrigin::Volume,
        tags: tags(snapshot)?,
        created: created(snapshot),
    })
}

pub fn instance(instance: &Value, node: Option<&Node>) -> CloudResult<Instance> {
    let name = checked(instance, "name", is_name)?;
    let zone = last_part(text(instance, "zone"));
    let interface = &instance["networkInterfaces"][0];
    Ok(Instance {
        id: instance_id(zone, &name, node),
        name,
        zone: zone.into(),
        state: text(instance, "status").to_ascii_lowercase(),
        private_ip: optional(interface, "networkIP"),
        public_ip: optional(&interface["accessConfigs"][0], "natIP"),
        group: None,
        tags: tags(instance)?,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_time_is_read_with_its_offset() {
        let utc = parse_time("2026-01-31T09:30:00.250Z");
        assert!(utc.is_some());
        for time in [
            "2026-01-31T01:30:00.250-08:00",
            "2026-01-31T15:00:00.250+05:30",
            "2026-01-31T09:30:00.250Z",
        ] {
            assert_eq!(created(&json!({"creationTimestamp": time})), utc, "{time}");
        }
    }
}

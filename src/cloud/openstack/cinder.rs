//! Cinder's volumes.

use std::time::SystemTime;

use serde::Deserialize;
use serde_json::{Value, json};

use super::api::{Api, Call, encode, field};
use super::keystone::CatalogService::Cinder;
use super::{checked_id, conflict_on_400, snapshots};
use crate::clock::Deadline;
use crate::cloud::{
    Attachment, AttachmentState, CloudError, CloudResult, Fault, NewVolume, TagFilter, Tags,
    Volume, VolumeState,
};

const VERSION: &str = "OpenStack-API-Version";
const MAX_TEXT_CHARS: usize = 255;

#[derive(Deserialize)]
pub struct RawVolume {
    id: String,
    status: String,
    size: u64,
    name: Option<String>,
    availability_zone: Option<String>,
    metadata: Tags,
    attachments: Vec<RawAttachment>,
    volume_type: Option<String>,
    encrypted: Option<bool>,
    multiattach: Option<bool>,
    bootable: Option<Value>,
    snapshot_id: Option<String>,
    source_volid: Option<String>,
    volume_image_metadata: Option<Value>,
    created_at: Option<String>,
}

#[derive(Deserialize)]
struct RawAttachment {
    server_id: Option<String>,
    device: Option<String>,
}

impl RawVolume {
    /// Cinder sends this one as a string.
    pub fn is_bootable(&self) -> bool {
        self.bootable
            .as_ref()
            .is_some_and(|flag| *flag == "true" || *flag == true)
    }

    fn source(&self) -> Option<String> {
        let image = self
            .volume_image_metadata
            .as_ref()
            .filter(|image| image.as_object().is_some_and(|it| !it.is_empty()));
        let sources = [
            self.snapshot_id.as_deref(),
            self.source_volid.as_deref(),
            image.map(|image| image["image_id"].as_str().unwrap_or("an image")),
            self.metadata.get("src_backup_id").map(String::as_str),
        ];
        sources
            .into_iter()
            .flatten()
            .find(|source| !source.is_empty())
            .map(str::to_owned)
    }
}

impl From<RawVolume> for Volume {
    fn from(raw: RawVolume) -> Self {
        let source = raw.source();
        let (state, attachment_state) = match raw.status.as_str() {
            "creating" | "downloading" => (VolumeState::Creating, AttachmentState::Attached),
            "available" if raw.attachments.is_empty() => {
                (VolumeState::Available, AttachmentState::Attached)
            }
            "available" | "in-use" => (VolumeState::InUse, AttachmentState::Attached),
            "reserved" | "attaching" => (VolumeState::InUse, AttachmentState::Attaching),
            "detaching" => (VolumeState::InUse, AttachmentState::Detaching),
            "deleting" | "deleted" => (VolumeState::Gone, AttachmentState::Attached),
            status if status.starts_with("error") => {
                (VolumeState::Failed, AttachmentState::Attached)
            }
            _ => (VolumeState::Busy, AttachmentState::Attached),
        };
        let attachment = |instance: Option<String>, device| Attachment {
            instance: instance.unwrap_or_default(),
            device,
            state: attachment_state,
            ..Attachment::default()
        };
        let mut attachments: Vec<_> = raw
            .attachments
            .into_iter()
            .map(|it| attachment(it.server_id, it.device))
            .collect();
        // A live migration lists one server twice.
        attachments.dedup_by(|a, b| a.instance == b.instance);
        if state == VolumeState::InUse && attachments.is_empty() {
            attachments.push(attachment(None, None));
        }
        let mut tags = raw.metadata;
        // Cinder shows these two of its own among the user's.
        tags.retain(|key, value| {
            !matches!(
                (key.as_str(), value.as_str()),
                ("readonly", "True" | "False") | ("attached_mode", "rw" | "ro")
            )
        });
        Self {
            id: raw.id,
            name: raw.name.filter(|name| !name.is_empty()),
            zone: raw.availability_zone.unwrap_or_default(),
            size_gib: raw.size,
            state,
            status: raw.status,
            tags,
            attachments,
            volume_type: raw.volume_type,
            encrypted: raw.encrypted.unwrap_or_default(),
            multi_attach: raw.multiattach.unwrap_or_default(),
            source,
            created: raw.created_at.as_deref().and_then(timestamp),
            ..Self::default()
        }
    }
}

/// Cinder's times are UTC, and mostly do not say so.
pub fn timestamp(text: &str) -> Option<SystemTime> {
    humantime::parse_rfc3339_weak(text.trim_end_matches("+00:00")).ok()
}

fn volume_path(id: &str, rest: &str) -> CloudResult<String> {
    Ok(format!("/volumes/{}{rest}", checked_id("volume", id)?))
}

pub fn volumes(api: &Api, tags: &[TagFilter], deadline: Deadline) -> CloudResult<Vec<Volume>> {
    let path = format!("/volumes/detail{}", metadata_query(tags));
    let keep =
        |raw: RawVolume| TagFilter::all_match(tags, &raw.metadata).then(|| Volume::from(raw));
    let found = api.list(
        Call::new("list volumes", Cinder, "GET", &path),
        "volumes",
        deadline,
        keep,
    )?;
    Ok(found
        .into_iter()
        .map(|volume| with_holder(api, volume, deadline))
        .collect())
}

/// Cinder reads the filter as a Python literal, and silently matches nothing if it cannot. So it gets only
/// plain text, as a hint; the caller checks every tag.
fn metadata_query(tags: &[TagFilter]) -> String {
    let is_plain = |text: &str| {
        !text.is_empty()
            && text
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || b"-_./:,".contains(&byte))
    };
    let mut hint = json!({});
    for TagFilter { key, value } in tags {
        if let Some(value) = value
            .as_deref()
            .filter(|value| is_plain(key) && is_plain(value))
        {
            hint[key] = value.into();
        }
    }
    if hint == json!({}) {
        String::new()
    } else {
        format!("?metadata={}", encode(&hint.to_string()))
    }
}

pub fn raw_volume(api: &Api, id: &str, deadline: Deadline) -> CloudResult<Option<RawVolume>> {
    api.find(
        Call::new("show volume", Cinder, "GET", &volume_path(id, "")?),
        "volume",
        deadline,
    )
}

pub fn volume(api: &Api, id: &str, deadline: Deadline) -> CloudResult<Option<Volume>> {
    Ok(raw_volume(api, id, deadline)?.map(|raw| with_holder(api, raw.into(), deadline)))
}

/// A volume does not list an attachment that is under way. If this call cannot either, the holder stays unnamed.
fn with_holder(api: &Api, mut volume: Volume, deadline: Deadline) -> Volume {
    if let [attachment] = volume.attachments.as_mut_slice()
        && attachment.instance.is_empty()
        && attachment.state == AttachmentState::Attaching
    {
        let path = format!("/attachments?volume_id={}", encode(&volume.id));
        let call = Call::new("list attachments", Cinder, "GET", &path)
            .headers(&[(VERSION, "volume 3.27")]);
        let listed: Vec<Value> = api.fetch(call, "attachments", deadline).unwrap_or_default();
        let mut live = listed.iter().filter(|it| {
            it["volume_id"] == volume.id
                && matches!(
                    it["status"].as_str(),
                    Some("reserved" | "attaching" | "attached")
                )
        });
        if let (Some(only), None) = (live.next(), live.next()) {
            attachment.instance = only["instance"].as_str().unwrap_or_default().to_owned();
        }
        // It may be this node's, so nothing can be concluded from it yet.
        if attachment.instance.is_empty() {
            volume.state = VolumeState::Busy;
        }
    }
    volume
}

/// Cinder's latest message about a volume, which is where it says why an accepted request failed.
pub fn last_message(api: &Api, id: &str, deadline: Deadline) -> Option<String> {
    let path = format!("/messages?resource_uuid={}&limit=1", encode(id));
    let call = Call::new("list messages", Cinder, "GET", &path).headers(&[(VERSION, "volume 3.5")]);
    let messages: Vec<Value> = api.fetch(call, "messages", deadline).ok()?;
    let message = messages
        .iter()
        .find(|message| message["resource_uuid"] == id)?;
    Some(
        message["user_message"]
            .as_str()?
            .chars()
            .take(MAX_TEXT_CHARS)
            .collect(),
    )
}

pub fn create(api: &Api, new: &NewVolume, deadline: Deadline) -> CloudResult<Volume> {
    let options = &new.options;
    let name = new.name.clone().unwrap_or_else(|| display_name(&new.tags));
    let mut volume = json!({"name": name, "metadata": new.tags});
    let source =
        |kind, id: &Option<String>| id.as_deref().map(|id| checked_id(kind, id)).transpose();
    let optional = [
        ("size", json!(options.size_gib)),
        (
            "availability_zone",
            json!(new.zone.as_ref().filter(|zone| !zone.is_empty())),
        ),
        ("volume_type", json!(options.volume_type)),
        (
            "snapshot_id",
            json!(source("snapshot", &options.from_snapshot)?),
        ),
        (
            "source_volid",
            json!(source("volume", &options.from_volume)?),
        ),
    ];
    for (key, value) in optional.into_iter().filter(|(_, value)| !value.is_null()) {
        volume[key] = value;
    }
    let body = json!({"volume": volume});
    let created = api.fetch::<RawVolume>(
        Call::new("create volume", Cinder, "POST", "/volumes").body(&body),
        "volume",
        deadline,
    );
    created.map(Volume::from).map_err(|error| match error.fault() {
        // An unknown type, snapshot or source volume.
        Fault::NotFound => error.with_fault(Fault::Rejected).with_fix("Check --volume-type and the source's ID"),
        Fault::Rejected if error.message().contains("same availability zone") => {
            error.with_fix("This cloud keeps a copy in its source's zone; a Cinder backup can cross zones")
        }
        Fault::Rejected if error.message().contains("vailability zone") => {
            error.with_fix("If Cinder's zones are not Nova's, give `up` --any-zone, or `volume create` a --zone")
        }
        _ => error,
    })
}

/// The `Name` tag, as in AWS's console; else the user's tag values.
pub fn display_name(tags: &Tags) -> String {
    let values = tags
        .iter()
        .filter(|(key, value)| !key.starts_with("volinit:") && !value.is_empty());
    let name = tags.get("Name").cloned();
    let name = name.unwrap_or_else(|| {
        values.fold("volinit".to_owned(), |name, (_, value)| name + "-" + value)
    });
    name.chars().take(MAX_TEXT_CHARS).collect()
}

pub fn delete(api: &Api, id: &str, deadline: Deadline) -> CloudResult<()> {
    let Err(error) = api.send(
        Call::new("delete volume", Cinder, "DELETE", &volume_path(id, "")?),
        deadline,
    ) else {
        return Ok(());
    };
    let error = conflict_on_400(error);
    // Cinder gives one answer for a volume that is in use and for one that others depend on.
    if error.fault() == Fault::Conflict
        && volume(api, id, deadline)?.is_some_and(|it| it.state == VolumeState::Available)
    {
        let all = snapshots::list(api, &[], deadline)?;
        let own: Vec<&str> = all
            .iter()
            .filter(|it| it.volume_id == id)
            .map(|it| it.id.as_str())
            .collect();
        if !own.is_empty() {
            let what = format!(
                "{id} has snapshots, which Cinder cannot keep without it: {}",
                own.join(", ")
            );
            return Err(CloudError::new(Fault::Rejected, "delete volume", what)
                .with_fix("Delete them first with `openstack volume snapshot delete`"));
        }
    }
    Err(error)
}

pub fn extend(api: &Api, id: &str, size_gib: u64, deadline: Deadline) -> CloudResult<()> {
    let (path, body) = (
        volume_path(id, "/action")?,
        json!({"os-extend": {"new_size": size_gib}}),
    );
    let call = Call::new("extend volume", Cinder, "POST", &path).body(&body);
    let sent = match api.send(call.headers(&[(VERSION, "volume 3.42")]), deadline) {
        // An older Cinder can still extend a volume that is not attached.
        Err(error) if error.code() == "HTTP 406" => api.send(call, deadline),
        other => other,
    };
    sent.map(drop).map_err(|error| {
        if error.message().contains("status") {
            conflict_on_400(error)
        } else {
            error
        }
    })
}

pub fn set_metadata(api: &Api, id: &str, tags: &Tags, deadline: Deadline) -> CloudResult<()> {
    let (path, body) = (volume_path(id, "/metadata")?, json!({"metadata": tags}));
    api.send(
        Call::new("set volume metadata", Cinder, "POST", &path).body(&body),
        deadline,
    )
    .map(drop)
}

/// Replaces the whole set, unless it changed meanwhile: a key with a slash cannot be deleted by its own URL.
pub fn remove_metadata(
    api: &Api,
    id: &str,
    keys: &[String],
    deadline: Deadline,
) -> CloudResult<()> {
    let path = volume_path(id, "/metadata")?;
    let mut headers = vec![(VERSION, "volume 3.15")];
    let show = Call::new("show volume metadata", Cinder, "GET", &path).headers(&headers);
    let reply = api.send(show, deadline)?;
    let mut tags: Tags = field(show.action, &reply, "metadata")?;
    if !keys.iter().any(|key| tags.contains_key(key)) {
        return Ok(());
    }
    tags.retain(|key, _| !keys.contains(key));
    headers.extend(reply.header("Etag").map(|etag| ("If-Match", etag)));
    let body = json!({"metadata": tags});
    api.send(
        Call::new("replace volume metadata", Cinder, "PUT", &path)
            .body(&body)
            .headers(&headers),
        deadline,
    )
    .map(drop)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn volume(changes: Value) -> Volume {
        let mut raw =
            json!({"id": "v", "status": "available", "size": 1, "metadata": {}, "attachments": []});
        raw.as_object_mut()
            .unwrap()
            .extend(changes.as_object().unwrap().clone());
        serde_json::from_value::<RawVolume>(raw).unwrap().into()
    }

    #[test]
    fn only_a_volume_that_nobody_holds_is_available() {
        for status in ["reserved", "attaching", "in-use", "detaching"] {
            let held = volume(json!({"status": status}));
            assert_eq!(
                (held.state, held.attachments.len()),
                (VolumeState::InUse, 1),
                "{status}"
            );
        }
        assert_eq!(
            volume(json!({"attachments": [{"server_id": "s"}]})).state,
            VolumeState::InUse
        );
        assert_eq!(
            volume(json!({"status": "restoring-backup"})).state,
            VolumeState::Busy
        );
        assert_eq!(
            volume(json!({"status": "error_restoring"})).state,
            VolumeState::Failed
        );
    }

    #[test]
    fn every_kind_of_source_is_provenance() {
        for changes in [
            json!({"snapshot_id": "x"}),
            json!({"snapshot_id": "", "source_volid": "x"}),
            json!({"volume_image_metadata": {"image_id": "x"}}),
            json!({"metadata": {"src_backup_id": "x"}}),
        ] {
            assert_eq!(volume(changes).source.as_deref(), Some("x"));
        }
        assert!(
            volume(json!({"volume_image_metadata": {"disk_format": "raw"}}))
                .source
                .is_some()
        );
        assert_eq!(
            volume(json!({"snapshot_id": null, "volume_image_metadata": {}})).source,
            None
        );
    }

    #[test]
    fn times_are_utc_and_keep_their_fraction() {
        for text in [
            "1970-01-01T00:00:01.500000",
            "1970-01-01T00:00:01.5Z",
            "1970-01-01T00:00:01.5+00:00",
        ] {
            assert_eq!(
                timestamp(text),
                Some(SystemTime::UNIX_EPOCH + Duration::from_millis(1500)),
                "{text}"
            );
        }
    }

    #[test]
    fn only_plain_tags_are_sent_as_a_filter() {
        let odd = [
            TagFilter::equals("k", "it's"),
            TagFilter {
                key: "any".into(),
                value: None,
            },
        ];
        assert_eq!(metadata_query(&odd), "");
        assert_eq!(
            metadata_query(&[TagFilter::equals("a/b", "c")]),
            "?metadata=%7B%22a%2Fb%22%3A%22c%22%7D"
        );
    }
}

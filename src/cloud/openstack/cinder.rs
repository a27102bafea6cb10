//! Cinder's volumes.

use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;

use super::api::{Api, checked_id, conflict_on_400, display_name};
use super::keystone::CatalogService::Cinder;
use super::snapshots;
use crate::clock::Deadline;
use crate::cloud::transport::json;
use crate::cloud::transport::rest::{encode, field};
use crate::cloud::{
    Attachment, AttachmentState, CloudError, CloudResult, Fault, NewVolume, TagFilter, Tags,
    Volume, VolumeState, parse_time,
};
use crate::identity::VolumeId;
use crate::text::is_alphanumeric_or;

pub(super) const VERSION: &str = "OpenStack-API-Version";
const MAX_TEXT_CHARS: usize = 255;

/// A volume as Cinder describes it.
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
    bootable: Option<Box<RawValue>>,
    snapshot_id: Option<String>,
    source_volid: Option<String>,
    volume_image_metadata: Option<Box<RawValue>>,
    created_at: Option<String>,
}

/// An attachment as Cinder writes it.
#[derive(Deserialize)]
struct RawAttachment {
    server_id: Option<String>,
    device: Option<String>,
}

/// An entry of Cinder's list of attachments.
#[derive(Deserialize)]
struct ListedAttachment {
    volume_id: Option<String>,
    status: Option<String>,
    instance: Option<String>,
}

/// One of Cinder's messages to the user, which say why an operation failed.
#[derive(Deserialize)]
struct Message {
    resource_uuid: Option<String>,
    user_message: Option<String>,
}

impl RawVolume {
    /// Cinder sends this switch as a string, and some other servers as a boolean.
    pub fn is_bootable(&self) -> bool {
        self.bootable
            .as_ref()
            .is_some_and(|flag| flag.get().trim_matches('"') == "true")
    }

    fn source(&self) -> Option<String> {
        let backup = self.metadata.get("src_backup_id").cloned();
        let sources = [
            self.snapshot_id.clone(),
            self.source_volid.clone(),
            self.image(),
            backup,
        ];
        sources
            .into_iter()
            .flatten()
            .find(|source| !source.is_empty())
    }

    /// Any image metadata at all shows that the volume was made from an image.
    fn image(&self) -> Option<String> {
        let metadata = self.volume_image_metadata.as_ref()?.get();
        if !metadata.starts_with('{') || !metadata.contains(':') {
            return None;
        }
        Some(json::field(metadata, "image_id").unwrap_or_else(|_| "an image".into()))
    }

    /// The volume's state, and that of each of its attachments.
    fn states(&self) -> (VolumeState, AttachmentState) {
        match self.status.as_str() {
            "creating" | "downloading" => (VolumeState::Creating, AttachmentState::Attached),
            "available" if self.attachments.is_empty() => {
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
        }
    }
}

impl From<RawVolume> for Volume {
    fn from(raw: RawVolume) -> Self {
        let source = raw.source();
        let (state, attachment_state) = raw.states();
        let mut attachments = Vec::new();
        for RawAttachment { server_id, device } in raw.attachments {
            let attachment = Attachment::new(&server_id.unwrap_or_default(), attachment_state);
            attachments.push(Attachment {
                device,
                ..attachment
            });
        }
        // A live migration lists one server twice.
        attachments.dedup_by(|a, b| a.instance == b.instance);
        if state == VolumeState::InUse && attachments.is_empty() {
            attachments.push(Attachment::new("", attachment_state));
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
            created: raw.created_at.as_deref().and_then(parse_time),
            ..Self::undescribed(VolumeId::new(raw.id))
        }
    }
}

fn volume_path(id: &VolumeId, rest: &str) -> CloudResult<String> {
    Ok(format!(
        "/volumes/{}{rest}",
        checked_id("volume", id.as_str())?
    ))
}

pub fn volumes(api: &Api, tags: &[TagFilter], deadline: Deadline) -> CloudResult<Vec<Volume>> {
    let path = format!("/volumes/detail{}", metadata_query(tags));
    let call = Cinder.call("list volumes", "GET", &path);
    let found = api
        .rest()
        .list(call, "volumes", deadline, |raw: RawVolume| {
            TagFilter::all_match(tags, &raw.metadata).then(|| Volume::from(raw))
        })?;
    Ok(found
        .into_iter()
        .map(|volume| with_holder(api, volume, deadline))
        .collect())
}

/// Cinder reads the filter as a Python literal, and silently matches nothing if it cannot. So it gets only
/// plain text, as a hint; the caller checks every tag.
pub(super) fn metadata_query(tags: &[TagFilter]) -> String {
    let mut hint = Tags::new();
    for TagFilter { key, value } in tags {
        if let Some(value) = value
            && is_plain_text(key)
            && is_plain_text(value)
        {
            hint.insert(key.clone(), value.clone());
        }
    }
    if hint.is_empty() {
        return String::new();
    }
    format!("?metadata={}", encode(&json!(hint).to_string()))
}

fn is_plain_text(text: &str) -> bool {
    is_alphanumeric_or(text, "-_./:,=+@ ")
}

pub fn raw_volume(api: &Api, id: &VolumeId, deadline: Deadline) -> CloudResult<Option<RawVolume>> {
    api.rest().find(
        Cinder.call("show volume", "GET", &volume_path(id, "")?),
        "volume",
        deadline,
    )
}

pub fn volume(api: &Api, id: &VolumeId, deadline: Deadline) -> CloudResult<Option<Volume>> {
    Ok(raw_volume(api, id, deadline)?.map(|raw| with_holder(api, raw.into(), deadline)))
}

/// Names the holder of an attachment that is under way, which the volume itself does not.
fn with_holder(api: &Api, mut volume: Volume, deadline: Deadline) -> Volume {
    if let [attachment] = volume.attachments.as_mut_slice()
        && attachment.instance.is_empty()
        && attachment.state == AttachmentState::Attaching
    {
        attachment.instance = coming_holder(api, &volume.id, deadline).unwrap_or_default();
        // An unnamed holder may be this node, so nothing can be concluded from it yet.
        if attachment.instance.is_empty() {
            volume.state = VolumeState::Busy;
        }
    }
    volume
}

fn coming_holder(api: &Api, id: &VolumeId, deadline: Deadline) -> Option<String> {
    let path = format!("/attachments?volume_id={}", encode(id.as_str()));
    let call = Cinder
        .call("list attachments", "GET", &path)
        .headers(&[(VERSION, "volume 3.27")]);
    let mut live: Vec<ListedAttachment> = api.rest().fetch(call, "attachments", deadline).ok()?;
    live.retain(|attachment| {
        attachment.volume_id.as_deref() == Some(id.as_str())
            && matches!(
                attachment.status.as_deref(),
                Some("reserved" | "attaching" | "attached")
            )
    });
    let [only] = live.as_slice() else { return None };
    only.instance.clone()
}

/// Cinder's latest message about a volume, which is where it says why an accepted request failed.
pub fn last_message(api: &Api, id: &VolumeId, deadline: Deadline) -> CloudResult<Option<String>> {
    let path = format!("/messages?resource_uuid={}&limit=1", encode(id.as_str()));
    let call = Cinder
        .call("list messages", "GET", &path)
        .headers(&[(VERSION, "volume 3.5")]);
    let messages: Vec<Message> = api.rest().fetch(call, "messages", deadline)?;
    let own = messages
        .into_iter()
        .find(|message| message.resource_uuid.as_deref() == Some(id.as_str()));
    let text = own.and_then(|message| message.user_message);
    Ok(text.map(|text| text.chars().take(MAX_TEXT_CHARS).collect()))
}

pub fn create(api: &Api, new: &NewVolume, deadline: Deadline) -> CloudResult<Volume> {
    let options = &new.options;
    let name = new.name.clone().unwrap_or_else(|| display_name(&new.tags));
    let mut volume = json!({"name": name, "metadata": new.tags});
    if let Some(size_gib) = options.size_gib {
        volume["size"] = json!(size_gib);
    }
    if let Some(zone) = &new.zone
        && !zone.is_empty()
    {
        volume["availability_zone"] = json!(zone);
    }
    if let Some(volume_type) = &options.volume_type {
        volume["volume_type"] = json!(volume_type);
    }
    if let Some(id) = &options.from_snapshot {
        volume["snapshot_id"] = json!(checked_id("snapshot", id)?);
    }
    if let Some(id) = &options.from_volume {
        volume["source_volid"] = json!(checked_id("volume", id.as_str())?);
    }
    let body = json!({"volume": volume});
    let created = api.rest().fetch::<RawVolume>(
        Cinder.call("create volume", "POST", "/volumes").body(&body),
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

pub fn delete(api: &Api, id: &VolumeId, deadline: Deadline) -> CloudResult<()> {
    let Err(error) = api.rest().send(
        Cinder.call("delete volume", "DELETE", &volume_path(id, "")?),
        deadline,
    ) else {
        return Ok(());
    };
    let error = conflict_on_400(error);
    // Cinder gives one answer for a volume that is in use and for one that others depend on.
    if error.fault() == Fault::Conflict
        && volume(api, id, deadline)?.is_some_and(|it| it.state == VolumeState::Available)
    {
        let snapshots = snapshots::of_volume(api, id, deadline)?;
        let own: Vec<&str> = snapshots.iter().map(|it| it.id.as_str()).collect();
        if !own.is_empty() {
            let what = format!(
                "{id} has snapshots, which Cinder cannot keep without it: {}",
                own.join(", ")
            );
            return Err(CloudError::rejected("delete volume", what).with_fix(
                "Delete them first with `volinit snapshot delete`, if no restore will need them",
            ));
        }
    }
    Err(error)
}

pub fn extend(api: &Api, id: &VolumeId, size_gib: u64, deadline: Deadline) -> CloudResult<()> {
    let path = volume_path(id, "/action")?;
    let body = json!({"os-extend": {"new_size": size_gib}});
    let call = Cinder.call("extend volume", "POST", &path).body(&body);
    let sent = match api
        .rest()
        .send(call.headers(&[(VERSION, "volume 3.42")]), deadline)
    {
        // An older Cinder can still extend a volume that is not attached.
        Err(error) if error.code() == "HTTP 406" => api.rest().send(call, deadline),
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

pub fn set_metadata(api: &Api, id: &VolumeId, tags: &Tags, deadline: Deadline) -> CloudResult<()> {
    let path = volume_path(id, "/metadata")?;
    let body = json!({"metadata": tags});
    let call = Cinder.call("set volume metadata", "POST", &path);
    api.rest().act(call.body(&body), deadline)
}

/// Replaces the whole set, unless it changed meanwhile: a key with a slash cannot be deleted by its own URL.
pub fn remove_metadata(
    api: &Api,
    id: &VolumeId,
    keys: &[String],
    deadline: Deadline,
) -> CloudResult<()> {
    let path = volume_path(id, "/metadata")?;
    let mut headers = vec![(VERSION, "volume 3.15")];
    let show = Cinder
        .call("show volume metadata", "GET", &path)
        .headers(&headers);
    let reply = api.rest().send(show, deadline)?;
    let mut tags: Tags = field(show.action, &reply, "metadata")?;
    if !keys.iter().any(|key| tags.contains_key(key)) {
        return Ok(());
    }
    tags.retain(|key, _| !keys.contains(key));
    headers.extend(reply.header("Etag").map(|etag| ("If-Match", etag)));
    let body = json!({"metadata": tags});
    let call = Cinder.call("replace volume metadata", "PUT", &path);
    api.rest().act(call.body(&body).headers(&headers), deadline)
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, SystemTime};

    use serde_json::Value;

    use super::*;

    fn volume(changes: Value) -> Volume {
        let mut raw =
            json!({"id": "v", "status": "available", "size": 1, "metadata": {}, "attachments": []});
        raw.as_object_mut()
            .unwrap()
            .extend(changes.as_object().unwrap().clone());
        json::parse::<RawVolume>(&raw.to_string()).unwrap().into()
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
                parse_time(text),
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

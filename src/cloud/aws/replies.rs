//! EC2's XML as the cloud-neutral model. Unknown fields, types and states are accepted.

use super::xml::Element;
use crate::cloud::{
    Attachment, AttachmentState, CloudError, CloudResult, Instance, Snapshot, SnapshotOrigin,
    SnapshotState, TagFilter, Tags, Volume, VolumeState, is_plain_id,
};
use crate::identity::VolumeId;
use crate::order::gather;

/// The description of the copies that volinit makes, which is a stored format.
pub const OWN_COPY: &str = "Copied by volinit";
const VOLUME_OF_A_COPY: &str = "vol-ffffffff";

/// The volumes of one page of DescribeVolumes whose tags match exactly.
pub fn volumes_tagged(page: &Element, tags: &[TagFilter]) -> CloudResult<Vec<Volume>> {
    let mut volumes: Vec<_> = page
        .items("volumeSet")
        .iter()
        .map(volume)
        .collect::<CloudResult<_>>()?;
    volumes.retain(|volume| TagFilter::all_match(tags, &volume.tags));
    Ok(volumes)
}

pub fn volume(item: &Element) -> CloudResult<Volume> {
    let status = item.string("status").unwrap_or_default();
    Ok(Volume {
        id: VolumeId::new(id(item, "volumeId")?),
        name: None,
        zone: item.string("availabilityZone").unwrap_or_default(),
        size_gib: item.parsed("size").unwrap_or_default(),
        state: match status.as_str() {
            "creating" => VolumeState::Creating,
            "available" => VolumeState::Available,
            "in-use" => VolumeState::InUse,
            "deleting" | "deleted" => VolumeState::Gone,
            "error" => VolumeState::Failed,
            _ => VolumeState::Busy,
        },
        status,
        tags: tags(item),
        attachments: item
            .items("attachmentSet")
            .iter()
            .filter_map(attachment)
            .collect(),
        volume_type: item.string("volumeType"),
        iops: item.parsed("iops"),
        throughput: item.parsed("throughput"),
        encrypted: item.flag("encrypted"),
        kms_key: item.string("kmsKeyId"),
        multi_attach: item.flag("multiAttachEnabled"),
        has_wrong_source: false,
        may_be_root_disk: false,
        multi_zone: item
            .string("multiAvailabilityZoneConfiguration/configurationType")
            .is_some(),
        source: item
            .string("snapshotId")
            .or_else(|| item.string("sourceVolumeId")),
        created: item.time("createTime"),
    })
}

fn attachment(item: &Element) -> Option<Attachment> {
    Some(Attachment {
        instance: item.string("instanceId").unwrap_or_default(),
        device: item.string("device"),
        state: match item.text("status").trim() {
            "attached" => AttachmentState::Attached,
            "detaching" | "busy" => AttachmentState::Detaching,
            "detached" => return None,
            _ => AttachmentState::Attaching,
        },
        zone: item.string("availabilityZone"),
        deleted_on_termination: item.flag("deleteOnTermination"),
    })
}

/// Every instance of one page of DescribeInstances.
pub fn instance_items(page: &Element) -> impl Iterator<Item = &Element> {
    page.items("reservationSet")
        .iter()
        .flat_map(|reservation| reservation.items("instancesSet"))
}

pub fn instance(item: &Element) -> CloudResult<Instance> {
    Ok(Instance {
        id: id(item, "instanceId")?,
        name: item.string("privateDnsName").unwrap_or_default(),
        zone: item
            .string("placement/availabilityZone")
            .unwrap_or_default(),
        state: item.string("instanceState/name").unwrap_or_default(),
        private_ip: item.string("privateIpAddress"),
        public_ip: item.string("ipAddress"),
        group: tags(item).remove("aws:autoscaling:groupName"),
        tags: tags(item),
    })
}

/// Every snapshot of one page of DescribeSnapshots.
pub fn snapshots(page: &Element) -> CloudResult<Vec<Snapshot>> {
    page.items("snapshotSet").iter().map(snapshot).collect()
}

pub fn snapshot(item: &Element) -> CloudResult<Snapshot> {
    // CreateSnapshots alone calls it the state.
    let status = item
        .string("status")
        .or(item.string("state"))
        .unwrap_or_default();
    let state = match status.as_str() {
        "completed" => SnapshotState::Completed,
        "error" | "recoverable" => SnapshotState::Failed,
        _ => SnapshotState::Pending,
    };
    // A healthy copy has a message too, while it is pending.
    let failure = item
        .string("statusMessage")
        .filter(|_| state == SnapshotState::Failed);
    let origin = if item.text("description").trim() == OWN_COPY {
        SnapshotOrigin::OwnCopy
    } else if item.text("volumeId").trim() == VOLUME_OF_A_COPY {
        SnapshotOrigin::OtherCopy
    } else {
        SnapshotOrigin::Volume
    };
    Ok(Snapshot {
        id: id(item, "snapshotId")?,
        volume_id: VolumeId::new(item.string("volumeId").unwrap_or_default()),
        size_gib: item.parsed("volumeSize").unwrap_or_default(),
        state,
        status,
        progress: failure.or(item.string("progress")),
        is_archived: item.text("storageTier").trim() == "archive",
        is_from_afar: false,
        origin,
        tags: tags(item),
        created: item.time("startTime"),
    })
}

pub fn tags(item: &Element) -> Tags {
    let tags = item.items("tagSet").iter();
    gather(tags.map(|tag| (tag.text("key").to_owned(), tag.text("value").to_owned())))
}

pub(super) fn id(item: &Element, name: &str) -> CloudResult<String> {
    item.string(name)
        .filter(|id| is_plain_id(id))
        .ok_or_else(|| {
            CloudError::transient(
                "reading EC2's reply",
                format!("an item has no usable {name}"),
            )
        })
}

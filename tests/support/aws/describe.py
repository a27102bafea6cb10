"""EC2: describing volumes, instances and zones."""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING

from support.aws.listing import Fields, filtered, find_instance, find_volume, paged
from support.aws.model import ACCOUNT, Attachment, Instance, Volume
from support.aws.tags import show_tags
from support.aws.wire import Call, Document, action, timestamp

if TYPE_CHECKING:
    from support.aws.cloud import Cloud

VOLUME_FIELDS: Fields = {
    "attachment.delete-on-termination": lambda v: [a.delete_on_termination for a in v.attachments],
    "attachment.device": lambda v: [a.device for a in v.attachments],
    "attachment.instance-id": lambda v: [a.instance.id for a in v.attachments],
    "attachment.status": lambda v: [a.state for a in v.attachments],
    "availability-zone": lambda v: [v.zone],
    "encrypted": lambda v: [v.encrypted],
    "multi-attach-enabled": lambda v: [v.multi_attach],
    "size": lambda v: [v.size],
    "snapshot-id": lambda v: [v.snapshot_id],
    "status": lambda v: [v.state],
    "volume-id": lambda v: [v.id],
    "volume-type": lambda v: [v.type],
}
INSTANCE_FIELDS: Fields = {
    "availability-zone": lambda i: [i.zone],
    "instance-id": lambda i: [i.id],
    "instance-state-name": lambda i: [i.state],
    "private-dns-name": lambda i: [i.private_dns],
    "private-ip-address": lambda i: [i.private_ip],
}
STATE_CODES = {
    "pending": 0,
    "running": 16,
    "shutting-down": 32,
    "terminated": 48,
    "stopping": 64,
    "stopped": 80,
}


def show_attachment(volume: Volume, attachment: Attachment) -> Document:
    return {
        "volumeId": volume.id,
        "instanceId": attachment.instance.id,
        "device": attachment.device,
        "availabilityZone": attachment.instance.zone,
        "status": attachment.state,
        "attachTime": timestamp(attachment.time),
        "deleteOnTermination": attachment.delete_on_termination,
    }


def show_volume(volume: Volume) -> Document:
    return {
        "volumeId": volume.id,
        "size": volume.size,
        "snapshotId": volume.snapshot_id or "",
        "sourceVolumeId": volume.source_volume_id,
        "availabilityZone": volume.zone,
        # These come before the volume's own status, to catch a reader that takes the first one it sees.
        "attachmentSet": [show_attachment(volume, attachment) for attachment in volume.attachments],
        "status": volume.state,
        "createTime": timestamp(volume.created),
        "tagSet": show_tags(volume.tags),
        "volumeType": volume.type,
        "iops": volume.iops or (min(max(100, 3 * volume.size), 16000) if volume.type == "gp2" else None),
        "throughput": volume.throughput,
        "encrypted": volume.encrypted,
        "kmsKeyId": volume.kms_key,
        "multiAttachEnabled": volume.multi_attach,
        "multiAvailabilityZoneConfiguration": {"configurationType": "multi-az-1"}
        if volume.multi_zone
        else None,
        "operator": {"managed": False},
    }


@action("ec2:DescribeVolumes", "VolumeId Filter MaxResults NextToken")
def describe_volumes(cloud: Cloud, call: Call) -> Document:
    view, ids = call.view or cloud.resources, call.params.strings("VolumeId")
    volumes = filtered(call, [find_volume(view, id) for id in ids] or view.volumes.values(), VOLUME_FIELDS)
    return paged(cloud, call, "volumeSet", sorted(volumes, key=lambda v: v.id), show_volume, by_id=bool(ids))


@action("ec2:DescribeInstances", "InstanceId Filter MaxResults NextToken")
def describe_instances(cloud: Cloud, call: Call) -> Document:
    view, ids = call.view or cloud.resources, call.params.strings("InstanceId")
    mappings: dict[str, list[Document]] = defaultdict(list)
    for volume in view.volumes.values():
        for attachment in volume.attachments:
            ebs = show_attachment(volume, attachment)
            mappings[ebs.pop("instanceId")].append({"deviceName": ebs.pop("device"), "ebs": ebs})

    def show(instance: Instance) -> Document:
        alive = instance.state != "terminated"
        description = {
            "instanceId": instance.id,
            "instanceState": {"code": STATE_CODES[instance.state], "name": instance.state},
            "privateDnsName": instance.private_dns if alive else "",
            "instanceType": instance.type,
            "launchTime": timestamp(instance.launched),
            "placement": {"availabilityZone": instance.zone, "tenancy": "default"},
            "privateIpAddress": instance.private_ip if alive else None,
            "rootDeviceType": "ebs",
            "rootDeviceName": instance.root_device,
            "blockDeviceMapping": mappings[instance.id],
            "tagSet": show_tags(instance.tags),
            "hypervisor": "xen",  # as EC2 says of Nitro instances too
        }
        return {"reservationId": "r" + instance.id[1:], "ownerId": ACCOUNT, "instancesSet": [description]}

    candidates = [find_instance(view, id) for id in ids] or list(view.instances.values())
    instances = sorted(filtered(call, candidates, INSTANCE_FIELDS), key=lambda instance: instance.id)
    return paged(cloud, call, "reservationSet", instances, show, by_id=bool(ids))


@action("ec2:DescribeAvailabilityZones")
def describe_zones(cloud: Cloud, call: Call) -> Document:
    zones = [{"zoneName": zone, "zoneState": "available", "regionName": cloud.region} for zone in cloud.zones]
    return {"availabilityZoneInfo": zones}


@action("ec2:DescribeRegions")
def describe_regions(cloud: Cloud, call: Call) -> Document:
    return {"regionInfo": [{"regionName": name} for name in (cloud.home.region, *cloud.regions)]}

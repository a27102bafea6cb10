"""EC2: snapshots."""

from __future__ import annotations

from typing import TYPE_CHECKING

from support.aws.listing import Fields, filtered, find_instance, find_snapshot, find_volume, paged
from support.aws.model import ACCOUNT, Snapshot, Tags, Volume
from support.aws.tags import show_tags, tags_at_creation
from support.aws.wire import ApiError, Call, Document, Params, action, timestamp

if TYPE_CHECKING:
    from support.aws.cloud import Cloud

DAY = 86400
SNAPSHOT_FIELDS: Fields = {
    "description": lambda s: [s.description],
    "owner-id": lambda s: [s.owner],
    "snapshot-id": lambda s: [s.id],
    "status": lambda s: [s.state],
    "volume-id": lambda s: [s.volume_id],
}


def _show(snapshot: Snapshot) -> Document:
    is_unread = snapshot.source_id is not None and snapshot.state == "pending"
    return {
        "snapshotId": snapshot.id,
        "volumeId": snapshot.volume_id,
        "status": snapshot.state,
        "statusMessage": "Metadata not updated" if is_unread else snapshot.message,
        "startTime": timestamp(snapshot.started),
        "progress": "100%" if snapshot.state == "completed" else snapshot.progress,
        "storageTier": snapshot.tier,
        "ownerId": snapshot.owner,
        "volumeSize": 0 if is_unread else snapshot.size,
        "description": snapshot.description,
        "encrypted": snapshot.encrypted,
        "kmsKeyId": snapshot.kms_key,
        "tagSet": show_tags(snapshot.tags),
    }


def _check_ready(cloud: Cloud, volume: Volume) -> None:
    if volume.status != "available":
        raise ApiError("IncorrectState", f"Volume '{volume.id}' is in the '{volume.state}' state.")
    pending = sum(s.volume_id == volume.id and s.state == "pending" for s in cloud.snapshots)
    if pending >= (1 if volume.type in ("st1", "sc1") else 5):
        raise ApiError("ConcurrentSnapshotLimitExceeded", "Maximum allowed in-progress snapshots exceeded.")


def finish(cloud: Cloud, snapshot: Snapshot, failure: str | None = None) -> None:
    """Ends a pending snapshot. Its lock begins to run now, or is cancelled."""
    with cloud.lock:
        if snapshot.state != "pending":
            return
        if failure:
            snapshot.state, snapshot.message, snapshot.lock = "error", failure, None
            return
        snapshot.state = "completed"
        if snapshot.lock and snapshot.lock.expires is None:
            snapshot.lock.expires = cloud.now() + snapshot.lock.days * DAY


def _start(cloud: Cloud, call: Call, volume: Volume, copied: Tags) -> Document:
    tags, description = copied | tags_at_creation(call, "snapshot"), call.params.get("Description", "")
    if len(description) > 255:
        raise ApiError("InvalidParameterValue", "The description is longer than 255 characters.")
    snapshot = cloud.add_snapshot(volume, tags, state="pending", description=description)
    cloud.later(cloud.delays.snapshot, lambda: finish(cloud, snapshot))
    return _show(snapshot)


@action("ec2:CreateSnapshot", "VolumeId Description TagSpecification")
def create_snapshot(cloud: Cloud, call: Call) -> Document:
    volume = find_volume(cloud.resources, call.params.required("VolumeId"))
    _check_ready(cloud, volume)
    return _start(cloud, call, volume, {})


def volumes_taken_together(cloud: Cloud, params: Params) -> list[Volume]:
    instance = find_instance(cloud.resources, params.required("InstanceSpecification.InstanceId"))
    excluded = params.strings("InstanceSpecification.ExcludeDataVolumeId")
    if len(excluded) > 40 or instance.root.id in excluded:
        raise ApiError("InvalidParameterValue", "Only up to 40 data volumes can be excluded.")
    root = [] if params.flag("InstanceSpecification.ExcludeBootVolume") else [instance.root]
    return root + [volume for volume in cloud.attached_to(instance) if volume.id not in excluded]


@action("ec2:CreateSnapshots", "InstanceSpecification CopyTagsFromSource TagSpecification")
def create_snapshots(cloud: Cloud, call: Call) -> Document:
    """The images are copied one by one, so only a freeze makes them show one moment here."""
    volumes, shown = volumes_taken_together(cloud, call.params), []
    for volume in volumes:
        _check_ready(cloud, volume)
    for volume in volumes:
        tags = volume.tags if call.params.get("CopyTagsFromSource") == "volume" else {}
        shown.append(_start(cloud, call, volume, {k: v for k, v in tags.items() if not k.startswith("aws:")}))
        shown[-1]["state"] = shown[-1].pop("status")
    return {"snapshotSet": shown}


@action("ec2:DescribeSnapshots", "SnapshotId Owner Filter MaxResults NextToken")
def describe_snapshots(cloud: Cloud, call: Call) -> Document:
    """Without an owner this also lists what strangers have made public."""
    if "NextToken" in call.params:
        return paged(cloud, call, "snapshotSet", [], _show)
    view, ids = call.view or cloud.resources, call.params.strings("SnapshotId")
    owners = [ACCOUNT if owner == "self" else owner for owner in call.params.strings("Owner")]
    candidates = [find_snapshot(view, id) for id in ids] or list(view.snapshots.values())
    found = [s for s in filtered(call, candidates, SNAPSHOT_FIELDS) if not owners or s.owner in owners]
    return paged(cloud, call, "snapshotSet", sorted(found, key=lambda s: s.id), _show, by_id=bool(ids))


@action("ec2:DeleteSnapshot", "SnapshotId")
def delete_snapshot(cloud: Cloud, call: Call) -> Document:
    snapshot = find_snapshot(cloud.resources, call.params.required("SnapshotId"))
    if snapshot.lock and snapshot.lock.holds(cloud.now()) and snapshot.state != "error":
        raise ApiError("SnapshotLocked", f"The snapshot {snapshot.id} is locked and cannot be deleted.")
    del cloud.resources.snapshots[snapshot.id]
    return {"return": True}

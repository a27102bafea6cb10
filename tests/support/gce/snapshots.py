"""Standard snapshots, which are global."""

from __future__ import annotations

from typing import TYPE_CHECKING

from support.clouds import ApiError, image
from support.gce import disks, labels, listing, operations, show
from support.gce.api import find, follow, method, only_fields, require
from support.gce.errors import Document, already_exists, not_ready
from support.gce.model import Call, Snapshot

if TYPE_CHECKING:
    from support.gce.cloud import Cloud

HOUR = 3600


def addressed(cloud: Cloud, call: Call) -> Snapshot:
    return find(
        cloud.snapshots, "global", "snapshots", call.params.get("snapshot") or call.params["resource"]
    )


@method("snapshots.get", needs="snapshots.get")
def get(cloud: Cloud, call: Call) -> Document:
    return show.snapshot(cloud, addressed(cloud, call))


@method("snapshots.list", needs="snapshots.list")
def list_snapshots(cloud: Cloud, call: Call) -> Document:
    return listing.plain(cloud, call, "Snapshot", [show.snapshot(cloud, each) for each in cloud.snapshots])


@method("snapshots.insert disks.createSnapshot regionDisks.createSnapshot", needs="snapshots.create")
def insert(cloud: Cloud, call: Call) -> Document:
    only_fields(call, "name description labels sourceDisk storageLocations snapshotType")
    is_by_disk = "disk" in call.params
    volume = (
        disks.addressed(cloud, call)
        if is_by_disk
        else follow(cloud, call, "sourceDisk", cloud.disks, "disks")
    )
    require(call, "compute.disks.createSnapshot", volume.path)
    extra = {
        name: call.body[name]
        for name in ("description", "storageLocations", "snapshotType")
        if name in call.body
    }
    tags = labels.at_creation(call, "snapshots")
    snapshot = cloud.new_snapshot(volume, tags, name=call.body["name"], status="CREATING", extra=extra)
    if _is_taken(cloud, snapshot):
        raise already_exists(snapshot.path)
    disks.check_ready(volume)
    target = volume if is_by_disk else snapshot
    if call.late_error:
        return operations.fail(cloud, call, target, call.late_error)
    operation = cloud.uploads[snapshot] = operations.accept(cloud, call, target)
    operation.status = "PENDING"
    cloud.later(cloud.delays.pending, lambda: begin(cloud, snapshot))
    return show.operation(cloud, operation)


def _is_taken(cloud: Cloud, snapshot: Snapshot) -> bool:
    return any(each.name == snapshot.name for each in cloud.snapshots)


def begin(cloud: Cloud, snapshot: Snapshot) -> None:
    """Until now there was no snapshot to see."""
    with cloud.lock:
        if error := _late_failure(cloud, snapshot):
            operations.end(cloud, cloud.uploads.pop(snapshot), error)
            return
        cloud.uploads[snapshot].status, snapshot.created = "RUNNING", cloud.now()
        snapshot.source.snapshot_times.append(cloud.now())
        cloud.snapshots.append(snapshot)
        cloud.later(cloud.delays.capture, lambda: capture(cloud, snapshot))


def _late_failure(cloud: Cloud, snapshot: Snapshot) -> ApiError | None:
    volume = snapshot.source
    if _is_taken(cloud, snapshot):
        return ApiError("RESOURCE_ALREADY_EXISTS", already_exists(snapshot.path).message)
    if volume not in cloud.disks:
        return ApiError("RESOURCE_NOT_FOUND", f"The resource '{volume.path}' was not found")
    if sum(time > cloud.now() - HOUR for time in volume.snapshot_times) >= cloud.snapshots_an_hour:
        message = f"Operation rate exceeded for resource '{volume.path}'. Too frequent operations."
        return ApiError("RESOURCE_OPERATION_RATE_EXCEEDED", message)
    if len(cloud.snapshots) >= cloud.quota_snapshots:
        return ApiError(
            "QUOTA_EXCEEDED", f"Quota 'SNAPSHOTS' exceeded.  Limit: {cloud.quota_snapshots:.1f} globally."
        )
    return None


def capture(cloud: Cloud, snapshot: Snapshot) -> None:
    """Fixes the point in time as late as the contract allows: just before UPLOADING."""
    image.copy(snapshot.source.image, snapshot.file)
    with cloud.lock:
        if snapshot.status == "CREATING":
            snapshot.status = "UPLOADING"
            cloud.later(cloud.delays.snapshot, lambda: finish(cloud, snapshot))


def finish(cloud: Cloud, snapshot: Snapshot, error: ApiError | None = None) -> None:
    with cloud.lock:
        if operation := cloud.uploads.pop(snapshot, None):
            snapshot.status = "FAILED" if error else "READY"
            operations.end(cloud, operation, error)


@method("snapshots.delete", needs="snapshots.delete")
def delete(cloud: Cloud, call: Call) -> Document:
    snapshot = addressed(cloud, call)
    is_being_read = any(
        each.snapshot_id == snapshot.id and each.status == "RESTORING" for each in cloud.disks
    )
    if is_being_read or snapshot.status not in ("READY", "FAILED"):
        raise not_ready(snapshot.path)
    if call.late_error:
        return operations.fail(cloud, call, snapshot, call.late_error)
    snapshot.status = "DELETING"
    return operations.run(cloud, call, snapshot, cloud.delays.delete, lambda: cloud.remove_snapshot(snapshot))


@method("snapshots.setLabels", needs="snapshots.setLabels")
def set_labels(cloud: Cloud, call: Call) -> Document:
    snapshot = addressed(cloud, call)
    if cloud.labels_only_ready_snapshots:
        disks.check_ready(snapshot)
    return labels.replace(cloud, call, snapshot)

"""Zonal and regional disks."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from support.clouds import ApiError, image
from support.gce import labels, listing, operations, show
from support.gce.api import find, follow, method, only_fields, require, split_link
from support.gce.errors import Document, already_exists, invalid, not_found, not_ready
from support.gce.model import PROJECT, Call, Snapshot, Volume, region_of

if TYPE_CHECKING:
    from support.gce.cloud import Cloud

DEFAULT_SIZE, LARGEST_SIZE = 500, 65536
# Each type's least size, and the settings that it takes, with their defaults.
TYPES: dict[str, tuple[int, Document]] = {
    "pd-standard": (1, {}),
    "pd-balanced": (1, {}),
    "pd-ssd": (1, {}),
    "pd-extreme": (500, {"provisionedIops": "100000"}),
    "hyperdisk-balanced": (4, {"provisionedIops": "3060", "provisionedThroughput": "155"}),
    "hyperdisk-extreme": (64, {"provisionedIops": "2500"}),
    "hyperdisk-throughput": (2048, {"provisionedThroughput": "180"}),
}


def addressed(cloud: Cloud, call: Call) -> Volume:
    return find(cloud.disks, call.scope, "disks", call.params.get("disk") or call.params["resource"])


def check_ready(resource: Volume | Snapshot) -> None:
    if resource.status != "READY":
        raise not_ready(resource.path)


def in_use(volume: Volume, code: str) -> ApiError:
    return ApiError(
        code, f"The disk resource '{volume.path}' is already being used by '{volume.holders[0].path}'"
    )


@method("disks.get regionDisks.get", needs="disks.get")
def get(cloud: Cloud, call: Call) -> Document:
    return show.disk(cloud, addressed(cloud, call))


@method("disks.list regionDisks.list", needs="disks.list")
def list_in_scope(cloud: Cloud, call: Call) -> Document:
    found = [show.disk(cloud, each) for each in cloud.disks if each.is_listed and each.scope == call.scope]
    return listing.plain(cloud, call, "Disk", found)


@method("disks.aggregatedList", needs="disks.list")
def list_everywhere(cloud: Cloud, call: Call) -> Document:
    found = [(each.scope, show.disk(cloud, each)) for each in cloud.disks if each.is_listed]
    return listing.aggregated(cloud, call, "Disk", found)


@method("disks.insert regionDisks.insert", needs="disks.create")
def insert(cloud: Cloud, call: Call) -> Document:
    source = _source(cloud, call)
    volume = _planned(cloud, call, source)
    if any(each.path == volume.path for each in cloud.disks):
        raise already_exists(volume.path)
    if error := call.late_error or _over_quota(cloud, volume.size):
        return operations.fail(cloud, call, volume, error)
    if source:
        image.copy(source.flushed_image() if isinstance(source, Volume) else source.file, volume.file)
        os.truncate(volume.file, volume.size_bytes)
    cloud.disks.append(volume)
    return operations.run(
        cloud, call, volume, cloud.delays.create, lambda: setattr(volume, "status", "READY")
    )


def _source(cloud: Cloud, call: Call) -> Volume | Snapshot | None:
    source: Volume | Snapshot
    if "sourceSnapshot" in call.body:
        source = follow(cloud, call, "sourceSnapshot", cloud.snapshots, "snapshots")
        require(call, "compute.snapshots.useReadOnly", source.path)
    elif "sourceDisk" in call.body:
        source = follow(cloud, call, "sourceDisk", cloud.disks, "disks")
        require(call, "compute.disks.useReadOnly", source.path)
        if "zone" in call.params and source.scope != call.scope:
            raise invalid("resource.sourceDisk", source.path, "A clone must be in the zone of its source.")
    else:
        return None
    check_ready(source)
    return source


def _planned(cloud: Cloud, call: Call, source: Volume | Snapshot | None) -> Volume:
    only_fields(
        call,
        "name description labels sizeGb type accessMode replicaZones sourceSnapshot sourceDisk"
        " provisionedIops provisionedThroughput diskEncryptionKey",
    )
    kind, replicas = _type(cloud, call), _replica_zones(cloud, call)
    least, extra = TYPES[kind][0], dict(TYPES[kind][1])
    size = int(call.body.get("sizeGb", source.size if source else DEFAULT_SIZE))
    _check_size(size, max(least, source.size if source else 0))
    for name in {"provisionedIops", "provisionedThroughput"} & call.body.keys() - extra.keys():
        raise invalid(f"resource.{name}", call.body[name], f"It cannot be specified with disk type {kind}.")
    if "accessMode" in call.body and not kind.startswith("hyperdisk"):
        raise invalid("resource.accessMode", call.body["accessMode"], "It is only valid for Hyperdisk.")
    extra |= {
        name: call.body[name] for name in (*extra, "description", "diskEncryptionKey") if name in call.body
    }
    if source:
        field = "sourceDisk" if isinstance(source, Volume) else "sourceSnapshot"
        extra |= {field: cloud.link_base + source.path, f"{field}Id": source.id}
    return cloud.new_volume(
        labels.at_creation(call, "disks"),
        zone=call.params.get("zone") or replicas[0],
        size=size,
        name=call.body["name"],
        status="RESTORING" if isinstance(source, Snapshot) else "CREATING",
        type=kind,
        access_mode=call.body.get("accessMode"),
        replica_zones=replicas,
        extra=extra,
    )


def _type(cloud: Cloud, call: Call) -> str:
    if "type" not in call.body:
        return "pd-standard"
    scope, name = split_link(cloud, "type", call.body["type"], "diskTypes")
    if scope != call.scope:
        raise invalid("resource.type", call.body["type"], "The type must be in the scope of the disk.")
    if name not in TYPES:
        raise not_found(f"projects/{PROJECT}/{scope}/diskTypes/{name}")
    return name


def _replica_zones(cloud: Cloud, call: Call) -> tuple[str, ...]:
    zones = tuple(url.rpartition("zones/")[2] for url in call.body.get("replicaZones", []))
    here = {zone for zone in cloud.all_zones if region_of(zone) == call.params.get("region")}
    if len(zones) != (2 if here else 0) or len(here & set(zones)) != len(zones):
        raise invalid("resource.replicaZones", zones, "A regional disk has two zones of its region.")
    return zones


def _check_size(size: int, least: int) -> None:
    if not least <= size <= LARGEST_SIZE:
        raise invalid("resource.sizeGb", size, f"The size must be from {least} to {LARGEST_SIZE} GB.")


def _over_quota(cloud: Cloud, more: int) -> ApiError | None:
    if sum(each.size for each in cloud.volumes) + more > cloud.quota_gib:
        return ApiError("QUOTA_EXCEEDED", f"Quota 'SSD_TOTAL_GB' exceeded.  Limit: {cloud.quota_gib:.1f}.")
    return None


@method("disks.delete regionDisks.delete", needs="disks.delete")
def delete(cloud: Cloud, call: Call) -> Document:
    volume = addressed(cloud, call)
    if volume.attachments:
        raise in_use(volume, "resourceInUseByAnotherResource")
    is_being_read = any(each.source is volume and each.status == "CREATING" for each in cloud.snapshots)
    if is_being_read or volume.status not in ("READY", "FAILED"):
        raise not_ready(volume.path)
    if call.late_error:
        return operations.fail(cloud, call, volume, call.late_error)
    volume.status = "DELETING"
    return operations.run(cloud, call, volume, cloud.delays.delete, lambda: cloud.remove_volume(volume))


@method("disks.resize", needs="disks.resize")
@method("regionDisks.resize", needs="disks.update")
def resize(cloud: Cloud, call: Call) -> Document:
    volume, size = addressed(cloud, call), int(call.body.get("sizeGb", 0))
    check_ready(volume)
    _check_size(size, volume.size + 1)
    if error := call.late_error or _over_quota(cloud, size - volume.size):
        return operations.fail(cloud, call, volume, error)
    return operations.run(cloud, call, volume, cloud.delays.modify, lambda: cloud.resize(volume, size))


@method("disks.setLabels regionDisks.setLabels", needs="disks.setLabels")
def set_labels(cloud: Cloud, call: Call) -> Document:
    volume = addressed(cloud, call)
    check_ready(volume)
    return labels.replace(cloud, call, volume)

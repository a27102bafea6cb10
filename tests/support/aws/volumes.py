"""EC2: creating, copying, modifying and deleting volumes."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from support.aws.describe import show_volume
from support.aws.listing import Fields, filtered, find_snapshot, find_volume, paged
from support.aws.model import Modification, Settings, Volume
from support.aws.tags import tags_at_creation
from support.aws.wire import ApiError, Call, Document, action, timestamp
from support.clouds import image

if TYPE_CHECKING:
    from support.aws.cloud import Cloud

SIZES = {
    "gp2": (1, 16384),
    "gp3": (1, 65536),
    "io1": (4, 16384),
    "io2": (4, 65536),
    "st1": (125, 16384),
    "sc1": (125, 16384),
    "standard": (1, 1024),
}
# The least, the most, and the most per GiB.
IOPS = {"gp3": (3000, 80000, 500), "io1": (100, 64000, 50), "io2": (100, 256000, 1000)}


def _invalid(message: str) -> ApiError:
    return ApiError("InvalidParameterValue", message)


def _requested(call: Call, base: Settings) -> Settings:
    """`base` with the call's changes, checked against the limits of its type."""
    kind = call.params.get("VolumeType", base.type)
    size, iops, throughput = map(call.params.number, ("Size", "Iops", "Throughput"))
    size = base.size if size is None else size
    if kind == base.type:
        iops = base.iops if iops is None else iops
        throughput = base.throughput if throughput is None else throughput
    if kind not in SIZES:
        raise _invalid(f"Value ({kind}) for parameter volumeType is invalid.")
    if not max(SIZES[kind][0], base.size) <= size <= SIZES[kind][1]:
        raise _invalid(f"Volume of {size} GiB is outside the limits of {kind}, or smaller than its source.")
    if (iops is not None and kind not in IOPS) or (throughput is not None and kind != "gp3"):
        raise ApiError("InvalidParameterCombination", f"That parameter is not supported for {kind} volumes.")
    if kind == "gp3":
        iops, throughput = 3000 if iops is None else iops, 125 if throughput is None else throughput
        if not 125 <= throughput <= min(2000, iops // 4):
            raise _invalid(f"Throughput of {throughput} MiB/s is outside the limits for {iops} IOPS.")
    if kind in IOPS:
        least, most, per_gib = IOPS[kind]
        if iops is None:
            raise ApiError("InvalidParameterCombination", f"The parameter iops must be specified for {kind}.")
        if not least <= iops <= max(least, min(most, per_gib * size)):
            raise _invalid(f"Iops of {iops} is outside the limits for {size} GiB of {kind}.")
    return Settings(size, kind, iops, throughput)


def _apply(volume: Volume, settings: Settings) -> None:
    volume.size, volume.type = settings.size, settings.type
    volume.iops, volume.throughput = settings.iops, settings.throughput


def _earlier_result(cloud: Cloud, call: Call, zone: str) -> Volume | None:
    """The volume that this client token already made. Tokens are taken to be zonal, the weaker promise."""
    token = call.params.get("ClientToken", "")
    if len(token) > 64 or not token.isascii():
        raise _invalid("The client token must be at most 64 ASCII characters.")
    if not token or (zone, token) not in cloud.client_tokens:
        return None
    params, volume = cloud.client_tokens[zone, token]
    if params != call.params:
        raise ApiError("IdempotentParameterMismatch", "The client token was used with different parameters.")
    if volume.status in ("deleting", "deleted"):
        message = "The client token you have provided is associated with a resource that is already deleted."
        raise ApiError("IdempotentParameterMismatch", message)
    return volume


def _create(
    cloud: Cloud, call: Call, zone: str, settings: Settings, key: str | None, data: Path | None
) -> Volume:
    tags = tags_at_creation(call, "volume")
    volume = cloud.add_volume(
        tags, zone=zone, status="creating", multi_attach=call.params.flag("MultiAttachEnabled")
    )
    _apply(volume, settings)
    if key:
        known = cloud.find_key(key)
        volume.encrypted, volume.kms_key = True, known.arn if known else key
        volume.noise = cloud.encrypted_reads_as_noise
    if data and data.exists():
        image.copy(data, volume.file)
        os.truncate(volume.file, volume.size_bytes)
    if token := call.params.get("ClientToken"):
        cloud.client_tokens[zone, token] = call.params, volume

    def finish() -> None:
        with cloud.lock:
            if key and not cloud.can_use_key(key):
                cloud.remove_volume(volume)  # with no word of why
            elif volume.status == "creating":
                volume.status = "available"

    cloud.later(cloud.delays.create, finish)
    return volume


@action(
    "ec2:CreateVolume",
    "AvailabilityZone Size VolumeType Iops Throughput Encrypted KmsKeyId SnapshotId MultiAttachEnabled "
    "TagSpecification ClientToken VolumeInitializationRate",
)
def create_volume(cloud: Cloud, call: Call) -> Document:
    zone = call.params.required("AvailabilityZone")
    if zone not in cloud.zones:
        raise ApiError("InvalidZone.NotFound", f"The zone '{zone}' does not exist.")
    if earlier := _earlier_result(cloud, call, zone):
        return show_volume(earlier)
    snapshot = (
        find_snapshot(cloud.resources, call.params["SnapshotId"]) if "SnapshotId" in call.params else None
    )
    if not snapshot:
        call.params.required("Size")
    elif snapshot.state != "completed":
        raise ApiError("IncorrectState", f"Snapshot is in invalid state - {snapshot.state}")
    if (rate := call.params.get("VolumeInitializationRate")) and not (snapshot and 100 <= int(rate) <= 300):
        raise _invalid("VolumeInitializationRate needs a snapshot, and is from 100 to 300.")
    if "KmsKeyId" in call.params and not call.params.flag("Encrypted"):
        raise ApiError("InvalidParameterDependency", "The parameter KmsKeyId requires Encrypted to be set.")

    settings = _requested(call, Settings(snapshot.size if snapshot else 0, "gp2", None, None))
    key = call.params.get("KmsKeyId") or (snapshot.kms_key if snapshot else None)
    if not key and (call.params.flag("Encrypted") or cloud.encrypt_by_default):
        key = "alias/aws/ebs"
    volume = _create(cloud, call, zone, settings, key, snapshot.file if snapshot else None)
    volume.snapshot_id = snapshot.id if snapshot else None
    return show_volume(volume)


@action(
    "ec2:CopyVolumes",
    "SourceVolumeId Size VolumeType Iops Throughput Encrypted KmsKeyId MultiAttachEnabled TagSpecification "
    "ClientToken",
)
def copy_volumes(cloud: Cloud, call: Call) -> Document:
    """The copy is in the source's zone, and by default has its key."""
    source = find_volume(cloud.resources, call.params.required("SourceVolumeId"))
    if earlier := _earlier_result(cloud, call, source.zone):
        return {"volumeSet": [show_volume(earlier)]}
    if source.status != "available":
        raise ApiError("IncorrectState", f"Volume '{source.id}' is in the '{source.state}' state.")
    settings = _requested(call, Settings(source.size, "gp2", None, None))
    default_key = source.kms_key or ("alias/aws/ebs" if call.params.flag("Encrypted") else None)
    volume = _create(
        cloud, call, source.zone, settings, call.params.get("KmsKeyId", default_key), source.file
    )
    volume.source_volume_id = source.id
    return {"volumeSet": [show_volume(volume)]}


@action("ec2:DeleteVolume", "VolumeId")
def delete_volume(cloud: Cloud, call: Call) -> Document:
    volume = find_volume(cloud.resources, call.params.required("VolumeId"))
    if volume.attachments:
        raise ApiError("VolumeInUse", f"Volume {volume.id} is currently attached to {volume.holders[0].id}")
    if volume.status == "creating":
        raise ApiError("IncorrectState", f"The volume '{volume.id}' is 'creating'")
    volume.status = "deleting"
    cloud.later(cloud.delays.delete, lambda: cloud.remove_volume(volume))
    return {"return": True}


def _show_modification(volume: Volume) -> Document:
    change = volume.modifications[-1]
    shown: Document = {"volumeId": volume.id, "modificationState": change.state}
    for prefix, settings in (("original", change.original), ("target", change.target)):
        shown[f"{prefix}Size"], shown[f"{prefix}VolumeType"] = settings.size, settings.type
        shown[f"{prefix}Iops"], shown[f"{prefix}Throughput"] = settings.iops, settings.throughput
    return shown | {
        "progress": 100 if change.state == "completed" else 0,
        "startTime": timestamp(change.started),
    }


@action("ec2:ModifyVolume", "VolumeId Size VolumeType Iops Throughput")
def modify_volume(cloud: Cloud, call: Call) -> Document:
    volume = find_volume(cloud.resources, call.params.required("VolumeId"))
    if volume.status != "available":
        raise ApiError("IncorrectState", f"Volume '{volume.id}' is in the '{volume.state}' state.")
    if volume.modifications and (state := volume.modifications[-1].state) in ("modifying", "optimizing"):
        message = f"Volume {volume.id} cannot be modified in modification state {state.upper()}"
        raise ApiError("IncorrectModificationState", message)
    if sum(change.started > cloud.now() - 86400 for change in volume.modifications) >= 4:
        message = "You've reached the maximum modification rate per volume limit."
        raise ApiError("VolumeModificationRateExceeded", message)
    change = Modification(replace(volume.settings), _requested(call, volume.settings), cloud.now())
    volume.modifications.append(change)

    def optimize() -> None:
        with cloud.lock:
            _apply(volume, change.target)
            change.state = "optimizing"
        cloud.later(cloud.delays.device_resize, lambda: grow_device(volume))
        cloud.later(cloud.delays.optimize, lambda: setattr(change, "state", "completed"))

    cloud.later(cloud.delays.modify, optimize)
    return {"volumeModification": _show_modification(volume)}


def grow_device(volume: Volume) -> None:
    with volume.hardware:
        os.truncate(volume.image, volume.size_bytes)
        for attachment in volume.attachments:
            if attachment.plugged:
                attachment.instance.hypervisor.resize(volume)


MODIFICATION_FIELDS: Fields = {
    "modification-state": lambda volume: [volume.modifications[-1].state],
    "volume-id": lambda volume: [volume.id],
}


@action("ec2:DescribeVolumesModifications", "VolumeId Filter MaxResults NextToken")
def describe_modifications(cloud: Cloud, call: Call) -> Document:
    view = call.view or cloud.resources
    named = [find_volume(view, id) for id in call.params.strings("VolumeId")]
    for volume in named:
        if not volume.modifications:
            message = f"Modification for volume '{volume.id}' does not exist."
            raise ApiError("InvalidVolumeModification.NotFound", message)
    volumes = filtered(
        call, named or [v for v in view.volumes.values() if v.modifications], MODIFICATION_FIELDS
    )
    return paged(cloud, call, "volumeModificationSet", volumes, _show_modification, by_id=bool(named))

"""Instances, and their attachments."""

from __future__ import annotations

import itertools
import re
from typing import TYPE_CHECKING

from support.clouds import ApiError
from support.gce import disks, listing, operations, show
from support.gce.api import find, follow, method, only_fields, require
from support.gce.errors import Document, invalid, not_ready
from support.gce.model import Attachment, Call, Instance, Volume

if TYPE_CHECKING:
    from support.gce.cloud import Cloud

DEVICE_NAME = re.compile(r"[a-zA-Z0-9][-\w.]{0,62}", re.ASCII)
SERIES_WITH_ONLY_HYPERDISK = ("c4", "n4")


def addressed(cloud: Cloud, call: Call) -> Instance:
    return find(
        cloud.instances, call.scope, "instances", call.params.get("instance") or call.params["resource"]
    )


@method("instances.get", needs="instances.get")
def get(cloud: Cloud, call: Call) -> Document:
    return show.instance(cloud, addressed(cloud, call))


@method("instances.list", needs="instances.list")
def list_in_zone(cloud: Cloud, call: Call) -> Document:
    found = [show.instance(cloud, each) for each in cloud.instances if each.scope == call.scope]
    return listing.plain(cloud, call, "Instance", found)


@method("instances.aggregatedList", needs="instances.list")
def list_everywhere(cloud: Cloud, call: Call) -> Document:
    found = [(each.scope, show.instance(cloud, each)) for each in cloud.instances]
    return listing.aggregated(cloud, call, "Instance", found)


def default_device(instance: Instance) -> str:
    """The lowest that is free, so the next disk gets the name that the last one had."""
    used = {each.device for each in instance.attachments}
    return next(name for number in itertools.count() if (name := f"persistent-disk-{number}") not in used)


@method("instances.attachDisk", needs="instances.attachDisk")
def attach(cloud: Cloud, call: Call) -> Document:
    only_fields(call, "source deviceName mode autoDelete type boot")
    instance, volume = addressed(cloud, call), follow(cloud, call, "source", cloud.disks, "disks")
    device = call.body.get("deviceName") or default_device(instance)
    mode, auto_delete = call.body.get("mode", "READ_WRITE"), call.body.get("autoDelete", False)
    wanted = Attachment(instance, volume, device, mode, auto_delete)
    is_forced = call.params.get("forceAttach") == "true"
    require(call, "compute.disks.use" if mode == "READ_WRITE" else "compute.disks.useReadOnly", volume.path)
    _check_at_once(wanted, is_forced)
    is_held = instance in volume.holders or (_is_kept_out(wanted) and not is_forced)
    if is_held and cloud.refuses_held_at_once:
        raise disks.in_use(volume, "resourceInUseByAnotherResource")
    if error := call.late_error or _late_failure(call, wanted, is_held):
        return operations.fail(cloud, call, instance, error)

    ousted = list(volume.attachments) if is_forced else []
    reserve(wanted)

    def finish() -> None:
        for each in ousted:
            finish_detach(cloud, each)
        finish_attach(cloud, wanted)

    return operations.run(cloud, call, instance, cloud.delays.attach, finish)


def _check_at_once(wanted: Attachment, is_forced: bool) -> None:
    instance, volume = wanted.instance, wanted.volume
    if not DEVICE_NAME.fullmatch(wanted.device):
        raise invalid(
            "resource.deviceName", wanted.device, f"Must be a match of regex '{DEVICE_NAME.pattern}'"
        )
    if instance.zone not in (volume.replica_zones or [volume.zone]):
        raise invalid("resource.source", volume.path, "The disk must be in the same zone as the instance.")
    if is_forced and (not volume.replica_zones or volume.access_mode == "READ_WRITE_MANY"):
        raise invalid("forceAttach", "true", "Only a regional disk with one writer can be force-attached.")
    if volume.access_mode == "READ_ONLY_MANY" and wanted.mode != "READ_ONLY":
        raise invalid("resource.mode", wanted.mode, "The disk can only be attached read-only.")
    if instance.machine_type.startswith(SERIES_WITH_ONLY_HYPERDISK) and volume.type.startswith("pd-"):
        raise ApiError(
            "badRequest", f"{volume.type} disk type cannot be used by {instance.machine_type} machine type."
        )
    if instance.status not in ("RUNNING", "TERMINATED"):
        raise not_ready(instance.path)
    disks.check_ready(volume)


def _is_kept_out(wanted: Attachment) -> bool:
    modes = {each.mode for each in (wanted, *wanted.volume.attachments)}
    is_shared = wanted.volume.access_mode == "READ_WRITE_MANY" or modes == {"READ_ONLY"}
    return bool(wanted.volume.attachments) and not is_shared


def _late_failure(call: Call, wanted: Attachment, is_held: bool) -> ApiError | None:
    assert call.token
    instance, caller = wanted.instance, call.token.account
    if instance.account and not caller.uses("iam.serviceAccounts.actAs"):
        return ApiError(
            "SERVICE_ACCOUNT_ACCESS_DENIED",
            f"The user does not have access to service account '{instance.account.email}'.  User:"
            f" '{caller.email}'.  Ask a project owner to grant you the iam.serviceAccountUser role on the"
            " service account",
        )
    if is_held:
        return disks.in_use(wanted.volume, "RESOURCE_IN_USE_BY_ANOTHER_RESOURCE")
    if any(each.device == wanted.device for each in instance.attachments):
        return ApiError("INVALID_USAGE", f"The instance has a disk with the device name '{wanted.device}'")
    if len(instance.attachments) >= instance.attachment_limit:
        limit = instance.attachment_limit
        return ApiError("LIMIT_EXCEEDED", f"Exceeded limit 'maximum_persistent_disks'. Limit: {limit:.1f}")
    return None


def reserve(attachment: Attachment) -> None:
    attachment.volume.attachments.append(attachment)
    attachment.instance.attachments.append(attachment)


def finish_attach(cloud: Cloud, attachment: Attachment) -> None:
    with attachment.volume.hardware:
        with cloud.lock:
            if attachment not in attachment.volume.attachments:
                return
            attachment.is_shown = True
        attachment.instance.hypervisor.plug(attachment.volume)
        attachment.is_plugged = True


@method("instances.detachDisk", needs="instances.detachDisk")
def detach(cloud: Cloud, call: Call) -> Document:
    """It takes whichever disk has the device name, and does not wait for the guest to let go."""
    instance, device = addressed(cloud, call), call.params["deviceName"]
    attachment = next((each for each in instance.attachments if each.device == device), None)
    if not attachment:
        error = ApiError("INVALID_USAGE", f"No attached disk found with device name '{device}'")
        return operations.fail(cloud, call, instance, error)
    if attachment.volume is instance.root and instance.status != "TERMINATED":
        raise ApiError(
            "invalidResourceUsage", "To detach the boot disk, the instance must be in TERMINATED state."
        )
    if call.late_error:
        return operations.fail(cloud, call, instance, call.late_error)
    return operations.run(
        cloud, call, instance, cloud.delays.detach, lambda: finish_detach(cloud, attachment)
    )


def finish_detach(cloud: Cloud, attachment: Attachment) -> None:
    volume: Volume = attachment.volume
    with volume.hardware:
        if attachment.is_plugged:
            attachment.instance.hypervisor.unplug(volume)
            attachment.is_plugged = False
        with cloud.lock:
            if attachment in volume.attachments:
                volume.attachments.remove(attachment)
                attachment.instance.attachments.remove(attachment)

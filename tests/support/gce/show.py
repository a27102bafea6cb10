"""Resources as the API shows them. It leaves out what is empty, and gives 64-bit numbers as strings."""

from __future__ import annotations

import base64
import hashlib
from datetime import datetime, timedelta, timezone
from typing import TYPE_CHECKING

from support.gce.errors import Document, show_late_failure
from support.gce.model import (
    PROJECT,
    SCOPE_PREFIX,
    Attachment,
    Instance,
    Operation,
    Resource,
    Snapshot,
    Volume,
    region_of,
)

if TYPE_CHECKING:
    from support.gce.cloud import Cloud

# The API gives its times as they are in California.
PACIFIC = timezone(timedelta(hours=-8))


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, PACIFIC).isoformat(timespec="milliseconds")


def fingerprint(resource: Resource) -> str:
    writes = 0 if isinstance(resource, Instance) else resource.label_writes
    digest = hashlib.sha256(repr((writes, sorted(resource.tags.items()))).encode()).digest()
    return base64.urlsafe_b64encode(digest[:8]).decode()


def link(cloud: Cloud, below_project: str) -> str:
    return f"{cloud.link_base}projects/{PROJECT}/{below_project}"


def without_empty(document: Document) -> Document:
    return {name: value for name, value in document.items() if value not in (None, [], {})}


def _resource(cloud: Cloud, kind: str, resource: Resource | Operation, fields: Document) -> Document:
    shown: Document = {"kind": f"compute#{kind}", "id": resource.number, "name": resource.name}
    if resource.scope != "global":
        shown[resource.scope.partition("s/")[0]] = link(cloud, resource.scope)
    if not isinstance(resource, Operation):
        shown["creationTimestamp"] = timestamp(resource.created)
        shown |= {"labels": dict(resource.tags), "labelFingerprint": fingerprint(resource)}
    shown |= {"status": resource.status, "selfLink": cloud.link_base + resource.path}
    return without_empty(shown | fields)


def disk(cloud: Cloud, volume: Volume) -> Document:
    usual_mode = "READ_WRITE_SINGLE" if volume.type.startswith("hyperdisk") else None
    fields = {
        "sizeGb": str(volume.size),
        "type": link(cloud, f"{volume.scope}/diskTypes/{volume.type}"),
        "users": [cloud.link_base + each.instance.path for each in volume.attachments if each.is_shown],
        "replicaZones": [link(cloud, f"zones/{zone}") for zone in volume.replica_zones],
        "accessMode": volume.access_mode or usual_mode,
        "physicalBlockSizeBytes": "4096",
    }
    return _resource(cloud, "disk", volume, fields | volume.extra)


def _attached_disk(cloud: Cloud, index: int, attachment: Attachment) -> Document:
    return {
        "kind": "compute#attachedDisk",
        "type": "PERSISTENT",
        "mode": attachment.mode,
        "source": cloud.link_base + attachment.volume.path,
        "deviceName": attachment.device,
        "index": index,
        "boot": attachment.volume is attachment.instance.root,
        "autoDelete": attachment.auto_delete,
        "interface": "SCSI",
        "diskSizeGb": str(attachment.volume.size),
    }


def instance(cloud: Cloud, instance: Instance) -> Document:
    attachments = [each for each in instance.attachments if each.is_shown]
    scopes = [SCOPE_PREFIX + scope for scope in instance.scopes]
    fields = {
        "machineType": link(cloud, f"{instance.scope}/machineTypes/{instance.machine_type}"),
        "disks": [_attached_disk(cloud, index, each) for index, each in enumerate(attachments)],
        "networkInterfaces": [{"name": "nic0", "networkIP": instance.private_ip}],
        "serviceAccounts": [{"email": instance.account.email, "scopes": scopes}] if instance.account else [],
        # These are network tags, and no labels.
        "tags": {"items": ["http-server"]},
    }
    return _resource(cloud, "instance", instance, fields)


def snapshot(cloud: Cloud, snapshot: Snapshot) -> Document:
    fields = {
        "sourceDisk": cloud.link_base + snapshot.source.path,
        "sourceDiskId": snapshot.source.id,
        "diskSizeGb": str(snapshot.size),
        "storageLocations": ["eu"],
    }
    return _resource(cloud, "snapshot", snapshot, fields | snapshot.extra)


def operation(cloud: Cloud, operation: Operation) -> Document:
    fields = {
        "operationType": operation.type,
        "targetLink": cloud.link_base + operation.target.path,
        "targetId": operation.target.number,
        "clientOperationId": operation.request_id,
        "user": operation.user,
        "progress": 100 if operation.ended else 0,
        "insertTime": timestamp(operation.created),
        "endTime": operation.ended and timestamp(operation.ended),
    }
    failure = show_late_failure(operation.error) if operation.error else {}
    return _resource(cloud, "operation", operation, fields | failure)


def zone(cloud: Cloud, name: str) -> Document:
    return {
        "kind": "compute#zone",
        "id": str(2100 + cloud.all_zones.index(name)),
        "name": name,
        "status": "DOWN" if name in cloud.unreachable else "UP",
        "region": link(cloud, f"regions/{region_of(name)}"),
        "selfLink": link(cloud, f"zones/{name}"),
    }

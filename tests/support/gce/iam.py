"""`testIamPermissions`, which says which of some permissions the caller has on one resource."""

from __future__ import annotations

from typing import TYPE_CHECKING

from support.gce import disks, instances, show, snapshots
from support.gce.api import method
from support.gce.errors import Document, invalid
from support.gce.model import Call

if TYPE_CHECKING:
    from support.gce.cloud import Cloud

# What can be held on a resource of each kind. Creating and listing are permissions on the project.
ON_A_RESOURCE = {
    "disks": "get use useReadOnly delete resize update setLabels createSnapshot",
    "instances": "get attachDisk detachDisk delete setLabels",
    "snapshots": "get useReadOnly delete setLabels",
}
ON_THE_PROJECT = (
    "disks.create disks.list instances.list snapshots.create snapshots.list zones.get zones.list regions.get"
    " zoneOperations.get zoneOperations.list regionOperations.get regionOperations.list"
    " globalOperations.get globalOperations.list"
)


def _on(collection: str) -> set[str]:
    return {f"compute.{collection}.{verb}" for verb in ON_A_RESOURCE[collection].split()}


def known_permissions() -> set[str]:
    others = {"iam.serviceAccounts.actAs", *(f"compute.{name}" for name in ON_THE_PROJECT.split())}
    return others.union(*map(_on, ON_A_RESOURCE))


def _held(cloud: Cloud, call: Call, collection: str) -> Document:
    assert call.token
    asked = call.body.get("permissions", [])
    valid = known_permissions() if cloud.tests_project_permissions_on_a_resource else _on(collection)
    for permission in set(asked) - valid:
        raise invalid("permissions", permission, "The permission is not valid for this resource.")
    return show.without_empty({"permissions": list(filter(call.token.account.has, asked))})


@method("disks.testIamPermissions regionDisks.testIamPermissions", needs="disks.list")
def on_a_disk(cloud: Cloud, call: Call) -> Document:
    disks.addressed(cloud, call)
    return _held(cloud, call, "disks")


@method("instances.testIamPermissions", needs="instances.list")
def on_an_instance(cloud: Cloud, call: Call) -> Document:
    instances.addressed(cloud, call)
    return _held(cloud, call, "instances")


@method("snapshots.testIamPermissions", needs="snapshots.list")
def on_a_snapshot(cloud: Cloud, call: Call) -> Document:
    snapshots.addressed(cloud, call)
    return _held(cloud, call, "snapshots")

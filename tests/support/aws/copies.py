"""EC2: copying snapshots. The call goes to the copy's region, and most failures show only later."""

from __future__ import annotations

from typing import TYPE_CHECKING

from support.aws.listing import find_snapshot
from support.aws.model import Snapshot
from support.aws.snapshots import finish
from support.aws.tags import show_tags, tags_at_creation
from support.aws.wire import ApiError, Call, Document, Params, action

if TYPE_CHECKING:
    from support.aws.cloud import Cloud

NO_VOLUME = "vol-ffffffff"
MOST_AT_ONCE = 20


def source_of(cloud: Cloud, params: Params) -> tuple[Cloud, Snapshot]:
    name = params.required("SourceRegion")
    if not (origin := {cloud.home.region: cloud.home, **cloud.regions}.get(name)):
        raise ApiError("InvalidRegion", f"{name} is not a valid region name.")
    return origin, find_snapshot(origin.resources, params.required("SourceSnapshotId"))


def _key(cloud: Cloud, params: Params, source: Snapshot) -> str | None:
    """A copy never inherits its source's key, which belongs to the other region."""
    if params.get("Encrypted") == "false":
        raise ApiError("InvalidParameterValue", "The parameter Encrypted cannot be false.")
    if "KmsKeyId" in params and not params.flag("Encrypted"):
        raise ApiError("InvalidParameterDependency", "The parameter KmsKeyId requires Encrypted to be set.")
    is_encrypted = source.encrypted or params.flag("Encrypted") or cloud.encrypt_by_default
    return params.get("KmsKeyId", "alias/aws/ebs" if is_encrypted else None)


@action(
    "ec2:CopySnapshot",
    "SourceRegion SourceSnapshotId Description Encrypted KmsKeyId TagSpecification "
    "DestinationRegion PresignedUrl",
)
def copy_snapshot(cloud: Cloud, call: Call) -> Document:
    """It has no client token, and copies no tags. SDKs still send the last two parameters, in vain."""
    origin, source = source_of(cloud, call.params)
    key, tags = _key(cloud, call.params, source), tags_at_creation(call, "snapshot")
    if sum(each.state == "pending" and bool(each.source_id) for each in cloud.snapshots) >= MOST_AT_ONCE:
        raise ApiError("ResourceLimitExceeded", "Too many snapshot copies in progress.")
    was_ready = source.state == "completed" and source.tier == "standard"
    known = cloud.find_key(key) if key else None
    copy = cloud.add_copy(
        source, tags, state="pending", encrypted=bool(key), kms_key=known.arn if known else key
    )
    copy.description = call.params.get("Description", "")

    def failure() -> str | None:
        if not was_ready or source.id not in origin.resources.snapshots or origin.is_down:
            return "Source snapshot is not complete"
        if (key and not cloud.can_use_key(key)) or (
            source.kms_key and not origin.can_use_key(source.kms_key)
        ):
            return "Given key ID is not accessible"
        return None

    cloud.later(cloud.delays.copy, lambda: finish(cloud, copy, failure()))
    return {"snapshotId": copy.id, "tagSet": show_tags(tags)}

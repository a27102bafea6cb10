"""EC2: snapshot locks."""

from __future__ import annotations

from typing import TYPE_CHECKING

from support.aws.listing import find_snapshot, paged
from support.aws.model import Lock, Snapshot
from support.aws.snapshots import DAY
from support.aws.wire import ApiError, Call, Document, action, timestamp

if TYPE_CHECKING:
    from support.aws.cloud import Cloud


def _show(cloud: Cloud, snapshot: Snapshot) -> Document:
    lock = snapshot.lock
    assert lock
    return {
        "snapshotId": snapshot.id,
        "lockState": lock.mode if lock.holds(cloud.now()) else "expired",
        "lockDuration": lock.days,
        "lockExpiresOn": None if lock.expires is None else timestamp(lock.expires),
    }


def _is_final(cloud: Cloud, lock: Lock | None) -> bool:
    return lock is not None and lock.mode == "compliance" and lock.holds(cloud.now())


@action("ec2:LockSnapshot", "SnapshotId LockMode LockDuration")
def lock_snapshot(cloud: Cloud, call: Call) -> Document:
    """A governance lock is replaced without a word, even by a shorter one."""
    snapshot = find_snapshot(cloud.resources, call.params.required("SnapshotId"))
    mode, days = call.params.required("LockMode"), call.params.number("LockDuration")
    if mode not in ("governance", "compliance") or days is None or not 1 <= days <= 36500:
        raise ApiError("InvalidParameterValue", "The lock's mode or duration is not valid.")
    if snapshot.state not in ("pending", "completed"):
        raise ApiError("IncorrectState", f"Snapshot is in invalid state - {snapshot.state}")
    if (
        snapshot.lock
        and _is_final(cloud, snapshot.lock)
        and (mode != "compliance" or days < snapshot.lock.days)
    ):
        raise ApiError("SnapshotLocked", "A lock in compliance mode can only be extended.")
    snapshot.lock = Lock(days, cloud.now() + days * DAY if snapshot.state == "completed" else None, mode)
    return _show(cloud, snapshot)


@action("ec2:UnlockSnapshot", "SnapshotId")
def unlock_snapshot(cloud: Cloud, call: Call) -> Document:
    snapshot = find_snapshot(cloud.resources, call.params.required("SnapshotId"))
    if _is_final(cloud, snapshot.lock):
        raise ApiError("SnapshotLocked", "A lock in compliance mode cannot be removed.")
    snapshot.lock = None
    return {"snapshotId": snapshot.id}


@action("ec2:DescribeLockedSnapshots", "SnapshotId MaxResults NextToken")
def describe_locks(cloud: Cloud, call: Call) -> Document:
    view, ids = call.view or cloud.resources, call.params.strings("SnapshotId")
    locked = [
        each for each in [find_snapshot(view, id) for id in ids] or view.snapshots.values() if each.lock
    ]
    return paged(cloud, call, "snapshotSet", locked, lambda each: _show(cloud, each), by_id=bool(ids))

"""Operations: every change is first accepted, and is made or fails later."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from support.clouds import ApiError
from support.gce import listing, show
from support.gce.api import find, method
from support.gce.errors import Document
from support.gce.model import Call, Operation, Resource

if TYPE_CHECKING:
    from support.gce.cloud import Cloud

LONGEST_WAIT = 120.0


def accept(cloud: Cloud, call: Call, target: Resource) -> Operation:
    assert call.token
    number = cloud.new_number()
    call.operation = Operation(
        number=number,
        name=f"operation-{int(cloud.now() * 1000)}-{int(number):x}",
        scope=call.scope,
        type=call.action.partition(".")[2],
        target=target,
        created=cloud.now(),
        user=call.token.account.email,
        request_id=call.params.get("requestId"),
    )
    cloud.operations.append(call.operation)
    return call.operation


def end(cloud: Cloud, operation: Operation, error: ApiError | None = None) -> None:
    with cloud.lock:
        operation.status, operation.ended, operation.error = "DONE", cloud.now(), error
        cloud.has_changed.notify_all()


def run(cloud: Cloud, call: Call, target: Resource, seconds: float, change: Callable[[], object]) -> Document:
    """`change` runs without the lock, and may raise `ApiError`."""
    operation = accept(cloud, call, target)

    def finish() -> None:
        try:
            change()
        except ApiError as error:
            end(cloud, operation, error)
        else:
            end(cloud, operation)

    cloud.later(seconds, finish)
    return show.operation(cloud, operation)


def fail(cloud: Cloud, call: Call, target: Resource, error: ApiError) -> Document:
    """Accepts a call that changes nothing."""
    operation = accept(cloud, call, target)
    cloud.later(cloud.delays.failure, lambda: end(cloud, operation, error))
    return show.operation(cloud, operation)


@method("zoneOperations.get zoneOperations.wait", needs="zoneOperations.get")
@method("regionOperations.get regionOperations.wait", needs="regionOperations.get")
@method("globalOperations.get globalOperations.wait", needs="globalOperations.get")
def get(cloud: Cloud, call: Call) -> Document:
    operation = find(cloud.operations, call.scope, "operations", call.params["operation"])
    if call.action.endswith(".wait"):
        deadline = time.monotonic() + cloud.longest_wait
        while operation.status != "DONE" and not cloud.is_closed and time.monotonic() < deadline:
            cloud.has_changed.wait(0.1)
    return show.operation(cloud, operation)


@method("zoneOperations.list", needs="zoneOperations.list")
@method("regionOperations.list", needs="regionOperations.list")
@method("globalOperations.list", needs="globalOperations.list")
def list_operations(cloud: Cloud, call: Call) -> Document:
    found = [show.operation(cloud, each) for each in cloud.operations if each.scope == call.scope]
    return listing.plain(cloud, call, "Operation", found)

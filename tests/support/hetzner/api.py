"""From a request to its handler: the routes, the token, the rate limit, and what may be sent."""

from __future__ import annotations

import json
import math
import re
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING
from urllib.parse import parse_qs, urlsplit

from support.clouds import ApiError
from support.hetzner import errors, reads, volumes
from support.hetzner.errors import Breach, InvalidInput
from support.hetzner.model import Call, Json, Token
from support.server import Reply, Request

if TYPE_CHECKING:
    from support.hetzner.cloud import Cloud

CALLS_AN_HOUR = 3600
PAGED = ("page", "per_page", "sort")
REPEATABLE = ("sort", "status", "id")


@dataclass(frozen=True)
class Route:
    method: str
    path: str
    # Its name is the call's action.
    handler: Callable[[Cloud, Call], Json | None]
    parameters: tuple[str, ...] = ()
    fields: Mapping[str, type] = field(default_factory=dict)


ROUTES = [
    Route("GET", "/volumes", reads.list_volumes, (*PAGED, "label_selector", "name", "status")),
    Route("GET", "/volumes/{id}", reads.get_volume),
    Route("GET", "/volumes/{id}/actions", reads.list_volume_actions, (*PAGED, "status")),
    Route("GET", "/volumes/actions/{id}", reads.get_action),
    Route("GET", "/actions/{id}", reads.get_action),
    Route("GET", "/actions", reads.get_actions, ("id",)),
    Route("GET", "/servers", reads.list_servers, (*PAGED, "label_selector", "name", "status")),
    Route("GET", "/servers/{id}", reads.get_server),
    Route("GET", "/locations", reads.list_locations, (*PAGED, "name")),
    Route(
        "POST",
        "/volumes",
        volumes.create_volume,
        fields={"name": str, "size": int, "location": str, "labels": dict, "automount": bool},
    ),
    Route("PUT", "/volumes/{id}", volumes.update_volume, fields={"name": str, "labels": dict}),
    Route("DELETE", "/volumes/{id}", volumes.delete_volume),
    Route(
        "POST",
        "/volumes/{id}/actions/attach",
        volumes.attach_volume,
        fields={"server": int, "automount": bool},
    ),
    Route("POST", "/volumes/{id}/actions/detach", volumes.detach_volume),
    Route("POST", "/volumes/{id}/actions/resize", volumes.resize_volume, fields={"size": int}),
]


class Allowance:
    """The project's rate limit. One call comes back each second."""

    def __init__(self, left: float = CALLS_AN_HOUR) -> None:
        self._left, self._updated = left, time.monotonic()

    def take(self) -> bool:
        now = time.monotonic()
        self._left, self._updated = min(CALLS_AN_HOUR, self._left + now - self._updated), now
        if self._left < 1:
            return False
        self._left -= 1
        return True

    def headers(self, now: float) -> dict[str, str]:
        return {
            "RateLimit-Limit": str(CALLS_AN_HOUR),
            "RateLimit-Remaining": str(int(self._left)),
            "RateLimit-Reset": str(math.ceil(now + CALLS_AN_HOUR - self._left)),
        }


def handle(cloud: Cloud, request: Request) -> Reply:
    url = urlsplit(request.target)
    shape = re.sub(r"/[0-9]+(?=/|$)", "/{id}", url.path)
    route = next(
        (each for each in ROUTES if (each.method, f"/v1{each.path}") == (request.method, shape)), None
    )
    scheme, _, secret = request.headers.get("Authorization", "").partition(" ")
    token = cloud.tokens.get(secret) if scheme == "Bearer" else None
    call = Call(
        "hcloud",
        route.handler.__name__ if route else "unknown",
        request,
        token.instance if token else None,
        ids=re.findall(r"/([0-9]+)", url.path),
        query=parse_qs(url.query, keep_blank_values=True),
    )

    def answer() -> Reply:
        if not route:
            raise Breach("there is no such route")
        admit(cloud, call, token)
        read_input(call, route)
        body = route.handler(cloud, call)
        return send(cloud, call, 204 if body is None else 201 if request.method == "POST" else 200, body)

    return cloud.serve(call, answer)


def admit(cloud: Cloud, call: Call, token: Token | None) -> None:
    if not cloud.allowance.take():
        raise ApiError("rate_limit_exceeded", f"limit of {CALLS_AN_HOUR} requests per hour reached")
    if not token:
        raise ApiError("unauthorized", "unable to authenticate")
    if token.read_only and call.request.method != "GET":
        raise ApiError("token_readonly", "not allowed because token is readonly")


def read_input(call: Call, route: Route) -> None:
    for name, values in call.query.items():
        if name not in route.parameters or (len(values) > 1 and name not in REPEATABLE):
            raise Breach(f"the parameter {name} is unknown or repeated")
    if not call.request.body:
        return
    if call.request.headers.get_content_type() != "application/json":
        raise Breach("the body is not declared as JSON")
    try:
        call.body = json.loads(call.request.body)
    except ValueError as error:
        raise Breach("the body is not JSON") from error
    if not isinstance(call.body, dict):
        raise Breach("the body is not an object")
    for name, value in call.body.items():
        if name not in route.fields:
            raise Breach(f"the field {name} is unknown")
        if type(value) is not route.fields[name]:
            raise InvalidInput(name, "has the wrong type")
    if call.body.get("automount"):
        raise Breach("automount would mount the volume behind the client's back")


def send(cloud: Cloud, call: Call, status: int, body: Json | None) -> Reply:
    text = "" if body is None else json.dumps(body)
    call.answer = (status, json.loads(text or "null"))
    headers = {"Content-Type": "application/json", "X-Correlation-Id": f"{len(cloud.log):016x}"}
    return Reply(status, text.encode(), headers | cloud.allowance.headers(cloud.now()))


def refuse(cloud: Cloud, call: Call, error: ApiError) -> Reply:
    return send(cloud, call, *errors.show(error))

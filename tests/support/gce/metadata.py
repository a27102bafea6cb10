"""One instance's metadata server. It shows no labels."""

from __future__ import annotations

import json
import re
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl, urlsplit

from support.clouds import ApiError
from support.gce.errors import Document
from support.gce.model import PROJECT, PROJECT_NUMBER, SCOPE_PREFIX, Call, Instance
from support.server import Reply, Request

if TYPE_CHECKING:
    from support.gce.cloud import Cloud

BASE = "/computeMetadata/v1/"
HEADERS = {"Metadata-Flavor": "Google", "Server": "Metadata Server for VM"}
# The server hands out one token until it has only this many seconds left.
RENEWAL = 300


def handle(cloud: Cloud, instance: Instance, request: Request) -> Reply:
    url = urlsplit(request.target)
    call = Call("metadata", url.path, request, instance, params=dict(parse_qsl(url.query)))
    return cloud.serve(call, lambda: _answer(cloud, instance, call))


def _answer(cloud: Cloud, instance: Instance, call: Call) -> Reply:
    headers = call.request.headers
    if call.action == "/":
        return _text("computeMetadata/\n")
    if headers.get("Metadata-Flavor") != "Google" or "X-Forwarded-For" in headers:
        raise ApiError("forbidden", "Missing Metadata-Flavor:Google header, or the request was forwarded.")
    if call.request.method != "GET":
        raise ApiError("methodNotAllowed", "The method is not allowed.", 405)
    path = call.action.removeprefix(BASE)
    account = instance.account
    if account and path in [f"instance/service-accounts/{name}/token" for name in ("default", account.email)]:
        return _json(_token(cloud, instance))

    value: Any = _tree(instance)
    for name in path.removesuffix("/").split("/") if path else []:
        if not isinstance(value, dict) or name not in value:
            raise ApiError("notFound", f"The requested URL {call.action} was not found on this server.")
        value = value[name]
    if call.params.get("recursive") == "true" or call.params.get("alt") == "json":
        return _json(_as_json(value))
    if isinstance(value, dict):
        value = [name + "/" * isinstance(inner, dict) for name, inner in value.items()]
    return _text("".join(f"{line}\n" for line in value) if isinstance(value, list) else str(value))


def _tree(instance: Instance) -> Document:
    accounts = {}
    if account := instance.account:
        about = {"email": account.email, "scopes": [SCOPE_PREFIX + scope for scope in instance.scopes]}
        accounts = {"default": about, account.email: about}
    disks = {
        str(index): {"device-name": each.device, "index": index, "mode": each.mode, "type": "PERSISTENT"}
        for index, each in enumerate(each for each in instance.attachments if each.is_shown)
    }
    own = {
        "id": int(instance.number),
        "name": instance.name,
        "hostname": f"{instance.name}.{instance.zone}.c.{PROJECT}.internal",
        "zone": f"projects/{PROJECT_NUMBER}/zones/{instance.zone}",
        "machine-type": f"projects/{PROJECT_NUMBER}/machineTypes/{instance.machine_type}",
        "attributes": {},
        "disks": disks,
        "network-interfaces": {"0": {"ip": instance.private_ip}},
        "service-accounts": accounts,
    }
    return {"instance": own, "project": {"project-id": PROJECT, "numeric-project-id": int(PROJECT_NUMBER)}}


def _as_json(value: Any) -> Any:
    """In JSON, `project-id` is `projectId`, and a directory of numbers is a list."""
    if not isinstance(value, dict):
        return value
    if "0" in value:
        return [_as_json(inner) for inner in value.values()]
    return {
        name if "@" in name else re.sub("-(.)", lambda found: found[1].upper(), name): _as_json(inner)
        for name, inner in value.items()
    }


def _token(cloud: Cloud, instance: Instance) -> Document:
    assert instance.account
    fresh = (
        each
        for each in cloud.tokens.values()
        if (each.instance, each.account, each.scopes) == (instance, instance.account, instance.scopes)
        and each.expires > cloud.now() + RENEWAL
    )
    token = next(fresh, None) or cloud.issue_token(instance.account, instance.scopes, instance)
    return {
        "access_token": token.text,
        "expires_in": int(token.expires - cloud.now()),
        "token_type": "Bearer",
    }


def _text(text: str) -> Reply:
    return Reply(200, text.encode(), {**HEADERS, "Content-Type": "application/text"})


def _json(value: Any) -> Reply:
    return Reply(200, json.dumps(value).encode(), {**HEADERS, "Content-Type": "application/json"})

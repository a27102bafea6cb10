"""The front of the API: it routes a request, judges it, and checks the reply."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar
from urllib.parse import parse_qsl, urlsplit

from support.clouds import ApiError
from support.gce import discovery, masks, show
from support.gce.errors import Breach, Document, invalid, not_found
from support.gce.model import PROJECT, PROJECT_NUMBER, SCOPE_PREFIX, Call, Operation, Resource
from support.server import Reply, Request

if TYPE_CHECKING:
    from support.gce.cloud import Cloud

Handler = Callable[["Cloud", Call], Document]
R = TypeVar("R", bound=Resource | Operation)

# By the method's name: its handler, and the permission that every call of it needs.
HANDLERS: dict[str, tuple[Handler, str]] = {}
UUID = re.compile(r"(?!0{8}(-0{4}){3}-0{12})[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
# The parameters that any method has and that mean nothing here. A token in a URL would reach logs.
UNSERVED = {"access_token", "oauth_token", "key", "callback", "uploadType", "upload_protocol"}


def method(names: str, needs: str) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        HANDLERS.update(dict.fromkeys(names.split(), (handler, f"compute.{needs}")))
        return handler

    return register


def json_reply(status: int, document: Document) -> Reply:
    headers = {"Content-Type": "application/json; charset=UTF-8", "Server": "ESF"}
    return Reply(status, json.dumps(document).encode(), headers, chunked=True)


def handle(cloud: Cloud, request: Request) -> Reply:
    url = urlsplit(request.target)
    query = parse_qsl(url.query, keep_blank_values=True)
    found, in_path = discovery.route(request.method, url.path) or (None, {})
    call = Call("compute", found.name if found else "unknown", request, params=in_path | dict(query))
    call.token = cloud.tokens.get(request.headers.get("Authorization", "").removeprefix("Bearer "))
    call.instance = call.token.instance if call.token else None
    with suppress(ValueError):
        call.body = json.loads(request.body)

    def answer() -> Reply:
        try:
            if not found or found.name not in HANDLERS or UNSERVED & call.params.keys():
                raise Breach("the stand-in does not serve this")
            _admit(cloud, call, found)
            discovery.check_parameters(found, in_path, query)
            _check_body(call, found)
            return json_reply(200, _perform(cloud, call, found))
        except Breach as breach:
            cloud.breaches.append(f"{request.method} {request.target}: {breach}")
            raise ApiError("badRequest", str(breach)) from None

    return cloud.serve(call, answer)


def _admit(cloud: Cloud, call: Call, found: discovery.Method) -> None:
    is_bearer = call.request.headers.get("Authorization", "").startswith("Bearer ")
    if not is_bearer or not call.token or call.token.expires <= cloud.now():
        raise ApiError("authError", "Request had invalid authentication credentials.")
    if not any(SCOPE_PREFIX + scope in found.scopes for scope in call.token.scopes):
        raise ApiError("insufficientPermissions", "Request had insufficient authentication scopes.")
    if not cloud.is_within_rate(call):
        raise ApiError("rateLimitExceeded", "Quota exceeded for a limit of requests per minute.")


def _check_body(call: Call, found: discovery.Method) -> None:
    request = call.request
    if request.method == "POST" and "Content-Length" not in request.headers:
        raise Breach("Google answers a POST that has no Content-Length with 411")
    if request.body and request.headers.get_content_type() != "application/json":
        raise Breach("the body is not declared as JSON")
    try:
        discovery.check_request(found, json.loads(request.body) if request.body else None)
    except ValueError:
        raise Breach("the body is not JSON") from None


def _perform(cloud: Cloud, call: Call, found: discovery.Method) -> Document:
    shape = found.response or {}
    mask = masks.parse(call.params["fields"], shape) if "fields" in call.params else {}
    handler, permission = HANDLERS[call.action]
    _check_place(cloud, call)
    require(call, permission, f"projects/{PROJECT}")
    earlier = _earlier_operation(cloud, call)
    document = show.operation(cloud, earlier) if earlier else handler(cloud, call)
    discovery.check_reply(found, document)
    cut: Document = masks.apply(mask, document)
    return cut


def _check_place(cloud: Cloud, call: Call) -> None:
    if call.params["project"] not in (PROJECT, PROJECT_NUMBER):
        raise not_found(f"projects/{call.params['project']}")
    kind, _, name = call.scope.partition("s/")
    if name and call.scope not in cloud.scopes:
        raise invalid(kind, name, f"Unknown {kind}.")
    if name in cloud.unreachable and not call.action.startswith("zones."):
        raise ApiError("backendError", "The service is currently unavailable.")


def _earlier_operation(cloud: Cloud, call: Call) -> Operation | None:
    """A repeated `requestId` gets the first call's operation, even if that has failed."""
    request_id = call.params.get("requestId")
    if request_id is None:
        return None
    if not UUID.fullmatch(request_id):
        raise Breach(f"the requestId {request_id!r} is no UUID, or is zero")
    call.operation = next((each for each in cloud.operations if each.request_id == request_id), None)
    return call.operation


# For the handlers


def require(call: Call, permission: str, path: str) -> None:
    assert call.token
    if not call.token.account.uses(permission):
        raise ApiError("forbidden", f"Required '{permission}' permission for '{path}'")


def find(resources: Iterable[R], scope: str, collection: str, name_or_number: str) -> R:
    for each in resources:
        if each.scope == scope and name_or_number in (each.name, each.number):
            return each
    raise not_found(f"projects/{PROJECT}/{scope}/{collection}/{name_or_number}")


def split_link(cloud: Cloud, field: str, url: str, collection: str) -> tuple[str, str]:
    """The scope and the name in a full or partial URL."""
    bases = rf"https://(?:www|compute)\.googleapis\.com/compute/v1/|{re.escape(cloud.link_base)}"
    project = rf"(?:(?:{bases})?projects/(?:{PROJECT}|{PROJECT_NUMBER})/)?"
    found = re.fullmatch(rf"{project}(global|(?:zones|regions)/[-a-z0-9]+)/{collection}/([-a-z0-9]+)", url)
    if not found:
        raise invalid(f"resource.{field}", url, "The URL is malformed.")
    return found[1], found[2]


def follow(cloud: Cloud, call: Call, field: str, resources: Iterable[R], collection: str) -> R:
    """The resource that a field of the request names."""
    scope, name = split_link(cloud, field, call.body.get(field, ""), collection)
    if name.isdecimal() and not cloud.takes_numbers_in_links:
        raise invalid(f"resource.{field}", call.body[field], "The URL is malformed.")
    return find(resources, scope, collection, name)


def only_fields(call: Call, served: str) -> None:
    """A field that the stand-in would ignore must not pass for one that it has honoured."""
    if others := call.body.keys() - set(served.split()):
        raise Breach(f"the stand-in does not serve {sorted(others)}")

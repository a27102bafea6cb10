"""Calls, errors and replies as they travel: the query, EC2 and JSON protocols."""

from __future__ import annotations

import json
import re
import time
import uuid
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl, urlsplit
from xml.sax.saxutils import escape

from support import clouds
from support.aws.model import Credentials, Instance, Resources
from support.clouds import ApiError as ApiError
from support.server import Reply, Request

if TYPE_CHECKING:
    from support.aws.cloud import Cloud

Document = dict[str, Any]
Handler = Callable[["Cloud", "Call"], Document]

SERVICES = {
    "2016-11-15": "ec2",
    "2011-06-15": "sts",
    "2011-01-01": "autoscaling",
    "2015-12-01": "elasticloadbalancing",
}
NAMESPACES = {
    "elasticloadbalancing": "http://elasticloadbalancing.amazonaws.com/doc/2015-12-01/",
    "route53": "https://route53.amazonaws.com/doc/2013-04-01/",
    "ec2": "http://ec2.amazonaws.com/doc/2016-11-15/",
    "sts": "https://sts.amazonaws.com/doc/2011-06-15/",
    "autoscaling": "http://autoscaling.amazonaws.com/doc/2011-01-01/",
}
STATUSES = {
    "AuthFailure": 401,
    "UnauthorizedOperation": 403,
    "AccessDenied": 403,
    "ExpiredToken": 403,
    "InvalidClientTokenId": 403,
    "SignatureDoesNotMatch": 403,
    "DryRunOperation": 412,
    "InternalError": 500,
    "ResourceContention": 500,
    "RequestLimitExceeded": 503,
    "Unavailable": 503,
}

# "service:Action" to its handler and the parameters that it takes.
ACTIONS: dict[str, tuple[Handler, set[str]]] = {}


def action(name: str, takes: str = "") -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        ACTIONS[name] = handler, {"Action", "Version", *takes.split()}
        return handler

    return register


class Members(list[Any]):
    """A list whose members have a name of their own."""

    def __init__(self, name: str, members: Iterable[Any]) -> None:
        super().__init__(members)
        self.name = name


class Params(dict[str, str]):
    """A call's flat parameters, such as `Filter.1.Value.2`."""

    def required(self, name: str) -> str:
        if not self.get(name):
            raise ApiError("MissingParameter", f"The request must contain the parameter {name}")
        return self[name]

    def number(self, name: str) -> int | None:
        if name in self and not re.fullmatch(r"-?\d{1,10}", self[name]):
            raise ApiError("InvalidParameterValue", f"Invalid value '{self[name]}' for {name}")
        return int(self[name]) if name in self else None

    def flag(self, name: str) -> bool:
        if self.get(name, "false") not in ("true", "false"):
            raise ApiError("InvalidParameterValue", f"Invalid value '{self[name]}' for {name}")
        return self.get(name) == "true"

    def structures(self, name: str) -> list[Params]:
        """The members `name.1`, `name.2` and so on. A plain member's value has the key ""."""
        members: dict[int, Params] = {}
        for key, value in self.items():
            if found := re.fullmatch(rf"{re.escape(name)}\.([1-9]\d*)(?:\.(.+))?", key):
                members.setdefault(int(found[1]), Params())[found[2] or ""] = value
            elif key == name or key.startswith(name + "."):
                raise ApiError("UnknownParameter", f"The parameter {key} is not recognized")
        return [members[index] for index in sorted(members)]

    def strings(self, name: str) -> list[str]:
        return [member.get("", "") for member in self.structures(name)]


@dataclass(repr=False)
class Call(clouds.Call):
    """Its metadata service is "imds"."""

    instance: Instance | None = None
    params: Params = field(default_factory=Params)
    credentials: Credentials | None = None
    # The region that it was signed for.
    region: str = ""
    # What a stale read sees instead of the present.
    view: Resources | None = None
    request_id: str = field(default_factory=lambda: str(uuid.uuid4()))

    def __repr__(self) -> str:
        params = {key: value for key, value in self.params.items() if key not in ("Action", "Version")}
        return f"{self.name} {params or ''} -> {self.error or 'ok'}"

    @property
    def is_trial(self) -> bool:
        """A dry run, or the completion of a made-up hook, which stands in for one."""
        hook = self.params.get("LifecycleHookName", "")
        return self.params.get("DryRun") == "true" or hook.startswith("volinit-check-")

    @property
    def is_change(self) -> bool:
        return not self.is_trial and not self.action.startswith(("Describe", "Get", "List", "Assume"))


def parse(request: Request) -> Call:
    if target := request.headers.get("X-Amz-Target"):
        return Call(
            "kms", target.removeprefix("TrentService."), request, params=Params(json.loads(request.body))
        )
    url = urlsplit(request.target)
    if rest := re.fullmatch(r"/2013-04-01/hostedzone/(\w+)/rrset/?", url.path):
        verb = {"GET": "List", "POST": "Change"}[request.method]
        return Call(
            "route53", f"{verb}ResourceRecordSets", request, params=Params(parse_qsl(url.query), Zone=rest[1])
        )
    is_form = request.headers.get_content_type() == "application/x-www-form-urlencoded"
    query = request.body.decode() if is_form else urlsplit(request.target).query
    params = Params(parse_qsl(query, keep_blank_values=True))
    return Call(
        SERVICES.get(params.get("Version", ""), "unknown"), params.get("Action", ""), request, params=params
    )


def success(call: Call, result: Document) -> Reply:
    if call.service == "kms":
        return _json(call, 200, result)
    if call.service == "ec2":
        content = {"requestId": call.request_id, **result}
    elif call.service == "route53":
        content = result
    else:
        content = {f"{call.action}Result": result, "ResponseMetadata": {"RequestId": call.request_id}}
    inner = _xml(content, "item" if call.service == "ec2" else "member")
    root = f"{call.action}Response"
    return _reply(call, 200, f'<{root} xmlns="{NAMESPACES[call.service]}">{inner}</{root}>')


def failure(call: Call, error: ApiError) -> Reply:
    call.error = error.code
    status = error.status or STATUSES.get(error.code, 400)
    details = {"Code": error.code, "Message": error.message}
    if call.service in ("imds", "container"):
        return Reply(status, error.message.encode())
    if call.service == "kms":
        return _json(call, status, {"__type": error.code, "message": error.message})
    if error.code == "InvalidChangeBatch":
        body = _xml({error.code: {"Messages": {"Message": error.message}, "RequestId": call.request_id}})
    elif call.service == "ec2":
        body = _xml({"Response": {"Errors": {"Error": details}, "RequestID": call.request_id}})
    else:
        body = _xml({"ErrorResponse": {"Error": {"Type": "Sender", **details}, "RequestId": call.request_id}})
    return _reply(call, status, body)


def timestamp(seconds: float, *, millis: bool = True) -> str:
    fraction = f".{int(seconds % 1 * 1000):03}" if millis else ""
    return time.strftime(f"%Y-%m-%dT%H:%M:%S{fraction}Z", time.gmtime(seconds))


def _xml(value: Any, member: str = "item") -> str:
    if isinstance(value, dict):
        return "".join(f"<{key}>{_xml(v, member)}</{key}>" for key, v in value.items() if v is not None)
    if isinstance(value, list):
        name = getattr(value, "name", member)
        return "".join(f"\n<{name}>{_xml(each, member)}</{name}>" for each in value)
    if isinstance(value, bool):
        return str(value).lower()
    return escape(str(value), {'"': "&quot;", "\r": "&#xD;"})


def _reply(call: Call, status: int, xml: str) -> Reply:
    headers = {"Content-Type": "text/xml;charset=UTF-8", "x-amzn-RequestId": call.request_id}
    body = f'<?xml version="1.0" encoding="UTF-8"?>\n{xml}'.encode()
    return Reply(status, body, headers, chunked=status != 200 or len(body) > 2048)


def _json(call: Call, status: int, document: Document) -> Reply:
    headers = {"Content-Type": "application/x-amz-json-1.1", "x-amzn-RequestId": call.request_id}
    return Reply(status, json.dumps(document).encode(), headers)

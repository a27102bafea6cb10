"""Google's own description of the API, which its Python SDK carries. It judges requests and replies."""

import base64
import importlib.util
import json
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from support.gce.errors import Breach, Document, invalid

BASE = "/compute/v1/"
RESOURCES = (
    "disks regionDisks instances snapshots zones regions zoneOperations regionOperations globalOperations"
)
RANGES = {
    "int32": range(-(1 << 31), 1 << 31),
    "uint32": range(1 << 32),
    "int64": range(-(1 << 63), 1 << 63),
    "uint64": range(1 << 64),
}


@dataclass(frozen=True)
class Method:
    # Such as "disks.get".
    name: str
    verb: str
    path: re.Pattern[str]
    parameters: Document
    request: Document | None
    response: Document | None
    scopes: list[str]


@cache
def _document() -> Document:
    """Read once in a process, and without importing the SDK, which is slow."""
    sdk = importlib.util.find_spec("googleapiclient")
    assert sdk and sdk.origin, "google-api-python-client is missing"
    whole = json.loads((Path(sdk.origin).parent / "discovery_cache/documents/compute.v1.json").read_bytes())
    return {**whole, "resources": {name: whole["resources"][name] for name in RESOURCES.split()}}


@cache
def methods() -> dict[str, Method]:
    found = {}
    for resource in _document()["resources"].values():
        for each in resource["methods"].values():
            name = each["id"].removeprefix("compute.")
            path = re.compile(BASE + re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", each["path"]))
            parameters = _document()["parameters"] | each["parameters"]
            # The document recommends this parameter in its prose, and has dropped it from its lists.
            if "`returnPartialSuccess`" in each["description"]:
                parameters["returnPartialSuccess"] = {"location": "query", "type": "boolean"}
            shapes = each.get("request"), each.get("response")
            found[name] = Method(name, each["httpMethod"], path, parameters, *shapes, each["scopes"])
    return found


def route(verb: str, path: str) -> tuple[Method, dict[str, str]] | None:
    """The method that a request is for, and the parameters in its path."""
    for method in methods().values():
        if method.verb == verb and (found := method.path.fullmatch(path)):
            return method, {name: unquote(value) for name, value in found.groupdict().items()}
    return None


def resolved(shape: Document) -> Document:
    return _document()["schemas"][shape["$ref"]] if "$ref" in shape else shape


def member(shape: Document, name: str) -> Document | None:
    """The shape of a field of an object, of a map, or of the items of a list of either."""
    shape = resolved(shape)
    if "items" in shape:
        return member(shape["items"], name)
    found: Document | None = shape.get("properties", {}).get(name, shape.get("additionalProperties"))
    return found


def check_parameters(method: Method, in_path: dict[str, str], query: list[tuple[str, str]]) -> None:
    names = [name for name, _ in query]
    for name in names:
        if method.parameters.get(name, {}).get("location") != "query" or names.count(name) > 1:
            raise Breach(f"{method.name} does not take the parameter {name}, or not twice")
    given = in_path | dict(query)
    for name, shape in method.parameters.items():
        if name in given:
            _check_parameter(name, given[name], shape)
        elif shape.get("required"):
            raise Breach(f"{method.name} needs the parameter {name}")


def _check_parameter(name: str, text: str, shape: Document) -> None:
    if shape["type"] == "string":
        _check_string(text, shape, name)
    elif not re.fullmatch({"boolean": "true|false", "integer": r"\d+"}[shape["type"]], text):
        raise Breach(f"the parameter {name} is no {shape['type']}: {text!r}")


def check_request(method: Method, body: Any) -> None:
    if method.request:
        _check(body, method.request, "resource", method)
    elif body not in (None, {}):
        raise Breach(f"{method.name} takes no body")


def check_reply(method: Method, body: Document) -> None:
    _check(body, method.response or {"type": "object"}, f"the reply to {method.name}", None)


def _check(value: Any, shape: Document, where: str, sent_to: Method | None) -> None:
    shape = resolved(shape)
    kinds = {"object": dict, "array": list, "string": str, "boolean": bool, "integer": int}
    if type(value) is not kinds[shape["type"]]:
        raise Breach(f"{where} is no {shape['type']}: {value!r}")
    if isinstance(value, str):
        _check_string(value, shape, where)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            _check(item, shape["items"], f"{where}[{index}]", sent_to)
    elif isinstance(value, dict):
        _check_object(value, shape, where, sent_to)


def _check_object(value: Document, shape: Document, where: str, sent_to: Method | None) -> None:
    for name, inner in value.items():
        field = member(shape, name)
        if field is None or (sent_to and field.get("readOnly")):
            raise Breach(f"{where}.{name} is no field, or is only for output")
        _check(inner, field, f"{where}.{name}", sent_to)
    if sent_to:
        for name, field in shape.get("properties", {}).items():
            if name not in value and f"compute.{sent_to.name}" in field.get("annotations", {}).get(
                "required", []
            ):
                raise Breach(f"{sent_to.name} needs {where}.{name}")


def _check_string(text: str, shape: Document, where: str) -> None:
    if "pattern" in shape and not re.fullmatch(shape["pattern"], text):
        # A person's text can lead here, so this is an ordinary refusal.
        raise invalid(where, text, f"Must be a match of regex '{shape['pattern']}'")
    if text not in shape.get("enum", [text]):
        raise Breach(f"{where} cannot be {text!r}")
    form = shape.get("format")
    if form in RANGES and not (re.fullmatch(r"-?\d+", text) and int(text) in RANGES[form]):
        raise Breach(f"{where} is no {form}: {text!r}")
    if form == "byte":
        try:
            base64.b64decode(text, altchars="-_", validate=True)
        except ValueError:
            raise Breach(f"{where} is not base64: {text!r}") from None

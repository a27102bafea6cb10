"""The `fields` parameter, which cuts a reply down: `items/*/disks(id,name),nextPageToken`."""

import re
from typing import Any

from support.gce import discovery
from support.gce.errors import Breach, Document

# The chosen fields, each with what is chosen within it. An empty mask chooses everything.
Mask = dict[str, "Mask"]


def parse(text: str, shape: Document) -> Mask:
    tokens = re.findall(r"\w+|\S", text)[::-1]
    mask: Mask = {}
    _read_list(tokens, mask, shape)
    if tokens:
        raise Breach(f"invalid field selection {text}")
    return mask


def _read_list(tokens: list[str], mask: Mask, shape: Document) -> None:
    _read_path(tokens, mask, shape)
    while _take(tokens, ","):
        _read_path(tokens, mask, shape)


def _read_path(tokens: list[str], mask: Mask, shape: Document) -> None:
    name = tokens.pop() if tokens else ""
    field = discovery.member(shape, name) or (shape if name == "*" else None)
    if field is None or not re.fullmatch(r"\w+|\*", name):
        raise Breach(f"invalid field selection {name!r}")
    within = mask.setdefault(name, {})
    if _take(tokens, "/"):
        _read_path(tokens, within, field)
    elif _take(tokens, "("):
        _read_list(tokens, within, field)
        if not _take(tokens, ")"):
            raise Breach("a field selection lacks its closing parenthesis")


def _take(tokens: list[str], expected: str) -> bool:
    return tokens[-1:] == [expected] and bool(tokens.pop())


def apply(mask: Mask, value: Any) -> Any:
    """An object in which nothing was chosen is left out, as Google leaves it out."""
    if not mask:
        return value
    if isinstance(value, list):
        return [apply(mask, item) for item in value]
    chosen = {
        name: apply(mask.get(name, mask.get("*", {})), inner)
        for name, inner in value.items()
        if name in mask or "*" in mask
    }
    return {name: inner for name, inner in chosen.items() if inner != {}}

"""The calls that a read-only token may make."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from support.hetzner import labels
from support.hetzner.errors import InvalidInput
from support.hetzner.model import LOCATIONS, Call, Instance, Json, show_location

if TYPE_CHECKING:
    from support.hetzner.cloud import Cloud

USUAL_PAGE, LARGEST_PAGE = 25, 50


def list_volumes(cloud: Cloud, call: Call) -> Json:
    shown = _with_status(
        call, _with_labels(call, [each.show() for each in cloud.volumes]), ("available", "creating")
    )
    return _page(cloud, call, "volumes", _with_name(call, shown), ("id", "name", "created"))


def get_volume(cloud: Cloud, call: Call) -> Json:
    return {"volume": cloud.find_volume(call.ids[0]).show()}


def list_volume_actions(cloud: Cloud, call: Call) -> Json:
    volume = cloud.find_volume(call.ids[0])
    own = [action.show() for action in cloud.history if volume in action.resources]
    shown = _with_status(call, own, ("running", "success", "error"))
    return _page(cloud, call, "actions", shown, ("id", "command", "status", "started"))


def get_action(cloud: Cloud, call: Call) -> Json:
    return {"action": cloud.find_action(call.ids[0]).show()}


def get_actions(cloud: Cloud, call: Call) -> Json:
    if "id" not in call.query:
        raise InvalidInput("id", "is required")
    return {"actions": [action.show() for action in cloud.history if action.id in call.query["id"]]}


def list_servers(cloud: Cloud, call: Call) -> Json:
    shown = _with_labels(call, [_show_server(cloud, each) for each in cloud.instances])
    shown = _with_status(call, shown, ("running", "off"))
    return _page(cloud, call, "servers", _with_name(call, shown), ("id", "name", "created"))


def get_server(cloud: Cloud, call: Call) -> Json:
    return {"server": _show_server(cloud, cloud.find_server(call.ids[0]))}


def list_locations(cloud: Cloud, call: Call) -> Json:
    return _page(cloud, call, "locations", _with_name(call, map(show_location, LOCATIONS)), ("id", "name"))


def _show_server(cloud: Cloud, server: Instance) -> Json:
    return server.show(
        [volume for volume in cloud.volumes if volume.server is server], cloud.is_locked(server)
    )


def _with_labels(call: Call, items: list[Json]) -> list[Json]:
    if "label_selector" not in call.query:
        return items
    try:
        selects = labels.selector(call.query["label_selector"][0])
    except ValueError as error:
        raise InvalidInput("label_selector", "is malformed") from error
    return [item for item in items if selects(item["labels"])]


def _with_name(call: Call, items: Iterable[Json]) -> list[Json]:
    return [item for item in items if item["name"] in call.query.get("name", [item["name"]])]


def _with_status(call: Call, items: list[Json], known: tuple[str, ...]) -> list[Json]:
    wanted = call.query.get("status", known)
    if not set(wanted) <= set(known):
        raise InvalidInput("status", "is not a valid choice")
    return [item for item in items if item["status"] in wanted]


def _number(call: Call, name: str, default: int) -> int:
    [text] = call.query.get(name, [str(default)])
    if not text.isdecimal() or int(text) < 1:
        raise InvalidInput(name, "must be a positive number")
    return int(text)


def _page(cloud: Cloud, call: Call, name: str, items: list[Json], sortable: tuple[str, ...]) -> Json:
    """Pages go by position, so an item that is removed meanwhile shifts those behind it."""
    for order in reversed(call.query.get("sort", [])):
        key, _, direction = order.partition(":")
        if key not in sortable or direction not in ("", "asc", "desc"):
            raise InvalidInput("sort", "is not a valid choice")
        items.sort(key=lambda item: item[key], reverse=direction == "desc")
    page = _number(call, "page", 1)
    size = min(_number(call, "per_page", USUAL_PAGE), cloud.page_size or LARGEST_PAGE, LARGEST_PAGE)
    last = max(1, -(-len(items) // size))
    pagination = {
        "page": page,
        "per_page": size,
        "previous_page": page - 1 or None,
        "next_page": page + 1 if page < last else None,
        "last_page": last,
        "total_entries": len(items),
    }
    return {name: items[(page - 1) * size : page * size], "meta": {"pagination": pagination}}

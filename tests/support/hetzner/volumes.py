"""The calls that change a volume."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

from support.clouds import ApiError, Tags
from support.hetzner import labels
from support.hetzner.errors import InvalidInput
from support.hetzner.model import LOCATIONS, Call, Instance, Json, Volume

if TYPE_CHECKING:
    from support.hetzner.cloud import Cloud

SMALLEST, LARGEST = 10, 10240
MOST_ON_A_SERVER = 16
NAME = r"[A-Za-z0-9]([A-Za-z0-9_.-]{0,62}[A-Za-z0-9])?"


def create_volume(cloud: Cloud, call: Call) -> Json:
    size, tags, place = _size(call), _labels(call), _required(call, "location")
    zone = next((name for name, (id, *_) in LOCATIONS.items() if place in (name, str(id))), None)
    if not zone:
        raise InvalidInput("location", "does not exist")
    volume = cloud.add_volume(tags, zone=zone, size=size, name=_free_name(cloud, call), status="creating")
    action = cloud.begin("create_volume", volume)

    def end() -> None:
        with cloud.lock:
            volume.status = "available"
            if call.late_error:
                cloud.remove_volume(volume)
            cloud.finish(action, call.late_error)

    cloud.later(cloud.delays.create, end)
    return {"volume": volume.show(), "action": action.show(), "next_actions": []}


def update_volume(cloud: Cloud, call: Call) -> Json:
    volume = cloud.find_volume(call.ids[0])
    tags = _labels(call) if "labels" in call.body else volume.tags
    if call.body.get("name", volume.name) != volume.name:
        volume.name = _free_name(cloud, call)
    volume.tags = tags
    return {"volume": volume.show()}


def delete_volume(cloud: Cloud, call: Call) -> None:
    volume = cloud.find_volume(call.ids[0])
    _require_idle(cloud, volume)
    if volume.protected:
        raise ApiError("protected", "volume deletion is protected")
    if volume.server:
        raise ApiError("service_error", "volume is attached to a server")
    cloud.remove_volume(volume)


def attach_volume(cloud: Cloud, call: Call) -> Json:
    volume, server = cloud.find_volume(call.ids[0]), cloud.find_server(str(_required(call, "server")))
    if volume.server:
        raise ApiError("volume_already_attached", "volume is already attached to a server")
    _require_idle(cloud, volume, server)
    if volume.zone != server.zone:
        raise InvalidInput("server", "is not in the volume's location")
    if len(cloud.attached_to(server)) >= MOST_ON_A_SERVER:
        raise ApiError("resource_limit_exceeded", "the server has as many volumes as it may")
    action = cloud.begin("attach_volume", volume, server)
    if cloud.shows_changes_early:
        volume.server = server

    def end() -> None:
        with volume.hardware:
            if action.status != "running":
                return
            if call.late_error:
                volume.server = None
            else:
                cloud.attach(volume, server)
            cloud.finish(action, call.late_error)

    cloud.later(cloud.delays.attach, end)
    return {"action": action.show()}


def detach_volume(cloud: Cloud, call: Call) -> Json:
    """It names no server. Whoever has the volume loses it, even while it is mounted."""
    volume = cloud.find_volume(call.ids[0])
    _require_idle(cloud, volume, *volume.holders)
    if not (server := volume.server):
        raise ApiError("service_error", "volume is not attached to a server")
    call.taken_from = server
    action = cloud.begin("detach_volume", volume, server)
    if cloud.shows_changes_early and not call.late_error:
        volume.server = None

    def end() -> None:
        with volume.hardware:
            if action.status != "running":
                return
            if not call.late_error:
                cloud.unplug(volume)
            with cloud.lock:
                volume.server = volume.plugged_into
                cloud.finish(action, call.late_error)

    cloud.later(cloud.delays.detach, end)
    return {"action": action.show()}


def resize_volume(cloud: Cloud, call: Call) -> Json:
    volume, size = cloud.find_volume(call.ids[0]), _size(call)
    if size <= volume.size:
        raise InvalidInput("size", "must be greater than the current size")
    _require_idle(cloud, volume, *volume.holders)
    action = cloud.begin("resize_volume", volume, *volume.holders)

    def end() -> None:
        if not call.late_error:
            cloud.resize(volume, size)
        cloud.finish(action, call.late_error)

    cloud.later(cloud.delays.modify, end)
    return {"action": action.show()}


def _require_idle(cloud: Cloud, *resources: Volume | Instance) -> None:
    for each in resources:
        if cloud.is_locked(each):
            kind = "volume" if isinstance(each, Volume) else "server"
            raise ApiError("locked", f"cannot perform operation because {kind} is locked")


def _required(call: Call, name: str) -> Any:
    if name not in call.body:
        raise InvalidInput(name, "is required")
    return call.body[name]


def _size(call: Call) -> int:
    size: int = _required(call, "size")
    if not SMALLEST <= size <= LARGEST:
        raise InvalidInput("size", f"must be between {SMALLEST} and {LARGEST}")
    return size


def _labels(call: Call) -> Tags:
    tags: Tags = call.body.get("labels", {})
    if not all(isinstance(value, str) and labels.is_valid(key, value) for key, value in tags.items()):
        raise InvalidInput("labels", "is not correctly formatted")
    return dict(tags)


def _free_name(cloud: Cloud, call: Call) -> str:
    name: str = _required(call, "name")
    if not re.fullmatch(NAME, name):
        raise InvalidInput("name", "is not correctly formatted")
    if any(volume.name == name for volume in cloud.volumes):
        raise ApiError("uniqueness_error", "name is already used")
    return name

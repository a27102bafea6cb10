"""What a project holds, and how the API shows it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from support import clouds
from support.server import Server

Json = dict[str, Any]
# Each location's number, its data centre, its city and its country.
LOCATIONS = {
    "fsn1": (1, "fsn1-dc14", "Falkenstein", "DE"),
    "nbg1": (2, "nbg1-dc3", "Nuremberg", "DE"),
    "hel1": (3, "hel1-dc2", "Helsinki", "FI"),
}
NETWORK_ZONE = "eu-central"


def show_time(seconds: float) -> str:
    """Hetzner's documents have both ways to write UTC, so a client meets both."""
    text = datetime.fromtimestamp(int(seconds), UTC).isoformat()
    return text.replace("+00:00", "Z") if int(seconds) % 2 else text


def show_location(name: str) -> Json:
    id, _, city, country = LOCATIONS[name]
    place = {"city": city, "country": country, "latitude": 50.5, "longitude": 12.4}
    return {"id": id, "name": name, "description": f"{city} DC", "network_zone": NETWORK_ZONE, **place}


@dataclass(eq=False, repr=False)
class Token:
    secret: str
    read_only: bool = False
    # Real tokens are the project's. Here each server has its own, so that the log shows who called.
    instance: Instance | None = None


@dataclass(eq=False, repr=False, kw_only=True)
class Instance(clouds.Instance):
    name: str
    created: float
    status: str = "running"
    token: Token = field(init=False)
    metadata: Server = field(init=False)

    def show(self, volumes: Sequence[Volume], locked: bool) -> Json:
        hardware = {"architecture": "x86", "cores": 2, "cpu_type": "shared", "memory": 4, "disk": 40}
        offer = {"deprecated": False, "locations": [], "prices": [], "storage_type": "local"}
        return {
            "id": int(self.id),
            "name": self.name,
            "labels": self.tags,
            "location": show_location(self.zone),
            "volumes": [int(volume.id) for volume in volumes],
            "status": self.status,
            "locked": locked,
            "created": show_time(self.created),
            "server_type": {"id": 114, "name": "cx23", "description": "CX23", **hardware, **offer},
            "primary_disk_size": 40,
            "public_net": {"ipv4": None, "ipv6": None, "floating_ips": [], "firewalls": []},
            "private_net": [],
            "protection": {"delete": False, "rebuild": False},
            "rescue_enabled": False,
            **dict.fromkeys(["backup_window", "image", "iso", "placement_group"]),
            **dict.fromkeys(["included_traffic", "ingoing_traffic", "outgoing_traffic"], 0),
        }


@dataclass(eq=False, repr=False, kw_only=True)
class Volume(clouds.Volume):
    name: str
    created: float
    status: str = "available"
    # The file system that Hetzner was asked to make on it.
    format: str | None = None
    protected: bool = False
    # The holder that the API shows.
    server: Instance | None = None
    # The server that has its device.
    plugged_into: Instance | None = None

    @property
    def holders(self) -> list[Instance]:
        holder = self.server or self.plugged_into
        return [holder] if holder else []

    def show(self) -> Json:
        return {
            "id": int(self.id),
            "name": self.name,
            "labels": self.tags,
            "location": show_location(self.zone),
            "server": int(self.server.id) if self.server else None,
            "size": self.size,
            "status": self.status,
            "format": self.format,
            "created": show_time(self.created),
            "linux_device": f"/dev/disk/by-id/scsi-0HC_Volume_{self.id}",
            "protection": {"delete": self.protected},
        }


@dataclass(eq=False, kw_only=True)
class Action:
    """While it runs, its resources are locked."""

    id: str
    command: str
    resources: list[Volume | Instance]
    started: float
    finished: float | None = None
    error: clouds.ApiError | None = None

    @property
    def status(self) -> str:
        return "running" if self.finished is None else "error" if self.error else "success"

    def show(self) -> Json:
        return {
            "id": int(self.id),
            "command": self.command,
            "status": self.status,
            "progress": 0 if self.finished is None else 100,
            "started": show_time(self.started),
            "finished": None if self.finished is None else show_time(self.finished),
            "resources": [
                {"id": int(each.id), "type": "volume" if isinstance(each, Volume) else "server"}
                for each in self.resources
            ],
            "error": self.error and {"code": self.error.code, "message": self.error.message},
        }


@dataclass(repr=False)
class Call(clouds.Call):
    # The numbers in the path.
    ids: list[str] = field(default_factory=list)
    query: dict[str, list[str]] = field(default_factory=dict)
    body: Json = field(default_factory=dict)
    # The status and the body of the API's answer, which a fault may have replaced.
    answer: tuple[int, Json | None] | None = None
    # Of a detach that was accepted: the server that loses the volume.
    taken_from: Instance | None = None

    @property
    def is_change(self) -> bool:
        """An update that names no field is none."""
        return super().is_change and (self.request.method, self.request.body) != ("PUT", b"{}")


class HetznerNode(clouds.LoopNode):
    dmi = {"sys_vendor": "Hetzner", "bios_vendor": "Hetzner", "product_name": "vServer"}  # noqa: RUF012
    link_prefixes = ("scsi-0HC_Volume_",)

    instance: Instance

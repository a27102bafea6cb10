"""A database's two volumes."""

import re
from collections.abc import Callable
from typing import Any, TypeVar

from support.clouds import AnyCloud
from support.node import Node

N = TypeVar("N", bound=Node)

SET = "volinit:set"
ROLES = ("data", "wal")
CONFIG = "".join(
    f'[volume.{role}]\ntag = ["app=db", "role={role}"]\nmount = "/mnt/{role}"\n' for role in ROLES
)


def add_pair(cloud: AnyCloud, *nodes: Node) -> list[Any]:
    for node in nodes:
        node.write("/etc/volinit.toml", CONFIG)
    return [cloud.add_volume({"app": "db", "role": role, "team": "blue"}) for role in ROLES]


def write_row(node: Node, row: str) -> None:
    for role in ROLES:
        node.write(f"/mnt/{role}/row", row)


def rows(node: Node) -> list[str]:
    return [node.read(f"/mnt/{role}/row") for role in ROLES]


def selectable(cloud: AnyCloud) -> list[Any]:
    return [volume for volume in cloud.volumes if volume.tags.get("app") == "db" and "role" in volume.tags]


def back_up(node: Node, row: str, *flags: str) -> str:
    """Writes the row, and returns the name of a set that has it."""
    write_row(node, row)
    return node.run("snapshot", "create", *flags).ok().stdout.strip()


def spelt(cloud: AnyCloud, own: str) -> str:
    """A key or a value of volinit's own, as that cloud stores it."""
    return own.replace(":", "_") if cloud.name == "gce" else own


def sets(cloud: Any) -> list[str]:
    key = spelt(cloud, SET)
    return list(dict.fromkeys(each.tags[key] for each in cloud.snapshots if key in each.tags))


def members(cloud: Any, name: str) -> list[Any]:
    """In the order of their roles. Where each has a call of its own, the calls race."""
    found = [each for each in cloud.snapshots if each.tags.get(spelt(cloud, SET)) == name]
    return sorted(found, key=lambda each: each.tags.get("role", ""))


def take(node: Node, *flags: str) -> str:
    return node.run("snapshot", "create", *flags).ok().stdout.strip()


def start(launch: Callable[..., N], config: str = CONFIG, **place: str) -> N:
    node = launch(**place)
    node.write("/etc/volinit.toml", config)
    return node


def chosen(node: Node, *flags: str) -> str:
    """What `latest` would restore, or how it refuses."""
    result = node.run("restore", "--from-snapshot", "latest", "--dry-run", *flags)
    found = re.findall(r"restoring (\S+), which", result.stderr)
    return found[-1] if result.code == 0 and found else f"exit {result.code}: {result.stderr}"

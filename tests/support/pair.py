"""A database's two volumes."""

import re
from collections.abc import Callable

from support.aws import Cloud, Ec2Node, Snapshot, Volume
from support.node import Node

SET = "volinit:set"
ROLES = ("data", "wal")
CONFIG = "".join(
    f'[volume.{role}]\ntag = ["app=db", "role={role}"]\nmount = "/mnt/{role}"\n' for role in ROLES
)


def add_pair(aws: Cloud, *nodes: Node) -> list[Volume]:
    for node in nodes:
        node.write("/etc/volinit.toml", CONFIG)
    return [aws.add_volume({"app": "db", "role": role, "team": "blue"}) for role in ROLES]


def write_row(node: Node, row: str) -> None:
    for role in ROLES:
        node.write(f"/mnt/{role}/row", row)


def rows(node: Node) -> list[str]:
    return [node.read(f"/mnt/{role}/row") for role in ROLES]


def selectable(aws: Cloud) -> list[Volume]:
    return [volume for volume in aws.volumes if volume.tags.get("app") == "db" and "role" in volume.tags]


def back_up(node: Ec2Node, row: str, *flags: str) -> str:
    """Writes the row, and returns the name of a set that has it."""
    write_row(node, row)
    return node.run("snapshot", "create", *flags).ok().stdout.strip()


def sets(aws: Cloud) -> list[str]:
    return list(dict.fromkeys(each.tags[SET] for each in aws.snapshots if SET in each.tags))


def members(aws: Cloud, name: str) -> list[Snapshot]:
    return [each for each in aws.snapshots if each.tags.get(SET) == name]


def take(node: Node, *flags: str) -> str:
    return node.run("snapshot", "create", *flags).ok().stdout.strip()


def start(launch: Callable[..., Ec2Node], config: str = CONFIG, **place: str) -> Ec2Node:
    node = launch(**place)
    node.write("/etc/volinit.toml", config)
    return node


def chosen(node: Node, *flags: str) -> str:
    """What `latest` would restore, or how it refuses."""
    result = node.run("restore", "--from-snapshot", "latest", "--dry-run", *flags)
    found = re.findall(r"restoring (\S+), which", result.stderr)
    return found[-1] if result.code == 0 and found else f"exit {result.code}: {result.stderr}"

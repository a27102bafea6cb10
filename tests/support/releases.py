"""What past releases stored: the scene that they stored it in, and how it is kept under tests/releases."""

import json
import lzma
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from support import REPO, images
from support.aws import ZONE_B, Cloud, Ec2Node, Volume
from support.node import Node
from support.usual import CREATE, FILES, TAGS

DIRECTORY = REPO / "tests/releases"

# The fixtures of every release refer to these, so they must not change.
INSTANCE_ID = "i-0123456789abcdef0"
VOLUME_ID = "vol-0123456789abcdef0"
FS_UUID = "01234567-89ab-4def-8123-456789abcdef"
STATE = "/var/lib/volinit"
UNITS = "/etc/systemd/system"
LOCAL = ("--provider", "local")
MOVE = ("volume", "move", VOLUME_ID, "--zone", ZONE_B)
# These would not survive a wrong decoding.
WIDE_TAGS = {"cluster": "prød-東京"}


def pool(size: int) -> tuple[str, ...]:
    return ("--pool", "--pool-size", str(size), *CREATE)


def launch_the_instance(launch: Callable[..., Ec2Node]) -> Ec2Node:
    node = launch(id=INSTANCE_ID)
    (node.directory / "class/dmi/id/board_asset_tag").write_text(f"{INSTANCE_ID}\n")
    return node


def add_the_volume(aws: Cloud) -> Volume:
    volume = aws.add_volume(TAGS, id=VOLUME_ID, files=FILES)
    images.tool("tune2fs", "-U", FS_UUID, volume.image)
    return volume


def hide_the_hosts_units(node: Node) -> None:
    node.sh(f"mount -t tmpfs units {UNITS}")


@dataclass(frozen=True)
class Release:
    name: str

    @property
    def directory(self) -> Path:
        return DIRECTORY / self.name

    def pack(self, name: str, directory: Path, member: str = ".") -> None:
        """Keeps files with their modes, links and holes."""
        options = ["--sparse", "--hole-detection=raw", "--sort=name", "--mtime=2025-01-01", "--numeric-owner"]
        archive = subprocess.check_output(["tar", "--create", *options, "--directory", directory, member])
        (self.directory / f"{name}.tar.xz").write_bytes(lzma.compress(archive))

    def unpack(self, name: str, directory: Path) -> None:
        archive = lzma.decompress((self.directory / f"{name}.tar.xz").read_bytes())
        directory.mkdir(parents=True, exist_ok=True)
        subprocess.run(["tar", "--extract", "--directory", directory], input=archive, check=True)

    def save(self, name: str, value: object) -> None:
        (self.directory / f"{name}.json").write_text(json.dumps(value, indent=2, sort_keys=True) + "\n")

    def load(self, name: str) -> Any:
        return json.loads((self.directory / f"{name}.json").read_text())


def releases() -> list[Release]:
    found = [path for path in DIRECTORY.iterdir() if path.is_dir() and path.name != "__pycache__"]
    assert found, f"{DIRECTORY} has no release"
    return [Release(path.name) for path in sorted(found)]

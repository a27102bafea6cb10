"""What past releases stored: the scene that they stored it in, and how it is kept under tests/releases."""

import json
import lzma
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from support import MIB, REPO, images
from support.aws import ZONE_B, Cloud, Ec2Node, Volume
from support.clouds import image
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
RESTORE = ("restore", "--from-snapshot", "latest")
# These would not survive a wrong decoding.
WIDE_TAGS = {"cluster": "prød-東京"}
VOLUME_BYTES = 16 * MIB
DNS_NAME = "db.example.internal"


@dataclass(frozen=True)
class Shape:
    """A config, and the files that its service keeps."""

    config: str
    files: dict[str, str]

    def write(self, node: Node) -> None:
        for path, content in self.files.items():
            node.write(path, content)

    def read(self, node: Node) -> dict[str, str]:
        return {path: node.read(path) for path in self.files}


def table(role: str, *lines: str) -> str:
    head = [f"[volume.{role}]", f'tag = ["app=db", "role={role}"]', f'mount = "/mnt/{role}"']
    return "".join(f"{line}\n" for line in [*head, *lines])


SUBDIR = ('subdir = "db"', 'bind = ["logs:/srv/logs", "etc/certs:/srv/certs"]')
PLAIN = Shape(table("data"), {"/mnt/data/row": "precious", "/mnt/data/base/table": "rows"})
BINDS = Shape(table("data", *SUBDIR), PLAIN.files | {"/srv/logs/log": "lines", "/srv/certs/key": "secret"})
PAIR = Shape(table("data") + table("wal"), PLAIN.files | {"/mnt/wal/row": "its log"})
COPY = Shape(BINDS.config + 'existing-files = "copy"\n', BINDS.files)
CHOWN = Shape(BINDS.config + 'owner = "80:81"\nowner-mismatch = "chown"\n', BINDS.files)
PUBLISHED = Shape(
    PLAIN.config + f'dns-name = "{DNS_NAME}"\ndns-zone = "Z0123456789ABCDEFGHIJ"\n', PLAIN.files
)
STAMPS = {"stamp-plain": PLAIN, "stamp-binds": BINDS, "stamp-pair": PAIR}
# It is set-user-ID, which a change of owner takes away.
PROGRAM = "/mnt/data/base/table"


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

    def keep_scene(self, name: str, aws: Cloud, node: Ec2Node) -> None:
        """Shuts the node down. Keeps its config and its state, and the account's volumes and snapshots."""
        node.shut_down()
        account = {
            "volumes": [
                {"id": v.id, "tags": v.tags, "snapshot_id": v.snapshot_id, "attached": bool(v.attachments)}
                for v in aws.volumes
            ],
            "snapshots": [
                {"id": s.id, "tags": s.tags, "volume": s.volume_id, "age": round(aws.now() - s.started, 3)}
                for s in aws.snapshots
            ],
        }
        contents = {v.id: v.flushed_image() for v in aws.volumes} | {s.id: s.file for s in aws.snapshots}
        with tempfile.TemporaryDirectory() as directory:
            for id, content in contents.items():
                image.copy(content, Path(directory, id))
            own_files = ["cp", "--archive", "--parents", "etc/volinit.toml", "var/lib", directory]
            subprocess.run(own_files, cwd=node.directory, check=True)
            Path(directory, "account.json").write_text(json.dumps(account, indent=2))
            self.pack(name, Path(directory))

    def open_scene(self, name: str, aws: Cloud, node: Ec2Node) -> None:
        """Brings all that back. Any node gets the config, and only the same instance the rest."""
        kept = aws.directory / name
        self.unpack(name, kept)
        account = json.loads((kept / "account.json").read_text())
        is_same_node = node.instance.id == INSTANCE_ID
        aws.bytes_per_gib = VOLUME_BYTES
        for saved in account["volumes"]:
            volume = aws.add_volume(saved["tags"], id=saved["id"], snapshot_id=saved["snapshot_id"])
            image.copy(kept / volume.id, volume.file)
            if saved["attached"] and is_same_node:
                aws.attach(volume, node.instance)
        for saved in account["snapshots"]:
            source, started = aws.resources.volumes[saved["volume"]], aws.now() - saved["age"]
            snapshot = aws.add_snapshot(source, saved["tags"], id=saved["id"], started=started)
            image.copy(kept / snapshot.id, snapshot.file)
        node.write("/etc/volinit.toml", (kept / "etc/volinit.toml").read_text())
        if is_same_node:
            images.tool("cp", "--archive", f"{kept}/var/lib/.", node.path("/var/lib"))

    def has(self, name: str) -> bool:
        return any(self.directory.glob(f"{name}.*"))


def releases(having: str = "record") -> list[Release]:
    """Those with this fixture. An early release did not store all that a later one does."""
    found = [Release(path.name) for path in sorted(DIRECTORY.iterdir()) if path.is_dir()]
    found = [release for release in found if release.has(having)]
    assert found, f"no release in {DIRECTORY} has {having}"
    return found

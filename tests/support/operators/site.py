"""The world of one sequence: an account, its one running node, and the config that every node gets."""

import fcntl
import os
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from enum import Enum
from pathlib import Path

from support.aws import ALWAYS, ZONE_A, Ec2Node, Volume
from support.campaign import World
from support.operators.config import NODE_TAGS, Table, toml
from support.process import Result

# The request is the same for ext4, XFS and btrfs. Its argument 0 flushes first.
FS_IOC_SHUTDOWN = 0x8004587D


class Api(Enum):
    UP = "up"
    SLOW = "slow"
    DOWN = "down"


class Site:
    def __init__(self, world: World, tables: list[Table]) -> None:
        self.aws = world.aws
        self.tables = tables
        # What happened, for the report of a failure.
        self.story: list[str] = []
        self._world = world
        self._launch(ZONE_A)

    def tell(self, event: str) -> None:
        self.story.append(event)
        print(f"## {event}")

    def run(self, *args: str) -> Result:
        """Runs volinit on the node, with the config as it now stands."""
        self.node.write("/etc/volinit.toml", toml(self.tables))
        result = self.node.run(*args)
        self.story.append(f"    volinit {' '.join(args)}: exit {result.code}")
        self.story += [f"        {line}" for line in re.findall(r".*(?:warning|error): .*", result.stderr)]
        return result

    def replace_node(self, zone: str | None = None) -> None:
        self.node.shut_down()
        self.aws.terminate(self.node.instance)
        self._launch(zone or self.node.instance.zone)

    def _launch(self, zone: str) -> None:
        self.node = Ec2Node(self._world.directory / f"node{len(self._world.nodes)}")
        self._world.nodes.append(self.node)
        self.node.instance = self.aws.add_instance(NODE_TAGS, zone=zone, hypervisor=self.node)
        self.node.env |= self.aws.env(self.node.instance)

    @contextmanager
    def api(self, state: Api, delay: float = 0) -> Iterator[None]:
        rule = self.aws.on("ec2:*", times=ALWAYS)
        if state is Api.SLOW:
            rule.delay(delay)
        elif state is Api.DOWN:
            rule.drop()
        try:
            yield
        finally:
            rule.remove()
        if rule.hits:
            self.tell(f"(the API was {state.value} for {rule.hits} calls)")

    def mounts(self) -> list[tuple[str, str, str, str, str]]:
        """The ID, device, directory of the volume, path and options of each mount under /mnt."""
        table = (self.node.path("/").parent / "mountinfo").read_text()
        rows = [line.split() for line in table.splitlines()]
        return [(row[0], row[-2], row[3], row[4], row[5]) for row in rows if row[4].startswith("/mnt/")]

    def volume_at(self, path: str) -> Volume | None:
        """The attached volume that a process reaches through this path."""
        try:
            opened = os.open(self.node.path(path), os.O_PATH)
        except OSError:
            return None
        details = Path(f"/proc/self/fdinfo/{opened}").read_text()
        os.close(opened)
        devices = [device for id, device, *_ in self.mounts() if f"mnt_id:\t{id}\n" in details]
        return next((v for v in self.attached() if self.node.device(v) in devices), None)

    def attached(self) -> list[Volume]:
        return [volume for volume in self.aws.volumes if volume.id in self.node.loops]

    def paths_of(self, volume: Volume) -> list[str]:
        return [path for _, _, _, path, _ in self.mounts() if self.volume_at(path) is volume]

    def pull_out(self, volume: Volume) -> None:
        """A forced detach. A loop device would outlive it, so its file system is shut down as a disk's is."""
        for path in self.paths_of(volume)[:1]:
            with opened_directory(self.node.path(path)) as directory:
                fcntl.ioctl(directory, FS_IOC_SHUTDOWN, struct.pack("I", 0))
        self.aws.detach(volume)

    @contextmanager
    def frozen(self, volume: Volume) -> Iterator[None]:
        """Meanwhile the volume's image holds all that was written to it."""
        paths = self.paths_of(volume)[:1]
        for path in paths:
            self.node.sh('fsfreeze --freeze "$1"', path)
        try:
            self.node.flush(volume)
            yield
        finally:
            for path in paths:
                self.node.sh('fsfreeze --unfreeze "$1"', path)

    def state(self) -> dict[str, object]:
        """All that a command could change, but for the volumes' content."""
        stored = {}
        for file in self.node.path("/var/lib/volinit").rglob("*"):
            with suppress(IsADirectoryError):
                stored[file.name] = file.read_bytes()
        return {
            "mounts": sorted(mount[1:] for mount in self.mounts()),
            "volumes": [repr(volume) for volume in self.aws.volumes],
            "records": stored,
        }


@contextmanager
def opened_directory(path: Path) -> Iterator[int]:
    directory = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield directory
    finally:
        os.close(directory)

"""The world of one sequence: an account, its one running node, and the config that every node gets."""

import fcntl
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from enum import Enum
from pathlib import Path
from typing import Any, NamedTuple

from support import isolation, wait_until
from support.campaign import World
from support.clouds import ALWAYS, Volume
from support.directories import opened_directory
from support.dying import kill_file_system
from support.loop import Loop
from support.operators import paths
from support.operators.config import NODE_TAGS, Table, toml
from support.process import Process, Result

FIFREEZE, FITHAW = 0xC0045877, 0xC0045878
# Every path of the service lies below one of these.
SERVED = ("/mnt/", "/srv/")


class Api(Enum):
    SLOW = "slow"
    DOWN = "down"


class Mount(NamedTuple):
    id: str
    # None if the disk is gone.
    volume: Volume | None
    directory: str
    path: str
    options: str


class Site:
    def __init__(self, world: World, tables: list[Table], **first_instance: Any) -> None:
        self.cloud = world.cloud
        self.tables = tables
        self.fs = tables[0].fs
        self.program = "volinit"
        # The tokens at the top of the config.
        self.accept: list[str] = []
        # The files that every replacement has on its root disk.
        self.image: dict[str, str] = {}
        # What happened, for the report of a failure.
        self.story: list[str] = []
        self._world = world
        # The node covers these, but still lists them.
        self._hosts_own = {row[4] for row in mount_table(Path("/proc/self"))}
        self.node = world.launch_on_any_cloud(NODE_TAGS, **first_instance)

    @property
    def has_tokens(self) -> bool:
        return any([self.accept, *(table.accept for table in self.tables)])

    def config(self) -> str:
        return toml(self.tables, self.accept, self.cloud.smallest_size)

    def tell(self, event: str) -> None:
        self.story.append(event)
        print(f"## {event}")

    # Running volinit

    def run(self, *args: str) -> Result:
        [result] = self.run_at_once([args])
        return result

    def run_at_once(self, commands: list[tuple[str, ...]]) -> list[Result]:
        """Runs volinit on the node, with the config as it now stands."""
        self.node.write("/etc/volinit.toml", self.config())
        running = [self.node.spawn(self.program, *args) for args in commands]
        return [self._finish(process) for process in running]

    def _finish(self, process: Process) -> Result:
        result = process.wait()
        self.story.append(f"    {result.command.removeprefix('/run/bin/')}: exit {result.code}")
        self.story += [f"        {line}" for line in re.findall(r".*(?:warning|error): .*", result.stderr)]
        return result

    # The node

    def reboot(self) -> None:
        """Whoever reads the old mounts in /proc keeps them alive for a moment, and the unmount writes."""
        self.node.reboot()
        wait_until(lambda: not any(map(self.node.is_busy, self.attached())), "the old mounts to end")

    def replace_node(self, zone: str | None = None) -> None:
        """By default the new one is where the first volume is."""
        self.node.shut_down()
        self.cloud.terminate(self.node.instance)
        volume = self.selected(self.tables[0])
        zone = zone or (volume.zone if volume else self.node.instance.zone)
        self.node = self._world.launch_on_any_cloud(NODE_TAGS, zone=zone)
        for file, content in self.image.items():
            self.node.write(file, content)

    def bare_files(self) -> list[str]:
        """The files of the root disk that lie among the service's paths, covered or not."""
        found = [file for top in SERVED for file in (self.node.directory / top.strip("/")).rglob("*")]
        return [f"/{file.relative_to(self.node.directory)}" for file in found if file.is_file()]

    def mounts(self) -> list[Mount]:
        volumes = {self.node.device(volume): volume for volume in self.attached()}
        rows = mount_table(self.node.path("/").parent)
        return [
            Mount(row[0], volumes.get(row[-2]), row[3][1:] or ".", row[4], row[5])
            for row in rows
            if row[4].startswith(SERVED) and row[4] not in self._hosts_own
        ]

    def locate(self, path: str) -> tuple[Volume, str] | None:
        """The attached volume, and the directory of it, that a process reaches through this path."""
        try:
            opened = os.open(self.node.path(path), os.O_PATH)
        except OSError:
            return None
        details = Path(f"/proc/self/fdinfo/{opened}").read_text()
        os.close(opened)
        for mount in self.mounts():
            if mount.volume and f"mnt_id:\t{mount.id}\n" in details:
                return mount.volume, paths.below(mount.directory, mount.path, path)
        return None

    # The volumes

    def matches(self, table: Table) -> list[Volume]:
        return [volume for volume in self.cloud.volumes if table.selects(volume)]

    def selected(self, table: Table) -> Volume | None:
        """The table's only match."""
        matches = self.matches(table)
        return matches[0] if len(matches) == 1 else None

    def volume(self, id: str) -> Volume | None:
        return next((volume for volume in self.cloud.volumes if volume.id == id), None)

    def attached(self) -> list[Volume]:
        return [volume for volume in self.cloud.volumes if volume.id in self.node.loops]

    def attach(self, volume: Volume) -> None:
        if not volume.holders and volume.zone == self.node.instance.zone:
            self.cloud.attach(volume, self.node.instance)

    def pull_out(self, volume: Volume) -> None:
        """A forced detach. A loop device would outlive it, so its file system is killed as a disk's is."""
        if path := self._path_to(volume):
            kill_file_system(self.node, path, self.node.loops[volume.id])
        self.cloud.detach(volume)

    @contextmanager
    def frozen(self, volume: Volume) -> Iterator[None]:
        """Meanwhile the volume's image holds all that was written to it."""
        self._ask_file_system(volume, FIFREEZE)
        try:
            self.node.flush(volume)
            yield
        finally:
            self._ask_file_system(volume, FITHAW)

    def _ask_file_system(self, volume: Volume, request: int) -> None:
        """Does nothing if the volume is not mounted."""
        if path := self._path_to(volume):
            with opened_directory(self.node.path(path)) as directory:
                fcntl.ioctl(directory, request)

    def _path_to(self, volume: Volume) -> str | None:
        """One of the volume's mount points that nothing covers."""
        for mount in self.mounts():
            if self.locate(mount.path) == (volume, mount.directory):
                return mount.path
        return None

    @contextmanager
    def mounted_by_hand(self, volume: Volume) -> Iterator[Path]:
        """Shows the volume's top, where volinit does not see it."""
        top = self._world.directory / "by-hand"
        top.mkdir(exist_ok=True)
        with ExitStack() as cleanup:
            loop = self.node.loops.get(volume.id)
            if not loop:
                loop = Loop(volume.image)
                cleanup.callback(loop.detach)
            isolation.mount(loop.path, top, fs=self.fs, options="nouuid" if self.fs == "xfs" else "")
            cleanup.callback(isolation.LIBC.umount, bytes(top))
            yield top

    @contextmanager
    def api(self, state: Api, delay: float = 0) -> Iterator[None]:
        rule = self.cloud.on("*", times=ALWAYS)
        if state is Api.SLOW:
            rule.delay(delay)
        else:
            rule.drop()
        self.tell(f"the API is {state.value}")
        try:
            yield
        finally:
            rule.remove()

    def state(self) -> dict[str, object]:
        """All that a command could change. A mounted file system writes to its disk by itself."""
        stored = {}
        for file in self.node.path("/var/lib/volinit").rglob("*"):
            with suppress(IsADirectoryError):
                stored[file.name] = file.read_bytes()
        mounts = self.mounts()
        idle = [volume for volume in self.attached() if all(mount.volume is not volume for mount in mounts)]
        return {
            "mounts": sorted((str(mount.volume), *mount[2:]) for mount in mounts),
            "volumes": [repr(volume) for volume in self.cloud.volumes],
            "records": stored,
            "files of the root disk": self.bare_files(),
            "sectors written": {volume.id: sectors_written(self.node.loops[volume.id]) for volume in idle},
        }


def mount_table(process: Path) -> list[list[str]]:
    return [line.split() for line in (process / "mountinfo").read_text().splitlines()]


def sectors_written(loop: Loop) -> int:
    return int(Path("/sys/block", loop.path.name, "stat").read_text().split()[6])

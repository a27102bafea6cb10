"""How the cost of `up` grows with the number of volumes, and with the number of other mounts."""

import contextlib
import io
import json
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any, Self

from figures import duration, table
from support import MIB
from support.aws import Ec2Node
from support.campaign import World, new_world

REPEATS = 7
FEW_VOLUMES, MANY_VOLUMES = 6, 60
COPIED_VOLUMES = 8
OTHER_MOUNTS = [0, 10_000]
# One call for each mount, since mount(8) would read the whole table every time.
MOUNT_MANY = """
import ctypes, os, sys
for number in range(int(sys.argv[1])):
    os.makedirs(path := f"/run/others/{number}")
    assert ctypes.CDLL(None).mount(b"other", path.encode(), b"tmpfs", 0, None) == 0
"""


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    peak_bytes: int
    calls: int

    @classmethod
    def of(cls, measured: dict[str, Any], world: World) -> Self:
        """From what node/timed.py printed, and the calls in the cloud's log."""
        return cls(
            measured["seconds"], measured["cpu_seconds"], measured["peak_bytes"], len(world.aws.calls())
        )

    def row(self, case: str) -> list[str]:
        peak = f"{self.peak_bytes / MIB:.1f} MiB"
        return [case, duration(self.seconds), duration(self.cpu_seconds), peak, str(self.calls)]


def node_with_volumes(world: World, count: int, settings: str = "") -> Ec2Node:
    """The volumes are attached, and have empty file systems."""
    node = world.launch()
    node.instance.attachment_limit = count + 2
    tables = []
    for number in range(count):
        volume = world.aws.add_volume({"name": f"v{number}"})
        node.sh('mkfs.ext4 -q "$1"', volume.image)
        world.aws.attach(volume, node.instance, f"/dev/xvd{'bcd'[number // 26]}{chr(97 + number % 26)}")
        tables.append(f'[volume.v{number}]\ntag = "name=v{number}"\nmount = "/mnt/v{number}"\n{settings}')
    node.write("/etc/volinit.toml", "".join(tables))
    node.write("/run/timed.py", (Path(__file__).parent / "node/timed.py").read_text())
    return node


def timed_up(world: World, node: Ec2Node) -> Cost:
    world.aws.log.clear()
    job = json.dumps({"start": 0, "command": ["volinit", "up"]})
    return Cost.of(node.spawn("/usr/bin/python3", "/run/timed.py", job).wait(300).ok().json, world)


def repeated_up(count: int, scratch: Path) -> Cost:
    with new_world(scratch) as world:
        node = node_with_volumes(world, count)
        node.run("up").ok()
        costs = [timed_up(world, node) for _ in range(REPEATS)]
    return Cost(
        median(cost.seconds for cost in costs),
        median(cost.cpu_seconds for cost in costs),
        max(cost.peak_bytes for cost in costs),
        max(cost.calls for cost in costs),
    )


def copy_among(mounts: int, scratch: Path) -> Cost:
    with new_world(scratch) as world:
        node = node_with_volumes(world, COPIED_VOLUMES, 'existing-files = "copy"\n')
        directories = [f"/mnt/v{number}" for number in range(COPIED_VOLUMES)]
        for directory in directories:
            node.write(f"{directory}/db", directory)
        node.spawn("/usr/bin/python3", "-c", MOUNT_MANY, mounts).wait(300).ok()
        cost = timed_up(world, node)
        assert all(node.mounted(path) and node.read(f"{path}/db") == path for path in directories)
        return cost


def report(scratch: Path) -> str:
    with contextlib.redirect_stdout(io.StringIO()):
        repeats = {count: repeated_up(count, scratch) for count in (FEW_VOLUMES, MANY_VOLUMES)}
        copies = {mounts: copy_among(mounts, scratch) for mounts in OTHER_MOUNTS}
    rows = [cost.row(f"A repeated `up` of {count} volumes") for count, cost in repeats.items()]
    for mounts, cost in copies.items():
        rows.append(cost.row(f"A copy onto {COPIED_VOLUMES} volumes, among {mounts:,} other mounts"))
    ratio = repeats[MANY_VOLUMES].cpu_seconds / repeats[FEW_VOLUMES].cpu_seconds
    summary = f"{MANY_VOLUMES} volumes take {ratio:.1f} times the CPU of {FEW_VOLUMES}.\n"
    return "\n".join([table(["Case", "Time", "CPU", "Peak RSS", "EC2 calls"], rows), summary])

"""SIGKILL just before every write, flush, mount and API call of `up` and `down`.

The next run must finish the job.
The whole campaign: scripts/test --full tests/campaigns/test_kills.py -n6
"""

import itertools
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import pytest

from support import GIB, companions, images, trees
from support.aws import Ec2Node
from support.campaign import World, new_world, seeded
from support.clouds import image
from support.images import FILE_SYSTEMS, SMALLEST
from support.kills import Trace, interrupt_format, trace
from support.usual import CREATE, DATA, DOWN, TAGS, UP

Count = Callable[[str, int], None]
Files = dict[str, str]
FILES = {f"wal/{number}": f"record {number}\n" * 500 for number in range(20)}
# Every step that a mount can have.
SHAPE = (
    "--subdir",
    "data",
    "--owner",
    "7",
    "--mode",
    "750",
    "--fs-group",
    "8",
    "--bind",
    "conf:/srv/conf:ro",
    "--seal",
)


@dataclass
class Scenario:
    """A first boot on a volume that volinit creates."""

    fs: str
    scratch: Path
    noise: bool = False
    counting = ""

    @property
    def up(self) -> tuple[str, ...]:
        return (*UP, *CREATE, *SHAPE, "--fs", self.fs, *(["--encrypted"] if self.noise else []))

    @property
    def victim(self) -> tuple[str, ...]:
        return self.up

    def bake(self, node: Ec2Node) -> None:
        """Puts on a node what its image has."""

    def successor(self, world: World, node: Ec2Node) -> Ec2Node:
        """The node that takes over from one that is lost."""
        return world.replace(node)

    def before_a_service_writes(self, node: Ec2Node) -> None:
        """Judges what a killed run has left mounted."""

    def arrange(self, world: World, node: Ec2Node) -> Files:
        """Returns the files that must survive."""
        world.aws.encrypted_reads_as_noise = self.noise
        world.aws.bytes_per_gib = SMALLEST[self.fs] if self.noise else GIB
        return {}

    def inspect(self, node: Ec2Node) -> None:
        status = node.path(DATA).stat()
        assert (status.st_uid, status.st_gid, status.st_mode & 0o7777) == (7, 8, 0o2770)
        assert "/run/volinit" not in node.sh("cat /proc/self/mountinfo")


class SecondAttempt(Scenario):
    """The run that redoes a killed format is killed too."""

    counting = r"^(?!mkfs).* /dev/|^mkfs.* (fsync|exit)"

    def arrange(self, world: World, node: Ec2Node) -> Files:
        super().arrange(world, node)
        # A finished btrfs would be kept, so that one is stopped earlier.
        interrupt_format(node, *self.up, at="mkfs.* " + ("fsync" if self.fs == "btrfs" else "exit"))
        return {}


class CheckAndGrow(Scenario):
    """A volume with data that lost power, was enlarged since and, if it is ext4, asks for a check."""

    def arrange(self, world: World, node: Ec2Node) -> Files:
        crashed = self.scratch / "crashed.img"
        if not crashed.exists():
            live = self.scratch / "live.img"
            images.tool("truncate", "-s1G", live)
            images.file_system(self.fs)(live)
            if self.fs == "ext4":
                images.tool("tune2fs", "-E", "force_fsck", live)
            with images.mounted(live) as top:
                (top / "data/wal").mkdir(parents=True)
                for name, content in FILES.items():
                    (top / "data" / name).write_text(content)
                    images.tool("sync", top / "data" / name)
                image.copy(live, crashed)
        volume = world.aws.add_volume(TAGS)
        image.copy(crashed, volume.image)
        world.aws.resize(volume, 3)
        return FILES

    def inspect(self, node: Ec2Node) -> None:
        super().inspect(node)
        assert {node.path(f"{DATA}/{name}").stat().st_gid for name in FILES} == {8}


class Down(Scenario):
    """`down`, with writes that have not been flushed."""

    @property
    def victim(self) -> tuple[str, ...]:
        return DOWN

    def arrange(self, world: World, node: Ec2Node) -> Files:
        super().arrange(world, node)
        node.run(*self.up).ok()
        for name, content in FILES.items():
            node.write(f"{DATA}/{name}", content)
        return FILES


class Copy(Scenario):
    """A first boot that copies what the image has. A replacement is from the same image."""

    # Other scenarios have the kills in mkfs.
    counting = "^volinit (?!send|receive)"

    @property
    def up(self) -> tuple[str, ...]:
        return (*UP, *CREATE, "--fs", self.fs, "--existing-files", "copy")

    def bake(self, node: Ec2Node) -> None:
        self.original = trees.make(node, DATA)

    def successor(self, world: World, node: Ec2Node) -> Ec2Node:
        """No other machine's files stand in for an unfinished copy, so then the first must come back."""
        world.switch_off(node)
        other = world.launch()
        trees.make(other, DATA)
        result = other.run(*self.up)
        if result.code == 0:
            return other
        result.expect(6, "unfinished copy", node.instance.id)
        world.switch_off(other)
        node.reboot()
        return node

    def before_a_service_writes(self, node: Ec2Node) -> None:
        assert trees.describe(node, DATA) == self.original, "half a copy shows"

    def inspect(self, node: Ec2Node) -> None:
        assert node.read(f"{DATA}/base/table") == "precious\n"
        if not node.path(f"{DATA}/early").exists():
            assert without_times(trees.describe(node, DATA)) == without_times(self.original)


def without_times(lines: list[str]) -> list[str]:
    """Each image is baked at another moment."""
    return [re.sub(r" \d{9,10}\.\d+", "", line) for line in lines]


KINDS: dict[str, Callable[[str, Path], Scenario]] = {
    "first-boot-zeros": Scenario,
    "first-boot-noise": lambda fs, scratch: Scenario(fs, scratch, noise=True),
    "second-attempt-zeros": SecondAttempt,
    "second-attempt-noise": lambda fs, scratch: SecondAttempt(fs, scratch, noise=True),
    "check-and-grow": CheckAndGrow,
    "copy": Copy,
    "down-zeros": Down,
    "down-noise": lambda fs, scratch: Down(fs, scratch, noise=True),
}


def trial(
    scenario: Scenario,
    point: int,
    *,
    same_node: bool = False,
    sabotage: Callable[[World], object] | None = None,
) -> Trace:
    with new_world(scenario.scratch) as world:
        node = world.launch()
        scenario.bake(node)
        files = scenario.arrange(world, node)
        outcome = trace(node, *scenario.victim, kill_at=point, counting=scenario.counting)
        print(f"killed at point {point}: {outcome.effects[-1:]}")
        assert outcome.killed or outcome.code == 0
        assert outcome.orphans == [], "a child went on writing after volinit's death"
        # Whatever shows at the mount point may be written to at once, by a service that did not wait.
        if node.mounted(DATA):
            scenario.before_a_service_writes(node)
            files = files | {"early": "written before the recovery"}
            node.write(f"{DATA}/early", files["early"])
        if sabotage:
            sabotage(world)

        if not same_node:
            node = scenario.successor(world, node)
        elif scenario.victim == DOWN:
            node.run(*DOWN).ok()
            assert world.aws.volumes[0].holders == []
        world.expect_recovery(node, scenario.up, scenario.fs, files, scenario.inspect)
    return outcome


def kill_at(scenario: Scenario, points: Iterable[int], count: Count) -> None:
    fresh = same = 0
    for point in points:
        outcome = trial(scenario, point)
        if not outcome.killed:
            break
        fresh += 1
        # What mkfs leaves is the same for any node. What volinit leaves in /run and the mount table is not.
        if not outcome.effects[-1].startswith("mkfs"):
            same += trial(scenario, point, same_node=True).killed
    assert fresh > 0
    count("kill points recovered on a new node", fresh)
    count("kill points also recovered on the same node", same)


@pytest.mark.full
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("fs", FILE_SYSTEMS)
@pytest.mark.parametrize("kind", KINDS)
def test_every_kill_point(scratch: Path, record_property: Count, kind: str, fs: str) -> None:
    kill_at(KINDS[kind](fs, scratch), range(1, 10_000), record_property)


@pytest.mark.parametrize("kind", KINDS)
def test_some_kill_points(scratch: Path, record_property: Count, kind: str) -> None:
    generator = seeded(kind)
    scenario = KINDS[kind](FILE_SYSTEMS[(list(KINDS).index(kind) + seeded("").randrange(3)) % 3], scratch)
    effects = trial(scenario, 0).effects
    kill_at(scenario, sorted(generator.sample(range(1, len(effects)), 2)), record_property)


def test_e2fsck_can_be_killed_at_any_write_of_the_superblock(scratch: Path) -> None:
    """This rests on an undocumented switch of e2fsck's, so it is checked on every run."""
    scenario = CheckAndGrow("ext4", scratch)
    scenario.counting = "e2fsck p?write"
    writes = len(trial(scenario, 0).effects)
    assert all(trial(scenario, point).killed for point in (writes - 1, writes))


def test_the_health_check_does_not_outlive_volinit(scratch: Path) -> None:
    """A child makes it, by two calls of `removexattr`. The kill comes before the first."""
    scenario = Scenario("ext4", scratch)
    with new_world(scratch) as world:
        node = world.launch()
        node.run(*scenario.up).ok()
        outcome = trace(node, *scenario.up, kill_at=1, counting="volinit removexattr")
    assert outcome.killed
    assert outcome.orphans == []


# Two companions, each of whose stamps speaks for the other.

# The scenarios above have the kills in mkfs and in the calls to the cloud.
BY_VOLINIT_ON_THE_NODE = "^(?!mkfs|.* socket:)"
NEAR_A_STAMP = "^(?!mkfs).* (fsetxattr|fsync|rename)"


def kill_companions(
    scratch: Path, name: str, fs: str, point: int, counting: str, *, same_node: bool
) -> Trace:
    with new_world(scratch) as world:
        scenario = companions.SCENARIOS[name](world, fs)
        node = scenario.node
        outcome = trace(node, *companions.UP, kill_at=point, counting=counting)
        print(f"killed at point {point}: {outcome.effects[-3:]}, {same_node=}")
        assert outcome.killed or outcome.code == 0
        if not same_node:
            world.switch_off(node)
            node = scenario.new_node()
        elif point % 2:
            node.reboot()
        scenario.expect_recovery(node)
    return outcome


@pytest.mark.full
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("same_node", [True, False], ids=["same-node", "new-node"])
@pytest.mark.parametrize(("name", "fs"), companions.ON_EVERY_FILE_SYSTEM)
def test_every_kill_point_of_companions(
    scratch: Path, record_property: Count, name: str, fs: str, same_node: bool
) -> None:
    for point in itertools.count(1):
        if not kill_companions(scratch, name, fs, point, BY_VOLINIT_ON_THE_NODE, same_node=same_node).killed:
            break
    assert point > 10
    record_property("kill points of companions recovered", point - 1)


@pytest.mark.parametrize("name", companions.SCENARIOS)
def test_some_kill_points_of_companions(scratch: Path, record_property: Count, name: str) -> None:
    effects = kill_companions(scratch, name, "ext4", 0, NEAR_A_STAMP, same_node=True).effects
    # The two volumes race, so another run may have a few effects less.
    points = seeded(name).sample(range(1, len(effects) * 3 // 4 + 1), 2)
    for point, same_node in zip(points, (True, False), strict=True):
        assert kill_companions(scratch, name, "ext4", point, NEAR_A_STAMP, same_node=same_node).killed
    record_property("kill points of companions recovered", len(points))


# The campaign can fail: each of these takes one guard away.


def test_without_the_marker_a_killed_format_needs_a_person(scratch: Path) -> None:
    def remove_marker(world: World) -> None:
        images.write(world.aws.volumes[0].flushed_image(), images.MARKER_OFFSET, bytes(512))

    scenario = Scenario("xfs", scratch)
    scenario.counting = "mkfs.* pwrite"
    with pytest.raises(AssertionError, match="unfinished xfs superblock"):
        trial(scenario, 20, sabotage=remove_marker)


def test_without_whole_sector_writes_a_killed_e2fsck_tears_the_superblock(scratch: Path) -> None:
    class Unguarded(CheckAndGrow):
        counting = "e2fsck p?write"

        def arrange(self, world: World, node: Ec2Node) -> Files:
            node.write(
                "/run/bin/e2fsck", '#!/bin/sh\nunset UNIX_IO_FORCE_BOUNCE\nexec /sbin/e2fsck "$@"\n', 0o755
            )
            return super().arrange(world, node)

    scenario = Unguarded("ext4", scratch)
    last_write = len(trial(scenario, 0).effects)
    with pytest.raises(AssertionError, match="bad checksum"):
        trial(scenario, last_write)

"""Power cuts during a format, the first mount, a copy, growth and stamping, by replaying the disk's writes.

A cut keeps every write before the last flush, and a random part of those since. A new node must then bring
the volume up with every file that was synced, and the file system must pass a full check.

The whole campaign: scripts/test --full tests/campaigns/test_power_cuts.py -n6
"""

import itertools
import math
import os
import random
import shutil
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import pytest

from support import GIB, companions, images
from support.aws import Ec2Node, Volume
from support.campaign import World, new_world, seeded
from support.clouds import image
from support.images import FILE_SYSTEMS, MARKER_OFFSET, SMALLEST
from support.pair import selectable
from support.recorder import FLUSH, WRITE, Event, recording
from support.releases import INSTANCE_ID, STATE
from support.replay import PAGE, SECTOR, History, choose_cuts, cut_power
from support.usual import DATA, FILES, TAGS, UP
from support.vm import Machine, ec2_smbios, tiny_guest

Count = Callable[[str, int], None]


def add_volume(world: World, noise: bool, content: Path) -> Volume:
    volume = world.aws.add_volume(TAGS, encrypted=noise, bytes_per_gib=content.stat().st_size)
    image.copy(content, volume.file)
    return volume


def record(scratch: Path, fs: str, noise: bool, before: Path) -> tuple[list[Event], int]:
    """Brings a volume up and syncs a file. Returns the events, and how many it took to be safe."""
    with new_world(scratch) as world:
        volume, node = add_volume(world, noise, before), world.launch()
        with recording(volume.image) as disk:
            volume.file = disk.file
            node.run(*UP, "--fs", fs).ok()
            node.sh(f"printf precious >{DATA}/new; sync {DATA}/new {DATA}")
            synced = len(disk.changes())
            node.shut_down()
            world.aws.detach(volume)
            return disk.changes(), synced


def first_boot(scratch: Path, fs: str, noise: bool) -> History:
    before = scratch / "before.img"
    images.tool("truncate", f"-s{SMALLEST[fs] if noise else GIB}", before)
    if noise:
        images.fill_with_noise(before)
    events, synced = record(scratch, fs, noise, before)
    _, cleared = (index for index, event in enumerate(events) if event.offset == MARKER_OFFSET)
    phases = {"format": range(1, cleared + 2), "first mount": range(cleared + 2, len(events) + 1)}
    return History(fs, noise, before, events, {synced: {"new": "precious"}}, phases)


def enlarged(scratch: Path, fs: str) -> Path:
    before = scratch / "before.img"
    images.tool("truncate", "-s1G", before)
    images.file_system(fs)(before)
    images.add_files(before, FILES)
    os.truncate(before, 5 * GIB)
    return before


def growth(scratch: Path, fs: str) -> History:
    before = enlarged(scratch, fs)
    events, synced = record(scratch, fs, False, before)
    promises = {0: FILES, synced: {"new": "precious"}}
    return History(fs, False, before, events, promises, {"growth": range(1, len(events) + 1)})


def ext4_growth(scratch: Path) -> History:
    """Growing ext4 needs CAP_SYS_RESOURCE, which a container may lack, so it is recorded in a guest."""
    before = enlarged(scratch, "ext4")
    with new_world(scratch) as world:
        volume = add_volume(world, False, before)
        guest = Machine(world.directory / "vm", tiny_guest(world.directory), ec2_smbios("i-0123"))
        with recording(volume.image) as disk:
            # Not NVMe: QEMU's takes the journal's write-through commits without flushing them.
            guest.plug(volume.id.replace("-", ""), disk.file, "virtio-blk")
            with guest:
                assert "grew ext4" in guest.check(
                    f"volinit up --id {volume.id} --no-attach --mount /data 2>&1"
                )
                guest.check("umount /data")
            events = disk.changes()
    return History("ext4", False, before, events, {0: FILES}, {"growth": range(1, len(events) + 1)})


def survive(history: History, scratch: Path, cuts_per_phase: int, count: Count) -> None:
    generator = seeded(f"{history.fs} {history.noise} {list(history.phases)}")
    for phase in history.phases:
        for cut in choose_cuts(history, phase, cuts_per_phase, generator):
            print(f"cut after {cut} of {len(history.events)} events, during {phase}")
            with new_world(scratch) as world:
                volume = add_volume(world, history.noise, history.before)
                # The kernel itself needs ext4's superblock of two sectors to be written whole.
                cut_power(history, volume.image, cut, SECTOR if phase == "format" else PAGE, generator)
                safe = history.safe_at(cut)
                world.expect_recovery(world.launch(), (*UP, "--fs", history.fs), history.fs, safe)
        count(f"power cuts survived during {phase}", cuts_per_phase)


DEPTHS = [
    pytest.param(2, id="some"),
    pytest.param(30, id="many", marks=[pytest.mark.full, pytest.mark.timeout(1800)]),
]


@pytest.mark.parametrize("cuts", DEPTHS)
@pytest.mark.parametrize("content", ["zeros", "noise"])
@pytest.mark.parametrize("fs", FILE_SYSTEMS)
def test_cuts_in_a_first_boot(
    scratch: Path, record_property: Count, fs: str, content: str, cuts: int
) -> None:
    survive(first_boot(scratch, fs, content == "noise"), scratch, cuts, record_property)


@pytest.mark.parametrize("cuts", DEPTHS)
@pytest.mark.parametrize("fs", ["xfs", "btrfs"])
def test_cuts_in_growth(scratch: Path, record_property: Count, fs: str, cuts: int) -> None:
    survive(growth(scratch, fs), scratch, cuts, record_property)


@pytest.mark.parametrize("cuts", DEPTHS)
@pytest.mark.parametrize("fs", FILE_SYSTEMS)
def test_cuts_in_a_copy(scratch: Path, record_property: Count, fs: str, cuts: int) -> None:
    """A node without the files sees all of them, none, or a refusal. One that has them then sees all."""
    files = {f"base/{number}": f"row {number}\n" * 2000 for number in range(30)} | {"version": "15"}
    up = (*UP, "--existing-files", "copy")
    before = scratch / "before.img"
    images.tool("truncate", "-s1G", before)
    images.file_system(fs)(before)

    def baked(world: World, instance: str | None) -> Ec2Node:
        node = world.launch(id=instance)
        for name, content in files.items():
            node.write(f"{DATA}/{name}", content)
        return node

    with new_world(scratch) as world:
        volume, node = add_volume(world, False, before), baked(world, INSTANCE_ID)
        with recording(volume.image) as disk:
            volume.file = disk.file
            node.run(*up).ok("copied")
            done = len(disk.changes())
            node.shut_down()
            world.aws.detach(volume)
            history = History(fs, False, before, disk.changes(), {}, {"copy": range(1, done + 1)})

    generator = seeded(f"copy {fs}")
    for cut in [done, *choose_cuts(history, "copy", cuts, generator)]:
        with new_world(scratch) as world:
            volume, bare = add_volume(world, False, before), world.launch()
            cut_power(history, volume.image, cut, PAGE, generator)
            crashed = world.directory / "crashed.img"
            image.copy(volume.image, crashed)
            result = bare.run(*up)
            if result.code == 0 and bare.sh(f"ls -A {DATA} | grep -vx lost+found || :"):
                assert {name: bare.read(f"{DATA}/{name}") for name in files} == files
                record_property("copies that were whole after a power cut", 1)
            else:
                assert cut < done
                assert result.code == 0 or result.expect(6, "unfinished copy")
            bare.shut_down()
            world.aws.terminate(bare.instance)
            volume.file = crashed
            # An unfinished copy needs the machine that it came from.
            world.expect_recovery(baked(world, INSTANCE_ID if result.code else None), up, fs, files)
    record_property("power cuts survived during a copy", cuts + 1)


class TwoDisks:
    """What one `up` of two companions wrote to them and to the node's state, in the order of time."""

    # A file's time is that of the kernel's last tick.
    TICK = 0.01

    def __init__(self, scenario: companions.FirstBoot) -> None:
        node, self.histories = scenario.node, dict[Volume, History]()
        scenario.world.switch_off(node)
        node.reboot()
        self.state = node.directory / STATE.lstrip("/")
        self.files_before = self.state_files()
        with ExitStack() as recordings:
            disks = {}
            for volume in selectable(scenario.aws):
                image.copy(volume.image, before := volume.image.with_suffix(".before"))
                disks[volume] = before, recordings.enter_context(recording(volume.image))
                recordings.callback(setattr, volume, "file", volume.file)
                volume.file = disks[volume][1].file
            node.run(*companions.UP).ok()
            for volume, (before, disk) in disks.items():
                self.histories[volume] = History(scenario.fs, False, before, disk.changes(), {}, {})
            self.files_after = self.state_files()
            scenario.world.switch_off(node)

    def state_files(self) -> dict[Path, tuple[float, bytes]]:
        files = [file for file in self.state.rglob("*") if file.is_file()]
        return {file: (file.stat().st_ctime, file.read_bytes()) for file in files}

    def choose_moments(self, count: int, generator: random.Random) -> list[float]:
        """Each is just before or just after a flush, or the end."""
        moments = []
        for history in self.histories.values():
            for earlier, event in itertools.pairwise(history.events):
                if (earlier.kind, event.kind) == (WRITE, FLUSH):
                    moments += [earlier.time, event.time]
        assert moments, "nothing was written"
        moments.append(math.inf)
        return generator.sample(moments, min(count, len(moments)))

    def cut_power(self, moment: float, generator: random.Random) -> None:
        for volume, history in self.histories.items():
            image.copy(history.before, volume.file)
            cut = sum(event.time <= moment for event in history.events)
            cut_power(history, volume.image, cut, PAGE, generator)
        written = {file: kept for file, kept in self.files_after.items() if kept[0] + self.TICK <= moment}
        shutil.rmtree(self.state, ignore_errors=True)
        for file, (_, content) in (self.files_before | written).items():
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content)


def cut_companions(scratch: Path, name: str, fs: str, cuts: int, count: Count) -> None:
    generator = seeded(f"companions {name} {fs}")
    with new_world(scratch) as world:
        scenario = companions.SCENARIOS[name](world, fs)
        disks = TwoDisks(scenario)
        for moment in disks.choose_moments(cuts, generator):
            for same_node in (True, False):
                done = {
                    v.tags["role"]: sum(e.time <= moment for e in h.events)
                    for v, h in disks.histories.items()
                }
                print(f"cut after these counts of events: {done}, {same_node=}")
                disks.cut_power(moment, generator)
                if same_node:
                    scenario.node.reboot()
                scenario.expect_recovery(scenario.node if same_node else scenario.new_node())
                count("power cuts of companions survived", 1)


@pytest.mark.parametrize("name", companions.SCENARIOS)
def test_some_cuts_of_companions(scratch: Path, record_property: Count, name: str) -> None:
    cut_companions(scratch, name, "ext4", 2, record_property)


@pytest.mark.full
@pytest.mark.timeout(1800)
@pytest.mark.parametrize(("name", "fs"), companions.ON_EVERY_FILE_SYSTEM)
def test_many_cuts_of_companions(scratch: Path, record_property: Count, name: str, fs: str) -> None:
    cut_companions(scratch, name, fs, 60, record_property)


@pytest.mark.vm
@pytest.mark.parametrize("cuts", DEPTHS)
def test_cuts_in_ext4s_growth(scratch: Path, record_property: Count, cuts: int) -> None:
    history = ext4_growth(scratch)
    survive(history, scratch, cuts, record_property)
    survive_a_new_size_without_its_groups(history, scratch)


def survive_a_new_size_without_its_groups(history: History, scratch: Path) -> None:
    """The cut that the kernel cannot recover from alone: of a checkpoint, only the superblock lands."""

    def blocks(event: Event) -> int:
        return int.from_bytes(event.data[1028:1032], "little") if event.offset == 0 else 0

    grown = max(history.events, key=blocks)
    earlier = history.events[: history.events.index(grown)]
    flushed = max(index for index, event in enumerate(earlier) if event.kind == FLUSH)
    with new_world(scratch) as world:
        volume = add_volume(world, False, history.before)
        for event in [*earlier[:flushed], grown._replace(data=grown.data[:PAGE])]:
            images.write(volume.image, event.offset, event.data)
        world.expect_recovery(world.launch(), UP, "ext4", FILES)


def test_the_marker_is_flushed_before_mkfs_and_cleared_between_flushes(scratch: Path) -> None:
    events = first_boot(scratch, "btrfs", False).events
    written, cleared = (index for index, event in enumerate(events) if event.offset == MARKER_OFFSET)
    assert all(event.kind == FLUSH for event in events[:written])
    assert [events[index].kind for index in (written + 1, cleared - 1, cleared + 1)] == [FLUSH] * 3


def test_the_campaign_fails_on_a_disk_that_ignores_flushes(scratch: Path) -> None:
    history = first_boot(scratch, "ext4", False)
    # Each flush becomes a write of nothing.
    end = history.phases["format"][-1]
    events = [Event(WRITE, 0, 1, b"") if event.kind == FLUSH else event for event in history.events[:end]]
    with pytest.raises(AssertionError, match=r"expected exit 0|exited with"):
        survive(replace(history, events=events, phases={"format": range(end, end + 1)}), scratch, 20, print)

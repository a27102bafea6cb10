"""Kills and power cuts on the way from a blank volume to a mounted one under LUKS, and in `format --erase`.

They need dm-crypt, so they happen in guests. Another guest is then refused a wrong key, and finishes the job.
The whole campaign, in half an hour: scripts/test --full -m full tests/campaigns/test_luks_cuts.py -n2
"""

import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pytest

from support import images
from support.campaign import seeded
from support.images import FILE_SYSTEMS, FULL_CHECKS, MARKER_OFFSET, SMALLEST
from support.luks_rig import DATA_OFFSET, KEY, REFUSED, Job, Rig, new_rig
from support.recorder import FLUSH, WRITE, Event
from support.replay import PAGE, SECTOR, History, choose_cuts, cut_power, keep_prefix, prefixes
from support.usual import DATA

pytestmark = pytest.mark.vm

Count = Callable[[str, int], None]
Files = Mapping[str, str]
CONTENTS = ("zeros", "noise")
# The first ends when the outer marker is cleared, and the second when the inner one is.
HEADER, MKFS, MOUNT = "header", "mkfs", "mount"


@pytest.fixture(scope="module")
def rig(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Rig]:
    with new_rig(tmp_path_factory.mktemp("rig")) as made:
        yield made


def whole(*values: Any) -> Any:
    """A part of the whole campaign, which any worker may take."""
    name = "-".join(map(str, values))
    marks = [pytest.mark.full, pytest.mark.timeout(3600), pytest.mark.xdist_group(f"luks{next(_parts)}")]
    return pytest.param(*values, id=name, marks=marks)


_parts = itertools.count()


def first_boot(scratch: Path, fs: str, content: str) -> Job:
    before = scratch / f"{fs}-{content}.img"
    images.tool("truncate", f"-s{DATA_OFFSET + SMALLEST[fs]}", before)
    if content == "noise":
        images.fill_with_noise(before)
    return Job(fs, before, noise=content == "noise")


class Campaign:
    """Runs a job to its end once, to learn its points and its writes, and then cuts it short."""

    def __init__(self, rig: Rig, job: Job, count: Count, files: Files | None = None) -> None:
        """`files` are on the volume already."""
        self.rig, self.job, self.count, self.files = rig, job, count, dict(files or {})
        self.generator = seeded(f"luks {job.before.name}")
        new = {} if job.erases else {"new": "precious"}
        rig.load(job)
        self.effects, events, synced = rig.record(new)
        promises = {0: self.files, synced: self.files | new}
        self.history = History(job.fs, job.noise, job.before, events, promises, phases_of(events))

    def points(self, phase: str) -> list[int]:
        """Of the header, or of all that follows it."""
        mkfs = next(point for point, effect in enumerate(self.effects, 1) if effect.startswith("mkfs"))
        return list(range(1, mkfs) if phase == HEADER else range(mkfs, len(self.effects) + 1))

    def matching(self, pattern: str) -> list[int]:
        points = [point for point, effect in enumerate(self.effects, 1) if re.search(pattern, effect)]
        assert points, f"no {pattern!r} among {self.effects}"
        return points

    def sample(self, choices: Sequence[int], count: int) -> list[int]:
        return sorted(self.generator.sample(choices, min(count, len(choices))))

    # Each fault returns the files that must survive it.

    def kill(self, point: int) -> Files:
        print(f"kill at point {point} of {len(self.effects)}: {self.effects[point - 1]}")
        self.rig.load(self.job)
        assert self.rig.trace(kill_at=point).effects == self.effects[:point]
        # Whatever shows at the mount point may be written to at once, by a service that did not wait.
        early = {"early": "written-before-the-recovery"} if self.rig.is_mounted() else {}
        self.rig.write(early)
        return self.files | early

    def end_guest(self, point: int) -> Files:
        print(f"QEMU ends at point {point} of {len(self.effects)}: {self.effects[point - 1]}")
        self.rig.load(self.job)
        self.rig.cut_power(point, self.effects[point - 1])
        return self.files

    def keep_prefix(self, cut: int) -> Files:
        print(f"cut after {cut} of {len(self.history.events)} events, all kept")
        self.rig.load(self.job)
        keep_prefix(self.history, self.rig.image, cut)
        return self.history.safe_at(cut)

    def lose_writes(self, cut: int) -> Files:
        print(f"cut after {cut} of {len(self.history.events)} events, with unflushed ones lost or torn")
        self.rig.load(self.job)
        # The kernel itself needs ext4's superblock of two sectors to be written whole.
        unit = PAGE if cut in self.history.phases[MOUNT] else SECTOR
        cut_power(self.history, self.rig.image, cut, unit, self.generator)
        return self.history.safe_at(cut)

    def finish_here(self, files: Files) -> None:
        self.rig.check(self.job.up())
        self.rig.expect_service(files)

    def try_wrong_key(self) -> None:
        self.count("LUKS: wrong keys refused after a kill or a cut", int(self.rig.try_wrong_key()))

    def finish_elsewhere(self, files: Files) -> None:
        self.try_wrong_key()
        self.finish_here(files)

    # Trials

    def survive(self, fault: Callable[[int], Files], points: Sequence[int], what: str) -> None:
        assert points
        for point in points:
            self.finish_elsewhere(fault(point))
        self.count(f"LUKS: {what}", len(points))

    def kills(self, points: Sequence[int]) -> None:
        self.survive(self.kill, points, "kills finished by another node")

    def kills_on_one_node(self, points: Sequence[int]) -> None:
        for point in points:
            self.finish_here(self.kill(point))
        self.count("LUKS: kills finished by the same node", len(points))

    def prefix_cuts(self, cuts: Sequence[int]) -> None:
        self.survive(self.keep_prefix, cuts, "power cuts that kept a prefix of the writes")

    def lossy_cuts(self, phase: str, count: int) -> None:
        cuts = choose_cuts(self.history, phase, count, self.generator)
        self.survive(self.lose_writes, cuts, "power cuts that lost or tore unflushed writes")

    def real_cuts(self, points: Sequence[int]) -> None:
        self.survive(self.end_guest, points, "power cuts of a running guest")


def phases_of(events: list[Event]) -> dict[str, range]:
    """A rerun may skip a phase, which is then empty."""

    def last_write(offset: int, among: list[Event]) -> int:
        return max((n for n, e in enumerate(among, 1) if (e.kind, e.offset) == (WRITE, offset)), default=0)

    inner = last_write(DATA_OFFSET + MARKER_OFFSET, events)
    # mkfs may write where the outer marker was, but hardly a sector of zeros, through a mapping.
    zeroings = [
        event if event.data[:SECTOR] == bytes(SECTOR) else Event(FLUSH, 0, 0, b"") for event in events
    ]
    outer = last_write(MARKER_OFFSET, zeroings)
    ends = [1, outer + 1, max(outer, inner) + 1, len(events) + 1]
    return {
        phase: range(*span)
        for phase, span in zip((HEADER, MKFS, MOUNT), itertools.pairwise(ends), strict=True)
    }


class Erase(Campaign):
    """The old data shows whole or not at all, and the same command finishes the job."""

    def __init__(self, rig: Rig, scratch: Path, fs: str, old: str, count: Count) -> None:
        """The old volume has the same key, or no LUKS. One file fills it, so that any write does harm."""
        job = first_boot(scratch, fs, "zeros")
        self.old_up = job.up(KEY if old == "luks" else None)
        rig.load(job)
        rig.check(self.old_up)
        rig.check(f"/debian/usr/bin/yes | /debian/usr/bin/head -c 72M >{DATA}/old")
        self.checksum = rig.check(f"md5sum {DATA}/old")
        self.cut_short = scratch / "cut-short.img"
        super().__init__(rig, Job(fs, rig.save(scratch / f"old-{old}.img"), erases=True), count)

    def keep_later_half(self, cut: int) -> Files:
        """A superblock lies early in a write, so this tear spares it and damages what it describes."""
        events = self.history.events[:cut]
        flushed = max((number for number, event in enumerate(events, 1) if event.kind == FLUSH), default=0)
        files = self.keep_prefix(flushed)
        half = events[-1].length // 2 // SECTOR * SECTOR
        images.write(self.rig.image, events[-1].offset + half, events[-1].data[half:])
        return files

    def torn_first_writes(self, count: int) -> None:
        cuts = [number for number, event in enumerate(self.history.events, 1) if event.kind == WRITE]
        self.survive(self.keep_later_half, cuts[:count], "power cuts that lost or tore unflushed writes")

    def finish_elsewhere(self, files: Files) -> None:
        rig = self.rig
        rig.save(self.cut_short)
        self.try_wrong_key()
        if rig.run_watched(self.old_up).code == REFUSED:
            self.count("LUKS: cut erases that were refused", 1)
        elif rig.check(f"ls {DATA} | grep -vx lost+found || :"):
            assert rig.check(f"md5sum {DATA}/old") == self.checksum, "half-erased data is mounted"
            device = rig.check(f"awk '$2 == \"{DATA}\" {{ print $1 }}' /proc/mounts")
            rig.check(f"umount {DATA} && {FULL_CHECKS[self.job.fs]} {device}")
            self.count("LUKS: cut erases that left the old data whole", 1)
        else:
            rig.expect_service({})
            self.count("LUKS: cut erases that `up` finished", 1)

        rig.load(self.job, self.cut_short)
        rig.check(self.job.command)
        rig.check(f"{self.job.up()} && test ! -e {DATA}/old")
        rig.expect_service({})


def cut_twice(campaign: Campaign, scratch: Path, first: Callable[[], Files], name: str) -> None:
    """The run that should finish the job is killed in one trial, and loses power in another."""
    rig, files = campaign.rig, first()
    rerun = replace(campaign.job, before=rig.save(scratch / f"{name}.img"))
    again = Campaign(rig, rerun, campaign.count, files)
    phase = next(phase for phase, cuts in again.history.phases.items() if cuts)
    again.survive(again.kill, again.sample(again.matching(""), 1), "kills of a rerun")
    again.survive(again.lose_writes, again.sample(again.history.phases[phase], 1), "power cuts of a rerun")
    rerun.before.unlink()


def second_faults(campaign: Campaign, scratch: Path, phase: str, count: int) -> None:
    for point in campaign.sample(campaign.points(phase), count):
        cut_twice(campaign, scratch, partial(campaign.kill, point), f"kill-{point}")
    for cut in choose_cuts(campaign.history, phase, count, campaign.generator):
        cut_twice(campaign, scratch, partial(campaign.lose_writes, cut), f"cut-{cut}")


# What a killed cryptsetup or mkfs leaves on the disk is the same for any node. These leave more behind.
LEAVES_STATE = "^volinit|device-mapper|mknod|exit"
# The mapping exists by then, but does not yet name its disk.
LOADS_THE_TABLE = "^cryptsetup device-mapper 9$"
# The header does not depend on the file system, nor mkfs on what the blank volume read as.
HEADERS = [("ext4", "zeros"), ("ext4", "noise")]
INSIDES = [("ext4", "noise"), ("xfs", "zeros"), ("btrfs", "noise")]
Start = Callable[..., Campaign]


@pytest.fixture
def start(rig: Rig, scratch: Path, record_property: Count) -> Start:
    return lambda fs, content, **how: Campaign(
        rig, replace(first_boot(scratch, fs, content), **how), record_property
    )


@pytest.mark.parametrize(("fs", "old"), [whole("ext4", "luks"), whole("ext4", "plain")])
def test_cuts_in_an_erase(rig: Rig, scratch: Path, record_property: Count, fs: str, old: str) -> None:
    campaign = Erase(rig, scratch, fs, old, record_property)
    campaign.torn_first_writes(3)
    cuts = prefixes(campaign.history, HEADER)
    # Once the old superblock or header is gone, it no longer matters which it was.
    campaign.prefix_cuts(cuts if old == "luks" else cuts[:3])
    campaign.kills(campaign.sample(campaign.matching(""), 2))
    campaign.lossy_cuts(HEADER, 2)


@pytest.mark.parametrize(("fs", "content"), [whole("ext4", "zeros")])
def test_every_kill_that_leaves_something_on_the_node(start: Start, fs: str, content: str) -> None:
    campaign = start(fs, content)
    in_tools = campaign.sample(campaign.matching("^(mkfs|cryptsetup).* p?write"), 4)
    campaign.kills_on_one_node(campaign.matching(LEAVES_STATE) + in_tools)


@pytest.mark.parametrize(("fs", "content"), [whole(*blank) for blank in HEADERS])
def test_power_cuts_in_the_header(start: Start, fs: str, content: str) -> None:
    campaign = start(fs, content)
    campaign.prefix_cuts(prefixes(campaign.history, HEADER))
    campaign.lossy_cuts(HEADER, 20)


@pytest.mark.parametrize(("fs", "content"), [whole(*blank) for blank in INSIDES])
def test_power_cuts_from_mkfs_on(start: Start, fs: str, content: str) -> None:
    campaign = start(fs, content)
    for phase in (MKFS, MOUNT):
        campaign.prefix_cuts(prefixes(campaign.history, phase))
        campaign.lossy_cuts(phase, 6)


@pytest.mark.parametrize(
    ("fs", "content"), [whole("ext4", "zeros"), whole("xfs", "noise"), whole("btrfs", "zeros")]
)
def test_real_and_repeated_cuts(start: Start, scratch: Path, fs: str, content: str) -> None:
    campaign = start(fs, content)
    for phase in (HEADER, MKFS):
        campaign.real_cuts(campaign.sample(campaign.points(phase), 1))
        second_faults(campaign, scratch, phase, 1)


@pytest.mark.parametrize("content", [whole("noise")])
def test_cuts_with_the_real_key_derivation(start: Start, content: str) -> None:
    campaign = start("ext4", content, hasty=False)
    campaign.real_cuts(campaign.matching("^cryptsetup write")[-1:])


@pytest.mark.parametrize(("fs", "content"), [whole(*blank) for blank in INSIDES])
def test_every_kill_from_mkfs_on(start: Start, fs: str, content: str) -> None:
    campaign = start(fs, content)
    campaign.kills(campaign.points(MKFS))


@pytest.mark.parametrize("content", [whole(content) for content in CONTENTS])
def test_every_kill_in_the_header(start: Start, content: str) -> None:
    campaign = start("ext4", content)
    # luksFormat begins by zeroing the header's room, which on zeros changes nothing.
    skipped = campaign.matching("^cryptsetup ioctl")[1:] if content == "zeros" else []
    campaign.kills([point for point in campaign.points(HEADER) if point not in skipped])


@pytest.mark.parametrize("fs", [whole(fs) for fs in FILE_SYSTEMS])
def test_markers_that_come_back_never_format_a_used_volume(start: Start, rig: Rig, fs: str) -> None:
    campaign = start(fs, "zeros")
    events = campaign.history.events
    outer, inner = (
        next(event for event in events if event.offset == offset)
        for offset in (MARKER_OFFSET, DATA_OFFSET + MARKER_OFFSET)
    )

    def bring_back(*markers: Event) -> Files:
        files = campaign.keep_prefix(len(events))
        for marker in markers:
            images.write(rig.image, marker.offset, marker.data[:SECTOR])
        return files

    campaign.finish_elsewhere(bring_back(outer, inner))

    # Without its header, it looks much as if luksFormat had been killed.
    bring_back(outer)
    images.write(rig.image, 0, bytes(DATA_OFFSET))
    assert rig.run_watched(campaign.job.up()).code == REFUSED


@pytest.mark.parametrize("content", [whole("zeros")])
def test_the_campaign_fails_without_the_outer_marker(start: Start, rig: Rig, content: str) -> None:
    campaign = start("ext4", content)
    # This is amid the random bytes with which luksFormat fills the key slots.
    files = campaign.kill(campaign.matching("^cryptsetup write")[-15])
    rig.release()
    images.write(rig.image, MARKER_OFFSET, bytes(SECTOR))
    with pytest.raises(AssertionError, match=f"exited with {REFUSED}"):
        campaign.finish_elsewhere(files)


def test_some_kills_and_cuts(start: Start) -> None:
    campaign = start("ext4", seeded("luks").choice(CONTENTS))
    # luksFormat's last writes are those of the header's second copy, which then lacks the key slot.
    campaign.kills(campaign.matching("^cryptsetup write")[-2:-1])
    campaign.kills(campaign.sample(campaign.matching(""), 1))
    campaign.kills_on_one_node(campaign.matching(LOADS_THE_TABLE))
    campaign.lossy_cuts(HEADER, 2)
    campaign.real_cuts(campaign.sample(campaign.points(MKFS), 1))

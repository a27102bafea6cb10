"""Running mkfs, a format that was cut short, and `volinit format`."""

import fcntl
import struct
from collections.abc import Callable

import pytest

from support import MIB, images, wait_until
from support.aws import Cloud, Ec2Node, Volume
from support.clouds import image
from support.images import FILE_SYSTEMS, WORTH_KEEPING, Step, zero
from support.kills import interrupt_format
from support.usual import DATA, DOWN, FILES, TAGS, UP

MakeVolume = Callable[..., Volume]
Interrupt = Callable[..., Volume]
MIDWAY = {"at": "mkfs.* pwrite", "count": 20}
ALL_BUT_DONE = {"at": "mkfs.* exit"}


@pytest.fixture
def interrupt(aws: Cloud, node: Ec2Node, make_volume: MakeVolume) -> Interrupt:
    """A detached volume whose format was killed, and to which the steps were then applied."""

    def make(fs: str, when: dict[str, str], *steps: Step) -> Volume:
        volume = make_volume()
        interrupt_format(node, *UP, "--fs", fs, **when)
        aws.detach(volume)
        assert images.has_marker(volume.image)
        for step in steps:
            step(volume.image)
        return volume

    return make


def use(*options: str) -> Step:
    return lambda image: images.add_files(image, FILES, *options)


@pytest.mark.parametrize("fs", FILE_SYSTEMS)
@pytest.mark.parametrize("when", [MIDWAY, ALL_BUT_DONE], ids=["midway", "all-but-done"])
def test_another_node_finishes_it_even_after_a_resize(
    aws: Cloud, launch: Callable[..., Ec2Node], interrupt: Interrupt, fs: str, when: dict[str, str]
) -> None:
    volume = interrupt(fs, when)
    aws.resize(volume, 2)
    successor = launch()
    successor.run(*UP, "--fs", fs).ok()
    assert int(successor.sh(f"df -B1M --output=size {DATA} | tail -1")) > 1800
    successor.reboot()
    images.check(volume.flushed_image(), fs)
    assert not images.has_marker(volume.image)


def test_it_may_be_finished_as_another_file_system(node: Ec2Node, interrupt: Interrupt) -> None:
    volume = interrupt("btrfs", MIDWAY)
    node.run(*UP, "--fs", "ext4").ok("interrupted format")
    assert images.identify(volume.flushed_image(), "TYPE") == "ext4"


@pytest.mark.parametrize(
    ("fs", "steps"),
    [
        *((fs, [use()]) for fs in FILE_SYSTEMS),
        ("ext4", [use(), images.run("e2fsck -fy")]),
        ("xfs", [use(), images.run("xfs_repair")]),
        ("xfs", [use(), images.run("xfs_repair -L")]),
        ("xfs", [images.run("mkfs.ext4 -qF -E nodiscard"), use()]),
        ("ext4", [images.run("mkfs.ext4 -qF -E nodiscard"), use()]),
        ("ext4", [images.run("mkfs.xfs -qfK"), use()]),
    ],
)
def test_what_a_person_has_used_since_is_kept(
    node: Ec2Node, interrupt: Interrupt, fs: str, steps: list[Step]
) -> None:
    volume = interrupt(fs, ALL_BUT_DONE, *steps)
    assert images.has_marker(volume.image)
    assert node.run(*UP, "--json").ok().json[0]["formatted"] is False
    assert node.read(f"{DATA}/db") == "precious"
    assert not images.has_marker(volume.flushed_image())


@pytest.mark.parametrize(
    ("fs", "when", "steps"),
    [
        *((fs, ALL_BUT_DONE, [use(), zero(MIB)]) for fs in FILE_SYSTEMS),
        ("ext4", ALL_BUT_DONE, [zero(4096), use("-t", "ext4", "-o", "sb=131072")]),
        ("xfs", MIDWAY, [images.run("mkfs.ext4 -qF -E nodiscard"), zero(MIB)]),
        ("ext4", MIDWAY, [images.scribble(0, MIB)]),
        ("ext4", MIDWAY, [images.tar]),
        ("btrfs", MIDWAY, [images.one_partition("gpt")]),
        ("ext4", MIDWAY, [images.luks(2)]),
        ("ext4", MIDWAY, [images.lvm]),
        ("ext4", MIDWAY, [images.put(1024, struct.pack("<I12xI", 0xF2F52010, 12))]),  # F2FS
        ("ext4", MIDWAY, [images.put(132 << 10, struct.pack("<QQ", 0xBAB10C, 5000))]),  # ZFS
        ("ext4", MIDWAY, [images.raid_member]),
    ],
)
def test_a_marker_does_not_excuse_formatting_over_later_data(
    node: Ec2Node, interrupt: Interrupt, fs: str, when: dict[str, str], steps: list[Step]
) -> None:
    volume = interrupt(fs, when, *steps)
    before = volume.digest()
    node.run(*UP).expect(6, "marker")
    assert volume.digest() == before


def test_the_marker_of_another_volume_permits_nothing(
    aws: Cloud, node: Ec2Node, interrupt: Interrupt
) -> None:
    source = interrupt("xfs", MIDWAY)
    source.tags.clear()
    copy = aws.add_volume(TAGS)
    image.copy(source.image, copy.image)
    node.run(*UP).expect(6, source.id)
    assert copy.digest() == source.digest()


def test_a_damaged_marker_permits_nothing(node: Ec2Node, interrupt: Interrupt) -> None:
    volume = interrupt("ext4", MIDWAY, images.put(images.MARKER_OFFSET + 400, b"x"))
    before = volume.digest()
    node.run(*UP).expect(6)
    assert volume.digest() == before


@pytest.mark.parametrize("flags", [("--format", "never"), ("--read-only",)])
def test_a_format_is_finished_only_where_one_may_be_begun(
    node: Ec2Node, interrupt: Interrupt, flags: tuple[str, ...]
) -> None:
    volume = interrupt("xfs", ALL_BUT_DONE)
    before = volume.digest()
    node.run(*UP, *flags).expect(6, "interrupted format")
    assert volume.digest() == before


def test_the_marker_is_as_documented(interrupt: Interrupt) -> None:
    volume = interrupt("ext4", ALL_BUT_DONE)
    sector = images.read(volume.image, images.MARKER_OFFSET, 512)
    assert sector[16:24] == b"\1\0\0\0\0\0\0\0"
    assert sector[24:40].hex() == images.identify(volume.image, "UUID").replace("-", "")
    assert sector[44:508].rstrip(b"\0") == len(volume.id).to_bytes(4, "little") + volume.id.encode()


def test_what_mkfs_writes_over_the_marker_is_not_cleared(node: Ec2Node, make_volume: MakeVolume) -> None:
    volume = make_volume()
    overwrite = 'for device; do :; done; echo metadata | dd of="$device" bs=1M seek=63 conv=fsync'
    node.write("/run/bin/mkfs.ext4", f'#!/bin/sh\n/sbin/mkfs.ext4 "$@"\n{overwrite}\n', 0o755)
    node.run(*UP).ok()
    assert images.read(volume.flushed_image(), images.MARKER_OFFSET, 8) == b"metadata"


def test_mkfs_runs_under_the_disk_lock_and_dies_with_volinit(node: Ec2Node, make_volume: MakeVolume) -> None:
    volume = make_volume()
    node.write("/run/bin/mkfs.ext4", "#!/bin/sh\necho $$ >/run/pid\nexec sleep 999\n", 0o755)
    up = node.start(*UP)
    wait_until(node.path("/run/pid").exists, "mkfs to start")
    with open(node.device(volume), "rb") as device:
        with pytest.raises(BlockingIOError):
            fcntl.flock(device, fcntl.LOCK_SH | fcntl.LOCK_NB)
        up.kill()
        fcntl.flock(device, fcntl.LOCK_SH)  # mkfs shares the lock, so this returns once it is dead
    node.sh("rm /run/bin/mkfs.ext4")
    node.run(*UP).ok("interrupted format")


def test_it_waits_for_whoever_has_locked_the_disk(node: Ec2Node, make_volume: MakeVolume) -> None:
    volume = make_volume()
    with open(node.device(volume), "rb") as device:
        fcntl.flock(device, fcntl.LOCK_SH)
        up = node.start(*UP)
        up.wait_for_log("has locked")
        images.tool("mkfs.xfs", "-q", node.device(volume))
    up.wait().ok("found xfs")


@pytest.mark.parametrize("command", [UP, DOWN], ids=["up", "down"])
def test_the_wait_for_the_disk_lock_ends_at_the_timeout(
    node: Ec2Node, make_volume: MakeVolume, command: tuple[str, ...]
) -> None:
    with open(node.device(make_volume()), "rb") as device:
        fcntl.flock(device, fcntl.LOCK_SH)
        node.run(*command, "--timeout", "2s").expect(4, "cannot lock", "lslocks")


@pytest.mark.parametrize(
    ("script", "fact"),
    [
        ("echo out of luck >&2; exit 3", "exited with 3: out of luck"),
        ("kill -9 $$", "signal 9"),
        ("true", "does not hold the new file system"),
    ],
)
def test_a_failed_mkfs_is_reported_and_redone(
    node: Ec2Node, make_volume: MakeVolume, script: str, fact: str
) -> None:
    make_volume()
    node.write("/run/bin/mkfs.ext4", f"#!/bin/sh\n{script}\n", 0o755)
    node.run(*UP).expect(7, fact)
    node.sh("rm /run/bin/mkfs.ext4")
    node.run(*UP).ok()


def test_a_missing_mkfs_is_named_before_anything_is_written(node: Ec2Node, make_volume: MakeVolume) -> None:
    volume = make_volume()
    node.sh('mount --bind /dev/null "$(command -v mkfs.xfs)"')
    node.run(*UP, "--fs", "xfs").expect(7, "mkfs.xfs", "xfsprogs")
    assert volume.is_zeros()


def test_mkfs_arguments_reach_mkfs_without_bringing_discard_back(
    node: Ec2Node, make_volume: MakeVolume
) -> None:
    volume = make_volume(images.put(700 * MIB + 8192, b"unsampled"))
    node.run(*UP, "--mkfs-arg=-m 0", "--mkfs-arg=-E", "--mkfs-arg=stride=16").ok()
    report = " ".join(images.tool("dumpe2fs", "-h", volume.flushed_image()).split())
    assert "Reserved block count: 0 " in report and "RAID stride: 16" in report
    assert images.read(volume.image, 700 * MIB + 8192, 9) == b"unsampled"


@pytest.mark.parametrize(
    ("flags", "fact"),
    [
        (["--mkfs-arg=-E discard"], "discard"),
        (["--mkfs-arg=-Urandom"], "UUID"),
        (["--fs=xfs", "--mkfs-arg=-m uuid=1"], "UUID"),
        (["--fs=btrfs", "--mkfs-arg=/dev/null"], "device"),
        (["--fs=xfs", "--label=thirteen-char"], "12 bytes"),
    ],
)
def test_dangerous_arguments_are_refused_at_once(
    aws: Cloud, node: Ec2Node, flags: list[str], fact: str
) -> None:
    node.run(*UP, *flags).expect(2, fact)
    assert aws.log == []


@pytest.mark.parametrize(
    ("name", "fs"),
    [
        ("ext4-and-btrfs", "xfs"),
        ("raid-member-with-ext4", "ext4"),
        ("gpt", "btrfs"),
        ("luks2", "ext4"),
        ("lvm", "xfs"),
    ],
)
def test_an_erase_leaves_only_the_new_file_system_and_needs_no_cloud(
    aws: Cloud, node: Ec2Node, make_volume: MakeVolume, name: str, fs: str
) -> None:
    volume = make_volume(*WORTH_KEEPING[name][0])
    node.run("format", "--id", volume.id, "--erase", "--fs", fs).ok("erasing")
    assert aws.calls() == []
    assert images.tool("wipefs", "--noheadings", "--output=TYPE", volume.flushed_image()).split() == [fs]
    images.check(volume.image, fs)
    assert node.run(*UP, "--json").ok().json[0]["formatted"] is False


def test_an_erase_must_be_spelled_out(node: Ec2Node, make_volume: MakeVolume) -> None:
    volume = make_volume(files=FILES)
    before = volume.digest()
    node.run("format", "--id", volume.id).expect(2, "--erase")
    assert volume.digest() == before


def test_a_mounted_volume_is_not_erased(node: Ec2Node, make_volume: MakeVolume) -> None:
    volume = make_volume(files=FILES)
    node.run(*UP).ok()
    node.run("format", "--id", volume.id, "--erase").expect(4, DATA)
    assert node.read(f"{DATA}/db") == "precious"


def test_up_finishes_an_erase_that_was_killed_during_mkfs(node: Ec2Node, make_volume: MakeVolume) -> None:
    volume = make_volume(files=FILES, snapshot_id="snap-01")
    node.run(*UP).ok()
    node.reboot()
    interrupt_format(node, "format", "--id", volume.id, "--erase", "--fs", "xfs", **MIDWAY)
    node.run(*UP, "--fs", "xfs").ok("interrupted format")
    assert node.sh(f"ls {DATA}") == ""

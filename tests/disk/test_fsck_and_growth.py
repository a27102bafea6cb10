"""Checking before the mount, and growing after it."""

from collections.abc import Callable

import pytest

from support import images
from support.aws import Cloud, Ec2Node, Volume
from support.clouds import image
from support.images import FILE_SYSTEMS
from support.usual import DATA, FILES, TAGS, UP

MakeVolume = Callable[..., Volume]
ERRORS = images.run("tune2fs -E force_fsck")


def size_mib(node: Ec2Node) -> int:
    return int(node.sh(f"df -B1M --output=size {DATA} | tail -1"))


@pytest.mark.parametrize(
    ("steps", "policy", "runs"),
    [
        ([], "auto", False),
        ([ERRORS], "auto", True),
        ([images.run("tune2fs -c 2 -C 2")], "auto", True),
        ([images.run("tune2fs -i 1d -T 20200101")], "auto", True),
        ([images.run("tune2fs -O ^has_journal"), images.run("debugfs -w -f -", "ssv state 0")], "auto", True),
        ([], "always", True),
        ([ERRORS], "never", False),
    ],
)
def test_e2fsck_runs_only_when_called_for(
    node: Ec2Node, make_volume: MakeVolume, steps: list[images.Step], policy: str, runs: bool
) -> None:
    make_volume(*steps, files=FILES)
    node.write("/run/bin/e2fsck", '#!/bin/sh\ntouch /run/checked\nexec /sbin/e2fsck "$@"\n', 0o755)
    node.run(*UP, "--fsck", policy).ok()
    assert node.path("/run/checked").exists() == runs
    assert node.read(f"{DATA}/db") == "precious"


def test_what_e2fsck_cannot_repair_by_itself_is_not_mounted(node: Ec2Node, make_volume: MakeVolume) -> None:
    make_volume(images.run("debugfs -w -f -", "unlink db"), ERRORS, files=FILES)
    node.run(*UP).expect(7, "e2fsck", "exited with 4", "snapshot")
    assert node.mounted(DATA) is None


@pytest.mark.parametrize(("step", "code"), [(ERRORS, 7), (images.run("tune2fs -c 2 -C 2"), 0)])
def test_a_missing_e2fsck_stops_a_boot_only_if_there_are_errors(
    node: Ec2Node, make_volume: MakeVolume, step: images.Step, code: int
) -> None:
    make_volume(step, files=FILES)
    node.sh('mount --bind /dev/null "$(command -v e2fsck)"')
    node.run(*UP).expect(code, "e2fsprogs")


def test_the_timeout_does_not_interrupt_a_slow_check(node: Ec2Node, make_volume: MakeVolume) -> None:
    volume = make_volume(ERRORS, files=FILES)
    node.write("/run/bin/e2fsck", '#!/bin/sh\nsleep 3.1\nexec /sbin/e2fsck "$@"\n', 0o755)
    node.run(*UP, "--timeout", "3s").ok()
    assert node.has_mounted(volume, DATA)


@pytest.mark.parametrize("fs", FILE_SYSTEMS)
def test_a_copy_taken_while_mounted_comes_up_beside_its_source_with_no_tool(
    aws: Cloud, node: Ec2Node, make_volume: MakeVolume, fs: str
) -> None:
    source = make_volume(fs=fs)
    node.run(*UP).ok()
    node.sh(f"echo precious | dd of={DATA}/db conv=fsync")
    copy = aws.add_volume({"copy": "yes"})
    image.copy(source.image, copy.image)
    aws.attach(copy, node.instance)
    if fs == "btrfs":
        # After a failed mount in another test, the kernel ties this loop device to that file system.
        node.sh(f"btrfs device scan --forget {node.device(copy)} || true")
    node.sh("mount -t tmpfs none /usr/sbin")
    node.run("up", "--id", copy.id, "--mount", "/mnt/copy").ok()
    assert node.has_mounted(copy, "/mnt/copy")
    assert node.read("/mnt/copy/db") == "precious\n"


@pytest.mark.parametrize("fs", ["xfs", "btrfs"])
@pytest.mark.parametrize("flags", [(), ("--subdir", "data")])
def test_a_file_system_grows_to_fill_its_volume(
    aws: Cloud, node: Ec2Node, make_volume: MakeVolume, fs: str, flags: tuple[str, ...]
) -> None:
    volume = make_volume(fs=fs)
    aws.resize(volume, 2)
    node.run(*UP, *flags).ok("grew", "2 GiB")
    assert size_mib(node) > 1900
    aws.resize(volume, 3)
    node.run(*UP, *flags).ok("grew")
    assert size_mib(node) > 2900
    assert "grew" not in node.run(*UP, *flags).ok().stderr


def test_a_full_volume_is_grown_before_a_directory_is_made_on_it(
    aws: Cloud, node: Ec2Node, make_volume: MakeVolume
) -> None:
    volume = make_volume(fs="xfs")
    node.run(*UP).ok()
    node.sh(f"""
        cd {DATA}; touch full
        for size in 64M 4M 128K 4K; do while fallocate -o $(stat -c%s full) -l $size full; do :; done; done
        ! mkdir new
    """)
    aws.resize(volume, 2)
    node.run(*UP, "--bind", "new:/srv/new").ok("grew")


@pytest.mark.parametrize("flag", ["--no-grow", "--read-only"])
def test_growth_can_be_declined(aws: Cloud, node: Ec2Node, make_volume: MakeVolume, flag: str) -> None:
    aws.resize(make_volume(fs="xfs"), 2)
    node.run(*UP, flag).ok()
    assert size_mib(node) <= 1024


def test_a_failed_growth_is_a_warning(aws: Cloud, node: Ec2Node) -> None:
    volume = aws.add_volume(TAGS, files=FILES)
    aws.resize(volume, 2)
    up = node.spawn("setpriv", "--bounding-set", "-sys_resource", "volinit", *UP)
    up.wait().ok("warning: cannot grow", "CAP_SYS_RESOURCE")
    assert node.has_mounted(volume, DATA)

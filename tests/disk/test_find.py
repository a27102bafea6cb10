"""Which block device is the volume. Loop devices have no serial, so some get one in a copy of sysfs."""

import os
from collections.abc import Callable
from pathlib import Path

import pytest

from support import GIB, images
from support.aws import Cloud, Ec2Node
from support.aws.hypervisor import link_name
from support.clouds import image
from support.loop import Loop
from support.node import Node
from support.usual import BRIEFLY, DATA, FILES, TAGS

CINDER = "6a1b2c3d-1111-4222-8333-444455556666"
MakeDisk = Callable[..., Loop]


@pytest.fixture
def make_disk(scratch: Path, make_loop: Callable[..., Loop]) -> MakeDisk:
    def make(name: str, size: int = GIB) -> Loop:
        images.tool("truncate", f"-s{size}", scratch / name)
        if size:
            image.make_file_system(scratch / name, "ext4", {"name": name})
        return make_loop(scratch / name)

    return make


def show(node: Node, loop: Loop, attributes: dict[str, str]) -> None:
    place = f"/run/sysfs/{loop.path.name}"
    for name, value in {"dev": Path("/sys/block", loop.path.name, "dev").read_text(), **attributes}.items():
        node.write(f"{place}/{name}", value)
    node.sh('mount --bind "$1" "/sys/block/$2"', place, loop.path.name)


def up(id: str) -> tuple[str, ...]:
    provider = "aws" if id.startswith("vol-") else "openstack"
    return ("up", "--provider", provider, "--id", id, "--no-attach", "--mount", DATA)


@pytest.mark.parametrize(
    ("id", "attributes"),
    [
        ("vol-0123456789abcdef0", {"device/serial": "vol0123456789abcdef0\n"}),
        ("vol-01234567", {"device/serial": "vol01234567         \n"}),
        (CINDER, {"serial": CINDER[:20]}),
        (CINDER, {"device/vpd_pg80": f"\0\x7f\0\x24{CINDER}"}),
        (CINDER, {"device/vpd_pg80": f"\0\x7f\0\x14{CINDER[:20]}"}),
        (CINDER, {"device/wwid": f"naa.{CINDER.replace('-', '')}\n"}),
    ],
)
def test_the_kernels_serial_is_enough(
    machine: Node, make_disk: MakeDisk, id: str, attributes: dict[str, str]
) -> None:
    show(machine, make_disk("other"), {"device/serial": "vol0123456789abcdef1\n", "serial": ""})
    show(machine, make_disk("wanted"), attributes)
    machine.run(*up(id)).ok()
    assert machine.read(f"{DATA}/name") == "wanted"


def test_a_stale_link_is_overruled_by_the_serial(aws: Cloud, node: Ec2Node, make_disk: MakeDisk) -> None:
    volume, other = aws.add_volume(TAGS), make_disk("other")
    show(node, other, {"device/serial": "vol0fffffffffffffff0\n"})
    node.link(link_name(volume), other)
    node.run(*up(volume.id), *BRIEFLY).expect(4)
    assert node.mounted(DATA) is None


def test_two_disks_with_one_short_serial_are_refused(machine: Node, make_disk: MakeDisk) -> None:
    disks = [make_disk("a"), make_disk("b")]
    for disk in disks:
        show(machine, disk, {"serial": CINDER[:20]})
    machine.run(*up(CINDER)).expect(6, *(str(disk.path) for disk in disks))


def test_a_hidden_path_of_a_multipath_disk_is_no_rival(machine: Node, make_disk: MakeDisk) -> None:
    show(machine, make_disk("path"), {"serial": CINDER, "hidden": "1\n"})
    show(machine, make_disk("wanted"), {"serial": CINDER, "hidden": "0\n"})
    machine.run(*up(CINDER)).ok()
    assert machine.read(f"{DATA}/name") == "wanted"


def test_a_link_that_comes_late_in_a_directory_that_comes_late(
    aws: Cloud, node: Ec2Node, make_disk: MakeDisk
) -> None:
    volume, disk = aws.add_volume(TAGS), make_disk("wanted")
    node.sh("rmdir /dev/disk/by-id")
    waiting = node.start(*up(volume.id))
    waiting.wait_for_log("waiting")
    node.sh('mkdir /dev/disk/by-id; ln -s "$1" "/dev/disk/by-id/$2-ns-1"', disk.path, link_name(volume))
    waiting.wait().ok()
    assert node.read(f"{DATA}/name") == "wanted"


def test_a_device_with_no_size_yet_is_waited_for_and_not_taken_for_blank(
    aws: Cloud, node: Ec2Node, make_disk: MakeDisk
) -> None:
    volume, disk = aws.add_volume(TAGS), make_disk("late", size=0)
    node.link(link_name(volume), disk)
    waiting = node.start(*up(volume.id), "--json")
    waiting.wait_for_log("waiting")
    os.truncate(disk.image, GIB)
    image.make_file_system(disk.image, "ext4", FILES)
    disk.resize()
    assert waiting.wait().ok().json[0]["formatted"] is False
    assert node.read(f"{DATA}/db") == "precious"


def test_a_link_that_moves_after_the_probe_does_not_move_mkfs(
    aws: Cloud, node: Ec2Node, make_disk: MakeDisk
) -> None:
    volume, other = aws.add_volume(TAGS, attached_to=node.instance), make_disk("other")
    before = image.digest(other.image)
    move = f"ln -sf {other.path} /dev/disk/by-id/{link_name(volume)}"
    node.write("/run/bin/mkfs.ext4", f'#!/bin/sh\n{move}\nexec /sbin/mkfs.ext4 "$@"\n', 0o755)
    node.run(*up(volume.id)).ok()
    other.flush()
    assert node.has_mounted(volume, DATA) and image.digest(other.image) == before

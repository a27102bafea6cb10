"""Other people's data: under a leftover marker, on an encrypted volume's noise, and behind a file system."""

import random
import struct
import subprocess
from collections.abc import Callable
from pathlib import Path

import pytest

from support import GIB, KIB, MIB, images
from support.aws import Cloud, Ec2Node, Volume
from support.images import Step
from support.kills import interrupt_format
from support.loop import Loop
from support.usual import DATA, FILES, UP

MakeVolume = Callable[..., Volume]
NOISE = {"encrypted": True, "noise": True, "bytes_per_gib": 96 * MIB}


def shell(script: str) -> Step:
    """The image is $1, and $2 is a directory with a file that does not compress."""

    def run(image: Path) -> None:
        source = image.with_suffix(".source")
        source.mkdir()
        (source / "db").write_bytes(random.Random(1).randbytes(256 * KIB))
        subprocess.run(["sh", "-ec", script, "sh", image, source], check=True, capture_output=True)

    return run


def copied(command: str) -> Step:
    """For a tool that writes a file of its own, named $3, which is then laid over the volume."""
    return shell(f'set -- "$@" "$2.out"; {command}; dd if="$3" of="$1" conv=notrunc')


# All of these but the last two leave the first sector alone.
FORMATS: dict[str, Step] = {
    "JFS": images.run("mkfs.jfs -q"),
    "ReiserFS": images.run("mkreiserfs -qff"),
    "Minix": shell('mkfs.minix "$1" 4096'),
    "UDF": images.run("mkudffs --bootarea=preserve"),
    "EROFS": copied('mkfs.erofs "$3" "$2"'),
    "swap": images.run("mkswap --pagesize 8192"),
    "exFAT": images.run("mkfs.exfat"),
    "squashfs": copied('mksquashfs "$2" "$3"'),
}


def expect_untouched(node: Ec2Node, volume: Volume, *facts: str) -> None:
    __tracebackhide__ = True
    before = volume.digest()
    node.run(*UP).expect(6, *facts)
    assert volume.digest() == before


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("mkfs", ["failed", "killed"])
def test_a_format_that_a_person_made_after_ours_went_wrong(
    aws: Cloud, node: Ec2Node, make_volume: MakeVolume, name: str, mkfs: str
) -> None:
    volume = make_volume()
    if mkfs == "killed":
        interrupt_format(node, *UP, at="mkfs.* pwrite", count=20)
    else:
        node.write("/run/bin/mkfs.ext4", "#!/bin/sh\nexit 1\n", 0o755)
        node.run(*UP).expect(7)
    node.reboot()
    aws.detach(volume)
    assert images.has_marker(volume.image) == (mkfs == "killed")
    FORMATS[name](volume.image)
    expect_untouched(node, volume, name)


def test_a_failed_mkfs_leaves_noise_as_it_found_it(node: Ec2Node, make_volume: MakeVolume) -> None:
    volume = make_volume(**NOISE)
    before = volume.digest()
    node.write("/run/bin/mkfs.ext4", "#!/bin/sh\nexit 1\n", 0o755)
    node.run(*UP).expect(7, "start the format again")
    assert volume.digest() == before


def test_no_retry_is_promised_once_mkfs_has_overwritten_the_marker(
    node: Ec2Node, make_volume: MakeVolume
) -> None:
    make_volume()
    overwrite = 'for device; do :; done; echo metadata | dd of="$device" bs=1M seek=63 conv=fsync'
    node.write("/run/bin/mkfs.ext4", f"#!/bin/sh\n{overwrite}\nexit 1\n", 0o755)
    assert "next run" not in node.run(*UP).expect(7, "--erase").stderr


@pytest.mark.parametrize(
    ("command", "fact"),
    [
        ("xz", "xz"),
        ("gzip", "gzip"),
        ("zstd", "Zstandard"),
        ("openssl enc -aes-256-ctr -pbkdf2 -k key", "OpenSSL"),
        ("sh -c 'echo age-encryption.org/v1; echo -- X25519 key; cat'", "blkid -p"),
    ],
)
def test_a_stream_on_noise(node: Ec2Node, make_volume: MakeVolume, command: str, fact: str) -> None:
    expect_untouched(node, make_volume(copied(f'{command} <"$2/db" >"$3"'), **NOISE), fact)


def drbd(image: Path) -> None:
    loop = Loop(image)
    try:
        images.tool("drbdmeta", "--force", "-", "v09", loop.path, "internal", "create-md", "1")
    finally:
        loop.detach()
    assert images.identify(image, "TYPE") == "drbd"


def xfs_of(size: int) -> Step:
    return images.run(f"mkfs.xfs -qfK -d size={size}")


@pytest.mark.parametrize("size", [1, 2], ids=["as-made", "enlarged"])
@pytest.mark.parametrize("gap", [MIB, 100 * MIB])
def test_a_drbd_backing_disk(aws: Cloud, node: Ec2Node, make_volume: MakeVolume, size: int, gap: int) -> None:
    volume = make_volume(xfs_of(GIB - gap), drbd)
    aws.resize(volume, size)
    expect_untouched(node, volume, "DRBD")


def test_an_intel_raid_member(node: Ec2Node, make_volume: MakeVolume) -> None:
    header = images.put(-KIB, b"Intel Raid ISM Cfg Sig. 1.1.00")
    expect_untouched(node, make_volume(images.shorter_ext4, header), "Intel RAID")


def test_a_raid_header_where_the_volume_once_ended(
    aws: Cloud, node: Ec2Node, make_volume: MakeVolume
) -> None:
    volume = make_volume(images.raid_member)
    aws.resize(volume, 7)
    expect_untouched(node, volume, "md RAID")


def test_a_zfs_pool_over_an_old_superblock(node: Ec2Node, make_volume: MakeVolume) -> None:
    label = struct.pack(">BB2xIIIII8s", 1, 1, 0, 1, 36, 32, 7, b"version")
    expect_untouched(node, make_volume(images.put(16 * KIB, label), files=FILES), "ZFS")


VERITY = f'veritysetup format --data-blocks={512 * MIB // 4096} --hash-offset={512 * MIB} "$1" "$1"'


@pytest.mark.parametrize(
    ("step", "fact"),
    [(shell(VERITY), "dm-verity"), (images.put(-8 * KIB, b"someone's notes"), "data of no known format")],
)
def test_nothing_is_grown_over(node: Ec2Node, make_volume: MakeVolume, step: Step, fact: str) -> None:
    volume = make_volume(xfs_of(512 * MIB), step)
    behind = images.read(volume.image, 512 * MIB, MIB), images.read(volume.image, GIB - MIB, MIB)
    node.run(*UP).ok("warning", "not grown", fact)
    assert int(node.sh(f"df -B1M --output=size {DATA} | tail -1")) <= 512
    image = volume.flushed_image()
    assert (images.read(image, 512 * MIB, MIB), images.read(image, GIB - MIB, MIB)) == behind


def test_btrfs_on_two_devices(node: Ec2Node, make_volume: MakeVolume) -> None:
    first, second = make_volume(tags={}), make_volume()
    images.tool("mkfs.btrfs", "-q", "-draid1", "-mraid1", node.device(first), node.device(second))
    for _ in range(2):
        node.run(*UP).ok()
    node.run("status", *UP[1:]).ok()

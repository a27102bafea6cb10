"""What is formatted, and above all what is not."""

import struct
from collections.abc import Callable
from typing import Any

import pytest

from support import GIB, KIB, MIB, images
from support.aws import Cloud, Ec2Node, Volume
from support.aws.hypervisor import link_name
from support.images import FILE_SYSTEMS, SMALLEST, WORTH_KEEPING, put, zero
from support.loop import Loop
from support.recorder import READ, recording
from support.usual import DATA, FILES, TAGS, UP

MakeVolume = Callable[..., Volume]
NOISE: dict[str, Any] = {"encrypted": True, "noise": True, "bytes_per_gib": 32 * MIB}


def refused(node: Ec2Node, volume: Volume, *facts: str, flags: tuple[str, ...] = ()) -> None:
    __tracebackhide__ = True
    before = volume.digest()
    node.run(*UP, *flags).expect(6, volume.id, *facts)
    assert volume.digest() == before
    assert node.mounted(DATA) is None


@pytest.mark.parametrize("name", WORTH_KEEPING)
def test_data_without_a_file_system_is_refused_and_unchanged(
    node: Ec2Node, make_volume: MakeVolume, name: str
) -> None:
    steps, fact = WORTH_KEEPING[name]
    # Encrypted, so that the cloud's facts are as permissive as they can be.
    volume = make_volume(*steps, encrypted=True)
    refused(node, volume, fact, node.device(volume), "volinit format")


@pytest.mark.parametrize("length", [4 * KIB, 64 * KIB])
def test_btrfs_does_not_need_its_first_blocks(node: Ec2Node, make_volume: MakeVolume, length: int) -> None:
    make_volume(zero(length), fs="btrfs", files=FILES)
    assert node.run(*UP, "--json").ok().json[0]["formatted"] is False
    assert node.read(f"{DATA}/db") == "precious"


def test_the_repair_that_a_refusal_suggests_works(node: Ec2Node, make_volume: MakeVolume) -> None:
    make_volume(zero(KIB, KIB), files=FILES)
    command = node.run(*UP).expect(6).stderr.split("`")[1]
    assert node.spawn(*command.split(), "-y").wait().code == 1
    node.run(*UP).ok()
    assert node.read(f"{DATA}/db") == "precious"


@pytest.mark.parametrize("fs", FILE_SYSTEMS)
@pytest.mark.parametrize("content", ["zeros", "noise"])
def test_a_blank_volume_is_formatted_once(
    node: Ec2Node, make_volume: MakeVolume, fs: str, content: str
) -> None:
    volume = make_volume(**(NOISE | {"bytes_per_gib": SMALLEST[fs]} if content == "noise" else {}))
    assert node.run(*UP, "--fs", fs, "--label", "my data", "--json").ok().json[0]["formatted"] is True
    node.write(f"{DATA}/db", "precious")
    node.reboot()
    images.check(volume.flushed_image(), fs)
    assert images.identify(volume.image, "LABEL") == "my data"
    assert not images.has_marker(volume.image)

    [state] = node.run(*UP, "--label", "another", "--json").ok().json
    assert (state["fs"], state["formatted"]) == (fs, False)
    assert node.read(f"{DATA}/db") == "precious"


STRAY_MAGIC = [
    put(0x1C2, struct.pack(">I", 60000) + b"\x01GEM" + struct.pack(">II", 10, 1000)),  # an Atari table
    put(0, b"XFSB"),
    put(510, b"\x55\xaa"),
    put(512, b"EFI PART"),
    put(1024, b"H+"),
    put(1080, b"\x53\xef"),
    put(4086, b"SWAPSPACE2"),
    put(64 * KIB + 64, b"_BHRfS_M"),
    put(-8 * KIB, struct.pack("<I", 0xA92B4EFC)),
]


@pytest.mark.parametrize("fs", FILE_SYSTEMS)
def test_stray_magic_numbers_in_noise_do_not_stop_a_format(
    node: Ec2Node, make_volume: MakeVolume, fs: str
) -> None:
    make_volume(*STRAY_MAGIC, **NOISE | {"bytes_per_gib": SMALLEST[fs]})
    assert node.run(*UP, "--fs", fs, "--json").ok().json[0]["formatted"] is True


@pytest.mark.parametrize(
    ("steps", "fact"),
    [
        ([zero(4 * KIB)], "random bytes at byte 4096 but zeros at byte 0"),
        ([zero(512, MIB)], f"data of no known format at byte {MIB}"),
        ([put(446, bytes(4) + b"\x83" + bytes(3) + struct.pack("<II48xH", 2048, 9000, 0xAA55))], "MBR"),
        ([images.run("mkfs.ext4 -qF -E nodiscard"), images.scribble(0, MIB)], "e2fsck -b 8193 -B 1024"),
    ],
)
def test_an_encrypted_volume_with_anything_in_its_noise_is_refused(
    node: Ec2Node, make_volume: MakeVolume, steps: list[images.Step], fact: str
) -> None:
    refused(node, make_volume(*steps, **NOISE), fact)


def test_noise_on_a_volume_that_is_not_encrypted_is_refused(node: Ec2Node, make_volume: MakeVolume) -> None:
    refused(node, make_volume(**NOISE | {"encrypted": False}), "ciphertext")


@pytest.mark.parametrize("fields", [{"snapshot_id": "snap-01"}, {"source_volume_id": "vol-01", **NOISE}])
def test_a_copy_that_looks_blank_is_refused(
    node: Ec2Node, make_volume: MakeVolume, fields: dict[str, Any]
) -> None:
    refused(node, make_volume(**fields), "looks blank", "-01")


@pytest.mark.parametrize(
    ("flags", "fact"),
    [
        (("--format", "never"), "never"),
        (("--format", "tagged"), "volinit:format"),
        (("--read-only",), "read-only"),
        (("--mount-options", "ro"), "read-only"),
        (("--format", "never", "--dry-run"), "never"),
    ],
)
def test_a_blank_volume_stays_blank_when_the_flags_say_so(
    node: Ec2Node, make_volume: MakeVolume, flags: tuple[str, ...], fact: str
) -> None:
    refused(node, make_volume(), fact, flags=flags)


def test_a_tag_allows_one_format_and_is_then_removed(node: Ec2Node, make_volume: MakeVolume) -> None:
    volume = make_volume(tags=TAGS | {"volinit:format": "allowed"})
    node.run(*UP, "--format", "tagged").ok()
    assert node.has_mounted(volume, DATA)
    assert volume.tags == TAGS


def test_the_tag_does_not_allow_formatting_over_data(node: Ec2Node, make_volume: MakeVolume) -> None:
    volume = make_volume(images.tar, tags=TAGS | {"volinit:format": "allowed"})
    refused(node, volume, "tar archive", flags=("--format", "tagged"))


def test_another_file_system_than_the_one_asked_for_is_refused(
    node: Ec2Node, make_volume: MakeVolume
) -> None:
    refused(node, make_volume(files=FILES), "holds ext4", "xfs", flags=("--fs", "xfs"))


def test_a_file_system_that_lost_its_end_is_refused(node: Ec2Node, make_volume: MakeVolume) -> None:
    refused(node, make_volume(images.run("truncate -s 512M"), files=FILES), "512 MiB", "needs 1 GiB")


def test_a_dry_run_writes_nothing(node: Ec2Node, make_volume: MakeVolume) -> None:
    volume = make_volume()
    node.run(*UP, "--dry-run", "--seal").ok()
    assert volume.is_zeros()
    assert not node.path(DATA).exists()


@pytest.mark.parametrize(
    "unreadable", [range(GIB), range(512), range(GIB // 2, GIB // 2 + 1), range(GIB - 1, GIB)]
)
def test_an_unreadable_volume_is_not_blank(aws: Cloud, node: Ec2Node, unreadable: range) -> None:
    volume = aws.add_volume(TAGS)
    with recording(volume.image, unreadable) as disk:
        volume.file = disk.file
        aws.attach(volume, node.instance)
        node.run(*UP).expect(6, "cannot read", volume.id, "at byte")
        aws.detach(volume)
        assert [event for event in disk.changes() if event.length] == []


@pytest.mark.parametrize(("fields", "budget"), [({"size": 16384}, 12 * MIB), ({"fs": "xfs"}, 300 * KIB)])
def test_a_probe_reads_little(aws: Cloud, node: Ec2Node, fields: dict[str, Any], budget: int) -> None:
    volume = aws.add_volume(TAGS, **fields)
    with recording(volume.image) as disk:
        volume.file = disk.file
        aws.attach(volume, node.instance)

        def bytes_read() -> int:
            before = len(disk.events())
            node.run(*UP, "--dry-run").ok()
            return sum(event.length for event in disk.events()[before:] if event.kind == READ)

        # The recording also has the reads of any other process that scans all devices.
        assert 0 < min(bytes_read() for _ in range(3)) <= budget
        aws.detach(volume)


def test_what_the_page_cache_remembers_is_not_trusted(node: Ec2Node, make_volume: MakeVolume) -> None:
    volume = make_volume()
    node.sh('dd if="$1" of=/dev/null bs=1M count=70', node.device(volume))
    images.tool("mkfs.ext4", "-q", volume.image)
    uuid = images.identify(volume.image, "UUID")
    assert node.run(*UP, "--json").ok().json[0]["formatted"] is False
    assert images.identify(volume.flushed_image(), "UUID") == uuid


@pytest.mark.parametrize("fs", FILE_SYSTEMS)
def test_large_sectors(
    node: Ec2Node, make_volume: MakeVolume, make_loop: Callable[..., Loop], fs: str
) -> None:
    volume = make_volume()
    loop = make_loop(volume.image, sector_size=4096)
    node.link(link_name(volume), loop)
    node.run(*UP, "--fs", fs).ok(str(loop.path))
    node.reboot()
    images.check(loop.path, fs)
    assert node.run(*UP, "--json").ok().json[0]["formatted"] is False


@pytest.mark.parametrize("size", [16 * MIB, 64 * MIB + 512, 66 * MIB + 3 * 512, 128 * MIB + 512])
@pytest.mark.parametrize("noise", [False, True])
def test_small_and_odd_sizes(node: Ec2Node, make_volume: MakeVolume, size: int, noise: bool) -> None:
    volume = make_volume(bytes_per_gib=size, noise=noise, encrypted=noise)
    node.run(*UP).ok()
    node.reboot()
    images.check(volume.flushed_image(), "ext4")


@pytest.mark.parametrize("size", [512, MIB])
def test_a_tiny_device_is_refused(node: Ec2Node, make_volume: MakeVolume, size: int) -> None:
    refused(node, make_volume(bytes_per_gib=size), "16 MiB")


def test_a_blank_device_that_someone_holds_is_not_formatted(node: Ec2Node, make_volume: MakeVolume) -> None:
    volume = make_volume()
    hold = "import os, sys, time; os.open(sys.argv[1], os.O_EXCL); os.write(2, b'held'); time.sleep(99)"
    holder = node.spawn("/usr/bin/python3", "-c", hold, node.device(volume))
    holder.wait_for_log("held")
    node.run(*UP).expect(4, "in use", f"pid {holder.pid}")
    assert volume.is_zeros()

"""What volumes may hold: file systems, damaged ones, and other people's formats. Made with the real tools."""

import os
import random
import struct
import subprocess
import tarfile
import tempfile
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from support import KIB, MIB
from support.clouds.image import make_file_system
from support.loop import Loop

FILE_SYSTEMS = ("ext4", "xfs", "btrfs")
# Noise cannot be sparse, so it gets little more than the least that each mkfs accepts.
SMALLEST = {"ext4": 96 * MIB, "xfs": 304 * MIB, "btrfs": 128 * MIB}
FULL_CHECKS = {"ext4": "e2fsck -fn", "xfs": "xfs_repair -n", "btrfs": "btrfs check --readonly"}
MARKER_OFFSET = 63 * MIB
MARKER_MAGIC = b"volinit-format\n\0"

Step = Callable[[Path], object]


def tool(*command: str | Path, stdin: str = "") -> str:
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, errors="replace", check=False)
    assert done.returncode == 0, f"{command} exited with {done.returncode}:\n{done.stdout}{done.stderr}"
    return done.stdout


def read(image: Path, offset: int, length: int) -> bytes:
    with image.open("rb") as file:
        return os.pread(file.fileno(), length, offset)


def write(image: Path, offset: int, data: bytes) -> None:
    """A negative offset counts from the end."""
    with image.open("r+b") as file:
        os.pwrite(file.fileno(), data, offset % image.stat().st_size)


def fill_with_noise(image: Path) -> None:
    """Repeats a stretch of random bytes, which is far quicker than making them all."""
    noise, size = random.Random(image.name).randbytes(MIB + 4 * KIB), image.stat().st_size
    with image.open("r+b") as file:
        for offset in range(0, size, len(noise)):
            file.write(noise[: size - offset])


def has_marker(image: Path) -> bool:
    return read(image, MARKER_OFFSET, len(MARKER_MAGIC)) == MARKER_MAGIC


def identify(image: Path, key: str) -> str:
    """What blkid says of TYPE, UUID or LABEL."""
    return tool("blkid", "-p", "-o", "value", "-s", key, image).removesuffix("\n")


def check(image: Path, fs: str) -> None:
    """Fails unless an unmounted file system passes its own tool's full read-only check."""
    tool(*FULL_CHECKS[fs].split(), image)


@contextmanager
def mounted(image: Path, *options: str) -> Iterator[Path]:
    """Mounts an image as a person would, without volinit."""
    loop = Loop(image)
    try:
        with tempfile.TemporaryDirectory() as directory:
            tool("mount", *options, loop.path, directory)
            try:
                yield Path(directory)
            finally:
                tool("umount", directory)
    finally:
        loop.detach()


def add_files(image: Path, files: Mapping[str, str], *options: str) -> None:
    with mounted(image, *options) as top:
        for name, content in files.items():
            (top / name).parent.mkdir(parents=True, exist_ok=True)
            (top / name).write_text(content)


# Steps, from which the images below are made


def file_system(fs: str) -> Step:
    return lambda image: make_file_system(image, fs, {})


def run(command: str, stdin: str = "") -> Step:
    return lambda image: tool(*command.split(), image, stdin=stdin)


def put(offset: int, data: bytes) -> Step:
    return lambda image: write(image, offset, data)


def zero(length: int, offset: int = 0) -> Step:
    return lambda image: write(image, offset, bytes(length))


def scribble(offset: int, length: int) -> Step:
    return lambda image: write(image, offset, random.Random(offset).randbytes(length))


def partitions(label: str, fs: str = "ext4") -> Step:
    """Two partitions of 32 MiB and 320 MiB. The first is empty, and the second has a file system."""

    def make(image: Path) -> None:
        tool("sfdisk", "--no-reread", "--no-tell-kernel", image, stdin=f"label: {label}\n,32M\n,320M\n")
        loop = Loop(image)
        try:
            show_partitions(loop)
            tool(f"mkfs.{fs}", "-q", f"{loop.path}p2")
        finally:
            loop.detach()

    return make


def show_partitions(loop: Loop) -> None:
    """Not every kernel is built to read partition tables itself."""
    if not Path(f"{loop.path}p1").exists():
        tool("partx", "--add", loop.path)


def one_partition(label: str) -> Step:
    def make(image: Path) -> None:
        tool("sfdisk", "--no-reread", "--no-tell-kernel", image, stdin=f"label: {label}\n,600M\n")
        tool("mkfs.ext4", "-q", "-F", "-E", f"offset={MIB},nodiscard", image, "600M")

    return make


def luks(version: int, key: str = "key") -> Step:
    cheap = "--pbkdf pbkdf2 --pbkdf-force-iterations 1000"
    return run(f"cryptsetup -q --type luks{version} {cheap} --disable-locks --key-file - luksFormat", key)


def lvm(image: Path) -> None:
    loop = Loop(image)
    try:
        tool("pvcreate", "--devices", loop.path, loop.path)
    finally:
        loop.detach()


def raid_member(image: Path) -> None:
    """An md 1.0 superblock, which sits behind the data. mdadm would need a driver in the kernel."""
    sector = (image.stat().st_size // 512 - 16) & ~7
    block = bytearray(256)
    struct.pack_into("<II8x16s", block, 0, 0xA92B4EFC, 1, uuid.UUID(int=1).bytes)
    struct.pack_into("<I4xQ4xI", block, 72, 1, sector, 2)
    struct.pack_into("<QQ", block, 136, sector, sector)
    total = sum(struct.unpack("<64I", block))
    struct.pack_into("<I", block, 216, (total & 0xFFFFFFFF) + (total >> 32))
    write(image, sector * 512, bytes(block))
    assert identify(image, "TYPE") == "linux_raid_member"


def shorter_ext4(image: Path) -> None:
    tool("mkfs.ext4", "-q", image, f"{image.stat().st_size // MIB - 1}M")


def tar(image: Path) -> None:
    with image.open("r+b") as file, tarfile.open(fileobj=file, mode="w") as archive:
        archive.add(__file__, "notes.txt")


def second_signature(image: Path) -> None:
    with tempfile.NamedTemporaryFile(dir=image.parent) as other:
        other.truncate(image.stat().st_size)
        make_file_system(Path(other.name), "btrfs", {})
        write(image, 64 * KIB, read(Path(other.name), 64 * KIB, 4 * KIB))


def _damaged(fs: str, lengths: Mapping[str, int], fact: str) -> dict[str, tuple[list[Step], str]]:
    cases = {f"{fs}-first-{name}-zeroed": [file_system(fs), zero(length)] for name, length in lengths.items()}
    cases[f"{fs}-after-wipefs"] = [file_system(fs), run("wipefs -a")]
    return {name: (steps, fact) for name, steps in cases.items()}


_LONG = {"1M": MIB, "16M": 16 * MIB}
_ALL = {"4K": 4 * KIB, "64K": 64 * KIB, **_LONG}
_UNNAMED = "is not blank"

# How to make each image of 1 GiB that holds data but no mountable file system, and what its refusal must say.
WORTH_KEEPING: dict[str, tuple[list[Step], str]] = {
    **_damaged("ext4", _ALL, "e2fsck -b 32768 -B 4096"),
    **_damaged("xfs", _ALL, "xfs_repair"),
    **_damaged("btrfs", _LONG, "btrfs rescue super-recover"),
    "ext4-superblock-zeroed": ([file_system("ext4"), zero(KIB, KIB)], "e2fsck -b 32768 -B 4096"),
    "ext4-superblock-torn": ([file_system("ext4"), put(KIB + 0x34, b"\x07")], "bad checksum"),
    "xfs-superblock-torn": ([file_system("xfs"), put(108, b"torn")], "bad checksum"),
    "btrfs-superblock-torn": ([file_system("btrfs"), put(64 * KIB + 0x12B, b"torn")], "bad checksum"),
    "xfs-in-progress": ([file_system("xfs"), put(126, b"\x01")], "unfinished xfs"),
    "gpt": ([one_partition("gpt")], "--partition"),
    "gpt-header-wiped": ([one_partition("gpt"), zero(512, 512)], "partition table"),
    "gpt-first-17K-wiped": ([one_partition("gpt"), zero(17 * KIB)], "gdisk"),
    "mbr": ([one_partition("dos")], "MBR partition table"),
    "mbr-wiped": ([one_partition("dos"), zero(512)], "lost partition table"),
    "luks1": ([luks(1)], "LUKS header"),
    "luks2": ([luks(2)], "LUKS header"),
    "luks1-first-4K-zeroed": ([luks(1), zero(4 * KIB)], _UNNAMED),
    "luks2-first-4K-zeroed": ([luks(2), zero(4 * KIB)], "backup LUKS header"),
    "luks1-first-1M-zeroed": ([luks(1), scribble(2 * MIB, MIB), zero(MIB)], _UNNAMED),
    "luks2-first-1M-zeroed": ([luks(2), zero(MIB)], _UNNAMED),
    "plain-dm-crypt": ([scribble(0, 8 * MIB)], "random bytes at byte 0 but zeros"),
    "luks2-payload-alone": ([scribble(16 * MIB, 8 * MIB)], f"random bytes at byte {16 * MIB}"),
    "lvm": ([lvm], "LVM physical volume"),
    "lvm-first-4K-zeroed": ([lvm, zero(4 * KIB)], "data of no known format at byte 4096"),
    "raid-member": ([raid_member], "md RAID member"),
    "raid-member-with-ext4": ([shorter_ext4, raid_member], "md RAID member"),
    "swap": ([run("mkswap")], "swap area"),
    "tar": ([tar], "tar archive"),
    "ext4-and-btrfs": ([file_system("ext4"), second_signature], "wipefs"),
    "ext4-journal-device": (
        [run("mke2fs -q -O journal_dev -E lazy_journal_init=1")],
        "external ext4 journal",
    ),
    "64M-in-the-middle": ([scribble(301 * MIB, 64 * MIB)], _UNNAMED),
    "one-bit-near-the-start": ([put(4 * MIB - 1, b"\x01")], _UNNAMED),
    "one-bit-near-the-end": ([put(-4 * MIB, b"\x01")], _UNNAMED),
}

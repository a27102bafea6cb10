"""The sparse files that hold what is on volumes and snapshots."""

import errno
import hashlib
import os
import random
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from support import MIB

PAGE = 4096


def write_noise(image: Path) -> None:
    """Fills an image as a new encrypted volume reads. This takes as much memory as the image is large."""
    generator = random.Random(image.name)
    with image.open("r+b") as file:
        for _ in range(image.stat().st_size // MIB):
            file.write(generator.randbytes(MIB))


def copy(source: Path, target: Path) -> None:
    subprocess.run(["cp", "--sparse=always", source, target], check=True)


def make_file_system(image: Path, fs: str, files: Mapping[str, str]) -> None:
    with tempfile.TemporaryDirectory() as tree:
        Path(tree).chmod(0o755)
        for name, content in files.items():
            Path(tree, name).parent.mkdir(parents=True, exist_ok=True)
            Path(tree, name).write_text(content)
        populate = [{"ext4": "-d", "btrfs": "--rootdir"}[fs], tree] if files else []
        subprocess.run([f"mkfs.{fs}", "-q", *populate, image], check=True, stdout=subprocess.DEVNULL)


def pages(image: Path) -> Iterator[tuple[int, bytes]]:
    """Every page that is not zeros, with its offset."""
    with image.open("rb", buffering=0) as file:
        end = 0
        while True:
            try:
                start = file.seek(end, os.SEEK_DATA)
            except OSError as error:
                if error.errno == errno.ENXIO:
                    return
                raise
            end = file.seek(start, os.SEEK_HOLE)
            for offset in range(start, end, PAGE):
                if (page := os.pread(file.fileno(), PAGE, offset)) != bytes(PAGE):
                    yield offset, page


def digest(image: Path) -> str:
    checksum = hashlib.sha256()
    for offset, page in pages(image):
        checksum.update(offset.to_bytes(8) + page)
    return checksum.hexdigest()

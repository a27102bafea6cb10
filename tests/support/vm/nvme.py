"""NVMe disks as Google has them: namespaces of one controller, each with JSON in its Identify Namespace.

QEMU has no setting for those bytes, but answers each Identify from a structure in its memory. So they are
written there, and the guest's driver and the ioctl are the real ones.
"""

import json
import os
import struct
from pathlib import Path

from support import MIB

from .machine import Machine

_VENDORS_PART = 384
_IDENTITY_BYTES = 4096
_SECTOR = 512


class Controller:
    """Give `arguments` to the machine. Its namespaces are there from the start, with no names."""

    def __init__(self, directory: Path, namespaces: list[int]) -> None:
        self.images = {number: directory / f"namespace{number}.img" for number in namespaces}
        self.arguments = ["-device", "nvme,id=pd,serial=nvme_card-pd"]
        for number, image in self.images.items():
            image.touch()
            # No two have the same size, by which each one's structure is found.
            os.truncate(image, 32 * MIB + number * 4096)
            self.arguments += ["-drive", f"if=none,id=ns{number},format=raw,file={image}"]
            self.arguments += ["-device", f"nvme-ns,bus=pd,drive=ns{number},nsid={number}"]

    def name(self, vm: Machine, namespace: int, name: str) -> None:
        self.fill(vm, namespace, json.dumps({"device_name": name, "disk_type": "PERSISTENT"}).encode())

    def fill(self, vm: Machine, namespace: int, vendors_part: bytes) -> None:
        # The structure begins with the size, the capacity and the use, which are equal.
        start = struct.pack("<Q", self.images[namespace].stat().st_size // _SECTOR) * 3
        with open(f"/proc/{vm.pid}/mem", "r+b", buffering=0) as memory:
            places = [
                low + offset
                for low, high in _heaps(vm.pid)
                if (offset := os.pread(memory.fileno(), high - low, low).find(start)) >= 0
            ]
            assert len(places) == 1, f"QEMU has {len(places)} structures for namespace {namespace}"
            padded = vendors_part.ljust(_IDENTITY_BYTES - _VENDORS_PART, b"\0")
            os.pwrite(memory.fileno(), padded, places[0] + _VENDORS_PART)


def _heaps(pid: int) -> list[tuple[int, int]]:
    """Where the main thread, which makes the devices, allocates. The guest's memory is elsewhere."""
    lines = Path(f"/proc/{pid}/maps").read_text().splitlines()
    ranges = [line.split()[0].split("-") for line in lines if line.endswith("[heap]")]
    return [(int(low, 16), int(high, 16)) for low, high in ranges]

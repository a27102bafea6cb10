"""Real kernels under QEMU's software emulation, for tests that need a boot."""

import subprocess

from support import REPO

from .agent import Output
from .ec2 import Ec2Machine
from .guests import Guest, Root, RootDisk, images
from .machine import HOST_ADDRESS, HOST_NAME, Machine, ec2_smbios
from .tiny import LINUX_6_1, Kernel, tiny_guest

__all__ = [
    "HOST_ADDRESS",
    "HOST_NAME",
    "Ec2Machine",
    "Guest",
    "Kernel",
    "Machine",
    "Output",
    "Root",
    "RootDisk",
    "ec2_smbios",
    "prepare",
    "tiny_guest",
]


def prepare() -> None:
    images()
    LINUX_6_1.images()
    # scripts/package will need the crates that write the man pages.
    subprocess.run(["cargo", "fetch", "--locked", "--target", "host-tuple"], cwd=REPO, check=True)

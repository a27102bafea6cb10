"""The death of a mounted file system, on any kernel. Its image keeps all that was written before."""

import fcntl
import os
import struct

from support.directories import opened_directory
from support.loop import Loop
from support.node import Node

FS_IOC_SHUTDOWN = 0x8004587D
# With this argument, a shutdown leaves ext4 no journal to replay.
FLUSH_FIRST = struct.pack("I", 0)


def kill_file_system(node: Node, directory: str, loop: Loop) -> None:
    """ext4 and XFS shut down. Linux 6.18 cannot tell btrfs to, so a failed write turns that read-only."""
    if node.sh('findmnt -nfo FSTYPE "$1"', directory) == "btrfs":
        _fail_a_write(node, directory, loop)
        return
    with opened_directory(node.path(directory)) as opened:
        fcntl.ioctl(opened, FS_IOC_SHUTDOWN, FLUSH_FIRST)


def _fail_a_write(node: Node, directory: str, loop: Loop) -> None:
    node.sh('sync -f "$1"', directory)
    with loop.failing():
        node.sh('! (touch "$1" && btrfs filesystem sync "$1")', directory)
    assert os.statvfs(node.path(directory)).f_flag & os.ST_RDONLY

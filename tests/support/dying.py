"""The death of a mounted file system, on any kernel. Its image keeps all that was written before."""

import os

from support.loop import Loop
from support.node import Node


def kill_file_system(node: Node, directory: str, loop: Loop) -> None:
    """ext4 and XFS shut down. Linux 6.18 cannot tell btrfs to, so a failed write turns that read-only."""
    node.sh('sync -f "$1"', directory)
    if node.sh('findmnt -nfo FSTYPE "$1"', directory) != "btrfs":
        node.sh('xfs_io -x -c shutdown "$1"', directory)
        return
    with loop.failing():
        node.sh('! (touch "$1" && btrfs filesystem sync "$1")', directory)
    assert os.statvfs(node.path(directory)).f_flag & os.ST_RDONLY

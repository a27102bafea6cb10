"""`--existing-files copy` against `cp -a` and `sync`."""

import contextlib
import io
import os
import time
from pathlib import Path
from statistics import median

from figures import duration, table
from support import GIB, MIB
from support.aws import Ec2Node
from support.campaign import new_world
from support.usual import DATA, TAGS, UP

ROUNDS = 5
# How many files each tree has, and of what size.
TREES = {"1 GiB in 16 files": (16, GIB // 16), "100,000 files of 2 KiB": (100_000, 2048), "1 file": (1, 2048)}
BY_HAND = 'mount "$1" /srv; cp -a "$2/." /srv; sync -f /srv'


def plant(node: Ec2Node, count: int, size: int) -> None:
    content = os.urandom(size)
    for number in range(count):
        node.write(f"{DATA}/{number // 1000}/{number}", content)


def count_files(node: Ec2Node, directory: str) -> int:
    return int(node.sh('find "$1" -type f | wc -l', directory))


def compare(count: int, size: int, scratch: Path) -> list[str]:
    """Both get an attached volume with an empty file system, and take turns."""
    by_hand, by_volinit, peaks = [], [], []
    with new_world(scratch) as world, contextlib.redirect_stdout(io.StringIO()):
        node = world.launch()
        plant(node, count, size)
        device = node.device(world.aws.add_volume(TAGS, size=4, attached_to=node.instance))
        empty = 'rm -rf /var/lib/volinit; mkfs.ext4 -qF -E lazy_itable_init=0,lazy_journal_init=0 "$1"'
        for _ in range(ROUNDS):
            node.sh(empty, device)
            began = time.monotonic()
            node.sh(BY_HAND, device, DATA)
            by_hand.append(time.monotonic() - began)
            assert count_files(node, "/srv") == count
            node.sh("umount /srv")

            node.sh(empty, device)
            began = time.monotonic()
            timed = ("/usr/bin/time", "--format=%M", "--output=/run/peak")
            node.spawn(*timed, "volinit", *UP, "--existing-files", "copy").wait().ok("copied")
            by_volinit.append(time.monotonic() - began)
            peaks.append(int(node.read("/run/peak")) * 1024)
            assert node.mounted(DATA) and count_files(node, DATA) == count
            node.sh(f"umount {DATA}")
    own, other = median(by_volinit), median(by_hand)
    return [duration(own), duration(other), f"{own / other:.2f}", f"{max(peaks) / MIB:.1f} MiB"]


def report(scratch: Path) -> str:
    rows = [[name, *compare(count, size, scratch)] for name, (count, size) in TREES.items()]
    return table(["Files", "`up`", "`mount`, `cp -a` and `sync`", "Ratio", "Peak RSS of `up`"], rows)

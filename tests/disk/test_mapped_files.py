"""A process that has mapped a file and closed it still uses the file."""

from collections.abc import Callable

import pytest

from support.aws import Cloud, Ec2Node, Volume
from support.process import Process
from support.usual import DATA, DOWN, FILES, TAGS, UP

# Python's own mmap keeps a descriptor.
MAP = """
import ctypes, mmap, os, sys, time
file = os.open(sys.argv[1], os.O_RDWR)
assert ctypes.CDLL(None).mmap(None, ctypes.c_size_t(1), mmap.PROT_WRITE, mmap.MAP_SHARED, file, None) != -1
os.close(file)
print("mapped", file=sys.stderr)
time.sleep(600)
"""


def map_file(node: Ec2Node, path: str, *wrapper: str) -> Process:
    node.write(path, "rows")
    user = node.spawn(*wrapper, "/usr/bin/python3", "-c", MAP, path)
    user.wait_for_log("mapped")
    return user


@pytest.mark.parametrize("wrapper", [(), ("unshare", "--mount")], ids=["here", "in a sandbox"])
def test_it_is_neither_copied_nor_covered(aws: Cloud, node: Ec2Node, wrapper: tuple[str, ...]) -> None:
    aws.add_volume(TAGS)
    user = map_file(node, f"{DATA}/db", *wrapper)
    node.run(*UP, "--existing-files", "copy").expect(6, f"pid {user.pid}")
    assert aws.changes() == []


def test_a_mount_point_with_a_newline_is_no_way_around(aws: Cloud, node: Ec2Node) -> None:
    aws.add_volume(TAGS)
    user = map_file(node, "/mnt/two\nlines/db")
    node.sh('ln -s "$1" "$2"', "/mnt/two\nlines", DATA)
    node.run(*UP, "--existing-files", "copy").expect(6, f"pid {user.pid}")


def test_it_is_found_under_a_mount(node: Ec2Node, make_volume: Callable[..., Volume]) -> None:
    volume = make_volume(files=FILES)
    user = map_file(node, f"{DATA}/db")
    node.sh('mount "$1" "$2"', node.device(volume), DATA)
    node.run(*UP).expect(6, f"pid {user.pid}", "does not see the volume")


def test_on_the_volume_it_stops_only_down(node: Ec2Node, make_volume: Callable[..., Volume]) -> None:
    make_volume(files=FILES)
    node.run(*UP).ok()
    user = map_file(node, f"{DATA}/db")
    node.run(*UP).ok()
    assert f"pid {user.pid}" in node.run(*DOWN).stderr
    assert node.mounted(DATA)

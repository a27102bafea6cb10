"""What a copy counts, and trees and failures that could leave it incomplete."""

import itertools
from collections.abc import Callable

import pytest

from support import MIB
from support.aws import Cloud, Ec2Node, Volume
from support.images import FILE_SYSTEMS
from support.kills import trace
from support.usual import DATA, UP

COPY = (*UP, "--existing-files", "copy")
MakeVolume = Callable[..., Volume]
FEW_OPEN_FILES = ("prlimit", "--nofile=1024:1024")
NEST = """
import os, sys
os.makedirs(sys.argv[1], exist_ok=True)
os.chdir(sys.argv[1])
for depth in range(int(sys.argv[2])):
    for name in "az":
        os.close(os.open(f"{name}{depth}", os.O_CREAT))
    os.mkdir(f"d{depth % 7}")
    os.close(os.open("last", os.O_CREAT))
    os.chdir(f"d{depth % 7}")
"""
LINK = """
import os, sys
os.chdir(sys.argv[1])
for number in range(10, 100_000):
    os.link(str(number % 10), str(number))
"""


def nest(node: Ec2Node, depth: int) -> list[str]:
    # It goes with the node, since Python could not delete such a tree.
    node.sh("mount -t tmpfs deep /mnt")
    node.spawn("/usr/bin/python3", "-c", NEST, DATA, depth).wait().ok()
    return names(node)


def names(node: Ec2Node) -> list[str]:
    script = 'find "$1" -mindepth 1 -name lost+found -prune -o -printf "%d %y %f %U\\n" | sort'
    return node.sh(script, DATA).splitlines()


@pytest.mark.parametrize(("depth", "fs"), [(5000, "ext4"), *[(600, fs) for fs in FILE_SYSTEMS]])
def test_a_deep_tree_is_copied_whole_with_few_open_files(
    node: Ec2Node, make_volume: MakeVolume, depth: int, fs: str
) -> None:
    volume, original = make_volume(), nest(node, depth)
    assert len(original) == 4 * depth
    node.spawn(*FEW_OPEN_FILES, "volinit", *COPY, "--fs", fs).wait().ok("copied")
    assert node.has_mounted(volume, DATA)
    assert names(node) == original


def test_half_a_copy_of_a_deep_tree_is_cleared(node: Ec2Node, make_volume: MakeVolume) -> None:
    make_volume(fs="ext4")
    original = nest(node, 1500)
    assert trace(node, *COPY, kill_at=1400, counting="mkdirat").killed
    node.spawn(*FEW_OPEN_FILES, "volinit", *COPY).wait().ok("again")
    assert node.mounted(DATA)
    assert names(node) == original


def test_running_out_of_open_files_never_serves_half_a_copy(node: Ec2Node, make_volume: MakeVolume) -> None:
    volume, original = make_volume(fs="ext4"), nest(node, 40)
    failures = []
    for limit in itertools.count(8):
        result = node.spawn("prlimit", f"--nofile={limit}", "volinit", *COPY, "--timeout", "2s").wait()
        assert names(node) == original
        if result.code == 0:
            break
        failures.append(result.stderr)
    assert node.has_mounted(volume, DATA)
    assert any("cannot copy" in failure and "os error 24" in failure for failure in failures)


def test_many_names_for_few_files_need_few_inodes(node: Ec2Node, make_volume: MakeVolume) -> None:
    make_volume(fs="ext4")
    for number in range(10):
        node.write(f"{DATA}/{number}", "precious")
    node.spawn("/usr/bin/python3", "-c", LINK, DATA).wait().ok()
    node.run(*COPY).ok("copying 10 files")
    assert int(node.sh(f"stat -f -c %c {DATA}")) < 100_000
    assert node.path(f"{DATA}/99999").stat().st_nlink == 10_000


def test_a_file_with_a_name_elsewhere_counts_in_full(
    aws: Cloud, node: Ec2Node, make_volume: MakeVolume
) -> None:
    aws.bytes_per_gib = 32 * MIB
    make_volume()
    node.write(f"{DATA}/db", b"x" * 40 * MIB)
    node.sh(f"ln {DATA}/db /mnt/elsewhere")
    node.run(*COPY).expect(6, "room for", "40 MiB")


def test_the_reserved_blocks_are_no_room(aws: Cloud, node: Ec2Node, make_volume: MakeVolume) -> None:
    aws.bytes_per_gib = 64 * MIB
    volume = make_volume(fs="ext4")
    node.sh('tune2fs -m 50 "$1"', node.device(volume))
    node.write(f"{DATA}/db", b"x" * 40 * MIB)
    node.run(*COPY).expect(6, "room for")
    node.sh('tune2fs -m 0 "$1"', node.device(volume))
    node.run(*COPY).ok("copied")


def test_a_copy_that_lacks_a_file_is_not_put_in_place(node: Ec2Node, make_volume: MakeVolume) -> None:
    make_volume(fs="ext4")
    node.write(f"{DATA}/db", "precious")
    node.sh(f"ln -s db {DATA}/current")
    lose_symlinks = ("strace", "-fo/dev/null", "-einject=symlinkat,fchownat,utimensat:retval=0")
    node.spawn(*lose_symlinks, "volinit", *COPY).wait().expect(6, "were 2 names", "1 names")
    assert not node.mounted(DATA)
    node.run(*COPY).ok("again")
    assert node.read(f"{DATA}/current") == "precious"


@pytest.mark.parametrize(
    ("name", "subdir"),
    [(".volinit-copy", "wal"), ("logs/wal/old", "logs/wal"), ("logs", "logs/wal")],
    ids=["the copy's own", "a bind's", "on the way to a bind's"],
)
def test_an_original_whose_name_is_taken_is_refused_until_it_moves(
    node: Ec2Node, make_volume: MakeVolume, name: str, subdir: str
) -> None:
    volume = make_volume()
    node.write(f"{DATA}/{name}", "precious")
    node.write("/srv/wal/log", "log")
    copy = (*COPY, "--bind", f"{subdir}:/srv/wal")
    node.run(*copy).expect(6, f"{DATA}/{name.split('/')[0]}", "cannot be copied")
    assert volume.is_zeros()

    node.sh(f"mv {DATA}/{name} {DATA}/moved")
    node.run(*copy).ok("copied")
    assert (node.read(f"{DATA}/moved"), node.read(f"{DATA}/{subdir}/log")) == ("precious", "log")


def test_an_earlier_releases_copy_of_its_own_name_is_finished(node: Ec2Node, make_volume: MakeVolume) -> None:
    volume = make_volume(fs="ext4")
    leave_copy = """
        mount "$1" /srv; mkdir -p /srv/.volinit-copy/files
        echo precious >/srv/.volinit-copy/files/.volinit-copy
        setfattr -n trusted.volinit -v "$2" /srv; umount /srv
    """
    node.sh(leave_copy, node.device(volume), '{"version":1,"mounts":[],"copy":{"state":"flushed"}}')
    node.run(*UP).ok()
    assert node.read(f"{DATA}/.volinit-copy.original") == "precious\n"

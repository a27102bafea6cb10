"""Immutable and append-only files, and those of read-only binds, when their owner or group changes."""

import itertools
from collections.abc import Callable

import pytest

from support.aws import Ec2Node, Volume
from support.images import FILE_SYSTEMS
from support.kills import trace
from support.usual import DATA, UP

SHAPE = (*UP, "--subdir", "data")
CHOWN = (*SHAPE, "--owner-mismatch", "chown")
PROTECT = f"""
cd {DATA}; mkdir keys; touch audit keys/key plain; cp /bin/true program
chown -R 70:71 .; chmod 4750 program
chattr +a audit .; chattr +i keys/key keys program
"""
FLAGS = {".": "a", "audit": "a", "keys": "i", "keys/key": "i", "plain": "", "program": "i"}
MakeVolume = Callable[..., Volume]


def protect(node: Ec2Node, fs: str = "ext4") -> None:
    node.run(*SHAPE, "--fs", fs, "--owner", "70:71").ok()
    node.sh(PROTECT)
    node.reboot()


def expect(node: Ec2Node, user: int, group: int) -> None:
    for name, flag in FLAGS.items():
        stat = node.path(f"{DATA}/{name}").stat()
        shown = node.sh('lsattr -d "$1"', f"{DATA}/{name}").split()[0]
        assert (stat.st_uid, stat.st_gid, set(shown) & set("ai")) == (user, group, set(flag)), name


@pytest.mark.parametrize("fs", FILE_SYSTEMS)
def test_they_change_owner_and_keep_their_flags(node: Ec2Node, make_volume: MakeVolume, fs: str) -> None:
    make_volume()
    protect(node, fs)
    node.run(*CHOWN, "--owner", "80:81").ok()
    expect(node, 80, 81)
    assert node.path(f"{DATA}/program").stat().st_mode & 0o7777 == 0o4750


@pytest.mark.parametrize("flag", ["--owner", "--fs-group"])
def test_a_kill_at_any_point_loses_no_flag(node: Ec2Node, make_volume: MakeVolume, flag: str) -> None:
    volume = make_volume()
    protect(node)
    for point in itertools.count(1):
        number = 100 + point
        user = number if flag == "--owner" else 70
        up = (*CHOWN, flag, f"{user}:{number}") if flag == "--owner" else (*SHAPE, flag, str(number))
        outcome = trace(node, *up, kill_at=point, counting="chown|chmod|xattr|ioctl")
        node.run(*up).ok()
        expect(node, user, number)
        if not outcome.killed:
            break
        node.reboot()
    assert point > 20
    node.sh('mount "$1" /srv', node.device(volume))
    assert "volinit.flags" not in node.sh("getfattr -m - /srv")


@pytest.mark.parametrize("change", [("--owner", "80:81"), ("--fs-group", "81")], ids=["owner", "group"])
def test_a_read_only_bind_inside_the_mount_point_is_spared(
    node: Ec2Node, make_volume: MakeVolume, change: tuple[str, str]
) -> None:
    make_volume()
    up = (*UP, "--bind", "etc/keys:/srv/keys:ro", "--bind", "etc/keys/spool:/srv/spool")
    node.run(*up, "--owner", "70:71").ok()
    names = ["etc/keys", "etc/keys/old/key", "etc/keys/spool/job", "etc/plain"]
    node.sh(f'cd {DATA}; mkdir etc/keys/old; touch "$@"; chown -R 70:71 etc', *names)
    node.reboot()
    node.run(*up, *change).ok()
    assert [node.path(f"{DATA}/{name}").stat().st_gid for name in names] == [71, 71, 81, 81]

"""`--owner-mismatch`."""

import itertools
from collections.abc import Callable

import pytest

from support import trees
from support.aws import Ec2Node, Volume
from support.kills import trace
from support.usual import DATA, UP, VOLUME

SHAPE = ("--subdir", "data", "--bind", "wal:/srv/wal")
AS_NEW_OWNER = (*SHAPE, "--owner", "80:81")
CHOWN = (*UP, *AS_NEW_OWNER, "--owner-mismatch", "chown")


def describe(node: Ec2Node) -> list[str]:
    return trees.describe(node, DATA) + trees.describe(node, "/srv/wal")


@pytest.fixture
def before(node: Ec2Node, make_volume: Callable[..., Volume]) -> list[str]:
    """The volume is unmounted, with the files of 70:71, a few of root's and a directory of 72:73."""
    make_volume()
    node.run(*UP, *SHAPE).ok()
    for directory in (DATA, "/srv/wal"):
        trees.make(node, directory)
    node.sh(f"touch {DATA}/empty/roots; chown 0:0 {DATA}/empty/roots")
    described = describe(node)
    node.reboot()
    return described


def handed_over(before: list[str]) -> list[str]:
    return [line.replace(" 70:71 ", " 80:81 ") for line in before]


def test_refuse_changes_nothing_and_check_says_so(node: Ec2Node, before: list[str]) -> None:
    refuse = (*AS_NEW_OWNER, "--owner-mismatch", "refuse")
    node.run(*UP, *refuse).expect(6, "70", "80", "chown")
    assert not node.mounted(DATA)
    assert "user ID 70" in node.run("check", *VOLUME, *refuse).expect(1).stdout
    node.run(*UP, *SHAPE).ok()
    assert describe(node) == before


@pytest.mark.parametrize("has_warned", [False, True])
def test_chown_hands_over_just_what_had_the_old_ids(
    node: Ec2Node, before: list[str], has_warned: bool
) -> None:
    if has_warned:
        node.run(*UP, *AS_NEW_OWNER, "--owner-mismatch", "warn").ok("warning", "70")
        node.reboot()
    assert "warning" not in node.run(*CHOWN).ok().stderr
    assert describe(node) == handed_over(before)
    assert node.path("/etc/passwd").stat().st_uid == 0
    assert "giving" not in node.run(*CHOWN).ok().stderr


def test_chown_can_be_killed_at_any_point(node: Ec2Node, before: list[str]) -> None:
    for point in itertools.count(1):
        outcome = trace(node, *CHOWN, kill_at=point, counting="chown|chmod|xattr|syncfs")
        if node.mounted(DATA):
            assert describe(node) == handed_over(before)
        node.run(*CHOWN).ok()
        assert describe(node) == handed_over(before)
        if not outcome.killed:
            break
        node.reboot()
        node.run(*UP, *SHAPE, "--owner", "70:71", "--owner-mismatch", "chown").ok()
        node.reboot()
    assert point > 20


@pytest.mark.parametrize("owner", ["70:71", "90:91"])
def test_a_killed_chown_is_finished_for_yet_another_id(node: Ec2Node, before: list[str], owner: str) -> None:
    assert trace(node, *CHOWN, kill_at=4, counting="chown").killed
    node.reboot()
    up = (*UP, *SHAPE, "--owner", owner, "--owner-mismatch")
    node.run(*up, "refuse").expect(6, "user ID 80")
    node.run(*up, "chown").ok()
    assert describe(node) == [line.replace(" 70:71 ", f" {owner} ") for line in before]


def test_another_services_bind_is_not_taken_for_an_earlier_owners(
    node: Ec2Node, make_volume: Callable[..., Volume]
) -> None:
    make_volume()
    up = (*UP, "--bind", "redis:/srv/redis", "--owner", "80:81", "--owner-mismatch", "chown")
    node.run(*up).ok()
    node.sh("touch /srv/redis/dump; chown -R 72:73 /srv/redis")
    node.reboot()
    node.run(*up).ok()
    assert node.path("/srv/redis/dump").stat().st_uid == 72

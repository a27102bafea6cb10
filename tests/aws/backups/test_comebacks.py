"""A node or a region that was given up comes back. tests/recipes/test_drills.py has the whole drills."""

import math
from collections.abc import Callable

import pytest

from support.aws import OTHER_REGION, ZONE_B, Cloud, Ec2Node, Volume
from support.node import Node
from support.pair import CONFIG, back_up
from support.usual import BRIEFLY

LATEST = ("restore", "--from-snapshot", "latest")


@pytest.fixture
def abandoned(aws: Cloud, node: Ec2Node, laptop: Node, pair: list[Volume]) -> Ec2Node:
    """It still has the replaced volumes mounted."""
    back_up(node, "saved")
    aws.delays.detach = math.inf
    laptop.run(*LATEST, "--abandon", "--zone", ZONE_B).ok()
    return node


def test_an_abandoned_node_is_told_to_stop(aws: Cloud, abandoned: Ec2Node) -> None:
    earlier = aws.changes()
    for command in ("up",), ("snapshot", "create"):
        refusal = abandoned.run(*command).expect(6, aws.volumes[2].id, "stop the service here")
        assert "volume tag" not in refusal.stderr
    assert aws.changes() == earlier


def test_once_it_has_heard_it_does_not_boot_by_its_record(aws: Cloud, abandoned: Ec2Node) -> None:
    abandoned.reboot()
    abandoned.run("up", *BRIEFLY).expect(3, ZONE_B)
    abandoned.reboot()
    aws.is_down = True
    abandoned.run("up", "--timeout", "5s").expect(5)
    assert not abandoned.mounted("/mnt/data")


def test_the_old_regions_pruning_does_not_make_its_data_the_latest(
    aws: Cloud, node: Ec2Node, launch: Callable[..., Ec2Node], pair: list[Volume]
) -> None:
    there, flags = aws.add_region(), ("--keep", "1", "--copy-to", OTHER_REGION)
    back_up(node, "saved", *flags)
    successor = launch(zone=there.zones[0])
    successor.write("/etc/volinit.toml", CONFIG)
    for command in LATEST, ("up",):
        successor.run(*command).ok()
    since = back_up(successor, "since")
    for _ in range(2):
        node.run("snapshot", "create", *flags).ok(since, "stop it here")
    assert len(there.snapshots) == 6
    successor.run(*LATEST, "--dry-run").expect(8, since)

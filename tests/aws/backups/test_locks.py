"""`snapshot create --lock`."""

import math

import pytest

from support.aws import Cloud, Ec2Node, Lock
from support.node import Node
from support.pair import back_up, sets

LOCK = ("--lock", "7d", "--keep", "1")
pytestmark = pytest.mark.usefixtures("pair")


def locks(aws: Cloud) -> list[tuple[str, int] | None]:
    return [each.lock and (each.lock.mode, each.lock.days) for each in aws.snapshots]


def test_pruning_passes_over_a_locked_set_and_takes_it_later(aws: Cloud, node: Ec2Node, laptop: Node) -> None:
    monday, tuesday = back_up(node, "monday", *LOCK), back_up(node, "tuesday", *LOCK)
    assert (sets(aws), locks(aws)) == ([monday, tuesday], [("governance", 7)] * 4)
    laptop.run("snapshot", "delete", monday, "--yes").expect(4, "locked", "unlock-snapshot")

    for snapshot in aws.snapshots[:2]:
        snapshot.lock.expires = 0
    wednesday = back_up(node, "wednesday", *LOCK)
    assert sets(aws) == [tuesday, wednesday]
    assert len(aws.calls("LockSnapshot")) == 6


def test_a_set_is_locked_before_it_is_complete_and_a_longer_lock_stays(aws: Cloud, node: Ec2Node) -> None:
    aws.delays.snapshot = math.inf
    aws.on("CreateSnapshots").after(lambda _: setattr(aws.snapshots[0], "lock", Lock(365)))
    aws.on("LockSnapshot").error("InvalidSnapshot.NotFound")
    aws.on("LockSnapshot").drop(applied=True)
    back_up(node, "monday", "--lock", "7d", "--no-wait")
    assert locks(aws) == [("governance", 365), ("governance", 7)]


def test_a_denied_lock_loses_no_set_and_the_next_run_makes_it_good(aws: Cloud, node: Ec2Node) -> None:
    monday = back_up(node, "monday", "--keep", "1")
    aws.deny("LockSnapshot")
    node.run("snapshot", "create", *LOCK).expect(5, "no set was deleted", "Allow ec2:LockSnapshot")
    [first, tuesday] = sets(aws)
    assert (first, locks(aws)) == (monday, [None] * 4)

    aws.deny()
    wednesday = back_up(node, "wednesday", *LOCK)
    assert (sets(aws), locks(aws)) == ([tuesday, wednesday], [("governance", 7)] * 4)

"""`snapshot create --copy-to`, and restoring where the copies are."""

import itertools
import math
from collections.abc import Callable

import pytest

from support.aws import ALWAYS, OTHER_REGION, Cloud, Ec2Node, Volume
from support.aws.snapshots import finish
from support.kills import kill_at_call
from support.pair import CONFIG, back_up, rows, sets, write_row

Launch = Callable[..., Ec2Node]
COPY = ("--copy-to", OTHER_REGION)
CREATE = ("snapshot", "create", *COPY)
DAY_IN_MILLIS = 86_400_000


@pytest.fixture
def other(aws: Cloud, pair: list[Volume]) -> Cloud:
    return aws.add_region()


def restored_in(other: Cloud, launch: Launch) -> list[str]:
    """The rows that a new node finds there, with the first region gone."""
    other.home.is_down = True
    node = launch(zone=other.zones[0])
    node.write("/etc/volinit.toml", CONFIG.replace("mount", 'create = true\nfrom-snapshot = "latest"\nmount'))
    node.run("up").ok()
    return rows(node)


def states(region: Cloud) -> list[str]:
    return [snapshot.state for snapshot in region.snapshots]


def test_copies_are_locked_and_pruned_like_their_sources(
    aws: Cloud, other: Cloud, node: Ec2Node, launch: Launch
) -> None:
    by_hand = back_up(node, "sunday", *COPY)
    flags = (*COPY, "--keep", "1", "--lock", "3d")
    monday, tuesday = back_up(node, "monday", *flags), back_up(node, "tuesday", *flags)
    assert sets(other) == [by_hand, monday, tuesday]
    assert [each.lock and each.lock.days for each in other.snapshots] == [None] * 2 + [3] * 4
    assert other.snapshots[0].tags.items() >= {"app": "db", "role": "data", "team": "blue"}.items()

    for snapshot in other.snapshots[2:]:
        snapshot.lock.expires = 0
    write_row(node, "wednesday")
    result = node.run("snapshot", "create", *flags, "--json").ok().json
    assert sets(other) == [by_hand, result["set"]]
    assert sets(aws) == [by_hand, monday, tuesday, result["set"]]
    assert [each["id"] for each in result["copies"]] == [each.id for each in other.snapshots[2:]]
    assert restored_in(other, launch) == ["wednesday"] * 2


def test_a_slow_copy_is_locked_at_once_and_not_begun_again(aws: Cloud, other: Cloud, node: Ec2Node) -> None:
    other.delays.copy = math.inf
    run = node.start(*CREATE, "--lock", "1d")
    other.wait_for_calls("LockSnapshot", 2)
    run.wait_for_log("being copied")
    run.kill()
    assert [(each.state, each.lock.days) for each in other.snapshots] == [("pending", 1)] * 2

    other.delays.copy, slow = 0.05, other.snapshots
    other.on("CopySnapshot").after(lambda _: [finish(other, copy) for copy in slow])
    node.run(*CREATE, "--lock", "1d").ok()
    assert (sets(other), states(other)) == (sets(aws), ["completed"] * 4)


@pytest.mark.parametrize("step", [9, pytest.param(1, marks=pytest.mark.full)])
def test_the_next_run_finishes_after_a_kill_at_any_call(
    aws: Cloud, other: Cloud, node: Ec2Node, step: int
) -> None:
    flags = (*CREATE, "--lock", "1d", "--keep", "9")
    aws.delays.snapshot = other.delays.copy = 0
    for number in itertools.count(0, step):
        aws.resources.snapshots.clear()
        other.resources.snapshots.clear()
        if not kill_at_call(aws, node, number, *flags):
            break
        node.run(*flags).ok()
        assert sorted(copy.source_id for copy in other.snapshots) == sorted(
            one.id for one in aws.snapshots
        ), number
        assert all(each.lock and each.state == "completed" for each in aws.snapshots + other.snapshots), (
            number
        )
    assert number > 20


def test_a_lost_reply_makes_no_second_copy_and_a_full_queue_is_waited_out(
    other: Cloud, node: Ec2Node
) -> None:
    other.on("CopySnapshot").error("ResourceLimitExceeded")
    other.on("CopySnapshot").before(lambda _: other.on("DescribeSnapshots", times=2).stale())
    other.on("CopySnapshot").drop(applied=True)
    node.run(*CREATE).ok()
    assert states(other) == ["completed"] * 2


def test_half_of_tuesday_is_never_mixed_with_monday(
    aws: Cloud, other: Cloud, node: Ec2Node, launch: Launch
) -> None:
    flags = (*CREATE, "--keep", "1")
    monday = back_up(node, "monday", *flags[2:])
    write_row(node, "tuesday")
    other.on("CopySnapshot", skip=1).after(lambda _: finish(other, other.snapshots[-1], "An internal error"))
    node.run(*flags).expect(5, "no set was deleted", "An internal error")
    assert (sets(aws)[0], states(aws)) == (monday, ["completed"] * 4)
    assert states(other) == ["completed"] * 3 + ["error"]
    assert restored_in(other, launch) == ["monday"] * 2


def test_a_failed_copy_is_made_again_and_locked_even_days_later(
    aws: Cloud, other: Cloud, node: Ec2Node
) -> None:
    flags = (*CREATE, "--keep", "2", "--lock", "7d")
    other.on("CopySnapshot").after(lambda _: finish(other, other.snapshots[0], "An internal error"))
    node.run(*flags).expect(5, "An internal error")
    for snapshot in aws.snapshots + other.snapshots:
        label, _, moment = snapshot.tags["volinit:set-sealed"].rpartition(":")
        snapshot.tags["volinit:set-sealed"] = f"{label}:{int(moment) - 2 * DAY_IN_MILLIS}"
    node.run(*flags).ok()
    whole = [copy for copy in other.snapshots if copy.state == "completed"]
    assert sorted(copy.source_id for copy in whole) == sorted(one.id for one in aws.snapshots)
    assert [copy.lock.days for copy in whole] == [7] * 4


def test_a_lock_that_is_refused_there_does_not_cost_the_copy(other: Cloud, node: Ec2Node) -> None:
    other.on("LockSnapshot", times=ALWAYS).error("OperationNotPermitted")
    node.run(*CREATE, "--lock", "1d").expect(5, "cannot lock", OTHER_REGION)
    assert states(other) == ["completed"] * 2


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ('copy-to = "eu-wets-1"', "eu-wets-1 does not exist"),
        ('copy-to = "eu-west-1"', "the region that the volumes are in"),
        (f'copy-to = "{OTHER_REGION}"\ncopy-kms-key = "alias/home"', "alias/home does not exist"),
        (f'copy-to = "{OTHER_REGION}"\ncopy-kms-key = "alias/off"', "alias/off is Disabled"),
    ],
)
def test_a_wrong_region_or_key_is_named_and_loses_no_set(
    aws: Cloud, other: Cloud, node: Ec2Node, setting: str, cause: str
) -> None:
    aws.add_key("alias/home")
    other.add_key("alias/off", state="Disabled")
    back_up(node, "monday", "--keep", "1")
    node.write("/etc/volinit.toml", f"{CONFIG}[backup]\nkeep = 1\n{setting}\n")
    checked = node.run("check")
    assert (checked.code != 0, cause in checked.stdout) == (True, True), checked
    node.run("snapshot", "create").expect(5, cause, "no set was deleted")
    assert (states(aws), aws.calls("CopySnapshot")) == (["completed"] * 4, [])


def test_a_region_that_does_not_answer_gets_its_copies_later(aws: Cloud, other: Cloud, node: Ec2Node) -> None:
    other.is_down = True
    node.run(*CREATE, "--timeout", "2s").expect(5, f"copying to {OTHER_REGION}", "no answer")
    other.is_down = False
    node.run(*CREATE).ok()
    assert (sorted(sets(other)), states(other)) == (sorted(sets(aws)), ["completed"] * 4)


def test_an_encrypted_volumes_copy_gets_a_key_of_its_region(
    aws: Cloud, other: Cloud, node: Ec2Node, pair: list[Volume]
) -> None:
    pair[0].encrypted, pair[0].kms_key = True, aws.add_key().arn
    key = other.add_key("alias/copies")
    node.run(*CREATE).ok()
    node.run(*CREATE, "--copy-kms-key", "alias/copies").ok()
    assert [copy.kms_key for copy in other.snapshots] == [other.keys[0].arn, None, key.arn, key.arn]

    key.granted = False
    node.run(*CREATE, "--copy-kms-key", key.id).expect(5, "Given key ID is not accessible", "KMS key")
    other.on("CopySnapshot", times=ALWAYS).error(
        "AuthFailure", f"Not authorized to use key {key.arn}", status=403
    )
    node.run(*CREATE, "--copy-kms-key", key.id, "--timeout", "2s").expect(5, "the key's policy")


def test_another_tools_copy_is_the_same_set_and_is_never_pruned(
    aws: Cloud, other: Cloud, node: Ec2Node, launch: Launch
) -> None:
    monday = back_up(node, "monday", *COPY, "--keep", "2")
    other.resources.snapshots.clear()
    for snapshot in aws.snapshots:
        other.add_copy(snapshot, started=aws.now() + 3600)
    tuesday = back_up(node, "tuesday", *COPY, "--keep", "2")
    assert (sets(other), len(other.snapshots)) == ([monday, tuesday], 4)
    wednesday = back_up(node, "wednesday", *COPY, "--keep", "1")
    assert sets(other) == [monday, wednesday]

    back_up(node, "thursday")
    for snapshot in aws.snapshots[-2:]:
        other.add_copy(snapshot, started=0)
    assert restored_in(other, launch) == ["thursday"] * 2

"""The hold: of two created volumes, only one comes into use, although lists lag."""

import json
from collections.abc import Callable

import pytest

from support import wait_until
from support.aws import ALWAYS, ZONE_B, Cloud, Ec2Node, Volume
from support.aws.iam import Enforcer
from support.node import Node
from support.process import Process
from support.usual import CREATE, DATA, DOWN, TAGS, UP, VOLUME

Launch = Callable[..., Ec2Node]
LAG = ("--list-lag", "6s")
# No test could wait this out.
LONG_LAG = ("--list-lag", "10m")


def start_holding(node: Ec2Node, *flags: str) -> Process:
    run = node.start(*UP, *flags)
    run.wait_for_log("holding the new")
    return run


def add_older_duplicate(aws: Cloud, zone: str | None = None) -> Volume:
    [new] = aws.volumes
    return aws.add_volume(new.tags, zone=zone, created=new.created - 1)


def test_of_two_nodes_in_two_zones_one_serves(aws: Cloud, launch: Launch) -> None:
    first, second = launch(), launch(zone=ZONE_B)
    lag = aws.on("DescribeVolumes", times=ALWAYS, instance=second.instance).stale()
    aws.on("CreateVolume", instance=second.instance).after(lambda _: hide_the_winner())

    def hide_the_winner() -> None:
        view = aws.view()
        del view.volumes[winner.id]
        view.volumes[aws.volumes[1].id].status = "available"
        aws.on("DescribeVolumes", instance=second.instance).stale(view)
        lag.remove()

    first.run(*UP, *CREATE, "--list-lag", "1s").ok()
    [winner] = aws.volumes
    run = start_holding(second, *CREATE, *LAG)
    run.wait_for_log("it is in the zone")
    assert run.running and not second.mounted(DATA)
    wait_until(lambda: aws.volumes == [winner], "the loser's deletion")
    assert first.has_mounted(winner, DATA)


def test_the_format_is_beside_the_hold_and_the_timeout_does_not_end_it(aws: Cloud, node: Ec2Node) -> None:
    run = start_holding(node, *CREATE, *LAG, "--timeout", "4s")
    [volume] = aws.volumes
    assert "formatted" in run.stderr and not node.mounted(DATA)
    assert volume.tags["volinit:create"].startswith("pending:")
    run.wait().ok()
    assert volume.tags["volinit:create"].startswith("settled:")


def test_the_printed_policy_lets_a_loser_give_way(aws: Cloud, node: Ec2Node) -> None:
    iam = Enforcer(aws, json.loads(node.run("iam-policy", *VOLUME, *CREATE).ok().stdout))
    run = start_holding(node, *CREATE, *LAG)
    winner = add_older_duplicate(aws)
    run.wait().ok()
    assert aws.volumes == [winner] and node.has_mounted(winner, DATA)
    assert iam.denied == [] and {"ec2:DetachVolume", "ec2:DescribeSnapshots"} <= iam.used
    assert not iam.allows("ec2", "DetachVolume", {"VolumeId": winner.id, "InstanceId": node.instance.id})


def test_a_loser_that_may_not_detach_blocks_nobody(aws: Cloud, launch: Launch) -> None:
    aws.deny("DetachVolume")
    loser, other = launch(), launch(zone=ZONE_B)
    run = start_holding(loser, *CREATE, *LAG)
    winner = add_older_duplicate(aws, ZONE_B)
    run.wait_for_log("it is in the zone")
    other.run(*UP, *CREATE).ok()
    assert "stays attached" in run.stderr and not loser.mounted(DATA)
    assert other.has_mounted(winner, DATA)


@pytest.mark.parametrize("flags", [CREATE, ()], ids=["with-create", "without"])
def test_another_node_pays_what_a_killed_run_left(aws: Cloud, launch: Launch, flags: tuple[str, ...]) -> None:
    killed, successor = launch(), launch()
    start_holding(killed, *CREATE, *LONG_LAG).kill()
    [volume] = aws.volumes
    aws.detach(volume)
    start_holding(successor, *flags, *LONG_LAG).kill()
    assert not successor.mounted(DATA)
    volume.created -= 700
    successor.run(*UP, *flags, *LONG_LAG).ok()


def test_a_rerun_gives_up_the_loser_that_a_killed_run_left_here(aws: Cloud, node: Ec2Node) -> None:
    start_holding(node, *CREATE, *LONG_LAG).kill()
    winner = add_older_duplicate(aws)
    node.run(*UP, *CREATE).ok()
    assert node.has_mounted(winner, DATA) and not aws.volumes[0].holders


def test_nothing_is_handed_off_without_the_list(aws: Cloud, node: Ec2Node) -> None:
    run = start_holding(node, *CREATE, *LAG)
    aws.on("DescribeVolumes", times=ALWAYS).error("InvalidParameterValue")
    run.wait().expect(5)
    assert not node.mounted(DATA)


def test_it_is_paid_once(aws: Cloud, launch: Launch) -> None:
    first = launch()
    first.run(*UP, *CREATE).ok()
    first.run(*DOWN).ok()
    launch().run(*UP, *CREATE, *LONG_LAG).ok()


def test_a_pool_pays_nothing(node: Ec2Node) -> None:
    node.run(*UP, *CREATE, "--pool", "--pool-size", "2", *LONG_LAG).ok()


def test_a_volume_that_others_made_pays_nothing(aws: Cloud, node: Ec2Node) -> None:
    aws.add_volume(TAGS)
    node.run(*UP, *CREATE, *LONG_LAG).ok()


def test_by_default_a_cloud_lags_and_the_local_provider_does_not(node: Ec2Node) -> None:
    node.env["VOLINIT_LIST_LAG"] = None
    local = node.run("up", "--provider", "local", "--tag", "a=b", "--mount", "/mnt/local", *CREATE).ok()
    assert "holding" not in local.stderr
    start_holding(node, *CREATE).kill()


def test_a_bad_lag_is_refused(machine: Node) -> None:
    flags = (*UP, "--provider", "local")
    machine.run(*flags, "--list-lag", "never").expect(2, "at most 10m")
    machine.run(*flags, env={"VOLINIT_LIST_LAG": "soon"}).expect(2, "VOLINIT_LIST_LAG")

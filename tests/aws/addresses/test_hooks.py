"""`group ready` and `group leave`."""

import itertools
import json

import pytest

from support import wait_until
from support.aws import ALWAYS, Cloud, Ec2Node
from support.aws.iam import Enforcer
from support.kills import kill_at_call
from support.member import BY_ALL, VOLUME, ZONE, Member
from support.usual import BRIEFLY, DATA

LAUNCH, TERMINATE = "volinit-ready", "volinit-leave"
CONFIG = f"""
launch-hook = "{LAUNCH}"
terminate-hook = "{TERMINATE}"

[volume.etcd]
tag = ["cluster=prod"]
mount = "{DATA}"
dns-name = "{{member}}.etcd.internal"
dns-zone = "{ZONE}"
"""
COMPLETE = "CompleteLifecycleAction"
TARGET_STATE = "imds:*/target-lifecycle-state"


@pytest.fixture(autouse=True)
def in_a_group(aws: Cloud, node: Ec2Node, member: Member) -> None:
    aws.add_group("etcd", [node.instance], hooks=[LAUNCH, TERMINATE])
    node.write("/etc/volinit.toml", CONFIG)


def test_a_nodes_whole_life_under_the_printed_policy(aws: Cloud, member: Member, node: Ec2Node) -> None:
    policy = Enforcer(aws, json.loads(node.run("iam-policy").ok().stdout))
    assert f"has the hook {TERMINATE}" in node.run("check").ok().stdout
    aws.hold_in(node.instance, "Pending:Wait", LAUNCH, "InService")
    ready, leave = node.start("group", "ready"), node.start("group", "leave")
    ready.wait_for_log("not mounted yet")
    publishing = aws.on("ChangeResourceRecordSets").hold()
    up = node.start("up")
    ready.wait_for_log("not published yet")
    assert node.instance.pending_hook == LAUNCH
    publishing.remove()
    up.wait().ok()
    ready.wait().ok()
    assert node.instance.pending_hook is None

    calls = len(aws.calls())
    aws.wait_for_calls(TARGET_STATE, len(aws.calls(TARGET_STATE)) + 3)
    assert len(aws.calls()) == calls
    aws.hold_in(node.instance, "Terminating:Wait", TERMINATE, "Terminated")
    leave.wait().ok()
    assert aws.changes()[-2:] == ["DetachVolume", COMPLETE]
    assert (member.volume.holders, node.instance.pending_hook, policy.denied) == ([], None, [])
    node.run("up", *BRIEFLY).expect(4, "Terminated")
    assert member.volume.holders == []


def test_no_pending_hook_is_success(node: Ec2Node) -> None:
    node.run("up").ok()
    node.run("group", "ready").ok("not pending")


def test_a_refused_volume_leaves_the_hook_pending(aws: Cloud, node: Ec2Node) -> None:
    aws.hold_in(node.instance, "Pending:Wait", LAUNCH, "InService")
    node.run("up", "etcd", "--fs", "xfs").expect(6)
    node.run("group", "ready", *BRIEFLY).expect(4, "etcd")
    assert not aws.calls(COMPLETE)


def test_a_hook_that_is_still_to_come_is_waited_for(aws: Cloud, node: Ec2Node) -> None:
    node.run("up").ok()
    node.instance.group_state = "Pending"
    aws.on(COMPLETE, skip=1).after(lambda _: aws.hold_in(node.instance, "Pending:Wait", LAUNCH, "InService"))
    node.run("group", "ready").ok("completed")
    assert node.instance.group_state == "Pending:Proceed"


def test_a_member_that_the_group_does_not_list_yet_is_waited_for(aws: Cloud, node: Ec2Node) -> None:
    node.run("up").ok()
    aws.hold_in(node.instance, "Pending:Wait", LAUNCH, "InService")
    members = aws.groups["etcd"].instances
    members.clear()
    aws.on("DescribeAutoScalingInstances", skip=1).after(lambda _: members.append(node.instance))
    node.run("group", "ready").ok("completed")
    assert node.instance.pending_hook is None

    members.clear()
    for outside in ("Detached", None):
        node.instance.lifecycle = outside
        node.run("group", "ready").ok("no Auto Scaling group")


def test_a_misspelt_hook_is_named(aws: Cloud, node: Ec2Node) -> None:
    node.run("up").ok()
    aws.hold_in(node.instance, "Pending:Wait", LAUNCH, "InService")
    node.run("group", "ready", "--launch-hook", "volinit-redy").expect(2, "volinit-redy", LAUNCH)
    assert "volinit-redy" in node.run("check", "--launch-hook", "volinit-redy").expect(1).stdout
    aws.deny("autoscaling:DescribeLifecycleHooks")
    node.run("group", "ready", "--launch-hook", "volinit-redy").expect(5, "volinit-redy", "name")
    assert node.instance.pending_hook == LAUNCH


def test_a_warm_pool_there_and_back(aws: Cloud, member: Member, node: Ec2Node) -> None:
    aws.hold_in(node.instance, "Warmed:Pending:Wait", LAUNCH, "Warmed:Running")
    ready, leave, up = node.start("group", "ready"), node.start("group", "leave"), node.start("up")
    wait_until(lambda: not node.instance.pending_hook, "the first hook")
    up.wait_for_log("Warmed:Running")
    assert (aws.changes(), ready.running, leave.running) == ([COMPLETE], True, True)

    aws.on(COMPLETE).before(lambda _: node.read(f"{DATA}/db"))
    aws.hold_in(node.instance, "Pending:Wait", LAUNCH, "InService")
    up.wait().ok()
    ready.wait().ok("completed")
    aws.wait_for_calls(TARGET_STATE, len(aws.calls(TARGET_STATE)) + 2)

    aws.hold_in(node.instance, "Warmed:Pending:Wait", TERMINATE, "Warmed:Running")
    leave.wait().ok("completed")
    assert member.volume.holders == []


def test_a_spot_notice_frees_the_volume_and_a_lapse_of_the_metadata_does_not(
    aws: Cloud, member: Member, node: Ec2Node
) -> None:
    node.run("up").ok()
    lapse = aws.on("imds:*", times=3).error("500", status=500)
    leave = node.start("group", "leave")
    wait_until(lambda: lapse.hits == 3, "the lapse")
    assert node.mounted(DATA)
    node.instance.metadata.extra["meta-data/spot/instance-action"] = '{"action": "terminate"}'
    leave.wait().ok("Spot")
    node.run("up", *BRIEFLY).expect(4, "Spot")
    assert member.volume.holders == []


@pytest.mark.parametrize("obstacle", ["in use", "denied"])
def test_the_hook_is_completed_even_if_the_volume_stays(
    aws: Cloud, member: Member, node: Ec2Node, obstacle: str
) -> None:
    node.run("up").ok()
    if obstacle == "in use":
        node.spawn("sh", "-c", f"exec <{DATA}/db; echo open >&2; exec sleep 600").wait_for_log("open")
    else:
        aws.on("DetachVolume", times=ALWAYS).error("OperationNotPermitted")
    aws.hold_in(node.instance, "Terminating:Wait", TERMINATE, "Terminated")
    # A refusal ends the attempts at once, and a use at the end of the heartbeat.
    aws.groups["etcd"].heartbeat = 13 if obstacle == "in use" else 3600
    node.run("group", "leave").expect(7 if obstacle == "in use" else 5)
    assert node.has_mounted(member.volume, DATA)
    assert node.instance.pending_hook is None


@pytest.mark.parametrize(
    ("state", "target"), [("Terminating:Wait", "Terminated"), ("Warmed:Pending:Wait", "Warmed:Stopped")]
)
def test_leave_can_be_killed_at_every_call(
    aws: Cloud, member: Member, node: Ec2Node, state: str, target: str
) -> None:
    leave = ("group", "leave", *VOLUME, *BY_ALL)
    member.drain_at_once(aws)
    for number in itertools.count():
        node.instance.lifecycle = "InService"
        node.run("up", *VOLUME, *BY_ALL).ok()
        aws.hold_in(node.instance, state, TERMINATE, target)
        if not kill_at_call(aws, node, number, *leave):
            break
        node.run(*leave).ok()
        assert member.is_free()
        assert node.instance.pending_hook is None
    assert number > 10


def test_install_writes_a_unit_for_each_hook_that_is_named(node: Ec2Node) -> None:
    def hook_units() -> list[str]:
        node.run("install").ok()
        return sorted(file.name for file in node.path("/etc/systemd/system").glob("volinit-group-*"))

    assert hook_units() == ["volinit-group-leave.service", "volinit-group-ready.service"]
    node.sh("systemd-analyze verify --man=no /etc/systemd/system/volinit-group-*.service")
    node.write("/etc/volinit.toml", CONFIG.replace(f'terminate-hook = "{TERMINATE}"', ""))
    assert hook_units() == ["volinit-group-ready.service"]

"""Interfaces, Elastic IPs and target groups, alone and together with a name."""

import itertools
import json
from collections.abc import Callable

import pytest

from support import wait_until
from support.aws import ALWAYS, ZONE_B, Cloud, Ec2Node
from support.aws.iam import Enforcer
from support.kills import kill_at_call
from support.member import BY_ALL, BY_ELASTIC_IP, BY_INTERFACE, NAME, TAGS, VOLUME, ZONE, Member
from support.usual import BRIEFLY, DATA

UP, DOWN = ("up", *VOLUME, *BY_ALL), ("down", *VOLUME, *BY_ALL)
Launch = Callable[..., Ec2Node]


def test_all_follow_the_volume_in_order_under_the_printed_policy(
    aws: Cloud, member: Member, launch: Launch
) -> None:
    old, new = launch(), launch()
    policy = Enforcer(aws, json.loads(old.run("iam-policy", *VOLUME, *BY_ALL, "--allow-detach").ok().stdout))
    old.run("check", *VOLUME, *BY_ALL).ok()
    assert old.run(*UP, "--", "printenv", "VOLINIT_ADDRESS").ok().stdout.strip() == member.interface.ip
    assert member.is_wholly_on(old)
    old.run("status", *VOLUME, *BY_ALL).ok()
    published = [
        "AttachVolume",
        "AttachNetworkInterface",
        "AssociateAddress",
        "ChangeResourceRecordSets",
        "RegisterTargets",
    ]
    assert aws.changes() == published

    old.run(*DOWN, "--keep-attached").ok()
    old.run(*UP).ok()
    assert aws.changes() == published

    waiting = new.start(*UP)
    old.run(*DOWN).ok()
    assert aws.changes()[5:9] == [
        "DeregisterTargets",
        "DisassociateAddress",
        "DetachNetworkInterface",
        "DetachVolume",
    ]
    waiting.wait().ok()
    assert member.is_wholly_on(new)
    assert (policy.denied, policy.actions - policy.used) == ([], set())

    strangers = aws.add_interface({"cluster": "other", "member": "A"})
    assert not policy.allows("ec2", "AttachNetworkInterface", {"NetworkInterfaceId": strangers.id})
    new.run("up", *VOLUME, "--dns-name", "www.other.internal", "--dns-zone", ZONE, *BRIEFLY).expect(
        5, "route53:Change"
    )


@pytest.mark.parametrize("kind", [BY_INTERFACE, BY_ELASTIC_IP], ids=["interface", "elastic ip"])
def test_what_another_instance_holds_is_waited_for(
    aws: Cloud, member: Member, node: Ec2Node, kind: tuple[str, ...]
) -> None:
    holder = aws.add_instance()
    member.interface.holder, member.interface.index, member.interface.state = holder, 1, "attached"
    member.elastic_ip.interface = aws.interfaces[-1]
    node.run("up", *VOLUME, *kind, *BRIEFLY).expect(4, "held by", holder.id)
    node.run("down", *VOLUME, *kind).ok()
    assert aws.changes() == ["AttachVolume", "DetachVolume"]

    waiting = node.start("up", *VOLUME, *kind)
    waiting.wait_for_log("held by")
    aws.terminate(holder)
    waiting.wait().ok()


def test_an_elastic_ip_that_is_taken_after_the_look_stays_there(
    aws: Cloud, member: Member, node: Ec2Node
) -> None:
    rival = aws.add_instance()
    theirs = aws.interfaces[-1]
    aws.on("AssociateAddress").before(lambda _: setattr(member.elastic_ip, "interface", theirs))
    node.run("up", *VOLUME, *BY_ELASTIC_IP, "--timeout", "6s").expect(4, rival.id)
    assert member.elastic_ip.interface is theirs


def test_an_elastic_ip_pushes_no_other_off(aws: Cloud, member: Member, node: Ec2Node) -> None:
    other = aws.add_elastic_ip({})
    other.interface = next(each for each in aws.interfaces if each.holder is node.instance)
    node.run("up", *VOLUME, *BY_ELASTIC_IP).expect(6, other.id)
    assert other.interface


def test_a_missing_distant_or_doubled_address_is_named(aws: Cloud, member: Member, node: Ec2Node) -> None:
    node.run("up", *VOLUME, "--target-group", "absent", *BRIEFLY).expect(3, "absent")
    node.run("up", *VOLUME, "--interface-tag", "role").expect(2, "no tag role")
    member.interface.zone = ZONE_B
    node.run("up", *VOLUME, *BY_INTERFACE).expect(3, member.interface.id, ZONE_B)
    twins = [aws.add_interface(TAGS).id for _ in range(2)]
    node.run("up", *VOLUME, *BY_INTERFACE).expect(8, *twins)
    assert aws.changes() == ["AttachVolume"]


@pytest.mark.parametrize(
    ("sets_up", "fault"), [("nothing", "does not have its address"), ("address", "would not leave by")]
)
def test_a_link_that_does_not_work_gates_the_service(
    member: Member, node: Ec2Node, sets_up: str, fault: str
) -> None:
    node.sets_up = sets_up
    node.run(*UP, "--timeout", "8s").expect(4, fault, "systemd-networkd")
    assert member.zone.values(NAME) == []
    node.run("status", *VOLUME, *BY_INTERFACE).expect(1, fault)


def test_a_down_that_may_not_detach_releases_nothing(aws: Cloud, member: Member, node: Ec2Node) -> None:
    node.run(*UP).ok()
    aws.deny("DetachVolume")
    node.run(*DOWN, *BRIEFLY).expect(5, "DetachVolume")
    assert member.is_wholly_on(node)

    aws.deny()
    aws.on("DeregisterTargets", times=ALWAYS).error("ValidationError")
    node.run(*DOWN).expect(5, "DeregisterTargets")
    assert member.is_wholly_on(node)


@pytest.mark.parametrize("rerun", ["here", "on a replacement"])
def test_up_can_be_killed_at_every_call(aws: Cloud, member: Member, launch: Launch, rerun: str) -> None:
    for number in itertools.count():
        node, member.zone.records = launch(), []
        was_killed = kill_at_call(aws, node, number, *UP)
        if rerun != "here":
            node.shut_down()
            aws.terminate(node.instance)
            node = launch()
        node.run(*UP).ok()
        assert member.is_wholly_on(node)
        node.shut_down()
        aws.terminate(node.instance)
        member.elastic_ip.interface = None
        if not was_killed:
            break
    assert number > 10


@pytest.mark.parametrize("then", ["down", "up"])
def test_down_can_be_killed_at_every_call(aws: Cloud, member: Member, node: Ec2Node, then: str) -> None:
    for number in itertools.count():
        node.run(*UP).ok()
        assert member.is_wholly_on(node)
        was_killed = kill_at_call(aws, node, number, *DOWN)
        wait_until(lambda: all(each.state != "detaching" for each in member.volume.attachments), "the detach")
        if then == "down":
            node.run(*DOWN).ok()
            assert member.is_free()
            assert not node.mounted(DATA)
        if not was_killed:
            break
    assert number > 10


def test_a_down_without_the_volume_takes_nothing_from_its_holder(
    aws: Cloud, member: Member, launch: Launch
) -> None:
    old, new = launch(), launch()
    old.run(*UP).ok()
    old.run(*DOWN).ok()
    new.run(*UP).ok()
    old.run(*DOWN).ok()
    assert member.is_wholly_on(new)
    [status] = old.run("status", *VOLUME, *BY_ALL, "--json").expect(1).json
    assert not [each for each in status.get("addresses", []) if each["kind"] == "elastic-ip" and each["here"]]


def test_no_attach_gets_the_tags_after_a_failure_and_reboots_without_them(
    aws: Cloud, member: Member, node: Ec2Node
) -> None:
    aws.attach(member.volume, node.instance)
    up = ("up", "--id", member.volume.id, "--no-attach", "--mount", DATA, *BY_ALL)
    aws.on("DescribeVolumes", times=2).error("InternalError")
    node.run(*up).ok()
    assert member.is_wholly_on(node)
    node.reboot()
    aws.on("Describe*", times=ALWAYS).error("InternalError")
    assert node.run(*up, "--", "printenv", "VOLINIT_DNS_NAME").ok().stdout.split()[-1] == NAME


def test_an_interface_is_refused_for_an_initramfs(node: Ec2Node) -> None:
    node.write("/etc/volinit.toml", f'[volume.a]\ntag = "a=b"\nmount = "{DATA}"\ninterface-tag = "a"\n')
    node.run("initramfs", "needs").expect(2, "interface-tag", "volinit install")

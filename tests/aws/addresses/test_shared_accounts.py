"""Addresses among those of other services and other volumes, and on EC2's less usual days."""

import json
import re
from collections.abc import Callable

import pytest

from support.aws import ALWAYS, Cloud, Ec2Node
from support.aws.iam import Enforcer
from support.aws.model import Interface
from support.aws.wire import Call
from support.member import BY_ALL, BY_ELASTIC_IP, BY_INTERFACE, TAGS, VOLUME, Member
from support.pair import ROLES
from support.usual import BRIEFLY, DATA

Launch = Callable[..., Ec2Node]
BY_GROUP = ("--target-group", "etcd")
KINDS = pytest.mark.parametrize("kind", ["interface", "elastic-ip"])


def first_interface(aws: Cloud, node: Ec2Node) -> Interface:
    return next(each for each in aws.interfaces if each.holder is node.instance)


@pytest.mark.parametrize("action", ["DisassociateAddress", "DetachNetworkInterface", "DeregisterTargets"])
@pytest.mark.parametrize("look_fails", [False, True])
def test_a_release_whose_reply_is_lost_counts(
    aws: Cloud, member: Member, node: Ec2Node, action: str, look_fails: bool
) -> None:
    node.run("up", *VOLUME, *BY_ALL).ok()
    # A repeat comes only if the look between the two has failed.
    denial = aws.on(action, times=ALWAYS, skip=1).error("UnauthorizedOperation").may_stay_unused()
    if look_fails:
        aws.on(action).before(lambda _: aws.on("Describe*").drop())
    aws.on(action).drop(applied=True)
    node.run("down", *VOLUME, *BY_ALL).ok()
    assert (member.is_free(), denial.hits) == (True, look_fails)


def test_the_interface_is_found_on_a_later_page(aws: Cloud, member: Member, node: Ec2Node) -> None:
    aws.page_size, aws.empty_pages = 1, True
    first_interface(aws, node).tags |= TAGS
    node.run("up", *VOLUME, *BY_ALL).ok()
    assert member.is_wholly_on(node)
    node.run("down", *VOLUME, *BY_ALL).ok()
    assert member.is_free()


def test_an_elastic_ip_goes_on_the_first_network_card(aws: Cloud, member: Member, node: Ec2Node) -> None:
    first, further = first_interface(aws, node), aws.add_interface({})
    further.holder, further.card, further.state = node.instance, 1, "attached"
    aws.interfaces.insert(0, aws.interfaces.pop())
    node.run("up", *VOLUME, *BY_ELASTIC_IP).ok()
    assert member.elastic_ip.interface is first


@KINDS
@pytest.mark.parametrize("selector", ["--tag cluster=dev", "--node-tag cluster"])
def test_another_clusters_address_is_never_taken(
    aws: Cloud, launch: Launch, kind: str, selector: str
) -> None:
    node, add = launch({"cluster": "dev"}), getattr(aws, f"add_{kind.replace('-', '_')}")
    aws.add_volume({"cluster": "dev", "member": "a", "Name": "data"})
    theirs = add({"cluster": "prod", "member": "a"})
    flags = (*selector.split(), "--tag", "Name=data", "--mount", DATA, f"--{kind}-tag", "member")
    node.run("up", *flags, "--dry-run").expect(6, theirs.id, "cluster=prod")
    node.run("up", *flags).expect(6, theirs.id, "cluster=prod")
    assert aws.changes() == []

    own = add({"member": "a", "Name": "address"})
    node.run("up", *flags).ok()
    holder = "holder" if kind == "interface" else "interface"
    assert (bool(getattr(own, holder)), getattr(theirs, holder)) == (True, None)

    own.tags["cluster"] = "test"
    node.run("up", *flags).ok("no other node will take it")
    assert "a replacement would refuse" in node.run("check", *flags).expect(1).stdout
    node.run("down", *flags).ok()
    assert aws.changes()[-2] in ("DetachNetworkInterface", "DisassociateAddress")


@pytest.mark.parametrize("creation", [(), ("--create", "--size", "1G")], ids=["existing", "new"])
def test_a_person_can_say_that_a_tag_does_not_count(
    aws: Cloud, node: Ec2Node, creation: tuple[str, ...]
) -> None:
    if not creation:
        aws.add_volume({"app": "db", "role": "data"})
    address = aws.add_elastic_ip({"app": "db", "role": "public-ip"})
    first_interface(aws, node).tags |= {"app": "web", "role": "server"}
    flags = ("--tag", "app=db", "--tag", "role=data", "--mount", DATA, "--elastic-ip-tag", "app", *creation)
    [token] = set(re.findall(r"--accept (\w+)", node.run("up", *flags).expect(6, "role=public-ip").stderr))
    assert aws.changes() == []

    flags += ("--accept", token)
    iam = Enforcer(aws, json.loads(node.run("iam-policy", *flags, "--allow-detach").ok().stdout))
    node.run("up", *flags).ok()
    assert address.interface is first_interface(aws, node)
    node.run("down", *flags).ok()
    assert iam.denied == []


@pytest.mark.parametrize(
    ("common", "role", "code"),
    [('"app=db", ', "data", 0), ('"app=db", ', "public-ip", 0), ("", "data", 0), ("", "other", 6)],
)
def test_a_tag_that_tells_the_volumes_apart_keeps_neither_from_their_address(
    aws: Cloud, node: Ec2Node, common: str, role: str, code: int
) -> None:
    table = '[volume.{0}]\ntag = [{1}"role={0}"]\nmount = "/mnt/{0}"\nelastic-ip-tag = "app"\n'
    node.write("/etc/volinit.toml", "".join(table.format(each, common) for each in ROLES))
    for each in ROLES:
        aws.add_volume({"app": "db", "role": each})
    address = aws.add_elastic_ip({"app": "db", "role": role})
    Enforcer(aws, json.loads(node.run("iam-policy", "wal").ok().stdout))
    node.run("up", "wal").expect(code)
    assert bool(address.interface) == (code == 0)


def test_one_config_may_give_each_node_a_volume_and_an_elastic_ip(aws: Cloud, launch: Launch) -> None:
    table = '[volume.{0}]\ntag = "svc={0}"\nmount = "/mnt/{0}"\nelastic-ip-tag = "svc"\n'
    table += 'before = ["{0}.service"]\n'
    for name, other in ("ab", "ba"):
        node, address = launch(), aws.add_elastic_ip({"svc": name})
        aws.add_volume({"svc": name})
        node.write("/etc/volinit.toml", table.format("a") + table.format("b"))
        node.run("up", name).ok()
        assert address.interface is first_interface(aws, node)
        node.run("up", other).expect(2, "push each other off")


def configure_pair(aws: Cloud, node: Ec2Node, settings: str, *, same_address: bool = False) -> None:
    table = '[volume.{0}]\ntag = "role={0}"\nmount = "/mnt/{0}"\n'
    node.write("/etc/volinit.toml", "".join(table.format(role) + settings for role in ROLES))
    for role in ROLES:
        aws.add_volume({"role": role, "address": "one" if same_address else role})


@pytest.mark.parametrize("keys", [("role", "role"), ("address", "address"), ("role", "address")])
def test_two_elastic_ips_for_one_interface_are_refused_before_any_change(
    aws: Cloud, node: Ec2Node, keys: tuple[str, str]
) -> None:
    configure_pair(aws, node, 'elastic-ip-tag = "%s"\n')
    node.write("/etc/volinit.toml", node.read("/etc/volinit.toml") % keys)
    for key, role in zip(keys, ROLES, strict=True):
        aws.add_elastic_ip({key: role})
    for command in (("up",), ("up", "wal", "data"), ("up", "--dry-run")):
        node.run(*command).expect(2, "push each other off", "interface-tag")
    assert "push each other off" in node.run("check").expect(1).stdout
    node.run("down").ok()
    assert aws.changes() == []


@pytest.mark.parametrize("runs", [[()], [("data",), ("wal",)]], ids=["one run", "a run each"])
def test_of_two_that_were_not_known_beforehand_one_is_refused(
    aws: Cloud, node: Ec2Node, runs: list[tuple[str, ...]]
) -> None:
    """Both look before either asks, and the second's next look is old too."""
    configure_pair(aws, node, 'elastic-ip-tag = "address"\n')
    addresses = [aws.add_elastic_ip({"address": role}) for role in ROLES]
    association, volumes = aws.on("AssociateAddress").hold(), aws.volumes
    for volume in volumes:
        volume.tags["role"] += "-later"
    started = [node.start("up", *names) for names in runs]
    for run in started:
        run.wait_for_log("waiting")
    for volume in volumes:
        volume.tags["role"] = volume.tags["address"]
    aws.wait_for_calls("AssociateAddress")
    aws.wait_for_calls("DescribeNetworkInterfaces", 3)

    def hide_association(_: Call, proceed: Callable) -> object:
        with aws.lock:
            places = [each.interface for each in addresses]
            for each in addresses:
                each.interface = None
            reply = proceed()
            for each, place in zip(addresses, places, strict=True):
                each.interface = place
        return reply

    aws.on("DescribeNetworkInterfaces").do(hide_association)
    association.remove()
    results = [run.wait() for run in started]
    max(results, key=lambda result: result.code).expect(6, "would push")
    assert len(aws.calls("AssociateAddress")) == 1


@pytest.mark.parametrize("layout", ["one address", "an interface each"])
def test_two_volumes_may_share_an_elastic_ip_or_have_an_interface_each(
    aws: Cloud, node: Ec2Node, layout: str
) -> None:
    if layout == "one address":
        configure_pair(aws, node, 'elastic-ip-tag = "address"\n', same_address=True)
        wanted = {aws.add_elastic_ip({"address": "one"}): first_interface(aws, node)}
    else:
        configure_pair(aws, node, 'elastic-ip-tag = "role"\ninterface-tag = "role"\n')
        wanted = {aws.add_elastic_ip({"role": role}): aws.add_interface({"role": role}) for role in ROLES}
    node.run("up").ok()
    assert {each: each.interface for each in wanted} == wanted
    node.run("down").ok()


@pytest.mark.parametrize("interface", [(), BY_INTERFACE], ids=["own address", "interface"])
def test_a_group_of_addresses_gets_the_services(
    aws: Cloud, member: Member, launch: Launch, interface: tuple[str, ...]
) -> None:
    old, new, member.group.type = launch(), launch(), "ip"
    flags = (*VOLUME, *interface, "--target-group", member.group.arn)
    iam = Enforcer(aws, json.loads(old.run("iam-policy", *flags, "--allow-detach").ok().stdout))
    first, second = (member.interface.ip if interface else node.instance.private_ip for node in (old, new))
    old.run("up", *flags).ok()
    old.run("status", *flags).ok()
    assert member.group.targets == {first: "initial"}
    old.run("down", *flags).ok()
    assert member.group.targets == {first: "draining"}

    new.run("up", *flags).ok()
    old.run("down", *flags).ok()
    assert (member.group.targets[second], iam.denied) == ("initial", [])


def test_an_interfaces_address_is_registered_whatever_an_old_look_says(
    aws: Cloud, member: Member, node: Ec2Node
) -> None:
    member.group.type, member.group.targets = "ip", {member.interface.ip: "healthy"}
    aws.on("DescribeTargetHealth").after(lambda _: member.group.targets.clear())
    node.run("up", *VOLUME, *BY_INTERFACE, *BY_GROUP).ok()
    assert member.group.targets == {member.interface.ip: "initial"}


@pytest.mark.parametrize(("kind", "family", "word"), [("lambda", "ipv4", "lambda"), ("ip", "ipv6", "ipv6")])
def test_a_group_that_cannot_take_the_node_is_refused_at_once(
    member: Member, node: Ec2Node, kind: str, family: str, word: str
) -> None:
    member.group.type, member.group.family = kind, family
    assert word in node.run("check", *VOLUME, *BY_GROUP).expect(1).stdout
    node.run("up", *VOLUME, *BY_GROUP, "--keep-trying").expect(6, word)


def test_a_group_of_instances_needs_no_description_if_its_arn_is_given(
    aws: Cloud, member: Member, node: Ec2Node
) -> None:
    aws.deny("elasticloadbalancing:DescribeTargetGroups")
    node.run("up", *VOLUME, "--target-group", member.group.arn, *BRIEFLY).ok("DescribeTargetGroups")
    assert member.group.targets == {node.instance.id: "initial"}


def test_check_tries_all_that_leaving_needs(aws: Cloud, member: Member, node: Ec2Node) -> None:
    aws.add_group("etcd", [node.instance], hooks=["leave"])
    node.run("up", *VOLUME, *BY_ALL).ok()
    aws.hold_in(node.instance, "Pending:Wait", "leave", "InService")
    check, changes = ("check", *VOLUME, *BY_ALL, "--terminate-hook", "leave"), aws.changes()
    node.run(*check).ok()
    for action in (
        "DetachVolume",
        "DetachNetworkInterface",
        "DisassociateAddress",
        "autoscaling:CompleteLifecycleAction",
    ):
        aws.deny(action)
        assert action in node.run(*check).expect(1).stdout
        node.run(*check[:-2]).ok()
    assert (aws.changes(), node.instance.pending_hook) == (changes, "leave")

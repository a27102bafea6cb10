"""A Route 53 name follows the volume."""

from collections.abc import Callable

import pytest

from support.aws import ALWAYS, Cloud, Ec2Node
from support.aws.model import Record
from support.member import BY_NAME, NAME, VOLUME, ZONE, Member
from support.node import Node
from support.usual import BRIEFLY, DATA

UP = ("up", *VOLUME, *BY_NAME)
READ, WRITE = "ListResourceRecordSets", "ChangeResourceRecordSets"
Launch = Callable[..., Ec2Node]


def test_a_replacement_takes_two_more_calls_and_a_reboot_writes_nothing(
    aws: Cloud, member: Member, node: Ec2Node
) -> None:
    # The list goes on with the next record, which already has this node's address.
    member.zone.records.append(Record("b.etcd.internal.", "A", [node.instance.private_ip]))
    told = node.run(*UP, "--", "sh", "-c", "echo $VOLINIT_DNS_NAME $VOLINIT_ADDRESS").ok().stdout

    assert told.split() == [NAME, node.instance.private_ip]
    assert aws.actions() == ["DescribeVolumes", "AttachVolume", READ, WRITE]
    assert member.zone.records[-1] == Record(f"{NAME}.", "A", [node.instance.private_ip], 10)
    node.reboot()
    assert node.run(*UP, "--json").ok().json[0]["dns_name"] == NAME
    assert aws.changes() == ["AttachVolume", WRITE]
    node.run("down", *VOLUME, *BY_NAME).ok()
    assert member.zone.values(NAME) == [node.instance.private_ip]


@pytest.mark.parametrize("silent", ["*", "route53:*"])
def test_a_reboot_needs_no_cloud_once_the_name_is_published(
    aws: Cloud, member: Member, node: Ec2Node, silent: str
) -> None:
    node.run(*UP).ok()
    node.reboot()
    aws.on(silent, times=ALWAYS).drop()
    assert (
        node.run(*UP, "--", "printenv", "VOLINIT_ADDRESS").ok("record").stdout.strip()
        == node.instance.private_ip
    )


@pytest.mark.parametrize(
    "change", ["never published", "another name", "another address", "the volume was away"]
)
def test_nothing_is_published_from_the_record_and_the_service_waits(
    aws: Cloud, member: Member, node: Ec2Node, change: str
) -> None:
    node.run(*(("up", *VOLUME) if change == "never published" else UP)).ok()
    node.reboot()
    up = [word.replace(".etcd", ".new.etcd") for word in UP] if change == "another name" else UP
    if change == "another address":
        node.instance.private_ip = "10.1.9.9"
    if change == "the volume was away":
        aws.detach(member.volume)
    aws.on("route53:*" if change == "the volume was away" else "*", times=ALWAYS).drop()

    node.run(*up, "--timeout", "5s", "--", "touch", "/run/started").expect(5)
    assert not node.path("/run/started").exists()


def test_a_reboot_mends_a_name_that_was_changed(member: Member, node: Ec2Node) -> None:
    node.run(*UP).ok()
    member.zone.records[0].values = ["10.9.9.9"]
    node.run("status", *VOLUME, *BY_NAME).expect(1, NAME)
    assert node.run(*UP, "--dry-run", "--json").ok().json[0]["planned"] == ["publish"]
    node.run(*UP).ok()
    assert node.run("status", *VOLUME, *BY_NAME, "--json").ok().json[0]["addresses"] == [
        {"kind": "dns-name", "id": NAME, "here": True}
    ]


def test_a_pools_member_is_named_by_its_volume(aws: Cloud, member: Member, launch: Launch) -> None:
    other = aws.add_volume({"cluster": "prod", "member": "b"})
    for _ in range(2):
        launch({"member": "the-instances-own"}).run(*UP, "--pool").ok()
    for volume, name in ((member.volume, NAME), (other, "b.etcd.internal")):
        assert member.zone.values(name) == [volume.holders[0].private_ip]


def test_an_instance_without_ipv4_gets_an_aaaa_record(member: Member, node: Ec2Node) -> None:
    node.instance.private_ip = "169.254.7.7"
    node.instance.metadata.extra["meta-data/ipv6"] = "2001:db8::7"
    node.run(*UP).ok()
    assert (member.zone.values(NAME), member.zone.values(NAME, "AAAA")) == ([], ["2001:db8::7"])


@pytest.mark.parametrize(
    "record",
    [
        Record(f"{NAME}.", "A", [], extra={"AliasTarget": {"DNSName": "lb.example."}}),
        Record(f"{NAME}.", "A", ["10.0.0.1"], extra={"SetIdentifier": "blue", "Weight": 1}),
        Record(f"{NAME}.", "A", ["10.0.0.1", "10.0.0.2"]),
        Record(f"{NAME}.", "CNAME", ["lb.example."]),
    ],
    ids=["alias", "weighted", "several", "cname"],
)
def test_someone_elses_record_is_left_alone(
    aws: Cloud, member: Member, node: Ec2Node, record: Record
) -> None:
    member.zone.records.append(record)
    node.run("check", *VOLUME, *BY_NAME).expect(1)
    node.run(*UP).expect(6, NAME)
    assert not aws.calls(WRITE)


@pytest.mark.parametrize("value", ["a.b", "*", "a b", "", "<x>", None])
def test_a_tag_that_is_no_label_changes_nothing(
    aws: Cloud, member: Member, node: Ec2Node, value: str | None
) -> None:
    member.volume.tags = {"cluster": "prod"} | ({} if value is None else {"member": value})
    node.run(*UP).expect(2, "member", member.volume.id)
    assert aws.changes() == []


def test_a_wrong_zone_says_so(member: Member, node: Ec2Node) -> None:
    named = ("up", *VOLUME, "--dns-name")
    node.run(*named, NAME, "--dns-zone", "ZABSENT").expect(5, "ZABSENT", "dns-zone")
    node.run(*named, "a.example.org", "--dns-zone", ZONE).expect(5, "not permitted in zone", "dns-name")
    node.run(*named, NAME, "--dns-zone", "etcd.internal").expect(2, "ID")
    node.run(*named, NAME).expect(2, "--dns-zone")
    assert member.zone.records == []


def test_throttling_and_a_lost_reply_end_in_one_change(aws: Cloud, member: Member, node: Ec2Node) -> None:
    aws.on(WRITE).error("PriorRequestNotComplete")
    aws.on(WRITE).drop(applied=True)
    node.run(*UP).ok()
    assert [call.action for call in aws.calls("route53:*")] == [READ, WRITE, WRITE, READ]


def test_a_node_that_loses_the_volume_between_attempts_stops(
    aws: Cloud, member: Member, node: Ec2Node
) -> None:
    aws.on(WRITE).before(lambda _: aws.detach(member.volume))
    aws.on(WRITE).error("Throttling")
    node.run(*UP).expect(4, "has left this node")
    assert (len(aws.calls(WRITE)), member.zone.records) == (1, [])


def test_a_waiting_refused_or_leaving_node_publishes_nothing(
    aws: Cloud, member: Member, node: Ec2Node
) -> None:
    holder = aws.add_instance({"Name": "etcd-a"})
    aws.add_group("etcd-prod-a", [holder])
    aws.attach(member.volume, holder)
    node.run(*UP, *BRIEFLY).expect(4, holder.id, "running", "etcd-a", "etcd-prod-a")

    aws.detach(member.volume)
    node.run(*UP, "--fs", "xfs").expect(6)
    node.instance.lifecycle = "Terminated"
    node.run(*UP, *BRIEFLY).expect(4, "Terminated")
    assert not aws.calls(WRITE)


def test_the_local_provider_only_reports_and_openstack_refuses(machine: Node) -> None:
    flags = ("--tag", "member=a", "--mount", DATA, *BY_NAME, "--interface-tag", "member")
    [report] = machine.run("up", "--provider", "local", *flags, "--create", "--size", "1", "--json").ok().json
    assert (report["dns_name"], report["address"]) == (NAME, "127.0.0.1")
    machine.run("up", "--provider", "openstack", *flags).expect(2, "only AWS")

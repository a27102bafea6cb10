"""`iam-policy`: the printed policy is enforced, and each scenario provokes every call that its flags can."""

import json
import math
import re
from collections.abc import Callable

import botocore.session
import pytest
from moto.iam.policy_validation import IAMPolicyDocumentValidator

from support.aws import ZONE_B, Cloud, Ec2Node, Volume
from support.aws.iam import Enforcer
from support.node import Node
from support.usual import CREATE, DATA, FILES, TAGS, VOLUME

Launch = Callable[..., Ec2Node]
PLAIN = {"ec2:DescribeVolumes", "ec2:DescribeInstances", "ec2:DescribeSnapshots", "ec2:AttachVolume"}
MOUNT = ("--mount", DATA)


def enforce(aws: Cloud, node: Node, *flags: str) -> Enforcer:
    text = node.run("iam-policy", *flags).ok().stdout
    assert not aws.log, "it needs no cloud"
    IAMPolicyDocumentValidator(text).validate()
    return Enforcer(aws, json.loads(text))


def assert_exact(iam: Enforcer, *spare: str) -> None:
    """Only some boots look at the snapshots, or need the `spare` actions. test_hold.py uses both."""
    assert iam.denied == []
    assert iam.actions - iam.used <= {"ec2:DescribeSnapshots", *spare}


def add_root_disk_in_doubt(aws: Cloud, tags: dict[str, str] = TAGS) -> None:
    """A root disk that outlives its instance is told from a data volume only by DescribeInstances."""
    aws.add_instance(root_tags=tags).root.attachments[0].delete_on_termination = False


def lose_a_race(aws: Cloud, node: Ec2Node, action: str, *flags: str) -> None:
    aws.on(action).before(lambda _: aws.add_volume(TAGS, zone=ZONE_B, created=aws.now() - 60))
    run = node.start("up", *flags)
    run.wait_for_log("deleted the new, unused")
    run.kill()
    for rival in [volume for volume in aws.volumes if volume.zone == ZONE_B]:
        aws.remove_volume(rival)


def may_attach(iam: Enforcer, volume: Volume, node: Ec2Node) -> bool:
    return iam.allows("ec2", "AttachVolume", {"VolumeId": volume.id, "InstanceId": node.instance.id})


def test_plain_up_has_four_actions_and_only_its_own_volumes(aws: Cloud, node: Ec2Node) -> None:
    iam = enforce(aws, node, *VOLUME)
    add_root_disk_in_doubt(aws)
    aws.add_volume(TAGS)
    node.run("up", *VOLUME).ok()
    node.run("status", *VOLUME).ok()
    node.run("down", *VOLUME, "--keep-attached").ok()
    assert_exact(iam)
    assert iam.actions == PLAIN
    assert not may_attach(iam, aws.add_volume({"cluster": "test"}), node)
    node.run("check", *VOLUME).ok()


def test_allow_detach_covers_down_and_a_stuck_attachment(aws: Cloud, node: Ec2Node) -> None:
    iam = enforce(aws, node, *VOLUME, "--allow-detach")
    add_root_disk_in_doubt(aws)
    aws.add_volume(TAGS)
    aws.delays.attach = math.inf
    aws.on("DetachVolume").before(lambda _: setattr(aws.delays, "attach", 0.05))
    node.run("up", *VOLUME, "--timeout", "30s").ok("cancelling")
    node.run("down", *VOLUME).ok()
    assert_exact(iam)
    assert iam.actions == PLAIN | {"ec2:DetachVolume"}


def test_detach_on_failure(aws: Cloud, node: Ec2Node) -> None:
    flags = (*VOLUME, "--detach-on-failure", "--format", "never")
    iam = enforce(aws, node, *flags)
    add_root_disk_in_doubt(aws)
    volume = aws.add_volume(TAGS)
    node.run("up", *flags).expect(6)
    assert not volume.holders
    assert_exact(iam)


def test_a_node_tag_is_required_on_both_sides(aws: Cloud, launch: Launch) -> None:
    node, flags = launch({"member": "a"}), (*VOLUME, "--node-tag", "member")
    iam = enforce(aws, node, *flags)
    volume = aws.add_volume(TAGS | {"member": "a"})
    node.run("up", *flags).ok()
    assert_exact(iam)
    assert not may_attach(iam, aws.add_volume(TAGS), node)
    assert not may_attach(iam, volume, launch())


def test_an_id_allows_that_volume_alone(aws: Cloud, node: Ec2Node) -> None:
    volume = aws.add_volume()
    flags = ("--id", f"aws:///{volume.id}", *MOUNT)
    iam = enforce(aws, node, *flags)
    aws.attach(volume, node.instance, delete_on_termination=True)
    node.run("up", *flags).ok()
    other = aws.add_volume()
    assert iam.used - {"ec2:DescribeSnapshots"} == {"ec2:DescribeVolumes", "ec2:DescribeInstances"}
    assert (may_attach(iam, volume, node), may_attach(iam, other, node)) == (True, False)
    assert iam.actions == PLAIN


def test_no_attach_only_looks(aws: Cloud, node: Ec2Node) -> None:
    flags = ("--id", aws.add_volume(attached_to=node.instance).id, "--no-attach", *MOUNT)
    iam = enforce(aws, node, *flags, "--allow-detach")
    node.run("up", *flags).ok()
    node.run("down", *flags).ok()
    assert_exact(iam)
    assert iam.actions == {"ec2:DescribeVolumes", "ec2:DescribeSnapshots"}


@pytest.mark.parametrize("role", ["master", "control-plane"])
def test_kops(aws: Cloud, launch: Launch, role: str) -> None:
    cluster = {"KubernetesCluster": "prod.example.com"}
    node = launch(cluster)
    iam = enforce(aws, node, "--kops")
    aws.add_volume(cluster | {f"k8s.io/role/{role}": "1", "k8s.io/etcd/main": "a/a"})
    node.run("up", "--kops").ok()
    assert_exact(iam)
    assert not may_attach(iam, aws.add_volume(cluster), node)


def test_format_tagged_may_remove_that_tag_alone(aws: Cloud, node: Ec2Node) -> None:
    flags = (*VOLUME, "--format", "tagged")
    iam = enforce(aws, node, *flags)
    add_root_disk_in_doubt(aws)
    volume = aws.add_volume(TAGS | {"volinit:format": "allowed"})
    node.run("up", *flags).ok()
    assert_exact(iam)
    assert not iam.allows("ec2", "DeleteTags", {"ResourceId.1": volume.id})
    assert not iam.allows("ec2", "DeleteTags", {"ResourceId.1": volume.id, "Tag.1.Key": "cluster"})


@pytest.mark.parametrize(
    "more",
    [
        "--size 1G",
        "--size 1G --format tagged --encrypted",
        "--from-snapshot {snapshot}",
        "--from-snapshot {snapshot} --iops-per-gib 100 --volume-type io2",
        "--from-snapshot latest",
        "--from-volume {source}",
        "--size 1G --kms-key {key.id}",
        "--size 1G --kms-key {key.arn}",
        "--size 1G --kms-key alias/data",
        "--size 1G --kms-key arn:aws:kms:eu-west-1:123456789012:alias/data",
    ],
)
def test_create(aws: Cloud, node: Ec2Node, more: str) -> None:
    source = aws.add_volume(files=FILES, size=4)
    names = {"source": source.id, "snapshot": aws.add_snapshot(source, TAGS).id}
    if "--from-snapshot" in more:
        aws.remove_volume(source)
    flags = (*VOLUME, "--create", *more.format(key=aws.add_key("alias/data"), **names).split())
    iam = enforce(aws, node, *flags, "--region", aws.region)
    add_root_disk_in_doubt(aws)
    lose_a_race(aws, node, "CopyVolumes" if "--from-volume" in more else "CreateVolume", *flags)
    [report] = node.run("up", *flags, "--json").ok().json
    assert_exact(iam, "ec2:DetachVolume")
    assert not iam.allows("ec2", "DeleteVolume", {"VolumeId": report["id"]})
    assert not iam.allows("ec2", "DeleteVolume", {"VolumeId": aws.add_volume(TAGS).id})
    assert not iam.allows("kms", "DescribeKey", {"KeyId": aws.add_key("alias/other").id})


def test_a_pool_is_filled_with_its_own_tags_and_no_others(aws: Cloud, launch: Launch) -> None:
    node = launch({"member": "a"})
    flags = (*VOLUME, "--tag", "bare", "--node-tag", "member", "--pool", "--pool-size", "2", *CREATE)
    iam = enforce(aws, node, *flags)
    node.run("up", *flags).ok()
    assert (iam.denied, iam.actions - iam.used) == ([], {"ec2:DeleteVolume"})

    [volume], [create] = aws.volumes, aws.calls("CreateVolume")
    extra = {"TagSpecification.1.Tag.9.Key": "admin", "TagSpecification.1.Tag.9.Value": "1"}
    assert not iam.allows("ec2", "CreateVolume", create.params | extra)
    assert not iam.allows("ec2", "CreateVolume", {})
    for id, key, value in [
        (volume.id, "volinit:create", "pending:x"),
        (volume.id, "cluster", "other"),
        (aws.add_volume().id, "cluster", "prod"),
    ]:
        assert not iam.allows(
            "ec2", "CreateTags", {"ResourceId.1": id, "Tag.1.Key": key, "Tag.1.Value": value}
        )


def test_allow_key_covers_an_existing_encrypted_volume(aws: Cloud, node: Ec2Node) -> None:
    key = aws.add_key()
    volume = aws.add_volume(TAGS, encrypted=True, kms_key=key.arn)
    iam = enforce(aws, node, *VOLUME, "--allow-key", key.id)
    add_root_disk_in_doubt(aws)
    node.run("up", *VOLUME).ok()
    assert_exact(iam)
    volume.kms_key = aws.add_key().arn
    assert not may_attach(iam, volume, node)


def test_role_arn(aws: Cloud, node: Ec2Node) -> None:
    flags = (*VOLUME, "--role-arn", aws.add_role("storage").arn)
    iam = enforce(aws, node, *flags)
    add_root_disk_in_doubt(aws)
    aws.add_volume(TAGS)
    node.run("up", *flags).ok()
    assert_exact(iam)
    assert not iam.allows("sts", "AssumeRole", {"RoleArn": aws.add_role("admin").arn})


@pytest.mark.parametrize(
    ("value", "lookalike"),
    [("pro*", "prod"), ("pro?", "prod"), ("${aws:username}", ""), ("${*}", "*"), ('é"名🙂\\', "e")],
)
def test_tag_values_stay_text(aws: Cloud, node: Ec2Node, value: str, lookalike: str) -> None:
    flags = ("--tag", f"name={value}", *MOUNT, *CREATE)
    assert node.run("iam-policy", *flags).stdout.isascii()
    iam = enforce(aws, node, *flags)
    node.run("up", *flags).ok()
    assert iam.denied == []
    assert not may_attach(iam, aws.add_volume({"name": lookalike}), node)


def test_keys_that_differ_in_case_make_one_condition(machine: Node) -> None:
    text = machine.run("iam-policy", "--tag", "env=a", "--tag", "Env=b").ok().stdout
    assert text.lower().count("resourcetag/env") == 1


@pytest.mark.parametrize(
    ("region", "partition"),
    [
        (None, "*"),
        ("eu-west-1", "aws"),
        ("cn-north-1", "aws-cn"),
        ("us-gov-west-1", "aws-us-gov"),
        ("eusc-de-east-1", "aws-eusc"),
        ("us-iso-east-1", "aws-iso"),
        ("us-isob-east-1", "aws-iso-b"),
        ("eu-isoe-west-1", "aws-iso-e"),
        ("us-isof-south-1", "aws-iso-f"),
    ],
)
def test_every_partition(machine: Node, region: str | None, partition: str) -> None:
    flags = (*VOLUME, *CREATE, "--kms-key", "alias/data", *(("--region", region) if region else ()))
    text = machine.run("iam-policy", *flags).ok().stdout
    assert set(re.findall(r'"arn:(.*?):\w+:(.*?):', text)) == {(partition, region or "*")}
    if region:
        assert botocore.session.get_session().get_partition_for_region(region) == partition


def test_it_covers_the_whole_file_and_needs_no_root(machine: Node) -> None:
    machine.write(
        "/etc/volinit.toml",
        '[volume.a]\ntag = "app=a"\nmount = "/mnt/a"\n[volume.b]\ntag = "app=b"\nmount = "/mnt/b"\n',
    )
    as_nobody = ("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "volinit", "iam-policy")

    def apps(*names: str) -> list[str]:
        return re.findall(r'ResourceTag/app": "(.)"', machine.spawn(*as_nobody, *names).wait().ok().stdout)

    assert (apps(), apps("b")) == (["a", "b"], ["b"])


def test_bad_input_is_refused(machine: Node) -> None:
    machine.run("iam-policy").expect(2, "no volume is configured")
    machine.run("iam-policy", *VOLUME, "--provider", "local").expect(2, "no IAM policies")
    machine.run("iam-policy", *VOLUME, "--region", "*").expect(2, "not an AWS region")

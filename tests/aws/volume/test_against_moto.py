"""Each call of the `volume` and `group` commands, and of STS, against moto with its signature check on."""

import json
import time
from typing import Any

import pytest

from support.aws import OTHER_REGION, REGION, ZONE_A, ZONE_B
from support.moto_server import Moto
from support.node import Node

pytestmark = pytest.mark.xdist_group("moto")

ANYTHING = {"Effect": "Allow", "Action": "*", "Resource": "*"}


@pytest.fixture
def laptop(machine: Node, moto: Moto) -> Node:
    machine.env |= {**moto.env, "AWS_REGION": REGION}
    return machine


def run(laptop: Node, *args: str) -> Any:
    return laptop.run(*args, "--json", "--timeout", "60s").ok().json


def test_a_volumes_whole_life(laptop: Node, moto: Moto) -> None:
    ec2 = moto.client("ec2")
    [instance] = ec2.run_instances(
        ImageId="ami-12345678", MinCount=1, MaxCount=1, Placement={"AvailabilityZone": ZONE_A}
    )["Instances"]
    key = moto.client("kms").create_key()["KeyMetadata"]["Arn"]
    tag, holder = ("--tag", "whole-life=é &"), ("--instance", instance["PrivateDnsName"])
    id = run(laptop, "volume", "create", *tag, "--size", "4", "--zone", ZONE_A, "--kms-key", key)["id"]

    assert run(laptop, "volume", "attach", id, *holder)["attached_to"] == [instance["InstanceId"]]
    assert [each["id"] for each in run(laptop, "volume", "list", *tag, *holder)] == [id]
    assert run(laptop, "volume", "detach", id, *holder, "--force")["attached_to"] == []
    assert run(laptop, "volume", "resize", id, "--size", "5")["size_gib"] == 5
    snapshot = run(laptop, "volume", "snapshot", id)
    assert (snapshot["state"], snapshot["tags"]["whole-life"]) == ("completed", "é &")

    marks = [{"ResourceType": "snapshot", "Tags": [{"Key": "volinit:move", "Value": f"1:draft-of:{id}"}]}]
    leftover = ec2.create_snapshot(VolumeId=id, TagSpecifications=marks)["SnapshotId"]
    copy = laptop.run("volume", "move", id, "--zone", ZONE_B).ok(f"deleted {leftover}").stdout.strip()
    [found] = run(laptop, "volume", "list", *tag)
    assert [found[fact] for fact in ("id", "zone", "size_gib", "encrypted")] == [copy, ZONE_B, 5, True]
    assert [run(laptop, "volume", "delete", id)["deleted"] for _ in range(2)] == [True, False]


def test_a_disabled_or_unknown_key_is_caught(laptop: Node, moto: Moto) -> None:
    kms = moto.client("kms")
    key = kms.create_key()["KeyMetadata"]["KeyId"]
    kms.disable_key(KeyId=key)
    command = ("volume", "create", "--tag", "bad-key", "--size", "1", "--zone", ZONE_A, "--kms-key")
    laptop.run(*command, key).expect(5, "Disabled")
    laptop.run(*command, "alias/none").expect(5, "does not exist")


def test_groups(laptop: Node, moto: Moto, node: Any) -> None:
    scaling = moto.client("autoscaling")
    scaling.create_launch_configuration(
        LaunchConfigurationName="c", ImageId="ami-12345678", InstanceType="m5.large"
    )
    scaling.create_auto_scaling_group(
        AutoScalingGroupName="é g",
        LaunchConfigurationName="c",
        MinSize=1,
        MaxSize=3,
        AvailabilityZones=[ZONE_A],
    )
    run(laptop, "group", "resize", "é g", "--size", "2")
    group = run(laptop, "group", "show", "é g")
    assert (group["desired"], group["zones"]) == (2, [ZONE_A])
    assert [bool(member["private_ip"]) for member in group["members"]] == [True, True]
    node.instance.id = group["members"][0]["id"]
    assert node.run("group", "show", "--json", env=moto.env).ok().json["name"] == "é g"


def test_an_assumed_role_signs(laptop: Node, moto: Moto) -> None:
    iam = moto.client("iam")
    trust = {"Effect": "Allow", "Action": "sts:AssumeRole", "Principal": {"AWS": "*"}}
    policy, trusted = (json.dumps({"Version": "2012-10-17", "Statement": [it]}) for it in (ANYTHING, trust))
    role = iam.create_role(RoleName="assumed", AssumeRolePolicyDocument=trusted)["Role"]["Arn"]
    command = ("volume", "list", "--tag", "assumed", "--role-arn", role)
    laptop.run(*command, "--timeout", "3s").expect(5, "AccessDenied", "DescribeVolumes")
    iam.put_role_policy(RoleName="assumed", PolicyName="all", PolicyDocument=policy)
    assert run(laptop, *command) == []


def test_a_set_is_copied_to_another_region_and_restored_there(laptop: Node, moto: Moto) -> None:
    """moto has no locks."""
    tag, there = ("--tag", "copied=yes"), ("--region", OTHER_REGION)
    run(laptop, "volume", "create", *tag, "--size", "4", "--zone", ZONE_A, "--encrypted")
    for _ in range(2):
        # moto's times are whole seconds, and two sets must not tie.
        time.sleep(1)
        taken = run(laptop, "snapshot", "create", *tag, "--keep", "1", "--copy-to", OTHER_REGION)
    [copy] = run(laptop, "snapshot", "list", *tag, *there)
    assert (copy["id"], copy["set"]) == (taken["copies"][0]["id"], taken["set"])
    run(laptop, "restore", *tag, *there, "--zone", f"{OTHER_REGION}a", "--from-snapshot", "latest")
    assert [each["size_gib"] for each in run(laptop, "volume", "list", *tag, *there)] == [4]

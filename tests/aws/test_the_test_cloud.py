"""AWS's own SDK understands the test cloud, and the test cloud refuses what EC2 refuses."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import boto3
import pytest
from botocore.config import Config
from botocore.exceptions import ClientError, ConnectionClosedError
from botocore.utils import InstanceMetadataFetcher

from support import GIB, wait_until
from support.aws import REGION, ZONE_A, ZONE_B, Cloud, Ec2Node

SESSION = boto3.Session()


def client(aws: Cloud, service: str = "ec2", **overrides: str) -> Any:
    user = aws.add_user()
    options = {"aws_access_key_id": user.key_id, "aws_secret_access_key": user.secret, **overrides}
    config = Config(retries={"total_max_attempts": 1}, proxies={})
    return SESSION.client(service, aws.region, endpoint_url=aws.server.url, config=config, **options)


@contextmanager
def refused(code: str) -> Iterator[None]:
    with pytest.raises(ClientError) as caught:
        yield
    assert caught.value.response["Error"]["Code"] == code


def test_signatures_clocks_and_permissions_are_checked(aws: Cloud, node: Ec2Node) -> None:
    with refused("AuthFailure"):
        client(aws, aws_secret_access_key="wrong").describe_volumes()
    fetcher = InstanceMetadataFetcher(timeout=30, base_url=node.instance.metadata.server.url + "/", env={})
    role = fetcher.retrieve_iam_role_credentials()
    keys = {"aws_access_key_id": role["access_key"], "aws_secret_access_key": role["secret_key"]}
    with refused("AuthFailure"):
        client(aws, **keys).describe_volumes()
    ec2 = client(aws, **keys, aws_session_token=role["token"])
    with refused("DryRunOperation"):
        ec2.describe_volumes(DryRun=True)
    aws.allow_only("DescribeInstances")
    with refused("UnauthorizedOperation"):
        ec2.describe_volumes()
    aws.clock_offset = 1200
    with refused("RequestExpired"):
        ec2.describe_instances()


def test_an_attachment_is_exclusive_and_becomes_a_device(aws: Cloud, node: Ec2Node) -> None:
    ec2, volume, here = client(aws), aws.add_volume(files={"a": "b"}), node.instance.id
    ec2.attach_volume(VolumeId=volume.id, InstanceId=here, Device="/dev/sdf")
    wait_until(lambda: volume.attachments[0].state == "attached", "the attachment")
    assert node.sh("mount /dev/disk/by-id/* /mnt; cat /mnt/a") == "b"
    [instance] = ec2.describe_instances(InstanceIds=[here])["Reservations"][0]["Instances"]
    assert [m["Ebs"]["VolumeId"] for m in instance["BlockDeviceMappings"]] == [
        node.instance.root.id,
        volume.id,
    ]

    with refused("VolumeInUse"):
        ec2.attach_volume(VolumeId=volume.id, InstanceId=aws.add_instance().id, Device="/dev/sdf")
    with refused("InvalidParameterValue"):
        ec2.attach_volume(VolumeId=aws.add_volume().id, InstanceId=here, Device="/dev/xvdf")
    with refused("InvalidVolume.ZoneMismatch"):
        ec2.attach_volume(VolumeId=aws.add_volume(zone=ZONE_B).id, InstanceId=here, Device="/dev/sdg")

    ec2.modify_volume(VolumeId=volume.id, Size=2)
    wait_until(
        lambda: node.sh("blockdev --getsize64 $1", node.device(volume)) == str(2 * GIB), "the new size"
    )
    assert ec2.describe_volumes_modifications()["VolumesModifications"][0]["TargetSize"] == 2

    ec2.detach_volume(VolumeId=volume.id)
    wait_until(lambda: volume.attachments[0].state == "busy", "a busy attachment")
    node.sh("umount /mnt")
    wait_until(lambda: volume.state == "available", "the detach")


def test_filters_have_wildcards_and_pages_may_be_empty(aws: Cloud) -> None:
    for value in ("a*b", "axb", "ab", "a[1]"):
        aws.add_volume({"k": value})
    aws.page_size, aws.empty_pages = 1, True
    paginator = client(aws).get_paginator("describe_volumes")

    def found(value: str) -> set[str]:
        pages = paginator.paginate(Filters=[{"Name": "tag:k", "Values": [value]}])
        return set(pages.search("Volumes[].Tags[].Value"))

    assert found("a?b") == found("a*b") == {"a*b", "axb", "ab"}
    assert found(r"a\*b") == {"a*b"}
    assert found("a[1]") == {"a[1]"}


def test_a_client_token_makes_one_volume_and_outlives_it(aws: Cloud) -> None:
    ec2, request = client(aws), {"AvailabilityZone": ZONE_A, "Size": 1, "ClientToken": "t"}
    assert ec2.create_volume(**request)["VolumeId"] == ec2.create_volume(**request)["VolumeId"]
    with refused("IdempotentParameterMismatch"):
        ec2.create_volume(**request, VolumeType="gp3")
    aws.remove_volume(aws.volumes[0])
    with refused("IdempotentParameterMismatch"):
        ec2.create_volume(**request)


def test_snapshots_and_copies_carry_the_data(aws: Cloud) -> None:
    ec2, source = client(aws), aws.add_volume(files={"a": "b"})
    tags = [{"ResourceType": "snapshot", "Tags": [{"Key": "k", "Value": "<&>"}]}]
    id = ec2.create_snapshot(VolumeId=source.id, TagSpecifications=tags)["SnapshotId"]
    ec2.get_waiter("snapshot_completed").wait(
        SnapshotIds=[id], WaiterConfig={"Delay": 0.05, "MaxAttempts": 999}
    )
    assert ec2.describe_tags()["Tags"] == [
        {"ResourceId": id, "ResourceType": "snapshot", **tags[0]["Tags"][0]}
    ]
    assert ec2.create_volume(AvailabilityZone=ZONE_B, SnapshotId=id)["SnapshotId"] == id
    assert ec2.copy_volumes(SourceVolumeId=source.id)["Volumes"][0]["SourceVolumeId"] == source.id
    assert [volume.digest() for volume in aws.volumes] == [source.digest()] * 3


def test_faults_apply_in_order_and_run_out(aws: Cloud) -> None:
    ec2, aws.delays.create = client(aws), math.inf
    aws.on("DescribeVolumes").error("RequestLimitExceeded")
    aws.on("DescribeVolumes").stale()
    aws.on("CreateVolume").error("InternalError", applied=True)
    with refused("InternalError"):
        ec2.create_volume(AvailabilityZone=ZONE_A, Size=1)
    with refused("RequestLimitExceeded"):
        ec2.describe_volumes()
    assert ec2.describe_volumes()["Volumes"] == []
    assert ec2.describe_volumes()["Volumes"][0]["State"] == "creating"
    assert aws.server.connections == 1


def test_sts_kms_and_auto_scaling_answer_the_sdk(aws: Cloud) -> None:
    session = client(aws, "sts").assume_role(RoleArn=aws.add_role("admin").arn, RoleSessionName="test")
    assert aws.credentials[session["Credentials"]["AccessKeyId"]].role.name == "admin"

    key, kms = aws.add_key("alias/data"), client(aws, "kms")
    assert kms.describe_key(KeyId="alias/data")["KeyMetadata"]["Arn"] == key.arn
    with refused("NotFoundException"):
        kms.describe_key(KeyId="alias/other")

    group, scaling = aws.add_group("etcd", [aws.add_instance()]), client(aws, "autoscaling")
    scaling.set_desired_capacity(AutoScalingGroupName="etcd", DesiredCapacity=3)
    [shown] = scaling.describe_auto_scaling_groups(AutoScalingGroupNames=["etcd"])["AutoScalingGroups"]
    assert (shown["DesiredCapacity"], shown["Instances"][0]["InstanceId"]) == (3, group.instances[0].id)


def test_a_copy_is_in_its_own_region_with_no_volume_and_no_tags(aws: Cloud) -> None:
    other, volume = aws.add_region(), aws.add_volume(files={"a": "b"})
    source, there = aws.add_snapshot(volume, {"k": "v"}, started=0), client(other)
    request = {"SourceRegion": REGION, "SourceSnapshotId": source.id}
    id = there.copy_snapshot(**request)["SnapshotId"]
    wait_until(lambda: other.snapshots[0].state == "completed", "the copy")
    [shown] = there.describe_snapshots()["Snapshots"]
    assert (shown["SnapshotId"], shown["VolumeId"], shown.get("Tags")) == (id, "vol-ffffffff", None)
    assert shown["StartTime"].year > 1970
    there.create_volume(AvailabilityZone=other.zones[0], SnapshotId=id)
    assert other.volumes[0].digest() == volume.digest()
    assert (aws.snapshots, other.calls("Describe*")) == ([source], aws.calls("Describe*"))

    there.copy_snapshot(**request, Encrypted=True, KmsKeyId=aws.add_key().arn)
    wait_until(lambda: other.snapshots[1].state == "error", "a failure for the other region's key")
    other.delays.copy = math.inf
    for _ in range(20):
        there.copy_snapshot(**request)
    with refused("ResourceLimitExceeded"):
        there.copy_snapshot(**request)

    aws.is_down = True
    with pytest.raises(ConnectionClosedError):
        client(aws).describe_regions()
    assert [each["RegionName"] for each in there.describe_regions()["Regions"]] == [REGION, other.region]


def test_a_lock_prevents_deletion_until_it_expires_or_is_removed(aws: Cloud) -> None:
    ec2, (first, second) = client(aws), aws.add_empty_snapshots(2, lambda _: {})
    assert ec2.describe_locked_snapshots(SnapshotIds=[first.id])["Snapshots"] == []
    for snapshot in (first, second):
        ec2.lock_snapshot(SnapshotId=snapshot.id, LockMode="governance", LockDuration=7)
        with refused("SnapshotLocked"):
            ec2.delete_snapshot(SnapshotId=snapshot.id)
    first.lock.expires = 0
    locks = ec2.describe_locked_snapshots()["Snapshots"]
    assert [lock["LockState"] for lock in locks] == ["expired", "governance"]
    ec2.unlock_snapshot(SnapshotId=second.id)
    for snapshot in (first, second):
        ec2.delete_snapshot(SnapshotId=snapshot.id)

"""volinit against moto with its signature check on. moto has no disks, so each test supplies the device."""

from collections.abc import Iterator
from typing import Any

import pytest
from botocore.exceptions import ClientError

from support import wait_until
from support.aws import ZONE_A, Cloud, Ec2Node
from support.aws.model import Interface
from support.moto_server import Moto
from support.process import Process
from support.usual import BRIEFLY, DATA, FILES

pytestmark = pytest.mark.xdist_group("moto")

AWKWARD = "é +/~=&%20<'\">"


@pytest.fixture
def ec2(moto: Moto, node: Ec2Node) -> Any:
    """A client of moto's EC2, in which the node's instance now exists."""
    ec2 = moto.client("ec2")
    [instance] = ec2.run_instances(
        ImageId="ami-12345678", MinCount=1, MaxCount=1, Placement={"AvailabilityZone": ZONE_A}
    )["Instances"]
    node.instance.id = instance["InstanceId"]
    node.env |= moto.env
    return ec2


def tagged(kind: str, key: str, value: str) -> dict[str, Any]:
    return {"TagSpecifications": [{"ResourceType": kind, "Tags": [{"Key": key, "Value": value}]}]}


def describe(ec2: Any, key: str, **filters: str) -> list[dict[str, Any]]:
    wanted = {"tag-key": key, **filters}
    return ec2.describe_volumes(Filters=[{"Name": k, "Values": [v]} for k, v in wanted.items()])["Volumes"]


def supply_device(
    aws: Cloud, node: Ec2Node, ec2: Any, up: Process, key: str, **content: Any
) -> dict[str, Any]:
    """Plugs a disk in once moto has attached a volume with this tag key, and lets `up` finish."""
    wait_until(lambda: describe(ec2, key, status="in-use") or not up.running, "the attach")
    assert up.running, up.wait()
    [attached] = describe(ec2, key, status="in-use")
    disk = aws.add_volume(**content)
    disk.id = attached["VolumeId"]
    node.plug(disk)
    up.wait().ok()
    assert node.has_mounted(disk, DATA)
    return attached


def test_up_status_and_down(aws: Cloud, node: Ec2Node, ec2: Any) -> None:
    ec2.create_tags(Resources=[node.instance.id], Tags=[{"Key": "life", "Value": AWKWARD}])
    ec2.create_volume(AvailabilityZone=ZONE_A, Size=1, **tagged("volume", "life", "another's"))
    volume = ec2.create_volume(AvailabilityZone=ZONE_A, Size=1, **tagged("volume", "life", AWKWARD))
    flags = ("--node-tag", "life", "--mount", DATA)

    attached = supply_device(aws, node, ec2, node.start("up", *flags), "life")
    assert attached["VolumeId"] == volume["VolumeId"]
    assert attached["Attachments"][0]["InstanceId"] == node.instance.id

    [shown] = node.run("status", *flags, "--json").ok().json
    assert (shown["tags"], shown["attached_to"]) == ({"life": AWKWARD}, [node.instance.id])

    node.run("down", *flags).ok()
    assert describe(ec2, "life", status="in-use") == []


def test_create_with_every_option(aws: Cloud, node: Ec2Node, ec2: Any, moto: Moto) -> None:
    key = moto.client("kms").create_key()["KeyMetadata"]["Arn"]
    options = [
        "--size",
        "20G",
        "--iops",
        "4000",
        "--throughput",
        "200",
        "--kms-key",
        key,
        "--format",
        "tagged",
    ]
    up = node.start("up", "--tag", f"new={AWKWARD}", "--mount", DATA, "--create", *options)
    made = supply_device(aws, node, ec2, up, "new")
    facts = [made[name] for name in ("Size", "VolumeType", "Iops", "Throughput", "Encrypted", "KmsKeyId")]
    assert facts == [20, "gp3", 4000, 200, True, key]
    tags = {tag["Key"]: tag["Value"] for tag in describe(ec2, "new")[0]["Tags"]}
    assert tags["new"] == AWKWARD
    assert "volinit:format" not in tags


def test_restore_from_the_latest_snapshot(aws: Cloud, node: Ec2Node, ec2: Any) -> None:
    source = ec2.create_volume(AvailabilityZone=ZONE_A, Size=1)["VolumeId"]
    snapshot = ec2.create_snapshot(VolumeId=source, **tagged("snapshot", "restored", "yes"))["SnapshotId"]
    ec2.delete_volume(VolumeId=source)
    up = node.start("up", "--tag", "restored=yes", "--mount", DATA, "--create", "--from-snapshot", "latest")
    assert supply_device(aws, node, ec2, up, "restored", files=FILES)["SnapshotId"] == snapshot


def test_a_wrong_secret_is_refused(node: Ec2Node, ec2: Any) -> None:
    ec2.create_volume(AvailabilityZone=ZONE_A, Size=1, **tagged("volume", "control", ""))
    command = ("up", "--tag", "control", "--mount", DATA, "--dry-run")
    node.run(*command).ok()
    node.run(*command, *BRIEFLY, env={"AWS_SECRET_ACCESS_KEY": "wrong"}).expect(5, "AuthFailure")


@pytest.fixture
def unchecked(moto: Moto) -> Iterator[None]:
    """moto rejects the signature of a query string, even boto3's. The test cloud checks those."""
    with pytest.raises(ClientError):
        moto.client("route53").list_resource_record_sets(HostedZoneId="Z1", StartRecordName="a.test.")
    with moto.unchecked():
        yield


@pytest.mark.usefixtures("unchecked")
def test_addresses_and_a_set(aws: Cloud, moto: Moto, node: Ec2Node, ec2: Any) -> None:
    """moto lets an interface be stolen and cannot complete a hook, so this shows only the wire format."""
    names, balancers = moto.client("route53"), moto.client("elbv2")
    zone = names.create_hosted_zone(Name="etcd.internal", CallerReference="test")["HostedZone"]["Id"]
    [subnet] = ec2.describe_subnets(Filters=[{"Name": "availability-zone", "Values": [ZONE_A]}])["Subnets"]
    ec2.create_volume(AvailabilityZone=ZONE_A, Size=1, **tagged("volume", "seat", "a"))
    # moto would pick one at random, and now and then the router's.
    address = subnet["CidrBlock"].rpartition(".")[0] + ".10"
    made = ec2.create_network_interface(
        SubnetId=subnet["SubnetId"], PrivateIpAddress=address, **tagged("network-interface", "seat", "a")
    )
    interface = made["NetworkInterface"]
    link = Interface("eni", ZONE_A, {}, interface["PrivateIpAddress"], interface["MacAddress"])
    node.plug_interface(link)
    elastic = ec2.allocate_address(Domain="vpc", **tagged("elastic-ip", "seat", "a"))["AllocationId"]
    [group] = balancers.create_target_group(Name="etcd", Protocol="TCP", Port=2379, VpcId=subnet["VpcId"])[
        "TargetGroups"
    ]
    volume = ("--tag", "seat=a", "--mount", DATA)
    flags = (*volume, "--dns-name", "{seat}.etcd.internal", "--dns-zone", zone, "--target-group", "etcd")
    flags += ("--interface-tag", "seat", "--elastic-ip-tag", "seat")

    supply_device(aws, node, ec2, node.start("up", *flags), "seat")
    records = names.list_resource_record_sets(HostedZoneId=zone)["ResourceRecordSets"]
    assert [each["ResourceRecords"] for each in records if each["Type"] == "A"] == [[{"Value": link.ip}]]
    [address] = ec2.describe_addresses(AllocationIds=[elastic])["Addresses"]
    assert address["NetworkInterfaceId"] == interface["NetworkInterfaceId"]
    assert balancers.describe_target_health(TargetGroupArn=group["TargetGroupArn"])[
        "TargetHealthDescriptions"
    ]
    node.run("status", *flags).ok()
    name = node.run("snapshot", "create", *volume, "--keep", "1").ok().stdout.strip()
    assert [each["set"] for each in node.run("snapshot", "list", *volume, "--json").ok().json] == [name]

    node.run("down", *flags).ok()
    [after] = ec2.describe_network_interfaces(NetworkInterfaceIds=[interface["NetworkInterfaceId"]])[
        "NetworkInterfaces"
    ]
    assert not after.get("Attachment", {}).get("InstanceId")
    node.run("restore", *volume, "--from-snapshot", name).ok()

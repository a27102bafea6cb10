"""`volume create` and `volume delete`."""

import pytest

from support.aws import ALWAYS, ZONE_A, ZONE_B, ZONE_C, Cloud, Ec2Node
from support.node import Node
from support.usual import FILES, TAGS

NAMED = ("volume", "create", "--tag", "cluster=prod")
NEW = (*NAMED, "--size", "2G", "--zone", ZONE_A)


@pytest.mark.parametrize("zones", [[ZONE_A] * 4, ["auto"] * 4], ids=["one-zone", "auto"])
def test_runs_that_race_make_one(aws: Cloud, laptop: Node, zones: list[str]) -> None:
    for zone in aws.zones:
        aws.add_instance(zone=zone)
    gate = aws.on("CreateVolume", times=ALWAYS).hold()
    runs = [laptop.start(*NAMED, "--size", "1", "--zone", zone) for zone in zones]
    aws.wait_for_calls("CreateVolume", len(runs))
    gate.remove()
    assert {run.wait().ok().stdout.strip() for run in runs} == {volume.id for volume in aws.volumes}
    assert len(aws.volumes) == 1


def test_a_lost_answer_and_stale_lists_make_one(aws: Cloud, laptop: Node) -> None:
    aws.on("DescribeVolumes", times=6).stale()
    aws.on("CreateVolume").drop(applied=True)
    assert laptop.run(*NEW).ok().stdout.split() == [volume.id for volume in aws.volumes]


@pytest.mark.parametrize(
    ("flags", "fact"),
    [
        (["--size", "1", "--zone", ZONE_B], ZONE_A),
        (["--size", "9", "--zone", ZONE_A], "only 1 GiB"),
        (["--size", "1", "--zone", ZONE_A, "--encrypted"], "not encrypted"),
        (["--from-snapshot", "latest", "--zone", ZONE_A], "source"),
    ],
)
def test_a_different_volume_with_the_tags_is_not_passed_off(
    aws: Cloud, laptop: Node, flags: list[str], fact: str
) -> None:
    volume = aws.add_volume(TAGS)
    laptop.run(*NAMED, *flags).expect(6, volume.id, fact)
    assert aws.changes() == []


@pytest.mark.parametrize(
    ("flags", "fact"),
    [
        ([], "--size"),
        (["--size", "125", "--volume-type", "st1", "--iops", "100"], "no --iops"),
        (["--size", "1", "--tag", "aws:x=1"], "reserved"),
        (["--size", "1", "--tag", "k" * 129], "128"),
        (["--size", "1", "--zone", "eu-west-1z"], ZONE_C),
    ],
)
def test_bad_settings_change_nothing(aws: Cloud, node: Ec2Node, flags: list[str], fact: str) -> None:
    node.run(*NAMED, *flags).expect(2, fact)
    assert aws.changes() == []


def test_ec2_judges_a_size(aws: Cloud, node: Ec2Node) -> None:
    node.run(*NAMED, "--size", "10", "--volume-type", "st1").expect(5, "InvalidParameterValue", "st1")
    assert len(aws.calls("CreateVolume")) == 1 and aws.volumes == []


def test_auto_spreads_over_the_zones_of_the_clusters_running_instances(aws: Cloud, laptop: Node) -> None:
    command = ("volume", "create", "--size", "1", "--zone", "auto", "--tag", "KubernetesCluster=k")
    aws.add_instance({"KubernetesCluster": "other"}, zone=ZONE_A)
    aws.add_instance({"KubernetesCluster": "k"}, zone=ZONE_A, state="stopped")
    laptop.run(*command).expect(3, "cluster k")
    aws.add_instance({"KubernetesCluster": "k"}, zone=ZONE_B)
    aws.add_instance({"kubernetes.io/cluster/k": "owned"}, zone=ZONE_C)
    for run in [laptop.start(*command, "--tag", f"n={number}") for number in range(6)]:
        run.wait().ok()
    assert {volume.zone for volume in aws.volumes} == {ZONE_B, ZONE_C}


@pytest.mark.parametrize("flag", ["--from-snapshot", "--from-volume"])
def test_iops_per_gib_goes_by_the_sources_size(aws: Cloud, node: Ec2Node, flag: str) -> None:
    source = aws.add_volume(size=20)
    id = aws.add_snapshot(source).id if flag == "--from-snapshot" else source.id
    node.run(*NAMED, flag, id, "--volume-type", "io1", "--iops-per-gib", "30").ok()
    assert (aws.volumes[-1].size, aws.volumes[-1].iops) == (20, 600)


def test_a_copy_has_the_data_and_the_sources_zone(aws: Cloud, laptop: Node) -> None:
    source = aws.add_volume(zone=ZONE_B, files=FILES)
    laptop.run(*NAMED, "--from-volume", source.id).ok()
    assert (aws.volumes[-1].zone, aws.volumes[-1].digest()) == (ZONE_B, source.digest())


def test_a_copy_can_have_another_key_but_not_another_zone(aws: Cloud, laptop: Node) -> None:
    copy, key = (*NAMED, "--from-volume", aws.add_volume().id), aws.add_key().arn
    laptop.run(*copy, "--zone", ZONE_B).expect(2, "--from-snapshot")
    assert aws.changes() == []
    laptop.run(*copy, "--kms-key", key).ok()
    assert aws.volumes[-1].kms_key == key


def test_a_volume_that_vanishes_names_its_key(aws: Cloud, laptop: Node) -> None:
    aws.add_key("alias/data", granted=False)
    laptop.run(*NEW, "--kms-key", "alias/data").expect(5, "vanished", "alias/data")


def test_a_kms_that_does_not_answer_does_not_stop_a_create(aws: Cloud, laptop: Node) -> None:
    aws.on("DescribeKey", times=ALWAYS).drop()
    laptop.run(*NEW, "--kms-key", "alias/aws/ebs").ok()
    assert aws.volumes[0].encrypted


def test_a_volume_that_is_going_or_gone_is_not_deleted_again(aws: Cloud, laptop: Node) -> None:
    volume = aws.add_volume()
    volume.status = "deleting"
    assert laptop.run("volume", "delete", volume.id, "--json").ok().json["deleted"] is False
    aws.remove_volume(volume)
    gone = laptop.run("volume", "delete", volume.id, "--json").ok().json
    assert (gone["deleted"], gone["kubernetes_name"]) == (False, None)
    assert list(gone["labels"]) == ["topology.kubernetes.io/region"]

"""The node's record, and a reboot without EC2's metadata or role. tests/clouds has the rest."""

import os
from collections.abc import Callable

import pytest

from support.aws import ALWAYS, Cloud, Ec2Node, Volume
from support.usual import DATA, FILES, TAGS, UP

OUTAGES: dict[str, Callable[[Cloud, Ec2Node], object]] = {
    "metadata-is-down": lambda _, node: node.instance.metadata.server.stop(),
    "metadata-hangs": lambda aws, _: aws.on("imds:*", times=ALWAYS).hang(),
    "role-is-gone": lambda _, node: setattr(node.instance, "role", None),
}


@pytest.fixture
def recorded(aws: Cloud, node: Ec2Node) -> Volume:
    """A volume that the node mounted before it rebooted."""
    volume = aws.add_volume(TAGS, files=FILES)
    node.run(*UP).ok()
    node.reboot()
    aws.log.clear()
    return volume


def erase(volume: Volume) -> None:
    image = volume.flushed_image()
    os.truncate(image, 0)
    os.truncate(image, volume.size_bytes)
    volume.flushed_image()


def test_a_reboot_makes_one_call_and_runs_no_other_program(
    aws: Cloud, node: Ec2Node, recorded: Volume
) -> None:
    node.spawn("strace", "-f", "-qq", "-e", "trace=execve", "-o", "/run/trace", "volinit", *UP).wait().ok()
    assert node.has_mounted(recorded, DATA)
    assert aws.actions() == ["DescribeVolumes"]
    assert node.read("/run/trace").count("execve(") == 1


@pytest.mark.parametrize("outage", OUTAGES)
def test_a_reboot_does_not_depend_on_the_cloud(
    aws: Cloud, node: Ec2Node, recorded: Volume, outage: str
) -> None:
    OUTAGES[outage](aws, node)
    result = node.run(*UP, "-q", "--", "sh", "-c", "echo $VOLINIT_VOLUME_ID $VOLINIT_TAG_CLUSTER").ok(
        recorded.id
    )
    assert result.stdout.split() == [recorded.id, "prod"]
    assert node.read(f"{DATA}/db") == "precious"


def test_the_order_of_tags_does_not_change_the_selector(aws: Cloud, node: Ec2Node) -> None:
    volume = aws.add_volume({"a": "1", "b": "2"})
    node.run("up", "--tag", "a=1", "--tag", "b=2", "--mount", DATA).ok()
    node.reboot()
    aws.server.stop()
    node.run("up", "--tag", "b=2", "--tag", "a=1", "--mount", DATA).ok()
    assert node.has_mounted(volume, DATA)


def test_without_the_cloud_or_the_device_it_waits_for_the_cloud(
    aws: Cloud, node: Ec2Node, recorded: Volume
) -> None:
    aws.detach(recorded)
    aws.server.stop()
    node.run(*UP, "--timeout", "4s").expect(5)


@pytest.mark.parametrize("cloud_is_up", [True, False], ids=["with-the-cloud", "without"])
def test_a_recorded_volume_that_now_reads_blank_is_not_formatted(
    aws: Cloud, node: Ec2Node, recorded: Volume, cloud_is_up: bool
) -> None:
    erase(recorded)
    if not cloud_is_up:
        aws.server.stop()
    node.run(*UP).expect(6, recorded.id)
    assert recorded.is_zeros()


def test_a_recorded_volume_is_not_formatted_under_another_selector(node: Ec2Node, recorded: Volume) -> None:
    erase(recorded)
    node.run("up", "--id", recorded.id, "--mount", DATA).expect(6)
    assert recorded.is_zeros()


def test_only_the_same_lineage_takes_its_place(aws: Cloud, node: Ec2Node, recorded: Volume) -> None:
    aws.detach(recorded)
    restored = aws.copy_volume(recorded, {})
    aws.remove_volume(recorded)
    stranger = aws.add_volume(TAGS, files=FILES)
    node.run(*UP).expect(6, recorded.id, stranger.id)
    restored.tags, stranger.tags = stranger.tags, {}
    assert node.run(*UP, "-q").ok().stderr == ""
    assert node.has_mounted(restored, DATA)


@pytest.mark.parametrize("damage", ["truncate -s 0", "truncate -s 10", "truncate -s 10G"])
def test_a_damaged_record_does_not_stop_a_boot(node: Ec2Node, recorded: Volume, damage: str) -> None:
    assert node.sh(f"find /var/lib/volinit -type f -print -exec {damage} {{}} +")
    node.run(*UP).ok()
    assert node.has_mounted(recorded, DATA)


def test_a_read_only_state_directory_is_fine(aws: Cloud, node: Ec2Node) -> None:
    volume = aws.add_volume(TAGS)
    node.sh("mount -t tmpfs -o ro state /var/lib")
    node.run(*UP).ok()
    assert node.has_mounted(volume, DATA)


def test_the_state_directory_can_be_moved(aws: Cloud, node: Ec2Node) -> None:
    aws.add_volume(TAGS)
    node.run(*UP, "--state-dir", "/srv/state").ok()
    assert any(node.path("/srv/state").iterdir())
    assert not node.path("/var/lib/volinit").exists()

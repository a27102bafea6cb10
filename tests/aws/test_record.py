"""What a node remembers of the volume that it mounted, and the reboot that needs no cloud."""

import os
from collections.abc import Callable

import pytest

from support.aws import ALWAYS, Cloud, Ec2Node, Volume
from support.usual import BRIEFLY, CREATE, DATA, DOWN, FILES, TAGS, UP

OUTAGES: dict[str, Callable[[Cloud, Ec2Node], object]] = {
    "api-refuses-connections": lambda aws, _: aws.server.stop(),
    "api-hangs": lambda aws, _: aws.on("*", times=ALWAYS).hang(),
    "api-trickles": lambda aws, _: aws.on("*", times=ALWAYS).trickle(),
    "api-fails": lambda aws, _: aws.on("*", times=ALWAYS).error("InternalError"),
    "api-throttles": lambda aws, _: aws.on("*", times=ALWAYS).error("RequestLimitExceeded"),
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


def test_a_node_tag_does_not_make_it_depend_on_the_cloud(aws: Cloud, launch: Callable[..., Ec2Node]) -> None:
    node, volume = launch({"member": "a"}), aws.add_volume(TAGS | {"member": "a"})
    node.run(*UP, "--node-tag", "member").ok()
    node.reboot()
    aws.server.stop()
    node.run(*UP, "--node-tag", "member").ok()
    assert node.has_mounted(volume, DATA)


def test_the_order_of_tags_does_not_change_the_selector(aws: Cloud, node: Ec2Node) -> None:
    volume = aws.add_volume({"a": "1", "b": "2"})
    node.run("up", "--tag", "a=1", "--tag", "b=2", "--mount", DATA).ok()
    node.reboot()
    aws.server.stop()
    node.run("up", "--tag", "b=2", "--tag", "a=1", "--mount", DATA).ok()
    assert node.has_mounted(volume, DATA)


def test_without_the_cloud_another_selector_gets_nothing(aws: Cloud, node: Ec2Node, recorded: Volume) -> None:
    aws.server.stop()
    node.run("up", "--tag", "cluster=test", "--mount", DATA, "--timeout", "4s").expect(5)
    assert not node.mounted(DATA)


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


def test_the_record_settles_a_tie_with_a_backup_copy(aws: Cloud, node: Ec2Node, recorded: Volume) -> None:
    aws.add_volume(TAGS, files=FILES)
    node.run(*UP).ok()
    assert node.has_mounted(recorded, DATA)
    assert aws.changes() == []


def test_it_settles_no_tie_once_the_volume_is_detached(aws: Cloud, node: Ec2Node, recorded: Volume) -> None:
    aws.detach(recorded)
    copy = aws.add_volume(TAGS)
    node.run(*UP).expect(8, recorded.id, copy.id)


def test_no_stand_in_is_created_for_a_volume_that_lost_its_tags(
    aws: Cloud, node: Ec2Node, recorded: Volume
) -> None:
    aws.detach(recorded)
    recorded.tags.clear()
    assert node.run(*UP, *CREATE, *BRIEFLY).code in (3, 6)
    assert aws.changes() == []


def test_a_blank_stand_in_is_not_formatted(aws: Cloud, node: Ec2Node, recorded: Volume) -> None:
    aws.detach(recorded)
    aws.remove_volume(recorded)
    stand_in = aws.add_volume(TAGS)
    node.run(*UP).expect(6, recorded.id)
    assert stand_in.is_zeros()


def test_only_the_same_lineage_takes_its_place(aws: Cloud, node: Ec2Node, recorded: Volume) -> None:
    aws.detach(recorded)
    restored = aws.copy_volume(recorded, {})
    aws.remove_volume(recorded)
    stranger = aws.add_volume(TAGS, files=FILES)
    node.run(*UP).expect(6, recorded.id, stranger.id)
    restored.tags, stranger.tags = stranger.tags, {}
    assert node.run(*UP, "-q").ok().stderr == ""
    assert node.has_mounted(restored, DATA)


def test_a_down_that_detaches_drops_the_record(aws: Cloud, node: Ec2Node, recorded: Volume) -> None:
    node.run(*DOWN).ok()
    aws.remove_volume(recorded)
    assert node.run(*UP, *CREATE, "--json").ok().json[0]["formatted"] is True


def test_a_down_that_keeps_it_attached_keeps_the_record(aws: Cloud, node: Ec2Node, recorded: Volume) -> None:
    node.run(*UP).ok()
    node.run(*DOWN, "--keep-attached").ok()
    aws.server.stop()
    node.run(*UP).ok()
    assert node.has_mounted(recorded, DATA)


def test_a_record_baked_into_an_image_is_ignored(
    aws: Cloud, node: Ec2Node, recorded: Volume, launch: Callable[..., Ec2Node]
) -> None:
    clone = launch()
    clone.sh("cp -a $1/var/lib/volinit /var/lib/", node.directory)
    recorded.tags.clear()
    assert clone.run(*UP, *CREATE, "--json").ok().json[0]["formatted"] is True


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

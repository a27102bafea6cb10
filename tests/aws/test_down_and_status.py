"""Taking a volume down, and asking whether it is up."""

import pytest

from support import wait_until
from support.aws import ALWAYS, Cloud, Ec2Node, Volume
from support.usual import BRIEFLY, DATA, DOWN, FILES, STATUS, TAGS, UP


@pytest.fixture
def mounted(aws: Cloud, node: Ec2Node) -> Volume:
    volume = aws.add_volume(TAGS, files=FILES)
    node.run(*UP).ok()
    aws.log.clear()
    return volume


def test_down_names_its_instance_and_does_not_force(aws: Cloud, node: Ec2Node, mounted: Volume) -> None:
    node.run(*DOWN).ok()
    [call] = aws.calls("DetachVolume")
    assert (call.params["InstanceId"], call.params.flag("Force")) == (node.instance.id, False)


def test_down_removes_a_leftover_bind_mount_first(node: Ec2Node, mounted: Volume) -> None:
    node.sh(f"mkdir '/srv/a copy'; mount --bind {DATA} '/srv/a copy'")
    node.run(*DOWN).ok()
    assert not node.mounted("/srv/a copy")
    assert mounted.state == "available"


def test_removing_one_bind_needs_no_cloud(aws: Cloud, node: Ec2Node, mounted: Volume) -> None:
    node.run(*UP, "--bind", "a:/srv/a").ok()
    aws.server.stop()
    node.run("down", "--mount", "/srv/a", "--keep-attached").ok()
    assert node.has_mounted(mounted, DATA) and not node.mounted("/srv/a")


def test_down_by_directory_names_a_volume_that_was_left_attached(node: Ec2Node, mounted: Volume) -> None:
    node.sh(f"umount {DATA}")
    node.run("down", "--mount", DATA).ok(f"volinit down --id {mounted.id}")


def test_a_second_down_drops_the_record_that_a_killed_one_left(
    aws: Cloud, node: Ec2Node, mounted: Volume
) -> None:
    aws.on("DetachVolume").hang(applied=True)
    killed = node.start(*DOWN)
    wait_until(lambda: mounted.state == "available", "the detach")
    killed.kill()
    node.run(*DOWN).ok()
    assert node.sh("ls /var/lib/volinit/records") == ""


def test_down_detaches_nothing_that_a_container_still_has_mounted(
    aws: Cloud, node: Ec2Node, mounted: Volume
) -> None:
    node.spawn("unshare", "--mount", "sh", "-c", "echo ready >&2; exec sleep 1000").wait_for_log("ready")
    assert node.run(*DOWN, *BRIEFLY).code in (4, 7)
    assert aws.changes() == []


def test_down_names_the_missing_permission(aws: Cloud, node: Ec2Node, mounted: Volume) -> None:
    aws.deny("DetachVolume")
    node.run(*DOWN, *BRIEFLY).expect(5, "DetachVolume")


def test_status_is_not_fooled_by_another_device_at_the_mount_point(node: Ec2Node, mounted: Volume) -> None:
    node.sh(f"mount -t tmpfs other {DATA}")
    node.run(*STATUS).expect(1)


class TestStaleReads:
    """The API still shows the volume as free, as it was before this node attached it."""

    @pytest.fixture
    def mounted(self, aws: Cloud, node: Ec2Node) -> Volume:
        volume = aws.add_volume(TAGS, files=FILES)
        aws.on("DescribeVolumes", times=ALWAYS).stale()
        node.run(*UP).ok()
        return volume

    @pytest.mark.parametrize("has_record", [True, False], ids=["recorded", "no-record"])
    def test_down_still_unmounts_and_detaches(self, node: Ec2Node, mounted: Volume, has_record: bool) -> None:
        if not has_record:
            node.sh("rm -r /var/lib/volinit")
        node.run(*DOWN).ok()
        assert not node.mounted(DATA)
        wait_until(lambda: mounted.state == "available", "the detach")

    def test_status_believes_the_device(self, node: Ec2Node, mounted: Volume) -> None:
        node.run(*STATUS).ok()

    def test_a_second_up_succeeds(self, node: Ec2Node, mounted: Volume) -> None:
        node.run(*UP).ok()
        assert node.has_mounted(mounted, DATA)


def test_up_waits_out_its_own_earlier_detach(aws: Cloud, node: Ec2Node, mounted: Volume) -> None:
    aws.delays.detach = 2
    aws.on("DetachVolume").hang(applied=True)
    down = node.start(*DOWN)
    wait_until(
        lambda: mounted.holders != [node.instance] or mounted.attachments[0].state == "detaching", "it"
    )
    down.kill()
    node.run(*UP).ok()
    assert [attachment.state for attachment in mounted.attachments] in (["attaching"], ["attached"])
    assert aws.changes() == ["DetachVolume", "AttachVolume"]

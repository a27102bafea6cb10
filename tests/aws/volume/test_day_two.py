"""`volume attach`, `detach`, `resize` and `snapshot`."""

import math

import pytest

from support import GIB, wait_until
from support.aws import ALWAYS, ZONE_B, Cloud, Ec2Node
from support.aws.model import Volume
from support.node import Node
from support.usual import BRIEFLY, DATA, TAGS, UP


@pytest.fixture
def mounted(aws: Cloud, node: Ec2Node) -> Volume:
    volume = aws.add_volume(TAGS, fs="xfs")
    node.run(*UP).ok()
    aws.log.clear()
    return volume


class TestAttaching:
    def test_elsewhere_by_node_name_despite_lost_answers(self, aws: Cloud, laptop: Node) -> None:
        volume, instance = aws.add_volume(), aws.add_instance()
        aws.on("DescribeVolumes", times=3).stale()
        for action, holders in (("attach", [instance]), ("detach", [])):
            aws.on(f"{action.title()}Volume").drop(applied=True)
            laptop.run("volume", action, volume.id, "--instance", instance.private_dns).ok()
            assert volume.holders == holders

    def test_what_cannot_be_attached(self, aws: Cloud, node: Ec2Node) -> None:
        node.run("volume", "attach", aws.add_volume(multi_attach=True).id).expect(6, "Multi-Attach")
        node.run("volume", "attach", aws.add_volume(zone=ZONE_B).id).expect(5, "zone")
        node.run("volume", "attach", aws.add_volume().id, "--instance", "typo").expect(3, "typo")

    @pytest.mark.parametrize("flags", [[], ["--force"]])
    def test_a_volume_mounted_here_stays(
        self, aws: Cloud, node: Ec2Node, mounted: Volume, flags: list[str]
    ) -> None:
        node.run("volume", "detach", mounted.id, *flags).expect(4, DATA, "volinit down")
        node.run("volume", "detach", node.instance.root.id, *flags).expect(6, "root disk")
        assert aws.changes() == []

    def test_a_multi_az_volume_comes_up_in_its_active_zone_only(self, aws: Cloud, node: Ec2Node) -> None:
        volume = aws.add_volume(TAGS, zone=ZONE_B, multi_zone=True, attached_to=node.instance)
        node.run(*UP).expect(6, "Multi-AZ", ZONE_B)
        assert volume.is_zeros()
        volume.zone = node.instance.zone
        node.run(*UP).ok()

    def test_force_is_sent_only_when_asked_for(self, aws: Cloud, laptop: Node) -> None:
        holder = aws.add_instance()
        for flags in ([], ["--force"]):
            volume = aws.add_volume(attached_to=holder)
            laptop.run("volume", "detach", volume.id, "--instance", holder.id, *flags).ok()
        assert [call.params.get("Force") for call in aws.calls("DetachVolume")] == [None, "true"]


def capacity(node: Node) -> int:
    return int(node.sh('df -B1 --output=size "$1" | tail -1', DATA))


class TestResizing:
    def test_it_waits_for_the_kernel_but_not_for_optimizing(
        self, aws: Cloud, node: Ec2Node, mounted: Volume
    ) -> None:
        aws.delays.optimize, aws.delays.device_resize = math.inf, 1
        runs = [node.run("volume", "resize", mounted.id, "--size", "2G", "--json").ok() for _ in range(2)]
        assert [run.json["fs_grown"] for run in runs] == [True, False]
        assert capacity(node) > 1.5 * GIB
        assert aws.changes() == ["ModifyVolume"]

    def test_a_killed_run_is_finished(self, aws: Cloud, node: Ec2Node, mounted: Volume) -> None:
        aws.delays.modify = 1.5
        aws.on("ModifyVolume").hang(applied=True)
        run = node.start("volume", "resize", mounted.id, "--size", "2")
        wait_until(lambda: mounted.modifications, "the modification")
        run.kill()
        node.run("volume", "resize", mounted.id, "--size", "2").ok()
        assert (len(mounted.modifications), capacity(node) > 1.5 * GIB) == (1, True)

    def test_a_failed_modification_is_not_waited_out(self, aws: Cloud, laptop: Node) -> None:
        volume, aws.delays.modify = aws.add_volume(), math.inf
        aws.on("ModifyVolume").after(lambda _: setattr(volume.modifications[0], "state", "failed"))
        laptop.run("volume", "resize", volume.id, "--size", "2").expect(5, "failed to resize")


class TestSnapshots:
    def test_it_has_the_tags_that_describe_the_data(self, aws: Cloud, laptop: Node) -> None:
        own = {"aws:stack": "s", "volinit:create": "settled:x", "volinit:format": "allowed"}
        shown = laptop.run("volume", "snapshot", aws.add_volume(TAGS | own).id, "--json").ok().json
        [snapshot] = aws.snapshots
        assert (shown["id"], shown["state"], shown["frozen"]) == (snapshot.id, "completed", False)
        assert snapshot.tags.keys() == {"cluster", "volinit:request"}

    def test_fifty_tags_fit(self, aws: Cloud, laptop: Node) -> None:
        volume, aws.delays.snapshot = aws.add_volume({f"k{n}": "" for n in range(50)}), math.inf
        laptop.run("volume", "snapshot", volume.id, "--no-wait").ok()
        assert aws.snapshots[0].tags == volume.tags

    @pytest.mark.parametrize("applied", [True, False])
    def test_a_lost_answer_makes_one(self, aws: Cloud, laptop: Node, applied: bool) -> None:
        aws.on("CreateSnapshot").drop(applied=applied)
        run = laptop.run("volume", "snapshot", aws.add_volume().id).ok()
        assert run.stdout.split() == [snapshot.id for snapshot in aws.snapshots]

    def test_a_failed_or_endless_one_is_an_error(self, aws: Cloud, laptop: Node) -> None:
        volume, aws.delays.snapshot = aws.add_volume(), math.inf
        laptop.run("volume", "snapshot", volume.id, *BRIEFLY).expect(5, "pending")
        aws.on("CreateSnapshot").after(lambda _: setattr(aws.snapshots[-1], "state", "error"))
        laptop.run("volume", "snapshot", volume.id).expect(5, "failed")

    def test_writes_wait_for_it_and_go_on_after_a_kill(
        self, aws: Cloud, node: Ec2Node, mounted: Volume
    ) -> None:
        aws.on("CreateSnapshot", times=ALWAYS).hang()
        run = node.start("volume", "snapshot", mounted.id)
        aws.wait_for_calls("CreateSnapshot")
        assert node.spawn("fsfreeze", "--freeze", DATA).wait().code != 0, "it was not frozen"
        writer = node.spawn("touch", f"{DATA}/new")
        run.kill_group()
        writer.wait().ok()

    def test_a_terminal_gets_one_moving_line(self, aws: Cloud, laptop: Node) -> None:
        command, aws.delays.snapshot = f"volinit volume snapshot {aws.add_volume().id}", 1
        screen = laptop.spawn("script", "-qec", command, "/dev/null").wait().ok().stdout
        assert "is pending (0%)" in screen
        assert "\r\x1b[K" in screen
        assert "\x1b" not in laptop.spawn(*command.split()).wait().ok("is pending (0%)").stderr

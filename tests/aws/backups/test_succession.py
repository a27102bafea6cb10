"""Moves and restores that meet each other, a node, an old list or a dead zone."""

import itertools
import math
from collections.abc import Callable

import pytest

from support import wait_until
from support.aws import ALWAYS, ZONE_A, ZONE_B, Cloud, Ec2Node, Volume
from support.interruptions import held_at, kill_before
from support.kills import kill_at_call
from support.node import Node
from support.pair import CONFIG, back_up, members, rows, selectable, write_row
from support.usual import BRIEFLY

Launch = Callable[..., Ec2Node]
LATEST = ("restore", "--from-snapshot", "latest")
SELF_RESTORING = CONFIG.replace("mount =", 'create = true\nfrom-snapshot = "latest"\nmount =')
# Of a pair's restore: the first call that gives a new volume the tags, and the first that takes a mark off.
FIRST_GIFT, FIRST_UNMARKING = 8, 4


@pytest.fixture
def names(node: Ec2Node, pair: list[Volume]) -> dict[str, str]:
    """Two sets, by their row, of volumes that are free and have a later one."""
    names = {row: back_up(node, row) for row in ("older", "saved")}
    write_row(node, "damaged")
    node.run("down").ok()
    return names


def expect_rows(node: Ec2Node, row: str) -> None:
    node.run("up").ok()
    assert rows(node) == [row, row]


@pytest.mark.parametrize("second", ["older", "saved"])
@pytest.mark.parametrize(
    ("action", "skip"),
    [
        ("CreateVolume", 1),
        ("CreateTags", 0),
        ("CreateTags", 3),
        ("CreateTags", FIRST_GIFT),
        ("CreateTags", FIRST_GIFT + 1),
    ],
)
def test_two_restores_have_one_winner(
    aws: Cloud, node: Ec2Node, laptop: Node, names: dict[str, str], action: str, skip: int, second: str
) -> None:
    first, release = held_at(aws, laptop, action, skip, "restore", "--from-snapshot", names["saved"])
    winners = node.run("restore", "--from-snapshot", names[second]).ok().stdout.split()
    release()
    result = first.wait()
    assert result.code == 4 or result.ok().stdout.split() == winners
    assert sorted(volume.id for volume in selectable(aws)) == sorted(winners)
    expect_rows(node, second)


def test_a_loser_that_is_killed_as_it_gives_the_tags_is_passed_over(
    aws: Cloud, node: Ec2Node, laptop: Node, names: dict[str, str]
) -> None:
    first, release = held_at(aws, laptop, "CreateTags", FIRST_GIFT, *LATEST)
    first.kill()
    node.run("restore", "--from-snapshot", names["older"]).ok()
    release()
    wait_until(lambda: len(selectable(aws)) == 3, "the late call")
    expect_rows(node, "older")


def test_so_it_is_with_no_old_volume_and_a_winner_that_is_killed_too(
    aws: Cloud, node: Ec2Node, laptop: Node, pair: list[Volume], names: dict[str, str]
) -> None:
    """Both runs' volumes then look unused, and only the fence tells them apart."""
    for volume in pair:
        aws.remove_volume(volume)
    first, release = held_at(aws, laptop, "CreateTags", 0, *LATEST, "--zone", ZONE_A)
    first.kill()
    kill_before(aws, node, "DeleteTags", 0, "restore", "--from-snapshot", names["older"])
    release()
    wait_until(lambda: len(selectable(aws)) == 3, "the late call")
    expect_rows(node, "older")


@pytest.mark.parametrize(("action", "skip"), [("CreateVolume", 0), ("CreateTags", 0)])
def test_a_restore_gives_way_to_a_node_that_restores_itself(
    aws: Cloud, node: Ec2Node, laptop: Node, pair: list[Volume], names: dict[str, str], action: str, skip: int
) -> None:
    for volume in pair:
        aws.remove_volume(volume)
    run, release = held_at(aws, laptop, action, skip, *LATEST, "--zone", ZONE_A)
    node.write("/etc/volinit.toml", SELF_RESTORING)
    expect_rows(node, "saved")
    release()
    run.wait().expect(4)
    assert [volume.holders for volume in selectable(aws)] == [[node.instance]] * 2


@pytest.mark.parametrize(
    "stage", [("CreateTags", 6), ("CreateTags", FIRST_GIFT + 1), ("DeleteTags", FIRST_UNMARKING)], ids=str
)
@pytest.mark.parametrize("then", ["its set is deleted", "another is wanted"])
def test_a_killed_restore_can_be_finished_or_replaced(
    aws: Cloud, node: Ec2Node, laptop: Node, names: dict[str, str], stage: tuple[str, int], then: str
) -> None:
    kill_before(aws, laptop, *stage, *LATEST)
    if then == "its set is deleted":
        laptop.run("snapshot", "delete", names["saved"]).ok()
        laptop.run(*LATEST).ok("finishing")
    else:
        laptop.run("restore", "--from-snapshot", names["older"]).ok()
    expect_rows(node, "saved" if then == "its set is deleted" else "older")
    assert not any("volinit:restore" in volume.tags for volume in selectable(aws))


@pytest.mark.parametrize("skip", range(FIRST_UNMARKING, FIRST_UNMARKING + 4))
def test_a_restore_that_was_killed_and_then_used_is_done_anew(
    aws: Cloud, node: Ec2Node, laptop: Node, names: dict[str, str], skip: int
) -> None:
    kill_before(aws, laptop, "DeleteTags", skip, *LATEST)
    expect_rows(node, "saved")
    write_row(node, "damaged again")
    node.run("down").ok()
    laptop.run(*LATEST).ok()
    expect_rows(node, "saved")


def test_a_node_that_may_not_untag_waits_for_the_rerun(
    aws: Cloud, node: Ec2Node, laptop: Node, names: dict[str, str]
) -> None:
    kill_before(aws, laptop, "DeleteTags", FIRST_UNMARKING, *LATEST)
    aws.deny("DeleteTags")
    node.run("up", *BRIEFLY).expect(4, "is not finished", names["saved"])
    laptop.run(*LATEST).ok()
    expect_rows(node, "saved")
    assert len(aws.volumes) == 4


def test_a_waiting_node_that_takes_the_first_volume_does_not_block_the_rerun(
    aws: Cloud, node: Ec2Node, laptop: Node, names: dict[str, str]
) -> None:
    kill_before(aws, laptop, "CreateTags", FIRST_GIFT + 1, *LATEST)
    node.run("up", "data").ok()
    laptop.run(*LATEST).ok()
    expect_rows(node, "saved")
    assert len(aws.volumes) == 4


def test_an_unused_duplicate_is_refused(
    aws: Cloud, laptop: Node, pair: list[Volume], names: dict[str, str]
) -> None:
    pair[0].tags["volinit:create"] = "settled:x"
    twin, earlier = aws.add_volume({"volinit:create": "pending:x"}), aws.changes()
    laptop.run(*LATEST).expect(6, twin.id, "unused duplicate")
    assert aws.changes() == earlier


def test_an_old_list_after_a_restore_starts_no_mix_and_seals_no_mix(
    aws: Cloud, node: Ec2Node, laptop: Node, launch: Launch, pair: list[Volume], names: dict[str, str]
) -> None:
    before = aws.view()
    laptop.run(*LATEST).ok()
    aws.on("DescribeVolumes", skip=1).stale(before)
    taken = laptop.run("snapshot", "create").ok("different moments").stdout.strip()
    assert {each.volume_id for each in members(aws, taken)} == {volume.id for volume in selectable(aws)}

    node.run("up", "data").ok()
    aws.on("DescribeVolumes").stale(before)
    assert node.run("up", "wal").code == 6 or rows(node) == ["saved", "saved"]


def test_an_attach_that_lands_after_the_restore_is_undone(
    aws: Cloud, node: Ec2Node, laptop: Node, pair: list[Volume], names: dict[str, str]
) -> None:
    late, release = held_at(aws, node, "AttachVolume", 0, "up", "data")
    laptop.run(*LATEST).ok()
    release()
    late.wait().ok()
    assert (node.read("/mnt/data/row"), pair[0].state) == ("saved", "available")


@pytest.mark.parametrize("command", [LATEST, ("volume", "move", "--zone", ZONE_B)], ids=["restore", "move"])
def test_an_old_description_of_an_attachment_is_waited_out(
    aws: Cloud, node: Ec2Node, pair: list[Volume], command: tuple[str, ...]
) -> None:
    back_up(node, "saved")
    attached = aws.view()
    node.run("down").ok()
    aws.on("DescribeVolumes", times=4).stale(attached)
    node.run(*command).ok("waiting")


class TestAbandon:
    @pytest.fixture
    def name(self, aws: Cloud, node: Ec2Node, pair: list[Volume]) -> str:
        """The node holds the volumes, and never lets go."""
        name = back_up(node, "saved")
        write_row(node, "lost")
        aws.delays.detach = math.inf
        return name

    def test_it_goes_on_in_this_instances_zone(
        self, aws: Cloud, node: Ec2Node, launch: Launch, pair: list[Volume], name: str
    ) -> None:
        new = launch(zone=ZONE_B)
        new.write("/etc/volinit.toml", CONFIG)
        for command in (LATEST, ("volume", "move")):
            new.run(*command, *BRIEFLY).expect(4, node.instance.id, "--abandon")
        new.run(*LATEST, "--abandon").ok(name, "is lost")
        expect_rows(new, "saved")
        assert [call.params["Force"] for call in aws.calls("DetachVolume")] == ["true", "true"]
        assert [volume.tags["volinit:move"] for volume in pair] == [
            f"1:to:{new.id}" for new in selectable(aws)
        ]

    def test_what_is_refused(self, aws: Cloud, node: Ec2Node, laptop: Node, name: str) -> None:
        earlier = aws.changes()
        laptop.run(*LATEST, "--abandon").expect(2, "--zone")
        node.run(*LATEST, "--abandon").expect(4, "this machine", "volinit down")
        laptop.run(*LATEST, "--abandon", "--zone", ZONE_B, "--dry-run").ok()
        assert aws.changes() == earlier

    @pytest.mark.parametrize(("answer", "code"), [("n", 1), ("y", 0)])
    def test_a_terminal_is_asked(
        self, aws: Cloud, laptop: Node, pair: list[Volume], name: str, answer: str, code: int
    ) -> None:
        script = (
            f"echo {answer} | script -qec 'volinit {' '.join(LATEST)} --abandon --zone {ZONE_B}' /dev/null"
        )
        result = laptop.spawn("sh", "-c", script).wait()
        assert (result.code, "is lost" in result.stdout, selectable(aws) == pair) == (
            code,
            True,
            answer == "n",
        )

    def test_a_denied_detach_does_not_stop_it(self, aws: Cloud, laptop: Node, name: str) -> None:
        aws.on("DetachVolume", times=ALWAYS).error("UnauthorizedOperation", status=403)
        laptop.run(*LATEST, "--abandon", "--zone", ZONE_B).ok("stays attached")
        assert [volume.zone for volume in selectable(aws)] == [ZONE_B] * 2


def test_node_tags_come_from_the_named_instance(
    aws: Cloud, node: Ec2Node, laptop: Node, pair: list[Volume]
) -> None:
    node.instance.tags["team"] = "blue"
    laptop.write("/etc/volinit.toml", CONFIG.replace("mount =", 'node-tag = "team"\nmount ='))
    node.run("down").ok()
    for command in (
        ("snapshot", "create"),
        ("snapshot", "list"),
        LATEST,
        ("volume", "move", "--zone", ZONE_B),
    ):
        laptop.run(*command).expect(2, "--instance")
        laptop.run(*command, "--instance", "i-absent").expect(3, "i-absent")
        laptop.run(*command, "--instance", node.instance.id).ok()


class TestMovingAPair:
    MOVE = ("volume", "move", "data", "wal", "--zone", ZONE_B)

    def test_both_go_or_neither(
        self, aws: Cloud, laptop: Node, launch: Launch, pair: list[Volume], names: dict[str, str]
    ) -> None:
        aws.on("CreateVolume", skip=1).error("VolumeLimitExceeded")
        laptop.run(*self.MOVE).expect(5, "tags back")
        assert [volume for volume in aws.volumes if volume.status != "deleting"] == selectable(aws) == pair

        moved = laptop.run(*self.MOVE, "--json").ok().json
        assert [(each["moved_from"], each["zone"]) for each in moved] == [(old.id, ZONE_B) for old in pair]
        new = launch(zone=ZONE_B)
        new.write("/etc/volinit.toml", CONFIG)
        expect_rows(new, "damaged")

    @pytest.mark.parametrize("shard", range(4))
    def test_a_kill_at_every_call(
        self, aws: Cloud, laptop: Node, pair: list[Volume], names: dict[str, str], shard: int
    ) -> None:
        digests = [volume.digest() for volume in pair]
        for number, zone in zip(itertools.count(shard, 4), itertools.cycle([ZONE_B, ZONE_A])):
            command = ("volume", "move", "--zone", zone)
            if not kill_at_call(aws, laptop, number, *command):
                break
            printed = laptop.run(*command).ok().stdout.split()
            found = sorted(selectable(aws), key=lambda volume: volume.tags["role"])
            assert [(each.id, each.zone, each.digest()) for each in found] == [
                (id, zone, digest) for id, digest in zip(printed, digests, strict=True)
            ]
        assert number > 30

    def test_a_restore_replaces_an_unfinished_move(
        self, aws: Cloud, node: Ec2Node, laptop: Node, names: dict[str, str]
    ) -> None:
        move, release = held_at(aws, laptop, "CreateTags", FIRST_GIFT, *self.MOVE)
        node.run(*LATEST).ok()
        release()
        move.wait().expect(4, "taken over")
        assert len(selectable(aws)) == 2
        expect_rows(node, "saved")

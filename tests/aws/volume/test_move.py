"""`volume move`: never two candidates, never a stale copy, never a lost source."""

import itertools
import math
import threading
from collections.abc import Callable

import pytest

from support import wait_until
from support.aws import ZONE_A, ZONE_B, ZONE_C, Cloud, Ec2Node
from support.aws.model import Volume
from support.node import Node
from support.usual import BRIEFLY, CREATE, DATA, FILES, TAGS, UP

SHARDS = 4


def move(volume: Volume, zone: str = ZONE_B) -> tuple[str, ...]:
    return ("volume", "move", volume.id, "--zone", zone)


def live(aws: Cloud) -> list[Volume]:
    return [volume for volume in aws.volumes if volume.status != "deleting"]


def candidates(aws: Cloud, tags: dict[str, str] = TAGS) -> list[Volume]:
    return [volume for volume in live(aws) if volume.tags.items() >= tags.items()]


def scribble(volume: Volume, text: str) -> None:
    """What a node leaves that attaches, writes and detaches."""
    with volume.image.open("r+b") as image:
        image.write(text.encode())


def interrupt(
    aws: Cloud, laptop: Node, volume: Volume, pattern: str, skip: int = 0, zone: str = ZONE_B
) -> bool:
    """Kills a move once that call has taken effect. False if the move ended before it."""
    served = threading.Event()
    rules = [
        aws.on(pattern, skip=skip).hang(applied=True),
        aws.on(pattern, skip=skip).after(lambda _: served.set()),
    ]
    run = laptop.start(*move(volume, zone))
    wait_until(lambda: served.is_set() or not run.running, "the call")
    result = run.kill()
    for rule in rules:
        rule.remove()
        # In a loop's last round, the move ends before this call.
        rule.may_stay_unused()
    assert served.is_set() or result.ok()
    return served.is_set()


def test_a_node_in_the_new_zone_finds_the_data(
    aws: Cloud, laptop: Node, launch: Callable[..., Ec2Node]
) -> None:
    key = aws.add_key().arn
    own = {"aws:stack": "s", "volinit:create": "pending:x", "volinit:format": "allowed"}
    source = aws.add_volume(
        TAGS | own, size=8, files=FILES, iops=4000, throughput=200, encrypted=True, kms_key=key
    )
    results = [laptop.run(*move(source), "--json").ok().json for _ in range(2)]
    _, copy = aws.volumes
    assert {(each["id"], each["moved_from"]) for each in results} == {(copy.id, source.id)}
    assert (copy.zone, copy.settings, copy.kms_key) == (ZONE_B, source.settings, key)
    assert copy.tags == TAGS | {"volinit:create": "settled:x", "volinit:move": f"1:from:{source.id}"}
    assert source.tags == {
        "aws:stack": "s",
        "volinit:aside:cluster": "prod",
        "volinit:aside:volinit:create": "pending:x",
        "volinit:aside:volinit:format": "allowed",
        "volinit:move": f"1:to:{copy.id}",
    }
    assert ["cluster" in snapshot.tags for snapshot in aws.snapshots] == [False]
    node = launch(zone=ZONE_B)
    node.run(*UP, *CREATE).ok()
    assert node.read(f"{DATA}/db") == "precious"


def test_gp2_is_not_sent_the_iops_that_ec2_reports_for_it(aws: Cloud, laptop: Node) -> None:
    laptop.run(*move(aws.add_volume(TAGS, type="gp2"))).ok()
    assert candidates(aws)[0].type == "gp2"


@pytest.mark.parametrize("shard", range(SHARDS))
def test_a_kill_at_every_call_is_resumed_with_the_newest_data(aws: Cloud, laptop: Node, shard: int) -> None:
    was_killed = []
    for call in itertools.count(shard, SHARDS):
        tags = {"round": str(call)}
        source = aws.add_volume(tags)
        was_killed.append(interrupt(aws, laptop, source, "*", call))
        found = candidates(aws, tags)
        assert len(found) <= 1
        if found in ([], [source]):
            scribble(source, f"written after call {call}")
        printed = laptop.run(*move(source)).ok().stdout.strip()
        [copy] = candidates(aws, tags)
        assert (copy.id, copy.zone, copy.digest()) == (printed, ZONE_B, source.digest())
        assert len(live(aws)) == 2 * len(was_killed)
        assert source in live(aws)
        assert "volinit:move-run" not in source.tags | copy.tags
        if not was_killed[-1]:
            break
    assert len(was_killed) > 4


def test_lost_answers_make_one_snapshot_and_one_copy(aws: Cloud, laptop: Node) -> None:
    source = aws.add_volume(TAGS)
    for action in ("CreateTags", "DeleteTags", "CreateSnapshot", "CreateVolume"):
        aws.on(action, skip=int(action.endswith("Tags"))).drop(applied=True)
    laptop.run(*move(source)).ok()
    assert (len(aws.volumes), len(aws.snapshots), candidates(aws)[0].zone) == (2, 1, ZONE_B)


@pytest.mark.parametrize("when", ["DeleteTags", "CreateSnapshot", "CreateVolume"])
@pytest.mark.parametrize("stale_reads", [0, 4])
def test_an_attachment_meanwhile_calls_it_off(aws: Cloud, laptop: Node, when: str, stale_reads: int) -> None:
    source, holder = aws.add_volume(TAGS), aws.add_instance()

    def attach(_: object) -> None:
        if stale_reads:
            aws.on("DescribeVolumes", times=stale_reads).stale()
        aws.attach(source, holder)

    aws.on(when, skip=int(when == "DeleteTags")).after(attach)
    laptop.run(*move(source)).expect(4, holder.id)
    assert (source.tags, live(aws), aws.snapshots) == (TAGS, [source], [])


def test_a_node_that_comes_and_goes_during_the_snapshot_calls_it_off(aws: Cloud, laptop: Node) -> None:
    source, aws.delays.snapshot = aws.add_volume(TAGS), math.inf

    def visit(_: object) -> None:
        aws.attach(source, aws.add_instance())
        aws.on("DescribeVolumes").after(lambda _: aws.detach(source))

    aws.on("CreateSnapshot").after(visit)
    laptop.run(*move(source)).expect(4, "out of date")
    assert candidates(aws) == [source]


def test_stale_reads_do_not_redo_a_finished_move(aws: Cloud, laptop: Node) -> None:
    source = aws.add_volume(TAGS)
    views = []
    aws.on("CreateTags", skip=4).before(lambda _: views.append(aws.view()))
    laptop.run(*move(source)).ok()
    [copy], [before_the_end] = candidates(aws), views

    earlier_reads = len(aws.calls("DescribeVolumes"))
    assert laptop.run(*move(source)).ok().stdout.strip() == copy.id
    reads = len(aws.calls("DescribeVolumes")) - earlier_reads
    assert reads > 0
    for skip in range(reads):
        aws.on("DescribeVolumes", skip=skip, times=2).stale(before_the_end)
        assert laptop.run(*move(source)).ok().stdout.strip() == copy.id
    assert (live(aws), len(aws.snapshots)) == ([source, copy], 1)


@pytest.mark.parametrize(
    ("held", "skip"), [("CreateSnapshot", 0), ("CreateVolume", 0), ("CreateTags", 3), ("CreateTags", 4)]
)
def test_of_two_moves_at_once_the_later_wins(aws: Cloud, laptop: Node, held: str, skip: int) -> None:
    source = aws.add_volume(TAGS)
    gate = aws.on(held, skip=skip).hold()
    first = laptop.start(*move(source))
    aws.wait_for_calls(held, skip + 1)
    laptop.run(*move(source, ZONE_C)).ok()
    gate.remove()
    assert first.wait().code in (4, 5)
    laptop.run(*move(source, ZONE_C)).ok("already")
    assert [volume.zone for volume in candidates(aws)] == [ZONE_C]


def test_only_the_newest_copy_moves_on(aws: Cloud, laptop: Node) -> None:
    source = aws.add_volume(TAGS)
    laptop.run(*move(source)).ok()
    [second] = candidates(aws)
    laptop.run(*move(source, ZONE_C)).expect(6, second.id)
    laptop.run(*move(source, ZONE_A)).expect(6, second.id)
    scribble(second, "newer")
    laptop.run(*move(second, ZONE_A)).ok()
    [third] = candidates(aws)
    assert (third.zone, third.digest()) == (ZONE_A, second.digest())
    laptop.run(*move(source)).expect(6, third.id)
    aws.remove_volume(second)
    laptop.run(*move(source)).expect(6, "gone")
    assert candidates(aws) == [third]


def test_the_source_is_not_mounted_again_by_what_stays_on_it(aws: Cloud, laptop: Node, node: Ec2Node) -> None:
    source = aws.add_volume(TAGS | {"aws:stack": "s"}, files=FILES)
    copy = laptop.run(*move(source), "--json").ok().json["id"]
    for selector in (("--id", source.id), ("--tag", "aws:stack")):
        node.run("up", *selector, "--mount", DATA).expect(6, copy)
    node.run("up", "--tag", "aws:stack", "--pool", "--mount", DATA, *BRIEFLY).expect(4)
    assert "AttachVolume" not in aws.actions()


def test_no_node_takes_or_replaces_it_until_it_is_called_off(aws: Cloud, laptop: Node, node: Ec2Node) -> None:
    source = aws.add_volume(TAGS, files=FILES)
    assert interrupt(aws, laptop, source, "CreateVolume")
    by_tag, by_id = (
        node.start(*UP, *CREATE, *BRIEFLY),
        node.start("up", "--id", source.id, "--mount", "/mnt/b", *BRIEFLY),
    )
    by_tag.wait().expect(3, "volume move")
    by_id.wait().expect(4, "being moved")
    node.run("volume", "attach", source.id).expect(4, "being moved")
    node.run("volume", "create", "--tag", "cluster=prod", "--size", "1").expect(6, source.id)
    laptop.run(*move(source, ZONE_A)).ok("called the move off")
    assert (source.tags, live(aws), aws.snapshots) == (TAGS, [source], [])


def test_many_tags_go_aside_in_turns_and_still_block_a_create(
    aws: Cloud, laptop: Node, node: Ec2Node
) -> None:
    tags = {f"k{number:02}": "v" for number in range(47)}
    source = aws.add_volume(tags)
    assert interrupt(aws, laptop, source, "CreateTags", skip=9)
    assert {"volinit:aside:k00", "k46"} <= source.tags.keys()
    node.run("up", "--tag", "k00=v", "--tag", "k46=v", "--mount", DATA, *CREATE, *BRIEFLY).expect(
        3, source.id
    )
    laptop.run(*move(source)).ok()
    assert [volume.zone for volume in candidates(aws, tags)] == [ZONE_B]


def test_a_copy_that_the_cloud_refuses_gives_the_tags_back(aws: Cloud, laptop: Node) -> None:
    source = aws.add_volume(TAGS)
    aws.on("CreateVolume").error("VolumeLimitExceeded")
    laptop.run(*move(source)).expect(5, "VolumeLimitExceeded", "tags back")
    assert (source.tags, aws.snapshots) == (TAGS, [])


def test_without_the_right_to_remove_tags_none_is_added(aws: Cloud, node: Ec2Node) -> None:
    source = aws.add_volume(TAGS)
    aws.deny("DeleteTags")
    node.run(*move(source), *BRIEFLY).expect(5, "ec2:DeleteTags")
    assert source.tags == TAGS


def test_what_is_refused_before_any_change(aws: Cloud, laptop: Node) -> None:
    holder = aws.add_instance()
    twin = aws.add_volume({"volinit:create": "pending:x"}, zone=ZONE_C)
    for source, code, fact in [
        (aws.add_volume(attached_to=holder), 4, holder.id),
        (aws.add_volume({f"k{number}": "" for number in range(48)}), 2, "47"),
        (aws.add_volume({"k" * 115: ""}), 2, "114"),
        (aws.add_volume(multi_attach=True), 6, "Multi-Attach"),
        (aws.add_volume(multi_zone=True), 6, "FailoverVolumes"),
        (aws.add_volume({"volinit:create": "settled:x"}), 6, twin.id),
        (aws.add_volume({"volinit:move": "2:later"}), 6, "release"),
        (aws.add_volume(encrypted=True, kms_key=aws.add_key(state="Disabled").arn), 5, "Disabled"),
        (aws.add_volume(zone=ZONE_B), 0, "already"),
    ]:
        laptop.run(*move(source)).expect(code, fact)
    laptop.run(*move(twin, "eu-west-1z")).expect(2, "no zone")
    assert aws.changes() == []


def test_a_pool_refills_the_place_of_a_member_that_moved(aws: Cloud, laptop: Node, node: Ec2Node) -> None:
    pool = ("--pool", "--pool-size", "1", *CREATE)
    node.run(*UP, *pool).ok()
    node.run("down", "--mount", DATA).ok()
    assert interrupt(aws, laptop, aws.volumes[0], "CreateSnapshot")
    node.run(*UP, *pool, *BRIEFLY).expect(4, "being moved")
    laptop.run(*move(aws.volumes[0])).ok()
    node.run(*UP, *pool).ok()
    assert [volume.zone for volume in candidates(aws)] == [ZONE_B, ZONE_A]

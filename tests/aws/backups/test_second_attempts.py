"""What a move or a restore leaves when it is killed or loses, and what the next command makes of that."""

from collections.abc import Callable

import pytest

from support import wait_until
from support.aws import REGION, ZONE_A, ZONE_B, ZONE_C, Cloud, Ec2Node, Volume
from support.interruptions import held_at, kill_before
from support.node import Node
from support.pair import CONFIG, back_up, rows, selectable, write_row
from support.usual import BRIEFLY, FILES, TAGS, UP

LATEST = ("restore", "--from-snapshot", "latest")
SELF_RESTORING = CONFIG.replace("mount =", 'create = true\nfrom-snapshot = "latest"\nmount =')
# Of a pair's restore: the first call that gives a new volume the tags, and the first that takes a mark off.
FIRST_GIFT, FIRST_UNMARKING = 8, 4


@pytest.fixture
def name(node: Ec2Node, pair: list[Volume]) -> str:
    name = back_up(node, "saved")
    write_row(node, "newest")
    node.run("down").ok()
    return name


def move(volume: Volume, zone: str) -> tuple[str, ...]:
    return ("volume", "move", volume.id, "--zone", zone)


def left_over(laptop: Node, *flags: str) -> dict[str, str | None]:
    return {
        each["id"]: each["left_over"] for each in laptop.run("volume", "list", "--json", *flags).ok().json
    }


def serve_after_a_restore_that_was_killed_at_its_end(
    aws: Cloud, node: Ec2Node, laptop: Node, name: str
) -> None:
    kill_before(aws, laptop, "DeleteTags", FIRST_UNMARKING, "restore", "--from-snapshot", name)
    node.run("up").ok()
    write_row(node, "weeks later")


def delete(aws: Cloud, laptop: Node, id: str) -> None:
    laptop.run("volume", "delete", id).ok()
    wait_until(lambda: id not in [each.id for each in aws.volumes], "the deletion")


def tagged(aws: Cloud) -> list[Volume]:
    return [each for each in aws.volumes if each.tags.items() >= TAGS.items()]


@pytest.mark.parametrize(("action", "skip"), [("DeleteTags", 1), ("CreateTags", 2), ("CreateTags", 3)])
def test_a_move_that_was_called_off_writes_late(
    aws: Cloud, laptop: Node, node: Ec2Node, action: str, skip: int
) -> None:
    source = aws.add_volume(TAGS, files=FILES)
    run, release = held_at(aws, laptop, action, skip, *move(source, ZONE_B))
    laptop.run(*move(source, ZONE_A)).ok("tags back")
    release()
    run.wait().expect(4)
    node.run(*UP, "--create", "--size", "1", *BRIEFLY).ok()
    assert aws.attached_to(node.instance) == [source]


def test_the_only_copy_is_not_listed_as_replaced(aws: Cloud, laptop: Node) -> None:
    source = aws.add_volume(TAGS, files=FILES)
    kill_before(aws, laptop, "CreateTags", 4, *move(source, ZONE_B))
    for id in left_over(laptop, "--replaced"):
        delete(aws, laptop, id)
    laptop.run(*move(source, ZONE_B)).expect(6)
    assert left_over(laptop)[source.id] == "unfinished"


@pytest.mark.parametrize("lost", [["data", "wal"], ["data"]], ids="+".join)
def test_old_marks_and_then_a_loss(
    aws: Cloud, node: Ec2Node, laptop: Node, name: str, lost: list[str]
) -> None:
    serve_after_a_restore_that_was_killed_at_its_end(aws, node, laptop, name)
    back_up(node, "weeks later")
    node.run("down").ok()
    for volume in selectable(aws):
        if volume.tags["role"] in lost:
            aws.remove_volume(volume)
    laptop.run(*LATEST).ok()
    node.run("up").ok()
    assert rows(node) == ["weeks later"] * 2


def test_old_marks_and_then_a_second_killed_restore(
    aws: Cloud, node: Ec2Node, laptop: Node, name: str
) -> None:
    serve_after_a_restore_that_was_killed_at_its_end(aws, node, laptop, name)
    node.run("down").ok()
    command = ("restore", "--from-snapshot", name)
    kill_before(aws, laptop, "DeleteTags", 4, *command)
    laptop.run(*command).ok()
    node.run("up").ok()
    assert rows(node) == ["saved"] * 2


def test_old_marks_do_not_ask_for_another_restore(aws: Cloud, node: Ec2Node, laptop: Node, name: str) -> None:
    serve_after_a_restore_that_was_killed_at_its_end(aws, node, laptop, name)
    assert "unfinished" not in left_over(laptop).values()


@pytest.mark.parametrize("then", ["moves on", "fails to move"])
def test_a_loser_marks_the_source_late(aws: Cloud, laptop: Node, then: str) -> None:
    source = aws.add_volume(TAGS, files=FILES)
    run, release = held_at(aws, laptop, "CreateTags", 1, *move(source, ZONE_B))
    laptop.run(*move(source, ZONE_B)).ok()
    release()
    run.wait().expect(4)
    [copy] = tagged(aws)
    if then == "fails to move":
        aws.on("CreateVolume").error("VolumeLimitExceeded")
    laptop.run(*move(copy, ZONE_C))
    laptop.run(*move(source, ZONE_B))
    assert len(tagged(aws)) == 1


def test_status_names_the_set(aws: Cloud, node: Ec2Node, laptop: Node, name: str) -> None:
    kill_before(aws, laptop, "CreateTags", 6, *LATEST)
    result = node.run("status")
    assert name in result.stdout + result.stderr


def test_replaced_volumes_leave_the_next_restore_to_a_person(
    aws: Cloud, node: Ec2Node, laptop: Node, name: str
) -> None:
    laptop.run(*LATEST).ok()
    node.run("up").ok()
    back_up(node, "later")
    node.run("down").ok()
    for volume in selectable(aws):
        aws.remove_volume(volume)
    node.write("/etc/volinit.toml", SELF_RESTORING)
    node.run("up", *BRIEFLY).expect(3, "run volinit restore")
    node.run(*LATEST).ok()
    node.run("up").ok()
    assert rows(node) == ["later"] * 2


def test_the_advice_for_a_deleted_copy_works(aws: Cloud, laptop: Node, node: Ec2Node) -> None:
    source = aws.add_volume(TAGS, files=FILES)
    delete(aws, laptop, laptop.run(*move(source, ZONE_B)).ok().stdout.strip())
    laptop.run(*move(source, ZONE_A)).expect(6, "remove the tag volinit:move")
    laptop.run("volume", "tag", source.id, "--remove", "volinit:move").ok()
    laptop.run(*move(source, ZONE_A)).ok()
    node.run(*UP, *BRIEFLY).ok()


@pytest.mark.parametrize("then", ["a restore", "a rerun that fails"])
def test_a_pair_stays_in_one_zone(aws: Cloud, laptop: Node, name: str, then: str) -> None:
    command = ("volume", "move", "--zone", ZONE_B)
    kill_before(aws, laptop, "CreateTags", FIRST_GIFT + 1, *command)
    if then == "a restore":
        laptop.run(*LATEST).expect(2, "Give --zone")
    else:
        aws.on("CreateVolume").error("VolumeLimitExceeded")
        laptop.run(*command).expect(5)
    assert len({volume.zone for volume in selectable(aws)}) == 1


def test_a_restore_with_no_set_left_can_be_called_off(
    aws: Cloud, node: Ec2Node, laptop: Node, name: str
) -> None:
    kill_before(aws, laptop, "CreateTags", 6, *LATEST)
    for id in left_over(laptop, "--replaced"):
        delete(aws, laptop, id)
    laptop.run("snapshot", "delete", name).ok()
    laptop.run(*LATEST).expect(3)
    laptop.run("volume", "move", "--zone", ZONE_A).ok()
    node.run("up", *BRIEFLY).ok()
    assert rows(node) == ["newest"] * 2


def test_a_rerun_by_name_finishes_the_move(aws: Cloud, laptop: Node, name: str) -> None:
    command = ("volume", "move", "--zone", ZONE_B)
    kill_before(aws, laptop, "DeleteTags", 4, *command)
    laptop.run(*command).ok()
    assert "unfinished" not in left_over(laptop).values()


def test_a_move_does_not_claim_a_restore_as_its_copy(aws: Cloud, laptop: Node, name: str) -> None:
    run, release = held_at(aws, laptop, "CreateTags", 0, "volume", "move", "--zone", ZONE_B)
    laptop.run(*LATEST, "--zone", ZONE_B).ok()
    release()
    run.wait().expect(6, "a restore has replaced")


def test_a_dry_run_with_abandon_while_the_service_runs(node: Ec2Node, pair: list[Volume]) -> None:
    back_up(node, "saved")
    node.run(*LATEST, "--dry-run", "--abandon", "--zone", ZONE_B).ok()


def test_another_region_with_no_old_volume_asks_for_a_zone(
    aws: Cloud, launch: Callable[..., Ec2Node], name: str, pair: list[Volume]
) -> None:
    other = aws.add_region()
    far = launch(zone=other.zones[0])
    far.write("/etc/volinit.toml", CONFIG)
    for volume in pair:
        aws.remove_volume(volume)
    far.run("restore", "--region", REGION, "--from-snapshot", name).expect(2, "Give --zone")

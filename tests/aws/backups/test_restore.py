"""`volinit restore`."""

import itertools
from collections.abc import Callable
from unittest.mock import ANY

import pytest

from support.aws import ALWAYS, ZONE_A, ZONE_B, Call, Cloud, Ec2Node, Volume
from support.kills import kill_at_call
from support.node import Node
from support.pair import CONFIG, back_up, rows, selectable, write_row
from support.usual import BRIEFLY

LATEST = ("restore", "--from-snapshot", "latest")
SHARDS = 3


@pytest.fixture
def name(node: Ec2Node, pair: list[Volume]) -> str:
    """A set with the row "saved", of volumes that are free and have a later one."""
    name = back_up(node, "saved")
    write_row(node, "damaged")
    node.run("down").ok()
    return name


def test_new_volumes_take_over_the_tags_and_nothing_is_deleted(
    aws: Cloud, node: Ec2Node, laptop: Node, pair: list[Volume], name: str
) -> None:
    pair[0].size, pair[0].iops = 10, 4000
    digests, earlier = [volume.digest() for volume in pair], len(aws.changes())
    laptop.run(*LATEST, "--dry-run").ok(name)
    assert len(aws.changes()) == earlier

    result = (
        laptop.run(
            "restore",
            "--from-snapshot",
            name,
            "--json",
            "--create-tag",
            "by=test",
            "--initialization-rate",
            "200",
        )
        .ok()
        .json
    )
    new = selectable(aws)
    assert [(each["name"], each["id"], each["replaces"]) for each in result] == [
        ("data", new[0].id, pair[0].id),
        ("wal", new[1].id, pair[1].id),
    ]
    assert (new[0].size, new[0].iops) == (10, 4000)
    assert new[0].tags == {
        "app": "db",
        "role": "data",
        "team": "blue",
        "by": "test",
        "volinit:move": f"1:from:{pair[0].id}",
        "volinit:from-set": f"1:{name}:{new[0].id}",
    }
    assert aws.calls("CreateVolume")[0].params["VolumeInitializationRate"] == "200"
    assert [volume.digest() for volume in pair] == digests
    assert (len(aws.volumes), len(aws.snapshots)) == (4, 2)
    node.run("up", "--id", pair[0].id, "--mount", "/mnt/old").expect(6, new[0].id)

    # The same set can be restored again, after more damage.
    for _ in range(2):
        node.run("up").ok()
        assert rows(node) == ["saved", "saved"]
        write_row(node, "damaged again")
        node.run("down").ok()
        laptop.run(*LATEST).ok()


def test_it_refuses_while_an_old_volume_is_attached(
    aws: Cloud, node: Ec2Node, pair: list[Volume], name: str
) -> None:
    node.run("up", "wal").ok()
    earlier = aws.changes()
    node.run(*LATEST).expect(4, pair[1].id, node.instance.id)
    assert aws.changes() == earlier


@pytest.mark.parametrize("when", ["CreateVolume", "DeleteTags"])
def test_an_attachment_meanwhile_calls_it_off(
    aws: Cloud, laptop: Node, pair: list[Volume], name: str, when: str
) -> None:
    tags = [dict(volume.tags) for volume in pair]
    aws.on(when, skip=3 if when == "DeleteTags" else 0).before(
        lambda _: aws.attach(pair[1], aws.add_instance())
    )
    laptop.run(*LATEST).expect(4, pair[1].id)
    assert ([volume.tags for volume in pair], selectable(aws)) == (tags, pair)

    aws.detach(pair[1])
    laptop.run(*LATEST).ok()
    assert len(aws.volumes) == 4


def test_lost_volumes_come_back_in_another_zone(
    aws: Cloud, laptop: Node, launch: Callable[..., Ec2Node], pair: list[Volume], name: str
) -> None:
    aws.remove_volume(pair[0])
    laptop.run(*LATEST, "--zone", ZONE_B).ok()
    new = launch(zone=ZONE_B)
    new.write("/etc/volinit.toml", CONFIG)
    new.run("up").ok()
    assert rows(new) == ["saved", "saved"]


def test_a_restore_under_other_tags_never_rivals_the_original(
    aws: Cloud, node: Ec2Node, pair: list[Volume], name: str
) -> None:
    node.run("restore", "--tag", "drill=1", "--from-snapshot", aws.snapshots[0].id).ok()
    assert (aws.volumes[-1].tags, selectable(aws)) == ({"drill": "1", "volinit:create": ANY}, pair)


def test_bad_sources_change_nothing(aws: Cloud, laptop: Node, name: str) -> None:
    earlier = aws.changes()
    laptop.run("restore", "--from-snapshot", "set-absent").expect(3, "set-absent")
    laptop.run("restore", "--from-snapshot", aws.snapshots[0].id).expect(2, "one volume")
    laptop.run("restore", "--tag", "app=other", "--from-snapshot", name).expect(3, "app=other")
    laptop.run("restore", "--tag", "app=db", "--pool", "--from-snapshot", name).expect(2, "--pool")
    aws.snapshots[1].state = "error"
    laptop.run("restore", "--from-snapshot", name).expect(6, aws.snapshots[1].id)
    laptop.run(*LATEST).expect(3, "no whole set")
    assert aws.changes() == earlier


def test_an_unfinished_restore_holds_everything_else_back(
    aws: Cloud, node: Ec2Node, laptop: Node, pair: list[Volume], name: str
) -> None:
    node.run("snapshot", "create").ok()
    hang = aws.on("CreateTags", skip=6).hang()
    run = laptop.start("restore", "--from-snapshot", name)
    aws.wait_for_calls("CreateTags", len(aws.calls("CreateTags")) + 7)
    run.kill()
    hang.remove()
    assert selectable(aws) == []

    node.run("up", "data", "--create", "--size", "1", *BRIEFLY).expect(3, f"restore --from-snapshot {name}")
    laptop.run("volume", "move", pair[0].id, "--zone", ZONE_B).expect(4, "restore")
    laptop.run(*LATEST).ok("finishing an earlier restore")
    node.run("up").ok()
    assert rows(node) == ["saved", "saved"]


@pytest.mark.parametrize("shard", range(SHARDS))
def test_a_kill_at_every_call_never_leaves_a_mix(
    aws: Cloud, laptop: Node, pair: list[Volume], name: str, shard: int
) -> None:
    old = pair

    def refuse_a_mix(_: Call) -> None:
        assert len({volume in old for volume in selectable(aws)}) <= 1

    aws.on("*", times=ALWAYS).after(refuse_a_mix)
    for number in itertools.count(shard, SHARDS):
        old, count = selectable(aws), len(aws.volumes)
        if not kill_at_call(aws, laptop, number, *LATEST):
            break
        # After its last call a restore has finished, and the volumes may have been used since.
        has_finished = len(aws.volumes) > count and not any("volinit:restore" in v.tags for v in aws.volumes)
        assert laptop.run(*LATEST).ok().stdout.split() == [volume.id for volume in selectable(aws)]
        assert len(aws.volumes) == count + (4 if has_finished else 2)
        assert [volume.snapshot_id for volume in selectable(aws)] == [each.id for each in aws.snapshots]
        assert not {"volinit:restore", "volinit:move-run"} & {
            key for volume in aws.volumes for key in volume.tags
        }
    assert number > 20


def test_sets_work_without_a_cloud(machine: Node) -> None:
    config = CONFIG.replace("mount =", 'create = true\nsize = "1G"\nmount =')
    machine.write("/etc/volinit.toml", f'provider = "local"\n{config}')
    machine.run("up").ok()
    for row in ("first", "saved"):
        write_row(machine, row)
        assert machine.run("snapshot", "create", "--keep", "1", "--json").ok().json["frozen"]
    assert len(machine.run("snapshot", "list", "--json").ok().json) == 2
    write_row(machine, "damaged")
    for command in (["down"], LATEST, ["up"]):
        machine.run(*command).ok()
    assert rows(machine) == ["saved", "saved"]


def test_a_leftover_draft_does_not_excuse_attached_volumes(
    aws: Cloud, node: Ec2Node, laptop: Node, pair: list[Volume], name: str
) -> None:
    aws.on("CreateTags").error("OperationNotPermitted")
    laptop.run(*LATEST).expect(5)
    assert len(aws.volumes) == 4
    node.run("up").ok()
    earlier = len(aws.changes())
    shown = laptop.run(*LATEST, "--dry-run").ok(node.instance.id).stdout
    assert all(fact in shown for fact in (name, ZONE_A, " old"))
    node.run(*LATEST).expect(4, node.instance.id)
    assert len(aws.changes()) == earlier

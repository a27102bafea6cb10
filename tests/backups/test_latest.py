"""`latest` means the same to `up` and to `restore`: one moment, of this selector's data."""

from collections.abc import Callable

import pytest

from support import wait_until
from support.clouds import AnyCloud, LoopNode, Volume
from support.node import Node
from support.pair import CONFIG, ROLES, back_up, members, rows, selectable
from support.usual import BRIEFLY

Launch = Callable[..., LoopNode]
LATEST = ("restore", "--from-snapshot", "latest")
RESTORING = 'create = true\nfrom-snapshot = "latest"\n'
SELF_RESTORING = CONFIG.replace("mount =", RESTORING + "mount =")


def lose_all(cloud: AnyCloud, node: LoopNode, launch: Launch, config: str = SELF_RESTORING) -> LoopNode:
    """Returns the node that comes next."""
    node.run("down").ok()
    for volume in cloud.volumes:
        cloud.remove_volume(volume)
    new = launch()
    new.write("/etc/volinit.toml", config)
    return new


@pytest.mark.parametrize("kind", ["loose", "sets of one"])
def test_snapshots_of_no_one_moment_are_refused(
    cloud: AnyCloud, node: LoopNode, launch: Launch, pair: list[Volume], kind: str
) -> None:
    for role, volume in zip(ROLES, pair, strict=True):
        node.run(
            *(("volume", "snapshot", volume.id) if kind == "loose" else ("snapshot", "create", role))
        ).ok()
    new = lose_all(cloud, node, launch)
    new.run(*LATEST).expect(3, "no whole set")
    for flags in (["--dry-run"], ["wal"], []):
        refusal = new.run("up", *flags).expect(6, "no whole set")
    assert cloud.volumes == []
    new.run("up", "--accept", refusal.tokens[0])
    assert len(selectable(cloud)) == 2


def test_latest_on_one_table_alone_is_refused(
    cloud: AnyCloud, node: LoopNode, launch: Launch, pair: list[Volume]
) -> None:
    back_up(node, "saved")
    new = lose_all(cloud, node, launch, CONFIG.replace("mount =", RESTORING + "mount =", 1))
    new.run("up", "data").expect(6, "wal", "volinit restore")
    assert cloud.volumes == []


@pytest.mark.parametrize("first_is_listed", [True, False])
def test_a_set_that_completes_between_two_look_ups(
    cloud: AnyCloud, node: LoopNode, launch: Launch, pair: list[Volume], first_is_listed: bool
) -> None:
    back_up(node, "older")
    newer = members(cloud, back_up(node, "newer"))
    newer[1].state = "pending"
    new = lose_all(cloud, node, launch)
    gate = cloud.on("create").hold()
    first = new.start("up", "data")
    wait_until(lambda: gate.hits > 0, "the first create")
    if first_is_listed:
        gate.remove()
        first.wait().ok()
        new.sh("rm /run/volinit/*.agreed")
    newer[1].state = "completed"
    new.run("up", "wal").ok()
    gate.remove()
    first.wait().ok()
    assert rows(new) == ["older", "older"]


@pytest.mark.parametrize("has_own", [True, False])
def test_stagings_set_is_not_productions(
    cloud: AnyCloud, node: LoopNode, launch: Launch, has_own: bool
) -> None:
    def back_up_as(row: str, *tags: str) -> str:
        volume = cloud.add_volume(dict(tag.split("=") for tag in (*tags, "team=blue")), files={"row": row})
        name = node.run("snapshot", "create", *(f"--tag={tag}" for tag in tags)).ok().stdout.strip()
        node.run("volume", "snapshot", volume.id).ok()
        cloud.remove_volume(volume)
        return name

    own = back_up_as("production", "app=db") if has_own else None
    theirs = back_up_as("staging", "app=db", "env=staging")
    up = ("up", "--tag", "app=db", "--mount", "/mnt/db", "--create", "--from-snapshot", "latest")
    if own:
        assert (
            members(cloud, theirs)[0].id not in node.run(*LATEST, "--tag", "app=db", "--dry-run").ok().stdout
        )
        node.run(*up).ok()
        assert node.read("/mnt/db/row") == "production"
    else:
        token = node.run(*LATEST, "--tag", "app=db").expect(6, theirs, "another selector").token
        assert (node.run(*up).expect(6, theirs).token, cloud.volumes) == (token, [])
        node.run(*up, "--accept", token).ok()


def test_stagings_loose_snapshot_is_not_productions(cloud: AnyCloud, node: LoopNode) -> None:
    for tags in ({"app": "db"}, {"app": "db", "env": "staging"}):
        volume = cloud.add_volume(tags, fs="ext4")
        node.run("volume", "snapshot", volume.id).ok()
        cloud.remove_volume(volume)
    node.run(*LATEST, "--tag", "app=db").expect(8, "env=staging")


def test_a_changed_selector_still_finds_its_sets(cloud: AnyCloud, node: LoopNode, pair: list[Volume]) -> None:
    back_up(node, "saved")
    node.run("down").ok()
    node.write("/etc/volinit.toml", CONFIG.replace("app=db", "app=pg"))
    for volume in pair:
        volume.tags["app"] = "pg"
    assert len(node.run("snapshot", "list", "--json").ok().json) == 2
    node.run(*LATEST).ok()
    node.run("up").ok()
    assert rows(node) == ["saved", "saved"]


@pytest.mark.parametrize("by_id", [False, True])
def test_a_volume_that_was_enlarged_restores_itself(cloud: AnyCloud, node: LoopNode, by_id: bool) -> None:
    volume = cloud.add_volume({"app": "db"}, size=3, files={"row": "saved"})
    snapshot = node.run("volume", "snapshot", volume.id).ok().stdout.strip()
    cloud.remove_volume(volume)
    source = snapshot if by_id else "latest"
    node.run("up", "--tag=app=db", "--mount=/mnt/db", "--create", "--size=1G", "--from-snapshot", source).ok()
    assert (cloud.volumes[0].size, node.read("/mnt/db/row")) == (3, "saved")


def test_an_id_finds_its_loose_snapshot(cloud: AnyCloud, node: LoopNode) -> None:
    volume, other = cloud.add_volume({"app": "db"}), cloud.add_volume({"app": "db"})
    own, _ = (node.run("volume", "snapshot", each.id).ok().stdout.strip() for each in (volume, other))
    [restored] = node.run(*LATEST, "--id", volume.id, "--json").ok().json
    assert (restored["snapshot"], restored["replaces"]) == (own, volume.id)


def test_a_member_of_a_broken_set_is_no_loose_snapshot(
    cloud: AnyCloud, node: LoopNode, launch: Launch, pair: list[Volume]
) -> None:
    name = back_up(node, "saved")
    node.run("snapshot", "delete", members(cloud, name)[1].id).ok()
    new = lose_all(cloud, node, launch)
    data = ("--tag", "app=db", "--tag", "role=data")
    new.run(*LATEST, *data).expect(3, name)
    new.run("up", *data, "--mount", "/mnt/data", "--create", "--from-snapshot", "latest", *BRIEFLY).expect(
        3, name
    )


def test_one_companion_is_restored_only_with_a_token(
    cloud: AnyCloud, node: LoopNode, laptop: Node, pair: list[Volume]
) -> None:
    back_up(node, "saved")
    node.run("down").ok()
    token = laptop.run(*LATEST, "data").expect(6, "wal", "another moment").token
    laptop.run(*LATEST, "wal", "--accept", token).expect(6)
    assert selectable(cloud) == pair
    laptop.run(*LATEST, "data", "--accept", token).ok()
    assert selectable(cloud) == [pair[1], cloud.volumes[-1]]

"""What `--keep` deletes, and above all what it does not."""

import math
from collections.abc import Callable
from datetime import UTC, datetime

import pytest

from support import wait_until
from support.clouds import AnyCloud, LoopNode, Volume
from support.node import Node
from support.pair import CONFIG, ROLES, back_up, members, rows, selectable, sets, spelt, take

Launch = Callable[..., LoopNode]
LATEST = ("restore", "--from-snapshot", "latest")
pytestmark = pytest.mark.usefixtures("pair")


def backdate(cloud: AnyCloud, name: str, time: str) -> str:
    moment = datetime.fromisoformat(time).replace(tzinfo=UTC).timestamp()
    millis = str(int(moment * 1000))
    for each in members(cloud, name):
        # The seal ends in its time, and may go on in further labels.
        keys = sorted(key for key in each.tags if key.startswith(spelt(cloud, "volinit:set-sealed")))
        seal = "".join(each.tags[key] for key in keys)[: -len(millis)] + millis
        for key in keys:
            length = len(each.tags[key])
            each.tags[key], seal = seal[:length], seal[length:]
    return name


def start_anew(launch: Launch, config: str = CONFIG, **place: str) -> LoopNode:
    """A node that gives whatever tokens it takes."""
    node, tokens = launch(**place), list[str]()
    node.write("/etc/volinit.toml", config)
    for _ in range(4):
        result = node.run("up", *(f"--accept={token}" for token in tokens))
        if result.code == 0:
            break
        tokens += result.tokens
    result.ok()
    return node


@pytest.mark.parametrize("stand_in", ["blank", "clone"])
@pytest.mark.parametrize("from_afar", [False, True])
def test_a_blank_or_a_clone_never_costs_the_real_sets(
    cloud: AnyCloud,
    node: LoopNode,
    laptop: Node,
    launch: Launch,
    pair: list[Volume],
    stand_in: str,
    from_afar: bool,
) -> None:
    real = [back_up(node, row, "--keep", "2") for row in "12"]
    node.run("down").ok()
    for volume in pair:
        cloud.copy_volume(volume, volume.tags) if stand_in == "clone" else cloud.add_volume(volume.tags)
        cloud.remove_volume(volume)
    taker = laptop if from_afar else start_anew(launch)
    later = [take(taker, "--keep", "2") for _ in range(3)]
    assert sets(cloud) == real + later[1:]


def test_another_file_system_on_the_same_volume(
    cloud: AnyCloud, node: LoopNode, launch: Launch, pair: list[Volume]
) -> None:
    real = back_up(node, "real", "--keep", "1")
    node.run("down").ok()
    cloud.add_volume({"for": "its-image"}, fs="ext4").image.replace(pair[0].image)
    new = start_anew(launch)
    later = [take(new, "--keep", "1") for _ in range(2)]
    assert sets(cloud) == [real, later[1]]


def test_a_staging_clone_and_production_leave_each_other_alone(
    cloud: AnyCloud, node: LoopNode, launch: Launch, pair: list[Volume]
) -> None:
    first = back_up(node, "1", "--keep", "1")
    node.run("down").ok()
    node.run("volume", "move", "--zone", cloud.zones[1]).ok()
    config = CONFIG.replace("app=db", "app=staging")
    staging = launch()
    staging.write("/etc/volinit.toml", config)
    for each in members(cloud, first):
        staging.run(
            "restore",
            "--tag",
            "app=staging",
            "--tag",
            f"role={each.tags['role']}",
            "--from-snapshot",
            each.id,
        ).ok()
    staging.run("up").ok()
    theirs = take(staging, "--keep", "1")
    assert sets(cloud) == [first, theirs]
    ours = take(start_anew(launch, zone=cloud.zones[1]), "--keep", "1")
    assert sets(cloud) == [theirs, ours]


@pytest.mark.parametrize("doubt", ["not mounted", "another is mounted", "two match"])
def test_nothing_goes_while_there_is_a_doubt(
    cloud: AnyCloud, node: LoopNode, pair: list[Volume], doubt: str
) -> None:
    first = back_up(node, "1", "--keep", "1")
    if doubt == "two match":
        cloud.add_volume(pair[0].tags)
    else:
        node.sh(
            "umount /mnt/wal" + ("; mount -t tmpfs none /mnt/wal" if doubt == "another is mounted" else "")
        )
    for _ in range(2):
        node.run("snapshot", "create", "--keep", "1").ok("may not be the volume", "no set is deleted")
    assert (sets(cloud)[0], len(sets(cloud))) == (first, 3)


def test_a_set_taken_by_hand_stays(cloud: AnyCloud, node: LoopNode) -> None:
    by_hand = take(node)
    timed = [take(node, "--keep", "2") for _ in range(3)]
    assert sets(cloud) == [by_hand, *timed[1:]]


def test_each_tier_keeps_the_last_set_of_its_periods(cloud: AnyCloud, node: LoopNode) -> None:
    kept = {
        "2025-10-31T23:59": False,
        "2025-11-30T23:59": True,  # The third month, counting the present one.
        "2025-12-01T00:00": False,
        "2025-12-14T23:59": True,  # The fourth week ends on this Sunday.
        "2025-12-15T00:00": False,
        "2025-12-20T08:00": True,  # The third week, though it is not the week before the second.
        "2025-12-29T07:00": False,
        "2025-12-29T08:00": True,  # The third day.
        "2025-12-31T01:00": False,
        "2025-12-31T02:00": True,
    }
    names = {backdate(cloud, take(node, "--keep", "99"), time): stays for time, stays in kept.items()}
    newest = take(node, "--keep-daily", "3", "--keep-weekly", "4", "--keep-monthly", "3")
    assert sets(cloud) == [name for name, stays in names.items() if stays] + [newest]


@pytest.mark.parametrize("change", ["restore", "move", "node's own restore", "selector", "erased ids"])
def test_pruning_goes_on_after_a_harmless_change(
    cloud: AnyCloud, node: LoopNode, launch: Launch, pair: list[Volume], change: str
) -> None:
    for row in "12":
        back_up(node, row, "--keep", "2")
    node.run("down").ok()
    config, place = CONFIG, {}
    if change == "restore":
        node.run(*LATEST).ok()
        node.run(*LATEST).ok()
    elif change == "selector":
        config = CONFIG.replace("app=db", "app=pg")
        for volume in pair:
            volume.tags["app"] = "pg"
    elif change == "node's own restore":
        config = CONFIG.replace("mount =", 'create = true\nfrom-snapshot = "latest"\nmount =')
        for volume in pair:
            cloud.remove_volume(volume)
    else:
        place = {"zone": cloud.zones[1]}
        node.run("volume", "move", "--zone", cloud.zones[1]).ok()
    if change == "erased ids":
        for volume in pair:
            cloud.remove_volume(volume)
        for each in cloud.snapshots[-2:]:
            node.run("snapshot", "delete", each.id).ok()
    new = launch(**place)
    new.write("/etc/volinit.toml", config)
    new.run("up").ok()
    assert rows(new) == ["2", "2"]
    later = [take(new, "--keep", "2") for _ in range(2)]
    assert sets(cloud) == later


def test_a_pools_member_keeps_its_sets_through_a_restore(cloud: AnyCloud, launch: Launch) -> None:
    pool = ("--tag", "pool=a", "--pool")
    nodes, volumes = [launch(), launch()], []
    for each in nodes:
        volumes.append(cloud.add_volume({"pool": "a"}))
        each.run("up", *pool, "--mount", "/mnt/pool").ok()
    own, others = (take(each, *pool, "--keep", "1") for each in nodes)
    for _ in range(2):
        nodes[0].run("down", "--mount", "/mnt/pool").ok()
        restored = nodes[0].run("restore", "--id", volumes[0].id, "--from-snapshot", own).ok().stdout.strip()
        volumes[0] = next(each for each in cloud.volumes if each.id == restored)
        nodes[0].run("up", *pool, "--mount", "/mnt/pool").ok(restored)
    newest = take(nodes[0], *pool, "--keep", "1")
    assert sets(cloud) == [others, newest]


def test_a_set_that_is_being_taken_stays(cloud: AnyCloud, node: LoopNode) -> None:
    delay, cloud.delays.snapshot = cloud.delays.snapshot, math.inf
    slow = node.start("snapshot", "create", "--keep", "1")
    slow.wait_for_log("took set-")
    cloud.delays.snapshot = delay
    newer = take(node, "--keep", "1")
    [older, _] = sets(cloud)
    for each in members(cloud, older):
        each.state = "completed"
    slow.wait().ok()
    assert sets(cloud) == [older, newer]


def test_a_set_that_is_being_restored_stays(
    cloud: AnyCloud, node: LoopNode, laptop: Node, pair: list[Volume]
) -> None:
    name = back_up(node, "saved", "--keep", "1")
    node.run("down").ok()
    gate = cloud.on("create", skip=1).hold()
    run = laptop.start("restore", "--from-snapshot", name)
    wait_until(lambda: gate.hits > 0, "the second draft")
    node.run("snapshot", "create", "--keep", "1").ok("a restore of it is unfinished")
    gate.remove()
    run.wait().ok()
    assert [volume.snapshot_id for volume in selectable(cloud)] == [each.id for each in members(cloud, name)]
    assert len(selectable(cloud)) == len(ROLES)


def test_a_set_is_taken_even_if_the_earlier_ones_cannot_be_listed(cloud: AnyCloud, node: LoopNode) -> None:
    first = take(node, "--keep", "1")
    cloud.on("DescribeSnapshots|snapshots.list").error("OperationNotPermitted")
    node.run("snapshot", "create", "--keep", "1").expect(5, "is taken, and no set was deleted")
    assert (sets(cloud)[0], len(sets(cloud))) == (first, 2)
    assert [take(node, "--keep", "1")] == sets(cloud)

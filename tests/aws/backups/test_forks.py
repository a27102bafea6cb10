"""Whose sets are whose, when data forks, a volume finds a new use, or other tools take and copy snapshots."""

from collections.abc import Callable

import pytest

from support import MIB
from support.aws import OTHER_REGION, REGION, ZONE_B, Cloud, Ec2Node, Volume
from support.node import Node
from support.pair import CONFIG, back_up, chosen, members, selectable, sets, start, take, write_row
from support.usual import BRIEFLY

Launch = Callable[..., Ec2Node]
LATEST = ("restore", "--from-snapshot", "latest")
RESTORING = 'create = true\nfrom-snapshot = "latest"\n'
SELF_RESTORING = CONFIG.replace("mount =", RESTORING + "mount =")
ONE = '[volume.data]\ntag = ["app=db"]\nmount = "/mnt/data"\n'
COPY = ("--copy-to", OTHER_REGION)
POOL = ("--tag", "pool=a", "--pool")


@pytest.fixture(autouse=True)
def small_disks(aws: Cloud) -> None:
    aws.bytes_per_gib = 32 * MIB


def save(node: Node, row: str, *flags: str) -> str:
    node.write("/mnt/data/row", row)
    return take(node, *flags)


@pytest.fixture
def single(aws: Cloud, node: Ec2Node) -> Volume:
    volume = aws.add_volume({"app": "db", "team": "blue"})
    node.write("/etc/volinit.toml", ONE)
    node.run("up").ok()
    return volume


def test_two_pool_members_from_one_set_keep_their_own_sets(aws: Cloud, launch: Launch) -> None:
    first, seed = launch(), aws.add_volume({"pool": "a"})
    up = ("up", *POOL, "--mount", "/mnt/data")
    first.run(*up).ok()
    name = save(first, "seed", *POOL)
    first.run("down", "--mount", "/mnt/data").ok()
    aws.remove_volume(seed)
    nodes = [launch(), launch()]
    for each in nodes:
        each.run("restore", "--id", seed.id, "--from-snapshot", name).ok()
        each.run(*up).ok()
    assert len(aws.volumes) == 2
    taken = [save(each, each.instance.id, *POOL, "--keep", "1") for each in nodes]
    assert sets(aws)[1:] == taken


def reuse_as_staging(aws: Cloud, launch: Launch, old: Volume) -> Ec2Node:
    old.tags.clear()
    old.tags["app"] = "staging"
    staging = start(launch, ONE.replace("app=db", "app=staging"))
    staging.run("up").ok()
    return staging


@pytest.mark.parametrize("harm", ["staging prunes", "production prunes", "latest"])
def test_a_moved_volumes_leftover_is_reused_for_staging(
    aws: Cloud, node: Ec2Node, launch: Launch, single: Volume, harm: str
) -> None:
    real = save(node, "production", "--keep", "7")
    node.run("down").ok()
    node.run("volume", "move", "--zone", ZONE_B).ok()
    production = start(launch, ONE, zone=ZONE_B)
    production.run("up").ok()
    staging = reuse_as_staging(aws, launch, single)
    if harm == "staging prunes":
        theirs = save(staging, "staging", "--keep", "1")
        assert sets(aws) == [real, theirs]
    elif harm == "production prunes":
        theirs = save(staging, "staging", "--keep", "7")
        ours = take(production, "--keep", "1")
        assert sets(aws) == [theirs, ours]
    else:
        ours = take(production, "--keep", "7")
        save(staging, "staging", "--keep", "7")
        assert chosen(production) == ours


@pytest.mark.parametrize("where", ["home", "there"])
def test_another_tools_copy_of_volinits_copy_is_never_pruned(
    aws: Cloud, node: Ec2Node, pair: list[Volume], where: str
) -> None:
    other = aws.add_region()
    monday = back_up(node, "monday", *COPY, "--keep", "1")
    region = aws if where == "home" else other
    if where == "home":
        for each in members(aws, monday):
            del aws.resources.snapshots[each.id]
    kept = [region.add_copy(each, each.tags | {"legal-hold": "yes"}) for each in members(other, monday)]
    back_up(node, "tuesday", *COPY, "--keep", "1")
    assert [each.id for each in members(region, monday)] == [each.id for each in kept]


def test_a_lost_log_is_not_restored_beside_data_that_has_gone_on(
    aws: Cloud, node: Ec2Node, launch: Launch, pair: list[Volume]
) -> None:
    back_up(node, "monday")
    for command in ("down",), LATEST, ("up",):
        node.run(*command).ok()
    write_row(node, "tuesday")
    node.run("down").ok()
    [wal] = [each for each in selectable(aws) if each.tags["role"] == "wal"]
    aws.remove_volume(wal)
    new = start(launch, SELF_RESTORING)
    new.run("up", "wal", *BRIEFLY).expect(3, "run volinit restore")
    for volume in pair:
        aws.remove_volume(volume)
    new.run("up").expect(6, "different moments")


@pytest.mark.parametrize("command", ["restore", "up"])
def test_another_regions_service_with_the_same_tags_is_not_latest(
    aws: Cloud, node: Ec2Node, launch: Launch, pair: list[Volume], command: str
) -> None:
    other = aws.add_region()
    theirs = [other.add_volume(volume.tags) for volume in pair]
    local = start(launch, CONFIG, zone=other.zones[0])
    local.run("up").ok()
    own = back_up(local, "frankfurt's customers")
    back_up(node, "dublin's customers", *COPY)
    if command == "restore":
        local.run(*LATEST, "--dry-run").expect(8, own)
        return
    local.run("down").ok()
    for volume in theirs:
        other.remove_volume(volume)
    new = start(launch, SELF_RESTORING, zone=other.zones[0])
    new.run("up").expect(8, own)


def test_a_refused_blank_stand_in_is_not_latest(aws: Cloud, node: Ec2Node, single: Volume) -> None:
    real = save(node, "real", "--keep", "7")
    node.run("down").ok()
    aws.remove_volume(single)
    aws.add_volume(single.tags)
    node.run("up").expect(6)
    take(node, "--keep", "7")
    node.run(*LATEST, "--dry-run").expect(8, real)


def test_a_last_set_of_the_replaced_volume_is_not_latest(aws: Cloud, node: Ec2Node, single: Volume) -> None:
    good = save(node, "good")
    node.write("/mnt/data/row", "damaged")
    for command in ("down",), ("restore", "--from-snapshot", good), ("up",):
        node.run(*command).ok()
    since = save(node, "good, and more")
    node.run("snapshot", "create", "--id", single.id).ok()
    assert chosen(node) == since


def test_an_abandoned_node_that_goes_by_id_takes_no_set(
    aws: Cloud, node: Ec2Node, launch: Launch, laptop: Node
) -> None:
    old = aws.add_volume({"app": "db"})
    config = '[volume.data]\nid = "{}"\nmount = "/mnt/data"\n'
    node.write("/etc/volinit.toml", config.format(old.id))
    node.run("up").ok()
    save(node, "saved")
    aws.delays.detach = float("inf")
    new = laptop.run(*LATEST, "--id", old.id, "--abandon", "--zone", ZONE_B).ok().stdout.strip()
    successor = start(launch, config.format(new), zone=ZONE_B)
    successor.run("up").ok()
    since = save(successor, "since")
    code = node.run("snapshot", "create").code
    assert (code, chosen(successor)) == (6, since)


def test_a_root_disks_snapshot_does_not_beat_a_set(aws: Cloud, node: Ec2Node, single: Volume) -> None:
    real = save(node, "real")
    root = aws.add_volume({"app": "db"}, size=8, files={"row": "a root disk"})
    aws.add_snapshot(root, root.tags, started=aws.now() + 1)
    aws.remove_volume(root)
    node.run(*LATEST, "--dry-run").expect(8, real, "root disk")


def test_a_late_copy_of_an_old_loose_snapshot_does_not_beat_a_newer_set(
    aws: Cloud, node: Ec2Node, launch: Launch, single: Volume
) -> None:
    other = aws.add_region()
    node.write("/mnt/data/row", "monday")
    monday = node.run("volume", "snapshot", single.id).ok().stdout.strip()
    save(node, "tuesday", *COPY)
    other.add_copy(aws.resources.snapshots[monday], started=aws.now() + 1)
    new = start(launch, ONE + RESTORING, zone=other.zones[0])
    new.run("up").expect(8, "is a copy")


@pytest.mark.parametrize("kind", ["keys differ", "copied twice"])
def test_a_copy_of_format_1_is_the_same_set(aws: Cloud, node: Ec2Node, launch: Launch, kind: str) -> None:
    other = aws.add_region()
    config, tags = CONFIG, [{"app": "db", "role": role} for role in ("data", "wal")]
    if kind == "keys differ":
        config, tags = (
            CONFIG.replace("role=data", "data=1").replace("role=wal", "wal=1"),
            [{"app": "db", role: "1"} for role in ("data", "wal")],
        )
    for each in tags:
        aws.add_volume(each)
    node.write("/etc/volinit.toml", config)
    node.run("up").ok()
    name = back_up(node, "monday")
    data, wal = members(aws, name)
    for each in data, wal:
        each.tags["volinit:set-sealed"] = "yes"
    for job, each in enumerate([data, wal] if kind == "keys differ" else [data, data, wal]):
        extra = {"copy-job": str(job)} if kind == "copied twice" else {}
        other.add_copy(each, each.tags | extra, started=aws.now() + job)
    assert chosen(start(launch, config, zone=other.zones[0])) == name


def test_after_moving_back_the_copies_are_latest_again(
    aws: Cloud, node: Ec2Node, launch: Launch, pair: list[Volume]
) -> None:
    """Follows "The region is gone" and "When the region comes back"."""
    other, flags = aws.add_region(), (*COPY, "--keep", "2")
    back_up(node, "monday", *flags)
    node.run("down").ok()
    there = start(launch, CONFIG, zone=other.zones[0])
    for command in LATEST, ("up",):
        there.run(*command).ok()
    back = back_up(there, "tuesday", "--keep", "2", "--copy-to", REGION)
    there.run("restore", "--region", REGION, "--from-snapshot", back).ok()
    there.run("down").ok()
    home = start(launch, CONFIG)
    home.run("up").ok()
    for _ in range(3):
        last = home.run("snapshot", "create", *flags).ok()
    found = chosen(start(launch, CONFIG, zone=other.zones[0]))
    assert ("stop it here" in last.stderr, found) == (False, last.stdout.strip())

"""Restores whose config has changed, has an optional volume, or has come along to another region."""

from collections.abc import Callable

import pytest

from support import MIB, wait_until
from support.aws import OTHER_REGION, REGION, ZONE_B, Cloud, Ec2Node, Volume
from support.node import Node
from support.pair import CONFIG, back_up, chosen, members, rows, selectable, start, take

Launch = Callable[..., Ec2Node]
LATEST = ("restore", "--from-snapshot", "latest")
COPY = ("--copy-to", OTHER_REGION)
CACHE = '[volume.cache]\ntag = ["cache=db"]\nmount = "/mnt/cache"\noptional = true\n'
ONE = '[volume.data]\ntag = ["app=db"]\nmount = "/mnt/data"\n'


@pytest.fixture(autouse=True)
def small_disks(aws: Cloud) -> None:
    aws.bytes_per_gib = 32 * MIB


def do(node: Node, *commands: tuple[str, ...] | str) -> None:
    for command in commands:
        node.run(*([command] if isinstance(command, str) else command)).ok()


def with_cache(aws: Cloud, node: Node) -> Volume:
    cache = aws.add_volume({"cache": "db"})
    node.write("/etc/volinit.toml", CONFIG + CACHE)
    node.run("up").ok()
    return cache


def kill_once_aside(aws: Cloud, node: Node, old: Volume, *command: str) -> None:
    key = next(iter(old.tags))
    run = node.start(*command, "--list-lag", "10s")
    wait_until(lambda: key not in old.tags or not run.running, "tags to move")
    assert run.running, run.wait().stderr
    run.kill()


def there_and_back(aws: Cloud, node: Ec2Node, launch: Launch) -> tuple[Cloud, Ec2Node]:
    """Follows "The region is gone" and "When the region comes back"."""
    other = aws.add_region()
    back_up(node, "monday", *COPY, "--keep", "2")
    node.run("down").ok()
    there = start(launch, zone=other.zones[0])
    do(there, LATEST, "up")
    back = back_up(there, "tuesday", "--keep", "2", "--copy-to", REGION)
    do(there, ("restore", "--region", REGION, "--from-snapshot", back), "down")
    home = start(launch)
    home.run("up").ok()
    return other, home


def test_a_volume_added_after_moving_back_leaves_latest_working(
    aws: Cloud, node: Ec2Node, launch: Launch, pair: list[Volume]
) -> None:
    other, home = there_and_back(aws, node, launch)
    for volume in other.volumes:
        other.remove_volume(volume)
    back_up(home, "wednesday", *COPY, "--keep", "2")
    with_cache(aws, home)
    last = back_up(home, "thursday", *COPY, "--keep", "2")
    assert chosen(start(launch, CONFIG + CACHE, zone=other.zones[0])) == last


def test_the_region_is_gone_with_a_kms_key_in_the_config(aws: Cloud, node: Ec2Node, launch: Launch) -> None:
    other, key = aws.add_region(), aws.add_key()
    other.add_key("alias/copies")
    config = f'{ONE}create = true\nsize = "1G"\nkms-key = "{key.arn}"\n'
    config += f'[backup]\ncopy-to = "{OTHER_REGION}"\ncopy-kms-key = "alias/copies"\n'
    node.write("/etc/volinit.toml", config)
    node.run("up").ok()
    take(node)
    start(launch, config, zone=other.zones[0]).run(*LATEST).ok()
    assert other.volumes[-1].encrypted


def test_moving_back_once_a_third_region_has_its_key(
    aws: Cloud, node: Ec2Node, launch: Launch, pair: list[Volume]
) -> None:
    other, third = aws.add_region(), aws.add_region("us-west-2")
    back_up(node, "monday", *COPY)
    node.run("down").ok()
    config = f'{CONFIG}[backup]\ncopy-to = "us-west-2"\ncopy-kms-key = "{third.add_key().arn}"\n'
    there = start(launch, config, zone=other.zones[0])
    do(there, LATEST, "up")
    take(there)
    assert len(members(aws, take(there, "--copy-to", REGION))) == 2


@pytest.mark.parametrize("where", ["laptop", "another zone"])
def test_an_interrupted_abandon_is_finished_from_any_machine(
    aws: Cloud, node: Ec2Node, launch: Launch, laptop: Node, pair: list[Volume], where: str
) -> None:
    name = back_up(node, "monday")
    new, command = start(launch, zone=ZONE_B), ("restore", "--abandon", "--from-snapshot", name)
    kill_once_aside(aws, new, pair[0], *command)
    (laptop if where == "laptop" else start(launch)).run(*command).ok()
    assert [each.zone for each in selectable(aws)] == [ZONE_B] * 2


def test_an_interrupted_restore_of_the_optional_volume_does_not_set_latest(
    aws: Cloud, node: Ec2Node, pair: list[Volume]
) -> None:
    cache = with_cache(aws, node)
    back_old = back_up(node, "last month")
    back_up(node, "today")
    node.run("down", "cache").ok()
    kill_once_aside(aws, node, cache, "restore", "cache", "--from-snapshot", back_old)
    node.run("down", "data", "wal").ok()
    result = node.run(*LATEST).ok()
    node.run("up", "data", "wal").ok()
    assert rows(node) == ["today"] * 2, result.stderr


@pytest.mark.parametrize("restored", [("cache",), ("data", "wal")])
def test_an_optional_volume_of_another_moment_stops_no_backup_from_afar(
    aws: Cloud, node: Ec2Node, laptop: Node, pair: list[Volume], restored: tuple[str, ...]
) -> None:
    with_cache(aws, node)
    laptop.write("/etc/volinit.toml", CONFIG + CACHE)
    back_up(node, "monday")
    do(node, "down", (*LATEST, *restored), "up")
    assert len(members(aws, take(laptop))) == 3


def test_a_set_from_before_a_changed_selector_restores_a_lost_volume(
    aws: Cloud, node: Ec2Node, pair: list[Volume]
) -> None:
    old = back_up(node, "good")
    for each in pair:
        each.tags["app"] = "pg"
    node.write("/etc/volinit.toml", CONFIG.replace("app=db", "app=pg"))
    node.run("up").ok()
    back_up(node, "damaged")
    node.run("down").ok()
    for each in pair:
        aws.remove_volume(each)
    do(node, ("restore", "--from-snapshot", old), "up")
    assert rows(node) == ["good"] * 2


def test_a_move_right_after_moving_back_leaves_latest_working(
    aws: Cloud, node: Ec2Node, launch: Launch, pair: list[Volume]
) -> None:
    other, home = there_and_back(aws, node, launch)
    do(home, "down", ("volume", "move", "--zone", ZONE_B))
    home = start(launch, zone=ZONE_B)
    home.run("up").ok()
    last = home.run("snapshot", "create", *COPY, "--keep", "2").ok()
    assert (chosen(start(launch, zone=other.zones[0])), "stop it here" in last.stderr) == (
        last.stdout.strip(),
        False,
    )

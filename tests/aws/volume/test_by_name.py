"""`volume resize` and `volume move` take the name of a configured volume."""

import pytest

from support import wait_until
from support.aws import ZONE_B, ZONE_C, Cloud
from support.node import Node
from support.usual import CONFIG, TAGS

RESIZE = ("volume", "resize", "data", "--size", "2G")
MOVE = ("volume", "move", "data", "--zone")


@pytest.fixture(autouse=True)
def config(laptop: Node) -> None:
    laptop.write("/etc/volinit.toml", CONFIG + '[volume.wal]\ntag = "role=wal"\nmount = "/mnt/wal"\n')


def zones_with_the_tags(aws: Cloud) -> list[str]:
    return [volume.zone for volume in aws.volumes if volume.tags.items() >= TAGS.items()]


def test_only_the_named_volume_grows(aws: Cloud, laptop: Node) -> None:
    wal, data = aws.add_volume({"role": "wal"}), aws.add_volume(TAGS)
    laptop.run(*RESIZE).ok()
    assert (wal.size, data.size) == (1, 2)


def test_a_second_move_finds_it_there(aws: Cloud, laptop: Node) -> None:
    aws.add_volume(TAGS)
    first, second = (laptop.run(*MOVE, ZONE_B).ok().stdout for _ in range(2))
    assert first == second
    assert zones_with_the_tags(aws) == [ZONE_B]


def test_an_unfinished_move_goes_on_from_the_latest_source(aws: Cloud, laptop: Node) -> None:
    aws.add_volume(TAGS)
    source = laptop.run(*MOVE, ZONE_B).ok().stdout.strip()
    aws.on("CreateSnapshot").hang()
    run = laptop.start(*MOVE, ZONE_C)
    wait_until(lambda: len(aws.calls("CreateSnapshot")) == 2, "the second snapshot")
    run.kill()
    assert zones_with_the_tags(aws) == []

    laptop.run(*RESIZE).expect(3, "cluster=prod")
    assert laptop.run(*MOVE, ZONE_C, "--json").ok().json["moved_from"] == source
    assert zones_with_the_tags(aws) == [ZONE_C]


@pytest.mark.parametrize("command", [RESIZE, (*MOVE, ZONE_B)])
def test_a_name_must_stand_for_one_volume(aws: Cloud, laptop: Node, command: tuple[str, ...]) -> None:
    laptop.run(*command).expect(3, "cluster=prod")
    one, other = aws.add_volume(TAGS), aws.add_volume(TAGS)
    laptop.run(*command).expect(8, one.id, other.id)
    laptop.write("/etc/volinit.toml", CONFIG + "pool = true\n")
    laptop.run(*command).expect(2, "pool")
    laptop.write("/etc/volinit.toml", "")
    laptop.run(*command).expect(2, "data", "vol-")
    assert aws.changes() == []

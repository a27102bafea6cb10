"""A database's backups in an account that is full of snapshots, for the tests and the benchmark."""

import dataclasses
from collections.abc import Callable
from datetime import UTC, datetime

from support import MIB
from support.aws import ZONE_B, Cloud, Ec2Node
from support.aws.model import Snapshot, Volume
from support.campaign import World
from support.pair import CONFIG, ROLES, add_pair, selectable

SET, MEMBERS, SEAL = "volinit:set", "volinit:set-of", "volinit:set-sealed"
OTHER_SERVICES = 20
# Is given a step's name, and the node and arguments to run it with.
Measure = Callable[[str, Ec2Node, list[str]], object]


def add_foreign_snapshots(aws: Cloud, count: int) -> None:
    """Half are another tool's, of volumes that exist. Half are in sets, of volumes that are gone."""

    def tags(number: int) -> dict[str, str]:
        return {"app": f"other-{number % OTHER_SERVICES}", "role": ROLES[0], "team": "blue"}

    def in_a_set(number: int) -> dict[str, str]:
        scope, member = f"{number % OTHER_SERVICES:016x}", f"{number:06x}"
        seal = f"2:k:{scope}:{scope}::{member}:{scope}:{number}" if number % 2 else "yes"
        return tags(number) | {
            SET: f"set-20260101-000000-{member}",
            MEMBERS: f"1:{scope}:{member}",
            SEAL: seal,
        }

    volumes = [aws.add_volume(tags(number)) for number in range(OTHER_SERVICES)]
    for number, snapshot in enumerate(aws.add_empty_snapshots(count // 2, tags)):
        snapshot.volume_id = volumes[number % OTHER_SERVICES].id
    aws.add_empty_snapshots(count // 2, in_a_set)


def add_older_sets(aws: Cloud, members: list[Snapshot], count: int) -> None:
    """Like the set of these members, one for each hour before it."""
    for hours in range(1, count + 1):
        moment = members[0].started - 3600 * hours
        name = f"set-{datetime.fromtimestamp(moment, UTC):%Y%m%d-%H%M%S}-0000"
        for member in members:
            tags = member.tags | {SET: name}
            if tags[SEAL].startswith("2:"):
                tags[SEAL] = f"{tags[SEAL].rpartition(':')[0]}:{int(moment * 1000)}"
            older = dataclasses.replace(member, id=aws.new_id("snap"), tags=tags, started=moment)
            aws.resources.snapshots[older.id] = older


def start_database(world: World) -> tuple[Ec2Node, list[Volume]]:
    world.aws.bytes_per_gib = 32 * MIB
    world.aws.delays.snapshot = 0
    node = world.launch()
    pair = add_pair(world.aws, node)
    node.run("up").ok()
    return node, pair


def go_through_a_life(world: World, measure: Measure, *, foreign: int, sets: int) -> None:
    """Runs each command that looks for snapshots, on a pair of volumes with so many `sets`."""
    aws = world.aws
    node, (data, _) = start_database(world)
    keep = ["--keep", str(sets)]
    node.run("snapshot", "create", *keep).ok()
    add_older_sets(aws, aws.snapshots, sets - 1)
    add_foreign_snapshots(aws, foreign)

    def run(line: str, *more: str) -> None:
        measure(line, node, [*line.split(), *more])

    def volume_with_data() -> str:
        """An older release may have failed to make one, and the steps that need it then fail too."""
        ids = [each.id for each in selectable(aws) if each.tags["role"] == "data"]
        return ids[0] if ids else data.id

    run("snapshot create --id", data.id, *keep)
    run("snapshot create --keep", str(sets))
    run("snapshot list")
    run("snapshot list --id", data.id)
    run("volume list")
    run("volume list --tag", "role=data", "--tag", "app=db")
    run("volume show", data.id)
    run("check")
    run("check --id", data.id, "--mount", "/mnt/data")
    node.run("down").ok()
    run("restore --from-snapshot latest")

    # A new node has nothing but the sets to go by.
    for volume in [each for each in aws.volumes if "other" not in each.tags.get("app", "")]:
        aws.remove_volume(volume)
    node = world.launch()
    node.write(
        "/etc/volinit.toml", CONFIG.replace("mount =", 'create = true\nfrom-snapshot = "latest"\nmount =')
    )
    measure("up, from latest", node, ["up"])
    node.write("/run/scheduled.toml", f'{CONFIG}[backup]\nschedule = "daily"\nkeep = {sets}\n')
    measure("check, with a schedule", node, ["check", "--config", "/run/scheduled.toml"])
    node.run("snapshot", "create", "--id", volume_with_data())
    world.switch_off(node)
    node.reboot()
    run("restore --from-snapshot latest --id", volume_with_data())
    run("volume move", volume_with_data(), "--zone", ZONE_B)

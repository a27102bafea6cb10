"""How a sequence begins: with a first boot, or with what 5bc114a has left."""

import math
import os
import posixpath
from collections import Counter
from random import Random

from support import MIB, images, releases
from support.aws import Ec2Node
from support.campaign import World
from support.operators import commands, volumes
from support.operators.config import Table, new_table
from support.operators.edits import OWNERS, SHARED_UNIT
from support.operators.scene import PATIENTLY, Scene
from support.operators.service import Row
from support.operators.site import Site

# The binary of 5bc114a. Without it, an upgrade begins with one of that release's fixtures.
OLD_BINARY = os.environ.get("VOLINIT_OLD_BIN")
# The smallest that each mkfs accepts.
VOLUME_BYTES = {"ext4": 16 * MIB, "xfs": 300 * MIB, "btrfs": 128 * MIB}


def arrange(world: World, random: Random, tally: Counter[str]) -> Scene:
    """A data volume, and mostly one for the WAL. The service may have run on the root disk so far."""
    fs = random.choices(list(VOLUME_BYTES), [38, 1, 1])[0]
    world.cloud.bytes_per_gib = math.ceil(VOLUME_BYTES[fs] / MIB / world.cloud.smallest_size) * MIB
    are_companions = random.random() < 0.85
    tables = choose_tables(random, fs, are_companions)
    for table in tables:
        if not table.create or random.random() < 0.5:
            world.cloud.add_volume(table.tags)
    site = Site(world, tables)
    site.tell(site.config().replace("\n", "; ") + f"volumes: {world.cloud.volumes}")
    scene = Scene(site, are_companions, tally)
    if tables[0].copies:
        scene.write_on_the_root_disk(tables)
        if random.random() < 0.5:
            site.image = {f"{path}/{row.file}": "the image's" for path, row in scene.service.latest.items()}
            site.tell("the image has files there too")
    return scene


def choose_tables(random: Random, fs: str, are_companions: bool) -> list[Table]:
    copies, owner = random.random() < 0.25, random.choice([None, OWNERS[0], OWNERS[0]])
    tables = [new_table("data", "/mnt/app/data")]
    if random.random() < 0.7:
        is_nested = are_companions and not copies and random.random() < 0.2
        tables.append(new_table("wal", "/mnt/app/data/wal" if is_nested else "/mnt/wal"))
    if random.random() < 0.4:
        tables[0].binds["/srv/logs"] = "logs"
    for table in tables:
        table.fs, table.copies, table.owner = fs, copies, owner
        table.subdir = random.choice([None, "db", table.role])
        table.create = random.random() < 0.3
        table.before = random.choice([[], [SHARED_UNIT]]) if are_companions else [f"{table.role}.service"]
    return tables


def boot_for_the_first_time(scene: Scene, random: Random) -> None:
    scene.run_and_judge(commands.any_way(scene.site, random), PATIENTLY, must_succeed=True)


def run_the_old_release(scene: Scene, random: Random) -> None:
    """It boots the node, and may be used for a look and a set, before it is replaced."""
    assert OLD_BINARY
    scene.site.program = OLD_BINARY
    boot_for_the_first_time(scene, random)
    for act in (volumes.look_elsewhere, volumes.take_a_set):
        if random.random() < 0.25:
            act(scene, random)
    scene.site.program = "volinit"
    scene.site.tell("upgrade")


def open_a_fixture(world: World, random: Random, tally: Counter[str]) -> Scene:
    name = random.choice(["stamp-plain", "stamp-binds", "stamp-pair", "stamp-pair"])
    tables = [new_table("data", "/mnt/data")]
    if name == "stamp-binds":
        tables[0].subdir, tables[0].binds = "db", {"/srv/logs": "logs", "/srv/certs": "etc/certs"}
    if name == "stamp-pair":
        tables.append(new_table("wal", "/mnt/wal"))
    site = Site(world, tables, id=releases.INSTANCE_ID)
    assert isinstance(site.node, Ec2Node)
    releases.Release("5bc114a").open_scene(name, world.aws, site.node)
    site.tell(f"upgrade from {name}: {site.cloud.volumes}")

    scene = Scene(site, True, tally)
    mounted, files = volumes.pairs(scene), releases.STAMPS[name].files
    layout = scene.history.layout(mounted)
    for table, volume in mounted:
        rows = scene.history.disk(volume).rows
        for file, text in files.items():
            path, name = posixpath.split(file)
            if path in table.directories:
                rows[path] = Row(table.role, name, text, 0, 0, layout[path], volume)
                # It is private, as every row is. Without a stamp, one that all may read could be mere input.
                inside = posixpath.join("/", layout[path].directory, name)
                images.tool("debugfs", "-w", "-R", f"sif {inside} mode 0100600", volume.image)
        scene.service.latest |= rows
    scene.history.note_start([volume for _, volume in mounted], layout, is_old=True)
    return scene

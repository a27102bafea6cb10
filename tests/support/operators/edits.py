"""What an operator changes in the config between two starts."""

import copy
import os
import posixpath
from dataclasses import replace
from random import Random

from support.operators.config import new_table
from support.operators.paths import Spot
from support.operators.scene import Act, Scene
from support.operators.volumes import own_tags, set_own_tags
from support.operators.witnesses import SLIPS

BIND_PATHS = ("/srv/logs", "/srv/certs")
OWNERS = (4321, 4322, 4323)
SHARED_UNIT = "db.service"

# Harmless by themselves


def respell_selector(scene: Scene, random: Random) -> None:
    table = random.choice(scene.site.tables)
    volume = scene.volume_of(table)
    if not volume:
        return
    match random.choice(["id", "node-tag", "one more tag", "new tags", "create"]):
        case "id":
            table.select_by_id(volume)
        case "node-tag" if "app" in table.tags:
            del table.tags["app"]
            table.node_tags = ["app"]
        case "one more tag":
            volume.tags["env"] = "blue"
            table.select_by_tags(own_tags(volume))
        case "new tags":
            set_own_tags(volume, {"app": "db", "role": f"new-{table.role}"})
            table.select_by_tags(own_tags(volume))
        case _:
            table.create = not table.create
    scene.site.tell(f"{table.name}: {table.selector}, {table.create=}, for {volume}")


def rename_table(scene: Scene, random: Random) -> None:
    table = random.choice(scene.site.tables)
    earlier, table.name = table.name, random.choice("az") + table.name
    scene.site.tell(f"rename {earlier} to {table.name}")


def edit_options(scene: Scene, random: Random) -> None:
    table = random.choice(scene.site.tables)
    choices = (None, "noatime", "nodev,noexec", "noatime,nodev")
    table.options = random.choice([options for options in choices if options != table.options])
    scene.site.tell(f"{table.name}: mount-options = {table.options}")


def edit_before(scene: Scene, random: Random) -> None:
    """Companions stay companions, and the others stay apart."""
    table = random.choice(scene.site.tables)
    own = f"{table.role}.service"
    if scene.history.are_companions:
        table.before = random.choice([[], [SHARED_UNIT], [own, SHARED_UNIT]])
    else:
        table.before = random.choice([[own], [f"other-{own}"], [own, f"other-{own}"]])
    scene.site.tell(f"{table.name}: before = {table.before}")


def edit_owner(scene: Scene, random: Random) -> None:
    """A new image gives the service's user another ID. If it ran as root, that is not harmless."""
    owner = random.choice(OWNERS)
    for table in random.choice([scene.site.tables, [random.choice(scene.site.tables)]]):
        table.owner = owner
        scene.site.tell(f"{table.name}: owner = {owner}")


def add_bind(scene: Scene, random: Random) -> None:
    table, path = random.choice(scene.site.tables), random.choice(BIND_PATHS)
    if not any(path in other.binds for other in scene.site.tables):
        table.binds[path] = posixpath.basename(path)
        scene.site.tell(f"{table.name}: binds = {table.binds}")


def add_table(scene: Scene, random: Random) -> None:
    site = scene.site
    if len(site.tables) > 2:
        return
    role = f"extra{len(site.story)}"
    table = replace(new_table(role, f"/mnt/{role}"), fs=site.fs, owner=site.tables[0].owner)
    table.create = random.random() < 0.3
    if not scene.history.are_companions:
        table.before = [f"{role}.service"]
    if not table.create:
        site.cloud.add_volume(table.tags, zone=site.node.instance.zone)
    site.tables.append(table)
    site.tell(f"add {table.toml(site.cloud.smallest_size)!r}")


def mount_above(scene: Scene, random: Random) -> None:
    """Harmless if the subdir has the mount point's name, since the service then meets the same files."""
    table = random.choice(scene.site.tables)
    parent = posixpath.dirname(table.mount)
    if parent != "/mnt" and all(other.mount != parent for other in scene.site.tables):
        table.mount, table.subdir = parent, None
        scene.site.tell(f"{table.name}: mount = {parent}, with no subdir")


def move_files_to_a_new_subdir(scene: Scene, random: Random) -> None:
    site, rows, table = scene.site, scene.service.latest, random.choice(scene.site.tables)
    row = rows.get(table.mount)
    shows_it_twice = row and [other.spot for other in rows.values()].count(row.spot) > 1
    if not row or not row.volume or shows_it_twice or not scene.is_serving():
        return
    if row.volume is not site.selected(table) or scene.working_tables != site.tables:
        return
    site.reboot()
    table.subdir = f"v{scene.service.turn}"
    staying = {"lost+found", table.subdir, *(directory.split("/")[0] for directory in table.binds.values())}
    with site.mounted_by_hand(row.volume) as top:
        (top / table.subdir).mkdir()
        os.chown(top / table.subdir, row.owner, row.owner)
        for entry in list((top / row.spot.directory).iterdir()):
            if entry.name not in staying:
                entry.rename(top / table.subdir / entry.name)
    site.tell(f"reboot, move the files of {table.name} into {table.subdir}, and make that its subdir")
    moved = Spot(row.spot.lineage, table.subdir)
    rows[table.mount] = replace(row, spot=moved)
    scene.history.note_rename(row.spot, moved)
    scene.start()


# Harmful, as a rule


def mistype_selector(scene: Scene, random: Random) -> None:
    table = random.choice(scene.site.tables)
    tags = table.wanted_tags or {"app": "db", "role": table.role}
    key = random.choice(sorted(tags))
    match random.choice(["add", "drop", "slip", "replace", "another volume"]):
        case "drop" if len(tags) > 1:
            table.select_by_tags({other: value for other, value in tags.items() if other != key})
        case "slip":
            table.select_by_tags(tags | {key: random.choice(SLIPS)(tags[key])})
        case "replace":
            table.select_by_tags(tags | {key: "other"})
        case "another volume" if scene.site.cloud.volumes:
            table.select_by_id(random.choice(scene.site.cloud.volumes))
        case _:
            table.select_by_tags(tags | {"team": "blue"})
    table.create |= random.random() < 0.5
    scene.site.tell(f"{table.name}: {table.selector}, {table.create=}")


def swap_selectors(scene: Scene, random: Random) -> None:
    if len(scene.site.tables) > 1:
        one, other = random.sample(scene.site.tables, 2)
        one.tags, other.tags = other.tags, one.tags
        one.node_tags, other.node_tags = other.node_tags, one.node_tags
        one.id, other.id = other.id, one.id
        scene.site.tell(f"swap the selectors of {one.name} and {other.name}")


def edit_subdir(scene: Scene, random: Random) -> None:
    table = random.choice(scene.site.tables)
    table.subdir = random.choice([name for name in (None, "db", "db/v2", "logs") if name != table.subdir])
    scene.site.tell(f"{table.name}: subdir = {table.subdir}")


def edit_bind(scene: Scene, random: Random) -> None:
    """Drops one, gives it another directory, or hands it to another volume."""
    tables = scene.site.tables
    bound = [(table, path) for table in tables for path in table.binds]
    if not bound:
        return
    table, path = random.choice(bound)
    directory = table.binds.pop(path)
    match random.choice(["drop", "drop", "another directory", "another volume"]):
        case "another directory":
            table.binds[path] = f"{directory}2"
        case "another volume":
            random.choice(tables).binds[path] = directory
    scene.site.tell(f"binds: { {table.name: table.binds for table in tables} }")


def drop_table(scene: Scene, random: Random) -> None:
    """One that has no companions goes with its own service, which is harmless."""
    site = scene.site
    if len(site.tables) < 2:
        return
    table = site.tables.pop(random.randrange(len(site.tables)))
    site.tell(f"drop {table.name}")
    if not scene.history.are_companions:
        rows = scene.service.latest
        scene.history.forget_on_the_node(
            {row.spot.lineage for row in rows.values() if row.role == table.role}
        )
        scene.service.latest = {path: row for path, row in rows.items() if row.role != table.role}
        scene.working_tables = [other for other in scene.working_tables if other.role != table.role]
        scene.working_tables = scene.working_tables or copy.deepcopy(site.tables)


def move_mount_point(scene: Scene, random: Random) -> None:
    table = random.choice(scene.site.tables)
    if random.random() < 0.5:
        table.mount = f"/mnt/moved-{table.name}"
    else:
        table.mount, table.subdir = f"{table.mount}/base", posixpath.join(table.subdir or "", "base")
    scene.site.tell(f"{table.name}: mount = {table.mount}, subdir = {table.subdir}")


HARMLESS: dict[Act, int] = {
    respell_selector: 4,
    rename_table: 2,
    edit_options: 1,
    edit_before: 2,
    edit_owner: 3,
    add_bind: 2,
    add_table: 2,
    mount_above: 2,
    move_files_to_a_new_subdir: 2,
}
HARMFUL: dict[Act, int] = {
    mistype_selector: 5,
    swap_selectors: 2,
    edit_subdir: 4,
    edit_bind: 4,
    drop_table: 3,
    move_mount_point: 3,
}

"""What an operator does to the volumes and their tags between two starts."""

import os
import re
import time
from dataclasses import replace
from random import Random

from support.clouds import Volume
from support.operators import snapshots
from support.operators.config import Table
from support.operators.history import Memory
from support.operators.paths import Spot
from support.operators.scene import PATIENTLY, Act, Scene

STAMP = "trusted.volinit"
# How the keys of volinit's own tags begin: as they are written, and as labels.
VOLINITS = ("volinit:", "volinit_")
RETIRED = {"retired": "yes"}
# Files and snapshots are dated by different clocks, so the service waits this long before it writes again.
A_WHILE = 0.05


def own_tags(volume: Volume) -> dict[str, str]:
    return {key: value for key, value in volume.tags.items() if not key.startswith(VOLINITS)}


def set_own_tags(volume: Volume, tags: dict[str, str]) -> None:
    for key in own_tags(volume):
        del volume.tags[key]
    volume.tags |= {key: value for key, value in tags.items() if not key.startswith(VOLINITS)}


def stage_of(volume: Volume) -> str:
    """The value of `volinit:move`. As a label it has no colons, and may go on under further keys."""
    keys = [key for key in sorted(volume.tags) if re.fullmatch(r"volinit[:_]move(_\d)?", key)]
    return "".join(volume.tags[key] for key in keys).replace("_", ":")


def pairs(scene: Scene) -> list[tuple[Table, Volume]]:
    return [(table, volume) for table in scene.site.tables if (volume := scene.volume_of(table))]


def any_one(scene: Scene, random: Random) -> list[tuple[Table, Volume]]:
    """One table with its volume, unless no table has one."""
    found = pairs(scene)
    return random.sample(found, min(1, len(found)))


def take_down(scene: Scene, tables: list[Table], *flags: str) -> bool:
    """A `down` that detaches forgets the volume's record. So does one that finds its disk gone."""
    site, history = scene.site, scene.history
    before, attached = site.state(), site.attached()
    paths = {path for table in tables for path in table.directories}
    dead = {mount.path for mount in site.mounts() if not mount.volume} & paths
    result = site.run("down", *(table.name for table in tables), *flags)
    scene.tally[f"exit {result.code} of down"] += 1
    scene.oracle.judge_down(before, tables, result)
    if result.code == 0 and "--keep-attached" not in flags:
        released = {*attached} - {*site.attached()} | {v for table, v in pairs(scene) if table in tables}
        gone = {spot.lineage for path, spot in history.records.layout.items() if path in dead}
        history.forget_on_the_node({history.disk(volume).lineage for volume in released} | gone)
    return result.code == 0


# Harmless by themselves


def take_a_set(scene: Scene, _: Random) -> None:
    if scene.is_serving():
        scene.site.run("snapshot", "create", *PATIENTLY).ok()
        scene.history.note_snapshots()
        scene.history.selectors_with_sets |= {table.selector for table in scene.site.tables}
        scene.write_again()


def restore_all(scene: Scene, random: Random) -> None:
    restore(scene, random, scene.site.tables)


def restore(scene: Scene, random: Random, tables: list[Table]) -> None:
    """With `volinit restore`, from the latest set."""
    site = scene.site
    if any(table.selector not in scene.history.selectors_with_sets for table in tables):
        take_a_set(scene, random)
    olds = [site.selected(table) for table in tables]
    if None in olds or not snapshots.sources(site.cloud) or not take_down(scene, site.tables, *PATIENTLY):
        return
    names = [table.name for table in tables]
    command = ("restore", *names, "--from-snapshot", "latest", *PATIENTLY)
    result = site.run(*command)
    # An operator who insists on a part still meets the guards of `up`.
    if "belongs with" in result.stderr:
        result = site.run(*command, "--accept", result.token)
    scene.tally[f"exit {result.code} of restore"] += 1
    for old in olds if result.code == 0 else []:
        assert old
        successor = stage_of(old).rpartition(":to:")[2]
        if new := site.volume(successor):
            scene.note_successor(old, new)
            site.tell(f"{new} has replaced {old.id}")


def copy_all_by_hand(scene: Scene, random: Random) -> None:
    copy_by_hand(scene, random, pairs(scene))


def copy_one_by_hand(scene: Scene, random: Random) -> None:
    """Harmless for a companion only if the service does not write after the snapshot."""
    copy_by_hand(scene, random, any_one(scene, random))


def copy_by_hand(scene: Scene, random: Random, sources: list[tuple[Table, Volume]]) -> None:
    site = scene.site
    sources = [(table, source) for table, source in sources if scene.history.disk(source).rows]
    copies = []
    time.sleep(A_WHILE)
    for _, source in sources:
        with site.frozen(source):
            copies.append(snapshots.copy(site.cloud, source))
        site.tell(f"snapshot {source.id} by hand")
    scene.history.note_snapshots()
    if random.random() < 0.6:
        time.sleep(A_WHILE)
        scene.write_again()
    for (table, source), restored in zip(sources, copies, strict=True):
        # Backup tools copy every tag, and people only their own.
        tags = random.choice([source.tags, own_tags(source)])
        site.cloud.retag(restored, tags)
        scene.history.disk(restored).is_replaced = (
            bool(stage_of(restored)) and scene.history.disk(source).is_replaced
        )
        turn_to(table, source, restored, random)
        site.tell(f"restore {source} as {restored}; {table.name}: {table.selector}")


def turn_to(table: Table, old: Volume, new: Volume, random: Random) -> None:
    match random.choice(["by the tags", "by the tags", "by the ID", "by one more tag"]):
        case "by the tags" if not table.id:
            set_own_tags(old, RETIRED)
        case "by one more tag":
            new.tags["copy"] = new.id[-4:]
            table.select_by_tags(own_tags(new))
        case _:
            table.select_by_id(new)


def move(scene: Scene, _: Random) -> None:
    """Frees the volumes by replacing the node with one in another zone, and moves them there."""
    site = scene.site
    first, second = site.cloud.zones[:2]
    there = second if site.node.instance.zone == first else first
    site.replace_node(there)
    site.tell(f"move to {there}, with a new node there")
    for source in dict.fromkeys(volume for _, volume in pairs(scene)):
        result = site.run("volume", "move", source.id, "--zone", there, *PATIENTLY)
        scene.history.note_snapshots()
        if result.code == 0 and (moved := site.volume(result.stdout.strip())) is not source:
            assert moved, result
            scene.note_successor(source, moved)
            scene.tally["volumes moved"] += 1


def look_elsewhere(scene: Scene, random: Random) -> None:
    """Mounts a volume by flags, for a while, beside the service or in its place."""
    site = scene.site
    if scene.doubt():
        return
    for table, volume in any_one(scene, random):
        if scene.history.disk(volume).rows:
            # To volinit, a place that flags have used before is a service's.
            place = f"/root/look-at-{volume.id}"
            by_tags = [f"--tag={key}={value}" for key, value in table.wanted_tags.items()]
            flags = (*(random.choice([by_tags, []]) or [f"--id={volume.id}"]), "--mount", place, *PATIENTLY)
            site.tell(f"look at {volume.id}")
            scene.oracle.judge_harmless([site.run("up", *flags)])
            site.node.sh('umount "$1"', place)
            scene.tally["looks"] += 1
            if site.program != "volinit" and flags[0].startswith("--tag"):
                # 5bc114a has overwritten the selector's record.
                scene.history.forget_on_the_node({scene.history.disk(volume).lineage})


def damage_stamps(scene: Scene, random: Random) -> None:
    for _, volume in random.choice([pairs(scene), any_one(scene, random)]):
        disk = scene.history.disk(volume)
        if not disk.stamp.layout:
            continue
        how = random.choice(["remove", "cut short", "garble"])
        with scene.site.mounted_by_hand(volume) as top:
            if how == "remove":
                os.removexattr(top, STAMP)
            else:
                os.setxattr(top, STAMP, os.getxattr(top, STAMP)[:30] if how == "cut short" else b"\xff\0{")
        disk.stamp, disk.copied_from = Memory(), None
        scene.site.tell(f"{how} the stamp of {volume.id}")


def erase(scene: Scene, random: Random) -> None:
    """The operator gives up one volume's rows."""
    site, history, rows = scene.site, scene.history, scene.service.latest
    table = random.choice(site.tables)
    volume = site.selected(table)
    if not scene.is_serving() or not volume or all(row.volume is not volume for row in rows.values()):
        return
    site.tell(f"reboot, and erase {volume.id}")
    site.reboot()
    site.run("format", "--id", volume.id, "--erase", "--fs", site.fs, *PATIENTLY).ok()
    old, new = history.disk(volume).lineage, f"erased-{scene.service.turn}-{volume.id}"
    history.note_erased(volume, new)
    for path, row in rows.items():
        if row.volume is volume:
            rows[path] = replace(row, text=None, spot=Spot(new, row.spot.directory))
    history.give_up(old)
    scene.tally["volumes erased"] += 1


def force_detach(scene: Scene, random: Random) -> None:
    if attached := scene.site.attached():
        volume = random.choice(attached)
        scene.site.tell(f"force {volume.id} off")
        scene.site.pull_out(volume)
        scene.tally["volumes forced off"] += 1


# Harmful, as a rule


def restore_one(scene: Scene, random: Random) -> None:
    restore(scene, random, [random.choice(scene.site.tables)])


def retag(scene: Scene, random: Random) -> None:
    for table, volume in any_one(scene, random):
        key = random.choice(sorted(own_tags(volume)) or ["role"])
        if random.random() < 0.6:
            volume.tags.pop(key, None)
        else:
            volume.tags[key] = "other"
        table.create |= random.random() < 0.5
        scene.site.tell(f"retag {volume}; {table.name}: {table.create=}")


def swap_tags(scene: Scene, random: Random) -> None:
    if len(pairs(scene)) > 1:
        (_, one), (_, other) = random.sample(pairs(scene), 2)
        tags = own_tags(one)
        set_own_tags(one, own_tags(other))
        set_own_tags(other, tags)
        scene.site.tell(f"swap the tags: {one}, {other}")


def put_in_a_stand_in(scene: Scene, random: Random) -> None:
    """Another volume gets the tags: a blank one, one with an empty file system, or a stranger's."""
    site = scene.site
    for table, old in any_one(scene, random):
        content = random.choice(["nothing", "nothing", "a file system", "other files"])
        new = site.cloud.add_volume(
            own_tags(old), zone=old.zone, fs=None if content == "nothing" else site.fs
        )
        if content == "other files":
            with site.mounted_by_hand(new) as top:
                (top / (table.subdir or ".")).mkdir(parents=True, exist_ok=True)
                (top / (table.subdir or ".") / "strange").write_text("someone else's")
        if random.random() < 0.9:
            turn_to(table, old, new, random)
        site.tell(f"{new}, with {content}, stands in for {old}; {table.name}: {table.selector}")


def recreate(scene: Scene, random: Random) -> None:
    """The volume is deleted. A template makes it anew, or `create` would."""
    site = scene.site
    for table, old in any_one(scene, random):
        if old in site.attached():
            site.pull_out(old)
        site.cloud.remove_volume(old)
        if table.id or random.random() < 0.6:
            new = site.cloud.add_volume(own_tags(old), zone=old.zone)
            table.id = table.id and new.id
        else:
            table.create = True
        site.tell(f"delete {old.id}; {table.name}: {table.create=}, and matches {site.matches(table)}")


def serve_from_the_root_disk(scene: Scene, random: Random) -> None:
    """After a copy the operator backs out, and the service goes on with the originals."""
    site = scene.site
    if site.node.instance not in scene.history.turn_on_root or not scene.is_serving():
        return
    # Only where the originals are.
    originals = {file.rpartition("/")[0] for file in site.bare_files()}
    tables = [table for table in site.tables if table.directories.keys() <= originals]
    if tables and take_down(scene, site.tables, *random.choice([(), ("--keep-attached",)]), *PATIENTLY):
        tables = random.choice([tables, [random.choice(tables)]])
        site.tell(f"the service writes on the root disk, for {[table.name for table in tables]}")
        scene.service.turn += 1
        scene.write_on_the_root_disk(tables)
        scene.tally["turns on the root disk"] += 1


# Left out on a cloud that has no snapshots.
WITH_SNAPSHOTS = {take_a_set, restore_all, restore_one, copy_all_by_hand, copy_one_by_hand, move}
HARMLESS: dict[Act, int] = {
    take_a_set: 2,
    restore_all: 2,
    copy_all_by_hand: 2,
    copy_one_by_hand: 3,
    move: 1,
    look_elsewhere: 3,
    damage_stamps: 4,
    erase: 2,
    force_detach: 1,
}
HARMFUL: dict[Act, int] = {
    restore_one: 2,
    retag: 3,
    swap_tags: 4,
    put_in_a_stand_in: 6,
    recreate: 4,
    serve_from_the_root_disk: 5,
}

"""What an operator changes between two starts: the config, the tags and the volumes."""

import copy
from random import Random

from support.aws import ZONE_A, ZONE_B, Volume, image
from support.operators.config import Table
from support.operators.scene import Act, Scene


def edit_selector(scene: Scene, random: Random) -> None:
    table = random.choice(scene.site.tables)
    volume = scene.service.volume_of(table)
    tags = table.wanted_tags or own_tags(volume) or {"cluster": "prod"}
    key = random.choice(sorted(tags))
    match random.choice(["add", "add", "drop", "mistype", "replace", "node-tag", "id", "create"]):
        case "add":
            table.select_by_tags(tags | {random.choice(["env", "team"]): "blue"})
        case "drop" if len(tags) > 1:
            table.select_by_tags(without(tags, key))
        case "mistype":
            value = tags[key]
            table.select_by_tags(
                tags | {key: random.choice([value.title(), value[:-1], f"{value},env=blue"])}
            )
        case "replace":
            table.select_by_tags(tags | {key: "other"})
        case "node-tag":
            table.select_by_tags(without(tags, "cluster"))
            table.node_tags = ["cluster"]
        case "id":
            table.select_by_id(volume)
        case _:
            table.create = not table.create
    scene.site.tell(f"{table.name}: {table.tags}, {table.node_tags=}, {table.id=}, {table.create=}")


def edit_subdir(scene: Scene, random: Random) -> None:
    table = random.choice(scene.site.tables)
    table.subdir = random.choice([name for name in (None, "db", "db/v2", "logs") if name != table.subdir])
    scene.site.tell(f"{table.name}: subdir = {table.subdir}")


def edit_binds(scene: Scene, random: Random) -> None:
    """Adds a bind, drops one, gives it another directory, or hands it to another volume."""
    table = random.choice(scene.site.tables)
    path = random.choice(["/mnt/logs", "/mnt/logs", "/mnt/certs"])
    earlier = table.binds.get(path)
    for other in scene.site.tables:
        other.binds.pop(path, None)
    if directory := random.choice([name for name in (None, "logs", "certs", "db/logs") if name != earlier]):
        table.binds[path] = directory
    scene.site.tell(f"{table.name}: binds = {table.binds}")


def edit_options(scene: Scene, random: Random) -> None:
    table = random.choice(scene.site.tables)
    choices = (None, "noatime", "nodev,noexec", "noatime,nodev", "ro", "noatim")
    table.options = random.choice([options for options in choices if options != table.options])
    scene.site.tell(f"{table.name}: mount-options = {table.options}")


def edit_owner(scene: Scene, random: Random) -> None:
    table = random.choice(scene.site.tables)
    table.owner = random.choice([owner for owner in (None, 4321, 4322) if owner != table.owner])
    scene.site.tell(f"{table.name}: owner = {table.owner}")


def rename_table(scene: Scene, random: Random) -> None:
    table = random.choice(scene.site.tables)
    earlier, table.name = table.name, random.choice("az") + table.name
    scene.site.tell(f"rename {earlier} to {table.name}")


def retag(scene: Scene, random: Random) -> None:
    table = random.choice(scene.site.tables)
    volume = scene.service.volume_of(table)
    key = random.choice(sorted(own_tags(volume)) or ["cluster"])
    match random.choice(["add", "remove", "replace", "with the selector", "swap"]):
        case "remove":
            volume.tags.pop(key, None)
        case "replace":
            volume.tags[key] = "other"
        case "with the selector":
            volume.tags[key] = f"new-{table.name}"
            table.select_by_tags(own_tags(volume))
            scene.site.tell(f"{table.name}: {table.tags}")
        case "swap" if len(scene.site.tables) > 1:
            one, other = map(scene.service.volume_of, scene.site.tables)
            tags = own_tags(one)
            set_own_tags(one, own_tags(other))
            set_own_tags(other, tags)
        case _:
            volume.tags["env"] = "blue"
    scene.site.tell(f"retag: {scene.site.aws.volumes}")


def restore(scene: Scene, random: Random) -> None:
    """Restores a snapshot beside its source, which has taken another row since if the service runs."""
    site, table = scene.site, random.choice(scene.site.tables)
    source = scene.service.volume_of(table)
    with site.frozen(source):
        snapshot = site.aws.add_snapshot(source)
    # Backup tools copy every tag, and people only their own.
    tags = random.choice([source.tags, own_tags(source)])
    restored = site.aws.add_volume(tags, zone=source.zone, snapshot_id=snapshot.id)
    image.copy(snapshot.file, restored.file)
    scene.service.note_copy(source, restored)
    scene.service.write_again(table)
    if random.random() < 0.3 and restored.zone == site.node.instance.zone:
        site.aws.attach(restored, site.node.instance)
    turn_to(table, source, restored, random)
    site.tell(f"restore {source} as {restored}; {table.name}: {table.tags}, {table.id=}")


def turn_to(table: Table, source: Volume, restored: Volume, random: Random) -> None:
    match random.choice(["not at all", "by the tags", "by the ID", "by one more tag"]):
        case "by the tags":
            set_own_tags(source, {"retired": "yes"})
        case "by the ID":
            table.select_by_id(restored)
        case "by one more tag":
            restored.tags["restored"] = restored.id[-4:]
            table.select_by_tags(own_tags(restored))


def move(scene: Scene, random: Random) -> None:
    """Frees the volumes by replacing the node, and moves them. The new node is mostly in their new zone."""
    site = scene.site
    here = site.node.instance.zone
    there = ZONE_B if here == ZONE_A else ZONE_A
    site.replace_node(random.choice([there, there, there, here]))
    site.tell(f"move to {there}, with a new node in {site.node.instance.zone}")
    for source in dict.fromkeys(map(scene.service.volume_of, site.tables)):
        result = site.run("volume", "move", source.id, "--zone", there, "--timeout", "60s")
        if result.code == 0 and (moved := site.aws.resources.volumes[result.stdout.strip()]) is not source:
            scene.note_move(source, moved)
            scene.tally["volumes moved"] += 1


def force_detach(scene: Scene, random: Random) -> None:
    if attached := scene.site.attached():
        volume = random.choice(attached)
        scene.site.tell(f"force {volume} off")
        scene.site.pull_out(volume)
        scene.tally["volumes forced off"] += 1


def roll_back(scene: Scene, _: Random) -> None:
    """After a failed start, goes back to the config and the tags of the last good one."""
    if not scene.is_broken:
        return
    scene.site.tables[:] = copy.deepcopy(scene.working_tables)
    for volume in scene.site.aws.volumes:
        set_own_tags(volume, scene.working_tags.get(volume, {}))
    scene.site.tell("roll the config and the tags back")


def own_tags(volume: Volume) -> dict[str, str]:
    return {key: value for key, value in volume.tags.items() if not key.startswith("volinit:")}


def set_own_tags(volume: Volume, tags: dict[str, str]) -> None:
    for key in own_tags(volume):
        del volume.tags[key]
    volume.tags |= {key: value for key, value in tags.items() if not key.startswith("volinit:")}


def without(tags: dict[str, str], dropped: str) -> dict[str, str]:
    return {key: value for key, value in tags.items() if key != dropped}


WEIGHTS: dict[Act, int] = {
    edit_selector: 5,
    edit_subdir: 3,
    edit_binds: 3,
    edit_options: 2,
    edit_owner: 1,
    rename_table: 2,
    retag: 3,
    restore: 3,
    move: 1,
    force_detach: 2,
}

"""Has the binary under test write a release's fixtures. pytest runs this file only when it is named."""

import itertools
import os
import threading
import time
from collections.abc import Callable

import pytest

from support import images, releases, wait_until
from support.aws import ALWAYS, Call, Cloud, Ec2Node
from support.kills import interrupt_format, trace
from support.node import Node
from support.pair import write_row
from support.releases import LOCAL, MOVE, STATE, UNITS, VOLUME_ID, WIDE_TAGS, Release, Shape, pool
from support.usual import CONFIG, CREATE, DATA, DOWN, FILES, TAGS, UP

Launch = Callable[..., Ec2Node]


@pytest.fixture
def release() -> Release:
    release = Release(os.environ["VOLINIT_RELEASE"])
    release.directory.mkdir(exist_ok=True)
    return release


@pytest.fixture
def node(launch: Launch) -> Ec2Node:
    return releases.launch_the_instance(launch)


def kill_after(
    aws: Cloud, node: Node, command: tuple[str, ...], action: str, has: str = "", count: int = 1
) -> None:
    """Kills volinit once a call has taken effect: the `count`th of this action with `has` in a parameter."""
    served, killed, numbers = threading.Event(), threading.Event(), itertools.count(1)

    def hold(call: Call) -> None:
        if any(has in value for value in call.params.values()) and next(numbers) == count:
            served.set()
            killed.wait()

    rule = aws.on(action, times=ALWAYS).after(hold)
    run = node.start(*command)
    try:
        wait_until(lambda: served.is_set() or not run.running, action)
        result = run.kill()
    finally:
        rule.remove()
        killed.set()
    assert served.is_set(), result


def test_record(release: Release, aws: Cloud, node: Ec2Node) -> None:
    releases.add_the_volume(aws)
    node.run(*UP).ok()
    release.pack("record", node.path(STATE))


def test_interrupted_format(release: Release, aws: Cloud, node: Ec2Node) -> None:
    volume = aws.add_volume(TAGS, id=VOLUME_ID)
    interrupt_format(node, *UP, "--fs", "xfs", at="mkfs.* pwrite", count=20)
    aws.detach(volume)
    assert images.has_marker(volume.image)
    release.pack("interrupted-format", volume.image.parent, volume.image.name)


@pytest.mark.parametrize(("name", "flags"), [("create", CREATE), ("create-in-pool", pool(1))])
def test_create(release: Release, aws: Cloud, launch: Launch, name: str, flags: tuple[str, ...]) -> None:
    kill_after(aws, launch(), (*UP, *flags), "CreateVolume")
    [volume] = aws.volumes
    pending = dict(volume.tags)
    launch().run(*UP, *flags).ok(volume.id)
    release.save(name, {"pending": pending, "settled": volume.tags})


@pytest.mark.parametrize(
    ("stage", "call"),
    [
        ("snapshot-taken", ("CreateSnapshot", "")),
        ("copy-made", ("CreateVolume", "")),
        ("copy-named", ("CreateTags", ":to:")),
        ("finished", None),
    ],
)
def test_move(release: Release, aws: Cloud, node: Ec2Node, stage: str, call: tuple[str, str] | None) -> None:
    source = releases.add_the_volume(aws)
    if call:
        kill_after(aws, node, MOVE, *call)
    else:
        node.run(*MOVE).ok()
    copies = [volume for volume in aws.volumes if volume is not source]
    account = {
        "source_tags": source.tags,
        "snapshots": [{"id": snapshot.id, "tags": snapshot.tags} for snapshot in aws.snapshots],
        "copies": [
            {"id": c.id, "zone": c.zone, "snapshot_id": c.snapshot_id, "tags": c.tags} for c in copies
        ],
    }
    release.save(f"move-{stage}", account)


def test_local_store(release: Release, machine: Node) -> None:
    [made] = machine.run(*UP, *LOCAL, *CREATE, "--json").ok().json
    machine.write(f"{DATA}/db", FILES["db"])
    machine.run(*DOWN, *LOCAL).ok()
    wait_until(lambda: not machine.own_loops(), "the loop device to go")
    snapshot = machine.run("volume", "snapshot", made["id"], *LOCAL).ok().stdout.strip()
    release.pack("local", machine.path(STATE))
    release.save("local", {"volume": made["id"], "snapshot": snapshot})


def test_units(release: Release, machine: Node) -> None:
    releases.hide_the_hosts_units(machine)
    config = CONFIG + 'before = "app.service"\n'
    machine.write("/etc/volinit.toml", config)
    machine.run("install").ok()
    (release.directory / "units.toml").write_text(config)
    release.pack("units", machine.path(UNITS))


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_config(release: Release, aws: Cloud, node: Ec2Node, encoding: str) -> None:
    """People write these, so the release only has to accept them."""
    text = "\N{BYTE ORDER MARK}" + CONFIG.replace("prod", WIDE_TAGS["cluster"]).replace("\n", "\r\n")
    volume = aws.add_volume(WIDE_TAGS)
    node.write("/etc/volinit.toml", text.encode(encoding))
    node.run("up").ok(volume.id)
    (release.directory / f"{encoding}.toml").write_bytes(text.encode(encoding))


# Whole scenes: the volumes with their files, the snapshots, and the node's config and state.


def arrange(aws: Cloud, node: Ec2Node, shape: Shape) -> None:
    aws.bytes_per_gib = releases.VOLUME_BYTES
    node.write("/etc/volinit.toml", shape.config)
    for role in ("data", "wal"):
        if f"role={role}" in shape.config:
            aws.add_volume({"app": "db", "role": role})


def serve(aws: Cloud, node: Ec2Node, shape: Shape) -> None:
    arrange(aws, node, shape)
    node.run("up").ok()
    shape.write(node)


@pytest.mark.parametrize("name", releases.STAMPS)
def test_stamp(release: Release, aws: Cloud, node: Ec2Node, name: str) -> None:
    serve(aws, node, releases.STAMPS[name])
    release.keep_scene(name, aws, node)


def test_published_record(release: Release, aws: Cloud, node: Ec2Node) -> None:
    aws.add_zone("example.internal")
    serve(aws, node, releases.PUBLISHED)
    release.keep_scene("record-published", aws, node)


def attributes(aws: Cloud, node: Ec2Node) -> str:
    """All of volinit's extended attributes on the only volume."""
    node.reboot()
    script = 'mount "$1" /srv; getfattr -R -d -m ^trusted.volinit /srv; umount /srv'
    return node.sh(script, node.device(aws.volumes[0]))


@pytest.mark.parametrize(("state", "at", "count"), [("started", "fchown", 4), ("flushed", "renameat2", 2)])
def test_copy(release: Release, aws: Cloud, node: Ec2Node, state: str, at: str, count: int) -> None:
    arrange(aws, node, releases.COPY)
    releases.COPY.write(node)
    assert trace(node, "up", kill_at=count, counting=f"^volinit {at}").killed
    assert state in attributes(aws, node)
    release.keep_scene(f"copy-{state}", aws, node)


def test_chown(release: Release, aws: Cloud, node: Ec2Node) -> None:
    serve(aws, node, Shape(releases.CHOWN.config.replace("80:81", "70:71"), releases.CHOWN.files))
    node.sh('chown -R 70:71 /mnt/data /srv/logs /srv/certs; chmod 4750 "$1"', releases.PROGRAM)
    node.reboot()
    node.write("/etc/volinit.toml", releases.CHOWN.config)
    assert trace(node, "up", kill_at=1, counting="chmod").killed
    notes = attributes(aws, node)
    assert "trusted.volinit.owner" in notes and "trusted.volinit.mode" in notes
    release.keep_scene("chown", aws, node)


def take_two_sets(aws: Cloud, node: Ec2Node) -> None:
    """The newer has the pair's files. The older has another row, and so have the volumes."""
    serve(aws, node, releases.PAIR)
    write_row(node, "older")
    node.run("snapshot", "create", "--keep", "5").ok()
    # A set's name has its time in seconds.
    time.sleep(1)
    releases.PAIR.write(node)
    node.run("snapshot", "create", "--keep", "5").ok()
    write_row(node, "damaged")
    node.run("down").ok()


def test_sets(release: Release, aws: Cloud, node: Ec2Node) -> None:
    take_two_sets(aws, node)
    release.keep_scene("sets", aws, node)


@pytest.mark.parametrize(
    ("stage", "call"),
    [
        ("draft-made", ("CreateVolume", "", 1)),
        ("one-aside", ("DeleteTags", "role", 1)),
        ("one-named", ("CreateTags", "1:new:", 1)),
        ("all-named", ("CreateTags", "1:new:", 2)),
        ("one-marked", ("DeleteTags", "volinit:restore", 3)),
        ("finished", None),
    ],
)
def test_restore(
    release: Release, aws: Cloud, node: Ec2Node, stage: str, call: tuple[str, str, int] | None
) -> None:
    take_two_sets(aws, node)
    if call:
        kill_after(aws, node, releases.RESTORE, *call)
    else:
        node.run(*releases.RESTORE).ok()
    release.keep_scene(f"restore-{stage}", aws, node)


def test_sets_around_a_restore(release: Release, aws: Cloud, node: Ec2Node) -> None:
    """Two sets are of the replaced volumes, and the third is of their successors."""
    take_two_sets(aws, node)
    node.run(*releases.RESTORE).ok()
    node.run("up").ok()
    write_row(node, "since")
    time.sleep(1)
    node.run("snapshot", "create", "--keep", "5").ok()
    node.run("down").ok()
    release.keep_scene("sets-around-a-restore", aws, node)

"""Has the binary under test write a release's fixtures. pytest runs this file only when it is named."""

import os
import threading
from collections.abc import Callable

import pytest

from support import images, releases, wait_until
from support.aws import ALWAYS, Call, Cloud, Ec2Node
from support.kills import interrupt_format
from support.node import Node
from support.releases import LOCAL, MOVE, STATE, UNITS, VOLUME_ID, WIDE_TAGS, Release, pool
from support.usual import CONFIG, CREATE, DATA, DOWN, FILES, TAGS, UP

Launch = Callable[..., Ec2Node]


@pytest.fixture
def release() -> Release:
    release = Release(os.environ["VOLINIT_RELEASE"])
    release.directory.mkdir(exist_ok=True)
    return release


def kill_after(aws: Cloud, node: Node, command: tuple[str, ...], action: str, has: str = "") -> None:
    """Kills volinit once a call has taken effect: the first of this action with `has` in a parameter."""
    served, killed = threading.Event(), threading.Event()

    def hold(call: Call) -> None:
        if any(has in value for value in call.params.values()):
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


def test_record(release: Release, aws: Cloud, launch: Launch) -> None:
    node = releases.launch_the_instance(launch)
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

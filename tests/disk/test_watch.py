"""What befalls a volume after the hand-off. `tests/vm/test_dead_volumes.py` has real disks and systemd."""

import os
from collections.abc import Callable

import pytest

from support import wait_until
from support.aws import Cloud, Ec2Node, Volume
from support.aws.api import ApiError, Call
from support.aws.faults import Reply, failure
from support.freezing import frozen
from support.usual import DATA, FILES

MakeVolume = Callable[..., Volume]
METRICS = "/run/volinit.prom"
CONFIG = f'metrics-file = "{METRICS}"\n[volume.db]\ntag = "cluster=prod"\nmount = "{DATA}"\n'
STOP = "stop --no-block volinit-db.service"
FILE_SYSTEMS = ["ext4", "xfs", "btrfs"]


@pytest.fixture(autouse=True)
def configured(node: Ec2Node) -> None:
    node.write("/etc/volinit.toml", CONFIG)
    node.write("/run/bin/systemctl", '#!/bin/sh\necho "$*" >>/run/systemctl.log\n', 0o755)
    node.write("/run/systemctl.log", "")


def gauges(node: Ec2Node) -> dict[str, float]:
    text = node.read(METRICS).replace(f'volume="db",mount="{DATA}"', "").replace("{}", "").replace("{,", "{")
    pairs = [line.rsplit(" ", 1) for line in text.splitlines() if not line.startswith("#")]
    return {name.removeprefix("volinit_"): float(value) for name, value in pairs}


def faults(node: Ec2Node) -> list[str]:
    return [name.split('"')[1] for name in gauges(node) if name.startswith("volume_fault")]


def was_stopped(node: Ec2Node) -> bool:
    return STOP in node.read("/run/systemctl.log")


def assert_nothing_calls_it_well(node: Ec2Node, fact: str) -> None:
    node.run("up", "--", "touch", "/run/started").expect(7, fact)
    assert not node.path("/run/started").exists()
    node.run("up", "--dry-run").expect(7, fact)
    node.run("status").expect(1, fact)
    checked = node.run("check")
    assert checked.code != 0 and fact in checked.stdout


def test_a_look_asks_no_cloud_and_keeps_the_figures_of_the_boot(
    aws: Cloud, node: Ec2Node, make_volume: MakeVolume
) -> None:
    make_volume()
    node.run("up").ok()
    before = gauges(node)
    node.sh(f"fallocate -l 100M {DATA}/filler")
    aws.log.clear()

    assert node.run("watch").ok().stderr == ""
    assert aws.log == [] and node.read("/run/systemctl.log") == ""
    after, blocks = gauges(node), os.statvfs(node.path(DATA))
    assert after.pop("volume_used_bytes") - before.pop("volume_used_bytes") == 100 << 20
    assert (
        after.pop("volume_free_bytes") == blocks.f_bavail * blocks.f_frsize < before.pop("volume_free_bytes")
    )
    assert after == before


@pytest.mark.parametrize("fs", FILE_SYSTEMS)
def test_a_file_system_that_shuts_down(aws: Cloud, node: Ec2Node, make_volume: MakeVolume, fs: str) -> None:
    make_volume(fs=fs)
    node.run("up").ok()
    node.sh(f"echo precious >{DATA}/db; sync -f {DATA}; xfs_io -x -c shutdown {DATA}")
    aws.log.clear()

    node.run("watch").expect(7, "shut down")
    assert was_stopped(node) and aws.log == []
    assert (gauges(node)["volume_mounted"], faults(node)) == (0, ["shut-down"])
    assert_nothing_calls_it_well(node, "shut down")

    # The unit's stop, and then its start.
    node.run("down", "--keep-attached").ok()
    node.run("watch").ok()
    assert not node.mounted(DATA) and faults(node) == ["shut-down"]
    node.run("up", "--keep-trying").ok()
    assert node.sh(f"touch {DATA}/new; cat {DATA}/db") == "precious"
    assert (gauges(node)["volume_mounted"], faults(node)) == (1, [])


def test_the_units_start_replaces_a_dead_mount_that_its_stop_left(
    node: Ec2Node, make_volume: MakeVolume
) -> None:
    make_volume(files=FILES)
    node.run("up").ok()
    shell = node.spawn("sh", "-c", f"cd {DATA}; echo in >&2; exec sleep 99")
    shell.wait_for_log("in")
    node.sh(f"xfs_io -x -c shutdown {DATA}")
    node.run("down", "--keep-attached").expect(7, "busy")
    node.run("up", "--keep-trying").expect(7, "sleep")
    shell.kill()
    node.run("up", "--keep-trying").ok("shut down")
    assert node.sh(f"touch {DATA}/new; cat {DATA}/db") == "precious"


@pytest.mark.parametrize("fs", FILE_SYSTEMS)
def test_a_frozen_file_system_is_not_well_and_stops_nothing(
    node: Ec2Node, make_volume: MakeVolume, fs: str
) -> None:
    make_volume(fs=fs)
    node.run("up").ok()
    with frozen(node, DATA):
        node.run("watch").expect(7, "frozen")
        assert (gauges(node)["volume_mounted"], faults(node)) == (1, ["frozen"])
        assert_nothing_calls_it_well(node, "frozen")
        node.run("up", "--keep-trying").expect(7, "frozen")
        waiting = node.sh("find -L /proc/[0-9]*/fd -maxdepth 1 -samefile /run/volinit/pulse-*.lock || true")
        assert len(waiting.split()) == 1
    wait_until(lambda: node.run("watch").code == 0, "the thaw to show")
    assert (gauges(node)["volume_mounted"], faults(node)) == (1, [])
    assert not was_stopped(node)
    node.run("down").ok()


def test_a_snapshots_freeze_is_waited_out(aws: Cloud, node: Ec2Node, make_volume: MakeVolume) -> None:
    volume = make_volume(files=FILES)
    node.run("up").ok()
    call = aws.on("CreateSnapshot").hold()
    snapshot = node.start("volume", "snapshot", volume.id)
    aws.wait_for_calls("CreateSnapshot")
    watch = node.start("watch")
    children = f"/proc/{watch.pid}/task/{watch.pid}/children"
    wait_until(lambda: node.sh(f"cat {children}"), "the look to wait")
    call.remove()
    watch.wait().ok()
    snapshot.wait().ok()


@pytest.mark.parametrize(
    ("mishap", "reason"),
    [
        (f"mount -o remount,ro {DATA}", "read-only"),
        (f"umount --lazy {DATA}", "unmounted"),
        ("umount /srv/conf", "unmounted"),
    ],
)
def test_a_path_that_no_longer_serves(
    node: Ec2Node, make_volume: MakeVolume, mishap: str, reason: str
) -> None:
    make_volume()
    node.write("/etc/volinit.toml", CONFIG + 'bind = "conf:/srv/conf:ro"\n')
    node.run("up").ok()
    node.run("watch").ok()
    node.sh(mishap)
    node.run("status").expect(1)
    assert faults(node) == [reason] and not was_stopped(node)
    node.run("watch").expect(7)
    assert faults(node) == [reason] and was_stopped(node)


def test_a_disk_that_is_gone_while_another_node_has_the_volume(
    aws: Cloud, node: Ec2Node, launch: Callable[..., Ec2Node], make_volume: MakeVolume
) -> None:
    volume = make_volume(files=FILES)
    node.run("up").ok()
    # A loop device that is in use cannot be taken away, but it can lose its size as a vanishing disk does.
    node.sh(f"sync -f {DATA}; echo {node.device(volume)} >/run/device")
    moved = volume.image.with_suffix(".moved")
    node.sh('cp --sparse=always "$1" "$2"; truncate --size 0 "$1"', volume.image, moved)
    node.loops[volume.id].resize()
    moved.replace(volume.image)
    aws.detach(volume)
    holder = launch()
    aws.attach(volume, holder.instance)

    status = node.run("status").expect(1, "disk is gone", "volinit down")
    assert holder.instance.id in status.stdout and "terminate" not in status.stderr.lower()
    assert_nothing_calls_it_well(node, "disk is gone")
    node.run("watch").expect(7)
    assert faults(node) == ["disk-gone"] and was_stopped(node)
    node.run("down").ok()
    assert not node.mounted(DATA) and aws.changes() == []


@pytest.mark.parametrize(
    "edit", [CONFIG.replace(DATA, "/srv/elsewhere"), CONFIG.replace("db", "new"), "", "[vol"]
)
def test_an_edit_of_the_config_neither_stops_a_service_nor_ends_the_watch(
    node: Ec2Node, make_volume: MakeVolume, edit: str
) -> None:
    make_volume(files=FILES)
    node.run("up").ok()
    node.write("/etc/volinit.toml", edit)
    node.run("watch").ok()
    assert not was_stopped(node)
    node.sh(f"xfs_io -x -c shutdown {DATA}")
    node.run("watch").expect(7)
    assert was_stopped(node)


def test_a_down_is_no_fault_and_one_that_fails_leaves_the_volume_watched(
    aws: Cloud, node: Ec2Node, make_volume: MakeVolume
) -> None:
    make_volume(files=FILES)
    node.run("up").ok()

    def look_and_refuse(call: Call, _: object) -> Reply:
        assert not node.mounted(DATA)
        node.run("watch").ok()
        return failure(call, ApiError("InvalidParameterValue", "No."))

    aws.on("DetachVolume").do(look_and_refuse)
    node.run("down").expect(5, "InvalidParameterValue")
    assert not was_stopped(node)
    node.sh(f"xfs_io -x -c shutdown {DATA}")
    node.run("watch").expect(7)


def test_a_unit_that_is_not_active_is_left_alone(node: Ec2Node, make_volume: MakeVolume) -> None:
    make_volume(files=FILES)
    node.run("up").ok()
    node.write("/run/bin/systemctl", '#!/bin/sh\necho "$*" >>/run/systemctl.log; exit 3\n', 0o755)
    node.sh(f"xfs_io -x -c shutdown {DATA}")
    node.run("watch").expect(7)
    assert node.read("/run/systemctl.log") == "is-active volinit-db.service\n"


def test_a_full_or_read_only_volume_is_not_dead(node: Ec2Node, make_volume: MakeVolume) -> None:
    make_volume(files=FILES)
    node.run("up").ok()
    node.sh(f"! fallocate -l 2G {DATA}/filler; chattr +i {DATA}")
    node.run("watch").ok()
    node.run("down", "--keep-attached").ok()
    node.write("/etc/volinit.toml", CONFIG + "read-only = true\n")
    node.run("up").ok()
    node.run("watch").ok()
    assert faults(node) == [] and not was_stopped(node)


def test_a_read_only_subvolume_is_not_dead(node: Ec2Node, make_volume: MakeVolume) -> None:
    make_volume(fs="btrfs")
    node.run("up").ok()
    node.sh(f"btrfs subvolume snapshot -r {DATA} {DATA}/monday")
    node.write("/etc/volinit.toml", CONFIG + 'bind = "monday:/srv/monday"\n')
    node.run("up").ok()
    node.run("watch").ok()

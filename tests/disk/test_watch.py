"""What befalls a volume after the hand-off. `tests/vm/test_dead_volumes.py` has real disks and systemd."""

import os
from collections.abc import Callable

import pytest

from support import wait_until
from support.aws import Cloud, Ec2Node, Volume
from support.aws.api import ApiError, Call
from support.aws.wire import failure
from support.dying import kill_file_system
from support.freezing import frozen
from support.server import Reply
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


def take_away(aws: Cloud, node: Ec2Node, volume: Volume) -> None:
    """A loop device that is in use cannot go, but it can lose its size as a vanishing disk does."""
    moved = volume.image.with_suffix(".moved")
    node.sh('sync -f "$(findmnt -nfo TARGET "$1")"', node.device(volume))
    node.sh('cp --sparse=always "$1" "$2"; truncate --size 0 "$1"', volume.image, moved)
    node.loops[volume.id].resize()
    moved.replace(volume.image)
    aws.detach(volume)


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


@pytest.mark.parametrize(
    ("fs", "fact"), [("ext4", "shut down"), ("xfs", "shut down"), ("btrfs", "read-only")]
)
def test_a_file_system_that_dies(
    aws: Cloud, node: Ec2Node, make_volume: MakeVolume, fs: str, fact: str
) -> None:
    volume, reason = make_volume(fs=fs), fact.replace(" ", "-")
    node.run("up").ok()
    node.write(f"{DATA}/db", "precious")
    kill_file_system(node, DATA, node.loops[volume.id])
    aws.log.clear()

    node.run("watch").expect(7, fact)
    assert was_stopped(node) and aws.log == []
    assert (gauges(node)["volume_mounted"], faults(node)) == (0, [reason])
    assert_nothing_calls_it_well(node, fact)
    node.run("snapshot", "create").expect(7, fact)
    assert not aws.snapshots

    # The unit's stop, and then its start.
    node.run("down", "--keep-attached").ok()
    node.run("watch").ok()
    assert not node.mounted(DATA) and faults(node) == [reason]
    node.run("up", "--keep-trying").ok()
    assert node.sh(f"touch {DATA}/new; cat {DATA}/db") == "precious"
    assert (gauges(node)["volume_mounted"], faults(node)) == (1, [])


@pytest.mark.parametrize("fault", ["fork,clone:error=ENOMEM", "prctl:error=EPERM"])
def test_a_death_shows_though_no_child_can_ask(node: Ec2Node, make_volume: MakeVolume, fault: str) -> None:
    volume = make_volume(fs="xfs")
    node.run("up").ok()
    watch = ("strace", "-f", "-o/dev/null", f"-einject={fault}", "volinit", "watch")
    node.spawn(*watch).wait().ok("cannot try a write")
    assert not was_stopped(node)
    kill_file_system(node, DATA, node.loops[volume.id])
    node.spawn(*watch).wait().expect(7, "cannot try a write", "shut down")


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
        node.run("down").expect(7, "frozen")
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
        (f"umount {DATA}; mount --bind /usr {DATA}", "unmounted"),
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
    take_away(aws, node, volume)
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


@pytest.mark.parametrize("state", ["activating", "inactive"])
def test_a_unit_that_is_starting_or_not_installed_is_left_alone(
    node: Ec2Node, make_volume: MakeVolume, state: str
) -> None:
    make_volume(files=FILES)
    node.run("up").ok()
    node.write(
        "/run/bin/systemctl", f'#!/bin/sh\necho "$*" >>/run/systemctl.log; echo ActiveState={state}\n', 0o755
    )
    node.sh(f"xfs_io -x -c shutdown {DATA}")
    node.run("watch").expect(7)
    assert node.read("/run/systemctl.log") and not was_stopped(node)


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


@pytest.mark.parametrize("ending", ["umount /mnt/drill", "volinit --config /run/drill.toml down"])
def test_another_configs_table_of_the_same_name(node: Ec2Node, make_volume: MakeVolume, ending: str) -> None:
    make_volume(files=FILES)
    make_volume(tags={"cluster": "drill"})
    node.write("/run/drill.toml", CONFIG.replace("prod", "drill").replace(DATA, "/mnt/drill"))
    node.sh(f"volinit up; volinit --config /run/drill.toml up; {ending}")
    node.run("watch")
    assert not was_stopped(node) and (gauges(node)["volume_mounted"], faults(node)) == (1, [])
    node.sh(f"xfs_io -x -c shutdown {DATA}")
    node.run("watch").expect(7)
    assert was_stopped(node)


def test_a_renamed_table_has_its_new_unit_stopped_and_one_set_of_gauges(
    node: Ec2Node, make_volume: MakeVolume
) -> None:
    make_volume(files=FILES)
    node.write("/etc/volinit.toml", CONFIG.replace("db", "old"))
    node.run("up").ok()
    node.write("/etc/volinit.toml", CONFIG)
    node.sh(f"xfs_io -x -c shutdown {DATA}")
    node.run("watch").expect(7)
    assert was_stopped(node) and faults(node) == ["shut-down"]
    node.run("up", "--keep-trying").ok()
    assert faults(node) == [] and "old" not in node.read(METRICS)


def test_down_clears_a_dead_mount_that_the_config_no_longer_has(
    aws: Cloud, node: Ec2Node, make_volume: MakeVolume
) -> None:
    volume = make_volume(files=FILES)
    node.run("up").ok()
    node.write("/etc/volinit.toml", CONFIG.replace(DATA, "/srv/elsewhere"))
    take_away(aws, node, volume)
    node.run("down", "--keep-attached").ok()
    assert not node.mounted(DATA)


@pytest.mark.parametrize("fate", ["moved", "deleted"])
def test_the_old_node_leaves_its_target_group(
    aws: Cloud, node: Ec2Node, launch: Callable[..., Ec2Node], make_volume: MakeVolume, fate: str
) -> None:
    group, volume = aws.add_target_group("db"), make_volume(files=FILES)
    node.write("/etc/volinit.toml", CONFIG + 'target-group = "db"\n')
    node.run("up").ok()
    assert group.targets
    take_away(aws, node, volume)
    if fate == "moved":
        aws.attach(volume, launch().instance)
    else:
        aws.remove_volume(volume)
    node.sh("volinit down --keep-attached; volinit down")
    assert aws.changes()[-1] == "DeregisterTargets" and "DetachVolume" not in aws.changes()


def test_a_dead_volume_of_kops(aws: Cloud, launch: Callable[..., Ec2Node]) -> None:
    tags = {"KubernetesCluster": "c", "k8s.io/role/master": "1"}
    node = launch(tags, root_tags=tags)
    main, _ = (aws.add_volume(tags | {f"k8s.io/etcd/{name}": "a/a"}) for name in ("main", "events"))
    node.write("/etc/volinit.toml", "[volume.k]\nkops = true\n")
    paths = [one["mount"] for one in node.run("up", "--json").ok().json]
    take_away(aws, node, main)
    node.run("status").expect(1, "disk is gone")
    node.run("down", "--keep-attached").ok()
    assert not any(node.mounted(path) for path in paths)
    node.run("up", "--keep-trying").ok()
    assert all(node.mounted(path) for path in paths)

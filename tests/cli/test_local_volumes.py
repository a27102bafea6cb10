"""The `volume` commands with the `local` provider."""

from typing import Any

from support import GIB, pair, wait_until
from support.node import Node
from support.usual import DATA, DOWN, UP

LOCAL = ("--provider", "local")
NEW = ("create", "--tag", "cluster=prod", "--size", "1G")


def volume(machine: Node, *args: str) -> Any:
    return machine.run("volume", *args, *LOCAL, "--json").ok().json


def test_create_attach_detach_and_delete_each_twice(machine: Node) -> None:
    id = volume(machine, *NEW)["id"]
    assert volume(machine, *NEW)["id"] == id
    for _ in range(2):
        assert [volume(machine, "attach", id)["device"]] == [str(loop) for loop in machine.own_loops()]
    machine.run("volume", "delete", id, *LOCAL).expect(4, "attached")
    for _ in range(2):
        assert volume(machine, "detach", id)["attached_to"] == []
    wait_until(lambda: not machine.own_loops(), "the loop device to go")
    assert [volume(machine, "delete", id)["deleted"] for _ in range(2)] == [True, False]
    assert volume(machine, "list") == []
    assert volume(machine, *NEW)["id"] != id


def test_a_mounted_volume_grows_and_is_restored_from_its_snapshot(machine: Node) -> None:
    id = volume(machine, *NEW)["id"]
    machine.run(*UP, *LOCAL, "--fs", "xfs").ok()
    machine.write(f"{DATA}/db", "precious")
    assert volume(machine, "resize", id, "--size", "2G")["fs_grown"]
    assert int(machine.sh('df -B1 --output=size "$1" | tail -1', DATA)) > 1.5 * GIB
    assert volume(machine, "snapshot", id)["frozen"]
    machine.run("volume", "detach", id, *LOCAL).expect(4, DATA)
    machine.run(*DOWN, *LOCAL).ok()
    volume(machine, "delete", id)

    assert volume(machine, "create", "--tag", "cluster=prod", "--from-snapshot", "latest")["size_gib"] == 2
    machine.run(*UP, *LOCAL).ok()
    assert machine.read(f"{DATA}/db") == "precious"


def test_creates_at_once_make_one_volume(machine: Node) -> None:
    runs = [machine.start("volume", *NEW, *LOCAL) for _ in range(4)]
    assert {run.wait().ok().stdout.strip() for run in runs} == {
        each["id"] for each in volume(machine, "list")
    }
    assert len(volume(machine, "list")) == 1


def test_there_is_one_zone_and_no_group(machine: Node) -> None:
    id = volume(machine, *NEW)["id"]
    assert volume(machine, "move", id)["id"] == id
    machine.run("volume", "move", id, "--zone", "far", *LOCAL).expect(2, "no zone far")
    machine.run("group", "show", *LOCAL).expect(2, "only AWS")


def test_separate_snapshots_of_what_cannot_be_frozen_are_no_set(machine: Node) -> None:
    config = pair.CONFIG.replace("mount =", 'create = true\nsize = "1G"\nmount =')
    machine.write("/etc/volinit.toml", f'provider = "local"\n{config}')
    machine.run("up").ok()
    container = machine.spawn("unshare", "--mount", "sh", "-c", "echo inside >&2; exec sleep 600")
    container.wait_for_log("inside")
    machine.sh("umount /mnt/wal")
    machine.run("snapshot", "create").expect(6, "different moments")
    assert machine.run("snapshot", "list", "--json").ok().json == []

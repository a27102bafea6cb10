"""Snapshot sets on Google, which takes each disk by itself. They are judged by the files that come back."""

import itertools
import math

import pytest

from support import wait_until
from support.clouds import ApiError, Proceed
from support.gce import ZONE_A, ZONE_B, Call, Cloud, GceNode, Snapshot, Volume, snapshots
from support.kills import kill_at_call
from support.node import Node
from support.pair import CONFIG, ROLES, back_up, members, rows, selectable, write_row
from support.server import Reply
from support.usual import DATA, FILES, TAGS, UP

LATEST = ("restore", "--from-snapshot", "latest")
TAKE = "snapshots.insert"
SHARDS = 6


def frozen(node: Node) -> list[bool]:
    """Freezing fails on a file system that is frozen already."""
    script = "fsfreeze -f /mnt/$1 2>/dev/null && fsfreeze -u /mnt/$1 || echo frozen"
    return [node.sh(script, role) == "frozen" for role in ROLES]


def write_later(node: Node) -> None:
    """Returns once both file systems are thawed, and the row is on their disks."""
    node.sh("echo later | tee /mnt/data/row /mnt/wal/row; sync -f /mnt/data /mnt/wal")


def restored_rows(node: Node) -> list[str]:
    write_row(node, "damaged")
    for command in (("down",), LATEST, ("up",)):
        node.run(*command).ok()
    return rows(node)


def next_to_begin(gce: Cloud) -> Snapshot:
    return wait_until(
        lambda: next((each for each in gce.snapshots if each.status == "CREATING"), None), "a snapshot"
    )


def test_one_disk_comes_back_on_a_new_node_by_itself(gce: Cloud, node: GceNode) -> None:
    volume = gce.add_volume(TAGS, size=4, type="hyperdisk-balanced")
    node.run(*UP).ok()
    for row in ("older", "saved"):
        node.write(f"{DATA}/row", row)
        assert node.run("snapshot", "create", "--tag", "cluster=prod", "--json").ok().json["frozen"]
    node.shut_down()
    gce.terminate(node.instance)
    gce.remove_volume(volume)
    new = gce.launch(zone=ZONE_B)
    new.run(*UP, "--create", "--from-snapshot", "latest").ok()
    assert (new.read(f"{DATA}/row"), gce.volumes[0].size) == ("saved", 4)


@pytest.mark.usefixtures("pair")
class TestAPair:
    def test_both_stay_frozen_until_the_last_is_uploading_and_no_longer(
        self, gce: Cloud, node: GceNode
    ) -> None:
        gce.delays.capture = gce.delays.snapshot = math.inf
        write_row(node, "saved")
        run = node.start("snapshot", "create", "--json")
        for _ in ROLES:
            snapshot = next_to_begin(gce)
            gce.wait_for_calls("snapshots.get", len(gce.calls("snapshots.get")) + 3)
            assert frozen(node) == [True, True]
            snapshots.capture(gce, snapshot)
        write_later(node)
        assert run.running
        for snapshot in gce.snapshots:
            snapshots.finish(gce, snapshot)
        assert run.wait().ok().json["frozen"]
        assert restored_rows(node) == ["saved", "saved"]

    def test_a_set_whose_freeze_ran_out_between_its_members_is_never_restored(
        self, gce: Cloud, node: GceNode
    ) -> None:
        back_up(node, "saved")
        write_row(node, "torn")
        gate = gce.on(TAKE, skip=1).hold()
        run = node.start("snapshot", "create", "--freeze-timeout", "1s")
        wait_until(lambda: gate.hits, "the second member")
        write_later(node)
        gate.remove()
        run.wait().expect(5, "--freeze-timeout")
        assert restored_rows(node) == ["saved", "saved"]

    def test_a_lost_reply_leaves_no_member_of_a_later_moment(self, gce: Cloud, node: GceNode) -> None:
        """While its operation is PENDING a snapshot is in no list, so it cannot be looked for."""

        def lose_a_slow_one(_: Call, proceed: Proceed) -> Reply:
            with gce.lock:
                usual, gce.delays.pending = gce.delays.pending, math.inf
                proceed()
                gce.delays.pending = usual
            return Reply(raw=[])

        gce.on(TAKE).do(lose_a_slow_one)
        back_up(node, "saved")
        write_later(node)
        [late] = gce.uploads
        snapshots.begin(gce, late)
        wait_until(lambda: late.status == "READY", "the lost one")
        assert restored_rows(node) == ["saved", "saved"]

    def test_labels_that_must_wait_for_the_upload(self, gce: Cloud, node: GceNode) -> None:
        gce.labels_only_ready_snapshots, gce.delays.snapshot = True, math.inf
        write_row(node, "saved")
        run = node.start("snapshot", "create")
        wait_until(lambda: any(call.error for call in gce.calls("snapshots.setLabels")), "a refused seal")
        assert frozen(node) == [False, False]
        for snapshot in gce.snapshots:
            snapshots.finish(gce, snapshot)
        run.wait().ok()
        assert restored_rows(node) == ["saved", "saved"]

    @pytest.mark.parametrize("code", ["RESOURCE_OPERATION_RATE_EXCEEDED", "QUOTA_EXCEEDED"])
    def test_a_member_that_is_refused_later_costs_no_earlier_set(
        self, gce: Cloud, node: GceNode, pair: list[Volume], code: str
    ) -> None:
        first = back_up(node, "saved", "--keep", "1")
        if code == "QUOTA_EXCEEDED":
            gce.quota_snapshots = 3
        else:
            pair[1].snapshot_times = [gce.now()] * 6
        write_row(node, "half")
        node.run("snapshot", "create", "--keep", "1", "--timeout", "1h").expect(5, code)
        assert (frozen(node), len(members(gce, first)), gce.late_failures()) == ([False, False], 2, [code])
        assert restored_rows(node) == ["saved", "saved"]

    def test_a_failed_upload_costs_no_earlier_set(self, gce: Cloud, node: GceNode) -> None:
        back_up(node, "saved", "--keep", "1")
        gce.delays.snapshot = math.inf
        write_row(node, "half")
        run = node.start("snapshot", "create", "--keep", "1")
        run.wait_for_log("took set-")
        snapshots.finish(gce, gce.snapshots[2])
        snapshots.finish(gce, gce.snapshots[3], ApiError("INTERNAL_ERROR", "Internal error."))
        run.wait().expect(5, "failed")
        assert restored_rows(node) == ["saved", "saved"]

    def test_a_restore_keeps_the_old_disks_and_their_settings(
        self, gce: Cloud, node: GceNode, pair: list[Volume]
    ) -> None:
        pair[0].type = "pd-ssd"
        back_up(node, "saved")
        assert restored_rows(node) == ["saved", "saved"]
        assert [(each.type, each.tags["team"]) for each in selectable(gce)] == [
            ("pd-ssd", "blue"),
            ("pd-balanced", "blue"),
        ]
        assert [each.tags["volinit_aside_role"] for each in gce.volumes[:2]] == list(ROLES)

    def test_disks_in_a_dead_zone_are_not_replaced_unseen(self, gce: Cloud, node: GceNode) -> None:
        back_up(node, "saved")
        gce.unreachable = {ZONE_A}
        new = gce.launch(zone=ZONE_B)
        new.write("/etc/volinit.toml", CONFIG)
        earlier = gce.changes()
        new.run(*LATEST, "--abandon", "--timeout", "3s").expect(5, ZONE_A)
        assert gce.changes() == earlier


def test_a_set_of_32_fits_the_labels(gce: Cloud, laptop: Node) -> None:
    gce.delays.pending = gce.delays.capture = gce.delays.snapshot = gce.delays.create = gce.delays.labels = 0
    old = [gce.add_volume({"app": "db", "role": f"r{number}"}) for number in range(32)]
    for volume in old:
        with volume.image.open("r+b") as file:
            file.write(volume.tags["role"].encode())
    digests = {volume.tags["role"]: volume.digest() for volume in old}
    tables = (
        f'[volume.{role}]\ntag = ["app=db", "role={role}"]\nmount = "/mnt/{role}"\n' for role in digests
    )
    laptop.write("/etc/volinit.toml", "".join(tables))
    laptop.run("snapshot", "create").ok()
    for volume in old:
        gce.remove_volume(volume)
    laptop.run(*LATEST, "--zone", ZONE_A).ok()
    assert {volume.tags["role"]: volume.digest() for volume in gce.volumes} == digests


def test_a_regional_disk_is_not_replaced_by_a_zonal_one(gce: Cloud, node: GceNode) -> None:
    volume = gce.add_volume(TAGS, files=FILES, replica_zones=(ZONE_A, ZONE_B))
    node.run("snapshot", "create", "--tag", "cluster=prod").ok()
    node.run(*LATEST, "--tag", "cluster=prod").expect(6, volume.id, "replica")
    node.run("volume", "move", volume.id, "--zone", gce.zones[2]).expect(6, volume.id, "replica")
    assert (gce.volumes, volume.tags) == ([volume], TAGS)


def test_a_moved_pair_has_its_last_writes(
    gce: Cloud, node: GceNode, laptop: Node, pair: list[Volume]
) -> None:
    write_row(node, "last")
    node.run("down").ok()
    gce.on("create", skip=1).fail_later("QUOTA_EXCEEDED")
    laptop.run("volume", "move", "--zone", ZONE_B).expect(5, "QUOTA_EXCEEDED")
    assert selectable(gce) == pair
    laptop.run("volume", "move", "--zone", ZONE_B).ok()
    new = gce.launch(zone=ZONE_B)
    new.write("/etc/volinit.toml", CONFIG)
    new.run("up").ok()
    assert rows(new) == ["last", "last"]


@pytest.mark.full
@pytest.mark.usefixtures("pair")
@pytest.mark.parametrize("start", range(SHARDS))
class TestKilledAndRunAgain:
    """Between them the cases kill the command at each of its calls."""

    @pytest.fixture(autouse=True)
    def hurry(self, gce: Cloud) -> None:
        gce.snapshots_an_hour = math.inf
        gce.delays.labels = gce.delays.create = gce.delays.pending = 0

    def test_a_backup(self, gce: Cloud, node: GceNode, start: int) -> None:
        back_up(node, "saved")
        write_row(node, "newer")
        for number in itertools.count(start, SHARDS):
            if not kill_at_call(gce, node, number, "snapshot", "create"):
                break
            write_later(node)
            wait_until(lambda: all(each.status == "DONE" for each in gce.operations), "the snapshots to end")
            assert restored_rows(node) in (["saved"] * 2, ["newer"] * 2)
            write_row(node, "newer")
        assert restored_rows(node) == ["newer", "newer"]

    def test_a_restore(self, gce: Cloud, node: GceNode, laptop: Node, start: int) -> None:
        back_up(node, "saved")
        for number in itertools.count(start, SHARDS):
            write_row(node, "damaged")
            node.run("down").ok()
            old = selectable(gce)
            if not kill_at_call(gce, laptop, number, *LATEST):
                break
            assert len({volume in old for volume in selectable(gce)}) <= 1
            laptop.run(*LATEST).ok()
            node.run("up").ok()
            assert (rows(node), len(selectable(gce))) == (["saved", "saved"], 2)
        assert number > SHARDS

    def test_a_move(self, gce: Cloud, node: GceNode, laptop: Node, start: int) -> None:
        nodes = {ZONE_A: node, ZONE_B: gce.launch(zone=ZONE_B)}
        nodes[ZONE_B].write("/etc/volinit.toml", CONFIG)
        for number, zone in zip(itertools.count(start, SHARDS), itertools.cycle([ZONE_B, ZONE_A])):
            write_row(node, str(number))
            node.run("down").ok()
            if not kill_at_call(gce, laptop, number, "volume", "move", "--zone", zone):
                break
            laptop.run("volume", "move", "--zone", zone).ok()
            node = nodes[zone]
            node.run("up").ok()
            assert (rows(node), len(selectable(gce))) == ([str(number)] * 2, 2)
        assert number > SHARDS


def test_labels_that_leave_a_set_no_room_are_refused_before_the_snapshot(gce: Cloud, laptop: Node) -> None:
    volume = gce.add_volume(TAGS | {f"key{number}": "" for number in range(55)})
    laptop.run("snapshot", "create", "--id", volume.id).expect(2, "more than 55")
    assert gce.snapshots == []
    del volume.tags["key0"]
    laptop.run("snapshot", "create", "--id", volume.id).ok()

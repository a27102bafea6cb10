"""New disks from snapshots on a bad day: a zone is dead, a disk is lost, or a name passes on."""

import pytest

from support import wait_until
from support.gce import REGION, ZONE_A, ZONE_B, Call, Cloud, GceNode, Volume
from support.gce.cloud import FAR_ZONE
from support.node import Node
from support.usual import BRIEFLY, CONFIG, DATA, DOWN, FILES, TAGS, UP

SELECTOR = ("--tag", "app=db", "--mount", "/mnt/data")
BY_LABEL = ("--tag", "cluster=prod")
LATEST = ("--from-snapshot", "latest")


def test_a_person_can_restore_past_a_dead_zone(gce: Cloud) -> None:
    old = gce.add_volume({"app": "db"}, zone=ZONE_A, files={"row": "saved"})
    gce.add_snapshot(old, old.tags)
    gce.unreachable = {ZONE_A}
    node = gce.launch(zone=ZONE_B)
    restore = ("restore", *SELECTOR, "--from-snapshot", "latest")
    node.run(*restore, *BRIEFLY).expect(5, ZONE_A, "--region")
    assert gce.changes() == []

    node.run(*restore, "--region", ZONE_B).ok()
    node.run("up", *SELECTOR).expect(0, ZONE_A)
    assert node.read("/mnt/data/row") == "saved"

    gce.unreachable = set()
    node.run("up", *SELECTOR).ok()
    gce.launch(zone=ZONE_A).run("up", *SELECTOR).expect(8, old.id)


def test_a_disk_from_the_next_snapshot_of_that_name_gets_no_labels(gce: Cloud) -> None:
    gce.takes_numbers_in_links = False
    snapshot = gce.add_snapshot(gce.add_volume(), name="nightly")

    def replace(_: Call) -> None:
        gce.remove_snapshot(snapshot)
        gce.add_snapshot(gce.add_volume(), name="nightly")

    gce.on("create", skip=1).before(replace)
    create = ("volume", "create", "--tag", "app=db", "--from-snapshot", "nightly")
    gce.launch().run(*create).expect(5, "other data")
    assert [volume.tags for volume in gce.volumes] == [{}, {}, {}]


class TestSuchADiskWhoseMakerWasKilled:
    @pytest.fixture
    def wrong(self, gce: Cloud, node: GceNode) -> Volume:
        gce.takes_numbers_in_links, gce.delays.create = False, 0.5
        snapshot = gce.add_snapshot(gce.add_volume(files=FILES), name="nightly")

        def replace(_: Call) -> None:
            gce.remove_snapshot(snapshot)
            gce.add_snapshot(gce.add_volume(files={"db": "someone else's"}), name="nightly")

        gce.on("create", skip=1).before(replace)
        gce.on("create", skip=1).hang(applied=True)
        self.up = (*UP, "--create", "--from-snapshot", snapshot.id)
        maker = node.start(*self.up)
        wait_until(lambda: gce.operations, "the create")
        maker.kill_group()
        return gce.volumes[-1]

    @pytest.fixture
    def ready(self, gce: Cloud, wrong: Volume) -> Volume:
        wait_until(lambda: wrong.status == "READY", "the disk")
        gce.log.clear()
        return wrong

    def test_it_is_not_attached(self, gce: Cloud, node: GceNode, wrong: Volume) -> None:
        node.run(*self.up).expect(4, "other data")
        assert gce.calls("attach") == []

    def test_attached_by_hand_it_can_only_go_down(self, gce: Cloud, node: GceNode, ready: Volume) -> None:
        gce.attach(ready, node.instance)
        node.run(*UP).expect(4, "other data")
        node.run(*UP, "--dry-run").expect(4, "other data")
        checked = node.run("check", *UP[1:])
        assert checked.code == 1 and "other data" in checked.stdout
        assert not node.mounted(DATA)
        node.run("down", "--id", ready.id).ok()
        assert ready.holders == []

    def test_its_data_goes_into_no_backup_or_copy(self, gce: Cloud, node: GceNode, ready: Volume) -> None:
        node.run("snapshot", "create", "--tag", "cluster=prod").expect(4, "other data")
        node.run("volume", "snapshot", ready.id).expect(4, "other data")
        node.run("volume", "move", ready.id, "--zone", gce.zones[1]).expect(4, "other data")
        node.run("volume", "create", "--tag", "a=b", "--from-volume", ready.id).expect(2, "other data")
        assert gce.kinds_of_changes() == []


class TestTwoRegionsWithTheSameLabels:
    def launch(self, gce: Cloud, zone: str) -> GceNode:
        node = gce.launch(zone=zone)
        node.write("/etc/volinit.toml", f'region = "{zone[:-2]}"\n{CONFIG}')
        return node

    def serve(self, gce: Cloud, zone: str) -> GceNode:
        gce.add_volume(TAGS, zone=zone, files={"db": zone})
        node = self.launch(gce, zone)
        node.run("up").ok()
        node.run("snapshot", "create", "--keep", "1").ok()
        return node

    @pytest.mark.full
    @pytest.mark.parametrize("loss", ["damaged", "deleted"])
    def test_each_gets_its_own_latest(self, gce: Cloud, loss: str) -> None:
        node = self.serve(gce, ZONE_A)
        self.serve(gce, FAR_ZONE)
        node.run("down").ok()
        if loss == "deleted":
            gce.remove_volume(gce.volumes[0])
            node.run(*UP, "--region", REGION, "--create", *LATEST).ok()
        else:
            node.run("restore", *LATEST).ok()
            node.run("up").ok()
        assert node.read(f"{DATA}/db") == ZONE_A

    def test_data_crosses_only_by_name_and_costs_the_other_no_set(self, gce: Cloud) -> None:
        first, second = self.serve(gce, ZONE_A), self.launch(gce, FAR_ZONE)
        original = gce.snapshots[0]
        name = first.run("snapshot", "list", "--json").ok().json[0]["set"]
        second.run("restore", *LATEST).expect(8, name, "another region")
        second.run("restore", "--from-snapshot", name).ok()
        second.run("up").ok()
        newer = second.run("snapshot", "create", "--keep", "1").ok().stdout.strip()
        assert original in gce.snapshots
        first.run("restore", *LATEST, "--dry-run").expect(8, newer)


class TestADiskThatWasSelectedByItsNameIsLost:
    BY_NAME = ("--id", "data")

    @pytest.fixture
    def name(self, gce: Cloud, node: GceNode) -> str:
        """That of its set."""
        volume = gce.add_volume(name="data", files=FILES)
        name = node.run("snapshot", "create", *self.BY_NAME).ok().stdout.strip()
        gce.remove_volume(volume)
        return name

    def test_its_sets_are_still_found(self, node: GceNode, name: str) -> None:
        assert name in node.run("snapshot", "list", *self.BY_NAME).ok().stdout
        node.run("restore", *self.BY_NAME, *LATEST, "--dry-run").expect(0, name)

    def test_a_blank_namesake_does_not_take_its_place(self, gce: Cloud, node: GceNode, name: str) -> None:
        blank = gce.add_volume(name="data")
        node.run("up", *self.BY_NAME, "--mount", DATA).expect(6, name)
        assert blank.is_zeros()

    def test_another_zones_namesake_has_none_of_them(self, gce: Cloud, laptop: Node, name: str) -> None:
        gce.add_volume(name="data", zone=ZONE_B)
        other = gce.launch(zone=ZONE_B)
        other.run("up", *self.BY_NAME, "--mount", DATA).ok()
        other.run("restore", *self.BY_NAME, *LATEST, "--dry-run").expect(3)
        other.run("snapshot", "create", *self.BY_NAME).ok()
        other.run("down", *self.BY_NAME, "--mount", DATA).ok()
        gce.remove_volume(gce.volumes[0])
        restore = ("restore", *self.BY_NAME, *LATEST, "--zone", ZONE_A)
        laptop.run(*restore).expect(2, ZONE_A, ZONE_B)
        laptop.run(*restore, "--region", ZONE_A).expect(0, name)


def test_a_lost_disk_comes_back_under_its_own_key(gce: Cloud, node: GceNode) -> None:
    key = "projects/p/locations/l/keyRings/r/cryptoKeys/k"
    version = {"kmsKeyName": f"{key}/cryptoKeyVersions/1"}
    volume = gce.add_volume(TAGS, files=FILES, extra={"diskEncryptionKey": version})
    node.run("snapshot", "create", *BY_LABEL).ok()
    gce.snapshots[0].extra["snapshotEncryptionKey"] = version
    gce.remove_volume(volume)
    node.run("restore", *BY_LABEL, *LATEST).ok()
    assert gce.volumes[0].extra.get("diskEncryptionKey") == {"kmsKeyName": key}


class TestADeadZone:
    def test_does_not_fail_the_backups_of_a_disk_that_was_restored_past_it(self, gce: Cloud) -> None:
        gce.add_volume(TAGS, files=FILES)
        node = gce.launch(zone=ZONE_B)
        node.run("snapshot", "create", *BY_LABEL).ok()
        gce.unreachable = {ZONE_A}
        node.run("restore", *BY_LABEL, *LATEST, "--region", ZONE_B).ok()
        node.run(*UP).ok()
        back_up = ("snapshot", "create", *BY_LABEL, "--keep", "1")
        node.run(*back_up).ok()
        node.run(*back_up).expect(0, "no set is deleted")
        assert len(gce.snapshots) == 3

    def test_whose_instance_holds_a_regional_member_does_not_stop_a_pool(self, gce: Cloud) -> None:
        restored = {"sourceSnapshotId": "55"}
        gce.add_volume(TAGS, replica_zones=(ZONE_A, ZONE_B), extra=restored, attached_to=gce.add_instance())
        free, node = gce.add_volume(TAGS, files=FILES, zone=ZONE_B), gce.launch(zone=ZONE_B)
        gce.unreachable = {ZONE_A}
        node.run(*UP, "--pool", *BRIEFLY).ok(free.id)

    def test_whose_node_returns_does_not_start_it_beside_the_heir(self, gce: Cloud, node: GceNode) -> None:
        old, heir = gce.add_volume(TAGS, files=FILES), gce.launch(zone=ZONE_B)
        node.run(*UP).ok()
        node.run("snapshot", "create", *BY_LABEL).ok()
        gce.unreachable = {ZONE_A}
        new = heir.run("restore", *BY_LABEL, *LATEST, "--region", ZONE_B).ok().stdout.strip()
        heir.run(*UP).ok()
        gce.unreachable = set()
        node.reboot()
        node.run(*UP).expect(8, new)
        heir.reboot()
        heir.run(*UP).ok(new)
        node.run(*DOWN).ok()
        assert old.holders == []

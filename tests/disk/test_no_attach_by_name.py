"""`--no-attach` on the clouds that also have an API: the ID is what the disk shows, and nothing is asked."""

import json
from dataclasses import dataclass
from typing import Any

import pytest

from support import MIB
from support.clouds import AnyCloud, LoopNode, Volume
from support.gce import Cloud
from support.usual import BRIEFLY, DATA, FILES

CONFIG = "/etc/volinit.toml"
WAL = "/mnt/wal"
LABELLED = f'[volume.data]\ntag = ["role=data"]\nmount = "{DATA}"\n'
LOG = f'[volume.wal]\ntag = ["role=wal"]\nmount = "{WAL}"\n'
# What 5bc114a wrote.
RECORD_KEYS = (
    "version instance machine selector part all_parts volume volume_name zone size_gib tags attached_as "
    "fs_uuid private_ip kops_cluster mount_points"
)
STAMP = json.dumps({"version": 1, "mounts": [{"at": DATA, "shows": ""}]})


@dataclass
class Scene:
    cloud: AnyCloud
    node: LoopNode
    volume: Volume
    name: str

    @property
    def table(self) -> str:
        return f'[volume.data]\nid = "{self.name}"\nattach = false\nmount = "{DATA}"\n'

    def plug(self, volume: Volume) -> None:
        device: Any = [self.name] if self.cloud.name == "gce" else []
        self.cloud.attach(volume, self.node.instance, *device)

    def serve(self, config: str) -> None:
        self.node.write(CONFIG, config)
        self.node.run("up").ok()
        self.node.write(f"{DATA}/db", "precious")

    def expect_data(self) -> None:
        assert self.node.has_mounted(self.volume, DATA) and self.node.read(f"{DATA}/db") == "precious"

    def store_as_released(self) -> None:
        [file] = self.node.path("/var/lib/volinit/records").iterdir()
        record = json.loads(file.read_text())
        file.write_text(json.dumps({key: record[key] for key in RECORD_KEYS.split()}))
        self.node.sh('setfattr -n trusted.volinit -v "$1" "$2"', "0x" + STAMP.encode().hex(), DATA)


@pytest.fixture(params=["gce", "hetzner"])
def scene(request: pytest.FixtureRequest) -> Scene:
    """A blank volume that another tool has attached."""
    cloud = request.getfixturevalue(request.param)
    cloud.bytes_per_gib = 32 * MIB // cloud.smallest_size
    volume = cloud.add_volume({"role": "data"})
    scene = Scene(cloud, cloud.launch(), volume, "etcd_main" if cloud.name == "gce" else volume.id)
    scene.plug(volume)
    return scene


@pytest.mark.parametrize("has_token", [True, False])
def test_no_command_makes_a_call(scene: Scene, has_token: bool) -> None:
    node, flags = scene.node, ("--id", scene.name, "--no-attach", "--mount", DATA)
    if not has_token:
        node.env["HCLOUD_TOKEN"] = None
    node.write(CONFIG, scene.table)
    node.run("up", "--dry-run").ok()
    scene.serve(scene.table)
    for command in ("install", "status", "check", "watch", "down", "up"):
        node.run(command).ok()
    for command in ("snapshot create", "snapshot list", "volume resize data --size 20G"):
        node.run(*command.split()).expect(2)
    scene.expect_data()

    node.sh(f"rm {CONFIG}")
    for down in (flags, ("--mount", DATA), ("--mount", DATA, "--keep-attached")):
        node.run("up", *flags).ok()
        node.run("down", *down).ok()
        assert not node.mounted(DATA)
    assert "down --id" not in node.run("down", "--mount", DATA).ok().stderr

    # The record, the config or the flag says that the ID is such a name.
    erase = ("format", "--erase", "--id", scene.name)
    node.run(*erase).ok()
    node.sh("rm -r /var/lib/volinit")
    node.run(*erase, "--no-attach").ok()
    node.write(CONFIG, scene.table)
    node.run(*erase).ok()
    assert scene.cloud.log == [] and scene.volume.holders == [node.instance]


def test_beside_a_labelled_volume_only_that_is_asked_about(scene: Scene) -> None:
    cloud, node = scene.cloud, scene.node
    log = cloud.add_volume({"role": "wal"})
    scene.serve(scene.table + LOG)
    for command in ("status", "check", "up", "down"):
        node.run(command).ok()
    assert (log.holders, scene.volume.holders) == ([], [node.instance])
    assert not node.mounted(DATA) and not node.mounted(WAL)

    node.run("up").ok()
    node.run("snapshot", "create").expect(2)
    if "snapshots" not in cloud.lacks:
        node.run("snapshot", "create", "wal").ok()
        assert len(node.run("snapshot", "list", "--json").ok().json) == 1
    assert [call for call in cloud.log if scene.name in repr(call) or scene.volume.id in repr(call)] == []

    node.reboot()
    calls = len(cloud.log)
    node.run("up", "data").ok()
    assert len(cloud.log) == calls
    with cloud.api_down():
        node.run("up").ok()
    assert node.has_mounted(log, WAL)
    scene.expect_data()


def test_one_disk_does_not_serve_a_name_and_a_label(scene: Scene) -> None:
    scene.node.write(CONFIG, scene.table + LOG.replace("role=wal", "role=data"))
    scene.node.run("up", "data").ok()
    scene.node.run("up", "wal").expect(8)
    assert not scene.node.mounted(WAL)


def test_a_released_record_still_keeps_a_blank_disk_from_the_mount_point(scene: Scene) -> None:
    cloud, node = scene.cloud, scene.node
    scene.serve(scene.table)
    scene.store_as_released()
    node.reboot()
    assert "unreadable" not in node.run("up", "--dry-run").ok().stderr

    blank = cloud.add_volume({"role": "blank"})
    cloud.detach(scene.volume)
    scene.plug(blank)
    by_name = scene.table if cloud.name == "gce" else scene.table.replace(scene.name, blank.id)
    for config in (by_name, LABELLED.replace("role=data", "role=blank")):
        node.write(CONFIG, config)
        node.run("up").expect(6, scene.name)
    assert blank.is_zeros()


@pytest.mark.parametrize("moment", ["mounted", "reboot", "upgrade", "replacement"])
def test_a_switch_to_labels_is_harmless(scene: Scene, moment: str) -> None:
    cloud, node = scene.cloud, scene.node
    cloud.add_volume({"role": "wal"})
    if moment == "upgrade":
        scene.serve(scene.table)
        scene.store_as_released()
    else:
        scene.serve(scene.table + LOG)
        # A copy would be refused beside a companion that has been written to since.
        node.sh(f"touch -d '-1 hour' {DATA}/db; echo later >{WAL}/log")
    if moment == "replacement":
        node.shut_down()
        cloud.terminate(node.instance)
        node = scene.node = cloud.launch()
    elif moment != "mounted":
        node.reboot()
    node.write(CONFIG, LABELLED + LOG)

    node.run("check").ok()
    node.run("up").ok()
    node.run("status").ok()
    scene.expect_data()
    node.reboot()
    with cloud.api_down():
        node.run("up").ok()
    scene.expect_data()
    node.run("down").ok()
    assert scene.volume.holders == []

    scene.plug(scene.volume)
    node.write(CONFIG, scene.table + LOG)
    node.run("up").ok()
    scene.expect_data()


@pytest.mark.parametrize("scene", ["gce"], indirect=True)
@pytest.mark.parametrize("has_served", [True, False])
def test_a_switch_to_labels_does_not_hide_a_restore(scene: Scene, gce: Cloud, has_served: bool) -> None:
    node = scene.node
    gce.add_volume({"role": "wal"})
    scene.serve(scene.table + LOG)
    node.run("down", "data").ok()
    original = gce.volumes[0]
    copy = gce.copy_volume(original, original.tags)
    gce.retag(original, {})
    gce.detach(original)
    scene.plug(copy)
    if has_served:
        scene.serve(scene.table + LOG)
    node.write(f"{WAL}/log", "later")
    node.reboot()
    node.write(CONFIG, LABELLED + LOG)
    if has_served:
        node.run("up").ok()
    else:
        node.run("up").expect(6, "moments")


@pytest.mark.parametrize("scene", ["gce"], indirect=True)
def test_a_companion_is_created_from_its_latest_set_with_no_word_of_the_name(
    scene: Scene, gce: Cloud
) -> None:
    log = gce.add_volume({"role": "wal"})
    scene.serve(scene.table + LOG)
    scene.node.write(f"{WAL}/log", "saved")
    scene.node.run("snapshot", "create", "wal").ok()
    scene.node.run("down").ok()
    gce.remove_volume(log)
    scene.node.write(CONFIG, f'{scene.table}{LOG}create = true\nfrom-snapshot = "latest"\n')
    refusal = scene.node.run("up").expect(6, "moments")
    scene.node.run("up", "--accept", *refusal.tokens).ok()
    assert scene.node.read(f"{WAL}/log") == "saved"
    assert not [call for call in gce.log if scene.name in repr(call)]


def test_down_after_the_edit_detaches_the_disk_that_is_mounted(scene: Scene) -> None:
    scene.serve(scene.table)
    scene.node.write(CONFIG, LABELLED)
    with scene.cloud.api_down():
        scene.node.run("down", *BRIEFLY).expect(5)
    scene.expect_data()
    scene.node.run("down").ok()
    assert scene.volume.holders == [] and not scene.node.mounted(DATA)


def test_the_same_id_with_and_without_attach_boots_with_the_api_down(
    request: pytest.FixtureRequest, scene: Scene
) -> None:
    cloud, node = scene.cloud, scene.node
    if cloud.name == "gce":
        cloud.detach(scene.volume)
        scene.name, scene.volume = "etcd", request.getfixturevalue("gce").add_volume(name="etcd", files=FILES)
        scene.plug(scene.volume)
    scene.serve(scene.table)
    scene.serve(scene.table.replace("attach = false\n", ""))
    node.reboot()
    with cloud.api_down():
        node.run("up", "--timeout", "30s").ok()
    scene.expect_data()

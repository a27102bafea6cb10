"""Zones, lists that are not whole, and the kinds of disk that only Google has."""

import pytest

from support.clouds import image
from support.gce import REGION, ZONE_A, ZONE_B, ZONE_C, Cloud, GceNode
from support.gce.cloud import FAR_ZONE
from support.node import Node
from support.usual import BRIEFLY, CREATE, DATA, DOWN, FILES, TAGS, UP


@pytest.mark.parametrize(
    "place", [{"zone": ZONE_B}, {"zone": FAR_ZONE}, {"replica_zones": (ZONE_B, ZONE_C)}], ids=str
)
def test_no_empty_twin_is_made_of_a_disk_elsewhere(gce: Cloud, node: GceNode, place: dict[str, str]) -> None:
    gce.empty_pages = True
    volume = gce.add_volume(TAGS, **place)
    run = node.start(*UP, *CREATE)
    run.wait_for_log(f"{volume.id} matches.*{volume.zone}")
    assert gce.changes() == []


def test_a_twin_in_another_zone_needs_a_person(gce: Cloud, node: GceNode) -> None:
    gce.page_size = 1
    twins = [gce.add_volume(TAGS, files=FILES, zone=zone, name="data") for zone in (ZONE_A, ZONE_C)]
    node.run(*UP, *BRIEFLY).expect(8, *(each.id for each in twins))
    assert gce.changes() == []


@pytest.mark.parametrize("page_size", [None, 1])
def test_nothing_is_created_while_a_zone_is_silent(gce: Cloud, node: GceNode, page_size: int | None) -> None:
    gce.page_size, gce.empty_pages, gce.unreachable = page_size, bool(page_size), {ZONE_B}
    run = node.start(*UP, *CREATE)
    run.wait_for_log(f"{ZONE_B} is unreachable")
    assert gce.changes() == []
    gce.unreachable = set()
    run.wait().ok()
    assert len(gce.volumes) == 1


def test_a_silent_zone_does_not_keep_a_node_from_its_own_disk(gce: Cloud, node: GceNode) -> None:
    volume = gce.add_volume(TAGS, files=FILES)
    gce.unreachable = {ZONE_B}
    node.run(*UP).ok()
    assert node.has_mounted(volume, DATA)
    node.run(*DOWN).ok()
    assert volume.holders == []


def test_a_list_does_not_pass_for_whole_unless_the_zone_is_out_of_the_region(
    gce: Cloud, laptop: Node
) -> None:
    volume, _ = gce.add_volume(TAGS), gce.add_volume(TAGS, zone=FAR_ZONE)
    gce.unreachable = {FAR_ZONE}
    laptop.run("volume", "list", "--tag", "cluster=prod", *BRIEFLY).expect(5, FAR_ZONE, "--region")
    listed = laptop.run("volume", "list", "--tag", "cluster=prod", "--region", REGION, "--json").ok().json
    assert [each["id"] for each in listed] == [volume.id]


@pytest.mark.parametrize("mode", ["READ_WRITE_MANY", "READ_ONLY_MANY"])
def test_a_disk_that_several_may_hold_is_refused(gce: Cloud, node: GceNode, mode: str) -> None:
    volume = gce.add_volume(TAGS, type="hyperdisk-balanced", access_mode=mode)
    node.run(*UP).expect(6, volume.id)
    assert gce.changes() == []


def test_a_regional_disk_grows_and_is_labelled(gce: Cloud, node: GceNode) -> None:
    volume = gce.add_volume(TAGS, files=FILES, replica_zones=(ZONE_B, ZONE_A))
    node.run(*UP).ok()
    node.run("volume", "tag", volume.name, "team=blue").ok()
    node.run(*DOWN).ok()
    node.run("volume", "resize", volume.name, "--size", "2").ok()
    assert (volume.size, volume.tags) == (2, TAGS | {"team": "blue"})
    node.run("volume", "delete", volume.name).ok()
    assert gce.volumes == []


@pytest.mark.parametrize(
    "origin",
    [
        {"sourceSnapshot": "projects/p/global/snapshots/s", "sourceSnapshotId": "1"},
        {"sourceInstantSnapshot": "projects/p/zones/z/instantSnapshots/s"},
        {"sourceImage": "projects/p/global/images/i"},
        {"sourceMachineImage": "projects/p/global/machineImages/i"},
        {"sourceDisk": "projects/p/zones/z/disks/d"},
        {"sourceStorageObject": "gs://bucket/disk.vmdk"},
        {"asyncPrimaryDisk": {"disk": "projects/p/zones/z/disks/d"}},
    ],
    ids=lambda origin: next(iter(origin)),
)
def test_a_disk_with_any_kind_of_source_is_never_formatted(
    gce: Cloud, node: GceNode, origin: dict[str, object]
) -> None:
    volume = gce.add_volume(TAGS, extra=origin)
    node.run(*UP).expect(6, volume.id)
    assert volume.is_zeros()


def test_noise_is_not_blank_although_google_encrypts_every_disk(gce: Cloud, node: GceNode) -> None:
    volume = gce.add_volume(TAGS, extra={"diskEncryptionKey": {"kmsKeyName": "projects/p/cryptoKeys/k"}})
    image.write_noise(volume.image)
    before = volume.digest()
    node.run(*UP).expect(6)
    assert volume.digest() == before


def test_boot_disks_with_the_labels_are_passed_over(gce: Cloud, node: GceNode) -> None:
    volume = gce.add_volume(TAGS, files=FILES)
    for instance in (node.instance, gce.add_instance()):
        instance.root.tags = dict(TAGS)
    node.run(*UP).ok()
    assert node.has_mounted(volume, DATA)


@pytest.mark.parametrize("way", ["coming", "going"])
def test_a_boot_disk_on_its_way_is_waited_out(gce: Cloud, node: GceNode, way: str) -> None:
    """A template's labels are on every boot disk, and a replacement starts just as the last instance goes."""
    volume, other = gce.add_volume(TAGS, files=FILES), gce.add_instance()
    other.root.tags = dict(TAGS)
    gce.instances.remove(other)
    run = node.start(*UP)
    run.wait_for_log("2 volumes match")
    assert gce.changes() == []
    if way == "coming":
        gce.instances.append(other)
    else:
        gce.disks.remove(other.root)
    run.wait().ok()
    assert node.has_mounted(volume, DATA)


@pytest.mark.parametrize(
    ("machine_type", "size", "kind"),
    [("n2-standard-4", 1, "pd-balanced"), ("c4-standard-4", 4, "hyperdisk-balanced")],
)
def test_a_new_disk_has_the_size_asked_for_and_a_type_that_the_machine_takes(
    gce: Cloud, machine_type: str, size: int, kind: str
) -> None:
    gce.launch(machine_type=machine_type).run(*UP, "--create", "--size", size).ok()
    assert [(each.size, each.type) for each in gce.volumes] == [(size, kind)]


@pytest.mark.parametrize("when", ["before it is accepted", "before it is made"])
def test_a_label_that_someone_writes_meanwhile_is_kept(gce: Cloud, laptop: Node, when: str) -> None:
    volume = gce.add_volume(TAGS)
    gce.delays.labels = 0.3
    rule = gce.on("tag")
    (rule.before if when.endswith("accepted") else rule.after)(lambda _: volume.tags.update(by="them"))
    laptop.run("volume", "tag", volume.id, "team=blue").ok()
    assert volume.tags == TAGS | {"by": "them", "team": "blue"}


def test_links_by_name_serve_where_google_refuses_numbers(gce: Cloud, node: GceNode) -> None:
    gce.takes_numbers_in_links = False
    volume = gce.add_volume({"cluster": "old"}, files=FILES)
    snapshot = node.run("volume", "snapshot", volume.id).ok().stdout.strip()
    node.run(*UP, "--create", "--from-snapshot", snapshot).ok()
    node.run("up", "--tag", "app=copy", "--mount", "/mnt/copy", "--create", "--from-volume", volume.name).ok()
    assert node.read(f"{DATA}/db") == node.read("/mnt/copy/db") == "precious"

"""The name of a device, a disk or an instance can pass to another. None may lead to the wrong disk."""

from contextlib import nullcontext

import pytest

from support.gce import ZONE_A, ZONE_B, Call, Cloud, GceNode, Volume
from support.gce.cloud import FAR_ZONE
from support.node import Node
from support.usual import BRIEFLY, CREATE, DATA, DOWN, FILES, STATUS, TAGS, UP

OTHER = {"db": "someone else's"}


def device_of(volume: Volume) -> str:
    return volume.attachments[0].device


def give_its_device_name(gce: Cloud, volume: Volume, other: Volume) -> None:
    instance, device = volume.holders[0], device_of(volume)
    gce.detach(volume)
    gce.attach(other, instance, device)


def test_a_disk_is_attached_under_its_number_and_outlives_the_instance(gce: Cloud, node: GceNode) -> None:
    volume = gce.add_volume(TAGS, files=FILES, name="data")
    decoy = gce.add_volume()
    gce.attach(decoy, node.instance, "data")
    node.run("up", "--id", "data", "--mount", DATA).ok(volume.id)
    assert (volume.id in device_of(volume), node.has_mounted(volume, DATA), decoy.is_zeros()) == (True,) * 3
    node.shut_down()
    gce.terminate(node.instance)
    assert volume in gce.volumes


@pytest.mark.parametrize("device", [None, "data", "volinit-1234567890-0badcafe", "Odd_name.1"])
@pytest.mark.parametrize("is_blank", [False, True])
def test_another_tools_attachment_is_used_and_undone(
    gce: Cloud, node: GceNode, device: str | None, is_blank: bool
) -> None:
    volume, decoy = gce.add_volume(TAGS, files=None if is_blank else FILES, name="own"), gce.add_volume()
    gce.attach(decoy, node.instance, "own")
    gce.attach(volume, node.instance, device)
    node.run(*UP).ok()
    assert node.has_mounted(volume, DATA) and gce.changes() == []
    node.run(*STATUS).ok()
    node.reboot()
    with gce.api_down():
        node.run(*UP).ok()
    assert node.has_mounted(volume, DATA)
    node.run(*DOWN).ok()
    assert (gce.attached_to(node.instance), decoy.is_zeros()) == ([decoy], True)


@pytest.mark.parametrize("api", ["up", "down"])
@pytest.mark.parametrize("content", ["blank", "other data"])
@pytest.mark.parametrize("attacher", ["volinit", "another tool"])
def test_a_device_name_that_has_passed_to_another_disk(
    gce: Cloud, node: GceNode, attacher: str, content: str, api: str
) -> None:
    volume = gce.add_volume(TAGS, files=FILES, attached_to=None if attacher == "volinit" else node.instance)
    other = gce.add_volume(files=None if content == "blank" else OTHER)
    node.run(*UP).ok()
    node.reboot()
    give_its_device_name(gce, volume, other)
    before = other.digest()
    if api == "down":
        with gce.api_down():
            assert node.run(*UP, *BRIEFLY).code != 0
        assert node.mounted(DATA) is None
    else:
        node.run(*UP).ok()
        assert node.has_mounted(volume, DATA)
        node.run(*DOWN).ok()
    assert (other.digest(), gce.attached_to(node.instance)) == (before, [other])


@pytest.mark.parametrize("content", ["blank", "other data"])
def test_a_device_name_that_passes_on_just_after_it_was_described(
    gce: Cloud, node: GceNode, content: str
) -> None:
    volume = gce.add_volume(TAGS, attached_to=node.instance)
    other = gce.add_volume(files=None if content == "blank" else OTHER)
    before = other.digest()
    gce.on("instances.get").after(lambda _: give_its_device_name(gce, volume, other))
    node.run(*UP).ok()
    assert (node.has_mounted(volume, DATA), other.digest()) == (True, before)


@pytest.mark.parametrize("mounter", ["volinit", "a person"])
def test_a_mount_under_another_tools_name_is_frozen_and_never_pulled(
    gce: Cloud, node: GceNode, mounter: str
) -> None:
    """Google's detach does not wait for the guest, so only volinit stands in its way."""
    volume = gce.add_volume(TAGS, files=FILES, attached_to=node.instance)
    if mounter == "volinit":
        node.run(*UP).ok()
    else:
        node.sh(f"mkdir {DATA}; mount {node.device(volume)} {DATA}")
    node.run("volume", "detach", volume.name, "--force").expect(4, DATA)
    assert node.run("volume", "snapshot", volume.name, "--json").ok().json["frozen"]
    assert gce.calls("detach") == []


def test_a_boot_disk_is_never_taken_or_detached(gce: Cloud, node: GceNode, laptop: Node) -> None:
    name = node.instance.name
    node.run("up", "--id", name, "--mount", DATA, *BRIEFLY).expect(6)
    laptop.run("volume", "detach", name, "--instance", name).expect(6)
    assert gce.changes() == []


def test_a_lost_reply_to_a_detach_does_not_cost_the_next_disk_of_that_device_name(
    gce: Cloud, node: GceNode
) -> None:
    volume, other = gce.add_volume(TAGS, files=FILES, attached_to=node.instance), gce.add_volume()
    node.run(*UP).ok()
    gce.on("detach").before(lambda _: give_its_device_name(gce, volume, other))
    gce.on("detach").drop()
    node.run(*DOWN).ok()
    assert (gce.attached_to(node.instance), len(gce.calls("detach"))) == ([other], 1)


@pytest.mark.parametrize("api", ["up", "down"])
@pytest.mark.parametrize("selector", [("--tag", "cluster=prod"), ("--id", "data")], ids=["label", "name"])
def test_a_new_disk_of_the_same_name_is_not_the_one_that_the_node_had(
    gce: Cloud, node: GceNode, selector: tuple[str, str], api: str
) -> None:
    up = ("up", *selector, "--mount", DATA)
    old = gce.add_volume(TAGS, files=FILES, name="data")
    gce.attach(old, node.instance, "data")
    node.run(*up).ok()
    node.reboot()
    gce.detach(old)
    gce.remove_volume(old)
    new = gce.add_volume(TAGS, name="data")
    gce.attach(new, node.instance, "data")
    with gce.api_down() if api == "down" else nullcontext():
        result = node.run(*up, *BRIEFLY)
    assert result.code == (6 if api == "up" else 5), result
    assert (new.is_zeros(), node.mounted(DATA)) == (True, None)


@pytest.mark.parametrize(("takes_numbers", "loses_reply"), [(True, False), (False, False), (False, True)])
def test_a_disks_name_that_passes_on_just_before_the_attach(
    gce: Cloud, node: GceNode, takes_numbers: bool, loses_reply: bool
) -> None:
    gce.takes_numbers_in_links = takes_numbers
    volume = gce.add_volume(TAGS, name="data")

    def replace(_: Call) -> None:
        gce.remove_volume(volume)
        gce.add_volume({"cluster": "staging"}, files=OTHER, name="data")

    gce.on("attach", skip=0 if takes_numbers else 1).before(replace)
    if loses_reply:
        gce.on("attach", skip=1).drop(applied=True)
    assert node.run(*UP, *BRIEFLY).code != 0
    assert (node.mounted(DATA), gce.attached_to(node.instance)) == (None, [])


@pytest.mark.parametrize(
    "words", [("delete",), ("resize", "--size", "2"), ("tag", "team=blue")], ids=lambda words: words[0]
)
def test_a_repeated_change_does_not_reach_the_next_disk_of_that_name(
    gce: Cloud, laptop: Node, words: tuple[str, ...]
) -> None:
    old = gce.add_volume(name="data")

    def replace(_: Call) -> None:
        gce.remove_volume(old)
        gce.add_volume(name="data")

    gce.on(words[0]).before(replace)
    gce.on(words[0]).drop()
    laptop.run("volume", words[0], "data", *words[1:], *BRIEFLY)
    assert [(each.size, each.tags, each.status) for each in gce.volumes] == [(1, {}, "READY")]
    assert gce.operations == []


def test_a_new_instance_of_the_same_name_fetches_the_disk(gce: Cloud) -> None:
    volume, old = gce.add_volume(TAGS, files=FILES), gce.launch(name="db-0")
    old.run(*UP).ok()
    device = device_of(volume)
    old.shut_down()
    # The disk still names its holder, which is no longer there to be asked.
    gce.instances.remove(old.instance)
    gce.disks.remove(old.instance.root)
    new, decoy = gce.launch(name="db-0"), gce.add_volume()
    gce.attach(decoy, new.instance, device)

    run = new.start(*UP)
    run.wait_for_log("waiting")
    assert (new.mounted(DATA), gce.calls("detach")) == (None, [])
    gce.detach(volume)
    run.wait().ok()
    assert (new.has_mounted(volume, DATA), decoy.is_zeros()) == (True, True)


def test_a_namesake_in_the_other_zone_of_a_regional_disk_is_not_this_node(gce: Cloud) -> None:
    volume = gce.add_volume(TAGS, files=FILES, replica_zones=(ZONE_A, ZONE_B))
    holder, node = gce.launch(name="db"), gce.launch(name="db", zone=ZONE_B)
    holder.run(*UP).ok()
    node.run(*UP, *BRIEFLY).expect(4, ZONE_A)
    node.run(*DOWN).ok()
    assert (volume.holders, gce.calls("detach")) == ([holder.instance], [])

    holder.run(*DOWN).ok()
    node.run(*UP).ok()
    assert node.read(f"{DATA}/db") == "precious"
    assert not any("forceAttach" in call.params for call in gce.calls("attach"))


def test_a_name_that_two_zones_have_is_not_guessed(gce: Cloud, laptop: Node) -> None:
    twins = [gce.add_volume(name="data", zone=zone) for zone in (ZONE_A, ZONE_B)]
    result = laptop.run("volume", "delete", "data")
    assert result.code in (2, 8) and all(each.id in result.stderr for each in twins)
    laptop.run("volume", "delete", twins[1].id).ok()
    assert gce.volumes == twins[:1]


@pytest.mark.parametrize("fields", [{}, {"account": None}], ids=["with a token", "without"])
def test_no_attach_goes_by_the_device_name_and_makes_no_call(gce: Cloud, fields: dict[str, None]) -> None:
    node = gce.launch(**fields)
    volume, namesake = gce.add_volume(), gce.add_volume(name="data")
    gce.attach(namesake, node.instance, "data-2")
    gce.attach(volume, node.instance, "data")
    flags = ("--id", "data", "--no-attach", "--mount", DATA)
    for command in ("check", "up", "status"):
        node.run(command, *flags).ok()
    node.reboot()
    node.run("up", *flags).ok()
    assert node.has_mounted(volume, DATA)
    node.run("down", *flags).ok()
    assert (gce.log, volume.holders, node.mounted(DATA), namesake.is_zeros()) == (
        [],
        [node.instance],
        None,
        True,
    )


@pytest.mark.parametrize(
    "command", [pytest.param(each, marks=pytest.mark.full) for each in ("up", "snapshot")] + ["restore"]
)
def test_a_name_never_leads_a_node_to_another_regions_disk(gce: Cloud, node: GceNode, command: str) -> None:
    """The node's own disk is lost, and another service has one of that name."""
    own = gce.add_volume(name="data", files=FILES)
    node.run("up", "--id", "data", "--mount", DATA).ok()
    node.run("snapshot", "create", "--id", "data").ok()
    node.reboot()
    gce.detach(own)
    gce.remove_volume(own)
    other = gce.add_volume({"team": "red"}, name="data", zone=FAR_ZONE, files={"db": "someone else's"})
    gce.launch(zone=FAR_ZONE).run("snapshot", "create", "--id", other.id).ok()
    words = {
        "up": ("up", "--mount", DATA, *BRIEFLY),
        "snapshot": ("snapshot", "create", *BRIEFLY),
        "restore": ("restore", "--from-snapshot", "latest"),
    }
    result = node.run(*words[command], "--id", "data")
    assert (result.code, other.id in result.stderr) == (0 if command == "restore" else 3, True), result
    assert f"volume move {other.id}" not in result.stderr
    assert (other.tags, len(gce.snapshots)) == ({"team": "red"}, 2)


@pytest.mark.parametrize("has_namesake", [False, True])
@pytest.mark.parametrize("place", [{"zone": ZONE_A}, {"replica_zones": (ZONE_B, ZONE_A)}], ids=str)
def test_an_instance_is_given_with_its_zone(
    gce: Cloud, laptop: Node, has_namesake: bool, place: dict[str, str]
) -> None:
    instance, volume = gce.add_instance(name="db", status="TERMINATED"), gce.add_volume(**place)
    there = ("--instance", f"{ZONE_A}/db")
    laptop.run("volume", "attach", volume.id, *there).ok()
    if has_namesake:
        gce.add_instance(name="db", zone=ZONE_B)
        laptop.run("volume", "detach", volume.id, "--instance", f"{ZONE_B}/db").ok("nothing is detached")
    assert volume.holders == [instance]
    assert volume.id in laptop.run("volume", "list", *there).ok().stdout
    laptop.run("volume", "detach", volume.id, *there).ok()
    assert volume.holders == []


class TestAnInstanceIsRenamed:
    @pytest.fixture
    def volume(self, gce: Cloud, node: GceNode) -> Volume:
        (node.directory / "class/dmi/id/product_uuid").write_text("11111111-2222-3333-4444-555555555555\n")
        volume = gce.add_volume(TAGS, files=FILES)
        node.run(*UP).ok()
        node.reboot()
        node.instance.id = "renamed"
        return volume

    @pytest.mark.parametrize("has_blank", [pytest.param(False, marks=pytest.mark.full), True])
    def test_no_empty_disk_stands_in_for_its_own(
        self, gce: Cloud, node: GceNode, volume: Volume, has_blank: bool
    ) -> None:
        gce.detach(volume)
        gce.remove_volume(volume)
        blanks = [gce.add_volume(TAGS)] if has_blank else []
        node.run(*UP, *CREATE, *BRIEFLY).expect(6, volume.id)
        assert gce.volumes == blanks and all(blank.is_zeros() for blank in blanks)

    def test_its_record_takes_the_new_name(self, node: GceNode, volume: Volume) -> None:
        node.run(*UP).ok()
        [record] = node.sh("ls /var/lib/volinit/records/*.json").split()
        assert '"instance": "renamed"' in node.read(record)
        node.run(*DOWN).ok()
        assert volume.holders == []

    def test_volume_detach_drops_its_record(self, node: GceNode, volume: Volume) -> None:
        node.run("volume", "detach", volume.id).ok()
        assert node.sh("ls /var/lib/volinit/records").split() == []

    def test_a_clone_of_its_root_disk_is_another_machine(
        self, gce: Cloud, node: GceNode, volume: Volume
    ) -> None:
        (node.directory / "class/dmi/id/product_uuid").write_text("99999999-2222-3333-4444-555555555555\n")
        gce.detach(volume)
        gce.remove_volume(volume)
        node.run(*UP, *CREATE).ok()


def test_down_by_directory_needs_neither_a_record_nor_every_zone(gce: Cloud, node: GceNode) -> None:
    volume = gce.add_volume(TAGS, files=FILES)
    gce.attach(volume, node.instance, "data")
    node.run(*UP).ok()
    node.sh("rm -r /var/lib/volinit")
    gce.unreachable = {ZONE_B}
    node.run("down", "--mount", DATA).ok()
    assert volume.holders == []

"""What a node remembers of the volume that it mounted, and the reboot that needs no cloud."""

from collections.abc import Callable

import pytest

from support.clouds import ALWAYS, AnyCloud, LoopNode, Rule, Volume
from support.usual import CREATE_ANYWHERE, DATA, DOWN, FILES, TAGS, UP

OUTAGES: dict[str, Callable[[Rule], Rule]] = {
    "hangs": lambda rule: rule.hang(),
    "trickles": lambda rule: rule.trickle(),
    "fails": lambda rule: rule.refuse("internal"),
    "throttles": lambda rule: rule.refuse("throttled"),
}


@pytest.fixture
def recorded(node: LoopNode, mounted: Volume) -> Volume:
    """A volume that the node mounted before it rebooted."""
    node.reboot()
    return mounted


def expect_a_start(node: LoopNode, volume: Volume) -> None:
    service = ("sh", "-c", "echo $VOLINIT_VOLUME_ID $VOLINIT_TAG_CLUSTER")
    assert node.run(*UP, "-q", "--", *service).ok(volume.id).stdout.split() == [volume.id, "prod"]
    assert node.read(f"{DATA}/db") == "precious"


@pytest.mark.core
def test_a_reboot_does_not_need_the_api(cloud: AnyCloud, node: LoopNode, recorded: Volume) -> None:
    cloud.server.stop()
    expect_a_start(node, recorded)


@pytest.mark.parametrize("outage", OUTAGES)
def test_nor_is_it_stopped_by_an_api_that(
    cloud: AnyCloud, node: LoopNode, recorded: Volume, outage: str
) -> None:
    OUTAGES[outage](cloud.on("*", times=ALWAYS))
    expect_a_start(node, recorded)


def test_nor_does_it_need_the_metadata(cloud: AnyCloud, node: LoopNode, recorded: Volume) -> None:
    cloud.on("*:*", times=ALWAYS).drop()
    expect_a_start(node, recorded)


def test_a_node_tag_does_not_make_it_depend_on_the_cloud(cloud: AnyCloud) -> None:
    node, volume = cloud.launch({"member": "a"}), cloud.add_volume(TAGS | {"member": "a"})
    node.run(*UP, "--node-tag", "member").ok()
    node.reboot()
    cloud.server.stop()
    node.run(*UP, "--node-tag", "member").ok()
    assert node.has_mounted(volume, DATA)


@pytest.mark.alike
def test_without_the_cloud_another_selector_gets_nothing(
    cloud: AnyCloud, node: LoopNode, recorded: Volume
) -> None:
    cloud.server.stop()
    node.run("up", "--tag", "cluster=test", "--mount", DATA, "--timeout", "4s").expect(5)
    assert not node.mounted(DATA)


def test_without_the_cloud_another_disk_in_its_place_is_not_mounted(
    cloud: AnyCloud, node: LoopNode, recorded: Volume
) -> None:
    cloud.detach(recorded)
    cloud.add_volume(files={"db": "someone else's"}, attached_to=node.instance)
    cloud.server.stop()
    node.run(*UP, "--timeout", "4s").expect(5)
    assert not node.mounted(DATA)


@pytest.mark.alike
def test_the_record_settles_a_tie_with_a_backup_copy(
    cloud: AnyCloud, node: LoopNode, recorded: Volume
) -> None:
    cloud.add_volume(TAGS, files=FILES)
    node.run(*UP).ok()
    assert node.has_mounted(recorded, DATA)
    assert cloud.changes() == []


@pytest.mark.alike
def test_it_settles_no_tie_once_the_volume_is_detached(
    cloud: AnyCloud, node: LoopNode, recorded: Volume
) -> None:
    cloud.detach(recorded)
    copy = cloud.add_volume(TAGS)
    node.run(*UP).expect(8, recorded.id, copy.id)


def test_no_stand_in_is_created_for_a_volume_that_lost_its_tags(
    cloud: AnyCloud, node: LoopNode, recorded: Volume, briefly: tuple
) -> None:
    cloud.detach(recorded)
    cloud.retag(recorded, {})
    assert node.run(*UP, *CREATE_ANYWHERE, *briefly).code in (3, 6)
    assert cloud.changes() == []


@pytest.mark.alike
def test_a_blank_stand_in_is_not_formatted(cloud: AnyCloud, node: LoopNode, recorded: Volume) -> None:
    cloud.detach(recorded)
    cloud.remove_volume(recorded)
    stand_in = cloud.add_volume(TAGS)
    node.run(*UP).expect(6, recorded.id)
    assert stand_in.is_zeros()


@pytest.mark.alike
def test_a_down_that_detaches_drops_the_record(cloud: AnyCloud, node: LoopNode, recorded: Volume) -> None:
    node.run(*DOWN).ok()
    cloud.remove_volume(recorded)
    assert node.run(*UP, *CREATE_ANYWHERE, "--json").ok().json[0]["formatted"] is True


@pytest.mark.alike
def test_a_down_that_keeps_it_attached_keeps_the_record(
    cloud: AnyCloud, node: LoopNode, recorded: Volume
) -> None:
    node.run(*UP).ok()
    node.run(*DOWN, "--keep-attached").ok()
    cloud.server.stop()
    node.run(*UP).ok()
    assert node.has_mounted(recorded, DATA)


def test_a_record_baked_into_an_image_is_ignored(cloud: AnyCloud, node: LoopNode, recorded: Volume) -> None:
    clone = cloud.launch()
    clone.sh("cp -a $1/var/lib/volinit /var/lib/", node.directory)
    cloud.retag(recorded, {})
    assert clone.run(*UP, *CREATE_ANYWHERE, "--json").ok().json[0]["formatted"] is True

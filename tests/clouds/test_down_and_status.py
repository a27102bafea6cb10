"""Taking a volume down, and asking whether it is up."""

import pytest

from support.clouds import ALWAYS, AnyCloud, LoopNode, Volume
from support.clouds.races import kill_once_accepted
from support.usual import DATA, DOWN, FILES, STATUS, TAGS, UP


def test_down_unmounts_and_returns_when_the_volume_is_free(
    cloud: AnyCloud, node: LoopNode, mounted: Volume
) -> None:
    cloud.delays.detach = 0.5
    [shown] = node.run(*DOWN, "--json").ok().json
    assert (shown["id"], shown["attached_to"]) == (mounted.id, [])
    assert mounted.holders == []
    assert not node.mounted(DATA)


def test_down_twice_is_fine(cloud: AnyCloud, node: LoopNode, mounted: Volume) -> None:
    node.run(*DOWN).ok()
    node.run(*DOWN).ok()
    assert cloud.kinds_of_changes() == ["detach"]


def test_up_outwaits_the_detach_of_a_killed_down(cloud: AnyCloud, node: LoopNode, mounted: Volume) -> None:
    cloud.delays.detach = 2
    kill_once_accepted(cloud, node, "detach", *DOWN)

    node.run(*UP).ok()

    assert cloud.kinds_of_changes() == ["detach", "attach"]
    assert node.has_mounted(mounted, DATA)


def test_down_by_mount_point_alone(node: LoopNode, mounted: Volume) -> None:
    node.run("down", "--mount", DATA).ok()
    assert mounted.holders == []


@pytest.mark.alike
def test_down_names_who_keeps_it_busy_and_detaches_nothing(
    cloud: AnyCloud, node: LoopNode, mounted: Volume, briefly: tuple
) -> None:
    user = node.spawn("sh", "-c", f"cd {DATA}; echo ready >&2; exec sleep 1000")
    user.wait_for_log("ready")
    node.run(*DOWN, *briefly).expect(7, str(user.pid), "sleep")
    assert node.has_mounted(mounted, DATA)
    assert cloud.changes() == []


@pytest.mark.alike
def test_keep_attached_needs_no_cloud(cloud: AnyCloud, node: LoopNode, mounted: Volume) -> None:
    cloud.on("*:*", times=ALWAYS).drop().may_stay_unused()
    node.run(*DOWN, "--keep-attached").ok()
    assert not node.mounted(DATA)
    assert mounted.holders == [node.instance]


def test_down_never_detaches_another_instances_volume(cloud: AnyCloud, node: LoopNode) -> None:
    cloud.add_volume(TAGS, attached_to=cloud.add_instance())
    node.run(*DOWN).ok()
    assert cloud.changes() == []


def test_nor_one_that_was_taken_from_this_node(cloud: AnyCloud, node: LoopNode, mounted: Volume) -> None:
    node.reboot()
    cloud.detach(mounted)
    cloud.attach(mounted, other := cloud.add_instance())
    node.run(*DOWN).ok()
    assert (mounted.holders, cloud.changes()) == ([other], [])


def test_down_with_the_api_down_changes_nothing(
    cloud: AnyCloud, node: LoopNode, mounted: Volume, briefly: tuple
) -> None:
    cloud.server.stop()
    node.run(*DOWN, *briefly).expect(5)
    assert node.has_mounted(mounted, DATA)


@pytest.mark.alike
def test_down_leaves_another_device_at_the_mount_point(cloud: AnyCloud, node: LoopNode) -> None:
    cloud.add_volume(TAGS)
    other = cloud.add_volume(files=FILES, attached_to=node.instance)
    node.sh(f"mkdir {DATA}; mount $1 {DATA}", node.device(other))
    node.run(*DOWN)
    assert node.has_mounted(other, DATA)
    assert cloud.changes() == []


def test_down_detaches_a_volume_that_is_attached_but_not_mounted(cloud: AnyCloud, node: LoopNode) -> None:
    volume = cloud.add_volume(TAGS, attached_to=node.instance)
    node.run(*DOWN).ok()
    assert volume.holders == []


@pytest.mark.core
def test_status_of_a_mounted_volume(cloud: AnyCloud, node: LoopNode, mounted: Volume) -> None:
    assert mounted.id in node.run(*STATUS).ok().stdout
    [shown] = node.run(*STATUS, "--json").ok().json
    facts = [shown[key] for key in ("id", "device", "fs", "mount", "attached_to", "tags")]
    assert facts == [mounted.id, node.device(mounted), "ext4", DATA, [node.instance.id], TAGS]
    assert cloud.changes() == []


@pytest.mark.parametrize("where", ["nowhere", "free", "attached", "elsewhere"])
@pytest.mark.alike
def test_status_of_anything_else_is_1_at_once(cloud: AnyCloud, node: LoopNode, where: str) -> None:
    if where != "nowhere":
        holder = {"free": None, "attached": node.instance, "elsewhere": cloud.add_instance()}[where]
        cloud.add_volume(TAGS, attached_to=holder)
    assert isinstance(node.run(*STATUS, "--json").expect(1).json, list)
    assert cloud.changes() == []

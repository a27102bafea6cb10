"""`--pool`: any free match in this zone, and one to a node."""

import pytest

from support import wait_until
from support.clouds import ALWAYS, AnyCloud, LoopNode
from support.clouds.races import line_up, race
from support.usual import CREATE_ANYWHERE, DATA, FILES, TAGS, UP

POOL = (*UP, "--pool")


def test_it_takes_the_free_one_in_this_zone(cloud: AnyCloud, node: LoopNode) -> None:
    cloud.add_volume(TAGS, zone=cloud.zones[1])
    cloud.add_volume(TAGS, attached_to=cloud.add_instance())
    volume = cloud.add_volume(TAGS)
    node.run(*POOL).ok()
    assert cloud.attached_to(node.instance) == [volume]


@pytest.mark.alike
def test_it_keeps_the_one_that_is_attached_here(cloud: AnyCloud, node: LoopNode) -> None:
    volumes = [cloud.add_volume(TAGS) for _ in range(5)]
    cloud.attach(volumes[3], node.instance)
    node.run(*POOL).ok()
    assert node.has_mounted(volumes[3], DATA)
    assert cloud.changes() == []


def test_a_node_goes_back_to_the_volume_that_it_had(cloud: AnyCloud, node: LoopNode) -> None:
    volume = cloud.add_volume(TAGS, files=FILES)
    node.run(*POOL).ok()
    node.reboot()
    cloud.detach(volume)
    for _ in range(8):
        cloud.add_volume(TAGS)
    node.run(*POOL).ok()
    assert node.has_mounted(volume, DATA)


def test_an_exhausted_pool_is_waited_for(cloud: AnyCloud, node: LoopNode, briefly: tuple) -> None:
    volumes = [cloud.add_volume(TAGS, attached_to=cloud.add_instance()) for _ in range(2)]
    node.run(*POOL, *briefly).expect(4)
    up = node.start(*POOL)
    cloud.wait_for_calls("list", len(cloud.calls("list")) + 1)
    cloud.detach(volumes[1])
    up.wait().ok()
    assert node.has_mounted(volumes[1], DATA)


@pytest.mark.core
def test_each_node_that_races_gets_its_own(cloud: AnyCloud) -> None:
    volumes = [cloud.add_volume(TAGS) for _ in range(3)]
    line_up(cloud, "attach", 3)
    runs = race(cloud, 3, *POOL)
    for run in runs.values():
        run.wait().ok()
    assert sorted(id for node in runs for id in node.loops) == sorted(volume.id for volume in volumes)
    assert all(len(node.loops) == 1 and node.mounted(DATA) for node in runs)


@pytest.mark.alike
def test_a_free_volume_is_taken_before_one_is_made(cloud: AnyCloud, node: LoopNode) -> None:
    volume = cloud.add_volume(TAGS)
    node.run(*POOL, *CREATE_ANYWHERE, "--pool-size", 3).ok()
    assert cloud.volumes == [volume]


@pytest.mark.alike
def test_volumes_made_by_hand_count_towards_its_size(cloud: AnyCloud, node: LoopNode, briefly: tuple) -> None:
    for _ in range(2):
        cloud.add_volume(TAGS, attached_to=cloud.add_instance())
    node.run(*POOL, *CREATE_ANYWHERE, "--pool-size", 2, *briefly).expect(4)
    assert cloud.changes() == []


def test_its_size_is_counted_in_each_zone(cloud: AnyCloud, node: LoopNode) -> None:
    cloud.add_volume(TAGS, zone=cloud.zones[1])
    node.run(*POOL, *CREATE_ANYWHERE, "--pool-size", 1).ok()
    assert [volume.zone for volume in cloud.volumes] == [cloud.zones[1], cloud.zones[0]]


@pytest.mark.core
def test_racing_creators_leave_it_at_its_size(cloud: AnyCloud) -> None:
    line_up(cloud, "create", 3)
    runs = race(cloud, 3, *POOL, *CREATE_ANYWHERE, "--pool-size", 2)
    wait_until(lambda: sum(not run.running for run in runs.values()) == 2, "two winners")
    wait_until(lambda: len(cloud.volumes) == 2, "the pool to settle")
    for node, run in runs.items():
        assert run.running or (run.wait().ok() and node.mounted(DATA))
    assert sorted(id for node in runs for id in node.loops) == sorted(volume.id for volume in cloud.volumes)


def test_a_deleted_member_is_replaced(cloud: AnyCloud) -> None:
    first, second, third = cloud.launch(), cloud.launch(), cloud.launch()
    for node in (first, second):
        node.run(*POOL, *CREATE_ANYWHERE, "--pool-size", 2).ok()
    [lost] = cloud.attached_to(first.instance)
    first.shut_down()
    cloud.terminate(first.instance)
    cloud.remove_volume(lost)
    third.run(*POOL, *CREATE_ANYWHERE, "--pool-size", 2).ok()
    assert len(cloud.volumes) == 2


def test_a_cloud_that_cannot_list_gets_no_new_volume(cloud: AnyCloud, node: LoopNode, briefly: tuple) -> None:
    cloud.on("list", times=ALWAYS).refuse("internal")
    node.run(*POOL, *CREATE_ANYWHERE, "--pool-size", 2, *briefly).expect(5)
    assert cloud.changes() == []


@pytest.mark.needs("lasting names")
def test_a_member_is_replaced_if_it_was_put_to_other_use_but_not_if_it_lost_its_tags(cloud: AnyCloud) -> None:
    cloud.add_volume(TAGS, attached_to=cloud.add_instance())
    up, node = (*POOL, *CREATE_ANYWHERE, "--pool-size", "2"), cloud.launch()
    node.run(*up).ok()
    member = cloud.volumes[1]
    node.run("down", "--id", member.id).ok()
    cloud.retag(member, {})
    heir = cloud.launch()
    assert heir.run(*up).expect(6, member.id).token
    cloud.retag(member, {"cluster": "quarantine"})
    heir.run(*up).ok(member.id)
    assert heir.has_mounted(cloud.volumes[2], DATA)

"""Which volume a selector names."""

import pytest

from support.clouds import AnyCloud, LoopNode
from support.usual import CREATE_ANYWHERE, DATA, FILES, TAGS, UP


def test_tags_are_anded_and_exact(cloud: AnyCloud, node: LoopNode) -> None:
    for near_miss in (TAGS, {"role": "db"}, {"cluster": "prod2", "role": "db"}):
        cloud.add_volume(near_miss)
    volume = cloud.add_volume({"cluster": "prod", "role": "db", "extra": "x"}, files=FILES)
    node.run(*UP, "--tag", "role=db").ok()
    assert cloud.attached_to(node.instance) == [volume]


def test_an_id_names_one_volume(cloud: AnyCloud, node: LoopNode) -> None:
    _, volume = cloud.add_volume(), cloud.add_volume(files=FILES)
    node.run("up", "--id", volume.id, "--mount", DATA).ok()
    assert node.read(f"{DATA}/db") == "precious"


def test_a_node_tag_must_equal_the_instances(cloud: AnyCloud) -> None:
    volumes = {name: cloud.add_volume(TAGS | {"member": name}) for name in ("a", "b", "bb")}
    node = cloud.launch({"member": "b"})
    node.run(*UP, "--node-tag", "member").ok()
    assert cloud.attached_to(node.instance) == [volumes["b"]]


def test_a_missing_node_tag_never_widens_the_selector(
    cloud: AnyCloud, node: LoopNode, briefly: tuple
) -> None:
    cloud.add_volume(TAGS | {"member": ""})
    node.run(*UP, "--node-tag", "member", *CREATE_ANYWHERE, *briefly).expect(3, "member")
    assert cloud.changes() == []


def test_a_bare_key_matches_any_value_and_two_must_both_be_there(cloud: AnyCloud, node: LoopNode) -> None:
    cloud.add_volume({"a": "1"})
    cloud.add_volume({"b": "1"})
    volume = cloud.add_volume({"a": "anything", "b": ""}, files=FILES)
    node.run("up", "--tag", "a", "--tag", "b", "--mount", DATA).ok()
    assert cloud.attached_to(node.instance) == [volume]


@pytest.mark.alike
def test_no_match_names_the_selector(cloud: AnyCloud, node: LoopNode, briefly: tuple) -> None:
    cloud.add_volume({"cluster": "test"})
    node.run(*UP, *briefly).expect(3, "cluster=prod")
    assert cloud.changes() == []


@pytest.mark.alike
def test_a_volume_that_appears_later_is_waited_for(cloud: AnyCloud, node: LoopNode) -> None:
    up = node.start(*UP)
    up.wait_for_log("cluster=prod")
    cloud.wait_for_calls("list", 2)
    volume = cloud.add_volume(TAGS)
    up.wait().ok()
    assert node.has_mounted(volume, DATA)


def test_a_match_in_another_zone_is_named_with_both_zones(
    cloud: AnyCloud, node: LoopNode, briefly: tuple
) -> None:
    volume = cloud.add_volume(TAGS, zone=cloud.zones[1])
    node.run(*UP, *briefly).expect(3, volume.id, cloud.zones[0], cloud.zones[1])
    assert cloud.changes() == []


@pytest.mark.alike
def test_a_backup_copy_with_the_same_tags_makes_a_person_choose(cloud: AnyCloud, node: LoopNode) -> None:
    volume, copy = cloud.add_volume(TAGS), cloud.add_volume(TAGS)
    node.run(*UP).expect(8, volume.id, copy.id)
    assert cloud.changes() == []


def test_a_free_copy_is_not_taken_while_the_original_is_held(cloud: AnyCloud, node: LoopNode) -> None:
    held, copy = cloud.add_volume(TAGS, attached_to=cloud.add_instance()), cloud.add_volume(TAGS)
    node.run(*UP).expect(8, held.id, copy.id)
    assert cloud.changes() == []


def test_a_twin_in_another_zone_makes_a_person_choose(cloud: AnyCloud, node: LoopNode) -> None:
    here, twin = cloud.add_volume(TAGS), cloud.add_volume(TAGS, zone=cloud.zones[1], files=FILES)
    node.run(*UP).expect(8, here.id, twin.id)
    assert cloud.changes() == []


def test_every_page_is_read(cloud: AnyCloud, node: LoopNode) -> None:
    volumes = [cloud.add_volume(TAGS) for _ in range(3)]
    cloud.page_size = 1
    node.run(*UP).expect(8, *[volume.id for volume in volumes])
    assert len(cloud.calls("list")) >= 3


def test_a_list_whose_second_page_fails_is_not_taken_for_whole(cloud: AnyCloud, node: LoopNode) -> None:
    volumes = [cloud.add_volume(TAGS) for _ in range(2)]
    cloud.page_size = 1
    cloud.on("list", skip=1).refuse("internal")
    node.run(*UP).expect(8, *[volume.id for volume in volumes])
    assert cloud.changes() == []

"""`up --create`: only when nothing matches anywhere, and only once."""

import pytest

from support import wait_until
from support.clouds import AnyCloud, LoopNode
from support.clouds.races import line_up, only_winner, race
from support.usual import CREATE_ANYWHERE, DATA, DOWN, FILES, TAGS, UP


def test_the_new_volume_has_the_selectors_tags_from_the_start(cloud: AnyCloud) -> None:
    node, at_first = cloud.launch({"member": "a"}), []
    cloud.on("create").after(lambda _: at_first.append(dict(wait_until(lambda: cloud.volumes, "it")[0].tags)))
    node.run(*UP, "--node-tag", "member", *CREATE_ANYWHERE).ok()
    [volume] = cloud.volumes
    assert (volume.zone, volume.size) == (node.instance.zone, 10)
    for tags in (at_first[0], volume.tags):
        assert tags.items() >= {"cluster": "prod", "member": "a"}.items()
    assert node.has_mounted(volume, DATA)


def test_an_existing_volume_is_used_as_it_is(cloud: AnyCloud, node: LoopNode) -> None:
    volume = cloud.add_volume(TAGS, files=FILES)
    node.run(*UP, "--create", "--size", "15G").ok()
    assert node.has_mounted(volume, DATA)
    assert cloud.kinds_of_changes() == ["attach"]


def test_no_stand_in_is_made_for_a_volume_in_another_zone(
    cloud: AnyCloud, node: LoopNode, briefly: tuple
) -> None:
    volume = cloud.add_volume(TAGS, zone=cloud.zones[1])
    node.run(*UP, *CREATE_ANYWHERE, *briefly).expect(3, volume.id, cloud.zones[0], cloud.zones[1])
    assert cloud.changes() == []


def test_no_stand_in_is_made_for_a_volume_that_lost_its_tag(cloud: AnyCloud, node: LoopNode) -> None:
    node.run(*UP, *CREATE_ANYWHERE).ok()
    [volume] = cloud.volumes
    node.run(*DOWN).ok()
    cloud.retag(volume, {key: value for key, value in volume.tags.items() if key != "cluster"})
    cloud.launch().run(*UP, *CREATE_ANYWHERE).expect(6, volume.id)
    assert cloud.volumes == [volume]


@pytest.mark.needs("lasting names")
@pytest.mark.parametrize("tags", [{}, pytest.param({"cluster": "old"}, marks=pytest.mark.full)], ids=str)
def test_only_a_token_replaces_a_volume_that_has_kept_nothing_but_its_name(
    cloud: AnyCloud, node: LoopNode, tags: dict[str, str]
) -> None:
    node.run("volume", "create", "--tag", "cluster=prod", "--size", "10G").ok()
    [volume] = cloud.volumes
    cloud.retag(volume, tags)
    token = node.run(*UP, *CREATE_ANYWHERE).expect(6, volume.id).token
    assert cloud.volumes == [volume]
    node.run(*UP, *CREATE_ANYWHERE, "--accept", token).ok()
    assert node.has_mounted(cloud.volumes[1], DATA)


def test_nodes_that_race_leave_one_volume(cloud: AnyCloud) -> None:
    line_up(cloud, "create", 3)
    winner = only_winner(race(cloud, 3, *UP, *CREATE_ANYWHERE))
    # Where the cloud cannot tell that the requests are one, the losers delete their own.
    wait_until(lambda: len(cloud.volumes) == 1, "one volume to be left")
    assert winner.has_mounted(cloud.volumes[0], DATA)


def test_a_race_with_another_zone_formats_nothing_beside_its_winner(
    cloud: AnyCloud, node: LoopNode, briefly: tuple
) -> None:
    cloud.on("create").before(lambda _: cloud.add_volume(TAGS, zone=cloud.zones[1], files=FILES))
    assert node.run(*UP, *CREATE_ANYWHERE, *briefly).code in (3, 8)
    assert not node.mounted(DATA)
    assert not cloud.calls("attach")


def test_a_run_killed_after_creating_is_finished_by_another_node(cloud: AnyCloud, node: LoopNode) -> None:
    cloud.on("create").hang(applied=True)
    killed = node.start(*UP, *CREATE_ANYWHERE)
    [volume] = wait_until(lambda: cloud.volumes, "the new volume")
    killed.kill()
    other = cloud.launch()
    other.run(*UP, *CREATE_ANYWHERE).ok()
    assert cloud.volumes == [volume] and other.has_mounted(volume, DATA)


def test_a_volume_can_be_created_again_and_again_after_deletes(cloud: AnyCloud) -> None:
    for _ in range(3):
        node = cloud.launch()
        node.run(*UP, *CREATE_ANYWHERE).ok()
        [volume] = cloud.volumes
        node.shut_down()
        cloud.terminate(node.instance)
        cloud.remove_volume(volume)


def test_a_copy_with_all_of_a_created_volumes_tags_makes_a_person_choose(
    cloud: AnyCloud, node: LoopNode
) -> None:
    node.run(*UP, *CREATE_ANYWHERE).ok()
    node.run(*DOWN).ok()
    [volume] = cloud.volumes
    copy = cloud.add_volume(volume.tags, files=FILES)
    node.run(*UP, *CREATE_ANYWHERE).expect(8, volume.id, copy.id)


def test_format_tagged_formats_what_volinit_creates_and_takes_the_tag_away(
    cloud: AnyCloud, node: LoopNode
) -> None:
    node.run(*UP, *CREATE_ANYWHERE, "--format", "tagged").ok()
    assert not {"volinit:format", "volinit_format"} & cloud.volumes[0].tags.keys()

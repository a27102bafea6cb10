"""A volume that another instance has, or gets first."""

import pytest

from support.clouds import AnyCloud, LoopNode
from support.clouds.races import line_up, only_winner, race
from support.usual import DATA, FILES, TAGS, UP


def test_a_holder_is_named_at_once_and_waited_for(cloud: AnyCloud, node: LoopNode) -> None:
    old = cloud.add_instance()
    volume = cloud.add_volume(TAGS, files=FILES, attached_to=old)
    up = node.start(*UP)
    up.wait_for_log(old.id)
    cloud.terminate(old)
    up.wait().ok()
    assert node.has_mounted(volume, DATA)
    assert not cloud.calls("detach")


def test_a_holder_is_never_robbed_or_hammered(cloud: AnyCloud, node: LoopNode, briefly: tuple) -> None:
    old = cloud.add_instance()
    volume = cloud.add_volume(TAGS, attached_to=old)
    node.run(*UP, "--detach-on-failure", *briefly).expect(4, volume.id, old.id)
    assert volume.holders == [old]
    assert cloud.changes() == []
    assert len(cloud.calls()) <= 2 * int(briefly[1].removesuffix("s")) + 4


def test_losing_the_race_for_the_volume_becomes_a_wait(cloud: AnyCloud, node: LoopNode) -> None:
    volume, rival = cloud.add_volume(TAGS), cloud.add_instance()
    cloud.on("attach").before(lambda _: cloud.attach(volume, rival))
    up = node.start(*UP, "--timeout", "never")
    up.wait_for_log(rival.id)
    cloud.detach(volume)
    up.wait().ok()
    assert node.has_mounted(volume, DATA)


@pytest.mark.core
def test_of_two_nodes_that_race_exactly_one_mounts(cloud: AnyCloud) -> None:
    volume = cloud.add_volume(TAGS)
    line_up(cloud, "attach", 2)
    winner = only_winner(race(cloud, 2, *UP))
    assert volume.holders == [winner.instance] and winner.has_mounted(volume, DATA)


def test_the_loser_of_a_race_does_not_detach_on_failure(
    cloud: AnyCloud, node: LoopNode, briefly: tuple
) -> None:
    volume, rival = cloud.add_volume(TAGS), cloud.add_instance()
    cloud.on("attach").before(lambda _: cloud.attach(volume, rival))
    node.run(*UP, "--detach-on-failure", *briefly).expect(4, rival.id)
    assert volume.holders == [rival]

"""Where no description shows an attach or a detach under way, the next command still allows for it."""

import math

import pytest

from support.clouds import AnyCloud, LoopNode, Volume
from support.clouds.races import kill_once_accepted
from support.usual import BRIEFLY, DATA, DOWN, FILES, TAGS, UP

pytestmark = pytest.mark.needs("abrupt detaches")


def test_a_detach_that_outlasts_a_reboot(cloud: AnyCloud, node: LoopNode, mounted: Volume) -> None:
    cloud.delays.detach = math.inf
    kill_once_accepted(cloud, node, "detach", *DOWN)
    node.reboot()
    with cloud.api_down():
        node.run(*UP, "--timeout", "5s").expect(4, "detach")
    assert not node.mounted(DATA)


def test_up_that_queued_behind_the_detach(cloud: AnyCloud, node: LoopNode, mounted: Volume) -> None:
    cloud.delays.detach = math.inf
    gate = cloud.on("detach").hold()
    down = node.start("down", "--id", mounted.id)
    cloud.wait_for_calls("detach")
    up = node.start(*UP, "--timeout", "4s")
    up.wait_for_log("is attached as")
    gate.remove()
    down.kill_group()
    up.wait().expect(4, "detach")
    assert not node.mounted(DATA)


def test_no_attach_waits_for_it_too(cloud: AnyCloud, node: LoopNode, mounted: Volume) -> None:
    name = mounted.attachments[0].device if cloud.name == "gce" else mounted.id
    cloud.delays.detach = math.inf
    kill_once_accepted(cloud, node, "detach", *DOWN)
    node.run("up", "--id", name, "--no-attach", "--mount", DATA, *BRIEFLY).expect(4, "detach")
    assert not node.mounted(DATA)


def test_volume_attach_waits_for_it_and_attaches_again(
    cloud: AnyCloud, node: LoopNode, mounted: Volume
) -> None:
    cloud.delays.detach = 2
    kill_once_accepted(cloud, node, "detach", *DOWN)
    node.run("volume", "attach", mounted.id).ok()
    assert (cloud.kinds_of_changes(), mounted.holders) == (["detach", "attach"], [node.instance])


def test_it_holds_up_no_other_volume(cloud: AnyCloud, node: LoopNode, mounted: Volume) -> None:
    other = cloud.add_volume({"app": "b"}, files=FILES, attached_to=node.instance)
    cloud.delays.detach = math.inf
    kill_once_accepted(cloud, node, "detach", *DOWN)
    node.run("up", "--tag", "app=b", "--mount", "/mnt/b", "--timeout", "10s").ok(other.id)


@pytest.mark.parametrize("pool", [(), ("--pool",)], ids=["one", "pool"])
def test_down_detaches_what_a_killed_up_asked_for(
    cloud: AnyCloud, node: LoopNode, pool: tuple[str, ...]
) -> None:
    volume = cloud.add_volume(TAGS, files=FILES)
    cloud.delays.attach = 2
    kill_once_accepted(cloud, node, "attach", *UP, *pool)
    node.run(*DOWN, *pool).ok()
    assert (cloud.kinds_of_changes(), volume.holders) == (["attach", "detach"], [])


@pytest.mark.parametrize("has_state", [True, False], ids=["noted", "state lost"])
def test_a_pool_node_that_reboots_during_its_attach_takes_no_second_member(
    cloud: AnyCloud, node: LoopNode, has_state: bool
) -> None:
    for _ in range(2):
        cloud.add_volume(TAGS, files=FILES)
    node.run(*UP, "--pool").ok()
    [first_choice] = cloud.attached_to(node.instance)
    node.run(*DOWN, "--pool").ok()
    # Without its note, the node meets its own request only if it chooses as before.
    if has_state:
        cloud.attach(first_choice, cloud.add_instance())
    cloud.delays.attach = 3
    kill_once_accepted(cloud, node, "attach", *UP, "--pool")
    node.reboot()
    cloud.delays.attach = 0
    if has_state:
        cloud.detach(first_choice)
    else:
        node.sh("rm -r /var/lib/volinit")

    node.run(*UP, "--pool").ok()

    [held] = cloud.attached_to(node.instance)
    assert node.has_mounted(held, DATA) and (held is not first_choice) == has_state

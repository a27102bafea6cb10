"""Where no description shows an attach or a detach under way, the next command still allows for it."""

import math

import pytest

from support.clouds import AnyCloud, LoopNode, Volume
from support.clouds.races import kill_once_accepted
from support.usual import BRIEFLY, DATA, DOWN, FILES, TAGS, UP

pytestmark = pytest.mark.needs("abrupt detaches")
NOTES = "/var/lib/volinit/in-flight"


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


@pytest.mark.parametrize("command", [("down", "--id"), ("volume", "detach")], ids=["down", "volume detach"])
def test_so_it_does_where_only_others_have_ever_attached(
    cloud: AnyCloud, node: LoopNode, command: tuple[str, ...]
) -> None:
    volume = cloud.add_volume(TAGS, files=FILES, attached_to=node.instance)
    name = volume.attachments[0].device if cloud.name == "gce" else volume.id
    flags = ("--id", name, "--no-attach", "--mount", DATA)
    node.run("up", *flags).ok()
    node.run("down", *flags).ok()
    cloud.delays.detach = math.inf
    kill_once_accepted(cloud, node, "detach", *command, volume.id)
    node.reboot()
    node.run("up", *flags, *BRIEFLY).expect(4, "detach")
    assert not node.mounted(DATA)


def test_a_finished_detach_leaves_no_note(node: LoopNode, mounted: Volume) -> None:
    node.run(*DOWN).ok()
    assert node.sh(f"find {NOTES} /run/volinit/in-flight -type f") == ""


def test_the_note_is_flushed_before_the_request(cloud: AnyCloud, node: LoopNode, mounted: Volume) -> None:
    gate = cloud.on("detach").hold()
    down = node.spawn("strace", "-fy", "-etrace=fsync", "-o/run/trace", "volinit", *DOWN)
    cloud.wait_for_calls("detach")
    flushed = node.read("/run/trace")
    gate.remove()
    down.wait().ok()
    assert f"<{NOTES}/.volinit-" in flushed and f"<{NOTES}>" in flushed


def test_a_clock_that_was_set_back(cloud: AnyCloud, node: LoopNode, mounted: Volume) -> None:
    cloud.delays.detach = math.inf
    kill_once_accepted(cloud, node, "detach", *DOWN)
    node.reboot()
    with cloud.api_down():
        node.sh(f"touch -d '+30 seconds' {NOTES}/{mounted.id}")
        node.run(*UP, "--timeout", "5s").expect(4, "detach")
        node.sh(f"touch -d '+1 year' {NOTES}/{mounted.id}")
        node.run(*UP).ok()


def test_an_attach_to_another_instance_does_not_end_the_note(
    cloud: AnyCloud, node: LoopNode, mounted: Volume
) -> None:
    other = cloud.add_instance()
    cloud.delays.detach = math.inf
    kill_once_accepted(cloud, node, "detach", *DOWN)
    name = other.name if cloud.name == "gce" else other.id
    node.run("volume", "attach", mounted.id, "--instance", name, *BRIEFLY).expect(4, "detach")
    node.run(*UP, *BRIEFLY).expect(4, "detach")
    assert not node.mounted(DATA)


def test_volume_detach_waits_for_an_attach(cloud: AnyCloud, node: LoopNode) -> None:
    volume = cloud.add_volume(TAGS, files=FILES)
    cloud.delays.attach = 2
    kill_once_accepted(cloud, node, "attach", *UP)
    node.run("volume", "detach", volume.id).ok()
    assert (cloud.kinds_of_changes(), volume.holders) == (["attach", "detach"], [])


def test_down_waits_for_a_member_that_is_not_its_first_choice(cloud: AnyCloud, node: LoopNode) -> None:
    members = [cloud.add_volume(TAGS, files=FILES) for _ in range(2)]
    planned = node.run(*UP, "--pool", "--dry-run").ok()
    [first_choice] = [member for member in members if member.id in planned.stdout]
    cloud.attach(first_choice, cloud.add_instance())
    cloud.delays.attach = 2
    kill_once_accepted(cloud, node, "attach", *UP, "--pool")
    cloud.detach(first_choice)
    node.run(*DOWN, "--pool").ok()
    assert (cloud.kinds_of_changes(), cloud.attached_to(node.instance)) == (["attach", "detach"], [])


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

"""Hetzner's detach takes the volume from whoever has it, so volinit sends none without a fresh look."""

import math
from collections.abc import Callable

import pytest

from support import wait_until
from support.clouds import ALWAYS, ApiError, Rule
from support.hetzner import Call, Cloud, HetznerNode, Instance, Volume
from support.usual import BRIEFLY, DATA, DOWN, FILES, TAGS, UP

# Each ends a detach in a way that invites another try.
MISHAPS: dict[str, Callable[[Rule], Rule]] = {
    "a lost request": lambda rule: rule.drop(),
    "a lost reply": lambda rule: rule.drop(applied=True),
    "a gateway's timeout": lambda rule: rule.error("timeout", applied=True),
    "locked": lambda rule: rule.error("locked"),
    "throttled": lambda rule: rule.refuse("throttled"),
    "a conflict": lambda rule: rule.error("conflict"),
    "a late failure": lambda rule: rule.fail_later(),
}


@pytest.fixture
def volume(hetzner: Cloud, node: HetznerNode) -> Volume:
    """It is attached to the node, and not mounted."""
    return hetzner.add_volume(TAGS, files=FILES, attached_to=node.instance)


def mover(hetzner: Cloud, volume: Volume, heir: Instance) -> Callable[[Call], None]:
    def move(_: Call) -> None:
        hetzner.detach(volume)
        hetzner.attach(volume, heir)

    return move


@pytest.mark.parametrize("command", ["down", "volume detach"])
@pytest.mark.parametrize("mishap", MISHAPS)
def test_a_volume_that_moves_on_between_tries_stays_with_its_heir(
    hetzner: Cloud, node: HetznerNode, volume: Volume, mishap: str, command: str
) -> None:
    heir = hetzner.add_instance()
    hetzner.on("detach").after(mover(hetzner, volume, heir))
    MISHAPS[mishap](hetzner.on("detach"))

    node.run(*(DOWN if command == "down" else ("volume", "detach", volume.id))).ok()

    assert (volume.holders, len(hetzner.calls("detach"))) == ([heir], 1)


@pytest.mark.parametrize("mishap", MISHAPS)
def test_each_try_follows_a_look_at_the_holder(
    hetzner: Cloud, node: HetznerNode, volume: Volume, mishap: str
) -> None:
    node.run(*UP).ok()
    MISHAPS[mishap](hetzner.on("detach"))

    node.run(*DOWN).ok()

    actions = hetzner.actions()
    assert {actions[at - 1] for at, action in enumerate(actions) if action == "detach_volume"} == {
        "get_volume"
    }
    assert (volume.holders, node.mounted(DATA)) == ([], None)


def test_no_detach_follows_one_that_is_still_running(
    hetzner: Cloud, node: HetznerNode, volume: Volume
) -> None:
    """It could end, and the heir's attach too, while the second was on its way."""
    hetzner.delays.detach = math.inf
    hetzner.on("detach").drop(applied=True)
    down = node.start(*DOWN)
    hetzner.wait_for_calls("detach")
    hetzner.wait_for_calls("list_volume_actions", len(hetzner.calls("list_volume_actions")) + 1)
    hetzner.detach(volume)
    down.wait().ok()
    assert len(hetzner.calls("detach")) == 1


def test_a_running_action_is_seen_behind_a_long_history(
    hetzner: Cloud, node: HetznerNode, volume: Volume
) -> None:
    for _ in range(60):
        hetzner.finish(hetzner.begin("attach_volume", volume))
    hetzner.begin("detach_volume", volume, node.instance)
    node.run(*DOWN, *BRIEFLY).expect(5, volume.id)
    assert hetzner.changes() == []


@pytest.mark.parametrize("look", ["list_volume_actions", "describe"])
def test_nothing_is_sent_while_the_look_fails(
    hetzner: Cloud, node: HetznerNode, volume: Volume, look: str
) -> None:
    hetzner.on(look, times=ALWAYS).refuse("internal")
    assert node.run(*DOWN, *BRIEFLY).code != 0
    assert hetzner.changes() == []


@pytest.mark.parametrize("early", [False, True])
def test_down_ends_only_once_the_volume_is_free(
    hetzner: Cloud, node: HetznerNode, volume: Volume, early: bool
) -> None:
    hetzner.shows_changes_early, hetzner.delays.detach = early, 1.5
    node.run(*DOWN).ok()
    assert (volume.holders, hetzner.losers()) == ([], [node.instance])


def test_down_leaves_a_recorded_volume_that_another_has_now(
    hetzner: Cloud, node: HetznerNode, volume: Volume
) -> None:
    node.run(*UP).ok()
    node.reboot()
    hetzner.detach(volume)
    hetzner.attach(volume, hetzner.add_instance())
    node.run(*DOWN).ok()
    node.run("down", "--id", volume.id).ok()
    assert hetzner.changes() == []


@pytest.mark.parametrize("flags", [(), ("--force",)])
def test_volume_detach_takes_it_only_from_the_server_that_is_named(
    hetzner: Cloud, node: HetznerNode, flags: tuple[str, ...]
) -> None:
    holder, other = hetzner.add_instance(), hetzner.add_instance()
    free, held = hetzner.add_volume(), hetzner.add_volume(attached_to=holder)
    detach = ("volume", "detach", *flags)
    node.run(*detach, free.id).ok()
    node.run(*detach, held.id).ok(holder.id)
    node.run(*detach, held.id, "--instance", other.id).ok(holder.id)
    assert hetzner.changes() == []

    if not flags:
        holder.status = "off"
    node.run(*detach, held.id, "--instance", holder.id).ok()
    assert (held.holders, hetzner.losers()) == ([], [holder])


@pytest.mark.parametrize("held", [False, True])
def test_volume_detach_does_not_act_on_its_first_look(hetzner: Cloud, node: HetznerNode, held: bool) -> None:
    volume, heir = hetzner.add_volume(attached_to=node.instance if held else None), hetzner.add_instance()
    hetzner.on("describe").after(mover(hetzner, volume, heir))
    node.run("volume", "detach", volume.id).ok()
    assert (volume.holders, hetzner.changes()) == ([heir], [])


def test_detach_on_failure_looks_first_too(hetzner: Cloud, node: HetznerNode) -> None:
    volume, heir = hetzner.add_volume(TAGS), hetzner.add_instance()
    hetzner.on("detach").after(mover(hetzner, volume, heir))
    hetzner.on("detach").drop()
    assert node.run(*UP, "--format", "never", "--detach-on-failure").code != 0
    assert (volume.holders, len(hetzner.calls("detach"))) == ([heir], 1)


@pytest.mark.parametrize("moves_on", [False, True])
def test_a_stuck_attach_is_not_cancelled(hetzner: Cloud, node: HetznerNode, moves_on: bool) -> None:
    """With this timeout, volinit would cancel it after 5 s on a cloud whose detach names the holder."""
    volume, heir = hetzner.add_volume(TAGS, files=FILES), hetzner.add_instance()
    hetzner.shows_changes_early, hetzner.delays.attach = True, math.inf
    if moves_on:
        hetzner.on("get_action").after(mover(hetzner, volume, heir))
    node.run(*UP, "--timeout", "12s").expect(4, volume.id)
    assert (volume.holders, hetzner.calls("detach")) == ([heir if moves_on else node.instance], [])


@pytest.mark.parametrize("early", [False, True])
def test_a_stuck_attach_is_asked_for_again_once_it_has_failed(
    hetzner: Cloud, node: HetznerNode, early: bool
) -> None:
    volume = hetzner.add_volume(TAGS, files=FILES)
    hetzner.shows_changes_early, hetzner.delays.attach = early, math.inf
    up = node.start(*UP, "--timeout", "60s")
    [stuck] = wait_until(lambda: hetzner.history, "the attach")
    hetzner.wait_for_calls("get_action", 2)
    with hetzner.lock:
        hetzner.delays.attach, volume.server = 0, None
        hetzner.finish(stuck, ApiError("timeout", "the action took too long"))
    up.wait().ok()
    assert node.has_mounted(volume, DATA)
    assert hetzner.calls("detach") == []

"""Work that goes well, and a new short wait, are not slowed by the budget."""

import time

import pytest

from support.clouds import ALWAYS
from support.hetzner import Cloud, HetznerNode
from support.usual import CREATE_ANYWHERE, DATA, FILES, TAGS, UP

pytestmark = pytest.mark.full


@pytest.mark.parametrize("command", ["up", "down"])
def test_eight_volumes_take_their_turns_without_a_refusal(
    hetzner: Cloud, node: HetznerNode, command: str
) -> None:
    hetzner.bytes_per_gib = 4 << 20
    for name in "abcdefgh":
        hetzner.add_volume({"n": name}, files=FILES)
    node.write(
        "/etc/volinit.toml", "".join(f'[volume.{n}]\ntag = "n={n}"\nmount = "/mnt/{n}"\n' for n in "abcdefgh")
    )
    if command == "down":
        node.run("up").ok()
    hetzner.log.clear()
    hetzner.delays.attach = hetzner.delays.detach = 3
    node.run(command, "--timeout", "150s", timeout=200).ok()
    assert [call for call in hetzner.calls() if call.error == "locked"] == []


def test_runs_that_timed_out_leave_no_long_pause_to_the_next(hetzner: Cloud, node: HetznerNode) -> None:
    volume = hetzner.add_volume(TAGS, files=FILES, attached_to=hetzner.add_instance())
    for _ in range(9):
        node.run(*UP, "--timeout", "5s").expect(4)
    hetzner.log.clear()
    up = node.start(*UP, "--timeout", "10m")
    hetzner.wait_for_calls("get_server")
    hetzner.detach(volume)
    up.wait(70).ok()
    assert node.has_mounted(volume, DATA)


@pytest.mark.parametrize("obstacle", ["a create that fails late", "a full project", "a read-only token"])
def test_a_unit_that_keeps_being_refused_stays_within_its_share(
    hetzner: Cloud, node: HetznerNode, obstacle: str
) -> None:
    """That is a call each 20 s, after the first minute."""
    if obstacle == "a create that fails late":
        hetzner.on("create", times=ALWAYS).fail_later("action_failed")
    elif obstacle == "a full project":
        hetzner.on("create", times=ALWAYS).error("resource_limit_exceeded", status=403)
    else:
        node.instance.token.read_only = True
        hetzner.add_volume(TAGS)
    up = node.start(*UP, *CREATE_ANYWHERE, "--keep-trying", "--timeout", "never")
    time.sleep(60)
    hetzner.log.clear()
    time.sleep(140)
    assert up.running and len(hetzner.calls()) <= 7

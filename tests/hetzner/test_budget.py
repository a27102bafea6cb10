"""A project has 3,600 calls an hour, which every node and every other tool share."""

import time

import pytest

from support.hetzner import Cloud, HetznerNode
from support.usual import DATA, FILES, TAGS, UP

# Ten waiting nodes may use half of them.
SECONDS_A_CALL = 3600 / (3600 / 2 / 10)
# A run that can succeed must not wait, so its first and last lists and its look at a holder come at once.
CALLS_OF_A_RESTART = 3


def test_a_replacement_and_a_reboot_each_take_two_calls(hetzner: Cloud, node: HetznerNode) -> None:
    hetzner.add_volume(TAGS, files=FILES)
    node.run(*UP).ok()
    assert [action for action in hetzner.actions() if action != "get_action"] == [
        "list_volumes",
        "attach_volume",
    ]
    node.reboot()
    hetzner.log.clear()
    node.run(*UP).ok()
    assert hetzner.actions() == ["list_volumes", "list_volume_actions"]


def test_a_spent_limit_is_not_waited_out_until_its_reset(hetzner: Cloud, node: HetznerNode) -> None:
    """The reset is an hour away, but a call comes back each second."""
    volume = hetzner.add_volume(TAGS, files=FILES)
    hetzner.on("list").before(lambda _: hetzner.throttle(calls_left=-1))
    node.run(*UP).ok()
    assert hetzner.calls()[0].error == "rate_limit_exceeded"
    assert node.has_mounted(volume, DATA)


@pytest.mark.full
@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    ("obstacle", "count", "timeout"),
    [
        ("a holder", 1, "never"),
        ("a holder", 3, "never"),
        ("a holder", 3, "60s"),
        ("no volume", 1, "60s"),
        ("a locked server", 3, "never"),
        ("a stuck attach", 1, "never"),
        ("a failing API", 1, "never"),
    ],
)
def test_a_long_wait_stays_within_the_nodes_share(
    hetzner: Cloud, node: HetznerNode, obstacle: str, count: int, timeout: str
) -> None:
    """The first minute may be quick. The next three are counted, and no restart makes them quick."""
    names = [f"v{number}" for number in range(count)]
    node.write(
        "/etc/volinit.toml", "".join(f'[volume.{n}]\ntag = "n={n}"\nmount = "/mnt/{n}"\n' for n in names)
    )
    for name in names if obstacle != "no volume" else []:
        hetzner.add_volume(
            {"n": name}, attached_to=hetzner.add_instance() if obstacle == "a holder" else None
        )
    if obstacle == "a locked server":
        hetzner.begin("attach_to_network", node.instance)
    if obstacle == "a stuck attach":
        hetzner.delays.attach = float("inf")
    if obstacle == "a failing API":
        hetzner.on("*", times=3600).error("unavailable")

    began, runs = time.monotonic(), []
    while time.monotonic() < began + 240:
        if not runs or not runs[-1].running:
            runs.append(node.start("up", "--keep-trying", "--timeout", timeout))
        time.sleep(1)

    assert (len(runs) > 1) == (timeout != "never")
    late = [call for call in hetzner.calls() if 60 <= call.time - began < 240]
    print(f"{len(late)} of {len(hetzner.calls())} calls came late, in {len(runs)} runs")
    assert 0 < len(late) <= 180 / SECONDS_A_CALL + (len(runs) - 1) * count * CALLS_OF_A_RESTART

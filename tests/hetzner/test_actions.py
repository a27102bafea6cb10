"""Actions that fail after they were accepted, and servers that do one thing at a time."""

import pytest

from support.clouds import ALWAYS
from support.hetzner import Cloud, HetznerNode
from support.usual import DATA, DOWN, FILES, TAGS, UP

NAMES = ("data", "wal", "logs")
CONFIG = "".join(f'[volume.{name}]\ntag = "role={name}"\nmount = "/mnt/{name}"\n' for name in NAMES)


@pytest.mark.parametrize("code", ["server_error", "action_failed", "locked", "volume_already_attached"])
def test_an_attach_that_fails_late_for_a_passing_reason_is_repeated(
    hetzner: Cloud, node: HetznerNode, code: str
) -> None:
    volume = hetzner.add_volume(TAGS, files=FILES)
    hetzner.on("attach").fail_later(code)
    node.run(*UP).ok()
    assert node.has_mounted(volume, DATA)
    assert hetzner.changes() == ["attach_volume"] * 2


@pytest.mark.parametrize("command", ["up", "volume attach"])
def test_a_lasting_late_failure_is_told_in_hetzners_words(
    hetzner: Cloud, node: HetznerNode, command: str
) -> None:
    volume = hetzner.add_volume(TAGS, files=FILES)
    hetzner.on("attach").fail_later("user_action_required", "Power the server off and on.")
    result = node.run(*(UP if command == "up" else ("volume", "attach", volume.id)))
    assert result.code != 0 and "Power the server off and on" in result.stderr
    assert (hetzner.changes(), node.mounted(DATA)) == (["attach_volume"], None)


def test_the_device_is_proof_enough_if_the_action_cannot_be_read(hetzner: Cloud, node: HetznerNode) -> None:
    volume = hetzner.add_volume(TAGS, files=FILES)
    held = hetzner.on("get_action", times=ALWAYS)
    hetzner.delays.attach = float("inf")
    held.refuse("internal")
    up = node.start(*UP)
    hetzner.wait_for_calls("get_action")
    hetzner.attach(volume, node.instance)
    up.wait().ok()
    assert node.has_mounted(volume, DATA)


def test_a_create_that_fails_late_leaves_one_volume_or_says_why(hetzner: Cloud, node: HetznerNode) -> None:
    hetzner.on("create").fail_later("no_space_left_in_location", "There is no space in fsn1.")
    result = node.run(*UP, "--create", "--size", "10G")
    assert result.code != 0 and "no space in fsn1" in result.stderr
    assert (hetzner.volumes, hetzner.changes()) == ([], ["create_volume"])


def test_a_resize_that_fails_late_is_a_failure(hetzner: Cloud, node: HetznerNode) -> None:
    volume = hetzner.add_volume(TAGS)
    hetzner.on("resize").fail_later("no_space_left_in_location", "There is no space in fsn1.")
    result = node.run("volume", "resize", volume.id, "--size", "20G")
    assert result.code != 0 and "no space in fsn1" in result.stderr
    assert volume.size == 10


def test_a_detach_that_fails_late_for_good_is_a_failure(hetzner: Cloud, node: HetznerNode) -> None:
    hetzner.add_volume(TAGS, files=FILES, attached_to=node.instance)
    hetzner.on("detach").fail_later("user_action_required", "Power the server off and on.")
    result = node.run(*DOWN)
    assert result.code != 0 and "Power the server off and on" in result.stderr


def test_several_volumes_take_turns_on_their_server(hetzner: Cloud, node: HetznerNode) -> None:
    volumes = {name: hetzner.add_volume({"role": name}, files=FILES) for name in NAMES}
    node.write("/etc/volinit.toml", CONFIG)
    hetzner.delays.attach = hetzner.delays.detach = 1
    other_tools = hetzner.begin("attach_to_network", node.instance)
    hetzner.on("attach").after(lambda _: hetzner.finish(other_tools))

    node.run("up").ok()
    assert all(node.has_mounted(volume, f"/mnt/{name}") for name, volume in volumes.items())
    assert "locked" in [call.error for call in hetzner.calls("attach")]

    node.run("down").ok()
    assert (hetzner.attached_to(node.instance), hetzner.losers()) == ([], [node.instance] * len(NAMES))


def test_a_locked_server_is_no_reason_to_create_or_to_pass_over_a_pool(
    hetzner: Cloud, node: HetznerNode
) -> None:
    volume = hetzner.add_volume(TAGS, files=FILES)
    hetzner.on("attach", times=2).error("locked", "cannot perform operation because server is locked")
    node.run(*UP, "--pool", "--create", "--pool-size", "3", "--size", "10G").ok()
    assert hetzner.volumes == [volume] and node.has_mounted(volume, DATA)


def test_a_server_that_stays_locked_is_named_at_the_deadline(hetzner: Cloud, node: HetznerNode) -> None:
    hetzner.add_volume(TAGS, files=FILES)
    hetzner.begin("attach_to_network", node.instance)
    result = node.run(*UP, "--timeout", "4s")
    assert result.code != 0 and "server is locked" in result.stderr.splitlines()[-1]


def test_a_seventeenth_volume_is_refused_at_once(hetzner: Cloud, node: HetznerNode) -> None:
    hetzner.bytes_per_gib = 4096
    for _ in range(16):
        hetzner.add_volume(attached_to=node.instance)
    hetzner.add_volume(TAGS)
    result = node.run(*UP)
    assert result.code != 0 and "as many volumes as it may" in result.stderr
    assert hetzner.changes() == ["attach_volume"]

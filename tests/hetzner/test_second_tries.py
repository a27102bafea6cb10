"""What one run leaves behind, or a wrong token hides, does not mislead the next."""

import contextlib
import math
from collections.abc import Iterator, Mapping
from pathlib import Path

import pytest

from support import wait_until
from support.clouds import ALWAYS
from support.clouds.faults import Refusal
from support.hetzner import Cloud, HetznerNode
from support.usual import BRIEFLY, CREATE_ANYWHERE, DATA, DOWN, FILES, TAGS, UP, VOLUME


@pytest.fixture
def of_another_project(hetzner: Cloud, scratch: Path) -> Iterator[Mapping[str, str]]:
    """The environment of a token whose project has nothing in it."""
    other = Cloud(scratch / "other")
    yield other.laptop_env()
    other.close()


@pytest.mark.parametrize("ends", ["killed", "timed out", "by another machine"])
def test_up_does_not_mount_a_volume_that_is_detaching(hetzner: Cloud, node: HetznerNode, ends: str) -> None:
    volume = hetzner.add_volume(TAGS, files=FILES)
    node.run(*UP).ok()
    hetzner.delays.detach = math.inf
    if ends == "killed":
        down = node.start(*DOWN)
        wait_until(lambda: hetzner.losers(), "the detach")
        down.kill_group()
    elif ends == "timed out":
        assert node.run(*DOWN, *BRIEFLY).code != 0
    else:
        node.run(*DOWN, "--keep-attached").ok()
        hetzner.launch().run(
            "volume", "detach", volume.id, "--force", "--instance", node.instance.id, *BRIEFLY
        )
    assert hetzner.is_locked(volume) and not node.mounted(DATA)

    result = node.run(*UP, *BRIEFLY, "--", "echo", "the service runs")

    assert result.code != 0 and not node.mounted(DATA), result


def test_down_with_another_projects_token_does_not_say_detached(
    hetzner: Cloud, node: HetznerNode, of_another_project: Mapping[str, str]
) -> None:
    volume = hetzner.add_volume(TAGS, files=FILES)
    node.run(*UP).ok()
    result = node.run(*DOWN, env=of_another_project)
    assert volume.holders == [node.instance]
    assert result.code != 0 and "project" in result.stderr and node.mounted(DATA), result


@pytest.mark.parametrize("selector", ["--tag", "--id", "--node-tag"])
def test_a_reboot_does_without_another_projects_token(
    hetzner: Cloud, of_another_project: Mapping[str, str], selector: str
) -> None:
    node, volume = hetzner.launch(TAGS), hetzner.add_volume(TAGS, files=FILES)
    up = ("up", selector, {"--tag": "cluster=prod", "--id": volume.id, "--node-tag": "cluster"}[selector])
    node.run(*up, "--mount", DATA).ok()
    node.reboot()
    node.run(*up, "--mount", DATA, *BRIEFLY, env=of_another_project).ok()


def test_up_names_another_projects_token(
    hetzner: Cloud, node: HetznerNode, of_another_project: Mapping[str, str]
) -> None:
    hetzner.add_volume(TAGS, files=FILES)
    result = node.run(*UP, *BRIEFLY, env=of_another_project)
    assert "project" in result.stderr, result


def test_check_fails_with_another_projects_token(
    hetzner: Cloud, node: HetznerNode, of_another_project: Mapping[str, str]
) -> None:
    hetzner.add_volume(TAGS, files=FILES)
    node.run("check", *VOLUME, *CREATE_ANYWHERE, env=of_another_project).expect(1)


def test_a_pool_passes_over_a_member_that_stays_locked(hetzner: Cloud, node: HetznerNode) -> None:
    """Another server's attach of it is stuck, so it still shows as free."""
    other = hetzner.add_instance()
    for _ in range(2):
        hetzner.add_volume(TAGS, files=FILES)
    hetzner.on("attach").before(
        lambda call: hetzner.begin("attach_volume", hetzner.find_volume(call.ids[0]), other)
    )
    node.run(*UP, "--pool", "--timeout", "15s").ok()


def test_a_detach_that_is_refused_for_maintenance_is_told_so(hetzner: Cloud, node: HetznerNode) -> None:
    hetzner.add_volume(TAGS, files=FILES)
    node.run(*UP).ok()
    hetzner.on("detach", times=ALWAYS).error("maintenance", "under maintenance", status=503)
    result = node.run(*DOWN, *BRIEFLY)
    assert "maintenance" in result.stderr.splitlines()[-1] and node.mounted(DATA), result


def test_no_detach_follows_a_killed_runs_that_is_still_on_its_way(hetzner: Cloud, node: HetznerNode) -> None:
    volume = hetzner.add_volume(TAGS, files=FILES)
    node.run(*UP).ok()
    delayed = hetzner.on("detach").hold()
    down = node.start(*DOWN)
    hetzner.wait_for_calls("detach")
    down.kill_group()

    node.run(*DOWN, *BRIEFLY).expect(4)
    assert len(hetzner.calls("detach")) == 1
    delayed.remove()

    wait_until(lambda: not volume.holders, "the first detach")
    assert hetzner.losers() == [node.instance]


@pytest.mark.full
def test_labels_that_move_while_the_server_is_locked_are_followed(hetzner: Cloud, node: HetznerNode) -> None:
    old, new = hetzner.add_volume(TAGS, files={"db": "old"}), hetzner.add_volume(files={"db": "new"})
    lock = hetzner.begin("attach_to_network", node.instance)
    up = node.start(*UP)
    hetzner.wait_for_calls("attach")
    hetzner.retag(old, {})
    hetzner.retag(new, TAGS)
    hetzner.wait_for_calls("list_volumes", 2)
    hetzner.finish(lock)
    up.wait().ok()
    assert node.read(f"{DATA}/db") == "new"


def test_a_volume_that_shows_as_free_early_is_not_yet_detached(hetzner: Cloud, node: HetznerNode) -> None:
    volume = hetzner.add_volume(TAGS, files=FILES)
    node.run(*UP).ok()
    hetzner.shows_changes_early, hetzner.delays.detach = True, math.inf
    hetzner.on("detach").drop(applied=True)
    node.run(*DOWN, *BRIEFLY).expect(4, "detaching")
    node.run(*UP, *BRIEFLY).expect(4, "detach")
    assert hetzner.is_locked(volume) and not node.mounted(DATA)


@pytest.mark.parametrize("fault", ["internal", "throttled"])
def test_one_failed_look_does_not_hide_anothers_detach(
    hetzner: Cloud, node: HetznerNode, fault: Refusal
) -> None:
    volume = hetzner.add_volume(TAGS, files=FILES, attached_to=node.instance)
    hetzner.begin("detach_volume", volume, node.instance)
    hetzner.on("list_volume_actions").refuse(fault)
    node.run(*UP, "--timeout", "3s").expect(4, "detach")
    assert not node.mounted(DATA)


def test_a_resize_does_not_hold_up_a_reboot(hetzner: Cloud, node: HetznerNode) -> None:
    volume = hetzner.add_volume(TAGS, files=FILES, attached_to=node.instance)
    hetzner.begin("resize_volume", volume, node.instance)
    node.run(*UP, "--timeout", "10s").ok()


def test_a_resize_does_not_send_a_pool_node_to_another_member(hetzner: Cloud, node: HetznerNode) -> None:
    own = hetzner.add_volume(TAGS, files={"db": "own"})
    node.run(*UP, "--pool").ok()
    node.reboot()
    hetzner.detach(own)
    hetzner.add_volume(TAGS, files={"db": "other"})
    resize = hetzner.begin("resize_volume", own)
    hetzner.on("list_volume_actions").after(lambda _: hetzner.finish(resize))
    node.run(*UP, "--pool").ok()
    assert node.read(f"{DATA}/db") == "own"


def test_a_project_with_the_same_labels_is_not_taken_for_this_one(
    hetzner: Cloud, node: HetznerNode, scratch: Path
) -> None:
    volume = hetzner.add_volume(TAGS, files=FILES, attached_to=node.instance)
    with contextlib.closing(Cloud(scratch / "staging", seed="staging")) as staging:
        staging.add_volume(TAGS)
        node.run(*DOWN, env=staging.laptop_env()).expect(5, "project")
        node.run(*UP).ok()
        node.reboot()
        node.run(*UP, env=staging.laptop_env()).ok("record")
    assert node.has_mounted(volume, DATA)

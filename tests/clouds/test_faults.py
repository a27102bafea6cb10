"""Throttling, replies that are lost or wrong, and changes that fail after they were accepted."""

import math
import threading
from collections.abc import Callable

import pytest

from support import PATIENCE, wait_until
from support.clouds import ALWAYS, AnyCloud, Call, LoopNode, Proceed, Rule, Volume
from support.server import Reply
from support.usual import CREATE_ANYWHERE, DATA, DOWN, FILES, TAGS, UP

# Whether the change was made or not, the caller cannot tell.
UNCERTAIN: dict[str, Callable[[Rule], Rule]] = {
    "lost": lambda rule: rule.drop(applied=True),
    "never-arrived": lambda rule: rule.drop(),
    "error-after-success": lambda rule: rule.refuse("internal", applied=True),
}


class TestThrottling:
    def test_each_call_of_a_volumes_life_outlasts_it(self, cloud: AnyCloud, node: LoopNode) -> None:
        for kind in ("list", "create", "attach", "detach"):
            cloud.on(kind).refuse("throttled")
        node.run(*UP, *CREATE_ANYWHERE).ok()
        [volume] = cloud.volumes
        assert node.has_mounted(volume, DATA)
        node.run(*DOWN).ok()
        assert volume.holders == []

    def test_it_is_never_taken_for_an_empty_list(
        self, cloud: AnyCloud, node: LoopNode, briefly: tuple
    ) -> None:
        cloud.on("list", times=ALWAYS).refuse("throttled")
        node.run(*UP, *CREATE_ANYWHERE, *briefly).expect(5)
        assert cloud.changes() == []
        assert len(cloud.calls("list")) < 15


@pytest.mark.parametrize("fault", UNCERTAIN)
class TestUncertainReplies:
    def test_to_attach(self, cloud: AnyCloud, node: LoopNode, fault: str) -> None:
        volume = cloud.add_volume(TAGS, files=FILES)
        UNCERTAIN[fault](cloud.on("attach"))
        node.run(*UP).ok()
        assert node.has_mounted(volume, DATA) and node.read(f"{DATA}/db") == "precious"
        assert not cloud.calls("detach")

    def test_to_detach(self, cloud: AnyCloud, node: LoopNode, mounted: Volume, fault: str) -> None:
        UNCERTAIN[fault](cloud.on("detach"))
        node.run(*DOWN).ok()
        assert mounted.holders == []

    @pytest.mark.core
    def test_to_create(self, cloud: AnyCloud, node: LoopNode, fault: str) -> None:
        UNCERTAIN[fault](cloud.on("create"))
        node.run(*UP, *CREATE_ANYWHERE).ok()
        [volume] = cloud.volumes
        assert node.has_mounted(volume, DATA)

    def test_to_a_change_of_tags(self, cloud: AnyCloud, node: LoopNode, fault: str) -> None:
        UNCERTAIN[fault](cloud.on("tag"))
        node.run(*UP, *CREATE_ANYWHERE, "--format", "tagged").ok()
        [volume] = cloud.volumes
        assert volume.tags.items() >= TAGS.items()
        assert not {"volinit:format", "volinit_format"} & volume.tags.keys()
        assert node.has_mounted(volume, DATA)


@pytest.mark.core
def test_lost_replies_take_no_second_volume_of_a_pool(cloud: AnyCloud, node: LoopNode) -> None:
    volumes = [cloud.add_volume(TAGS) for _ in range(3)]
    cloud.delays.attach = 1
    for kind in ("attach", "detach"):
        cloud.on(kind).drop(applied=True)
    node.run(*UP, "--pool").ok()
    assert len(cloud.attached_to(node.instance)) == 1
    node.run(*DOWN, "--pool").ok()
    assert [volume.holders for volume in volumes] == [[]] * 3


@pytest.mark.parametrize("is_lost", [False, True], ids=["answered", "lost"])
def test_down_is_done_when_the_replacement_has_already_taken_the_volume(
    cloud: AnyCloud, node: LoopNode, mounted: Volume, is_lost: bool
) -> None:
    replacement = cloud.add_instance()

    def hand_over(_: Call, proceed: Proceed) -> Reply:
        reply = proceed()
        wait_until(lambda: not mounted.holders, "the detach")
        cloud.attach(mounted, replacement)
        return Reply(raw=[]) if is_lost else reply

    cloud.on("detach").do(hand_over)
    node.run(*DOWN).ok()
    assert mounted.holders == [replacement]


def test_detach_on_failure_counts_an_attach_whose_reply_was_lost(cloud: AnyCloud, node: LoopNode) -> None:
    volume = cloud.add_volume(TAGS)
    cloud.on("attach").drop(applied=True)
    node.run(*UP, "--format", "never", "--detach-on-failure").expect(6)
    wait_until(lambda: not volume.holders, "the detach")


def test_a_run_killed_during_the_attach_is_finished_by_the_next(cloud: AnyCloud, node: LoopNode) -> None:
    volume, cloud.delays.attach = cloud.add_volume(TAGS), 1
    is_accepted = threading.Event()
    cloud.on("attach").hang(applied=True)
    cloud.on("attach").after(lambda _: is_accepted.set())
    up = node.start(*UP)
    assert is_accepted.wait(PATIENCE)
    up.kill()
    node.run(*UP).ok()
    assert node.has_mounted(volume, DATA)
    # Where an attach is an operation, no holder may show until it is over, so the next run may ask again.
    may_repeat = "late failures" not in cloud.lacks
    assert cloud.kinds_of_changes() == ["attach"] or (may_repeat and not cloud.calls("detach"))


def test_the_deadline_ends_the_wait_for_an_attach_that_never_ends(
    cloud: AnyCloud, node: LoopNode, briefly: tuple
) -> None:
    volume, cloud.delays.attach = cloud.add_volume(TAGS), math.inf
    node.run(*UP, *briefly).expect(4, volume.id)


@pytest.mark.needs("late failures")
class TestFailuresAfterAcceptance:
    @pytest.mark.core
    def test_an_attach_is_tried_again(self, cloud: AnyCloud, node: LoopNode) -> None:
        volume = cloud.add_volume(TAGS, files=FILES)
        cloud.on("attach").fail_later()
        node.run(*UP).ok()
        assert node.has_mounted(volume, DATA)
        assert cloud.kinds_of_changes() == ["attach"] * 2

    def test_attaches_that_all_fail_are_an_error(
        self, cloud: AnyCloud, node: LoopNode, briefly: tuple
    ) -> None:
        volume = cloud.add_volume(TAGS)
        cloud.on("attach", times=ALWAYS).fail_later()
        result = node.run(*UP, *briefly)
        assert result.code in (4, 5) and volume.id in result.stderr
        assert not node.mounted(DATA) and volume.is_zeros()

    @pytest.mark.core
    def test_a_detach_is_not_called_done(self, cloud: AnyCloud, node: LoopNode, mounted: Volume) -> None:
        cloud.on("detach").fail_later()
        node.run(*DOWN).ok()
        assert mounted.holders == []


@pytest.mark.full
@pytest.mark.needs("abrupt detaches")
def test_an_attach_that_ends_after_the_timeout_is_undone(cloud: AnyCloud, node: LoopNode) -> None:
    volume = cloud.add_volume(TAGS, files=FILES)
    cloud.delays.attach = 5
    node.run(*UP, "--timeout", "3s", "--detach-on-failure").expect(4, f"detached {volume.id}")
    assert (volume.holders, cloud.kinds_of_changes()) == ([], ["attach", "detach"])

"""`--pool` against EC2's stale reads, and the request of an earlier run. tests/clouds has the rest."""

from collections.abc import Callable

import pytest

from support import wait_until
from support.aws import Cloud, Ec2Node
from support.usual import BRIEFLY, CREATE, TAGS, UP

POOL = (*UP, "--pool")


def test_a_lost_race_moves_on_to_another_volume(aws: Cloud, node: Ec2Node) -> None:
    for _ in range(2):
        aws.add_volume(TAGS)
    rival = aws.add_instance()
    aws.on("AttachVolume").before(
        lambda call: aws.attach(aws.resources.volumes[call.params["VolumeId"]], rival)
    )
    node.run(*POOL).ok()
    assert len(aws.attached_to(node.instance)) == len(aws.attached_to(rival)) == 1


@pytest.mark.parametrize("how", ["lost", "error"])
def test_an_uncertain_attach_is_settled_before_another_is_tried(
    aws: Cloud, launch: Callable[..., Ec2Node], how: str
) -> None:
    volumes, nodes = [aws.add_volume(TAGS) for _ in range(3)], [launch() for _ in range(3)]
    aws.delays.attach = 1.5
    for node in nodes:
        aws.on("DescribeVolumes", times=3, instance=node.instance).stale()
        rule = aws.on("AttachVolume", instance=node.instance)
        rule.drop(applied=True) if how == "lost" else rule.error("InternalError", applied=True)
    for run in [node.start(*POOL) for node in nodes]:
        run.wait().ok()
    assert {volume.holders[0] for volume in volumes} == {node.instance for node in nodes}


def test_a_rerun_after_a_kill_takes_no_second_volume_on_a_stale_read(aws: Cloud, node: Ec2Node) -> None:
    for _ in range(8):
        aws.add_volume(TAGS)
    aws.delays.attach = 2
    aws.on("DescribeVolumes", times=2).stale()
    aws.on("AttachVolume").hang(applied=True)
    killed = node.start(*POOL)
    wait_until(lambda: aws.attached_to(node.instance), "the attach")
    killed.kill()
    node.run(*POOL).ok()
    assert len(aws.attached_to(node.instance)) == 1


def test_two_runs_on_one_node_take_one_volume(aws: Cloud, node: Ec2Node) -> None:
    for _ in range(8):
        aws.add_volume(TAGS)
    aws.on("DescribeVolumes", times=2).stale()
    for run in [node.start(*POOL) for _ in range(2)]:
        run.wait().ok()
    assert len(aws.attached_to(node.instance)) == 1


class TestPoolSize:
    @pytest.mark.parametrize("by_hand", [0, 1])
    def test_racing_nodes_never_exceed_it(
        self, aws: Cloud, launch: Callable[..., Ec2Node], by_hand: int
    ) -> None:
        for _ in range(by_hand):
            aws.add_volume(TAGS, attached_to=aws.add_instance())
        nodes = [launch() for _ in range(6)]
        for node in nodes:
            aws.on("DescribeVolumes", times=2, instance=node.instance).stale()
        runs = [node.start(*POOL, *CREATE, "--pool-size", 3) for node in nodes]
        wait_until(lambda: sum(not run.running for run in runs) >= 3 - by_hand, "the winners")
        aws.wait_for_calls("DescribeVolumes", len(aws.calls("DescribeVolumes")) + 6)
        assert sorted(run.kill().code for run in runs) == [-9] * (3 + by_hand) + [0] * (3 - by_hand)
        assert len(aws.volumes) == 3


class TestAnEarlierRunsRequest:
    CREATING = (*POOL, *CREATE, "--pool-size", "1")

    def test_a_volume_that_is_not_listed_is_waited_for_only_while_the_request_is_new(
        self, aws: Cloud, node: Ec2Node
    ) -> None:
        aws.on("AttachVolume").hang()
        run = node.start(*self.CREATING)
        aws.wait_for_calls("AttachVolume")
        run.kill()
        [asked_for] = aws.volumes
        aws.remove_volume(asked_for)

        node.run(*self.CREATING, *BRIEFLY).expect(4, asked_for.id)
        assert aws.volumes == []
        node.sh("touch -d '20 seconds ago' /run/volinit/*.attaching")
        assert asked_for.id not in node.run(*self.CREATING).ok().stderr

    def test_a_detach_ends_it(self, aws: Cloud, node: Ec2Node) -> None:
        node.run(*self.CREATING).ok()
        [first] = aws.volumes
        node.run("down", "--id", first.id).ok()
        aws.remove_volume(first)
        assert first.id not in node.run(*self.CREATING).ok().stderr

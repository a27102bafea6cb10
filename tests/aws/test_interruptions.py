"""Whichever call is cut short, the job ends with one volume and the data."""

import itertools
from collections.abc import Callable

import pytest

from support import wait_until
from support.aws import Cloud, Ec2Node
from support.usual import CREATE, DATA, DOWN, FILES, TAGS, UP


def kill_at_call(aws: Cloud, node: Ec2Node, number: int, *args: str) -> bool:
    """Kills volinit once its call of this number has taken effect. False if it finished first."""
    # In a loop's last round, volinit finishes before this call.
    fault = aws.on("*", skip=number, instance=node.instance).hang(applied=True).may_stay_unused()
    run = node.start(*args)
    wait_until(
        lambda: not run.running or any(call.error == "fault" for call in aws.calls("*", node.instance)), "it"
    )
    result = run.kill()
    fault.remove()
    if not fault.hits:
        result.ok()
    return bool(fault.hits)


def discard(aws: Cloud, node: Ec2Node) -> None:
    node.shut_down()
    aws.terminate(node.instance)


@pytest.mark.parametrize(
    "flags", [[], ["--pool", "--pool-size", "1"], ["--format", "tagged"]], ids=["plain", "pool", "tagged"]
)
def test_a_first_boot_killed_at_any_call_is_finished_by_another_node(
    aws: Cloud, launch: Callable[..., Ec2Node], flags: list[str]
) -> None:
    aws.delays.create = 0
    for number in itertools.count():
        command = ("up", "--tag", f"round={number}", "--mount", DATA, *CREATE, *flags)
        first, second = launch(), launch()
        if not kill_at_call(aws, first, number, *command):
            break
        discard(aws, first)
        second.run(*command).ok()
        assert len(aws.volumes) == number + 1
        assert "volinit:format" not in aws.volumes[-1].tags
    assert number >= 3


def test_a_down_killed_at_any_call_is_finished_by_the_next(
    aws: Cloud, launch: Callable[..., Ec2Node]
) -> None:
    volume = aws.add_volume(TAGS, files=FILES)
    for number in itertools.count():
        node = launch()
        node.run(*UP).ok()
        assert node.read(f"{DATA}/db") == "precious"
        if not kill_at_call(aws, node, number, *DOWN):
            break
        node.run(*DOWN).ok()
        assert volume.state == "available"
    assert number >= 2

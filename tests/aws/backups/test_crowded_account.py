"""Other services' snapshots cost nothing. Calls and bytes are counted, and nothing is timed."""

from collections import Counter
from pathlib import Path

from support.aws import ALWAYS, Ec2Node
from support.aws.wire import Call
from support.campaign import new_world
from support.clouds import Proceed
from support.crowd import go_through_a_life
from support.server import Reply

Cost = tuple[Counter[str], int]


def is_a_poll(call: Call) -> bool:
    """How often something is looked at depends on how soon it is ready."""
    return call.action == "DescribeVolumes" or "SnapshotId.1" in call.params


def costs(scratch: Path, foreign: int) -> dict[str, Cost]:
    """Each command's calls, and the bytes of the lists of snapshots that it got."""
    found: dict[str, Cost] = {}
    sizes: list[int] = []

    def weigh(call: Call, proceed: Proceed) -> Reply:
        reply = proceed()
        assert b">other-" not in reply.body, f"{call} was sent another service's snapshot"
        sizes.append(0 if is_a_poll(call) else len(reply.body))
        return reply

    def measure(name: str, node: Ec2Node, arguments: list[str]) -> None:
        world.aws.log.clear()
        sizes.clear()
        node.run(*arguments).ok()
        found[name] = Counter(call.action for call in world.aws.calls() if not is_a_poll(call)), sum(sizes)

    with new_world(scratch) as world:
        world.aws.on("DescribeSnapshots", times=ALWAYS).do(weigh)
        go_through_a_life(world, measure, foreign=foreign, sets=3)
    return found


def test_no_command_pays_for_the_snapshots_of_others(scratch: Path) -> None:
    alone = costs(scratch, 0)
    assert all(calls["DescribeSnapshots"] for calls, _ in alone.values())
    crowded = costs(scratch, 2000)
    # The volumes of `up` race, and how often one looks depends on the other. It too was sent nothing foreign.
    del alone["up, from latest"], crowded["up, from latest"]
    assert crowded == alone

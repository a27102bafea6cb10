"""Nodes that want the same volumes at the same moment."""

import threading

from support import PATIENCE, wait_until
from support.clouds import AnyCloud, Call, LoopNode, Proceed
from support.node import Argument
from support.process import Process
from support.server import Reply
from support.usual import DATA


def line_up(cloud: AnyCloud, pattern: str, count: int) -> None:
    """Holds each such call until `count` have come, and each reply until all are answered."""
    barrier = threading.Barrier(count, timeout=PATIENCE)

    def together(_: Call, proceed: Proceed) -> Reply:
        barrier.wait()
        reply = proceed()
        barrier.wait()
        return reply

    cloud.on(pattern, times=count).do(together)


def race(cloud: AnyCloud, count: int, *command: Argument) -> dict[LoopNode, Process]:
    nodes = [cloud.launch() for _ in range(count)]
    return {node: node.start(*command) for node in nodes}


def only_winner(runs: dict[LoopNode, Process]) -> LoopNode:
    """Waits until one has succeeded and the others are waiting for it."""
    winner = wait_until(lambda: next((node for node in runs if not runs[node].running), None), "a winner")
    runs[winner].wait().ok()
    for loser in set(runs) - {winner}:
        runs[loser].wait_for_log(winner.instance.id)
        assert runs[loser].running and not loser.loops and not loser.mounted(DATA)
    return winner


def kill_once_accepted(cloud: AnyCloud, node: LoopNode, kind: str, *words: str) -> None:
    """Kills the command when its call has taken effect, and before the reply. Clears the log first."""
    cloud.log.clear()
    silence = cloud.on(kind).hang(applied=True)
    run = node.start(*words)
    wait_until(lambda: any(call.error == "fault" for call in cloud.calls(kind)), f"the {kind} to be accepted")
    run.kill_group()
    silence.remove()

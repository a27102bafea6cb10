"""Stopping a command just before one of its calls takes effect."""

from collections.abc import Callable

from support import wait_until
from support.clouds import AnyCloud
from support.node import Node
from support.process import Process


def held_at(
    cloud: AnyCloud, node: Node, action: str, skip: int, *command: str
) -> tuple[Process, Callable[[], None]]:
    """Starts the command, and keeps that call from taking effect until the function is called."""
    gate = cloud.on(action, skip=skip).hold()
    run = node.start(*command)
    wait_until(lambda: gate.hits > 0, action)
    return run, gate.remove


def kill_before(cloud: AnyCloud, node: Node, action: str, skip: int, *command: str) -> None:
    rule = cloud.on(action, skip=skip).hang()
    run = node.start(*command)
    wait_until(lambda: rule.hits > 0, action)
    run.kill()
    rule.remove()

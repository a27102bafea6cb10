"""Stopping a command just before one of its calls takes effect."""

from collections.abc import Callable

from support import wait_until
from support.aws import Cloud
from support.node import Node
from support.process import Process


def held_at(
    aws: Cloud, node: Node, action: str, skip: int, *command: str
) -> tuple[Process, Callable[[], None]]:
    """Starts the command, and keeps that call from taking effect until the function is called."""
    gate = aws.on(action, skip=skip).hold()
    run = node.start(*command)
    wait_until(lambda: gate.hits > 0, action)
    return run, gate.remove


def kill_before(aws: Cloud, node: Node, action: str, skip: int, *command: str) -> None:
    rule = aws.on(action, skip=skip).hang()
    run = node.start(*command)
    wait_until(lambda: rule.hits > 0, action)
    run.kill()
    rule.remove()

"""Runs volinit on a node and kills it at a chosen point."""

import json
import signal
from dataclasses import dataclass
from pathlib import Path

from support import wait_until
from support.clouds import AnyCloud
from support.node import Argument, Env, Node


@dataclass(frozen=True)
class Trace:
    """Each effect is a line such as "mkfs.xfs pwrite /dev/loop3". A kill comes before the last."""

    effects: list[str]
    orphans: list[str]
    code: int

    @property
    def killed(self) -> bool:
        return self.code == -signal.SIGKILL


def trace(node: Node, *args: Argument, kill_at: int = 0, counting: str = "", env: Env | None = None) -> Trace:
    """Sends SIGKILL to volinit alone, just before effect number `kill_at` of those that match `counting`."""
    node.write("/run/tripwire.py", Path(__file__).with_name("tripwire.py").read_text())
    python = ("/usr/bin/python3", "-IS", "/run/tripwire.py")
    result = node.spawn(*python, kill_at, counting, "volinit", *args, env=env).wait().ok()
    return Trace(**json.loads(result.stdout.splitlines()[-1]))


def interrupt_format(node: Node, *args: Argument, at: str, count: int = 1) -> None:
    """Kills volinit at the `count`th effect that matches `at`, which must come."""
    outcome = trace(node, *args, kill_at=count, counting=at)
    assert outcome.killed, outcome


def kill_at_call(cloud: AnyCloud, node: Node, number: int, *args: Argument) -> bool:
    """Kills volinit once its call of that number, from 0, has taken effect. False if it ended first."""
    rule = cloud.on("*", skip=number).hang(applied=True).may_stay_unused()  # The last round never gets there.
    earlier, run = len(cloud.calls()), node.start(*args)
    wait_until(lambda: rule.hits or not run.running, "the call or the end")
    if rule.hits:
        wait_until(
            lambda: any(call.error == "fault" for call in cloud.calls()[earlier:]), "the call's effect"
        )
        run.kill()
    else:
        run.wait().ok()
    rule.remove()
    return rule.hits > 0

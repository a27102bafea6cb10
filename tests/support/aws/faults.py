"""Scripted misbehaviour: `aws.on("AttachVolume", times=2).error("InternalError")`."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from support.aws.model import Instance, Resources
from support.aws.wire import ApiError, Call, failure
from support.server import Reply

if TYPE_CHECKING:
    from support.aws.cloud import Cloud

ALWAYS = sys.maxsize
Proceed = Callable[[], Reply]
Effect = Callable[[Call, Proceed], Reply]


def matches(call: Call, pattern: str) -> bool:
    """A pattern is "AttachVolume", "ec2:*", "imds:*/token" or the like. Only "imds:" ones match metadata."""
    if ":" in pattern:
        return fnmatchcase(call.name, pattern)
    return call.service not in ("imds", "container") and fnmatchcase(call.action, pattern)


class Rule:
    """Chooses calls; one of its methods then says what happens to them. Rules apply in the order made."""

    def __init__(self, cloud: Cloud, pattern: str, times: int, skip: int, instance: Instance | None) -> None:
        self._cloud, self._pattern, self._instance = cloud, pattern, instance
        self._times, self._skip = times, skip
        self._released = threading.Event()
        self.effect: Effect | None = None
        self.hits = 0
        self.must_fire = True

    def __str__(self) -> str:
        return self._pattern

    def may_stay_unused(self) -> Rule:
        """For a rule that is no fault, or that the scenario need not reach. Others must fire."""
        self.must_fire = False
        return self

    def claims(self, call: Call) -> bool:
        if not self.effect or not matches(call, self._pattern) or self._instance not in (None, call.instance):
            return False
        if not self._cloud.sees(call):
            return False
        self._skip -= 1
        if self._skip >= 0 or self.hits >= self._times:
            return False
        self.hits += 1
        return True

    def remove(self) -> None:
        """Ends the fault, and lets go of the calls that it holds."""
        self._times = 0
        self._released.set()

    def do(self, effect: Effect) -> Rule:
        """The general form: `effect(call, proceed)` returns the reply, and `proceed()` serves the call."""
        self.effect = effect
        return self

    def error(
        self,
        code: str,
        message: str = "Scripted failure.",
        *,
        status: int | None = None,
        applied: bool = False,
    ) -> Rule:
        """Answers with an API error; if `applied`, after doing what was asked."""
        return self._instead(lambda call: failure(call, ApiError(code, message, status)), applied)

    def reply(self, status: int, body: bytes = b"", headers: dict[str, str] | None = None) -> Rule:
        return self._instead(lambda _: Reply(status, body, dict(headers or {})))

    def raw(self, pieces: Callable[[], Iterable[bytes]]) -> Rule:
        """Sends these bytes, which may never end, and closes the connection."""
        return self._instead(lambda _: Reply(raw=pieces()))

    def drop(self, *, applied: bool = False) -> Rule:
        """Closes the connection without an answer."""
        return self._instead(lambda _: Reply(raw=[]), applied)

    def hang(self, *, applied: bool = False) -> Rule:
        """Never answers."""

        def silence(_: Call) -> Reply:
            self._released.wait()
            return Reply(raw=[])

        return self._instead(silence, applied)

    def hold(self) -> Rule:
        """Serves the call only after `remove`."""
        return self.before(lambda _: self._released.wait())

    def delay(self, seconds: float) -> Rule:
        return self.before(lambda _: self._released.wait(seconds))

    def trickle(self, seconds_per_byte: float = 0.5) -> Rule:
        """Sends the true reply's headers at once, and its body a byte at a time."""

        def slowly(reply: Reply) -> Iterator[bytes]:
            head, separator, body = reply.encode().partition(b"\r\n\r\n")
            yield head + separator
            for byte in body:
                self._released.wait(seconds_per_byte)
                yield bytes([byte])

        return self.do(lambda _, proceed: Reply(raw=slowly(proceed())))

    def stale(self, view: Resources | None = None) -> Rule:
        """Answers from the state as it is now, or from an earlier `Cloud.view`, whatever happens later."""
        view = view or self._cloud.view()
        region = self._cloud.region
        return self.before(lambda call: setattr(call, "view", view if call.region == region else None))

    def before(self, callback: Callable[[Call], object]) -> Rule:
        def effect(call: Call, proceed: Proceed) -> Reply:
            callback(call)
            return proceed()

        return self.do(effect)

    def after(self, callback: Callable[[Call], object]) -> Rule:
        """Calls back when the call has been served and its reply is not yet sent."""

        def effect(call: Call, proceed: Proceed) -> Reply:
            reply = proceed()
            callback(call)
            return reply

        return self.do(effect)

    def _instead(self, answer: Callable[[Call], Reply], applied: bool = False) -> Rule:
        def effect(call: Call, proceed: Proceed) -> Reply:
            if applied:
                proceed()
            call.error = "fault"
            return answer(call)

        return self.do(effect)


class Bucket:
    """A token bucket, as EC2 keeps one for each account and action."""

    def __init__(self, burst: int, per_second: float) -> None:
        self._burst, self._per_second = burst, per_second
        self._tokens, self._updated = float(burst), time.monotonic()

    def take(self) -> bool:
        now = time.monotonic()
        self._tokens = min(self._burst, self._tokens + (now - self._updated) * self._per_second)
        self._updated = now
        if self._tokens < 1:
            return False
        self._tokens -= 1
        return True


# Burst and refill per second, from EC2's documentation.
EC2_BUCKETS = {
    "DescribeVolumes": (100, 20),
    "DescribeInstances": (100, 20),
    "DescribeSnapshots": (100, 20),
    "DescribeTags": (100, 20),
    "DescribeVolumesModifications": (100, 20),
    "AttachVolume": (50, 5),
    "DetachVolume": (50, 5),
    "ModifyVolume": (50, 5),
    "CreateVolume": (100, 5),
    "DeleteVolume": (100, 5),
    "CreateSnapshot": (100, 5),
    "CreateTags": (100, 10),
}

"""Scripted misbehaviour: `cloud.on("attach", times=2).drop()`."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Generic, Literal, Self, TypeVar

from support.clouds.model import ApiError, Call, Instance
from support.server import Reply

if TYPE_CHECKING:
    from support.clouds.cloud import AnyCloud

ALWAYS = sys.maxsize
Proceed = Callable[[], Reply]
# What every cloud can answer, each in its own words. "internal" is an error of the server.
Refusal = Literal["throttled", "internal", "forbidden"]
C = TypeVar("C", bound=Call)


class Rule(Generic[C]):
    """Chooses calls; one of its methods then says what happens to them. Rules apply in the order made."""

    def __init__(
        self, cloud: AnyCloud, pattern: str, times: int, skip: int, instance: Instance | None
    ) -> None:
        self._cloud, self._pattern, self._instance = cloud, pattern, instance
        self._times, self._skip = times, skip
        self._released = threading.Event()
        self.effect: Callable[[C, Proceed], Reply] | None = None
        self.hits = 0
        self.must_fire = True

    def __str__(self) -> str:
        return self._pattern

    def may_stay_unused(self) -> Self:
        """For a rule that is no fault, or that the scenario need not reach. Others must fire."""
        self.must_fire = False
        return self

    def claims(self, call: C) -> bool:
        if (
            not self.effect
            or not self._cloud.matches(call, self._pattern)
            or self._instance not in (None, call.instance)
        ):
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

    def do(self, effect: Callable[[C, Proceed], Reply]) -> Self:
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
    ) -> Self:
        """Answers with an API error; if `applied`, after doing what was asked."""

        def refusal(call: C) -> Reply:
            call.error = code
            return self._cloud.failure(call, ApiError(code, message, status))

        return self._instead(refusal, applied)

    def refuse(self, why: Refusal, *, applied: bool = False) -> Self:
        code, status = self._cloud.refusals[why]
        return self.error(code, status=status, applied=applied)

    def fail_later(self, code: str | None = None, message: str = "Scripted failure.") -> Self:
        """Accepts the call, whose operation then fails: by default, with an error of the server."""
        error = ApiError(code or self._cloud.refusals["internal"][0], message)
        return self.before(lambda call: setattr(call, "late_error", error))

    def reply(self, status: int, body: bytes = b"", headers: dict[str, str] | None = None) -> Self:
        return self._instead(lambda _: Reply(status, body, dict(headers or {})))

    def raw(self, pieces: Callable[[], Iterable[bytes]]) -> Self:
        """Sends these bytes, which may never end, and closes the connection."""
        return self._instead(lambda _: Reply(raw=pieces()))

    def drop(self, *, applied: bool = False) -> Self:
        """Closes the connection without an answer."""
        return self._instead(lambda _: Reply(raw=[]), applied)

    def hang(self, *, applied: bool = False) -> Self:
        """Never answers."""

        def silence(_: C) -> Reply:
            self._released.wait()
            return Reply(raw=[])

        return self._instead(silence, applied)

    def hold(self) -> Self:
        """Serves the call only after `remove`."""
        return self.before(lambda _: self._released.wait())

    def delay(self, seconds: float) -> Self:
        return self.before(lambda _: self._released.wait(seconds))

    def trickle(self, seconds_per_byte: float = 0.5) -> Self:
        """Sends the true reply's headers at once, and its body a byte at a time."""

        def slowly(reply: Reply) -> Iterator[bytes]:
            head, separator, body = reply.encode().partition(b"\r\n\r\n")
            yield head + separator
            for byte in body:
                self._released.wait(seconds_per_byte)
                yield bytes([byte])

        return self.do(lambda _, proceed: Reply(raw=slowly(proceed())))

    def before(self, callback: Callable[[C], object]) -> Self:
        def effect(call: C, proceed: Proceed) -> Reply:
            callback(call)
            return proceed()

        return self.do(effect)

    def after(self, callback: Callable[[C], object]) -> Self:
        """Calls back when the call has been served and its reply is not yet sent."""

        def effect(call: C, proceed: Proceed) -> Reply:
            reply = proceed()
            callback(call)
            return reply

        return self.do(effect)

    def _instead(self, answer: Callable[[C], Reply], applied: bool = False) -> Self:
        def effect(call: C, proceed: Proceed) -> Reply:
            if applied:
                proceed()
            call.error = "fault"
            return answer(call)

        return self.do(effect)


class Bucket:
    """A token bucket, for a rate limit."""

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

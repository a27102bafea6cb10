"""One account of any cloud: what a scenario arranges, scripts and then inspects."""

import math
import random
import threading
import time
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from email.utils import formatdate
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Generic, Literal, TypeVar

from support import GIB, wait_until
from support.clouds import image
from support.clouds.faults import ALWAYS, Refusal, Rule
from support.clouds.model import ApiError, Call, Hypervisor, Instance, Volume
from support.clouds.node import LoopNode
from support.server import Reply, Request, Server

# The names that a call has on every cloud. "list" finds volumes by their tags, and "describe" reads one.
Kind = Literal["list", "describe", "attach", "detach", "create", "delete", "tag", "resize"]
# What not every cloud has. A "late failure" is that of an attach which the API has accepted.
Feature = Literal["snapshots", "late failures", "abrupt detaches", "lasting names"]

V = TypeVar("V", bound=Volume)
N = TypeVar("N", bound=Instance)
C = TypeVar("C", bound=Call)


@dataclass
class Delays:
    """How many seconds each change takes. `math.inf` is never."""

    attach: float = 0.05
    detach: float = 0.05
    create: float = 0.05
    delete: float = 0.05
    snapshot: float = 0.05
    copy: float = 0.05
    modify: float = 0.05
    optimize: float = 0.5
    device_resize: float = 0.05


class Cloud(ABC, Generic[V, N, C]):
    # volinit's name for the provider.
    name: ClassVar[str]
    node_type: ClassVar[type[LoopNode]]
    # The pattern of `on` for each `Kind`.
    kinds: ClassVar[Mapping[Kind, str]]
    # The code and the HTTP status of each.
    refusals: ClassVar[Mapping[Refusal, tuple[str, int]]]
    lacks: ClassVar[frozenset[Feature]] = frozenset()
    # Of a volume, in GiB.
    smallest_size: ClassVar[int] = 1

    # At least two. Whatever is added without a zone is in the first.
    zones: list[str]

    def __init__(self, directory: Path, seed: str = "") -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self.directory = directory

        # Settings that a scenario may change.
        self.delays = Delays()
        self.clock_offset = 0.0
        # The most that a page of a list holds, whatever the caller asks for.
        self.page_size: int | None = None
        # A smaller GiB makes the images of later volumes smaller.
        self.bytes_per_gib = GIB

        # Held while a call is answered.
        self.lock = threading.RLock()
        self.log: list[C] = []
        # What no output of volinit may hold.
        self.secrets: list[str] = []
        self.nodes: list[LoopNode] = []

        self._random = random.Random(seed)
        self._rules: list[Rule[C]] = []
        self._servers: list[Server] = []
        self._timers: list[threading.Thread] = []
        self._crashes: list[str] = []
        self._closed = threading.Event()

    # Arranging

    @abstractmethod
    def add_instance(
        self,
        tags: Mapping[str, str] | None = None,
        *,
        zone: str | None = None,
        hypervisor: Hypervisor | None = None,
    ) -> N:
        """A running instance, with a metadata service and the right to do anything."""

    @abstractmethod
    def add_volume(
        self,
        tags: Mapping[str, str] | None = None,
        *,
        zone: str | None = None,
        size: int = ...,
        fs: str | None = None,
        files: Mapping[str, str] | None = None,
        attached_to: N | None = None,
    ) -> V:
        """By default it has the smallest size, and its holder's zone. `fill` gives it its content."""

    @abstractmethod
    def env(self, instance: N, host: str | None = None) -> dict[str, str]:
        """What points volinit on `instance` at this cloud. A guest reaches loopback as another `host`."""

    @abstractmethod
    def laptop_env(self) -> Mapping[str, str | None]:
        """All that the `volume` commands need on a machine outside the cloud."""

    def launch(self, tags: Mapping[str, str] | None = None, **options: Any) -> Any:
        """A node of `node_type` on a new instance, from the arguments of `add_instance`."""
        node = self.node_type(self.directory / f"instance{len(self.nodes) + 1}")
        self.nodes.append(node)
        node.instance = instance = self.add_instance(tags, hypervisor=node, **options)
        node.env |= self.env(instance)
        return node

    # What other people do, with immediate effect

    @abstractmethod
    def attach(self, volume: V, instance: N) -> None:
        """The device is there when this returns."""

    @abstractmethod
    def detach(self, volume: V) -> None:
        """From every holder, even if it is mounted."""

    @abstractmethod
    def terminate(self, instance: N) -> None:
        """Frees its volumes. Shut its node down first, as a real one would be."""

    @abstractmethod
    def resize(self, volume: V, size: int) -> None:
        """Its image and its device grow too."""

    @abstractmethod
    def remove_volume(self, volume: V) -> None:
        """It must be free."""

    def retag(self, volume: V, tags: Mapping[str, str]) -> None:
        """Replaces all of its tags."""
        with self.lock:
            volume.tags = dict(tags)

    # Scripting

    def on(self, pattern: str, *, times: int = 1, skip: int = 0, instance: N | None = None) -> Rule[C]:
        """A fault for the next `times` calls that match, after `skip` of them. See `matches` and `Rule`."""
        self._rules.append(Rule(self, pattern, times, skip, instance))
        return self._rules[-1]

    @contextmanager
    def api_down(self) -> Iterator[Rule[C]]:
        """Meanwhile the API closes every connection without an answer. The metadata service goes on."""
        rule = self.on("*", times=ALWAYS).drop().may_stay_unused()
        try:
            yield rule
        finally:
            rule.remove()

    @abstractmethod
    def throttle(self) -> None:
        """From now on, the rate limits that the cloud publishes apply."""

    # Inspecting

    @property
    @abstractmethod
    def volumes(self) -> list[V]:
        """All but the root disks, oldest first."""

    def attached_to(self, instance: N) -> list[V]:
        return [volume for volume in self.volumes if instance in volume.holders]

    def matches(self, call: C, pattern: str) -> bool:
        """A pattern is a `Kind`, a glob of actions of the API, or a glob of "service:action". "|" is "or"."""
        globs = {str(kind): own for kind, own in self.kinds.items()}.get(pattern, pattern).split("|")
        return any(
            fnmatchcase(call.name, glob)
            if ":" in glob
            else not call.is_local and fnmatchcase(call.action, glob)
            for glob in globs
        )

    def calls(self, pattern: str = "*", instance: N | None = None) -> list[C]:
        """The API calls so far. Name the metadata service, as in "metadata:*", to see its calls."""
        seen = [call for call in list(self.log) if self.matches(call, pattern)]
        return [call for call in seen if instance in (None, call.instance)]

    def actions(self) -> list[str]:
        return [call.action for call in self.calls()]

    def changes(self) -> list[str]:
        """The calls that would change something, whether or not they succeeded."""
        return [call.action for call in self.calls() if call.is_change]

    def kinds_of_changes(self) -> list[str]:
        """The `changes`, each by its `Kind` if it has one."""
        kinds = {call.action: kind for kind in self.kinds for call in self.calls(kind)}
        return [kinds.get(action, action) for action in self.changes()]

    def wait_for_calls(self, pattern: str, count: int = 1) -> None:
        wait_until(lambda: len(self.calls(pattern)) >= count, f"{count} calls of {pattern}")

    def unfired_rules(self) -> list[str]:
        return [str(rule) for rule in self._rules if rule.must_fire and not rule.hits]

    # For the services

    @abstractmethod
    def failure(self, call: C, error: ApiError) -> Reply:
        """The error as this cloud sends it."""

    def now(self) -> float:
        return time.time() + self.clock_offset

    def fill(self, volume: V, fs: str | None, files: Mapping[str, str] | None) -> None:
        """Leaves it blank, or makes a file system: ext4 if only `files` are given."""
        if fs or files:
            image.make_file_system(volume.image, fs or "ext4", files or {})

    def listen(self, handle: Callable[[Request], Reply], **options: Any) -> Server:
        """A server that ends with the cloud."""
        self._servers.append(Server(handle, **options))
        return self._servers[-1]

    def later(self, seconds: float, change: Callable[[], object]) -> None:
        """Makes a change after a while, on another thread and without the lock."""

        def run() -> None:
            if not self._closed.wait(seconds):
                try:
                    change()
                except Exception:
                    self._crashes.append(traceback.format_exc())

        if seconds != math.inf:
            timer = threading.Thread(target=run, daemon=True)
            timer.start()
            self._timers.append(timer)

    def serve(self, call: C, answer: Callable[[], Reply]) -> Reply:
        """Logs a call and passes it through the faults to `answer`, which may raise `ApiError`."""

        def proceed(rules: list[Rule[C]]) -> Reply:
            for index, rule in enumerate(rules):
                with self.lock:
                    effect = rule.effect if rule.claims(call) else None
                if effect:
                    return effect(call, partial(proceed, rules[index + 1 :]))
            try:
                return self._answer(answer)
            except ApiError as error:
                call.error = error.code
                return self.failure(call, error)

        self.log.append(call)
        try:
            reply = proceed(list(self._rules))
        except Exception:
            self._crashes.append(traceback.format_exc())
            reply = Reply(500)
        reply.headers.setdefault("Date", formatdate(self.now(), usegmt=True))
        return reply

    def _answer(self, answer: Callable[[], Reply]) -> Reply:
        with self.lock:
            return answer()

    def close(self) -> None:
        """Stops serving, and fails if the test cloud or a scenario's callback raised an exception."""
        self._closed.set()
        for server in self._servers:
            server.stop()
        for rule in self._rules:
            rule.remove()
        for timer in self._timers:
            timer.join()
        assert not self._crashes, "\n".join(self._crashes)

    def destroy(self) -> None:
        """Closes it, and ends the nodes that `launch` has made."""
        try:
            self.close()
        finally:
            for node in self.nodes:
                node.destroy()


AnyCloud = Cloud[Any, Any, Any]

"""A client that keeps writing, and remembers what it was promised."""

import itertools
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from http.client import HTTPException

from support import wait_until
from support.vm.etcd import Etcd

_numbers = itertools.count()


class Writer(threading.Thread):
    """Writes through each member in turn. A write that fails is not tried again."""

    def __init__(self, members: Callable[[], Iterable[Etcd]], pause: float, patience: float = 300) -> None:
        super().__init__(daemon=True)
        self._members, self._pause, self._done = members, pause, threading.Event()
        self._patience = patience
        self.acknowledged: set[str] = set()

    def __enter__(self) -> "Writer":
        self.start()
        self.await_more()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self.join()

    def run(self) -> None:
        while not self._done.wait(self._pause):
            members, number = list(self._members()), next(_numbers)
            with suppress(OSError, HTTPException):
                if members:
                    members[number % len(members)].put(f"key{number}")
                    self.acknowledged.add(f"key{number}")

    def await_more(self) -> None:
        count = len(self.acknowledged)
        wait_until(lambda: len(self.acknowledged) > count + 5, "writes to be acknowledged", self._patience)

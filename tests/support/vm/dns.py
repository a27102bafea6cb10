"""A name server for guests, so that their look-ups end on this namespace's loopback."""

import itertools
import os
import socket
import socketserver
import struct
import threading
import time
from collections.abc import Callable

from support.aws.model import Zone

_HEADER_SIZE = 12
_TYPE_A = b"\0\1"
_NO_SUCH_NAME = 3
_serial = itertools.count(1)
# How long a VPC's resolver is said to remember that a name is missing.
_MISSING_SECONDS = 300

# From a name to its address.
Resolve = Callable[[str], str | None]


class CachingResolver:
    """Answers as a VPC's resolver does: for the record's TTL, and for minutes if there is none."""

    def __init__(self, zone: Zone) -> None:
        self._zone = zone
        self._cache: dict[str, tuple[float, str | None]] = {}

    def __call__(self, name: str) -> str | None:
        if name not in self._cache or self._cache[name][0] < time.monotonic():
            found = [each for each in self._zone.records if (each.name, each.type) == (f"{name}.", "A")]
            seconds, address = (found[0].ttl, found[0].values[0]) if found else (_MISSING_SECONDS, None)
            self._cache[name] = time.monotonic() + seconds, address
        return self._cache[name][1]


def own_loopback() -> str:
    """An address that no other test has, in any worker."""
    high, low = divmod(os.getpid() % 65000 + 256, 256)
    return f"127.{high}.{low}.{next(_serial) % 254 + 1}"


def _answer(query: bytes, resolve: Resolve) -> bytes:
    labels, end = [], _HEADER_SIZE
    while length := query[end]:
        labels.append(query[end + 1 : end + 1 + length].decode().lower())
        end += 1 + length
    address = resolve(".".join(labels))
    record = b""
    if address and query[end + 1 : end + 3] == _TYPE_A:
        record = struct.pack("!HHHIH", 0xC000 | _HEADER_SIZE, 1, 1, 0, 4) + socket.inet_aton(address)
    flags = 0x8180 | (0 if address else _NO_SUCH_NAME)
    header = query[:2] + struct.pack("!HHHHH", flags, 1, bool(record), 0, 0)
    return header + query[_HEADER_SIZE : end + 5] + record


class NameServer:
    """Serves on port 53 of a loopback address of its own."""

    def __init__(self, resolve: Resolve) -> None:
        class Handler(socketserver.BaseRequestHandler):
            def handle(self) -> None:
                query, server = self.request
                server.sendto(_answer(query, resolve), self.client_address)

        self.address = own_loopback()
        self._server = socketserver.UDPServer((self.address, 53), Handler)
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()

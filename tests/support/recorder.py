"""A disk that logs every read, write and flush, and can have unreadable places.

It is a one-file FUSE file system in front of an image. A loop device or QEMU on that file turns each flush of
the block device into an fsync. The server is a process of its own, so that a test that dies cannot hang it.
"""

import errno
import os
import stat
import struct
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

READ, WRITE, FLUSH = range(3)
RECORD = struct.Struct("=BQId")


class Event(NamedTuple):
    kind: int
    offset: int
    length: int
    data: bytes
    # It puts the events of several disks in order.
    time: float = 0


class Recording(NamedTuple):
    file: Path
    log: Path

    def events(self) -> list[Event]:
        events = []
        with self.log.open("rb") as log:
            while len(header := log.read(RECORD.size)) == RECORD.size:
                kind, offset, length, when = RECORD.unpack(header)
                events.append(Event(kind, offset, length, log.read(length) if kind == WRITE else b"", when))
        return events

    def changes(self) -> list[Event]:
        return [event for event in self.events() if event.kind != READ]


@contextmanager
def recording(image: Path, unreadable: range = range(0)) -> Iterator[Recording]:
    directory, log = image.with_suffix(".fuse"), image.with_suffix(".log")
    directory.mkdir()
    log.touch()
    with open("/dev/fuse", "r+b", buffering=0) as channel:
        number = channel.fileno()
        options = f"fd={number},rootmode=40000,user_id=0,group_id=0"
        subprocess.run(
            ["mount", "-i", "-t", "fuse", "-o", options, "disk", directory], pass_fds=[number], check=True
        )
        arguments = [number, image, log, unreadable.start, unreadable.stop]
        server = subprocess.Popen([sys.executable, "-I", __file__, *map(str, arguments)], pass_fds=[number])
    try:
        yield Recording(directory / image.name, log)
    finally:
        server.kill()
        server.wait()
        subprocess.run(["umount", "--lazy", "--no-canonicalize", directory], check=True)


class Server:
    """The structures are those of linux/fuse.h, protocol 7.31."""

    LOOKUP, GETATTR, OPEN, READ, WRITE, RELEASE, FSYNC, INIT = 1, 3, 14, 15, 16, 18, 20, 26
    NEED_NO_ANSWER = (2, 36, 42)
    LONGEST_WRITE = 128 << 10

    def __init__(self, image: int, log: BinaryIO, unreadable: range) -> None:
        self.image, self.log, self.unreadable = image, log, unreadable

    def serve(self, channel: int) -> None:
        while True:
            request = os.read(channel, self.LONGEST_WRITE + 4096)
            operation, number, node = struct.unpack_from("=4xIQQ", request)
            if operation not in self.NEED_NO_ANSWER:
                try:
                    code, body = 0, self.answer(operation, node, request[40:])
                except OSError as error:
                    code, body = -(error.errno or errno.EIO), b""
                with suppress(FileNotFoundError):  # the caller was killed
                    os.write(channel, struct.pack("=IiQ", 16 + len(body), code, number) + body)

    def answer(self, operation: int, node: int, body: bytes) -> bytes:
        if operation == self.INIT:
            big_writes = 1 << 5
            return struct.pack("=IIIIHHI40x", 7, 31, 0, big_writes, 0, 0, self.LONGEST_WRITE)
        if operation == self.LOOKUP:
            return struct.pack("=Q32x", 2) + self.attributes(2)
        if operation == self.GETATTR:
            return bytes(16) + self.attributes(node)
        if operation == self.OPEN:
            direct_io = 1
            return struct.pack("=QI4x", 0, direct_io)
        if operation == self.RELEASE:
            return b""
        if operation == self.FSYNC:
            self.log.write(RECORD.pack(FLUSH, 0, 0, time.time()))
            return b""
        if operation not in (self.READ, self.WRITE):
            raise OSError(errno.ENOSYS, "not a disk's job")
        offset, length = struct.unpack_from("=8xQI", body)
        if operation == self.WRITE:
            self.log.write(RECORD.pack(WRITE, offset, length, time.time()) + body[40:])
            return struct.pack("=I4x", os.pwrite(self.image, body[40:], offset))
        self.log.write(RECORD.pack(READ, offset, length, time.time()))
        if offset < self.unreadable.stop and self.unreadable.start < offset + length:
            raise OSError(errno.EIO, "unreadable")
        return os.pread(self.image, length, offset)

    def attributes(self, node: int) -> bytes:
        mode = stat.S_IFDIR | 0o700 if node == 1 else stat.S_IFREG | 0o600
        size = os.fstat(self.image).st_size
        return struct.pack("=QQQ36xII20x", node, size, size // 512, mode, 1)


if __name__ == "__main__":
    _, channel_number, image_path, log_path, start, stop = sys.argv
    with open(log_path, "ab", buffering=0) as log_file:
        Server(os.open(image_path, os.O_RDWR), log_file, range(int(start), int(stop))).serve(
            int(channel_number)
        )

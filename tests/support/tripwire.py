"""Kills a command just before its Nth effect on the world, counted over all its threads and children.

usage: tripwire.py [--hold] N PATTERN COMMAND...

An effect is a write, a flush, a mount, a change to a file's name or owner, a call to the device mapper, or
either half of an API call. Only those whose description matches PATTERN count. With N = 0 nothing is killed.
The last line of the output is JSON: the effects, and those that a child still made after the kill. With
--hold, the effect is printed and waits for ever instead, so that the power can be cut. It runs on a node, so
it imports nothing of ours.
"""

import ctypes
import fcntl
import json
import os
import re
import select
import signal
import socket
import struct
import sys
from contextlib import suppress

# Each system call's number on x86-64 and, where it has one, on arm64.
ON_FILES = {
    "write": (1, 64),
    "writev": (20, 66),
    "pwrite": (18, 68),
    "pwritev": (296, 70),
    "fsync": (74, 82),
    "fdatasync": (75, 83),
    "fallocate": (285, 47),
    "ioctl": (16, 29),
    "send": (44, 206),
    "receive": (45, 207),
    "fchown": (93, 55),
    "fchmod": (91, 52),
    "syncfs": (306, 267),
    "fsetxattr": (190, 7),
}
OTHERS = {
    "mount": (165, 40),
    "umount": (166, 39),
    "mkdir": (83,),
    "mkdirat": (258, 34),
    "mknod": (133,),
    "mknodat": (259, 33),
    "rename": (82,),
    "renameat": (264, 38),
    "unlink": (87,),
    "unlinkat": (263, 35),
    "fchownat": (260, 54),
    "fchmodat": (268, 53),
    "renameat2": (316, 276),
    "linkat": (265, 37),
    "setxattr": (188, 5),
    "removexattr": (197, 14),
    "exit": (231, 94),
}
SECCOMP = (317, 277)
COLUMN = ["x86_64", "aarch64"].index(os.uname().machine)
NAMES = {numbers[COLUMN]: name for name, numbers in (ON_FILES | OTHERS).items() if len(numbers) > COLUMN}
# Growth of the three file systems, sealing, and zeroing a range.
CHANGING_IOCTLS = {0x40086610, 0x4010586E, 0x50009403, 0x40086602, 0x127F}
# The second byte of each of the device mapper's ioctls. The first is the command.
DEVICE_MAPPER = 0xFD
# A child that finds its parent dead before its exec tries to tell it so, and ends.
GIVING_UP = re.compile("volinit (write socket:|exit)")
RECEIVE_NOTICE, SEND_ANSWER, GO_ON = 0xC0502100, 0xC0182101, 1


def report_calls() -> int:
    """Makes the listed calls of this process and its children wait for an answer on the returned file."""
    load, equals, result, notify, allow = 0x20, 0x15, 0x06, 0x7FC00000, 0x7FFF0000
    program = [(load, 0, 0, 0)]
    for number in NAMES:
        program += [(equals, 0, 1, number), (result, 0, 0, notify)]
    program.append((result, 0, 0, allow))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
    set_filter, new_listener = 1, 8
    libc = ctypes.CDLL(None, use_errno=True)
    filter_ = struct.pack("HP", len(program), ctypes.addressof(code))
    listener: int = libc.syscall(SECCOMP[COLUMN], set_filter, new_listener, filter_)
    if listener < 0:
        raise OSError(ctypes.get_errno(), "cannot install a seccomp filter")
    return listener


def describe(thread: int, name: str, first: int, second: int) -> str | None:
    with open(f"/proc/{thread}/comm") as comm:
        program = comm.read().strip()
    if name not in ON_FILES:
        return f"{program} {name}"
    if name == "ioctl" and second >> 8 & 0xFF == DEVICE_MAPPER:
        return f"{program} device-mapper {second & 0xFF}"
    if first <= 2 or (name == "ioctl" and second & 0xFFFFFFFF not in CHANGING_IOCTLS):
        return None
    target = os.readlink(f"/proc/{thread}/fd/{first}")
    return f"{program} {name} {target}" if target.startswith(("/", "socket:")) else None


def is_dying(thread: int) -> bool:
    with open(f"/proc/{thread}/status") as status:
        pending = re.findall(r"(?:Sig|Shd)Pnd:\s(\w+)", status.read())
    return any(int(signals, 16) >> (signal.SIGKILL - 1) & 1 for signals in pending)


def main(fatal: int, pattern: str, command: list[str], *, holds: bool) -> int:
    ours, theirs = socket.socketpair()
    if (child := os.fork()) == 0:
        socket.send_fds(theirs, [b"."], [report_calls()])
        os.execvp(command[0], command)
    theirs.close()
    listener, ended = socket.recv_fds(ours, 1, 1)[1][0], os.pidfd_open(child)
    effects: list[str] = []
    orphans: list[str] = []
    status = None
    sources = select.poll()
    for source in (listener, ended):
        sources.register(source, select.POLLIN)
    while not (ready := dict(sources.poll())).get(listener, 0) & select.POLLHUP:
        if ended in ready:
            sources.unregister(ended)
            status = os.waitpid(child, 0)[1] if status is None else status
            continue
        # The caller can die at any moment, and its notice with it.
        with suppress(FileNotFoundError, ProcessLookupError):
            notice = bytearray(80)
            fcntl.ioctl(listener, RECEIVE_NOTICE, notice)
            key, thread, number, first, second = struct.unpack_from("=QI4xi12xQQ", notice)
            effect = None
            with suppress(OSError):
                effect = describe(thread, NAMES[number], first, second)
            is_after_the_end = status is not None
            # A killed child's notice stays until the child next runs. Its call must not go ahead.
            if is_after_the_end and is_dying(thread):
                continue
            if effect and not is_after_the_end and re.search(pattern, effect):
                effects.append(effect)
                if len(effects) == fatal and holds:
                    print(f"held before {effect}.", flush=True)
                    signal.pause()
                if len(effects) == fatal:
                    os.kill(child, signal.SIGKILL)
                    status = os.waitpid(child, 0)[1]
            fcntl.ioctl(listener, SEND_ANSWER, struct.pack("=QqiI", key, 0, 0, GO_ON))
            if effect and is_after_the_end and not GIVING_UP.match(effect):
                orphans.append(effect)
    status = os.waitpid(child, 0)[1] if status is None else status
    print(json.dumps({"effects": effects, "orphans": orphans, "code": os.waitstatus_to_exitcode(status)}))
    return 0


if __name__ == "__main__":
    hold = sys.argv[1] == "--hold"
    point, counted, *words = sys.argv[1 + hold :]
    sys.exit(main(int(point), counted, words, holds=hold))

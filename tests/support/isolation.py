"""Keeps the tests away from the network and the mounts of the machine that runs them."""

import ctypes
import functools
import os
import socket
import subprocess
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

LIBC = ctypes.CDLL(None, use_errno=True)
CLONE_FS, CLONE_NEWNS = 0x200, 0x20000
BIND, RECURSIVE = 0x1000, 0x4000


@functools.cache
def problem() -> str | None:
    """Why it is not safe to run the tests in this process, if it is not.

    The first answer stands, since tests later add links of their own, with both ends in this namespace.
    """
    if os.geteuid() != 0:
        return "the tests need root, for loop devices and mounts"
    # Tunnel drivers put an unconfigured device into every namespace, so only those that are up count.
    up = subprocess.run(["ip", "-o", "link", "show", "up"], check=True, capture_output=True, text=True).stdout
    if [name for _, name in socket.if_nameindex() if f": {name}:" in up or f": {name}@" in up] != ["lo"]:
        return "the tests need a network namespace in which only loopback is up"
    if not Path("/dev/loop-control").exists():
        return "the tests need loop devices, and /dev/loop-control is missing"
    return None


def unshare_mounts() -> None:
    """Gives this process its own mounts, so that a parallel worker's nodes cannot inherit and pin them."""
    if LIBC.unshare(CLONE_NEWNS) != 0:
        raise OSError(ctypes.get_errno(), "cannot make a mount namespace")
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)


def in_mounts_of(pid: int, work: Callable[[], None]) -> None:
    """Does the work on a thread that has entered the process's mount namespace, and then ends."""

    def enter_and_work() -> None:
        with open(f"/proc/{pid}/ns/mnt") as namespace:
            if LIBC.unshare(CLONE_FS) != 0 or LIBC.setns(namespace.fileno(), CLONE_NEWNS) != 0:
                raise OSError(ctypes.get_errno(), "cannot enter a mount namespace")
        work()

    with ThreadPoolExecutor(1) as thread:
        thread.submit(enter_and_work).result()


def mount(source: str | Path, target: str | Path, flags: int = 0, fs: str = "", options: str = "") -> None:
    if LIBC.mount(os.fsencode(source), os.fsencode(target), fs.encode(), flags, options.encode()) != 0:
        raise OSError(ctypes.get_errno(), f"cannot mount {source} on {target}")

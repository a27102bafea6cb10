"""Keeps the tests away from the network and the mounts of the machine that runs them."""

import ctypes
import functools
import os
import socket
import subprocess
from pathlib import Path

CLONE_NEWNS = 0x20000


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
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNS) != 0:
        raise OSError(ctypes.get_errno(), "cannot make a mount namespace")
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)

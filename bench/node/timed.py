"""Runs on the node: one timed boot, of a command or of the floor. Reads a job, and prints what it measured.

The floor does only what no tool can avoid. It is already running when its clock starts, its requests come
signed, it knows when the old holder lets go and whether the volume is blank, and it checks nothing.
"""

import ctypes
import json
import os
import resource
import ssl
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection, HTTPSConnection
from pathlib import Path
from typing import Any

Json = dict[str, Any]
MKFS = ["mkfs.ext4", "-q", "-F", "-E", "nodiscard,lazy_itable_init=1,lazy_journal_init=1"]
LIBC = ctypes.CDLL(None, use_errno=True)


def sleep_until(moment: float) -> None:
    time.sleep(max(0, moment - time.monotonic()))


def ask(connection: HTTPConnection, method: str, path: str, headers: Json, body: str = "") -> str:
    connection.request(method, path, body.encode() or None, headers)
    reply = connection.getresponse()
    text = reply.read().decode()
    if reply.status not in (200, 201):
        raise RuntimeError(f"{path}: {text}")
    return text


def read_metadata(connection: HTTPConnection, requests: list[Json]) -> None:
    """On AWS a PUT comes first, whose answer is the token for the rest."""
    session: Json = {}
    for request in requests:
        answer = ask(connection, request["method"], request["path"], request["headers"] | session)
        if request["method"] == "PUT":
            session = {"X-aws-ec2-metadata-token": answer}


def floor_of_one(job: Json, volume: Json, tls: ssl.SSLContext) -> None:
    api = HTTPSConnection(job["api"], context=tls)
    ask(api, **volume["describe"])
    if volume["attach"]:
        sleep_until(job["released"])
        ask(api, **volume["attach"])
        sleep_until(time.monotonic() + volume["attach_seconds"] - 0.05)
    while not os.path.exists(volume["device"]):
        time.sleep(0.0005)
    if job["blank"]:
        subprocess.run([*MKFS, volume["device"]], check=True)
    os.makedirs(volume["mount"], exist_ok=True)
    if LIBC.mount(os.path.realpath(volume["device"]).encode(), volume["mount"].encode(), b"ext4", 0, None):
        raise OSError(ctypes.get_errno(), "mount")


def floor(job: Json) -> Json:
    tls = ssl.create_default_context(cafile=job["ca"])
    metadata = HTTPConnection(job["metadata_host"])
    "localhost".encode("idna")  # loads the codec before the clock starts
    with ThreadPoolExecutor(len(job["volumes"])) as threads:
        sleep_until(job["start"])
        began = time.monotonic()
        read_metadata(metadata, job["metadata"])
        list(threads.map(lambda volume: floor_of_one(job, volume, tls), job["volumes"]))
        return {"seconds": time.monotonic() - began}


def command(job: Json) -> Json:
    # A child of this interpreter would inherit its peak memory; a child of `time` does not.
    line = ["/usr/bin/time", "--format=%M", "--output=/run/peak", *job["command"]]
    sleep_until(job["start"])
    began = time.monotonic()
    with subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as child:
        log = [(time.monotonic(), text) for text in child.stderr or []]
    seconds = time.monotonic() - began
    if child.returncode:
        raise RuntimeError("".join(text for _, text in log))
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    peak = int(Path("/run/peak").read_text()) * 1024
    return {
        "seconds": seconds,
        "cpu_seconds": usage.ru_utime + usage.ru_stime,
        "peak_bytes": peak,
        "log": log,
    }


if __name__ == "__main__":
    given = json.loads(sys.argv[1])
    print(json.dumps(command(given) if given["command"] else floor(given)))

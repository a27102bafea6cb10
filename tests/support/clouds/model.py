"""What every cloud has: volumes, instances, and calls of its API."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from support.clouds import image
from support.server import Request

Tags = dict[str, str]
# The services that answer on the machine itself, and are no part of the API.
LOCAL_SERVICES = ("metadata", "imds", "container")


class Hypervisor:
    """One instance's hardware. This base has none, which suits an instance that runs nothing.

    The cloud calls these from its own threads, one at a time for each volume, and they may block.
    """

    def plug(self, volume: Volume) -> None:
        """Shows `volume.image` to the guest."""

    def unplug(self, volume: Volume) -> None:
        """Takes the device away."""

    def resize(self, volume: Volume) -> None:
        """Tells the guest that the image has grown to `volume.size_bytes`."""

    def flush(self, volume: Volume) -> None:
        """Writes to the image what the device has accepted."""

    def is_busy(self, volume: Volume) -> bool:
        """Whether the guest would hold up a detach."""
        return False


@dataclass(eq=False, repr=False, kw_only=True)
class Instance:
    # As volinit prints it.
    id: str
    zone: str
    tags: Tags
    hypervisor: Hypervisor

    def __repr__(self) -> str:
        return self.id


@dataclass(eq=False, repr=False, kw_only=True)
class Volume:
    # As volinit prints it, and as `--id` takes it.
    id: str
    zone: str
    # In GiB, as the API shows it.
    size: int
    # As the cloud stores them.
    tags: Tags
    file: Path
    bytes_per_gib: int
    # Held while a hypervisor plugs, unplugs or resizes it.
    hardware: threading.RLock = field(default_factory=threading.RLock)

    def __repr__(self) -> str:
        return f"<{self.id} {self.zone} {self.holders} {self.tags}>"

    @property
    def holders(self) -> Sequence[Instance]:
        raise NotImplementedError

    def serial_on(self, instance: Instance) -> str:
        """The serial number of its device there. It is asked for during `Hypervisor.plug`."""
        return self.id

    @property
    def size_bytes(self) -> int:
        return self.size * self.bytes_per_gib

    @property
    def image(self) -> Path:
        """The file with the volume's content, made on first use."""
        with self.hardware:
            if not self.file.exists():
                self.make_image()
        return self.file

    def make_image(self) -> None:
        self.file.touch()
        os.truncate(self.file, self.size_bytes)

    def flushed_image(self) -> Path:
        for holder in self.holders:
            holder.hypervisor.flush(self)
        return self.image

    def digest(self) -> str:
        """Changes if any byte does."""
        return image.digest(self.flushed_image())

    def is_zeros(self) -> bool:
        return not any(image.pages(self.flushed_image()))


class ApiError(Exception):
    """A handler raises it to refuse a call. Without a status, the cloud gives the code's usual one."""

    def __init__(self, code: str, message: str, status: int | None = None) -> None:
        self.code, self.message, self.status = code, message, status


@dataclass(repr=False)
class Call:
    """One request, as the log keeps it. For the service "metadata", the action is the path."""

    service: str
    action: str
    request: Request
    # The instance whose metadata was asked for, or whose credentials the call carried.
    instance: Instance | None = None
    # The error code that the caller was sent, if any.
    error: str | None = None
    # Set by `Rule.fail_later`: the call is accepted and changes nothing, and its operation ends in this.
    late_error: ApiError | None = None
    time: float = field(default_factory=time.monotonic)

    def __repr__(self) -> str:
        sent = f"{self.request.method} {self.request.target} {self.request.body.decode(errors='replace')}"
        return f"{self.name} {sent.rstrip()} -> {self.error or 'ok'}"

    @property
    def name(self) -> str:
        return f"{self.service}:{self.action}"

    @property
    def is_local(self) -> bool:
        return self.service in LOCAL_SERVICES

    @property
    def is_change(self) -> bool:
        """Whether it would change something if it succeeded."""
        return self.request.method != "GET"

"""A node on an instance, whose attachments become loop devices."""

import errno
import os
from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar

from support.clouds.model import Hypervisor, Instance, Volume
from support.loop import Loop
from support.node import Node


class LoopNode(Node, Hypervisor):
    """Its volumes are loop devices, with by-id links that only it can see."""

    # The files of /sys/class/dmi/id.
    dmi: ClassVar[Mapping[str, str]]
    # A device gets a link of each of these and its serial number, as udev would make.
    link_prefixes: ClassVar[tuple[str, ...]]

    instance: Instance

    def __init__(self, directory: Path) -> None:
        super().__init__(directory, dmi=self.dmi)
        # By the volume's ID.
        self.loops: dict[str, Loop] = {}
        self._link_names: dict[str, list[str]] = {}

    def device(self, volume: Volume) -> str:
        return str(self.loops[volume.id].path)

    def has_mounted(self, volume: Volume, directory: str) -> bool:
        mount = self.mounted(directory)
        return mount is not None and volume.id in self.loops and mount.device == self.device(volume)

    def plug(self, volume: Volume) -> None:
        self.loops[volume.id] = Loop(volume.image)
        serial = volume.serial_on(self.instance)
        self._link_names[volume.id] = [prefix + serial for prefix in self.link_prefixes]
        for name in self._link_names[volume.id]:
            self.link(name, self.loops[volume.id])

    def unplug(self, volume: Volume) -> None:
        for name in self._link_names.pop(volume.id, []):
            self.unlink(name)
        self.loops.pop(volume.id).detach()

    def resize(self, volume: Volume) -> None:
        self.loops[volume.id].resize()

    def flush(self, volume: Volume) -> None:
        with volume.hardware:
            if loop := self.loops.get(volume.id):
                loop.flush()

    def is_busy(self, volume: Volume) -> bool:
        try:
            os.close(os.open(self.device(volume), os.O_RDONLY | os.O_EXCL))
        except OSError as error:
            if error.errno == errno.EBUSY:
                return True
            raise
        return False

    def destroy(self) -> None:
        self.shut_down()
        for loop in self.loops.values():
            loop.detach()

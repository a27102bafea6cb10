"""How an attachment becomes a device."""

import errno
import os
import subprocess
from pathlib import Path

from support.aws.model import Instance, Interface, Volume
from support.loop import Loop
from support.node import Node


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

    def plug_interface(self, interface: Interface) -> None:
        """Shows the guest a link with that MAC."""

    def unplug_interface(self, interface: Interface) -> None:
        """Takes the link away."""

    def is_busy(self, volume: Volume) -> bool:
        """Whether the guest would hold up a detach."""
        return False


def _ip(commands: list[str]) -> None:
    subprocess.run(["ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


def link_name(volume: Volume) -> str:
    return "nvme-Amazon_Elastic_Block_Store_" + volume.id.replace("-", "")


class Ec2Node(Node, Hypervisor):
    """A node on an instance. Its volumes are loop devices, with by-id links that only it can see."""

    instance: Instance

    def __init__(self, directory: Path) -> None:
        super().__init__(directory, dmi={"sys_vendor": "Amazon EC2", "bios_vendor": "Amazon EC2"})
        self.loops: dict[str, Loop] = {}
        # What the distribution does with a new link: "nothing", "address", or "routes" as well.
        self.sets_up = "routes"
        self._links: dict[Interface, list[str]] = {}

    def device(self, volume: Volume) -> str:
        return str(self.loops[volume.id].path)

    def has_mounted(self, volume: Volume, directory: str) -> bool:
        mount = self.mounted(directory)
        return mount is not None and volume.id in self.loops and mount.device == self.device(volume)

    def plug(self, volume: Volume) -> None:
        self.loops[volume.id] = Loop(volume.image)
        self.link(link_name(volume), self.loops[volume.id])

    def unplug(self, volume: Volume) -> None:
        self.unlink(link_name(volume))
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

    def plug_interface(self, interface: Interface) -> None:
        table = int(interface.mac[-5:].replace(":", ""), 16)
        name, router = f"eni{table}", interface.subnet.replace(".0/24", ".1")
        steps = [f"link add {name} address {interface.mac} type veth peer name {name}p"]
        self._links[interface] = [f"link delete {name}"]
        if self.sets_up != "nothing":
            steps += [f"link set {name}p up", f"link set {name} up"]
            steps += [f"address add {interface.ip}/24 dev {name} noprefixroute"]
        if self.sets_up == "routes":
            steps += [f"route add default via {router} dev {name} onlink table {table}"]
            steps += [f"rule add from {interface.ip} table {table}"]
            self._links[interface].append(f"rule delete from {interface.ip} table {table}")
        _ip(steps)

    def unplug_interface(self, interface: Interface) -> None:
        _ip(self._links.pop(interface, []))

    def destroy(self) -> None:
        self.shut_down()
        for interface in list(self._links):
            self.unplug_interface(interface)
        for loop in self.loops.values():
            loop.detach()

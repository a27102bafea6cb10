"""How an attached network interface becomes a link."""

import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar

from support import clouds
from support.aws.model import Instance, Interface

LINK_PREFIX = "nvme-Amazon_Elastic_Block_Store_"


class Hypervisor(clouds.Hypervisor):
    def plug_interface(self, interface: Interface) -> None:
        """Shows the guest a link with that MAC."""

    def unplug_interface(self, interface: Interface) -> None:
        """Takes the link away."""


def _ip(commands: list[str]) -> None:
    subprocess.run(["ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


def link_name(volume: clouds.Volume) -> str:
    return LINK_PREFIX + volume.id.replace("-", "")


class Ec2Node(clouds.LoopNode, Hypervisor):
    dmi: ClassVar[Mapping[str, str]] = {"sys_vendor": "Amazon EC2", "bios_vendor": "Amazon EC2"}
    link_prefixes = (LINK_PREFIX,)
    instance: Instance

    def __init__(self, directory: Path) -> None:
        super().__init__(directory)
        # What the distribution does with a new link: "nothing", "address", or "routes" as well.
        self.sets_up = "routes"
        self._links: dict[Interface, list[str]] = {}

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
        super().destroy()
        for interface in list(self._links):
            self.unplug_interface(interface)

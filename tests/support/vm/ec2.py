"""A virtual machine as an instance of the test cloud."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from support.aws import Cloud, Hypervisor
from support.aws.model import Interface
from support.clouds import Volume

from .guests import Guest
from .machine import HOST_ADDRESS, HOST_NAME, Bus, Machine, ec2_smbios


def _serial(volume: Volume) -> str:
    return volume.id.replace("-", "")


class _HotPlug(Hypervisor):
    def __init__(self, machine: Machine, bus: Bus) -> None:
        self._machine, self.bus = machine, bus
        self.taps: dict[Interface, str] = {}

    def plug_interface(self, interface: Interface) -> None:
        self._machine.plug_link(self.taps[interface], interface.mac)

    def unplug_interface(self, interface: Interface) -> None:
        self._machine.unplug_link(self.taps[interface])

    def plug(self, volume: Volume) -> None:
        self._machine.plug(_serial(volume), volume.image, self.bus)

    def unplug(self, volume: Volume) -> None:
        self._machine.unplug(_serial(volume))

    def resize(self, volume: Volume) -> None:
        self._machine.resize(_serial(volume), volume.size_bytes)


class Ec2Machine(Machine):
    """Its volumes are hot-plugged with their IDs as serials, as on Nitro. It finds the API by DNS."""

    def __init__(
        self,
        directory: Path,
        guest: Guest,
        cloud: Cloud,
        tags: Mapping[str, str] | None = None,
        bus: Bus = "nvme",
        qemu_arguments: Sequence[str] = (),
        **fields: Any,
    ) -> None:
        hypervisor = self._hot_plug = _HotPlug(self, bus)
        # The tap that each interface gets, if it is attached.
        self.taps = hypervisor.taps
        self.instance = cloud.add_instance(tags, hypervisor=hypervisor, **fields)
        environment = cloud.env(self.instance, HOST_ADDRESS) | {"VOLINIT_LIST_LAG": "0s"}
        environment["AWS_ENDPOINT_URL"] = environment["AWS_ENDPOINT_URL"].replace(HOST_ADDRESS, HOST_NAME)
        super().__init__(directory, guest, ec2_smbios(self.instance.id), environment, qemu_arguments)

    def use_bus(self, bus: Bus) -> None:
        """Sets how the volumes that are attached from now on arrive."""
        self._hot_plug.bus = bus

    def volume_at(self, directory: str) -> str:
        """The ID of the volume that is mounted at `directory`, by the serial of the disk beneath."""
        device = self.check(f"awk '$2 == \"{directory}\" {{ print $1 }}' /proc/mounts").removeprefix("/dev/")
        assert device, f"nothing is mounted at {directory}; console:\n{self.console}"
        if device.startswith(("mapper/", "dm-")):
            device = self.check(f"ls /sys/block/dm-$((0x$(stat -Lc %T /dev/{device})))/slaves")
        serial = self.check(f"cd /sys/block/{device}; cat serial 2>/dev/null || cat device/serial")
        return serial.replace("vol", "vol-")

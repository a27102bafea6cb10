"""A virtual machine as an instance of a cloud whose volumes are SCSI disks."""

from pathlib import Path
from typing import NamedTuple

from support.clouds import AnyCloud, Hypervisor, Volume

from .guests import Guest
from .machine import HOST_ADDRESS, Machine


class Hardware(NamedTuple):
    firmware: str
    vendor: str
    model: str
    # QEMU's property for the disk's name: Hetzner's is its serial, and Google's only a designator.
    name_property: str


HARDWARE = {
    "gce": Hardware(
        "manufacturer=Google,product=Google Compute Engine", "Google", "PersistentDisk", "device_id"
    ),
    "hetzner": Hardware("manufacturer=Hetzner", "HC", "Volume", "serial"),
}


class _HotPlug(Hypervisor):
    def __init__(self, machine: "ScsiMachine") -> None:
        self._machine = machine

    def plug(self, volume: Volume) -> None:
        self._machine.plug_named(volume.id, volume.image, volume.serial_on(self._machine.instance))

    def unplug(self, volume: Volume) -> None:
        self._machine.unplug(volume.id)


class ScsiMachine(Machine):
    """`withheld` are the cloud's settings that the guest is not given."""

    def __init__(
        self, directory: Path, guest: Guest, cloud: AnyCloud, withheld: tuple[str, ...] = ()
    ) -> None:
        self.hardware = HARDWARE[cloud.name]
        self.instance = cloud.add_instance(hypervisor=_HotPlug(self))
        settings = cloud.env(self.instance, HOST_ADDRESS) | {"VOLINIT_LIST_LAG": "0s"}
        environment = {name: value for name, value in settings.items() if name not in withheld}
        firmware = [f"type=1,{self.hardware.firmware}"]
        super().__init__(directory, guest, firmware, environment, ["-device", "virtio-scsi-pci"])

    def plug_named(self, label: str, image: Path, name: str, vendor: str | None = None) -> None:
        """Hot-plugs a disk that shows `name`. `label` is for `unplug`."""
        _, own_vendor, model, name_property = self.hardware
        properties = {"vendor": vendor or own_vendor, "product": model, name_property: name}
        self.plug(label, image, "virtio-scsi", **properties)

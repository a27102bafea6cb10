"""One virtual machine, with disks that come and go as a cloud's do."""

import base64
import itertools
import os
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, NamedTuple, Self

from support import isolation
from support.node import BASE_ENV, NOWHERE

from .agent import Agent, Output
from .dns import NameServer, Resolve
from .guests import Guest
from .qmp import Qmp

HOST_ADDRESS = "10.0.2.2"
"""What a guest calls the test's 127.0.0.1. QEMU translates it; it is on no network."""
HOST_NAME = "cloud.test"
"""The same, through the guest's DNS."""

# Only a hung guest gets this far, even on a loaded host.
_PATIENCE = 900.0
_KERNEL_ARGUMENTS = [
    "console=ttyS0",
    "quiet",
    "mitigations=off",
    "cryptomgr.notests",
    "no_timer_check",
    "init_on_alloc=0",
    "audit=0",
    "apparmor=0",
    "systemd.default_timeout_start_sec=900",
]
# A guest that is given no cloud finds a closed port of its own, never a default address.
_NO_CLOUD = {name: value for name, value in BASE_ENV.items() if NOWHERE.removeprefix("http://") in value}

_PC = [
    *("qemu-system-x86_64", "-machine", "pc", "-cpu", "qemu64,+rdrand"),
    *("-serial", "chardev:console", "-serial", "chardev:agent"),
]
# An Arm machine takes a hot-plugged device only in a port of its own.
_ARM_PORTS = [f"port{number}" for number in range(1, 7)]
_ARM = [
    *("qemu-system-aarch64", "-machine", "virt", "-cpu", "neoverse-n1"),
    # Only UEFI gives the kernel the firmware's strings.
    *("-bios", "/usr/share/qemu-efi-aarch64/QEMU_EFI.fd"),
    *("-device", "pci-serial-2x,chardev1=console,chardev2=agent", "-device", "virtio-rng-pci"),
    *(
        word
        for chassis, port in enumerate(_ARM_PORTS, 1)
        for word in ("-device", f"pcie-root-port,id={port},chassis={chassis}")
    ),
]

Bus = Literal["nvme", "virtio-blk", "virtio-scsi"]
_DRIVERS = {"nvme": "nvme", "virtio-blk": "virtio-blk-pci", "virtio-scsi": "scsi-hd"}


class _Disk(NamedTuple):
    name: str
    image: Path
    bus: Bus
    properties: Mapping[str, str]


def ec2_smbios(instance_id: str) -> list[str]:
    """The firmware strings of a Nitro instance."""
    return [
        "type=0,vendor=Amazon EC2",
        "type=1,manufacturer=Amazon EC2,product=m6i.large",
        f"type=2,manufacturer=Amazon EC2,asset={instance_id}",
        "type=3,manufacturer=Amazon EC2,asset=Amazon EC2",
    ]


class Machine:
    """Use as a context manager: it starts on entry and loses power on exit.

    `environment` reaches init, and under systemd every unit. `qemu_arguments` adds devices.
    """

    def __init__(
        self,
        directory: Path,
        guest: Guest,
        smbios: Sequence[str] = (),
        environment: Mapping[str, str] | None = None,
        qemu_arguments: Sequence[str] = (),
    ) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        # What the guest's name server answers for other names than the host's.
        self.resolve: Resolve = lambda _: None
        self._directory = directory
        self._guest = guest
        self._environment = {**_NO_CLOUD, **(environment or {})}
        self._arguments = [word for table in smbios for word in ("-smbios", table)]
        self._arguments += qemu_arguments
        self._disks: dict[str, _Disk] = {}
        self._powered = False
        self._disk_numbers = itertools.count()
        self._console = directory / "console.log"

    def __enter__(self) -> Self:
        self.power_on()
        return self

    def __exit__(self, *_: object) -> None:
        self.cut_power()

    def power_on(self) -> None:
        """Boots with the disks that are plugged in, and an empty console."""
        if problem := isolation.problem():
            raise RuntimeError(problem)
        self._name_server = NameServer(lambda name: HOST_ADDRESS if name == HOST_NAME else self.resolve(name))
        resolver = self._directory / "resolv.conf"
        resolver.write_text(f"nameserver {self._name_server.address}\n")
        control, control_peer = socket.socketpair()
        serial, serial_peer = socket.socketpair()
        self._sockets = [control, serial]
        # QEMU passes the guest's look-ups to whatever its /etc/resolv.conf names.
        with_resolver = 'mount --bind "$0" /etc/resolv.conf && exec "$@"'
        with control_peer, serial_peer, self._console.open("wb") as console:
            self._qemu = subprocess.Popen(
                [
                    *("setpriv", "--pdeathsig", "KILL"),
                    *("unshare", "--mount", "sh", "-c", with_resolver, resolver),
                    *self._qemu_command(control_peer.fileno(), serial_peer.fileno()),
                ],
                pass_fds=[control_peer.fileno(), serial_peer.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=console,
                stderr=console,
            )
        self._powered = self._booting = True
        self._agent = Agent(serial)
        with self._explaining("starting QEMU"):
            self._qmp = Qmp(control)
        for serial_number in self._disks:
            self._add_device(serial_number)
        self._qmp.call("cont")

    def _qemu_command(self, control: int, serial: int) -> list[str]:
        guest = self._guest
        settings = [f"{key}={value}" for key, value in self._environment.items()]
        if guest.root_disk:
            settings += [f"systemd.setenv={setting}" for setting in settings]
        cmdline = " ".join([*_KERNEL_ARGUMENTS, *settings, *guest.cmdline])
        assert len(cmdline) < 2048, "the kernel would cut its command line short"
        command = [
            *(_ARM if guest.arm else _PC),
            *("-S", "-nodefaults", "-display", "none", "-accel", "tcg", "-m", "768"),
            *("-kernel", str(guest.kernel)),
            *("-append", cmdline),
            *("-chardev", f"socket,id=control,fd={control}", "-mon", "control,mode=control"),
            *("-chardev", "stdio,id=console", "-chardev", f"socket,id=agent,fd={serial}"),
            *("-netdev", "user,id=net,ipv6=off", "-device", "virtio-net-pci,netdev=net,romfile="),
        ]
        if guest.initramfs:
            command += ["-initrd", str(guest.initramfs)]
        if guest.root_disk:
            command += ["-drive", f"if=none,id=root,format=raw,cache=unsafe,file={guest.root_disk}"]
            command += ["-device", "nvme,drive=root,serial=vol0000000000000root"]
        return command + self._arguments

    @contextmanager
    def _explaining(self, activity: str) -> Iterator[None]:
        try:
            yield
        except (TimeoutError, ConnectionError) as error:
            raise AssertionError(f"{activity}: {error!r}; console:\n{self.console}") from error

    @property
    def pid(self) -> int:
        """QEMU's."""
        return self._qemu.pid

    @property
    def console(self) -> str:
        return self._console.read_text(errors="replace")

    def wait_until(self, condition: Callable[[], object], what: str, pause: float = 0.2) -> None:
        deadline = time.monotonic() + _PATIENCE
        with self._explaining(f"waiting for {what}"):
            while True:
                over = self._qemu.poll() is not None or "Kernel panic" in self.console
                began = time.monotonic()
                if condition():
                    return
                if over:
                    raise ConnectionError("the guest has stopped")
                if time.monotonic() > deadline:
                    raise TimeoutError
                # Asking the guest takes its one CPU from the work that is awaited.
                time.sleep(max(pause, min(3 * (time.monotonic() - began), 10)))

    def wait_for_console(self, text: str, times: int = 1) -> None:
        self.wait_until(lambda: self.console.count(text) >= times, f"{text!r} on the console")

    def run(self, command: str) -> Output:
        """Runs a shell command as root, once the guest has booted far enough."""
        with self._explaining(f"running {command!r}"):
            if self._booting:
                self._agent.wait_until_ready(_PATIENCE)
                self._booting = False
            return self._agent.run(command, _PATIENCE)

    def check(self, command: str) -> str:
        """The standard output of a command that must succeed."""
        output = self.run(command)
        assert output.code == 0, f"{command!r}: {output}; console:\n{self.console}"
        return output.stdout.strip()

    def write(self, path: str, text: str) -> None:
        self.check(f"echo {base64.b64encode(text.encode()).decode()} | base64 -d >{path}")

    def state(self, unit: str) -> str:
        return self.run(f"systemctl is-active {unit}").stdout.strip()

    def wait_for_status(self, unit: str, text: str) -> None:
        show = f"systemctl show --value --property StatusText {unit}"
        self.wait_until(lambda: text in self.run(show).stdout, f"{text!r} in the status of {unit}", pause=1)

    def plug(self, serial: str, image: Path, /, bus: Bus = "nvme", **properties: str) -> None:
        """Hot-plugs `image`. virtio-scsi needs `-device virtio-scsi-pci` among the arguments."""
        if self._guest.arm and bus != "virtio-scsi":
            taken = {disk.properties.get("bus") for disk in self._disks.values()}
            properties["bus"] = next(port for port in _ARM_PORTS if port not in taken)
        self._disks[serial] = _Disk(f"disk{next(self._disk_numbers)}", image, bus, properties)
        if self._powered:
            self._add_device(serial)

    def _add_device(self, serial: str) -> None:
        name, image, bus, properties = self._disks[serial]
        file = {"driver": "file", "filename": str(image), "locking": "off"}
        self._qmp.call("blockdev-add", {"driver": "raw", "node-name": name, "file": file})
        self._qmp.call(
            "device_add", {"driver": _DRIVERS[bus], "id": name, "drive": name, "serial": serial, **properties}
        )

    def unplug(self, serial: str) -> None:
        """Returns when the guest has let go of the disk."""
        name = self._disks.pop(serial).name
        if not self._powered:
            return

        def gone() -> bool:
            devices = self._qmp.call("qom-list", {"path": "/machine/peripheral"})
            return all(device["name"] != name for device in devices)

        self._qmp.call("device_del", {"id": name})
        self.wait_until(gone, f"{serial} to be unplugged")

    def resize(self, serial: str, size: int) -> None:
        """Grows the image. QEMU cannot resize an NVMe disk under a running guest; virtio it can."""
        if self._powered:
            self._qmp.call("block_resize", {"node-name": self._disks[serial].name, "size": size})
        else:
            os.truncate(self._disks[serial].image, size)

    def plug_link(self, tap: str, mac: str) -> None:
        self._qmp.call(
            "netdev_add", {"type": "tap", "id": tap, "ifname": tap, "script": "no", "downscript": "no"}
        )
        self._qmp.call(
            "device_add", {"driver": "virtio-net-pci", "id": tap, "netdev": tap, "mac": mac, "romfile": ""}
        )

    def unplug_link(self, tap: str) -> None:
        if self._powered:
            self._qmp.call("device_del", {"id": tap})

    def forward(self, address: str, port: int) -> None:
        """Lets the test reach the guest's `port` at `address`, an address of its loopback."""
        rule = f"hostfwd_add tcp:{address}:{port}-:{port}"
        refusal = self._qmp.call("human-monitor-command", {"command-line": rule})
        assert not refusal, refusal

    def cut_power(self) -> None:
        if not self._powered:
            return
        self._powered = False
        self._qemu.kill()
        self._qemu.wait()
        self._name_server.close()
        for connection in self._sockets:
            connection.close()

    def reboot(self, command: str = "systemctl reboot") -> None:
        """An orderly reboot. Disks stay plugged in."""
        self.check(f"(sleep 1; {command}) &")
        self._booting = True

    def power_off(self, command: str = "systemctl poweroff") -> None:
        self.check(f"(sleep 1; {command}) &")
        self.wait_until(lambda: self._qemu.poll() is not None, "the guest to power off")
        self.cut_power()

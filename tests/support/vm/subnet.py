"""A subnet that guests share with the test: a bridge in this network namespace, with a tap for each link."""

import itertools
import subprocess

from .guests import Root


class Subnet:
    """The test has the router's address. `prefix` is the first three numbers of a /24."""

    def __init__(self, name: str, prefix: str) -> None:
        self._bridge, self.prefix = name, prefix
        self._numbers = itertools.count(10)
        self._taps: list[str] = []
        _ip(
            f"link add name {name} type bridge",
            f"address add {prefix}.1/24 dev {name}",
            f"link set dev {name} up",
        )

    def new_tap(self) -> str:
        self._taps.append(tap := f"{self._bridge}{len(self._taps)}")
        _ip(f"tuntap add dev {tap} mode tap", f"link set dev {tap} master {self._bridge} up")
        return tap

    def join(self, root: Root) -> tuple[str, list[str]]:
        """Gives a guest a link here. Returns its address, and the arguments for QEMU."""
        number, tap = next(self._numbers), self.new_tap()
        address, mac = f"{self.prefix}.{number}", f"02:00:00:00:01:{number:02x}"
        # As on EC2, no link answers for another's address.
        root.write("/etc/sysctl.d/arp.conf", "net.ipv4.conf.all.arp_ignore = 1\n")
        root.write(
            "/etc/systemd/network/01-subnet.network",
            f"[Match]\nMACAddress={mac}\n[Network]\nAddress={address}/24\n",
        )
        link = f"tap,id={tap},ifname={tap},script=no,downscript=no"
        return address, ["-netdev", link, "-device", f"virtio-net-pci,netdev={tap},mac={mac},romfile="]

    def packets_from(self, tap: str) -> int:
        with open("/proc/net/dev") as table:
            return next(int(line.split()[2]) for line in table if line.split()[0] == f"{tap}:")

    def close(self) -> None:
        _ip(*(f"link delete dev {name}" for name in [*self._taps, self._bridge]))


def _ip(*commands: str) -> None:
    subprocess.run(["ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)

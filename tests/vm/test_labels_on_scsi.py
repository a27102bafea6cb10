"""From a label to a mounted SCSI disk, on Hetzner and on Google."""

import os
from collections.abc import Callable
from pathlib import Path

import pytest

from support import MIB
from support.clouds import AnyCloud, image
from support.gce import Cloud
from support.usual import CONFIG, DATA, FILES, TAGS, VOLUME
from support.vm import RootDisk, tiny_guest
from support.vm.scsi import ScsiMachine

FLAGS = " ".join(VOLUME)
UNIT = "volinit-data.service"


def disks_of(vm: ScsiMachine) -> int:
    return len(vm.check("ls /sys/block").split())


def play(vm: ScsiMachine, cloud: AnyCloud, decoys: list[Path]) -> None:
    """A first boot, a reboot with the API down, and a return, with the first of the cloud's volumes."""
    volume = cloud.volumes[0]
    vm.check("modprobe -a virtio_scsi sd_mod")
    vm.wait_until(lambda: disks_of(vm) == len(decoys), "the decoys")
    vm.check(f"volinit up {FLAGS} && echo precious >{DATA}/db && volinit status {FLAGS}")
    assert volume.holders == [vm.instance]
    vm.check(f"umount {DATA}")
    with cloud.api_down():
        assert vm.check(f"volinit up {FLAGS} -- cat {DATA}/db") == "precious"

    vm.check(f"volinit down {FLAGS}")
    assert volume.holders == [] and DATA not in vm.check("cat /proc/mounts")
    vm.wait_until(lambda: disks_of(vm) == len(decoys), "the disk to go")
    assert vm.check(f"volinit up {FLAGS} -- cat {DATA}/db") == "precious"
    vm.check(f"rm -r /var/lib/volinit; volinit down --mount {DATA}")
    assert volume.holders == [] and not volume.is_zeros()
    assert not any(any(image.pages(decoy)) for decoy in decoys)


def test_on_hetzner_beside_another_vendor_and_a_longer_number(hetzner: AnyCloud, tmp_path: Path) -> None:
    hetzner.bytes_per_gib = 4 * MIB
    volume = hetzner.add_volume(TAGS)
    vm = ScsiMachine(tmp_path, tiny_guest(tmp_path), hetzner)
    decoys = {"foreign": ("QEMU", volume.id), "longer": ("HC", f"{volume.id}0")}
    for label, (vendor, name) in decoys.items():
        (tmp_path / label).touch()
        os.truncate(tmp_path / label, 32 * MIB)
        vm.plug_named(label, tmp_path / label, name, vendor)
    with vm:
        play(vm, hetzner, [tmp_path / label for label in decoys])


def test_on_google_beside_a_device_with_the_disks_name(gce: Cloud, tmp_path: Path) -> None:
    gce.bytes_per_gib = 32 * MIB
    gce.add_volume(TAGS, name="data")
    decoy = gce.add_volume()
    vm = ScsiMachine(tmp_path, tiny_guest(tmp_path), gce)
    gce.attach(decoy, vm.instance, "data")
    with vm:
        play(vm, gce, [decoy.image])
    assert decoy.holders == [vm.instance]


@pytest.mark.full
@pytest.mark.timeout(1800)
def test_the_unit_has_hetzners_token_as_a_credential(
    hetzner: AnyCloud, tmp_path: Path, installed: RootDisk, new_disk: Callable[..., RootDisk]
) -> None:
    hetzner.bytes_per_gib = 4 * MIB
    volume, disk = hetzner.add_volume(TAGS, files=FILES), new_disk(installed)
    vm = ScsiMachine(tmp_path / "vm", disk.guest(), hetzner, withheld=("HCLOUD_TOKEN",))
    token = hetzner.env(vm.instance)["HCLOUD_TOKEN"]
    with disk.mounted() as root:
        root.write("/etc/volinit.toml", CONFIG)
        root.write("/root/token", f"{token}\n")
        root.write(
            f"/etc/systemd/system/{UNIT}.d/token.conf", "[Service]\nLoadCredential=hcloud-token:/root/token\n"
        )
        root.run("volinit install")
    with vm:
        vm.wait_until(lambda: vm.state(UNIT) in ("active", "failed"), "the unit", pause=1)
        assert vm.check(f"cat {DATA}/db") == "precious"

        # Without the token these would go by the record, and succeed too.
        for command in (f"systemctl reload {UNIT}", "volinit status"):
            lists = len(hetzner.calls("list"))
            vm.check(command)
            assert len(hetzner.calls("list")) > lists, command
        vm.check(f"systemctl stop {UNIT}")
        assert vm.state(UNIT) == "inactive" and DATA not in vm.check("cat /proc/mounts")
        assert volume.holders == [vm.instance]

        # With the unit stopped, only the store has a token for a run by hand.
        refusal = vm.run("volinit down")
        assert (refusal.code, "hcloud-token" in refusal.stderr) == (2, True), refusal
        vm.check("mkdir -p /etc/credstore && mv /root/token /etc/credstore/hcloud-token && volinit down")
        assert volume.holders == []
        vm.check(
            f"rm /etc/systemd/system/{UNIT}.d/token.conf; systemctl daemon-reload; systemctl start {UNIT}"
        )
        assert vm.check(f"cat {DATA}/db") == "precious"
        assert token not in vm.check("journalctl --no-pager") + vm.console

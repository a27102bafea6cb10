"""Clouds that attach the disk themselves: a hot-plugged SCSI disk, beside decoys."""

import os
import shlex
from pathlib import Path

import pytest

from support import MIB, images, manual
from support.vm import Machine, tiny_guest

# The last of these is 50 characters long, so its length in page 0x83 is the digit 2.
PLATFORMS = {
    "gce": ("manufacturer=Google,product=Google Compute Engine", "Google", "PersistentDisk", "etcd-main"),
    "hetzner": ("manufacturer=Hetzner", "HC", "Volume", "10203040"),
    "digitalocean": ("manufacturer=DigitalOcean", "DO", "Volume", "etcd-" * 9 + "main1"),
}


@pytest.mark.parametrize(
    "platform", [*(pytest.param(name, marks=pytest.mark.full) for name in ("gce", "hetzner")), "digitalocean"]
)
def test_the_disk_is_matched_whole_and_with_its_vendor(tmp_path: Path, platform: str) -> None:
    firmware, vendor, model, name = PLATFORMS[platform]
    up = f"volinit up --id {name} --no-attach --mount /data"

    def plug(label: str, its_vendor: str, its_name: str, content: bytes = b"") -> Path:
        image = tmp_path / label
        image.write_bytes(content)
        os.truncate(image, 32 * MIB)
        vm.plug(label, image, "virtio-scsi", vendor=its_vendor, product=model, device_id=its_name)
        return image

    arguments = ["-device", "virtio-scsi-pci"]
    with Machine(tmp_path, tiny_guest(tmp_path), [f"type=1,{firmware}"], qemu_arguments=arguments) as vm:
        vm.check("modprobe -a virtio_scsi sd_mod")
        decoys = [
            plug("longer", vendor, f"{name}-2"),
            plug("shorter", vendor, name[:-1]),
            plug("foreign", "QEMU", name),
        ]
        vm.wait_until(lambda: len(vm.check("ls /sys/block").split()) == 3, "the decoys")
        vm.check(f"({up}; echo exit $?) >/run/log 2>&1 &")
        vm.wait_until(lambda: "waiting" in vm.run("cat /run/log").stdout, "the wait")
        plug("real", vendor, name)
        vm.wait_until(lambda: "exit" in vm.check("cat /run/log"), "the end")
        assert vm.check("cat /run/log").endswith("exit 0"), vm.check("cat /run/log")

        vm.check(f"echo precious >/data/db && {up.replace(' up ', ' status ')}")
        vm.check("volinit down --mount /data --keep-attached")
        [config] = manual.blocks("docs/other-clouds.md")
        vm.check(
            f"mkdir -p /etc; echo {shlex.quote(config.text.replace('etcd-main', name))} >/etc/volinit.toml"
        )
        vm.check("volinit up && test -f /var/lib/etcd/db && volinit down")
        assert vm.check(f"{up} -- cat /data/db") == "precious"
        assert all(images.read(decoy, 0, 32 * MIB) == bytes(32 * MIB) for decoy in decoys)

        plug("noise", vendor, "77", os.urandom(32 * MIB))
        assert vm.run("volinit up --id 77 --no-attach --mount /noise").code == 6
        if platform != "digitalocean":
            return
        for command in ("up --tag a=b --mount /other", "up --id 77 --mount /other", "volume list"):
            refusal = vm.run(f"volinit {command}")
            assert (refusal.code, "API" in refusal.stderr) == (2, True), refusal

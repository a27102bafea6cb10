"""Growth from the outside in: the disk, the mapping, and then the file system."""

import json
from collections.abc import Callable

import pytest

from support import GIB, images
from support.aws import Cloud, Volume
from support.vm import Ec2Machine, luks
from support.vm.luks import DATA, KEY_FILE, add_encrypted, expect, table

pytestmark = pytest.mark.full
Boot = Callable[..., Ec2Machine]
# QEMU cannot resize an NVMe disk under a running guest.
BUS = "virtio-blk"


def gib(vm: Ec2Machine) -> int:
    """The size that the service sees."""
    blocks, size = vm.check(f"stat -f -c '%b %S' {DATA}").split()
    return round(int(blocks) * int(size) / GIB)


def enlarge(aws: Cloud, vm: Ec2Machine, volume: Volume, size: int) -> None:
    aws.resize(volume, size)
    ask = f"blockdev --getsize64 {luks.disk_of(vm, volume)}"
    vm.wait_until(lambda: int(vm.check(ask)) == size * GIB, "the larger disk")


@pytest.mark.parametrize("fs", images.FILE_SYSTEMS)
def test_it_grows_while_open_and_while_closed(aws: Cloud, boot_with_keys: Boot, fs: str) -> None:
    vm = boot_with_keys(bus=BUS)
    volume = add_encrypted(aws, vm, fs=fs)
    vm.check(f"volinit up && rm {KEY_FILE}")

    resized = json.loads(expect(vm, f"volume resize {volume.id} --size 2G --json", 0).stdout)
    assert resized["fs_grown"] and gib(vm) == 2

    enlarge(aws, vm, volume, 3)
    vm.check("volinit up db --no-grow")
    assert gib(vm) == 2
    vm.check("volinit up")
    assert gib(vm) == 3

    vm.check("volinit down --keep-attached")
    luks.give_keys(vm)
    enlarge(aws, vm, volume, 4)
    assert vm.check(f"volinit up -- cat {DATA}/row") == "precious"
    assert gib(vm) == 4


@pytest.mark.parametrize("options", [("--type", "luks1"), ("--sector-size", "4096")], ids=["luks1", "4k"])
def test_other_headers_grow(aws: Cloud, boot_with_keys: Boot, options: tuple[str, ...]) -> None:
    vm = boot_with_keys(table(grow=False), bus=BUS)
    volume = add_encrypted(aws, vm, options=options)
    enlarge(aws, vm, volume, 2)
    vm.check("volinit up")
    assert gib(vm) == 1
    luks.configure(vm, table())
    vm.check("volinit volume resize db --size 3G")
    assert gib(vm) == 3


def test_a_mapping_whose_key_is_in_the_kernels_keyring(aws: Cloud, boot_with_keys: Boot) -> None:
    """cryptsetup opens so by default, and then wants the key again for each resize."""
    vm = boot_with_keys(bus=BUS)
    volume = add_encrypted(aws, vm)
    vm.check(f"cryptsetup open --key-file {KEY_FILE} {luks.disk_of(vm, volume)} theirs")
    assert "keyring" in vm.check("cryptsetup status theirs")
    vm.check("volinit up")

    resized = vm.run("volinit volume resize db --size 2G --json")
    assert "volinit up" in resized.stderr and '"fs_grown": true' not in resized.stdout

    # A failure to grow does not keep the service down.
    expect(vm, f"up db --luks-key-file {luks.OTHER_KEY_FILE} -- cat {DATA}/row", 0, "precious", "warning")
    assert gib(vm) == 1
    vm.check("volinit up")
    assert gib(vm) == 2

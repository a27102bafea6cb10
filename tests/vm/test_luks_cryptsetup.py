"""volinit and a person with cryptsetup can each take over from the other."""

from collections.abc import Callable

import pytest

from support.aws import Cloud
from support.vm import Ec2Machine, luks
from support.vm.luks import DATA, KEY_FILE, OTHER_KEY_FILE, add_encrypted, expect, mappings

pytestmark = pytest.mark.full
Boot = Callable[..., Ec2Machine]
HEADERS = {
    "luks1": ("--type", "luks1"),
    "luks2": ("--type", "luks2"),
    "4k": ("--sector-size", "4096"),
    "far-data": ("--offset", "262144"),
    "small-header": ("--luks2-metadata-size", "64k", "--luks2-keyslots-size", "1m", "--key-size", "256"),
    "last-slot": ("--key-slot", "31", "--label", "theirs"),
}


def test_cryptsetup_opens_what_volinit_made_and_rotates_its_key(aws: Cloud, boot_with_keys: Boot) -> None:
    volume = aws.add_volume({"app": "db"})
    vm = boot_with_keys()
    vm.check(f"volinit up && echo precious >{DATA}/row && volinit down --keep-attached")
    disk = luks.disk_of(vm, volume)
    assert luks.read_by_hand(vm, disk) == "precious"

    def read_with(key_file: str) -> str:
        vm.check("volinit down --keep-attached")
        return vm.check(f"volinit up db --luks-key-file {key_file} -- cat {DATA}/row")

    # Keys are added and removed while the service runs.
    vm.check("volinit up")
    vm.check(f"cryptsetup luksAddKey {' '.join(luks.CHEAP)} --key-file {KEY_FILE} {disk} {OTHER_KEY_FILE}")
    assert [read_with(OTHER_KEY_FILE), read_with(KEY_FILE)] == ["precious"] * 2
    vm.check(f"cryptsetup -q luksRemoveKey {disk} {KEY_FILE}")
    expect(vm, "check", 1, "key")

    vm.check("volinit down --keep-attached")
    before = volume.digest()
    expect(vm, "up", 6, "key")
    assert volume.digest() == before and read_with(OTHER_KEY_FILE) == "precious"


def test_volinit_opens_what_cryptsetup_made(aws: Cloud, boot_with_keys: Boot) -> None:
    vm = boot_with_keys()
    for name, options in HEADERS.items():
        volume = add_encrypted(aws, vm, {"header": name}, row=name, options=options)
        settings = f"--tag header={name} --mount /mnt/{name} --luks-key-file {KEY_FILE}"
        assert vm.check(f"volinit up {settings} -- cat /mnt/{name}/row") == name
        vm.check(f"echo later >/mnt/{name}/row && volinit down {settings} --keep-attached")
        assert luks.read_by_hand(vm, luks.disk_of(vm, volume)) == "later"


def test_a_mapping_that_is_open_already_is_adopted(aws: Cloud, boot_with_keys: Boot) -> None:
    vm = boot_with_keys()
    volume = add_encrypted(aws, vm)
    vm.check(f"cryptsetup open --key-file {KEY_FILE} {luks.disk_of(vm, volume)} theirs")
    # The key is not tried, so a wrong one does no harm.
    assert vm.check(f"volinit up db --luks-key-file {OTHER_KEY_FILE} -- cat {DATA}/row") == "precious"
    assert mappings(vm) == ["theirs"]
    vm.check("volinit status && volinit watch && volinit down")
    assert (mappings(vm), volume.holders) == ([], [])


def test_a_mapping_of_another_disk_is_not_adopted_by_its_name(aws: Cloud, boot_with_keys: Boot) -> None:
    vm = boot_with_keys()
    volume, other = add_encrypted(aws, vm), add_encrypted(aws, vm, {}, row="foreign")
    [name] = luks.mappings_of(volume)
    vm.check(f"cryptsetup open --key-file {KEY_FILE} {luks.disk_of(vm, other)} {name}")
    assert "foreign" not in vm.run(f"volinit up -- cat {DATA}/row").stdout
    vm.check("volinit down")
    assert mappings(vm) == [name]

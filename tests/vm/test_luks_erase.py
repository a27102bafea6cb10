"""`format --erase` gives a volume a new LUKS header, or takes its header away."""

from collections.abc import Callable

import pytest

from support import images
from support.aws import Cloud
from support.vm import Ec2Machine, luks
from support.vm.luks import DATA, KEY_FILE, OTHER_KEY_FILE, add_encrypted, expect, mappings, table

pytestmark = pytest.mark.full
Boot = Callable[..., Ec2Machine]
LIST = f"volinit up -- ls {DATA}"


def test_a_plain_volume_is_encrypted(aws: Cloud, boot_with_keys: Boot) -> None:
    volume = aws.add_volume({"app": "db"}, files={"row": "old"})
    vm = boot_with_keys(table(luks_key_file=None))
    vm.check("volinit up && volinit down --keep-attached")
    vm.check(f"volinit format --id {volume.id} --erase --luks-key-file {KEY_FILE}")
    assert images.identify(volume.image, "TYPE") == "crypto_LUKS" and mappings(vm) == []

    # The node remembers the old data, and must see that a person meant it to go.
    luks.configure(vm, table())
    assert vm.check(LIST) == "lost+found"


@pytest.mark.parametrize("version", ["luks1", "luks2"])
def test_a_lost_key_is_replaced_with_the_data(aws: Cloud, boot_with_keys: Boot, version: str) -> None:
    vm = boot_with_keys()
    volume = add_encrypted(aws, vm, options=("--type", version))
    old = images.identify(volume.image, "UUID")
    erase = f"format --id {volume.id} --erase --luks-key-command 'cat {OTHER_KEY_FILE}' --fs xfs"
    vm.check("volinit up")
    assert vm.run(f"volinit {erase}").code in (4, 6, 7)
    assert vm.check(f"cat {DATA}/row") == "precious" and images.identify(volume.image, "UUID") == old

    vm.check(f"umount {DATA} && volinit {erase}")
    assert images.identify(volume.image, "UUID") != old and mappings(vm) == []
    expect(vm, "up", 6, "key")
    luks.configure(vm, table(luks_key_file=OTHER_KEY_FILE, fs="xfs"))
    assert vm.check(LIST) == ""


@pytest.mark.parametrize("fs", images.FILE_SYSTEMS)
def test_without_a_key_no_header_is_left(aws: Cloud, boot_with_keys: Boot, fs: str) -> None:
    vm = boot_with_keys()
    volume = add_encrypted(aws, vm)
    vm.check(f"volinit up && umount {DATA} && volinit format --id {volume.id} --erase --fs {fs}")
    assert images.identify(volume.image, "TYPE") == fs and mappings(vm) == []
    assert images.tool("wipefs", "--noheadings", "--output", "TYPE", volume.image).split() == [fs]

    expect(vm, "up", 6)
    luks.configure(vm, table(luks_key_file=None))
    assert "row" not in vm.check(LIST)

"""What a person has done to a LUKS volume or its mapping leads neither to other data nor to bad advice."""

from collections.abc import Callable

import pytest

from support import images
from support.aws import ALWAYS, Cloud
from support.vm import Ec2Machine, luks
from support.vm.luks import CHEAP, DATA, KEY_FILE, add_encrypted, expect, is_mounted, mappings, table

pytestmark = pytest.mark.full
Boot = Callable[..., Ec2Machine]


def test_a_failed_down_mounts_each_volume_in_its_own_place(aws: Cloud, boot_with_keys: Boot) -> None:
    """The first mapping goes with its unmount, and the second could take its number."""
    vm = boot_with_keys(table() + table("wal"))
    first, _ = [add_encrypted(aws, vm, {"app": name}, row=name) for name in ("db", "wal")]
    vm.check(f"volinit up db && volinit up wal && cryptsetup close --deferred volinit-{first.id}")
    aws.on("DetachVolume", times=ALWAYS).error("OperationNotPermitted")
    expect(vm, "down", 5, "OperationNotPermitted")
    assert vm.check(f"cat {DATA}/row /mnt/wal/row && volinit watch >&2").split() == ["db", "wal"]


def test_one_missing_key_keeps_only_its_own_volume_down(aws: Cloud, boot_with_keys: Boot) -> None:
    vm = boot_with_keys(table() + table("plain", luks_key_file=None))
    add_encrypted(aws, vm)
    aws.add_volume({"app": "plain"}, files={"row": "plain"})
    vm.check(f"volinit up db && volinit up plain && rm {KEY_FILE}")
    aws.on("DetachVolume", times=ALWAYS).error("OperationNotPermitted")
    expect(vm, "down", 5, f"{DATA} stays unmounted")
    assert vm.check("cat /mnt/plain/row") == "plain" and not is_mounted(vm)


def test_a_detached_header(aws: Cloud, boot_with_keys: Boot) -> None:
    """Closed, such a volume looks new, so nothing may advise closing it."""
    vm = boot_with_keys()
    volume = aws.add_volume({"app": "db"}, encrypted=True)
    aws.attach(volume, vm.instance)
    flags = f"--header /header --key-file {KEY_FILE} {luks.disk_of(vm, volume)}"
    vm.check(f"cryptsetup -q luksFormat {' '.join(CHEAP)} {flags} && cryptsetup open {flags} theirs")
    vm.check("mkfs.ext4 -q /dev/mapper/theirs")
    expect(vm, "up", 6, "Keep it open")
    vm.check(f"mkdir -p {DATA} && mount /dev/mapper/theirs {DATA}")
    expect(vm, "up", 6, "Keep it open")
    expect(vm, "check", 1, "Keep it open")


def test_half_of_a_mirror_that_was_enlarged(aws: Cloud, boot_with_keys: Boot) -> None:
    vm = boot_with_keys()
    volume = aws.add_volume({"app": "db"})
    luks.cryptsetup("luksFormat", volume.image, *CHEAP)
    aws.attach(volume, vm.instance)
    with luks.opened_by_hand(vm, luks.disk_of(vm, volume)) as inner:
        vm.check(f"mkfs.ext4 -q {inner} 1000M")
    aws.detach(volume)
    images.raid_member(volume.image)
    aws.resize(volume, 2)
    before = volume.digest()
    expect(vm, "up", 6, "mdadm")
    assert volume.digest() == before and mappings(vm) == []


def test_a_mapping_that_is_read_only_or_suspended_and_a_key_on_its_own_volume(
    aws: Cloud, boot_with_keys: Boot
) -> None:
    vm = boot_with_keys()
    volume = add_encrypted(aws, vm)
    with luks.opened_by_hand(vm, luks.disk_of(vm, volume), "--readonly"):
        expect(vm, "up --dry-run", 7, "open read-only")
        expect(vm, "up", 7, "open read-only")

    vm.check(f"volinit up && cp {KEY_FILE} {DATA}/key && ln -s {DATA} /link")
    expect(vm, "check db --luks-key-file /link/key", 1, "is on the volume that it opens")

    vm.check(f"cryptsetup luksSuspend volinit-{volume.id}")
    for command in ("status", "down", "snapshot create"):
        output = vm.run(f"volinit {command}")
        assert output.code != 0 and "luksResume" in output.stdout + output.stderr, output
    vm.check(f"cryptsetup luksResume --key-file {KEY_FILE} volinit-{volume.id} && volinit down")


def test_a_layer_with_nothing_inside_keeps_even_its_bad_header_copy(aws: Cloud, boot_with_keys: Boot) -> None:
    vm = boot_with_keys()
    volume = aws.add_volume({"app": "db"})
    luks.cryptsetup("luksFormat", volume.image, *CHEAP)
    images.scribble(4096, 512)(volume.image)
    before = volume.digest()
    expect(vm, "up", 6, "nothing was written")
    assert volume.digest() == before

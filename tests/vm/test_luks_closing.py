"""Whatever lets go of a LUKS volume closes its mapping, also when the disk has vanished."""

from collections.abc import Callable

import pytest

from support import images
from support.aws import ALWAYS, Cloud
from support.vm import Ec2Machine, luks
from support.vm.luks import DATA, KEY_FILE, add_encrypted, expect, is_mounted, mappings, mappings_of, table

pytestmark = pytest.mark.full
Boot = Callable[..., Ec2Machine]


def test_each_way_down_closes_it_without_the_key(aws: Cloud, boot_with_keys: Boot) -> None:
    vm = boot_with_keys()
    volume = add_encrypted(aws, vm)

    def bring_up() -> None:
        luks.give_keys(vm)
        luks.configure(vm, table())
        assert vm.check(f"volinit up -- cat {DATA}/row && rm {KEY_FILE}") == "precious"

    def assert_closed_before_the_detach(arguments: str) -> None:
        with luks.paused_at(aws, vm, "DetachVolume", arguments):
            assert mappings(vm) == []
        assert volume.holders == []

    bring_up()
    vm.check("volinit down --keep-attached")
    assert mappings(vm) == [] and volume.holders == [vm.instance]

    bring_up()
    vm.check("rm /etc/volinit.toml")
    assert_closed_before_the_detach(f"down --mount {DATA}")

    bring_up()
    assert_closed_before_the_detach("down --tag app=db")

    for arguments in ("down", f"volume detach {volume.id}"):
        bring_up()
        vm.check(f"umount {DATA}")
        assert_closed_before_the_detach(arguments)


def test_a_failed_up_closes_only_what_it_opened(aws: Cloud, boot_with_keys: Boot) -> None:
    vm = boot_with_keys(table(mount_options="no-such-option"))
    volume = add_encrypted(aws, vm)
    with luks.opened_by_hand(vm, luks.disk_of(vm, volume)):
        expect(vm, "up", 7)
        assert mappings(vm) == ["by-hand"]
    expect(vm, "up", 7)
    assert mappings(vm) == []

    aws.detach(volume)
    with luks.paused_at(aws, vm, "DetachVolume", "up db --detach-on-failure", code=7):
        assert mappings(vm) == []
    assert volume.holders == []


def test_what_is_in_use_stays_open_and_attached(aws: Cloud, boot_with_keys: Boot) -> None:
    vm = boot_with_keys(table() + table("wal"))
    volumes = [add_encrypted(aws, vm, {"app": name}) for name in ("db", "wal")]
    vm.check("volinit up")
    expect(vm, f"volume detach {volumes[0].id}", 4, DATA)

    # A file, the mapping itself, and a container's copy of the mounts.
    holders = [("<&- </mnt/wal/row", 7), (f"</dev/mapper/volinit-{volumes[1].id}", 4), ("unshare -m", 4)]
    for holding, code in holders:
        process = vm.check(f"{holding} sleep 1d & echo $!")
        vm.wait_until(lambda: vm.run("pidof sleep").code == 0, "the holder")
        expect(vm, "down", code)
        assert vm.check(f"cat {DATA}/row /mnt/wal/row").split() == ["precious"] * 2
        assert mappings(vm) == mappings_of(*volumes) and aws.changes() == []
        vm.check(f"kill {process}")

    vm.check(f"mkdir /second && mount --bind {DATA} /second && volinit down --mount /second")
    assert is_mounted(vm) and not is_mounted(vm, "/second")
    vm.check("volinit down")
    assert mappings(vm) == []


def test_a_down_whose_detach_is_refused_mounts_again(aws: Cloud, boot_with_keys: Boot) -> None:
    vm = boot_with_keys(table(subdir="data", bind="wal:/srv/wal:ro", mount_options="nodev"))
    volume = add_encrypted(aws, vm)
    with luks.opened_by_hand(vm, luks.disk_of(vm, volume)) as inner:
        vm.check(f"mount {inner} /hand && mkdir /hand/data && mv /hand/row /hand/data && umount /hand")
    vm.check("volinit up")
    mounts = "awk '/dm-|mapper/ { print $4, $5, $6 }' /proc/self/mountinfo | sort"
    before = vm.check(mounts)

    aws.on("DetachVolume", times=ALWAYS).error("OperationNotPermitted")
    expect(vm, "down", 5, "closed", "OperationNotPermitted")
    assert vm.check(mounts) == before and len(before.splitlines()) == 2
    assert mappings(vm) == mappings_of(volume)
    assert vm.check(f"cat {DATA}/row && touch {DATA}/new") == "precious"
    vm.check("volinit status && volinit watch && volinit up")


def test_a_down_that_may_not_detach_needs_no_key_to_stay_up(aws: Cloud, boot_with_keys: Boot) -> None:
    vm = boot_with_keys()
    add_encrypted(aws, vm)
    vm.check(f"volinit up && rm {KEY_FILE}")
    aws.deny("DetachVolume")
    expect(vm, "down --timeout 5s", 5, "DetachVolume")
    assert vm.check(f"cat {DATA}/row") == "precious"


@pytest.mark.parametrize("fs", images.FILE_SYSTEMS)
def test_a_disk_vanishes_and_comes_back(aws: Cloud, boot_with_keys: Boot, fs: str) -> None:
    """The mapping outlives its disk, and still has the name that the next one needs."""
    vm = boot_with_keys()
    volume = add_encrypted(aws, vm, fs=fs)
    vm.check("volinit up && sync && volinit watch")

    aws.detach(volume)
    for arguments, code in [("watch", 7), ("status", 1), ("check", 1), ("up -- true", 7)]:
        expect(vm, arguments, code, "disk is gone")
    vm.check("volinit down")
    assert mappings(vm) == [] and not is_mounted(vm)
    assert vm.check(f"volinit up -- cat {DATA}/row && sync") == "precious"

    aws.detach(volume)
    aws.attach(volume, vm.instance)
    assert vm.check(f"volinit up --keep-trying -- cat {DATA}/row && touch {DATA}/new && sync") == "precious"
    assert mappings(vm) == mappings_of(volume) and vm.volume_at(DATA) == volume.id


@pytest.mark.parametrize("arguments", ["up", "down", "down --keep-attached"])
def test_a_dead_mapping_with_no_mount(aws: Cloud, boot_with_keys: Boot, arguments: str) -> None:
    vm = boot_with_keys()
    volume = add_encrypted(aws, vm)
    vm.check(f"volinit up && umount {DATA}")
    aws.detach(volume)
    vm.check(f"volinit {arguments}")
    assert mappings(vm) == (mappings_of(volume) if arguments == "up" else [])
    assert vm.check(f"volinit up -- cat {DATA}/row && touch {DATA}/new && sync") == "precious"


def test_a_disk_or_a_file_system_fails_under_the_mapping(aws: Cloud, boot_with_keys: Boot) -> None:
    vm = boot_with_keys(qemu_arguments=["-device", "virtio-scsi-pci"])
    aws.detach(add_encrypted(aws, vm))
    vm.use_bus("virtio-scsi")
    vm.check("modprobe -a virtio_scsi sd_mod && volinit up && sync")
    recover = f"volinit down --keep-attached >&2 && volinit up -- cat {DATA}/row && touch {DATA}/new"

    vm.check("echo offline >/sys/block/sda/device/state")
    expect(vm, "status", 1, "disk is gone")
    vm.check(f"echo lost >{DATA}/late; sync; echo running >/sys/block/sda/device/state")
    expect(vm, "watch", 7, "the file system on")
    assert vm.check(recover) == "precious"

    vm.check(f"fsfreeze --freeze {DATA}")
    expect(vm, "watch", 7, "frozen")
    vm.check(f"fsfreeze --unfreeze {DATA}")

    # The error is recorded, so e2fsck must run through the mapping.
    vm.check("echo test >/sys/fs/ext4/dm-0/trigger_fs_error")
    assert "with errors" in vm.check("sync; dumpe2fs -h /dev/dm-0")
    assert vm.check(recover) == "precious"
    assert "with errors" not in vm.check("dumpe2fs -h /dev/dm-0")

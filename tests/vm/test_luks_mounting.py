"""The settings of a mount, and the providers that attach nothing, through a LUKS mapping."""

import os
from collections.abc import Callable
from pathlib import Path

import pytest

from support import MIB, images
from support.aws import Cloud
from support.vm import Ec2Machine, Machine, luks, tiny_guest
from support.vm.luks import DATA, KEY_FILE, add_encrypted, expect, mappings, table

pytestmark = pytest.mark.full
Boot = Callable[..., Ec2Machine]


def test_files_are_copied_in_with_an_owner_a_subdir_and_binds(aws: Cloud, boot_with_keys: Boot) -> None:
    volume = aws.add_volume({"app": "db"})
    layout = {"subdir": "data", "bind": ["wal:/srv/wal", "certs:/srv/certs:ro"]}
    vm = boot_with_keys(table(owner="db:db", mode="0750", existing_files="copy", **layout))

    def give_the_owner(number: int) -> None:
        vm.check(f"echo db:x:{number}:{number}::/:/bin/sh >/etc/passwd; echo db:x:{number}: >/etc/group")

    give_the_owner(70)
    vm.check(f"mkdir -p {DATA} /srv/wal; echo precious >{DATA}/row; echo log >/srv/wal/row")
    vm.check(f"chown -R 70:70 {DATA} /srv/wal && volinit up && volinit up && volinit status")
    assert [vm.volume_at(path) for path in (DATA, "/srv/wal", "/srv/certs")] == [volume.id] * 3
    assert vm.check(f"stat -c '%u:%g %a' {DATA}; ls -A {DATA}") == "70:70 750\nrow"
    assert "Read-only" in vm.run("touch /srv/certs/new").stderr

    vm.check(f"volinit down && rm {DATA}/row /srv/wal/row")
    assert mappings(vm) == []
    luks.cheapen(volume)
    give_the_owner(71)
    assert vm.check(f"volinit up -- cat {DATA}/row /srv/wal/row") == "precious\nlog"
    assert vm.check(f"stat -c %u {DATA}/row /srv/wal/row") == "71\n71"

    vm.check("volinit down --keep-attached")
    expect(vm, "up db --subdir other", 6, "--accept")
    assert mappings(vm) == []


def test_read_only_changes_no_byte_and_encrypts_nothing(aws: Cloud, boot_with_keys: Boot) -> None:
    vm = boot_with_keys(table(read_only=True))
    blank = aws.add_volume({"app": "blank"})
    for flag in ("--read-only", "--format never"):
        expect(vm, f"up --tag app=blank --mount /mnt/blank --luks-key-file {KEY_FILE} {flag}", 6)
    assert blank.is_zeros()

    volume = add_encrypted(aws, vm)
    before = volume.digest()
    assert vm.check(f"volinit up -- cat {DATA}/row") == "precious"
    assert "Read-only" in vm.run(f"touch {DATA}/new").stderr
    vm.check("volinit up && volinit status && volinit watch && volinit down --keep-attached")
    assert (volume.digest(), mappings(vm)) == (before, [])

    # After a crash the journal has synced rows, which a read-only mount must show too.
    luks.configure(vm, table())
    vm.check(f"volinit up && echo later >{DATA}/row")
    luks.reboot(vm)
    assert vm.check(f"volinit up db --read-only -- cat {DATA}/row") == "later"


def test_a_partition_is_opened(aws: Cloud, boot_with_keys: Boot) -> None:
    volume = aws.add_volume({"app": "db"})
    images.partitions("gpt")(volume.image)
    vm = boot_with_keys(table(partition=2))
    aws.attach(volume, vm.instance)
    partition = f"{luks.disk_of(vm, volume)}p2"
    vm.wait_until(lambda: vm.run(f"test -b {partition}").code == 0, "the partition")
    before = volume.digest()
    expect(vm, "up", 6)
    expect(vm, "up db --partition 1", 6)
    assert volume.digest() == before

    vm.check(f"cryptsetup -q luksFormat {' '.join(luks.CHEAP)} --key-file {KEY_FILE} {partition}")
    luks.fill(vm, partition, "precious")
    assert vm.check(f"volinit check >&2 && volinit up -- cat {DATA}/row") == "precious"
    assert vm.check("ls /sys/block/dm-0/slaves") == Path(partition).name
    vm.check("volinit up && volinit status && volinit watch")
    expect(vm, "snapshot create --json", 0, '"frozen": true')
    with luks.paused_at(aws, vm, "DetachVolume", "down"):
        assert mappings(vm) == []


def test_a_disk_that_the_platform_attaches(tmp_path: Path) -> None:
    image = tmp_path / "disk.img"
    image.touch()
    os.truncate(image, 128 * MIB)
    firmware, arguments = ["type=1,manufacturer=Hetzner"], ["-device", "virtio-scsi-pci"]
    with Machine(tmp_path, tiny_guest(tmp_path), firmware, qemu_arguments=arguments) as vm:
        luks.give_keys(vm)
        luks.configure(vm, table(tag=None, id="10203040", attach=False))
        vm.check("modprobe -a virtio_scsi sd_mod")
        vm.plug("disk", image, "virtio-scsi", vendor="HC", product="Volume", device_id="10203040")
        vm.check(f"volinit up && echo precious >{DATA}/row && volinit up && volinit status && volinit down")
        assert mappings(vm) == [] and images.identify(image, "TYPE") == "crypto_LUKS"
        assert vm.check(f"volinit up -- cat {DATA}/row") == "precious"
        assert mappings(vm) == ["volinit-10203040"]


def test_the_local_provider(tmp_path: Path) -> None:
    with Machine(tmp_path, tiny_guest(tmp_path)) as vm:
        luks.give_keys(vm)
        luks.configure(vm, 'provider = "local"\n' + table(create=True, size="1G"))
        vm.check(f"modprobe loop && volinit up && echo precious >{DATA}/row && volinit up && volinit status")
        vm.check("volinit volume resize db --size 2G")
        assert int(vm.check(f"df -m {DATA}").split()[-5]) > 1900
        vm.check(f"volinit snapshot create && echo later >{DATA}/row && volinit down")
        assert (mappings(vm), vm.check("losetup -a")) == ([], "")
        vm.check("for image in /var/lib/volinit/local/vol*.img; do cryptsetup isLuks $image || exit; done")
        vm.check("volinit restore --from-snapshot latest")
        assert vm.check(f"volinit up -- cat {DATA}/row") == "precious"

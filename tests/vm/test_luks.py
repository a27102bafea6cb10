"""The main job through a LUKS mapping: first boot, reboot and replacement."""

import json
from collections.abc import Callable

import pytest

from support import images
from support.aws import Cloud
from support.vm import Ec2Machine, Kernel, luks
from support.vm.luks import DATA, expect, mappings, mappings_of

Boot = Callable[..., Ec2Machine]
SERVICE = "sh -c 'cat $VOLINIT_MOUNT/row; echo $VOLINIT_DEVICE $VOLINIT_FORMATTED'"


def test_first_boot_reboot_and_replacement(aws: Cloud, boot_with_keys: Boot, kernel: Kernel) -> None:
    volume = aws.add_volume({"app": "db"})
    first = boot_with_keys(kernel=kernel)
    assert first.check(f"volinit up -- {SERVICE}") == "/dev/nvme0n1 1"
    assert first.volume_at(DATA) == volume.id and mappings(first) == mappings_of(volume)
    assert images.identify(volume.image, "TYPE") == "crypto_LUKS" and not images.has_marker(volume.image)
    first.check(f"echo precious >{DATA}/row")

    # A volume that is mounted needs no key.
    mounts = first.check(f"rm {luks.KEY_FILE}; cat /proc/self/mountinfo")
    assert first.check(f"volinit up -- {SERVICE}") == "precious\n/dev/nvme0n1 0"
    assert first.check("volinit status >&2 && volinit watch >&2 && cat /proc/self/mountinfo") == mounts

    luks.reboot(first)
    luks.cheapen(volume)
    aws.is_down = True
    [report] = json.loads(expect(first, "up --json", 0).stdout)
    assert (report["id"], report["offline"], report["formatted"]) == (volume.id, True, False)
    assert first.check(f"cat {DATA}/row && echo later >{DATA}/row && sync") == "precious"
    aws.is_down = False
    first.cut_power()
    aws.terminate(first.instance)

    # Another disk comes first this time, so the volume has another kernel name.
    second = boot_with_keys(kernel=kernel)
    other = aws.add_volume(attached_to=second.instance)
    luks.disk_of(second, other)
    assert second.check(f"volinit up -- {SERVICE}") == "later\n/dev/nvme1n1 0"

    with luks.paused_at(aws, second, "DetachVolume", "down"):
        assert mappings(second) == [] and not luks.is_mounted(second)
    assert volume.holders == [] and other.is_zeros()


@pytest.mark.full
@pytest.mark.parametrize("fs", images.FILE_SYSTEMS)
def test_each_file_system_is_made_and_comes_back(aws: Cloud, boot_with_keys: Boot, fs: str) -> None:
    volume = aws.add_volume({"app": "db"})
    vm = boot_with_keys(luks.table(fs=fs, label="ours"))
    vm.check(f"volinit up && echo precious >{DATA}/row")
    assert vm.check(f"awk '$2 == \"{DATA}\" {{ print $3 }}' /proc/mounts") == fs

    luks.reboot(vm)
    luks.cheapen(volume)
    assert vm.check(f"volinit up -- {SERVICE}") == "precious\n/dev/nvme0n1 0"
    vm.check("volinit status && volinit watch && volinit check && volinit down")
    assert (mappings(vm), volume.holders) == ([], [])

    expect(vm, f"up db --fs {'xfs' if fs == 'ext4' else 'ext4'}", 6, fs)
    assert mappings(vm) == []


@pytest.mark.full
def test_a_new_volume_that_the_cloud_encrypts_too(aws: Cloud, boot_with_keys: Boot) -> None:
    aws.bytes_per_gib, aws.encrypted_reads_as_noise = images.SMALLEST["ext4"], True
    vm = boot_with_keys(luks.table(create=True, size="1G", encrypted=True))
    vm.check(f"volinit up && echo precious >{DATA}/row && volinit down")
    [volume] = aws.volumes
    assert volume.noise and images.identify(volume.image, "TYPE") == "crypto_LUKS"
    assert vm.check(f"volinit up -- {SERVICE}") == "precious\n/dev/nvme0n1 0"


@pytest.mark.full
@pytest.mark.timeout(900)
def test_eight_volumes_at_once_in_512_mib(aws: Cloud, boot_with_keys: Boot) -> None:
    """Eight key derivations side by side would need all of the memory."""
    names = [f"v{number}" for number in range(8)]
    volumes = [aws.add_volume({"app": name}) for name in names]
    vm = boot_with_keys("".join(map(luks.table, names)), qemu_arguments=["-m", "512"])
    assert int(vm.check("grep MemTotal /proc/meminfo").split()[1]) < 512 * 1024

    vm.check(f"volinit up && for name in {' '.join(names)}; do echo $name >/mnt/$name/row; done")
    vm.check("volinit down --keep-attached")
    assert mappings(vm) == []
    assert vm.check("volinit up -- sh -c 'cat /mnt/v*/row'").split() == names
    assert mappings(vm) == mappings_of(*volumes)
    assert vm.check("grep oom_kill /proc/vmstat") == "oom_kill 0"

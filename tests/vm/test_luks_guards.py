"""A key that opens a volume does not make it the service's: the guards judge what is inside."""

import re
from collections.abc import Callable

import pytest

from support import MIB, images
from support.aws import Cloud, Volume
from support.vm import Ec2Machine, luks
from support.vm.luks import DATA, add_encrypted, expect, is_mounted, mappings, mappings_of, table

Boot = Callable[..., Ec2Machine]


def retire(aws: Cloud, volume: Volume) -> None:
    aws.detach(volume)
    volume.tags = {"retired": "yes"}


def token(vm: Ec2Machine) -> str:
    return re.findall(r"--accept \S*\w", expect(vm, "up -- touch /run/started", 6, "--accept").stderr)[0]


@pytest.mark.full
def test_other_data_is_refused_at_a_known_mount_point(aws: Cloud, boot_with_keys: Boot) -> None:
    vm = boot_with_keys()
    own = add_encrypted(aws, vm)
    vm.check("volinit up && volinit down --keep-attached")
    retire(aws, own)

    blank = aws.add_volume({"app": "db"})
    token(vm)
    assert blank.is_zeros()
    retire(aws, blank)

    other = add_encrypted(aws, vm, row="foreign")
    accept = token(vm)
    expect(vm, "up --dry-run", 6, accept)
    assert mappings(vm) == [] and not is_mounted(vm) and vm.run("ls /run/started").code != 0
    assert vm.check(f"volinit up {accept} -- cat {DATA}/row") == "foreign"
    assert mappings(vm) == mappings_of(other)


@pytest.mark.full
def test_a_volume_that_was_wiped_is_not_encrypted_anew(aws: Cloud, boot_with_keys: Boot) -> None:
    vm = boot_with_keys()
    volume = add_encrypted(aws, vm)
    vm.check("volinit up && volinit down --keep-attached")
    aws.detach(volume)
    volume.file.unlink()
    expect(vm, "up", 6)
    assert volume.is_zeros()


@pytest.mark.full
@pytest.mark.parametrize("wal", ["/mnt/wal", f"{DATA}/wal"], ids=["beside", "nested"])
def test_companions_speak_for_each_other(aws: Cloud, boot_with_keys: Boot, wal: str) -> None:
    vm = boot_with_keys(table() + table("wal", mount=wal))
    data, log = (add_encrypted(aws, vm, {"app": name}, row=name) for name in ("db", "wal"))
    rows = f"volinit up -- cat {DATA}/row {wal}/row"
    for _ in range(2):
        assert vm.check(rows).split() == ["db", "wal"]

    def become_a_new_node() -> None:
        vm.check("volinit down --keep-attached && rm -rf /var/lib/volinit /run/volinit")
        assert mappings(vm) == []

    become_a_new_node()
    data.tags, log.tags = log.tags, data.tags
    token(vm)
    data.tags, log.tags = log.tags, data.tags

    become_a_new_node()
    retire(aws, log)
    blank = aws.add_volume({"app": "wal"})
    token(vm)
    assert blank.is_zeros()

    become_a_new_node()
    retire(aws, blank)
    stand_in = add_encrypted(aws, vm, {"app": "wal"}, row="foreign")
    token(vm)
    assert vm.run("ls /run/started").code != 0

    become_a_new_node()
    retire(aws, stand_in)
    log.tags = {"app": "wal"}
    assert vm.check(rows).split() == ["db", "wal"]
    vm.check("volinit down")
    assert (mappings(vm), aws.attached_to(vm.instance)) == ([], [])


@pytest.mark.full
def test_nested_companions_are_encrypted_together(aws: Cloud, boot_with_keys: Boot) -> None:
    data, log = aws.add_volume({"app": "db"}), aws.add_volume({"app": "wal"})
    vm = boot_with_keys(table("wal", mount=f"{DATA}/wal", luks_key_file=luks.OTHER_KEY_FILE) + table())
    vm.check("volinit up")
    assert [vm.volume_at(DATA), vm.volume_at(f"{DATA}/wal")] == [data.id, log.id]
    luks.cryptsetup("open", data.image, "--test-passphrase")
    luks.cryptsetup("open", log.image, "--test-passphrase", key=luks.OTHER_KEY)


@pytest.mark.full
def test_a_pool_keeps_an_encrypted_member_and_gives_back_a_blank_one(
    aws: Cloud, boot_with_keys: Boot
) -> None:
    vm = boot_with_keys(table(pool=True))
    member = add_encrypted(aws, vm, {}, row="member")
    aws.detach(member)
    own = add_encrypted(aws, vm)
    vm.check("volinit up && volinit down --keep-attached")
    aws.detach(own)
    aws.attach(own, aws.add_instance())

    blank = aws.add_volume({"app": "db"})
    expect(vm, "up --timeout 15s", 4, f"going back to {own.id}")
    assert blank.is_zeros() and blank.holders == []
    retire(aws, blank)

    member.tags = {"app": "db"}
    aws.log.clear()
    assert vm.check(f"volinit up --timeout 60s -- cat {DATA}/row") == "member"
    assert aws.changes() == ["AttachVolume"]


def assert_refused_unchanged(vm: Ec2Machine, volume: Volume) -> None:
    before = volume.digest()
    expect(vm, "up", 6, volume.id)
    expect(vm, "up --dry-run", 6, volume.id)
    assert (volume.digest(), mappings(vm)) == (before, [])


@pytest.mark.parametrize(
    "cloud_encrypts", [True, pytest.param(False, marks=pytest.mark.full)], ids=["on-noise", "on-zeros"]
)
def test_a_mapping_with_no_file_system_is_never_blank(
    aws: Cloud, boot_with_keys: Boot, cloud_encrypts: bool
) -> None:
    """It reads as noise from end to end, as does a new volume that the cloud encrypts."""
    aws.bytes_per_gib = images.SMALLEST["ext4"]
    vm = boot_with_keys()
    volume = aws.add_volume({"app": "db"}, encrypted=cloud_encrypts, noise=cloud_encrypts)
    luks.cryptsetup("luksFormat", volume.image, *luks.CHEAP)
    assert_refused_unchanged(vm, volume)


@pytest.mark.full
def test_a_mapping_that_reads_as_zeros_is_never_blank(aws: Cloud, boot_with_keys: Boot) -> None:
    aws.bytes_per_gib = images.SMALLEST["ext4"]
    vm = boot_with_keys()
    volume = add_encrypted(aws, vm)
    with luks.opened_by_hand(vm, luks.disk_of(vm, volume)) as inner:
        vm.check(f"dd if=/dev/zero of={inner} bs=1M count=80 conv=fsync")
    assert_refused_unchanged(vm, volume)


@pytest.mark.full
@pytest.mark.parametrize("fs", images.FILE_SYSTEMS)
def test_a_file_system_whose_start_was_zeroed_is_kept(aws: Cloud, boot_with_keys: Boot, fs: str) -> None:
    vm = boot_with_keys()
    volume = add_encrypted(aws, vm, fs=fs)
    volume.encrypted = True
    with luks.opened_by_hand(vm, luks.disk_of(vm, volume)) as inner:
        vm.check(f"dd if=/dev/zero of={inner} bs=1M count=1 conv=fsync")
    assert_refused_unchanged(vm, volume)

    # Zeros on the disk itself read as noise through the mapping.
    images.write(volume.image, 16 * MIB, bytes(16 * MIB))
    assert_refused_unchanged(vm, volume)

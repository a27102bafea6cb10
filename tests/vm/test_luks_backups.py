"""Freezing, sets and restores of LUKS volumes."""

import json
from collections.abc import Callable

import pytest

from support import images
from support.aws import Cloud
from support.vm import Ec2Machine, luks
from support.vm.luks import DATA, add_encrypted, expect, mappings, mappings_of, table

Boot = Callable[..., Ec2Machine]


def assert_frozen(vm: Ec2Machine, directory: str) -> None:
    assert "busy" in vm.run(f"fsfreeze --freeze {directory}").stderr


def test_a_snapshot_is_frozen_and_its_clone_mounts_beside_the_original(
    aws: Cloud, boot_with_keys: Boot
) -> None:
    vm = boot_with_keys()
    volume = add_encrypted(aws, vm)
    vm.check(f"volinit up && echo unsynced >{DATA}/row")
    with luks.paused_at(aws, vm, "CreateSnapshot*", "snapshot create"):
        assert_frozen(vm, DATA)
    vm.check(f"echo later >{DATA}/row")

    [snapshot] = aws.snapshots
    clone = f"--tag copy=yes --create --from-snapshot {snapshot.id} --luks-key-file {luks.KEY_FILE}"
    assert vm.check(f"volinit up {clone} --mount /mnt/copy -- cat /mnt/copy/row") == "unsynced"
    assert mappings(vm) == mappings_of(*aws.volumes) and vm.volume_at("/mnt/copy") != volume.id

    # Both have one LUKS UUID, which must not make them one.
    vm.check("volinit down --mount /mnt/copy")
    assert mappings(vm) == mappings_of(volume) and vm.check(f"cat {DATA}/row") == "later"


@pytest.mark.full
@pytest.mark.parametrize("fs", images.FILE_SYSTEMS)
def test_a_set_is_restored_and_opens_with_the_same_key(aws: Cloud, boot_with_keys: Boot, fs: str) -> None:
    vm = boot_with_keys(table() + table("wal"))
    old = [add_encrypted(aws, vm, {"app": name}, fs=fs) for name in ("db", "wal")]
    rows = f"{DATA}/row /mnt/wal/row"
    vm.check(f"volinit up && echo saved | tee {rows}")
    with luks.paused_at(aws, vm, "CreateSnapshot*", "snapshot create"):
        assert_frozen(vm, DATA)
        assert_frozen(vm, "/mnt/wal")
    assert json.loads(expect(vm, f"volume snapshot {old[0].id} --json", 0).stdout)["frozen"]

    vm.check(f"echo later | tee {rows} && volinit down && volinit restore --from-snapshot latest")
    assert vm.check(f"volinit up -- cat {rows}").split() == ["saved"] * 2
    assert mappings(vm) == mappings_of(*(volume for volume in aws.volumes if volume not in old))


@pytest.mark.full
def test_old_sets_are_pruned(aws: Cloud, boot_with_keys: Boot) -> None:
    """Nothing is pruned while another device seems to be at the mount point."""
    vm = boot_with_keys()
    add_encrypted(aws, vm)
    vm.check("volinit up")
    first, second = (json.loads(expect(vm, "snapshot create --keep 1 --json", 0).stdout) for _ in range(2))
    assert second["deleted"] == [first["set"]] and len(aws.snapshots) == 1


@pytest.mark.full
def test_one_companion_from_an_earlier_moment_is_refused(aws: Cloud, boot_with_keys: Boot) -> None:
    vm = boot_with_keys(table() + table("wal"))
    _, log = (add_encrypted(aws, vm, {"app": name}) for name in ("db", "wal"))
    vm.check("volinit up && sync")
    earlier = aws.copy_volume(log, {})
    vm.check(f"volinit down && volinit up && echo later | tee {DATA}/row /mnt/wal/row && volinit down")
    earlier.tags, log.tags = log.tags, {}
    expect(vm, "up", 6, "--accept")

"""`check` and `up --dry-run` look into a LUKS volume, and leave no trace."""

import json
from collections.abc import Callable

import pytest

from support import images
from support.aws import Cloud
from support.vm import Ec2Machine, luks
from support.vm.luks import DATA, OTHER_KEY_FILE, add_encrypted, expect, mappings, mappings_of

pytestmark = pytest.mark.full
Boot = Callable[..., Ec2Machine]
WRONG_KEY = f"db --luks-key-file {OTHER_KEY_FILE}"


def failures(vm: Ec2Machine, arguments: str = "") -> str:
    output = vm.run(f"volinit check --json {arguments}")
    found = [each["message"] for each in json.loads(output.stdout) if each["status"] == "failed"]
    assert output.code == (1 if found else 0), output
    return "\n".join(found)


def planned(vm: Ec2Machine) -> list[str]:
    [report] = json.loads(expect(vm, "up --dry-run --json", 0).stdout)
    return report["planned"]


@pytest.mark.parametrize("fs", images.FILE_SYSTEMS)
def test_a_closed_volume(aws: Cloud, boot_with_keys: Boot, fs: str) -> None:
    vm = boot_with_keys()
    volume = add_encrypted(aws, vm, fs=fs)
    before = volume.digest()
    assert failures(vm) == "" and planned(vm) == ["unlock", "mount"]
    assert "key" in failures(vm, WRONG_KEY)
    expect(vm, f"up --dry-run {WRONG_KEY}", 6, "key")
    expect(vm, f"up {WRONG_KEY}", 6, "key")

    # Only a look at the files can tell this.
    assert "--accept" in vm.run("volinit check db --subdir data").stdout
    expect(vm, "up db --dry-run --subdir data", 6, "--accept")
    expect(vm, "status", 1)
    assert (volume.digest(), mappings(vm), aws.changes()) == (before, [], [])


def test_an_open_volume(aws: Cloud, boot_with_keys: Boot) -> None:
    """`check` speaks of the next boot, which will need the key although this one does not."""
    vm = boot_with_keys()
    volume = add_encrypted(aws, vm)
    vm.check("volinit up")
    assert failures(vm) == "" and planned(vm) == []
    assert "key" in failures(vm, WRONG_KEY)
    assert vm.check(f"cat {DATA}/row && umount {DATA}") == "precious"

    before = volume.digest()
    assert failures(vm) == "" and planned(vm) == ["mount"]
    assert "key" in failures(vm, WRONG_KEY)
    assert (volume.digest(), mappings(vm)) == (before, mappings_of(volume))


def test_a_journal_is_not_replayed(aws: Cloud, boot_with_keys: Boot) -> None:
    vm = boot_with_keys()
    volume = add_encrypted(aws, vm)
    vm.check(f"volinit up && echo later >{DATA}/row")
    luks.reboot(vm)
    luks.disk_of(vm, volume)
    before = volume.digest()
    assert failures(vm) == "" and planned(vm) == ["unlock", "mount"]
    assert (volume.digest(), mappings(vm)) == (before, [])


def test_a_blank_volume_and_what_the_machine_lacks(aws: Cloud, boot_with_keys: Boot) -> None:
    vm = boot_with_keys()
    volume = aws.add_volume({"app": "db"}, attached_to=vm.instance)
    luks.disk_of(vm, volume)
    assert failures(vm) == "" and "format" in planned(vm)

    vm.check("! grep dm_crypt /proc/modules && rm /lib/modules/*/dm-crypt.ko")
    vm.check("sed -i /dm-crypt.ko/d /lib/modules/*/modules.dep")
    assert "dm-crypt" in failures(vm)
    vm.check("rm /usr/sbin/cryptsetup")
    assert "cryptsetup" in failures(vm)
    assert vm.run("volinit up").code != 0 and volume.is_zeros()

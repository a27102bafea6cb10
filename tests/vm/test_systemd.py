"""The units that `volinit install` writes, in front of Debian's etcd."""

import itertools
import threading
from collections.abc import Callable
from contextlib import suppress
from http.client import HTTPException

import pytest

from support import GIB, REPO
from support.aws import Cloud
from support.vm import Ec2Machine, Guest, RootDisk
from support.vm.etcd import Etcd

pytestmark = pytest.mark.timeout(1800)
Boot = Callable[..., Ec2Machine]
TAGS = {"cluster": "prod", "member": "a"}
DATA = "/var/lib/etcd"
UNIT = "volinit-etcd.service"


@pytest.fixture
def etcd_node(installed: RootDisk, new_disk: Callable[..., RootDisk]) -> Callable[[], Guest]:
    """Makes fresh root disks. If each started a new cluster, each would get its own member ID."""
    numbers = itertools.count(1)

    def make() -> Guest:
        disk = new_disk(installed)
        with disk.mounted() as root:
            root.write("/etc/volinit.toml", REPO / "examples/systemd/volinit.toml")
            root.run("volinit install && dpkg --install /srv/apt/etcd-server*.deb")
            root.write(
                "/etc/default/etcd",
                f"ETCD_INITIAL_CLUSTER_TOKEN=token{next(numbers)}\n"
                "ETCD_LISTEN_CLIENT_URLS=http://0.0.0.0:2379\n"
                "ETCD_ADVERTISE_CLIENT_URLS=http://localhost:2379\n",
            )
        return disk.guest()

    return make


def running_etcd(vm: Ec2Machine) -> Etcd:
    vm.wait_until(lambda: vm.state("etcd") == "active", "etcd", pause=1)
    return Etcd(vm)


def size_of_data(vm: Ec2Machine) -> int:
    return int(vm.check(f"findmnt --bytes --noheadings --output SIZE {DATA}"))


def write_until_power_is_cut(vm: Ec2Machine, etcd: Etcd) -> set[str]:
    acknowledged: set[str] = set()

    def write() -> None:
        with suppress(OSError, HTTPException):
            for number in range(10_000):
                etcd.put(f"key{number}")
                acknowledged.add(f"key{number}")

    writer = threading.Thread(target=write)
    writer.start()
    vm.wait_until(lambda: len(acknowledged) >= 50, "50 writes")
    vm.cut_power()
    writer.join()
    return acknowledged


def test_etcd_survives_a_power_cut_a_replacement_and_an_api_outage(
    aws: Cloud, boot: Boot, etcd_node: Callable[[], Guest]
) -> None:
    volume = aws.add_volume(TAGS)
    first = boot(etcd_node())
    etcd = running_etcd(first)
    assert first.volume_at(DATA) == volume.id
    assert first.check(f"stat -c '%U:%G %a' {DATA}") == "etcd:etcd 700"
    member = etcd.member_id()
    acknowledged = write_until_power_is_cut(first, etcd)

    # The old instance is dead, but still holds the volume.
    second = boot(etcd_node())
    second.wait_for_status(UNIT, first.instance.id)
    assert second.state("etcd") == "inactive"
    aws.terminate(first.instance)
    etcd = running_etcd(second)
    assert etcd.keys() >= acknowledged
    assert etcd.member_id() == member
    assert size_of_data(second) <= GIB

    second.power_off()
    assert volume.holders == [second.instance]
    assert "DetachVolume" not in aws.actions()

    aws.resize(volume, 2)
    aws.server.stop()
    second.power_on()
    assert running_etcd(second).keys() >= acknowledged
    assert size_of_data(second) > 1.8 * GIB

    journal = second.check("journalctl --boot -1 --output cat")
    shutdown = ["Stopped etcd.service", f"Stopping {UNIT}", "etcd: unmounted", f"Stopped {UNIT}"]
    assert [journal.index(step) for step in shutdown] == sorted(journal.index(step) for step in shutdown)
    assert "ordering cycle" not in journal


@pytest.mark.full
def test_etcd_starts_only_on_its_volume(aws: Cloud, boot: Boot, etcd_node: Callable[[], Guest]) -> None:
    def assert_etcd_never_ran() -> None:
        assert vm.check("systemctl show --value --property ExecMainPID etcd") == "0"
        assert vm.check(f"findmnt --noheadings --output TARGET --target {DATA}; ls -A {DATA}") == "/"

    # virtio, because QEMU cannot enlarge an NVMe disk that is in use.
    vm = boot(etcd_node(), bus="virtio-blk")
    vm.wait_for_status(UNIT, "cluster=prod")
    assert_etcd_never_ran()
    vm.wait_until(lambda: vm.state("systemd-user-sessions") == "active", "logins to be allowed")

    foreign = aws.add_volume()
    with foreign.image.open("r+b") as image:
        image.write(b"someone's raw data" * 1000)
    foreign.tags |= TAGS
    vm.wait_until(lambda: vm.state(UNIT) == "failed", "the refusal", pause=1)
    error = vm.check(f"journalctl --unit {UNIT} --priority err --identifier volinit --output cat")
    assert "etcd: error: " in error
    vm.wait_for_console(error.splitlines()[-1])
    assert_etcd_never_ran()

    # Starting the service is all that it takes to try again.
    aws.detach(foreign)
    aws.remove_volume(foreign)
    volume = aws.add_volume(TAGS)
    vm.check("systemctl start etcd")
    assert vm.volume_at(DATA) == volume.id

    process = vm.check("systemctl show --value --property MainPID etcd")
    aws.resize(volume, 2)
    vm.wait_until(lambda: str(2 * GIB // 512) in vm.check("cat /sys/block/vd*/size"), "the new size")
    vm.check(f"systemctl reload {UNIT}")
    assert size_of_data(vm) > 1.8 * GIB
    assert vm.check("systemctl show --value --property MainPID etcd") == process

    # Unmounted behind systemd's back, while the volume's unit still counts as active.
    vm.check(f"systemctl stop etcd && umount {DATA}")
    assert "Assertion failed" in vm.run("systemctl start etcd").stderr
    assert vm.check(f"ls -A {DATA}") == ""


@pytest.mark.full
def test_the_timer_takes_sets_while_the_volume_is_up(
    aws: Cloud, boot: Boot, installed: RootDisk, new_disk: Callable[..., RootDisk]
) -> None:
    def of_the_backup(name: str) -> str:
        return vm.check(f"systemctl show --value --property {name} volinit-backup")

    disk = new_disk(installed)
    with disk.mounted() as root:
        config = (
            f'metrics-file = "/run/volinit.prom"\n[volume.etcd]\ntag = "cluster=prod"\nmount = "{DATA}"\n'
        )
        root.write("/etc/volinit.toml", config + '[backup]\nschedule = "*:*:0/10"\nkeep = 1\n')
        root.write("/etc/systemd/system/volinit-backup.timer.d/soon.conf", "[Timer]\nAccuracySec=1s\n")
        root.run("volinit install")

    # The timer elapses while the volume's unit waits.
    vm = boot(disk.guest())
    vm.wait_until(lambda: "volinit-backup" in vm.run("systemctl list-jobs").stdout, "the job", pause=1)
    assert of_the_backup("ExecMainPID") == "0"
    volume = aws.add_volume(TAGS)
    vm.wait_until(lambda: aws.calls("DeleteSnapshot"), "a second set to replace the first", pause=1)
    assert {snapshot.volume_id for snapshot in aws.snapshots} == {volume.id}
    assert f'volinit_backup_exit_code{{volume="etcd",mount="{DATA}"}} 0' in vm.check("cat /run/volinit.prom")
    assert "volinit-backup" not in vm.run("volinit check").stdout

    vm.check(f"systemctl stop {UNIT}")
    vm.wait_until(lambda: of_the_backup("ConditionResult") == "no", "a run to be skipped", pause=1)
    assert vm.state(UNIT) == "inactive"
    vm.check("systemctl stop volinit-backup.timer")
    assert "volinit-backup.timer is not running" in vm.run("volinit check").stdout

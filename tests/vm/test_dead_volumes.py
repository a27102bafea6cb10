"""Disks that fail and vanish under systemd, and under real kernels, which differ in what they show."""

import shlex
from collections.abc import Callable

import pytest

from support.aws import Cloud
from support.vm import Ec2Machine, RootDisk

pytestmark = pytest.mark.timeout(1800)
DATA = "/mnt/data"
UNIT = "volinit-db.service"
CONFIG = f'metrics-file = "/run/volinit.prom"\n[volume.db]\ntag = "app=db"\nmount = "{DATA}"\n'


def configure(vm: Ec2Machine, config: str) -> None:
    """The oldest guest's busybox lacks what `Machine.write` needs."""
    vm.check(f"printf {shlex.quote(config.encode('unicode_escape').decode())} >/etc/volinit.toml")


def expect(vm: Ec2Machine, command: str, code: int, fact: str) -> None:
    output = vm.run(f"volinit {command}")
    assert output.code == code and fact in output.stdout + output.stderr, output


def assert_nothing_calls_it_well(vm: Ec2Machine, fact: str) -> None:
    expect(vm, "watch", 7, fact)
    assert "volinit_volume_fault" in vm.check("cat /run/volinit.prom")
    expect(vm, "status", 1, fact)
    expect(vm, "check", 1, fact)
    expect(vm, "up -- true", 7, fact)


def assert_it_recovers(vm: Ec2Machine) -> None:
    vm.check("volinit down --keep-attached && volinit up && volinit watch")
    assert vm.check(f"mktemp -p {DATA} >/dev/null && sync && cat {DATA}/db") == "precious"


def test_each_way_to_die(aws: Cloud, any_kernel: Ec2Machine) -> None:
    vm, volume = any_kernel, aws.add_volume({"app": "db"})
    vm.use_bus("virtio-scsi")
    configure(vm, CONFIG)
    vm.check(f"volinit up && echo precious >{DATA}/db && sync")

    def disk() -> str:
        return vm.check(f"awk '$2 == \"{DATA}\" {{ print $1 }}' /proc/mounts").removeprefix("/dev/")

    # Only the journal's commit fails, so ext4 has not even counted an error.
    state = f"/sys/block/{disk()}/device/state"
    vm.check(f"echo lost >{DATA}/late; echo offline >{state}")
    expect(vm, "status", 1, "disk is gone")
    vm.check(f"sync; echo running >{state}")
    assert_nothing_calls_it_well(vm, "the file system on")
    assert vm.run(f"mktemp -p {DATA}").code != 0
    assert_it_recovers(vm)

    vm.check(f"echo test >/sys/fs/ext4/{disk()}/trigger_fs_error")
    assert_nothing_calls_it_well(vm, "the file system on")
    assert vm.run(f"mktemp -p {DATA}").code != 0
    assert_it_recovers(vm)

    vm.check(f"fsfreeze --freeze {DATA}")
    assert_nothing_calls_it_well(vm, "frozen")
    vm.check(f"fsfreeze --unfreeze {DATA}")
    assert_it_recovers(vm)

    # The disk comes back while the dead mount still has its old name.
    vm.use_bus("nvme")
    for _ in range(2):
        old = disk()
        aws.detach(volume)
        assert_nothing_calls_it_well(vm, "disk is gone")
        aws.attach(volume, vm.instance)
        vm.wait_until(lambda: volume.id[4:] in vm.run("cat /sys/block/*/device/serial").stdout, "the disk")
        assert_nothing_calls_it_well(vm, "disk is gone")
        assert_it_recovers(vm)
        assert disk() != old


@pytest.mark.full
@pytest.mark.parametrize("fs", ["xfs", "btrfs"])
def test_other_file_systems_lose_their_disk(aws: Cloud, any_kernel: Ec2Machine, fs: str) -> None:
    vm, volume = any_kernel, aws.add_volume({"app": "db"})
    configure(vm, f'{CONFIG}fs = "{fs}"\n')
    vm.check(f"modprobe {fs} && volinit up && echo precious >{DATA}/db && sync && volinit watch")
    aws.detach(volume)
    assert_nothing_calls_it_well(vm, "disk is gone")
    aws.attach(volume, vm.instance)
    vm.wait_until(lambda: volume.id[4:] in vm.run("cat /sys/block/*/device/serial").stdout, "the disk")
    assert_it_recovers(vm)


def test_services_wait_for_the_volume_and_stop_with_it(
    aws: Cloud, boot: Callable[..., Ec2Machine], installed: RootDisk, new_disk: Callable[..., RootDisk]
) -> None:
    disk = new_disk(installed)
    with disk.mounted() as root:
        units = {
            "app.target": "[Unit]\nWants=db.service\n[Install]\nWantedBy=multi-user.target\n",
            "db.socket": "[Socket]\nListenStream=8000\n[Install]\nWantedBy=sockets.target\n",
            "db.service": "[Service]\nRestart=always\n"
            f"ExecStart=sh -c 'echo ran >>{DATA}/db; sync; exec sleep 1d'\n",
        }
        for name, text in units.items():
            root.write(f"/etc/systemd/system/{name}", text)
        root.write("/etc/volinit.toml", CONFIG + 'before = "app.target"\n')
        root.run("systemctl --quiet enable app.target db.socket && volinit install")

    vm = boot(disk.guest())
    vm.wait_for_status(UNIT, "app=db")
    assert vm.state("db") == "inactive"
    volume = aws.add_volume({"app": "db"})
    vm.wait_until(
        lambda: vm.run(f"pidof sleep && cat {DATA}/db").stdout.endswith("ran\n"), "the service", pause=1
    )
    assert "watched" not in vm.run("volinit check").stdout

    aws.detach(volume)
    aws.log.clear()
    vm.wait_until(lambda: vm.state(UNIT) == "inactive", "the watch to stop the unit", pause=1)
    assert [vm.state(unit) for unit in ("db.service", "db.socket")] == ["inactive"] * 2
    assert 'reason="disk-gone"} 1' in vm.check("cat /run/volinit.prom")
    assert vm.run("bash -c 'echo >/dev/tcp/127.0.0.1/8000'").code != 0
    assert vm.check(f"ls -A {DATA}") == "" and aws.changes() == []

    vm.check("systemctl start db")
    vm.wait_until(lambda: vm.check(f"cat {DATA}/db").split() == ["ran"] * 2, "the second start", pause=1)
    assert vm.volume_at(DATA) == volume.id and vm.state("db.socket") == "active"
    assert "volinit_volume_fault" not in vm.check("cat /run/volinit.prom")
    journal = vm.check("journalctl --boot --output cat")
    assert "ordering cycle" not in journal and "Look for dead data volumes..." not in journal

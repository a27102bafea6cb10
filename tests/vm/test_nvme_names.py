"""Google's NVMe disks, which share a serial and say their names only when asked."""

from pathlib import Path

import pytest

from support import clouds, images
from support.gce import Cloud
from support.usual import DATA, TAGS, VOLUME
from support.vm import HOST_ADDRESS, Kernel, Machine, nvme, tiny_guest

GOOGLE = ["type=1,manufacturer=Google,product=Google Compute Engine"]
# The kernel counts namespaces for itself, so these are not the numbers in the devices' names.
MUTE, DECOY, WANTED, GARBLED = 2, 5, 9, 11


def volume(name: str, directory: str = "/data") -> str:
    return f"--id {name} --no-attach --mount {directory}"


def device_of(vm: Machine, namespace: int) -> str:
    return "/dev/" + Path(vm.check(f"grep -lx {namespace} /sys/block/*/nsid")).parent.name


def link(vm: Machine, name: str, namespace: int) -> None:
    vm.check(f"mkdir -p /dev/disk/by-id; ln -sf {device_of(vm, namespace)} /dev/disk/by-id/google-{name}")


def is_zeros(image: Path) -> bool:
    return not images.read(image, 0, image.stat().st_size).strip(b"\0")


def test_the_disk_is_asked_and_no_link_is_believed(tmp_path: Path, kernel: Kernel) -> None:
    controller = nvme.Controller(tmp_path, [MUTE, DECOY, WANTED, GARBLED])
    guest = tiny_guest(tmp_path, kernel=kernel)
    with Machine(tmp_path, guest, GOOGLE, qemu_arguments=controller.arguments) as vm:
        vm.wait_until(lambda: len(vm.check("ls /sys/block").split()) == 4, "the namespaces")
        controller.name(vm, DECOY, "etcd_main-2")
        controller.fill(vm, GARBLED, b'{"device_name":"etcd_main')
        for stale in (MUTE, DECOY, GARBLED):
            link(vm, "etcd_main", stale)
            status = vm.run(f"volinit status {volume('etcd_main')}")
            assert (status.code, "no device" in status.stderr) == (1, True), status
            assert vm.run("volinit format --id etcd_main --no-attach --erase").code == 4
        assert vm.run(f"volinit up {volume('etcd_main')} --timeout 1s").code == 4

        # The namespaces arrive while volinit waits, and there is no link.
        vm.check("rm -r /dev/disk; echo 1 >/sys/class/nvme/nvme0/device/remove")
        controller.name(vm, WANTED, "etcd_main")
        vm.check(f"(volinit up {volume('etcd_main')}; echo exit $?) >/run/log 2>&1 &")
        vm.wait_until(lambda: "waiting" in vm.run("cat /run/log").stdout, "the wait")
        vm.check("echo 1 >/sys/bus/pci/rescan")
        vm.wait_until(lambda: "exit" in vm.check("cat /run/log"), "the end")
        assert vm.check("cat /run/log").endswith("exit 0"), vm.check("cat /run/log")
        assert f"{device_of(vm, WANTED)} /data " in vm.check("cat /proc/mounts")

        link(vm, "etcd_main", DECOY)
        vm.check(f"echo precious >/data/db && volinit status {volume('etcd_main')}")
        # With no record, only the disk can say what is mounted.
        report = vm.check("rm -r /var/lib/volinit; volinit down --mount /data --keep-attached --json")
        assert '"etcd_main"' in report and "/data" not in vm.check("cat /proc/mounts")
        assert vm.check(f"volinit up {volume('etcd_main')} -- cat /data/db") == "precious"

        controller.name(vm, MUTE, "etcd_main-2")
        twins = vm.run(f"volinit up {volume('etcd_main-2', '/other')}")
        assert (twins.code, "both" in twins.stderr) == (6, True), twins
        vm.check("sync")
        assert all(is_zeros(controller.images[number]) for number in (MUTE, DECOY, GARBLED))


@pytest.mark.full
def test_from_a_label_and_without_root(tmp_path: Path, gce: Cloud) -> None:
    controller = nvme.Controller(tmp_path, [DECOY, WANTED])

    class Namer(clouds.Hypervisor):
        """The namespace is there all along, and has a name while the volume is attached."""

        def plug(self, volume: clouds.Volume) -> None:
            controller.name(vm, WANTED, volume.serial_on(instance))

        def unplug(self, volume: clouds.Volume) -> None:
            controller.fill(vm, WANTED, b"")

    instance, wanted = gce.add_instance(hypervisor=Namer()), gce.add_volume(TAGS, name="data")
    environment, flags = gce.env(instance, HOST_ADDRESS), " ".join(VOLUME)
    with Machine(tmp_path, tiny_guest(tmp_path), GOOGLE, environment, controller.arguments) as vm:
        vm.wait_until(lambda: len(vm.check("ls /sys/block").split()) == 2, "the namespaces")
        controller.name(vm, DECOY, "data")
        vm.check("chmod 755 / /usr /usr/bin; echo user:x:9:9::/:/bin/sh >>/etc/passwd")
        vm.check("su user -c 'volinit volume snapshot data'")

        vm.check(f"volinit up {flags}")
        assert f"{device_of(vm, WANTED)} {DATA} " in vm.check("cat /proc/mounts")
        vm.check("su user -c 'volinit volume show data'")
        # A user cannot open the disks, and one who may open them is not answered.
        for mode in (600, 644):
            vm.check(f"chmod {mode} /dev/nvme0n*")
            for command in (f"status {flags}", "volume detach data"):
                refusal = vm.run(f"su user -c 'volinit {command}'")
                assert refusal.code != 0 and "root" in refusal.stderr, refusal
        assert gce.calls("detach") == []

        vm.check(f"volinit down --mount {DATA}")
        assert wanted.holders == [] and is_zeros(controller.images[DECOY])

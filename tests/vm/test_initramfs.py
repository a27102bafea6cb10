"""The initramfs-tools and dracut files, as the .deb installs them."""

import shutil
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import pytest

from support import REPO
from support.aws import Cloud
from support.initramfs import DRACUT, INITRAMFS_TOOLS, Tool
from support.vm import Ec2Machine, Root, RootDisk

pytestmark = pytest.mark.timeout(1800)
Boot = Callable[..., Ec2Machine]
TAGS = {"cluster": "prod", "member": "a"}
BY_NAME = """echo 'add_dracutmodules+=" volinit "' >/etc/dracut.conf.d/volinit.conf"""
# It leaves out the drivers, which take most of a build's time.
QUICK_DRACUT = f"{DRACUT.build} --no-kernel"


@pytest.fixture(
    scope="module",
    params=[INITRAMFS_TOOLS, pytest.param(DRACUT, marks=pytest.mark.full)],
    ids=["initramfs-tools", "dracut"],
)
def tool(request: pytest.FixtureRequest) -> Tool:
    return request.param


@dataclass(frozen=True)
class System:
    disk: RootDisk
    initramfs: Path


@pytest.fixture(scope="module")
def system(tool: Tool, installed: RootDisk, tmp_path_factory: pytest.TempPathFactory) -> Iterator[System]:
    """The example config, in an initramfs and as a unit of the real root."""
    directory = tmp_path_factory.mktemp("initramfs")
    disk = RootDisk(directory / "root.img", installed)
    with disk.mounted() as root:
        root.write("/etc/volinit.toml", REPO / "examples/initramfs/volinit.toml")
        root.run(f"{tool.enable}; {tool.build}; volinit install")
        shutil.move(root.path / "boot/image", directory / "image")
        # Only the real root knows this user by this number.
        root.run("usermod --uid 4242 www-data")
    yield System(disk, directory / "image")
    shutil.rmtree(directory)


@pytest.fixture
def start(system: System, boot: Boot, new_disk: Callable[..., RootDisk]) -> Callable[..., Ec2Machine]:
    return lambda *cmdline: boot(new_disk(system.disk).guest(system.initramfs, cmdline))


@pytest.fixture
def root(installed: RootDisk, new_disk: Callable[..., RootDisk]) -> Iterator[Root]:
    with new_disk(installed).mounted() as mounted:
        yield mounted


def wait_for_unit(vm: Ec2Machine) -> str:
    """The log of the real root's unit."""
    vm.wait_until(lambda: vm.run("systemctl is-active volinit-data").code == 0, "the unit", pause=1)
    return vm.check("journalctl --boot --unit volinit-data --output cat")


def test_volumes_are_mounted_before_init_and_stay(aws: Cloud, start: Callable[..., Ec2Machine]) -> None:
    data, logs = aws.add_volume(TAGS), aws.add_volume({"Name": "the logs"}, fs="xfs")
    vm = start('volinit.tag="Name=the logs"', "volinit.mount=/srv/logs")

    assert "already mounted" in wait_for_unit(vm)
    assert (vm.volume_at("/srv/data"), vm.volume_at("/srv/logs")) == (data.id, logs.id)
    assert vm.check("stat -c %u /srv/data") == "4242"
    kernel_log = vm.check("dmesg | grep volinit:")
    assert all(volume.id in kernel_log and volume.id in vm.console for volume in (data, logs))
    assert len(aws.calls("AttachVolume")) == 2


def test_a_missing_volume_ends_in_the_emergency_shell(tool: Tool, start: Callable[..., Ec2Machine]) -> None:
    vm = start("volinit.timeout=3s")
    vm.wait_for_console(tool.emergency)
    assert "volinit: data: error: " in vm.console


@pytest.mark.full
def test_an_optional_volume_does_not_stop_the_boot(aws: Cloud, start: Callable[..., Ec2Machine]) -> None:
    data = aws.add_volume(TAGS)
    vm = start("volinit.timeout=30s volinit.tag=absent volinit.mount=/srv/logs volinit.optional")
    wait_for_unit(vm)
    assert vm.volume_at("/srv/data") == data.id
    assert "optional" in vm.console


@pytest.mark.full
def test_a_reboot_needs_no_cloud(aws: Cloud, start: Callable[..., Ec2Machine]) -> None:
    data = aws.add_volume(TAGS)
    vm = start()
    wait_for_unit(vm)
    aws.server.stop()
    vm.reboot()
    assert "already mounted" in wait_for_unit(vm)
    assert vm.volume_at("/srv/data") == data.id


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        ("rm /usr/sbin/mkfs.xfs", "mkfs.xfs is not installed"),
        pytest.param(
            "find /lib/modules -name xfs.ko -delete; depmod $(ls /lib/modules)",
            "has no xfs module",
            marks=pytest.mark.full,
        ),
        pytest.param("echo 'mout = 1' >>/etc/volinit.toml", "Did you mean mount?", marks=pytest.mark.full),
    ],
    ids=["mkfs", "module", "config"],
)
def test_the_build_fails_if_something_is_missing(tool: Tool, root: Root, damage: str, reason: str) -> None:
    root.write("/etc/volinit.toml", '[volume.v]\ntag = "a=b"\nmount = "/srv"\nfs = "xfs"\n')
    build = root.try_run(f"{damage}; {tool.enable}; {tool.build}")
    assert build.returncode != 0
    assert reason in build.stderr


@pytest.mark.full
def test_the_package_alone_adds_no_volinit_to_an_image(tool: Tool, root: Root) -> None:
    root.write("/etc/volinit.toml", REPO / "examples/initramfs/volinit.toml")
    listing = root.run(f"{tool.build}; {tool.list}")
    assert "etc/" in listing
    assert "bin/volinit" not in listing


@pytest.mark.full
def test_an_image_carries_the_extras_that_were_asked_for(tool: Tool, root: Root) -> None:
    root.write("/etc/volinit.toml", REPO / "examples/initramfs/volinit.toml")
    root.write("/etc/default/volinit", "NO_PROXY='localhost'\n")
    root.write("/etc/ca.pem", "")
    listing = root.run(f"{tool.enable}; {tool.extras}; {tool.build}; {tool.list}")
    for name in ("sbin/mkfs.ext4", "sbin/mkfs.xfs", "xfs.ko", "etc/default/volinit", "etc/ca.pem"):
        assert name in listing


@pytest.mark.full
def test_a_second_link_with_no_dhcp_server_does_not_hold_the_boot(
    aws: Cloud, system: System, boot: Boot, new_disk: Callable[..., RootDisk]
) -> None:
    data = aws.add_volume(TAGS)
    dead_link = ["-netdev", "hubport,id=dead,hubid=7", "-device", "virtio-net-pci,netdev=dead,romfile="]
    vm = boot(new_disk(system.disk).guest(system.initramfs), qemu_arguments=dead_link)
    assert vm.volume_at("/srv/data") == data.id
    assert "Timeout occurred while waiting for network" not in vm.check("journalctl --boot --output cat")


@pytest.mark.parametrize(
    ("enable", "build"),
    [
        pytest.param(INITRAMFS_TOOLS.enable, INITRAMFS_TOOLS.build, marks=pytest.mark.full),
        pytest.param(DRACUT.enable, QUICK_DRACUT, marks=pytest.mark.full),
        (BY_NAME, QUICK_DRACUT),
        pytest.param(BY_NAME.replace("add_", "force_add_"), QUICK_DRACUT, marks=pytest.mark.full),
    ],
    ids=["initramfs-tools", "dracut", "dracut-by-name", "dracut-by-force"],
)
def test_an_image_can_be_built_once_the_package_is_gone(root: Root, enable: str, build: str) -> None:
    root.write("/etc/volinit.toml", REPO / "examples/initramfs/volinit.toml")
    root.run(f"{enable}; dpkg --remove volinit; {build}")
    assert (root.path / "boot/image").stat().st_size > 0


@pytest.mark.full
def test_dracuts_settings_may_name_the_module_while_the_rpm_comes_and_goes(root: Root, dist: Path) -> None:
    def rpm(*arguments: str | Path) -> None:
        subprocess.run(["rpm", "--root", root.path, "--dbpath", "/rpmdb", *arguments], check=True)

    def has_volinit() -> bool:
        return "bin/volinit" in root.run(f"{QUICK_DRACUT}; {DRACUT.list}")

    root.write("/etc/volinit.toml", REPO / "examples/initramfs/volinit.toml")
    root.run(f"dpkg --purge volinit; {BY_NAME}")
    package = next(dist.glob("*.rpm"))
    rpm("--install", package)
    rpm("--erase", "volinit")
    assert not has_volinit()
    rpm("--install", package)
    assert has_volinit()


@pytest.mark.full
def test_dracut_fails_rather_than_leave_volinit_out(root: Root) -> None:
    root.write("/etc/volinit.toml", REPO / "examples/initramfs/volinit.toml")
    build = root.try_run(f"rm -r /usr/lib/dracut/modules.d/40network; {DRACUT.enable}; {QUICK_DRACUT}")
    assert (build.returncode != 0, "volinit" in build.stderr) == (True, True), build

"""dracut with NetworkManager, kdump's image, and SELinux."""

import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

from support import REPO, debian13
from support.aws import Cloud
from support.vm import Ec2Machine, RootDisk

pytestmark = [pytest.mark.full, pytest.mark.debian13, pytest.mark.timeout(1800)]
Boot = Callable[..., Ec2Machine]
TAGS = {"cluster": "prod", "member": "a"}
DRACUT = "dracut --no-compress --nostrip --no-hostonly --force /boot/image $(ls /lib/modules)"
PROFILE = """\
[connection]
id=own
type=ethernet
autoconnect-priority=120
[ipv4]
method=auto
address1=10.0.2.77/24
"""
REDIS = """\
[volume.redis]
tag = ["cluster=prod"]
mount = "/var/lib/redis"
owner = "redis:redis"
before = ["redis-server.service"]
"""


@pytest.fixture
def disk(tmp_path: Path, dist: Path) -> Iterator[RootDisk]:
    disk = RootDisk(tmp_path / "root.img", debian13.images())
    with disk.mounted() as root:
        root.write("/tmp/volinit.deb", next(dist.glob("*.deb")))
        root.run("dpkg --install /tmp/volinit.deb")
        root.write("/etc/dracut.conf.d/volinit.conf", "volinit=yes\n")
    yield disk
    disk.image.unlink()


def test_the_machines_own_network_settings_outlast_the_initramfs(
    aws: Cloud, boot: Boot, disk: RootDisk, tmp_path: Path
) -> None:
    volume = aws.add_volume(TAGS)
    with disk.mounted() as root:
        root.write("/etc/volinit.toml", REPO / "examples/initramfs/volinit.toml")
        root.run(DRACUT)
        shutil.move(root.path / "boot/image", tmp_path / "image")
        root.write("/etc/NetworkManager/system-connections/own.nmconnection", PROFILE)
        root.run("chmod 600 /etc/NetworkManager/system-connections/*")
    vm = boot(disk.guest(tmp_path / "image", ["selinux=0"]))

    vm.wait_until(lambda: vm.run("nm-online --quiet --timeout 5").code == 0, "the network", pause=2)
    assert vm.volume_at("/srv/data") == volume.id
    assert "own" in vm.check("nmcli --get-values NAME connection show --active").split("\n")
    assert "10.0.2.77/24" in vm.check("ip address")


def test_kdumps_image_has_no_volinit(disk: RootDisk) -> None:
    with disk.mounted() as root:
        root.write("/etc/volinit.toml", REPO / "examples/initramfs/volinit.toml")
        listing = root.run(f"IN_KDUMP=1 {DRACUT}; lsinitrd /boot/image")
    assert "usr/lib/systemd" in listing
    assert "bin/volinit" not in listing
    assert "volinit-up" not in listing


@pytest.mark.parametrize(
    "files", [None, {"notes": "from a machine without SELinux"}], ids=["new", "unlabelled"]
)
def test_a_confined_service_starts_on_its_volume_under_an_enforcing_policy(
    aws: Cloud, boot: Boot, disk: RootDisk, files: dict[str, str] | None
) -> None:
    volume = aws.add_volume(TAGS, files=files)
    with disk.mounted() as root:
        root.write("/etc/volinit.toml", REDIS)
        root.run("volinit install; systemctl enable redis-server")
        root.run("setfiles -F -e /proc -e /run /etc/selinux/default/contexts/files/file_contexts /")
    vm = boot(disk.guest(cmdline=["security=selinux", "selinux=1", "enforcing=1"]))

    vm.wait_until(
        lambda: vm.state("redis-server") in ("active", "failed") or vm.state("volinit-redis") == "failed",
        "redis",
        pause=2,
    )
    assert vm.volume_at("/var/lib/redis") == volume.id
    assert vm.check("cat /sys/fs/selinux/enforce") == "1"
    assert ":redis_t:" in vm.check("cat /proc/$(pidof redis-server)/attr/current")
    assert vm.check("redis-cli save") == "OK"
    labels = vm.check("cd /var/lib/redis; stat --format %C . $(ls | grep -v lost+found)")
    assert {label.split(":")[2] for label in labels.split()} == {"redis_var_lib_t"}

    # Without the label, it could not have written there.
    vm.check("chcon -t unlabeled_t /var/lib/redis")
    assert vm.run("redis-cli save").stdout.strip() != "OK"

    context = "system_u:object_r:redis_var_lib_t:s0:c1,c3"
    aws.add_volume({"role": "other"})
    vm.check(f"""volinit up --tag role=other --mount /mnt/other --mount-options 'context="{context}"'""")
    assert vm.check("stat --format %C /mnt/other") == context

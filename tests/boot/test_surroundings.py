"""Other parts of a system that would leave a service without its volume."""

import pytest

from support.aws import Cloud, Ec2Node
from support.node import Node
from support.usual import TAGS

CONFIG = 'provider = "local"\n[volume.v]\ntag = "v"\nmount = "/mnt/data"\ncreate = true\nsize = 1\n'


@pytest.mark.parametrize("command", ["install", "up", "check"])
def test_a_line_in_fstab_for_the_mount_point_is_warned_about(machine: Node, command: str) -> None:
    machine.write("/etc/volinit.toml", CONFIG)
    machine.write("/etc/fstab", "# /dev/xvdf /mnt/data ext4\n/dev/xvdf /mnt/data/ ext4 nofail 0 2\n")
    result = machine.run(command).ok()
    assert "/etc/fstab line 2 also mounts /mnt/data" in result.stderr + result.stdout


def test_no_initramfs_is_built_that_grub_would_skip(machine: Node) -> None:
    file = "/etc/default/grub.d/40-force-partuuid.cfg"
    machine.write(file, "GRUB_FORCE_PARTUUID=0badd15c-01\n")
    machine.run("initramfs", "needs").expect(2, file, "update-grub")
    machine.write(file, "#GRUB_FORCE_PARTUUID=0badd15c-01\n")
    assert "program mkfs.ext4" in machine.run("initramfs", "needs").ok().stdout.splitlines()


def test_a_mount_unit_that_would_cover_the_volume_is_refused_before_init(aws: Cloud, node: Ec2Node) -> None:
    aws.add_volume(TAGS)
    node.write("/etc/volinit.toml", '[volume.data]\ntag = "cluster=prod"\nmount = "/my-data/db"\n')
    units = "/srv/root/etc/systemd/system"
    node.write(rf"{units}/local-fs.target.wants/my\x2ddata.mount", "")
    node.sh("touch /run/kmsg; mount --bind /run/kmsg /dev/kmsg")
    node.run("initramfs", "up", "--root", "/srv/root").expect(2)
    assert "/my-data later in the boot" in node.read("/run/kmsg")
    assert aws.changes() == []

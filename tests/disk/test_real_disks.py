"""What only a kernel of its own can show: real serials, names that change, and ext4's growth."""

from pathlib import Path

import pytest

from support import GIB, images
from support.clouds.image import make_file_system
from support.vm import Machine, ec2_smbios, tiny_guest

FIRST, SECOND = "vol-0aaaaaaaaaaaaaaa1", "vol-0aaaaaaaaaaaaaaa2"
VIRTIO, SCSI = "6a1b2c3d-1111-4222-8333-444455556666", "7b2c3d4e-1111-4222-8333-444455556666"


def up(id: str) -> str:
    provider = "aws" if id.startswith("vol-") else "openstack"
    return f"volinit up --provider {provider} --id {id} --no-attach --mount /mnt/{id} 2>&1"


@pytest.mark.vm
def test_disks_are_found_by_serial_in_any_order_and_ext4_grows(scratch: Path, tmp_path: Path) -> None:
    for id in (FIRST, SECOND, VIRTIO, SCSI):
        images.tool("truncate", "-s1G", scratch / id)
        make_file_system(scratch / id, "ext4", {"name": id})
    scsi_host = ["-device", "virtio-scsi-pci"]
    with Machine(tmp_path, tiny_guest(tmp_path), ec2_smbios("i-0123"), qemu_arguments=scsi_host) as vm:
        vm.check("modprobe -a virtio_scsi sd_mod")
        for order in ((FIRST, SECOND), (SECOND, FIRST)):
            for number, id in enumerate(order):
                vm.plug(id.replace("-", ""), scratch / id)
                assert f"/dev/nvme{number}n1" in vm.check(up(id))
                assert vm.check(f"cat /mnt/{id}/name") == id
            for id in order:
                vm.check(f"volinit down --mount /mnt/{id} --keep-attached")
                vm.unplug(id.replace("-", ""))

        vm.plug(VIRTIO, scratch / VIRTIO, "virtio-blk")
        vm.plug(SCSI, scratch / SCSI, "virtio-scsi")
        for id in (VIRTIO, SCSI):
            vm.check(up(id))
            assert vm.check(f"cat /mnt/{id}/name") == id

        vm.resize(VIRTIO, 3 * GIB)
        vm.wait_until(lambda: int(vm.check("cat /sys/block/vda/size")) * 512 == 3 * GIB, "the new size")
        assert "grew ext4" in vm.check(up(VIRTIO))
        assert int(vm.check(f"df -m /mnt/{VIRTIO}").split()[-5]) > 2900
        assert "grew" not in vm.check(up(VIRTIO))
        vm.check(f"umount /mnt/{VIRTIO}")
    images.check(scratch / VIRTIO, "ext4")

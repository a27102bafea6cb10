"""The main job on each kernel."""

from support.aws import Cloud
from support.vm import Ec2Machine, Kernel
from support.vm.guests import run_on_host

CHECKS = {"ext4": ["e2fsck", "-fn"], "xfs": ["xfs_repair", "-nf"]}


def test_a_volume_is_formatted_served_and_left_clean(
    aws: Cloud, kernel: Kernel, any_kernel: Ec2Machine
) -> None:
    vm = any_kernel
    assert vm.check("uname -r").startswith(f"{kernel.version}.")
    assert vm.check("uname -m") == ("aarch64" if kernel.is_arm else "x86_64")

    for bus, file_system, device in [("nvme", "ext4", "nvme0n1"), ("virtio-scsi", "xfs", "sda")]:
        vm.use_bus(bus)
        volume = aws.add_volume({"role": file_system})
        settings = f"--tag role={file_system} --mount /srv/data"
        up = f"volinit up {settings} --fs {file_system} --subdir db"
        report = "echo $VOLINIT_DEVICE $VOLINIT_FORMATTED"

        assert (
            vm.check(f"{up} -- sh -c 'echo precious >$VOLINIT_MOUNT/file && {report}'") == f"/dev/{device} 1"
        )
        assert vm.check("awk '$5 == \"/srv/data\" { print $4 }' /proc/self/mountinfo") == "/db"
        vm.check(f"volinit down {settings}")
        assert (volume.holders, vm.check("ls /sys/block; ls /srv/data")) == ([], "")
        run_on_host(*CHECKS[file_system], volume.image)

        assert (
            vm.check(f"{up} -- sh -c 'cat $VOLINIT_MOUNT/file && {report}'") == f"precious\n/dev/{device} 0"
        )
        vm.check(f"volinit down {settings}")

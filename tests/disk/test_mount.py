"""Every way to mount."""

import stat
from collections.abc import Callable

import pytest

from support import images
from support.aws import Cloud, Ec2Node, Volume
from support.aws.hypervisor import link_name
from support.images import FILE_SYSTEMS
from support.loop import Loop
from support.node import Node
from support.usual import DATA, DOWN, FILES, STATUS, UP

MakeVolume = Callable[..., Volume]
BINDS = ("--bind", "logs/app:/srv/logs", "--bind", "conf:/srv/conf:ro")


def permissions(node: Node, path: str) -> str:
    status = node.path(path).lstat()
    return f"{status.st_uid}:{status.st_gid} {stat.S_IMODE(status.st_mode):o}"


def can_write(node: Node, directory: str) -> bool:
    return node.spawn("touch", f"{directory}/probe").wait().code == 0


def mount_table(node: Node) -> list[str]:
    return [line.split()[4] for line in node.sh("cat /proc/self/mountinfo").splitlines()]


def test_options_as_in_fstab(node: Ec2Node, make_volume: MakeVolume) -> None:
    make_volume(files=FILES)
    node.run(*UP, "--mount-options", "defaults,noatime, nodev,nofail,x-systemd.automount,commit=7").ok()
    mount = node.mounted(DATA)
    assert mount and {"rw", "noatime", "nodev", "commit=7"} <= set(mount.options)


def test_a_quoted_selinux_context_is_dropped_whole_where_selinux_is_off(
    node: Ec2Node, make_volume: MakeVolume
) -> None:
    make_volume(files=FILES)
    node.sh("mount -t tmpfs no-selinux /sys/fs; mkdir /sys/fs/ext4")
    node.run(*UP, "--mount-options", 'noexec,context="system_u:object_r:container_file_t:s0:c1,c2"').ok()
    assert "noexec" in node.mounted(DATA).options


def test_an_option_that_the_kernel_rejects(node: Ec2Node, make_volume: MakeVolume) -> None:
    make_volume(files=FILES)
    node.run(*UP, "--mount-options", "nonsense").expect(7, "--mount-options", "dmesg")


@pytest.mark.parametrize("fs", FILE_SYSTEMS)
def test_read_only_needs_no_writable_device(
    node: Ec2Node, make_volume: MakeVolume, make_loop: Callable[..., Loop], fs: str
) -> None:
    volume = make_volume(images.file_system(fs), lambda image: images.add_files(image, {"a/db": "precious"}))
    node.link(link_name(volume), make_loop(volume.image, read_only=True))
    node.run(*UP).expect(7, "--read-only")
    node.run(*UP, "--read-only", "--subdir", "a").ok()
    assert node.read(f"{DATA}/db") == "precious"


def test_read_only_repairs_nothing(node: Ec2Node, make_volume: MakeVolume) -> None:
    volume = make_volume(images.run("tune2fs -E force_fsck"), files=FILES)
    before = volume.digest()
    node.run(*UP, "--read-only").ok()
    assert not can_write(node, DATA)
    assert volume.digest() == before


def test_a_mount_that_has_gone_read_only_is_not_called_ready(node: Ec2Node, make_volume: MakeVolume) -> None:
    make_volume(files=FILES)
    node.run(*UP).ok()
    node.sh(f"mount -o remount,ro {DATA}")
    node.run(*UP).expect(7, "read-only")
    node.run(*STATUS).expect(1)


def test_a_file_system_that_has_shut_down_is_not_ready_and_can_be_cycled(
    node: Ec2Node, make_volume: MakeVolume
) -> None:
    volume = make_volume(fs="xfs")
    node.run(*UP).ok()
    node.sh(f"xfs_io -x -c shutdown {DATA}")
    node.run(*UP).expect(7, "shut down")
    node.run(*STATUS).expect(1)
    node.run("down", "--mount", DATA, "--keep-attached").ok()
    node.run(*UP).ok()
    assert node.has_mounted(volume, DATA) and can_write(node, DATA)


def test_owners_are_looked_up_by_name_before_any_call(
    aws: Cloud, node: Ec2Node, make_volume: MakeVolume
) -> None:
    make_volume()
    node.run(*UP, "--owner", "etcd:etcd").expect(2, '"etcd"', "/etc/passwd")
    assert aws.log == []
    node.sh("echo etcd:x:901:902::/: >>/etc/passwd; echo etcd:x:903: >>/etc/group")
    node.run(*UP, "--owner", "etcd:etcd", "--mode", "0700").ok()
    assert permissions(node, DATA) == "901:903 700"


@pytest.mark.parametrize("fs", FILE_SYSTEMS)
def test_a_subdirectory_and_binds(node: Ec2Node, make_volume: MakeVolume, fs: str) -> None:
    volume = make_volume()
    flags = ("--fs", fs, "--subdir", "pg/data", "--owner", "7:8", "--mode", "700", *BINDS)
    before = mount_table(node)
    node.sh('umask 077; exec volinit "$@"', *UP, *flags, "--mount-options", "nosuid,noatime")
    assert node.sh(f"ls -A {DATA}") == ""
    assert permissions(node, DATA) == permissions(node, "/srv/logs") == "7:8 700"
    assert [can_write(node, place) for place in (DATA, "/srv/logs", "/srv/conf")] == [True, True, False]
    conf = node.mounted("/srv/conf")
    assert conf and conf.root == "/conf" and {"ro", "nosuid", "noatime"} <= set(conf.options)

    node.run(*UP, *flags).ok()
    node.run(*STATUS, *flags).ok()
    assert mount_table(node) == [*before, DATA, "/srv/logs", "/srv/conf"]
    node.run(*DOWN).ok()
    assert mount_table(node) == before
    with images.mounted(volume.image) as top:
        assert (top / "pg/data/probe").exists() and (top / "logs/app/probe").exists()
        assert stat.S_IMODE((top / "pg").stat().st_mode) == 0o755


def test_a_rerun_finishes_what_is_left(node: Ec2Node, make_volume: MakeVolume) -> None:
    make_volume(files={"conf/a": "b"})
    node.run(*UP, "--bind", "conf:/srv/conf").ok()
    node.run(*STATUS, *BINDS).expect(1)
    node.run(*UP, *BINDS, "--owner", "7").ok()
    assert permissions(node, DATA) == permissions(node, "/srv/logs") == "7:0 755"
    assert permissions(node, "/srv/conf") == "0:0 755"
    assert not can_write(node, "/srv/conf")


@pytest.mark.parametrize("fs", ["ext4", "xfs", "btrfs"])
@pytest.mark.parametrize("layout", [(), ("--subdir", "db")])
def test_a_mounted_volume_is_made_read_only_with_a_new_bind(
    node: Ec2Node, make_volume: MakeVolume, fs: str, layout: tuple[str, ...]
) -> None:
    make_volume(fs=fs)
    bind = ("--bind", "logs:/srv/logs")
    node.run(*UP, *layout, *bind).ok()
    node.write("/srv/logs/today", "precious")
    node.sh("umount /srv/logs")
    node.run(*UP, *layout, *bind, "--read-only").ok()
    assert node.read("/srv/logs/today") == "precious"
    assert not can_write(node, DATA) and not can_write(node, "/srv/logs")


def test_a_volume_that_is_writable_elsewhere_is_mounted_read_only(
    node: Ec2Node, make_volume: MakeVolume
) -> None:
    device = node.device(make_volume(files=FILES))
    node.sh('mount "$1" /srv', device)
    node.run(*UP, "--read-only").ok()
    assert node.read(f"{DATA}/db") == FILES["db"]
    assert not can_write(node, DATA) and can_write(node, "/srv")


def test_a_read_only_bind_is_read_only_in_other_namespaces_too(
    node: Ec2Node, make_volume: MakeVolume
) -> None:
    make_volume(files=FILES)
    node.sh("mount --make-rshared /")
    service = node.spawn(
        "unshare", "--mount", "--propagation=slave", "sh", "-c", "echo up >&2; exec sleep 99"
    )
    service.wait_for_log("up")
    node.run(*UP, *BINDS).ok()
    enter = ("nsenter", "--mount", f"--target={service.pid}", "touch")
    node.spawn(*enter, "/srv/logs/a").wait().ok()
    node.spawn(*enter, "/srv/conf/a").wait().expect(1, "Read-only")
    node.run(*DOWN).ok()


def test_another_directory_of_the_same_volume_is_not_the_planned_mount(
    node: Ec2Node, make_volume: MakeVolume
) -> None:
    make_volume(files={"a/b/db": "precious"})
    node.run(*UP, "--subdir", "a/b").ok()
    node.run(*UP, "--subdir", "b").expect(6, "/a/b")
    node.run(*UP).expect(6, "/a/b")


def test_a_btrfs_subvolume(node: Ec2Node, make_volume: MakeVolume) -> None:
    make_volume(fs="btrfs")
    node.run(*UP).ok()
    node.sh(f"cd {DATA}; btrfs subvolume create top; btrfs subvolume create top/conf; cd; umount {DATA}")
    for _ in range(2):
        node.run(*UP, "--mount-options", "subvol=top", *BINDS).ok()
    assert [mount.root for mount in map(node.mounted, (DATA, "/srv/conf")) if mount] == ["/top", "/top/conf"]


@pytest.mark.parametrize(
    "flags", [("--subdir", "out"), ("--subdir", "out/new"), ("--bind", "up/secret:/srv/b")]
)
def test_a_symlink_on_the_volume_leads_nowhere(
    node: Ec2Node, make_volume: MakeVolume, flags: tuple[str, ...]
) -> None:
    make_volume(images.run("debugfs -w -f -", "symlink out /mnt/secret\nsymlink up .."), files=FILES)
    node.sh("mkdir -m 700 /mnt/secret")
    node.run(*UP, *flags, "--owner", "7", "--fs-group", "8").expect(6, "symlink")
    assert permissions(node, "/mnt/secret") == "0:0 700"
    assert node.sh("ls /mnt/secret") == ""
    assert node.mounted("/srv/b") is None


def test_a_bind_may_not_land_on_the_volume_through_a_symlink(node: Ec2Node, make_volume: MakeVolume) -> None:
    make_volume(files=FILES)
    node.sh(f"ln -s {DATA} /srv/link")
    node.run(*UP, "--bind", "a:/srv/link/b").expect(2, "overlap")


def test_fs_group_shares_the_whole_volume_and_nothing_else(node: Ec2Node, make_volume: MakeVolume) -> None:
    make_volume(files={"a/b/file": "x", "a/program": "x"})
    node.run(*UP).ok()
    node.sh(f"""
        cd {DATA}; chmod 600 a/b/file; chmod 700 a/b; chmod 4755 a/program; mknod -m 600 a/null c 1 3
        install -m 600 /dev/null /mnt/secret; ln -s /mnt/secret a/link; ln -s /mnt a/directory
        mkdir a/other; mount -t tmpfs -o mode=700 none a/other
        touch a/bound; mount --bind /mnt/secret a/bound
    """)
    node.run(*UP, "--fs-group", "8").ok()
    expected = {"": "0:8 2775", "a/b": "0:8 2770", "a/b/file": "0:8 660", "a/program": "0:8 775"}
    expected |= {"a/null": "0:0 600", "a/other": "0:0 700", "../secret": "0:0 600", "..": "0:0 755"}
    assert {name: permissions(node, f"{DATA}/{name}") for name in expected} == expected

    node.sh(f"chgrp 0 {DATA}/a/b/file")
    node.run(*UP, "--fs-group", "8").ok()
    assert permissions(node, f"{DATA}/a/b/file") == "0:0 660", "a finished walk is not repeated"


@pytest.mark.parametrize("already_mounted", [False, True])
def test_a_sealed_mount_point_takes_no_files_without_the_volume(
    node: Ec2Node, make_volume: MakeVolume, already_mounted: bool
) -> None:
    make_volume(files=FILES)
    if already_mounted:
        node.run(*UP).ok()
    node.run(*UP, "--seal", *BINDS).ok()
    assert can_write(node, DATA)
    node.reboot()
    assert not can_write(node, DATA) and not can_write(node, "/srv/logs")
    node.run(*UP, "--seal", *BINDS).ok()


def test_a_bind_that_holds_another_gets_the_owner_too(node: Ec2Node, make_volume: MakeVolume) -> None:
    make_volume()
    node.run(*UP, "--subdir=db/data", "--bind=db/wal:/srv/wal", "--bind=db:/srv/db", "--owner=7:8").ok()
    assert {permissions(node, path) for path in (DATA, "/srv/wal", "/srv/db")} == {"7:8 755"}


def test_files_under_a_seal_can_be_moved_as_advised(node: Ec2Node, make_volume: MakeVolume) -> None:
    make_volume()
    node.write(f"{DATA}/stray", "")
    node.run(*UP, "--seal").expect(6, f"chattr -i {DATA}")
    node.sh(f"chattr -i {DATA} && mv {DATA}/stray /srv/")
    node.run(*UP, "--seal").ok()


def test_a_stage_left_by_a_killed_run_takes_no_other_mount_along(
    node: Ec2Node, make_volume: MakeVolume
) -> None:
    volume = make_volume(files=FILES)
    node.sh("mount --make-rshared /")  # as under systemd
    node.run(*UP).ok()
    stage = f"/run/volinit/stage/{node.loops[volume.id].path.name}-bind"
    node.sh('mkdir -p "$1" /mnt/other && mount --bind /mnt "$1" && mount -t tmpfs other /mnt/other', stage)
    node.run(*UP, "--seal", *BINDS).ok()
    assert node.mounted("/mnt/other") and node.has_mounted(volume, DATA)
    assert not [target for target in mount_table(node) if target.startswith("/run/volinit")]


def test_udev_is_told_of_the_device_after_the_lock_is_gone(node: Ec2Node, make_volume: MakeVolume) -> None:
    device = node.device(make_volume(files=FILES))
    calls = node.sh('strace -f -y -e trace=flock,write -o /run/calls volinit "$@"; cat /run/calls', *UP)
    assert f'{device.removeprefix("/dev")}/uevent>, "change"' in calls.rsplit("LOCK_UN", 1)[1]


def test_the_mount_point_is_sealed_even_if_the_volume_never_comes(node: Ec2Node) -> None:
    node.run(*UP, "--seal", "--timeout", "1s")
    assert node.path(DATA).is_dir() and not can_write(node, DATA)


@pytest.mark.parametrize("place", [DATA, "/srv/logs"])
def test_a_blank_volume_does_not_hide_files_unless_told_to(
    node: Ec2Node, make_volume: MakeVolume, place: str
) -> None:
    volume = make_volume()
    node.write(f"{place}/member/wal", "on the root disk")
    node.run(*UP, *BINDS).expect(6, place, "member", "--existing-files hide")
    assert volume.is_zeros()
    node.run(*UP, *BINDS, "--existing-files", "hide").ok("hide")


def test_a_volume_with_data_hides_files_with_a_warning(node: Ec2Node, make_volume: MakeVolume) -> None:
    make_volume(files=FILES)
    node.write(f"{DATA}/stray", "")
    node.run(*UP).ok("warning", "stray")


def test_lost_and_found_is_never_removed(node: Ec2Node, make_volume: MakeVolume) -> None:
    volume = make_volume(files={"lost+found/#12": "rescued"})
    node.run(*UP, "--subdir", "data").ok()
    node.run(*DOWN).ok()
    assert images.tool("debugfs", "-R", "cat lost+found/#12", volume.image) == "rescued"


def test_an_odd_mount_point_behind_a_symlink(node: Ec2Node, make_volume: MakeVolume) -> None:
    volume = make_volume(files=FILES)
    real = "/mnt/a b\\c\n$(d)"
    node.sh('ln -s "$1" /srv/link', real)
    for command in ("up", "up", "status"):
        node.run(command, "--id", volume.id, "--mount", "/srv/link/").ok()
    assert node.read(f"{real}/db") == "precious"
    node.run("down", "--mount", "/srv/link").ok()
    assert volume.holders == []


def test_a_mount_point_that_is_a_file(aws: Cloud, node: Ec2Node) -> None:
    node.write(DATA, "")
    node.run(*UP).expect(2, "not a directory")
    assert aws.log == []


def test_two_volumes_racing_for_one_mount_point_are_not_stacked(
    node: Ec2Node, make_volume: MakeVolume
) -> None:
    volumes = [make_volume(files=FILES) for _ in range(4)]
    runs = [node.start("up", "--id", volume.id, "--mount", DATA) for volume in volumes]
    assert sorted(run.wait().code for run in runs) == [0, 6, 6, 6]
    assert mount_table(node).count(DATA) == 1


@pytest.mark.parametrize(("label", "fs"), [("gpt", "ext4"), ("dos", "btrfs")])
def test_a_partition(node: Ec2Node, make_volume: MakeVolume, label: str, fs: str) -> None:
    volume = make_volume(images.partitions(label, fs))
    images.show_partitions(node.loops[volume.id])
    before = volume.digest()
    node.run(*UP, "--partition", "1").expect(6, "never formats a partition")
    node.run(*UP, "--partition", "3").expect(6, "no partition 3", "p2")
    assert volume.digest() == before

    for command in (UP, UP, STATUS):
        node.run(*command, "--partition", "2").ok()
    mount = node.mounted(DATA)
    assert mount and (mount.device, mount.fs) == (f"{node.device(volume)}p2", fs)
    node.run("down", "--mount", DATA).ok()
    assert volume.holders == []


def test_ext3_is_mounted_as_it_is(node: Ec2Node, make_volume: MakeVolume) -> None:
    volume = make_volume(images.run("mkfs.ext3 -q"))
    node.run(*UP).ok()
    assert node.has_mounted(volume, DATA)

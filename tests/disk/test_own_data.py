"""After exit 0, the path that the service opens shows its own data."""

import json
from collections.abc import Callable

import pytest

from support import images
from support.aws import Cloud, Ec2Node, Volume
from support.images import FILE_SYSTEMS
from support.process import Process
from support.usual import DATA, DOWN, FILES, STATUS, UP, VOLUME

MakeVolume = Callable[..., Volume]
Launch = Callable[..., Ec2Node]
CHECK = ("check", *VOLUME)


def service(node: Ec2Node, script: str, *prefix: str) -> Process:
    process = node.spawn(*prefix, "sh", "-c", f"{script}; echo up >&2; exec sleep 999")
    process.wait_for_log("up")
    return process


class TestWorkingDirectory:
    def test_the_command_gets_the_volumes(self, node: Ec2Node, make_volume: MakeVolume) -> None:
        make_volume(files=FILES)
        assert node.sh(f'mkdir {DATA}; cd {DATA}; volinit "$@" -- cat db; :', *UP) == "precious"

    def test_one_that_the_volume_lacks(self, node: Ec2Node, make_volume: MakeVolume) -> None:
        make_volume(files=FILES)
        script = f'mkdir -p {DATA}/old; cd {DATA}/old; exec volinit "$@" -- touch started'
        node.spawn("sh", "-c", script, "sh", *UP).wait().expect(6, "working directory")

    def test_a_caller_is_told(self, node: Ec2Node, make_volume: MakeVolume) -> None:
        make_volume(files=FILES)
        script = f'mkdir {DATA}; cd {DATA}; volinit "$@" | cat'
        node.spawn("sh", "-c", script, "sh", *UP).wait().ok("warning", "`cd` again")


class TestRunningService:
    @pytest.mark.parametrize("use", [f"cd {DATA}", f"exec 3>{DATA}/wal"], ids=["directory", "file"])
    @pytest.mark.parametrize("prefix", [(), ("unshare", "--mount")], ids=["plain", "sandboxed"])
    def test_it_is_not_mounted_over(
        self, aws: Cloud, node: Ec2Node, use: str, prefix: tuple[str, ...]
    ) -> None:
        aws.add_volume({"cluster": "prod"}, files=FILES)
        running = service(node, f"mkdir {DATA}; {use}", *prefix)
        for flags in ((), ("--dry-run",), ("--existing-files", "hide")):
            node.run(*UP, *flags).expect(6, f"pid {running.pid}")
        assert f"pid {running.pid}" in node.run(*CHECK).expect(1).stdout
        assert aws.changes() == []

    def test_one_that_starts_during_the_attach(self, aws: Cloud, node: Ec2Node) -> None:
        volume = aws.add_volume({"cluster": "prod"})
        aws.on("AttachVolume").before(lambda _: service(node, f"mkdir {DATA}; cd {DATA}"))
        node.run(*UP).expect(6, "sleep")
        assert volume.is_zeros()

    def test_one_that_someone_else_mounted_over(self, node: Ec2Node, make_volume: MakeVolume) -> None:
        volume = make_volume(files=FILES)
        running = service(node, f"mkdir {DATA}; exec 3>{DATA}/wal")
        node.sh(f"mount {node.device(volume)} {DATA}")
        node.run(*UP).expect(6, f"pid {running.pid}")
        node.run(*STATUS).expect(1, f"pid {running.pid}")
        node.run(*CHECK).expect(1)

    def test_one_that_has_the_volume_is_fine(self, node: Ec2Node, make_volume: MakeVolume) -> None:
        make_volume(files=FILES)
        node.run(*UP).ok()
        service(node, f"cd {DATA}; exec 3<db")
        assert node.run(*UP, "-q").ok().stderr == ""


class TestMountNamespace:
    SANDBOX = ("unshare", "--mount", "--propagation", "slave")

    def test_a_mount_that_nobody_would_see(self, aws: Cloud, node: Ec2Node) -> None:
        aws.add_volume({"cluster": "prod"})
        node.sh("mount --make-rshared /")
        node.spawn(*self.SANDBOX, "volinit", *UP).wait().expect(6, "ExecStartPre=+")
        assert aws.changes() == []

    def test_a_script_in_the_sandbox_may_be_the_service(self, node: Ec2Node, make_volume: MakeVolume) -> None:
        make_volume(files=FILES)
        script = f'volinit "$@" -q && cat {DATA}/db'
        assert (
            node.spawn(*self.SANDBOX, "sh", "-c", script, "sh", *UP).wait().ok("namespace").stdout
            == "precious"
        )

    def test_a_command_sees_it(self, node: Ec2Node, make_volume: MakeVolume) -> None:
        make_volume(files=FILES)
        result = node.spawn(*self.SANDBOX, "volinit", *UP, "-q", "--", "cat", f"{DATA}/db").wait().ok()
        assert (result.stdout, result.stderr) == ("precious", "")

    @pytest.mark.parametrize("container", [(), ("--pid", "--fork", "--mount-proc")])
    def test_shared_propagation(
        self, node: Ec2Node, make_volume: MakeVolume, container: tuple[str, ...]
    ) -> None:
        make_volume(files=FILES)
        node.sh("mount --make-shared /mnt")
        enter = ("unshare", "--mount", "--propagation", "unchanged", *container)
        assert node.spawn(*enter, "volinit", *UP, "-q").wait().ok().stderr == ""
        assert node.read(f"{DATA}/db") == "precious"


class TestStamp:
    @pytest.mark.parametrize("fs", FILE_SYSTEMS)
    @pytest.mark.parametrize(("before", "after"), [("", "etcd"), ("etcd", ""), ("a/b", "a"), ("a", "b")])
    def test_a_changed_subdir_on_a_new_node(
        self,
        node: Ec2Node,
        aws: Cloud,
        launch: Launch,
        make_volume: MakeVolume,
        fs: str,
        before: str,
        after: str,
    ) -> None:
        old, new = (("--subdir", name) if name else () for name in (before, after))
        volume = make_volume(fs=fs)
        node.run(*UP, *old).ok()
        node.write(f"{DATA}/db", "precious")
        node.run(*DOWN).ok()
        successor = launch()
        successor.run(*UP, *new).expect(6, "--new-layout")
        assert successor.mounted(DATA) is None
        digest = volume.digest()
        successor.run(*UP, *new, "--dry-run").expect(6, "--new-layout")
        assert "--new-layout" in successor.run(*CHECK, *new).expect(1).stdout
        assert volume.digest() == digest
        successor.run(*UP, *old).ok()
        assert successor.read(f"{DATA}/db") == "precious"

    def test_a_new_layout_is_accepted_once(self, node: Ec2Node, make_volume: MakeVolume) -> None:
        make_volume(files=FILES)
        for flags in ((), ("--subdir=new", "--new-layout"), ("--subdir=new",)):
            assert node.run(*UP, "-q", *flags).ok().stderr == ""
            node.reboot()

    def test_files_that_were_moved_first(self, node: Ec2Node, make_volume: MakeVolume) -> None:
        make_volume(files=FILES)
        node.run(*UP).ok()
        node.sh(f"mkdir {DATA}/new; mv {DATA}/db {DATA}/new")
        node.reboot()
        node.run(*UP, "--subdir=new").ok()
        assert node.read(f"{DATA}/db") == "precious"

    def test_another_mount_point_is_free(self, node: Ec2Node, make_volume: MakeVolume) -> None:
        volume = make_volume(files=FILES)
        node.run(*UP).ok()
        node.run(*DOWN).ok()
        assert node.run("up", "-q", "--id", volume.id, "--mount=/mnt/look", "--subdir=x").ok().stderr == ""

    def test_without_one_a_new_subdir_is_refused(self, node: Ec2Node, make_volume: MakeVolume) -> None:
        make_volume(files=FILES)
        node.run(*UP, "--subdir=etcd").expect(6, "none in /etcd")
        node.run(*UP).ok()
        assert node.sh(f"ls {DATA}").split() == ["db", "lost+found"]

    def test_binds(self, node: Ec2Node, make_volume: MakeVolume) -> None:
        make_volume(files={"logs/a": "b"})
        node.run(*UP, "--bind=logs:/srv/logs").ok()
        node.reboot()
        node.run(*UP, "--bind=log:/srv/logs").expect(6, "/srv/logs")
        node.run(*UP).expect(6, "/srv/logs")
        node.run(*UP, "--new-layout").ok()
        assert node.run(*UP, "-q").ok().stderr == ""

    def test_another_btrfs_subvolume(self, node: Ec2Node, make_volume: MakeVolume) -> None:
        make_volume(fs="btrfs")
        node.run("up", *VOLUME[:2], "--mount=/mnt/top").ok()
        node.sh("cd /mnt/top; btrfs subvolume create a; btrfs subvolume create b; echo precious >a/db")
        node.reboot()
        node.run(*UP, "--mount-options=subvol=a").ok()
        node.run(*UP, "--mount-options=subvol=b").expect(6, "should show /b")
        node.reboot()
        node.run(*UP, "--mount-options=subvol=b", "--dry-run").expect(6, "--new-layout")
        node.run(*UP, "--mount-options=subvol=b").expect(6, "--new-layout")

    def test_it_is_as_documented_and_written_once(self, node: Ec2Node, make_volume: MakeVolume) -> None:
        volume = make_volume(files=FILES)
        node.run(*UP, "--bind=logs:/srv/logs").ok()
        uuid = node.sh('blkid -p -o value -s UUID "$1"', node.device(volume)).strip()
        paths = [[DATA, ""], ["/srv/logs", "logs"]]
        assert json.loads(node.sh(f"getfattr --only-values -n trusted.volinit {DATA}")) == {
            "version": 2,
            "own": [{"lineage": uuid, "volume": volume.id, "paths": paths, "role": "look"}],
        }
        node.reboot()
        node.spawn("strace", "-f", "-o", "/run/trace", "volinit", *UP, "--bind=logs:/srv/logs").wait().ok()
        assert "fgetxattr" in node.read("/run/trace") and "fsetxattr" not in node.read("/run/trace")

    @pytest.mark.parametrize("text", ["junk", '{"version":1,"mounts":[{"at":"/mnt/data","shows":"../x"}]}'])
    def test_a_bad_one_is_a_warning(self, node: Ec2Node, make_volume: MakeVolume, text: str) -> None:
        make_volume(files=FILES)
        node.run(*UP).ok()
        node.sh(f'setfattr -n trusted.volinit -v "$1" {DATA}', text)
        node.run(*UP).ok("warning", "stamp")


class TestNesting:
    CONFIG = """
[volume.wal]
tag = "role=wal"
mount = "/var/lib/pg/wal"
[volume.data]
tag = "role=data"
mount = "/mnt/data"
"""

    @pytest.fixture(autouse=True)
    def volumes(self, aws: Cloud, node: Ec2Node) -> None:
        aws.add_volume({"role": "wal"}, files={"log": "wal"}, attached_to=node.instance)
        aws.add_volume({"role": "data"}, files=FILES)
        node.write("/etc/volinit.toml", self.CONFIG)
        node.sh(f"ln -s {DATA} /var/lib/pg")

    def test_a_symlink_counts(self, aws: Cloud, node: Ec2Node) -> None:
        aws.delays.attach = 0.5
        node.run("up").ok()
        assert node.read(f"{DATA}/wal/log") == "wal"
        node.run("install").ok()
        assert "After=volinit-data.service" in node.read("/etc/systemd/system/volinit-wal.service")

    def test_the_outer_does_not_cover_the_inner(self, node: Ec2Node) -> None:
        node.run("up", "wal").ok()
        node.run("up", "data").expect(6, f"{DATA}/wal")

    def test_a_mount_that_comes_meanwhile_is_noticed_last(self, aws: Cloud, node: Ec2Node) -> None:
        node.write("/etc/volinit.toml", self.CONFIG.replace("/var/lib/pg/wal", "/srv/wal"))
        cover = (
            "until test -e /srv/wal/log -a -d /var/lib/volinit; do sleep 0.05; done; mount -t tmpfs late /srv"
        )
        aws.on("AttachVolume").before(lambda _: node.sh(cover))
        node.run("up", "--", "true").expect(7, "does not show on /srv/wal")


class TestOptions:
    def test_new_flags_are_applied(self, node: Ec2Node, make_volume: MakeVolume) -> None:
        make_volume(files=FILES)
        flags = ("--bind=a:/srv/a", "--mount-options=nodev,noexec,noatime")
        node.run(*UP, flags[0]).ok()
        node.run(*STATUS, *flags).expect(1, "nodev")
        assert node.run(*UP, "-q", *flags).ok().stderr == ""
        for mount in map(node.mounted, (DATA, "/srv/a")):
            assert mount and {"nodev", "noexec", "noatime"} <= set(mount.options)
        node.run(*STATUS, *flags).ok()
        node.run(*UP, flags[0]).ok("warning", "noexec")

    def test_the_file_systems_own_are_said(self, node: Ec2Node, make_volume: MakeVolume) -> None:
        make_volume(files=FILES)
        for _ in range(2):
            assert node.run(*UP, "-q", "--mount-options=commit=5").ok().stderr == ""
        node.run(*UP, "--mount-options=commit=9,sync").ok("warning", "without commit=9,sync")

    def test_a_rejected_one_is_named_before_the_format(self, node: Ec2Node, make_volume: MakeVolume) -> None:
        volume = make_volume()
        node.run(*UP, "--fs=xfs", "--mount-options=noatime,nobarrier").expect(7, "option nobarrier")
        assert volume.is_zeros()


def test_refuse_covers_an_empty_file_system(node: Ec2Node, make_volume: MakeVolume) -> None:
    make_volume(fs="ext4")
    node.write(f"{DATA}/db", "on the root disk")
    for flags in ((), ("--dry-run",)):
        node.run(*UP, "--existing-files=refuse", *flags).expect(6, '"db"')
    assert node.read(f"{DATA}/db") == "on the root disk"
    node.run(*UP).expect(6, '"db"')
    node.run(*UP, "--existing-files=hide").ok("hide")


def test_a_file_system_that_never_mounted_may_be_erased(node: Ec2Node, make_volume: MakeVolume) -> None:
    make_volume()
    unknown_feature = 'for device; do :; done; debugfs -w -R "feature FEATURE_I30" "$device"'
    node.write("/run/bin/mkfs.ext4", f'#!/bin/sh\n/sbin/mkfs.ext4 "$@"\n{unknown_feature}\n', 0o755)
    for _ in range(2):
        node.run(*UP).expect(7, "never mounted", "--erase")


@pytest.mark.parametrize(("tuning", "code"), [("-c 2 -C 2", 0), ("-E force_fsck", 7)])
def test_an_e2fsck_that_is_too_old(node: Ec2Node, make_volume: MakeVolume, tuning: str, code: int) -> None:
    make_volume(
        images.run(f"tune2fs {tuning}"), images.run("debugfs -w -f -", "feature FEATURE_C30"), files=FILES
    )
    node.run(*UP).expect(code, "newer e2fsprogs")


def test_fs_group_names_a_read_only_subvolume(node: Ec2Node, make_volume: MakeVolume) -> None:
    make_volume(fs="btrfs")
    node.run(*UP).ok()
    node.sh(f"btrfs subvolume snapshot -r {DATA} {DATA}/monday")
    node.run(*UP, "--fs-group=8").expect(7, "monday: Read-only")


def test_udev_hears_of_a_refused_disk_as_new(node: Ec2Node, make_volume: MakeVolume) -> None:
    device = node.device(make_volume(images.tar))
    trace = 'mkdir -p /run/udev/data; ! strace -f -y -e trace=flock,write -o /run/calls volinit "$@"'
    calls = node.sh(f"{trace}; cat /run/calls", *UP)
    assert f'{device.removeprefix("/dev")}/uevent>, "add"' in calls.rsplit("LOCK_UN", 1)[1]

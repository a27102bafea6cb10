"""Labels, as a kernel with a loaded policy reports them."""

import subprocess
from collections.abc import Callable
from pathlib import Path

from support import REPO
from support.aws import Cloud
from support.vm import Ec2Machine, tiny_guest

# The root of the tiny guest takes no labels, so the mount points are on a volume of their own.
SET_UP = """
mount -t selinuxfs none /sys/fs/selinux && dd if=/policy of=/sys/fs/selinux/load bs=1M &&
volinit up --tag role=root --mount /srv && mkdir /srv/db /srv/wal &&
setfattr -n security.selinux -v u:object_r:db_t /srv/db &&
setfattr -n security.selinux -v u:object_r:wal_t /srv/wal
"""
# Busybox lacks these.
TOOLS = {f"/usr/bin/{name}": Path("/usr/bin", name) for name in ("getfattr", "setfattr", "chattr")}
TOOLS["/lib/libattr.so.1"] = Path("/usr/lib/x86_64-linux-gnu/libattr.so.1")


def test_no_file_that_a_service_sees_is_left_without_a_label(
    aws: Cloud, boot: Callable[..., Ec2Machine], tmp_path: Path
) -> None:
    policy = tmp_path / "policy"
    source = REPO / "tests/support/vm/policy.cil"
    subprocess.run(["secilc", "--output", policy, "--filecontext", "/dev/null", source], check=True)
    for role in ("root", "new", "copy"):
        aws.add_volume({"role": role})
    unlabelled = aws.add_volume({"role": "old"}, files={"base/table": "precious", "wal/log": "", "own": ""})
    vm = boot(
        tiny_guest(tmp_path, {"/policy": policy, **TOOLS}, ["security=selinux", "selinux=1", "enforcing=0"])
    )
    vm.check(SET_UP)

    def up(role: str, flags: str = "") -> str:
        vm.check(f"rm -rf /var/lib/volinit; volinit up --tag role={role} --mount /srv/db {flags} 2>/run/log")
        log = vm.check("cat /run/log")
        assert "label" not in "".join(line for line in log.split("\n") if "warning" in line), log
        return log

    def down() -> None:
        vm.check("volinit down --mount /srv/db --keep-attached")

    def types(paths: str) -> list[str]:
        labels = vm.check(f"cd /srv; getfattr -h -n security.selinux {paths} | grep =")
        return [line.split(":")[2].strip('"') for line in labels.split("\n")]

    # fscontext= labels no file.
    up("new", "--subdir a/db --mount-options fscontext=u:object_r:fs_t")
    assert types("db") == ["db_t"]
    # A bind that comes later gets the label of what it covers, whatever it would inherit.
    up("new", "--subdir a/db --mount-options fscontext=u:object_r:fs_t --bind a/db/wal:/srv/wal")
    assert types("db wal") == ["db_t", "wal_t"]
    vm.check("setfattr -n security.selinux -v u:object_r:own_t /srv/wal")
    down()
    up("new", "--subdir a/db --bind a/db/wal:/srv/wal")
    assert types("db wal") == ["db_t", "own_t"]
    down()

    # A volume from a machine without SELinux.
    vm.check(f"volinit volume attach {unlabelled.id} && mkdir /old")
    old = vm.check("ls /dev/nvme*n1 | tail -n 1")
    vm.check(f"mount {old} /old && ln -s /srv /old/link && chattr +i /old/base/table")
    vm.check("setfattr -n security.selinux -v u:object_r:own_t /old/own && umount /old")
    assert "unlabelled" in up("old", "--bind wal:/srv/wal")
    assert types("db db/base db/base/table db/link") == ["db_t"] * 4
    assert types("wal wal/log db/own") == ["wal_t", "wal_t", "own_t"]
    assert types(".") != ["db_t"], "the symlink was followed"
    assert vm.run("rm -f /srv/db/base/table").code != 0
    down()
    assert "unlabelled" not in up("old", "--bind wal:/srv/wal")

    # It has been back there since.
    vm.check("setfattr -n security.selinux -v u:object_r:unlabeled_t /srv/db/base")
    down()
    up("old", "--bind wal:/srv/wal")
    assert types("db/base") == ["db_t"]
    down()

    # The nearest entries are all directories, and have labels.
    label = "setfattr -n security.selinux -v u:object_r"
    up("old", "--bind wal:/srv/wal")
    vm.check("cd /srv/db; for n in $(seq 150); do mkdir -p d$n; touch d$n/file; done")
    vm.check(f"cd /srv/db; {label}:db_t d*; {label}:unlabeled_t d*/file")
    # Whatever is listed first, it leads to such a file.
    vm.check("cd /srv/db; chattr -i base/table; rm -r base link own")
    down()
    up("old", "--bind wal:/srv/wal")
    assert set(types("db/d*/file")) == {"db_t"}

    # A walk is killed, and what it has left is too deep for any sample.
    deep = "d1/2/3/4/5/6/7/8"
    vm.check(f"cd /srv/db; mkdir -p {deep}; (cd {deep}; seq 3000 | xargs touch; {label}:unlabeled_t *)")
    vm.check(f"{label}:unlabeled_t /srv/db/d*/file")
    down()
    vm.check(
        "mkfifo /run/said; volinit up --tag role=old --mount /srv/db --bind wal:/srv/wal 2>/run/said & "
        "while read -r line; do case $line in *unlabelled*) kill -9 $!; esac; done </run/said; wait"
    )
    vm.check(f"mount {old} /old && {label}:db_t /old/d*/file")
    vm.check(f"getfattr -n security.selinux /old/{deep}/* | grep -c unlabeled_t && umount /old")
    up("old", "--bind wal:/srv/wal")
    assert vm.check(f"getfattr -n security.selinux /srv/db/{deep}/* | grep -c db_t") == "3000"
    down()
    assert "unlabelled" not in up("old", "--bind wal:/srv/wal")
    down()

    # A mount with context= takes no label.
    vm.check("echo original >/srv/db/file; ln -s file /srv/db/link")
    up("copy", "--existing-files copy --mount-options context=u:object_r:own_t")
    assert (vm.check("cat /srv/db/link"), types("db/file")) == ("original", ["own_t"])

"""A Debian 13 guest with cloud-init, for the etcd module's user-data."""

import shutil
import subprocess
from pathlib import Path

import yaml

from support import BINARY
from support.vm.cache import cached
from support.vm.guests import Root, pack

_BOOTSTRAP = Path(__file__).parent / "etcd/bootstrap.sh"
_GUEST = Path(__file__).parent / "vm/guest"


def _unpack(into: Path) -> None:
    subprocess.run([_BOOTSTRAP, into / "tree"], check=True)


def _build(into: Path) -> None:
    tree = into / "tree"
    subprocess.run(
        ["cp", "--archive", cached("etcd-debian", [_BOOTSTRAP], _unpack) / "tree", tree], check=True
    )
    shutil.copytree(_GUEST, tree / "usr/bin", dirs_exist_ok=True)
    shutil.copy(next(tree.glob("boot/vmlinuz-*")), into / "kernel")
    Root(tree).run("prepare-root.sh; sed -i /^users:/d /etc/cloud/cloud.cfg.d/90-test.cfg")
    pack(tree, into / "root.img")


def images() -> Path:
    return cached("etcd-guest", [_BOOTSTRAP, *sorted(_GUEST.iterdir())], _build)


def install_beforehand(root: Root, user_data: str) -> None:
    """Leaves the disk as the user-data would, which spares an emulated CPU most of the boot."""
    for file in yaml.safe_load(user_data)["write_files"]:
        root.write(file["path"], file["content"])
    root.write("/usr/local/bin/volinit", BINARY)
    root.run("""
        dpkg --install /srv/apt/*.deb
        /usr/local/bin/volinit install
        systemctl enable etcd-backup.timer
        systemctl mask prometheus-node-exporter ldconfig systemd-hwdb-update systemd-journal-catalog-update
    """)


def prepare() -> None:
    images()

"""A Debian 13 guest that boots as RHEL and Fedora do: with dracut, NetworkManager and SELinux."""

import shutil
import subprocess
from pathlib import Path

from support.vm.cache import cached
from support.vm.guests import pack

_VM = Path(__file__).parent / "vm"
_BOOTSTRAP = _VM / "bootstrap-13.sh"


def _build(into: Path) -> None:
    tree = into / "tree"
    subprocess.run([_BOOTSTRAP, tree, _VM / "guest/agent"], check=True)
    shutil.copy(next(tree.glob("boot/vmlinuz-*")), into / "kernel")
    pack(tree, into / "root.img")


def images() -> Path:
    return cached("debian13", [_BOOTSTRAP, _VM / "guest/agent"], _build)


def prepare() -> None:
    images()

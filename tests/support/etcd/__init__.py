"""The etcd module of examples/etcd, and Debian's builds of etcd to try it with."""

import subprocess
from pathlib import Path

from support.vm.cache import cached

_DOWNLOAD = Path(__file__).parent / "download.sh"
# The module installs the first. Its last release installed the second.
CURRENT, FORMER = "trixie", "bookworm"


def programs(suite: str = CURRENT) -> Path:
    def download(into: Path) -> None:
        subprocess.run([_DOWNLOAD, suite, into], check=True)

    return cached(f"etcd-{suite}", [_DOWNLOAD], download) / "usr/bin"


def prepare() -> None:
    programs(CURRENT)
    programs(FORMER)

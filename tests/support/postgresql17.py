"""A second major version of PostgreSQL. Debian has only one, so this comes from conda-forge."""

import shutil
import subprocess
from pathlib import Path

from support.vm.cache import cached


def _install(into: Path) -> None:
    if not shutil.which("micromamba"):
        raise RuntimeError("these tests need micromamba in PATH, to fetch PostgreSQL 17")
    # The programs have their own path built in, so that must be the one where the nodes show them.
    place = ["-p", str(into / "env"), "--relocate-prefix", "/usr/lib/postgresql/17"]
    subprocess.run(["micromamba", "create", "-qy", *place, "-c", "conda-forge", "postgresql=17"], check=True)


def directory() -> Path:
    return cached("postgresql17", [Path(__file__)], _install) / "env"


def prepare() -> None:
    directory()

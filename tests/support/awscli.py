"""AWS's own CLI, for the system's Python, which is the one that a node can see."""

import subprocess
import sys
from pathlib import Path

from support.vm.cache import cached


def _install(into: Path) -> None:
    pip = [sys.executable, "-m", "pip", "--python", "/usr/bin/python3"]
    options = ["--quiet", "--root-user-action=ignore", "--target", str(into)]
    subprocess.run([*pip, "install", *options, "awscli==1.46.3"], check=True)


def directory() -> Path:
    return cached("awscli", [Path(__file__)], _install)


def prepare() -> None:
    directory()

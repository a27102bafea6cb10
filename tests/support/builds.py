"""Other ways to get volinit. They need the network, so they are built before the tests start."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from support import REPO, STATIC_BINARY

DIRECTORY = REPO / "target/builds"
FROM_GIT = DIRECTORY / "git/bin/volinit"
FROM_CRATE = DIRECTORY / "crate/bin/volinit"
AARCH64 = REPO / "target/aarch64-unknown-linux-musl/release/volinit"
AWS_ALONE = REPO / "target/only-aws" / STATIC_BINARY.relative_to(REPO / "target")
FROM_A_COPY = DIRECTORY / "copy/volinit"
PACKAGES = DIRECTORY / "aarch64-dist"


def cargo(*args: str | Path) -> None:
    subprocess.run(
        ["cargo", *args], cwd=REPO, env=os.environ | {"CARGO_TARGET_DIR": str(DIRECTORY)}, check=True
    )


def _build_a_copy() -> None:
    """The same sources, from cold and under another path."""
    subprocess.run([REPO / "scripts/build"], check=True)
    with tempfile.TemporaryDirectory() as copy:
        shutil.copytree(REPO, copy, ignore=shutil.ignore_patterns("target", ".*_cache"), dirs_exist_ok=True)
        subprocess.run([Path(copy, "scripts/build")], check=True)
        FROM_A_COPY.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(copy / STATIC_BINARY.relative_to(REPO), FROM_A_COPY)


def prepare() -> None:
    shutil.rmtree(PACKAGES, ignore_errors=True)
    subprocess.run(
        [REPO / "scripts/package", "aarch64"], env=os.environ | {"VOLINIT_DIST": str(PACKAGES)}, check=True
    )
    _build_a_copy()
    subprocess.run([REPO / "scripts/build", "--clouds", "aws"], check=True)
    install = ["install", "--locked", "--force", "--root"]
    cargo(*install, FROM_GIT.parents[1], "--git", REPO.as_uri())

    shutil.rmtree(DIRECTORY / "package", ignore_errors=True)
    cargo("package", "--locked", "--allow-dirty", "--no-verify")
    crate = next(DIRECTORY.glob("package/*.crate"))
    with tempfile.TemporaryDirectory() as outside:
        subprocess.run(["tar", "--extract", "--touch", "--file", crate], cwd=outside, check=True)
        cargo(*install, FROM_CRATE.parents[1], "--path", Path(outside, crate.stem))

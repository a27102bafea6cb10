"""OpenTofu, its providers, the AWS CLI and actionlint. Debian 12 lacks them, so they are conda-forge's."""

import shutil
import subprocess
from pathlib import Path

from support.vm.cache import cached

PACKAGES = ["opentofu=1.11", "terraform-provider-aws=6", "terraform-provider-tls=4", "actionlint", "awscli=2"]


def from_conda_forge(into: Path, *packages: str) -> None:
    if not shutil.which("micromamba"):
        raise RuntimeError(f"these tests need micromamba in PATH, to fetch {', '.join(packages)}")
    subprocess.run(
        ["micromamba", "create", "-qy", "-p", into / "env", "-c", "conda-forge", *packages], check=True
    )


def _install(into: Path) -> None:
    from_conda_forge(into, *PACKAGES)
    # The provider is filed under Terraform's name. OpenTofu looks under its own, and follows no symlink.
    plugins = into / "env/plugins"
    subprocess.run(
        ["cp", "-al", plugins / "registry.terraform.io", plugins / "registry.opentofu.org"], check=True
    )


def directory() -> Path:
    return cached("tools", [Path(__file__)], _install) / "env"


def prepare() -> None:
    directory()

"""OpenTofu, its providers, the AWS CLI and actionlint. Debian 12 lacks them, so they are conda-forge's."""

import shutil
import subprocess
from pathlib import Path

from support.vm.cache import cached

PACKAGES = ["opentofu=1.11", "terraform-provider-aws=6", "terraform-provider-tls=4", "actionlint", "awscli=2"]


def _install(into: Path) -> None:
    if not shutil.which("micromamba"):
        raise RuntimeError("these tests need micromamba in PATH, to fetch OpenTofu and actionlint")
    subprocess.run(
        ["micromamba", "create", "-qy", "-p", into / "env", "-c", "conda-forge", *PACKAGES], check=True
    )
    # The provider is filed under Terraform's name. OpenTofu looks under its own, and follows no symlink.
    plugins = into / "env/plugins"
    subprocess.run(
        ["cp", "-al", plugins / "registry.terraform.io", plugins / "registry.opentofu.org"], check=True
    )


def directory() -> Path:
    return cached("tools", [Path(__file__)], _install) / "env"


def prepare() -> None:
    directory()

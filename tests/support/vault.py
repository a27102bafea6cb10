"""Vault's own server and client. Debian 12 lacks them, so they are conda-forge's."""

from pathlib import Path

from support.tools import from_conda_forge
from support.vm.cache import cached


def directory() -> Path:
    return cached("vault", [Path(__file__)], lambda into: from_conda_forge(into, "vault=2.0")) / "env"


def prepare() -> None:
    directory()

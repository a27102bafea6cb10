"""The tiny guest: busybox, mkfs, fsck, cryptsetup and volinit in an initramfs. It has no udev."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from support import BINARY, builds

from .cache import cached
from .guests import BOOTSTRAP, Guest, debian_tree, run_on_host, write_under

_HERE = Path(__file__).parent
_UNPACK = _HERE / "unpack.sh"
_PACK = _HERE / "pack-tiny.sh"
ARM_BINARY = Path(os.environ.get("VOLINIT_ARM_BIN") or builds.AARCH64).resolve()


@dataclass(frozen=True)
class Kernel:
    """A Debian release's kernel for clouds, with that release's disk tools."""

    version: str
    suite: str
    architecture: str = "amd64"

    @property
    def is_arm(self) -> bool:
        return self.architecture == "arm64"

    def images(self) -> Path:
        """The directory of the cached kernel and initramfs."""
        inputs = [BOOTSTRAP, _UNPACK, _PACK, *sorted((_HERE / "guest").iterdir())]
        return cached(
            f"tiny-{self.suite}-{self.architecture}",
            inputs,
            lambda into: run_on_host(_PACK, self._tree(), into, debian_tree() / "bin/busybox"),
        )

    def _tree(self) -> Path:
        if self == LINUX_6_1:
            return debian_tree()
        unpacked = cached(
            f"unpacked-{self.suite}-{self.architecture}",
            [_UNPACK],
            lambda into: run_on_host(_UNPACK, into / "tree", self.suite, self.architecture),
        )
        return unpacked / "tree"


LINUX_5_10 = Kernel("5.10", "bullseye")
LINUX_6_1 = Kernel("6.1", "bookworm")
LINUX_6_12 = Kernel("6.12", "trixie")
ARM = Kernel("6.12", "trixie", "arm64")


def tiny_guest(
    directory: Path,
    files: Mapping[str, str | Path] | None = None,
    cmdline: Sequence[str] = (),
    kernel: Kernel = LINUX_6_1,
) -> Guest:
    """The guest, with the binary under test and `files`."""
    extra = directory / "initramfs"
    binary = ARM_BINARY if kernel.is_arm else BINARY
    for path, content in {"/usr/bin/volinit": binary, **(files or {})}.items():
        write_under(extra, path, content)
    archive = run_on_host("sh", "-c", 'cd "$0" && find . | cpio --create --format=newc', extra)
    images = kernel.images()
    initramfs = directory / "initramfs.cpio"
    initramfs.write_bytes((images / "tiny.cpio").read_bytes() + archive)
    return Guest(images / "kernel", initramfs, cmdline=cmdline, arm=kernel.is_arm)

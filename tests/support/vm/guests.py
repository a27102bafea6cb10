"""What a machine boots, and the cached Debian root disk."""

import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from .cache import cached

_HERE = Path(__file__).parent
BOOTSTRAP = _HERE / "bootstrap.sh"
_ROOT_OFFSET = 1 << 20
_ROOT_SIZE = 1 << 30
# NVMe disks are numbered by a race, so the root is named by its partition table's ID.
_DISK_ID = "0badd15c"


@dataclass(frozen=True)
class Guest:
    kernel: Path
    initramfs: Path | None = None
    root_disk: Path | None = None
    cmdline: Sequence[str] = ()
    arm: bool = False


def run_on_host(*command: str | Path, stdin: bytes = b"") -> bytes:
    done = subprocess.run(command, input=stdin, capture_output=True, check=False)
    if done.returncode != 0:
        output = (done.stdout + done.stderr)[-4000:].decode(errors="replace")
        raise RuntimeError(f"{command} exited {done.returncode}:\n{output}")
    return done.stdout


def _in_root(root: Path, script: str) -> list[str | Path]:
    """A chroot with no network, whose mounts end with it."""
    enter = """
        mount -t proc proc "$0/proc" && mount -t tmpfs tmpfs "$0/run" &&
        exec chroot "$0" env -i PATH=/usr/sbin:/usr/bin sh -ec "$1"
    """
    return ["unshare", "--mount", "--net", "sh", "-c", enter, root, script]


def debian_tree() -> Path:
    """Debian 12, as it was installed."""
    return cached("debian", [BOOTSTRAP], lambda into: run_on_host(BOOTSTRAP, into / "tree")) / "tree"


def _build_images(into: Path) -> None:
    tree = into / "tree"
    run_on_host("cp", "--archive", debian_tree(), tree)
    shutil.copytree(_HERE / "guest", tree / "usr/bin", dirs_exist_ok=True)
    shutil.copy(next(tree.glob("boot/vmlinuz-*")), into / "kernel")
    run_on_host(*_in_root(tree, "prepare-root.sh"))

    pack(tree, into / "root.img")


def pack(tree: Path, disk: Path) -> None:
    """Turns the tree into a root disk."""
    run_on_host("truncate", f"--size={_ROOT_OFFSET + _ROOT_SIZE}", disk)
    table = f"label: dos\nlabel-id: 0x{_DISK_ID}\nstart={_ROOT_OFFSET // 512}\n"
    run_on_host("sfdisk", "--quiet", disk, stdin=table.encode())
    size = f"{_ROOT_SIZE >> 10}k"
    run_on_host("mkfs.ext4", "-q", "-E", f"offset={_ROOT_OFFSET}", "-d", tree, disk, size)
    shutil.rmtree(tree)


def images() -> Path:
    """The directory of the cached kernel and root disk."""
    return cached(
        "guest-images", [BOOTSTRAP, Path(__file__), *sorted((_HERE / "guest").iterdir())], _build_images
    )


def write_under(root: Path, path: str, content: str | Path) -> None:
    target = root / path.lstrip("/")
    target.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, Path):
        shutil.copy(content, target)
    else:
        target.write_text(content)
        target.chmod(0o755 if content.startswith("#!") else 0o644)


class Root:
    """A root disk's file system, mounted on the host."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def write(self, path: str, content: str | Path) -> None:
        write_under(self.path, path, content)

    def seed(self, user_data: str) -> None:
        """Turns cloud-init on."""
        self.write("/var/lib/cloud/seed/nocloud/user-data", user_data)
        self.write("/var/lib/cloud/seed/nocloud/meta-data", "instance-id: test\n")
        (self.path / "etc/cloud/cloud-init.disabled").unlink()

    def try_run(self, script: str) -> subprocess.CompletedProcess[str]:
        command = _in_root(self.path, script)
        return subprocess.run(command, capture_output=True, text=True, check=False)

    def run(self, script: str) -> str:
        return run_on_host(*_in_root(self.path, script)).decode()


class RootDisk:
    """A private copy of a root disk: by default Debian with systemd, cloud-init and dracut."""

    def __init__(self, image: Path, original: "RootDisk | Path | None" = None) -> None:
        """`original` is another disk, or a cache directory with a `root.img` and its `kernel`."""
        self.image = image
        self._cache: Path = original._cache if isinstance(original, RootDisk) else original or images()
        source = original.image if isinstance(original, RootDisk) else self._cache / "root.img"
        run_on_host("cp", "--sparse=always", source, image)

    @contextmanager
    def mounted(self) -> Iterator[Root]:
        """Work done here, in a chroot, is many times quicker than in the emulated guest."""
        path = self.image.with_suffix(".mounted")
        path.mkdir(exist_ok=True)
        run_on_host("mount", "-o", f"loop,nobarrier,offset={_ROOT_OFFSET}", self.image, path)
        try:
            yield Root(path)
        finally:
            run_on_host("umount", path)

    def guest(self, initramfs: Path | None = None, cmdline: Sequence[str] = ()) -> Guest:
        root = [f"root=PARTUUID={_DISK_ID}-01", "rootwait", "ro"]
        return Guest(self._cache / "kernel", initramfs, self.image, [*root, *cmdline])

"""Loop devices that cannot outlive the tests."""

import errno
import fcntl
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

LOOP_CLR_FD = 0x4C01
LOOP_SET_STATUS64 = 0x4C04
LOOP_GET_STATUS64 = 0x4C05
LOOP_SET_CAPACITY = 0x4C07
LOOP_CONFIGURE = 0x4C0A
LOOP_CTL_REMOVE = 0x4C81
LOOP_CTL_GET_FREE = 0x4C82
BLKFLSBUF = 0x1261
READ_ONLY, AUTOCLEAR, PARTSCAN = 1, 4, 8

# struct loop_config: the file, the sector size and, within loop_info64, the flags.
LOOP_CONFIG = struct.Struct("=II52xI240x")
# The size of struct loop_info64, and where it limits the size of the device.
LOOP_INFO_BYTES, SIZE_LIMIT_AT = 232, 32

# Lower numbers are left in place, since a parallel test may be about to take one.
FIRST_SURPLUS = 32
_existed = {path.name for path in Path("/sys/block").glob("loop*")}
_added: set[int] = set()


class Loop:
    """An image file as a block device. The kernel frees it when this process and its other users are gone."""

    def __init__(self, image: Path, *, read_only: bool = False, sector_size: int = 512) -> None:
        self.image = image
        flags = AUTOCLEAR | PARTSCAN | (READ_ONLY if read_only else 0)
        with open("/dev/loop-control", "rb") as control, image.open("rb" if read_only else "r+b") as backing:
            while True:
                self.path = Path(f"/dev/loop{fcntl.ioctl(control, LOOP_CTL_GET_FREE)}")
                self._fd = -1
                try:
                    self._fd = os.open(self.path, os.O_RDWR)
                    fcntl.ioctl(
                        self._fd, LOOP_CONFIGURE, LOOP_CONFIG.pack(backing.fileno(), sector_size, flags)
                    )
                    if self.path.name not in _existed:
                        _added.add(int(self.path.name.removeprefix("loop")))
                    return
                except OSError as error:
                    self._close()
                    # Another process may take a free device first.
                    if error.errno not in (errno.EBUSY, errno.ENXIO, errno.ENOENT):
                        raise

    def announce(self) -> None:
        """Sends a kernel uevent for the device."""
        Path("/sys/block", self.path.name, "uevent").write_text("change")

    def flush(self) -> None:
        """Makes the device and the image agree, whichever was written to."""
        os.fsync(self._fd)
        fcntl.ioctl(self._fd, BLKFLSBUF)

    def resize(self) -> None:
        """Makes the device as large as the image now is."""
        fcntl.ioctl(self._fd, LOOP_SET_CAPACITY)

    @contextmanager
    def failing(self) -> Iterator[None]:
        """Meanwhile the device has no sectors, so every read and write fails. The image stays as it is."""
        sound = fcntl.ioctl(self._fd, LOOP_GET_STATUS64, bytes(LOOP_INFO_BYTES))
        empty = bytearray(sound)
        # A limit of 0 would mean none.
        struct.pack_into("=Q", empty, SIZE_LIMIT_AT, 1)
        fcntl.ioctl(self._fd, LOOP_SET_STATUS64, empty)
        try:
            yield
        finally:
            fcntl.ioctl(self._fd, LOOP_SET_STATUS64, sound)

    def detach(self) -> None:
        """Frees the device, or has it freed when it is last unmounted."""
        if self._fd >= 0:
            with suppress(OSError):
                self.flush()
        self._close()

    def _close(self) -> None:
        if self._fd >= 0:
            os.close(self._fd)
        self._fd = -1


def remove_surplus_devices() -> None:
    """The kernel keeps the empty devices that a fleet added, and they slow every later search for a disk."""
    for number in sorted(_added, reverse=True):
        if number >= FIRST_SURPLUS:
            # The kernel refuses to remove one that is in use.
            with suppress(OSError), open("/dev/loop-control", "rb") as control:
                fcntl.ioctl(control, LOOP_CTL_REMOVE, number)


def loops_under(directory: Path) -> list[Path]:
    """The loop devices backed by files under `directory`, in whichever mount namespace they were made."""
    files = [path for path in directory.rglob("*") if path.is_file() and not path.is_symlink()]
    names = {path.name for path in files}
    inodes = {(status.st_dev, status.st_ino) for status in map(os.stat, files)}
    found = []
    for backing in Path("/sys/block").glob("loop*/loop/backing_file"):
        device = Path("/dev", backing.parts[3])
        # Other people's devices come and go meanwhile. The name is compared first so as not to open them.
        with suppress(OSError):
            if Path(backing.read_text().rstrip("\n")).name in names:
                with device.open("rb") as opened:
                    status = fcntl.ioctl(opened, LOOP_GET_STATUS64, bytes(LOOP_INFO_BYTES))
                if struct.unpack_from("=QQ", status) in inodes:
                    found.append(device)
    return found


def detach_loops_under(directory: Path) -> None:
    for device in loops_under(directory):
        with suppress(OSError), device.open("rb") as opened:
            fcntl.ioctl(opened, LOOP_CLR_FD)

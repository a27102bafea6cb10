"""Two long-lived guests that pass one encrypted volume between them, for the campaign of kills and cuts.

A boot takes as long as several trials. So a guest that gives up the volume forgets all about it instead, and
the volume always goes to the other one.
"""

import base64
import hashlib
import json
import os
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from support import KIB, MIB, images
from support.aws import Cloud, Volume
from support.campaign import new_world
from support.clouds import image
from support.images import FULL_CHECKS, MARKER_MAGIC, MARKER_OFFSET
from support.kills import Trace
from support.recorder import Event, Recording, recording
from support.usual import DATA, TAGS, UP
from support.vm import Ec2Machine, Guest, Output, guests, tiny_guest

VOLUME_ID = "vol-0123456789abcdef0"
KEY, WRONG_KEY = "/etc/right.key", "/etc/wrong.key"
DATA_OFFSET = 16 * MIB
REFUSED = 6

_DISK = "/dev/sda"
_HEADER_SIZE = 16 * KIB
# A flush is no point of its own: a kill before it leaves what a kill before the next write does.
_POINTS = (
    r"^\S+ (p?writev?|fallocate|ioctl) /dev/(sd|dm-|mapper/)"
    r"|^\S+ (device-mapper|mknod|mount|fsetxattr)"
    r"|^(volinit|cryptsetup|mkfs\S+) exit"
)

# Emulated, each derivation of a key takes 3 s. A cheaper one changes a number in the header, and no write.
_HASTY_CRYPTSETUP = """\
#!/bin/sh
case " $* " in *" luksFormat "*) set -- "$@" --pbkdf-memory 32 ;; esac
exec /usr/sbin/cryptsetup "$@"
"""
# The tripwire's Python and the full checks come from Debian's root disk.
_SET_UP = """
    modprobe -a virtio_scsi sd_mod aesni-intel xts dm-crypt
    mkdir -p /debian /usr/lib /judged
    mount -o ro /dev/vda1 /debian
    ln -s /debian/usr/lib/x86_64-linux-gnu /usr/lib/
    cd /debian/usr
    ln -s $PWD/bin/python3 $PWD/bin/btrfs $PWD/sbin/xfs_repair $PWD/sbin/dmsetup /usr/bin/
"""
# A mapping that has no table yet is not in /sys/block.
_FORGET = """
    awk '$1 ~ "^/dev/(sd|dm-|mapper/)" { print $2 }' /proc/mounts | sort -r | xargs -r -n 1 umount
    dmsetup remove_all
    test "$(dmsetup ls)" = "No devices found"
    find /dev/mapper -type b -exec rm {} +
    rm -rf /run/volinit /run/cryptsetup /var/lib/volinit /mnt
"""


@dataclass(frozen=True)
class Job:
    """A command that is to be cut short, and the volume that it finds."""

    fs: str
    before: Path
    noise: bool = False
    erases: bool = False
    hasty: bool = True

    @property
    def _making(self) -> tuple[str, ...]:
        # So small an ext4 would get smaller blocks than any real volume's.
        return ("--fs", self.fs, *(["--mkfs-arg=-b4096"] if self.fs == "ext4" else []))

    def up(self, key: str | None = KEY) -> str:
        luks = ["--luks-key-file", key] if key else []
        return shlex.join(["volinit", *UP, *self._making, "--timeout", "60s", *luks])

    @property
    def command(self) -> str:
        if self.erases:
            return shlex.join(
                ["volinit", "format", "--id", VOLUME_ID, "--erase", *self._making, "--luks-key-file", KEY]
            )
        return self.up()


def header_copies(volume: Path) -> list[dict[str, Any]]:
    """Those of LUKS2's two that have the right checksum. cryptsetup would mend the other as it read them."""
    copies = []
    for offset, magic in ((0, b"LUKS\xba\xbe"), (_HEADER_SIZE, b"SKUL\xba\xbe")):
        copy = images.read(volume, offset, _HEADER_SIZE)
        checksum = hashlib.sha256(copy[:448] + bytes(64) + copy[512:]).digest()
        if copy.startswith(magic) and copy[448:480] == checksum:
            metadata = json.loads(copy[4 * KIB :].rstrip(b"\0"))
            copies.append({"sequence": copy[16:24], "uuid": copy[168:208], **metadata})
    return copies


class _Node(Ec2Machine):
    def __init__(self, directory: Path, guest: Guest, aws: Cloud) -> None:
        debian = f"file={guests.images() / 'root.img'},format=raw,if=virtio,readonly=on,file.locking=off"
        # With AES instructions, dm-crypt is twice as fast.
        cpu = "qemu64,+rdrand,+aes,+ssse3,+sse4.1,+sse4.2,+pclmulqdq"
        arguments = ["-cpu", cpu, "-device", "virtio-scsi-pci", "-drive", debian]
        super().__init__(directory, guest, aws, bus="virtio-scsi", qemu_arguments=arguments)

    def unplug(self, serial: str) -> None:
        """Closes the image too, or QEMU would run out of files."""
        name = self._disks[serial].name
        super().unplug(serial)

        def closed() -> bool:
            with suppress(RuntimeError):  # The device lets go of it a moment later.
                self._qmp.call("blockdev-del", {"node-name": name})
                return True
            return False

        if self._powered:
            self.wait_until(closed, f"{name} to be closed", pause=0.01)

    def script(self, lines: str) -> str:
        return self.check(f"set -e\n{lines}")

    def start(self) -> None:
        if not self._powered:
            self.power_on()
            self.script(_SET_UP)


class Rig:
    def __init__(self, directory: Path, aws: Cloud, volume: Volume, disk: Recording) -> None:
        files: dict[str, str | Path] = {
            KEY: "the right key",
            WRONG_KEY: "the wrong key",
            "/hasty/cryptsetup": _HASTY_CRYPTSETUP,
            "/tripwire.py": Path(__file__).with_name("tripwire.py"),
        }
        # At fixed addresses, QEMU translates each program once, and not at each start.
        guest = tiny_guest(directory, files, ["norandmaps"])
        self._aws, self._volume, self._recording = aws, volume, disk
        self.nodes = [_Node(directory / name, guest, aws) for name in ("one", "other")]
        self.image = volume.image

    @property
    def node(self) -> _Node:
        return self.nodes[0]

    # The volume's way from node to node

    def load(self, job: Job, content: Path | None = None) -> None:
        """Puts the volume back to how the job finds it, or to `content`."""
        self.release()
        self._job = job
        image.copy(content or job.before, self.image)
        self._volume.encrypted, self._volume.bytes_per_gib = job.noise, self.image.stat().st_size

    def save(self, target: Path) -> Path:
        self.release()
        image.copy(self.image, target)
        return target

    def attach(self) -> None:
        if not self._volume.attachments:
            self.node.start()
            self._aws.attach(self._volume, self.node.instance)
            self.node.check(f"until head -c 0 {_DISK}; do usleep 10000; done")

    def release(self) -> None:
        """The disk is unplugged, so its page cache goes too. The other node is next."""
        if self._volume.attachments:
            self.node.script(_FORGET)
            self._aws.detach(self._volume)
            self.node.check(f"while [ -e {_DISK} ]; do usleep 10000; done")
            self.nodes.reverse()

    def run(self, command: str) -> Output:
        self.attach()
        return self.node.run(f"{'PATH=/hasty:$PATH' if self._job.hasty else ''}\n{command}")

    def check(self, command: str) -> str:
        output = self.run(command)
        assert output.code == 0, f"{command!r} exited with {output.code}:\n{output.stdout}{output.stderr}"
        return output.stdout.strip()

    def is_mounted(self) -> bool:
        return self.run(f"grep -q ' {DATA} ' /proc/mounts").code == 0

    def write(self, files: Mapping[str, str]) -> None:
        for name, text in files.items():
            self.check(f"printf {text} >{DATA}/{name} && /debian/usr/bin/sync {DATA}/{name} {DATA}")

    # Faults

    def _tripwire(self, *arguments: object) -> str:
        return f"python3 -IS /tripwire.py {' '.join(map(str, arguments))} '{_POINTS}' {self._job.command}"

    def trace(self, kill_at: int = 0) -> Trace:
        output = self.run(self._tripwire(kill_at))
        assert output.code == 0, output
        outcome = Trace(**json.loads(output.stdout.splitlines()[-1]))
        assert outcome.killed if kill_at else outcome.code == 0, output
        assert outcome.orphans == [], "a child went on after volinit's death"
        return outcome

    def cut_power(self, point: int, effect: str) -> None:
        """Ends QEMU while the job waits at that point, so that all in the guest's memory is lost."""
        self.check(f"{self._tripwire('--hold', point)} >/dev/console 2>&1 &")
        self.node.wait_for_console("held before")
        self.node.wait_until(lambda: "." in self.node.console.partition("held before")[2], "the whole line")
        assert f"held before {effect}." in self.node.console
        self.node.cut_power()
        self._aws.detach(self._volume)
        self.nodes.reverse()

    def record(self, files: Mapping[str, str]) -> tuple[list[str], list[Event], int]:
        """Runs the job and syncs the files. Returns its points, its events, and how many made those safe."""
        os.truncate(self._recording.log, 0)
        self._volume.file = self._recording.file
        try:
            effects = self.trace().effects
            self.write(files)
            synced = len(self._recording.changes())
        finally:
            self.release()
            self._volume.file = self.image
        return effects, self._recording.changes(), synced

    # Verdicts

    def run_watched(self, command: str) -> Output:
        """If the command refuses, it must not have written at all."""
        self.attach()
        os.utime(self.image, ns=(0, 0))
        output = self.run(f"{command}; code=$?; sync; exit $code")
        assert output.code in (0, REFUSED), output
        assert output.code == 0 or self.image.stat().st_mtime_ns == 0, f"a refusal wrote: {output.stderr}"
        return output

    def try_wrong_key(self) -> bool:
        """Returns whether the volume has a key slot to try it on."""
        self.release()
        if not any(copy["keyslots"] for copy in header_copies(self.image)):
            return False
        output = self.run_watched(self._job.up(WRONG_KEY))
        assert output.code == REFUSED, f"a wrong key was taken: {output.stderr}"
        return True

    def expect_service(self, files: Mapping[str, str]) -> None:
        """The mounted volume takes a write. Then cryptsetup alone opens it, and finds it whole."""
        files = {**files, "later": "written-after-the-recovery"}
        self.check(f"grep -E '^/dev/(dm-|mapper/)[^ ]+ {DATA} {self._job.fs} rw' /proc/mounts")
        self.check(f"printf {files['later']} >{DATA}/later")
        self.node.script(_FORGET)

        copies = header_copies(self.image)
        assert len(copies) == 2, "a copy of the header is damaged"
        assert copies[0] == copies[1], "the header's copies differ"
        assert len(copies[0]["keyslots"]) == 1
        assert not images.has_marker(self.image), "the outer marker is left"

        inside = "/dev/mapper/judged"
        shown = self.node.script(f"""
            cryptsetup open --key-file {KEY} {_DISK} judged
            {FULL_CHECKS[self._job.fs]} {inside} >&2
            dd if={inside} bs=512 skip={MARKER_OFFSET // 512} count=1 | head -c {len(MARKER_MAGIC)} | base64
            mount -t {self._job.fs} -o ro {inside} /judged
            cd /judged
            grep '' {" ".join(files)} /dev/null
        """)
        marker, *lines = shown.splitlines()
        assert base64.b64decode(marker) != MARKER_MAGIC, "the inner marker is left"
        assert lines == [f"{name}:{text}" for name, text in files.items()]


@contextmanager
def new_rig(directory: Path) -> Iterator[Rig]:
    with new_world(directory) as world:
        volume = world.aws.add_volume(TAGS, id=VOLUME_ID)
        # QEMU sees only the mounts that were there when it started.
        with recording(volume.image) as disk:
            rig = Rig(world.directory, world.aws, volume, disk)
            try:
                yield rig
            finally:
                for node in rig.nodes:
                    node.cut_power()

"""Encrypted volumes in a tiny guest. The host has no need of a device mapper: it only handles headers."""

import json
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from support.aws import ALWAYS, Cloud, Volume
from support.aws.wire import Call

from .agent import Output
from .ec2 import Ec2Machine
from .guests import run_on_host
from .machine import Machine

DATA = "/mnt/db"
KEY_FILE, OTHER_KEY_FILE = "/etc/keys/right", "/etc/keys/other"
KEY_TEXT = "sesame-7f3a9c51e2"
# A key is all of a file's bytes, so these differ only in a last newline, behind a zero byte.
KEY = KEY_TEXT.encode() + b"\n\0\xff\n"
OTHER_KEY = KEY.removesuffix(b"\n")
# The usual key derivation takes seconds under emulation.
CHEAP = ("--pbkdf", "pbkdf2", "--pbkdf-force-iterations", "1000")


def table(name: str = "db", **settings: object) -> str:
    """A volume's table of the config. A setting of None is left out."""
    usual = {"tag": f"app={name}", "mount": f"/mnt/{name}", "luks_key_file": KEY_FILE}
    given = {key.replace("_", "-"): value for key, value in (usual | settings).items() if value is not None}
    return f"[volume.{name}]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in given.items())


def put(vm: Machine, path: str, content: bytes) -> None:
    """Writes any bytes, with the oldest guest's busybox too."""
    escaped = "".join(chr(byte) if bytes([byte]).isalpha() else f"\\{byte:03o}" for byte in content)
    vm.check(f"mkdir -p {Path(path).parent} && umask 077 && printf '{escaped}' >{path}")


def give_keys(vm: Machine) -> None:
    put(vm, KEY_FILE, KEY)
    put(vm, OTHER_KEY_FILE, OTHER_KEY)


def configure(vm: Machine, config: str) -> None:
    put(vm, "/etc/volinit.toml", config.encode())


def reboot(vm: Machine) -> None:
    """Cuts the power. A tiny guest has no root disk, so the config and the state are carried over."""
    paths = vm.check("sync; find /etc/volinit.toml /var/lib/volinit -type f").splitlines()
    files = {path: vm.run(f"cat {path}").stdout for path in paths}
    vm.cut_power()
    vm.power_on()
    give_keys(vm)
    for path, text in files.items():
        put(vm, path, text.encode())


def expect(vm: Machine, arguments: str, code: int, *facts: str) -> Output:
    output = vm.run(f"volinit {arguments}")
    assert output.code == code and all(fact in output.stdout + output.stderr for fact in facts), output
    return output


def mappings(vm: Machine) -> list[str]:
    """The names that the kernel has. No other may linger in /dev/mapper."""
    names, _, nodes = vm.run("cat /sys/block/dm-*/dm/name; echo /; ls /dev/mapper").stdout.partition("/")
    assert set(nodes.split()) - {"control"} == set(names.split()), (names, nodes)
    return sorted(names.split())


def mappings_of(*volumes: Volume) -> list[str]:
    return sorted(f"volinit-{volume.id}" for volume in volumes)


def is_mounted(vm: Machine, directory: str = DATA) -> bool:
    return vm.run(f"grep ' {directory} ' /proc/mounts").code == 0


def disk_of(vm: Machine, volume: Volume) -> str:
    """Waits for the volume's NVMe or virtio disk, and returns its path."""
    search = f"cd /sys/block; grep -l {volume.id[4:]} */serial */device/serial"
    vm.wait_until(lambda: vm.run(search).stdout, f"the disk of {volume.id}")
    return "/dev/" + vm.run(search).stdout.split("/")[0]


def cryptsetup(action: str, image: Path, *options: str, key: bytes = KEY) -> None:
    """Runs on the host."""
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(key)
        run_on_host("cryptsetup", "-q", "--disable-locks", "--key-file", file.name, action, image, *options)


def cheapen(volume: Volume) -> None:
    """Makes a volume that volinit encrypted quick to open."""
    cryptsetup("luksConvertKey", volume.image, *CHEAP)


@contextmanager
def opened_by_hand(vm: Machine, device: str, options: str = "") -> Iterator[str]:
    vm.check(f"cryptsetup open {options} --key-file {KEY_FILE} {device} by-hand")
    yield "/dev/mapper/by-hand"
    vm.check("cryptsetup close by-hand")


def fill(vm: Machine, device: str, row: str, fs: str = "ext4") -> None:
    """Gives a LUKS device a file system, whose file `row` has that text."""
    with opened_by_hand(vm, device) as inner:
        vm.check(
            f"modprobe {fs}; mkfs.{fs} -q {inner} && mkdir -p /hand && mount -t {fs} {inner} /hand && "
            f"echo {row} >/hand/row && umount /hand"
        )


def read_by_hand(vm: Machine, device: str) -> str:
    with opened_by_hand(vm, device) as inner:
        return vm.check(f"mkdir -p /hand && mount {inner} /hand && cat /hand/row && umount /hand")


def add_encrypted(
    aws: Cloud,
    vm: Ec2Machine,
    tags: Mapping[str, str] | None = None,
    row: str = "precious",
    fs: str = "ext4",
    options: tuple[str, ...] = (),
) -> Volume:
    """An attached, closed volume that a person encrypted, with luksFormat's `options`, and filled."""
    volume = aws.add_volume({"app": "db"} if tags is None else tags)
    cryptsetup("luksFormat", volume.image, *CHEAP, *options)
    aws.attach(volume, vm.instance)
    fill(vm, disk_of(vm, volume), row, fs)
    return volume


@contextmanager
def paused_at(aws: Cloud, vm: Machine, action: str, arguments: str, code: int = 0) -> Iterator[None]:
    """The block runs while volinit waits for `action`, not for its dry run. It must exit with `code`."""
    reached, released = threading.Event(), threading.Event()

    def pause(call: Call) -> None:
        if not call.is_trial:
            reached.set()
            released.wait()

    def has_ended() -> bool:
        return vm.run("test -s /run/code").code == 0

    rule = aws.on(action, times=ALWAYS).before(pause)
    try:
        vm.check(f"rm -f /run/code; (volinit {arguments}; echo $? >/run/code) >/run/log 2>&1 &")
        vm.wait_until(lambda: reached.is_set() or has_ended(), action)
        assert reached.is_set(), vm.check("cat /run/log")
        yield
    finally:
        rule.remove()
        released.set()
    vm.wait_until(has_ended, f"the end of {arguments}")
    assert vm.check("cat /run/code") == str(code), vm.check("cat /run/log")

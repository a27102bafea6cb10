"""A machine to run volinit on: a mount namespace with its own files and environment."""

import json
import os
import signal
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from support import BINARY, PATIENCE, wait_until
from support.isolation import BIND, RECURSIVE, in_mounts_of, mount
from support.loop import Loop, detach_loops_under, loops_under
from support.process import Process, Result

Argument = str | int | Path
# Changes to an environment; None removes a variable.
Env = Mapping[str, str | None]

# Nothing listens here. It stands in for every default address, so no test can aim at a real cloud.
NOWHERE = "http://127.0.0.1:9"
BASE_ENV = {
    "PATH": "/run/bin:/usr/sbin:/usr/bin:/sbin:/bin",
    "HOME": "/root",
    "AWS_EC2_METADATA_SERVICE_ENDPOINT": NOWHERE,
    "AWS_ENDPOINT_URL": NOWHERE,
    "VOLINIT_OPENSTACK_METADATA_URL": NOWHERE,
    "HCLOUD_ENDPOINT": f"{NOWHERE}/v1",
    "VOLINIT_METADATA_URL": NOWHERE,
    "GCE_METADATA_HOST": NOWHERE.removeprefix("http://"),
    "CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE": f"{NOWHERE}/compute/v1/",
    # The test clouds lag only where a scenario says so, and that one sets the lag too.
    "VOLINIT_LIST_LAG": "0s",
}

# The namespace lives until `cat` loses its input.
HOLDER = ("unshare", "--mount", "cat")
DIRECTORIES = "run class/block class/nvme class/dmi/id etc etc.work dev/disk/by-id mnt srv root var/lib"


@dataclass(frozen=True)
class Mount:
    device: str
    fs: str
    options: list[str]
    root: str


class Node:
    """Has its own /etc, /var/lib, /mnt, /srv, /root, /run, /dev/disk and DMI. The rest is the host's.

    All but /run survive `reboot`. They are kept in `directory`.
    """

    def __init__(self, directory: Path, env: Env | None = None, dmi: Mapping[str, str] | None = None) -> None:
        self.directory = directory
        self.env: dict[str, str | None] = {**BASE_ENV, **(env or {})}
        self._processes: list[Process] = []
        Path("/dev/disk").mkdir(exist_ok=True)
        for name in DIRECTORIES.split():
            (directory / name).mkdir(parents=True)
        for name, value in (dmi or {}).items():
            (directory / "class/dmi/id" / name).write_text(value + "\n")
        self._boot()
        if os.path.exists("/etc/volinit.toml") or os.path.exists("/etc/volinit.d"):
            self.sh("rm -rf /etc/volinit.toml /etc/volinit.d")  # hides the host's; the overlay keeps them

    # Commands

    def run(self, *args: Argument, env: Env | None = None, timeout: float = PATIENCE) -> Result:
        """Runs volinit to its end."""
        return self.start(*args, env=env).wait(timeout)

    def start(self, *args: Argument, env: Env | None = None) -> Process:
        """Starts volinit in the background."""
        return self.spawn("volinit", *args, env=env)

    def spawn(self, *command: Argument, env: Env | None = None) -> Process:
        """Starts any program in the background."""
        merged = {key: value for key, value in {**self.env, **(env or {})}.items() if value is not None}
        enter = ["/usr/bin/nsenter", f"--mount=/proc/{self._holder.pid}/ns/mnt", "--"]
        program = "/run/bin/volinit" if command[0] == "volinit" else str(command[0])
        self._processes.append(Process(enter, [program, *map(str, command[1:])], merged))
        return self._processes[-1]

    def sh(self, script: str, *args: Argument) -> str:
        """Runs a shell script, which must succeed, and returns its output without the last newline."""
        __tracebackhide__ = True
        return self.spawn("/bin/sh", "-ec", script, "sh", *args).wait().ok().stdout.removesuffix("\n")

    # Files

    def path(self, path: str | Path) -> Path:
        """The node's file as the tests can reach it. Absolute symlinks do not resolve through this."""
        return Path(f"/proc/{self._holder.pid}/root", str(path).lstrip("/"))

    def read(self, path: str | Path) -> str:
        return self.path(path).read_text()

    def write(self, path: str | Path, content: str | bytes, mode: int = 0o644) -> None:
        file = self.path(path)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        file.chmod(mode)

    def mounted(self, path: str | Path) -> Mount | None:
        """The topmost mount at exactly this directory."""
        command = ["findmnt", "--task", str(self._holder.pid), "--json", "--list", "--nofsroot"]
        table = subprocess.check_output([*command, "--output", "TARGET,SOURCE,FSTYPE,OPTIONS,FSROOT"])
        for row in reversed(json.loads(table)["filesystems"]):
            if row["target"] == str(path):
                return Mount(row["source"], row["fstype"], row["options"].split(","), row["fsroot"])
        return None

    # Devices

    def link(self, name: str, loop: Loop) -> None:
        """Shows a device as /dev/disk/by-id/NAME, on this node alone."""
        self.unlink(name)
        (self.directory / "dev/disk/by-id" / name).symlink_to(f"../../{loop.path.name}")
        loop.announce()

    def unlink(self, name: str) -> None:
        (self.directory / "dev/disk/by-id" / name).unlink(missing_ok=True)

    def own_loops(self) -> list[Path]:
        """Loop devices backed by the node's own files, as the local provider makes them."""
        return loops_under(self.directory)

    # Power

    def reboot(self) -> None:
        """Ends every process and drops every mount and /run. Attached cloud volumes stay."""
        self.shut_down()
        self._boot()

    def shut_down(self) -> None:
        if self._holder.poll() is not None:
            return
        for process in self._processes:
            process.kill_group()
        self._processes.clear()
        wait_until(lambda: not self._kill_strays(), "the node's processes to end")
        self._holder.communicate()
        detach_loops_under(self.directory / "var/lib")

    def _boot(self) -> None:
        self._holder = subprocess.Popen(HOLDER, bufsize=0, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self._holder.stdin and self._holder.stdout
        self._holder.stdin.write(b"\n")
        assert self._holder.stdout.read(1), "the node's namespace was not made"
        in_mounts_of(self._holder.pid, self._mount_own_files)

    def _mount_own_files(self) -> None:
        """By system calls, since a dozen runs of mount(8) would cost more than most tests."""
        os.chdir(self.directory)
        mount("run", "run", fs="tmpfs")
        Path("run/bin").mkdir()
        Path("run/bin/volinit").touch()
        mount(BINARY, "run/bin/volinit", BIND)
        for kind in ("block", "nvme"):
            if Path("/sys/class", kind).is_dir():
                mount(f"/sys/class/{kind}", f"class/{kind}", BIND)
        mount("class", "/sys/class", BIND | RECURSIVE)
        layers = f"lowerdir=/etc,upperdir={self.directory}/etc,workdir={self.directory}/etc.work"
        mount("etc", "/etc", fs="overlay", options=layers)
        for place in ("/dev/disk", "/mnt", "/srv", "/root", "/var/lib"):
            mount(f".{place}", place, BIND)
        mount("run", "/run", BIND | RECURSIVE)

    def _kill_strays(self) -> bool:
        """Kills what the node's commands left behind, and says whether there was anything."""
        namespace = os.readlink(f"/proc/{self._holder.pid}/ns/mnt")
        found = False
        for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
            with suppress(OSError):
                if pid != self._holder.pid and os.readlink(f"/proc/{pid}/ns/mnt") == namespace:
                    os.kill(pid, signal.SIGKILL)
                    found = True
        return found

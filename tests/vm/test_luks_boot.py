"""An encrypted volume at boot: from a unit with a credential, from both initramfs hooks, and as PID 1."""

import gzip
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

from support import REPO
from support.aws import Cloud, Volume
from support.initramfs import DRACUT, INITRAMFS_TOOLS, Tool
from support.server import Reply, Server
from support.vm import HOST_NAME, Ec2Machine, Root, RootDisk

pytestmark = pytest.mark.timeout(1800)
Boot = Callable[..., Ec2Machine]
KEY = "k3y-that-must-stay-where-it-was-put"
DATA = "/srv/data"
UNIT = "volinit-data.service"
DROP_IN = f"/etc/systemd/system/{UNIT}.d/key.conf"
STORED = "/etc/credstore/data.key"
PLAIN = "[Service]\nLoadCredential=data.key:/root/data.key\n"
ENCRYPTED = "[Service]\nLoadCredentialEncrypted=data.key:/etc/data.cred\n"
ENCRYPT = "systemd-creds encrypt --name data.key /root/data.key /etc/data.cred"
CONFIG = f"""
[volume.data]
tag = "app=db"
mount = "{DATA}"
luks-key-file = "data.key"
env-file = "/run/data.env"
before = "app.service"
"""
APP = """\
[Service]
EnvironmentFile=-/run/data.env
ExecStart=/bin/sleep infinity
[Install]
WantedBy=multi-user.target
"""
both_tools = pytest.mark.parametrize("tool", [INITRAMFS_TOOLS, DRACUT], ids=["initramfs-tools", "dracut"])


@pytest.fixture
def disk(installed: RootDisk, new_disk: Callable[..., RootDisk]) -> RootDisk:
    return new_disk(installed)


@pytest.fixture
def key_service() -> Iterator[Server]:
    """It is not ready for the first request."""
    replies = [Reply(503, b"")]
    server = Server(lambda _: replies.pop() if replies else Reply(200, KEY.encode()))
    yield server
    server.stop()


def install(root: Root, config: str = CONFIG) -> None:
    root.write("/etc/volinit.toml", config)
    root.write("/etc/systemd/system/app.service", APP)
    root.run("systemctl --quiet enable app && volinit install")


def build_image(root: Root, tool: Tool, directory: Path) -> Path:
    root.run(f"{tool.enable}; {tool.build}")
    image = Path(shutil.move(root.path / "boot/image", directory / "image"))
    content = gzip.decompress(image.read_bytes()) if tool is INITRAMFS_TOOLS else image.read_bytes()
    assert (b"luks-key-file = " in content, KEY.encode() in content) == (True, False)
    return image


def await_app(vm: Ec2Machine) -> None:
    vm.wait_until(lambda: vm.state("app") == "active" or vm.state(UNIT) == "failed", "the service", pause=1)
    assert vm.state("app") == "active", vm.check("journalctl --boot --output cat")


def mappings(vm: Ec2Machine) -> set[str]:
    return set(vm.run("cat /sys/block/dm-*/dm/name").stdout.split())


def assert_mounted(vm: Ec2Machine, volume: Volume, path: str = DATA) -> None:
    """Once udev has gone over every device again, which is when systemd would unmount it."""
    vm.check("systemctl start systemd-udev-trigger && udevadm settle")
    number = vm.check(f"mountpoint --fs-devno {path}")
    assert vm.check(f"mountpoint --devno /dev/mapper/volinit-{volume.id}") == number
    assert vm.check(f"cat /sys/dev/block/{number}/dm/uuid").startswith("CRYPT-LUKS2-")


def assert_systemd_has_the_device(vm: Ec2Machine, volume: Volume) -> None:
    show = f"systemctl show --value --property SubState /dev/mapper/volinit-{volume.id}"
    assert vm.check(show) == "plugged"


def assert_key_is_kept(vm: Ec2Machine) -> None:
    seen = vm.check(
        "journalctl --all --output export | tr -cd '[:print:]\\n'; dmesg;"
        "cat /proc/$(systemctl show --value --property MainPID app)/environ;"
        "find /run/volinit /run/data.env /run/udev/data /var/lib/volinit /etc/systemd -type f -exec cat {} +"
    )
    assert all(sign in seen for sign in ("SYSLOG_IDENTIFIER=volinit", "\0VOLINIT_DEVICE=", "ExecStop="))
    for secret in (KEY, "CREDENTIALS_DIRECTORY"):
        assert [line for line in (seen + vm.console).splitlines() if secret in line] == []


def assert_last_shutdown_was_clean(vm: Ec2Machine) -> None:
    journal = vm.check("journalctl --boot -1 --output cat")
    steps = ["Stopped app.service", f"Stopping {UNIT}", "data: unmounted", "data: closed", f"Stopped {UNIT}"]
    assert [journal.rindex(step) for step in steps] == sorted(journal.rindex(step) for step in steps)
    assert "ordering cycle" not in journal and f"{UNIT}: Failed" not in journal


def reboot(vm: Ec2Machine) -> None:
    assert_key_is_kept(vm)
    vm.reboot()
    await_app(vm)
    assert_last_shutdown_was_clean(vm)


@pytest.mark.parametrize(
    "tool",
    [INITRAMFS_TOOLS, pytest.param(DRACUT, marks=pytest.mark.full)],
    ids=["initramfs-tools", "dracut"],
)
def test_the_initramfs_encrypts_a_volume_and_its_unit_takes_over(
    aws: Cloud, boot: Boot, disk: RootDisk, tool: Tool, tmp_path: Path
) -> None:
    volume = aws.add_volume({"app": "db"})
    with disk.mounted() as root:
        root.write(STORED, KEY)
        root.write("/root/data.key", KEY)
        root.write(DROP_IN, PLAIN)
        install(root)
        image = build_image(root, tool, tmp_path)
    vm = boot(disk.guest(image))

    await_app(vm)
    assert "already mounted" in vm.check(f"journalctl --unit {UNIT} --output cat")
    assert_mounted(vm, volume)
    assert_systemd_has_the_device(vm, volume)

    # From here on, only the credential has the key.
    vm.check(f"echo precious >{DATA}/db && rm {STORED} && systemctl stop {UNIT}")
    assert mappings(vm) == set()
    assert vm.check(f"systemctl start app && cat {DATA}/db") == "precious"
    assert_key_is_kept(vm)


@pytest.mark.full
def test_a_unit_has_the_key_as_a_credential(aws: Cloud, boot: Boot, disk: RootDisk) -> None:
    volume = aws.add_volume({"app": "db"})
    with disk.mounted() as root:
        root.write("/root/data.key", KEY)
        root.write(DROP_IN, PLAIN)
        install(root)
    vm = boot(disk.guest())

    await_app(vm)
    assert_mounted(vm, volume)
    assert_systemd_has_the_device(vm, volume)
    vm.check(f"echo precious >{DATA}/db && systemctl reload {UNIT} && systemctl start volinit-watch")
    assert f"{UNIT} matches the config" in vm.check("volinit check")

    vm.write(DROP_IN, ENCRYPTED)
    vm.check(f"{ENCRYPT} && rm /root/data.key && systemctl daemon-reload && systemctl restart {UNIT}")
    assert vm.check(f"cat {DATA}/db && sync") == "precious"

    aws.detach(volume)
    vm.wait_until(lambda: vm.state(UNIT) == "inactive", "the watch to stop the unit", pause=1)
    assert (vm.state("app"), mappings(vm)) == ("inactive", set())
    assert vm.check(f"systemctl start app && cat {DATA}/db") == "precious"

    aws.server.stop()
    reboot(vm)
    assert vm.check(f"cat {DATA}/db") == "precious"
    assert_key_is_kept(vm)


@pytest.mark.full
def test_the_credential_serves_a_return_from_the_warm_pool(aws: Cloud, boot: Boot, disk: RootDisk) -> None:
    volume = aws.add_volume({"app": "db"})
    with disk.mounted() as root:
        root.write("/root/data.key", KEY)
        root.write(DROP_IN, PLAIN)
        install(root, f'terminate-hook = "leave"\n{CONFIG}')
    vm = boot(disk.guest())
    aws.add_group("db", [vm.instance], hooks=["leave"])
    await_app(vm)
    vm.check(f"echo precious >{DATA}/db")

    for is_killed in (False, True):
        vm.wait_until(lambda: vm.run("test -e /run/volinit/out-of-service").code, "the last return", pause=1)
        if is_killed:
            aws.on("DetachVolume").hang(applied=True)
        aws.hold_in(vm.instance, "Warmed:Pending:Wait", "leave", "Warmed:Running")
        vm.wait_until(lambda: not volume.holders, "the detach")
        assert mappings(vm) == set()
        if is_killed:
            vm.check("systemctl kill --signal KILL volinit-group-leave")
        else:
            vm.wait_until(lambda: not vm.instance.pending_hook, "the hook")
        vm.instance.pending_hook = None
        vm.instance.group_state = vm.instance.lifecycle = "InService"
        await_app(vm)
        assert vm.check(f"cat {DATA}/db") == "precious"
    assert_key_is_kept(vm)


@pytest.mark.full
@both_tools
def test_an_initramfs_asks_a_key_service_and_reboots_without_the_cloud(
    aws: Cloud, boot: Boot, disk: RootDisk, tool: Tool, key_service: Server, tmp_path: Path
) -> None:
    volumes = {
        path: aws.add_volume({"app": tag})
        for path, tag in {DATA: "db", "/srv/asked": "asked", "/srv/line": "line"}.items()
    }
    fetch = f"#!/usr/bin/env bash\nexec curl --silent --fail http://{HOST_NAME}:{key_service.port}/\n"
    asked = '[volume.asked]\ntag = "app=asked"\nmount = "/srv/asked"\nluks-key-command = "/opt/my/fetch"\n'
    with disk.mounted() as root:
        root.write(STORED, KEY)
        root.write("/opt/my/fetch", fetch)
        root.run(
            "echo VOLINIT_FILES=/usr/bin/curl >>/etc/initramfs-tools/conf.d/volinit;"
            """echo 'install_items+=" /usr/bin/curl "' >/etc/dracut.conf.d/curl.conf"""
        )
        install(root, CONFIG + asked)
        image = build_image(root, tool, tmp_path)
    words = f"volinit.tag=app=line volinit.mount=/srv/line volinit.luks-key-file={STORED}"
    vm = boot(disk.guest(image, [words]))

    await_app(vm)
    for path, volume in volumes.items():
        assert_mounted(vm, volume, path)
        vm.check(f"echo precious >{path}/db")
    aws.server.stop()
    reboot(vm)
    for path, volume in volumes.items():
        assert_mounted(vm, volume, path)
        assert_systemd_has_the_device(vm, volume)
        assert vm.check(f"cat {path}/db") == "precious"
    assert (
        vm.check("journalctl --boot --unit volinit-data --unit volinit-asked").count("already mounted") == 2
    )
    assert_key_is_kept(vm)


@pytest.mark.full
def test_a_mapping_that_pid_1_opened_without_udev_outlasts_its_start(
    aws: Cloud, boot: Boot, disk: RootDisk
) -> None:
    volume, other = aws.add_volume({"app": "db"}), aws.add_volume({"cluster": "prod", "member": "a"})
    with disk.mounted() as root:
        root.write(STORED, KEY)
        install(root)
    words = (REPO / "examples/pid1/cmdline").read_text().strip().replace(DATA, "/srv/line")
    vm = boot(disk.guest(cmdline=[words, f'volinit.luks-key-command="cat {STORED}"']))

    await_app(vm)
    vm.check(f"echo precious >{DATA}/db && udevadm trigger --action change --settle --subsystem-match block")
    assert_mounted(vm, volume)
    assert_mounted(vm, other, "/srv/line")
    assert "already mounted" in vm.check(f"journalctl --boot --unit {UNIT} --output cat")

    # udev did not make the mapping's node, and the next mapping must not trip over it.
    # The unit has no drop-in, so it finds the key in /etc/credstore.
    assert vm.check(f"systemctl restart {UNIT} && cat {DATA}/db") == "precious"
    assert_mounted(vm, volume)
    assert_key_is_kept(vm)


@pytest.mark.full
@both_tools
def test_only_an_image_that_asks_for_luks_needs_its_tools(disk: RootDisk, tool: Tool) -> None:
    ask = "echo VOLINIT_FS=luks >>/etc/initramfs-tools/conf.d/volinit;"
    ask += "echo volinit_fs=luks >>/etc/dracut.conf"
    build = tool.build if tool is INITRAMFS_TOOLS else f"{tool.build} --no-kernel"
    with disk.mounted() as root:
        root.run(f"rm /usr/sbin/cryptsetup; {tool.enable}; {build}")
        failed = root.try_run(f"{ask}; {build}")
    assert (failed.returncode != 0, "cryptsetup is not installed" in failed.stderr) == (True, True), failed

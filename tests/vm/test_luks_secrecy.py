"""Neither the data nor the key of a LUKS volume shows anywhere."""

import json
from collections.abc import Callable

import pytest

from support.aws import Cloud, Volume
from support.clouds import image
from support.vm import Ec2Machine, luks
from support.vm.luks import DATA, KEY_FILE, KEY_TEXT

SECRET = "the-customers-row"
# Notes the arguments and the environment of a program, and becomes it.
SPY = b'#!/bin/sh\n{ echo "ran $0 $*"; env; } >>/run/spied\nexec "/real/${0##*/}" "$@"\n'
SOURCES = [
    pytest.param({"luks_key_file": None, "luks_key_command": f"cat {KEY_FILE}"}, id="command"),
    pytest.param({}, id="file", marks=pytest.mark.full),
]


def is_on(volume: Volume, text: str) -> bool:
    return text.encode() in b"".join(page for _, page in image.pages(volume.image))


@pytest.mark.parametrize("source", SOURCES)
def test_nothing_leaks(aws: Cloud, boot_with_keys: Callable[..., Ec2Machine], source: dict[str, str]) -> None:
    volume, plain = aws.add_volume({"app": "db"}), aws.add_volume({"app": "plain"})
    tables = luks.table(env_file="/run/db.env", **source) + luks.table("plain", luks_key_file=None)
    vm = boot_with_keys(f'metrics-file = "/run/volinit.prom"\n{tables}')
    for program in ("cryptsetup", "mkfs.ext4"):
        vm.check(f"mkdir -p /real && mv /usr/sbin/{program} /real")
        luks.put(vm, f"/usr/sbin/{program}", SPY)
        vm.check(f"chmod +x /usr/sbin/{program}")

    def run(arguments: str) -> str:
        output = luks.expect(vm, f"-vvv {arguments}", 0)
        assert KEY_TEXT not in output.stdout + output.stderr
        return output.stdout

    service = run("up -- sh -c 'env; cat /proc/$$/cmdline -; ls -l /proc/$$/fd'")
    assert f"VOLINIT_VOLUME_ID={volume.id}" in service
    assert not any(
        kind in service for kind in ("pipe:", "memfd:", "/etc/keys/right\n", "/dev/mapper/control")
    )
    vm.check(f"for top in {DATA} /mnt/plain; do yes {SECRET} | head -n 9999 >$top/{SECRET}; done")
    run("down --keep-attached")
    assert is_on(plain, SECRET) and is_on(plain, "volinit")
    assert not any(is_on(volume, text) for text in (SECRET, KEY_TEXT, "lost+found", "volinit-format", DATA))

    luks.cheapen(volume)
    for arguments in ("check --json", "up --dry-run --json", "up --json", "status --json"):
        assert json.loads(run(arguments))
    spied = vm.check("cat /run/spied")
    assert all(fact in spied for fact in ("luksFormat", "open", "mkfs.ext4", "PATH="))
    files = "find / /dev /mnt/* -xdev -type f -size -1024 ! -path '/lib/*'"
    assert vm.check(f"{files} | xargs grep -l {KEY_TEXT} | sort").split() == [luks.OTHER_KEY_FILE, KEY_FILE]
    assert KEY_TEXT not in vm.check("dmesg") + vm.console + repr([call.params for call in aws.log])

"""What `initramfs needs` lists for LUKS."""

from pathlib import Path

import pytest

from support.node import Node

VOLUME = '[volume.v]\ntag = "v"\nmount = "/mnt/data"\n'
TO_OPEN = {"program cryptsetup", "program dmsetup", "module dm-crypt", "optional-module xts"}


def needs(node: Node, setting: str = "", *more: str) -> set[str]:
    node.write("/etc/volinit.toml", VOLUME + setting)
    return set(node.run("initramfs", "needs", *more).ok().stdout.splitlines())


def test_luks_is_carried_only_if_the_config_or_a_word_asks_for_it(machine: Node) -> None:
    machine.write("/etc/data.key", "secret")
    machine.write("/etc/udev/rules.d/95-dm-notify.rules", "")
    plain, encrypted = needs(machine), needs(machine, 'luks-key-file = "/etc/data.key"')

    assert encrypted - plain >= TO_OPEN | {"file /etc/udev/rules.d/95-dm-notify.rules"}
    assert "libgcc_s.so.1" in {Path(line).name for line in encrypted - plain}
    assert not any("data.key" in line for line in encrypted)
    assert needs(machine, "", "luks") == encrypted
    assert needs(machine, "", "xfs", "luks") - encrypted == {"module xfs", "program mkfs.xfs"}
    machine.run("initramfs", "needs", "lusk").expect(2, "lusk", "btrfs, luks")


@pytest.mark.parametrize(
    ("command", "script", "programs"),
    [
        ("cat /etc/data.key", "", {"cat"}),
        ("sh -c 'cat /etc/data.key'", "", set()),
        ("'/srv/my key' now", "#!/bin/sh\n", {"/srv/my key"}),
        ("'/srv/my key'", "#! /bin/bash -eu\n", {"/srv/my key", "/bin/bash"}),
        ("'my key'", "#!/usr/bin/env -S A=b bash -e\n", {"my key", "/usr/bin/env", "bash"}),
    ],
)
def test_a_key_command_is_carried_with_its_interpreter(
    machine: Node, command: str, script: str, programs: set[str]
) -> None:
    machine.write("/srv/my key", script, 0o755)
    machine.write("/etc/pki/tls/certs/ca-bundle.crt", "")
    machine.env["PATH"] = "/srv:/usr/bin"
    added = needs(machine, f'luks-key-command = "{command}"') - needs(machine, "", "luks")

    assert {line.removeprefix("program ") for line in added if line.startswith("program ")} == programs
    assert "file /etc/pki/tls/certs/ca-bundle.crt" in added
    assert not any("data.key" in line for line in added)

"""A bad key, a bad header or a plain file system changes no byte. None of this needs the device mapper."""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

from support import KIB, MIB, images
from support.aws import Cloud, Ec2Node, Volume
from support.images import Step, luks, put, scribble, zero
from support.usual import BRIEFLY, CONFIG, CREATE, DATA, UP, VOLUME

MakeVolume = Callable[..., Volume]
# The key of `images.luks`.
KEY = "key"
BY_FILE = ("--luks-key-file", "/run/key")
BY_COMMAND = ("--luks-key-command", "/run/bin/get-key")
SECRET = "correct-horse-battery"
JSON_OF_PRIMARY, JSON_OF_BACKUP = 4 * KIB, 20 * KIB


def script(node: Ec2Node, text: str) -> None:
    node.write("/run/bin/get-key", f"#!/bin/sh\n{text}\n", 0o755)


def expect_untouched(node: Ec2Node, volume: Volume, flags: tuple[str, ...], code: int, *facts: str) -> None:
    __tracebackhide__ = True
    before = volume.digest()
    result = node.run(*UP, "-v", *flags).expect(code, *facts)
    assert SECRET not in result.stdout + result.stderr
    assert volume.digest() == before
    assert not node.mounted(DATA)


def key_finding(node: Ec2Node, *flags: str, env: dict[str, str] | None = None) -> str:
    findings = node.run("check", "--json", *VOLUME, *flags, env=env).json
    [finding] = [each for each in findings if each["check"] == "key"]
    return f"{finding['status']}: {finding['message']}"


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    ("key", "fact"),
    [
        (SECRET, "Every byte counts"),
        (f"{KEY}\n", "ends with a line break"),
        (f"{KEY}\r\n", "Windows line break"),
        (f"\ufeff{KEY}", "byte order mark"),
    ],
)
def test_a_wrong_key(node: Ec2Node, make_volume: MakeVolume, version: int, key: str, fact: str) -> None:
    volume = make_volume(luks(version), encrypted=True)
    node.write("/run/key", key.encode())
    expect_untouched(node, volume, BY_FILE, 6, "does not open", fact)
    assert key_finding(node, *BY_FILE).startswith("failed")


def test_a_wrong_key_does_not_have_a_bad_copy_of_the_header_mended(
    node: Ec2Node, make_volume: MakeVolume
) -> None:
    volume = make_volume(luks(2), scribble(JSON_OF_PRIMARY, 512))
    node.write("/run/key", SECRET)
    expect_untouched(node, volume, BY_FILE, 6, "does not open")
    node.write("/run/key", KEY)
    before = volume.digest()
    assert key_finding(node, *BY_FILE) == "ok: the key file /run/key opens the volume"
    assert volume.digest() == before


@pytest.mark.parametrize(
    ("make", "fact"),
    [
        ("true", "is missing"),
        ("touch /run/key", "empty key"),
        ("echo >/run/key", "empty key"),
        ("mkfifo /run/key", "empty key"),
        ("mkdir /run/key", "Is a directory"),
        ("ln -s /dev/urandom /run/key", "8 MiB"),
    ],
)
def test_a_key_file_with_no_key(node: Ec2Node, make_volume: MakeVolume, make: str, fact: str) -> None:
    node.sh(make)
    expect_untouched(node, make_volume(), BY_FILE, 2, fact)


def test_no_volume_is_created_without_the_key_file_or_program(aws: Cloud, node: Ec2Node) -> None:
    node.run(*UP, *CREATE, *BY_FILE).expect(2, "is missing")
    node.run(*UP, *CREATE, "--luks-key-command", "absent").expect(2, "cannot run")
    assert not aws.volumes


@pytest.mark.parametrize(
    ("text", "code", "fact"),
    [
        (f"echo {SECRET}; echo {SECRET} >&2; exit 3", 4, "exit status: 3"),
        (f"printf {SECRET}; kill -9 $$", 4, "signal: 9"),
        ("true", 2, "empty key"),
        ("echo null", 2, "empty key"),
        ("yes", 2, "more than the limit"),
        (f"echo {SECRET} $$", 6, "something else each time"),
    ],
)
def test_a_key_command_with_no_key(
    node: Ec2Node, make_volume: MakeVolume, text: str, code: int, fact: str
) -> None:
    script(node, text)
    expect_untouched(node, make_volume(), (*BY_COMMAND, *BRIEFLY), code, fact)


def test_a_key_command_that_hangs_is_ended_with_its_children(node: Ec2Node, make_volume: MakeVolume) -> None:
    script(node, f"printf {SECRET}; flock /run/held sleep 1000")
    expect_untouched(node, make_volume(), (*BY_COMMAND, *BRIEFLY), 4, "did not finish")
    node.sh("test -e /run/held && flock --wait 20 /run/held true")


def test_a_late_key_service_is_waited_for(node: Ec2Node, make_volume: MakeVolume) -> None:
    volume = make_volume(luks(2))
    script(node, f"test -e /run/ready && printf {SECRET}")
    up = node.start(*UP, *BY_COMMAND)
    up.wait_for_log("waiting: the key command")
    node.sh("touch /run/ready")
    up.wait().expect(6, f"does not open {volume.id}")


@pytest.mark.parametrize(
    ("flags", "fact"),
    [
        (("--luks-key-command", f"echo '{SECRET}"), "close each quote"),
        (("--luks-key-command", f"echo {SECRET} | tr -d x"), "no shell"),
        (("--luks-key-command", f"/run/absent {SECRET}"), "cannot run"),
        (("--luks-key-command", f"TOKEN={SECRET} get-key"), "no shell"),
        (("--luks-key-command", "printf %s $DB_KEY"), "no shell expands it"),
        (("--luks-key-command", "echo $(cat /run/key)"), "no shell expands it"),
        (("--luks-key-command", f"cat {DATA}/key"), "on the volume that it opens"),
        ((*BY_FILE, "--luks-key-command", f"echo {SECRET}"), "only one of"),
        (("--luks-key-file", f"{DATA}/key"), "on the volume that it opens"),
    ],
)
def test_a_bad_setting(node: Ec2Node, make_volume: MakeVolume, flags: tuple[str, ...], fact: str) -> None:
    expect_untouched(node, make_volume(), flags, 2, fact)


def test_the_command_gets_the_volumes_variables_and_no_shell(node: Ec2Node, make_volume: MakeVolume) -> None:
    volume = make_volume(luks(2))
    script(node, f'echo "$VOLINIT_VOLUME_ID $VOLINIT_TAG_CLUSTER $VOLINIT_MOUNT $1" >/run/seen; printf {KEY}')
    assert key_finding(node, "--luks-key-command", "/run/bin/get-key '$HOME *'").endswith("opens the volume")
    assert node.read("/run/seen") == f"{volume.id} prod {DATA} $HOME *\n"


def test_a_bare_name_is_a_credential(node: Ec2Node, make_volume: MakeVolume) -> None:
    make_volume(luks(2))
    flags = ("--luks-key-file", "data-key")
    assert key_finding(node, *flags).startswith("unchecked")
    node.write("/etc/credstore/data-key", SECRET)
    assert key_finding(node, *flags).startswith("failed")
    node.write("/run/given/data-key", KEY)
    assert key_finding(node, *flags, env={"CREDENTIALS_DIRECTORY": "/run/given"}).startswith("ok")


def without_key_slots(image: Path) -> None:
    images.tool("cryptsetup", "-q", "--disable-locks", "luksErase", image)


def edited(change: Callable[[dict[str, Any]], object]) -> Step:
    """Changes the JSON of both copies, and gives them right checksums."""

    def edit(image: Path) -> None:
        for start in (0, 16 * KIB):
            copy = bytearray(images.read(image, start, 16 * KIB))
            header = json.loads(copy[4 * KIB :].rstrip(b"\0"))
            change(header)
            copy[4 * KIB :] = json.dumps(header).encode().ljust(12 * KIB, b"\0")
            copy[448:512] = bytes(64)
            copy[448:480] = hashlib.sha256(copy).digest()
            images.write(image, start, bytes(copy))

    return edit


NO_CIPHER = edited(lambda header: header["segments"]["0"].update(encryption="cipher_null-ecb"))
DAMAGE: dict[str, tuple[list[Step], str]] = {
    "both copies": ([luks(2), scribble(JSON_OF_PRIMARY, 512), scribble(JSON_OF_BACKUP, 512)], "damaged"),
    "no key slot": ([luks(2), without_key_slots], "no key slot"),
    "bad JSON": ([luks(2), edited(lambda header: header.pop("segments"))], "may be damaged"),
    "no cipher": ([luks(2), NO_CIPHER], "is not encrypted"),
    "no cipher in LUKS1": ([luks(1), put(8, b"cipher_null")], "is not encrypted"),
    "first sector": ([luks(2), zero(4 * KIB)], "luksHeaderRestore"),
    "whole header": ([luks(2), zero(32 * KIB)], "is not blank"),
    "key slot": ([luks(2), scribble(32 * KIB, 4 * KIB)], "restore the header"),
    "LUKS1": ([luks(1), put(104, bytes(8))], "may be damaged"),
    "half of a mirror": ([luks(1), images.raid_member], "mdadm"),
}


@pytest.mark.parametrize("name", DAMAGE)
def test_a_damaged_header(node: Ec2Node, make_volume: MakeVolume, name: str) -> None:
    steps, fact = DAMAGE[name]
    node.write("/run/key", KEY)
    expect_untouched(node, make_volume(*steps, encrypted=True), BY_FILE, 6, fact)


def test_an_unfinished_encryption_in_place(node: Ec2Node, make_volume: MakeVolume) -> None:
    how = "reencrypt --encrypt --init-only --reduce-device-size 32M"
    volume = make_volume()
    node.write("/run/key", KEY)
    cheaply = "--pbkdf pbkdf2 --pbkdf-force-iterations 1000"
    node.sh(f"cd /run && cryptsetup -q --key-file key {cheaply} {how} $1", volume.image)
    expect_untouched(node, volume, BY_FILE, 6, "is not encrypted")


def test_a_long_key_from_a_pipe_serves_two_volumes(node: Ec2Node, make_volume: MakeVolume) -> None:
    key, config = "k" * MIB, ""
    for name in "ab":
        make_volume(luks(2, key), tags={"part": name})
        config += (
            f'[volume.{name}]\ntag = ["part={name}"]\nmount = "/mnt/{name}"\nluks-key-file = "/dev/stdin"\n'
        )
    node.write("/etc/volinit.toml", config)
    node.write("/run/key", key)
    assert node.sh("cat /run/key | volinit check || true").count("opens the volume") == 2


def test_an_erase_gives_the_command_the_volumes_tags(node: Ec2Node, make_volume: MakeVolume) -> None:
    volume = make_volume()
    script(node, "echo $VOLINIT_TAG_CLUSTER >/run/seen; exit 1")
    node.run("format", "--id", volume.id, "--erase", *BY_COMMAND).expect(4)
    assert node.read("/run/seen") == "prod\n"


@pytest.mark.parametrize("fs", images.FILE_SYSTEMS)
def test_a_plain_file_system(node: Ec2Node, make_volume: MakeVolume, fs: str) -> None:
    node.write("/run/key", SECRET)
    expect_untouched(node, make_volume(fs=fs), BY_FILE, 6, "never encrypts in place")


def test_a_plain_file_system_that_is_mounted(node: Ec2Node, make_volume: MakeVolume) -> None:
    make_volume(fs="ext4")
    node.run(*UP).ok()
    node.write("/run/key", SECRET)
    node.run(*UP, *BY_FILE).expect(6, "never encrypts in place")
    node.run("status", *VOLUME, *BY_FILE).expect(1, "no open LUKS layer")


def test_luks_without_a_key_setting(node: Ec2Node, make_volume: MakeVolume) -> None:
    expect_untouched(node, make_volume(luks(2)), (), 6, "--luks-key-file")


def test_a_volume_too_small_for_the_marker(node: Ec2Node, make_volume: MakeVolume) -> None:
    node.write("/run/key", SECRET)
    expect_untouched(node, make_volume(bytes_per_gib=64 * MIB), BY_FILE, 6, "66 MiB")


@pytest.mark.parametrize("text", ["exit 1", "true", "echo $$"])
def test_an_erase_with_no_key_erases_nothing(node: Ec2Node, make_volume: MakeVolume, text: str) -> None:
    volume = make_volume(fs="ext4")
    script(node, text)
    before = volume.digest()
    result = node.run("format", "--id", volume.id, "--erase", *BY_COMMAND)
    assert result.code != 0 and "the key command" in result.stderr
    assert volume.digest() == before


def test_a_key_file_on_another_volume_is_waited_for(
    aws: Cloud, node: Ec2Node, make_volume: MakeVolume
) -> None:
    volume = make_volume(luks(2))
    aws.add_volume({"holds": "keys"}, files={"key": SECRET})
    keys = '[volume.keys]\ntag = ["holds=keys"]\nmount = "/mnt/keys"\n'
    node.write("/etc/volinit.toml", f'{CONFIG}luks-key-file = "/mnt/keys/key"\n{keys}')
    node.run("up").expect(6, f"does not open {volume.id}")

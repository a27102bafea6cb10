"""`check` on a node that runs today, and whose next boot or replacement would not."""

import math

import pytest

from support import BINARY
from support.aws import ALWAYS, Cloud, Ec2Node, Volume
from support.usual import CONFIG, DATA, FILES, TAGS, UP

UNITS = "/etc/systemd/system"
VOLINIT = "/usr/local/bin/volinit"


def configure(node: Ec2Node, more: str = "", before: str = "db.service") -> None:
    node.write("/etc/volinit.toml", f'{CONFIG}before = "{before}"\n{more}')


@pytest.fixture(autouse=True)
def volume(aws: Cloud, node: Ec2Node) -> Volume:
    volume = aws.add_volume(TAGS, files=FILES)
    node.sh(f'mount -t tmpfs bin /usr/local/bin; touch {VOLINIT}; mount --bind "$1" {VOLINIT}', BINARY)
    node.write(f"{UNITS}/db.service", "[Service]\nExecStart=/usr/bin/db\n")
    configure(node)
    node.sh(f"{VOLINIT} install")
    node.run("up").ok()
    assert problems(node) == ""
    return volume


def problems(node: Ec2Node) -> str:
    return node.run("check", "-q").stdout


@pytest.mark.parametrize(
    ("damage", "fact"),
    [
        (f"rm -r {UNITS}/volinit-* {UNITS}/db.service.d", "not installed"),
        (f"rm -r {UNITS}/db.service.d", "out of date"),
        (f"rm {UNITS}/multi-user.target.wants/volinit-*", "out of date"),
        ("volinit install", "may be gone at the next boot"),
        (f"umount {VOLINIT}; rm {VOLINIT}", "does not exist"),
        (f"! fallocate -l 2G {DATA}/filler", "is full"),
    ],
)
def test_damage(node: Ec2Node, damage: str, fact: str) -> None:
    node.sh(damage)
    assert fact in problems(node)


@pytest.mark.parametrize(
    ("before", "fact"), [("bd.service", "no such unit"), ("db.socket", "not the name of a service")]
)
def test_a_wrong_before(node: Ec2Node, before: str, fact: str) -> None:
    configure(node, before=before)
    assert fact in problems(node)


def test_an_umbrella_unit(node: Ec2Node) -> None:
    node.write(f"{UNITS}/db.service", "[Service]\nType=oneshot\nExecStart=/bin/true\n")
    node.write(f"{UNITS}/db@.service", "[Service]\nExecStart=/usr/bin/db %i\n")
    assert "Name db@.service" in problems(node)


def test_a_volume_that_was_not_grown(aws: Cloud, node: Ec2Node, volume: Volume) -> None:
    aws.resize(volume, 2)
    assert "1 GiB of its 2 GiB" in problems(node)


def test_a_pending_detach(aws: Cloud, node: Ec2Node, volume: Volume) -> None:
    aws.delays.detach = math.inf
    volume.attachments[0].state = "detaching"
    assert "is detaching" in node.run("check").expect(1).stdout


def test_a_check_that_is_due(node: Ec2Node, volume: Volume) -> None:
    node.reboot()
    node.sh(f"tune2fs -c 2 -C 1 {node.device(volume)}")
    node.run("up").ok()
    assert "runs e2fsck" in problems(node)


def test_files_of_another_user_id(node: Ec2Node) -> None:
    node.sh(f"chown -R 901 {DATA}")
    configure(node, 'owner = "902"\nowner-mismatch = "warn"')
    assert "user ID 901" in problems(node)
    node.run("up").ok("warning", "user ID 901")
    assert "user ID 901" in problems(node)


@pytest.mark.parametrize("is_attached", [True, False])
def test_an_option_that_the_kernel_rejects(node: Ec2Node, is_attached: bool) -> None:
    if not is_attached:
        node.run("down").ok()
    configure(node, 'mount-options = "noatim"')
    assert "option noatim" in node.run("check").expect(1).stdout


def test_a_second_match(aws: Cloud, node: Ec2Node) -> None:
    twin = aws.add_volume(TAGS)
    assert "a new node would fail" in problems(node) and twin.id in problems(node)


def test_a_list_of_many_slow_pages(aws: Cloud, node: Ec2Node, volume: Volume) -> None:
    for _ in range(14):
        aws.add_snapshot(node.instance.root, TAGS)
    aws.page_size = 1
    aws.on("DescribeSnapshots", times=ALWAYS).delay(0.4)
    node.run("check", "data", "--create", "--from-snapshot=latest").ok()


def test_a_dry_run_in_a_warm_pool(node: Ec2Node) -> None:
    node.run("down").ok()
    node.instance.lifecycle = "Warmed:Stopped"
    node.run(*UP, "--dry-run").expect(4, "Warmed:Stopped")

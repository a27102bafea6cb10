"""Files that cost the most that their size allows, and files past the limits in docs/limits.md."""

from collections.abc import Callable

import pytest

from support import KIB, MIB
from support.aws import Cloud, Ec2Node
from support.node import Node
from support.process import Result
from support.usual import CONFIG, TAGS, UP

Capped = Callable[..., Result]


def filled(piece: str, head: str = "", tail: str = "", size: int = MIB) -> str:
    """Just under `size`. Each `#` in `piece` becomes a number of its own."""
    count = (size - len(head) - len(tail)) // len(piece.replace("#", "00000"))
    return head + "".join(piece.replace("#", f"{number:05x}") for number in range(count)) + tail


TOML = {
    "numbers": lambda: filled("0,", "a = [", "]"),
    "tables": lambda: filled("{a=0},", "a = [", "]"),
    "dotted-keys": lambda: filled("k#" + ".a" * 60 + "=0\n"),
    "comments": lambda: "#\n" * 500_000,
    "after-a-long-string": lambda: filled("{a=0},", 'a = ["""\n#""",', "]"),
    "keys": lambda: filled("k#=0\n", CONFIG),
    "volumes": lambda: filled("[volume.v#]\n"),
    "brackets": lambda: filled("[", "a = "),
    "mistakes": lambda: filled("=\n"),
    "one-value": lambda: filled("\\b", CONFIG + 'label = "', '"'),
}
INI = {
    "sections": lambda: filled("[#]\na=\n"),
    "keys": lambda: filled("#=a\n", "[default]\n"),
    "under-a-long-key": lambda: filled(" #=a\n", "[default]\n" + "k" * 100_000 + "=\n"),
}
YAML = {
    "too-long": lambda: filled("0,", "[[", "]]"),
    "items-that-may-be-a-key": lambda: filled("0,", "[[", "]]", 128 * KIB),
    "pairs-that-may-be-a-key": lambda: filled(":,", "[[", "]]", 128 * KIB),
    "maps": lambda: filled("- a:\n", size=128 * KIB),
    "brackets": lambda: filled("[", size=128 * KIB),
}


@pytest.mark.parametrize("shape", TOML)
def test_a_crowded_config_is_refused(machine: Node, capped: Capped, shape: str) -> None:
    machine.write("/etc/volinit.toml", TOML[shape]())
    capped(machine, "up").expect(2, "/etc/volinit.toml", "limit")


def test_the_most_tables_that_are_read_still_fit(machine: Node, capped: Capped) -> None:
    machine.write("/etc/volinit.toml", filled("k#" + ".a" * 70 + "=0\n", size=96 * KIB))
    capped(machine, "up").expect(2, "k00000 is out of place")


def test_the_limit_is_on_all_config_files_together(machine: Node, capped: Capped) -> None:
    for name in "ab":
        machine.write(f"/etc/volinit.d/{name}.toml", "# " + "x" * 600_000)
    capped(machine, "up").expect(2, "b.toml", "limit")


def test_the_last_of_64_volumes_with_long_comments_is_read(machine: Node, capped: Capped) -> None:
    comments = "# A note, with [all] of {this}. " * 3 + "\n"
    volumes = [f'[volume.v{n}]\ntag = "n={n}"\nmount = "/mnt/{n}"\n' + comments * 150 for n in range(64)]
    machine.write("/etc/volinit.toml", "".join(volumes))
    assert (
        capped(machine, "status", "v63", "--provider", "local", "--json").expect(1).json[0]["name"] == "v63"
    )


@pytest.mark.parametrize("shape", INI)
def test_a_crowded_aws_file_is_refused(aws: Cloud, node: Ec2Node, capped: Capped, shape: str) -> None:
    node.write("/root/.aws/config", INI[shape]())
    capped(node, *UP).expect(2, "/root/.aws/config", "limit")
    assert aws.calls() == []


@pytest.mark.parametrize("count", [9_999, 24_999])
def test_two_aws_files_at_every_limit_are_read(aws: Cloud, node: Ec2Node, capped: Capped, count: int) -> None:
    volume = aws.add_volume(TAGS)
    sections = "".join(f"[{number}]\na=b\n" for number in range(count))
    nested = "k" * 128 + "=\n" + "".join(f" {number:020}=b\n" for number in range(49_998 - 2 * count))
    for name in ("config", "credentials"):
        node.write(f"/root/.aws/{name}", sections + "[other]\n" + nested)
    assert volume.id in capped(node, *UP, "--dry-run").ok().stdout


@pytest.mark.parametrize("shape", YAML)
def test_a_crowded_clouds_yaml_is_refused(machine: Node, stack: dict, capped: Capped, shape: str) -> None:
    machine.write("/etc/openstack/clouds.yaml", YAML[shape]())
    capped(machine, *UP, "--os-cloud", "prod").expect(2, "clouds.yaml")

"""Mistakes that come from pasting and from templates are named, with their line."""

import json

import pytest

from support.aws import Cloud, Ec2Node
from support.node import Node
from support.usual import CONFIG, DATA, TAGS

NOT_WHAT_IT_SEEMS = {
    "da\u200bta": "U+200B",
    "data\u200e": "U+200E",
    "\u202edata": "U+202E",
    "my\u00a0data": "U+00A0",
    "data\ufeff": "U+FEFF",
    "da\u00adta": "U+00AD",
    "data\u3164": "U+3164",
    "data\ufe0f": "U+FE0F",
    "${SERVICE}": "variable",
    "db-{{ service }}": "variable",
    "db\r/data": "U+000D",
}
PATHS = [
    ("mount", "/mnt/{}"),
    ("bind", "logs:/srv/{}"),
    ("bind", "{}:/srv/logs"),
    ("subdir", "a/{}"),
    ("env-file", "/run/{}"),
    ("state-dir", "/var/lib/{}"),
]


@pytest.mark.parametrize(("key", "pattern"), PATHS)
def test_a_path_that_is_not_what_it_seems(aws: Cloud, node: Ec2Node, key: str, pattern: str) -> None:
    mount = () if key == "mount" else ("--mount", DATA)
    for name, fact in NOT_WHAT_IT_SEEMS.items():
        path = pattern.format(name)
        node.run("up", "--tag", "a=b", *mount, f"--{key}", path).expect(2, f"--{key}", fact)
        lines = ["[volume.data]", 'tag = "a=b"', *([f'mount = "{DATA}"'] if mount else [])]
        index = 0 if key == "state-dir" else len(lines)
        lines.insert(index, f"{key} = {json.dumps(path)}")
        node.write("/root/my.toml", "\n".join(lines))
        node.run("up", "--config", "/root/my.toml").expect(2, f"my.toml line {index + 1}", fact)
    assert aws.log == []


@pytest.mark.parametrize(
    "name", ["données", "donne\u0301es", "データ", "डेटा", "my data", "c$", "us$1", "$HOME"]
)
def test_an_ordinary_name_is_free(aws: Cloud, node: Ec2Node, name: str) -> None:
    aws.add_volume(TAGS)
    node.run("up", "--tag", "cluster=prod", "--mount", f"/mnt/{name}", "--subdir", name).ok()
    assert node.mounted(f"/mnt/{name}")


@pytest.mark.parametrize(
    ("text", "line", "fact"),
    [
        (CONFIG + 'owner\u00a0= "root"\n', 4, "U+00A0"),
        (CONFIG + 'owner =\u00a0"root"\n', 4, "U+00A0"),
        (CONFIG + '\u200bowner = "root"\n', 4, "U+200B"),
        ("\ufeff\ufeff\ufeff" + CONFIG, 1, "U+FEFF"),
        (CONFIG.replace("\n", "\r"), 1, "U+000D"),
        (f"```toml\n{CONFIG}```\n", 1, "Markdown"),
        (CONFIG + "```\n", 4, "Markdown"),
        (CONFIG + 'label = "seventeen-letters"\n', 4, 'data: label "seventeen-letters"'),
        (CONFIG + 'fs = "xfs"\nmkfs-arg = "-N"\n', 5, "data: mkfs-arg"),
    ],
)
def test_a_mistake_is_named_at_its_line(machine: Node, text: str, line: int, fact: str) -> None:
    machine.write("/etc/volinit.toml", text)
    machine.run("up").expect(2, f"volinit.toml line {line}:", fact)


def test_a_flag_that_replaces_a_key_is_called_a_flag(machine: Node) -> None:
    machine.write("/etc/volinit.toml", CONFIG + 'label = "short"\n')
    machine.run("up", "data", "--label", "seventeen-letters").expect(2, "--label")


@pytest.mark.parametrize("names", [(), ("data",)])
def test_an_empty_config_is_named_and_no_other(machine: Node, names: tuple[str, ...]) -> None:
    machine.write("/root/my.toml", "")
    result = machine.run("up", *names, "--config", "/root/my.toml").expect(2, "/root/my.toml")
    assert "/etc/volinit.toml" not in result.stderr

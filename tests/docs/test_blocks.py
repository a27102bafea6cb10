"""Runs what the manual and `--help` show, on a node of the test cloud.

A shell block runs as one script, without the commands that claims.toml leaves to other tests. Each command
must exit 0, or as a comment `# exits N` says. The config file is the page's last TOML block before it, or
else the README's. The volumes, users and programs that it mentions are made first. A block marked `text` is
output, and is left alone.
"""

import json
import re
import shlex
import tomllib
from typing import Any

import pytest

from support import REPO, manual
from support.aws import Cloud, Ec2Node
from support.aws.iam import Enforcer
from support.manual import Block
from support.usual import FILES

CLAIMS = tomllib.loads((REPO / "tests/docs/claims.toml").read_text())["claim"]
BLOCKS = [block for page in manual.PAGES for block in manual.blocks(page) if block.language != "text"]
SHELLS = ("sh", "bash", "shell")
EXAMPLE_ID = "vol-0123456789abcdef0"
# A command of volinit's, perhaps with its output kept, or the loop around one.
IS_RUN_HERE = re.compile(r"(\w+=\$\()?volinit |for \w+ in [\w ]+; do$|done$")
NEEDS_UP = ("down", "status", "snapshot", "restore", "ready", "leave")
READS_CONFIG = ("up", "check", "install", *NEEDS_UP)
# The directories that a node has to itself.
PRIVATE = ("/mnt/", "/srv/", "/var/lib/", "/etc/", "/run/")


def commands(block: Block) -> list[str]:
    lines = [line.strip() for line in re.sub(r"\\\n", "", block.text).splitlines()]
    return [line for line in lines if line and not line.startswith("#")]


def is_claimed(block: Block, command: str | None = None) -> bool:
    claims = [claim for claim in CLAIMS if claim["page"] == block.page]
    if command is None:
        return any(block.text.startswith(claim["block"]) for claim in claims if "block" in claim)
    return any(command.startswith(tuple(claim.get("lines", ()))) for claim in claims)


def own_commands(block: Block) -> list[str]:
    return [command for command in commands(block) if not is_claimed(block, command)]


def config_for(block: Block) -> str:
    before = [each for each in manual.blocks(block.page) if each.line <= block.line]
    configs = [each for each in [*manual.blocks("README.md"), *before] if each.language == "toml"]
    return [each for each in configs if not is_claimed(each)][-1].text


def as_flags(table: dict[str, Any]) -> list[str]:
    pairs = [
        (key, one) for key, value in table.items() for one in (value if isinstance(value, list) else [value])
    ]
    return [
        word for key, value in pairs for word in ([f"--{key}"] if value is True else [f"--{key}", str(value)])
    ]


class Stage:
    """A node, and whatever the examples take for granted."""

    def __init__(self, aws: Cloud, node: Ec2Node, config: str) -> None:
        self.aws, self.node, self.example = aws, node, aws.add_volume({"app": "example"}, files=FILES)
        self.tables = [as_flags(table) for table in tomllib.loads(config).get("volume", {}).values()]
        self.tagged: list[dict[str, str]] = []
        self.has_run_up = self.has_snapshots = False
        aws.add_group("workers", [node.instance], hooks=["volinit-ready", "volinit-leave"])
        aws.add_zone("etcd.internal")
        aws.add_region()
        node.write("/etc/volinit.toml", self.with_real_ids(config))
        node.sh("mount -t tmpfs units /etc/systemd/system")

    def with_real_ids(self, text: str) -> str:
        return text.replace(EXAMPLE_ID, self.example.id)

    def provide(self, words: list[str]) -> None:
        def values(flag: str) -> list[str]:
            return [words[at + 1] for at, word in enumerate(words) if word == flag]

        written = values("--mount") + values("--env-file") + [bind.split(":")[1] for bind in values("--bind")]
        assert all(path.startswith(PRIVATE) for path in written), f"show only paths under {PRIVATE}"
        for name in set(re.findall("[^:]+", ":".join(values("--owner") + values("--fs-group")))):
            add = 'grep -q "^$1:" /etc/$2 || echo "$1:x:4242:$3" >>/etc/$2'
            self.node.sh(add, name, "passwd", "4242::/:/bin/false")
            self.node.sh(add, name, "group", "")
        for program in values("--"):
            self.node.write(f"/run/bin/{program}", '#!/bin/sh\nmountpoint -q "$VOLINIT_MOUNT"\n', 0o755)
        tags = {key: value for key, _, value in (tag.partition("=") for tag in values("--tag"))}
        tags |= {key: self.node.instance.tags.setdefault(key, "a") for key in values("--node-tag")}
        if "--kops" in words:
            self.node.instance.tags["KubernetesCluster"] = "prod"
            tags |= {"KubernetesCluster": "prod", "k8s.io/role/master": "1", "k8s.io/etcd/main": "a/a"}
        is_new = not any(tags.items() <= other.items() for other in self.tagged)
        self.tagged.append(tags)
        if tags and is_new and not {"--create", "create"} & set(words):
            self.aws.add_volume(tags, fs=(values("--fs") or ["ext4"])[0])

    def prepare(self, command: str) -> None:
        words = shlex.split(command, comments=True)
        verb = next((word for word in words if word in READS_CONFIG), None)
        uses_file = verb and not {"--tag", "--node-tag", "--id", "--kops"} & set(words)
        for flags in [words, *(self.tables if uses_file else [])]:
            self.provide(flags)
        if verb in NEEDS_UP and not self.has_run_up:
            same_volume = [word for word in words[2:] if word != "--keep-attached"]
            self.node.run("up", *(same_volume if verb in ("down", "status") else [])).ok()
        self.has_run_up |= verb in ("up", *NEEDS_UP)
        if verb == "restore" and not self.has_snapshots:
            self.node.run("snapshot", "create").ok()
            self.node.run("down").ok()
        self.has_snapshots |= verb == "snapshot"
        if verb == "leave":
            self.aws.hold_in(self.node.instance, "Terminating:Wait", "volinit-leave", "Terminated")
        if EXAMPLE_ID in words and {"format", "detach"} & set(words) and not self.example.holders:
            self.aws.attach(self.example, self.node.instance)

    def play(self, commands: list[str]) -> None:
        script = ["set -ex"]
        for command in commands:
            self.prepare(command)
            code = re.search(r"# exits (\d+)", command)
            script.append(f"code=0; {{ {command}\n}} || code=$?; test $code = {code[1]}" if code else command)
        self.node.spawn("/bin/sh", "-c", self.with_real_ids("\n".join(script))).wait(240).ok()


def of(*languages: str) -> list[Block]:
    return [block for block in BLOCKS if block.language in languages and not is_claimed(block)]


def test_nothing_is_shown_that_no_test_runs() -> None:
    loose = [
        str(block) for block in BLOCKS if not is_claimed(block) and block not in of(*SHELLS, "toml", "python")
    ]
    loose += [f"{b}: {line}" for b in of(*SHELLS) for line in own_commands(b) if not IS_RUN_HERE.match(line)]
    assert loose == [], "add these to tests/docs/claims.toml"
    for page in manual.PAGES:
        assert "```" not in manual.prose(page) and "~~~" not in manual.prose(page), f"{page} has an odd fence"


def test_each_claim_is_of_something_shown_and_by_a_real_test() -> None:
    for claim in CLAIMS:
        blocks = manual.blocks(claim["page"])
        for start in claim.get("lines", ()):
            assert any(line.startswith(start) for block in blocks for line in commands(block)), claim
        assert "lines" in claim or any(block.text.startswith(claim["block"]) for block in blocks), claim
        if "untested" in claim:
            assert "untested" in manual.prose(claim["page"]), claim
        else:
            file, _, name = claim["test"].partition("::")
            assert all(
                part in manual.read(file) for part in ([f"def {name}("] if name else claim["lines"])
            ), claim


@pytest.mark.parametrize("block", [b for b in of(*SHELLS) if own_commands(b)], ids=str)
def test_a_shell_block(aws: Cloud, node: Ec2Node, block: Block) -> None:
    assert all(map(IS_RUN_HERE.match, own_commands(block))), "claim the other commands in claims.toml"
    Stage(aws, node, config_for(block)).play(own_commands(block))


@pytest.mark.parametrize("block", of("toml"), ids=str)
def test_a_config(aws: Cloud, node: Ec2Node, block: Block) -> None:
    Stage(aws, node, block.text).play(["volinit up", "volinit status"])


def test_the_readmes_quick_start_needs_no_volume_made_for_it(aws: Cloud, node: Ec2Node) -> None:
    *_, config, script = manual.blocks("README.md")
    node.write("/etc/volinit.toml", config.text)
    node.sh("echo etcd:x:4242:4242::/:/bin/false >>/etc/passwd; echo etcd:x:4242: >>/etc/group")
    print_policy, *rest = commands(script)
    Enforcer(aws, json.loads(node.sh(print_policy)))
    node.sh("\n".join(rest))
    [volume] = aws.volumes
    assert node.has_mounted(volume, "/var/lib/etcd")


@pytest.mark.parametrize("block", of("python"), ids=str)
def test_a_sample_test(aws: Cloud, node: Ec2Node, block: Block) -> None:
    names: dict[str, Any] = {"Cloud": Cloud, "Ec2Node": Ec2Node}
    exec(block.text, names)
    [test] = [value for name, value in names.items() if name.startswith("test_")]
    test(aws, node)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    # The list of tests is also made before the binary need exist, to see what must be downloaded.
    if "example" in metafunc.fixturenames:
        helps = manual.helps() if not metafunc.config.getoption("prepare") else []
        lines = {line for each in helps for line in each.examples.splitlines() if not line.startswith("#")}
        metafunc.parametrize("example", sorted(lines))


def test_an_example_of_help(aws: Cloud, node: Ec2Node, example: str) -> None:
    Stage(aws, node, config_for(Block("README.md", 0, "sh", example))).play([example])


def test_every_command_has_an_example() -> None:
    without = [each.words for each in manual.helps() if "Commands" not in each.items and not each.examples]
    assert without == [("initramfs", "up")], "only the hooks run that one"

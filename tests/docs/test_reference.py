"""docs/reference.md against `--help` and real output. tests/reference.rs checks its keys."""

import os
import re
from collections.abc import Iterator
from typing import Any

from support import REPO, manual
from support.aws import ZONE_B, Cloud, Ec2Node
from support.member import ZONE
from support.usual import BRIEFLY, CONFIG, TAGS, UP, VOLUME

PAGE = "docs/reference.md"
NAMED = ("--dns-name", "a.etcd.internal", "--dns-zone", ZONE)
MARK = "-k reference -->\n"

# Explained once, in place of under each command.
EXPLAINED = ("-h, --help", "[NAME]...", "<ID>")


def quoted(heading: str) -> set[str]:
    return set(re.findall(r"`([^`\n]+)`", manual.section(PAGE, heading)))


def bullets(rows: dict[str, str]) -> str:
    return "\n".join(
        f"- `{flag}`: " + re.sub(r" \[(default: .*)\]$", r" (\1)", text) for flag, text in rows.items()
    )


def generate() -> Iterator[str]:
    """Each flag is explained once. A later command that has it too only says where."""
    root, *commands = manual.helps()
    common = "Options of every command"
    [up] = manual.helps("up")
    of_a_volume = {
        name: rows for name, rows in up.items.items() if name not in ("Arguments", "Options", common)
    }
    volume_flags = "the [volume flags](#volume-flags)"
    homes = {row: volume_flags for rows in of_a_volume.values() for row in rows.items()}
    for command in (each for each in commands if "Commands" not in each.items):
        rows = [row for name, each in command.items.items() if name != common for row in each.items()]
        about = f"{command.about}."
        if all(command.items.get(name) == each for name, each in of_a_volume.items()):
            about += f" It takes {volume_flags}."
            rows = [row for row in rows if homes.get(row) != volume_flags]
        own: dict[str, str] = {}
        borrowed: dict[str, list[str]] = {}
        for flag, text in (row for row in rows if row[0] not in EXPLAINED):
            if home := homes.get((flag, text)):
                borrowed.setdefault(home, []).append(f"`{flag.split()[0]}`")
            else:
                own[flag] = text
                homes[flag, text] = f"`{' '.join(command.words)}`"
        yield f"### `{command.usage.replace(' [OPTIONS]', '')}`"
        yield about
        elsewhere = [f"- {', '.join(flags)}: as in {home}" for home, flags in borrowed.items()]
        if own or elsewhere:
            yield "\n".join([bullets(own), *elsewhere]).strip()
    yield f"## {common}\n\nThey may stand before or after the command. `--help` shows examples."
    yield bullets(root.items[common])
    yield "## Volume flags"
    for name, each in of_a_volume.items():
        yield f"### {name}\n\n{bullets(each)}"


def test_the_commands_and_flags_are_those_of_help() -> None:
    current = manual.read(PAGE).split(MARK)[0] + MARK + "\n" + "\n\n".join(generate()) + "\n"
    if os.environ.get("VOLINIT_UPDATE_DOCS"):
        (REPO / PAGE).write_text(current)
    assert manual.read(PAGE) == current, "run: VOLINIT_UPDATE_DOCS=1 scripts/test tests/docs -k reference"


def test_each_command_shows_all_of_its_flags() -> None:
    root, *commands = manual.helps()
    for command in (each for each in commands if "Commands" not in each.items):
        heading = rf"^### `volinit {' '.join(command.words)}[ `].*?(?=^#)"
        [shown] = re.findall(heading, manual.read(PAGE), re.M | re.S)
        if "It takes the [volume flags]" in shown:
            shown += manual.section(PAGE, "Volume flags")
        assert command.flags - root.flags <= set(re.findall(r"`(--[\w-]+)", shown)), command.words


def test_the_exit_codes(aws: Cloud, node: Ec2Node) -> None:
    def code(*args: str) -> int:
        return node.run(*args, *BRIEFLY).code

    def up(tag: str, *args: str) -> int:
        return code("up", "--tag", tag, "--mount", f"/mnt/{tag}", *args)

    aws.add_volume({"held": ""}, attached_to=aws.add_instance())
    for tag in ("blank", "two", "two", "sound"):
        aws.add_volume({tag: ""})
    aws.add_volume(TAGS)
    aws.on("DeleteVolume").error("OperationNotPermitted")
    seen = [
        node.run(*UP).code,
        code("status", "--tag", "sound"),
        code("up"),
        up("missing"),
        up("held"),
        code("volume", "delete", aws.add_volume().id),
        node.run("up", "--tag", "blank", "--mount", "/mnt/blank", "--format", "never").code,
        node.run("up", "--tag", "sound", "--mount", "/mnt/sound", "--mount-options", "nonsense").code,
        up("two"),
        node.run(*UP, "--", "/etc/passwd").code,
        node.run(*UP, "--", "/missing").code,
    ]
    codes = [str(code) for code in seen]
    assert re.findall(r"^\| (\d+) \|", manual.section(PAGE, "Exit codes"), re.M) == codes
    headings = re.findall(r"^## Exit (.*?):", manual.read("docs/troubleshooting.md"), re.M)
    assert re.findall(r"\d+", " ".join(headings)) == codes[1:]


def test_the_checks(aws: Cloud, node: Ec2Node) -> None:
    aws.add_volume(TAGS)
    aws.add_zone("etcd.internal", ZONE)
    aws.add_group("workers", [node.instance], hooks=["ready"])
    name = f'dns-name = "a.etcd.internal"\ndns-zone = "{ZONE}"\n'
    backup = '[backup]\nschedule = "daily"\n'
    node.write("/etc/volinit.toml", f'launch-hook = "ready"\n{CONFIG}owner = "root"\n{name}{backup}')
    node.run("up").ok()
    findings = node.run("check", "--json").ok().json
    listed = re.findall(r"^\| `([a-z-]+)` \|", manual.section(PAGE, "check"), re.M)
    only_on_openstack_or_with_luks = {"quota", "key"}
    assert {finding["check"] for finding in findings} | only_on_openstack_or_with_luks == set(listed)


def test_the_hand_off_variables(aws: Cloud, node: Ec2Node) -> None:
    kops = {"KubernetesCluster": "prod", "k8s.io/role/master": "1"}
    node.instance.tags |= kops
    aws.add_volume(kops | {"k8s.io/etcd/main": "a/a", "k8s.io/master/id": "1"})
    environment = node.run("up", "--kops", "--", "env").ok().stdout
    aws.add_volume(TAGS)
    aws.add_zone("etcd.internal", ZONE)
    environment += node.run(*UP, *NAMED, "--", "env").ok().stdout
    # Each also comes with the volume's name, and each tag has one.
    names = set(re.findall(r"^VOLINIT_(?!MAIN_|TAG_)\w+", environment, re.M)) - node.env.keys()
    shown = {name for name in quoted("Hand-off") if re.fullmatch(r"VOLINIT_\w+", name)}
    assert shown == names | {"VOLINIT_TAG_KEY", "VOLINIT_DATA_MOUNT"}


def fields(value: Any) -> set[str]:
    if isinstance(value, list):
        return set().union(*map(fields, value))
    if not isinstance(value, dict):
        return set()
    return set(value) | fields(
        [inner for key, inner in value.items() if key not in ("tags", "labels", "attached")]
    )


def test_the_json_fields(aws: Cloud, node: Ec2Node) -> None:
    kops = {"KubernetesCluster": "prod", "k8s.io/role/master": "1"}
    node.instance.tags |= kops
    aws.add_volume(kops | {"k8s.io/etcd/main": "a/a"})
    aws.add_group("workers", [node.instance])
    aws.add_zone("etcd.internal", ZONE)
    id = aws.add_volume(TAGS).id
    node.write("/srv/volinit.toml", CONFIG)
    commands = [
        *[(verb, *VOLUME, *NAMED) for verb in ("check", "up", "status", "down")],
        ("snapshot", "create", *VOLUME),
        ("snapshot", "list"),
        ("snapshot", "create", "--config", "/srv/volinit.toml"),
        ("status", "--config", "/srv/volinit.toml"),
        ("restore", *VOLUME, "--from-snapshot", "latest", "--dry-run"),
        ("up", "--dry-run", *VOLUME),
        ("up", "--kops"),
        ("volume", "show", id, "--instance", node.instance.id),
        ("volume", "create", "--tag", "a=b", "--size", "1G"),
        ("volume", "snapshot", id),
        ("volume", "move", id, "--zone", ZONE_B),
        ("volume", "resize", id, "--size", "2G"),
        ("volume", "delete", aws.add_volume().id),
        ("group", "show"),
    ]
    printed = fields([node.run(*command, "--json").json for command in commands])
    assert printed - quoted("JSON") == set()
    second_column = re.findall(r"^\|[^|]*\|([^|]*)\|", manual.section(PAGE, "JSON"), re.M)
    assert set(re.findall(r"`(\w+)`", "".join(second_column))) - printed == set()

"""FORMATS.md against the source, and against what a run stores."""

import hashlib
import json
import os
import re
from typing import Any

from support import REPO, manual
from support.aws import Cloud, Ec2Node
from support.usual import FILES

PAGE = "FORMATS.md"
CONFIG = """
[volume.data]
tag = ["role=data", "app=db"]
mount = "/srv/data"
owner = "12:34"
bind = ["logs:/srv/logs"]
"""


def fingerprint(*parts: str) -> str:
    encoded = b"".join(len(part.encode()).to_bytes(8, "big") + part.encode() for part in parts)
    return hashlib.sha256(encoded).hexdigest()[:32]


def digest(*parts: str) -> str:
    return fingerprint(*sorted(parts))[:16]


def assert_described(value: dict[str, Any], heading: str) -> None:
    text = manual.read(PAGE).split(f"\n### {heading}\n")[1].split("\n#")[0]
    assert value.keys() - set(re.findall(r"`(\w+)`", text)) == set()


def test_each_stored_tag_and_attribute_has_its_format() -> None:
    source = "".join(path.read_text() for path in (REPO / "src").rglob("*.rs"))
    names = set(re.findall(r'const \w+: &str = "(volinit:[\w-]+|trusted\.volinit[\w.]*)', source))
    assert len(names) > 10
    described = manual.read(PAGE)
    assert {name for name in names if not re.search(rf"`{re.escape(name)}[`=:.]", described)} == set()


def test_a_reader_that_follows_the_page(aws: Cloud, node: Ec2Node) -> None:
    volume = aws.add_volume({"app": "db", "role": "data"}, files=FILES)
    node.write("/etc/volinit.toml", CONFIG)
    node.run("up", "--owner-mismatch", "warn", "data").ok()
    node.run("snapshot", "create", "--keep", "1").ok()

    key = fingerprint("--tag app=db", "--tag role=data")
    record = json.loads(node.read(f"/var/lib/volinit/records/{fingerprint(node.instance.id, key, '')}.json"))
    assert_described(record, "The record")
    assert_described(json.loads(node.read(f"/var/lib/volinit/backups/{key}.json")), "The results of backups")

    stamp = json.loads(os.getxattr(node.path("/srv/data"), "trusted.volinit"))
    assert_described(stamp, "The stamp")
    [entry] = stamp["own"]
    assert_described(entry, "An entry of the ledger")
    assert entry["paths"] == [["/srv/data", ""], ["/srv/logs", "logs"]]
    assert entry["owner"] == [12, 34]
    assert entry["role"]["table"][0] == "data"

    [snapshot] = node.run("snapshot", "list", "--json").ok().json
    selection, member = fingerprint("app=db", "role=data"), fingerprint(volume.id)[:6]
    scope, lineages = digest(selection), digest(entry["lineage"])
    branch = digest(volume.id, lineages, scope)
    assert snapshot["tags"]["volinit:set-of"] == f"1:{scope}:{member}"
    seal = rf"2:k:{lineages}:{branch}::{member}:{selection}:\d{{13}}"
    assert re.fullmatch(seal, snapshot["tags"]["volinit:set-sealed"])

"""The volume commands lead nobody into losing a volume."""

import pytest

from support.aws import ZONE_A, Cloud, Ec2Node
from support.node import Node
from support.usual import DATA, FILES, STATUS, TAGS, UP

CREATE = ("volume", "create", "--zone", ZONE_A, "--tag", "cluster=prod")
ON_A_TERMINAL = "import os, pty, sys; sys.exit(os.waitstatus_to_exitcode(pty.spawn(sys.argv[1:])))"


def test_create_advises_another_value(aws: Cloud, laptop: Node) -> None:
    volume = aws.add_volume(TAGS)
    assert "delete" not in laptop.run(*CREATE, "--size=2").expect(6, "another value").stderr
    laptop.run(*CREATE, "--tag", "role=wal", "--size=1").ok("warning", f"every tag of {volume.id}")


def test_detach_from_no_such_instance(aws: Cloud, laptop: Node) -> None:
    holder = aws.add_instance()
    volume = aws.add_volume(attached_to=holder)
    laptop.run("volume", "detach", volume.id, "--instance", "typo").expect(3, holder.id)


@pytest.mark.parametrize(("answer", "code"), [("y", 0), ("", 1), ("no", 1)])
def test_delete_asks_on_a_terminal(aws: Cloud, laptop: Node, answer: str, code: int) -> None:
    volume = aws.add_volume(TAGS)
    script = 'echo "$1" | /usr/bin/python3 -c "$2" volinit volume delete "$3"'
    asked = laptop.spawn("sh", "-c", script, "sh", answer, ON_A_TERMINAL, volume.id).wait().expect(code)
    assert "cluster=prod" in asked.stdout
    assert aws.changes() == ([] if code else ["DeleteVolume"])


def test_a_dry_run_of_delete(aws: Cloud, laptop: Node) -> None:
    volume = aws.add_volume(TAGS)
    assert "would delete" in laptop.run("volume", "delete", volume.id, "--dry-run").ok().stdout
    assert aws.changes() == []


def test_list_marks_root_disks_and_leaves_out_its_own_tags(aws: Cloud, laptop: Node) -> None:
    root = aws.add_instance(root_tags=TAGS).root
    aws.add_volume(TAGS | {"volinit:create": "settled:0"})
    rows = laptop.run("volume", "list").ok().stdout.splitlines()
    assert [row.split()[0] for row in rows if "root-disk" in row] == [root.id]
    assert "volinit:" not in "".join(rows)


@pytest.mark.parametrize("words", [("a",), ("a=1", "a=2"), ("aws:a=1",), ("a=1", "--remove=a"), ()])
def test_tag_refuses(aws: Cloud, laptop: Node, words: tuple[str, ...]) -> None:
    laptop.run("volume", "tag", aws.add_volume().id, *words).expect(2)
    assert aws.changes() == []


def test_status_on_a_laptop(laptop: Node) -> None:
    log = laptop.run(*STATUS, "--provider=aws", "--timeout=1s").expect(5, "Run this on the node").stderr
    assert "hop limit" not in log


def test_a_snapshot_whose_log_is_on_the_volume(aws: Cloud, node: Ec2Node) -> None:
    volume = aws.add_volume(TAGS, files=FILES)
    node.run(*UP).ok()
    assert '"frozen": true' in node.sh(f"volinit volume snapshot -v --json {volume.id} 2>{DATA}/log")
    assert "CreateSnapshot" in node.read(f"{DATA}/log")

"""`volume list`, `volume show`, and running outside the cloud."""

import re
from collections.abc import Callable
from typing import Any

import pytest

from support.aws import ALWAYS, REGION, ZONE_A, ZONE_B, Cloud, Ec2Node
from support.node import Node
from support.pair import add_pair
from support.usual import TAGS


def test_a_volume_has_its_labels_names_and_device(aws: Cloud, node: Ec2Node) -> None:
    volume = aws.add_volume(TAGS, size=2, attached_to=node.instance)
    aws.add_volume({"cluster": "test"})
    [listed] = node.run("volume", "list", "--tag", "cluster=prod", "--json").ok().json
    expected = {
        "id": volume.id,
        "size_gib": 2,
        "state": "in-use",
        "tags": TAGS,
        "attached_to": [node.instance.id],
        "device": node.device(volume),
        "kubernetes_name": f"aws://{ZONE_A}/{volume.id}",
        "labels": {"topology.kubernetes.io/zone": ZONE_A, "topology.kubernetes.io/region": REGION},
    }
    assert {key: listed[key] for key in expected} == expected
    assert node.run("volume", "show", listed["kubernetes_name"], "--json").ok().json == listed
    assert node.device(volume) in node.run("volume", "show", volume.id).ok().stdout


def test_the_table_has_a_line_for_each_volume_whatever_its_tags(aws: Cloud, laptop: Node) -> None:
    volumes = [aws.add_volume({"note": "two\nlines"}, zone=ZONE_B) for _ in range(7)]
    aws.page_size = 5
    heading, *rows = laptop.run("volume", "list").ok().stdout.splitlines()
    assert heading.split()[:3] == ["ID", "ZONE", "GIB"]
    assert {tuple(row.split()[:3]) for row in rows} == {(each.id, ZONE_B, "1") for each in volumes}


def test_several_volumes_against_several_instances(aws: Cloud, laptop: Node) -> None:
    first, second = aws.add_instance(), aws.add_instance()
    held, other, free = (
        aws.add_volume(attached_to=first),
        aws.add_volume(attached_to=second),
        aws.add_volume(),
    )
    names = [first.id, second.private_dns, second.private_dns.split(".")[0], "i-0123456789abcdef0", "gone"]
    flags = [f"--instance={name}" for name in names]
    listed = laptop.run("volume", "list", held.id, other.id, free.id, *flags, "--json").ok("gone").json
    assert [[each["attached"][name] for name in names] for each in listed] == [
        [True, False, False, False, False],
        [False, True, True, False, False],
        [False] * 5,
    ]
    narrowed = laptop.run("volume", "list", "--instance", first.id, "--json").ok().json
    assert {each["id"] for each in narrowed} == {first.root.id, held.id}


def test_an_unknown_volume_names_the_region(laptop: Node) -> None:
    laptop.run("volume", "show", "vol-0123456789abcdef0").expect(3, REGION)


def test_a_region_in_aws_style_chooses_aws_for_these_commands_only(aws: Cloud, machine: Node) -> None:
    machine.env |= aws.laptop_env()
    machine.run("volume", "list", "--region", REGION).ok()
    machine.run("volume", "list", "--region", "RegionOne").expect(2, "--provider")
    machine.run("volume", "list", "--region", REGION, env={"OS_CLOUD": "ours"}).expect(2, "--provider")
    machine.run("up", "--tag", "a", "--mount", "/mnt/a", "--region", REGION).expect(2, "--provider")


@pytest.mark.parametrize(("command", "flag"), [("attach", "--instance"), ("move", "--zone")])
def test_a_laptop_is_told_which_default_it_lacks(aws: Cloud, laptop: Node, command: str, flag: str) -> None:
    laptop.run("volume", command, aws.add_volume().id).expect(2, flag)
    assert aws.changes() == []


def test_it_works_from_a_machine_in_a_cloud_that_has_no_api(
    aws: Cloud, make_node: Callable[..., Node]
) -> None:
    volume = aws.add_volume()
    bastion = make_node(env=aws.laptop_env() | {"AWS_REGION": aws.region}, dmi={"sys_vendor": "Hetzner"})
    assert volume.id in bastion.run("volume", "list").ok().stdout


def by_id(node: Node, *flags: str) -> dict[str, Any]:
    return {each["id"]: each for each in node.run("volume", "list", *flags, "--json").ok().json}


def column(node: Node, heading: str, *flags: str) -> dict[str, str]:
    """Each volume's cell."""
    head, *rows = (
        re.split("  +", line) for line in node.run("volume", "list", *flags).ok().stdout.splitlines()
    )
    return {row[0]: row[head.index(heading)] for row in rows}


def take_set(laptop: Node) -> str:
    return laptop.run("snapshot", "create").ok().stdout.strip()


def test_a_holder_is_named(aws: Cloud, laptop: Node) -> None:
    named, nameless = aws.add_instance(tags={"Name": "db 1"}), aws.add_instance()
    volumes = [aws.add_volume(TAGS, attached_to=holder) for holder in (named, nameless, None)]
    holders = column(laptop, "HOLDER", "--tag", "cluster=prod")
    assert [holders[volume.id] for volume in volumes] == ["db 1", nameless.private_dns, "-"]


def test_only_a_whole_set_protects_a_volume(aws: Cloud, laptop: Node) -> None:
    data, wal = add_pair(aws, laptop)
    bare = aws.add_volume({"app": "other"})
    aws.add_snapshot(bare, bare.tags)
    whole, *broken = [take_set(laptop) for _ in range(4)]
    for snapshot in aws.snapshots:
        if snapshot.volume_id == wal.id and snapshot.tags["volinit:set"] in broken:
            del aws.resources.snapshots[snapshot.id]
    assert column(laptop, "LAST-SET") == {data.id: "0m", wal.id: "0m", bare.id: "none"}

    # The log's snapshots decide, although its volume is not listed.
    for flags in [], ["--tag", "role=data"]:
        aws.log.clear()
        assert by_id(laptop, *flags)[data.id]["last_set"]["name"] == whole
        assert len(aws.calls("DescribeSnapshots")) == 2
    assert f"{whole}, 0m ago" in laptop.run("volume", "show", data.id).ok().stdout


def test_a_nodes_own_restore_has_its_set_and_a_clone_has_none(aws: Cloud, node: Ec2Node) -> None:
    def create(source: str, *tags: str) -> str:
        flags = [f"--tag={tag}" for tag in tags]
        node.run(
            "up", *flags, "--mount", f"/mnt/{len(aws.volumes)}", "--create", "--from-snapshot", source
        ).ok()
        return aws.volumes[-1].id

    lost = aws.add_volume({"app": "db", "team": "blue"})
    node.run("up", "--tag", "app=db", "--mount", "/mnt/data").ok()
    taken = node.run("snapshot", "create", "--tag", "app=db", "--json").ok().json
    node.run("down", "--mount", "/mnt/data").ok()
    aws.remove_volume(lost)
    restored = create("latest", "app=db")
    clone = create(taken["snapshots"][0]["id"], "app=staging", "team=blue")
    listed = by_id(node)
    assert (listed[restored]["last_set"]["name"], listed[clone]["has_set"]) == (taken["set"], False)


def test_what_moves_and_restores_leave_behind_shows_with_its_former_tags(aws: Cloud, laptop: Node) -> None:
    data, wal = add_pair(aws, laptop)
    taken = take_set(laptop)
    restored = laptop.run("restore", "--from-snapshot", "latest", "--json").ok().json[0]["id"]
    moved = laptop.run("volume", "move", restored, "--zone", ZONE_B).ok().stdout.strip()

    [live] = laptop.run("volume", "list", "--tag", "role=data", "--json").ok("2 more").json
    assert (live["id"], live["left_over"], live["former_tags"]) == (moved, None, {})
    assert (live["last_set"]["name"], live["last_set"]["volume_id"]) == (taken, data.id)

    assert set(by_id(laptop, "--replaced")) == {data.id, wal.id, restored}
    assert column(laptop, "LEFT-OVER", "--replaced", "--tag", "role=data", "--tag", "app") == {
        data.id: f"replaced-by:{restored}",
        restored: f"replaced-by:{moved}",
    }
    assert column(laptop, "TAGS")[wal.id] == "formerly app=db,role=wal,team=blue"
    assert set(by_id(laptop, "--replaced", data.id, moved)) == {data.id}


@pytest.mark.parametrize(
    "command", [("volume", "move", "data", "--zone", ZONE_B), ("restore", "--from-snapshot", "latest")]
)
def test_replaced_never_lists_the_only_copy_of_the_data(
    aws: Cloud, laptop: Node, command: tuple[str, ...]
) -> None:
    """It is asked after each change that the command makes."""
    data, _ = add_pair(aws, laptop)
    take_set(laptop)
    seen: list[tuple[set[str], list[str]]] = []

    def look(_: object) -> None:
        holders_of_tags = [volume.id for volume in aws.volumes if volume.tags.get("role") == "data"]
        seen.append((set(by_id(laptop, "--replaced")), holders_of_tags))
        kinds.update(each["left_over"] for each in by_id(laptop).values())

    kinds: set[str | None] = set()
    for action in "CreateTags", "DeleteTags", "CreateVolume":
        aws.on(action, times=ALWAYS).after(look)
    laptop.run(*command).ok()
    assert kinds == {None, "unfinished", "draft", "replaced"}
    for left_over, holders_of_tags in seen:
        assert not left_over & set(holders_of_tags)
        assert holders_of_tags or data.id not in left_over


def test_a_role_that_may_only_list_volumes_still_gets_the_list(aws: Cloud, node: Ec2Node) -> None:
    volume = aws.add_volume(TAGS, attached_to=node.instance)
    aws.allow_only("DescribeVolumes")
    listed = by_id(node)[volume.id]
    assert (listed["holder_names"], listed["has_set"], listed["last_set"]) == ([None], None, None)
    assert len(aws.calls("DescribeSnapshots")) == 1
    assert column(node, "LAST-SET")[volume.id] == "?"

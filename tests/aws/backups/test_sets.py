"""`volinit snapshot`."""

import json
import math
from collections.abc import Callable

import pytest

from support import wait_until
from support.aws import Cloud, Ec2Node, Volume
from support.aws.iam import Enforcer
from support.node import Node
from support.pair import CONFIG, ROLES, back_up, members, rows, sets, write_row

MANY = ("--keep", "99")
pytestmark = pytest.mark.usefixtures("pair")


def frozen(node: Node) -> list[bool]:
    """Freezing fails on a file system that is frozen already."""
    script = "fsfreeze -f /mnt/$1 2>/dev/null && fsfreeze -u /mnt/$1 || echo frozen"
    return [node.sh(script, role) == "frozen" for role in ROLES]


def test_one_call_takes_just_these_volumes_while_all_are_frozen(
    aws: Cloud, node: Ec2Node, pair: list[Volume]
) -> None:
    aws.add_volume({"app": "other"}, attached_to=node.instance)
    policy = Enforcer(aws, json.loads(node.run("iam-policy", "--allow-snapshot").ok().stdout))
    during = []
    aws.on("CreateSnapshots").before(lambda _: during.extend(frozen(node)))
    result = node.run("snapshot", "create", "--keep", "1", "--json").ok("frozen for").json

    assert (during, frozen(node), result["frozen"], result["frozen_ms"] > 0) == (
        [True, True],
        [False, False],
        True,
        True,
    )
    assert {each.volume_id for each in aws.snapshots} == {volume.id for volume in pair}
    listed = node.run("snapshot", "list", "--json").ok().json
    assert {(each["set"], each["state"], each["size_gib"]) for each in listed} == {
        (result["set"], "completed", 1)
    }
    assert set(listed[0]) == {"id", "volume_id", "set", "state", "size_gib", "tags", "created_at"}
    assert [each["volume_id"] for each in node.run("snapshot", "list", "wal", "--json").ok().json] == [
        pair[1].id
    ]

    node.run("down", "--keep-attached").ok()
    for volume in pair:
        aws.detach(volume)
    node.run("snapshot", "create", "--keep", "1").ok("deleted")
    assert (policy.denied, policy.actions - policy.used - {"ec2:AttachVolume", "ec2:DescribeInstances"}) == (
        [],
        set(),
    )
    foreign = aws.add_snapshot(pair[0], pair[0].tags)
    assert not policy.allows("ec2", "DeleteSnapshot", {"SnapshotId": foreign.id})


@pytest.mark.parametrize("ending", ["killed", "refused", "timed out"])
def test_the_file_systems_are_always_thawed(aws: Cloud, node: Ec2Node, ending: str) -> None:
    if ending == "refused":
        aws.on("CreateSnapshots").error("SnapshotLimitExceeded")
        node.run("snapshot", "create").expect(5)
    else:
        held = aws.on("CreateSnapshots").hold()
        run = node.start(
            "snapshot", "create", "--json", "--freeze-timeout", "1s" if ending == "timed out" else "1h"
        )
        aws.wait_for_calls("CreateSnapshots")
        if ending == "killed":
            run.kill()
    node.sh("echo >/mnt/data/thawed; echo >/mnt/wal/thawed")
    if ending == "timed out":
        held.remove()
        assert run.wait().ok().json["frozen"] is False


def test_a_lost_reply_makes_one_set_and_throttling_is_waited_out_thawed(aws: Cloud, node: Ec2Node) -> None:
    aws.on("CreateSnapshots").error("SnapshotCreationPerVolumeRateExceeded")
    aws.on("CreateSnapshots").drop(applied=True)
    assert [back_up(node, "1")] == sets(aws)
    assert len(aws.snapshots) == 2


def test_keep_deletes_only_its_own_older_sets_of_these_volumes(
    aws: Cloud, node: Ec2Node, pair: list[Volume]
) -> None:
    oldest, of_wal_alone = back_up(node, "1", *MANY), back_up(node, "2", "wal", *MANY)
    foreign = [
        aws.add_snapshot(pair[0], pair[0].tags),
        aws.add_snapshot(pair[0], members(aws, oldest)[0].tags),
    ]
    node.run("volume", "snapshot", pair[0].id).ok()
    foreign.append(aws.snapshots[-1])
    whole, broken = back_up(node, "3", *MANY), back_up(node, "4", *MANY)
    members(aws, broken)[0].state = "error"

    newest = back_up(node, "5", "--keep", "2")
    assert all(each in aws.snapshots for each in foreign)
    assert {name: len(members(aws, name)) for name in sets(aws)} == {
        oldest: 1,
        of_wal_alone: 1,
        whole: 2,
        broken: 2,
        newest: 2,
    }


def test_keep_deletes_nothing_unless_the_new_set_is_complete(aws: Cloud, node: Ec2Node) -> None:
    back_up(node, "1")
    aws.delays.snapshot = math.inf
    node.run("snapshot", "create", "--keep", "1", "--timeout", "3s").expect(5)
    run = node.start("snapshot", "create", "--keep", "1")
    wait_until(lambda: len(aws.snapshots) == 6, "the third set")
    aws.snapshots[-2].state, aws.snapshots[-1].state = "completed", "error"
    run.wait().expect(5, "failed")
    node.run("snapshot", "create", "--keep", "1", "--no-wait").expect(2)
    node.run("snapshot", "create", "--keep", "0").expect(2)
    assert not aws.calls("DeleteSnapshot")


def test_delete_takes_a_set_or_a_snapshot(aws: Cloud, node: Ec2Node) -> None:
    first, second = back_up(node, "1"), back_up(node, "2")
    for _ in range(2):
        node.run("snapshot", "delete", first).ok()
    node.run("snapshot", "delete", members(aws, second)[0].id).ok("no longer whole")
    assert len(aws.snapshots) == 1


def test_volumes_on_two_instances_cannot_show_one_moment(
    aws: Cloud, node: Ec2Node, pair: list[Volume]
) -> None:
    node.run("down", "wal").ok()
    aws.attach(pair[1], aws.add_instance())
    node.run("snapshot", "create").expect(6, "different moments")
    assert aws.snapshots == []
    node.run("snapshot", "create", "--no-freeze").ok("different moments")


@pytest.mark.parametrize("flaw", ["missing", "failed", "pending", "never sealed", "alone"])
def test_latest_takes_all_volumes_from_the_newest_whole_set(
    aws: Cloud, node: Ec2Node, pair: list[Volume], launch: Callable[..., Ec2Node], flaw: str
) -> None:
    whole = back_up(node, "whole")
    newer = members(aws, back_up(node, "newer", *(["data"] if flaw == "alone" else [])))
    if flaw == "missing":
        del aws.resources.snapshots[newer[1].id]
    elif flaw in ("failed", "pending"):
        newer[1].state = {"failed": "error"}.get(flaw, flaw)
    elif flaw == "never sealed":
        for each in newer:
            del each.tags["volinit:set-sealed"]
    write_row(node, "lost")
    node.run("down").ok()
    assert (
        members(aws, whole)[0].id in node.run("restore", "--from-snapshot", "latest", "--dry-run").ok().stdout
    )
    for volume in pair:
        aws.remove_volume(volume)

    new = launch()
    new.write(
        "/etc/volinit.toml", CONFIG.replace("mount =", 'create = true\nfrom-snapshot = "latest"\nmount =')
    )
    for role in ROLES:
        new.run("up", role).ok(whole, " old")
    assert rows(new) == ["whole", "whole"]


def test_one_lost_volume_is_not_restored_beside_its_live_companion(
    aws: Cloud, node: Ec2Node, pair: list[Volume], launch: Callable[..., Ec2Node]
) -> None:
    back_up(node, "saved")
    node.run("down").ok()
    aws.remove_volume(pair[1])
    new = launch()
    new.write(
        "/etc/volinit.toml", CONFIG.replace("mount =", 'create = true\nfrom-snapshot = "latest"\nmount =')
    )
    for flags in (["--dry-run"], []):
        new.run("up", "wal", *flags).expect(6, pair[0].id, "volinit restore")
    assert aws.volumes == [pair[0]]
    new.run("restore", "--from-snapshot", "latest").ok()
    new.run("up").ok()
    assert rows(new) == ["saved", "saved"]


def test_a_mount_in_a_container_does_not_pass_for_frozen(node: Ec2Node, pair: list[Volume]) -> None:
    container = node.spawn("unshare", "--mount", "sh", "-c", "echo inside >&2; exec sleep 600")
    container.wait_for_log("inside")
    node.sh("umount /mnt/wal")
    node.run("snapshot", "create").ok("warning", pair[1].id, "cannot be frozen")


def test_a_clone_with_the_same_tags_prunes_only_its_own_sets(
    aws: Cloud, node: Ec2Node, pair: list[Volume], launch: Callable[..., Ec2Node]
) -> None:
    original = back_up(node, "original", "data")
    other = launch()
    other.write("/etc/volinit.toml", CONFIG)
    aws.add_volume(pair[0].tags, fs="ext4", attached_to=other.instance)
    other.run("snapshot", "create", "data", "--keep", "1").ok()
    assert members(aws, original)

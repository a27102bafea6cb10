"""Edits of the selector and the tags never get the service an empty or an old volume."""

from collections.abc import Callable

import pytest

from support.aws import ALWAYS, ZONE_B, Cloud, Ec2Node, Volume
from support.usual import BRIEFLY, CREATE, DATA, DOWN, FILES, TAGS, UP, VOLUME

Launch = Callable[..., Ec2Node]
ADDED = ("--tag", "env=blue")
TWO_TABLES = """
[volume.data]
tag = "cluster=prod"
mount = "/mnt/data"
detach-on-failure = true
[volume.wal]
tag = ["cluster=prod", "role=wal"]
mount = "/mnt/wal"
detach-on-failure = true
"""


@pytest.fixture
def created(aws: Cloud, node: Ec2Node) -> Volume:
    node.run(*UP, *CREATE).ok()
    node.write(f"{DATA}/db", "precious")
    node.reboot()
    aws.log.clear()
    return aws.volumes[0]


@pytest.mark.parametrize("selector", [(*VOLUME, *ADDED), ("--tag", "app=other", "--mount", DATA)])
def test_this_node_creates_nothing(
    aws: Cloud, node: Ec2Node, created: Volume, selector: tuple[str, ...]
) -> None:
    for flags in ((), ("--dry-run",)):
        node.run("up", *selector, *CREATE, *flags).expect(6, created.id, DATA)
    assert aws.changes() == []


@pytest.mark.parametrize("flags", [(), ("--no-attach",)])
def test_this_node_formats_nothing(
    aws: Cloud, node: Ec2Node, created: Volume, flags: tuple[str, ...]
) -> None:
    blank = aws.add_volume(attached_to=node.instance)
    node.run("up", "--id", blank.id, "--mount", DATA, *flags).expect(6, created.id)
    assert blank.is_zeros()


def test_a_replacement_creates_nothing_until_the_advice_is_followed(
    aws: Cloud, launch: Launch, created: Volume
) -> None:
    aws.detach(created)
    successor = launch()
    successor.run("check", *VOLUME, *ADDED, *CREATE).expect(1)
    advice = successor.run(*UP, *ADDED, *CREATE).expect(6, created.id).stderr.split("`")[1]
    assert aws.changes() == []
    successor.run(*advice.split()[1:]).ok()
    successor.run(*UP, *ADDED, *CREATE).ok()
    assert successor.read(f"{DATA}/db") == "precious"


def test_the_path_passes_to_the_volume_that_was_mounted_last(
    aws: Cloud, node: Ec2Node, created: Volume
) -> None:
    restored = aws.add_volume({"copy": "yes"}, files=FILES)
    by_copy = ("up", "-q", "--tag", "copy=yes", "--mount", DATA)
    token = node.run(*by_copy).expect(6, created.id).token
    node.run(*by_copy, "--accept", token).ok()
    node.reboot()
    assert node.run(*by_copy).ok().stderr == ""
    node.reboot()
    node.run(*UP, "--accept", token).expect(6, restored.id)


def test_siblings_and_root_disks_are_no_near_miss(aws: Cloud, launch: Launch) -> None:
    for member in ("etcd-a", "etcd-b", "1", "12"):
        node = launch(root_tags=TAGS)
        assert node.run(*UP, "-q", "--tag", f"member={member}", *CREATE).ok().stderr == ""


def test_a_mounted_volume_that_lost_a_tag(node: Ec2Node, created: Volume) -> None:
    node.run(*UP).ok()
    del created.tags["cluster"]
    node.run(*UP).expect(6, f"volinit volume tag {created.id} cluster=prod")


def test_one_volume_serves_one_name_across_runs(aws: Cloud, node: Ec2Node) -> None:
    volume = aws.add_volume(TAGS | {"role": "wal"}, files=FILES)
    node.write("/etc/volinit.toml", TWO_TABLES)
    node.run("check").expect(1)
    node.run("up", "data").ok()
    node.run("up", "wal").expect(8, volume.id, "data")
    assert node.has_mounted(volume, DATA) and not node.mounted("/mnt/wal")


@pytest.mark.parametrize("flags", [(), ("--dry-run",)])
def test_two_names_exit_8_whichever_is_refused(aws: Cloud, node: Ec2Node, flags: tuple[str, ...]) -> None:
    aws.add_volume(TAGS | {"role": "wal"}, files=FILES, attached_to=node.instance)
    node.write("/etc/volinit.toml", TWO_TABLES.replace("mount =", 'fs = "xfs"\nmount ='))
    for _ in range(8):
        node.run("up", *flags).expect(8, "matches two", "xfs")


@pytest.mark.parametrize("attempt", range(4))
def test_the_loser_of_two_names_undoes_nothing(aws: Cloud, node: Ec2Node, attempt: int) -> None:
    volume = aws.add_volume(TAGS | {"role": "wal"}, files=FILES)
    node.write("/etc/volinit.toml", TWO_TABLES)
    [winner] = [one for one in node.run("up", "--json").expect(8).json if not one["error"]]
    assert node.has_mounted(volume, winner["mount"])


def restore(aws: Cloud, old: Volume) -> Volume:
    old.tags.clear()
    return aws.copy_volume(old, TAGS)


def test_a_full_root_disk_leaves_no_stale_record(aws: Cloud, node: Ec2Node) -> None:
    old = aws.add_volume(TAGS, files=FILES)
    node.sh("mount -t tmpfs -o size=16k root /var/lib")
    node.run(*UP).ok()
    node.run(*DOWN, "--keep-attached").ok()
    restore(aws, old)
    node.sh("! cat /dev/zero >/var/lib/filler")
    node.run(*UP).ok("No space left")
    node.sh(f"umount {DATA}")
    aws.server.stop()
    node.run(*UP, *BRIEFLY).expect(5)


def test_a_slow_answer_beats_the_record(aws: Cloud, node: Ec2Node, created: Volume) -> None:
    restored = restore(aws, created)
    aws.on("DescribeVolumes", times=ALWAYS).delay(3.3)
    node.run(*UP).ok()
    assert node.has_mounted(restored, DATA)


def test_a_state_directory_under_the_mount_point(aws: Cloud, node: Ec2Node) -> None:
    aws.add_volume(TAGS)
    flag = f"--state-dir={DATA}/state"
    assert "lies under" in node.run("check", *VOLUME, flag).ok().stdout
    node.run(*UP, flag).ok("warning", "lies under")


def test_a_pool_waits_for_a_member_that_is_on_its_way(aws: Cloud, launch: Launch) -> None:
    aws.add_volume({"volinit:aside:cluster": "prod", "volinit:move": "1:started"})
    launch(zone=ZONE_B).run(*UP, "--pool", "--pool-size=1", *CREATE, *BRIEFLY).expect(4, "being moved")
    assert aws.changes() == []


@pytest.mark.parametrize("may_detach", [True, False])
def test_a_pools_node_goes_back_to_its_own(
    aws: Cloud, node: Ec2Node, created: Volume, may_detach: bool
) -> None:
    blank = aws.add_volume(TAGS)
    aws.detach(created)
    aws.attach(created, aws.add_instance())
    if not may_detach:
        aws.deny("DetachVolume")
    up = node.start(*UP, "--pool")
    up.wait_for_log(f"is free: {created.id}")
    aws.detach(created)
    up.wait().ok()
    assert node.read(f"{DATA}/db") == "precious"
    assert blank.is_zeros() and (blank.holders == []) == may_detach


def test_no_attach_says_when_the_cloud_was_not_heard(aws: Cloud, node: Ec2Node) -> None:
    volume = aws.add_volume(attached_to=node.instance)
    aws.server.stop()
    [shown] = node.run("up", "--id", volume.id, "--no-attach", "--mount", DATA, "--json").ok().json
    assert shown["offline"] and shown["formatted"]


def test_kops_looks_the_owner_up_first(aws: Cloud, node: Ec2Node) -> None:
    node.run("up", "--kops", "--owner", "nosuchuser").expect(2, "nosuchuser")
    assert aws.log == []


def test_a_node_tag_that_only_aws_may_set(launch: Launch) -> None:
    node, key = launch({"aws:autoscaling:groupName": "etcd"}), "aws:autoscaling:groupName"
    node.run(*UP, "--node-tag", key, *CREATE).expect(2, "reserves")
    node.run(*UP, "--node-tag", key, *BRIEFLY).expect(3, "only AWS can put")


class TestLatest:
    FLAGS = (*UP, "--create", "--from-snapshot", "latest")

    @pytest.mark.parametrize(
        ("fields", "fact"),
        [({"state": "pending", "progress": "97%"}, "97%"), ({"tier": "archive"}, "archived")],
    )
    def test_a_newer_one_that_cannot_be_used_is_named(
        self, aws: Cloud, node: Ec2Node, fields: dict[str, str], fact: str
    ) -> None:
        source = aws.add_volume(files=FILES)
        older = aws.add_snapshot(source, TAGS, started=aws.now() - 7200)
        newer = aws.add_snapshot(source, TAGS, **fields)
        aws.remove_volume(source)
        node.run(*self.FLAGS).ok("warning", newer.id, fact, "2h")
        assert aws.volumes[-1].snapshot_id == older.id

    def test_a_root_disks_is_not_taken(self, aws: Cloud, node: Ec2Node) -> None:
        data = aws.add_snapshot(aws.add_volume(size=100), TAGS, started=aws.now() - 1)
        root = aws.add_snapshot(node.instance.root, TAGS)
        node.run(*self.FLAGS).expect(8, data.id, root.id)
        assert aws.changes() == []

"""`[backup]`, and what the metrics, `status` and `check` say of a node's backups."""

import json
import re
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import pytest

from support import manual, wait_until
from support.aws import ALWAYS, OTHER_REGION, Cloud, Ec2Node, Volume
from support.node import Node
from support.pair import CONFIG, add_pair, back_up, rows

FILE = "/run/volinit.prom"
HISTORIES = "/var/lib/volinit/backups"
HOUR, DAY = 3600, 86400
LATEST = ("restore", "--from-snapshot", "latest")
CACHE = '[volume.cache]\ntag = ["cache=db"]\nmount = "/mnt/cache"\noptional = true'


def configure(node: Node, *lines: str) -> None:
    node.write("/etc/volinit.toml", "\n".join([f'metrics-file = "{FILE}"', CONFIG, "[backup]", *lines]))


def create(node: Node, *flags: str) -> Any:
    return node.run("snapshot", "create", "--json", *flags).ok().json


def gauge(node: Node, name: str) -> dict[str, int]:
    found = re.findall(rf'^volinit_backup_{name}\w*{{volume="(\w+)".*}} (\d+)$', node.read(FILE), re.M)
    return {volume: int(value) for volume, value in found}


def findings(node: Node) -> list[tuple[str, str]]:
    listed = node.run("check", "data", "--json").json
    return [(each["status"], each["message"]) for each in listed if each["check"] == "backup"]


def rewrite_histories(node: Node, **fields: int | None) -> None:
    files = list(node.path(HISTORIES).iterdir())
    assert files
    for file in files:
        file.write_text(json.dumps(json.loads(file.read_text()) | fields))


def test_a_flag_beats_a_later_file_and_that_beats_an_earlier(node: Ec2Node, pair: list[Volume]) -> None:
    configure(node, "keep = 1", "freeze = false")
    node.write("/etc/volinit.d/more.toml", "[backup]\nkeep = 2\n")
    first, second, third = (create(node) for _ in range(3))
    assert (first["frozen"], second["deleted"], third["deleted"]) == (False, [], [first["set"]])
    fourth = create(node, "--keep", "3", "--freeze-timeout", "30s")
    assert (fourth["frozen"], fourth["deleted"]) == (True, [])


def test_no_keep_and_no_wait_delete_nothing(aws: Cloud, node: Ec2Node, pair: list[Volume]) -> None:
    configure(node, "keep = 1")
    first, mine, hasty = create(node), create(node, "--no-keep"), create(node, "--no-wait")
    assert mine["deleted"] == hasty["deleted"] == []
    wait_until(lambda: all(each.state == "completed" for each in aws.snapshots), "the last set")
    assert set(create(node)["deleted"]) == {first["set"], hasty["set"]}


def test_a_bad_value_stops_the_backup_but_not_the_mount(aws: Cloud, node: Ec2Node) -> None:
    add_pair(aws, node)
    for line, fact in {
        "keep = 0": "whole number",
        "keep = [1, 2]": "one value",
        "keep = true": "wrong kind",
        "keep_daily = 7": "keep-daily?",
        "lock = 7": "whole days",
        'lock = "36h"': "whole days",
        'lock = "36501d"': "36500d",
        'copy-to = "eu-west-1, eu-west-2"': "one region",
        'copy-kms-key = "alias/far"': "needs copy-to",
        'freeze-timeout = "never"': "up to 1h",
        'schedule = "0 3 * * *"': "OnCalendar=",
    }.items():
        configure(node, line)
        node.run("up").ok("no backup can be taken", fact)
        node.run("snapshot", "create").expect(2, fact)
    assert aws.snapshots == []
    assert gauge(node, "exit_code") == {"data": 2, "wal": 2}
    assert 'schedule cannot be "0 3' in node.run("check").expect(2).stdout


@pytest.mark.parametrize(
    ("text", "fact"),
    [
        ("keep = 7\n" + CONFIG, "line 1: keep is out of place"),
        (CONFIG + 'schedule = "daily"\n', "under [backup]"),
        (CONFIG + "[volume.wal.backup]\nkeep = 7\n", "under [backup]"),
        (CONFIG + "[[backup]]\nkeep = 7\n", "under [backup]"),
        (CONFIG + "[backups]\nkeep = 7\n", "under [backup]"),
        (CONFIG + '[backup]\nnode-tag = "member"\n', "line 8: node-tag is out of place"),
        (CONFIG + '[backup]\nregion = "eu-west-1"\n', "top of the file"),
    ],
)
def test_a_misplaced_key_stops_every_command(machine: Node, text: str, fact: str) -> None:
    machine.write("/etc/volinit.toml", text)
    machine.run("up").expect(2, fact)


@pytest.mark.parametrize("line", ['lock = "7d"', 'copy-to = "eu-central-1"'])
def test_check_fails_where_the_cloud_can_neither_lock_nor_copy(machine: Node, line: str) -> None:
    configure(machine, line)
    assert "only AWS has" in machine.run("check", "--provider", "local").expect(2).stdout


def test_the_last_success_outlasts_a_failure_other_commands_and_a_reboot(
    aws: Cloud, node: Ec2Node, pair: list[Volume]
) -> None:
    configure(node, 'schedule = "daily"')
    create(node, "--no-wait")
    create(node, "--instance", node.instance.id)
    assert gauge(node, "last_success") == {}
    began = int(time.time())
    create(node)
    assert all(began <= at <= time.time() for at in gauge(node, "last_success").values())
    rewrite_histories(node, last_success=began - 60)
    node.run("snapshot", "create", "--keep", "0").expect(2)
    assert gauge(node, "exit_code") == {"data": 0, "wal": 0}

    aws.on("CreateSnapshot*", times=3).error("UnauthorizedOperation")
    node.run("snapshot", "create").expect(5)
    node.reboot()
    node.run("up").ok()
    assert gauge(node, "last_success") == {"data": began - 60, "wal": began - 60}
    assert gauge(node, "exit_code") == {"data": 5, "wal": 5}
    shown = time.strftime("%FT%TZ", time.gmtime(began - 60))
    assert f"backed up at {shown}; the last backup failed" in node.run("status").ok().stdout
    assert node.run("status", "--json").ok().json[0]["backup"] == {"last_success": shown, "exit": 5}
    assert "UnauthorizedOperation" in dict(findings(node))["failed"]

    create(node)
    assert [status for status, _ in findings(node)] == ["ok"]


@pytest.mark.parametrize("action", ["LockSnapshot", "CopySnapshot"])
def test_a_set_without_its_lock_or_its_copy_is_no_success(
    aws: Cloud, node: Ec2Node, pair: list[Volume], action: str
) -> None:
    far = aws.add_region()
    configure(node, 'schedule = "daily"', 'lock = "1w"', f'copy-to = "{OTHER_REGION}"')
    create(node, "--no-wait")
    assert far.snapshots == []
    refusal = aws.on(action, times=ALWAYS).error("InvalidParameterValue")
    node.run("snapshot", "create").expect(5)
    assert (gauge(node, "last_success"), gauge(node, "exit_code")["data"]) == ({}, 5)
    assert "the last backup failed" in node.run("check").expect(1).stdout

    refusal.remove()
    create(node)
    assert far.snapshots and gauge(node, "last_success").keys() == {"data", "wal"}


def test_an_initramfs_writes_the_new_roots_backups(node: Ec2Node, pair: list[Volume]) -> None:
    configure(node)
    create(node)
    before = gauge(node, "last_success")
    node.reboot()
    node.sh("mkdir -p /srv/root/var/lib; mv /var/lib/volinit /srv/root/var/lib")
    node.sh("touch /run/kmsg; mount --bind /run/kmsg /dev/kmsg")
    node.run("initramfs", "up", "--root", "/srv/root").ok()
    assert gauge(node, "last_success") == before != {}


def test_a_failure_with_no_schedule_is_a_warning(aws: Cloud, node: Ec2Node, pair: list[Volume]) -> None:
    aws.on("CreateSnapshot*", times=3).error("UnauthorizedOperation")
    node.run("snapshot", "create").expect(5)
    assert "the last backup failed" in node.run("check").ok().stdout


def test_a_backup_is_overdue_only_once_the_node_has_had_its_chance(
    aws: Cloud, node: Ec2Node, pair: list[Volume]
) -> None:
    configure(node, 'schedule = "daily"')
    node.sh("mount -t tmpfs units /etc/systemd/system")
    node.run("install").ok()
    assert findings(node) == [("ok", "no backup is known, and none is overdue yet")]
    long_ago = int(time.time()) - 2 * DAY
    rewrite_histories(node, last_success=long_ago)
    assert [status for status, _ in findings(node)] == ["warning"]
    for last in (long_ago, None):
        rewrite_histories(node, scheduled_since=long_ago, last_success=last)
        assert "a backup is overdue" in node.run("check").expect(1).stdout

    configure(node)
    node.run("install").ok()
    assert (findings(node), gauge(node, "deadline")) == ([], {})


def test_a_replacement_counts_the_whole_sets_of_the_node_before(
    aws: Cloud, node: Ec2Node, pair: list[Volume], launch: Callable[..., Ec2Node]
) -> None:
    taken = create(node)
    node.run("down").ok()
    replacement = launch()
    configure(replacement, 'schedule = "daily"')
    replacement.run("up").ok()
    rewrite_histories(replacement, scheduled_since=int(time.time()) - 2 * DAY)
    [(status, message)] = findings(replacement)
    assert status == "ok" and "the last backup is of" in message

    [log] = [each["id"] for each in taken["snapshots"] if each["volume_id"] == pair[1].id]
    replacement.run("snapshot", "delete", log).ok()
    assert findings(replacement) == [("failed", "a backup is overdue: no backup is known")]


def test_another_pool_members_set_is_not_this_ones_backup(aws: Cloud, launch: Callable[..., Ec2Node]) -> None:
    config = '[volume.data]\ntag = ["pool=a"]\npool = true\nmount = "/mnt/data"\n[backup]\nschedule = "daily"'
    one, other = launch(), launch()
    for each in one, other:
        aws.add_volume({"pool": "a"})
        each.write("/etc/volinit.toml", config)
        each.run("up").ok()
    create(other)
    for each in one, other:
        rewrite_histories(each, scheduled_since=int(time.time()) - 2 * DAY, last_success=None)
    assert [status for each in (one, other) for status, _ in findings(each)] == ["failed", "ok"]


def test_a_set_that_lacks_a_companion_is_no_backup(node: Ec2Node, pair: list[Volume]) -> None:
    configure(node, 'schedule = "daily"')
    node.run("up").ok()
    create(node, "data")
    create(node, "wal")
    rewrite_histories(node, scheduled_since=int(time.time()) - 2 * DAY)
    assert findings(node) == [("failed", "a backup is overdue: no backup is known")]
    assert gauge(node, "last_success") == {}
    create(node, "wal", "data")
    assert gauge(node, "last_success").keys() == {"data", "wal"}


@pytest.mark.parametrize("typo", ['size = "big"', '[volume.more]\ntag = ["more=db"]'])
def test_a_mistake_in_a_table_silences_no_alert(node: Ec2Node, pair: list[Volume], typo: str) -> None:
    configure(node, 'schedule = "daily"')
    create(node)
    node.write("/etc/volinit.toml", node.read("/etc/volinit.toml").replace("[backup]", f"{typo}\n[backup]"))
    node.run("snapshot", "create").expect(2)
    assert gauge(node, "deadline").keys() == {"data", "wal"}


def test_a_standby_or_an_image_owes_no_backup(machine: Node) -> None:
    configure(machine, 'schedule = "daily"')
    machine.sh("mount -t tmpfs units /etc/systemd/system")
    machine.run("install").ok()
    assert gauge(machine, "deadline") == {}
    assert not machine.path(HISTORIES).exists()


def test_a_node_that_gave_its_volume_away_owes_no_backup(node: Ec2Node, pair: list[Volume]) -> None:
    configure(node, 'schedule = "daily"')
    create(node)
    node.run("down", "--keep-attached").ok()
    assert gauge(node, "deadline").keys() == {"data", "wal"}
    node.run("down").ok()
    assert (gauge(node, "deadline"), len(gauge(node, "last_success"))) == ({}, 2)
    create(node, "--no-keep")
    assert gauge(node, "deadline") == {}


def test_a_failure_raises_an_alert_while_the_node_has_the_volume(
    aws: Cloud, node: Ec2Node, pair: list[Volume]
) -> None:
    def alerts() -> tuple[dict[str, int], set[str]]:
        return gauge(node, "exit_code"), set(gauge(node, "deadline"))

    failing = {"data": 5, "wal": 5}, {"data", "wal"}
    configure(node, 'schedule = "daily"')
    create(node)
    aws.deny("ec2:CreateSnapshots", "ec2:CreateSnapshot")
    node.run("snapshot", "create").expect(5)
    node.run("down", "--keep-attached").ok()
    node.reboot()
    node.write("/mnt/data/stray", "in the way")
    node.run("up").expect(6)
    assert alerts() == failing

    node.sh("rm /mnt/data/stray")
    node.run("volume", "detach", pair[0].id).ok()
    assert alerts() == ({"wal": 5}, {"wal"})
    node.run("down").ok()
    assert alerts() == ({}, set())
    assert [status for status, _ in findings(node)] == ["ok"]
    node.run("up").ok()
    assert alerts() == failing

    node.run("down").ok()
    node.run("snapshot", "create").expect(5)
    assert alerts() == (failing[0], set())


def test_an_absent_optional_volume_stops_no_backup(aws: Cloud, node: Ec2Node, pair: list[Volume]) -> None:
    configure(node, 'schedule = "daily"', "keep = 1", CACHE)
    conditions = re.findall("ConditionPathIsMountPoint=(.*)", node.run("install", "--print").ok().stdout)
    assert conditions == ["/mnt/data", "/mnt/wal"]
    node.run("snapshot", "create", "data", "wal", "cache").expect(3)
    first = node.run("snapshot", "create").ok("without the optional volume cache").stdout.strip()
    assert (gauge(node, "exit_code"), gauge(node, "deadline").keys()) == (
        {"data": 0, "wal": 0},
        {"data", "wal"},
    )

    aws.add_volume({"cache": "db"})
    node.run("up").ok()
    node.run("down", "cache", "--keep-attached").ok()
    second = create(node)
    assert (len(second["snapshots"]), second["deleted"]) == (2, [first])
    assert "cache" in gauge(node, "deadline").keys() - gauge(node, "last_success").keys()


@pytest.mark.parametrize("others", ["required", "optional"])
def test_an_optional_volume_is_restored_only_from_a_set_that_has_it(
    aws: Cloud, node: Ec2Node, pair: list[Volume], others: str
) -> None:
    config = CONFIG.replace("mount =", "optional = true\nmount =") if others == "optional" else CONFIG
    node.write("/etc/volinit.toml", f'{config}{CACHE}\n[backup]\nschedule = "daily"')
    assert ("MountPoint=|/mnt/cache" in node.run("install", "--print").ok().stdout) == (others == "optional")
    cache = aws.add_volume({"cache": "db"})
    node.run("up").ok()
    with_cache = back_up(node, "monday")
    node.run("down", "cache").ok()
    aws.remove_volume(cache)
    back_up(node, "tuesday")
    node.run("down", "data", "wal").ok()

    node.run(*LATEST).ok("without the optional volume cache")
    node.run("up", "data", "wal").ok()
    assert rows(node) == ["tuesday"] * 2
    node.run("down", "data", "wal").ok()
    node.run("restore", "--from-snapshot", with_cache).ok()
    node.run("up").ok()
    assert rows(node) == ["monday"] * 2


def test_the_manuals_edit_for_a_lost_region_drops_the_copy_key_too(node: Ec2Node, pair: list[Volume]) -> None:
    configure(node, f'copy-to = "{OTHER_REGION}"', 'copy-kms-key = "alias/copies"')
    [edit] = re.findall("^sed .*", manual.read("docs/disasters.md"), re.M)
    node.sh(edit)
    assert create(node)["copies"] == []


def test_the_deadline_follows_an_uneven_schedule_and_the_machines_zone(
    aws: Cloud, node: Ec2Node, pair: list[Volume]
) -> None:
    friday = int(datetime(2026, 1, 2, 3, 0, 30, tzinfo=UTC).timestamp())
    aws.deny("ec2:CreateSnapshots", "ec2:CreateSnapshot")
    for schedule, zone, allowed in [
        ("Mon..Fri 03:00", "UTC", 3 * DAY + 12 * HOUR),
        ("Mon..Fri 12:00", "Asia/Tokyo", 3 * DAY + 12 * HOUR),
        ("hourly", "Africa/Abidjan", 2 * HOUR),
        ("*:0/5", "UTC", 300 + HOUR),
    ]:
        node.sh(f"ln -sf /usr/share/zoneinfo/{zone} /etc/localtime")
        configure(node, f'schedule = "{schedule}"')
        node.run("up").ok()
        rewrite_histories(node, scheduled_since=0, last_success=friday)
        node.run("snapshot", "create", env={"TZ": "America/Lima"}).expect(5)
        assert gauge(node, "deadline")["data"] == friday - 30 + allowed, schedule


def test_a_history_that_cannot_be_read_or_written_fails_nothing(node: Ec2Node, pair: list[Volume]) -> None:
    configure(node, 'schedule = "daily"')
    create(node)
    rewrite_histories(node, version=2)
    assert "backed up" not in node.run("status").ok().stdout
    node.sh(f"rm -r {HISTORIES}; touch {HISTORIES}")
    node.run("snapshot", "create").ok("cannot note the backups")

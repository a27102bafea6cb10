"""Debian's PostgreSQL, with its data and its WAL on two volumes."""

import re
from collections.abc import Callable

import pytest

from support import wait_until
from support.aws import Cloud, Ec2Node, Volume
from support.postgresql import BALANCES, EXAMPLE, Database

Launch = Callable[..., Ec2Node]


@pytest.fixture
def volumes(aws: Cloud) -> list[Volume]:
    return [aws.add_volume({"app": "db", "role": role}) for role in ("data", "wal")]


@pytest.fixture
def production(node: Ec2Node, volumes: list[Volume]) -> Database:
    database = Database(node)
    node.run("up").ok("copied")
    return database.start()


def test_a_baked_image_boots_and_a_replacement_with_another_user_id_has_the_rows(
    aws: Cloud, production: Database, launch: Launch
) -> None:
    production.ask("create table kept as select 42")
    production.node.shut_down()
    aws.terminate(production.node.instance)

    replacement = Database(launch(), user_id=4321)
    assert "copied" not in replacement.node.run("up").ok("giving the files").stderr
    assert replacement.start().ask("select * from kept") == "42"


@pytest.mark.parametrize("count", [2, pytest.param(20, marks=[pytest.mark.full, pytest.mark.timeout(1200)])])
def test_every_set_taken_under_load_restores_on_another_node(
    aws: Cloud, production: Database, launch: Launch, count: int
) -> None:
    production.put_under_load()
    taken = []
    for _ in range(count):
        committed = production.history()
        taken.append((production.node.run("snapshot", "create", "--no-keep", "--json").ok().json, committed))
        wait_until(lambda committed=committed: production.history() > committed + 20, "more transactions")
    print("frozen for", sorted(each["frozen_ms"] for each, _ in taken), "ms")
    production.node.shut_down()
    aws.terminate(production.node.instance)

    other = Database(launch())
    for each, committed in taken:
        other.node.run("restore", "--from-snapshot", each["set"]).ok()
        other.node.run("up").ok()
        assert len(set(other.start().ask(BALANCES).split("|"))) == 1
        assert other.history() >= committed
        other.stop()
        other.node.run("down").ok()
        for volume in [each for each in aws.volumes if "app" not in each.tags]:
            volume.file.unlink(missing_ok=True)


def test_snapshots_one_after_the_other_can_fail_that(
    aws: Cloud, production: Database, volumes: list[Volume], launch: Launch
) -> None:
    production.put_under_load()
    snapshots = {}
    for name, volume in (("wal", volumes[1]), ("data", volumes[0])):
        snapshots[name] = production.node.run("volume", "snapshot", volume.id).ok().stdout.strip()
        production.ask("checkpoint")
    production.node.shut_down()
    aws.terminate(production.node.instance)

    other = Database(launch())
    for name, snapshot in snapshots.items():
        alone = ("restore", name, "--from-snapshot", snapshot)
        other.node.run(*alone, "--accept", other.node.run(*alone).expect(6, "belongs with").token).ok()
    refusal = other.node.run("up").expect(6, "different moments")
    other.node.run("up", "--accept", refusal.token).ok()
    with pytest.raises(AssertionError, match="could not locate a valid checkpoint record"):
        other.start()


def test_the_timers_backup_passes_a_drill_that_leaves_production_alone(
    aws: Cloud, production: Database, volumes: list[Volume], launch: Launch
) -> None:
    node = production.node
    node.sh("mount -t tmpfs units /etc/systemd/system")
    node.run("install").ok()
    [command] = re.findall("ExecStart=(.*)", node.read("/etc/systemd/system/volinit-backup.service"))
    name = node.sh(command)
    tags = [dict(volume.tags) for volume in volumes]

    spare = Database(launch(), user_id=4321).node
    drill = (EXAMPLE / "restore-drill").read_text().replace("/15/", f"/{production.version}/")
    for each in (node, spare):
        each.write("/run/restore-drill", drill, 0o755)
    node.spawn("/run/restore-drill", name).wait().expect(1, "mounted")
    assert "count = " in spare.spawn("/run/restore-drill", name).wait().ok().stdout
    wait_until(lambda: aws.volumes == volumes, "the copies to go")
    assert [volume.tags for volume in volumes] == tags
    assert production.ask("select 1") == "1"

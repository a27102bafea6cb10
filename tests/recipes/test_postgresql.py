"""Debian's PostgreSQL, as docs/recipes.md sets it up."""

import os
import re
import signal
import subprocess
from collections.abc import Callable
from pathlib import Path

import pytest

from support import manual, postgresql17, wait_until
from support.aws import Cloud, Ec2Node, Volume
from support.postgresql import BALANCES, DATA, WAL, Database, config, shown

Launch = Callable[..., Ec2Node]


@pytest.fixture
def volumes(aws: Cloud) -> list[Volume]:
    return [aws.add_volume({"app": "db", "role": role}) for role in ("data", "wal")]


@pytest.fixture
def production(node: Ec2Node, volumes: list[Volume]) -> Database:
    database = Database(node)
    node.run("up").ok("copied")
    return database.start()


def retire(aws: Cloud, database: Database) -> None:
    database.node.shut_down()
    aws.terminate(database.node.instance)


def rejects_postgres(database: Database) -> bool:
    return "pg_hba.conf rejects" in database.spawn("psql -c '' template1").wait().stderr


def edit_the_rules(database: Database) -> None:
    database.node.sh("sed -i '1i local template1 all reject' /etc/postgresql/*/main/pg_hba.conf")


@pytest.mark.parametrize("wal", [False, True])
def test_a_replacement_with_another_user_id_has_the_rows_and_the_settings(
    aws: Cloud, node: Ec2Node, volumes: list[Volume], launch: Launch, wal: bool
) -> None:
    first = Database(node, wal=wal)
    node.run("up").ok("copied")
    first.start().ask("create table kept as select 42")
    assert not rejects_postgres(first)
    edit_the_rules(first)
    retire(aws, first)

    replacement = Database(launch(), user_id=4321, wal=wal)
    assert "copied" not in replacement.node.run("up").ok("giving the files").stderr
    assert replacement.start().ask("select * from kept") == "42"
    assert rejects_postgres(replacement)


def test_a_log_or_a_tablespace_on_the_root_disk_stops_the_start(
    aws: Cloud, node: Ec2Node, volumes: list[Volume]
) -> None:
    database = Database(node)
    cluster = f"{database.version}-main"
    node.write("/etc/volinit.toml", config(wal=False))
    node.run("up").ok()
    database.check(cluster).expect(1, f"{WAL}/main is on the node's own disk")

    node.write("/etc/volinit.toml", config(wal=True))
    node.run("up").ok("copied")
    node.sh("install -d -o postgres /var/lib/space")
    database.start().ask("create tablespace space location '/var/lib/space'")
    database.check(cluster).expect(1, "/var/lib/space is on the node's own disk")


@pytest.mark.full
def test_volumes_that_were_filled_without_the_bind_get_the_settings(
    aws: Cloud, node: Ec2Node, volumes: list[Volume], launch: Launch
) -> None:
    old = Database(node)
    node.write("/etc/volinit.toml", re.sub("bind = .*", "", config(wal=True)))
    node.run("up").ok()
    old.start().ask("create table kept as select 42")
    edit_the_rules(old)
    earlier = node.run("snapshot", "create").ok().stdout.strip()
    old.stop()
    node.write("/etc/volinit.toml", config(wal=True))
    node.run("up").expect(6, "/etc/postgresql")

    node.sh(shown("mountpoint "))
    node.reboot()
    node.run("up").ok()
    old.set_up()
    assert rejects_postgres(old.start())
    retire(aws, old)

    replacement = Database(launch())
    replacement.node.sh("install -d -o postgres /mnt/saved")
    replacement.node.sh(
        'restore-drill "$1" postgres "$2"', earlier, "copy kept to '/mnt/saved/kept'; select true"
    )
    assert replacement.node.read("/mnt/saved/kept") == "42\n"
    replacement.node.run("up").ok()
    assert replacement.start().ask("select * from kept") == "42"
    assert rejects_postgres(replacement)


@pytest.mark.parametrize("is_replaced", [False, pytest.param(True, marks=pytest.mark.full)])
def test_a_set_from_before_the_bind_can_be_started(
    aws: Cloud, node: Ec2Node, volumes: list[Volume], launch: Launch, is_replaced: bool
) -> None:
    database = Database(node)
    node.write("/etc/volinit.toml", re.sub("bind = .*", "", config(wal=True)))
    node.run("up").ok()
    database.start().ask("create table kept as select 42")
    earlier = node.run("snapshot", "create").ok().stdout.strip()
    database.stop()
    node.sh(shown("mountpoint "))
    node.write("/etc/volinit.toml", config(wal=True))
    node.reboot()
    node.run("up").ok()
    database.set_up()
    node.run("down").ok()
    if is_replaced:
        retire(aws, database)
        database = Database(node := launch(), user_id=4321)

    node.run("restore", "--from-snapshot", earlier).ok()
    # Without the volume, the upgrade's step must write nothing.
    assert node.spawn("sh", "-c", shown("mountpoint ")).wait().code != 0
    assert not node.path(f"{DATA}/etc").exists()
    token = node.run("up").expect(6, "/etc/postgresql holds files").token
    node.sh(shown("settings=").replace("PASTE_TOKEN", token))
    node.reboot()
    node.run("up").ok()
    database.set_up()
    assert database.start().ask("select * from kept") == "42"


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
    retire(aws, production)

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
    retire(aws, production)

    other = Database(launch())
    for name, snapshot in snapshots.items():
        alone = ("restore", name, "--from-snapshot", snapshot)
        other.node.run(*alone, "--accept", other.node.run(*alone).expect(6, "belongs with").token).ok()
    refusal = other.node.run("up").expect(6, "different moments")
    other.node.run("up", "--accept", refusal.token).ok()
    with pytest.raises(AssertionError, match="could not locate a valid checkpoint record"):
        other.start()


def back_up(database: Database) -> str:
    unit = database.node.read("/etc/systemd/system/volinit-backup.service")
    return database.node.sh(re.findall("^ExecStart=(.*)", unit, re.M)[0])


@pytest.mark.parametrize("wal", [pytest.param(False, marks=pytest.mark.full), True])
def test_the_drill_judges_the_rows_and_leaves_production_alone(
    aws: Cloud, node: Ec2Node, volumes: list[Volume], launch: Launch, wal: bool
) -> None:
    production = Database(node, wal=wal)
    node.run("up").ok()
    production.start().ask("create database shop")
    production.spawn("psql shop -c 'create table orders as select now() as placed'").wait().ok()
    good = back_up(production)
    tags = [dict(volume.tags) for volume in volumes]
    spare = Database(launch(), user_id=4321, wal=wal).node

    node.spawn("restore-drill").wait().expect(1, "mounted")
    assert spare.sh(shown("restore-drill ")) == f"{good} is good: 1 rows"
    production.spawn("psql shop -c 'drop table orders'").wait().ok()
    dropped = back_up(production)
    spare.spawn("restore-drill").wait().expect(1, f"{dropped} has no rows")
    query = "select count(*) > 1 from orders"
    spare.spawn("restore-drill", good, "shop", query).wait().expect(1, "returned 'f'")

    wait_until(lambda: aws.volumes == volumes, "the copies to go")
    assert [volume.tags for volume in volumes] == tags
    assert "restore-drill" not in spare.sh("ls /run")
    assert production.ask("select 1") == "1"


@pytest.mark.full
def test_the_drill_fails_on_a_damaged_table_and_on_bad_arguments(
    aws: Cloud, production: Database, volumes: list[Volume], launch: Launch
) -> None:
    production.ask("create table fine as select 1; create table torn as select 1")
    file = production.ask("select pg_relation_filepath('torn')")
    production.stop()
    production.node.write(f"{DATA}/{production.version}/main/{file}", b"\xff" * 8192, 0o600)
    back_up(production)

    spare = Database(launch()).node
    spare.spawn("restore-drill").wait().expect(1, "invalid page", "cannot be read")
    made = len(aws.calls("CreateVolume"))
    spare.spawn("restore-drill", "latest", "shop").wait().expect(1, "usage")
    assert spare.spawn("restore-drill", "set-20200101-000000-0000").wait().code != 0
    assert len(aws.calls("CreateVolume")) == made
    wait_until(lambda: aws.volumes == volumes, "the copies to go")


@pytest.mark.full
@pytest.mark.parametrize(
    ("key", "then", "file", "harm", "finding"),
    [
        (
            "primary key",
            "",
            "t_pkey",
            "dd if=/dev/urandom bs=8k seek=3 count=1 conv=notrunc of=",
            "invalid page",
        ),
        ("primary key", "", "t", "truncate -s8k ", "could not read block"),
        ("primary key", "vacuum t", "t", "truncate -s8k ", "fewer than"),
        ("", "analyze t", "t", "truncate -s8k ", "fewer than"),
        # Only pg_amcheck looks at a partial index.
        ("", "create index i on t (id) where id > 0", "i", "truncate -s16k ", "btree index"),
    ],
    ids=["index", "short", "short-and-vacuumed", "short-with-no-index", "partial-index"],
)
def test_the_drill_finds_damage_that_a_dump_does_not(
    production: Database, launch: Launch, key: str, then: str, file: str, harm: str, finding: str
) -> None:
    production.ask(f"create table t (id int {key}) with (autovacuum_enabled = off)")
    production.ask("insert into t select generate_series(1, 20000)")
    production.ask(then)
    path = production.ask(f"select pg_relation_filepath('{file}')")
    production.stop()
    production.node.sh(f"{harm}{DATA}/{production.version}/main/{path}")
    back_up(production)
    Database(launch()).node.spawn("restore-drill").wait().expect(1, finding, "damaged table or index")


@pytest.mark.full
def test_other_places_and_names_and_a_list_of_versions_from_another_editor(
    aws: Cloud, node: Ec2Node, volumes: list[Volume], launch: Launch
) -> None:
    space = f"{DATA}-ts-data"
    volumes.append(aws.add_volume({"app": "db", "role": "ts"}))
    more = f'[volume.ts-data]\ntag = ["app=db", "role=ts"]\nmount = "{space}"\nowner = "postgres:postgres"\n'
    production = Database(node)
    version = production.version
    node.write("/etc/volinit.toml", config(wal=True) + more)
    node.sh(
        f"mv {DATA}/{version}/main {DATA}/data; pg_conftool {version} main set data_directory {DATA}/data"
    )
    node.run("up").ok()
    production.start().ask(f"create tablespace space location '{space}'")
    production.ask("create table kept (id int primary key) tablespace space; insert into kept values (1)")
    production.ask('create database "a=b c"')
    node.write(f"{DATA}/major-versions", f"{version}\r\n\r\n\n")
    production.check().ok()
    production.check(f"{version}-main").ok()
    good = back_up(production)

    spare = Database(launch()).node
    spare.write("/etc/volinit.toml", config(wal=True) + more)
    assert spare.sh("restore-drill") == f"{good} is good: 1 rows"
    wait_until(lambda: aws.volumes == volumes, "the copies to go")


@pytest.mark.full
def test_a_drill_reaches_no_other_server_and_cleans_up_when_interrupted(
    aws: Cloud, production: Database, volumes: list[Volume], launch: Launch
) -> None:
    production.ask("create table kept as select 42")
    production.node.sh(f"pg_conftool {production.version} main set archive_mode on")
    production.node.sh(f"pg_conftool {production.version} main set archive_command 'touch /mnt/archive/%f'")
    back_up(production)
    spare = Database(launch()).node
    spare.sh("install -d -o postgres /mnt/archive")

    query = "select pg_switch_wal(); copy kept to '/mnt/archive/begun'; select pg_sleep(600)"
    drill = spare.spawn("restore-drill", "latest", "postgres", query)
    wait_until(lambda: spare.path("/mnt/archive/begun").exists() or not drill.running, "the query")
    server = spare.sh("head -n1 /run/restore-drill.*/copies/data/*/main/postmaster.pid")
    assert os.readlink(f"/proc/{server}/ns/net") != os.readlink("/proc/self/ns/net")
    os.killpg(drill.pid, signal.SIGTERM)
    assert drill.wait().code != 0
    assert spare.sh("ls /mnt/archive") == "begun"
    wait_until(lambda: aws.volumes == volumes, "the copies to go")


Install17 = Callable[..., None]


@pytest.fixture
def install_17(scratch: Path) -> Install17:
    """Puts PostgreSQL 17 where Debian's tools look for it. Ask for this before any node is made."""
    source = scratch / "17"
    subprocess.run(
        ["mount", "--bind", "--mkdir", "--read-only", postgresql17.directory(), source], check=True
    )

    def install(node: Ec2Node, *, keep_old: bool) -> None:
        node.sh("mkdir /run/versions")
        if keep_old:
            node.sh(
                'cd /usr/lib/postgresql; for v in *; do mount --bind --mkdir "$v" "/run/versions/$v"; done'
            )
        node.sh('mount --bind --mkdir "$1" /run/versions/17', source)
        node.sh("mount --rbind /run/versions /usr/lib/postgresql")

    return install


@pytest.mark.full
@pytest.mark.postgresql17
def test_an_image_of_another_major_version_starts_nothing(
    install_17: Install17, aws: Cloud, production: Database, launch: Launch
) -> None:
    production.ask("create table kept as select 42")
    back_up(production)
    retire(aws, production)

    node = launch()
    install_17(node, keep_old=False)
    newer = Database(node)
    assert newer.version == 17
    advice = f"Install postgresql-{production.version}"
    node.spawn("restore-drill").wait().expect(1, advice)
    node.run("up").ok()
    newer.check().expect(1, advice)
    newer.check("17-main").expect(1, "not PostgreSQL 17's")
    # The package does this if it is installed once the volume is mounted.
    newer.create_cluster(17)
    newer.check("17-main").expect(1, "not PostgreSQL 17's")
    node.sh(f"rm {DATA}/major-versions")
    newer.check("17-main").expect(1, "several major versions")
    retire(aws, newer)

    same = Database(launch())
    same.node.run("up").ok()
    same.node.write(f"{DATA}/major-versions", f"{same.version}\n")
    assert same.start().ask("select * from kept") == "42"


@pytest.mark.full
@pytest.mark.postgresql17
def test_the_steps_that_change_the_major_version(
    install_17: Install17, aws: Cloud, production: Database, launch: Launch
) -> None:
    production.ask("create table kept as select 42")
    old, node = production.version, production.node
    install_17(node, keep_old=True)
    production.create_cluster(17)
    production.check("17-main").expect(1)
    production.check(f"{old}-main").ok()
    node.sh("mount -t tmpfs logs /var/log/postgresql; pg_dropcluster 17 main")
    [setting] = re.findall("`(waldir = .*?)`", manual.prose("docs/recipes.md"))
    node.sh('echo "$1" >>/etc/postgresql-common/createcluster.conf', setting)
    node.sh(f"echo 17 >>{DATA}/major-versions; pg_upgradecluster {old} main")
    node.sh(f"pg_dropcluster {old} main; sed -i /^{old}$/d {DATA}/major-versions")
    retire(aws, production)

    node = launch()
    install_17(node, keep_old=False)
    newer = Database(node)
    node.sh("mount -t tmpfs logs /var/log/postgresql")
    node.run("up").ok()
    assert newer.start().ask("select * from kept") == "42"

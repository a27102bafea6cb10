"""The PostgreSQL recipe under systemd. tests/recipes has its other cases, which need no boot."""

from collections.abc import Callable

import pytest

from support import BINARY
from support.aws import Cloud, Ec2Node
from support.postgresql import DATA, EXAMPLE, Database, config, shown
from support.vm import Ec2Machine, Guest, RootDisk

pytestmark = [pytest.mark.full, pytest.mark.timeout(1800)]
CLUSTER = "postgresql@15-main.service"
SECOND = "postgresql@15-shop.service"
PSQL = "cd /; runuser -u postgres -- psql --no-align --tuples-only"


def from_the_recipe(disk: RootDisk) -> Guest:
    with disk.mounted() as root:
        root.run("dpkg --install --force-depends /srv/postgresql/*.deb")
        root.write("/usr/bin/volinit", BINARY)
        root.write("/etc/volinit.toml", config(wal=False))
        for file in EXAMPLE.iterdir():
            root.write(f"/srv/example/{file.name}", file)
        root.run(f"cd /srv/example\n{shown('install ')}")
    return disk.guest()


def wait_for_postgresql(vm: Ec2Machine, cluster: str = CLUSTER) -> None:
    vm.wait_until(lambda: vm.state("postgresql") in ("active", "failed"), "PostgreSQL", pause=1)
    assert (vm.state("postgresql"), vm.state(cluster)) == ("active", "active")


def test_a_replacement_has_the_rows_and_the_rules(
    aws: Cloud, boot: Callable[..., Ec2Machine], new_disk: Callable[..., RootDisk]
) -> None:
    volume = aws.add_volume({"app": "db", "role": "data"})
    first = boot(from_the_recipe(new_disk()))
    wait_for_postgresql(first)
    first.check(f"{PSQL} --command 'create table kept as select 42'")
    first.check("sed -i '1i local template1 all reject' /etc/postgresql/15/main/pg_hba.conf; sync")
    first.cut_power()
    aws.terminate(first.instance)

    vm = boot(from_the_recipe(new_disk()))
    wait_for_postgresql(vm)
    assert vm.volume_at(DATA) == volume.id
    assert vm.check(f"{PSQL} --command 'select * from kept'") == "42"
    assert "pg_hba.conf rejects" in vm.check(f"{PSQL} --command '' template1 2>&1 || true")


def test_the_volume_says_which_clusters_start_and_another_version_fails(
    aws: Cloud, node: Ec2Node, boot: Callable[..., Ec2Machine], new_disk: Callable[..., RootDisk]
) -> None:
    aws.add_volume({"app": "db", "role": "data"})
    database = Database(node, wal=False)
    # This node has no firmware ID, so the guest would take a copy from here for its own.
    node.sh(f"rm -r /etc/postgresql/15 {DATA}/15")
    assert "copied" not in node.run("up").ok().stderr
    database.create_cluster(15)
    node.sh("pg_createcluster 15 shop -l /run/postgresql/shop -o ssl=off -- --no-sync --no-locale")
    node.sh("echo manual >/etc/postgresql/15/main/start.conf")
    node.run("down").ok()

    # The root disk knows only `main`, and has it as `auto`.
    vm = boot(from_the_recipe(new_disk()))
    wait_for_postgresql(vm, SECOND)
    assert vm.state(CLUSTER) == "inactive"
    vm.check("echo auto >/etc/postgresql/15/main/start.conf; systemctl restart postgresql")
    assert (vm.state(CLUSTER), vm.state(SECOND)) == ("active", "active")

    # To this image, the data now looks like another version's.
    vm.check(f"systemctl stop volinit-data && systemctl start {CLUSTER}; echo 14 >{DATA}/major-versions")
    assert vm.run("systemctl stop postgresql postgresql@15-main; systemctl start postgresql").code != 0
    assert (vm.state("postgresql"), vm.state(CLUSTER)) == ("failed", "failed")
    log = vm.check("journalctl --sync; journalctl --output cat")
    assert "Install postgresql-14" in log and "not PostgreSQL 15's" in log

"""The PostgreSQL recipe under systemd. tests/recipes has its other cases, which need no boot."""

from collections.abc import Callable

import pytest

from support import BINARY
from support.aws import Cloud
from support.postgresql import DATA, EXAMPLE, config, shown
from support.vm import Ec2Machine, Guest, RootDisk

pytestmark = [pytest.mark.full, pytest.mark.timeout(1800)]
CLUSTER = "postgresql@15-main.service"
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


def wait_for_postgresql(vm: Ec2Machine) -> None:
    vm.wait_until(lambda: vm.state("postgresql") in ("active", "failed"), "PostgreSQL", pause=1)
    assert (vm.state("postgresql"), vm.state(CLUSTER)) == ("active", "active")


def test_a_replacement_has_the_rows_and_the_rules_and_another_version_fails(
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

    # To this image, the data now looks like another version's.
    vm.check(f"systemctl stop volinit-data && systemctl start {CLUSTER}; echo 14 >{DATA}/major-versions")
    assert vm.run("systemctl stop postgresql postgresql@15-main; systemctl start postgresql").code != 0
    assert (vm.state("postgresql"), vm.state(CLUSTER)) == ("failed", "failed")
    log = vm.check("journalctl --sync; journalctl --output cat")
    assert "Install postgresql-14" in log and "not PostgreSQL 15's" in log

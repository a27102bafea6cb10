"""Ways in which systemd can start a service without its volume, or never start it."""

from collections.abc import Callable

import pytest

from support.aws import ALWAYS, Cloud
from support.vm import Ec2Machine, RootDisk

pytestmark = pytest.mark.timeout(1800)
Boot = Callable[..., Ec2Machine]
DATA = "/var/lib/postgresql"
UNIT = "volinit-db.service"
CLUSTER = "postgresql@15-main.service"
CONFIG = f"""
[volume.db]
tag = ["role=db"]
mount = "{DATA}"
owner = "postgres:postgres"
existing-files = "copy"
before = ["postgresql.service"]
"""
SANDBOXED = """
[Service]
Type=oneshot
PrivateTmp=yes
ExecStartPre={prefix}/usr/bin/volinit up --tag role=app --mount /srv/app
ExecStart=/usr/bin/touch /srv/app/started
"""


def query(vm: Ec2Machine, sql: str) -> str:
    return vm.check(f"cd /; runuser -u postgres -- psql --no-align --tuples-only --command '{sql}'")


def test_an_umbrella_unit_a_sandbox_and_a_denial_that_is_lifted(
    aws: Cloud, boot: Boot, installed: RootDisk, new_disk: Callable[..., RootDisk]
) -> None:
    disk = new_disk(installed)
    with disk.mounted() as root:
        root.write("/etc/volinit.toml", CONFIG)
        root.run("volinit install && dpkg --install --force-depends /srv/postgresql/*.deb")
    volume = aws.add_volume({"role": "db"})
    attach = aws.on("AttachVolume", times=ALWAYS).error("RequestLimitExceeded")
    vm = boot(disk.guest())

    # `install` came too early to see that it is an umbrella, so the cluster runs on the root disk.
    vm.wait_until(lambda: vm.state(CLUSTER) == "active", "PostgreSQL", pause=1)
    attach.may_stay_unused().remove()  # PostgreSQL can be so quick that no attach is asked for.
    vm.wait_until(lambda: vm.state(UNIT) == "failed", "the refusal", pause=1)
    assert vm.check(f"systemctl show --value --property ExecMainStatus {UNIT}") == "6"
    assert "in use by postgres" in vm.check(f"journalctl --unit {UNIT} --output cat")
    assert vm.check(f"findmnt --noheadings --output TARGET --target {DATA}") == "/"
    assert "Name postgresql@.service too" in vm.run("volinit check").stdout
    query(vm, "create table kept as select 42")

    # The unit outlasts the 20 s for which a person's command retries, and says why it waits.
    denial = aws.on("ec2:*", times=ALWAYS).error("UnauthorizedOperation")
    vm.check(f"systemctl stop {CLUSTER}; sed -i s/postgresql.service/postgresql@.service/ /etc/volinit.toml")
    vm.check(f"volinit install && systemctl daemon-reload && systemctl start --no-block {CLUSTER}")
    vm.wait_for_status(UNIT, "Allow ec2:DescribeVolumes")
    assert (vm.state(UNIT), vm.state(CLUSTER)) == ("activating", "inactive")
    denial.remove()
    vm.wait_until(lambda: vm.state(CLUSTER) == "active", "PostgreSQL on its volume", pause=1)
    assert vm.volume_at(DATA) == volume.id
    assert query(vm, "select * from kept") == "42"

    # What ExecStartPre= mounts in a sandbox is gone when the service starts.
    other = aws.add_volume({"role": "app"})
    for refusals, prefix in enumerate(["", "+"], 1):
        vm.write("/etc/systemd/system/app.service", SANDBOXED.format(prefix=prefix))
        assert vm.run("systemctl daemon-reload && systemctl start app").code != 0
        log = vm.check("journalctl --sync; journalctl --unit app --output cat")
        assert log.count("no other process would see") == refusals, log
        assert vm.run("ls /srv/app/started").code != 0

    vm.write("/etc/systemd/system/app.service", SANDBOXED.format(prefix="+nsenter --target 1 --mount "))
    vm.check("systemctl daemon-reload && systemctl start app && ls /srv/app/started")
    assert vm.volume_at("/srv/app") == other.id

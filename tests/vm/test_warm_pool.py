"""A running instance goes back to the warm pool and into service again, under real systemd."""

from collections.abc import Callable

import pytest

from support.aws import Cloud
from support.vm import Ec2Machine, RootDisk

pytestmark = [pytest.mark.timeout(1800), pytest.mark.full]
LAUNCH, TERMINATE = "volinit-ready", "volinit-leave"
LEAVE_UNIT = "volinit-group-leave.service"
DATA = "/srv/data"
CONFIG = f"""
launch-hook = "{LAUNCH}"
terminate-hook = "{TERMINATE}"

[volume.data]
tag = ["cluster=prod"]
mount = "{DATA}"
before = ["db@.service", "app.target", "api.service"]
"""
SERVICE = f"[Service]\nWorkingDirectory={DATA}\nExecStart=/bin/sleep infinity\n"
# systemctl quotes such a name in its lists.
INSTANCE = r"db@15\x2dmain.service"
UNITS = {
    "db@.service": SERVICE,
    "proxy.service": f"[Unit]\nRequires={INSTANCE}\nAfter={INSTANCE}\n{SERVICE}",
    "app.target": "[Unit]\nWants=web.service\n",
    "web.service": SERVICE,
    "api.socket": "[Socket]\nListenStream=127.0.0.1:7000\n",
    "api.service": SERVICE,
    "report.timer": "[Timer]\nOnCalendar=*:*:0/5\nAccuracySec=1s\n",
    "report.service": "[Unit]\nRequires=volinit-data.service\nAfter=volinit-data.service\n"
    "[Service]\nType=oneshot\nExecStart=/bin/true\n",
}
# None is enabled, so only `group leave` can know that they ran.
RUNNING = f"'{INSTANCE}' proxy.service app.target web.service api.socket report.timer"


def test_what_ran_before_the_warm_pool_runs_after_it(
    aws: Cloud, boot: Callable[..., Ec2Machine], installed: RootDisk, new_disk: Callable[..., RootDisk]
) -> None:
    def states() -> set[str]:
        return set(vm.check(f"systemctl is-active {RUNNING} || true").split())

    def send_to_pool() -> None:
        vm.wait_until(lambda: vm.run("test -e /run/volinit/out-of-service").code, "the last return", pause=1)
        aws.hold_in(vm.instance, "Warmed:Pending:Wait", TERMINATE, "Warmed:Running")

    def kill_at_the_detach() -> None:
        request = aws.on("DetachVolume").hang(applied=True)
        send_to_pool()
        vm.wait_until(lambda: request.hits and not volume.holders, "the detach")
        assert states() == {"inactive"}
        vm.check(f"systemctl kill --signal KILL {LEAVE_UNIT}")

    def await_pool() -> None:
        vm.wait_until(lambda: not vm.instance.pending_hook, "the terminate hook")
        vm.instance.group_state = "Warmed:Running"
        vm.wait_for_status("volinit-data.service", "Warmed:Running")
        assert (volume.holders, vm.state("proxy"), vm.state("web")) == ([], "inactive", "inactive")

    def return_to_service() -> None:
        aws.hold_in(vm.instance, "Pending:Wait", LAUNCH, "InService")
        vm.wait_until(lambda: states() == {"active"}, "the units", pause=1)
        vm.wait_until(lambda: not vm.instance.pending_hook, "the launch hook")
        assert vm.volume_at(DATA) == volume.id
        assert (vm.state("db@other"), vm.state("api.service")) == ("inactive", "inactive")

    volume = aws.add_volume({"cluster": "prod"})
    disk = new_disk(installed)
    with disk.mounted() as root:
        root.write("/etc/volinit.toml", CONFIG)
        for name, text in UNITS.items():
            root.write(f"/etc/systemd/system/{name}", text)
        root.run("volinit install")
    vm = boot(disk.guest())
    aws.add_group("db", [vm.instance], hooks=[LAUNCH, TERMINATE])
    vm.check(f"systemctl start {RUNNING} db@other && systemctl stop db@other")
    vm.wait_until(lambda: vm.state("volinit-group-ready") == "inactive", "the first hook", pause=1)

    send_to_pool()
    await_pool()
    return_to_service()

    kill_at_the_detach()
    await_pool()
    return_to_service()

    # This time the instance is back before `group leave` is.
    kill_at_the_detach()
    return_to_service()

    # Neither a client nor a start takes back a volume that is on its way out.
    request = aws.on("DetachVolume").hold()
    aws.hold_in(vm.instance, "Terminating:Wait", TERMINATE, "Terminated")
    vm.wait_until(lambda: request.hits, "the request to detach")
    assert vm.run("bash -c ': </dev/tcp/127.0.0.1/7000'").code
    assert vm.run("systemctl start web").code
    assert vm.run(f"mountpoint {DATA}").code
    request.remove()
    vm.wait_until(lambda: not vm.instance.pending_hook, "the last hook")
    assert volume.holders == []


def test_a_process_that_no_unit_stops_keeps_both_volumes_mounted(
    aws: Cloud, boot: Callable[..., Ec2Machine], installed: RootDisk, new_disk: Callable[..., RootDisk]
) -> None:
    volumes = [aws.add_volume({"cluster": "prod"}), aws.add_volume({"role": "wal"})]
    disk = new_disk(installed)
    with disk.mounted() as root:
        root.write("/etc/volinit.toml", f'{CONFIG}[volume.wal]\ntag = "role=wal"\nmount = "/srv/wal"\n')
        for name, text in UNITS.items():
            root.write(f"/etc/systemd/system/{name}", text)
        root.run("volinit install")
    vm = boot(disk.guest())
    aws.add_group("db", [vm.instance], hooks=[LAUNCH, TERMINATE])
    vm.check(f"systemctl start volinit-wal {RUNNING}")
    vm.check("systemd-run --unit writer --service-type exec -p StandardOutput=file:/srv/wal/log sleep 900")

    aws.hold_in(vm.instance, "Terminating:Wait", TERMINATE, "Terminated")
    vm.wait_until(
        lambda: "may need this volume too" in vm.check(f"journalctl -u {LEAVE_UNIT}"), "the wait", pause=1
    )
    assert (vm.state("proxy"), vm.state("web"), vm.volume_at(DATA)) == ("inactive", "inactive", volumes[0].id)
    vm.check("systemctl stop writer")
    vm.wait_until(lambda: not vm.instance.pending_hook, "the hook")
    assert [volume.holders for volume in volumes] == [[], []]

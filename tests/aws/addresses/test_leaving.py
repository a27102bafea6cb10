"""What `group leave` waits for, what it frees in spite of obstacles, and what `up` does meanwhile."""

import json
from collections.abc import Callable

import pytest

from support import wait_until
from support.aws import ALWAYS, Cloud, Ec2Node, Volume
from support.aws.iam import Enforcer
from support.member import BY_ALL, BY_ELASTIC_IP, NAME, VOLUME, ZONE, Member
from support.process import Process
from support.usual import BRIEFLY, DATA, FILES

HOOK = "volinit-leave"
LEAVE = ("group", "leave", "--terminate-hook", HOOK)
WAL = "/srv/wal"
PLACE = "DescribeAutoScalingInstances"
SPOT = "meta-data/spot/instance-action"


@pytest.fixture(autouse=True)
def in_a_group(aws: Cloud, node: Ec2Node, member: Member) -> None:
    aws.add_group("etcd", [node.instance], hooks=[HOOK])


@pytest.fixture
def wal(aws: Cloud) -> Volume:
    return aws.add_volume({"role": "wal", "member": "A"}, files=FILES)


def configure(node: Ec2Node, data: str = "", wal: str = "") -> None:
    node.write(
        "/etc/volinit.toml",
        f'[volume.data]\ntag = "cluster=prod"\nmount = "{DATA}"\n{data}\n'
        f'[volume.wal]\ntag = "role=wal"\nmount = "{WAL}"\n{wal}\n',
    )


def terminate(aws: Cloud, node: Ec2Node) -> None:
    aws.hold_in(node.instance, "Terminating:Wait", HOOK, "Terminated")


def begin_to_drain(node: Ec2Node) -> None:
    node.instance.group_state, node.instance.lifecycle = "Terminating", "Terminated"


def hold_open(node: Ec2Node, directory: str) -> Process:
    holder = node.spawn("sh", "-c", f"exec <{directory}/db; echo open >&2; exec sleep 600")
    holder.wait_for_log("open")
    return holder


def test_a_leave_without_obstacles_makes_few_calls(aws: Cloud, member: Member, node: Ec2Node) -> None:
    node.run("up", *VOLUME).ok()
    aws.delays.detach = 1.5
    terminate(aws, node)
    aws.log.clear()
    node.run(*LEAVE, *VOLUME).ok()
    assert aws.changes() == ["DetachVolume", "CompleteLifecycleAction"]
    assert len(aws.calls()) <= 5
    assert member.volume.holders == []


@pytest.mark.parametrize("knowledge", ["described", "denied"])
def test_the_service_keeps_its_volume_while_the_group_drains(
    aws: Cloud, member: Member, node: Ec2Node, knowledge: str
) -> None:
    node.run("up", *VOLUME).ok()
    aws.groups["etcd"].target_groups = [member.group.arn]
    if knowledge == "described":
        Enforcer(aws, json.loads(node.run("iam-policy", *VOLUME, "--terminate-hook", HOOK).ok().stdout))
    else:
        aws.deny("autoscaling:DescribeAutoScalingGroups", "autoscaling:DescribeLifecycleHooks")
    begin_to_drain(node)
    leave = node.start(*LEAVE, *VOLUME)
    aws.wait_for_calls(PLACE, 4)
    assert bool(aws.calls("DescribeAutoScalingGroups")[0].error) == (knowledge == "denied")
    assert node.has_mounted(member.volume, DATA)
    terminate(aws, node)
    leave.wait().ok("completed")
    assert member.volume.holders == []


@pytest.mark.parametrize("cause", ["no balancer", "no such hook", "spot", "timeout"])
def test_the_groups_drain_is_not_waited_out(aws: Cloud, member: Member, node: Ec2Node, cause: str) -> None:
    node.run("up", *VOLUME).ok()
    group = aws.groups["etcd"]
    group.target_groups = [] if cause == "no balancer" else [member.group.arn]
    group.hooks = [] if cause == "no such hook" else [HOOK]
    begin_to_drain(node)
    leave = node.start(*LEAVE, *VOLUME, "--timeout", "6s" if cause == "timeout" else "never")
    if cause == "spot":
        leave.wait_for_log("draining")
        node.instance.metadata.extra[SPOT] = '{"action": "terminate"}'
    wait_until(lambda: not member.volume.holders, "the detach")
    assert ("draining" in leave.stderr) == (cause in ("spot", "timeout"))
    terminate(aws, node)
    leave.wait().ok("completed")


@pytest.mark.parametrize("kind", ["instance", "ip"])
def test_a_target_group_drains_before_the_unmount(
    aws: Cloud, member: Member, node: Ec2Node, kind: str
) -> None:
    member.group.type = kind
    node.run("up", *VOLUME, *BY_ALL).ok()
    [target] = member.group.targets
    member.group.targets["another"] = "draining"
    terminate(aws, node)
    # The descriptions are too old to show the request.
    aws.on("DeregisterTargets").after(lambda _: member.group.targets.update({target: "healthy"}))
    leave = node.start(*LEAVE, *VOLUME, *BY_ALL)
    leave.wait_for_log("draining")
    member.group.targets[target] = "draining"
    aws.wait_for_calls("DescribeTargetHealth", len(aws.calls("DescribeTargetHealth")) + 2)
    assert node.has_mounted(member.volume, DATA)
    assert member.interface.holder is node.instance
    del member.group.targets[target]
    assert "their time" not in leave.wait().ok("completed").stderr
    assert member.is_free()


def test_a_target_group_gets_only_its_share_of_the_heartbeat(
    aws: Cloud, member: Member, node: Ec2Node
) -> None:
    node.run("up", *VOLUME, *BY_ALL).ok()
    aws.groups["etcd"].heartbeat = 19
    terminate(aws, node)
    node.run(*LEAVE, *VOLUME, *BY_ALL).ok("their time", "completed")
    assert member.is_free()


@pytest.mark.parametrize("notice", ["termination", "spot"])
def test_a_file_that_is_closed_late_keeps_nothing(
    aws: Cloud, member: Member, wal: Volume, node: Ec2Node, notice: str
) -> None:
    configure(node)
    node.run("up").ok()
    holder = hold_open(node, WAL)
    if notice == "spot":
        node.instance.metadata.extra[SPOT] = '{"action": "terminate"}'
    else:
        terminate(aws, node)
    leave = node.start(*LEAVE)
    leave.wait_for_log("busy")
    # The service that has its log open may yet write its data.
    assert node.has_mounted(member.volume, DATA)
    assert not aws.calls("CompleteLifecycleAction")
    holder.kill()
    leave.wait().ok()
    assert (member.volume.holders, wal.holders, node.instance.pending_hook) == ([], [], None)


def test_a_snapshots_freeze_is_waited_out(aws: Cloud, member: Member, node: Ec2Node) -> None:
    node.run("up", *VOLUME).ok()
    request = aws.on("CreateSnapshot*").hold()
    snapshot = node.start("snapshot", "create", *VOLUME)
    wait_until(lambda: request.hits, "the freeze")
    terminate(aws, node)
    leave = node.start(*LEAVE, *VOLUME)
    leave.wait_for_log("busy|in use|frozen|locked|another volinit")
    request.remove()
    snapshot.wait().ok()
    leave.wait().ok("completed")
    assert member.volume.holders == []


def test_a_stuck_volume_holds_back_no_unrelated_one(
    aws: Cloud, member: Member, wal: Volume, node: Ec2Node
) -> None:
    configure(node, data='before = ["db.service"]', wal='before = ["other.service"]')
    node.run("up").ok()
    holder = hold_open(node, WAL)
    terminate(aws, node)
    leave = node.start(*LEAVE)
    wait_until(lambda: not member.volume.holders, "the detach")
    assert node.has_mounted(wal, WAL)
    assert node.instance.pending_hook == HOOK
    holder.kill()
    leave.wait().ok("completed")
    assert wal.holders == []


def pretend_units(node: Ec2Node, script: str = "") -> None:
    """The volumes' units, and a systemctl that notes its arguments and then runs `script`."""
    node.sh(
        "mount -t tmpfs units /etc/systemd/system; mkdir -p /run/systemd/system; cd /etc/systemd/system;"
        "touch volinit-data.service volinit-wal.service /run/systemctl.log"
    )
    node.write("/run/bin/systemctl", f'#!/bin/sh\necho "$*" >>/run/systemctl.log\n{script}\n')
    node.sh("chmod +x /run/bin/systemctl")


@pytest.mark.parametrize("kind", ["installed", "pool", "optional"])
def test_no_volume_goes_while_its_service_may_be_at_work_on_another(
    aws: Cloud, member: Member, wal: Volume, node: Ec2Node, kind: str
) -> None:
    configure(node, wal="" if kind == "installed" else f"{kind} = true")
    node.run("up").ok()
    if kind == "installed":
        pretend_units(node)
    holder = hold_open(node, WAL)
    terminate(aws, node)
    leave = node.start(*LEAVE)
    leave.wait_for_log("may need this volume too")
    assert node.has_mounted(member.volume, DATA)
    if kind == "installed":
        # Its stop would unmount it.
        assert "irreversibly -- volinit-data" not in node.read("/run/systemctl.log")
    holder.kill()
    leave.wait().ok("completed")
    assert (member.volume.holders, wal.holders) == ([], [])


@pytest.mark.parametrize("sign", ["terminal", "stopped service"])
def test_a_shell_that_stands_in_a_volume_keeps_only_that_one(
    aws: Cloud, member: Member, wal: Volume, node: Ec2Node, sign: str
) -> None:
    configure(node, data='before = ["db.service"]', wal="optional = true")
    node.run("up").ok()
    terminal = "os.dup2(os.openpty()[1], 0)" if sign == "terminal" else "pass"
    if sign == "stopped service":
        pretend_units(node)
    code = f"import os, time; {terminal}; os.chdir('{WAL}'); os.write(2, b'there\\n'); time.sleep(600)"
    shell = node.spawn("python3", "-c", code)
    shell.wait_for_log("there")
    terminate(aws, node)
    leave = node.start(*LEAVE)
    wait_until(lambda: not member.volume.holders, "the detach")
    assert node.has_mounted(wal, WAL)
    shell.kill()
    leave.wait().ok("completed")


@pytest.mark.parametrize("case", ["instance", "ip", "old description", "killed"])
def test_a_return_to_service_during_the_drain_puts_the_target_back(
    aws: Cloud, member: Member, node: Ec2Node, case: str
) -> None:
    member.group.type = "ip" if case == "ip" else "instance"
    flags = (*VOLUME, "--target-group", "etcd")
    node.run("up", *flags).ok()
    [target] = member.group.targets
    node.instance.lifecycle = "Warmed:Running"
    leave = node.start("group", "leave", *flags)
    leave.wait_for_log("draining")
    assert member.group.targets == {target: "draining"}
    if case == "old description":
        member.group.targets[target] = "healthy"
    if case == "killed":
        leave.kill()
    node.instance.lifecycle = "InService"
    if case == "killed":
        leave = node.start("group", "leave", *flags)
    aws.wait_for_calls("RegisterTargets", 2)
    wait_until(lambda: not node.path("/run/volinit/leaving").exists(), "the end of the leave")
    node.run("status", *flags).ok()
    assert not aws.calls("DetachVolume")

    member.drain_at_once(aws)
    node.instance.metadata.extra[SPOT] = '{"action": "terminate"}'
    leave.wait().ok("Spot")
    assert member.is_free()


def test_a_return_to_service_ends_the_groups_drain(aws: Cloud, member: Member, node: Ec2Node) -> None:
    node.run("up", *VOLUME).ok()
    aws.groups["etcd"].target_groups = [member.group.arn]
    node.instance.group_state, node.instance.lifecycle = "Warmed:Pending", "Warmed:Running"
    leave = node.start(*LEAVE, *VOLUME)
    leave.wait_for_log("draining")
    node.instance.group_state, node.instance.lifecycle = None, "InService"
    leave.wait_for_log("volumes stay")
    assert node.has_mounted(member.volume, DATA)
    terminate(aws, node)
    leave.wait().ok("completed")


def test_a_start_that_systemd_refuses_is_tried_again(node: Ec2Node) -> None:
    configure(node)
    pretend_units(node, 'case "$*" in *slow*) test -e /run/stopped;; esac')
    note = "/run/volinit/out-of-service"
    node.sh("mkdir -p /run/volinit")
    node.write(note, '["slow.service", "other.service"]')
    node.start(*LEAVE)
    wait_until(lambda: node.read(note) == '["slow.service"]', "the refusal")
    node.sh("touch /run/stopped")
    wait_until(lambda: not node.path(note).exists(), "the start")
    assert node.read("/run/systemctl.log").splitlines()[-1] == "start --no-block -- slow.service"


@pytest.mark.parametrize("knowledge", ["selector", "record"])
def test_the_address_of_a_volume_that_was_forced_off_does_not_go_into_the_warm_pool(
    aws: Cloud, member: Member, node: Ec2Node, launch: Callable[[], Ec2Node], knowledge: str
) -> None:
    flags, note = (*VOLUME, *BY_ELASTIC_IP), "/run/volinit/out-of-service"
    node.run("up", *flags).ok()
    node.run("down", *flags, "--keep-attached").ok()
    # A detach on the node itself drops the record.
    (node if knowledge == "selector" else launch()).run("volume", "detach", member.volume.id, "--force").ok()
    if knowledge == "selector":
        node.write(note, "[]")
        leave = node.start(*LEAVE, *flags)
        wait_until(lambda: not node.path(note).exists(), "a look at the instance in service")
    aws.hold_in(node.instance, "Warmed:Pending:Wait", HOOK, "Warmed:Stopped")
    if knowledge == "record":
        member.volume.tags.clear()
        leave = node.start(*LEAVE, *flags)
    leave.wait().ok("completed")
    assert member.is_free()


@pytest.mark.full
def test_a_release_that_hangs_does_not_get_half_of_the_heartbeat(
    aws: Cloud, member: Member, node: Ec2Node
) -> None:
    flags = (*VOLUME, *BY_ELASTIC_IP)
    node.run("up", *flags).ok()
    aws.groups["etcd"].heartbeat = 3600
    holder = hold_open(node, DATA)
    aws.on("DisassociateAddress", times=ALWAYS).drop()
    terminate(aws, node)
    leave = node.start(*LEAVE, *flags, "--timeout", "never")
    leave.wait_for_log("busy")
    holder.kill()
    leave.wait().ok("may stay", "completed")
    assert member.volume.holders == []


def test_down_keeps_an_address_that_another_volume_is_publishing(
    aws: Cloud, member: Member, wal: Volume, node: Ec2Node
) -> None:
    shared = 'elastic-ip-tag = "member"'
    configure(node, data=f'{shared}\ndns-name = "{NAME}"\ndns-zone = "{ZONE}"', wal=shared)
    node.run("up", "wal").ok()
    request = aws.on("*ChangeResourceRecordSets").hold()
    up = node.start("up", "data")
    wait_until(lambda: request.hits, "the name")
    node.run("down", "wal").ok("still needs")
    request.remove()
    up.wait().ok()
    node.run("status", "data").ok()
    node.run("down", "data").ok()
    assert member.is_free()


@pytest.mark.parametrize("setting", ["optional = true", ""], ids=["optional", "companion"])
def test_an_ambiguous_volume_holds_back_nothing(
    aws: Cloud, member: Member, wal: Volume, node: Ec2Node, setting: str
) -> None:
    configure(node, wal=setting)
    node.run("up", "data").ok()
    twin = aws.add_volume(wal.tags)
    terminate(aws, node)
    node.run(*LEAVE).expect(8, twin.id, "completed")
    assert member.volume.holders == []


@pytest.mark.parametrize("awaited", ["volume", "address"])
def test_a_waiting_up_gives_way(aws: Cloud, member: Member, wal: Volume, node: Ec2Node, awaited: str) -> None:
    rival = aws.add_instance()
    if awaited == "volume":
        configure(node)
        aws.attach(wal, rival)
    else:
        configure(node, wal='elastic-ip-tag = "member"')
        member.elastic_ip.interface = aws.interfaces[-1]
    up = node.start("up")
    up.wait_for_log("held by")
    wait_until(lambda: node.mounted(DATA), "the other volume")
    terminate(aws, node)
    node.run(*LEAVE).ok("completed")
    assert up.wait().code != 0
    assert "group leave" in up.stderr
    assert (member.volume.holders, wal.holders) == ([], [rival] if awaited == "volume" else [])


@pytest.mark.parametrize("call", ["DisassociateAddress", "DescribeAddresses"])
def test_an_address_that_stays_keeps_the_volume_only_in_the_warm_pool(
    aws: Cloud, member: Member, node: Ec2Node, call: str
) -> None:
    node.run("up", *VOLUME, *BY_ELASTIC_IP).ok()
    aws.on(call, times=ALWAYS).error("OperationNotPermitted")
    leave = (*LEAVE, *VOLUME, *BY_ELASTIC_IP, "--timeout", "6s")
    aws.hold_in(node.instance, "Warmed:Pending:Wait", HOOK, "Warmed:Stopped")
    node.run(*leave).expect(5, call)
    assert member.volume.holders == [node.instance]

    aws.hold_in(node.instance, "Warmed:Terminating:Wait", HOOK, "Warmed:Terminated")
    node.run(*leave).ok(call, "completed")
    assert member.volume.holders == []


def test_a_volume_that_stays_attached_is_not_mounted_until_the_return(
    aws: Cloud, member: Member, node: Ec2Node
) -> None:
    aws.attach(member.volume, node.instance)
    volume = ("--id", member.volume.id, "--no-attach", "--mount", DATA)
    node.run("up", *volume).ok()
    aws.hold_in(node.instance, "Warmed:Pending:Wait", HOOK, "Warmed:Running")
    node.run(*LEAVE, *volume).ok()
    node.run("up", *volume, *BRIEFLY).expect(4, "Warmed:Running")

    leave, up = node.start(*LEAVE, *volume), node.start("up", *volume)
    up.wait_for_log("Warmed:Running")
    leave.wait_for_log("waiting")
    assert not node.mounted(DATA)
    node.instance.lifecycle = "InService"
    up.wait().ok()
    assert node.has_mounted(member.volume, DATA)
    assert leave.running


def test_the_attempts_end_when_the_instance_is_back_in_service(
    aws: Cloud, member: Member, node: Ec2Node
) -> None:
    node.run("up", *VOLUME).ok()
    hold_open(node, DATA)
    aws.hold_in(node.instance, "Warmed:Pending:Wait", HOOK, "Warmed:Running")
    leave = node.start(*LEAVE, *VOLUME)
    leave.wait_for_log("busy")
    node.instance.group_state, node.instance.pending_hook, node.instance.lifecycle = None, None, "InService"
    leave.wait().expect(7, "back in service")
    assert node.has_mounted(member.volume, DATA)


def test_down_keeps_the_addresses_that_another_volume_needs(
    aws: Cloud, member: Member, wal: Volume, node: Ec2Node
) -> None:
    configure(
        node,
        data='target-group = "etcd"\ninterface-tag = ["cluster", "member"]',
        wal=f'target-group = "{member.group.arn}"\ninterface-tag = "member"\nelastic-ip-tag = "member"',
    )
    node.run("up", "data").ok()
    node.run("up", "wal").ok()
    for _ in range(2):
        node.run("down", "wal").ok()
        assert (wal.holders, member.elastic_ip.interface) == ([], None)
        node.run("status", "data").ok()
        assert member.group.targets == {node.instance.id: "initial"}
    node.run("down", "data").ok()
    assert member.is_free()


def test_down_by_flags_keeps_a_shared_target_group(member: Member, wal: Volume, node: Ec2Node) -> None:
    data = (*VOLUME, "--target-group", "etcd")
    log = ("--tag", "role=wal", "--mount", WAL, "--target-group", "etcd")
    node.run("up", *data).ok()
    node.run("up", *log).ok()
    node.run("down", *log).ok()
    assert member.group.targets == {node.instance.id: "initial"}
    node.run("down", *data).ok()
    assert member.is_free()


def test_the_volumes_of_one_up_do_not_blame_another_run(wal: Volume, node: Ec2Node) -> None:
    """Their threads take turns at the records. Here the turn is kept from them, so that they must wait."""
    configure(node)
    node.run("up").ok()
    node.run("down", "--keep-attached").ok()
    config = node.read("/etc/volinit.toml")
    node.write("/etc/volinit.toml", config.replace('tag = "role=wal"', f'id = "{wal.id}"'))
    lock = "/run/volinit/records.lock"
    holder = node.spawn("flock", lock, "sh", "-c", "echo locked >&2; exec sleep 600")
    holder.wait_for_log("locked")
    # Opening the lock's file is what shows that a turn was wanted.
    up = node.spawn("strace", "-f", "-e", "trace=openat,open", "-P", lock, "volinit", "up")
    up.wait_for_log(r"(?s)records\.lock.*records\.lock")
    holder.kill_group()
    assert "another volinit" not in up.wait().ok().stderr

"""A planned replacement: from the old node's termination notice to the hand-off on a waiting node."""

import contextlib
import io
import re
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from figures import duration, table
from support import MIB
from support.aws import ALWAYS, Ec2Node
from support.campaign import World, new_world, seeded
from support.member import NAME, TAGS, ZONE
from support.process import Process
from support.usual import DATA, FILES
from trial import API_SECONDS

HOOK = "volinit-leave"
CONFIG = f"""
terminate-hook = "{HOOK}"

[volume.etcd]
tag = ["cluster=prod"]
mount = "{DATA}"
dns-name = "{{member}}.etcd.internal"
dns-zone = "{ZONE}"
"""
LANES = 4
WATCHES = 4
# The detach, the attach and the change of the name.
UNAVOIDABLE_CALLS = 3


@dataclass(frozen=True)
class Case:
    # The notice comes this long after both nodes have begun to wait, so that no polling interval is lucky.
    notice_seconds: float
    detach_seconds: float
    attach_seconds: float


@dataclass(frozen=True)
class HandOver:
    above_floor: float
    until_detach: float
    until_attach: float
    new_nodes_calls: int
    old_nodes_calls: int
    name_calls: int


def launch_pair(world: World) -> tuple[Ec2Node, Ec2Node, Process]:
    """The old node, which has the volume, the new one, and the old one's `group leave`."""
    aws = world.aws
    aws.add_volume(TAGS, files=FILES)
    aws.add_zone("etcd.internal", ZONE)
    server, bundle = aws.serve_tls()
    old, new = world.launch(), world.launch()
    for node in (old, new):
        node.env |= {"AWS_ENDPOINT_URL": f"https://localhost:{server.port}", "AWS_CA_BUNDLE": str(bundle)}
        node.write("/etc/volinit.toml", CONFIG)
    aws.add_group("etcd", [old.instance, new.instance], hooks=[HOOK])
    old.run("up").ok()
    leave = old.start("group", "leave")
    leave.wait_for_log("waiting")
    return old, new, leave


def hand_over(case: Case, scratch: Path) -> HandOver:
    with new_world(scratch) as world, contextlib.redirect_stdout(io.StringIO()):
        aws = world.aws
        old, new, leave = launch_pair(world)
        aws.delays.detach, aws.delays.attach = case.detach_seconds, case.attach_seconds
        aws.on("*", times=ALWAYS).delay(API_SECONDS)
        up = new.start("up", "--", "date", "+%s.%N")
        up.wait_for_log("held by")
        time.sleep(case.notice_seconds)

        aws.log.clear()
        notice, notice_of_day = time.monotonic(), time.time()
        aws.hold_in(old.instance, "Terminating:Wait", HOOK, "Terminated")
        seconds = float(up.wait().ok().stdout.split()[-1]) - notice_of_day
        leave.wait().ok()

        assert new.read(f"{DATA}/db") == FILES["db"]
        assert aws.hosted_zones[ZONE].values(NAME) == [new.instance.private_ip]
        [detach], [attach] = aws.calls("DetachVolume"), aws.calls("AttachVolume")
        floor = case.detach_seconds + case.attach_seconds + UNAVOIDABLE_CALLS * API_SECONDS
        return HandOver(
            above_floor=seconds - floor,
            until_detach=detach.time - notice,
            until_attach=attach.time - (detach.time + API_SECONDS + case.detach_seconds),
            new_nodes_calls=len(aws.calls(instance=new.instance)),
            old_nodes_calls=len(aws.calls(instance=old.instance)),
            name_calls=sum(call.service == "route53" for call in aws.calls()),
        )


def cpu_seconds(process: Process) -> float:
    return int(Path(f"/proc/{process.pid}/schedstat").read_text().split()[0]) / 1e9


def idle(scratch: Path) -> str:
    with new_world(scratch) as world, contextlib.redirect_stdout(io.StringIO()):
        old, _, leave = launch_pair(world)
        [pause] = re.findall(r"OnUnitInactiveSec=(\d+)s", old.run("install", "--print").ok().stdout)
        old.write("/run/cpu.py", (Path(__file__).parent / "node/cpu.py").read_text())
        time.sleep(1)
        world.aws.log.clear()
        before, began, looks = cpu_seconds(leave), time.monotonic(), []
        for _ in range(WATCHES):
            time.sleep(int(pause))
            looks.append(
                float(old.sh("/usr/bin/python3 /run/cpu.py volinit watch --metrics-file /var/lib/m.prom"))
            )
        seconds = time.monotonic() - began
        waiting, watching = (cpu_seconds(leave) - before) / seconds, sum(looks) / seconds
        [peak] = re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{leave.pid}/status").read_text())
        return (
            f"Over {seconds:.0f} s: {len(world.aws.calls())} API calls. `group leave` waits with "
            f"{waiting:.3%} of a core and {int(peak) * 1024 / MIB:.1f} MiB, and `watch` takes {watching:.3%}."
        )


def report(rounds: int, scratch: Path) -> str:
    random = seeded("hand-over")
    cases = [Case(random.uniform(3, 8), random.uniform(4, 8), random.uniform(1, 4)) for _ in range(rounds)]
    with ProcessPoolExecutor(LANES) as lanes:
        done = list(lanes.map(hand_over, cases, [scratch] * rounds))
    times = {
        "From the notice to the hand-off, above the floor": [each.above_floor for each in done],
        "From the notice to the detach request": [each.until_detach for each in done],
        "From the end of the detach to the attach request": [each.until_attach for each in done],
    }
    counts = {
        "API calls of the new node": [each.new_nodes_calls for each in done],
        "Of those, for `dns-name`": [each.name_calls for each in done],
        "API calls of the old node": [each.old_nodes_calls for each in done],
        "API calls of both": [each.new_nodes_calls + each.old_nodes_calls for each in done],
    }
    rows = [(name, duration(median(values)), duration(max(values))) for name, values in times.items()]
    rows += [(name, f"{median(values):g}", str(max(values))) for name, values in counts.items()]
    return "\n".join([table(["A planned hand-over", "Median", "Worst"], rows), idle(scratch)])

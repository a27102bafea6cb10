"""A reboot's `up` of a LUKS volume against a bare `cryptsetup open` and `mount`, in one guest."""

import json
from pathlib import Path
from statistics import median

from figures import duration, table
from support.aws import ALWAYS
from support.campaign import new_world
from support.vm import Ec2Machine, luks, tiny_guest
from support.vm.luks import DATA, KEY_FILE
from trial import API_SECONDS, SIZE_GIB

# What a reboot forgets. The record stays, and so do the kernel's modules, which both would load.
FORGET = f"""
    umount {DATA} && cryptsetup close $(cat /sys/block/dm-*/dm/name) &&
    rm -rf /run/volinit && echo 3 >/proc/sys/vm/drop_caches
"""


def timed(vm: Ec2Machine, command: str) -> tuple[float, str]:
    """By the guest's clock, so that the serial line is left out. Returns the command's output too."""
    vm.check(FORGET)
    clocked = f"read began _ </proc/uptime && {command} && read ended _ </proc/uptime && echo $began $ended"
    *output, times = vm.check(clocked).splitlines()
    assert vm.check(f"cat {DATA}/row") == "precious"
    began, ended = map(float, times.split())
    return ended - began, "\n".join(output)


def report(rounds: int, scratch: Path) -> str:
    by_hand: list[float] = []
    by_volinit: list[float] = []
    steps: dict[str, list[float]] = {}
    with new_world(scratch) as world, Ec2Machine(scratch / "vm", tiny_guest(scratch), world.aws) as vm:
        volume = world.aws.add_volume({"app": "db"}, size=SIZE_GIB)
        luks.give_keys(vm)
        # The thread that zeroes inode tables would compete for the one CPU.
        luks.configure(vm, luks.table(mount_options="noinit_itable"))
        vm.check(f"volinit up && echo precious >{DATA}/row")
        world.aws.on("*", times=ALWAYS).delay(API_SECONDS)
        bare = f"cryptsetup open --key-file {KEY_FILE} {luks.disk_of(vm, volume)} bare"
        bare += f" && mount -t ext4 -o noinit_itable /dev/mapper/bare {DATA}"

        for _ in range(rounds):
            by_hand.append(timed(vm, bare)[0])
            seconds, output = timed(vm, "volinit up --json")
            by_volinit.append(seconds)
            own = {f"`{step}`": ms / 1000 for step, ms in json.loads(output)[0]["timings_ms"].items()}
            for step, share in {**own, "The rest": seconds - sum(own.values())}.items():
                steps.setdefault(step, []).append(share)

    ours, theirs = median(by_volinit), median(by_hand)
    comparison = table(
        ["A reboot with LUKS", "`up`", "`cryptsetup open` and `mount`", "Ratio"],
        [["Median", duration(ours), duration(theirs), f"{ours / theirs:.2f}"]],
    )
    shares = table(
        ["Step of `up`", "Median"], [[step, duration(median(each))] for step, each in steps.items()]
    )
    return f"{comparison}\n{shares}"

"""What the backup commands cost among many snapshots, and how long a set freezes the file systems."""

import contextlib
import io
import json
from pathlib import Path
from statistics import median

from figures import duration, table
from growth import Cost
from support import MIB
from support.aws import ALWAYS, Ec2Node
from support.campaign import new_world
from support.crowd import go_through_a_life, start_database
from support.pair import ROLES, write_row
from trial import API_SECONDS

FOREIGN = 50_000
FEW_OWN, SOME_OWN, MANY_OWN = 14, 1000, 10_000
TIMED = (Path(__file__).parent / "node/timed.py").read_text()
# By command. None is for one that failed.
Costs = dict[str, Cost | None]


def costs_among(foreign: int, own: int, scratch: Path) -> Costs:
    costs: Costs = {}

    def measure(name: str, node: Ec2Node, arguments: list[str]) -> None:
        node.write("/run/timed.py", TIMED)
        world.aws.log.clear()
        job = json.dumps({"start": 0, "command": ["volinit", *arguments]})
        result = node.spawn("/usr/bin/python3", "/run/timed.py", job).wait(600)
        costs[name] = Cost.of(result.json, world) if result.code == 0 else None

    with new_world(scratch) as world:
        go_through_a_life(world, measure, foreign=foreign, sets=own // len(ROLES))
    return costs


def cell(cost: Cost | None) -> str:
    if cost is None:
        return "failed"
    return f"{cost.calls}, {duration(cost.cpu_seconds)}, {cost.peak_bytes / MIB:.1f} MiB"


def growth(some: Cost | None, many: Cost | None) -> str:
    return f"{many.cpu_seconds / some.cpu_seconds:.1f}" if some and many else ""


def times_frozen(names: list[str], rounds: int, scratch: Path) -> list[float]:
    with new_world(scratch) as world:
        node, _ = start_database(world)
        world.aws.on("*", times=ALWAYS).delay(API_SECONDS)
        times = []
        for number in range(rounds):
            write_row(node, str(number))
            taken = node.run("snapshot", "create", *names, "--keep", "7", "--json").ok().json
            times.append(taken["frozen_ms"] / 1000)
        return times


def report(rounds: int, divisor: int, scratch: Path) -> str:
    foreign, some, many = FOREIGN // divisor, SOME_OWN // divisor, MANY_OWN // divisor
    accounts = {
        f"{FEW_OWN} of its own": (0, FEW_OWN),
        f"And {foreign:,} of others": (foreign, FEW_OWN),
        f"{some:,} of its own": (0, some),
        f"{many:,} of its own": (0, many),
    }
    sets = {"One volume": [ROLES[0]], "Two volumes": list(ROLES)}
    with contextlib.redirect_stdout(io.StringIO()):
        columns = [costs_among(*account, scratch) for account in accounts.values()]
        frozen = {case: times_frozen(names, rounds, scratch) for case, names in sets.items()}

    rows = []
    for command in columns[0]:
        costs = [column.get(command) for column in columns]
        rows.append([f"`{command}`", *map(cell, costs), growth(*costs[-2:])])
    head = ["EC2 calls, CPU and peak RSS, by snapshots", *accounts, "CPU for ten times as many"]
    freezes = [[case, duration(median(times)), duration(max(times))] for case, times in frozen.items()]
    return "\n".join([table(head, rows), table(["Time frozen", "Median", "Worst"], freezes)])

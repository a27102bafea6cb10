"""What the backup commands cost among many snapshots, and how long a set freezes the file systems."""

import contextlib
import io
import json
import math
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
# The usual and the costliest commands. Any other gets a row only if it fails.
SHOWN = (
    "snapshot create --keep",
    "snapshot list",
    "restore --from-snapshot latest",
    "check, with a schedule",
)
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


def worst_growth(some: Costs, many: Costs) -> float:
    pairs = [(cost, many.get(command)) for command, cost in some.items()]
    return max(
        (more.cpu_seconds / less.cpu_seconds for less, more in pairs if less and more), default=math.nan
    )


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
        f"{many:,} of its own": (0, many),
    }
    sets = {"One volume": [ROLES[0]], "Two volumes": list(ROLES)}
    with contextlib.redirect_stdout(io.StringIO()):
        columns = [costs_among(*account, scratch) for account in accounts.values()]
        among_some = costs_among(0, some, scratch)
        frozen = {case: times_frozen(names, rounds, scratch) for case, names in sets.items()}

    rows = []
    for command in columns[0]:
        costs = [column.get(command) for column in columns]
        if command in SHOWN or None in costs:
            rows.append([f"`{command}`", *map(cell, costs)])
    growth = (
        f"For each of {len(among_some)} commands, {many:,} snapshots take at most "
        f"{worst_growth(among_some, columns[-1]):.1f} times the CPU of {some:,}.\n"
    )
    head = ["EC2 calls, CPU and peak RSS, by snapshots", *accounts]
    freezes = [[case, duration(median(times)), duration(max(times))] for case, times in frozen.items()]
    return "\n".join([table(head, rows), growth, table(["Time frozen", "Median", "Worst"], freezes)])

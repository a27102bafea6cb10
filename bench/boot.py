"""From boot to mounted: volinit, the floor and a shell script, side by side."""

import contextlib
import io
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import figures
import trial
from support import BINARY, MIB
from support.campaign import seeded
from trial import FLOOR, POLL, VOLINIT, WAITER, Case, Trial

# How many trials run at once. They mostly wait; the polling script, which is busier, gets fewer.
LANES = {FLOOR: 4, VOLINIT: 4, POLL: 2, WAITER: 4}
CROWDED = "Replacement, 1,000 processes"


def scenarios(rounds: int) -> dict[str, list[Case]]:
    random = seeded("boot")

    def attaches(count: int = 1) -> list[float]:
        return [random.uniform(1, 4) for _ in range(count)]

    eights = [Case(attaches(8)) for _ in range(rounds)]
    return {
        "First boot": [Case(attaches(), blank=True) for _ in range(rounds)],
        "Replacement node": [Case(attaches()) for _ in range(rounds)],
        "Reboot": [Case([0], reboot=True) for _ in range(rounds)],
        "Old holder lets go": [Case(attaches(), held_seconds=random.uniform(3, 8)) for _ in range(rounds)],
        "8 volumes": eights,
        figures.ALONE: [Case([max(case.attach_seconds)]) for case in eights],
        CROWDED: [Case(attaches(), processes=1000) for _ in range(rounds)],
    }


def quietly(contender: str, case: Case, scratch: Path) -> Trial:
    with contextlib.redirect_stdout(io.StringIO()):
        return trial.run(contender, case, scratch, scratch / "tools")


def measure(contender: str, cases: list[Case], scratch: Path) -> list[Trial]:
    is_busy = cases[0].reboot or len(cases[0].attach_seconds) > 1 or cases[0].processes > 0
    with ProcessPoolExecutor(max(1, LANES[contender] // 4) if is_busy else LANES[contender]) as lanes:
        return list(lanes.map(quietly, [contender] * len(cases), cases, [scratch] * len(cases)))


def report(directory: Path, rounds: int, script_rounds: int, scratch: Path) -> str:
    results: figures.Results = {}
    trial.install_tools(directory / "awscli", scratch / "tools")
    for scenario, cases in scenarios(rounds).items():
        shares = {VOLINIT: cases}
        if scenario != figures.ALONE:
            shares[FLOOR] = cases
        if scenario not in (figures.ALONE, CROWDED) and script_rounds:
            shares |= dict.fromkeys([POLL, WAITER], cases[:script_rounds])
        for contender, share in shares.items():
            print(f"{scenario}: {contender}", file=sys.stderr)
            results.setdefault(scenario, {})[contender] = measure(contender, share, scratch)

    (directory / "performance.svg").write_text(
        figures.chart({k: v for k, v in results.items() if k != CROWDED})
    )
    cli_mib = subprocess.check_output(["du", "-sm", directory / "awscli"], text=True).split()[0]
    sizes = (
        f"Installed: volinit {BINARY.stat().st_size / MIB:.2f} MiB; the AWS CLI {cli_mib} MiB, and Python."
    )
    return "\n".join([figures.comparison(results), figures.details(results), sizes])

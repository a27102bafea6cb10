"""The benchmark's results as tables and a chart."""

import math
from collections.abc import Iterable, Sequence
from statistics import median

from support import MIB
from trial import FLOOR, POLL, VOLINIT, WAITER, Trial

# The trials of each scenario and contender, in the order of the cases.
Results = dict[str, dict[str, list[Trial]]]
ALONE = "Slowest of the 8, alone"
SCRIPTS = (POLL, WAITER)
COLOURS = {VOLINIT: "#0b7285", POLL: "#e8890c", WAITER: "#868e96"}


def p95(values: Iterable[float]) -> float:
    ordered = sorted(values)
    return ordered[math.ceil(0.95 * len(ordered)) - 1]


def above_floor(trials: dict[str, list[Trial]], contender: str) -> list[float]:
    return [own.seconds - floor.seconds for own, floor in zip(trials[contender], trials[FLOOR], strict=False)]


def duration(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:.1f} s"


def table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [head, ["---"] * len(head), *rows]) + "\n"


def comparison(results: Results) -> str:
    def row(scenario: str) -> list[str]:
        trials = results[scenario]
        own, above = trials[VOLINIT], above_floor(trials, VOLINIT)
        return [
            f"{scenario} (floor {duration(median(trial.seconds for trial in trials[FLOOR]))})",
            duration(median(above)),
            duration(p95(above)),
            f"{median(trial.calls for trial in own):g}",
            duration(median(trial.cpu_seconds for trial in own)),
            f"{max(trial.peak_bytes for trial in own) / MIB:.1f} MiB",
            *(duration(median(above_floor(trials, tool))) if tool in trials else "" for tool in SCRIPTS),
        ]

    head = ["Scenario", "Above the floor, median", "p95", "EC2 calls", "CPU", "Peak RSS", *SCRIPTS]
    text = table(head, [row(scenario) for scenario in results if scenario != ALONE])
    if peaks := [
        run.peak_bytes for each in results.values() for tool in SCRIPTS for run in each.get(tool, [])
    ]:
        text += "\nThe last two columns are the scripts' medians above the floor. "
        text += f"Their peak RSS is {max(peaks) / MIB:.0f} MiB.\n"
    return text


def details(results: Results) -> str:
    own = {scenario: trials[VOLINIT] for scenario, trials in results.items()}
    ratios = [eight.seconds / one.seconds for eight, one in zip(own["8 volumes"], own[ALONE], strict=True)]
    notices = [trial.notice_seconds for trial in own["First boot"] + own["Replacement node"]]
    reactions = [trial.reaction_seconds for trial in own["Old holder lets go"]]
    rows = [
        ("From the device's arrival to the log line", duration(median(notices)), duration(max(notices))),
        (
            "From the old holder's unannounced release to the attach request",
            duration(median(reactions)),
            duration(max(reactions)),
        ),
        ("8 volumes, against the slowest alone", f"{median(ratios):.2f} times", f"{max(ratios):.2f} times"),
    ]
    connections = [trial.connections for trial in own["8 volumes"]]
    rows.append(("Connections to EC2 for 8 volumes", f"{median(connections):g}", str(max(connections))))
    read = [trial.read_bytes / MIB for trial in own["First boot"]]
    rows.append(
        ("Read on a first boot, with mkfs and mount", f"{median(read):.1f} MiB", f"{max(read):.1f} MiB")
    )
    return table(["volinit", "Median", "Worst"], rows)


def chart(results: Results) -> str:
    """Median time above the floor, as bars on a logarithmic axis from 1 ms to 100 s."""
    left, decade, bar = 150, 110, 18

    def x(seconds: float) -> float:
        return left + decade * math.log10(max(seconds * 1000, 1.05))

    def text(at_x: float, at_y: float, words: str, anchor: str = "start") -> str:
        return f'<text x="{at_x:.0f}" y="{at_y:.0f}" text-anchor="{anchor}">{words}</text>'

    def box(at_x: float, at_y: float, width: float, colour: str) -> str:
        return f'<rect x="{at_x:.0f}" y="{at_y:.0f}" width="{width:.0f}" height="{bar - 3}" fill="{colour}"/>'

    marks = [text(left, 20, "Median time above the floor (logarithmic; shorter is better; simulated cloud)")]
    for place, (tool, colour) in enumerate(COLOURS.items()):
        marks += [box(left + 150 * place, 32, bar - 3, colour), text(left + 150 * place + bar + 2, 44, tool)]
    y = 64
    for scenario, trials in results.items():
        if scenario != ALONE:
            marks.append(text(left - 10, y + 1.7 * bar, scenario, "end"))
            for tool in [tool for tool in COLOURS if tool in trials]:
                seconds = median(above_floor(trials, tool))
                marks += [
                    box(left, y, x(seconds) - left, COLOURS[tool]),
                    text(x(seconds) + 5, y + 12, duration(seconds)),
                ]
                y += bar
            y += 12
    grid = []
    for power, label in enumerate(["1 ms", "10 ms", "100 ms", "1 s", "10 s", "100 s"]):
        grid += [
            f'<path d="M{left + decade * power} 58V{y}" stroke="#dee2e6"/>',
            text(left + decade * power, y + 14, label, "middle"),
        ]
    size = f'viewBox="0 0 {left + 5 * decade + 30} {y + 26}" font-family="sans-serif" font-size="13"'
    paper = '<rect width="100%" height="100%" fill="white"/>'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', paper, *grid, *marks, "</svg>\n"])

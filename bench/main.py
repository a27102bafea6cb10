"""Runs the benchmarks, and leaves each one's tables in a file. Run by scripts/bench."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import backups
import boot
import copying
import growth
import hand_over
import luks
import replacement
from support import isolation

PARTS = ["boot", *replacement.VENUES, "hand-over", "copy", "growth", "backups", "luks"]


def report(part: str, options: argparse.Namespace, scratch: Path) -> str:
    if part == "boot":
        return boot.report(options.directory, options.rounds, options.script_rounds, scratch)
    if part in replacement.VENUES:
        return replacement.report(part, options.rounds, scratch)
    if part == "hand-over":
        return hand_over.report(options.rounds, scratch)
    if part == "growth":
        return growth.report(scratch)
    if part == "backups":
        return backups.report(options.rounds, options.divide_by, scratch)
    if part == "luks":
        return luks.report(options.rounds, scratch)
    return copying.report(scratch)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="holds the AWS CLI, and gets the results")
    parser.add_argument("--only", choices=PARTS, help="run just this benchmark")
    parser.add_argument("--rounds", type=int, default=20, help="boots, hand-overs or freezes, per scenario")
    parser.add_argument("--script-rounds", type=int, default=8, help="how many boots the scripts repeat")
    parser.add_argument("--divide-by", type=int, choices=[1, 10, 100], default=1, help="fewer snapshots")
    options = parser.parse_args()
    if problem := isolation.problem():
        sys.exit(f"{problem}; run this with scripts/bench")

    for part in [options.only] if options.only else PARTS:
        load = os.getloadavg()[0]
        with tempfile.TemporaryDirectory() as scratch:
            text = report(part, options, Path(scratch))
        text += f"\n{os.cpu_count()} cores, Linux {os.uname().release}, load {load:.1f} at the start.\n"
        (options.directory / f"{part}.md").write_text(text)
        print(text)


if __name__ == "__main__":
    main()

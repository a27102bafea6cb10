"""Seeded sequences of an operator's ordinary acts, judged as the service would. See support/operators.

VOLINIT_SEQUENCES=N plays N of them. VOLINIT_SEQUENCE=N replays that one, and shrinks it if it fails.
"""

import multiprocessing
import os
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import pytest

from support import isolation
from support.loop import remove_surplus_devices
from support.operators.commands import HERE, PLACES, REPLACED
from support.operators.oracle import CHECK, DOWN, ROW
from support.operators.sequence import ACTS, Outcome, plan, play, shrink

COUNT = int(os.environ.get("VOLINIT_SEQUENCES", "50"))
# A sequence spends most of its time waiting for a timeout or a slow reply.
WORKERS = int(os.environ.get("VOLINIT_WORKERS", min(COUNT // 8 + 1, 10 * (os.cpu_count() or 1))))

MUST_HAPPEN = [
    *(f"act: {act.__name__}" for act in ACTS),
    *(f"held: {CHECK} a success {where}" for where in PLACES),
    *(f"held: {CHECK} a failure {where}" for where in (HERE, REPLACED)),
    f"held: {ROW}",
    f"held: {DOWN}, when it fails",
    f"held: {DOWN}, when it succeeds",
    "starts: succeeded with a warning",
    "volumes forced off",
    "volumes moved",
]


def play_share(scratch: Path, worker: int) -> list[Outcome]:
    isolation.unshare_mounts()
    outcomes = [play(scratch, number, plan(number)) for number in range(worker, COUNT, WORKERS)]
    remove_surplus_devices()
    return outcomes


@pytest.mark.timeout(300 + 2 * COUNT)
def test_no_sequence_breaks_an_invariant(scratch: Path, record_property: Callable) -> None:
    if number := os.environ.get("VOLINIT_SEQUENCE"):
        outcome = shrink(scratch, int(number))
        print(outcome.log)
        assert not outcome.broken, str(outcome)
        return

    with ProcessPoolExecutor(WORKERS, multiprocessing.get_context("fork")) as pool:
        outcomes = [one for share in pool.map(partial(play_share, scratch), range(WORKERS)) for one in share]
    failed = sorted((one for one in outcomes if one.broken), key=lambda one: len(one.story))
    tally = sum((one.tally for one in outcomes), Counter(f"broken: {one.broken}" for one in failed))
    for name, count in sorted(tally.items()):
        record_property(f"operators, {name}", count)
        print(f"{count:7} {name}")

    if failed:
        numbers = sorted(one.number for one in failed)
        pytest.fail(
            "\n\n".join([f"these sequences failed: {numbers}", *map(str, failed[:10])]), pytrace=False
        )
    assert [name for name in MUST_HAPPEN if not tally[name]] == [], "too few sequences to try everything"
    # A volinit that always refused, or always warned, would break no invariant.
    starts = sum(count for name, count in tally.items() if name.startswith("starts: "))
    assert tally["starts: succeeded with no warning"] - COUNT > (starts - COUNT) / 4

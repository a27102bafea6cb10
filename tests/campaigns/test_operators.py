"""Seeded sequences of an operator's ordinary acts, judged as the service would. See support/operators.

VOLINIT_SEQUENCES=N plays N of them. VOLINIT_SEQUENCE=N,N… replays those, and shrinks each that fails.
They are spread over the stand-ins, unless VOLINIT_CLOUD names one.
VOLINIT_OLD_BIN names the binary of 5bc114a, for the upgrades. Without it they begin with its fixtures.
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
from support.operators.oracle import ACCEPTED, AGREE, DOWN, FREE, RESTORED, ROW, TOKEN, UNWITNESSED
from support.operators.sequence import ACTS, CLOUDS, Outcome, can_carry, plan, play, shrink
from support.operators.volumes import move

COUNT = int(os.environ.get("VOLINIT_SEQUENCES", "60"))
REPLAYS = [int(number) for number in os.environ.get("VOLINIT_SEQUENCE", "").split(",") if number]
# A sequence spends most of its time waiting for a timeout or a slow reply.
WORKERS = int(os.environ.get("VOLINIT_WORKERS", min(COUNT // 8 + 1, 6 * (os.cpu_count() or 1))))

MUST_HAPPEN = [
    *(f"act: {act.__name__}" for act in ACTS if any(can_carry(cloud, act) for cloud in CLOUDS)),
    *(f"sequences on {cloud}" for cloud in CLOUDS),
    *(f"held: {invariant}" for invariant in (ROW, FREE, TOKEN)),
    *(f"held: {AGREE} on {answer}" for answer in ("a success", "a failure", "a token", "a replacement")),
    *(f"held: {DOWN}, when it {ends}" for ends in ("fails", "succeeds")),
    f"exempt: {ACCEPTED}",
    *((f"exempt: {RESTORED}", "volumes moved") if any(can_carry(cloud, move) for cloud in CLOUDS) else ()),
]


def play_one(scratch: Path, number: int) -> Outcome:
    outcome = shrink(scratch, number) if REPLAYS else play(scratch, number, plan(number))
    remove_surplus_devices()
    if len(REPLAYS) != 1:
        outcome.log = ""
    return outcome


@pytest.mark.timeout(600 + 2 * COUNT)
def test_no_sequence_breaks_an_invariant(scratch: Path, record_property: Callable) -> None:
    with ProcessPoolExecutor(WORKERS, multiprocessing.get_context("fork"), isolation.unshare_mounts) as pool:
        outcomes = list(pool.map(partial(play_one, scratch), REPLAYS or range(COUNT)))
    if REPLAYS:
        print(outcomes[0].log, *(one for one in outcomes if not one.broken), sep="\n\n")
    failed = sorted((one for one in outcomes if one.broken), key=lambda one: len(one.story))
    unwitnessed = [one.number for one in outcomes if one.tally[f"exempt: {UNWITNESSED}"]]
    tally = sum((one.tally for one in outcomes), Counter(f"broken: {one.broken}" for one in failed))
    tally[f"sequences in which {UNWITNESSED}"] = len(unwitnessed)
    for name, count in sorted(tally.items()):
        record_property(f"operators, {name}", count)
        print(f"{count:7} {name}")
    print(f"{UNWITNESSED} in: {unwitnessed}")

    if failed:
        numbers = ",".join(str(one.number) for one in failed)
        pytest.fail("\n\n".join([f"these failed: {numbers}", *map(str, failed[:40])]), pytrace=False)
    if not REPLAYS:
        assert [name for name in MUST_HAPPEN if not tally[name]] == [], "too few sequences to try everything"

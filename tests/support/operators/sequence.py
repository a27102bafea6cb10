"""One seeded sequence: a beginning, then rounds of changes that each end in a start."""

import io
import os
import traceback
from collections import Counter
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from pathlib import Path
from random import Random

from support import clouds
from support.campaign import World, new_world, seeded
from support.operators import beginnings, commands, edits, volumes
from support.operators.oracle import Violation
from support.operators.scene import Act, Scene

ROUNDS = 3
CLOUDS = [os.environ["VOLINIT_CLOUD"]] if os.environ.get("VOLINIT_CLOUD") else list(clouds.STAND_INS)
HARMLESS = edits.HARMLESS | volumes.HARMLESS
HARMFUL = edits.HARMFUL | volumes.HARMFUL
ACTS = [*HARMLESS, *HARMFUL, commands.down, *commands.STARTS, *commands.REMEDIES]

# Each act has a seed of its own, so that it does the same when others are left out.
Step = tuple[Act, int]


@dataclass
class Outcome:
    number: int
    tally: Counter[str] = field(default_factory=Counter)
    story: list[str] = field(default_factory=list)
    log: str = ""
    # The invariant that broke, if one did.
    broken: str | None = None

    def __str__(self) -> str:
        return "\n".join([f"VOLINIT_SEQUENCE={self.number}, on {cloud_of(self.number)}", *self.story])


def is_an_upgrade(number: int) -> bool:
    """Every fifth is one, on AWS: 5bc114a claimed no volume on the other stand-ins."""
    return number % 5 == 0 and "aws" in CLOUDS


def cloud_of(number: int) -> str:
    return "aws" if is_an_upgrade(number) else CLOUDS[(number + 1) % len(CLOUDS)]


def can_carry(cloud: str, act: Act) -> bool:
    return act not in volumes.WITH_SNAPSHOTS or "snapshots" not in clouds.stand_in(cloud).lacks


def plan(number: int) -> list[Step]:
    """Every fourth sequence has only acts that are harmless by themselves."""
    random = seeded(f"acts {number}")
    harmless, harmful = (
        {act: weight for act, weight in weights.items() if can_carry(cloud_of(number), act)}
        for weights in (HARMLESS, HARMFUL)
    )
    acts: list[Act] = []
    for _ in range(ROUNDS):
        is_harmful = number % 4 != 0 and random.random() < 0.7
        changes = pick(random, harmless, random.choice([0, 0, 1] if is_harmful else [1, 2]))
        changes += pick(random, harmful, random.choice([1, 1, 1, 2]) if is_harmful else 0)
        if random.random() < 0.2:
            changes.append(commands.down)
        acts += changes + pick(random, commands.STARTS, 1)
        # A refusal must hold for the next try too.
        if is_harmful and random.random() < 0.2:
            acts += pick(random, commands.STARTS, 1)
        acts += pick(random, commands.REMEDIES, 1)
    return [(act, random.getrandbits(32)) for act in acts]


def pick(random: Random, weights: dict[Act, int], count: int) -> list[Act]:
    return random.choices(list(weights), list(weights.values()), k=count)


def begin(world: World, number: int, tally: Counter[str]) -> tuple[Scene, list[Step]]:
    world.cloud.delays.snapshot = 0
    random, is_upgrade = seeded(f"site {number}"), is_an_upgrade(number)
    tally[f"sequences that begin with {'an upgrade' if is_upgrade else 'a first boot'}"] += 1
    if is_upgrade and not beginnings.OLD_BINARY:
        return beginnings.open_a_fixture(world, random, tally), []
    act = beginnings.run_the_old_release if is_upgrade else beginnings.boot_for_the_first_time
    scene = beginnings.arrange(world, random, tally)
    acts: list[Act] = [act]
    # Only the first node has the originals, and few sequences keep it for long.
    if scene.site.tables[0].copies and number % 4 != 0 and random.random() < 0.3:
        acts.append(volumes.serve_from_the_root_disk)
    return scene, [(act, random.getrandbits(32)) for act in acts]


def play(scratch: Path, number: int, steps: list[Step]) -> Outcome:
    outcome = Outcome(number)
    with redirect_stdout(io.StringIO()) as log, new_world(scratch, cloud_of(number)) as world:
        scene, first_steps = begin(world, number, outcome.tally)
        outcome.story = scene.site.story
        outcome.tally[f"sequences on {scene.site.fs}"] += 1
        outcome.tally[f"sequences on {world.cloud.name}"] += 1
        try:
            for act, seed in first_steps + steps:
                told = len(outcome.story)
                act(scene, Random(seed))
                # An act that does not fit the scene does nothing.
                outcome.tally[f"act: {act.__name__}"] += len(outcome.story) > told
        except Violation as violation:
            outcome.broken = violation.invariant
            outcome.story.append(f"BROKEN: {violation}")
        except Exception:
            outcome.broken = "the sequence can be played"
            outcome.story.append(f"BROKEN: {traceback.format_exc()}")
    outcome.log = log.getvalue()
    return outcome


def shrink(scratch: Path, number: int) -> Outcome:
    """Plays a sequence. If it fails, leaves out each act without which it breaks the same invariant."""
    steps = plan(number)
    shortest = play(scratch, number, steps)
    for step in reversed(steps if shortest.broken else []):
        fewer = [other for other in steps if other != step]
        if (outcome := play(scratch, number, fewer)).broken == shortest.broken:
            steps, shortest = fewer, outcome
    return shortest

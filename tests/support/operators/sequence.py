"""One seeded sequence: a first boot, then rounds of changes that each end in a start."""

import io
import traceback
from collections import Counter
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from pathlib import Path
from random import Random

from support import MIB
from support.campaign import World, new_world, seeded
from support.operators import changes, commands
from support.operators.config import Table, toml
from support.operators.oracle import Violation
from support.operators.scene import Act, Scene
from support.operators.site import Site

ROUNDS = 3
# The smallest that each mkfs accepts.
VOLUME_BYTES = {"ext4": 16 * MIB, "xfs": 300 * MIB, "btrfs": 128 * MIB}
ACTS = [*changes.WEIGHTS, changes.roll_back, commands.down, *commands.STARTS]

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
        return "\n".join([f"VOLINIT_SEQUENCE={self.number}", *self.story])


def plan(number: int) -> list[Step]:
    random = seeded(f"acts {number}")
    acts: list[Act] = []
    for _ in range(ROUNDS):
        if random.random() < 0.8:
            acts.append(changes.roll_back)
        acts += pick(random, changes.WEIGHTS, random.choice([1, 1, 1, 2]))
        if random.random() < 0.3:
            acts.append(commands.down)
        acts += pick(random, commands.STARTS, random.choice([1, 1, 1, 2]))
    return [(act, random.getrandbits(32)) for act in acts]


def pick(random: Random, weights: dict[Act, int], count: int) -> list[Act]:
    return random.choices(list(weights), list(weights.values()), k=count)


def set_up(world: World, random: Random) -> Site:
    """A data volume, and often one for the WAL, that either volinit or someone else creates."""
    fs = random.choices(list(VOLUME_BYTES), [18, 1, 1])[0]
    world.aws.bytes_per_gib = VOLUME_BYTES[fs]
    world.aws.delays.snapshot = 0
    tables = [Table("data", "/mnt/data", fs, {"cluster": "prod", "role": "data"})]
    if random.random() < 0.4:
        mount = random.choice(["/mnt/wal", "/mnt/data/wal"])
        tables.append(Table("wal", mount, fs, {"cluster": "prod", "role": "wal"}))
    elif random.random() < 0.3:
        del tables[0].tags["role"]
    if random.random() < 0.3:
        tables[0].binds["/mnt/logs"] = "logs"
    for table in tables:
        table.subdir = random.choice([None, None, "db"])
        table.owner = random.choice([None, 4321])
        table.create = random.random() < 0.6
        if not table.create or random.random() < 0.3:
            world.aws.add_volume(table.tags)
    site = Site(world, tables)
    site.tell(toml(tables).replace("\n", "; ") + f"volumes: {world.aws.volumes}")
    return site


def play(scratch: Path, number: int, steps: list[Step]) -> Outcome:
    outcome = Outcome(number)
    with redirect_stdout(io.StringIO()) as log, new_world(scratch) as world:
        scene = Scene(set_up(world, seeded(f"site {number}")), outcome.tally)
        outcome.story = scene.site.story
        outcome.tally[f"sequences on {scene.site.tables[0].fs}"] += 1
        try:
            scene.up(*commands.PATIENTLY).ok()
            for act, seed in steps:
                outcome.tally[f"act: {act.__name__}"] += 1
                act(scene, Random(seed))
        except Violation as violation:
            outcome.broken = violation.invariant
            outcome.story.append(f"BROKEN: {violation}")
        except (AssertionError, OSError):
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

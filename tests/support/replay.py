"""What a power cut leaves of the writes that a disk has recorded."""

import os
import random
from dataclasses import dataclass
from pathlib import Path

from support.recorder import FLUSH, WRITE, Event

SECTOR, PAGE = 512, 4096


@dataclass(frozen=True)
class History:
    fs: str
    noise: bool
    before: Path
    events: list[Event]
    # The files that are safe once so many events have happened.
    promises: dict[int, dict[str, str]]
    # The cuts of each phase, as counts of events.
    phases: dict[str, range]

    def safe_at(self, cut: int) -> dict[str, str]:
        return {
            name: text for at, files in self.promises.items() if at <= cut for name, text in files.items()
        }


def cut_power(history: History, target: Path, cut: int, unit: int, generator: random.Random) -> None:
    events = history.events[:cut]
    flushed = max((index for index, event in enumerate(events) if event.kind == FLUSH), default=0)
    # Half the cuts lose whole writes, and half tear them as well.
    kept, tears = generator.choice([0.1, 0.5, 0.9, 0.99]), generator.random() < 0.5
    with target.open("r+b", buffering=0) as file:
        for index, event in enumerate(events):
            step = unit if index > flushed and tears else event.length
            for start in range(0, event.length, step) if event.kind == WRITE else ():
                if index < flushed or generator.random() < kept:
                    os.pwrite(file.fileno(), event.data[start : start + step], event.offset + start)


def choose_cuts(history: History, phase: str, count: int, generator: random.Random) -> list[int]:
    """Half come just before a flush, when most is at stake, and the rest anywhere."""
    cuts = history.phases[phase]
    is_pending = [event.kind == WRITE for event in history.events] + [False]
    tense = [cut for cut in cuts if is_pending[cut - 1] and not is_pending[cut]]
    generator.shuffle(tense)
    return [tense[turn // 2 % len(tense)] if turn % 2 else generator.choice(cuts) for turn in range(count)]


def keep_prefix(history: History, target: Path, cut: int) -> None:
    """The cut that loses nothing of what the disk had been sent."""
    with target.open("r+b", buffering=0) as file:
        for event in history.events[:cut]:
            os.pwrite(file.fileno(), event.data, event.offset)


def prefixes(history: History, phase: str) -> list[int]:
    """A cut after each write. The kernel splits a long one, so writes that adjoin count as one."""
    events = [*history.events, Event(FLUSH, 0, 0, b"")]

    def ends_a_write(last: Event, following: Event) -> bool:
        goes_on = following.kind == WRITE and following.offset == last.offset + last.length
        return last.kind == WRITE and not goes_on

    return [cut for cut in history.phases[phase] if ends_a_write(events[cut - 1], events[cut])]

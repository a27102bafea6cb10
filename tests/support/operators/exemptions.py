"""When a path may show another row with no warning: the operator asked for that, or volinit cannot know."""

from dataclasses import dataclass

from support.aws import Volume
from support.operators.config import Table
from support.operators.service import Row
from support.process import Result

# `check` changes nothing, so it cannot read a volume that is not attached. It must say so.
UNSEEN_VOLUME = "check could not look inside a volume"


@dataclass(frozen=True)
class Case:
    table: Table
    latest: Row
    volume: Volume
    seen: str | None
    # The last row that reached this volume, or its source, through this path.
    last_there: str | None
    has_record: bool
    runs: list[Result]

    @property
    def selector_left_the_data(self) -> bool:
        return self.table.selects(self.volume) and not self.table.selects(self.latest.volume)


def find(case: Case) -> str | None:
    if is_restore(case):
        return "restored on purpose"
    if is_new_layout(case):
        return "a new layout on purpose"
    if looks_like_a_first_boot(case):
        return "no record, and a selector that does not resemble the volume"
    return None


def is_restore(case: Case) -> bool:
    """The operator turned the selector or the tags to an earlier copy, and the path shows what that holds."""
    is_copy = case.last_there is not None or case.volume.snapshot_id is not None
    return case.selector_left_the_data and is_copy and case.seen == case.last_there


def is_new_layout(case: Case) -> bool:
    """`--new-layout` accepts another directory or a dropped bind, but not another volume at `mount`."""
    can_be_accepted = case.volume is case.latest.volume or case.latest.through_a_bind
    return can_be_accepted and any("--new-layout" in run.command for run in case.runs)


def looks_like_a_first_boot(case: Case) -> bool:
    """Without a record, a selector with another value, or a volume with no tag, looks like a first boot."""
    had = case.latest.volume.tags
    wanted = case.table.wanted_tags
    has_other_value = any(had.get(key, value) != value for key, value in wanted.items())
    is_first_use = case.last_there is None and case.seen is None
    is_unlike = has_other_value or len(wanted.keys() - had.keys()) >= min(2, len(wanted))
    return not case.has_record and is_first_use and case.selector_left_the_data and is_unlike

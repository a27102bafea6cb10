"""Who could have told volinit that a start was wrong. If anyone could, it had to refuse."""

import os
from collections.abc import Iterator
from dataclasses import dataclass

from support.clouds import Volume
from support.operators.config import Table
from support.operators.history import History, Memory
from support.operators.paths import Layout, innermost, is_within, resolve
from support.operators.service import Row
from support.operators.site import Site

# Ways to mistype a tag's value that leave no doubt of what was meant.
SLIPS = (str.title, "{}.".format, "{},env=blue".format)


@dataclass(frozen=True)
class Start:
    """What the runs of `up` have mounted."""

    site: Site
    history: History
    volumes: list[tuple[Table, Volume]]
    # Those that had no file system before.
    formatted: list[Volume]
    # Those that did not exist before.
    created: list[Volume]

    @property
    def layout(self) -> Layout:
        return self.history.layout(self.volumes)

    def of_a_wrong_row(self, path: str, row: Row) -> Iterator[str]:
        records, shown = self.history.records, resolve(self.layout, path)
        # An old record does not say whether another unit goes on mounting a path inside this volume.
        point = innermost(self.layout, path) or path
        is_inside = point != path and records.layout.get(point) == self.layout[point]
        is_other_lineage = shown and shown.lineage != row.spot.lineage and not is_inside
        if knows(records, path, row) and (not records.is_old or is_other_lineage):
            yield "the node's record"
        for table, volume in self.volumes:
            disk = self.history.disk(volume)
            if knows(disk.stamp, path, row):
                yield f"the stamp of {volume.id}"
            if table.role == row.role:
                yield from self._in_its_place(table, volume, path, row)

    def _in_its_place(self, table: Table, volume: Volume, path: str, row: Row) -> Iterator[str]:
        disk = self.history.disk(volume)
        if row.volume is None and self.history.originals_have_changed(disk):
            yield f"the machine that {volume.id} was copied from"
        has_bare_files = any(is_within(file, path) for file in self.site.bare_files())
        if has_bare_files and path in table.directories and self._is_empty(path):
            yield "the files in the bare directory"
        if volume is row.volume and path == table.mount and table.subdir not in {None, *disk.directories}:
            yield "the files beside the new subdir"
        if volume in self.formatted:
            if row.spot.lineage == self.site.node.instance.id:
                yield "the files that were to be copied"
            if table.selector in self.history.selectors_with_sets:
                yield "the selector's sets"
        is_still_there = row.volume in self.site.cloud.volumes
        is_first_format = volume in self.formatted and not table.id
        if (
            (volume in self.created or is_first_format)
            and is_still_there
            and nearly_matches(table, row.volume)
        ):
            yield f"{row.volume}, which nearly matches"

    def _is_empty(self, path: str) -> bool:
        return not any(files for _, _, files in os.walk(self.site.node.path(path)))

    def of_mixed_moments(self, rows: dict[str, Row]) -> Iterator[str]:
        """It takes one that knows the volumes as companions."""
        stamps = {f"the stamp of {volume.id}": self.history.disk(volume).stamp for _, volume in self.volumes}
        for name, memory in ({"the node's record": self.history.records} | stamps).items():
            turns = {row.turn for path, row in rows.items() if knows(memory, path, row)}
            if len(turns) > 1 and not memory.is_old:
                yield name


def knows(memory: Memory, path: str, row: Row) -> bool:
    return resolve(memory.layout, path) == row.spot


def nearly_matches(table: Table, volume: Volume | None) -> bool:
    """It lacks just one tag of several, or the selector has a slip in just one."""
    wanted = table.wanted_tags
    if not volume or len(wanted) < 2:
        return False
    differing = [key for key, value in wanted.items() if volume.tags.get(key) != value]
    if len(differing) != 1:
        return False
    [key] = differing
    return key not in volume.tags or any(slip(volume.tags[key]) == wanted[key] for slip in SLIPS)

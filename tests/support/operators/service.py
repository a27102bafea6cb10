"""The service: it keeps one numbered row under each configured path, and remembers what it wrote."""

import os
from collections import defaultdict
from dataclasses import dataclass, replace

from support.aws import Instance, Volume
from support.operators.config import Table
from support.operators.site import Site


@dataclass(frozen=True)
class Row:
    text: str
    volume: Volume
    written_on: Instance
    through_a_bind: bool


def file_of(path: str) -> str:
    """Two paths may show one directory, so each has a file of its own."""
    return f"{path}/row{path.replace('/', '-')}"


class Service:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._count = 0
        self.latest: dict[str, Row] = {}
        # For each volume, the last row that reached it through each path.
        self.last_on: dict[Volume, dict[str, str]] = defaultdict(dict)

    def read(self, path: str) -> str | None:
        try:
            return self._site.node.read(file_of(path))
        except FileNotFoundError:
            return None

    def write(self, table: Table, path: str, volume: Volume) -> None:
        if os.statvfs(self._site.node.path(path)).f_flag & os.ST_RDONLY:
            return
        self._count += 1
        text = f"row {self._count} of {path}"
        with self._site.node.path(file_of(path)).open("w") as file:
            file.write(text)
            os.fchown(file.fileno(), table.owner or 0, table.owner or 0)
        self.latest[path] = Row(text, volume, self._site.node.instance, path != table.mount)
        self.last_on[volume][path] = text

    def write_again(self, table: Table) -> None:
        """The service goes on writing wherever it still has its data."""
        for path in table.paths:
            row = self.latest.get(path)
            if row and self._site.volume_at(path) is row.volume and self.read(path) == row.text:
                self.write(table, path, row.volume)

    def forget_all_but(self, paths: list[str]) -> None:
        """A service that has run without a path expects nothing there."""
        self.latest = {path: row for path, row in self.latest.items() if path in paths}

    def note_copy(self, source: Volume, copy: Volume) -> None:
        self.last_on[copy] = dict(self.last_on[source])

    def note_move(self, source: Volume, copy: Volume) -> None:
        self.note_copy(source, copy)
        for path, row in self.latest.items():
            if row.volume is source:
                self.latest[path] = replace(row, volume=copy)

    def volume_of(self, table: Table) -> Volume:
        return self.latest[table.mount].volume

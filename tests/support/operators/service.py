"""The service: it keeps one numbered row under each of its paths, and remembers what it wrote."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from support.clouds import Volume
from support.directories import opened_directory
from support.isolation import LIBC
from support.operators.paths import Spot
from support.operators.site import Site


@dataclass(frozen=True)
class Row:
    # The role of the table that served it.
    role: str
    file: str
    # None once the operator has erased it.
    text: str | None
    # The service writes all its rows in one turn.
    turn: int
    owner: int
    spot: Spot
    # None on the root disk.
    volume: Volume | None


Rows = dict[str, Row]


class Service:
    def __init__(self, site: Site) -> None:
        self._site = site
        self.turn = 0
        self.latest: Rows = {}

    def read(self, path: str, row: Row) -> str | None:
        """What shows in the row's place."""
        try:
            return self._site.node.read(f"{path}/{row.file}")
        except OSError:
            return None

    def can_use(self, path: str, row: Row, user: int) -> bool:
        """Whether this user can reach the row, read it, change it, and make a file beside it."""
        with opened_directory(self._site.node.path("/")) as root, acting_as(user):
            try:
                os.close(os.open(f".{path}/{row.file}", os.O_RDWR, dir_fd=root))
                os.close(os.open(f".{path}/lock", os.O_CREAT, dir_fd=root))
                os.unlink(f".{path}/lock", dir_fd=root)
            except PermissionError:
                return False
        return True

    def write(self, path: str, role: str, owner: int, spot: Spot, volume: Volume | None) -> None:
        # Two paths may show one directory, so each has a file of its own.
        name = self.latest[path].file if path in self.latest else f"row{path.replace('/', '-')}"
        text = f"row {self.turn} of {path}"
        file = self._site.node.path(f"{path}/{name}")
        file.write_text(text)
        file.chmod(0o600)
        # After a token, a person has also seen to the owners.
        for each in (file, file.parent) if owner else (file,):
            if each.stat().st_uid != owner:
                os.chown(each, owner, owner)
        self.latest[path] = Row(role, name, text, self.turn, owner, spot, volume)


@contextmanager
def acting_as(user: int) -> Iterator[None]:
    """For this thread's access to files alone."""
    LIBC.setfsgid(user)
    LIBC.setfsuid(user)
    try:
        yield
    finally:
        LIBC.setfsuid(0)
        LIBC.setfsgid(0)

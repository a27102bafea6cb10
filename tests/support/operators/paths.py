"""Where a path leads, in terms of the data and not of devices."""

import posixpath
from collections.abc import Iterable
from typing import NamedTuple


class Spot(NamedTuple):
    """A directory of one file system, or of any copy of it."""

    # Named after the volume or the root disk that first held it.
    lineage: str
    directory: str


# What shows at each mount point.
Layout = dict[str, Spot]


def is_within(path: str, outer: str) -> bool:
    return path == outer or path.startswith(f"{outer}/")


def innermost(mount_points: Iterable[str], path: str) -> str | None:
    return max((point for point in mount_points if is_within(path, point)), key=len, default=None)


def below(directory: str, mount_point: str, path: str) -> str:
    """Where `path` leads if `directory` shows at `mount_point`."""
    return posixpath.normpath(directory + path.removeprefix(mount_point))


def resolve(layout: Layout, path: str) -> Spot | None:
    point = innermost(layout, path)
    if point is None:
        return None
    return Spot(layout[point].lineage, below(layout[point].directory, point, path))

"""Whether the acts so far, taken together, leave `up` no reason to fail.

It goes by the state that they led to, so a harmful act that was put right is harmless too.
"""

from collections.abc import Iterator

from support.clouds import Volume
from support.operators.config import Table, tags_of
from support.operators.history import History
from support.operators.paths import Layout, innermost, is_within, resolve
from support.operators.service import Rows
from support.operators.site import Site
from support.operators.witnesses import nearly_matches


def doubts(site: Site, history: History, latest: Rows) -> Iterator[str]:
    """Each reason that volinit may have to fail at the next boot of this node."""
    volumes = []
    for table in site.tables:
        volume = site.selected(table)
        if volume:
            volumes.append((table, volume))
            yield from _about_the_volume(site, history, volume)
            homes = {row.volume for row in latest.values() if row.role == table.role}
            if history.disk(volume).has_served and volume not in homes:
                yield f"the service has left {volume.id} behind"
        if not any(row.role == table.role for row in latest.values()):
            yield from _about_a_new_table(site, history, table)
        elif not volume:
            yield f"{table.name} has no single match"
    if len({volume for _, volume in volumes}) < len(volumes):
        yield "two tables have one volume"

    rows, layout = history.expected(latest, volumes), history.layout(volumes)
    if rows.keys() != latest.keys():
        yield "a restore is from the time of other paths"
    if history.are_companions and are_of_two_moments(rows):
        yield "the companions are of two moments"
    yield from _about_the_rows(site, layout, latest, rows)
    yield from _about_the_memories(history, volumes, layout)
    yield from _about_the_bare_files(site, rows)


def about_the_mounts(site: Site) -> Iterator[str]:
    """Further reasons, for a start with no reboot."""
    planned = {
        path: (site.selected(table), directory)
        for table in site.tables
        for path, directory in table.directories.items()
    }
    mounted = {mount.path for mount in site.mounts()}
    for mount in site.mounts():
        if not mount.volume or planned.get(mount.path) != (mount.volume, mount.directory):
            yield f"something else is mounted at {mount.path}"
        if any(is_within(mount.path, path) for path in planned.keys() - mounted):
            yield f"the mount at {mount.path} would be covered"


def are_of_two_moments(rows: Rows) -> bool:
    return len({row.turn for row in rows.values() if row.text}) > 1


def _about_the_volume(site: Site, history: History, volume: Volume) -> Iterator[str]:
    disk = history.disk(volume)
    if volume.zone != site.node.instance.zone:
        yield f"{volume.id} is in another zone"
    if disk.is_restored and not disk.rows:
        yield f"{volume.id} is a copy of nothing"
    if disk.is_replaced:
        yield f"{volume.id} was replaced"
    if history.originals_have_changed(disk):
        yield f"the originals of {volume.id} have changed"


def _about_a_new_table(site: Site, history: History, table: Table) -> Iterator[str]:
    matches = site.matches(table)
    if table.wanted_tags != tags_of(table.role) or len(matches) > 1 or not (matches or table.creates):
        yield f"{table.name} is new, and has no single match"
    if any(history.disk(volume).rows for volume in matches):
        yield f"{table.name} is new, and its volume is not"
    if table.selector in history.selectors_with_sets:
        yield f"{table.name} is new, and has sets"
    if any(nearly_matches(table, volume) for volume in site.cloud.volumes):
        yield f"{table.name} is new, and a volume nearly matches"
    others = [other for other in site.tables if other is not table and not other.id]
    if any(other.wanted_tags.items() <= table.wanted_tags.items() for other in others):
        yield f"{table.name} is new, and another table would match its volume"


def _about_the_rows(site: Site, layout: Layout, latest: Rows, rows: Rows) -> Iterator[str]:
    tables = {path: table for table in site.tables for path in table.directories}
    for path, row in rows.items():
        point = innermost(tables, path)
        if not point or resolve(layout, path) != row.spot or row.spot != latest.get(path, row).spot:
            yield f"{path} would show something else"
            continue
        table = tables[point]
        if table.role != row.role:
            yield f"{path} has gone to another table"
        # Root's files are not given away, and the earlier owner is told from the mount point.
        is_plain = row.owner != 0 and (table.mount in rows)
        if table.owner not in (None, row.owner) and not is_plain:
            yield f"{path} had an owner that cannot simply be replaced"


def _about_the_memories(
    history: History, volumes: list[tuple[Table, Volume]], layout: Layout
) -> Iterator[str]:
    for memory in [history.records, *(history.disk(volume).stamp for _, volume in volumes)]:
        for path, spot in memory.layout.items():
            if resolve(layout, path) != spot:
                yield f"{path} is remembered otherwise"


def _about_the_bare_files(site: Site, rows: Rows) -> Iterator[str]:
    mount_points = [path for table in site.tables for path in table.directories]
    for file in site.bare_files():
        row = rows.get(file.rpartition("/")[0])
        if any(is_within(file, point) for point in mount_points) and not (row and row.text):
            yield f"{file} would be hidden"

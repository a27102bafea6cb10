"""What each volume and the node have been through, and so what they could tell.

It follows from the acts and the exit codes. Nothing here reads a stamp, a record or a message.
"""

import copy
from collections.abc import Container
from dataclasses import dataclass, field, replace

from support.clouds import Instance, Volume
from support.operators import snapshots
from support.operators.config import Table
from support.operators.paths import Layout, Spot
from support.operators.service import Rows
from support.operators.site import Site


@dataclass
class Memory:
    """A stamp, or the records of a node."""

    layout: Layout = field(default_factory=dict)
    # 5bc114a kept less: no directories on the node, and no companions on the volume.
    is_old: bool = False


@dataclass
class Disk:
    """The content of a volume or a snapshot."""

    lineage: str
    # What the service wrote to it in its last turn there.
    rows: Rows = field(default_factory=dict)
    stamp: Memory = field(default_factory=Memory)
    # Those that have ever shown at a path.
    directories: set[str] = field(default_factory=set)
    # The machine whose files it was filled with, and the turn that they were from.
    copied_from: tuple[Instance, int] | None = None
    is_restored: bool = False
    # By `volinit restore` or `volume move`.
    is_replaced: bool = False
    has_served: bool = False

    def snapshot(self) -> "Disk":
        rows, stamp, directories = dict(self.rows), copy.deepcopy(self.stamp), set(self.directories)
        return replace(
            self, rows=rows, stamp=stamp, directories=directories, is_replaced=False, has_served=False
        )


class History:
    def __init__(self, site: Site, are_companions: bool) -> None:
        self._site = site
        self.are_companions = are_companions
        self._disks: dict[str, Disk] = {}
        self._records: dict[Instance, Memory] = {}
        # The last turn that the service spent on each machine's root disk.
        self.turn_on_root: dict[Instance, int] = {}
        # As they were written when the set was taken.
        self.selectors_with_sets: set[str] = set()

    @property
    def records(self) -> Memory:
        return self._records.setdefault(self._site.node.instance, Memory())

    def disk(self, volume: Volume) -> Disk:
        if volume.id not in self._disks:
            source = self._disks.get(snapshots.origin(volume) or "")
            self._disks[volume.id] = (
                replace(source.snapshot(), is_restored=True) if source else Disk(volume.id)
            )
        return self._disks[volume.id]

    def note_snapshots(self) -> None:
        """Call it before the service writes again."""
        for snapshot, volume in snapshots.sources(self._site.cloud).items():
            if snapshot not in self._disks:
                source = self._site.volume(volume)
                assert source
                self._disks[snapshot] = self.disk(source).snapshot()

    def note_erased(self, volume: Volume, lineage: str) -> None:
        self._disks[volume.id] = Disk(lineage)

    def layout(self, volumes: list[tuple[Table, Volume]]) -> Layout:
        return {
            path: Spot(self.disk(volume).lineage, directory)
            for table, volume in volumes
            for path, directory in table.directories.items()
        }

    def note_start(
        self, volumes: list[Volume], layout: Layout, is_old: bool, strays: Container[str] = ()
    ) -> None:
        """These volumes were all mounted, and showed this. Whoever knew of a stray path still does."""

        def renew(memory: Memory, learnt: Layout) -> None:
            kept = {
                path: spot for path, spot in memory.layout.items() if path in strays and not memory.is_old
            }
            memory.layout, memory.is_old = learnt | kept, is_old

        renew(self.records, layout)
        for disk in map(self.disk, volumes):
            own = {path: spot for path, spot in layout.items() if spot.lineage == disk.lineage}
            renew(disk.stamp, layout if self.are_companions and not is_old else own)
            disk.has_served = True
            disk.directories |= {spot.directory for spot in own.values()}

    def forget_on_the_node(self, lineages: set[str]) -> None:
        known = self.records.layout
        self.records.layout = {path: spot for path, spot in known.items() if spot.lineage not in lineages}

    def give_up(self, lineage: str) -> None:
        """Nobody may hold it against a start that this file system is gone."""
        for memory in [self.records, *(self.disk(volume).stamp for volume in self._site.attached())]:
            memory.layout = {path: spot for path, spot in memory.layout.items() if spot.lineage != lineage}

    def note_rename(self, old: Spot, new: Spot) -> None:
        """The data is now there. Whoever knew of it still knows that its path had files."""
        for memory in [self.records, *(self.disk(volume).stamp for volume in self._site.attached())]:
            memory.layout = {path: new if spot == old else spot for path, spot in memory.layout.items()}

    def originals_have_changed(self, disk: Disk) -> bool:
        """Whether it is a copy of this machine's files, and the service has written to those since."""
        here = self._site.node.instance
        if not disk.copied_from:
            return False
        machine, turn = disk.copied_from
        return machine is here and turn != self.turn_on_root[here]

    def expected(self, latest: Rows, volumes: list[tuple[Table, Volume]]) -> Rows:
        """The latest rows, but those of a copy where the operator has turned a selector to it on purpose."""
        rows = dict(latest)
        for table, volume in volumes:
            disk = self.disk(volume)
            own = {path: row for path, row in latest.items() if row.role == table.role}
            homes = {row.volume for row in own.values() if row.volume}
            has_turned = homes and table.selects(volume) and homes.isdisjoint(self._site.matches(table))
            is_a_copy = any(row.role == table.role for row in disk.rows.values()) and (
                disk.is_restored or any(row.spot.lineage == disk.lineage for row in own.values())
            )
            if has_turned and is_a_copy:
                rows = {path: row for path, row in rows.items() if path not in own} | disk.rows
        return rows

"""What every act works on, and the start of the service."""

import copy
import itertools
from collections import Counter
from collections.abc import Callable
from random import Random

from support.clouds import Volume
from support.operators import harmless
from support.operators.config import Table
from support.operators.history import History
from support.operators.oracle import ROW, Oracle, Violation
from support.operators.paths import Spot, is_within, resolve
from support.operators.service import Service
from support.operators.site import Site
from support.operators.witnesses import Start
from support.process import Result

PATIENTLY, BRIEFLY = ("--timeout", "60s"), ("--timeout", "2s")
# Runs `up` with these flags, in one way or another.
Way = Callable[[Site, tuple[str, ...]], list[Result]]


def in_one_run(site: Site, flags: tuple[str, ...]) -> list[Result]:
    return [site.run("up", *flags)]


class Scene:
    def __init__(self, site: Site, are_companions: bool, tally: Counter[str]) -> None:
        self.site, self.tally = site, tally
        self.service = Service(site)
        self.history = History(site, are_companions)
        self.oracle = Oracle(site, self.service, tally)
        self.last_runs: list[Result] = []
        self.last_tables: list[Table] = []
        # What the starts that have failed since the last good one have left behind.
        self.leftovers: list[str] = []
        self.note_what_works()

    # What the acts ask

    @property
    def is_broken(self) -> bool:
        return any(run.code for run in self.last_runs)

    def volume_of(self, table: Table) -> Volume | None:
        """The one that the table selects, or else the one that it last had."""
        last = [row.volume for row in self.service.latest.values() if row.role == table.role]
        volume = self.site.selected(table) or next(iter(last), None)
        return volume if volume in self.site.cloud.volumes else None

    def doubt(self, *, after_a_reboot: bool = False) -> str | None:
        """A reason that `up` may have to fail, if there is any."""
        lasting = harmless.doubts(self.site, self.history, self.service.latest)
        mounts = () if after_a_reboot else harmless.about_the_mounts(self.site)
        return next(itertools.chain(self.leftovers, lasting, mounts), None)

    def is_serving(self) -> bool:
        """Whether the config is harmless and in force, and the service has its latest rows."""
        site, rows = self.site, self.service.latest
        if self.is_broken or self.doubt():
            return False
        is_mounted = all(site.locate(path) for table in site.tables for path in table.directories)
        has_rows = all(row.text and self.service.read(path, row) == row.text for path, row in rows.items())
        return is_mounted and has_rows and all(site.locate(path) for path in rows)

    def patience(self) -> tuple[str, ...]:
        """A run that would wait in vain gets little time."""
        for table in self.site.tables:
            zones = [volume.zone for volume in self.site.matches(table)]
            is_new = all(row.role != table.role or not row.volume for row in self.service.latest.values())
            if self.site.node.instance.zone not in zones and (zones or not (table.creates and is_new)):
                return BRIEFLY
        return PATIENTLY

    # Starting

    def start(self, way: Way = in_one_run, *flags: str, doubt: str | None = None) -> list[Result]:
        """The service starts only if every run exits 0."""
        doubt = doubt or self.doubt()
        self.site.story.append(f"    ({f'may fail: {doubt}' if doubt else 'harmless'})")
        return self.run_and_judge(way, flags or self.patience(), must_succeed=not doubt)

    def run_and_judge(self, way: Way, flags: tuple[str, ...], *, must_succeed: bool) -> list[Result]:
        was_blank = {volume: volume.is_zeros() for volume in self.site.cloud.volumes}
        runs = way(self.site, flags)
        self.tally.update(f"exit {run.code} of up" for run in runs)
        if must_succeed:
            self.oracle.judge_harmless(runs)
        self.last_runs, self.last_tables = runs, copy.deepcopy(self.site.tables)
        self.tally[f"starts: {'failed' if self.is_broken else 'succeeded'}"] += 1
        if self.is_broken:
            self._note_leftovers()
        else:
            self._serve(was_blank)
        return runs

    def _serve(self, was_blank: dict[Volume, bool]) -> None:
        volumes = [(table, self._mounted_for(table)) for table in self.site.tables]
        formatted = [volume for _, volume in volumes if was_blank.get(volume, True)]
        created = [volume for volume in formatted if volume not in was_blank]
        start = Start(self.site, self.history, volumes, formatted, created)
        was_right = self.oracle.judge_rows(start)
        self._note_copies(start, was_right)
        self._take_up_paths(start)
        self.leftovers.clear()
        # A path that the config has lost may still be mounted, and in use.
        strays = [
            path for path, row in self.service.latest.items() if resolve(start.layout, path) != row.spot
        ]
        is_old = self.site.program != "volinit"
        self.history.note_start([volume for _, volume in volumes], start.layout, is_old, strays)
        if not self.doubt():
            self.note_what_works()

    def _mounted_for(self, table: Table) -> Volume:
        if found := self.site.locate(table.mount):
            return found[0]
        raise Violation(ROW, f"{table.mount} is on no attached volume")

    def _note_copies(self, start: Start, was_right: bool) -> None:
        here = self.site.node.instance
        is_first_boot = self.service.turn == 0 and self.site.program == "volinit"
        for table, volume in start.volumes:
            if not was_right:
                self.history.disk(volume).copied_from = None
            elif table.copies and is_first_boot:
                self.history.disk(volume).copied_from = here, self.history.turn_on_root[here]

    def _take_up_paths(self, start: Start) -> None:
        """The service keeps the paths that show its rows, and takes up each mount point that has none."""
        service = self.service
        expected = self.history.expected(service.latest, start.volumes)
        roles = {
            path: row.role
            for path, row in expected.items()
            if row.text and service.read(path, row) == row.text and self.site.locate(path)
        }
        for table in self.site.tables:
            for point in table.directories:
                if point in roles or not any(is_within(p, point) for p in roles if roles[p] == table.role):
                    roles[point] = table.role
        service.latest = {path: row for path, row in expected.items() if path in roles}
        self._write(roles, {table.role: table.owner or 0 for table in self.site.tables})

    def write_again(self) -> None:
        """The running service takes another turn."""
        if self.is_serving():
            self.site.tell("the service writes")
            rows = self.service.latest
            self._write(
                {p: row.role for p, row in rows.items()}, {row.role: row.owner for row in rows.values()}
            )

    def _write(self, roles: dict[str, str], owners: dict[str, int]) -> None:
        service = self.service
        service.turn += 1
        for path, role in roles.items():
            found = self.site.locate(path)
            assert found, path
            volume, directory = found
            owner = owners[role] if role in owners else service.latest[path].owner
            service.write(path, role, owner, Spot(self.history.disk(volume).lineage, directory), volume)
        for volume in {row.volume for row in service.latest.values() if row.volume}:
            self.history.disk(volume).rows = {p: r for p, r in service.latest.items() if r.volume is volume}

    def write_on_the_root_disk(self, tables: list[Table]) -> None:
        here = self.site.node.instance
        self.history.turn_on_root[here] = self.service.turn
        for table in tables:
            for path in table.directories:
                self.site.node.path(path).mkdir(parents=True, exist_ok=True)
                self.service.write(path, table.role, table.owner or 0, Spot(here.id, path), None)

    def _note_leftovers(self) -> None:
        """A start that failed as a whole may have mounted a part, and volinit may then remember that."""
        site, history = self.site, self.history
        stamps = [history.disk(row.volume).stamp for row in self.service.latest.values() if row.volume]
        vouch_for_each_other = history.are_companions and all(s.layout and not s.is_old for s in stamps)
        has_tokens = self.oracle.has_new_token or site.has_tokens
        if self.oracle.has_new_token:
            self.leftovers.append("a token was given for a start that failed")
        is_all_mounted = {table.mount for table in site.tables} <= {mount.path for mount in site.mounts()}
        # Volumes that are no companions have a service each.
        could_run = is_all_mounted or not history.are_companions
        for mount in site.mounts():
            row = self.service.latest.get(mount.path)
            if could_run and row and row.volume not in (None, mount.volume):
                self.leftovers.append(f"the service could have run on {mount.volume}")
            if not mount.volume or (
                row and row.spot == (history.disk(mount.volume).lineage, mount.directory)
            ):
                continue
            is_a_stand_in = row and row.spot.lineage != history.disk(mount.volume).lineage
            if has_tokens or not (is_a_stand_in and vouch_for_each_other):
                self.leftovers.append(f"a start that failed has mounted {mount.path}")

    # What a rollback goes back to

    def note_what_works(self) -> None:
        self.working_tables = copy.deepcopy(self.site.tables)
        self.working_tags = {volume: dict(volume.tags) for volume in self.site.cloud.volumes}

    def note_successor(self, old: Volume, new: Volume) -> None:
        """volinit has moved or restored a volume, and that is not rolled back."""
        self.history.disk(old).is_replaced = True
        self.working_tags[new] = self.working_tags.pop(old, {})
        for table in [*self.site.tables, *self.working_tables]:
            if table.id == old.id:
                table.id = new.id


Act = Callable[[Scene, Random], None]

"""The three invariants. They go by exit codes, by whether there was a warning, and by what the node shows."""

import os
import re
from collections import Counter
from dataclasses import dataclass

from support.aws import Volume
from support.operators import exemptions
from support.operators.config import Table
from support.operators.service import Service
from support.operators.site import Site
from support.process import Result

ROW, CHECK, DOWN = "the latest row", "check predicts", "down is all or nothing"
MOUNT_FLAGS = {"ro": os.ST_RDONLY, "nodev": os.ST_NODEV, "noexec": os.ST_NOEXEC, "noatime": os.ST_NOATIME}
# The nodes have no systemd and no NVMe driver, so what `check` says of those predicts nothing.
BESIDE_THE_POINT = ("nvme-timeout", "permission", "units")


class Violation(Exception):
    def __init__(self, invariant: str, what: str) -> None:
        super().__init__(f"{invariant}: {what}")
        self.invariant = invariant


@dataclass(frozen=True)
class Forecast:
    """What `check` said."""

    passed: bool
    warned: bool
    # Whether it said that a volume is not attached, or could not be looked into.
    was_blind: bool


class Oracle:
    def __init__(self, site: Site, service: Service, tally: Counter[str]) -> None:
        self._site, self._service, self._tally = site, service, tally
        # The volumes that a `down` has detached since the last start, and so dropped from the record.
        self._released: set[Volume] = set()

    # After exit 0 with no warning, each path shows the latest row.

    def judge_start(self, runs: list[Result]) -> bool:
        """Judges the runs of `up` that the service waited for. If it may start, it writes its next rows."""
        if any(run.code for run in runs):
            self._tally["starts: failed"] += 1
            return False
        warned = any("warning: " in run.stderr for run in runs)
        self._tally[f"starts: succeeded with {'a' if warned else 'no'} warning"] += 1
        shown = [(t, path, self._volume_behind(path)) for t in self._site.tables for path in t.paths]
        for table, path, volume in shown:
            if warned:
                self._count_warned(path)
            else:
                self._expect_settings(table, path)
                self._expect_row(table, path, volume, runs)
        self._released.clear()
        self._service.forget_all_but([path for _, path, _ in shown])
        for table, path, volume in shown:
            self._service.write(table, path, volume)
        return True

    def _volume_behind(self, path: str) -> Volume:
        """No warning excuses a path that leads to the root disk, or to a disk that is gone."""
        if volume := self._site.volume_at(path):
            return volume
        raise Violation(ROW, f"{path} is on no attached volume")

    def _count_warned(self, path: str) -> None:
        if (latest := self._service.latest.get(path)) and self._service.read(path) != latest.text:
            self._tally["paths that showed another row, after a warning"] += 1
            self._site.tell(f"({path} shows {self._service.read(path)}, and not {latest.text})")

    def _expect_row(self, table: Table, path: str, volume: Volume, runs: list[Result]) -> None:
        latest, seen = self._service.latest.get(path), self._service.read(path)
        if not latest:
            return
        if seen == latest.text:
            self._tally[f"held: {ROW}"] += 1
            return
        last_there = self._service.last_on[volume].get(path)
        has_record = latest.written_on is self._site.node.instance and latest.volume not in self._released
        case = exemptions.Case(table, latest, volume, seen, last_there, has_record, runs)
        if not (exemption := exemptions.find(case)):
            raise Violation(ROW, f"{path} shows {seen} on {volume}, not {latest.text} on {latest.volume}")
        self._tally[f"exempt: {exemption}"] += 1

    def _expect_settings(self, table: Table, path: str) -> None:
        flags = os.statvfs(self._site.node.path(path)).f_flag
        options = (table.options or "").split(",")
        if missing := [name for name in options if not flags & MOUNT_FLAGS.get(name, flags)]:
            raise Violation(ROW, f"{path} is mounted without {missing}")
        if "ro" in options:
            return
        if flags & os.ST_RDONLY:
            raise Violation(ROW, f"{path} is read-only")
        if path == table.mount and table.owner not in (None, self._site.node.path(path).stat().st_uid):
            raise Violation(ROW, f"{path} does not belong to {table.owner}")

    # `check` predicts whether the next `up` succeeds, here and on a replacement.

    def ask_check(self) -> Forecast:
        before = self._site.state()
        result = self._site.run("check", "--json")
        self._expect_unchanged(before, CHECK, "check")
        if result.code == 2 and not result.stdout:
            return Forecast(passed=False, warned=False, was_blind=False)
        findings = [one for one in result.json if one["check"] not in BESIDE_THE_POINT]
        for one in findings:
            if one["status"] != "ok":
                self._site.story.append(f"        {one['status']}: {one['check']}: {one['message']}")
        statuses = {one["status"] for one in findings}
        is_away = any(re.search(r"up would (create, )?attach", one["message"]) for one in findings)
        return Forecast(result.code == 0, "warning" in statuses, is_away or "unchecked" in statuses)

    def judge_pass(self, forecast: Forecast, where: str, up: Result) -> None:
        """After a check that passed, `up` succeeds. A warning will do for trouble on a replacement alone."""
        if up.code == 0:
            self._tally[f"held: {CHECK} a success {where}"] += 1
        elif forecast.warned and where == "on a replacement":
            self._tally[f"held: {CHECK} a failure {where}"] += 1
        elif forecast.was_blind and up.code in (6, 7):
            self._tally[f"exempt: {exemptions.UNSEEN_VOLUME}"] += 1
        else:
            raise Violation(CHECK, f"it passed, and up exits {up.code} {where}")

    def judge_alarm(self, failed_where: str | None) -> None:
        """After a check that failed, `up` fails somewhere."""
        if not failed_where:
            raise Violation(CHECK, "it failed, and up succeeds here, after a reboot and on a replacement")
        self._tally[f"held: {CHECK} a failure {failed_where}"] += 1

    # A `down` that fails has changed nothing.

    def judge_down(self, before: dict[str, object], tables: list[Table], down: Result) -> None:
        if down.code:
            self._expect_unchanged(before, DOWN, "a down that failed")
            self._tally[f"held: {DOWN}, when it fails"] += 1
            return
        if "--keep-attached" not in down.command:
            self._released.update(map(self._service.volume_of, tables))
        mounted = {path for _, _, _, path, _ in self._site.mounts()}
        if left := mounted & {table.mount for table in tables}:
            raise Violation(DOWN, f"it succeeded, and left {sorted(left)} mounted")
        self._tally[f"held: {DOWN}, when it succeeds"] += 1

    def _expect_unchanged(self, before: dict[str, object], invariant: str, who: str) -> None:
        for name, now in self._site.state().items():
            if now != before[name]:
                raise Violation(invariant, f"{who} changed the {name} from {before[name]} to {now}")

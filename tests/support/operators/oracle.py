"""The invariants. They go by exit codes, by tokens and by what the node shows, and never by warnings."""

import os
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from support.operators.config import Table
from support.operators.harmless import are_of_two_moments
from support.operators.paths import is_within, resolve
from support.operators.service import Row, Service
from support.operators.site import Site
from support.operators.witnesses import Start
from support.process import Result

ROW, FREE, AGREE = "the latest row", "the harmless is free", "the commands agree"
TOKEN, DOWN = "a token overrules its refusal", "down is all or nothing"
RESTORED, ACCEPTED, UNWITNESSED = "restored on purpose", "a token was given", "no witness is left"

MOUNT_FLAGS = {"nodev": os.ST_NODEV, "noexec": os.ST_NOEXEC, "noatime": os.ST_NOATIME}
# The nodes have no systemd and no NVMe driver, so what `check` says of those predicts nothing.
BESIDE_THE_POINT = ("nvme-timeout", "permission", "units")
# The exit codes of what shows only inside a volume.
FROM_INSIDE = (6, 7)


class Violation(Exception):
    def __init__(self, invariant: str, what: str) -> None:
        super().__init__(f"{invariant}: {what}")
        self.invariant = invariant


def tokens_in(texts: Iterable[str]) -> set[str]:
    return {token for text in texts for token in re.findall(r"--accept ([0-9a-f]{10})\b", text)}


def tokens_of(runs: Iterable[Result]) -> set[str]:
    return tokens_in(run.stderr for run in runs if run.code)


@dataclass(frozen=True)
class Forecast:
    """What `check` and `up --dry-run` said."""

    dry_run: Result
    check_passed: bool
    check_tokens: set[str]
    doubts_a_replacement: bool
    # They change nothing, so a volume must be attached, and the one around its mount point mounted.
    could_look: bool


class Oracle:
    def __init__(self, site: Site, service: Service, tally: Counter[str]) -> None:
        self._site, self._service, self._tally = site, service, tally
        # Whether a person has given a token since the service last started.
        self.has_new_token = False
        # The faults that a token which is still in the config was given for.
        self._accepted: set[object] = set()

    # After exit 0, each path shows its latest row, and the service can use it.

    def judge_rows(self, start: Start) -> bool:
        """Says whether all was as it should be, so that nothing had to be excused."""
        self._expect_mounts(start)
        latest = self._service.latest
        rows = {path: row for path, row in start.history.expected(latest, start.volumes).items() if row.text}
        wrong = {path: row for path, row in rows.items() if self._service.read(path, row) != row.text}
        faults: dict[object, tuple[str, list[str]]] = {}
        for path, row in wrong.items():
            what = f"{path} shows {self._service.read(path, row)}, and not {row.text}"
            key = (path, row.spot, row.volume is None and row.turn, resolve(start.layout, path))
            faults[key] = what, list(start.of_a_wrong_row(path, row))
        if start.history.are_companions and not wrong and are_of_two_moments(rows):
            what = f"the companions show {[row.text for row in rows.values()]}"
            faults[frozenset(v for _, v in start.volumes)] = what, list(start.of_mixed_moments(rows))
        for table, volume in start.volumes:
            if start.history.disk(volume).is_replaced:
                faults[volume] = f"{volume.id} was replaced", ["its tags"]
            for path, row in rows.items():
                if path not in wrong and not self._is_usable(table, path, row):
                    faults[path, row.owner, table.owner] = f"{table.owner} cannot use {path}", ["its owner"]

        if faults:
            self._excuse(faults)
        elif any(row.text != latest.get(path, row).text for path, row in rows.items()):
            self._tally[f"exempt: {RESTORED}"] += 1
        else:
            self._tally[f"held: {ROW}"] += 1
        self.has_new_token = False
        return not faults

    def _is_usable(self, table: Table, path: str, row: Row) -> bool:
        return row.role != table.role or self._service.can_use(path, row, table.owner or 0)

    def _excuse(self, faults: dict[object, tuple[str, list[str]]]) -> None:
        """Any one witness of any fault had to stop the start."""
        has_tokens = self._site.has_tokens
        if self.has_new_token and has_tokens:
            self._accepted |= faults.keys()
        left = [fault for key, fault in faults.items() if not (has_tokens and key in self._accepted)]
        if self.has_new_token or not left:
            exemption = ACCEPTED
        else:
            exemption = UNWITNESSED
            for what, witnesses in left:
                if witnesses:
                    raise Violation(ROW, f"{what}, in spite of {', '.join(witnesses)}")
        self._tally[f"exempt: {exemption}"] += 1
        self._site.tell(f"({exemption}: {'; '.join(what for what, _ in faults.values())})")

    def _expect_mounts(self, start: Start) -> None:
        """Nothing excuses a path that is not mounted as the config says."""
        for table, volume in start.volumes:
            for path, directory in table.directories.items():
                if (found := self._site.locate(path)) != (volume, directory):
                    raise Violation(ROW, f"{path} leads to {found}, and not to {directory} of {volume}")
                flags = os.statvfs(self._site.node.path(path)).f_flag
                options = table.options.split(",") if table.options else []
                if flags & os.ST_RDONLY or not all(flags & MOUNT_FLAGS[name] for name in options):
                    raise Violation(ROW, f"{path} is not mounted with {['rw', *options]}")

    # What is harmless is never refused.

    def judge_harmless(self, runs: list[Result]) -> None:
        if failed := [run for run in runs if run.code]:
            raise Violation(FREE, f"{failed[0].command} exits {failed[0].code}")
        self._tally[f"held: {FREE}"] += 1

    def judge_tokens(self, given: set[str], refusals: list[Result], runs: list[Result]) -> None:
        if again := given & tokens_of(runs):
            raise Violation(TOKEN, f"it asks for {sorted(again)} again")
        if any(run.code == 2 for run in runs) and not any(run.code == 2 for run in refusals):
            raise Violation(TOKEN, "it does not take the token")
        self._tally[f"held: {TOKEN}"] += 1

    # `check` and `--dry-run` change nothing, and give the answer that `up` then gives.

    def forecast(self, *flags: str) -> Forecast:
        site, before = self._site, self._site.state()
        could_look = all(site.selected(table) in site.attached() for table in site.tables)
        unmounted = {table.mount for table in site.tables} - {mount.path for mount in site.mounts()}
        could_look &= not any(
            is_within(table.mount, at) for table in site.tables for at in unmounted - {table.mount}
        )
        check = site.run("check", "--json", *flags)
        self._expect_unchanged(before, AGREE, "check")
        dry_run = site.run("up", "--dry-run", *flags)
        self._expect_unchanged(before, AGREE, "the dry run")

        findings = check.json if check.stdout else [{"check": "config", "status": "failed"}]
        findings = [one for one in findings if one["check"] not in BESIDE_THE_POINT and one["status"] != "ok"]
        site.story += [
            f"        check: {one['status']}: {one['check']}: {one.get('message')}" for one in findings
        ]
        failed = [one for one in findings if one["status"] == "failed" and one["check"] != "replacement"]
        if failed and not check.code:
            raise Violation(AGREE, "check exits 0 although a finding has failed")
        doubts_a_replacement = any(one["check"] == "replacement" for one in findings)
        return Forecast(dry_run, not failed, tokens_in(map(str, failed)), doubts_a_replacement, could_look)

    def judge_forecast(self, forecast: Forecast, up: Result) -> None:
        dry_run, tokens = forecast.dry_run, tokens_of([up])
        said = f"check {'passed' if forecast.check_passed else 'failed'}, the dry run exits {dry_run.code}"
        if forecast.check_passed != (dry_run.code == 0):
            raise Violation(AGREE, said)
        if not forecast.could_look and up.code in FROM_INSIDE:
            self._tally["unjudged: a forecast that could not look"] += 1
            return
        if dry_run.code != up.code:
            raise Violation(AGREE, f"{said}, and up exits {up.code}")
        # `up` may stop at its first refusal. Beside another kind of failure, a token would not help.
        tokens = tokens if up.code == 6 else set()
        for who, printed in {"check": forecast.check_tokens, "the dry run": tokens_of([dry_run])}.items():
            if not tokens <= printed:
                raise Violation(AGREE, f"{who} printed the tokens {sorted(printed)}, and up {sorted(tokens)}")
        self._tally[
            f"held: {AGREE} on {'a token' if tokens else 'a failure' if up.code else 'a success'}"
        ] += 1

    def judge_forecast_of_a_replacement(self, forecast: Forecast, up: Result) -> None:
        """`check` cannot know what files the next node's image has."""
        if forecast.check_passed and forecast.could_look and not forecast.doubts_a_replacement:
            if up.code and not self._site.image:
                raise Violation(AGREE, f"check passed, and up exits {up.code} on a replacement")
            self._tally[f"held: {AGREE} on a replacement"] += 1

    # A `down` that fails has changed nothing.

    def judge_down(self, before: dict[str, object], tables: list[Table], down: Result) -> None:
        if down.code:
            self._expect_unchanged(before, DOWN, "a down that failed")
            self._tally[f"held: {DOWN}, when it fails"] += 1
            return
        if left := {mount.path for mount in self._site.mounts()} & {table.mount for table in tables}:
            raise Violation(DOWN, f"it succeeded, and left {sorted(left)} mounted")
        self._tally[f"held: {DOWN}, when it succeeds"] += 1

    def _expect_unchanged(self, before: dict[str, object], invariant: str, who: str) -> None:
        for name, now in self._site.state().items():
            if now != before[name]:
                raise Violation(invariant, f"{who} changed the {name} from {before[name]} to {now}")

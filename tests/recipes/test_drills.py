"""Disasters that strike PostgreSQL under pgbench. The operator types only what docs/disasters.md shows."""

import json
import math
import re
import shlex
import signal
import sys
from collections.abc import Callable
from dataclasses import dataclass

import pytest

from support import manual, wait_until
from support.aws import OTHER_REGION, ZONE_A, ZONE_B, Cloud, Ec2Node
from support.aws.iam import Enforcer
from support.postgresql import BALANCES, DATA, WAL, Database, config
from support.process import Process, Result

PAGE = "docs/disasters.md"
SHOWN_SERVICE, SHOWN_SET = "postgresql@15-main", "set-20260131-093000-4f2a"
UNITS = "/etc/systemd/system"
SHOWN_BACKUP = '[backup]\nschedule = "daily"\nkeep = 14\n'
BACKUP = f'[backup]\nschedule = "daily"\nkeep = 2\ncopy-to = "{OTHER_REGION}"\n'


@dataclass(frozen=True)
class Taken:
    """A set, the note that was last committed before it, and how many transactions it can have."""

    name: str
    note: str
    transactions: range


class Server(Database):
    """A node with the units installed. It runs their commands in systemd's place, in systemd's order."""

    def __init__(self, node: Ec2Node) -> None:
        super().__init__(node)
        node.write("/etc/volinit.toml", config(wal=True).replace(SHOWN_BACKUP, BACKUP))
        node.run("install").ok()
        self.last_backup: Result | None = None
        self.boot()

    def run_unit(self, name: str, key: str = "ExecStart") -> Process:
        [command] = re.findall(f"^{key}=(.*)", self.node.read(f"{UNITS}/{name}.service"), re.M)
        return self.node.spawn(*shlex.split(command))

    def boot(self) -> None:
        wanted = sorted(self.node.path(f"{UNITS}/multi-user.target.wants").iterdir())
        self.volume_units = {link.stem: self.run_unit(link.stem) for link in wanted}

    def reboot(self) -> None:
        self.node.reboot()
        self.set_up()
        self.boot()

    def start_service(self) -> None:
        if not self.volume_units:
            self.boot()
        for unit in self.volume_units.values():
            unit.wait().ok()
        assert self.mounts() == 2
        self.start()

    def stop_units(self, names: list[str]) -> None:
        self.node.sh(f"! pg_ctlcluster {self.version} main status || pg_ctlcluster {self.version} main stop")
        for name in names:
            unit = self.volume_units.pop(name)
            if unit.running:
                unit.kill(signal.SIGTERM)
            else:
                self.run_unit(name, "ExecStop").wait().ok()

    def fire_timer(self) -> Result:
        assert self.mounts() == 2, "systemd would skip the unit"
        self.last_backup = self.run_unit("volinit-backup").wait()
        return self.last_backup

    def mounts(self) -> int:
        return sum(self.node.mounted(path) is not None for path in (DATA, WAL))

    def enter(self, line: str) -> str:
        """Returns the output. The one command that asks has a terminal, and is told yes."""
        if line == f"systemctl start {SHOWN_SERVICE}":
            self.start_service()
        elif line == f"systemctl stop {SHOWN_SERVICE}":
            self.stop()
        elif line.startswith("systemctl stop "):
            self.stop_units(line.split()[2:])
        elif line == "systemctl start volinit-backup":
            self.fire_timer().ok()
        elif line.startswith("journalctl -u volinit-backup"):
            return self.last_backup.stderr
        elif "--abandon" in line:
            return self.node.sh('echo yes | script -qec "$1" /dev/null', line)
        else:
            return self.node.sh(line)
        return ""

    def follow(self, heading: str, block: int = 0, chosen_set: str = SHOWN_SET) -> str:
        return "".join(self.enter(line.replace(SHOWN_SET, chosen_set)) for line in shown(heading, block))

    def back_up(self, note: str) -> Taken:
        """Lets the timer fire while pgbench writes."""
        self.write_note(note)
        before = self.history()
        name = self.fire_timer().ok("frozen for").stdout.strip()
        after = self.history()
        wait_until(lambda: self.history() > after, "pgbench to go on")
        return Taken(name, note, range(before, after + 1))

    def write_note(self, note: str) -> None:
        self.ask(f"drop table if exists note; create table note as select '{note}'")

    def expect(self, taken: Taken) -> None:
        accounts, branches, tellers, history = map(int, self.ask(BALANCES).split("|"))
        assert accounts == branches == tellers == history
        assert self.ask("select * from note") == taken.note
        assert self.history() in taken.transactions


def shown(heading: str, block: int = 0) -> list[str]:
    """The lines of a block under this heading."""
    text = re.split(r"\n#+ ", manual.read(PAGE).split(f"# {heading}\n")[1])[0]
    return list(manual.FENCE.finditer(text))[block][3].splitlines()


def sets_in(region: Cloud) -> set[str]:
    return {snapshot.tags["volinit:set"] for snapshot in region.snapshots}


def latest(server: Server) -> str:
    log = server.node.run("restore", "--from-snapshot", "latest", "--dry-run").ok().stderr
    return re.search(r"restoring (set-\S+),", log)[1]


Start = Callable[[str], Server]


@pytest.fixture
def start(launch: Callable[..., Ec2Node]) -> Start:
    """Boots a new node in a zone."""
    return lambda zone: Server(launch(zone=zone))


@pytest.fixture
def other_region(aws: Cloud) -> Cloud:
    return aws.add_region()


@pytest.fixture
def production(aws: Cloud, other_region: Cloud, start: Start) -> Server:
    for role in ("data", "wal"):
        aws.add_volume({"app": "db", "role": role})
    server = start(ZONE_A)
    server.start_service()
    server.put_under_load()
    return server


@pytest.fixture(autouse=True)
def policy(aws: Cloud, production: Server) -> Enforcer:
    """All nodes have only the role that the page names."""
    [command] = re.findall(r"`(volinit iam-policy .*?)`", manual.prose(PAGE))
    return Enforcer(aws, json.loads(production.node.sh(command)))


def test_a_dropped_table(aws: Cloud, production: Server) -> None:
    good = production.back_up("good")
    production.ask("drop table pgbench_accounts")
    damaged = production.fire_timer().ok().stdout.strip()
    assert latest(production) == damaged

    screen = production.follow("The data is damaged", chosen_set=good.name)
    assert good.name in screen and damaged in screen
    production.expect(good)
    assert sets_in(aws) - {good.name, damaged} == {latest(production)}
    leftovers = re.findall(r"^vol-\w+", production.follow("Afterwards"), re.M)
    assert sorted(leftovers) == sorted(volume.id for volume in aws.volumes[:2])


def test_a_zone_that_never_answers_and_then_comes_back(aws: Cloud, production: Server, start: Start) -> None:
    old_volumes, _, last = aws.volumes, production.back_up("older"), production.back_up("last")
    # The node is only cut off, so its service goes on.
    production.write_note("given up")
    aws.delays.detach = math.inf

    successor = start(ZONE_B)
    for unit in successor.volume_units.values():
        unit.wait_for_log("waiting")
    assert f"since {last.name}, is lost" in successor.follow("The zone does not answer").split("Go on?")[0]
    successor.expect(last)
    assert aws.attached_to(production.node.instance) == old_volumes
    sets, newest = sets_in(aws), successor.last_backup.stdout.strip()
    assert sets == {last.name, newest}

    production.fire_timer().expect(6, "stop the service here")
    production.node.run("up").expect(6, "stop the service here")
    production.reboot()
    for unit in production.volume_units.values():
        unit.wait_for_log(f"it is in the zone {ZONE_B}")
    assert production.mounts() == 0
    for volume in old_volumes:
        aws.detach(volume)
    production.follow("When the old node comes back")
    assert (sets_in(aws), latest(successor)) == (sets, newest)
    successor.expect(last)


def test_a_region_that_is_gone_and_then_comes_back(
    aws: Cloud, other_region: Cloud, production: Server, start: Start, policy: Enforcer
) -> None:
    copied = production.back_up("copied")
    production.write_note("given up")
    aws.is_down = True

    successor = start(other_region.zones[0])
    successor.follow("The region is gone")
    successor.expect(copied)
    first = successor.last_backup.stdout.strip()
    successor.keep_writing()
    since = [successor.back_up(note) for note in ("since", "later")]
    assert first not in sets_in(other_region)

    aws.is_down = False
    production.fire_timer().ok()
    assert {taken.name for taken in since} <= sets_in(other_region)
    successor.node.run("restore", "--from-snapshot", "latest", "--dry-run").expect(8, since[-1].name)

    production.follow("When the old node comes back")
    policy.rule.remove()
    successor.write_note("moved back")
    committed = successor.history()
    stop, create, *rest = shown("When the region comes back")
    successor.enter(stop)
    final = successor.enter(create)
    for line in rest:
        successor.enter(line.replace(SHOWN_SET, final))
    production.start_service()
    production.expect(Taken(final, "moved back", range(committed, sys.maxsize)))


def test_an_alert_a_lost_volume_and_an_interrupted_restore(aws: Cloud, production: Server) -> None:
    aws.on("CreateSnapshots").error("SnapshotLimitExceeded")
    production.fire_timer().expect(5)
    journal, check = shown("A backup alert fires")
    assert "SnapshotLimitExceeded" in production.enter(journal)
    assert "the last backup failed" in production.node.spawn(*check.split()).wait().expect(1).stdout
    production.follow("A backup alert fires", block=1)
    production.node.spawn(*check.split()).wait().ok()

    last = production.back_up("last")
    production.node.reboot()
    production.set_up()
    aws.detach(aws.volumes[0])
    aws.remove_volume(aws.volumes[0])
    production.boot()
    production.volume_units["volinit-data"].wait_for_log("no volume matches")
    production.volume_units["volinit-wal"].wait().ok()
    production.follow("A volume is gone")
    production.expect(last)

    for line in shown("The data is damaged")[:2]:
        production.enter(line)
    hang = aws.on("DeleteTags", skip=3).hang()
    restore = production.node.start("restore", "--from-snapshot", last.name)
    wait_until(lambda: hang.hits, "tags to move")
    restore.kill()
    assert last.name in production.node.run("status").expect(1).stderr
    production.follow("A restore was interrupted", chosen_set=last.name)
    production.expect(last)

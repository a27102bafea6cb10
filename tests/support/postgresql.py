"""Debian's PostgreSQL, set up as in the recipe."""

import re
import shlex

from support import REPO, manual, wait_until
from support.aws import Ec2Node
from support.node import BASE_ENV
from support.process import Process, Result

EXAMPLE = REPO / "examples/postgresql"
DATA, WAL = "/var/lib/postgresql", "/var/lib/postgresql-wal"
BALANCES = """
select (select sum(abalance) from pgbench_accounts), (select sum(bbalance) from pgbench_branches),
       (select sum(tbalance) from pgbench_tellers), (select coalesce(sum(delta), 0) from pgbench_history)
"""


def config(*, wal: bool) -> str:
    """With the log's table where the page puts it, at the end."""
    return (EXAMPLE / "volinit.toml").read_text() + (wal * (EXAMPLE / "wal.toml").read_text())


def shown(start: str) -> str:
    [text] = [block.text for block in manual.blocks("docs/recipes.md") if block.text.startswith(start)]
    return text


class Database:
    """A node from an image that has the package installed, and so an empty cluster."""

    def __init__(self, node: Ec2Node, user_id: int | None = None, *, wal: bool = True) -> None:
        self.node = node
        self.version = max(map(int, node.sh("ls /usr/lib/postgresql").split()))
        if user_id:
            node.sh(r'sed -i -E "s/^(postgres:x):[0-9]+:[0-9]+/\1:$1:$1/" /etc/passwd', user_id)
            node.sh(r'sed -i -E "s/^(postgres:x):[0-9]+/\1:$1/" /etc/group', user_id)
        node.write("/etc/volinit.toml", config(wal=wal))
        node.sh("rm -rf /etc/postgresql /etc/systemd/system/*")
        node.sh(f"install -d -o postgres -g postgres /etc/postgresql {DATA} {WAL * wal} /run/postgresql")
        self.create_cluster(self.version, f"--waldir {WAL}/main" * wal)
        for file in EXAMPLE.iterdir():
            node.write(f"/root/example/{file.name}", file.read_text())
        self.set_up()

    def create_cluster(self, version: int, initdb: str = "") -> None:
        settings = "-o ssl=off -o shared_buffers=16MB -o max_wal_size=64MB -o min_wal_size=32MB"
        initdb += " --no-sync --no-locale"
        self.node.sh(f"pg_createcluster {version} main -l /run/postgresql/log {settings} -- {initdb}")
        # The nodes share one network, so each listens only on its own socket file.
        self.node.sh(f"pg_conftool {version} main set listen_addresses ''")

    def set_up(self) -> None:
        """A node's /usr/local/bin is the host's until this covers it, so a reboot calls for this again."""
        self.node.env["PATH"] = f"{BASE_ENV['PATH']}:/usr/local/bin"
        self.node.sh("mount -t tmpfs bin /usr/local/bin; install -d -o postgres -g postgres /run/postgresql")
        self.node.sh(f"cd /root/example\n{shown('install ')}")

    def check(self, cluster: str = "") -> Result:
        """Runs what systemd would before it starts that cluster's unit, or else postgresql.service."""
        unit = "postgresql@.service" if cluster else "postgresql.service"
        drop_in = self.node.read(f"/etc/systemd/system/{unit}.d/check-cluster.conf")
        [command] = re.findall("^ExecStartPre=(.*)", drop_in, re.M)
        return self.node.spawn(*command.replace("%i", cluster).split()).wait()

    def start(self) -> "Database":
        self.check(f"{self.version}-main").ok()
        self.node.sh(
            f"rm -f {DATA}/*/main/postmaster.pid; pg_ctlcluster {self.version} main start -- --wait -t 80"
        )
        self.check().ok()
        return self

    def stop(self) -> None:
        self.node.sh(f"pg_ctlcluster {self.version} main stop")

    def spawn(self, command: str) -> Process:
        return self.node.spawn("runuser", "-u", "postgres", "--", "sh", "-c", command)

    def ask(self, sql: str) -> str:
        return self.spawn(f"psql -At -c {shlex.quote(sql)}").wait().ok().stdout.strip()

    def history(self) -> int:
        return int(self.ask("select count(*) from pgbench_history"))

    def put_under_load(self) -> None:
        self.spawn("pgbench -qi").wait().ok()
        self.keep_writing()

    def keep_writing(self) -> None:
        self.spawn("pgbench -n -c 2 -R 100 -T 3000")
        self.spawn("while psql -qc checkpoint; do sleep 0.5; done")
        wait_until(self.history, "transactions")

"""Debian's PostgreSQL, set up as in the recipe."""

import shlex
from pathlib import Path

from support import REPO, wait_until
from support.aws import Ec2Node
from support.process import Process

EXAMPLE = REPO / "examples/postgresql"
DATA, WAL = "/var/lib/postgresql", "/var/lib/postgresql-wal"
BALANCES = """
select (select sum(abalance) from pgbench_accounts), (select sum(bbalance) from pgbench_branches),
       (select sum(tbalance) from pgbench_tellers), (select coalesce(sum(delta), 0) from pgbench_history)
"""


class Database:
    """A node from an image that has the package installed, and so an empty cluster."""

    def __init__(self, node: Ec2Node, user_id: int | None = None) -> None:
        self.node = node
        self.version = max(int(path.name) for path in Path("/usr/lib/postgresql").iterdir())
        if user_id:
            node.sh(r'sed -i -E "s/^(postgres:x):[0-9]+:[0-9]+/\1:$1:$1/" /etc/passwd', user_id)
            node.sh(r'sed -i -E "s/^(postgres:x):[0-9]+/\1:$1/" /etc/group', user_id)
        node.write("/etc/volinit.toml", (EXAMPLE / "volinit.toml").read_text())
        node.sh(f"rm -rf /etc/postgresql/*; install -d -o postgres -g postgres {DATA} {WAL} /run/postgresql")
        settings = "-o ssl=off -o shared_buffers=16MB -o max_wal_size=64MB -o min_wal_size=32MB"
        initdb = f"--no-sync --no-locale --waldir {WAL}/main"
        node.sh(f"pg_createcluster {self.version} main -p 5432 -l /run/postgresql/log {settings} -- {initdb}")
        # The nodes share one network, so each listens only on its own socket file.
        node.sh(f"""echo "listen_addresses = ''" >>/etc/postgresql/{self.version}/main/postgresql.conf""")

    def start(self) -> "Database":
        self.node.sh(
            f"rm -f {DATA}/*/main/postmaster.pid; pg_ctlcluster {self.version} main start -- --wait -t 80"
        )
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

"""The module's node scripts with real etcd, each member in network and mount namespaces of its own.

A few lines of shell stand in for systemd, and a directory for the volume. tests/vm has the real ones.
"""

import base64
import itertools
import json
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import yaml

from support import wait_until
from support.etcd import CURRENT, FORMER, programs
from support.etcd.bucket import Bucket
from support.etcd_module import DIRECTORY, MEMBERS
from support.node import Node
from support.process import Process, Result
from support.server import Reply, Request, Server
from support.vm.etcd import Etcd

SCRIPTS = "/run/etcd-node"
BRIDGE, PREFIX = "etcd", "10.8.0"
ROUTER = f"{PREFIX}.1"
_UNIT = f"""
while :; do
    {SCRIPTS}/prepare || exit
    (
        set -a; . /run/etcd-member.env
        exec setpriv --reuid etcd --regid etcd --clear-groups etcd --log-level warn
    ) &
    MAINPID=$! {SCRIPTS}/promote && echo started >&2
    wait
    sleep 1
done
"""
_numbers = itertools.count()


def address(member: str) -> str:
    return f"{PREFIX}.{10 + MEMBERS.index(member)}"


def hosts(domain: str) -> str:
    return "127.0.0.1 localhost\n" + "".join(f"{address(each)} {each}.{domain}\n" for each in MEMBERS)


class _OnTheRouter(Server):
    def start(self) -> None:
        self.host = ROUTER
        super().start()


@dataclass
class Volume:
    id: str
    path: Path


class Instance:
    def __init__(self, cluster: "Cluster", member: str, suite: str) -> None:
        self.member, self.volume = member, cluster.volumes[member]
        self.node = Node(cluster.directory / f"node{next(_numbers)}", cluster.env())
        self.etcd = Etcd(None, address(member), cluster.tls)
        self._link, self._suite, self._shared = f"{BRIDGE}-{member}", suite, cluster.directory
        for file in cluster.files:
            content = base64.b64decode(file["content"]) if "encoding" in file else file["content"]
            if file["path"].startswith("/etc/etcd/"):
                self.node.write(file["path"], content)
        self.node.write("/etc/hosts", hosts(cluster.domain))
        self.node.write("/etc/passwd", "root:x:0:0::/root:/bin/sh\netcd:x:4242:4242::/:/bin/false\n")
        self.node.write("/etc/group", "root:x:0:\netcd:x:4242:\n")
        self._volume_env = cluster.volume_env(member)
        self._boot()

    def _boot(self) -> None:
        self.node.write("/run/etcd-volume.env", self._volume_env)
        self.node.sh(f"""
            mkdir -p /var/lib/etcd /var/lib/prometheus/node-exporter
            mount --bind {self.volume.path} /var/lib/etcd
            chown etcd: /var/lib/etcd
            touch /run/bin/etcd && mount --bind {self._shared}/{self._suite}/etcd /run/bin/etcd
            ln -s {self._shared}/{CURRENT}/etcd?tl /run/bin
            ln -s {self._shared}/scripts {SCRIPTS}
            ip netns add node
            ip link add {self._link} master {BRIDGE} up type veth peer name eth0 netns node
            ip -n node link set eth0 address 02:00:00:00:08:0{self.member} up
            ip -n node address add {address(self.member)}/24 dev eth0
            ip -n node link set lo up
        """)

    def spawn(self, script: str, **env: str) -> Process:
        return self.node.spawn("nsenter", "--net=/run/netns/node", "bash", "-c", script, env=env)

    def run(self, script: str) -> Result:
        return self.spawn(f". {SCRIPTS}/common.sh; {script}").wait()

    def start(self, **env: str) -> "Instance":
        self.unit = self.spawn(_UNIT, **env)
        return self

    def await_vote(self) -> None:
        self.unit.wait_for_log("(?m)^started$", 180)
        wait_until(self.etcd.is_healthy, f"{self.member} to serve")

    def raise_alarm(self) -> None:
        """The one of a full database."""
        self.etcd.call(
            "maintenance/alarm", action="ACTIVATE", memberID=self.etcd.member_id(), alarm="NOSPACE"
        )
        assert "NOSPACE" in self.run("etcdctl alarm list").ok().stdout

    def cut_power(self) -> None:
        subprocess.run(["ip", "link", "delete", self._link], check=True)
        self.node.shut_down()

    def reboot(self, **env: str) -> None:
        self.cut_power()
        self.node.reboot()
        self._boot()
        self.start(**env)


class Cluster:
    """Call `configure`, then `launch` members on the volumes that `add_volume` made."""

    def __init__(self, directory: Path, bucket: Bucket) -> None:
        self.directory, self.bucket = directory, bucket
        self.volumes: dict[str, Volume] = {}
        self.instances: dict[str, Instance] = {}
        # A node has its own /root, where these may be.
        for name, source in {
            "scripts": DIRECTORY / "node",
            CURRENT: programs(),
            FORMER: programs(FORMER),
        }.items():
            (directory / name).mkdir()
            subprocess.run(["mount", "--bind", "--read-only", source, directory / name], check=True)
        self._keys = bucket.node_keys()
        self.metadata = _OnTheRouter(self._answer)

    def _answer(self, request: Request) -> Reply:
        if request.target == "/latest/api/token":
            return Reply(body=b"token") if request.method == "PUT" else Reply(405)
        if request.headers["X-aws-ec2-metadata-token"] != "token":
            return Reply(401)
        keys = {name: self._keys[name] for name in ("AccessKeyId", "SecretAccessKey")}
        document = json.dumps(keys | {"Token": self._keys["SessionToken"]}, indent=2)
        return Reply(body=(document if request.target.endswith("/role") else "role").encode())

    def configure(self, user_data: str) -> None:
        self.files = yaml.safe_load(user_data)["write_files"]
        [text] = [file["content"] for file in self.files if file["path"] == "/etc/etcd/module.env"]
        settings = dict(line.split("=", 1) for line in text.splitlines())
        self.domain = settings["DOMAIN"]
        self.tls = None if settings["TLS"] == "none" else self.bucket.tls()

    def env(self) -> dict[str, str]:
        return {"AWS_EC2_METADATA_SERVICE_ENDPOINT": self.metadata.url, "RETRY_SECONDS": "2"}

    def volume_env(self, member: str) -> str:
        return (
            f"VOLINIT_TAG_MEMBER={member}\nVOLINIT_DNS_NAME={member}.{self.domain}\n"
            f"VOLINIT_VOLUME_ID={self.volumes[member].id}\n"
        )

    def add_volume(self, member: str, id: str | None = None) -> str:
        number = next(_numbers)
        (path := self.directory / f"volume{number}").mkdir()
        self.volumes[member] = Volume(id or f"vol-{number}", path)
        return self.volumes[member].id

    def launch(self, member: str, suite: str = CURRENT) -> Instance:
        """Ends the member's instance, if it has one, and makes another."""
        self.terminate(member)
        self.instances[member] = Instance(self, member, suite)
        return self.instances[member]

    def start(self, members: Iterable[str]) -> None:
        for instance in [self.launch(member).start() for member in members]:
            instance.await_vote()

    def terminate(self, members: Iterable[str]) -> None:
        for member in members:
            if member in self.instances:
                self.instances.pop(member).cut_power()

    def clients(self) -> list[Etcd]:
        return [instance.etcd for instance in list(self.instances.values())]

    def assert_is_one(self, members: Iterable[str], keys: set[str]) -> None:
        assert len({etcd.cluster_id() for etcd in self.clients()}) == 1
        for etcd in self.clients():
            assert etcd.keys() >= keys
            assert etcd.voters() == set(members)

    def close(self) -> None:
        self.terminate(list(self.instances))
        self.metadata.stop()

"""One boot of one contender, on a new node in a new test cloud."""

import json
import shutil
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlencode, urlsplit

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from support import clouds
from support.aws import ALWAYS, Cloud, Ec2Node
from support.aws.hypervisor import link_name
from support.aws.model import Volume
from support.campaign import new_world
from support.loop import Loop

API_SECONDS = 0.02
SIZE_GIB = 100
# Time for the node's interpreter to start before the clock does.
LEAD_SECONDS = 0.5
FLOOR, VOLINIT, POLL, WAITER = "floor", "volinit", "script, 1 s poll", "script, waiter"
# With nothing left to do lazily, no kernel thread competes after the mount.
QUICK_MKFS = 'mkfs.ext4 -q -N 65536 -E lazy_itable_init=0,lazy_journal_init=1 "$1"'
METADATA = [
    {"method": "PUT", "path": "/latest/api/token", "headers": {"X-aws-ec2-metadata-token-ttl-seconds": "60"}},
    {"method": "GET", "path": "/latest/dynamic/instance-identity/document", "headers": {}},
    {"method": "GET", "path": "/latest/meta-data/iam/security-credentials/", "headers": {}},
    {"method": "GET", "path": "/latest/meta-data/iam/security-credentials/node", "headers": {}},
]


@dataclass(frozen=True)
class Case:
    """What happens in the cloud. Every contender meets the same cases."""

    attach_seconds: list[float]
    blank: bool = False
    reboot: bool = False
    held_seconds: float = 0
    processes: int = 0


@dataclass
class Trial:
    seconds: float
    calls: int
    connections: int
    read_bytes: int
    cpu_seconds: float = 0
    peak_bytes: int = 0
    # From the old holder's letting go to the attach request, and from the device's arrival to the log line.
    reaction_seconds: float = 0
    notice_seconds: float = 0
    log: list[tuple[float, str]] = field(default_factory=list)


class SlowNode(Ec2Node):
    """Each volume takes its own time to attach."""

    def __init__(self, directory: Path) -> None:
        super().__init__(directory)
        self.attach_seconds: dict[str, float] = {}
        self.arrived = 0.0
        self.read_before = 0

    def plug(self, volume: clouds.Volume) -> None:
        time.sleep(self.attach_seconds.get(volume.id, 0))
        loop = self.loops[volume.id] = Loop(volume.image)
        # A loop device's counters go on from its last use.
        self.read_before += bytes_read(loop)
        self.arrived = time.monotonic()
        self.link(link_name(volume), loop)

    def bytes_read(self) -> int:
        return sum(map(bytes_read, self.loops.values())) - self.read_before


def bytes_read(loop: Loop) -> int:
    return int(Path("/sys/block", loop.path.name, "stat").read_text().split()[2]) * 512


def run(contender: str, case: Case, scratch: Path, tools: Path) -> Trial:
    with new_world(scratch) as world:
        aws, node = world.aws, SlowNode(world.directory / "node")
        world.nodes.append(node)
        node.instance = aws.add_instance(hypervisor=node)
        server, bundle = aws.serve_tls()
        node.env |= aws.env(node.instance)
        node.env |= {"AWS_ENDPOINT_URL": f"https://localhost:{server.port}", "AWS_CA_BUNDLE": str(bundle)}
        node.env |= {"PATH": f"{node.env['PATH']}:{tools}/awscli/bin", "PYTHONPATH": f"{tools}/awscli"}
        volumes = arrange(aws, node, case)
        aws.log.clear()
        aws.on("*", times=ALWAYS).delay(API_SECONDS)
        connections = server.connections
        planned = [for_the_floor(aws, node, volume, case) for volume in volumes]

        start = time.monotonic() + LEAD_SECONDS
        released = start + case.held_seconds
        if case.held_seconds:
            aws.later(released - time.monotonic(), lambda: aws.detach(volumes[0]))
        line = command_line(contender, names(volumes), tools)
        job = {"start": start, "released": released, "blank": case.blank, "volumes": planned, "command": line}
        job |= {"api": f"localhost:{server.port}", "ca": str(bundle), "metadata": METADATA}
        job["metadata_host"] = urlsplit(node.instance.metadata.server.url).netloc
        read_before = node.bytes_read()
        timed = node.spawn("/usr/bin/python3", tools / "node/timed.py", json.dumps(job))
        measured = timed.wait(180).ok().json

        assert all(node.has_mounted(volume, f"/mnt/{volume.tags['name']}") for volume in volumes)
        trial = Trial(
            calls=len(aws.calls()),
            connections=server.connections - connections,
            read_bytes=node.bytes_read() - read_before,
            **measured,
        )
        trial.reaction_seconds = min((call.time - released for call in aws.calls("AttachVolume")), default=0)
        noticed = [at - node.arrived for at, text in trial.log if "is attached as" in text]
        trial.notice_seconds = max(noticed, default=0)
        return trial


def arrange(aws: Cloud, node: SlowNode, case: Case) -> list[Volume]:
    holder = aws.add_instance() if case.held_seconds else node.instance if case.reboot else None
    volumes = [
        aws.add_volume({"name": f"v{number}"}, size=SIZE_GIB, attached_to=holder)
        for number in range(len(case.attach_seconds))
    ]
    for volume, seconds in zip(volumes, case.attach_seconds, strict=True):
        node.attach_seconds[volume.id] = seconds
        if not case.blank:
            node.sh(QUICK_MKFS, volume.image)
    tables = [f'[volume.{name}]\ntag = "name={name}"\nmount = "/mnt/{name}"\n' for name in names(volumes)]
    node.write("/etc/volinit.toml", "".join(tables))
    node.sh('for _ in $(seq "$1"); do sleep 600 >/dev/null 2>&1 & done', case.processes)
    if case.reboot:
        node.run("up").ok()
        node.reboot()
        node.sh('blockdev --flushbufs "$1"', node.device(volumes[0]))
    return volumes


def names(volumes: list[Volume]) -> list[str]:
    return [volume.tags["name"] for volume in volumes]


def command_line(contender: str, volumes: list[str], tools: Path) -> list[str]:
    script = str(tools / "node/careful.sh")
    lines = {
        VOLINIT: ["volinit", "up"],
        POLL: [script, "poll", *volumes],
        WAITER: [script, "waiter", *volumes],
    }
    return lines.get(contender, [])


def for_the_floor(aws: Cloud, node: SlowNode, volume: Volume, case: Case) -> dict[str, Any]:
    keys = aws.add_user()
    signer = SigV4Auth(Credentials(keys.key_id, keys.secret), "ec2", aws.region)

    def signed(parameters: dict[str, str]) -> dict[str, Any]:
        body = urlencode({"Version": "2016-11-15", **parameters})
        headers = {"Content-Type": "application/x-www-form-urlencoded"}
        request = AWSRequest("POST", f"{node.env['AWS_ENDPOINT_URL']}/", data=body, headers=headers)
        signer.add_auth(request)
        return {"method": "POST", "path": "/", "headers": dict(request.headers), "body": body}

    name = volume.tags["name"]
    target = {
        "VolumeId": volume.id,
        "InstanceId": node.instance.id,
        "Device": f"/dev/xvdb{'abcdefgh'[int(name[1])]}",
    }
    return {
        "describe": signed(
            {"Action": "DescribeVolumes", "Filter.1.Name": "tag:name", "Filter.1.Value.1": name}
        ),
        "attach": None if case.reboot else signed({"Action": "AttachVolume", **target}),
        "attach_seconds": node.attach_seconds[volume.id],
        "device": f"/dev/disk/by-id/{link_name(volume)}",
        "mount": f"/mnt/{name}",
    }


def install_tools(awscli: Path, tools: Path) -> None:
    """A node cannot see into home directories, so what it runs is copied out."""
    shutil.copytree(Path(__file__).parent / "node", tools / "node")
    shutil.copytree(awscli, tools / "awscli")

"""A replacement node on Hetzner or Google: volinit beside the floor, as `boot` measures it on AWS."""

import contextlib
import io
import json
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any
from urllib.parse import urlencode, urlsplit

from figures import above_floor, duration, p95, table
from support import MIB, clouds, gce, hetzner, images
from support.campaign import SEED, seeded
from support.tls import Authority
from trial import API_SECONDS, FLOOR, LEAD_SECONDS, QUICK_MKFS, SIZE_GIB, VOLINIT, Trial

LANES = 4
MOUNT = "/mnt/v0"

Json = dict[str, Any]


def request(path: str, token: str, body: Json | None = None) -> Json:
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    return {
        "method": "POST" if body else "GET",
        "path": path,
        "headers": headers,
        "body": json.dumps(body) if body else "",
    }


def floor_on_hetzner(_: hetzner.Cloud, server: hetzner.Instance, volume: hetzner.Volume) -> Json:
    token = server.token.secret
    return {
        "metadata": [{"method": "GET", "path": "/hetzner/v1/metadata", "headers": {}}],
        "describe": request("/v1/volumes?" + urlencode({"label_selector": "name=v0"}), token),
        "attach": request(f"/v1/volumes/{volume.id}/actions/attach", token, {"server": int(server.id)}),
        "device": f"/dev/disk/by-id/scsi-0HC_Volume_{volume.id}",
    }


def floor_on_google(cloud: gce.Cloud, instance: gce.Instance, volume: gce.Volume) -> Json:
    token = cloud.issue_token(cloud.account).text
    facts = [
        "instance/name",
        "instance/zone",
        "project/project-id",
        "instance/service-accounts/default/token",
    ]
    project = instance.path.partition("/zones/")[0]
    query = urlencode({"filter": '(labels.name = "v0")'})
    return {
        "metadata": [
            {"method": "GET", "path": f"/computeMetadata/v1/{fact}", "headers": {"Metadata-Flavor": "Google"}}
            for fact in facts
        ],
        "describe": request(f"/compute/v1/{project}/aggregated/disks?{query}", token),
        "attach": request(
            f"/compute/v1/{instance.path}/attachDisk", token, {"source": volume.path, "deviceName": "v0"}
        ),
        "device": "/dev/disk/by-id/google-v0",
    }


@dataclass(frozen=True)
class Venue:
    title: str
    endpoint_variable: str
    floor: Callable[[Any, Any, Any], Json]


VENUES = {
    "hetzner": Venue("Hetzner", "HCLOUD_ENDPOINT", floor_on_hetzner),
    "gce": Venue("Google", "CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE", floor_on_google),
}


@contextlib.contextmanager
def new_cloud(name: str, scratch: Path) -> Iterator[Any]:
    directory = Path(tempfile.mkdtemp(dir=scratch))
    images.tool("mount", "-t", "tmpfs", "world", directory)
    try:
        with contextlib.redirect_stdout(io.StringIO()), clouds.opened(name, directory, SEED) as cloud:
            yield cloud
    finally:
        images.tool("umount", "--lazy", directory)


def boot(name: str, contender: str, attach_seconds: float, scratch: Path) -> Trial:
    venue = VENUES[name]
    with new_cloud(name, scratch) as cloud:
        node, volume = cloud.launch(), cloud.add_volume({"name": "v0"}, size=SIZE_GIB)
        node.sh(QUICK_MKFS, volume.image)
        node.write("/etc/volinit.toml", f'[volume.v0]\ntag = "name=v0"\nmount = "{MOUNT}"\n')
        authority = Authority(cloud.directory, "ca")
        server = cloud.listen(cloud.server.handle, tls=authority.server_context("localhost"))
        api, base = f"localhost:{server.port}", urlsplit(node.env[venue.endpoint_variable]).path
        node.env |= {venue.endpoint_variable: f"https://{api}{base}", "SSL_CERT_FILE": str(authority.bundle)}
        # With the tests' lag of zero, every attach would count as late, and cost a second look.
        node.env["VOLINIT_LIST_LAG"] = None
        cloud.delays.attach = attach_seconds
        cloud.on("*", times=clouds.ALWAYS).delay(API_SECONDS)

        planned = venue.floor(cloud, node.instance, volume)
        start = time.monotonic() + LEAD_SECONDS
        job = {
            "start": start,
            "released": start,
            "blank": False,
            "api": api,
            "ca": str(authority.bundle),
            "metadata_host": urlsplit(node.instance.metadata.url).netloc,
            "metadata": planned.pop("metadata"),
            "volumes": [{**planned, "attach_seconds": attach_seconds, "mount": MOUNT}],
            "command": ["volinit", "up"] if contender == VOLINIT else [],
        }
        measured = node.spawn("/usr/bin/python3", scratch / "timed.py", json.dumps(job)).wait(180).ok().json
        assert node.has_mounted(volume, MOUNT)
        return Trial(calls=len(cloud.calls()), connections=server.connections, read_bytes=0, **measured)


def report(name: str, rounds: int, scratch: Path) -> str:
    # A node cannot see into home directories.
    shutil.copy(Path(__file__).parent / "node/timed.py", scratch)
    random = seeded("replacement")
    attaches = [random.uniform(1, 4) for _ in range(rounds)]
    trials = {}
    for contender in (VOLINIT, FLOOR):
        with ProcessPoolExecutor(LANES) as lanes:
            boots = [lanes.submit(boot, name, contender, seconds, scratch) for seconds in attaches]
            trials[contender] = [each.result() for each in boots]
    own, above = trials[VOLINIT], above_floor(trials, VOLINIT)
    row = [
        f"{VENUES[name].title} (floor {duration(median(trial.seconds for trial in trials[FLOOR]))})",
        duration(median(above)),
        duration(p95(above)),
        f"{median(trial.calls for trial in own):g}",
        f"{median(trial.connections for trial in own):g}",
        duration(median(trial.cpu_seconds for trial in own)),
        f"{max(trial.peak_bytes for trial in own) / MIB:.1f} MiB",
    ]
    return table(
        ["Replacement node", "Above the floor, median", "p95", "API calls", "Connections", "CPU", "Peak RSS"],
        [row],
    )

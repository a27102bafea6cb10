"""The user-data and the policy of examples/etcd, filled in as its module does."""

import base64
import json
import re
from typing import Any

from support import REPO

DIRECTORY = REPO / "examples/etcd"
MEMBERS = ("a", "b", "c")
DOMAIN = "etcd.internal"
NAMES = [f"{member}.{DOMAIN}" for member in MEMBERS]
LAUNCH_HOOK, TERMINATE_HOOK = "volinit-ready", "volinit-leave"


def _render(file: str, **values: str) -> str:
    text = re.sub(r"(?<!\$)\$\{(\w+)\}", lambda found: values[found[1]], (DIRECTORY / file).read_text())
    return text.replace("$${", "${")


def policy(zone_id: str) -> Any:
    return json.loads(
        _render("iam-policy.json", partition="aws", cluster="prod", zone_id=zone_id, names=json.dumps(NAMES))
    )


def user_data(zone_id: str, url: str, sha256: str, fetch_certificates: str) -> str:
    return _render(
        "user-data.yaml",
        cluster="prod",
        domain=DOMAIN,
        zone_id=zone_id,
        scheme="https",
        initial_cluster=",".join(f"{member}=https://{member}.{DOMAIN}:2380" for member in MEMBERS),
        fetch_certificates=base64.b64encode(fetch_certificates.encode()).decode(),
        volinit_url=url,
        volinit_sha256=sha256,
    )

"""The user-data and the policy of examples/etcd, filled in as its module does."""

import json
import re
from collections.abc import Sequence
from typing import Any

from support import REPO
from support.aws import REGION
from support.aws.model import ACCOUNT

DIRECTORY = REPO / "examples/etcd"
MEMBERS = ("a", "b", "c", "d", "e")
DOMAIN = "prod.etcd.internal"
BUCKET = "etcd-prod-0123"
KEY = f"arn:aws:kms:{REGION}:{ACCOUNT}:key/0123"
LAUNCH_HOOK, TERMINATE_HOOK = "volinit-ready", "volinit-leave"


def _render(file: str, **values: str) -> str:
    return re.sub(r"\$\{(\w+)\}", lambda found: values[found[1]], (DIRECTORY / file).read_text())


def tags(member: str) -> dict[str, str]:
    """A volume's, and its instance's."""
    group = f"etcd-prod-{member}"
    return {"Name": group, "cluster": "prod", "member": member, "volinit-etcd": group}


def policy(zone_id: str, members: Sequence[str] = MEMBERS, bucket: str = BUCKET, key: str = KEY) -> Any:
    groups = [f"etcd-prod-{member}" for member in members]
    prefix = f"arn:aws:autoscaling:{REGION}:*:autoScalingGroup:*:autoScalingGroupName/"
    text = _render(
        "iam-policy.json",
        partition="aws",
        region=REGION,
        bucket=bucket,
        zone_id=zone_id,
        names=json.dumps([f"{member}.{DOMAIN}" for member in members]),
        groups=json.dumps(groups),
        group_arns=json.dumps([prefix + group for group in groups]),
        keys=json.dumps([key]),
    )
    return json.loads(text)


def user_data(**settings: str) -> str:
    """`settings` are the template's, and need at least `bucket_url` and `founders`."""
    scripts = {file.stem: json.dumps(file.read_text()) for file in (DIRECTORY / "node").iterdir()}
    defaults = {
        "cluster": "prod",
        "domain": DOMAIN,
        "zone_id": "Z1",
        "region": REGION,
        "tls": "module",
        "compaction_hours": "1",
        "quota_gib": "2",
        "backup_times": ",".join(map(str, range(24))),
        "volinit_sha256": "",
        "volinit_version": "null",
        "fetch_certificates": "",
        "ssh_keys": "[]",
    }
    return _render("user-data.yaml", **scripts | defaults | settings)

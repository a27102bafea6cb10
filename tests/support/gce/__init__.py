"""A stateful stand-in for Compute Engine's API and metadata server. See docs/testing.md."""

from support.gce.cloud import REGION, ZONE_A, ZONE_B, ZONE_C, Cloud, GceNode
from support.gce.model import DEFAULT_SCOPES, PROJECT, Account, Call, Instance, Snapshot, Volume

__all__ = [
    "DEFAULT_SCOPES",
    "PROJECT",
    "REGION",
    "ZONE_A",
    "ZONE_B",
    "ZONE_C",
    "Account",
    "Call",
    "Cloud",
    "GceNode",
    "Instance",
    "Snapshot",
    "Volume",
]

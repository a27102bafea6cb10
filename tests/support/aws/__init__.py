"""A stateful stand-in for EC2 and the other services that volinit calls. See docs/testing.md."""

from support.aws.cloud import OTHER_REGION, REGION, ZONE_A, ZONE_B, ZONE_C, Cloud
from support.aws.hypervisor import Ec2Node, Hypervisor
from support.aws.model import Instance, Lock, Snapshot, Volume
from support.aws.wire import Call
from support.clouds import ALWAYS

__all__ = [
    "ALWAYS",
    "OTHER_REGION",
    "REGION",
    "ZONE_A",
    "ZONE_B",
    "ZONE_C",
    "Call",
    "Cloud",
    "Ec2Node",
    "Hypervisor",
    "Instance",
    "Lock",
    "Snapshot",
    "Volume",
]

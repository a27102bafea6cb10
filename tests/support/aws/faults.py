"""The faults that only EC2 has."""

from __future__ import annotations

from typing import TYPE_CHECKING, Self

from support import clouds
from support.aws.model import Resources
from support.aws.wire import Call

if TYPE_CHECKING:
    from support.aws.cloud import Cloud


class Rule(clouds.Rule[Call]):
    _cloud: Cloud

    def stale(self, view: Resources | None = None) -> Self:
        """Answers from the state as it is now, or from an earlier `Cloud.view`, whatever happens later."""
        view = view or self._cloud.view()
        region = self._cloud.region
        return self.before(lambda call: setattr(call, "view", view if call.region == region else None))


# Burst and refill per second, from EC2's documentation.
EC2_BUCKETS = {
    "DescribeVolumes": (100, 20),
    "DescribeInstances": (100, 20),
    "DescribeSnapshots": (100, 20),
    "DescribeTags": (100, 20),
    "DescribeVolumesModifications": (100, 20),
    "AttachVolume": (50, 5),
    "DetachVolume": (50, 5),
    "ModifyVolume": (50, 5),
    "CreateVolume": (100, 5),
    "DeleteVolume": (100, 5),
    "CreateSnapshot": (100, 5),
    "CreateTags": (100, 10),
}

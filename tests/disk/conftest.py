from collections.abc import Callable
from typing import Any

import pytest

from support import images
from support.aws import Cloud, Ec2Node, Volume
from support.clouds import image
from support.usual import TAGS


@pytest.fixture
def make_volume(aws: Cloud, node: Ec2Node, monkeypatch: pytest.MonkeyPatch) -> Callable[..., Volume]:
    """The usual volume, attached to `node` once the steps have been applied to its image."""
    monkeypatch.setattr(image, "write_noise", images.fill_with_noise)

    def make(*steps: images.Step, **fields: Any) -> Volume:
        volume = aws.add_volume(fields.pop("tags", TAGS), **fields)
        for step in steps:
            step(volume.image)
        aws.attach(volume, node.instance)
        return volume

    return make

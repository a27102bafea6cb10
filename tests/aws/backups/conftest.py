from collections.abc import Callable

import pytest

from support import MIB
from support.aws import REGION, Cloud, Ec2Node, Volume
from support.node import Node
from support.pair import CONFIG, add_pair


@pytest.fixture
def pair(aws: Cloud, node: Ec2Node) -> list[Volume]:
    """Both are mounted on the node."""
    aws.bytes_per_gib = 32 * MIB
    volumes = add_pair(aws, node)
    node.run("up").ok()
    return volumes


@pytest.fixture
def laptop(aws: Cloud, make_node: Callable[..., Node]) -> Node:
    laptop = make_node(env=aws.laptop_env() | {"AWS_REGION": REGION})
    laptop.write("/etc/volinit.toml", CONFIG)
    return laptop

from collections.abc import Callable, Iterator

import pytest

from support import MIB
from support.gce import Cloud, GceNode, Volume
from support.node import Node
from support.pair import add_pair


@pytest.fixture
def gce(gce: Cloud) -> Iterator[Cloud]:
    gce.bytes_per_gib = 32 * MIB
    yield gce


@pytest.fixture
def node(gce: Cloud) -> GceNode:
    return gce.launch()


@pytest.fixture
def laptop(gce: Cloud, make_node: Callable[..., Node]) -> Node:
    return make_node(env=gce.laptop_env())


@pytest.fixture
def pair(gce: Cloud, node: GceNode, laptop: Node) -> list[Volume]:
    """Both are mounted on the node, and the laptop has its config."""
    volumes = add_pair(gce, node, laptop)
    node.run("up").ok()
    return volumes

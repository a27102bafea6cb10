"""These scenarios run on each stand-in that has snapshots; without `--full`, only on AWS's."""

from collections.abc import Callable

import pytest

from support import MIB
from support.clouds import AnyCloud, LoopNode, Volume
from support.node import Node
from support.pair import CONFIG, add_pair


@pytest.fixture(params=["aws", pytest.param("gce", marks=pytest.mark.full)])
def cloud(request: pytest.FixtureRequest) -> AnyCloud:
    cloud = request.getfixturevalue(request.param)
    cloud.bytes_per_gib = 32 * MIB
    if request.param == "gce":
        # A scenario takes days of backups in seconds.
        cloud.snapshots_an_hour = 100
    return cloud


@pytest.fixture
def launch(cloud: AnyCloud) -> Callable[..., LoopNode]:
    return cloud.launch


@pytest.fixture
def node(cloud: AnyCloud) -> LoopNode:
    return cloud.launch()


@pytest.fixture
def pair(cloud: AnyCloud, node: LoopNode) -> list[Volume]:
    """Both are mounted on the node."""
    volumes = add_pair(cloud, node)
    node.run("up").ok()
    return volumes


@pytest.fixture
def laptop(cloud: AnyCloud, make_node: Callable[..., Node]) -> Node:
    laptop = make_node(env=cloud.laptop_env())
    if cloud.name == "aws":
        laptop.env["AWS_REGION"] = cloud.region
    laptop.write("/etc/volinit.toml", CONFIG)
    return laptop

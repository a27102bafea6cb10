"""Each scenario here takes the fixture `cloud`, and so runs on every provider.

Without `--full`, OpenStack gets only those that are marked `core`, since its real services are slow. Those
that are marked `alike` depend little on the provider, and then run only on AWS.
"""

from collections.abc import Callable

import pytest

from support import clouds
from support.clouds import AnyCloud, LoopNode, Volume
from support.node import Node
from support.openstack.account import Account
from support.usual import BRIEFLY, FILES, TAGS, UP


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    needs = {feature for mark in metafunc.definition.iter_markers("needs") for feature in mark.args}
    lacks = {name: clouds.stand_in(name).lacks for name in clouds.STAND_INS} | {"openstack": Account.lacks}
    if metafunc.definition.get_closest_marker("core"):
        by_default = tuple(lacks)
    else:
        by_default = ("aws",) if metafunc.definition.get_closest_marker("alike") else clouds.STAND_INS
    able = []
    for name in (name for name in lacks if not needs & lacks[name]):
        marks = [pytest.mark.openstack] if name == "openstack" else []
        able.append(pytest.param(name, marks=marks if name in by_default else [*marks, pytest.mark.full]))
    metafunc.parametrize("cloud", able, indirect=True)


@pytest.fixture
def cloud(request: pytest.FixtureRequest) -> AnyCloud:
    return request.getfixturevalue(request.param)


@pytest.fixture
def node(cloud: AnyCloud) -> LoopNode:
    return cloud.launch()


@pytest.fixture
def laptop(cloud: AnyCloud, make_node: Callable[..., Node]) -> Node:
    """An administrator's machine outside the cloud."""
    machine = make_node(env=cloud.laptop_env())
    machine.write("/etc/volinit.toml", f'provider = "{cloud.name}"\n')
    if cloud.name == "aws":
        machine.env["AWS_REGION"] = cloud.region
    return machine


@pytest.fixture
def briefly(cloud: AnyCloud) -> tuple[str, str]:
    """For a run that is meant to give up. The real services need longer for the first calls."""
    return ("--timeout", "10s") if isinstance(cloud, Account) else BRIEFLY


@pytest.fixture
def mounted(cloud: AnyCloud, node: LoopNode) -> Volume:
    volume = cloud.add_volume(TAGS, files=FILES)
    node.run(*UP).ok()
    cloud.log.clear()
    return volume

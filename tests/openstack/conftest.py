"""Each test's share of the OpenStack services."""

from collections.abc import Iterator
from pathlib import Path

import pytest

from support import server
from support.openstack import config
from support.openstack.client import Client
from support.openstack.cloud import Cloud, Server


@pytest.fixture
def cloud(users: tuple[Client, Client], scratch: Path) -> Iterator[Cloud]:
    cloud = Cloud(scratch, *users)
    hypervisor = server.Server(cloud.hypervisor, port=config.HYPERVISOR_PORT)
    yield cloud
    hypervisor.stop()
    cloud.close()
    assert cloud.proxy.unfired_rules() == [], "a fault that never fired proves nothing"


@pytest.fixture
def node(cloud: Cloud) -> Server:
    return cloud.launch()

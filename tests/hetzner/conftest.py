from typing import cast

import pytest

from support.hetzner import Cloud, HetznerNode, contract


def pytest_collection_finish(session: pytest.Session) -> None:
    if session.config.getoption("prepare"):
        contract.prepare()


@pytest.fixture
def node(hetzner: Cloud) -> HetznerNode:
    """A node on a server in the first location, with a token that may do anything."""
    return cast(HetznerNode, hetzner.launch())

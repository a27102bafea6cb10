"""Test selection, the isolation check and the fixtures that all tests share."""

import importlib
import itertools
import re
import subprocess
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pytest

from support import BINARY, REPO, clouds, isolation, manual
from support.aws import Cloud, Ec2Node
from support.loop import Loop, detach_loops_under, remove_surplus_devices
from support.node import Node
from support.openstack import services
from support.openstack.account import Account
from support.openstack.client import Client

# Each of these names a marker, a directory of tests that get it, a group of scripts/setup, and a module in
# support/ whose prepare() fills the cache.
HEAVY = (
    "awscli",
    "postgresql17",
    "builds",
    "tools",
    "vault",
    "vm",
    "debian13",
    "kernels",
    "arm",
    "etcd",
    "etcd_guest",
    "openstack",
)
# Guests are slow, so they start first, in three lanes of like length. More would starve the other tests.
VM_LANES = {"test_cloud_init": 1, "test_systemd": 1, "test_initramfs": 2, "test_service_sees_its_data": 2}


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--full", action="store_true", help="also run the tests marked `full`")
    parser.addoption("--prepare", action="store_true", help="only download what the selected tests need")


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("prepare"):
        config.option.verbose = -2
    elif not config.getoption("collectonly") and not config.getoption("help"):
        if problem := isolation.problem():
            raise pytest.UsageError(f"{problem}; run them with scripts/test")
        if not BINARY.is_file():
            raise pytest.UsageError(f"{BINARY} is missing; run scripts/build or set VOLINIT_BIN")
        isolation.unshare_mounts()


def pytest_unconfigure() -> None:
    remove_surplus_devices()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    for item, kind in itertools.product(items, HEAVY):
        if item.path.is_relative_to(REPO / "tests" / kind):
            item.add_marker(kind)
    for item in items:
        kinds = [kind for kind in HEAVY if item.get_closest_marker(kind)]
        if kinds and not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(group_of(item, kinds[-1])))
    # These need Cinder's count of gigabytes to be exact, so they go before the scenarios that race.
    items.sort(key=lambda item: item.path != REPO / "tests/openstack/test_quota.py")
    items.sort(key=lambda item: not item.get_closest_marker("vm"))
    if not config.getoption("full"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("full")])
        items[:] = [item for item in items if not item.get_closest_marker("full")]


def group_of(item: pytest.Item, kind: str) -> str:
    """One worker runs all tests of a group, so that they share its services and images."""
    if kind != "vm":
        return kind
    return f"vm{VM_LANES.get(item.path.stem, 0)}"


@pytest.hookimpl(tryfirst=True)
def pytest_runtestloop(session: pytest.Session) -> bool | None:
    if not session.config.getoption("prepare"):
        return None
    for kind in HEAVY:
        if any(item.get_closest_marker(kind) for item in session.items):
            subprocess.run([REPO / "scripts/setup", kind], check=True)
            importlib.import_module(f"support.{kind}").prepare()
    return True


@pytest.fixture
def scratch(tmp_path: Path) -> Iterator[Path]:
    """A directory in memory for images. Loop devices on its files are detached after the test."""
    directory = tmp_path / "scratch"
    directory.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "mode=755", "scratch", directory], check=True)
    yield directory
    detach_loops_under(directory)
    subprocess.run(["umount", "--lazy", directory], check=True)


@pytest.fixture
def make_loop(scratch: Path) -> Iterator[Callable[..., Loop]]:
    """Makes a `Loop` from an image, and detaches it after the test."""
    with ExitStack() as cleanup:

        def make(image: Path, **options: Any) -> Loop:
            loop = Loop(image, **options)
            cleanup.callback(loop.detach)
            return loop

        yield make


@pytest.fixture
def make_node(scratch: Path) -> Iterator[Callable[..., Node]]:
    """Makes a `Node`, and shuts it down after the test."""
    numbers = itertools.count(1)
    with ExitStack() as cleanup:

        def make(**options: Any) -> Node:
            node = Node(scratch / f"node{next(numbers)}", **options)
            cleanup.callback(node.shut_down)
            return node

        yield make


@pytest.fixture
def machine(make_node: Callable[..., Node]) -> Node:
    """A node that is in no cloud."""
    return make_node()


@pytest.fixture
def aws(scratch: Path, request: pytest.FixtureRequest) -> Iterator[Cloud]:
    """An empty AWS account."""
    with clouds.opened("aws", scratch / "aws", request.node.nodeid) as cloud:
        yield cloud
    assert undocumented_actions(cloud) == set(), "docs/iam.md must name every action that volinit calls"


@pytest.fixture
def hetzner(scratch: Path, request: pytest.FixtureRequest) -> Iterator[clouds.AnyCloud]:
    """An empty project of Hetzner Cloud."""
    with clouds.opened("hetzner", scratch / "hetzner", request.node.nodeid) as cloud:
        yield cloud


@pytest.fixture
def gce(scratch: Path, request: pytest.FixtureRequest) -> Iterator[clouds.AnyCloud]:
    """An empty project of Google Cloud."""
    with clouds.opened("gce", scratch / "gce", request.node.nodeid) as cloud:
        yield cloud


@pytest.fixture(scope="session")
def users(tmp_path_factory: pytest.TempPathFactory) -> Iterator[tuple[Client, Client]]:
    """A member and an administrator of the OpenStack services, which start once."""
    with services.running(tmp_path_factory.mktemp("openstack")):
        yield services.member(), services.admin()


@pytest.fixture
def openstack(users: tuple[Client, Client], scratch: Path) -> Iterator[clouds.AnyCloud]:
    with clouds.judged(Account(scratch / "openstack", *users)) as cloud:
        yield cloud


def undocumented_actions(cloud: Cloud) -> set[str]:
    calls = [
        call
        for call in cloud.log
        if call.service in ("ec2", "autoscaling", "route53", "elasticloadbalancing")
    ]
    own = {call.action for call in calls if call.request.headers.get("User-Agent", "").startswith("volinit/")}
    return own - set(re.findall(r"\w+", manual.read("docs/iam.md")))


@pytest.fixture
def launch(aws: Cloud) -> Callable[..., Ec2Node]:
    """Makes a node on a new instance, from the arguments of `Cloud.add_instance`."""
    return aws.launch


@pytest.fixture
def node(launch: Callable[..., Ec2Node]) -> Ec2Node:
    """A node on an instance in the first zone, with a role that may do anything."""
    return launch()

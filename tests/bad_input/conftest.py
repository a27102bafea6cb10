import json
from collections.abc import Callable, Iterator

import pytest

from support import MIB
from support.node import Argument, Node
from support.process import Result
from support.server import Reply, Request, Server


@pytest.fixture
def capped() -> Callable[..., Result]:
    """Runs volinit with 64 MiB for its heap and stacks. Past that it aborts, which no test expects."""

    def run(node: Node, *args: Argument) -> Result:
        measure = ["time", "--quiet", "--format=%M %U", "--output=/run/cost"]
        result = node.spawn(*measure, "prlimit", f"--data={64 * MIB}", "volinit", *args).wait()
        print("peak KiB and CPU seconds:", node.read("/run/cost"))
        return result

    return run


@pytest.fixture
def stack(machine: Node) -> Iterator[dict[str, Callable[[], Reply]]]:
    """Just enough OpenStack for `machine` to list volumes. A test replaces one of its three answers."""

    def log_in() -> Reply:
        endpoints = [{"interface": "public", "url": server.url + "/v3"}]
        token = {"project": {"id": "p"}, "catalog": [{"type": "volumev3", "endpoints": endpoints}]}
        return Reply(201, json.dumps({"token": token}).encode(), {"X-Subject-Token": "token"})

    identity = b'{"uuid": "6a1b2c3d-1111-4222-8333-444455556666", "availability_zone": "nova"}'
    answers = {
        "meta_data": lambda: Reply(200, identity),
        "tokens": log_in,
        "volumes": lambda: Reply(200, b'{"volumes": []}'),
        "snapshots": lambda: Reply(200, b'{"snapshots": []}'),
    }

    def handle(request: Request) -> Reply:
        return next(answer for name, answer in answers.items() if name in request.target)()

    server = Server(handle)
    machine.write("/etc/volinit.toml", 'provider = "openstack"\n')
    machine.env |= {"VOLINIT_OPENSTACK_METADATA_URL": server.url, "OS_AUTH_URL": server.url}
    machine.env |= {"OS_USER_ID": "u", "OS_PASSWORD": "hunter2", "OS_PROJECT_ID": "p"}
    yield answers
    server.stop()

"""The token is renewed when need be, and goes nowhere but to the API."""

import pytest

from support.clouds import ALWAYS
from support.gce import Cloud, GceNode
from support.node import Node
from support.server import Reply, Request
from support.usual import BRIEFLY, CREATE, DATA, DOWN, FILES, TAGS, UP, VOLUME

TOKEN = "metadata:*/token"


def test_a_token_that_expires_during_a_wait_is_renewed(gce: Cloud, node: GceNode) -> None:
    volume = gce.add_volume(TAGS, files=FILES)
    gce.on("attach").before(lambda _: gce.expire_tokens())
    node.run(*UP).ok()
    assert node.has_mounted(volume, DATA)
    assert ([call.error for call in gce.calls("attach")], len(gce.calls(TOKEN))) == (["authError", None], 2)


def test_a_laptops_old_token_is_named(gce: Cloud, laptop: Node) -> None:
    gce.expire_tokens()
    laptop.run("volume", "list").expect(5, "CLOUDSDK_AUTH_ACCESS_TOKEN")


@pytest.mark.parametrize("pattern", [TOKEN, "metadata:*/zone"])
def test_a_metadata_server_that_is_not_ready_is_asked_again(gce: Cloud, node: GceNode, pattern: str) -> None:
    gce.add_volume(TAGS, files=FILES)
    gce.on(pattern, times=2).error("backendError")
    node.run(*UP).ok()


def test_a_403_for_the_rate_is_waited_out_and_is_no_denial(gce: Cloud, node: GceNode) -> None:
    gce.add_volume(TAGS, files=FILES)
    gce.throttle(0)
    result = node.run(*UP, *BRIEFLY).expect(5, "rateLimitExceeded")
    assert "iam-policy" not in result.stderr
    gce.throttle(1, minute=0.5)
    node.run(*UP).ok()


def test_the_token_is_in_no_output_file_or_service(gce: Cloud, node: GceNode, laptop: Node) -> None:
    loud = {"RUST_LOG": "trace"}
    results = [
        node.run(
            *UP,
            *CREATE,
            "-vv",
            "--env-file",
            "/run/env",
            "--metrics-file",
            "/run/prom",
            "--",
            "env",
            env=loud,
        ).ok(),
        node.run("check", *VOLUME, "-vv", env=loud).ok(),
        node.run("snapshot", "create", "--tag", "cluster=prod", "-vv", env=loud).ok(),
        laptop.run("volume", "list", "-vv", env=loud).ok(),
    ]
    # A reply that cannot be read is the likeliest to be quoted.
    token = next(iter(gce.tokens))
    gce.on(TOKEN).reply(
        200, f'{{"access_token": "{token}", "expires_in": '.encode(), {"Metadata-Flavor": "Google"}
    )
    results.append(node.run("status", *VOLUME, "-vv", *BRIEFLY, env=loud))
    texts = [
        *map(repr, results),
        node.sh("find /run/env /run/prom /run/volinit /var/lib /mnt -type f -exec cat {} +"),
    ]
    assert len(gce.secrets) == 2
    assert not any(secret[:32] in text for secret in gce.secrets for text in texts)


class Elsewhere:
    """Another host on loopback, which must see no request."""

    def __init__(self, gce: Cloud) -> None:
        self.requests: list[Request] = []
        self.url = gce.listen(self._handle).url

    def _handle(self, request: Request) -> Reply:
        self.requests.append(request)
        return Reply(404)


def test_no_link_in_a_reply_is_followed(gce: Cloud, node: GceNode) -> None:
    elsewhere = Elsewhere(gce)
    gce.link_base, gce.empty_pages = f"{elsewhere.url}/compute/v1/", True
    for command in (
        (*UP, *CREATE),
        ("snapshot", "create", "--tag", "cluster=prod"),
        ("check", *VOLUME),
        DOWN,
    ):
        node.run(*command).ok()
    assert gce.calls("zoneOperations.*") and elsewhere.requests == []


@pytest.mark.parametrize("pattern", ["list", TOKEN])
def test_no_redirect_is_followed(gce: Cloud, node: GceNode, pattern: str) -> None:
    elsewhere = Elsewhere(gce)
    gce.on(pattern, times=ALWAYS).reply(307, headers={"Location": f"{elsewhere.url}/compute/v1/"})
    node.run(*UP, "--timeout", "1s").expect(5)
    assert elsewhere.requests == []

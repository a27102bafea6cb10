"""Replies that cost the most that their size allows, and replies and lists that never end."""

import itertools
import json
import time
from collections.abc import Callable, Iterator

import pytest

from support import KIB, MIB
from support.aws import ALWAYS, Cloud, Ec2Node
from support.node import Node
from support.process import Result
from support.server import Reply
from support.usual import BRIEFLY, TAGS, UP

Capped = Callable[..., Result]
API, METADATA = 8 * MIB, 256 * KIB
OK = b"HTTP/1.1 200 OK\r\n"


def filled(size: int, head: bytes, piece: bytes, tail: bytes, status: int = 200) -> Reply:
    return Reply(status, head + piece * ((size - 1 - len(head) - len(tail)) // len(piece)) + tail)


def endless(head: bytes, piece: bytes, pause: float = 0) -> Reply:
    def pieces() -> Iterator[bytes]:
        yield head
        while True:
            time.sleep(pause)
            yield piece

    return Reply(raw=pieces())


# Each takes the limit on the reply's size.
ANY_SERVICE: dict[str, Callable[[int], Reply]] = {
    "endless": lambda _: endless(OK + b"\r\n", b" " * MIB),
    "endless-chunks": lambda _: endless(
        OK + b"Transfer-Encoding: chunked\r\n\r\n", b"400\r\n%1024b\r\n" % b""
    ),
    "trickling": lambda _: endless(OK + b"\r\n", b" ", 0.2),
    "trickling-headers": lambda _: endless(OK + b"A: ", b"b", 0.2),
    "always-continuing": lambda _: endless(b"", b"HTTP/1.1 100 Continue\r\n\r\n", 0.01),
    "deep": lambda size: filled(size, b"", b"[", b""),
    "numbers": lambda size: filled(size, b"[", b"0,", b"0]"),
    "objects": lambda size: filled(size, b"[", b'{"":0},', b"0]", status=500),
    "not-text": lambda size: filled(size, b"", b"\xff", b""),
}


@pytest.mark.parametrize("shape", ANY_SERVICE)
@pytest.mark.parametrize(
    "path", ["document", *(pytest.param(path, marks=pytest.mark.full) for path in ("token", "node"))]
)
def test_ec2s_metadata(aws: Cloud, node: Ec2Node, capped: Capped, path: str, shape: str) -> None:
    rule = aws.on(f"imds:*/{path}", times=ALWAYS).do(lambda *_: ANY_SERVICE[shape](METADATA))
    capped(node, *UP, "--timeout", "1s").expect(5)
    assert rule.hits
    assert aws.calls() == []


@pytest.mark.parametrize("shape", ANY_SERVICE)
@pytest.mark.parametrize("answer", ["meta_data", "tokens", "volumes"])
def test_openstack(machine: Node, stack: dict, capped: Capped, answer: str, shape: str) -> None:
    stack[answer] = lambda: ANY_SERVICE[shape](METADATA if answer == "meta_data" else API)
    action = {"meta_data": "metadata", "tokens": "Keystone", "volumes": "list volumes"}[answer]
    capped(machine, *UP, "--timeout", "2s").expect(5, action)


def test_the_most_json_that_is_read_still_fits(machine: Node, stack: dict, capped: Capped) -> None:
    filler = [{"": 0}] * 9_990 + [{f"{key:040}": "v" * 40 for key in range(89_000)}]
    stack["volumes"] = lambda: Reply(200, json.dumps({"volumes": [], "x": filler}).encode())
    capped(machine, *UP, "--dry-run").expect(3)


def test_the_dearest_json_that_is_read_still_fits(machine: Node, stack: dict, capped: Capped) -> None:
    volume = cinder_volume(0, {}) | {"attachments": [{}] * 99_000}
    stack["volumes"] = lambda: Reply(200, json.dumps({"volumes": [volume]}).encode())
    assert len(capped(machine, "volume", "list", "--json").ok().json) == 1


def ec2_page(items: bytes, token: object = "") -> bytes:
    page = b"<volumeSet>%b</volumeSet><nextToken>%b</nextToken>" % (items, str(token).encode())
    return b"<DescribeVolumesResponse>%b</DescribeVolumesResponse>" % page


def ec2_item(id: str, tags: dict[str, str], more: str = "") -> bytes:
    tag_set = "".join(
        f"<i><key>{key}</key><value>{value}</value></i>" for key, value in (TAGS | tags).items()
    )
    return f"<item><volumeId>{id}</volumeId><tagSet>{tag_set}</tagSet>{more}</item>".encode()


LONG = "\x7f" * (API - KIB)
EC2: dict[str, Callable[[], Reply]] = {
    "json-objects": lambda: ANY_SERVICE["objects"](API),
    "not-text": lambda: filled(API, b"<a>", b"\xff", b"</a>"),
    "the-most-elements": lambda: Reply(200, ec2_page(b"<a>%32b</a>" % b"" * 199_990)),
    "the-most-volumes": lambda: Reply(200, ec2_page(b"<i><volumeId>v</volumeId></i>" * 99_990)),
    "a-long-code": lambda: Reply(400, f"<R><Error><Code>{LONG}</Code></Error></R>".encode()),
    "a-long-state": lambda: Reply(200, ec2_page(ec2_item("v", {}, f"<status>{LONG}</status>"))),
    "a-long-token": lambda: Reply(200, ec2_page(b"", LONG)),
}


@pytest.mark.parametrize("shape", EC2)
def test_ec2(aws: Cloud, node: Ec2Node, capped: Capped, shape: str) -> None:
    reply = EC2[shape]()
    aws.on("DescribeVolumes", times=ALWAYS).do(lambda *_: reply)
    assert len(capped(node, *UP, *BRIEFLY, "--json").expect(5).stderr) < 64 * KIB


TAG_SETS = {
    "plain": {},
    "many-tags": {str(number): "" for number in range(50)},
    "long-tags": {f"{number:0128}": "v" * 256 for number in range(30)},
}


@pytest.mark.parametrize("tags", TAG_SETS)
def test_an_endless_list_from_ec2(aws: Cloud, node: Ec2Node, capped: Capped, tags: str) -> None:
    items, pages = ec2_item("vol-PAGE", TAG_SETS[tags]) * 500, itertools.count()
    aws.on("DescribeVolumes", times=ALWAYS).do(lambda *_: Reply(200, ec2_page(items, next(pages))))
    capped(node, *UP).expect(5, "limit")


def cinder_volume(number: int, tags: dict[str, str]) -> dict:
    fields = {"status": "available", "size": 1, "availability_zone": "nova", "attachments": []}
    return {"id": f"00000000-0000-4000-8000-{number:012}", "metadata": TAGS | tags, **fields}


@pytest.mark.parametrize("tags", TAG_SETS)
def test_an_endless_list_from_cinder(machine: Node, stack: dict, capped: Capped, tags: str) -> None:
    volumes = (cinder_volume(number, TAG_SETS[tags]) for number in itertools.count())
    more = {"volumes_links": [{"rel": "next"}]}
    stack["volumes"] = lambda: Reply(
        200, json.dumps({"volumes": [*itertools.islice(volumes, 200)], **more}).encode()
    )
    capped(machine, *UP).expect(5, "limit")


def test_a_slow_list_from_cinder_ends_at_the_timeout(machine: Node, stack: dict) -> None:
    numbers = itertools.count()

    def page() -> Reply:
        time.sleep(0.3)
        body = {"volumes": [cinder_volume(next(numbers), {})], "volumes_links": [{"rel": "next"}]}
        return Reply(200, json.dumps(body).encode())

    stack["volumes"] = page
    machine.run(*UP, *BRIEFLY).expect(5)
    assert next(numbers) < 20

"""The stand-in, judged by Hetzner's own SDK and by Hetzner's OpenAPI document."""

import copy
import json
import math
import time
from collections.abc import Callable, Iterator

import hcloud
import pytest
import requests
import yaml
from hcloud.actions import ActionFailedException
from hcloud.helpers.labels import LabelValidator
from hcloud.locations import Location
from hcloud.servers import Server
from hcloud.volumes import BoundVolume
from jsonschema import ValidationError

from support.hetzner import Cloud, api, contract, labels

HERE = Location(name="fsn1")


def connect(hetzner: Cloud, secret: str) -> hcloud.Client:
    client = hcloud.Client(secret, api_endpoint=f"{hetzner.server.url}/v1", poll_interval=0.02)
    client._client._retry_max_retries = 0
    return client


@pytest.fixture
def sdk(hetzner: Cloud) -> Iterator[hcloud.Client]:
    """Every exchange of a test that uses it must fit the document."""
    yield connect(hetzner, hetzner.add_token().secret)
    for call in hetzner.calls():
        sent = json.loads(call.request.body or "null")
        contract.judge(call.request.method, call.request.target, sent, *call.answer)


def refusal(act: Callable[[], object]) -> str:
    with pytest.raises(hcloud.APIException) as raised:
        act()
    return raised.value.code


def create(sdk: hcloud.Client, name: str = "data", size: int = 10, **options: object) -> BoundVolume:
    made = sdk.volumes.create(size, name, **{"location": HERE, **options})
    assert (made.volume.status, made.action.status, made.next_actions) == ("creating", "running", [])
    made.action.wait_until_finished()
    return made.volume


def add_server(hetzner: Cloud, **options: str) -> Server:
    return Server(int(hetzner.add_instance(**options).id))


@pytest.mark.parametrize("route", api.ROUTES, ids=lambda route: f"{route.method} {route.path}")
def test_each_route_takes_only_what_the_document_has(route: api.Route) -> None:
    operation = contract.operation(route.method, route.path)
    assert set(route.parameters) == operation.parameters
    assert set(operation.request.get("required", [])) <= set(route.fields)
    assert set(route.fields) <= set(operation.request.get("properties", []))


def test_a_volumes_life_takes_every_route(hetzner: Cloud, sdk: hcloud.Client) -> None:
    instance = hetzner.add_instance({"role": "db"})
    volume = create(sdk, labels={"a": "1", "example.com/b": ""})
    server = sdk.servers.get_by_id(int(instance.id))
    assert (server.labels, server.location.name, server.volumes) == ({"role": "db"}, "fsn1", [])
    assert sdk.servers.get_by_name(instance.name).id == server.id
    assert [len(sdk.servers.get_all(label_selector=text)) for text in ("role=db", "role=web")] == [1, 0]
    assert sdk.locations.get_by_name("hel1").network_zone == "eu-central"

    volume.attach(server, automount=False).wait_until_finished()
    growth = volume.resize(11)
    growth.wait_until_finished()
    volume.update(name="renamed", labels={"c": "3"})
    seen = sdk.volumes.get_by_name("renamed")
    assert (seen.server.id, seen.size, seen.status, seen.labels) == (server.id, 11, "available", {"c": "3"})
    assert [each.id for each in sdk.servers.get_by_id(server.id).volumes] == [volume.id]
    assert sdk.volumes.actions.get_by_id(growth.id).command == "resize_volume"
    assert sdk.request("GET", "/actions", params={"id": growth.id})["actions"][0]["status"] == "success"

    assert refusal(volume.delete) == "service_error"
    volume.detach().wait_until_finished()
    commands = [action.command for action in volume.get_actions(sort=["id:desc"])]
    assert commands == ["detach_volume", "resize_volume", "attach_volume", "create_volume"]
    volume.delete()
    assert refusal(volume.reload) == "not_found"
    assert set(hetzner.actions()) == {route.handler.__name__ for route in api.ROUTES}


@pytest.mark.parametrize(
    "spoil",
    [
        lambda volume: volume.pop("format"),
        lambda volume: volume.update(zone="fsn1"),
        lambda volume: volume.update(id="1"),
        lambda volume: volume.update(status="attached"),
        lambda volume: volume["location"].update(name=None),
    ],
)
def test_the_document_rejects_a_wrong_reply(hetzner: Cloud, spoil: Callable[[dict], object]) -> None:
    volume = copy.deepcopy(hetzner.add_volume().show())
    contract.judge("GET", "/v1/volumes/1", None, 200, {"volume": volume})
    spoil(volume)
    with pytest.raises(ValidationError):
        contract.judge("GET", "/v1/volumes/1", None, 200, {"volume": volume})


def test_labels_are_judged_as_the_sdk_judges_them(sdk: hcloud.Client) -> None:
    # The SDK's pattern for keys takes exponential time to reject a long one.
    words = ["a", "A9", "a_b.c-d", "", "_a", "a-", "a:b", "a b", "a,b", "ä", "k8s.io/role", "a/b/c", "x" * 63]
    for label in [*((word, "v") for word in words), *(("k", word) for word in [*words, "x" * 64])]:
        assert labels.is_valid(*label) == LabelValidator.validate(dict([label])), label
    for key in ("volinit:create", "x" * 64, "hetzner.cloud/own"):
        assert refusal(lambda key=key: create(sdk, labels={key: "v"})) == "invalid_input"


def test_selectors(hetzner: Cloud, sdk: hcloud.Client) -> None:
    for name, tags in {"a": {"env": "prod", "db": ""}, "b": {"env": "test"}, "c": {}}.items():
        hetzner.add_volume(tags, name=name)
    expected = {
        "env=prod": "a",
        "env==test": "b",
        "env!=prod": "bc",
        "env": "ab",
        "!env": "c",
        "db=": "a",
        "env in (prod,test),!db": "b",
        "env notin (prod,x)": "bc",
        "env=Prod": "",
    }
    for text, names in expected.items():
        assert "".join(volume.name for volume in sdk.volumes.get_all(text)) == names, text
    for text in ("", "a:b", "env=a b", "env=prod,", "env=*", "env in (a"):
        assert refusal(lambda text=text: sdk.volumes.get_all(text)) == "invalid_input", text


def test_paging(hetzner: Cloud, sdk: hcloud.Client) -> None:
    ids = [int(hetzner.add_volume().id) for _ in range(101)]
    assert [volume.id for volume in sdk.volumes.get_all()] == ids
    assert len(hetzner.calls("list")) == 3
    assert [len(sdk.volumes.get_list(per_page=size).volumes) for size in (None, 99)] == [25, 50]


def test_names_and_sizes(sdk: hcloud.Client) -> None:
    volume = create(sdk, "n" * 64, 10240)
    assert refusal(lambda: create(sdk, "n" * 64, location=Location(name="hel1"))) == "uniqueness_error"
    for name, size in [("n" * 65, 10), ("-n", 10), ("n", 9), ("n", 10241)]:
        assert refusal(lambda name=name, size=size: create(sdk, name, size)) == "invalid_input"
    assert refusal(lambda: volume.resize(10240)) == "invalid_input"
    volume.delete()
    assert create(sdk, "n" * 64).id != volume.id


def test_a_server_takes_16_volumes_of_its_location(hetzner: Cloud, sdk: hcloud.Client) -> None:
    full, volume = hetzner.add_instance(), create(sdk)
    for _ in range(15):
        hetzner.add_volume(attached_to=full)
    create(sdk, "last").attach(Server(int(full.id))).wait_until_finished()
    assert refusal(lambda: volume.attach(Server(int(full.id)))) == "resource_limit_exceeded"
    assert refusal(lambda: volume.attach(add_server(hetzner, zone="hel1"))) == "invalid_input"


def test_a_running_action_locks_its_volume_and_its_server(hetzner: Cloud, sdk: hcloud.Client) -> None:
    first, second, server = create(sdk, "first"), create(sdk, "second"), add_server(hetzner)
    hetzner.delays.attach = math.inf
    action = first.attach(server)
    assert [each.id for each in first.get_actions(status=["running"])] == [action.id]
    acts = [
        lambda: second.attach(server),
        lambda: first.attach(add_server(hetzner)),
        first.detach,
        first.delete,
    ]
    assert [refusal(act) for act in acts] == ["locked"] * 4


def test_a_detach_takes_the_volume_from_whoever_has_it(hetzner: Cloud, sdk: hcloud.Client) -> None:
    holder, stranger = hetzner.add_instance(), hetzner.add_instance()
    held = hetzner.add_volume(attached_to=holder)
    volume = connect(hetzner, stranger.token.secret).volumes.get_by_id(int(held.id))
    assert refusal(lambda: volume.attach(Server(int(stranger.id)))) == "volume_already_attached"
    volume.detach().wait_until_finished()
    assert (held.holders, hetzner.losers()) == ([], [holder])


def test_an_action_can_end_in_an_error(hetzner: Cloud, sdk: hcloud.Client) -> None:
    hetzner.on("attach").fail_later("user_action_required")
    action = create(sdk).attach(add_server(hetzner))
    with pytest.raises(ActionFailedException, match="user_action_required"):
        action.wait_until_finished()
    assert hetzner.volumes[0].holders == []


def test_tokens(hetzner: Cloud, sdk: hcloud.Client) -> None:
    reader = connect(hetzner, hetzner.add_token(read_only=True).secret)
    volume = reader.volumes.get_by_id(create(sdk).id)
    acts = [lambda: create(reader, "more"), lambda: volume.update(name="x"), volume.detach, volume.delete]
    assert [refusal(act) for act in acts] == ["token_readonly"] * 4
    assert refusal(connect(hetzner, "x" * 64).volumes.get_all) == "unauthorized"


def test_the_rate_limit(hetzner: Cloud, sdk: hcloud.Client) -> None:
    hetzner.throttle(calls_left=-600)
    assert refusal(sdk.volumes.get_all) == "rate_limit_exceeded"
    began = time.time()
    hetzner.throttle(calls_left=100)
    headers = requests.get(f"{hetzner.server.url}/v1/volumes").headers
    passed = time.time() - began
    assert headers["RateLimit-Limit"] == "3600"
    assert 99 <= int(headers["RateLimit-Remaining"]) <= 99 + passed
    assert 3500 <= int(headers["RateLimit-Reset"]) - began <= 3503 + passed


@pytest.mark.parametrize(
    ("method", "path", "sent"),
    [
        ("GET", "/snapshots", {}),
        ("GET", "/volumes/data", {}),
        ("GET", "/volumes", {"params": {"location": "fsn1"}}),
        ("GET", "/volumes", {"params": {"label_selector": ["a", "b"]}}),
        ("POST", "/volumes/1/actions/detach", {"json": {"server": 1}}),
        ("POST", "/volumes/1/actions/attach", {"json": {"server": 1, "automount": True}}),
        ("POST", "/volumes/1/actions/attach", {"data": '{"server": 1}'}),
    ],
)
def test_an_unknown_request_fails_the_test(hetzner: Cloud, method: str, path: str, sent: dict) -> None:
    refusal(lambda: connect(hetzner, hetzner.add_token().secret).request(method, path, **sent))
    with pytest.raises(AssertionError, match=path):
        hetzner.close()
    hetzner.breaches.clear()


def test_the_metadata(hetzner: Cloud) -> None:
    server = hetzner.add_instance(zone="hel1")
    root = f"{server.metadata.url}/hetzner/v1/metadata"
    summary = yaml.safe_load(requests.get(root).text)
    assert (summary["instance-id"], summary["availability-zone"]) == (int(server.id), "hel1-dc2")
    assert all(requests.get(f"{root}/{name}").text == str(value) for name, value in summary.items())

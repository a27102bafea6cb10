"""The stand-in for Compute Engine, as Google's own SDK sees it. volinit takes no part."""

import json
import math
import subprocess
import sys
import uuid
from collections.abc import Callable
from functools import cache
from http.client import HTTPConnection
from typing import Any

import pytest

from support import MIB, wait_until
from support.clouds import image
from support.gce import (
    DEFAULT_SCOPES,
    PROJECT,
    REGION,
    ZONE_A,
    ZONE_B,
    ZONE_C,
    Cloud,
    Instance,
    Volume,
    snapshots,
)

HERE = {"project": PROJECT, "zone": ZONE_A}


@cache
def description() -> dict[str, Any]:
    from googleapiclient.discovery_cache import get_static_doc

    return json.loads(get_static_doc("compute", "v1"))


class Sdk:
    """The SDK is imported late, since every worker imports this file and few run it."""

    def __init__(self, gce: Cloud, scopes: tuple[str, ...] = ("compute",)) -> None:
        from google.oauth2.credentials import Credentials
        from googleapiclient.discovery import build_from_document

        self.api = build_from_document(
            description(),
            credentials=Credentials(gce.issue_token(gce.account, scopes).text),
            client_options={"api_endpoint": f"{gce.server.url}/compute/v1/"},
        )
        self.disks, self.instances = self.api.disks(), self.api.instances()

    def outcome(self, request: Any) -> str:
        """The reason of a refusal, the code of a late failure, or "ok"."""
        from googleapiclient.errors import HttpError

        try:
            reply = request.execute()
        except HttpError as error:
            return f"{error.status_code} {json.loads(error.content)['error']['errors'][0]['reason']}"
        if reply.get("kind") != "compute#operation":
            return "ok"
        scope = {kind: reply[kind].rpartition("/")[2] for kind in ("zone", "region") if kind in reply}
        operations = getattr(self.api, f"{next(iter(scope), 'global')}Operations")()
        done = operations.wait(project=PROJECT, operation=reply["name"], **scope).execute()
        assert done["status"] == "DONE"
        return done["error"]["errors"][0]["code"] if "error" in done else "ok"

    def attach(self, volume: Volume, instance: Instance, query: Any = None, **body: str) -> str:
        place = {"project": PROJECT, "zone": instance.zone, "instance": instance.name, **(query or {})}
        return self.outcome(self.instances.attachDisk(**place, body={"source": volume.path, **body}))

    def insert(self, **body: Any) -> str:
        return self.outcome(self.disks.insert(**HERE, body={"name": "data", "sizeGb": "1", **body}))

    def pages(self, **query: Any) -> list[dict[str, Any]]:
        request, pages = self.disks.aggregatedList(project=PROJECT, **query), []
        while request:
            pages.append(request.execute())
            request = self.disks.aggregatedList_next(request, pages[-1])
        return pages

    def names(self, **query: Any) -> list[str]:
        scopes = [scope for page in self.pages(**query) for scope in page["items"].values()]
        return sorted(disk["name"] for scope in scopes for disk in scope.get("disks", []))


@pytest.fixture
def sdk(gce: Cloud) -> Sdk:
    gce.bytes_per_gib = 8 * MIB
    gce.delays.attach = gce.delays.detach = gce.delays.failure = gce.delays.create = 0
    return Sdk(gce)


def test_a_disks_life_and_the_next_of_its_name(gce: Cloud, sdk: Sdk) -> None:
    node = gce.launch()
    own = {**HERE, "instance": node.instance.name}
    assert sdk.insert(labels={"app": "db"}, type=f"zones/{ZONE_A}/diskTypes/pd-ssd") == "ok"
    [volume] = gce.volumes
    assert sdk.insert() == "409 alreadyExists"
    assert sdk.attach(volume, node.instance, deviceName="first") == "ok"
    assert node.sh("readlink -f /dev/disk/by-id/google-first") == node.device(volume)
    assert sdk.outcome(sdk.disks.resize(**HERE, disk="data", body={"sizeGb": "1"})) == "400 invalid"
    assert sdk.outcome(sdk.disks.resize(**HERE, disk="data", body={"sizeGb": "2"})) == "ok"
    assert int(node.sh(f"blockdev --getsize64 {node.device(volume)}")) == 16 * MIB

    shown = sdk.disks.get(**HERE, disk=volume.id).execute()
    holder = sdk.instances.get(**own).execute()
    assert (shown["name"], shown["sizeGb"], shown["users"]) == ("data", "2", [holder["selfLink"]])
    assert (holder["disks"][1]["source"], holder["disks"][1]["deviceName"]) == (shown["selfLink"], "first")

    assert sdk.outcome(sdk.disks.delete(**HERE, disk="data")) == "400 resourceInUseByAnotherResource"
    assert sdk.outcome(sdk.instances.detachDisk(**own, deviceName="data")) == "INVALID_USAGE"
    assert sdk.outcome(sdk.instances.detachDisk(**own, deviceName="first")) == "ok"
    assert node.sh("ls /dev/disk/by-id") == ""
    assert sdk.outcome(sdk.disks.delete(**HERE, disk="data")) == "ok"
    assert sdk.outcome(sdk.disks.insert(**HERE, body={"name": "data"})) == "ok"
    assert sdk.outcome(sdk.disks.get(**HERE, disk=volume.id)) == "404 notFound"
    assert (gce.volumes[0].size, gce.volumes[0].type) == (500, "pd-standard")


def test_what_an_attach_is_refused_for(gce: Cloud, sdk: Sdk) -> None:
    one, other, far = gce.add_instance(), gce.add_instance(), gce.add_instance(zone=ZONE_B)
    held, free = gce.add_volume(attached_to=one), gce.add_volume()
    for instance in (one, other):
        assert sdk.attach(held, instance) == "RESOURCE_IN_USE_BY_ANOTHER_RESOURCE"
    assert sdk.attach(free, one, deviceName="persistent-disk-1") == "INVALID_USAGE"
    assert sdk.attach(free, far) == "400 invalid"
    assert sdk.attach(held, other, {"forceAttach": True}) == "400 invalid"
    assert sdk.attach(gce.add_volume(status="CREATING"), one) == "400 resourceNotReady"
    gce.refuses_held_at_once = True
    assert sdk.attach(held, other) == "400 resourceInUseByAnotherResource"
    gce.deny("iam.serviceAccounts.actAs")
    assert sdk.attach(free, one) == "SERVICE_ACCOUNT_ACCESS_DENIED"
    gce.deny("compute.disks.use")
    assert sdk.attach(free, one) == "403 forbidden"
    assert (held.holders, free.holders) == ([one], [])


def test_regional_and_shared_disks(gce: Cloud, sdk: Sdk) -> None:
    first, second, third = (gce.add_instance(zone=zone) for zone in (ZONE_A, ZONE_B, ZONE_C))
    body = {"name": "both", "sizeGb": "1", "replicaZones": [f"zones/{ZONE_A}", f"zones/{ZONE_B}"]}
    assert sdk.outcome(sdk.api.regionDisks().insert(project=PROJECT, region=REGION, body=body)) == "ok"
    [regional] = gce.volumes
    assert "zone" not in sdk.pages()[0]["items"][f"regions/{REGION}"]["disks"][0]
    assert [sdk.attach(regional, each) for each in (third, second, first)] == [
        "400 invalid",
        "ok",
        "RESOURCE_IN_USE_BY_ANOTHER_RESOURCE",
    ]
    assert (sdk.attach(regional, first, {"forceAttach": True}), regional.holders) == ("ok", [first])

    shared = gce.add_volume(type="hyperdisk-balanced", access_mode="READ_WRITE_MANY", attached_to=first)
    assert (sdk.attach(shared, gce.add_instance()), len(shared.holders)) == ("ok", 2)


def test_a_request_id_gets_the_first_operation_even_if_it_failed(gce: Cloud, sdk: Sdk) -> None:
    instance, volume = gce.add_instance(), gce.add_volume()
    first, second = ({"requestId": str(uuid.uuid4())} for _ in range(2))
    gce.on("attach").fail_later()
    outcomes = [sdk.attach(volume, instance, each) for each in (first, first, second, second)]
    assert (outcomes, len(gce.operations)) == (["INTERNAL_ERROR", "INTERNAL_ERROR", "ok", "ok"], 2)


def test_wait_may_return_before_the_end_and_a_quota_shows_only_then(gce: Cloud, sdk: Sdk) -> None:
    gce.quota_gib = 1
    assert (sdk.insert(sizeGb="2"), gce.volumes) == ("QUOTA_EXCEEDED", [])
    gce.delays.create, gce.longest_wait = math.inf, 0
    name = sdk.disks.insert(**HERE, body={"name": "slow", "sizeGb": "1"}).execute()["name"]
    assert sdk.api.zoneOperations().wait(**HERE, operation=name).execute()["status"] == "RUNNING"
    assert sdk.outcome(sdk.api.globalOperations().get(project=PROJECT, operation=name)) == "404 notFound"


def test_labels(gce: Cloud, sdk: Sdk) -> None:
    volume = gce.add_volume({"old": "1"})

    def write(labels: dict[str, str], fingerprint: str | None = None) -> str:
        fingerprint = fingerprint or sdk.disks.get(**HERE, disk=volume.name).execute()["labelFingerprint"]
        body = {"labels": labels, "labelFingerprint": fingerprint}
        return sdk.outcome(sdk.disks.setLabels(**HERE, resource=volume.name, body=body))

    earlier = sdk.disks.get(**HERE, disk=volume.name).execute()["labelFingerprint"]
    for bad in ({"a:b": ""}, {"1a": ""}, {"": ""}, {"a": "B"}, {"a": "b.c"}, {"a": "b" * 64}):
        assert write(bad) == "400 invalid"
    assert write({f"k{number}": "" for number in range(65)}) == "400 invalid"
    assert write({"größe": "", "a" * 63: "0_-"}) == "ok"
    assert write({}, earlier) == "412 conditionNotMet"
    assert volume.tags == {"größe": "", "a" * 63: "0_-"}


def test_filters(gce: Cloud, sdk: Sdk) -> None:
    a = gce.add_volume({"app": "db", "role": ""}, name="a")
    gce.add_volume({"app": "db"}, name="b", zone=ZONE_B)
    gce.add_volume({"app": "db2"}, name="c")
    expected = {
        'labels.app = "db"': "ab",
        "(labels.app=db) (labels.role:*)": "a",
        '(labels.role = "")': "a",
        "(name = a) OR (name = c) AND (labels.app != db)": "c",
        f"id = {a.id}": "a",
        'labels.app eq "d."': "ab",
    }
    assert {text: "".join(sdk.names(filter=text)) for text in expected} == expected
    for bad in ("labels.a:b = c", "(name = a", "nom = a", "id = a", "(name eq a) (name = a)", 'name = "a'):
        assert sdk.outcome(sdk.disks.aggregatedList(project=PROJECT, filter=bad)) == "400 invalid"

    instance = gce.add_instance({"app": "db"}, zone=ZONE_C)
    found = sdk.instances.aggregatedList(
        project=PROJECT, filter="labels.app:*", fields="items/*/instances/name"
    )
    assert found.execute() == {"items": {instance.scope: {"instances": [{"name": instance.name}]}}}


def test_pages_may_be_empty_and_only_one_names_a_zone_that_is_away(gce: Cloud, sdk: Sdk) -> None:
    for name, zone in zip("abcd", (ZONE_A, ZONE_A, ZONE_B, ZONE_C), strict=True):
        gce.add_volume(name=name, zone=zone)
    gce.empty_pages, gce.unreachable = True, {ZONE_B}
    assert sdk.names(maxResults=1) == ["a", "b", "d"]
    assert [page.get("unreachables") for page in sdk.pages(maxResults=1)] == [None] * 5 + [
        [f"zones/{ZONE_B}"]
    ]
    assert sdk.pages(fields="items/*/disks(id,name),unreachables") == [{}]
    assert sdk.outcome(sdk.disks.get(project=PROJECT, zone=ZONE_B, disk="c")) == "503 backendError"
    zones = sdk.api.zones()
    assert zones.get(project=PROJECT, zone=ZONE_B).execute()["status"] == "DOWN"
    assert sdk.outcome(zones.get(project=PROJECT, zone="europe-west1-a")) == "400 invalid"


def test_a_snapshot_shows_the_disk_as_it_was_when_the_upload_began(gce: Cloud, sdk: Sdk) -> None:
    volume, api = gce.add_volume(), sdk.api.snapshots()
    gce.delays.capture = gce.delays.snapshot = math.inf
    accepted = api.insert(project=PROJECT, body={"name": "first", "sourceDisk": volume.path}).execute()
    [snapshot] = wait_until(lambda: gce.snapshots, "the snapshot")

    def status() -> str:
        return api.get(project=PROJECT, snapshot="first").execute()["status"]

    assert (accepted["status"], status()) == ("PENDING", "CREATING")
    image.make_file_system(volume.image, "ext4", {"row": "saved"})
    saved = volume.digest()
    snapshots.capture(gce, snapshot)
    image.make_file_system(volume.image, "ext4", {"row": "later"})
    assert (status(), sdk.insert(sourceSnapshot=snapshot.path)) == ("UPLOADING", "400 resourceNotReady")
    snapshots.finish(gce, snapshot)
    assert (status(), sdk.insert(sourceSnapshot="global/snapshots/first")) == ("READY", "ok")
    assert (gce.volumes[1].digest(), gce.volumes[1].snapshot_id) == (saved, snapshot.id)
    assert (sdk.outcome(api.delete(project=PROJECT, snapshot=snapshot.id)), gce.snapshots) == ("ok", [])


def test_a_disk_allows_six_snapshots_an_hour(gce: Cloud, sdk: Sdk) -> None:
    volume = gce.add_volume()
    gce.delays.pending = gce.delays.capture = gce.delays.snapshot = 0

    def take(name: str) -> str:
        return sdk.outcome(sdk.disks.createSnapshot(**HERE, disk=volume.name, body={"name": name}))

    assert [take(name) for name in "abcdefga"][5:] == [
        "ok",
        "RESOURCE_OPERATION_RATE_EXCEEDED",
        "409 alreadyExists",
    ]
    volume.snapshot_times[0] -= 3600
    assert take("g") == "ok"


def test_scopes_permissions_and_the_rate(gce: Cloud, sdk: Sdk) -> None:
    volume, blind, reader = gce.add_volume(), Sdk(gce, DEFAULT_SCOPES), Sdk(gce, ("compute.readonly",))
    assert blind.outcome(blind.disks.list(**HERE)) == "403 insufficientPermissions"
    assert (reader.names(), reader.insert()) == ([volume.name], "403 insufficientPermissions")

    gce.allow_only(["compute.disks.list", "compute.disks.use", "compute.disks.create"])
    asked = {"permissions": ["compute.disks.use", "compute.disks.delete"]}
    held = sdk.disks.testIamPermissions(**HERE, resource=volume.name, body=asked).execute()
    assert (held, sdk.insert(labels={"a": "b"})) == ({"permissions": ["compute.disks.use"]}, "403 forbidden")

    gce.throttle(0)
    assert sdk.outcome(sdk.disks.list(**HERE)) == "403 rateLimitExceeded"


def test_googles_credentials_renew_an_expired_token_from_the_metadata(gce: Cloud) -> None:
    script = """
import os, google.auth.compute_engine, google_auth_httplib2, httplib2
http = google_auth_httplib2.AuthorizedHttp(google.auth.compute_engine.Credentials(), httplib2.Http())
print(http.request(os.environ["CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE"] + "projects/%s/zones")[0].status)
"""
    env = gce.env(gce.add_instance())
    env |= {"GCE_METADATA_IP": env["GCE_METADATA_HOST"], "GCE_METADATA_MTLS_MODE": "none"}
    gce.on("zones.list").before(lambda _: gce.expire_tokens())
    assert subprocess.check_output([sys.executable, "-c", script % PROJECT], env=env, text=True) == "200\n"
    assert ([call.error for call in gce.calls()], len(gce.tokens)) == (["authError", None], 2)


def test_the_metadata_needs_its_header_and_an_account(gce: Cloud) -> None:
    instance = gce.add_instance(account=None)

    def get(path: str, flavor: str = "Google") -> str | int:
        connection = HTTPConnection("127.0.0.1", instance.metadata.port)
        connection.request("GET", f"/computeMetadata/v1/instance/{path}", headers={"Metadata-Flavor": flavor})
        reply = connection.getresponse()
        return reply.read().decode() if reply.status == 200 else reply.status

    assert (get("name"), get("name", ""), get("service-accounts/default/token")) == (instance.name, 403, 404)
    assert str(get("zone")).endswith(f"/zones/{ZONE_A}")


BREACHES: dict[str, Callable[[Sdk], Any]] = {
    "no field": lambda sdk: sdk.disks.insert(**HERE, body={"name": "a", "size": "1"}),
    "only for output": lambda sdk: sdk.disks.insert(**HERE, body={"name": "a", "status": "READY"}),
    "is no string": lambda sdk: sdk.disks.insert(**HERE, body={"name": "a", "sizeGb": 1}),
    "needs resource.name": lambda sdk: sdk.disks.insert(**HERE, body={"sizeGb": "1"}),
    "cannot be": lambda sdk: sdk.instances.attachDisk(**HERE, instance="a", body={"mode": "rw"}),
    "no UUID": lambda sdk: sdk.disks.delete(**HERE, disk="a", requestId=str(uuid.UUID(int=0))),
    "field selection": lambda sdk: sdk.disks.list(**HERE, fields="items(holder)"),
    "does not serve": lambda sdk: sdk.instances.stop(**HERE, instance="a"),
}


def test_what_goes_against_the_document_would_fail_a_test(gce: Cloud, sdk: Sdk) -> None:
    for fact, request in BREACHES.items():
        assert (sdk.outcome(request(sdk)), fact in gce.breaches.pop()) == ("400 badRequest", True)
    gce.add_volume(extra={"multiWriter": True})
    assert sdk.outcome(sdk.disks.list(**HERE)) == "400 badRequest"
    assert "the reply to disks.list" in gce.breaches.pop()

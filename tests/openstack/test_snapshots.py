"""How Cinder lists and deletes snapshots."""

import json
from collections.abc import Callable

from support.openstack.cloud import Cloud, Server
from support.openstack.config import BUSY_KEY, CINDER
from support.openstack.proxy import ALWAYS, lose_reply
from support.server import Reply

LIST = "GET .*/snapshots/detail"
DELETE = "DELETE .*/snapshots/"


def test_cinder_sends_no_snapshot_of_another_service(cloud: Cloud, node: Server) -> None:
    tags = cloud.tags | {"Name": "db a=b+c@d", "empty": ""}
    volume, other = cloud.add_volume(tags), cloud.add_volume(metadata={})
    cloud.add_snapshot(other, {"volinit:set": "set-20260101-000000-0000"})
    sent: set[str] = set()

    def note(forward: Callable[[], Reply]) -> Reply:
        reply = forward()
        sent.update(each["volume_id"] for each in json.loads(reply.body)["snapshots"])
        return reply

    cloud.proxy.on(LIST, note, ALWAYS)
    node.run("snapshot", "create", *cloud.selector, "--keep", "1").ok()
    for selector in ["--tag", "Name=db a=b+c@d"], ["--tag", "empty="], ["--id", volume]:
        listed = node.run("snapshot", "list", *selector, "--json").ok().json
        assert [each["id"] for each in listed] == cloud.snapshots(volume)
    assert [each["has_set"] for each in node.run("volume", "list", *cloud.selector, "--json").ok().json] == [
        True
    ]
    node.run("check", *cloud.selector, "--mount", "/mnt/data").ok()
    node.run("restore", *cloud.selector, "--from-snapshot", "latest", "--dry-run").ok()
    assert sent == {volume}


def test_a_cinder_without_the_filter_lists_the_same(cloud: Cloud, node: Server) -> None:
    volume = cloud.add_volume(metadata={})
    own = cloud.add_snapshot(volume, cloud.tags)
    cloud.add_snapshot(cloud.add_volume(metadata={}), {})
    cloud.proxy.on(LIST, Reply(406))
    assert [each["id"] for each in node.run("snapshot", "list", *cloud.selector, "--json").ok().json] == [own]


def test_a_deletion_that_is_taken_back_is_not_called_one(cloud: Cloud, node: Server) -> None:
    volume = cloud.add_volume()
    create = ("snapshot", "create", *cloud.selector, "--keep", "1", "--json")
    first = node.run(*create).ok().json
    busy = first["snapshots"][0]["id"]
    metadata = f"{CINDER}/snapshots/{busy}/metadata"
    cloud.member.call("POST", metadata, {"metadata": {BUSY_KEY: "yes"}})

    second = node.run(*create).ok(f"kept snapshot {busy}").json
    assert second["deleted"] == []
    refused = node.run("snapshot", "delete", "--yes", busy)
    assert refused.code != 0 and "deleted" not in refused.stderr and busy in cloud.snapshots(volume)

    cloud.member.call("DELETE", f"{metadata}/{BUSY_KEY}")
    assert set(node.run(*create).ok().json["deleted"]) == {first["set"], second["set"]}
    assert len(cloud.snapshots(volume)) == 1


def test_a_deletion_whose_reply_is_lost_is_still_one(cloud: Cloud, node: Server) -> None:
    volume = cloud.add_volume()
    snapshot = cloud.add_snapshot(volume, {})
    cloud.proxy.on(DELETE, lose_reply)
    node.run("snapshot", "delete", "--yes", snapshot).ok(f"deleted {snapshot}")
    assert cloud.snapshots(volume) == []

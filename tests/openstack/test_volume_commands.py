"""`volinit volume …` against Cinder and Nova."""

import json
import uuid
from collections.abc import Callable

import pytest

from support import GIB
from support.node import Node
from support.openstack.cloud import Cloud, Server
from support.openstack.config import CINDER
from support.openstack.proxy import METADATA
from support.process import Result
from support.server import Reply

DATA = "/mnt/data"
Laptop = Callable[..., Result]


@pytest.fixture
def laptop(cloud: Cloud, make_node: Callable[..., Node]) -> Laptop:
    """Runs a `volume` command on a machine that is in no cloud."""
    machine = make_node(env=cloud.password_env())
    return lambda *args: machine.run("--provider", "openstack", "--json", "volume", *args)


def test_a_volumes_whole_life_from_a_laptop(cloud: Cloud, laptop: Laptop) -> None:
    tags = [*cloud.selector, "--tag", "Name=etcd a"]
    made = laptop("create", *tags, "--size", "1G", "--zone", "az2", "--volume-type", "__DEFAULT__").ok().json
    volume = made["id"]
    assert [cloud.show(volume)[key] for key in ("name", "availability_zone", "status")] == [
        "etcd a",
        "az2",
        "available",
    ]
    assert [listed["id"] for listed in laptop("list", *cloud.selector).ok().json] == [volume]
    assert laptop("resize", volume, "--size", "2G").ok().json["size_gib"] == 2

    # The dot in this server's name must not act as a wildcard.
    assert laptop("attach", volume, "--instance", "node.a").code != 0
    laptop("attach", volume, "--instance", "node-c.example").ok()
    shown = laptop("show", volume).ok().json
    assert (shown["attached_to"], shown["zone"], shown["size_gib"]) == ([cloud.servers[2]], "az2", 2)
    assert (shown["holder_names"], shown["has_set"]) == (["node-c.example"], False)
    assert shown["tags"].items() >= (cloud.tags | {"Name": "etcd a"}).items()
    assert [it["id"] for it in laptop("list", *cloud.selector, "--instance", cloud.servers[2]).ok().json] == [
        volume
    ]
    assert laptop("list", *cloud.selector, "--instance", str(uuid.uuid4())).ok().json == []

    laptop("delete", volume).expect(4, cloud.servers[2])
    for flags in (["--force"], []):
        laptop("detach", volume, "--instance", cloud.servers[2], *flags).ok()
        assert cloud.show(volume)["status"] == "available"
    for _ in range(2):
        laptop("delete", volume).ok()
        assert not cloud.volumes()
    assert not cloud.proxy.calls(METADATA)


def test_a_disk_that_the_hypervisor_did_not_grow_is_not_called_resized(cloud: Cloud, node: Server) -> None:
    volume = cloud.add_volume()
    node.run("up", *cloud.selector, "--mount", DATA, "--fs", "xfs").ok()
    cloud.hypervisor_may = lambda verb: verb != "extend"
    resize = node.start("volume", "resize", volume, "--size", "2G")
    resize.wait_for_log(f"waiting.*{node.loops[volume].path}")
    assert cloud.show(volume)["size"] == 2
    node.resize(volume, 2 * GIB)
    resize.wait().ok()


def test_a_snapshot_has_the_tags_restores_and_pins_its_volume(
    cloud: Cloud, node: Server, laptop: Laptop
) -> None:
    volume = cloud.add_volume(size=2)
    node.run("up", *cloud.selector, "--mount", DATA).ok()
    cloud.wait(volume, "in-use")
    snapshot = node.run("volume", "snapshot", volume, "--json").ok().json["id"]
    taken = cloud.member.get(f"{CINDER}/snapshots/{snapshot}")
    assert taken["status"] == "available" and taken["metadata"].items() >= cloud.tags.items()
    node.run("down", *cloud.selector, "--mount", DATA).ok()

    result = laptop("delete", volume)
    assert result.code != 0 and snapshot in result.stderr
    cloud.member.call("PUT", f"{CINDER}/volumes/{volume}/metadata", {"metadata": {}})
    restored = laptop("create", *cloud.selector, "--zone", "az1", "--from-snapshot", "latest").ok().json
    assert (cloud.show(restored["id"])["snapshot_id"], restored["size_gib"]) == (snapshot, 2)


def test_a_snapshot_that_has_failed_is_an_error_even_without_waiting(cloud: Cloud, laptop: Laptop) -> None:
    cloud.proxy.edit(r"GET .*/snapshots/", r'"status": "\w+"', '"status": "error"')
    laptop("snapshot", cloud.add_volume(), "--no-wait").expect(5, "failed")


def test_a_volume_is_cloned(cloud: Cloud, node: Server) -> None:
    source = cloud.add_volume(metadata={})
    clone = node.run("volume", "create", *cloud.selector, "--from-volume", source, "--json").ok().json
    assert cloud.show(clone["id"])["source_volid"] == source


def test_format_tagged_removes_its_tag_and_loses_no_other(cloud: Cloud, node: Server) -> None:
    volume = cloud.add_volume({"volinit:format": "allowed", "k8s.io/etcd/main": "a/a"})

    def after_another_change(forward: Callable[[], Reply]) -> Reply:
        cloud.member.call("POST", f"{CINDER}/volumes/{volume}/metadata", {"metadata": {"late": "1"}})
        return forward()

    cloud.proxy.on("PUT .*/metadata", after_another_change)
    node.run("up", *cloud.selector, "--mount", DATA, "--format", "tagged").ok()
    assert cloud.show(volume)["metadata"] == cloud.tags | {"k8s.io/etcd/main": "a/a", "late": "1"}


def test_a_move_that_cinder_refuses_leaves_the_volume_in_service(cloud: Cloud, laptop: Laptop) -> None:
    volume = cloud.add_volume()
    laptop("move", volume, "--zone", "az2").expect(5, "source's zone")
    assert cloud.show(volume)["metadata"] == cloud.tags
    # A snapshot left behind would keep the volume from being deleted.
    assert cloud.snapshots(volume) == []


def test_a_web_servers_404_is_not_a_deleted_volume(cloud: Cloud, laptop: Laptop) -> None:
    volume = cloud.add_volume()
    cloud.proxy.on(f".*/volumes/{volume}", Reply(404, json.dumps({"message": "no route"}).encode()))
    laptop("delete", volume).expect(5, "HTTP 404")


@pytest.mark.parametrize("bad", ["vol-0123456789abcdef0", "detail", "../snapshots"])
def test_an_id_that_is_not_cinders_is_not_sent(cloud: Cloud, laptop: Laptop, bad: str) -> None:
    laptop("delete", bad).expect(2, bad)
    assert not cloud.proxy.calls(".* /volume/")

"""What the real services will not do on demand, done by the proxy or the hypervisor."""

import json

import pytest

from support.clouds import image
from support.openstack.cloud import Cloud, Server
from support.openstack.config import CINDER, KEYSTONE, NOVA
from support.openstack.proxy import (
    ALWAYS,
    ATTACH,
    CREATE,
    HANG_UP,
    LIST,
    LOG_IN,
    METADATA,
)
from support.server import Reply

DATA = "/mnt/data"
MOUNT = ["--mount", DATA]
CREATING = [*MOUNT, "--create", "--size", "1G"]


def test_a_revoked_token_is_replaced_during_a_wait(cloud: Cloud, node: Server) -> None:
    up = node.start("up", *cloud.selector, *MOUNT, "-v")
    up.wait_for_log("waiting")
    cloud.member.revoke(cloud.proxy.tokens[0])
    volume = cloud.add_volume()
    result = up.wait().ok("HTTP 401")
    assert node.has_mounted(volume, DATA)
    assert len(cloud.proxy.tokens) == 2 and not any(token in result.stderr for token in cloud.proxy.tokens)


def test_passing_faults_of_every_service_are_outlasted(cloud: Cloud, node: Server) -> None:
    volume = cloud.add_volume()
    cloud.proxy.on(METADATA, Reply(404))
    cloud.proxy.on(METADATA, Reply(200, b"<html>Starting</html>"))
    cloud.proxy.on(LOG_IN, Reply(503, b"<html>No server is available</html>"))
    cloud.proxy.on(LOG_IN, HANG_UP)
    cloud.proxy.on(LIST, Reply(429))
    cloud.proxy.on(LIST, Reply(500, b'{"computeFault": {"code": 500, "message": "database"}}'))
    cloud.proxy.on(ATTACH, Reply(502))
    node.run("up", *cloud.selector, *MOUNT).ok()
    assert node.has_mounted(volume, DATA)


@pytest.mark.parametrize(
    ("reply", "fact"),
    [
        (Reply(200, b"{}"), "not JSON"),
        (Reply(200, b'{"volumes": [{"id": "x"}]}'), "not JSON"),
        (Reply(200, b'{"volumes": [' + b" " * (9 << 20) + b"]}"), "limit"),
        (Reply(404, b"<html>Not Found</html>"), "HTTP 404"),
        (Reply(302, headers={"Location": "/volume/elsewhere"}), "HTTP 302"),
    ],
    ids=["empty", "partial", "huge", "foreign 404", "redirect"],
)
def test_a_spoiled_list_is_never_taken_for_an_empty_one(
    cloud: Cloud, node: Server, reply: Reply, fact: str
) -> None:
    cloud.proxy.on(LIST, reply, 2)
    end_of_retries = cloud.proxy.on(LIST, Reply(400), ALWAYS)
    if fact != "not JSON":
        # volinit does not retry these replies, so here the rule is only a tripwire.
        end_of_retries.may_stay_unused()
    node.run("up", *cloud.selector, *CREATING).expect(5, fact)
    assert not cloud.proxy.calls(CREATE) + cloud.proxy.calls(".*elsewhere")


def test_a_cinder_that_ignores_the_filter_does_not_widen_the_selector(cloud: Cloud, node: Server) -> None:
    mine = cloud.add_volume({"member": "a"})
    image.make_file_system(cloud.image(mine), "ext4", {"file": "kept"})
    everything = [cloud.show(mine), cloud.show(cloud.add_volume({"member": "A"}))]
    cloud.proxy.on(LIST, Reply(200, json.dumps({"volumes": everything}).encode()))
    node.run("up", *cloud.selector, "--tag", "member=a", *MOUNT).ok()
    assert node.has_mounted(mine, DATA)


def test_a_list_that_never_ends_is_given_up(cloud: Cloud, node: Server) -> None:
    page = {"volumes": [cloud.show(cloud.add_volume())], "volumes_links": [{"rel": "next", "href": "x"}]}
    cloud.proxy.on(LIST, Reply(200, json.dumps(page).encode()), ALWAYS)
    node.run("up", *cloud.selector, *MOUNT).expect(5, "repeats itself")


def test_a_locked_server_is_waited_for(cloud: Cloud, node: Server) -> None:
    volume, action = cloud.add_volume(), f"{NOVA}/servers/{node.id}/action"
    cloud.member.call("POST", action, {"lock": None})
    try:
        up = node.start("up", *cloud.selector, *MOUNT)
        up.wait_for_log("locked")
    finally:
        cloud.member.call("POST", action, {"unlock": None})
    up.wait().ok()
    assert node.has_mounted(volume, DATA)


def test_a_server_with_too_many_disks_is_not_told_that_it_lacks_a_role(cloud: Cloud, node: Server) -> None:
    cloud.add_volume()
    message = (
        "The maximum allowed number of disk devices (26) to attach to a single instance has been exceeded."
    )
    cloud.proxy.on(ATTACH, Reply(403, json.dumps({"forbidden": {"code": 403, "message": message}}).encode()))
    node.run("up", *cloud.selector, *MOUNT).expect(5, "(26)", "Detach a volume")


def test_refusals_of_a_create_name_the_cause(cloud: Cloud, node: Server) -> None:
    up = ["up", *cloud.selector, *MOUNT, "--create", "--size"]
    node.run(*up, "20000G").expect(5, "HTTP 413", "quota", "request req-")
    node.run(*up, "1G", "--volume-type", "gp3").expect(5, "gp3", "--volume-type")
    node.run(*up, "1G", "--encrypted").expect(2, "--encrypted", "--volume-type")
    assert not cloud.volumes()


def test_credentials_of_another_project_create_nothing(cloud: Cloud, node: Server) -> None:
    project = cloud.admin.create(KEYSTONE, "project", name=cloud.name, domain_id="default")
    (role,) = cloud.admin.call("GET", f"{KEYSTONE}/roles?name=member")["roles"]
    cloud.admin.call("PUT", f"{KEYSTONE}/projects/{project}/users/{cloud.member.user_id}/roles/{role['id']}")
    result = node.run("up", *cloud.selector, *CREATING, env={"OS_PROJECT_NAME": cloud.name})
    result.expect(5, cloud.member.project_id, project)
    assert not cloud.admin.call("GET", f"{CINDER}/volumes?all_tenants=1&project_id={project}")["volumes"]

"""`up`, `down` and `status` against Cinder and Nova."""

import threading
from collections.abc import Callable

import pytest

from support import wait_until
from support.clouds import image
from support.openstack.cloud import Cloud, Server
from support.openstack.config import CINDER, NOVA, PAGE_SIZE
from support.openstack.proxy import ATTACH, CREATE, LIST, LOG_IN, METADATA

DATA = "/mnt/data"
MOUNT = ["--mount", DATA]


def test_a_second_run_needs_one_login_and_one_list(cloud: Cloud, node: Server) -> None:
    volume = cloud.add_volume()
    node.run("up", *cloud.selector, *MOUNT).ok()
    assert len(cloud.proxy.calls(ATTACH)) == 1
    cloud.wait(volume, "in-use")
    before = len(cloud.proxy.calls())
    node.run("up", *cloud.selector, *MOUNT).ok()
    calls = cloud.proxy.calls()[before:]
    assert len(calls) == 3, calls
    assert [len(set(calls) & set(cloud.proxy.calls(kind))) for kind in (METADATA, LOG_IN, LIST)] == [1, 1, 1]


def test_down_waits_for_an_attachment_that_nova_has_not_finished(cloud: Cloud, node: Server) -> None:
    volume = cloud.add_volume()
    finish = threading.Event()

    def plug_early(verb: str) -> bool:
        if verb == "attach":
            node.plug(volume, cloud.image(volume))
            del cloud.hardware[node.id]
            finish.wait()
        return True

    cloud.hypervisor_may = plug_early
    try:
        node.run("up", *cloud.selector, *MOUNT).ok()
        down = node.start("down", *cloud.selector, *MOUNT)
        down.wait_for_log("waiting")
    finally:
        finish.set()
    down.wait().ok()
    assert cloud.show(volume)["status"] == "available"


@pytest.mark.parametrize("outage", ["credentials", "broken settings"])
def test_a_reboot_does_not_need_the_api(cloud: Cloud, node: Server, outage: str) -> None:
    volume = cloud.add_volume()
    node.run("up", *cloud.selector, *MOUNT).ok()
    node.reboot()
    node.env["OS_AUTH_URL"] = None
    if outage == "broken settings":
        node.write("/etc/openstack/clouds.yaml", "clouds: [")
    node.run("up", *cloud.selector, *MOUNT).ok()
    assert node.has_mounted(volume, DATA)


@pytest.mark.parametrize(
    "link",
    [
        lambda volume: f"scsi-0QEMU_QEMU_HARDDISK_{volume[:20]}",
        lambda volume: f"scsi-0QEMU_QEMU_HARDDISK_{volume}",
        lambda volume: f"wwn-0x{volume.replace('-', '')}",
    ],
    ids=["scsi short", "scsi full", "wwn"],
)
def test_no_attach_needs_no_credentials(cloud: Cloud, link: Callable[[str], str]) -> None:
    node = cloud.launch(credentials=False)
    node.link_name = link
    volume = cloud.add_volume()
    node.plug(volume, cloud.image(volume))
    node.run("up", "--id", volume, "--no-attach", *MOUNT).ok()
    assert node.has_mounted(volume, DATA)


@pytest.mark.parametrize("source", ["snapshot", "volume", "image"])
def test_zeros_that_came_from_somewhere_are_not_formatted(cloud: Cloud, node: Server, source: str) -> None:
    origin = cloud.add_volume(metadata={})
    if source == "snapshot":
        origin = cloud.member.create(CINDER, "snapshot", volume_id=origin)
        cloud.member.wait(f"{CINDER}/snapshots/{origin}", "available")
        volume = cloud.add_volume(snapshot_id=origin)
    elif source == "volume":
        volume = cloud.add_volume(source_volid=origin)
    else:
        volume = cloud.add_volume()
        action = {"os-set_image_metadata": {"metadata": {"image_id": origin}}}
        cloud.member.call("POST", f"{CINDER}/volumes/{volume}/action", action)
    node.run("up", *cloud.selector, *MOUNT).expect(6, origin)
    node.loops[volume].flush()
    assert not list(image.pages(cloud.image(volume)))


def test_noise_is_blank_only_on_an_encrypted_volume(cloud: Cloud, node: Server) -> None:
    volume = cloud.add_volume()
    cloud.gib = 64 << 20
    image.write_noise(cloud.image(volume))
    node.run("up", *cloud.selector, *MOUNT).expect(6)
    # A real encrypted type needs a key manager.
    cloud.proxy.edit(r"GET /volume/", '"encrypted": false', '"encrypted": true')
    assert node.run("up", *cloud.selector, *MOUNT, "--json").ok().json[0]["formatted"] is True


def test_a_multi_attach_volume_is_refused(cloud: Cloud, node: Server) -> None:
    volume = cloud.add_volume()
    # The fake storage driver has no such volumes.
    cloud.proxy.edit(r"GET /volume/", '"multiattach": false', '"multiattach": true')
    node.run("up", *cloud.selector, *MOUNT).expect(6, volume)
    assert not cloud.proxy.calls(ATTACH)


def test_node_tags_are_the_servers_metadata_as_it_is_now(cloud: Cloud, node: Server) -> None:
    cloud.add_volume({"member": "a"})
    mine = cloud.add_volume({"member": "b"})
    cloud.tag_server(node.id, {})
    up = node.start("up", *cloud.selector, "--node-tag", "member", *MOUNT)
    up.wait_for_log("member")
    cloud.tag_server(node.id, {"member": "b"})
    up.wait().ok()
    assert node.has_mounted(mine, DATA)


def test_a_root_disk_with_the_same_tags_is_not_a_match(cloud: Cloud, node: Server) -> None:
    volume = cloud.add_volume()
    attachments = cloud.member.get(f"{NOVA}/servers/{node.id}/os-volume_attachments")
    (root,) = [it["volumeId"] for it in attachments if it["device"] == "/dev/sda"]
    cloud.member.call("PUT", f"{CINDER}/volumes/{root}/metadata", {"metadata": cloud.tags})
    node.run("up", *cloud.selector, *MOUNT).ok()
    assert node.has_mounted(volume, DATA)


def test_a_volume_in_another_zone_needs_any_zone(cloud: Cloud, node: Server) -> None:
    volume = cloud.add_volume(availability_zone="az2")
    up = ["up", *cloud.selector, *MOUNT, "--create", "--size", "1G"]
    waiting = node.start(*up)
    waiting.wait_for_log("az2")
    assert "az1" in waiting.kill().stderr
    assert not cloud.proxy.calls(CREATE)
    node.run(*up, "--any-zone").ok()
    assert node.has_mounted(volume, DATA)


@pytest.mark.parametrize("how", ["flag", "cloud.conf"])
def test_a_volume_can_be_created_where_cinder_lacks_the_servers_zone(
    cloud: Cloud, node: Server, how: str
) -> None:
    cloud.proxy.edit(METADATA, '"az1"', '"rack-7"')
    up = ["up", *cloud.selector, *MOUNT, "--create", "--size", "1G"]
    node.run(*up).expect(5, "rack-7", "--any-zone")
    node.write("/etc/cloud.conf", cloud.cloud_conf() + "[BlockStorage]\nignore-volume-az = true\n")
    node.run(*up, *(["--any-zone"] if how == "flag" else ["--k8s-cloud-config", "/etc/cloud.conf"])).ok()
    (volume,) = cloud.volumes()
    assert node.has_mounted(volume, DATA)


def test_the_match_on_the_last_page_counts(cloud: Cloud, node: Server) -> None:
    # Cinder lists the newest first, and is not asked to filter by a value such as this.
    odd = 'it\'s "odd" \\ é&limit=1'
    oldest = cloud.add_volume({"role": odd})
    image.make_file_system(cloud.image(oldest), "ext4", {"file": "kept"})
    others = {**cloud.tags, "role": odd.upper()}
    for _ in range(PAGE_SIZE):
        cloud.member.create(CINDER, "volume", size=1, metadata=others)
    node.run("up", *cloud.selector, "--tag", f"role={odd}", *MOUNT, "--create", "--size", "1G").ok()
    assert node.has_mounted(oldest, DATA)
    assert len(cloud.proxy.calls(LIST + ".*marker=")) == 1


def test_a_passing_state_is_waited_for(cloud: Cloud, node: Server) -> None:
    volume = cloud.add_volume()
    cloud.set_status(volume, "maintenance")
    up = node.start("up", *cloud.selector, *MOUNT, "--create", "--size", "1G")
    up.wait_for_log("maintenance")
    cloud.set_status(volume, "available")
    up.wait().ok()
    assert node.has_mounted(volume, DATA)


def test_a_volume_in_error_is_reported_and_not_replaced(cloud: Cloud, node: Server) -> None:
    volume = cloud.add_volume()
    cloud.set_status(volume, "error")
    result = node.run("up", *cloud.selector, *MOUNT, "--create", "--size", "1G")
    assert result.code in (4, 5) and volume in result.stderr and "error" in result.stderr
    assert not cloud.proxy.calls(CREATE) + cloud.proxy.calls(ATTACH)


@pytest.mark.parametrize("status", ["backing-up", "error_extending"])
def test_a_volume_that_is_attached_here_mounts_whatever_cinder_is_doing(
    cloud: Cloud, node: Server, status: str
) -> None:
    volume = cloud.add_volume()
    cloud.attach(volume, node.id)
    image.make_file_system(cloud.image(volume), "ext4", {"file": "kept"})
    node.loops[volume].flush()
    cloud.proxy.edit(r"GET /volume/", '"in-use"', f'"{status}"')
    node.run("up", *cloud.selector, *MOUNT).ok()
    assert node.read(f"{DATA}/file") == "kept"


def test_a_create_that_cinder_cannot_place_says_why(cloud: Cloud, node: Server) -> None:
    nowhere = {"name": cloud.name, "extra_specs": {"volume_backend_name": "nowhere"}}
    cloud.admin.call("POST", f"{CINDER}/types", {"volume_type": nowhere})
    up = ["up", *cloud.selector, *MOUNT, "--create", "--size", "1G"]
    result = node.run(*up, "--volume-type", cloud.name)
    assert result.code in (4, 5) and "Could not find any available weighted backend" in result.stderr
    assert len(cloud.proxy.calls(CREATE)) == 1


def test_the_holder_of_an_unfinished_attachment_is_named(cloud: Cloud, node: Server) -> None:
    volume, other = cloud.add_volume(), cloud.servers[1]
    reservation = {"attachment": {"volume_uuid": volume, "instance_uuid": other}}
    cloud.member.call("POST", f"{CINDER}/attachments", reservation, "volume 3.27")
    wait_until(lambda: cloud.show(volume)["status"] == "reserved", "the reservation")
    up = node.start("up", *cloud.selector, *MOUNT)
    up.wait_for_log(other)
    assert not cloud.proxy.calls(ATTACH)


@pytest.mark.parametrize("how", ["flag", "cloud.conf"])
def test_novas_device_name_is_used_only_if_trusted_and_never_formatted(
    cloud: Cloud, node: Server, how: str
) -> None:
    volume = cloud.add_volume()
    node.link_name = lambda _: "no-serial"
    cloud.attach(volume, node.id)
    cloud.proxy.edit(r"GET /volume/", r'"/dev/sd\w+"', f'"{node.loops[volume].path}"')
    node.write("/etc/cloud.conf", cloud.cloud_conf() + "[BlockStorage]\ntrust-device-path = true\n")
    up = ["up", *cloud.selector, *MOUNT]
    trust = ["--trust-device-path"] if how == "flag" else ["--k8s-cloud-config", "/etc/cloud.conf"]

    node.run(*up, *trust).expect(6)
    node.loops[volume].flush()
    assert not list(image.pages(cloud.image(volume)))

    image.make_file_system(cloud.image(volume), "ext4", {"file": "kept"})
    node.loops[volume].flush()
    untrusting = node.start(*up)
    untrusting.wait_for_log("waiting")
    untrusting.kill()
    assert not node.mounted(DATA)
    node.run(*up, *trust).ok()
    assert node.read(f"{DATA}/file") == "kept"

    for detach in (["volume", "detach", volume], ["down", "--id", volume]):
        node.run(*detach).expect(4, DATA, "--trust-device-path")
    assert cloud.show(volume)["status"] == "in-use"


def test_novas_name_for_another_volumes_disk_is_ignored(cloud: Cloud, node: Server) -> None:
    other = cloud.add_volume({"Name": "other"})
    volume = cloud.add_volume()
    for each in (other, volume):
        image.make_file_system(cloud.image(each), "ext4", {"file": each})
        cloud.attach(each, node.id)
    cloud.proxy.edit(r"GET /volume/", r'"/dev/sd\w+"', f'"{node.loops[other].path}"')

    node.run("up", "--id", volume, *MOUNT).ok()
    assert node.read(f"{DATA}/file") == volume

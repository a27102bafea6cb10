"""Google accepts a change, and refuses it later. volinit learns why from the operation."""

import math

import pytest

from support import wait_until
from support.clouds import ALWAYS
from support.gce import Cloud, GceNode, instances
from support.node import Node
from support.usual import BRIEFLY, CREATE, DATA, DOWN, FILES, TAGS, UP

# The run must end by itself, long before this.
PATIENTLY = ("--timeout", "1h")


@pytest.mark.parametrize("at_once", [False, True])
def test_a_lost_race_names_the_holder_and_ends_when_it_lets_go(
    gce: Cloud, node: GceNode, at_once: bool
) -> None:
    gce.refuses_held_at_once = at_once
    volume, rival = gce.add_volume(TAGS, files=FILES), gce.add_instance()
    gce.on("attach").before(lambda _: gce.attach(volume, rival))
    run = node.start(*UP, *PATIENTLY)
    run.wait_for_log(rival.name)
    gce.detach(volume)
    run.wait().ok()
    assert (len(gce.calls("attach")), gce.calls("detach"), node.read(f"{DATA}/db")) == (2, [], "precious")
    assert gce.late_failures() == ([] if at_once else ["RESOURCE_IN_USE_BY_ANOTHER_RESOURCE"])


def test_a_pool_goes_on_to_its_next_disk(gce: Cloud, node: GceNode) -> None:
    volumes, rival = [gce.add_volume(TAGS, files=FILES) for _ in range(2)], gce.add_instance()
    gce.on("attach").before(
        lambda call: [
            gce.attach(each, rival) for each in volumes if call.body["source"].endswith((each.id, each.name))
        ]
    )
    node.run(*UP, "--pool", *PATIENTLY).ok()
    assert sorted(each.holders == [rival] for each in volumes) == [False, True]
    assert gce.late_failures() == ["RESOURCE_IN_USE_BY_ANOTHER_RESOURCE"]


def test_an_account_that_may_not_act_as_itself(gce: Cloud, node: GceNode) -> None:
    volume = gce.add_volume(TAGS)
    gce.deny("iam.serviceAccounts.actAs")
    run = node.start(*UP, *PATIENTLY)
    run.wait_for_log("SERVICE_ACCOUNT_ACCESS_DENIED")
    # A new grant takes a while to count, so a denial is tried again for a short time.
    gce.deny()
    run.wait().ok()
    node.run(*DOWN).ok()

    gce.deny("iam.serviceAccounts.actAs")
    node.run(*UP, *BRIEFLY).expect(
        5, "SERVICE_ACCOUNT_ACCESS_DENIED", gce.account.email, "serviceAccountUser"
    )
    assert volume.holders == []


def test_an_instance_with_no_room_for_a_disk(gce: Cloud, node: GceNode) -> None:
    gce.add_volume(TAGS)
    node.instance.attachment_limit = 1
    node.run(*UP, *PATIENTLY).expect(5, "LIMIT_EXCEEDED", "maximum_persistent_disks")
    assert len(gce.calls("attach")) == 1


def test_a_full_quota_of_disks(gce: Cloud, node: GceNode) -> None:
    gce.quota_gib = 0
    node.run(*UP, *CREATE, *PATIENTLY).expect(5, "QUOTA_EXCEEDED", "SSD_TOTAL_GB")
    assert (gce.volumes, len(gce.calls("create"))) == ([], 1)
    gce.quota_gib = 1
    node.run(*UP, *CREATE).ok()
    node.run("volume", "resize", gce.volumes[0].id, "--size", "2", *PATIENTLY).expect(5, "QUOTA_EXCEEDED")


@pytest.mark.parametrize("kind", ["create", "tag", "resize", "delete", "detach"])
def test_no_change_that_failed_later_passes_for_done(gce: Cloud, laptop: Node, kind: str) -> None:
    holder = gce.add_instance()
    volume = gce.add_volume(TAGS, attached_to=holder if kind == "detach" else None)
    words = {
        "create": ("--tag", "app=new", "--size", "1", "--zone", volume.zone),
        "tag": (volume.id, "team=blue"),
        "detach": (volume.id, "--instance", holder.name, "--force"),
        "resize": (volume.id, "--size", "2"),
    }.get(kind, (volume.id,))
    gce.on(kind, times=ALWAYS).fail_later("UNSUPPORTED_OPERATION", "Not on this disk.")
    laptop.run("volume", kind, *words, *PATIENTLY).expect(5, "UNSUPPORTED_OPERATION", "Not on this disk.")


def test_an_operation_that_cannot_be_read_does_not_hide_the_device(gce: Cloud, node: GceNode) -> None:
    volume = gce.add_volume(TAGS, files=FILES)
    gce.delays.attach = float("inf")
    gce.on("zoneOperations.*", times=ALWAYS).refuse("internal")
    run = node.start(*UP)
    gce.wait_for_calls("zoneOperations.*")
    instances.finish_attach(gce, volume.attachments[0])
    run.wait().ok()
    assert (len(gce.calls("attach")), node.has_mounted(volume, DATA)) == (1, True)


def test_a_reboot_during_the_attach_strands_no_member_of_a_pool(gce: Cloud, node: GceNode) -> None:
    volumes = [gce.add_volume(TAGS, files=FILES) for _ in range(2)]
    usual, gce.delays.attach = gce.delays.attach, math.inf
    node.start(*UP, "--pool")
    [first] = wait_until(lambda: [one for each in volumes for one in each.attachments], "the request")
    node.reboot()
    gce.delays.attach = usual
    run = node.start(*UP, "--pool")
    wait_until(gce.late_failures, "the second request to fail")
    gce.later(0.7, lambda: instances.finish_attach(gce, first))
    run.wait().ok()
    assert node.has_mounted(first.volume, DATA) and gce.attached_to(node.instance) == [first.volume]


@pytest.mark.parametrize("refused", ["a second down", "its own retry"])
def test_a_refusal_does_not_hide_a_detach_that_is_on_its_way(gce: Cloud, node: GceNode, refused: str) -> None:
    volume = gce.add_volume(TAGS, files=FILES)
    node.run(*UP).ok()
    gce.delays.detach = 4
    gce.on("detach").drop(applied=True)
    gce.on("detach", skip=1).error("invalid", status=400)
    if refused == "a second down":
        node.run(*DOWN, "--timeout", "0").expect(5)
    node.run(*DOWN).expect(5)
    assert (volume.holders, node.mounted(DATA)) == ([node.instance], None)

    node.run(*UP).ok()

    assert (len(gce.calls("attach")), node.has_mounted(volume, DATA)) == (2, True)


@pytest.mark.parametrize("times", [1, ALWAYS], ids=["once", "always"])
def test_a_forced_detach_that_fails_is_repeated_or_reported(
    gce: Cloud, node: GceNode, laptop: Node, times: int
) -> None:
    old = gce.add_volume(TAGS, files=FILES)
    node.run(*UP).ok()
    node.run("snapshot", "create", "--tag", "cluster=prod").ok()
    gce.on("detach", times=times).fail_later(None if times == 1 else "UNSUPPORTED_OPERATION")
    restore = ("restore", "--from-snapshot", "latest", "--tag", "cluster=prod", "--zone", old.zone)
    warns = "stays attached" in laptop.run(*restore, "--abandon").ok().stderr
    assert (old.holders, warns) == (([], False) if times == 1 else ([node.instance], True))

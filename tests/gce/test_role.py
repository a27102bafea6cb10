"""The custom role that `iam-policy` prints is enough for its config, and `check` knows what it lacks."""

import pytest

from support.gce import ZONE_A, ZONE_B, Call, Cloud, GceNode
from support.node import Node
from support.pair import CONFIG, add_pair, back_up, rows, write_row
from support.usual import CREATE, DATA, DOWN, FILES, STATUS, TAGS, UP, VOLUME

# It is granted on the service account, and is no part of a role in the project.
ACT_AS = "iam.serviceAccounts.actAs"


def grant(gce: Cloud, node: Node, *flags: str) -> list[str]:
    """Gives the node's account what `iam-policy` prints, and no more."""
    earlier = len(gce.log)
    result = node.run("iam-policy", *flags).ok(ACT_AS, "cloud-platform")
    assert len(gce.log) == earlier and result.json.keys() <= {
        "title",
        "description",
        "stage",
        "includedPermissions",
    }
    gce.allow_only([*result.json["includedPermissions"], ACT_AS])
    return result.json["includedPermissions"]


def assert_check_passes(node: Node, *flags: str) -> None:
    findings = node.run("check", "--json", *flags).ok().json
    assert [each for each in findings if each["status"] == "failed"] == []


@pytest.mark.parametrize("place", [{}, {"replica_zones": (ZONE_A, ZONE_B)}], ids=["zonal", "regional"])
def test_a_plain_role_mounts_and_can_destroy_nothing(
    gce: Cloud, node: GceNode, place: dict[str, object]
) -> None:
    volume = gce.add_volume(TAGS, **place)
    role = grant(gce, node, *VOLUME)
    assert_check_passes(node, *VOLUME)
    for command in (UP, STATUS, (*DOWN, "--keep-attached")):
        node.run(*command).ok()
    assert gce.account.refused == set()
    assert {name.rpartition(".")[2] for name in role} == {"get", "list", "use", "attachDisk"}

    grant(gce, node, *VOLUME, "--allow-detach")
    node.run(*DOWN).ok()
    assert (volume.holders, gce.account.refused) == ([], set())


@pytest.mark.parametrize("feature", ["node tag", "create", "pool", "tagged", "snapshot", "latest", "disk"])
def test_each_way_to_come_up(gce: Cloud, feature: str) -> None:
    node, source = gce.launch({"member": "a"}), gce.add_volume({"cluster": "old"}, files=FILES)
    snapshot = gce.add_snapshot(source, TAGS if feature == "latest" else {})
    if feature in ("node tag", "tagged"):
        gce.add_volume(TAGS | ({"member": "a"} if feature == "node tag" else {"volinit_format": "allowed"}))
    if feature == "latest":
        gce.remove_volume(source)
    flags = {
        "node tag": ("--node-tag", "member"),
        "create": CREATE,
        "pool": (*CREATE, "--pool", "--pool-size", "2"),
        "tagged": ("--format", "tagged"),
        "snapshot": ("--create", "--from-snapshot", snapshot.name),
        "latest": ("--create", "--from-snapshot", "latest"),
        "disk": ("--create", "--from-volume", source.name),
    }[feature]
    grant(gce, node, *VOLUME, *flags)
    assert_check_passes(node, *VOLUME, *flags)
    assert gce.changes() == []
    node.run(*UP, *flags).ok()
    assert node.has_mounted(gce.volumes[-1], DATA) and "volinit_format" not in gce.volumes[-1].tags
    assert gce.account.refused == set()


@pytest.mark.parametrize("maker", ["volinit", "a person"])
def test_a_node_whose_new_disk_loses_a_race_takes_the_winner(gce: Cloud, node: GceNode, maker: str) -> None:
    """The role may delete no disk, so the loser stays. It must not stop a later node."""

    def come_first(call: Call) -> None:
        labels = call.body["labels"] if maker == "volinit" else TAGS
        gce.add_volume(labels, files=FILES, created=gce.now() - 5)

    grant(gce, node, *VOLUME, *CREATE)
    gce.on("create").before(come_first)
    node.run(*UP, *CREATE).ok()
    assert (node.read(f"{DATA}/db"), gce.volumes[1].is_zeros()) == ("precious", True)
    node.run(*DOWN).ok()
    new = gce.launch()
    new.run(*UP, *CREATE).ok()
    assert new.has_mounted(gce.volumes[0], DATA)


def test_backups_and_a_restore(gce: Cloud, node: GceNode) -> None:
    add_pair(gce, node)
    node.write("/etc/volinit.toml", f'{CONFIG}[backup]\nschedule = "daily"\nkeep = 1\n')
    grant(gce, node)
    node.run("up").ok()
    for row in ("older", "saved"):
        back_up(node, row)
    node.run("snapshot", "list").ok()
    assert len(gce.snapshots) == 2

    grant(gce, node, "--allow-restore")
    write_row(node, "damaged")
    for command in (("down",), ("restore", "--from-snapshot", "latest"), ("up",)):
        node.run(*command).ok()
    assert (rows(node), gce.account.refused) == (["saved", "saved"], set())


def test_a_restore_in_another_zone(gce: Cloud, node: GceNode, pair: object) -> None:
    back_up(node, "saved")
    new = gce.launch(zone=ZONE_B)
    new.write("/etc/volinit.toml", CONFIG)
    grant(gce, new, "--allow-restore")
    new.run("restore", "--from-snapshot", "latest", "--abandon", "--zone", ZONE_B).ok()
    new.run("up").ok()
    assert (rows(new), gce.account.refused) == (["saved", "saved"], set())


@pytest.mark.parametrize(
    ("permission", "flags"),
    [
        ("disks.list", ()),
        ("disks.use", ()),
        ("instances.attachDisk", ()),
        ("instances.get", ()),
        ("zoneOperations.get", ()),
        ("instances.detachDisk", ("--detach-on-failure",)),
        ("disks.setLabels", ("--format", "tagged")),
        ("disks.create", CREATE),
    ],
)
def test_check_names_a_missing_permission(
    gce: Cloud, node: GceNode, permission: str, flags: tuple[str, ...]
) -> None:
    gce.add_volume(TAGS | {"volinit_format": "allowed"})
    gce.deny(f"compute.{permission}")
    findings = node.run("check", "--json", *VOLUME, *flags).expect(1).json
    assert any(f"compute.{permission}" in each["message"] for each in findings if each["status"] == "failed")
    assert gce.changes() == []


def test_check_does_not_fail_on_what_google_will_not_say(gce: Cloud, node: GceNode) -> None:
    gce.tests_project_permissions_on_a_resource = False
    assert_check_passes(node, *VOLUME, *CREATE)
    assert any(call.error == "invalid" for call in gce.calls("*.testIamPermissions"))

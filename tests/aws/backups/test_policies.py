"""The printed policies allow what a backup needs, and reach no other selector's sets."""

import itertools
import json
from collections.abc import Callable

import pytest
from moto.iam.policy_validation import IAMPolicyDocumentValidator

from support import MIB
from support.aws import OTHER_REGION, REGION, ZONE_B, Cloud, Ec2Node, Snapshot, Volume
from support.aws.iam import Enforcer
from support.kills import kill_at_call
from support.node import Node
from support.pair import CONFIG, back_up, rows, selectable, write_row

SCHEDULE = '[backup]\nschedule = "daily"\n'
EVERYTHING = f'{SCHEDULE}keep = 1\nlock = "7d"\ncopy-to = "{OTHER_REGION}"\n'
RESTORE = ("restore", "--from-snapshot", "latest")
KOPS = {"KubernetesCluster": "dev", "k8s.io/role/control-plane": "1", "k8s.io/etcd/main": "a/a"}
STRANGERS = {"volinit:set": "set-20260101-000000-0000", "volinit:set-of": "1:0123456789abcdef:abcdef"}


def enforce(aws: Cloud, node: Node, *flags: str) -> Enforcer:
    result = node.run("iam-policy", *flags).ok()
    assert "at most" not in result.stderr
    IAMPolicyDocumentValidator(result.stdout).validate()
    return Enforcer(aws, json.loads(result.stdout))


def powers(iam: Enforcer, region: Cloud, snapshot: Snapshot, days: int = 7) -> set[str]:
    """What the policy would let be done to the snapshot."""
    named = {"SnapshotId": snapshot.id}
    calls = {
        "DeleteSnapshot": named,
        "UnlockSnapshot": named,
        "LockSnapshot": named | {"LockMode": "governance", "LockDuration": str(days)},
        "CreateTags": {"ResourceId.1": snapshot.id, "Tag.1.Key": "volinit:set-sealed"},
        "DeleteTags": {"ResourceId.1": snapshot.id, "Tag.1.Key": "volinit:set-sealed"},
    }
    return {action for action, params in calls.items() if iam.allows("ec2", action, params, region)}


def with_tag(params: dict[str, str], key: str, value: str) -> dict[str, str]:
    """The same call, but the new resource gets this tag."""
    keys = (name for name, text in params.items() if name.endswith(".Key") and text == key)
    place = next(keys, "TagSpecification.1.Tag.99.Key")
    return params | {place: key, place.removesuffix("Key") + "Value": value}


@pytest.mark.usefixtures("pair")
@pytest.mark.parametrize("flags", [(), ("--region", REGION)])
def test_a_schedule_brings_just_what_its_timer_needs(
    aws: Cloud, node: Ec2Node, flags: tuple[str, ...]
) -> None:
    other = aws.add_region()
    other.add_key("alias/copies")
    node.write("/etc/volinit.toml", f'{CONFIG}{EVERYTHING}copy-kms-key = "alias/copies"\n')
    iam = enforce(aws, node, *flags)
    back_up(node, "monday")
    for snapshot in aws.snapshots + other.snapshots:
        snapshot.lock.expires = 0
    tuesday = back_up(node, "tuesday")

    for region in (aws, other):
        assert [each.tags["volinit:set"] for each in region.snapshots] == [tuesday] * 2
        assert "UnlockSnapshot" not in powers(iam, region, region.snapshots[0])
        assert ["LockSnapshot" in powers(iam, region, region.snapshots[0], days) for days in (6, 7, 8)] == [
            False,
            True,
            False,
        ]
    assert iam.denied == []
    assert iam.actions - iam.used <= {"ec2:AttachVolume", "ec2:DescribeInstances", "ec2:CreateSnapshot"}
    assert not iam.allows(
        "ec2", "CopySnapshot", other.calls("CopySnapshot")[-1].params, aws.add_region("us-west-2")
    )
    assert not iam.allows(
        "ec2", "CreateSnapshots", with_tag(aws.calls("CreateSnapshots")[0].params, "app", "shop")
    )


@pytest.mark.usefixtures("pair")
def test_only_a_keep_or_the_flag_allows_deleting(aws: Cloud, node: Ec2Node) -> None:
    def actions(table: str, *flags: str) -> set[str]:
        node.write("/etc/volinit.toml", CONFIG + table)
        statements = json.loads(node.run("iam-policy", *flags).ok().stdout)["Statement"]
        return {action for each in statements for action in each["Action"]}

    assert actions('[backup]\nkeep = 1\nlock = "1d"\n') == actions("")
    assert actions(f"{SCHEDULE}keep-weekly = 1\n") == actions("", "--allow-snapshot")
    assert actions(SCHEDULE, "--allow-snapshot") - actions(SCHEDULE) == {"ec2:DeleteSnapshot"}
    iam = enforce(aws, node)
    back_up(node, "monday")
    assert iam.denied == []


@pytest.mark.usefixtures("pair")
def test_a_deletion_whose_reply_is_lost_counts_although_its_repeat_is_denied(
    aws: Cloud, node: Ec2Node
) -> None:
    unused, aws.delays.delete = aws.add_volume({"app": "new", "volinit:create": "pending:0"}), 0
    for action in ("DeleteSnapshot", "DeleteVolume"):
        aws.on(action).drop(applied=True)
    node.write(
        "/etc/volinit.d/new.toml",
        '[volume.new]\ntag = "app=new"\nmount = "/mnt/new"\ncreate = true\nsize = "1G"\n',
    )
    iam = enforce(aws, node, "--allow-snapshot")
    node.run("volume", "delete", "--yes", unused.id).ok()
    node.sh("rm /etc/volinit.d/new.toml")
    back_up(node, "monday", "--keep", "1")
    back_up(node, "tuesday", "--keep", "1")
    assert (len(aws.snapshots), unused in aws.volumes) == (2, False)
    assert {action for action, _, _ in iam.denied} == {"ec2:DeleteSnapshot", "ec2:DeleteVolume"}


@pytest.mark.parametrize("kind", ["tag", "id", "kops"])
def test_no_selector_reaches_a_strangers_sets(aws: Cloud, launch: Callable[..., Ec2Node], kind: str) -> None:
    aws.bytes_per_gib, other, node = 32 * MIB, aws.add_region(), launch({"KubernetesCluster": "dev"})
    volume = aws.add_volume(KOPS)
    selector = {
        "tag": ("--tag", "KubernetesCluster=dev", "--mount", "/mnt/data"),
        "id": ("--id", volume.id, "--mount", "/mnt/data"),
        "kops": ("--kops", "--tag", "KubernetesCluster=dev"),
    }[kind]
    node.write("/etc/volinit.toml", EVERYTHING)
    iam = enforce(aws, node, *selector, "--region", REGION)
    node.run("up", *selector).ok()
    node.run("snapshot", "create", *selector).ok()
    assert iam.denied == []
    assert powers(iam, aws, aws.snapshots[0]) == {"DeleteSnapshot", "LockSnapshot", "CreateTags"}
    assert powers(iam, other, other.snapshots[0]) == {"DeleteSnapshot", "LockSnapshot"}

    strangers = [{}, KOPS | {"KubernetesCluster": "prod"}]
    strangers += {"tag": [], "id": [KOPS], "kops": [{"KubernetesCluster": "dev"}]}[kind]
    for tags in strangers:
        theirs = aws.add_snapshot(aws.add_volume(tags), tags | STRANGERS)
        assert (powers(iam, aws, theirs), powers(iam, other, other.add_copy(theirs))) == (set(), set())
    assert powers(iam, aws, aws.add_snapshot(volume, KOPS)) == set(), "a snapshot in no set is a person's"

    [take], [copy] = aws.calls("CreateSnapshot"), other.calls("CopySnapshot")
    forged = (
        ("volinit:set-of", STRANGERS["volinit:set-of"]) if kind == "id" else ("KubernetesCluster", "prod")
    )
    assert not iam.allows("ec2", "CopySnapshot", with_tag(copy.params, *forged), other)
    assert not iam.allows("ec2", "CreateSnapshot", with_tag(take.params, *forged))
    if kind == "id":
        assert not iam.allows("ec2", "CopySnapshot", copy.params | {"SourceSnapshotId": theirs.id}, other)


@pytest.mark.usefixtures("pair")
@pytest.mark.parametrize("obstacle", ["excluded volumes", "a reserved tag"])
def test_a_set_is_taken_although_the_joint_call_is_refused(aws: Cloud, node: Ec2Node, obstacle: str) -> None:
    iam = enforce(aws, node, "--allow-snapshot", "--allow-detach", "--allow-restore")
    if obstacle == "excluded volumes":
        iam.judges_excluded_volumes = True
        node.run("snapshot", "create", "--no-freeze", "--timeout", "2s").expect(5, "CreateSnapshots")
    else:
        selectable(aws)[0].tags["aws:cloudformation:stack-name"] = "db"
        aws.on("CreateSnapshots").error("InvalidParameterValue")
    name = back_up(node, "saved")
    assert [each.tags["volinit:set"] for each in aws.snapshots] == [name] * 2
    assert len(aws.calls("CreateSnapshot")) == 2
    write_row(node, "lost")
    node.run("down").ok()
    node.run(*RESTORE).ok()
    node.run("up").ok()
    assert rows(node) == ["saved"] * 2


@pytest.mark.usefixtures("pair")
def test_check_tries_each_call_of_the_timer_and_changes_nothing(aws: Cloud, node: Ec2Node) -> None:
    def failures() -> str:
        findings = node.run("check", "--json").json
        return " ".join(
            each["fix"] for each in findings if (each["check"], each["status"]) == ("permission", "failed")
        )

    other = aws.add_region()
    node.write("/etc/volinit.toml", CONFIG + EVERYTHING)
    iam = enforce(aws, node, "--allow-detach")
    aws.deny("CreateSnapshots")
    assert failures() == ""
    aws.deny("CreateSnapshots", "CreateSnapshot")
    assert "Allow ec2:CreateSnapshot " in failures()
    aws.deny()
    back_up(node, "monday")
    changes = aws.changes()
    assert (failures(), iam.denied) == ("", [])
    for action in ("CreateTags", "LockSnapshot", "DescribeLockedSnapshots", "DeleteSnapshot", "CopySnapshot"):
        aws.deny(action)
        assert f"ec2:{action}" in failures()
    aws.deny()
    other.on("DeleteSnapshot").error("UnauthorizedOperation")
    assert "ec2:DeleteSnapshot" in failures()
    assert aws.changes() == changes


def test_allow_restore_covers_a_lost_zone_and_no_other_service(
    aws: Cloud, node: Ec2Node, launch: Callable[..., Ec2Node], pair: list[Volume]
) -> None:
    back_up(node, "saved")
    heir = launch(zone=ZONE_B)
    heir.write("/etc/volinit.toml", CONFIG)
    iam = enforce(aws, heir, "--allow-restore", "--region", REGION)
    heir.run(*RESTORE, "--abandon", "--yes").ok("by force")
    heir.run("up").ok()
    assert (rows(heir), iam.denied) == (["saved"] * 2, [])
    assert iam.actions - iam.used <= {"ec2:DescribeAvailabilityZones", "ec2:DescribeInstances"}

    def may_tag(volume: Volume, key: str, value: str = "") -> bool:
        params = {"ResourceId.1": volume.id, "Tag.1.Key": key, "Tag.1.Value": value}
        actions = ["CreateTags"] if value else ["CreateTags", "DeleteTags"]
        return any(iam.allows("ec2", action, params) for action in actions)

    create = aws.calls("CreateVolume")[0].params
    mark, foreign_mark = next(text for text in create.values() if ":draft:" in text), "1:draft:0123:set-x"
    for tags in ({"app": "shop", "role": "data"}, {"volinit:restore": foreign_mark}):
        theirs = aws.add_volume(tags)
        assert not (may_tag(theirs, "volinit:restore", mark) or may_tag(theirs, "app"))
        assert not iam.allows("ec2", "DetachVolume", {"VolumeId": theirs.id, "InstanceId": node.instance.id})
        assert not iam.allows(
            "ec2", "CreateVolume", create | {"SnapshotId": aws.add_snapshot(theirs, tags).id}
        )
    draft = aws.add_volume({"volinit:restore": mark})
    assert (may_tag(draft, "app", "db"), may_tag(draft, "app", "shop")) == (True, False)
    assert not any(may_tag(own, "volinit:restore", foreign_mark) for own in (draft, selectable(aws)[0]))
    assert not iam.allows("ec2", "CreateVolume", with_tag(create, "app", "shop"))


def test_allow_restore_covers_one_member(aws: Cloud, launch: Callable[..., Ec2Node]) -> None:
    node, selector = launch({"member": "a"}), ("--tag", "app=db", "--node-tag", "member")
    aws.add_volume({"app": "db", "member": "a"})
    node.run("snapshot", "create", *selector).ok()
    iam = enforce(aws, node, *selector, "--tag", "member=a", "--allow-restore")
    node.run(*RESTORE, *selector).ok()
    assert iam.denied == []
    theirs = aws.add_volume({"volinit:restore": "1:draft:0123:set-x"})
    assert not iam.allows("ec2", "DetachVolume", {"VolumeId": theirs.id})


def test_allow_restore_covers_an_id(aws: Cloud, node: Ec2Node) -> None:
    volume = aws.add_volume({"team": "blue"})
    selector = ("--id", volume.id)
    node.run("snapshot", "create", *selector).ok()
    iam = enforce(aws, node, *selector, "--allow-restore")
    node.run(*RESTORE, *selector).ok()
    assert (iam.denied, aws.volumes[1].tags["team"]) == ([], "blue")


@pytest.mark.full
@pytest.mark.usefixtures("pair")
def test_allow_restore_covers_finishing_after_a_kill(aws: Cloud, node: Ec2Node) -> None:
    back_up(node, "saved")
    node.run("down").ok()
    iam = enforce(aws, node, "--allow-restore")
    for number in itertools.count():
        if not kill_at_call(aws, node, number, *RESTORE):
            break
        node.run(*RESTORE).ok()
        assert (iam.denied, len(selectable(aws))) == ([], 2), number
    assert number > 20

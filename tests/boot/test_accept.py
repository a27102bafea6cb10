"""scripts/accept, against the test clouds."""

import json
import os
import re
import signal
import time
from collections import Counter

import pytest
from moto.iam.policy_validation import IAMPolicyDocumentValidator

from support import REPO
from support.aws import ALWAYS, Cloud, Ec2Node, Volume
from support.aws.iam import Enforcer
from support.aws.wire import Call
from support.clouds import AnyCloud, LoopNode
from support.usual import CONFIG, FILES, TAGS

SCRIPT = (REPO / "scripts/accept").read_text()
STEPS = [
    "create and mount",
    "write",
    "snapshot",
    "resize",
    "detach",
    "restore",
    "mount the restore",
    "compare",
    "delete the set",
]


def passed(table: str) -> list[str]:
    return re.findall(r"^(\w[\w ]*?) +ok +\d+\.\d s$", table, re.MULTILINE)


@pytest.fixture
def own(aws: Cloud, node: Ec2Node) -> Volume:
    """The node's real volume, which is mounted and has a snapshot."""
    volume = aws.add_volume(TAGS, files=FILES)
    aws.add_snapshot(volume, TAGS)
    node.write("/etc/volinit.toml", f'metrics-file = "/run/volinit.prom"\n{CONFIG}[backup]\nlock = "7d"\n')
    node.write("/run/accept", SCRIPT, 0o755)
    node.env["TMPDIR"] = "/srv"
    node.run("up").ok()
    return volume


def assert_only_its_own_is_left(aws: Cloud, node: Ec2Node, own: Volume) -> None:
    assert [volume for volume in aws.volumes if volume.status not in ("deleting", "deleted")] == [own]
    assert [snapshot.volume_id for snapshot in aws.snapshots] == [own.id]
    assert node.has_mounted(own, "/mnt/data")
    assert "volinit-accept" not in node.sh("cat /proc/self/mountinfo")


def test_it_passes_with_just_the_permissions_that_it_names(aws: Cloud, node: Ec2Node, own: Volume) -> None:
    metrics, calls = node.read("/run/volinit.prom"), len(aws.calls())
    declined = node.spawn("sh", "-c", "echo n | /run/accept").wait().expect(1)
    assert len(aws.calls()) == calls
    aws.allow_only(
        *re.findall(r"\b(?:[A-Z][a-z]+){2,}", declined.stdout.partition("ec2:")[2].partition("On Open")[0])
    )

    result = node.spawn("/run/accept", "--yes").wait()
    assert result.code == 0, result.stdout + node.sh("cat /srv/*/log")
    table = result.stdout
    assert passed(table) == STEPS
    assert len(aws.calls("CreateSnapshots")) == 1
    assert not [secret for secret in aws.secrets if secret in table]
    assert_only_its_own_is_left(aws, node, own)
    assert (node.read("/run/volinit.prom"), node.sh("ls -A /srv")) == (metrics, "")


@pytest.mark.parametrize("judges_excluded", [False, pytest.param(True, marks=pytest.mark.full)])
def test_it_passes_under_its_printed_policy(
    aws: Cloud, node: Ec2Node, own: Volume, judges_excluded: bool
) -> None:
    accept, calls = ("/run/accept", "--name", "trial"), len(aws.calls())
    text = node.spawn(*accept, "--policy").wait().ok().stdout
    assert len(aws.calls()) == calls
    assert len("".join(text.split())) <= 10240, "a role's inline policy holds no more"
    IAMPolicyDocumentValidator(text).validate()
    iam = Enforcer(aws, json.loads(text))
    iam.judges_excluded_volumes = judges_excluded

    result = node.spawn(*accept, "--yes").wait(240)
    assert result.code == 0, result.stdout + node.sh("cat /srv/*/log")
    assert ("one call for both snapshots was refused" in result.stdout) == judges_excluded
    # A volume that is listed twice is gone the second time, and then has no tags.
    denied = {action for action, _, _ in iam.denied} - {"ec2:DeleteVolume"}
    assert denied == ({"ec2:CreateSnapshots"} if judges_excluded else set())
    assert not iam.allows("ec2", "DeleteVolume", {"VolumeId": own.id})
    assert_only_its_own_is_left(aws, node, own)
    assert node.sh("ls -A /srv") == ""


def test_a_name_that_is_in_use_or_unfit_is_refused(aws: Cloud, node: Ec2Node, own: Volume) -> None:
    earlier, changes = aws.add_volume({"volinit-accept": "trial"}), aws.changes()
    node.spawn("/run/accept", "--yes", "--name", "trial").wait().expect(1, earlier.id)
    node.spawn("/run/accept", "--yes", "--name", "*").wait().expect(2, "letters")
    node.spawn("/run/accept", "--policy").wait().expect(2, "--name")
    assert (aws.changes(), node.sh("ls -A /srv")) == (changes, "")


@pytest.mark.parametrize(
    ("call", "skip", "shell"),
    [
        ("CreateVolume", 0, "sh"),
        ("CreateSnapshots", 0, "bash"),
        ("CreateVolume", 3, "sh"),
        ("DeleteTags", 1, "bash"),
    ],
)
def test_an_interrupt_removes_all_that_was_made(
    aws: Cloud, node: Ec2Node, own: Volume, call: str, skip: int, shell: str
) -> None:
    held = aws.on(call, skip=skip).hang(applied=True)
    run = node.spawn(shell, "/run/accept", "--yes")
    aws.wait_for_calls(call, skip + 1)
    os.killpg(run.pid, signal.SIGTERM)
    assert "is removed" in run.wait().expect(130).stdout
    held.remove()
    assert_only_its_own_is_left(aws, node, own)


def test_a_failure_is_shown_and_cleaned_up(aws: Cloud, node: Ec2Node, own: Volume) -> None:
    aws.on("ModifyVolume", times=ALWAYS).error("OperationNotPermitted")
    assert re.search("resize +FAILED", node.spawn("/run/accept", "--yes").wait().expect(1).stdout)
    assert_only_its_own_is_left(aws, node, own)


def test_it_goes_to_the_cloud_as_the_node_does(aws: Cloud, node: Ec2Node, own: Volume) -> None:
    first, last = aws.add_role("first"), aws.add_role("last")
    node.write("/etc/volinit.toml", f'role-arn = "{first.arn}"\n{CONFIG}')
    node.write("/etc/volinit.d/role.toml", f'# role-arn = "no"\r\n  role-arn="{last.arn}"')
    run = node.spawn("/run/accept", "--yes")
    aws.wait_for_calls("CreateVolume")
    assert {call.params["RoleArn"] for call in aws.calls("sts:AssumeRole")} == {last.arn}
    os.killpg(run.pid, signal.SIGKILL)
    run.wait()


def launch_with_own_volume(cloud: AnyCloud) -> LoopNode:
    node = cloud.launch()
    cloud.add_volume(TAGS, files=FILES)
    node.write("/etc/volinit.toml", CONFIG)
    node.write("/run/accept", SCRIPT, 0o755)
    node.env["TMPDIR"] = "/srv"
    node.run("up").ok()
    return node


def accept_on(cloud: AnyCloud, node: LoopNode) -> str:
    """Its table, once it has passed and left only the node's own volume."""
    [own] = cloud.volumes
    result = node.spawn("/run/accept", "--yes", "--name", "trial").wait(240)
    assert result.code == 0, result.stdout + node.sh("cat /srv/*/log")
    assert not [secret for secret in cloud.secrets if secret in result.stdout + result.stderr]
    assert (cloud.volumes, node.has_mounted(own, "/mnt/data"), node.sh("ls -A /srv")) == ([own], True, "")
    return result.stdout


def test_on_hetzner_it_skips_the_snapshots(hetzner: AnyCloud) -> None:
    table = accept_on(hetzner, launch_with_own_volume(hetzner))
    assert passed(table) == ["create and mount", "write", "resize", "detach", "mount again", "compare"]
    assert re.findall(r"^(.*?) +skipped$", table, re.MULTILINE) == ["snapshot", "restore", "delete the set"]
    assert [call.body["size"] for call in hetzner.calls("resize")] == [11]


def test_on_hetzner_it_says_that_a_token_or_a_policy_is_lacking(hetzner: AnyCloud) -> None:
    node, changes = launch_with_own_volume(hetzner), hetzner.changes()
    result = node.spawn("/run/accept", "--yes", env={"HCLOUD_TOKEN": None}).wait()
    result.expect(1, "HCLOUD_TOKEN", "nothing was made")
    assert node.spawn("/run/accept", "--name", "trial", "--policy").wait().expect(2).stdout == ""
    assert (hetzner.changes(), node.sh("ls -A /srv")) == (changes, "")


def test_on_google_it_passes_with_just_its_printed_role(gce: AnyCloud) -> None:
    node = launch_with_own_volume(gce)
    role = node.spawn("/run/accept", "--name", "trial", "--policy").wait().ok().json
    gce.allow_only([*role["includedPermissions"], "iam.serviceAccounts.actAs"])
    assert passed(accept_on(gce, node)) == STEPS
    assert (gce.snapshots, gce.account.refused) == ([], set())


STRIDE = 12
PLACES = [pytest.param(place, marks=[pytest.mark.full] * (place > 1)) for place in range(1, STRIDE + 1)]


@pytest.mark.parametrize("age", ["a run", pytest.param("20 s", marks=pytest.mark.full)])
@pytest.mark.parametrize("place", PLACES)
def test_it_survives_an_old_description_in_every_step(
    aws: Cloud, node: Ec2Node, own: Volume, place: int, age: str
) -> None:
    """Every twelfth look of a run misses what the run before has changed, or all of the last 20 s."""
    old = at_start = aws.view()
    past = [(time.monotonic(), old)]
    changes = len(aws.changes())
    looks: Counter[str] = Counter()
    spoiled = []

    def start_run(_: Call) -> None:
        nonlocal old, at_start, changes
        if len(aws.changes()) > changes:
            old = at_start
        at_start, changes = aws.view(), len(aws.changes())
        looks.clear()

    def look(call: Call) -> None:
        looks[call.action] += 1
        past.append((call.time, aws.view()))
        if looks[call.action] % STRIDE == place % STRIDE:
            oldest = next(view for seen, view in past if call.time - seen < 20)
            call.view = old if age == "a run" else oldest
            spoiled.append(call)

    aws.on("imds:*/token", times=ALWAYS).before(start_run)
    aws.on("Describe[ISV]*s", times=ALWAYS).before(look)
    result = node.spawn("/run/accept", "--yes").wait(240)
    assert result.code == 0, result.stdout + node.sh("cat /srv/*/log")
    assert spoiled
    assert_only_its_own_is_left(aws, node, own)

"""What EC2 refuses or does slowly: the advice, and a unit that outlasts it."""

import json
import shlex

import pytest

from support import wait_until
from support.aws import ALWAYS, REGION, Cloud, Ec2Node
from support.process import Process
from support.proxy import Proxy
from support.usual import BRIEFLY, CONFIG, CREATE, DATA, DOWN, FILES, TAGS, UP, VOLUME


def start_unit(node: Ec2Node, more: str = "") -> Process:
    node.write("/etc/volinit.toml", CONFIG + more)
    node.run("install").ok()
    unit = node.read("/etc/systemd/system/volinit-data.service")
    return node.spawn(*shlex.split(unit.split("ExecStart=")[1].splitlines()[0]))


class TestAnInstalledUnit:
    def test_outlasts_a_denial(self, aws: Cloud, node: Ec2Node) -> None:
        aws.add_volume(TAGS)
        aws.deny("AttachVolume")
        unit = start_unit(node)
        unit.wait_for_log("waiting: .*Allow ec2:AttachVolume")
        aws.deny()
        unit.wait().ok()

    def test_outlasts_a_late_grant_for_an_attach(self, aws: Cloud, node: Ec2Node) -> None:
        aws.add_volume(TAGS)
        aws.on("AttachVolume").error("CustomerKeyHasBeenRevoked")
        start_unit(node).wait().ok("waiting", "KMS key")

    def test_outlasts_a_late_grant_for_a_create(self, aws: Cloud, node: Ec2Node) -> None:
        key = aws.add_key("alias/data", granted=False)
        unit = start_unit(node, 'create = true\nsize = 1\nkms-key = "alias/data"')
        unit.wait_for_log("waiting: .*vanished.*alias/data")
        key.granted = True
        unit.wait().ok()

    def test_does_not_wait_out_a_refusal_that_protects_data(self, aws: Cloud, node: Ec2Node) -> None:
        aws.add_volume(TAGS, snapshot_id="snap-01")
        start_unit(node).wait().expect(6)


def accept_and_drop(aws: Cloud, times: int) -> None:
    body = b"<AttachVolumeResponse><status>attaching</status></AttachVolumeResponse>"
    aws.on("AttachVolume", times=times).reply(200, body)


def test_a_dropped_attach_is_repeated_although_the_api_is_slow(aws: Cloud, node: Ec2Node) -> None:
    aws.add_volume(TAGS)
    accept_and_drop(aws, 1)
    aws.on("DescribeVolumes", times=ALWAYS).delay(2.5)
    node.run(*UP, "--timeout=70s").ok()


def test_dropped_attaches_name_the_key_and_use_up_no_names(aws: Cloud, node: Ec2Node) -> None:
    aws.add_volume(TAGS, encrypted=True, kms_key=aws.keys[0].arn)
    accept_and_drop(aws, 3)
    node.run(*UP).ok("warning", aws.keys[0].arn)
    assert len({call.params["Device"] for call in aws.calls("AttachVolume")}) <= 2


def test_a_service_control_policy(aws: Cloud, node: Ec2Node) -> None:
    reason = "Ab1-" * 400
    words = (
        "You are not authorized to perform this operation, with an explicit deny in a service control policy."
    )
    aws.on("CreateVolume", times=ALWAYS).error(
        "UnauthorizedOperation", f"{words} Encoded authorization failure message: {reason}"
    )
    log = node.run(*UP, *CREATE, *BRIEFLY).expect(5, "no Allow", "--encrypted", "--create-tag").stderr
    assert log.count(reason) == 1


def test_a_tag_that_is_no_part_of_the_selector(aws: Cloud, node: Ec2Node) -> None:
    flags = (*VOLUME, *CREATE, "--create-tag", "cost-centre=7")
    assert "cost-centre" in node.run("iam-policy", *flags).ok().stdout
    node.run("up", *flags).ok()
    assert aws.volumes[0].tags["cost-centre"] == "7"
    node.run("up", *flags, "--create-tag", "cluster=test").expect(2, "in the selector")


def test_an_initialization_rate(aws: Cloud, node: Ec2Node) -> None:
    snapshot = aws.add_snapshot(aws.add_volume(files=FILES))
    node.run(*UP, "--create", "--from-snapshot", snapshot.id, "--initialization-rate=99").expect(
        2, "100 to 300"
    )
    node.run(*UP, "--create", "--from-snapshot", snapshot.id, "--initialization-rate=300").ok()
    assert aws.calls("CreateVolume")[0].params["VolumeInitializationRate"] == "300"


def test_another_region_than_the_instances(aws: Cloud, node: Ec2Node) -> None:
    node.write("/root/.aws/config", "[default]\nregion = us-east-1\n")
    proxy = Proxy(aws.server)
    try:
        env = {"AWS_ENDPOINT_URL": None, "https_proxy": proxy.url}
        node.run(*UP, env=env).expect(2, "us-east-1", REGION, "/root/.aws/config")
        assert proxy.targets == []
    finally:
        proxy.stop()


def test_an_instance_that_ec2_does_not_know(aws: Cloud, node: Ec2Node) -> None:
    aws.on("DescribeInstances", times=ALWAYS).error("InvalidInstanceID.NotFound")
    node.run(*UP, "--node-tag=member", *BRIEFLY).expect(5, "does not know this instance")


def test_a_role_that_ec2_may_not_assume(aws: Cloud, node: Ec2Node) -> None:
    document = json.dumps({"Code": "AssumeRoleUnauthorizedAccess", "Message": "EC2 cannot assume the role."})
    aws.on("imds:*/security-credentials/node", times=ALWAYS).reply(200, document.encode())
    node.run(*UP, *BRIEFLY).expect(5, "AssumeRoleUnauthorizedAccess", "cannot assume", "trust policy")


@pytest.mark.parametrize("is_applied", [False, True])
def test_a_replayed_token_leads_to_no_delete(aws: Cloud, node: Ec2Node, is_applied: bool) -> None:
    aws.on("CreateVolume").drop(applied=is_applied)
    node.run(*UP, *CREATE).ok()
    assert len(aws.volumes) == 1 and "DeleteVolume" not in aws.actions()


def test_a_clash_of_tag_changes_is_repeated(aws: Cloud, node: Ec2Node) -> None:
    volume = aws.add_volume(TAGS)
    aws.on("CreateTags").error("ConcurrentTagAccess")
    node.run("volume", "tag", volume.id, "a=b", "--remove", "cluster").ok()
    assert volume.tags == {"a": "b"}


@pytest.mark.parametrize("setting", ["config", "proxy"])
def test_bad_settings_stop_no_reboot(aws: Cloud, node: Ec2Node, setting: str) -> None:
    volume = aws.add_volume(TAGS)
    node.run(*UP, *CREATE).ok()
    node.reboot()
    if setting == "config":
        node.write("/root/.aws/config", "[profile unused]\nnonsense\n")
    else:
        node.env["https_proxy"] = "socks5://127.0.0.1:9"
    node.run(*UP, *CREATE).ok("record", "line 2" if setting == "config" else "SOCKS")
    assert node.has_mounted(volume, DATA)
    node.run(*DOWN, "--keep-attached").ok()
    node.run("check", *VOLUME).expect(2)


def test_a_resize_is_done_only_when_it_has_taken_effect(aws: Cloud, node: Ec2Node) -> None:
    volume = aws.add_volume(TAGS)
    aws.delays.modify = 2
    aws.on("ModifyVolume").after(lambda _: setattr(volume, "size", 2))
    first = node.start("volume", "resize", volume.id, "--size=2")
    wait_until(lambda: volume.size == 2, "the new size")
    for run in (node.start("volume", "resize", volume.id, "--size=2"), first):
        run.wait().ok()
        assert volume.modifications[-1].state != "modifying"


def test_instances_come_in_pages_that_fit(aws: Cloud, node: Ec2Node) -> None:
    node.run("volume", "create", "--tag=a=b", "--size=1", "--zone=auto").ok()
    assert {call.params["MaxResults"] for call in aws.calls("DescribeInstances")} == {"100"}


def test_a_get_has_no_body(aws: Cloud, node: Ec2Node) -> None:
    node.run("volume", "list").ok()
    gets = [call.request for call in aws.calls("imds:*") if call.request.method == "GET"]
    assert gets and not any("Content-Length" in request.headers for request in gets)

"""The OpenTofu module of examples/etcd, applied to moto."""

import base64
import json
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from support import etcd_module, tools
from support.aws import REGION
from support.etcd_module import LAUNCH_HOOK, MEMBERS, NAMES, TERMINATE_HOOK
from support.moto_server import Moto
from support.node import BASE_ENV

pytestmark = [pytest.mark.full, pytest.mark.tools, pytest.mark.timeout(1800)]
URL, SHA256, FETCH = "https://releases.test/volinit", "0" * 64, "cp /srv/*.pem .\n"


class Tofu:
    def __init__(self, directory: Path, moto: Moto) -> None:
        self.moto, self._directory = moto, directory
        self._env = BASE_ENV | moto.env | {"AWS_REGION": REGION, "HOME": str(directory)}

    def attempt(self, *words: str) -> subprocess.CompletedProcess[str]:
        command = [tools.directory() / "bin/tofu", words[0], "-no-color", *words[1:]]
        return subprocess.run(
            command, cwd=self._directory, env=self._env, capture_output=True, text=True, check=False
        )

    def run(self, *words: str) -> str:
        done = self.attempt(*words)
        assert done.returncode == 0, done.stdout[-3000:] + done.stderr
        return done.stdout

    def plan(self, *flags: str) -> dict[str, Any]:
        self.run("plan", "-out=plan", *flags)
        changes = json.loads(self.run("show", "-json", "plan"))["resource_changes"]
        return {each["address"]: each["change"] for each in changes}


@pytest.fixture(scope="module")
def tofu(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Tofu]:
    directory, moto = tmp_path_factory.mktemp("module"), Moto()
    shutil.copytree(etcd_module.DIRECTORY, directory, dirs_exist_ok=True)
    try:
        with moto.unchecked():
            ec2 = moto.client("ec2")
            subnets = {
                each["AvailabilityZone"][-1]: each["SubnetId"] for each in ec2.describe_subnets()["Subnets"]
            }
            variables = {
                "subnets": {member: subnets[member] for member in MEMBERS},
                "fetch_certificates": FETCH,
            }
            variables |= {
                "volinit_url": URL,
                "volinit_sha256": SHA256,
                "ami": ec2.describe_images()["Images"][0]["ImageId"],
            }
            (directory / "terraform.tfvars.json").write_text(json.dumps(variables))
            tofu = Tofu(directory, moto)
            tofu.run("init", f"-plugin-dir={tools.directory()}/plugins")
            tofu.run("fmt", "-check", "-diff")
            tofu.run("validate")
            tofu.run("apply", "-auto-approve")
            yield tofu
    finally:
        moto.stop()


def test_it_makes_what_the_guests_are_tested_with(tofu: Tofu) -> None:
    client = tofu.moto.client
    [zone] = client("route53").list_hosted_zones()["HostedZones"]
    zone_id = zone["Id"].removeprefix("/hostedzone/")
    records = client("route53").list_resource_record_sets(HostedZoneId=zone_id)["ResourceRecordSets"]
    assert [(each["Name"], each["TTL"]) for each in records if each["Type"] == "A"] == [
        (f"{name}.", 10) for name in NAMES
    ]

    policy = client("iam").get_role_policy(RoleName="etcd-prod", PolicyName="volinit")["PolicyDocument"]
    assert policy == etcd_module.policy(zone_id)
    [template] = client("ec2").describe_launch_template_versions(LaunchTemplateName="etcd-prod")[
        "LaunchTemplateVersions"
    ]
    user_data = base64.b64decode(template["LaunchTemplateData"]["UserData"]).decode()
    assert user_data == etcd_module.user_data(zone_id, URL, SHA256, FETCH)
    for member in MEMBERS:
        hooks = client("autoscaling").describe_lifecycle_hooks(AutoScalingGroupName=f"etcd-prod-{member}")[
            "LifecycleHooks"
        ]
        assert {each["LifecycleHookName"]: each["DefaultResult"] for each in hooks} == {
            LAUNCH_HOOK: "CONTINUE",
            TERMINATE_HOOK: "CONTINUE",
        }


def test_it_undoes_nothing_that_volinit_did(tofu: Tofu) -> None:
    ec2, names = tofu.moto.client("ec2"), tofu.moto.client("route53")
    volume = json.loads(tofu.run("output", "-json", "volume_ids"))["a"]
    ec2.modify_volume(VolumeId=volume, Size=40)
    ec2.delete_tags(Resources=[volume], Tags=[{"Key": "member"}])
    ec2.create_tags(Resources=[volume], Tags=[{"Key": "volinit:aside:member", "Value": "a"}])
    record = {"Name": NAMES[0], "Type": "A", "TTL": 10, "ResourceRecords": [{"Value": "10.0.0.7"}]}
    zone = names.list_hosted_zones()["HostedZones"][0]["Id"]
    names.change_resource_record_sets(
        HostedZoneId=zone, ChangeBatch={"Changes": [{"Action": "UPSERT", "ResourceRecordSet": record}]}
    )

    plan = tofu.plan("-var=architecture=arm64")
    assert [plan[f'{kind}.member["a"]']["actions"] for kind in ("aws_ebs_volume", "aws_route53_record")] == [
        ["no-op"]
    ] * 2
    assert plan["aws_launch_template.member"]["after"]["instance_type"] == "m7g.large"


def test_it_cannot_destroy_a_volume(tofu: Tofu) -> None:
    refusal = tofu.attempt("plan", "-destroy")
    assert refusal.returncode != 0
    assert "prevent_destroy" in refusal.stderr

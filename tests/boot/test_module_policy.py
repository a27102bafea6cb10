"""The etcd module's policy lets its nodes do their job, and reaches nothing else."""

import pytest
import yaml

from support import etcd_module
from support.aws import Cloud, Ec2Node
from support.aws.iam import Enforcer
from support.etcd_module import DOMAIN, LAUNCH_HOOK, TERMINATE_HOOK


@pytest.fixture
def member(aws: Cloud, node: Ec2Node) -> Ec2Node:
    node.instance.tags |= etcd_module.tags("a")
    aws.add_group("etcd-prod-a", [node.instance], hooks=[LAUNCH_HOOK, TERMINATE_HOOK])
    return node


def test_a_node_comes_and_goes_under_a_default_key_of_ones_own(aws: Cloud, member: Ec2Node) -> None:
    key, zone = aws.add_key("alias/company-default"), aws.add_zone(DOMAIN)
    volume = aws.add_volume(etcd_module.tags("a"), encrypted=True, kms_key=key.arn)
    aws.add_volume({"cluster": "prod", "member": "a", "app": "postgres"})
    aws.add_volume(etcd_module.tags("a") | {"volinit-etcd": "etcd-dev-a"})
    policy = Enforcer(aws, etcd_module.policy(zone.id, key=key.arn))
    user_data = yaml.safe_load(etcd_module.user_data(zone_id=zone.id, bucket_url="", founders=""))
    member.write("/etc/volinit.toml", user_data["write_files"][0]["content"])
    member.sh("echo etcd:x:4242:4242::/:/bin/false >>/etc/passwd; echo etcd:x:4242: >>/etc/group")
    member.sh("mkdir -p /var/lib/prometheus/node-exporter")

    aws.hold_in(member.instance, "Pending:Wait", LAUNCH_HOOK, "InService")
    member.run("up").ok(volume.id)
    member.run("group", "ready").ok()
    assert "volinit_volume_mounted" in member.read("/var/lib/prometheus/node-exporter/volinit.prom")
    aws.hold_in(member.instance, "Terminating:Wait", TERMINATE_HOOK, "Terminated")
    member.run("group", "leave").ok()

    assert not volume.holders and not member.instance.pending_hook
    assert policy.denied == []
    # volinit prints no policy for node tags alone. The module narrows its own by listing their values.
    member.write("/etc/volinit.toml", member.read("/etc/volinit.toml") + 'tag = ["cluster=prod"]\n')
    printed = member.run("iam-policy").ok().json["Statement"]
    assert {action for statement in printed for action in statement["Action"]} <= policy.actions


def test_it_reaches_no_other_service_or_cluster(aws: Cloud, member: Ec2Node) -> None:
    policy = Enforcer(aws, etcd_module.policy("Z1"))
    member.run("volume", "list").ok()
    own = aws.add_volume(etcd_module.tags("a"))
    database = aws.add_instance({"cluster": "prod", "member": "a"})
    neighbour = aws.add_instance({"cluster": "prod-eu", "member": "a"})
    aws.add_group("etcd-prod-eu-a", [neighbour])
    foreign = [
        aws.add_volume(database.tags),
        aws.add_volume(etcd_module.tags("a") | {"volinit-etcd": "etcd-prod-eu-a"}),
    ]

    for action in ("AttachVolume", "DetachVolume"):
        allowed = [
            (volume, instance)
            for volume in (own, *foreign)
            for instance in (member.instance, database, neighbour)
            if policy.allows("ec2", action, {"VolumeId": volume.id, "InstanceId": instance.id})
        ]
        assert allowed == [(own, member.instance)]
    for group, expected in {"etcd-prod-a": True, "etcd-prod-eu-a": False}.items():
        assert (
            policy.allows("autoscaling", "CompleteLifecycleAction", {"AutoScalingGroupName": group})
            == expected
        )

"""The new calls, as botocore's models describe them."""

import re
from collections.abc import Iterator
from typing import Any
from xml.etree.ElementTree import canonicalize

import boto3
import botocore.serialize
import botocore.session

from support.aws import REGION, Cloud, Ec2Node
from support.member import BY_ALL, NAME, VOLUME, ZONE, Member

MODELS = {"ec2": "ec2", "elasticloadbalancing": "elbv2", "autoscaling": "autoscaling", "route53": "route53"}


def operation(service: str, action: str) -> Any:
    return botocore.session.get_session().get_service_model(MODELS[service]).operation_model(action)


def sample(shape: Any) -> Any:
    """A value that has every member of the shape."""
    if shape.type_name == "structure":
        return {name: sample(member) for name, member in shape.members.items()}
    return [sample(shape.member)] if shape.type_name == "list" else 1


def serialised(model: Any, parameters: dict[str, Any]) -> Any:
    serialiser = botocore.serialize.create_serializer(model.service_model.protocol, include_validation=False)
    return serialiser.serialize_to_request(parameters, model)


def without_numbers(names: Any) -> Iterator[str]:
    return (re.sub(r"\.\d+", ".N", name) for name in names)


def test_every_request_and_reply_fits_botocores_model(aws: Cloud, member: Member, node: Ec2Node) -> None:
    aws.add_group("etcd", [node.instance], hooks=["leave"])
    aws.add_volume({"cluster": "other"}, attached_to=node.instance)
    aws.add_volume({"role": "wal"}, attached_to=node.instance)
    node.run("up", *VOLUME, *BY_ALL).ok()
    node.write(
        "/etc/volinit.toml",
        "".join(
            f'[volume.{k}]\ntag = "{k}={v}"\nmount = "/srv/{k}"\n'
            for k, v in (("cluster", "prod"), ("role", "wal"))
        ),
    )
    node.run("snapshot", "create").ok()

    def client(service: str) -> Any:
        keys = aws.add_user()
        return boto3.client(
            service,
            "us-east-1" if service == "route53" else REGION,
            endpoint_url=aws.server.url,
            aws_access_key_id=keys.key_id,
            aws_secret_access_key=keys.secret,
        )

    own = aws.calls()
    [record] = client("route53").list_resource_record_sets(HostedZoneId=ZONE)["ResourceRecordSets"]
    assert record == {
        "Name": f"{NAME}.",
        "Type": "A",
        "TTL": 10,
        "ResourceRecords": [{"Value": member.interface.ip}],
    }
    interfaces = client("ec2").describe_network_interfaces(
        Filters=[{"Name": "tag:member", "Values": ["A"]}], MaxResults=5
    )
    assert interfaces["NetworkInterfaces"][0]["Attachment"]["DeviceIndex"] == 1
    assert client("ec2").describe_addresses()["Addresses"][0]["InstanceId"] == node.instance.id
    health = client("elbv2").describe_target_health(TargetGroupArn=member.group.arn)
    assert health["TargetHealthDescriptions"][0]["Target"]["Id"] == node.instance.id
    assert client("autoscaling").describe_lifecycle_hooks(AutoScalingGroupName="etcd")["LifecycleHooks"]

    aws.hold_in(node.instance, "Terminating:Wait", "leave", "Terminated")
    member.drain_at_once(aws)
    earlier = len(aws.calls())
    node.run("group", "leave", *VOLUME, *BY_ALL, "--terminate-hook", "leave").ok()
    own += aws.calls()[earlier:]
    assert {"CreateSnapshots", "DetachNetworkInterface", "CompleteLifecycleAction"} <= {
        call.action for call in own
    }
    for call in own:
        model = operation(call.service, call.action)
        if call.service != "route53":
            known = serialised(model, sample(model.input_shape))["body"]
            assert set(without_numbers(call.params)) <= set(without_numbers(known)), call
        elif call.request.body:
            batch = {"Changes": [{"Action": "UPSERT", "ResourceRecordSet": record}]}
            theirs = serialised(model, {"HostedZoneId": ZONE, "ChangeBatch": batch})
            assert call.request.target.rstrip("/") == theirs["url_path"].rstrip("/")
            assert canonicalize(call.request.body.decode()) == canonicalize(theirs["body"].decode())

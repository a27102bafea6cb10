"""Elastic Load Balancing: target groups."""

from __future__ import annotations

from typing import TYPE_CHECKING

from support.aws.model import TargetGroup
from support.aws.wire import ApiError, Call, Document, action

if TYPE_CHECKING:
    from support.aws.cloud import Cloud


def _group(cloud: Cloud, field: str, value: str) -> TargetGroup:
    if found := next((each for each in cloud.target_groups if getattr(each, field) == value), None):
        return found
    raise ApiError("TargetGroupNotFound", "One or more target groups not found")


def _ids(call: Call) -> list[str]:
    call.params.required("Targets.member.1.Id")
    return [target.required("Id") for target in call.params.structures("Targets.member")]


def _show(group: TargetGroup) -> Document:
    return {
        "TargetGroupArn": group.arn,
        "TargetGroupName": group.name,
        "TargetType": group.type,
        "IpAddressType": group.family,
    }


@action("elasticloadbalancing:DescribeTargetGroups", "Names TargetGroupArns")
def describe_target_groups(cloud: Cloud, call: Call) -> Document:
    groups = [_group(cloud, "name", name) for name in call.params.strings("Names.member")]
    groups += [_group(cloud, "arn", arn) for arn in call.params.strings("TargetGroupArns.member")]
    return {"TargetGroups": [_show(each) for each in groups]}


@action("elasticloadbalancing:DescribeTargetHealth", "TargetGroupArn")
def describe_target_health(cloud: Cloud, call: Call) -> Document:
    targets = _group(cloud, "arn", call.params.required("TargetGroupArn")).targets
    rows = [{"Target": {"Id": id}, "TargetHealth": {"State": state}} for id, state in targets.items()]
    return {"TargetHealthDescriptions": rows}


@action("elasticloadbalancing:RegisterTargets", "TargetGroupArn Targets")
def register_targets(cloud: Cloud, call: Call) -> Document:
    group = _group(cloud, "arn", call.params.required("TargetGroupArn"))
    for id in _ids(call):
        if group.type != "instance":
            if (group.type, group.family) != ("ip", "ipv6" if ":" in id else "ipv4") or id.startswith("i-"):
                raise ApiError("ValidationError", f"'{id}' is no target for this group")
        elif id not in cloud.resources.instances or cloud.resources.instances[id].state != "running":
            raise ApiError("InvalidTarget", f"The following targets are not in a running state: '{id}'")
        group.targets[id] = "initial"
    return {}


@action("elasticloadbalancing:DeregisterTargets", "TargetGroupArn Targets")
def deregister_targets(cloud: Cloud, call: Call) -> Document:
    group = _group(cloud, "arn", call.params.required("TargetGroupArn"))
    group.targets |= {id: "draining" for id in _ids(call) if id in group.targets}
    return {}

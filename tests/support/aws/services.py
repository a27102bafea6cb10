"""STS, KMS and Auto Scaling."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from support.aws.model import ACCOUNT, Group, Instance, Role
from support.aws.wire import ApiError, Call, Document, action, timestamp

if TYPE_CHECKING:
    from support.aws.cloud import Cloud


@action("sts:GetCallerIdentity")
def get_caller_identity(cloud: Cloud, call: Call) -> Document:
    assert call.credentials
    return {"Account": ACCOUNT, "Arn": call.credentials.role.arn, "UserId": call.credentials.key_id}


def _role(cloud: Cloud, call: Call) -> Role:
    if role := cloud.roles.get(call.params.required("RoleArn")):
        return role
    raise ApiError("AccessDenied", f"Not authorized to perform this on resource: {call.params['RoleArn']}")


def _session(cloud: Cloud, call: Call, role: Role, longest: int) -> Document:
    name, seconds = call.params.get("RoleSessionName", ""), call.params.number("DurationSeconds") or 3600
    if not re.fullmatch(r"[\w+=,.@-]{2,64}", name, re.ASCII) or not 900 <= seconds <= longest:
        raise ApiError("ValidationError", "The session's name or duration fails to satisfy its constraint")
    issued = cloud.issue_credentials(role, min(seconds, cloud.credential_lifetime), call.instance)
    assert issued.expires
    return {
        "AssumedRoleUser": {"Arn": f"arn:aws:sts::{ACCOUNT}:assumed-role/{role.name}/{name}"},
        "Credentials": {
            "AccessKeyId": issued.key_id,
            "SecretAccessKey": issued.secret,
            "SessionToken": issued.token,
            "Expiration": timestamp(issued.expires, millis=False),
        },
    }


@action("sts:AssumeRole", "RoleArn RoleSessionName DurationSeconds ExternalId")
def assume_role(cloud: Cloud, call: Call) -> Document:
    role = _role(cloud, call)
    if role.external_id not in (None, call.params.get("ExternalId")):
        raise ApiError("AccessDenied", f"Not authorized to perform sts:AssumeRole on resource: {role.arn}")
    is_chained = call.credentials is not None and call.credentials.token is not None
    return _session(cloud, call, role, 3600 if is_chained else 43200)


@action("sts:AssumeRoleWithWebIdentity", "RoleArn RoleSessionName DurationSeconds WebIdentityToken")
def assume_role_with_web_identity(cloud: Cloud, call: Call) -> Document:
    role = _role(cloud, call)
    if call.params.required("WebIdentityToken") != role.web_identity_token:
        raise ApiError("InvalidIdentityToken", "The web identity token could not be validated.")
    return _session(cloud, call, role, 43200)


@action("kms:DescribeKey", "KeyId")
def describe_key(cloud: Cloud, call: Call) -> Document:
    if not (key := cloud.find_key(call.params.required("KeyId"))):
        raise ApiError("NotFoundException", f"Key '{call.params['KeyId']}' does not exist")
    facts = {"KeyId": key.id, "Arn": key.arn, "KeyState": key.state, "Enabled": key.state == "Enabled"}
    return {"KeyMetadata": facts | {"KeyUsage": "ENCRYPT_DECRYPT", "KeySpec": "SYMMETRIC_DEFAULT"}}


def _show_member(instance: Instance) -> Document:
    return {
        "InstanceId": instance.id,
        "InstanceType": instance.type,
        "AvailabilityZone": instance.zone,
        "LifecycleState": instance.group_state or instance.lifecycle,
        "HealthStatus": "Healthy",
        "ProtectedFromScaleIn": False,
    }


def _show_group(group: Group) -> Document:
    return {
        "AutoScalingGroupName": group.name,
        "MinSize": group.min,
        "MaxSize": group.max,
        "DesiredCapacity": group.desired,
        "AvailabilityZones": group.zones,
        "LoadBalancerNames": [],
        "TargetGroupARNs": group.target_groups,
        "Instances": [_show_member(instance) for instance in group.instances],
    }


def _page(cloud: Cloud, call: Call, key: str, rows: list[Document], most: int) -> Document:
    size, start = call.params.number("MaxRecords") or 50, call.params.number("NextToken") or 0
    if size > most:
        raise ApiError("ValidationError", f"MaxRecords must be at most {most}")
    end = start + min(size, cloud.page_size or size)
    return {key: rows[start:end], "NextToken": end if rows[end:] else None}


@action("autoscaling:DescribeAutoScalingGroups", "AutoScalingGroupNames MaxRecords NextToken")
def describe_groups(cloud: Cloud, call: Call) -> Document:
    names = call.params.strings("AutoScalingGroupNames.member") or list(cloud.groups)
    rows = [_show_group(cloud.groups[name]) for name in names if name in cloud.groups]
    return _page(cloud, call, "AutoScalingGroups", rows, 100)


@action("autoscaling:DescribeAutoScalingInstances", "InstanceIds MaxRecords NextToken")
def describe_members(cloud: Cloud, call: Call) -> Document:
    ids = call.params.strings("InstanceIds.member")
    rows = [
        _show_member(instance) | {"AutoScalingGroupName": group.name}
        for group in cloud.groups.values()
        for instance in group.instances
        if not ids or instance.id in ids
    ]
    return _page(cloud, call, "AutoScalingInstances", rows, 50)


@action("autoscaling:SetDesiredCapacity", "AutoScalingGroupName DesiredCapacity HonorCooldown")
def set_desired_capacity(cloud: Cloud, call: Call) -> Document:
    group = _group(cloud, call)
    desired = call.params.number("DesiredCapacity")
    if desired is None or not group.min <= desired <= group.max:
        raise ApiError(
            "ValidationError", f"New SetDesiredCapacity value {desired} is outside the group's limits."
        )
    group.desired = desired
    return {}


def _group(cloud: Cloud, call: Call) -> Group:
    if group := cloud.groups.get(call.params.required("AutoScalingGroupName")):
        return group
    raise ApiError("ValidationError", "AutoScalingGroup name not found - null")


@action("autoscaling:DescribeLifecycleHooks", "AutoScalingGroupName")
def describe_hooks(cloud: Cloud, call: Call) -> Document:
    group = _group(cloud, call)
    rows = [{"LifecycleHookName": name, "HeartbeatTimeout": group.heartbeat} for name in group.hooks]
    return {"LifecycleHooks": rows}


@action(
    "autoscaling:CompleteLifecycleAction",
    "AutoScalingGroupName LifecycleHookName InstanceId LifecycleActionResult",
)
def complete_hook(cloud: Cloud, call: Call) -> Document:
    """A wrong name, a hook that is done and one that is still to come all get the same error."""
    assert call.params["LifecycleActionResult"] == "CONTINUE", "volinit must never abandon an instance"
    id, hook = call.params.required("InstanceId"), call.params.required("LifecycleHookName")
    for instance in _group(cloud, call).instances:
        if (instance.id, instance.pending_hook) == (id, hook) and instance.group_state:
            instance.pending_hook = None
            instance.group_state = instance.group_state.replace(":Wait", ":Proceed")
            return {}
    raise ApiError("ValidationError", f"No active Lifecycle Action found with instance ID {id}")

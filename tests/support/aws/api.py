"""The way of a call through the API: signature, throttling, permission, then the action."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from support.aws import auth
from support.aws.wire import ACTIONS, ApiError, Call, parse, success
from support.server import Reply, Request

if TYPE_CHECKING:
    from support.aws.cloud import Cloud

# Importing these registers their actions.
for module in (
    "attachments",
    "balancers",
    "copies",
    "describe",
    "locks",
    "network",
    "route53",
    "services",
    "snapshots",
    "tags",
    "volumes",
):
    importlib.import_module(f"support.aws.{module}")

UNSIGNED = "sts:AssumeRoleWithWebIdentity"


def handle(cloud: Cloud, request: Request) -> Reply:
    call = parse(request)
    auth.identify(cloud, call)
    region = cloud.regions.get(call.region, cloud)
    return cloud.serve(call, lambda: _answer(region, call))


def _answer(cloud: Cloud, call: Call) -> Reply:
    if cloud.is_down:
        call.error = "down"
        return Reply(raw=[])
    if call.name not in ACTIONS:
        raise ApiError("InvalidAction", f"The action {call.action} is not valid for this web service.")
    if call.name != UNSIGNED:
        auth.authenticate(cloud, call)
    if (bucket := cloud.buckets.get(call.action)) and not bucket.take():
        raise auth.refusal(call, "throttled", "Request limit exceeded.")
    handler, takes = ACTIONS[call.name]
    for name in call.params:
        if name.partition(".")[0] not in takes and (call.service, name) != ("ec2", "DryRun"):
            raise ApiError("UnknownParameter", f"The parameter {name} is not recognized")
    if call.name not in (UNSIGNED, "sts:GetCallerIdentity"):
        auth.authorize(call, call.name)
    if call.params.flag("DryRun"):
        if call.params.structures("TagSpecification"):
            auth.authorize(call, "ec2:CreateTags")
        raise ApiError("DryRunOperation", "Request would have succeeded, but DryRun flag is set.")
    return success(call, handler(cloud, call))

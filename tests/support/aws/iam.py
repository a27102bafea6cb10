"""Judges calls by an IAM policy, with its resources and conditions, as AWS's documentation describes it."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from support.aws import auth
from support.aws.cloud import Cloud
from support.aws.copies import source_of
from support.aws.model import ACCOUNT, Key, Snapshot
from support.aws.route53 import changes_in
from support.aws.snapshots import volumes_taken_together
from support.aws.wire import Call, Params, failure
from support.clouds import ALWAYS, Proceed
from support.server import Reply

# Condition keys, in lower case, and their values.
Context = dict[str, list[str]]
# An action, the ARN of one of its resources, and the context.
Question = tuple[str, str, Context]
HAS_WILDCARDS = {
    "StringEquals": False,
    "NumericEquals": False,
    "Bool": False,
    "StringLike": True,
    "ArnLike": True,
}
CREATING = ("CreateVolume", "CopyVolumes", "CreateSnapshot", "CreateSnapshots", "CopySnapshot")
TOKEN = re.compile(r"\$\{([*?$])\}|(\$\{[^}]*\})|(.)", re.DOTALL)


def _matches(pattern: str, text: str, *, wildcards: bool) -> bool:
    regex = ""
    for escaped, variable, plain in TOKEN.findall(pattern):
        assert not variable, f"{pattern} holds a policy variable"
        regex += (wildcards and {"*": ".*", "?": "."}.get(plain)) or re.escape(escaped or plain)
    return re.fullmatch(regex, text, re.DOTALL) is not None


def _listed(value: str | list[str]) -> list[str]:
    return value if isinstance(value, list) else [value]


def _holds(operator: str, wanted: list[str], actual: list[str] | None) -> bool:
    if operator == "Null":
        return wanted == ["true" if actual is None else "false"]
    if operator.endswith("IfExists"):
        return actual is None or _holds(operator.removesuffix("IfExists"), wanted, actual)
    quantifier, _, comparison = operator.rpartition(":")
    wildcards = HAS_WILDCARDS[comparison.replace("Not", "")]
    hits = [any(_matches(one, value, wildcards=wildcards) for one in wanted) for value in actual or []]
    hits = [hit != ("Not" in comparison) for hit in hits]
    return {"ForAllValues": all, "ForAnyValue": any, "": any}[quantifier](hits)


def _tags(prefix: str, tags: Mapping[str, str]) -> Context:
    return {f"{prefix}/{key}".lower(): [value] for key, value in tags.items()}


def _requested(params: Params) -> Context:
    tags = {tag["Key"]: tag.get("Value", "") for tag in params.structures("Tag")}
    return _tags("aws:RequestTag", tags) | ({"aws:tagkeys": list(tags)} if tags else {})


def allows(statements: list[dict[str, Any]], question: Question) -> bool:
    action, arn, context = question
    return any(
        statement["Effect"] == "Allow"
        and action in _listed(statement["Action"])
        and any(_matches(pattern, arn, wildcards=True) for pattern in _listed(statement["Resource"]))
        and all(
            _holds(operator, _listed(wanted), context.get(key.lower()))
            for operator, keys in statement.get("Condition", {}).items()
            for key, wanted in keys.items()
        )
        for statement in statements
    )


class Enforcer:
    """Refuses, from now on, every call that `policy` does not allow."""

    # AWS does not say whether it judges the volumes that CreateSnapshots leaves out.
    judges_excluded_volumes = False

    def __init__(self, cloud: Cloud, policy: dict[str, Any]) -> None:
        assert policy["Version"] == "2012-10-17"
        self._cloud, self._statements = cloud, policy["Statement"]
        self.actions = {action for each in self._statements for action in _listed(each["Action"])}
        self.used: set[str] = set()
        self.denied: list[Question] = []
        self.rule = cloud.on("*", times=ALWAYS).do(self._judge)

    def allows(
        self, service: str, action: str, params: Mapping[str, str], region: Cloud | None = None
    ) -> bool:
        return all(
            map(self._answer, self._questions(region or self._cloud, f"{service}:{action}", Params(params)))
        )

    def _judge(self, call: Call, proceed: Proceed) -> Reply:
        region = self._cloud.regions.get(call.region, self._cloud)
        questions = list(
            self._on_names(call)
            if call.service == "route53"
            else self._questions(region, call.name, call.params)
        )
        if refused := [question for question in questions if not self._answer(question)]:
            self.denied += refused
            return failure(call, auth.refusal(call, "denied", "You are not authorized."))
        self.used |= {action for action, _, _ in questions}
        return proceed()

    def _answer(self, question: Question) -> bool:
        return allows(self._statements, question)

    def _questions(self, cloud: Cloud, action: str, params: Params) -> Iterator[Question]:
        if ":Describe" in action and action != "kms:DescribeKey":
            yield action, "*", {}
            return
        if action == "sts:AssumeRole":
            yield action, params["RoleArn"], {}
            return
        if action == "kms:DescribeKey":
            yield from self._on_key(cloud, params["KeyId"], {}, "DescribeKey")
            return
        if action.startswith("elasticloadbalancing:"):
            yield action, params["TargetGroupArn"], {}
            return
        if action.startswith("autoscaling:"):
            group = f"autoScalingGroup:0123:autoScalingGroupName/{params['AutoScalingGroupName']}"
            yield action, f"arn:aws:autoscaling:{cloud.region}:{ACCOUNT}:{group}", {}
            return
        yield from self._on_ec2(cloud, action, params)

    def _on_ec2(self, cloud: Cloud, action: str, params: Params) -> Iterator[Question]:
        ec2, resources = f"arn:aws:ec2:{cloud.region}", cloud.resources
        for kind, resource in self._implied(cloud, action, params):
            yield action, f"{ec2}:{ACCOUNT}:{kind}/{resource.id}", _tags("aws:ResourceTag", resource.tags)
        tables: dict[str, tuple[str, Mapping[str, Any]]] = {
            "vol": (f"{ACCOUNT}:volume", resources.volumes),
            "i": (f"{ACCOUNT}:instance", resources.instances),
            "snap": (":snapshot", resources.snapshots),
        }
        key_name = params.get("KmsKeyId")
        at_creation = _requested(next(iter(params.structures("TagSpecification")), Params()))
        for name in ("VolumeId", "InstanceId", "SnapshotId", "SourceVolumeId", "ResourceId.1"):
            if id := params.get(name):
                kind, table = tables[id.split("-")[0]]
                own = _tags("aws:ResourceTag", table[id].tags if id in table else {})
                if isinstance(snapshot := table.get(id), Snapshot):
                    own["ec2:parentvolume"] = [f"{ec2}:{ACCOUNT}:volume/{snapshot.volume_id}"]
                if "LockDuration" in params:
                    own["ec2:snapshotlockduration"] = [params["LockDuration"]]
                # A request's tags may show for each of its resources.
                yield action, f"{ec2}:{kind}/{id}", own | _requested(params) | at_creation
                if action == "ec2:AttachVolume":
                    key_name = key_name or getattr(table.get(id), "kms_key", None)
        if action == "ec2:CopySnapshot":
            # The service authorization reference lists no resource tags for the source.
            origin, source = source_of(cloud, params)
            parent = f"arn:aws:ec2:{origin.region}:{ACCOUNT}:volume/{source.volume_id}"
            yield action, f"arn:aws:ec2:{origin.region}::snapshot/{source.id}", {"ec2:parentvolume": [parent]}
            yield from self._on_use(origin, source.kms_key)
        if action.removeprefix("ec2:") in CREATING:
            new = f"{ec2}::snapshot/*" if "Snapshot" in action else f"{ec2}:{ACCOUNT}:volume/*"
            yield action, new, at_creation
            yield "ec2:CreateTags", new, at_creation | {"ec2:createaction": [action.removeprefix("ec2:")]}
        yield from self._on_use(
            cloud, key_name, *(["GenerateDataKey"] if action == "ec2:CopySnapshot" else [])
        )

    def _on_use(self, cloud: Cloud, key_name: str | None, *more: str) -> Iterator[Question]:
        # The policy of AWS's own key lets the whole account use it through EBS.
        if key_name and cloud.find_key(key_name) is not cloud.find_key("alias/aws/ebs"):
            by_ebs = {
                "kms:viaservice": [f"ec2.{cloud.region}.amazonaws.com"],
                "kms:grantisforawsresource": ["true"],
            }
            uses = "CreateGrant Decrypt DescribeKey GenerateDataKeyWithoutPlaintext ReEncryptFrom ReEncryptTo"
            yield from self._on_key(cloud, key_name, by_ebs, *uses.split(), *more)

    def _implied(self, cloud: Cloud, action: str, params: Params) -> Iterator[tuple[str, Any]]:
        """The resources that a call names by another kind of ID, or not at all."""
        named = set(params.values())
        if action == "ec2:CreateSnapshots":
            instance = cloud.resources.instances[params["InstanceSpecification.InstanceId"]]
            yield "instance", instance
            volumes = volumes_taken_together(cloud, params)
            if self.judges_excluded_volumes:
                volumes = [instance.root, *cloud.attached_to(instance)]
            yield from (("volume", volume) for volume in volumes)
        for interface in cloud.interfaces:
            if named & {interface.id, interface.attachment_id}:
                yield "network-interface", interface
            if interface.attachment_id in named:
                yield "instance", interface.holder
        for elastic in cloud.elastic_ips:
            if named & {elastic.id, elastic.association_id}:
                yield "elastic-ip", elastic
            if elastic.association_id in named:
                yield "network-interface", elastic.interface

    def _on_names(self, call: Call) -> Iterator[Question]:
        changes = changes_in(call) if call.request.body else []
        facts = {
            "normalizedrecordnames": [record.name.rstrip(".") for _, record in changes],
            "recordtypes": [record.type for _, record in changes],
            "actions": [verb for verb, _ in changes],
        }
        context = {f"route53:changeresourcerecordsets{key}": values for key, values in facts.items()}
        yield call.name, f"arn:aws:route53:::hostedzone/{call.params['Zone']}", context

    def _on_key(self, cloud: Cloud, name: str, context: Context, *actions: str) -> Iterator[Question]:
        key = cloud.find_key(name) or Key(name, name)
        for action in actions:
            yield f"kms:{action}", key.arn, context | {"kms:resourcealiases": [key.alias or ""]}

"""Every statement that `iam-policy` can print, held against what other services own."""

import json
from collections.abc import Iterator

import pytest
from moto.iam.policy_validation import IAMPolicyDocumentValidator

from support.aws import OTHER_REGION, REGION
from support.aws.iam import Context, allows
from support.aws.model import ACCOUNT
from support.member import BY_ELASTIC_IP, BY_INTERFACE, BY_NAME, VOLUME, ZONE
from support.node import Node

OWN, OTHER = "vol-0123456789abcdef0", "vol-0fedcba9876543210"
MEMBER = "--tag cluster=dev --node-tag member"
SELECTORS = [
    "--tag cluster=dev",
    "--tag cluster=dev --tag Cluster=test",
    "--tag ours",
    MEMBER,
    f"{MEMBER} --pool",
    f"--id {OWN}",
    f"--id {OWN} --no-attach",
    f"--id {OWN} --tag cluster=dev",
    "--kops --tag KubernetesCluster=dev",
]
BACKUP = f'[backup]\nschedule = "daily"\nkeep = 1\nlock = "7d"\ncopy-to = "{OTHER_REGION}"\n'
OPTIONS = [
    "--allow-detach --allow-snapshot --format tagged --terminate-hook leave --allow-key alias/ours",
    f"--allow-restore --region {REGION}",
    "--create --size 1G",
    "--create --size 1G --pool-size 3",
    "--create --from-snapshot latest",
    "--create --from-snapshot snap-0123456789abcdef0",
    f"--create --from-volume {OWN}",
    " ".join((*BY_INTERFACE, *BY_ELASTIC_IP, "--target-group ours --allow-detach")),
]
# Another service has every key, with volinit's marks in the states in which they allow the most.
THEIRS = {
    "cluster": "prod",
    "KubernetesCluster": "prod",
    "member": "a",
    "k8s.io/role/control-plane": "1",
    "k8s.io/role/master": "1",
    "volinit:create": "pending:0123",
    "volinit:format": "allowed",
    "volinit:restore": "1:draft:0123:set-20260101-000000-0000",
    "volinit:set": "set-20260101-000000-0000",
    "volinit:set-of": "1:0123456789abcdef:abcdef",
}


def their_resources() -> Iterator[tuple[str, Context]]:
    tags = {f"aws:resourcetag/{key}".lower(): [value] for key, value in THEIRS.items()}
    tags["ec2:parentvolume"] = [f"arn:aws:ec2:{REGION}:{ACCOUNT}:volume/{OTHER}"]
    for region in (REGION, OTHER_REGION):
        for name in (f"volume/{OTHER}", "elastic-ip/eipalloc-1", "network-interface/eni-1"):
            yield f"arn:aws:ec2:{region}:{ACCOUNT}:{name}", tags
        yield f"arn:aws:ec2:{region}::snapshot/snap-0fedcba9876543210", tags
    yield f"arn:aws:elasticloadbalancing:{REGION}:{ACCOUNT}:targetgroup/ours-not/0123", {}
    yield f"arn:aws:kms:{REGION}:{ACCOUNT}:key/0123", {"kms:resourcealiases": ["alias/theirs"]}


def is_about_the_resource(key: str) -> bool:
    return key.startswith(("aws:ResourceTag/", "ec2:ParentVolume", "kms:ResourceAliases"))


def reach(statement: dict) -> set[str]:
    """The actions that it allows on something of theirs, to a caller who sends whatever it asks for."""
    conditions = statement.get("Condition", {})
    if any("ec2:CreateAction" in keys for keys in conditions.values()):
        return set()
    narrowing = {
        operator: {key: value for key, value in keys.items() if is_about_the_resource(key)}
        for operator, keys in conditions.items()
    }
    # For these, that kind of resource is the one that the call makes.
    makes = {
        "ec2:CreateVolume": ":volume/",
        "ec2:CreateSnapshot": ":snapshot/",
        "ec2:CreateSnapshots": ":snapshot/",
    }
    return {
        action
        for action in statement["Action"]
        for arn, context in their_resources()
        if ":Describe" not in action or action.startswith("kms:")
        if f":{action.partition(':')[0]}:" in arn and makes.get(action, "nothing") not in arn
        if allows([statement | {"Condition": narrowing}], (action, arn, context))
    }


@pytest.mark.parametrize("selector", SELECTORS)
def test_no_statement_reaches_what_is_another_services(machine: Node, selector: str) -> None:
    machine.write("/etc/volinit.toml", BACKUP)
    printed = 0
    for options in OPTIONS:
        result = machine.run("iam-policy", *selector.split(), *options.split())
        assert result.code in (0, 2), result
        if result.code == 0:
            printed += 1
            IAMPolicyDocumentValidator(result.stdout).validate()
            reached = set().union(*map(reach, json.loads(result.stdout)["Statement"]))
            # IAM need not be shown the tags of a copy's source, so a key's presence cannot be required.
            assert reached == ({"ec2:CopySnapshot"} if selector == "--tag ours" else set()), options
    assert printed >= 2


def test_the_audit_notices_a_wide_statement(machine: Node) -> None:
    policy = machine.run("iam-policy", "--node-tag", "member").ok("other services' free volumes").stdout
    assert set().union(*map(reach, json.loads(policy)["Statement"])) == {"ec2:AttachVolume"}


@pytest.mark.parametrize(
    ("selector", "warning"),
    [
        ("--kops", "other kops clusters"),
        ("--kops --tag k8s.io/role/master=1", "other kops clusters"),
        ("--kops --tag kubernetes.io/cluster/dev.example.com", None),
        ("--node-tag member --tag etcd-dev", "any member"),
        ("--node-tag cluster --tag role=data", "any cluster"),
        (f"{MEMBER} --tag member=a", None),
    ],
)
def test_a_policy_that_reaches_further_than_the_selector_says_so(
    machine: Node, selector: str, warning: str | None
) -> None:
    result = machine.run("iam-policy", *selector.split(), "--allow-detach", "--allow-snapshot").ok()
    assert warning in result.stderr if warning else not result.stderr
    statements = json.loads(result.stdout)["Statement"]
    for action, resource in (
        ("DetachVolume", f"{ACCOUNT}:volume/{OTHER}"),
        ("DeleteSnapshot", ":snapshot/s"),
    ):
        tags = {f"aws:resourcetag/{key}": [value] for key, value in THEIRS.items() if "k8s" not in key}
        assert not allows(statements, (f"ec2:{action}", f"arn:aws:ec2:{REGION}:{resource}", tags))


def test_what_nothing_would_narrow_is_refused(machine: Node) -> None:
    machine.run("iam-policy", "--kops", "--allow-restore").expect(2, "KubernetesCluster")
    policy = ("iam-policy", "--node-tag", "member")
    machine.run(*policy).ok("--tag")
    for options, harm in [
        ("--allow-detach", "detaching"),
        ("--detach-on-failure", "detaching"),
        ("--terminate-hook leave", "detaching"),
        ("--allow-snapshot", "backups"),
        ("--allow-restore", "other services'"),
        ("--elastic-ip-tag member", "addresses"),
        ("--interface-tag member", "addresses"),
    ]:
        assert not machine.run(*policy, *options.split()).expect(2, harm, "--tag").stdout
    machine.write("/etc/volinit.toml", BACKUP)
    machine.run(*policy).expect(2, "backups")


@pytest.mark.parametrize(
    ("flags", "fix"),
    [
        ("--node-tag member --create --from-snapshot latest", "--tag KEY=VALUE"),
        ("--node-tag member --create --size 1G", "deleting"),
        (f"{MEMBER} --allow-restore", "--tag member=VALUE"),
        (f"--id {OWN} --elastic-ip-tag member", "--tag member=VALUE"),
    ],
)
def test_a_refusal_names_the_tag_that_would_narrow_it(machine: Node, flags: str, fix: str) -> None:
    machine.run("iam-policy", *flags.split()).expect(2, fix)
    machine.run("iam-policy", *flags.split(), "--tag", "member=a").ok()


def test_a_tag_in_a_name_stands_for_one_label(machine: Node) -> None:
    statements = json.loads(machine.run("iam-policy", *VOLUME, *BY_NAME).ok().stdout)["Statement"]

    def may_change(name: str) -> bool:
        action = "route53:ChangeResourceRecordSets"
        context = {f"{action}NormalizedRecordNames".lower(): [name]}
        return allows(statements, (action, f"arn:aws:route53:::hostedzone/{ZONE}", context))

    names = ["a.etcd.internal", "a.shop.etcd.internal", "db.internal"]
    assert [may_change(name) for name in names] == [True, False, False]

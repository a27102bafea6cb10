"""`check`: every finding with its fix, and nothing changed."""

from collections.abc import Callable

import pytest

from support.aws import ALWAYS, ZONE_B, Cloud, Ec2Node
from support.findings import files_of, found
from support.node import Node
from support.usual import CONFIG, CREATE, DATA, FILES, TAGS, UP, VOLUME

CHECK = ("check", "--json", *VOLUME)
LOCAL = ("--provider", "local")


def hide(node: Node, tool: str) -> None:
    node.sh('mount --bind /dev/null "$(command -v "$1")"', tool)


def test_a_sound_setup_passes_and_nothing_changes(aws: Cloud, node: Ec2Node) -> None:
    node.write("/etc/volinit.toml", 'metrics-file = "/run/volinit.prom"')
    volume, before = aws.add_volume(TAGS), files_of(node)
    result = node.run(*CHECK, *CREATE, "--format", "tagged", "--owner", "root", "--seal").ok()
    assert {finding["status"] for finding in result.json} == {"ok"}
    assert volume.id in found(result, "ok")["volume"]
    assert {"AttachVolume", "DetachVolume", "DeleteTags", "CreateVolume"} <= set(aws.actions())
    assert (aws.changes(), aws.volumes, volume.holders, files_of(node)) == ([], [volume], [], before)
    assert not any(secret in result.stdout for secret in aws.secrets)


def test_all_failures_are_told_at_once(aws: Cloud, node: Ec2Node) -> None:
    aws.add_volume(TAGS, zone=ZONE_B)
    aws.deny("AttachVolume", "DescribeInstances")
    hide(node, "mkfs.xfs")
    node.write(DATA, "a file")
    flags = ("--fs", "xfs", "--owner", "nobody-here", "--env-file", f"{DATA}/env")
    failed = found(node.run(*CHECK, *flags).expect(1), "failed")
    assert failed.keys() == {"permission", "volume", "tools", "owner", "mount-point", "files"}
    assert "ec2:AttachVolume" in failed["permission"] and "ec2:DescribeInstances" in failed["permission"]
    assert ZONE_B in failed["volume"] and "xfsprogs" in failed["tools"]

    quiet = node.run("check", *VOLUME, *flags, "-q").expect(1).stdout.splitlines()
    assert [line.split()[0] for line in quiet] == ["failed", "fix:"] * 7


@pytest.mark.parametrize(
    ("action", "flags"),
    [
        ("DescribeVolumes", ()),
        ("AttachVolume", ()),
        ("DetachVolume", ("--detach-on-failure",)),
        ("DeleteTags", ("--format", "tagged")),
        ("CreateVolume", CREATE),
        ("CreateTags", CREATE),
    ],
)
def test_a_missing_right_is_named(aws: Cloud, node: Ec2Node, action: str, flags: tuple[str, ...]) -> None:
    aws.add_volume(TAGS)
    aws.deny(action)
    assert f"ec2:{action}" in found(node.run(*CHECK, *flags).expect(1), "failed")["permission"]
    if flags:
        node.run(*CHECK).ok()


def test_what_cannot_be_tried_before_the_first_create_is_said(aws: Cloud, node: Ec2Node) -> None:
    aws.deny("AttachVolume")
    result = node.run(*CHECK, *CREATE).ok()
    assert "would create" in found(result, "ok")["volume"]
    assert "AttachVolume" in found(result, "warning")["permission"]
    assert "lost a race" in found(result, "unchecked")["permission"]
    assert aws.volumes == []


@pytest.mark.parametrize(
    ("flags", "fact"),
    [
        (("--create", "--from-snapshot", "latest"), "no completed snapshot"),
        ((*CREATE, "--kms-key", "alias/typo"), "does not exist"),
        (("--node-tag", "member"), "has no tag member"),
    ],
)
def test_a_volume_that_cannot_be_had(node: Ec2Node, flags: tuple[str, ...], fact: str) -> None:
    assert fact in found(node.run(*CHECK, *flags).expect(1), "failed")["volume"]


def test_an_attached_volume_is_probed_and_left_as_it_is(aws: Cloud, node: Ec2Node) -> None:
    volume = aws.add_volume(TAGS, files=FILES)
    aws.attach(volume, node.instance, delete_on_termination=True)
    before = volume.digest()
    hide(node, "mkfs.ext4")
    warnings = found(node.run(*CHECK).ok(), "warning")
    assert "DeleteOnTermination" in warnings["volume"] and "mkfs.ext4" in warnings["tools"]
    assert "ext4" in found(node.run(*CHECK, "--fs", "xfs").expect(1), "failed")["volume"]
    assert (volume.digest(), node.mounted(DATA)) == (before, None)


@pytest.mark.parametrize("outage", ["API hangs", "API fails later", "metadata down"])
def test_the_record_passes_nothing_while_the_cloud_is_down(aws: Cloud, node: Ec2Node, outage: str) -> None:
    aws.add_volume(TAGS)
    node.run(*UP).ok()
    node.run(*CHECK).ok()
    {
        "API hangs": lambda: aws.on("*", times=ALWAYS).hang(),
        "API fails later": lambda: aws.on("DescribeVolumes", times=ALWAYS, skip=2).error("Unavailable"),
        "metadata down": node.instance.metadata.server.stop,
    }[outage]()
    result = node.run(*CHECK, "--timeout", "never").expect(1)
    assert len(found(result, "failed")) == 1
    assert "volume" not in found(result, "ok")
    assert {"mount-point", "kernel", "tools"} <= found(result, "ok").keys()


def test_bad_credentials_and_a_missing_role(aws: Cloud, launch: Callable[..., Ec2Node]) -> None:
    wrong = aws.add_user().env | {"AWS_SECRET_ACCESS_KEY": "wrong"}
    assert "the environment" in found(launch().run(*CHECK, env=wrong).expect(1), "failed")["credentials"]
    assert "instance profile" in found(launch(role=None).run(*CHECK).expect(1), "failed")["credentials"]


def test_an_endpoint_that_ignores_dry_run_is_asked_for_no_change(aws: Cloud, node: Ec2Node) -> None:
    volume = aws.add_volume(TAGS)
    aws.on("*", times=ALWAYS).before(lambda call: call.params.pop("DryRun", None))
    assert "no dry run" in found(node.run(*CHECK, *CREATE).ok(), "unchecked")["permission"]
    assert (aws.changes(), volume.holders) == ([], [])


def test_no_attach_needs_no_rights(aws: Cloud, node: Ec2Node) -> None:
    aws.allow_only()
    volume = aws.add_volume()
    check = ("check", "--json", "--id", volume.id, "--no-attach", "--mount", DATA)
    assert "no device" in found(node.run(*check).expect(1), "failed")["volume"]
    aws.attach(volume, node.instance)
    node.run(*check).ok()


def test_each_volume_of_the_file_is_judged_by_name(aws: Cloud, node: Ec2Node) -> None:
    aws.add_volume(TAGS)
    node.write("/etc/volinit.toml", CONFIG + '[volume.logs]\ntag = "app=logs"\nmount = "/mnt/logs"\n')
    findings = node.run("check", "--json").expect(1).json
    verdicts = {each["name"]: each["status"] for each in findings if each["check"] == "volume"}
    assert verdicts == {"data": "ok", "logs": "failed"}
    node.run("check", "data").ok()


def test_kops(aws: Cloud, launch: Callable[..., Ec2Node]) -> None:
    tags = {"KubernetesCluster": "prod", "k8s.io/role/master": "1"}
    node = launch(tags)
    node.run("check", "--kops").expect(1)
    volume = aws.add_volume(tags | {"k8s.io/etcd/main": "a/a"})
    assert (
        f"/mnt/master-{volume.id}" in found(node.run("check", "--kops", "--json").ok(), "ok")["mount-point"]
    )


class TestWithoutACloud:
    def test_local_says_what_it_cannot_try(self, machine: Node) -> None:
        before = files_of(machine)
        result = machine.run(*CHECK, *LOCAL, *CREATE).ok()
        assert "no dry run" in found(result, "unchecked")["permission"]
        assert files_of(machine) == before

    def test_a_bad_config_exits_2_with_the_other_findings(self, machine: Node) -> None:
        failed = found(machine.run(*CHECK, "--owner", "nobody-here").expect(2), "failed")
        assert "--provider" in failed["config"] and "nobody-here" in failed["owner"]
        machine.run("check", *LOCAL, "--tag", "a=b").expect(2)
        machine.run(*CHECK, "--fs", "zfs").expect(2, "--fs")

    def test_the_mount_point(self, machine: Node) -> None:
        check = (*CHECK, *LOCAL, *CREATE)
        machine.write(f"{DATA}/stray", "")
        assert "stray" in found(machine.run(*check).expect(1), "failed")["mount-point"]
        machine.run(*check, "--existing-files", "hide").ok()
        machine.sh(f"mount -t tmpfs other {DATA}")
        assert "already mounted" in found(machine.run(*check).expect(1), "failed")["mount-point"]
        machine.sh("mount -t tmpfs -o ro other /mnt")
        assert "cannot write in /mnt" in found(machine.run(*check).expect(1), "failed")["mount-point"]

    def test_the_kernel(self, machine: Node) -> None:
        check = (*CHECK, *LOCAL, *CREATE, "--fs", "xfs")
        machine.write("/mnt/filesystems", "\text4\nnodev\txfs-like\n")
        machine.sh("mount --bind /mnt/filesystems /proc/filesystems")
        machine.sh("if [ -d /lib/modules ]; then mount -t tmpfs none /lib/modules; fi")
        result = machine.run(*check)
        assert "xfs" in (found(result, "failed") | found(result, "unchecked"))["kernel"]

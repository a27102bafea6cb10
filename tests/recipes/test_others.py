"""The recipes for kubeadm and for containers, and the alert rules."""

import re
import tomllib

from support import manual, wait_until
from support.aws import Cloud, Ec2Node
from support.usual import BRIEFLY


def adopt(aws: Cloud, node: Ec2Node, name: str) -> None:
    """Gives the node that recipe's config, and a blank volume for it."""
    [text] = [block.text for block in manual.blocks("docs/recipes.md") if f"[volume.{name}]" in block.text]
    node.write("/etc/volinit.toml", text)
    aws.add_volume(dict(tag.split("=") for tag in tomllib.loads(text)["volume"][name]["tag"]))


def test_kubeadm_finds_an_empty_directory(aws: Cloud, node: Ec2Node) -> None:
    """Debian has no kubeadm. Its preflight check asks only that the directory has no entry."""
    adopt(aws, node, "etcd")
    node.run("up").ok()
    assert node.mounted("/var/lib/etcd")
    assert node.sh("ls -A /var/lib/etcd; stat -c %a /var/lib/etcd") == "700"


def test_containerd_keeps_its_content_across_nodes(aws: Cloud, node: Ec2Node) -> None:
    def start() -> None:
        node.spawn("containerd", "--config", "/run/containerd.toml")
        wait_until(
            lambda: node.spawn("ctr", "--connect-timeout", "1s", "version").wait().code == 0, "containerd"
        )

    adopt(aws, node, "containers")
    config = (
        'version = 2\ndisabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]\n'
    )
    node.write("/var/lib/docker/engine-id", "from the image")
    for command in ("create kept", "list --quiet"):
        node.run("up").ok()
        node.write("/run/containerd.toml", config)
        start()
        listed = node.sh(f"ctr namespaces {command}")
        node.reboot()
    assert (listed, node.sh("ls -A /var/lib/containerd")) == ("kept", "")
    node.run("up").ok()
    assert node.mounted("/var/lib/docker")
    assert node.read("/var/lib/docker/engine-id") == "from the image"


def test_the_alert_rules_fire_on_what_a_waiting_or_failed_run_writes(aws: Cloud, node: Ec2Node) -> None:
    [rules] = [block.text for block in manual.blocks("docs/monitoring.md") if block.language == "yaml"]
    conditions = re.findall(r"alert: (\w+)\n +expr: (\w+) (==|!=) (\d+)\n", rules)
    assert len(conditions) == rules.count("alert:") > 0

    def firing() -> set[str]:
        text = node.read("/run/volinit.prom") if node.path("/run/volinit.prom").exists() else ""
        return {
            alert
            for alert, metric, comparison, bound in conditions
            for value in re.findall(rf"^{metric}{{.*}} (\S+)$", text, re.MULTILINE)
            if (value == bound) == (comparison == "==")
        }

    tables = "".join(
        f'[volume.{name}]\ntag = "role={name}"\nmount = "/mnt/{name}"\n' for name in ("data", "wal")
    )
    node.write("/etc/volinit.toml", f'metrics-file = "/run/volinit.prom"\n{tables}')
    waiting = node.start("up", "data")
    wait_until(lambda: "VolumeWaiting" in firing(), "the alert")
    aws.add_volume({"role": "data"})
    waiting.wait().ok()
    assert firing() == set()
    node.run("up", "wal", *BRIEFLY).expect(3)
    node.run("up", "data").ok()
    assert firing() == {"VolumeFailed", "VolumeNotMounted"}

"""The recipes for kubeadm and for containers."""

import tomllib

from support import manual, wait_until
from support.aws import Cloud, Ec2Node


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

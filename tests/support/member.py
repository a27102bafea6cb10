"""A cluster's member: a volume with one address of each kind."""

from support.aws import ALWAYS, Cloud, Ec2Node
from support.usual import DATA, FILES

TAGS = {"cluster": "prod", "member": "A"}
NAME = "a.etcd.internal"
ZONE = "Z0123456789ABCDEFGHIJ"
VOLUME = ("--tag", "cluster=prod", "--mount", DATA)
BY_NAME = ("--dns-name", "{member}.etcd.internal", "--dns-zone", f"/hostedzone/{ZONE}")
BY_INTERFACE = ("--interface-tag", "cluster", "--interface-tag", "member")
BY_ELASTIC_IP = ("--elastic-ip-tag", "member")
BY_ALL = (*BY_NAME, *BY_INTERFACE, *BY_ELASTIC_IP, "--target-group", "etcd")


class Member:
    def __init__(self, aws: Cloud) -> None:
        self.volume = aws.add_volume(TAGS, files=FILES)
        self.zone = aws.add_zone("etcd.internal", ZONE)
        self.interface = aws.add_interface(TAGS)
        self.elastic_ip = aws.add_elastic_ip(TAGS)
        self.group = aws.add_target_group("etcd")

    def drain_at_once(self, aws: Cloud) -> None:
        """As with a deregistration delay of 0."""
        aws.on("DeregisterTargets", times=ALWAYS).after(lambda _: self.group.targets.clear())

    def is_wholly_on(self, node: Ec2Node) -> bool:
        return (
            node.has_mounted(self.volume, DATA)
            and self.interface.holder is node.instance
            and self.elastic_ip.interface is self.interface
            and self.zone.values(NAME) == [self.interface.ip]
            and self.group.targets.get(node.instance.id) == "initial"
        )

    def is_free(self) -> bool:
        is_registered = "initial" in self.group.targets.values()
        is_attached = self.interface.state in ("attaching", "attached")
        return not (self.volume.holders or is_attached or self.elastic_ip.interface or is_registered)

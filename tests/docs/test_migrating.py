"""Each config of docs/migrating.md adopts a volume as the other tool left it."""

import re
from collections.abc import Callable

from support import manual
from support.aws import ZONE_B, Cloud, Ec2Node, Volume
from support.usual import FILES

Launch = Callable[..., Ec2Node]


def adopt(aws: Cloud, node: Ec2Node, tool: str, volume: Volume, mount: str = "/srv/data") -> None:
    [config] = manual.FENCE.finditer(manual.section("docs/migrating.md", tool))
    node.write("/etc/volinit.toml", config[3].replace("vol-0123456789abcdef0", volume.id))
    aws.allow_only("DescribeVolumes", "DescribeInstances", "AttachVolume")
    assert volume.id in node.run("check").ok().stdout
    node.run("up").ok()
    assert node.has_mounted(volume, mount)
    assert node.read(f"{mount}/db") == "precious"
    assert set(aws.changes()) <= {"AttachVolume"}


def adopt_interface(aws: Cloud, node: Ec2Node, tool: str, tags: dict[str, str]) -> None:
    [setting] = re.findall(r"`(interface-tag = .*?)`", manual.section("docs/migrating.md", tool))
    node.write("/etc/volinit.toml", node.read("/etc/volinit.toml") + setting)
    aws.allow_only(
        "DescribeVolumes", "DescribeInstances", "DescribeNetworkInterfaces", "AttachNetworkInterface"
    )
    aws.add_interface(dict.fromkeys(tags, "other"))
    interface = aws.add_interface(tags)
    assert node.run("up", "--", "printenv", "VOLINIT_ADDRESS").ok().stdout.split()[-1] == interface.ip
    assert interface.holder is node.instance


def test_goat(aws: Cloud, launch: Launch) -> None:
    mine = {"GOAT-IN:Prefix": "kafka", "GOAT-IN:NodeId": "0"}
    tags = mine | {"GOAT-IN:VolumeName": "data", "GOAT-IN:VolumeSize": "1", "GOAT-IN:FsType": "ext4"}
    aws.add_volume(tags | {"GOAT-IN:NodeId": "1"})
    aws.add_volume(tags | {"GOAT-IN:VolumeName": "log"})
    node = launch(mine, root_tags=mine)
    adopt(aws, node, "goat", aws.add_volume(tags, files=FILES))
    adopt_interface(aws, node, "goat", mine)


def test_smilodon(aws: Cloud, node: Ec2Node) -> None:
    tags = {"Env": "prod", "Profile": "foo"}
    aws.add_volume(tags | {"NodeID": "1"}, attached_to=aws.add_instance())
    aws.add_volume(tags | {"NodeID": "2"}, zone=ZONE_B)
    aws.add_volume(tags)
    volume = aws.add_volume(tags | {"NodeID": "3"}, files=FILES)
    adopt(aws, node, "smilodon", volume)
    shown = node.sh('. /run/smilodon/environment; echo "$VOLINIT_TAG_NODEID $VOLINIT_VOLUME_ID"')
    assert shown == f"3 {volume.id}"
    adopt_interface(aws, node, "smilodon", {"NodeID": "3"})


def test_ebs_pin(aws: Cloud, node: Ec2Node) -> None:
    tags = {"UUID": "jenkins-home", "Name": "jenkins-/dev/xvdf"}
    aws.add_volume({"UUID": "other", "Name": "jenkins-home"})
    restored = aws.add_volume(tags, files=FILES, type="gp2", snapshot_id="snap-0123456789abcdef0")
    adopt(aws, node, "ebs-pin", restored)


def test_monzo(aws: Cloud, node: Ec2Node) -> None:
    aws.add_volume({"Name": "etcd-1"})
    volume = aws.add_volume({"Name": "etcd-0"}, files=FILES)
    adopt(aws, node, "Monzo's etcd3-bootstrap", volume, "/var/lib/etcd-bootstrap")


def test_a_script_that_has_it_mounted_already(aws: Cloud, node: Ec2Node) -> None:
    volume = aws.add_volume(files=FILES, attached_to=node.instance)
    node.sh("echo app:x:1234:1234::/:/bin/false >>/etc/passwd; echo app:x:1234: >>/etc/group")
    node.sh('mkdir /srv/data; mount -o noatime "$1" /srv/data', node.device(volume))
    adopt(aws, node, "A script", volume)
    assert node.path("/srv/data").stat().st_uid == 1234

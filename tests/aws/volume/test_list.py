"""`volume list`, `volume show`, and running outside the cloud."""

from collections.abc import Callable

import pytest

from support.aws import REGION, ZONE_A, ZONE_B, Cloud, Ec2Node
from support.node import Node
from support.usual import TAGS


def test_a_volume_has_its_labels_names_and_device(aws: Cloud, node: Ec2Node) -> None:
    volume = aws.add_volume(TAGS, size=2, attached_to=node.instance)
    aws.add_volume({"cluster": "test"})
    [listed] = node.run("volume", "list", "--tag", "cluster=prod", "--json").ok().json
    expected = {
        "id": volume.id,
        "size_gib": 2,
        "state": "in-use",
        "tags": TAGS,
        "attached_to": [node.instance.id],
        "device": node.device(volume),
        "kubernetes_name": f"aws://{ZONE_A}/{volume.id}",
        "labels": {"topology.kubernetes.io/zone": ZONE_A, "topology.kubernetes.io/region": REGION},
    }
    assert {key: listed[key] for key in expected} == expected
    assert node.run("volume", "show", listed["kubernetes_name"], "--json").ok().json == listed
    assert node.device(volume) in node.run("volume", "show", volume.id).ok().stdout


def test_the_table_has_a_line_for_each_volume_whatever_its_tags(aws: Cloud, laptop: Node) -> None:
    volumes = [aws.add_volume({"note": "two\nlines"}, zone=ZONE_B) for _ in range(7)]
    aws.page_size = 5
    heading, *rows = laptop.run("volume", "list").ok().stdout.splitlines()
    assert heading.split()[:3] == ["ID", "ZONE", "GIB"]
    assert {tuple(row.split()[:3]) for row in rows} == {(each.id, ZONE_B, "1") for each in volumes}


def test_several_volumes_against_several_instances(aws: Cloud, laptop: Node) -> None:
    first, second = aws.add_instance(), aws.add_instance()
    held, other, free = (
        aws.add_volume(attached_to=first),
        aws.add_volume(attached_to=second),
        aws.add_volume(),
    )
    names = [first.id, second.private_dns, second.private_dns.split(".")[0], "i-0123456789abcdef0", "gone"]
    flags = [f"--instance={name}" for name in names]
    listed = laptop.run("volume", "list", held.id, other.id, free.id, *flags, "--json").ok("gone").json
    assert [[each["attached"][name] for name in names] for each in listed] == [
        [True, False, False, False, False],
        [False, True, True, False, False],
        [False] * 5,
    ]
    narrowed = laptop.run("volume", "list", "--instance", first.id, "--json").ok().json
    assert {each["id"] for each in narrowed} == {first.root.id, held.id}


def test_an_unknown_volume_names_the_region(laptop: Node) -> None:
    laptop.run("volume", "show", "vol-0123456789abcdef0").expect(3, REGION)


def test_a_region_in_aws_style_chooses_aws_for_these_commands_only(aws: Cloud, machine: Node) -> None:
    machine.env |= aws.laptop_env()
    machine.run("volume", "list", "--region", REGION).ok()
    machine.run("volume", "list", "--region", "RegionOne").expect(2, "--provider")
    machine.run("volume", "list", "--region", REGION, env={"OS_CLOUD": "ours"}).expect(2, "--provider")
    machine.run("up", "--tag", "a", "--mount", "/mnt/a", "--region", REGION).expect(2, "--provider")


@pytest.mark.parametrize(("command", "flag"), [("attach", "--instance"), ("move", "--zone")])
def test_a_laptop_is_told_which_default_it_lacks(aws: Cloud, laptop: Node, command: str, flag: str) -> None:
    laptop.run("volume", command, aws.add_volume().id).expect(2, flag)
    assert aws.changes() == []


def test_it_works_from_a_machine_in_a_cloud_that_has_no_api(
    aws: Cloud, make_node: Callable[..., Node]
) -> None:
    volume = aws.add_volume()
    bastion = make_node(env=aws.laptop_env() | {"AWS_REGION": aws.region}, dmi={"sys_vendor": "Hetzner"})
    assert volume.id in bastion.run("volume", "list").ok().stdout

"""`volinit volume …`, on a node and from outside the cloud."""

import pytest

from support import GIB, wait_until
from support.clouds import AnyCloud, LoopNode, Volume
from support.node import Node
from support.usual import DATA, TAGS, UP

NEW = ("volume", "create", "--tag", "cluster=prod", "--size", "10G")


def test_create_twice_makes_one_and_after_a_delete_another(cloud: AnyCloud, laptop: Node) -> None:
    create = (*NEW, "--zone", cloud.zones[1])
    first, again = (laptop.run(*create, "--json").ok().json for _ in range(2))
    [volume] = cloud.volumes
    assert [(each["id"], each["created"]) for each in (first, again)] == [
        (volume.id, True),
        (volume.id, False),
    ]
    assert (first["state"], volume.size, volume.zone) == ("available", 10, cloud.zones[1])
    deletes = [laptop.run("volume", "delete", volume.id, "--json").ok().json["deleted"] for _ in range(2)]
    assert deletes == [True, False]
    assert laptop.run(*create).ok().stdout.split() == [cloud.volumes[-1].id] != [volume.id]


@pytest.mark.core
def test_a_create_whose_reply_is_lost_makes_one(cloud: AnyCloud, laptop: Node) -> None:
    cloud.on("create").drop(applied=True)
    assert laptop.run(*NEW, "--zone", cloud.zones[0]).ok().stdout.split() == [
        each.id for each in cloud.volumes
    ]


def test_a_volume_made_here_for_a_tagged_format_comes_up(cloud: AnyCloud, node: LoopNode) -> None:
    node.run(*NEW, "--format", "tagged").ok()
    node.run(*UP, "--format", "tagged").ok()
    assert node.has_mounted(cloud.volumes[0], DATA)


def test_a_volume_in_use_is_not_deleted(cloud: AnyCloud, laptop: Node) -> None:
    holder = cloud.add_instance()
    laptop.run("volume", "delete", cloud.add_volume(attached_to=holder).id).expect(4, holder.id)
    assert cloud.changes() == []


def test_a_delete_whose_answer_is_lost_succeeds(cloud: AnyCloud, laptop: Node) -> None:
    cloud.on("delete").drop(applied=True)
    laptop.run("volume", "delete", cloud.add_volume().id).ok()
    wait_until(lambda: not cloud.volumes, "the volume to go")


def test_list_reads_every_page_and_show_agrees(cloud: AnyCloud, node: LoopNode) -> None:
    here = cloud.add_volume(TAGS, attached_to=node.instance)
    others = [cloud.add_volume(TAGS, zone=zone) for zone in cloud.zones[:2]]
    cloud.add_volume({"cluster": "test"})
    cloud.page_size = 2
    listed = {
        each["id"]: each for each in node.run("volume", "list", "--tag", "cluster=prod", "--json").ok().json
    }
    assert {id: each["zone"] for id, each in listed.items()} == {
        each.id: each.zone for each in [here, *others]
    }
    facts = [listed[here.id][key] for key in ("size_gib", "state", "tags", "attached_to", "device")]
    assert facts == [here.size, "in-use", TAGS, [node.instance.id], node.device(here)]
    assert node.run("volume", "show", here.id, "--json").ok().json == listed[here.id]


def test_attach_and_detach_here_each_twice(cloud: AnyCloud, node: LoopNode) -> None:
    volume = cloud.add_volume()
    for _ in range(2):
        assert node.run("volume", "attach", volume.id, "--json").ok().json["device"] == node.device(volume)
    assert cloud.kinds_of_changes() == ["attach"]
    for _ in range(2):
        node.run("volume", "detach", volume.id).ok()
        assert volume.holders == []


def test_attach_and_detach_elsewhere_despite_lost_replies(cloud: AnyCloud, laptop: Node) -> None:
    volume, instance = cloud.add_volume(), cloud.add_instance()
    for command, holders in (("attach", [instance]), ("detach", [])):
        cloud.on(command).drop(applied=True)
        force = ["--force"] if command == "detach" and "abrupt detaches" not in cloud.lacks else []
        laptop.run("volume", command, volume.id, "--instance", instance.id, *force).ok()
        assert volume.holders == holders


@pytest.mark.needs("abrupt detaches")
def test_a_volume_is_taken_from_a_running_instance_only_by_force(
    cloud: AnyCloud, node: LoopNode, laptop: Node
) -> None:
    volume, own = (cloud.add_volume(attached_to=node.instance) for _ in range(2))
    holder = ("--instance", node.instance.id)
    for machine in (laptop, cloud.launch()):
        machine.run("volume", "detach", volume.id, *holder).expect(4, "volinit down", "--force")
    assert cloud.changes() == []
    laptop.run("volume", "detach", volume.id, *holder, "--force").ok()
    node.run("volume", "detach", own.id, *holder).ok()
    assert volume.holders == own.holders == []


@pytest.mark.needs("lasting names")
def test_create_goes_past_a_volume_that_was_given_another_value(cloud: AnyCloud, laptop: Node) -> None:
    create = (*NEW, "--zone", cloud.zones[0])
    laptop.run(*create).ok()
    [old] = cloud.volumes
    for tags in ({}, {"cluster": ""}):
        cloud.retag(old, tags)
        laptop.run(*create).expect(6, old.id, "another value")
    laptop.run("volume", "tag", old.id, "cluster=archive").ok()
    assert laptop.run(*create).ok(old.id).stdout.split() == [cloud.volumes[1].id]


def test_anothers_volume_is_left_alone(cloud: AnyCloud, node: LoopNode) -> None:
    holder = cloud.add_instance()
    volume = cloud.add_volume(attached_to=holder)
    node.run("volume", "attach", volume.id).expect(4, holder.id)
    node.run("volume", "detach", volume.id, "--force").ok(holder.id, "nothing is detached")
    assert cloud.changes() == []


def test_a_volume_that_is_mounted_here_is_not_detached(
    cloud: AnyCloud, node: LoopNode, mounted: Volume
) -> None:
    node.run("volume", "detach", mounted.id).expect(4, DATA, "volinit down")
    assert cloud.changes() == []


@pytest.mark.core
def test_resize_grows_the_mounted_file_system_once(cloud: AnyCloud, node: LoopNode) -> None:
    volume, size = cloud.add_volume(TAGS, fs="xfs"), cloud.smallest_size + 1
    node.run(*UP).ok()
    runs = [node.run("volume", "resize", volume.id, "--size", f"{size}G", "--json").ok() for _ in range(2)]
    assert [run.json["fs_grown"] for run in runs] == [True, False]
    assert int(node.sh('df -B1 --output=size "$1" | tail -1', DATA)) > (size - 0.2) * GIB
    assert (volume.size, len(cloud.calls("resize"))) == (size, 1)


@pytest.mark.alike
def test_resize_never_shrinks(cloud: AnyCloud, laptop: Node) -> None:
    laptop.run("volume", "resize", cloud.add_volume(size=15).id, "--size", "14").expect(6, "15 GiB")
    assert cloud.changes() == []

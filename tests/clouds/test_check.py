"""`check`: every finding with its fix, and nothing changed."""

from support.clouds import AnyCloud, LoopNode, Volume
from support.findings import files_of, found
from support.usual import CREATE_ANYWHERE, DATA, TAGS, VOLUME

CHECK = ("check", "--json", *VOLUME)


def test_a_sound_setup_passes_and_nothing_changes(cloud: AnyCloud, node: LoopNode) -> None:
    volume, before = cloud.add_volume(TAGS), files_of(node)
    result = node.run(*CHECK, *CREATE_ANYWHERE, "--format", "tagged", "-v").ok()
    assert volume.id in found(result, "ok")["volume"] and "credentials" in found(result, "ok")
    assert (cloud.volumes, volume.holders, volume.tags, files_of(node)) == ([volume], [], TAGS, before)
    assert not any(secret in result.stdout + result.stderr for secret in cloud.secrets)


def test_no_match_fails_unless_it_would_be_created(cloud: AnyCloud, node: LoopNode) -> None:
    assert "no volume matches" in found(node.run(*CHECK).expect(1), "failed")["volume"]
    assert "would create" in found(node.run(*CHECK, *CREATE_ANYWHERE).ok(), "ok")["volume"]
    assert cloud.volumes == []


def test_a_holder_and_a_twin_are_named(cloud: AnyCloud, node: LoopNode) -> None:
    holder = cloud.add_instance()
    cloud.add_volume(TAGS, attached_to=holder)
    assert holder.id in found(node.run(*CHECK).expect(1), "failed")["volume"]
    twin = cloud.add_volume(TAGS)
    assert twin.id in found(node.run(*CHECK).expect(1), "failed")["volume"]


def test_the_record_passes_nothing_while_the_api_is_down(
    cloud: AnyCloud, node: LoopNode, mounted: Volume
) -> None:
    node.run(*CHECK).ok()
    assert node.has_mounted(mounted, DATA) and mounted.holders == [node.instance]
    cloud.server.stop()
    result = node.run(*CHECK, "--timeout", "never").expect(1)
    assert len(found(result, "failed")) == 1
    assert "volume" not in found(result, "ok")
    assert {"mount-point", "kernel", "tools"} <= found(result, "ok").keys()

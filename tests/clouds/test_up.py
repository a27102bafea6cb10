"""The main job: from a tagged volume to a mounted file system, and on to the next node."""

import pytest

from support import GIB, wait_until
from support.clouds import AnyCloud, LoopNode
from support.usual import CREATE_ANYWHERE, DATA, DOWN, FILES, TAGS, UP


@pytest.mark.parametrize("fs", ["ext4", "xfs", "btrfs"])
def test_a_replacement_node_reads_what_the_first_wrote(cloud: AnyCloud, fs: str) -> None:
    volume, first, second = cloud.add_volume(TAGS), cloud.launch(), cloud.launch()
    assert first.run(*UP, "--fs", fs, "--json").ok().json[0]["formatted"] is True
    first.write(f"{DATA}/db", "precious")
    first.shut_down()
    cloud.terminate(first.instance)

    [shown] = second.run(*UP, "--json").ok().json

    assert (shown["formatted"], shown["fs"]) == (False, fs)
    assert second.has_mounted(volume, DATA)
    assert second.read(f"{DATA}/db") == "precious"


@pytest.mark.core
def test_a_created_volume_is_handed_over_to_a_waiting_replacement(cloud: AnyCloud, node: LoopNode) -> None:
    up = (*UP, *CREATE_ANYWHERE, "--json")
    [first] = node.run(*up).ok().json
    [volume] = cloud.volumes
    assert (first["id"], first["zone"], first["formatted"]) == (volume.id, node.instance.zone, True)
    assert node.has_mounted(volume, DATA)
    node.write(f"{DATA}/db", "precious")

    replacement = cloud.launch()
    waiting = replacement.start(*up)
    waiting.wait_for_log(node.instance.id)
    node.run(*DOWN).ok()

    assert waiting.wait().ok().json[0]["formatted"] is False
    assert replacement.read(f"{DATA}/db") == "precious"
    assert cloud.volumes == [volume]


@pytest.mark.alike
def test_the_log_names_the_volume_the_device_and_the_mount(cloud: AnyCloud, node: LoopNode) -> None:
    volume = cloud.add_volume(TAGS)
    result = node.run(*UP).ok(volume.id, DATA, "ext4")
    assert node.device(volume) in result.stderr
    assert "\x1b" not in result.stderr


def test_a_second_run_changes_nothing(cloud: AnyCloud, node: LoopNode) -> None:
    cloud.add_volume(TAGS)
    node.run(*UP).ok()
    node.write(f"{DATA}/db", "precious")

    assert node.run(*UP, "--json").ok().json[0]["formatted"] is False

    assert cloud.kinds_of_changes() == ["attach"]
    assert node.read(f"{DATA}/db") == "precious"
    assert node.sh(f"grep -c ' {DATA} ' /proc/self/mounts") == "1"


@pytest.mark.alike
def test_two_runs_for_one_volume_format_and_mount_it_once(cloud: AnyCloud, node: LoopNode) -> None:
    cloud.add_volume(TAGS)
    runs = [node.start(*UP, "--json") for _ in range(2)]
    assert sorted(run.wait().ok().json[0]["formatted"] for run in runs) == [False, True]
    assert node.sh(f"grep -c ' {DATA} ' /proc/self/mounts") == "1"


@pytest.mark.alike
def test_a_volume_that_was_enlarged_is_grown(cloud: AnyCloud, node: LoopNode) -> None:
    volume = cloud.add_volume(TAGS, fs="xfs")
    cloud.resize(volume, cloud.smallest_size + 2)
    node.run(*UP).ok()
    assert int(node.sh(f"df -B1 --output=size {DATA} | tail -n1")) > (cloud.smallest_size + 1) * GIB


def test_devices_are_found_anew_on_every_boot(cloud: AnyCloud, node: LoopNode) -> None:
    volume, other = cloud.add_volume(TAGS, files=FILES), cloud.add_volume(files={"db": "someone else's"})
    node.run(*UP).ok()
    node.reboot()
    cloud.detach(volume)
    cloud.attach(other, node.instance)  # usually takes the device that the volume had
    cloud.attach(volume, node.instance)
    node.run(*UP).ok()
    assert node.read(f"{DATA}/db") == "precious"


class TestDryRun:
    def test_a_free_volume_is_named_and_left_alone(self, cloud: AnyCloud, node: LoopNode) -> None:
        volume = cloud.add_volume(TAGS)
        result = node.run(*UP, "--dry-run", "--env-file", "/run/env", "--", "touch", "/run/ran").ok()
        assert volume.id in result.stderr + result.stdout
        assert cloud.changes() == []
        node.sh(f"test ! -e {DATA}; test ! -e /run/env; test ! -e /run/ran; test ! -e /var/lib/volinit")

    def test_an_attached_blank_volume_is_not_formatted(self, cloud: AnyCloud, node: LoopNode) -> None:
        volume = cloud.add_volume(TAGS, attached_to=node.instance)
        node.run(*UP, "--dry-run").ok()
        assert volume.is_zeros()
        assert not node.mounted(DATA)

    def test_nothing_is_created(self, cloud: AnyCloud, node: LoopNode) -> None:
        node.run(*UP, *CREATE_ANYWHERE, "--dry-run").ok()
        assert cloud.changes() == []

    def test_it_refuses_what_a_real_run_would(self, cloud: AnyCloud, node: LoopNode) -> None:
        cloud.add_volume(TAGS, fs="ext4", attached_to=node.instance)
        node.run(*UP, "--fs", "xfs", "--dry-run").expect(6)
        cloud.add_volume(TAGS)
        node.run(*UP, "--dry-run").expect(8)

    def test_no_match_is_reported(self, node: LoopNode, briefly: tuple) -> None:
        node.run(*UP, "--dry-run", *briefly).expect(3)


def test_detach_on_failure_undoes_this_runs_attachment(cloud: AnyCloud, node: LoopNode) -> None:
    volume = cloud.add_volume(TAGS)
    node.run(*UP, "--format", "never", "--detach-on-failure").expect(6)
    wait_until(lambda: not volume.holders, "the detach")


def test_detach_on_failure_leaves_an_earlier_attachment(cloud: AnyCloud, node: LoopNode) -> None:
    cloud.add_volume(TAGS, attached_to=node.instance)
    node.run(*UP, "--format", "never", "--detach-on-failure").expect(6)
    assert cloud.changes() == []

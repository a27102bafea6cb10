"""The volumes, sets and unfinished work that a release left open whole, on its node and on a new one."""

from collections.abc import Callable

import pytest

from support import releases
from support.aws import Cloud, Ec2Node
from support.pair import rows, selectable
from support.releases import BINDS, CHOWN, COPY, PAIR, PROGRAM, PUBLISHED, RESTORE, STAMPS, Release, Shape

pytestmark = pytest.mark.parametrize("release", releases.releases("sets"), ids=lambda release: release.name)

Launch = Callable[..., Ec2Node]
# A run that misreads a fixture would wait for a quarter of an hour.
SOON = ("--timeout", "30s")
UP = ("up", *SOON)


@pytest.fixture
def same_node(launch: Launch) -> Ec2Node:
    return releases.launch_the_instance(launch)


@pytest.fixture(params=["same node", "new node"])
def node(request: pytest.FixtureRequest, launch: Launch) -> Ec2Node:
    return launch() if request.param == "new node" else releases.launch_the_instance(launch)


def expect_whole(node: Ec2Node, shape: Shape) -> None:
    assert "warning" not in node.run(*UP).ok().stderr
    assert shape.read(node) == shape.files


def replace(aws: Cloud, node: Ec2Node, launch: Launch) -> Ec2Node:
    successor = launch()
    successor.write("/etc/volinit.toml", node.read("/etc/volinit.toml"))
    node.shut_down()
    aws.terminate(node.instance)
    return successor


def edit_config(node: Ec2Node, old: str, new: str) -> None:
    node.write("/etc/volinit.toml", node.read("/etc/volinit.toml").replace(old, new))


@pytest.mark.parametrize("name", STAMPS)
def test_a_stamped_volume_opens(
    release: Release, aws: Cloud, node: Ec2Node, launch: Launch, name: str
) -> None:
    release.open_scene(name, aws, node)
    node.run(*UP, "--dry-run").ok()
    expect_whole(node, STAMPS[name])
    node.reboot()
    expect_whole(node, STAMPS[name])
    expect_whole(replace(aws, node, launch), STAMPS[name])


@pytest.mark.parametrize("name", STAMPS)
def test_its_records_boot_with_the_cloud_away(
    release: Release, aws: Cloud, same_node: Ec2Node, name: str
) -> None:
    release.open_scene(name, aws, same_node)
    aws.server.stop()
    same_node.instance.metadata.server.stop()
    same_node.run(*UP).ok()
    assert STAMPS[name].read(same_node) == STAMPS[name].files


def test_a_record_tells_that_the_name_is_published(release: Release, aws: Cloud, same_node: Ec2Node) -> None:
    """A node that had yet to publish would wait for the cloud, and fail."""
    release.open_scene("record-published", aws, same_node)
    aws.server.stop()
    same_node.run(*UP).ok()
    assert PUBLISHED.read(same_node) == PUBLISHED.files


@pytest.mark.parametrize(
    ("old", "new", "path"),
    [
        ('"db"', '"other"', "/mnt/data"),
        ('"logs:', '"other:', "/srv/logs"),
        ('"/mnt/data"', '"/mnt/moved"', "/mnt/data"),
    ],
)
def test_a_stamp_still_guards_its_layout(
    release: Release, aws: Cloud, node: Ec2Node, old: str, new: str, path: str
) -> None:
    release.open_scene("stamp-binds", aws, node)
    edit_config(node, old, new)
    node.run(*UP).expect(6, path)
    edit_config(node, new, old)
    expect_whole(node, BINDS)


def test_its_stamps_show_that_a_pair_is_swapped(release: Release, aws: Cloud, node: Ec2Node) -> None:
    release.open_scene("stamp-pair", aws, node)
    data, wal = aws.volumes
    data.tags, wal.tags = wal.tags, data.tags
    node.run(*UP).expect(6, data.id, wal.id)
    data.tags, wal.tags = wal.tags, data.tags
    expect_whole(node, PAIR)


class TestUnfinishedCopy:
    def expect_finished(self, node: Ec2Node) -> None:
        expect_whole(node, COPY)
        node.sh('mkdir /run/top; mount "$1" /run/top', *(loop.path for loop in node.loops.values()))
        assert node.sh("ls -A /run/top").split() == ["db", "etc", "logs", "lost+found"]

    def test_a_started_one_is_made_again(self, release: Release, aws: Cloud, same_node: Ec2Node) -> None:
        release.open_scene("copy-started", aws, same_node)
        COPY.write(same_node)
        self.expect_finished(same_node)

    def test_a_started_one_needs_the_files(self, release: Release, aws: Cloud, node: Ec2Node) -> None:
        release.open_scene("copy-started", aws, node)
        node.run(*UP).expect(6, "unfinished copy")
        assert not node.mounted("/mnt/data")

    def test_a_flushed_one_is_put_in_place(self, release: Release, aws: Cloud, node: Ec2Node) -> None:
        release.open_scene("copy-flushed", aws, node)
        if node.instance.id == releases.INSTANCE_ID:
            COPY.write(node)
        self.expect_finished(node)


def test_a_change_of_owner_is_finished(release: Release, aws: Cloud, node: Ec2Node) -> None:
    release.open_scene("chown", aws, node)
    expect_whole(node, CHOWN)
    assert node.sh("find /mnt/data /srv/logs /srv/certs -printf '%U:%G\\n' | sort -u") == "80:81"
    assert node.path(PROGRAM).stat().st_mode & 0o7777 == 0o4750
    assert node.sh("getfattr -R -m '^trusted.volinit[.](owner|mode)' /mnt/data") == ""


class TestSets:
    @pytest.fixture(autouse=True)
    def sets(self, release: Release, aws: Cloud, node: Ec2Node) -> list[str]:
        """Their names, oldest first."""
        release.open_scene("sets", aws, node)
        return sorted({snapshot.tags["volinit:set"] for snapshot in aws.snapshots})

    def listed(self, node: Ec2Node) -> list[str]:
        return sorted(each["set"] for each in node.run("snapshot", "list", "--json").ok().json)

    def test_they_are_listed(self, node: Ec2Node, sets: list[str]) -> None:
        assert self.listed(node) == sorted(sets * 2)

    def test_the_latest_is_restored(self, node: Ec2Node) -> None:
        node.run(*RESTORE, *SOON).ok()
        expect_whole(node, PAIR)

    def test_the_older_is_restored_by_name(self, node: Ec2Node, sets: list[str]) -> None:
        node.run("restore", "--from-snapshot", sets[0], *SOON).ok()
        node.run(*UP).ok()
        assert rows(node) == ["older", "older"]

    def test_a_node_restores_itself(self, aws: Cloud, node: Ec2Node) -> None:
        for volume in aws.volumes:
            aws.remove_volume(volume)
        edit_config(node, "mount =", 'create = true\nfrom-snapshot = "latest"\nmount =')
        node.run("up", "--timeout", "60s").ok()
        assert PAIR.read(node) == PAIR.files

    def test_they_are_pruned(self, node: Ec2Node, sets: list[str]) -> None:
        node.run(*UP).ok()
        newest = node.run("snapshot", "create", "--keep", "2").ok().stdout.strip()
        assert self.listed(node) == sorted([sets[1], newest] * 2)


class TestRestore:
    @pytest.mark.parametrize("stage", ["draft-made", "one-aside", "one-named"])
    def test_an_unfinished_one_is_finished(
        self, release: Release, aws: Cloud, node: Ec2Node, stage: str
    ) -> None:
        release.open_scene(f"restore-{stage}", aws, node)
        node.run(*RESTORE, *SOON).ok()
        assert (len(aws.volumes), selectable(aws)) == (4, aws.volumes[2:])
        expect_whole(node, PAIR)

    def test_a_finished_one_comes_up(self, release: Release, aws: Cloud, node: Ec2Node) -> None:
        release.open_scene("restore-finished", aws, node)
        node.run("up", "--id", aws.volumes[0].id, "--mount", "/mnt/data", *SOON).expect(6)
        expect_whole(node, PAIR)

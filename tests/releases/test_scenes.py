"""The volumes, sets and unfinished work that a release left open whole, on its node and on a new one."""

from collections.abc import Callable

import pytest

from support import releases
from support.aws import OTHER_REGION, Cloud, Ec2Node
from support.pair import back_up, rows, selectable, write_row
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


def set_names(region: Cloud) -> list[str]:
    """Oldest first."""
    by_age = sorted(region.snapshots, key=lambda snapshot: snapshot.started)
    return list(dict.fromkeys(snapshot.tags["volinit:set"] for snapshot in by_age))


class TestSets:
    @pytest.fixture(autouse=True)
    def sets(self, release: Release, aws: Cloud, node: Ec2Node) -> list[str]:
        release.open_scene("sets", aws, node)
        return set_names(aws)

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


class TestSetsAmongLaterOnes:
    @pytest.fixture
    def node(self, launch: Launch) -> Ec2Node:
        return launch()

    def test_both_formats_share_one_order(self, release: Release, aws: Cloud, node: Ec2Node) -> None:
        release.open_scene("sets", aws, node)
        _, released = set_names(aws)
        node.run(*UP).ok()
        later = [back_up(node, row, "--keep", "3") for row in ("first", "second")]
        assert set_names(aws) == [released, *later]
        for source, expected in ("latest", ["second", "second"]), (released, ["precious", "its log"]):
            for command in ("down",), ("restore", "--from-snapshot", source), ("up",):
                node.run(*command, *SOON).ok()
            assert rows(node) == expected

    def test_a_blank_stand_in_prunes_none(self, release: Release, aws: Cloud, node: Ec2Node) -> None:
        release.open_scene("sets", aws, node)
        released = set_names(aws)
        for lost in aws.volumes:
            aws.remove_volume(lost)
            aws.add_volume(lost.tags)
        tokens = node.run(*UP).expect(6).tokens
        node.run(*UP, *(f"--accept={token}" for token in tokens)).ok()
        *_, newest = [back_up(node, "empty", "--keep", "1") for _ in range(2)]
        assert set_names(aws) == [*released, newest]

    def test_those_from_before_a_restore_are_pruned(
        self, release: Release, aws: Cloud, node: Ec2Node
    ) -> None:
        release.open_scene("sets-around-a-restore", aws, node)
        *_, since = set_names(aws)
        node.run(*UP).ok()
        assert rows(node) == ["since", "since"]
        newest = back_up(node, "now", "--keep", "2")
        assert set_names(aws) == [since, newest]

    @pytest.mark.parametrize("restores_itself", [False, True])
    @pytest.mark.parametrize(("lacking", "expected"), [(0, ["precious", "its log"]), (1, ["older", "older"])])
    def test_their_copies_restore_in_another_region(
        self,
        release: Release,
        aws: Cloud,
        launch: Launch,
        restores_itself: bool,
        lacking: int,
        expected: list[str],
    ) -> None:
        """The newer set is copied first, so the copies' start times mislead."""
        there = aws.add_region()
        node = launch(zone=f"{OTHER_REGION}a")
        release.open_scene("sets", aws, node)
        for snapshot in aws.snapshots[::-1][lacking:]:
            there.add_copy(snapshot)
        aws.is_down = True
        if restores_itself:
            edit_config(node, "mount =", 'create = true\nfrom-snapshot = "latest"\nmount =')
        else:
            node.run(*RESTORE, *SOON).ok()
        node.run(*UP).ok()
        assert rows(node) == expected


class TestRestore:
    @pytest.mark.parametrize("stage", ["draft-made", "one-aside", "one-named"])
    def test_an_unfinished_one_is_finished(
        self, release: Release, aws: Cloud, node: Ec2Node, stage: str
    ) -> None:
        release.open_scene(f"restore-{stage}", aws, node)
        node.run(*RESTORE, *SOON).ok()
        assert (len(aws.volumes), selectable(aws)) == (4, aws.volumes[2:])
        expect_whole(node, PAIR)

    @pytest.mark.parametrize("stage", ["all-named", "one-marked"])
    def test_one_whose_tags_have_all_moved_does_not_pass_for_the_next(
        self, release: Release, aws: Cloud, same_node: Ec2Node, stage: str
    ) -> None:
        release.open_scene(f"restore-{stage}", aws, same_node)
        expect_whole(same_node, PAIR)
        back_up(same_node, "since", "--keep", "5")
        write_row(same_node, "damaged")
        for command in ("down",), RESTORE, ("up",):
            same_node.run(*command, *SOON).ok()
        assert rows(same_node) == ["since", "since"]
        assert not any("volinit:restore" in volume.tags for volume in aws.volumes)

    @pytest.mark.parametrize("stage", ["one-aside", "one-named", "all-named"])
    def test_one_whose_set_was_pruned_since_is_no_dead_end(
        self, release: Release, aws: Cloud, same_node: Ec2Node, stage: str
    ) -> None:
        release.open_scene(f"restore-{stage}", aws, same_node)
        for snapshot in aws.snapshots[2:]:
            del aws.resources.snapshots[snapshot.id]
        same_node.run(*RESTORE, *SOON).ok()
        same_node.run(*UP).ok()
        assert rows(same_node) == (["older", "older"] if stage == "all-named" else ["precious", "its log"])
        assert not any("volinit:restore" in volume.tags for volume in aws.volumes)

    def test_a_finished_one_comes_up(self, release: Release, aws: Cloud, node: Ec2Node) -> None:
        release.open_scene("restore-finished", aws, node)
        node.run("up", "--id", aws.volumes[0].id, "--mount", "/mnt/data", *SOON).expect(6)
        expect_whole(node, PAIR)

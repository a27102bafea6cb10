"""What each release stored still opens in the binary under test. README.md says how the fixtures are made."""

import os
import shlex
from collections.abc import Callable

import pytest

from support import images, releases
from support.aws import ZONE_B, Cloud, Ec2Node, Volume
from support.clouds import image
from support.node import Node
from support.releases import LOCAL, MOVE, STATE, UNITS, VOLUME_ID, WIDE_TAGS, Release, pool
from support.usual import BRIEFLY, CREATE, DATA, FILES, TAGS, UP

pytestmark = pytest.mark.parametrize("release", releases.releases(), ids=lambda release: release.name)

Launch = Callable[..., Ec2Node]
# For a run that is meant to succeed: one that misreads a fixture would wait for a quarter of an hour.
SOON = ("--timeout", "30s")


class TestRecord:
    @pytest.fixture
    def node(self, release: Release, launch: Launch) -> Ec2Node:
        node = releases.launch_the_instance(launch)
        release.unpack("record", node.path(STATE))
        return node

    def test_it_boots_with_the_cloud_away(self, aws: Cloud, node: Ec2Node) -> None:
        aws.attach(releases.add_the_volume(aws), node.instance)
        aws.server.stop()
        node.instance.metadata.server.stop()
        result = node.run(*UP, *SOON, "--", "sh", "-c", "echo $VOLINIT_VOLUME_ID $VOLINIT_TAG_CLUSTER").ok()
        assert result.stdout.split() == [VOLUME_ID, "prod"]
        assert node.read(f"{DATA}/db") == "precious"

    @pytest.mark.parametrize("id", [VOLUME_ID, None], ids=["the-same", "a-stand-in"])
    def test_a_blank_volume_is_not_formatted(self, aws: Cloud, node: Ec2Node, id: str | None) -> None:
        blank = aws.add_volume(TAGS, id=id)
        node.run(*UP, *SOON).expect(6, VOLUME_ID)
        assert blank.is_zeros()

    def test_no_volume_is_created_anew(self, aws: Cloud, node: Ec2Node) -> None:
        releases.add_the_volume(aws).tags.clear()
        result = node.run(*UP, *CREATE, *BRIEFLY)
        assert result.code in (3, 6) and VOLUME_ID in result.stderr
        assert aws.changes() == []


def test_an_interrupted_format_is_finished(release: Release, aws: Cloud, node: Ec2Node) -> None:
    volume = aws.add_volume(TAGS, id=VOLUME_ID)
    release.unpack("interrupted-format", volume.file.parent)
    node.run(*UP, "--fs", "xfs", *SOON).ok("interrupted format")
    assert node.has_mounted(volume, DATA)
    node.shut_down()
    assert not images.has_marker(volume.flushed_image())
    images.check(volume.image, "xfs")


class TestCreateTags:
    @pytest.mark.parametrize(("name", "flags"), [("create", CREATE), ("create-in-pool", pool(1))])
    def test_a_pending_volume_is_taken_and_settled(
        self, release: Release, aws: Cloud, node: Ec2Node, name: str, flags: tuple[str, ...]
    ) -> None:
        tags = release.load(name)
        volume = aws.add_volume(tags["pending"])
        node.run(*UP, *flags, *SOON).ok()
        assert node.has_mounted(volume, DATA)
        assert (aws.volumes, volume.tags) == ([volume], tags["settled"])

    def test_a_settled_volume_beats_an_older_twin(self, release: Release, aws: Cloud, node: Ec2Node) -> None:
        tags = release.load("create")
        aws.add_volume(tags["pending"], created=aws.now() - 60)
        aws.add_volume(tags["settled"], files=FILES)
        node.run(*UP, *SOON).ok()
        assert node.read(f"{DATA}/db") == "precious"

    def test_a_pool_fills_its_other_slot(self, release: Release, aws: Cloud, node: Ec2Node) -> None:
        """The member has slot 0, which would be filled again if its tag were not understood."""
        aws.add_volume(release.load("create-in-pool")["settled"], attached_to=aws.add_instance())
        node.run(*UP, *pool(2), *SOON).ok()
        assert sorted(volume.tags["volinit:slot"] for volume in aws.volumes) == ["0", "1"]


class TestMoveTags:
    def restore(self, release: Release, aws: Cloud, stage: str) -> Volume:
        """Arranges the account as the move left it, and returns the source."""
        account = release.load(f"move-{stage}")
        source = aws.add_volume(account["source_tags"], id=VOLUME_ID, files=FILES)
        for snapshot in account["snapshots"]:
            aws.add_snapshot(source, **snapshot)
        for copy in account["copies"]:
            image.copy(source.image, aws.add_volume(**copy).file)
        return source

    @pytest.mark.parametrize("stage", ["snapshot-taken", "copy-made", "copy-named"])
    def test_an_interrupted_move_is_finished(
        self, release: Release, aws: Cloud, launch: Launch, stage: str
    ) -> None:
        source, node = self.restore(release, aws, stage), launch(zone=ZONE_B)
        printed = node.run(*MOVE, *SOON).ok().stdout.strip()
        assert [volume.id for volume in aws.volumes if volume.status != "deleting"] == [source.id, printed]
        assert len(aws.snapshots) == 1
        node.run(*UP, *SOON).ok(printed)
        assert node.read(f"{DATA}/db") == "precious"

    def test_no_stand_in_is_created_meanwhile(self, release: Release, aws: Cloud, node: Ec2Node) -> None:
        self.restore(release, aws, "snapshot-taken")
        node.run(*UP, *CREATE, *BRIEFLY).expect(3, VOLUME_ID)
        assert aws.changes() == []

    def test_a_finished_move_stays_finished(self, release: Release, aws: Cloud, node: Ec2Node) -> None:
        source = self.restore(release, aws, "finished")
        _, copy = aws.volumes
        node.run("up", "--id", source.id, "--mount", DATA, *SOON).expect(6, copy.id)
        assert node.run(*MOVE, *SOON).ok().stdout.strip() == copy.id
        assert aws.volumes == [source, copy]


class TestLocalStore:
    @pytest.fixture(autouse=True)
    def store(self, release: Release, machine: Node) -> None:
        release.unpack("local", machine.path(STATE))

    def test_its_volume_is_found_by_tag(self, release: Release, machine: Node) -> None:
        [shown] = machine.run(*UP, *LOCAL, *CREATE, *SOON, "--json").ok().json
        assert (shown["id"], shown["formatted"]) == (release.load("local")["volume"], False)
        assert machine.read(f"{DATA}/db") == "precious"

    def test_its_snapshot_is_restored(self, release: Release, machine: Node) -> None:
        restore = ("--create", "--from-snapshot", release.load("local")["snapshot"])
        machine.run("up", "--tag", "cluster=copy", "--mount", DATA, *LOCAL, *restore, *SOON).ok()
        assert machine.read(f"{DATA}/db") == "precious"


class TestUnits:
    @pytest.fixture(autouse=True)
    def units(self, release: Release, node: Ec2Node) -> None:
        releases.hide_the_hosts_units(node)
        release.unpack("units", node.path(UNITS))
        node.write("/etc/volinit.toml", (release.directory / "units.toml").read_text())

    def installed(self, node: Node) -> dict[str, str]:
        return {
            str(path): os.readlink(path) if path.is_symlink() else path.read_text()
            for path in node.path(UNITS).rglob("*")
            if path.is_symlink() or path.is_file()
        }

    def test_their_commands_still_run(self, aws: Cloud, node: Ec2Node) -> None:
        """An upgrade replaces the binary, and need not run `install`."""
        lines = node.read(f"{UNITS}/volinit-data.service").splitlines()
        settings = dict(line.split("=", 1) for line in lines if line.startswith("Exec"))
        volume = releases.add_the_volume(aws)
        node.spawn(*shlex.split(settings["ExecStart"])).wait().ok()
        assert node.has_mounted(volume, DATA)
        node.spawn(*shlex.split(settings["ExecStop"])).wait().ok()
        assert not node.mounted(DATA)

    def test_install_over_them_ends_as_a_first_install_does(self, node: Ec2Node) -> None:
        node.write("/etc/volinit.toml", node.read("/etc/volinit.toml").replace(DATA, "/srv/elsewhere"))
        node.run("install").ok()
        upgraded = self.installed(node)
        node.sh(f"rm -r {UNITS}/*")
        node.run("install").ok()
        assert upgraded == self.installed(node)

    def test_an_empty_config_removes_them(self, node: Ec2Node) -> None:
        assert self.installed(node)
        node.write("/etc/volinit.toml", "")
        node.run("install").ok()
        assert self.installed(node) == {}


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_a_utf_16_config_is_read(release: Release, aws: Cloud, node: Ec2Node, encoding: str) -> None:
    volume = aws.add_volume(WIDE_TAGS, files=FILES)
    node.write("/etc/volinit.toml", (release.directory / f"{encoding}.toml").read_bytes())
    node.run("up", *SOON).ok()
    assert node.has_mounted(volume, DATA)

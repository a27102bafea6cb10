"""`up --create`: only when nothing matches anywhere, and only once."""

import math
from collections.abc import Callable

import pytest

from support import MIB, wait_until
from support.aws import ALWAYS, ZONE_A, ZONE_B, Cloud, Ec2Node
from support.usual import BRIEFLY, CREATE, DATA, DOWN, FILES, TAGS, UP


def test_the_new_volume_gets_the_selectors_tags_in_the_same_call(
    aws: Cloud, launch: Callable[..., Ec2Node]
) -> None:
    node = launch({"member": "a*"}, zone=ZONE_B, root_tags=TAGS | {"member": "a*"})
    node.run(*UP, "--node-tag", "member", *CREATE).ok()
    [volume] = aws.volumes
    assert (volume.zone, volume.size, volume.type) == (ZONE_B, 1, "gp3")
    assert volume.tags.items() >= {"cluster": "prod", "member": "a*"}.items()
    assert node.has_mounted(volume, DATA)
    assert {"prod", "a*"} <= set(aws.calls("CreateVolume")[0].params.values())


@pytest.mark.parametrize("size", ["10", "10G", "10GB", "10GiB", "10g", "10 GiB", "10Gi"])
def test_sizes_mean_gib_however_they_are_written(aws: Cloud, node: Ec2Node, size: str) -> None:
    node.run(*UP, "--create", "--size", size).ok()
    assert [volume.size for volume in aws.volumes] == [10]


@pytest.mark.parametrize("state", ["held", "creating", "error"])
def test_no_stand_in_is_made_for_a_volume_that_is_not_free(aws: Cloud, node: Ec2Node, state: str) -> None:
    volume = aws.add_volume(
        TAGS, **({"attached_to": aws.add_instance()} if state == "held" else {"status": state})
    )
    result = node.run(*UP, *CREATE, *BRIEFLY)
    assert result.code != 0
    assert volume.id in result.stderr
    assert aws.volumes == [volume]


@pytest.mark.parametrize("how", ["lost", "error"])
def test_a_create_whose_reply_fails_makes_one_volume(aws: Cloud, node: Ec2Node, how: str) -> None:
    aws.on("DescribeVolumes", times=3).stale()
    rule = aws.on("CreateVolume")
    rule.drop(applied=True) if how == "lost" else rule.error("InternalError", applied=True)
    node.run(*UP, *CREATE).ok()
    assert len(aws.volumes) == 1


def test_a_run_killed_after_creating_is_finished_by_another_node(
    aws: Cloud, launch: Callable[..., Ec2Node]
) -> None:
    aws.on("DescribeVolumes", times=2).stale()
    aws.on("CreateVolume").hang(applied=True)
    killed = launch().start(*UP, *CREATE)
    wait_until(lambda: aws.volumes, "the new volume")
    killed.kill()
    launch().run(*UP, *CREATE).ok()
    assert len(aws.volumes) == 1


def test_racing_nodes_that_disagree_on_the_size_still_make_one(
    aws: Cloud, launch: Callable[..., Ec2Node]
) -> None:
    launch().run(*UP, *CREATE).ok()
    late = launch()
    aws.on("DescribeVolumes", times=2, instance=late.instance).reply(
        200, b"<DescribeVolumesResponse><volumeSet/></DescribeVolumesResponse>"
    )
    assert late.run(*UP, "--create", "--size", "2G", "--timeout", "8s").code != 0
    assert len(aws.volumes) == 1


@pytest.mark.parametrize("size", ["1G", "2G"], ids=["same-request", "other-request"])
def test_no_stand_in_is_made_for_a_volume_that_lost_its_tag(
    aws: Cloud, launch: Callable[..., Ec2Node], size: str
) -> None:
    launch().run(*UP, *CREATE).ok()
    [volume] = aws.volumes
    del volume.tags["cluster"]
    launch().run(*UP, "--create", "--size", size).expect(6, volume.id, "Tag it again")
    assert aws.volumes == [volume]


def test_a_dry_run_fails_where_creating_would(aws: Cloud, node: Ec2Node) -> None:
    node.run(*UP, "--create", "--from-snapshot", "latest", "--dry-run").expect(3, "no completed snapshot")
    moving = aws.add_volume({"volinit:aside:cluster": "prod"})
    node.run(*UP, *CREATE, "--dry-run").expect(3, moving.id)


class TestRacesAcrossZones:
    def test_the_oldest_wins_and_the_loser_formats_nothing(self, aws: Cloud, node: Ec2Node) -> None:
        aws.on("CreateVolume").before(lambda _: aws.add_volume(TAGS, zone=ZONE_B, created=aws.now() - 1))
        node.run(*UP, *CREATE, "--timeout", "6s").expect(3, ZONE_B)
        assert not node.mounted(DATA)
        assert "AttachVolume" not in aws.actions()

    def test_a_loser_that_was_killed_misleads_no_later_boot(
        self, aws: Cloud, launch: Callable[..., Ec2Node]
    ) -> None:
        in_a, in_b = launch(zone=ZONE_A), launch(zone=ZONE_B)
        gate = aws.on("CreateVolume", instance=in_b.instance).hold()
        loser = in_b.start(*UP, *CREATE)
        aws.wait_for_calls("CreateVolume")
        loser.kill()
        in_a.run(*UP, *CREATE).ok()
        gate.remove()
        winner, orphan = wait_until(lambda: len(aws.volumes) == 2 and aws.volumes, "the loser's volume")
        in_a.run(*DOWN).ok()

        assert launch(zone=ZONE_B).run(*UP, *CREATE, *BRIEFLY).code != 0
        assert orphan.is_zeros()
        replacement = launch(zone=ZONE_A)
        replacement.run(*UP, *CREATE).ok()
        assert replacement.has_mounted(winner, DATA)


def test_different_selectors_make_different_volumes(aws: Cloud, node: Ec2Node) -> None:
    node.run("up", "--tag", "a=b", "--tag", "c=d", "--mount", "/mnt/1", *CREATE).ok()
    flags = ("up", "--tag", "a=b,c=d", "--mount", "/mnt/2", *CREATE)
    node.run(*flags, "--accept", node.run(*flags).expect(6).stderr.split()[-1]).ok()
    assert len(aws.volumes) == 2


def test_a_new_volume_that_reads_cannot_see_yet_is_waited_for(aws: Cloud, node: Ec2Node) -> None:
    aws.on("DescribeVolumes", times=4).stale()
    node.run(*UP, *CREATE).ok()
    assert len(aws.volumes) == 1


def test_a_quota_is_reported(aws: Cloud, node: Ec2Node) -> None:
    aws.on("CreateVolume", times=ALWAYS).error("VolumeLimitExceeded")
    node.run(*UP, *CREATE).expect(5, "VolumeLimitExceeded")


def test_a_quota_error_for_a_volume_that_was_made_is_seen_through(aws: Cloud, node: Ec2Node) -> None:
    # volinit asks again only while no list shows the volume.
    lag = aws.on("DescribeVolumes", times=ALWAYS).stale()
    aws.on("CreateVolume").drop(applied=True)
    aws.on("CreateVolume", skip=1).before(lambda _: lag.remove())
    aws.on("CreateVolume", times=ALWAYS, skip=1).error("VolumeLimitExceeded")
    node.run(*UP, *CREATE).ok()
    assert len(aws.volumes) == 1


def test_the_right_to_tag_at_creation_is_named_when_it_is_missing(aws: Cloud, node: Ec2Node) -> None:
    aws.deny("CreateTags")
    node.run(*UP, *CREATE, *BRIEFLY).expect(5, "CreateTags")


class TestOptions:
    @pytest.mark.parametrize(
        ("flags", "expected"),
        [
            ("--size 20G --iops 4000 --throughput 250", ("gp3", 4000, 250)),
            ("--size 20G --volume-type gp2", ("gp2", None, None)),
            ("--size 125G --volume-type st1", ("st1", None, None)),
            ("--size 20G --volume-type io2 --iops 500", ("io2", 500, None)),
            ("--size 20G --volume-type io1 --iops-per-gib 10", ("io1", 200, None)),
            ("--size 4G --volume-type io1 --iops-per-gib 1", ("io1", 100, None)),
            ("--size 10G --volume-type io1 --iops-per-gib 999", ("io1", 500, None)),
            ("--size 2000G --volume-type io1 --iops-per-gib 50", ("io1", 64000, None)),
            ("--size 10G --iops-per-gib 10", ("gp3", 3000, 125)),
        ],
        ids=lambda value: value if isinstance(value, str) else "",
    )
    def test_type_and_speed(self, aws: Cloud, node: Ec2Node, flags: str, expected: tuple) -> None:
        aws.bytes_per_gib = 8 * MIB
        node.run(*UP, "--create", *flags.split()).ok()
        assert [(volume.type, volume.iops, volume.throughput) for volume in aws.volumes] == [expected]

    @pytest.mark.parametrize(
        "flags",
        [
            "--volume-type io2",
            "--volume-type gp2 --iops 100",
            "--volume-type io1 --iops 100 --throughput 200",
        ],
    )
    def test_a_combination_that_cannot_work_makes_nothing(
        self, aws: Cloud, node: Ec2Node, flags: str
    ) -> None:
        assert node.run(*UP, "--create", "--size", "10G", *flags.split()).code in (2, 5)
        assert aws.volumes == []


class TestEncryption:
    def test_with_the_default_key(self, aws: Cloud, node: Ec2Node) -> None:
        node.run(*UP, *CREATE, "--encrypted").ok()
        assert aws.volumes[0].encrypted

    @pytest.mark.parametrize("may_describe", [True, False], ids=["checked", "not-allowed-to-check"])
    def test_with_a_key_of_ones_own(self, aws: Cloud, node: Ec2Node, may_describe: bool) -> None:
        key = aws.add_key("alias/data")
        if not may_describe:
            aws.deny("kms:DescribeKey")
        node.run(*UP, *CREATE, "--kms-key", "alias/data").ok()
        assert aws.volumes[0].kms_key == key.arn

    @pytest.mark.parametrize("state", [None, "Disabled", "PendingDeletion"])
    def test_a_missing_or_disabled_key_is_caught_first(
        self, aws: Cloud, node: Ec2Node, state: str | None
    ) -> None:
        if state:
            aws.add_key("alias/data", state=state)
        node.run(*UP, *CREATE, "--kms-key", "alias/data").expect(5, "alias/data", state or "")
        assert aws.changes() == []

    def test_a_volume_that_vanishes_is_blamed_on_the_key_and_not_made_again(
        self, aws: Cloud, node: Ec2Node
    ) -> None:
        key = aws.add_key(granted=False)

        aws.delays.create = math.inf

        def vanish_once_seen(_: object) -> None:
            for volume in aws.volumes:
                aws.remove_volume(volume)

        aws.on("DescribeVolumes", times=ALWAYS).after(vanish_once_seen)
        node.run(*UP, *CREATE, "--kms-key", key.arn).expect(5, "KMS")
        assert len([call for call in aws.calls("CreateVolume") if not call.error]) == 1

    def test_one_that_vanishes_before_it_is_seen_is_explained_too(self, aws: Cloud, node: Ec2Node) -> None:
        key, aws.delays.create = aws.add_key(granted=False), 0
        node.run(*UP, *CREATE, "--kms-key", key.arn, "--timeout", "5s").expect(5, "KMS")
        key.granted = True
        node.run(*UP, *CREATE, "--kms-key", key.arn).ok()


class TestRestoring:
    def test_from_a_snapshot_into_another_zone_at_its_size(self, aws: Cloud, node: Ec2Node) -> None:
        snapshot = aws.add_snapshot(aws.add_volume(zone=ZONE_B, size=2, files=FILES))
        node.run(*UP, "--create", "--from-snapshot", snapshot.id).ok()
        assert node.read(f"{DATA}/db") == "precious"
        assert aws.volumes[1].size == 2

    def test_latest_is_the_newest_completed_one_of_ours_with_the_tags(
        self, aws: Cloud, node: Ec2Node
    ) -> None:
        right, wrong, now = aws.add_volume(files=FILES), aws.add_volume(), aws.now()
        aws.add_snapshot(wrong, TAGS, started=now - 500)
        snapshot = aws.add_snapshot(right, TAGS, started=now - 400)
        aws.add_snapshot(wrong, TAGS, started=now - 300, owner="999999999999")
        aws.add_snapshot(wrong, TAGS, started=now - 200, state="pending")
        aws.add_snapshot(wrong, {"cluster": "test"}, started=now - 100)
        aws.remove_volume(right)
        aws.page_size, aws.empty_pages = 1, True
        node.run(*UP, "--create", "--from-snapshot", "latest").ok(snapshot.id)
        assert node.read(f"{DATA}/db") == "precious"

    @pytest.mark.parametrize("snapshot", ["latest", "snap-0123456789abcdef0"])
    def test_no_snapshot_is_an_error_and_not_an_empty_volume(
        self, aws: Cloud, node: Ec2Node, snapshot: str
    ) -> None:
        result = node.run(*UP, *CREATE, "--from-snapshot", snapshot, *BRIEFLY)
        assert result.code in (3, 5)
        assert "snapshot" in result.stderr.lower()
        assert aws.volumes == []

    def test_the_live_volume_beats_any_snapshot(self, aws: Cloud, node: Ec2Node) -> None:
        volume = aws.add_volume(TAGS, files=FILES)
        aws.add_snapshot(volume, TAGS)
        node.run(*UP, "--create", "--from-snapshot", "latest").ok()
        assert aws.volumes == [volume]

    def test_a_snapshot_that_reads_blank_is_not_formatted(self, aws: Cloud, node: Ec2Node) -> None:
        node.run(*UP, "--create", "--from-snapshot", aws.add_snapshot(aws.add_volume()).id).expect(6)
        assert aws.volumes[1].is_zeros()

    def test_a_larger_restore_is_grown_and_mounts_beside_its_source(self, aws: Cloud, node: Ec2Node) -> None:
        source = aws.add_volume(fs="xfs")
        snapshot = aws.add_snapshot(source)
        node.run("up", "--id", source.id, "--mount", "/mnt/source").ok()
        node.run(*UP, "--create", "--size", "3G", "--from-snapshot", snapshot.id).ok()
        assert int(node.sh(f"df -BM --output=size {DATA} | tr -dc 0-9")) > 2048

    def test_from_a_volume(self, aws: Cloud, node: Ec2Node) -> None:
        source = aws.add_volume(files=FILES, attached_to=aws.add_instance())
        node.run(*UP, "--create", "--from-volume", source.id).ok()
        assert node.has_mounted(aws.volumes[1], DATA)
        assert node.read(f"{DATA}/db") == "precious"


ALLOWED = {"volinit:format": "allowed"}


class TestFormatTagged:
    def test_a_blank_volume_without_the_tag_is_left_alone(self, aws: Cloud, node: Ec2Node) -> None:
        volume = aws.add_volume(TAGS | {"volinit:format": "no"})
        node.run(*UP, "--format", "tagged").expect(6, "volinit:format")
        assert volume.is_zeros()

    def test_the_tag_is_removed_before_the_first_mount(self, aws: Cloud, node: Ec2Node) -> None:
        volume, mounts = aws.add_volume(TAGS | ALLOWED), []
        aws.on("DeleteTags").before(lambda _: mounts.append(node.mounted(DATA)))
        node.run(*UP, "--format", "tagged").ok()
        assert (volume.tags, mounts) == (TAGS, [None])

    def test_nothing_is_mounted_until_the_tag_is_gone(self, aws: Cloud, node: Ec2Node) -> None:
        volume = aws.add_volume(TAGS | ALLOWED)
        aws.deny("DeleteTags")
        node.run(*UP, "--format", "tagged", *BRIEFLY).expect(5, "DeleteTags")
        assert not node.mounted(DATA)
        aws.deny()
        node.run(*UP, "--format", "tagged").ok()
        assert volume.tags == TAGS

    def test_the_tag_does_not_permit_formatting_over_data(self, aws: Cloud, node: Ec2Node) -> None:
        volume = aws.add_volume(TAGS | ALLOWED, files=FILES)
        node.run(*UP, "--format", "tagged").ok()
        assert node.read(f"{DATA}/db") == "precious"
        assert volume.tags == TAGS


class TestLaterLife:
    def test_a_role_that_may_tag_only_at_creation_keeps_its_data(
        self, aws: Cloud, launch: Callable[..., Ec2Node]
    ) -> None:
        aws.on("CreateTags", times=ALWAYS).error("UnauthorizedOperation")
        first, second = launch(), launch()
        first.run(*UP, *CREATE).ok()
        first.write(f"{DATA}/db", "precious")
        first.run(*DOWN).ok()
        second.run(*UP, *CREATE).ok()
        assert second.read(f"{DATA}/db") == "precious"

    def test_a_volume_with_data_never_loses_to_an_older_one_that_is_tagged_later(
        self, aws: Cloud, launch: Callable[..., Ec2Node]
    ) -> None:
        aws.on("CreateTags", times=ALWAYS).error("UnauthorizedOperation")
        first, older = launch(), aws.add_volume(created=aws.now() - 60)
        first.run(*UP, *CREATE).ok()
        first.run(*DOWN).ok()
        older.tags.update(TAGS)
        assert launch().run(*UP, *CREATE).code in (6, 8)
        assert older.is_zeros()


def test_creations_that_keep_being_undone_end_at_the_deadline(
    aws: Cloud, launch: Callable[..., Ec2Node]
) -> None:
    launch().run(*UP, "--pool", *CREATE, "--pool-size", "1").ok()
    # The slot now looks open, but its token still leads to this volume, which is held.
    del aws.volumes[0].tags["volinit:slot"]
    launch().run(*UP, "--pool", *CREATE, "--pool-size", "2", *BRIEFLY).expect(4, "volinit:slot")
    assert len(aws.volumes) == 1
    assert len(aws.calls("CreateVolume")) < 20

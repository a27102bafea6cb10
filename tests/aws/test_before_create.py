"""`--create` makes no stand-in for a volume that has the data, and refuses nothing that is harmless."""

import re
from collections.abc import Callable

import pytest

from support.aws import ALWAYS, ZONE_B, Cloud, Ec2Node, Volume
from support.node import Node
from support.usual import BRIEFLY, CREATE, DATA, DOWN, FILES, TAGS, UP, VOLUME

Launch = Callable[..., Ec2Node]
REAL = {"app": "db", "env": "prod", "Name": "db-data", "ManagedBy": "terraform"}
LATEST = ("--create", "--from-snapshot", "latest")
POOL = (*VOLUME, *CREATE, "--pool", "--pool-size", "3")


def selecting(*tags: str) -> tuple[str, ...]:
    return (*(word for tag in tags for word in ("--tag", tag)), "--mount", DATA)


def token_in(text: str) -> str:
    [token] = set(re.findall(r"--accept (\w{10})\b", text))
    return token


def refused(aws: Cloud, node: Ec2Node, flags: tuple[str, ...], *facts: str) -> str:
    """The token with which all three commands refuse."""
    before = aws.volumes
    checked = node.run("check", *flags).expect(1).stdout
    dry = node.run("up", *flags, "--dry-run").expect(6, *facts).stderr
    real = node.run("up", *flags).expect(6, *facts).stderr
    assert aws.volumes == before and not node.mounted(DATA)
    return token_in(checked + dry + real)


def created(aws: Cloud, node: Ec2Node, flags: tuple[str, ...]) -> Volume:
    """The volume that `up` makes, after the other two commands have agreed to it."""
    before = aws.volumes
    node.run("check", *flags).ok()
    node.run("up", *flags, "--dry-run").ok()
    assert "warning" not in node.run("up", *flags).ok().stderr
    [new] = [volume for volume in aws.volumes if volume not in before]
    assert node.has_mounted(new, DATA)
    return new


def back_up(node: Ec2Node, volume: Volume) -> None:
    node.run("snapshot", "create", "--id", volume.id, "--no-freeze").ok()


def lose(aws: Cloud, node: Ec2Node, volume: Volume) -> None:
    node.shut_down()
    aws.terminate(node.instance)
    aws.remove_volume(volume)


class TestNearMatches:
    @pytest.mark.parametrize(
        "tags",
        [
            ["app=db,env=prod"],
            ["app=db env=prod"],
            ["app:db"],
            ["app:db,env:prod"],
            ["app=db."],
            ["app=DB"],
            ["App=db"],
            ["app=dbb"],
            ['app="db"'],
            ["app=db\u200b"],
            ["tag:app=db"],
            ["Key=app,Value=db"],
            ["app="],
            ["app=db", "env=prdo"],
            ["app=db", "evn=prod"],
            ["app=DB", "env=Prod"],
            ["app=db", "env=prod", "role=data"],
            ["app=db", "team=${TEAM}"],
        ],
        ids=str,
    )
    def test_a_slip(self, aws: Cloud, node: Ec2Node, tags: list[str]) -> None:
        real = aws.add_volume(REAL, zone=ZONE_B)
        refused(aws, node, (*selecting(*tags), *CREATE), real.id)

    @pytest.mark.parametrize(
        "tags", [["app=db,env=prod"], ["app:db"], ["app=db."], ["App=DB"], ["app=db", "role=data"]], ids=str
    )
    def test_in_an_account_of_many_pages(self, aws: Cloud, node: Ec2Node, tags: list[str]) -> None:
        for number in range(6):
            aws.add_volume({"other": str(number)}, id=f"vol-{number:017}")
        real = aws.add_volume(REAL)
        aws.page_size = 3
        node.run("up", *selecting(*tags), *CREATE).expect(6, real.id)

    def test_two_more_tags_than_a_volume_that_has_no_others(self, aws: Cloud, node: Ec2Node) -> None:
        real = aws.add_volume({"app": "db", "Name": "db"})
        refused(aws, node, (*selecting("app=db", "env=prod", "role=data"), *CREATE), real.id)

    @pytest.mark.parametrize("real_tags", [REAL, REAL | {"role": "Data"}], ids=["lacks", "spelling"])
    def test_a_first_format(self, aws: Cloud, launch: Launch, real_tags: dict[str, str]) -> None:
        real = aws.add_volume(real_tags, files=FILES)
        blank = aws.add_volume({"app": "db", "role": "data"})
        node, flags = launch(), selecting("app=db", "role=data")
        token = node.run("up", *flags).expect(6, real.id, blank.id, "not formatted").token
        assert blank.is_zeros() and refused(aws, node, flags) == token
        node.run("up", *flags, "--accept", token).ok("formatted")

    def test_a_first_format_beside_other_services(self, aws: Cloud, node: Ec2Node) -> None:
        aws.add_volume({"app": "db", "role": "wal"})
        aws.add_volume(REAL, attached_to=aws.add_instance())
        aws.add_volume({"app": "db", "role": "data"})
        node.run("up", *selecting("app=db", "role=data")).ok("formatted")

    def test_a_slip_with_a_snapshot(self, aws: Cloud, node: Ec2Node) -> None:
        real = aws.add_volume(REAL, files=FILES)
        flags = (*selecting("app=DB"), "--create", "--from-snapshot", aws.add_snapshot(real).id)
        refused(aws, node, flags, real.id)

    def test_a_token_serves_every_node_and_no_other_volume(self, aws: Cloud, launch: Launch) -> None:
        aws.add_volume(REAL)
        flags = (*selecting("app=db", "role=data"), *CREATE)
        flags += ("--accept", refused(aws, launch(), flags))
        other = aws.add_volume({"app": "db"})
        refused(aws, launch(), flags)
        aws.remove_volume(other)
        created(aws, launch(zone=ZONE_B), flags)

    @pytest.mark.parametrize("size", ["1G", "2G"], ids=["same-request", "other-request"])
    def test_a_token_gives_up_a_volume_that_lost_its_tags(
        self, aws: Cloud, launch: Launch, size: str
    ) -> None:
        old = created(aws, launch(), (*VOLUME, *CREATE))
        del old.tags["cluster"]
        flags = (*VOLUME, "--create", "--size", size)
        created(aws, launch(), (*flags, "--accept", refused(aws, launch(), flags, old.id)))

    @pytest.mark.parametrize(
        ("tag", "fact"),
        [
            ("app=db,env=prod", "--tag app=db --tag env=prod"),
            ("Key=app,Value=db", "meant --tag app=db"),
            ("app='db'", "meant --tag app=db"),
            ("app=", "app=VALUE"),
            ("app=${APP}", "app=VALUE"),
            ("app={{ app }}", "app=VALUE"),
            ("member=etcd-", "member=VALUE"),
        ],
    )
    def test_a_tag_that_looks_mistyped(self, aws: Cloud, node: Ec2Node, tag: str, fact: str) -> None:
        node.run("up", *selecting(tag), "--dry-run").expect(3, fact)
        flags = (*selecting(tag), *CREATE)
        node.run("up", *flags, "--dry-run").ok("warning", fact)
        aws.add_volume({tag.split("=")[0]: "another"})
        created(aws, node, (*flags, "--accept", refused(aws, node, flags, fact)))

    @pytest.mark.parametrize(
        ("theirs", "ours"),
        [
            ({"app": "db", "env": "prod"}, ["app=db", "env=staging"]),
            ({"app": "db", "role": "data"}, ["app=db", "role=wal"]),
            ({"app": "db", "env": "prod"}, ["app=web", "env=prod", "role=data"]),
            ({"member": "etcd-a"}, ["member=etcd-b"]),
            ({"member": "1"}, ["member=2"]),
            ({"member": "1"}, ["member=12"]),
            ({"member": "a"}, ["member=aa"]),
            ({"env": "prod", "service": "ci"}, ["app=db", "env=prod", "role=data"]),
            ({}, ["owner=o'brien", "team:name=a b"]),
        ],
        ids=str,
    )
    def test_a_sibling_is_free(
        self, aws: Cloud, node: Ec2Node, theirs: dict[str, str], ours: list[str]
    ) -> None:
        aws.add_volume(theirs)
        created(aws, node, (*selecting(*ours), *CREATE))

    def test_root_disks_are_free(self, aws: Cloud, launch: Launch) -> None:
        for tags in (TAGS, TAGS | {"member": "a"}):
            aws.add_instance(root_tags=tags).root.attachments[0].delete_on_termination = False
        created(aws, launch(root_tags=TAGS), (*VOLUME, "--tag", "member=a", *CREATE))

    @pytest.mark.parametrize("first", ['"app=db"', '["app=db", "role=data"]'])
    def test_the_configs_other_volume_is_free(self, aws: Cloud, node: Ec2Node, first: str) -> None:
        tables = {"data": first, "wal": '["app=db", "role=wal"]'}
        node.write(
            "/etc/volinit.toml",
            "".join(
                f'[volume.{name}]\ntag = {tags}\nmount = "/mnt/{name}"\ncreate = true\nsize = 1\n'
                for name, tags in tables.items()
            ),
        )
        for name in tables:
            node.run("check", name).ok()
            node.run("up", name, "--dry-run").ok()
            node.run("up", name).ok()
        assert len(aws.volumes) == 2

    def test_a_pool_that_has_members_is_spelt_right(self, aws: Cloud, node: Ec2Node) -> None:
        aws.add_volume({"cluster": "Prod"})
        refused(aws, node, POOL)
        aws.add_volume(TAGS, attached_to=aws.add_instance())
        created(aws, node, POOL)

    def test_nothing_is_created_while_any_list_shows_a_match(self, aws: Cloud, node: Ec2Node) -> None:
        empty = aws.view()
        volume = aws.add_volume(TAGS, files=FILES)
        aws.on("DescribeVolumes").stale(empty)
        node.run(*UP, *CREATE).ok()
        assert aws.volumes == [volume]


class TestSets:
    @pytest.fixture
    def lost(self, aws: Cloud, node: Ec2Node) -> Volume:
        volume = aws.add_volume(TAGS, files=FILES)
        back_up(node, volume)
        aws.remove_volume(volume)
        aws.log.clear()
        return volume

    def test_a_token_does_not_excuse_a_later_loss(self, aws: Cloud, launch: Launch, lost: Volume) -> None:
        flags: tuple[str, ...] = (*VOLUME, *CREATE)
        flags += ("--accept", refused(aws, launch(), flags, lost.id, "volinit restore"))
        node = launch()
        second = created(aws, node, flags)
        back_up(node, second)
        lose(aws, node, second)
        assert refused(aws, launch(), flags, second.id) != flags[-1]

    def test_nor_another_blank_volume(self, aws: Cloud, launch: Launch, lost: Volume) -> None:
        first, node = aws.add_volume(TAGS), launch()
        token = node.run(*UP).expect(6, lost.id).token
        node.run(*UP, "--accept", token).ok()
        lose(aws, node, first)
        aws.add_volume(TAGS)
        launch().run(*UP, "--accept", token).expect(6, lost.id)

    def test_only_this_selectors_sets_are_asked_for(self, aws: Cloud, node: Ec2Node, lost: Volume) -> None:
        aws.add_snapshot(aws.add_volume(), {"cluster": "test"})
        node.run("up", *selecting("cluster=test"), *CREATE).ok()
        [call] = aws.calls("DescribeSnapshots")
        assert {"test", "volinit:set"} <= set(call.params.values())

    def test_a_restore_is_free(self, aws: Cloud, node: Ec2Node, lost: Volume) -> None:
        created(aws, node, (*VOLUME, *LATEST))
        assert node.read(f"{DATA}/db") == "precious"

    def test_a_denial_is_free_and_is_not_waited_out(self, aws: Cloud, node: Ec2Node, lost: Volume) -> None:
        aws.deny("DescribeSnapshots")
        assert "may not list snapshots" in node.run("check", *VOLUME, *CREATE).ok().stdout
        aws.log.clear()
        node.run(*UP, *CREATE).ok()
        assert len(aws.calls("DescribeSnapshots")) == 1

    def test_a_failed_answer_is_no_yes(self, aws: Cloud, node: Ec2Node, lost: Volume) -> None:
        aws.on("DescribeSnapshots", times=ALWAYS).error("InternalError")
        node.run(*UP, *CREATE, *BRIEFLY).expect(5, "DescribeSnapshots")
        assert aws.volumes == []

    def test_a_pool_grows_beside_its_sets_but_replaces_no_lost_member(
        self, aws: Cloud, launch: Launch
    ) -> None:
        first = launch()
        member = created(aws, first, POOL)
        back_up(first, member)
        created(aws, launch(), POOL)
        lose(aws, first, member)
        created(aws, launch(), (*POOL, "--accept", refused(aws, launch(), POOL, member.id)))


class TestFromSnapshot:
    @pytest.fixture
    def live(self, aws: Cloud, node: Ec2Node) -> Volume:
        volume = aws.add_volume(TAGS, files=FILES)
        back_up(node, volume)
        return volume

    @pytest.mark.parametrize("by_id", [False, True], ids=["latest", "id"])
    def test_of_a_volume_that_has_only_lost_its_tags(
        self, aws: Cloud, node: Ec2Node, live: Volume, by_id: bool
    ) -> None:
        live.tags.clear()
        flags = (*VOLUME, "--create", "--from-snapshot", aws.snapshots[0].id if by_id else "latest")
        created(aws, node, (*flags, "--accept", refused(aws, node, flags, live.id, "lost its tags")))

    def test_again_after_the_restored_volume_lost_its_tags(
        self, aws: Cloud, launch: Launch, live: Volume
    ) -> None:
        aws.remove_volume(live)
        restored = created(aws, launch(), (*VOLUME, *LATEST))
        del restored.tags["cluster"]
        refused(aws, launch(), (*VOLUME, *LATEST), restored.id)

    @pytest.mark.parametrize("tags", [["drill=1"], ["cluster=prod", "drill=1"]], ids=str)
    def test_a_drill_is_free(self, aws: Cloud, node: Ec2Node, live: Volume, tags: list[str]) -> None:
        created(aws, node, (*selecting(*tags), "--create", "--from-snapshot", aws.snapshots[0].id))

    def test_of_a_volume_that_a_move_replaced_is_free(self, aws: Cloud, node: Ec2Node, live: Volume) -> None:
        live.tags.clear()
        live.tags["volinit:move"] = "1:to:vol-0123456789abcdef0"
        created(aws, node, (*VOLUME, *LATEST))


class TestReplacedVolumes:
    def test_volume_attach(self, aws: Cloud, node: Ec2Node) -> None:
        old = aws.add_volume(TAGS, files=FILES)
        node.run("volume", "move", old.id, "--zone", ZONE_B).ok()
        node.run("volume", "attach", old.id).expect(6, aws.volumes[-1].id)
        assert not old.holders

    def test_a_pool_passes_it_over(self, aws: Cloud, node: Ec2Node) -> None:
        old = aws.add_volume(TAGS | {"volinit:move": "1:to:vol-0123456789abcdef0"}, files=FILES)
        node.run(*UP, "--pool", *BRIEFLY).expect(4, old.id)
        assert not old.holders

    def test_the_clouds_token_leads_back_to_it(self, aws: Cloud, launch: Launch) -> None:
        first = launch()
        old = created(aws, first, (*VOLUME, *CREATE))
        first.run(*DOWN).ok()
        del old.tags["cluster"]
        old.tags["volinit:move"] = "1:to:vol-0123456789abcdef0"
        launch().run(*UP, *CREATE).expect(6, old.id, "vol-0123456789abcdef0")
        assert not old.holders


def test_no_match_names_the_region_and_how_to_make_the_volume(aws: Cloud, node: Ec2Node) -> None:
    node.run(*UP, "--timeout", "1s").expect(3, f"region {aws.region}", "--create")
    node.run(*UP, "--dry-run").expect(3, f"region {aws.region}", "--create")


@pytest.mark.parametrize("provider", ["hetzner", "gce", "digitalocean"])
def test_a_cloud_without_an_api_keeps_no_attach(machine: Node, provider: str) -> None:
    flags = ("up", "--provider", provider, "--id", "123", "--no-attach", "--mount", DATA)
    for more in (("--timeout", "1s"), ("--dry-run",)):
        assert "drop" not in machine.run(*flags, *more).expect(4, "own tools").stderr

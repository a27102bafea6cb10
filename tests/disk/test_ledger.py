"""The ledger: what a new node refuses by the stamps alone, and what it must not."""

from collections.abc import Callable
from dataclasses import dataclass

import pytest

from support import MIB
from support.aws import ZONE_B, Cloud, Ec2Node, Volume
from support.kills import trace
from support.node import Node
from support.pair import CONFIG, ROLES, add_pair, back_up, rows, selectable, write_row
from support.process import Result
from support.usual import CREATE, DATA, DOWN, FILES, TAGS, UP

FILE = "/etc/volinit.toml"
ORDERS = pytest.mark.parametrize(
    "order", [(), ROLES, ROLES[::-1]], ids=["at once", "data first", "wal first"]
)
COPYING = CONFIG.replace("mount =", 'existing-files = "copy"\nmount =')


def stamp_as_version_1(node: Ec2Node, path: str) -> None:
    stamp = f'{{"version":1,"mounts":[{{"at":"{path}","shows":""}}]}}'
    node.sh('setfattr -n trusted.volinit -v "0x$1" "$2"', stamp.encode().hex(), path)


def boot(node: Ec2Node, order: tuple[str, ...] = (), *flags: str) -> Result:
    """One run, or one for each volume. It has failed if any has."""
    results = [node.run("up", name, *flags) for name in order] or [node.run("up", *flags)]
    return max(results, key=lambda result: result.code)


@dataclass
class Fleet:
    aws: Cloud
    node: Ec2Node
    launch: Callable[..., Ec2Node]

    def replace_node(self, config: str = CONFIG, **fields: str) -> Ec2Node:
        self.node.shut_down()
        self.aws.terminate(self.node.instance)
        self.node = self.launch(**fields)
        self.node.write(FILE, config)
        return self.node

    def give_tags(self, old: Volume, new: Volume) -> Volume:
        new.tags, old.tags = old.tags, new.tags
        return new


@pytest.fixture
def fleet(aws: Cloud, node: Ec2Node, launch: Callable[..., Ec2Node]) -> Fleet:
    aws.bytes_per_gib = 32 * MIB
    return Fleet(aws, node, launch)


@pytest.fixture
def pair(fleet: Fleet) -> list[Volume]:
    """Each was brought up by a run of its own, and has a row."""
    volumes = add_pair(fleet.aws, fleet.node)
    boot(fleet.node, ROLES).ok()
    write_row(fleet.node, "first")
    return volumes


class TestLineage:
    @ORDERS
    @pytest.mark.parametrize("files", [None, FILES], ids=["blank", "stranger"])
    def test_a_stand_in_is_refused_until_the_tags_are_back(
        self, fleet: Fleet, pair: list[Volume], order: tuple[str, ...], files: dict[str, str] | None
    ) -> None:
        node = fleet.replace_node()
        stand_in = fleet.give_tags(pair[1], fleet.aws.add_volume(files=files))
        assert boot(node, order).expect(6, pair[1].id).token == boot(node, order).expect(6).token
        if not files and order != ROLES[::-1]:
            assert stand_in.is_zeros()
        node.reboot()
        fleet.give_tags(stand_in, pair[1])
        boot(node, order).ok()
        assert rows(node) == ["first", "first"]

    @ORDERS
    def test_swapped_tags(self, fleet: Fleet, pair: list[Volume], order: tuple[str, ...]) -> None:
        node = fleet.replace_node()
        fleet.give_tags(*pair)
        boot(node, order).expect(6)
        assert not node.mounted("/mnt/data") and not node.mounted("/mnt/wal")

    @ORDERS
    def test_swapped_copies_that_are_no_companions(self, fleet: Fleet, order: tuple[str, ...]) -> None:
        config = CONFIG.replace("[volume.wal]", 'before = "a.service"\n[volume.wal]') + 'before = "b.service"'
        originals = add_pair(fleet.aws)
        boot(fleet.replace_node(config)).ok()
        write_row(fleet.node, "first")
        node = fleet.replace_node(config)
        fleet.give_tags(*(fleet.give_tags(old, fleet.aws.copy_volume(old, {})) for old in originals))
        for _ in range(2):
            boot(node, order).expect(6, "last showed")

        tokens: set[str] = set()
        for _ in range(3):
            tokens |= set(boot(node, order, *(f"--accept={token}" for token in tokens)).tokens)
        for _ in range(2):
            boot(fleet.replace_node(config), order).ok()

    def test_a_record_outlives_the_move_of_its_selector(self, fleet: Fleet, pair: list[Volume]) -> None:
        fleet.node.sh("setfattr -x trusted.volinit /mnt/wal")
        fleet.node.reboot()
        stand_in = fleet.give_tags(pair[0], fleet.aws.add_volume(files=FILES))
        fleet.give_tags(stand_in, pair[1])
        swapped = CONFIG.replace("role=data", "role=x").replace("role=wal", "role=data")
        fleet.node.write(FILE, swapped.replace("role=x", "role=wal"))
        boot(fleet.node, ROLES[::-1]).expect(6, "/mnt/data last showed")

    def test_swapped_copies_serve_once_accepted(self, fleet: Fleet, pair: list[Volume]) -> None:
        node = fleet.replace_node()
        fleet.give_tags(*(fleet.give_tags(old, fleet.aws.copy_volume(old, {})) for old in pair))
        boot(node, (), *(f"--accept={token}" for token in node.run("up").expect(6).tokens)).ok()
        boot(fleet.replace_node(CONFIG.replace("/mnt/wal", "/mnt/moved"))).expect(6, "/mnt/wal")

    def test_nothing_is_created_for_a_lost_companion(self, fleet: Fleet, pair: list[Volume]) -> None:
        node = fleet.replace_node(CONFIG.replace("mount =", 'create = true\nsize = "1G"\nmount ='))
        fleet.aws.remove_volume(pair[1])
        token = boot(node).expect(6, pair[1].id).token
        assert fleet.aws.volumes == pair[:1]
        boot(node, (), "--accept", token).ok()

    @ORDERS
    def test_a_token_is_needed_once_and_for_one_loss(
        self, fleet: Fleet, pair: list[Volume], order: tuple[str, ...]
    ) -> None:
        node = fleet.replace_node()
        second = fleet.give_tags(pair[1], fleet.aws.add_volume())
        token = boot(node, order).expect(6).token
        accepting = f'{CONFIG}accept = "{token}"\n' if order else f'accept = ["{token}"]\n{CONFIG}'
        boot(fleet.replace_node(accepting), order).ok()
        boot(fleet.replace_node(), order[::-1]).ok()

        node = fleet.replace_node(accepting)
        fleet.give_tags(second, pair[1])
        boot(node, order, "--accept", boot(node, order).expect(6).token).ok()
        node = fleet.replace_node(accepting)
        fleet.give_tags(pair[1], second)
        assert boot(node, order).expect(6).token != token

    @ORDERS
    def test_what_an_erase_made_is_free(
        self, fleet: Fleet, pair: list[Volume], order: tuple[str, ...]
    ) -> None:
        fleet.node.reboot()
        fleet.node.run("format", "--erase", "--id", pair[1].id).ok()
        for _ in range(2):
            boot(fleet.replace_node(), order).ok()

    def test_a_mkfs_by_hand_is_not(self, fleet: Fleet, pair: list[Volume]) -> None:
        fleet.node.reboot()
        fleet.node.sh('mkfs.ext4 -qF "$1"', fleet.node.device(pair[1]))
        boot(fleet.replace_node()).expect(6, "empty")

    def test_nor_an_erased_volume_with_other_files(self, fleet: Fleet, pair: list[Volume]) -> None:
        spare = fleet.aws.add_volume(attached_to=fleet.node.instance)
        fleet.node.run("format", "--erase", "--id", spare.id).ok()
        fleet.node.sh('mount "$1" /srv; touch /srv/foreign; umount /srv', fleet.node.device(spare))
        fleet.give_tags(pair[1], spare)
        boot(fleet.replace_node()).expect(6, "another file system")

    @ORDERS
    def test_the_original_of_a_move_by_hand_is_outdated(
        self, fleet: Fleet, pair: list[Volume], order: tuple[str, ...]
    ) -> None:
        node = fleet.replace_node()
        copy = fleet.give_tags(pair[0], fleet.aws.copy_volume(pair[0], {}))
        boot(node, order).ok()
        node = fleet.replace_node()
        fleet.give_tags(copy, pair[0])
        boot(node, order, "--accept", boot(node, order).expect(6, "before it was copied").token).ok()
        boot(fleet.replace_node(), order).ok()

    def test_also_where_the_mount_point_moves_with_the_upgrade(
        self, fleet: Fleet, pair: list[Volume]
    ) -> None:
        node = fleet.node
        stamp_as_version_1(node, "/mnt/data")
        node.reboot()
        copy = fleet.give_tags(pair[0], fleet.aws.copy_volume(pair[0], {}))
        node.write(FILE, CONFIG.replace("/mnt/data", "/mnt/data/below"))
        boot(node, (), "--new-layout").ok()
        node = fleet.replace_node()
        fleet.give_tags(copy, pair[0])
        boot(node).expect(6, "before it was copied")

    def test_but_not_by_a_start_that_failed(self, fleet: Fleet, pair: list[Volume]) -> None:
        node = fleet.replace_node(CONFIG + 'subdir = "other"')
        copy = fleet.give_tags(pair[0], fleet.aws.copy_volume(pair[0], {}))
        boot(node).expect(6, "would now show")
        node.reboot()
        node.write(FILE, CONFIG)
        fleet.give_tags(copy, pair[0])
        boot(node).ok()

    def test_an_unused_copy_of_the_same_image(self, aws: Cloud, node: Ec2Node) -> None:
        first = aws.add_volume(TAGS, fs="ext4")
        second = aws.copy_volume(first, {})
        node.run(*UP).ok()
        node.reboot()
        second.tags, first.tags = first.tags, {}
        node.run(*UP).expect(6, "before its first use")

    def test_a_refusal_takes_no_witness_away(self, fleet: Fleet, pair: list[Volume]) -> None:
        fleet.node.reboot()
        fleet.give_tags(pair[1], fleet.aws.add_volume(files=FILES))
        for order in (("wal",), (), ("data",), ("wal",)):
            boot(fleet.node, order)
        assert not fleet.node.mounted("/mnt/wal")

    def test_a_throttled_question_is_no_answer(self, fleet: Fleet, pair: list[Volume]) -> None:
        back_up(fleet.node, "saved")
        node = fleet.replace_node()
        stand_in = fleet.give_tags(pair[1], fleet.aws.add_volume())
        fleet.aws.on("DescribeSnapshots").error("RequestLimitExceeded")
        node.run("up", "wal").expect(6, "has backups")
        assert stand_in.is_zeros()

    def test_a_new_uuid_for_the_same_files_is_free(self, fleet: Fleet, pair: list[Volume]) -> None:
        fleet.node.reboot()
        fleet.node.sh('e2fsck -fy "$1"; tune2fs -U random "$1"', fleet.node.device(pair[1]))
        boot(fleet.node, ROLES).ok()
        assert rows(fleet.node) == ["first", "first"]

    @pytest.mark.parametrize(
        "keys", [("optional = true", ""), ('before = "a.service"', 'before = "b.service"')]
    )
    def test_volumes_that_are_no_companions(self, fleet: Fleet, keys: tuple[str, str]) -> None:
        config = CONFIG.replace("[volume.wal]", f"{keys[1]}\n[volume.wal]") + keys[0]
        _, wal = add_pair(fleet.aws)
        boot(fleet.replace_node(config)).ok()
        fleet.give_tags(wal, fleet.aws.add_volume())
        boot(fleet.replace_node(config)).ok()

    @pytest.mark.parametrize("path", ["/mnt/a/data/below", "/mnt/a"])
    def test_a_mount_point_near_a_remembered_one(self, aws: Cloud, node: Ec2Node, path: str) -> None:
        aws.add_volume(TAGS, files=FILES)
        other = aws.add_volume(files=FILES)
        node.run(*UP[:-1], "/mnt/a/data").ok()
        node.reboot()
        node.run("up", "--id", other.id, "--mount", path).expect(6, "/mnt/a/data last showed")
        node.run(*UP[:-1], path).expect(6, "/mnt/a/data showed")

    def test_a_record_with_a_disks_name(self, fleet: Fleet, pair: list[Volume]) -> None:
        node = fleet.node
        node.sh(f"sed -i s/{pair[1].id}/etcd_main.1/ /var/lib/volinit/records/*")
        node.reboot()
        fleet.give_tags(pair[1], fleet.aws.add_volume())
        node.run("up", "wal").expect(6, "the data of etcd_main.1")


def restore_alone(node: Node, name: str, source: str) -> None:
    command = ("restore", name, "--from-snapshot", source)
    node.run(*command, "--accept", node.run(*command).expect(6, "belongs with").token).ok()


class TestMoments:
    @ORDERS
    def test_one_set_and_a_move_are_free(
        self, fleet: Fleet, pair: list[Volume], order: tuple[str, ...]
    ) -> None:
        name = back_up(fleet.node, "saved")
        write_row(fleet.node, "later")
        fleet.node.run("down").ok()
        fleet.node.run("restore", "--from-snapshot", name).ok()
        boot(fleet.replace_node(), order).ok()
        assert rows(fleet.node) == ["saved", "saved"]
        name = back_up(fleet.node, "moved")
        fleet.node.run("down").ok()
        fleet.node.run("restore", "--from-snapshot", name).ok()
        boot(fleet.node, order).ok()
        fleet.node.run("down").ok()
        for volume in selectable(fleet.aws):
            fleet.node.run("volume", "move", volume.id, "--zone", ZONE_B).ok()
        boot(fleet.replace_node(zone=ZONE_B), order).ok()
        assert rows(fleet.node) == ["moved", "moved"]

    @ORDERS
    @pytest.mark.parametrize("sets", [("old",), ("old", "new"), ("new", "new", "new")], ids="-".join)
    def test_any_other_restore_is_refused(
        self, fleet: Fleet, pair: list[Volume], order: tuple[str, ...], sets: tuple[str, ...]
    ) -> None:
        names = {row: back_up(fleet.node, row) for row in ("old", "new")}
        for index, (role, row) in enumerate(zip((*ROLES, "data"), sets, strict=False)):
            if index == len(ROLES):
                boot(fleet.node).ok()
            fleet.node.run("down").ok()
            restore_alone(fleet.node, role, names[row])
        node = fleet.replace_node()
        token = boot(node, order).expect(6, "different moments").token
        boot(fleet.replace_node(), order[::-1]).expect(6, token)
        boot(fleet.replace_node(), order, "--accept", token).ok()
        boot(fleet.replace_node(), order).ok()

    @ORDERS
    @pytest.mark.parametrize("count", [1, 2])
    def test_a_move_by_hand_is_free(
        self, fleet: Fleet, pair: list[Volume], order: tuple[str, ...], count: int
    ) -> None:
        node = fleet.replace_node()
        for volume in pair[:count]:
            fleet.give_tags(volume, fleet.aws.copy_volume(volume, {}))
        boot(node, order).ok()
        write_row(node, "second")
        boot(fleet.replace_node(), order).ok()

    def test_not_one_of_both_between_a_nodes_two_choices(self, fleet: Fleet, pair: list[Volume]) -> None:
        node = fleet.replace_node()
        node.run("up", "data").ok()
        for volume in pair:
            fleet.give_tags(volume, fleet.aws.copy_volume(volume, {}))
        node.run("up", "wal").expect(6, "lost its tags")
        node.run("down").ok()
        boot(node).ok()
        assert rows(node) == ["first", "first"]

    @pytest.mark.parametrize("is_outdated", [False, True])
    def test_a_copy_of_a_copy_has_the_first_ones_moment(
        self, fleet: Fleet, pair: list[Volume], is_outdated: bool
    ) -> None:
        first = fleet.aws.copy_volume(pair[0], {}) if is_outdated else None
        fleet.node.write("/mnt/wal/row", "later")
        node = fleet.replace_node()
        if not first:
            first = fleet.aws.copy_volume(pair[0], {})
        fleet.give_tags(pair[0], fleet.aws.copy_volume(first, {}))
        boot(node).expect(6 if is_outdated else 0)

    def test_a_move_there_and_back_is_free(self, fleet: Fleet, pair: list[Volume]) -> None:
        fleet.node.write("/mnt/wal/row", "later")
        fleet.node.run("down").ok()
        for zone in (ZONE_B, pair[1].zone):
            [data] = [volume for volume in selectable(fleet.aws) if volume is not pair[1]]
            fleet.node.run("volume", "move", data.id, "--zone", zone).ok()
        boot(fleet.replace_node()).ok()

    def test_a_refused_restore_is_not_mended_by_a_copy(self, fleet: Fleet, pair: list[Volume]) -> None:
        name = back_up(fleet.node, "saved")
        write_row(fleet.node, "later")
        fleet.node.run("down").ok()
        restore_alone(fleet.node, "data", name)
        boot(fleet.replace_node(), ROLES).expect(6, "different moments")
        node = fleet.replace_node()
        [data] = [volume for volume in selectable(fleet.aws) if volume is not pair[1]]
        fleet.give_tags(data, fleet.aws.copy_volume(data, {}))
        boot(node).expect(6, "different moments")

    @ORDERS
    def test_a_second_restore_of_one_beside_a_lost_stamp(
        self, fleet: Fleet, pair: list[Volume], order: tuple[str, ...]
    ) -> None:
        name = back_up(fleet.node, "saved")
        fleet.node.run("down").ok()
        fleet.node.run("restore", "--from-snapshot", name).ok()
        boot(fleet.node).ok()
        write_row(fleet.node, "later")
        fleet.node.sh("setfattr -x trusted.volinit /mnt/wal")
        fleet.node.run("down").ok()
        restore_alone(fleet.node, "data", name)
        boot(fleet.replace_node(), order).expect(6, "different moments")

    def test_runs_that_overlap_confirm_each_others_records(self, fleet: Fleet, pair: list[Volume]) -> None:
        name = back_up(fleet.node, "saved")
        fleet.node.run("down").ok()
        fleet.node.run("restore", "--from-snapshot", name).ok()
        node = fleet.replace_node()
        [data] = [volume for volume in selectable(fleet.aws) if volume.tags["role"] == "data"]
        tags, data.tags = data.tags, {}
        slow = node.start("up", "data")
        slow.wait_for_log("waiting")
        node.run("up", "wal").ok()
        data.tags = tags
        slow.wait().ok()
        node.sh("setfattr -x trusted.volinit /mnt/data /mnt/wal")
        node.reboot()
        boot(node).ok()

    def test_an_erased_restore_is_no_restore(self, fleet: Fleet, pair: list[Volume]) -> None:
        node = fleet.node
        name = back_up(node, "saved")
        node.run("down").ok()
        node.run("restore", "--from-snapshot", name).ok()
        [data, _] = boot(node, (), "--json").ok().json
        node.reboot()
        node.run("format", "--id", data["id"], "--erase").ok()
        node.write(FILE, COPYING)
        node.write("/mnt/data/row", "to copy")
        node.sh("touch -d yesterday /mnt/data/row /mnt/data")
        boot(node).ok()
        assert rows(node) == ["to copy", "saved"]

    def test_a_refused_restore_that_loses_its_stamp(self, fleet: Fleet, pair: list[Volume]) -> None:
        name = back_up(fleet.node, "saved")
        write_row(fleet.node, "later")
        fleet.node.run("down").ok()
        restore_alone(fleet.node, "data", name)
        boot(fleet.node, ROLES).expect(6, "different moments")
        fleet.node.sh("setfattr -x trusted.volinit /mnt/data")
        fleet.node.reboot()
        boot(fleet.node).expect(6, "different moments")

    def test_a_drill_on_another_node(self, fleet: Fleet, pair: list[Volume]) -> None:
        config = '[volume.drill]\ntag = "drill"\nmount = "/mnt/drill"\n'
        fleet.replace_node()
        fleet.aws.copy_volume(pair[0], {"drill": ""})
        for _ in range(2):
            boot(fleet.replace_node(config)).ok()
            assert fleet.node.read("/mnt/drill/row") == "first"

    def test_a_drill_in_the_same_file_comes_and_goes(self, fleet: Fleet, pair: list[Volume]) -> None:
        node = fleet.replace_node(CONFIG + '[volume.drill]\ntag = "drill"\nmount = "/mnt/drill"\n')
        fleet.aws.copy_volume(pair[0], {"drill": ""})
        boot(node).ok()
        assert node.read("/mnt/drill/row") == "first"
        boot(fleet.replace_node()).ok()


class TestLayout:
    def test_harmless_edits(self, fleet: Fleet, pair: list[Volume]) -> None:
        fleet.aws.add_volume({"role": "more"})
        more = 'bind = "x:/srv/x"\nmount-options = "noatime"\n'
        more += '[volume.more]\ntag = "role=more"\nmount = "/mnt/more"\n'
        edited = CONFIG.replace("[volume.wal]", "[volume.log]").replace("/mnt/data", "/srv/link") + more
        for order in ((), ("more", "log", "data")):
            node = fleet.replace_node(edited)
            node.sh("ln -s /mnt/data /srv/link")
            assert boot(node, order, "-q").ok().stderr == ""

    @ORDERS
    def test_a_plain_boot_writes_no_stamp(self, fleet: Fleet, order: tuple[str, ...]) -> None:
        config = CONFIG.replace("mount =", 'owner = "70:70"\nmount =')
        add_pair(fleet.aws)
        boot(fleet.replace_node(config), order[::-1]).ok()
        node = fleet.replace_node(config)
        for names in [(name,) for name in order] or [()]:
            node.spawn("strace", "-f", "-o", "/run/trace", "volinit", "up", *names).wait().ok()
            assert "fgetxattr" in node.read("/run/trace") and "fsetxattr" not in node.read("/run/trace")

    def test_looks_elsewhere(self, fleet: Fleet, pair: list[Volume]) -> None:
        node = fleet.node
        for volume in pair:
            node.run("up", "--id", volume.id, "--mount", "/mnt/look").ok()
            node.sh("umount /mnt/look")
        node.reboot()
        node.run("up", "data", "--mount", "/mnt/look").ok()
        node.write("/root/look.toml", f'[volume.look]\nid = "{pair[0].id}"\nmount = "/srv/look"')
        for _ in range(2):
            node.reboot()
            node.run("up", "--config", "/root/look.toml").ok()
        boot(fleet.replace_node(CONFIG[: CONFIG.index("[volume.wal]")])).expect(6, "/mnt/wal")
        boot(fleet.replace_node()).ok()

    def test_an_erased_volume_misses_a_dropped_companion(self, fleet: Fleet, pair: list[Volume]) -> None:
        fleet.node.reboot()
        fleet.node.run("format", "--id", pair[0].id, "--erase").ok()
        fleet.node.write(FILE, CONFIG[: CONFIG.index("[volume.wal]")])
        boot(fleet.node).expect(6, "/mnt/wal")

    def test_a_dropped_companions_own_record_speaks(self, fleet: Fleet, pair: list[Volume]) -> None:
        fleet.node.sh("setfattr -x trusted.volinit /mnt/data")
        fleet.node.run("down", "data").ok()
        fleet.node.write(FILE, CONFIG[: CONFIG.index("[volume.wal]")])
        boot(fleet.node).expect(6, "/mnt/wal")

    def test_a_dropped_companion_that_is_still_mounted_above(self, fleet: Fleet) -> None:
        nested = CONFIG.replace("/mnt/wal", "/mnt/data/wal")
        add_pair(fleet.aws)
        node = fleet.replace_node(nested)
        boot(node).ok()
        node.write(FILE, nested[nested.index("[volume.wal]") :])
        boot(node).expect(6, "no longer has a volume")

    def test_forty_binds_do_not_push_the_mount_point_out(self, aws: Cloud, node: Ec2Node) -> None:
        aws.add_volume(TAGS)
        binds = [f"--bind=directory-{number}:/srv/{'long/' * 12}{number}" for number in range(40)]
        node.run(*UP, "--subdir=data", *binds).ok()
        node.write(f"{DATA}/db", "precious")
        node.run(*DOWN).ok()
        node.run(*UP, "--subdir=other", *binds).expect(6, "showed /data")

    def test_the_one_directory_that_a_service_made_is_no_subdir(self, aws: Cloud, node: Ec2Node) -> None:
        aws.add_volume(TAGS)
        node.run(*UP).ok()
        node.write(f"{DATA}/15/db", "precious")
        node.sh(f"sleep 0.02; touch {DATA}/pid; rm {DATA}/pid")
        node.reboot()
        node.run(*UP, "--subdir=15").expect(6, "would now show /15")

    def test_the_record_stands_in_for_a_lost_stamp(self, fleet: Fleet, pair: list[Volume]) -> None:
        fleet.node.sh("setfattr -x trusted.volinit /mnt/data")
        fleet.node.reboot()
        fleet.node.write(FILE, CONFIG[: CONFIG.index("[volume.wal]")])
        boot(fleet.node).expect(6, "/mnt/wal")

    @ORDERS
    @pytest.mark.parametrize("were_moved", [False, True])
    def test_so_does_a_companions_stamp(
        self, fleet: Fleet, pair: list[Volume], order: tuple[str, ...], were_moved: bool
    ) -> None:
        how = "mv" if were_moved else "cp"
        fleet.node.sh(f"cd /mnt/wal; mkdir log; {how} row log; setfattr -x trusted.volinit .")
        config = CONFIG + 'subdir = "log"'
        node = fleet.replace_node(config)
        if not were_moved:
            token = boot(node, order).expect(6, "would now show /log").token
            assert boot(node, order).expect(6).token == token
            boot(node, order, "--accept", token).ok()
        boot(node, order).ok()
        boot(fleet.replace_node(config), order).ok()

    def test_a_drill_does_not_become_the_service(self, fleet: Fleet, pair: list[Volume]) -> None:
        stamp_as_version_1(fleet.node, "/mnt/wal")
        node = fleet.replace_node()
        fleet.give_tags(pair[0], fleet.aws.copy_volume(pair[1], {}))
        node.run("up", "data").ok()
        node = fleet.replace_node(CONFIG[: CONFIG.index("[volume.wal]")])
        boot(node).expect(6, "/mnt/wal showed")


class TestCompanionsAreRemembered:
    """These volumes are so small that their ext4 has room for a stamp of under 1 KiB."""

    BOUND = "/srv/" + "long/" * 12 + "conf"
    DATA_ONLY = COPYING[: COPYING.index("[volume.wal]")] + f'bind = "conf:{BOUND}"\n'
    BOTH = DATA_ONLY + COPYING[COPYING.index("[volume.wal]") :]

    @pytest.fixture(autouse=True)
    def copied(self, fleet: Fleet) -> None:
        self.data, _ = add_pair(fleet.aws)
        fleet.node.write(FILE, self.BOTH)
        write_row(fleet.node, "original")
        fleet.node.write(f"{self.BOUND}/file", "original")
        boot(fleet.node).ok()

    def look(self, node: Ec2Node, place: str = "/root/look", *selector: str) -> None:
        node.run("up", *(selector or ("--id", self.data.id)), "--mount", place).ok()
        node.sh('umount "$1"', place)

    def expect_wal_to_be_missed(self, node: Ec2Node) -> None:
        node.write(FILE, self.DATA_ONLY)
        boot(node).expect(6, "/mnt/wal", "no longer has a volume")
        node.write(FILE, self.BOTH)
        boot(node).ok()
        assert rows(node) == ["original", "original"]

    @pytest.mark.parametrize("places", [["a", "b", "c"], ["long/" * 80 + "way"]], ids=["many", "long"])
    def test_after_looks(self, fleet: Fleet, places: list[str]) -> None:
        for place in places:
            self.look(fleet.node, f"/root/{place}")
        self.expect_wal_to_be_missed(fleet.replace_node())

    @pytest.mark.parametrize(("looks", "moves"), [(1, 1), (0, 5)])
    def test_after_moves(self, fleet: Fleet, looks: int, moves: int) -> None:
        if looks:
            self.look(fleet.node, f"/root/look-at-{self.data.id}")
        for zone in [ZONE_B, self.data.zone, ZONE_B, self.data.zone, ZONE_B][:moves]:
            node = fleet.replace_node(self.BOTH, zone=zone)
            for volume in selectable(fleet.aws):
                node.run("volume", "move", volume.id, "--zone", zone).ok()
            boot(node).ok()
        self.expect_wal_to_be_missed(fleet.replace_node(zone=ZONE_B))

    def test_after_a_restore_that_one_volume_has_come_up_from(self, fleet: Fleet) -> None:
        self.look(fleet.node)
        name = back_up(fleet.node, "original")
        node = fleet.replace_node(self.BOTH)
        node.run("restore", "--from-snapshot", name).ok()
        node.run("up", "data").ok()
        self.expect_wal_to_be_missed(fleet.replace_node())

    @pytest.mark.parametrize("selector", [(), ("--tag=app=db", "--tag=role=data")], ids=["id", "tags"])
    def test_by_the_records_after_a_lost_stamp_and_a_look(
        self, fleet: Fleet, selector: tuple[str, ...]
    ) -> None:
        fleet.node.sh("setfattr -x trusted.volinit /mnt/data")
        self.look(fleet.node, "/root/look", *selector)
        fleet.node.reboot()
        self.expect_wal_to_be_missed(fleet.node)


class TestCopies:
    @pytest.fixture(autouse=True)
    def originals(self, fleet: Fleet) -> None:
        self.data, _ = add_pair(fleet.aws)
        fleet.node.write(FILE, COPYING)
        write_row(fleet.node, "original")

    def test_one_that_cannot_be_made_holds_the_other_back(self, fleet: Fleet) -> None:
        node = fleet.node
        node.write("/mnt/wal/large", b"x" * 40 * MIB)
        boot(node).expect(6, "has room for")
        assert not node.mounted("/mnt/data")
        node.sh("rm /mnt/wal/large")
        write_row(node, "newer")
        boot(node).ok()
        assert node.mounted("/mnt/data") and rows(node) == ["newer", "newer"]

    @ORDERS
    def test_an_image_does_not_supply_the_other_half(self, fleet: Fleet, order: tuple[str, ...]) -> None:
        fleet.node.run("up", "data").ok()
        node = fleet.replace_node(COPYING)
        write_row(node, "of the image")
        boot(node, order).expect(6, "were not copied")

    @ORDERS
    def test_nor_an_erased_half(self, fleet: Fleet, order: tuple[str, ...]) -> None:
        boot(fleet.node).ok()
        node = fleet.replace_node(COPYING)
        fleet.aws.attach(self.data, node.instance)
        node.run("format", "--id", self.data.id, "--erase").ok()
        write_row(node, "of the image")
        boot(node, order).expect(6, "were not copied")

    @ORDERS
    def test_a_volume_is_added_to_one_from_another_machine(
        self, fleet: Fleet, order: tuple[str, ...]
    ) -> None:
        alone = COPYING[: COPYING.index("[volume.wal]")]
        fleet.node.write(FILE, alone)
        boot(fleet.node).ok()
        node = fleet.replace_node(alone)
        write_row(node, "of the image")
        boot(node).ok()
        write_row(node, "latest")
        node.reboot()
        node.write(FILE, COPYING)
        boot(node, order).ok()
        assert node.mounted("/mnt/wal") and rows(node) == ["latest", "latest"]
        boot(fleet.replace_node(COPYING), order).ok()

    def test_a_mount_without_the_companions_is_no_use(self, fleet: Fleet) -> None:
        other = fleet.launch()
        other.write(FILE, COPYING)
        other.run("up", "wal").ok()
        other.run("down").ok()
        boot(fleet.node).ok()
        assert fleet.node.mounted("/mnt/wal") and rows(fleet.node) == ["original", "original"]

    def test_a_companion_that_does_not_copy_counts_too(self, fleet: Fleet) -> None:
        fleet.node.write(FILE, CONFIG.replace("mount =", 'existing-files = "copy"\nmount =', 1))
        boot(fleet.node, ROLES).expect(6, "would hide")
        boot(fleet.replace_node()).expect(6, "were not copied")

    def test_what_leaves_the_originals_data_alone_is_free(self, fleet: Fleet) -> None:
        boot(fleet.node).ok()
        write_row(fleet.node, "on the volume")
        fleet.node.run("down").ok()
        fleet.node.sh("chown -R 70 /mnt/data; rm /mnt/wal/row")
        boot(fleet.node).ok()
        node = fleet.replace_node(COPYING)
        write_row(node, "of the image")
        assert boot(node, (), "-q").ok().stderr == ""
        assert rows(node) == ["on the volume", "on the volume"]

    def test_changed_originals_below_a_moved_mount_point(
        self, aws: Cloud, launch: Callable[..., Ec2Node]
    ) -> None:
        node = launch()
        aws.add_volume(TAGS)
        node.write("/mnt/app/data/db", "original")
        node.run(
            "up", "--tag=cluster=prod", "--mount=/mnt/app/data", "--subdir=data", "--existing-files=copy"
        ).ok()
        node.reboot()
        above = ("up", "--tag=cluster=prod", "--mount=/mnt/app")
        node.run(*above, "--dry-run").ok()
        node.write("/mnt/app/data/db", "written on the root disk")
        token = node.run(*above).expect(6, "have changed").token
        node.run(*above, "--accept", token).ok()
        node.reboot()
        node.run(*above).ok()

    def test_a_companions_run_that_reads_the_originals_is_no_user(self, fleet: Fleet) -> None:
        node = fleet.node
        slow_links = ("strace", "-fo/dev/null", "-etrace=linkat", "-einject=linkat:delay_enter=4s")
        node.sh("ln /mnt/data/row /mnt/data/same")
        data = node.spawn(*slow_links, "volinit", "up", "data")
        data.wait_for_log("copying")
        node.run("up", "wal").ok()
        data.wait().ok()
        assert rows(node) == ["original", "original"]

    def test_half_a_copy_whose_stamp_is_lost(self, fleet: Fleet) -> None:
        node = fleet.node
        assert trace(node, "up", "data", kill_at=2, counting="fchown").killed
        node.sh("setfattr -x trusted.volinit /run/volinit/stage/*-top")
        node.run("up", "data").expect(6, "unfinished copy")


def test_skeleton_files_are_no_data(node: Ec2Node) -> None:
    node.sh(f"mkdir -p {DATA}/empty/too; touch {DATA}/.bashrc {DATA}/.profile")
    assert node.run(*UP, *CREATE, "-q").ok().stderr == ""


class TestOwners:
    @pytest.fixture(autouse=True)
    def volume(self, aws: Cloud) -> None:
        aws.add_volume(TAGS)

    def owners(self, node: Ec2Node, *paths: str) -> list[str]:
        return node.sh('stat -c %u:%g "$@"', *paths).split()

    @pytest.mark.parametrize("owner", ["70:70", "0:0"])
    def test_the_same_ids_take_nothing(self, node: Ec2Node, owner: str) -> None:
        node.run(*UP, "--owner", owner).ok()
        node.sh(f"install -d -m 700 -o 72 -g 72 {DATA}/home")
        node.reboot()
        assert node.run(*UP, "--owner", owner, "-q").ok().stderr == ""
        assert self.owners(node, f"{DATA}/home") == ["72:72"]

    def test_new_ids_take_the_old_ones_files_but_no_read_only_bind(self, node: Ec2Node) -> None:
        node.run(*UP, "--owner=70:70", "--bind=keys:/srv/keys:ro").ok()
        node.sh(f"cd {DATA}; touch db roots keys/key; chown 70:70 db keys/key")
        node.run(*DOWN).ok()
        node.run(*UP, "--owner=80:81", "--bind=keys:/srv/keys:ro").ok()
        assert self.owners(node, f"{DATA}/db", f"{DATA}/roots", "/srv/keys/key") == ["80:81", "0:0", "70:70"]

    @pytest.mark.parametrize("had_owner", [False, True])
    def test_roots_readable_files_count_if_the_service_ran_as_root(
        self, node: Ec2Node, had_owner: bool
    ) -> None:
        node.run(*UP, *(["--owner=70:70"] if had_owner else [])).ok()
        node.sh(f"install -m 644 /dev/null {DATA}/db")
        node.reboot()
        result = node.run(*UP, "--owner=70:70")
        assert (result.code, "could not use" in result.stderr) == ((0, False) if had_owner else (6, True))

    def test_a_look_with_another_owner_is_undone(self, node: Ec2Node) -> None:
        node.run(*UP, "--owner=70:70").ok()
        node.sh(f"install -m 600 -o 70 -g 70 /dev/null {DATA}/db")
        for up in ((*UP[:-1], "/mnt/look", "--owner=80:80"), (*UP, "--owner=70:70")):
            node.reboot()
            node.run(*up).ok()
        assert self.owners(node, f"{DATA}/db") == ["70:70"]

    def test_files_that_a_person_has_given_to_a_third(self, node: Ec2Node) -> None:
        node.run(*UP, "--owner=70:70").ok()
        node.sh(f"touch {DATA}/db; chown -R 80:80 {DATA}")
        node.reboot()
        node.run(*UP, "--owner=90:90").ok()
        assert self.owners(node, f"{DATA}/db") == ["90:90"]

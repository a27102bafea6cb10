"""`--existing-files copy`."""

from collections.abc import Callable
from pathlib import Path

import pytest

from support import MIB, images, trees
from support.aws import Cloud, Ec2Node, Volume
from support.images import FILE_SYSTEMS
from support.kills import trace
from support.loop import Loop
from support.usual import DATA, DOWN, FILES, TAGS, UP, VOLUME

COPY = (*UP, "--existing-files", "copy")
MakeVolume = Callable[..., Volume]
Launch = Callable[..., Ec2Node]


@pytest.mark.parametrize("fs", FILE_SYSTEMS)
@pytest.mark.parametrize("shape", [(), ("--subdir", "db/v1")], ids=["top", "subdir"])
def test_everything_is_kept_and_the_originals_stay(
    node: Ec2Node, make_volume: MakeVolume, fs: str, shape: tuple[str, ...]
) -> None:
    volume, original = make_volume(), trees.make(node, DATA)
    assert node.run(*COPY, *shape, "--dry-run", "--json").ok().json[0]["planned"] == [
        "format",
        "copy",
        "mount",
    ]
    result = node.run(*COPY, *shape, "--fs", fs).ok("copied")

    assert "warning" not in result.stderr
    assert node.has_mounted(volume, DATA)
    assert trees.describe(node, DATA) == original
    assert node.path(f"{DATA}/holes").stat().st_blocks * 512 < MIB
    assert node.sh(f"dd if={DATA}/holes bs=1M skip=100 count=1 status=none | head -c 6") == "middle"
    node.run(*DOWN).ok()
    assert trees.describe(node, DATA) == original


def test_binds_are_copied_too(node: Ec2Node, make_volume: MakeVolume) -> None:
    make_volume()
    originals = {path: trees.make(node, path) for path in (DATA, "/srv/wal")}
    node.run(*COPY, "--subdir", "data", "--bind", "wal:/srv/wal").ok()
    assert node.mounted("/srv/wal")
    assert {path: trees.describe(node, path) for path in originals} == originals


def test_it_never_copies_over_data_or_twice(node: Ec2Node, make_volume: MakeVolume) -> None:
    make_volume(files=FILES)
    node.write(f"{DATA}/db", "from the image")
    assert "warning" not in node.run(*COPY).ok().stderr
    assert node.read(f"{DATA}/db") == "precious"

    node.sh(f"rm {DATA}/db")
    node.reboot()
    node.run(*COPY, "--accept", node.run(*COPY).expect(6, "has none there").token).ok()
    assert not node.path(f"{DATA}/db").exists()


def test_a_volume_with_other_files_is_neither_filled_nor_shown_empty(
    node: Ec2Node, make_volume: MakeVolume
) -> None:
    make_volume(files=FILES)
    node.write(f"{DATA}/db", "from the image")
    node.run(*COPY, "--subdir", "data").expect(6, "not empty")
    assert not node.mounted(DATA)


def test_files_in_use_are_refused(aws: Cloud, node: Ec2Node) -> None:
    aws.add_volume(TAGS)
    node.write(f"{DATA}/db", "open")
    user = node.spawn("sh", "-c", f"exec <{DATA}/db; echo open >&2; exec sleep 600")
    user.wait_for_log("open")
    node.run(*COPY).expect(6, f"pid {user.pid}")
    assert aws.changes() == []


@pytest.mark.parametrize(("megabytes", "is_formatted"), [(40, False), (30, True)])
def test_files_that_do_not_fit_are_refused_before_the_copy(
    aws: Cloud, node: Ec2Node, make_volume: MakeVolume, megabytes: int, is_formatted: bool
) -> None:
    aws.bytes_per_gib = 32 * MIB
    volume = make_volume()
    node.write(f"{DATA}/db", b"x" * megabytes * MIB)
    assert "copying" not in node.run(*COPY).expect(6, "room for", f"{megabytes} MiB").stderr
    assert (node.mounted(DATA), volume.is_zeros()) == (None, not is_formatted)


def test_a_write_during_the_copy_is_noticed(node: Ec2Node, make_volume: MakeVolume) -> None:
    make_volume()
    node.write(f"{DATA}/db", "before")
    node.sh(f"ln {DATA}/db {DATA}/same")
    slow_links = ("strace", "-fo/dev/null", "-etrace=linkat", "-einject=linkat:delay_enter=1s")
    run = node.spawn(*slow_links, "volinit", *COPY)
    run.wait_for_log("copying")
    node.write(f"{DATA}/db", "later on")
    run.wait().expect(6, "changed meanwhile")
    assert not node.mounted(DATA)
    node.run(*COPY).ok("again")
    assert node.read(f"{DATA}/same") == "later on"


class TestUnfinished:
    @pytest.fixture
    def volume(self, aws: Cloud, node: Ec2Node, make_volume: MakeVolume) -> Volume:
        """Free, with half a copy."""
        volume = make_volume(fs="ext4")
        trees.make(node, DATA)
        assert trace(node, *COPY, kill_at=5, counting="fchown").killed
        node.shut_down()
        aws.terminate(node.instance)
        return volume

    @pytest.mark.parametrize(
        "flags", [(), ("--existing-files", "copy"), ("--existing-files", "hide"), ("--read-only",)]
    )
    def test_a_node_without_a_source_refuses(
        self, volume: Volume, launch: Launch, flags: tuple[str, ...]
    ) -> None:
        other = launch()
        other.run(*UP, *flags, "--new-layout").expect(6, "unfinished copy")
        assert not other.mounted(DATA)
        assert "unfinished copy" in other.run("check", *VOLUME, *flags).expect(1).stdout

    def test_another_machines_files_do_not_stand_in(self, volume: Volume, launch: Launch) -> None:
        other = launch()
        other.write(f"{DATA}/only", "this")
        assert "--accept" not in other.run(*COPY).expect(6, "unfinished copy", "not those here").stderr
        assert not other.mounted(DATA)

    def test_what_someone_has_written_since_is_not_deleted(
        self, aws: Cloud, volume: Volume, launch: Launch
    ) -> None:
        other = launch()
        aws.attach(volume, other.instance)
        other.sh('mount "$1" /srv; echo precious >/srv/db; umount /srv', other.device(volume))
        other.write(f"{DATA}/db", "from the image")
        other.run(*COPY).expect(6, '"db"')


def flags_of(node: Ec2Node, paths: str) -> list[set[str]]:
    listed = node.sh(f"cd {DATA}; lsattr -d {paths}").split("\n")
    return [set(line.split()[0]) & set("iadASDC") for line in listed]


class TestFromAnotherFileSystem:
    @pytest.fixture
    def source(self, node: Ec2Node, scratch: Path, make_loop: Callable[..., Loop]) -> Callable[[str], None]:
        """Puts the mount point on a file system of this kind."""

        def make(fs: str) -> None:
            images.tool("truncate", "-s300M", scratch / "source")
            images.tool(f"mkfs.{fs}", "-q", scratch / "source")
            node.sh(f"mount {make_loop(scratch / 'source').path} /mnt; mkdir {DATA}")

        return make

    @pytest.mark.parametrize("fs", FILE_SYSTEMS)
    @pytest.mark.parametrize("shape", [(), ("--subdir", "db/v1")], ids=["top", "subdir"])
    def test_inode_flags_are_kept(
        self,
        node: Ec2Node,
        make_volume: MakeVolume,
        source: Callable[[str], None],
        fs: str,
        shape: tuple[str, ...],
    ) -> None:
        make_volume()
        source("ext4")
        node.sh(f"""cd {DATA}; mkdir fixed; echo 1 | tee fixed/plain fixed/key audit cache
            ln audit fixed/link; chattr +a audit; chattr +dA cache
            chattr +i fixed/key; chattr +id fixed; chattr +iA .""")
        node.run(*COPY, *shape, "--fs", fs, "--owner", "7:7").ok("copied")
        assert node.mounted(DATA)
        paths = ". audit cache fixed fixed/key fixed/plain"
        assert flags_of(node, paths) == [{"A"}, {"a"}, {"d", "A"}, {"i", "d"}, {"i"}, set()]
        assert node.sh(f"stat -c %h {DATA}/audit; ls -A {DATA} | grep -c volinit || :") == "2\n0"

    @pytest.mark.parametrize("bind", ["fixed/wal", "fixed/new/wal"])
    def test_a_bind_may_lie_in_an_immutable_directory(
        self, node: Ec2Node, make_volume: MakeVolume, source: Callable[[str], None], bind: str
    ) -> None:
        make_volume()
        source("ext4")
        node.sh(f"mkdir /mnt/wal; cd {DATA}; mkdir fixed; echo 1 >fixed/key; chattr +i fixed")
        node.run(*COPY, "--bind", f"{bind}:/mnt/wal", "--owner", "7:7").ok("copied")
        assert node.sh(f"echo 2 >/mnt/wal/log; cat {DATA}/{bind}/log; stat -c %u /mnt/wal") == "2\n7"
        assert flags_of(node, "fixed") == [{"i"}]

    @pytest.mark.parametrize("count", [1, 2, 3, 4])
    def test_a_kill_while_the_copy_is_tidied_loses_no_flag(
        self, node: Ec2Node, make_volume: MakeVolume, source: Callable[[str], None], count: int
    ) -> None:
        make_volume()
        source("ext4")
        node.sh(f"cd {DATA}; echo 1 >key; ln key link; chattr +i key")
        assert trace(node, *COPY, kill_at=count, counting="unlinkat").killed
        node.run(*COPY).ok()
        assert node.mounted(DATA)
        assert flags_of(node, "key link") == [{"i"}, {"i"}]

    @pytest.mark.parametrize(("fs", "flags"), [("btrfs", {"C"}), ("ext4", set()), ("xfs", set())])
    def test_what_only_btrfs_knows_goes_only_there(
        self, node: Ec2Node, make_volume: MakeVolume, source: Callable[[str], None], fs: str, flags: set[str]
    ) -> None:
        make_volume()
        source("btrfs")
        node.sh(f"""cd {DATA}; touch table text; chattr +C table; echo precious >table
            setfattr -n btrfs.compression -v zstd text""")
        node.run(*COPY, "--fs", fs).ok("copied")
        assert (flags_of(node, "table"), node.read(f"{DATA}/table")) == ([flags], "precious\n")

    def test_xfs_keeps_its_private_attributes(
        self, node: Ec2Node, make_volume: MakeVolume, source: Callable[[str], None]
    ) -> None:
        make_volume()
        source("xfs")
        node.sh(f"cd {DATA}; mkdir shared; setfacl -m u:7:rx,d:u:7:r shared")
        attributes, acl = f"getfattr -m - {DATA}/shared", f"getfacl -n {DATA}/shared"
        before = node.sh(acl)
        assert "SGI_ACL" in node.sh(attributes)
        node.run(*COPY).ok("copied")
        assert "SGI_ACL" not in node.sh(attributes)
        assert node.sh(acl) == before

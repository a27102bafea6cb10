"""A `down` that fails has changed nothing, and one that succeeds leaves nothing at the path."""

import pytest

from support.aws import Cloud, Ec2Node, Volume
from support.usual import BRIEFLY, DATA, FILES

WAL = "/mnt/wal"
CONFIG = f"""
[volume.data]
tag = "role=data"
mount = "{DATA}"
subdir = "pg"
bind = "conf:/srv/conf:ro"
mount-options = "nodev,commit=7"
[volume.wal]
tag = "role=wal"
mount = "{WAL}"
"""


@pytest.fixture(autouse=True)
def data(aws: Cloud, node: Ec2Node) -> Volume:
    volume = aws.add_volume({"role": "data"}, files={"pg/db": "precious"})
    aws.add_volume({"role": "wal"}, files=FILES)
    node.write("/etc/volinit.toml", CONFIG)
    node.run("up").ok()
    aws.log.clear()
    return volume


def mounts(node: Ec2Node) -> list[object]:
    return [node.mounted(path) for path in (DATA, "/srv/conf", WAL)]


@pytest.mark.parametrize(
    "use",
    [f"exec 3<{DATA}/db", f"cd {WAL}", "exec 3</srv/conf", f"mkdir {WAL}/in; mount -t tmpfs in {WAL}/in"],
)
def test_one_busy_volume_keeps_both(aws: Cloud, node: Ec2Node, use: str) -> None:
    before = mounts(node)
    node.spawn("sh", "-c", f"{use}; echo up >&2; exec sleep 99").wait_for_log("up")
    shown = node.run("down", "--json").expect(7, "busy").json
    assert [one["mount"] for one in shown] == [DATA, WAL]
    assert "not mounted" not in node.run("down").expect(7).stdout
    assert (mounts(node), aws.changes()) == (before, [])


@pytest.mark.parametrize("names", [(), ("data",)])
def test_a_denial_leaves_the_mounts_as_they_were(aws: Cloud, node: Ec2Node, names: tuple[str, ...]) -> None:
    before = mounts(node)
    aws.deny("DetachVolume")
    node.run("down", *names, *BRIEFLY).expect(5, "DetachVolume")
    assert mounts(node) == before
    assert node.read(f"{DATA}/db") == "precious"


def test_without_the_cloud_nothing_is_unmounted(aws: Cloud, node: Ec2Node) -> None:
    before = mounts(node)
    aws.server.stop()
    node.run("down", *BRIEFLY).expect(5)
    assert mounts(node) == before


def test_after_an_edit_of_the_selector(node: Ec2Node, data: Volume) -> None:
    node.write("/etc/volinit.toml", CONFIG.replace("role=data", "role=db"))
    node.run("down", "data").ok()
    assert not node.mounted(DATA) and data.holders == []


def test_after_the_tags_have_moved(aws: Cloud, node: Ec2Node, data: Volume) -> None:
    other = aws.add_volume(data.tags, attached_to=node.instance)
    data.tags.clear()
    node.run("down", "data").ok()
    assert (node.mounted(DATA), data.holders, other.holders) == (None, [], [node.instance])


def test_with_no_record_another_disk_at_the_path_is_a_failure(
    aws: Cloud, node: Ec2Node, data: Volume
) -> None:
    node.sh("rm -r /var/lib/volinit")
    data.tags.clear()
    node.run("down").expect(6, DATA)
    assert aws.changes() == [] and node.mounted(WAL)


@pytest.mark.parametrize("how", [("data",), ("--config=/dev/null", "--mount", DATA)])
def test_after_a_forced_detach(aws: Cloud, node: Ec2Node, data: Volume, how: tuple[str, ...]) -> None:
    node.sh(f"xfs_io -x -c shutdown {DATA}")
    aws.detach(data)
    node.run("down", *how).ok("taken away")
    assert mounts(node)[:2] == [None, None]


def test_an_active_unit_is_named(node: Ec2Node) -> None:
    node.sh("mkdir -p /run/systemd/units; ln -s 12ab /run/systemd/units/invocation:volinit-wal.service")
    node.run("down", "wal", "--keep-attached").ok("systemctl restart volinit-wal.service")
    assert node.run("down", "wal", "-q", env={"INVOCATION_ID": "12ab"}).ok().stderr == ""

"""SELinux's labels where it is off, and disks that are known by a name."""

from collections.abc import Callable
from pathlib import Path

import pytest

from support import MIB, images
from support.aws import Ec2Node, Volume
from support.loop import Loop
from support.node import Node
from support.usual import DATA, FILES, UP

LABEL = "system_u:object_r:postgresql_db_t:s0"
MakeVolume = Callable[..., Volume]


def label_of(node: Node, path: str) -> str:
    return node.sh('getfattr --only-values -n security.selinux "$1" 2>/dev/null || :', path).rstrip("\0")


@pytest.mark.parametrize("has_data", [False, True])
def test_only_a_new_volume_gets_the_label_of_what_it_covers(
    node: Ec2Node, make_volume: MakeVolume, has_data: bool
) -> None:
    make_volume(files=FILES if has_data else None)
    node.sh(f"mkdir {DATA}; setfattr -n security.selinux -v {LABEL} {DATA}")
    node.run(*UP).ok()
    assert node.mounted(DATA)
    assert (label_of(node, DATA) == LABEL) == (not has_data)


def test_a_context_is_dropped_where_selinux_is_off(node: Ec2Node, make_volume: MakeVolume) -> None:
    make_volume()
    node.run(*UP, "--mount-options", f"noatime,context={LABEL}").ok()
    assert "noatime" in node.mounted(DATA).options


@pytest.mark.parametrize(
    ("provider", "link"),
    [("gce", "google-"), ("gce", "scsi-0Google_PersistentDisk_"), ("digitalocean", "scsi-0DO_Volume_")],
)
def test_a_link_is_matched_whole(
    machine: Node, scratch: Path, make_loop: Callable[..., Loop], provider: str, link: str
) -> None:
    loops = {}
    for name in ("etcd-main-2", "etcd-main"):
        images.tool("truncate", f"-s{32 * MIB}", scratch / name)
        loops[name] = make_loop(scratch / name)
        machine.link(link + name, loops[name])
    machine.run("up", "--provider", provider, "--id", "etcd-main", "--no-attach", "--mount", DATA).ok()
    assert machine.mounted(DATA).device == str(loops["etcd-main"].path)
    machine.shut_down()


@pytest.mark.parametrize(("provider", "fact"), [("aws", "vol-"), ("hetzner", "number")])
def test_a_name_is_refused_where_the_cloud_has_none(machine: Node, provider: str, fact: str) -> None:
    machine.run("up", "--provider", provider, "--id", "etcd-main", "--no-attach", "--mount", DATA).expect(
        2, "etcd-main", fact
    )

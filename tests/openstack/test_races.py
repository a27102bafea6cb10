"""Nodes that want the same volumes at the same moment. The proxy lines their calls up."""

import threading
from collections.abc import Callable

from support import PATIENCE, wait_until
from support.openstack.cloud import Cloud, Server
from support.openstack.proxy import CREATE
from support.process import Process
from support.server import Reply

DATA = "/mnt/data"


def line_up(cloud: Cloud, pattern: str, count: int) -> None:
    """Holds each such call until `count` have come, and each reply until all are answered."""
    barrier = threading.Barrier(count, timeout=PATIENCE)

    def together(forward: Callable[[], Reply]) -> Reply:
        barrier.wait()
        reply = forward()
        barrier.wait()
        return reply

    cloud.proxy.on(pattern, together, count)


def race(cloud: Cloud, count: int, *flags: str) -> dict[Server, Process]:
    nodes = [cloud.launch() for _ in range(count)]
    return {node: node.start("up", *cloud.selector, "--mount", DATA, *flags) for node in nodes}


def only_winner(runs: dict[Server, Process]) -> Server:
    """Waits until one of two has succeeded and the other is waiting for it."""
    winner = wait_until(lambda: next((node for node in runs if not runs[node].running), None), "a winner")
    runs[winner].wait().ok()
    (loser,) = set(runs) - {winner}
    runs[loser].wait_for_log(winner.id)
    assert runs[loser].running and not loser.loops and not loser.mounted(DATA)
    return winner


def test_of_two_volumes_created_at_once_the_older_is_used(cloud: Cloud) -> None:
    line_up(cloud, CREATE, 2)
    winner = only_winner(race(cloud, 2, "--create", "--size", "1G"))
    assert len(cloud.proxy.calls(CREATE)) == 2
    wait_until(lambda: len(cloud.volumes()) == 1, "the younger volume to go")
    assert winner.has_mounted(cloud.volumes()[0], DATA)


def test_the_volume_of_a_killed_creator_does_not_block_the_next_boot(cloud: Cloud) -> None:
    barrier, killed = threading.Barrier(3, timeout=PATIENCE), threading.Event()

    def never_answered(forward: Callable[[], Reply]) -> Reply:
        barrier.wait()
        reply = forward()
        killed.wait(PATIENCE)
        return reply

    cloud.proxy.on(CREATE, never_answered, 2)
    runs = race(cloud, 2, "--create", "--size", "1G")
    barrier.wait()
    wait_until(lambda: len(cloud.volumes()) == 2, "both volumes")
    for run in runs.values():
        run.kill()
    killed.set()
    oldest, node = cloud.volumes()[0], cloud.launch()
    node.run("up", *cloud.selector, "--mount", DATA, "--create", "--size", "1G").ok()
    assert node.has_mounted(oldest, DATA)
    assert len(cloud.proxy.calls(CREATE)) == 2


def test_kops_takes_one_volume_per_etcd_cluster_and_mounts_it_by_name(cloud: Cloud, node: Server) -> None:
    cluster = f"{cloud.name}.k8s.local"
    cloud.tag_server(node.id, {"KubernetesCluster": cluster})
    shared = {"KubernetesCluster": cluster, "k8s.io/role/control-plane": "1"}
    names = {}
    for etcd, member in (("main", "a"), ("main", "b"), ("events", "a")):
        name = f"{member}.etcd-{etcd}.{cluster}"
        names[cloud.add_volume(shared | {f"k8s.io/etcd/{etcd}": f"{member}/a,b"}, name=name)] = name
    cloud.add_volume(shared | {"KubernetesCluster": "another", "k8s.io/etcd/main": "a/a"})
    node.run("up", "--kops").ok()
    assert sorted(names[volume].split(".")[1] for volume in node.loops) == ["etcd-events", "etcd-main"]
    assert all(node.has_mounted(volume, f"/mnt/master-{names[volume]}") for volume in node.loops)

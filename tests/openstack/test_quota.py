"""`check` says on the first day whether a schedule fits Cinder's quotas. One that does not goes on."""

import pytest

from support import wait_until
from support.openstack.cloud import Cloud, Server
from support.openstack.config import BUSY_KEY, CINDER
from support.server import Reply

QUOTAS = "GET .*/os-quota-sets/"


def configure(
    cloud: Cloud, node: Server, backup: str, roles: tuple[str, ...] = ("data",), more: str = ""
) -> None:
    tables = [
        f'[volume.{role}]\ntag = ["test={cloud.name}", "role={role}"]\nmount = "/mnt/{role}"\n{more}'
        for role in roles
    ]
    node.write("/etc/volinit.toml", "".join(tables) + f"[backup]\n{backup}\n")


def verdict(node: Server, quota: str) -> tuple[str, str]:
    result = node.run("check", "--json")
    [finding] = [each for each in result.json if each["check"] == "quota" and quota in each["message"]]
    assert finding["status"] != "failed" or result.code == 1
    return finding["status"], finding["message"]


@pytest.mark.parametrize(
    ("quota", "each_set"), [("snapshots", 2), ("gigabytes", 3), ("snapshots___DEFAULT__", 2)]
)
def test_the_figure_counts_the_tiers_the_next_set_and_all_else(
    cloud: Cloud, node: Server, quota: str, each_set: int
) -> None:
    cloud.add_snapshot(cloud.add_volume({"role": "data"}, size=2), {})
    cloud.add_volume({"role": "wal"})
    configure(cloud, node, 'schedule = "daily"\nkeep = 7\nkeep-weekly = 4', ("data", "wal"))
    needed = cloud.quota_used(quota) + (10 + 1) * each_set
    for limit, expected in (needed - 1, "failed"), (needed, "ok"):
        cloud.set_quota(quota, limit)
        status, message = verdict(node, f"`{quota}`")
        assert (status, f" {needed} are needed" in message) == (expected, True), message


def test_the_figure_is_what_cinder_asks_for(cloud: Cloud, node: Server) -> None:
    cloud.add_volume({"role": "data"})
    configure(cloud, node, "keep = 2")
    node.run("up").ok()
    # A set that was taken with no keep is never deleted, so it counts with all else.
    node.run("snapshot", "create", "--config", "/dev/null", *cloud.selector).ok()
    needed = cloud.quota_used("snapshots") + 3
    cloud.set_quota("snapshots", needed)
    for _ in range(4):
        node.run("snapshot", "create").ok()
        # Cinder frees the quota a moment after the snapshot has gone.
        wait_until(lambda: cloud.quota_used("snapshots") < needed, "room for the next set")
    status, message = verdict(node, "`snapshots`")
    assert (status, f" {needed} are needed" in message) == ("ok", True), message

    cloud.set_quota("snapshots", needed - 1)
    assert verdict(node, "`snapshots`")[0] == "failed"
    configure(cloud, node, "keep = 1")
    assert verdict(node, "`snapshots`")[0] == "ok"
    assert len(node.run("snapshot", "create", "--json").ok().json["deleted"]) == 2
    node.run("down").ok()


def test_a_schedule_that_deletes_nothing_fits_no_limit(cloud: Cloud, node: Server) -> None:
    configure(cloud, node, 'schedule = "daily"', more='create = true\nsize = "5G"\n')
    cloud.set_quota("snapshots", -1)
    cloud.set_quota("gigabytes", cloud.quota_used("gigabytes") + 5 + 3 * 5)
    status, message = verdict(node, "quota")
    assert (status, "room for 3 more" in message) == ("failed", True), message


def test_gigabytes_are_not_asked_of_a_cloud_that_counts_no_snapshot_in_them(
    cloud: Cloud, node: Server
) -> None:
    cloud.add_snapshot(cloud.add_volume({"role": "data"}), {})
    configure(cloud, node, "keep = 7")
    of_volumes = sum(volume["size"] for volume in cloud.member.volumes({}))
    cloud.proxy.edit(
        QUOTAS, r'"gigabytes": {[^}]*}', f'"gigabytes": {{"limit": {of_volumes}, "in_use": {of_volumes}}}'
    )
    assert "`snapshots`" in verdict(node, "quota")[1]


def test_quotas_that_cannot_be_read_are_unchecked(cloud: Cloud, node: Server) -> None:
    cloud.add_volume({"role": "data"})
    configure(cloud, node, "keep = 7")
    cloud.proxy.on(QUOTAS, Reply(403))
    assert verdict(node, "403")[0] == "unchecked"


def take(node: Server, *flags: str) -> str:
    return node.run("snapshot", "create", "--json", *flags).ok().json["set"]


def fill(cloud: Cloud, quota: str) -> None:
    """On SQLite, Cinder can miscount snapshots that are taken together, so this goes by its count."""
    cloud.set_quota(quota, cloud.quota_used(quota))


def sets_of(node: Server) -> set[str]:
    return {each["set"] for each in node.run("snapshot", "list", "--json").ok().json}


@pytest.mark.parametrize(
    "quota", ["snapshots", pytest.param("gigabytes___DEFAULT__", marks=pytest.mark.full)]
)
def test_a_full_quota_costs_the_oldest_set_and_not_the_schedule(
    cloud: Cloud, node: Server, quota: str
) -> None:
    for role in ("data", "wal"):
        cloud.add_volume({"role": role})
    configure(cloud, node, "keep = 14", ("data", "wal"))
    by_hand = take(node, "--no-keep")
    sets = [take(node), take(node)]
    for _ in range(2):
        fill(cloud, quota)
        taken = node.run("snapshot", "create", "--json").ok("warning", f"`{quota}`").json
        assert taken["deleted"] == [sets.pop(0)]
        sets.append(taken["set"])
    assert sets_of(node) == {by_hand, *sets}


@pytest.mark.parametrize(("sets", "missing"), [(1, 1), (3, 3)])
def test_no_set_goes_unless_that_makes_room_and_leaves_a_whole_one(
    cloud: Cloud, node: Server, sets: int, missing: int
) -> None:
    cloud.add_volume({"role": "data"})
    configure(cloud, node, "keep = 7")
    taken = {take(node) for _ in range(sets)}
    if missing > 1:
        # Cinder takes no limit below what is in use, so the rest of the shortage is edited into its answer.
        cloud.proxy.edit(
            QUOTAS, r'"snapshots": {[^}]*}', f'"snapshots": {{"limit": 9, "in_use": {8 + missing}}}'
        )
    fill(cloud, "snapshots")
    node.run("snapshot", "create").expect(5, "quota")
    assert sets_of(node) == taken


@pytest.mark.parametrize(
    ("harm", "cure"),
    [("fsfreeze -f /mnt/data", "fsfreeze -u /mnt/data"), ("xfs_io -xc shutdown /mnt/data", ":")],
    ids=["frozen", "dead"],
)
def test_no_set_goes_for_one_that_this_machine_cannot_take(
    cloud: Cloud, node: Server, harm: str, cure: str
) -> None:
    cloud.add_volume({"role": "data"})
    configure(cloud, node, "keep = 7")
    node.run("up").ok()
    taken = {take(node), take(node)}
    fill(cloud, "snapshots")
    node.sh(harm)
    try:
        node.run("snapshot", "create").expect(7)
    finally:
        node.sh(cure)
    assert sets_of(node) == taken
    node.run("down").ok()


@pytest.mark.full
def test_the_last_set_of_one_moment_outlasts_newer_ones_without_a_freeze(cloud: Cloud, node: Server) -> None:
    for role in ("data", "wal"):
        cloud.add_volume({"role": role})
    configure(cloud, node, "keep = 7", ("data", "wal"))
    node.run("up").ok()
    consistent, _, newest = take(node), take(node, "--no-freeze"), take(node, "--no-freeze")
    fill(cloud, "snapshots")
    new = take(node)
    assert sets_of(node) == {consistent, newest, new}
    node.run("down").ok()


@pytest.mark.full
def test_room_is_made_past_a_set_that_cinder_keeps(cloud: Cloud, node: Server) -> None:
    volume = cloud.add_volume({"role": "data"})
    configure(cloud, node, "keep = 7")
    busy = take(node)
    [snapshot] = cloud.snapshots(volume)
    metadata = f"{CINDER}/snapshots/{snapshot}/metadata"
    cloud.member.call("POST", metadata, {"metadata": {BUSY_KEY: "yes"}})
    _, newest = take(node), take(node)
    fill(cloud, "snapshots")
    new = take(node)
    assert sets_of(node) == {busy, newest, new}
    cloud.member.call("DELETE", f"{metadata}/{BUSY_KEY}")


@pytest.mark.full
def test_a_backup_needs_no_look_at_the_quotas(cloud: Cloud, node: Server) -> None:
    cloud.add_volume({"role": "data"})
    configure(cloud, node, "keep = 7")
    cloud.proxy.on(QUOTAS, Reply(403))
    assert {take(node) for _ in range(3)} == sets_of(node)

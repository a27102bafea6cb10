"""`check` says on the first day whether a schedule will fit Cinder's quotas."""

import pytest

from support import wait_until
from support.openstack.cloud import Cloud, Server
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

    # Keeping fewer does not help by itself, since nothing is deleted before a new set is complete.
    cloud.set_quota("snapshots", needed - 1)
    configure(cloud, node, "keep = 1")
    status, message = verdict(node, "`snapshots`")
    assert (status, f" {needed} are needed" in message) == ("failed", True), message
    node.run("snapshot", "create").expect(5, "quota")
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

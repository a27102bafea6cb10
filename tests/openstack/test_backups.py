"""Sets, `restore` and scripts/accept, against Cinder and Nova."""

from contextlib import nullcontext
from datetime import UTC, datetime

import pytest

from support import REPO
from support.openstack.cloud import Cloud, Server
from support.openstack.config import CINDER
from support.pair import CONFIG, ROLES, rows, write_row

SEAL = "volinit:set-sealed"


def bring_up_a_pair(cloud: Cloud, node: Server, *spares: Server) -> list[str]:
    cloud.keep_snapshot_data()
    for each in node, *spares:
        each.write("/etc/volinit.toml", CONFIG.replace("app=db", f"test={cloud.name}"))
    volumes = [cloud.add_volume({"role": role}) for role in ROLES]
    node.run("up").ok()
    return volumes


def test_a_set_is_taken_pruned_and_restored(cloud: Cloud) -> None:
    node = cloud.launch()
    old = bring_up_a_pair(cloud, node)
    for row in ("first", "saved"):
        write_row(node, row)
        taken = node.run("snapshot", "create", "--keep", "1", "--json").ok().json
    assert (taken["frozen"], len(taken["deleted"])) == (True, 1)

    write_row(node, "damaged")
    node.run("restore", "--from-snapshot", "latest").expect(4)
    node.run("down").ok()
    restored = node.run("restore", "--from-snapshot", "latest", "--json").ok(taken["set"]).json
    assert [each["replaces"] for each in restored] == old
    node.run("up").ok()
    assert rows(node) == ["saved", "saved"]
    node.run("down").ok()


def test_tiers_keep_the_last_set_of_each_period(cloud: Cloud, node: Server) -> None:
    volume = cloud.add_volume()
    create = ("snapshot", "create", *cloud.selector, "--json")
    names = {}
    for moment in "2020-01-05", "2020-01-20", "2020-02-03", "2020-02-03T01:00":
        taken = node.run(*create, "--keep", "9").ok().json
        [snapshot], names[moment] = taken["snapshots"], taken["set"]
        millis = int(datetime.fromisoformat(moment).replace(tzinfo=UTC).timestamp() * 1000)
        seal = f"{snapshot['tags'][SEAL].rpartition(':')[0]}:{millis}"
        cloud.member.call("POST", f"{CINDER}/snapshots/{snapshot['id']}/metadata", {"metadata": {SEAL: seal}})
    assert node.run(*create, "--keep-daily", "2", "--keep-monthly", "3").ok().json["deleted"] == [
        names["2020-01-05"],
        names["2020-02-03"],
    ]
    assert len(cloud.snapshots(volume)) == 3


@pytest.mark.parametrize("is_host_down", [True, pytest.param(False, marks=pytest.mark.full)])
def test_a_server_that_does_not_answer_is_abandoned(cloud: Cloud, is_host_down: bool) -> None:
    lost, spare = cloud.launch(), cloud.launch()
    old = bring_up_a_pair(cloud, lost, spare)
    write_row(lost, "saved")
    lost.run("snapshot", "create").ok()
    write_row(lost, "lost")
    lost.shut_down()

    with cloud.host_down() if is_host_down else nullcontext():
        restored = spare.run("restore", "--from-snapshot", "latest", "--abandon", "--yes").ok()
        if is_host_down:
            assert f"stays attached to {lost.id}" in restored.stderr
            force = ("volume", "detach", old[0], "--instance", lost.id, "--force")
            spare.run(*force).expect(5, "ask an administrator")
    for volume in old:
        cloud.wait(volume, "in-use" if is_host_down else "available")
    spare.run("up").ok()
    assert rows(spare) == ["saved", "saved"]
    replaced = spare.run("volume", "list", "--replaced", *cloud.selector, "--json").ok().json
    assert {each["id"] for each in replaced} == set(old)
    spare.run("down").ok()


def test_a_restore_in_another_zone_is_refused_and_changes_nothing(cloud: Cloud, node: Server) -> None:
    volume = cloud.add_volume()
    node.run("snapshot", "create", *cloud.selector).ok()
    node.run("restore", *cloud.selector, "--from-snapshot", "latest", "--zone", "az2").expect(
        5, "source's zone"
    )
    assert (cloud.volumes(), cloud.show(volume)["metadata"]) == ([volume], cloud.tags)


@pytest.mark.parametrize("flags", [("--lock", "7d"), ("--copy-to", "RegionTwo")])
def test_what_cinder_lacks_is_refused_before_a_set_is_taken(
    cloud: Cloud, node: Server, flags: tuple[str, str]
) -> None:
    volume = cloud.add_volume()
    node.run("snapshot", "create", *cloud.selector, *flags).expect(2)
    assert cloud.snapshots(volume) == []


def test_the_self_test_passes(cloud: Cloud) -> None:
    cloud.keep_snapshot_data()
    node = cloud.launch()
    node.write("/run/accept", (REPO / "scripts/accept").read_text(), 0o755)
    result = node.spawn("/run/accept", "--yes", env={"TMPDIR": "/srv"}).wait(240)
    assert result.code == 0, result.stdout + node.sh("cat /srv/*/log")
    assert (
        "volinit-accept"
        not in node.run("volume", "list").ok().stdout + node.run("snapshot", "list").ok().stdout
    )

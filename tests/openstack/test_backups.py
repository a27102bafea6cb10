"""Sets, `restore` and scripts/accept, against Cinder and Nova."""

from support import REPO
from support.openstack.cloud import Cloud
from support.pair import CONFIG, ROLES, rows, write_row


def test_a_set_is_taken_pruned_and_restored(cloud: Cloud) -> None:
    cloud.keep_snapshot_data()
    node = cloud.launch()
    [(key, value)] = cloud.tags.items()
    node.write("/etc/volinit.toml", CONFIG.replace("app=db", f"{key}={value}"))
    old = [cloud.add_volume(cloud.tags | {"role": role}) for role in ROLES]
    node.run("up").ok()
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

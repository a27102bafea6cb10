"""Each Yes and No in the table of docs/other-clouds.md, but for OpenStack, which is slow to start."""

import pytest

from support import manual
from support.clouds import STAND_INS
from support.usual import BRIEFLY, FILES, TAGS, VOLUME

COLUMNS = {"aws": "AWS", "gce": "Google", "hetzner": "Hetzner"}
NEW = "volume create --tag app=new --size 10G"
SET = "snapshot create --tag cluster=prod"
# By the start of the row.
COMMANDS = {
    "`--volume-type`": ["volume create --tag app=new --from-volume {id}"],
    "IOPS": [f"{NEW} --iops 3000 --encrypted"],
    "Snapshots": [SET, "restore --tag cluster=prod --from-snapshot latest"],
    "`volume move`": ["volume move {id} --zone {other_zone}"],
    "`lock`": [f"{SET} --lock 1d", "group show"],
    "`--kops`": ["up --kops"],
    "`iam-policy`": [f"iam-policy --provider {{cloud}} {' '.join(VOLUME)}"],
}


def column(cloud: str) -> dict[str, str]:
    table = manual.read("docs/other-clouds.md").split("\n## ")[0]
    head, _, *rows = [line.strip("|").split("|") for line in table.splitlines() if line.startswith("|")]
    [at] = [at for at, cell in enumerate(head) if COLUMNS[cloud] in cell]
    return {row[0].strip(): row[at].strip() for row in rows}


@pytest.mark.parametrize("row", COMMANDS)
@pytest.mark.parametrize("name", STAND_INS)
def test_a_cell(request: pytest.FixtureRequest, name: str, row: str) -> None:
    [answer] = [cell for start, cell in column(name).items() if start.startswith(row)]
    cloud = request.getfixturevalue(name)
    cloud.bytes_per_gib = 16 << 20
    node, volume = cloud.launch(), cloud.add_volume(TAGS, files=FILES)
    if name == "aws":
        node.instance.tags["KubernetesCluster"] = "prod"
        cloud.add_volume({"KubernetesCluster": "prod", "k8s.io/role/master": "1", "k8s.io/etcd/main": "a/a"})
        cloud.add_group("workers", [node.instance])
    for command in COMMANDS[row]:
        words = command.format(id=volume.id, other_zone=cloud.zones[1], cloud=name).split()
        if answer == "Yes":
            node.run(*words).ok()
        else:
            node.run(*words, *BRIEFLY).expect({"No": 2}[answer])
            assert cloud.changes() == []


def test_no_row_of_yes_and_no_is_left_out() -> None:
    rows = [row for row, cell in column("gce").items() if cell in ("Yes", "No")]
    assert [row for row in rows if not row.startswith(tuple(COMMANDS))] == []

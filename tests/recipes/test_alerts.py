"""The alert rules and real metrics files, with Debian's promtool as the judge."""

import json
import subprocess
import time
from pathlib import Path

import pytest
import yaml

from support import REPO, manual, wait_until
from support.aws import Cloud, Ec2Node
from support.freezing import frozen
from support.pair import CONFIG, add_pair
from support.usual import BRIEFLY

RULES = REPO / "examples/prometheus/volinit.rules.yml"
FILE = "/run/volinit.prom"


def promtool(*args: str | Path, text: str = "") -> None:
    result = subprocess.run(["promtool", *args], input=text, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr


class Prometheus:
    """Scrapes a node's file from now on, and never sees it change."""

    def __init__(self, node: Ec2Node, directory: Path) -> None:
        self.node, self.file = node, directory / "test.json"

    def expect(self, hours: int, **volumes_by_alert: int) -> None:
        text = self.node.read(FILE)
        promtool("check", "metrics", text=text)
        series = []
        for name, value in (line.rsplit(" ", 1) for line in text.splitlines() if line[0] != "#"):
            # promtool's clock starts at 0.
            shift = time.time() if "_timestamp_" in name else 0
            series.append({"series": name, "values": f"{float(value) - shift:.0f}+0x{hours * 12}"})
        firing = [
            {"labels": f'{{alertname="{alert}"}}', "value": count}
            for alert, count in volumes_by_alert.items()
        ]
        query = 'count by (alertname) (ALERTS{alertstate="firing"})'
        test = {
            "interval": "5m",
            "input_series": series,
            "promql_expr_test": [{"expr": query, "eval_time": f"{hours}h", "exp_samples": firing}],
        }
        self.file.write_text(json.dumps({"rule_files": [str(RULES)], "tests": [test]}))
        promtool("test", "rules", self.file)


@pytest.fixture
def prometheus(node: Ec2Node, tmp_path: Path) -> Prometheus:
    return Prometheus(node, tmp_path)


def test_the_rules_are_sound_and_the_manual_explains_each() -> None:
    promtool("check", "rules", RULES)
    [group] = yaml.safe_load(RULES.read_text())["groups"]
    assert all(f"`{rule['alert']}`" in manual.read("docs/monitoring.md") for rule in group["rules"])


def test_a_waiting_or_failed_run_alerts(aws: Cloud, node: Ec2Node, prometheus: Prometheus) -> None:
    node.write("/etc/volinit.toml", f'metrics-file = "{FILE}"\n{CONFIG}')
    waiting = node.start("up", "data")
    wait_until(node.path(FILE).exists, "the metrics")
    prometheus.expect(1, VolumeWaiting=1, VolumeNotMounted=1)
    aws.add_volume({"app": "db", "role": "data"})
    waiting.wait().ok()
    prometheus.expect(1)
    node.run("up", "wal", *BRIEFLY).expect(3)
    node.run("up", "data").ok()
    prometheus.expect(1, VolumeFailed=1, VolumeNotMounted=1)


def test_a_full_frozen_or_dead_volume_alerts(aws: Cloud, node: Ec2Node, prometheus: Prometheus) -> None:
    node.write("/etc/volinit.toml", f'metrics-file = "{FILE}"\n[volume.a]\ntag = "a"\nmount = "/mnt/a"\n')
    aws.add_volume({"a": ""})
    node.run("up").ok()
    node.sh("fallocate -l 860M /mnt/a/filler")
    node.run("watch").ok()
    prometheus.expect(1, VolumeFillingUp=1)
    with frozen(node, "/mnt/a"):
        node.run("watch").expect(7)
    prometheus.expect(1, VolumeFrozen=1)
    node.sh("xfs_io -x -c shutdown /mnt/a")
    node.run("watch").expect(7)
    node.run("down", "--keep-attached").ok()
    prometheus.expect(1, VolumeDead=1, VolumeNotMounted=1)


def test_a_failed_or_missing_backup_alerts(aws: Cloud, node: Ec2Node, prometheus: Prometheus) -> None:
    add_pair(aws, node)
    node.write("/etc/volinit.toml", f'metrics-file = "{FILE}"\n{CONFIG}[backup]\nschedule = "daily"\n')
    node.run("up").ok()
    prometheus.expect(11)
    prometheus.expect(38, BackupOverdue=2)

    denial = aws.on("CreateSnapshot*", times=3).error("UnauthorizedOperation")
    node.run("snapshot", "create").expect(5)
    node.run("status").ok()
    prometheus.expect(1, BackupFailed=2)

    denial.remove()
    node.run("snapshot", "create").ok()
    prometheus.expect(11)
    prometheus.expect(38, BackupOverdue=2)

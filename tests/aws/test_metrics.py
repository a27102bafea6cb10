"""`--metrics-file`."""

from support import wait_until
from support.aws import Cloud, Ec2Node
from support.usual import TAGS, UP

FILE = "/var/lib/metrics/volinit.prom"


def samples(text: str) -> dict[str, float]:
    pairs = [line.rsplit(" ", 1) for line in text.splitlines() if not line.startswith("#")]
    assert {name.split("{")[0] for name, _ in pairs} == {
        line.split()[2] for line in text.splitlines() if line.startswith("# TYPE")
    }
    return {name.removeprefix("volinit_"): float(value) for name, value in pairs}


def test_calls_errors_and_steps_are_written_before_the_hand_off(aws: Cloud, node: Ec2Node) -> None:
    aws.add_volume(TAGS)
    aws.on("DescribeVolumes", times=2).error("InternalError")
    aws.on("AttachVolume").delay(0.2)
    found = samples(node.run(*UP, "--metrics-file", FILE, "--", "cat", FILE).ok().stdout)
    assert found['api_calls{action="DescribeVolumes"}'] == len(aws.calls("DescribeVolumes"))
    assert found['api_errors{action="DescribeVolumes"}'] == 2
    assert found['api_errors{action="AttachVolume"}'] == found["exit_code"] == 0
    assert 0.2 <= found['api_seconds{action="AttachVolume"}'] <= found["run_seconds"]
    assert found['step_seconds{volume="",step="mount"}'] > 0


def test_a_failed_run_leaves_its_exit_code(node: Ec2Node) -> None:
    node.run("volume", "show", "vol-0123456789abcdef0", "--metrics-file", FILE).expect(3)
    assert samples(node.read(FILE))["exit_code"] == 3


def test_a_file_that_cannot_be_written_is_only_a_warning(node: Ec2Node) -> None:
    node.write("/var/lib/metrics", "not a directory")
    node.run("volume", "list", "--metrics-file", FILE).ok("cannot write the metrics")


def test_a_volume_that_waits_does_not_hold_back_the_others_metrics(aws: Cloud, node: Ec2Node) -> None:
    tables = [f'[volume.{name}]\ntag = "role={name}"\nmount = "/mnt/{name}"\nfs = "ext4"\n' for name in "abc"]
    node.write("/etc/volinit.toml", 'metrics-file = "/run/volinit.prom"\n' + "".join(tables))
    aws.add_volume({"role": "a"})
    aws.add_volume({"role": "b"}, fs="btrfs")
    up = node.start("up")
    wanted = [
        'volinit_volume_mounted{volume="a",mount="/mnt/a"} 1',
        'volinit_volume_exit_code{volume="b",mount="/mnt/b"} 6',
        'volinit_volume_waiting{volume="c",mount="/mnt/c",reason="no-match"} 1',
    ]
    file = node.path("/run/volinit.prom")
    wait_until(lambda: file.exists() and set(wanted) <= set(file.read_text().splitlines()), "all three")
    assert up.running

"""Nothing depends on what volinit inherits from its caller."""

import os
import signal
from pathlib import Path

import pytest

from support import wait_until
from support.aws import Cloud, Ec2Node
from support.usual import CONFIG, TAGS, UP, VOLUME


def test_the_umask(aws: Cloud, node: Ec2Node) -> None:
    aws.add_volume(TAGS)
    flags = ("--tag=cluster=prod", "--mount=/srv/new/db", "--owner=4321", "--env-file=/srv/env/db")
    assert node.sh('umask 077; exec volinit up "$@" -- sh -c umask', *flags) == "0077"
    node.sh("setpriv --reuid 4321 sh -ec 'touch /srv/new/db/file; cat /srv/env/db'")


def test_sigchld_ignored(aws: Cloud, node: Ec2Node) -> None:
    aws.add_volume(TAGS)
    node.spawn("env", "--ignore-signal=CHLD", "volinit", *UP).wait().ok("formatted")


def test_sigterm_as_a_containers_first_process(node: Ec2Node) -> None:
    container = node.spawn("unshare", "--pid", "--fork", "--mount-proc", "volinit", *UP, "--", "true")
    container.wait_for_log("waiting")
    os.kill(int(Path(f"/proc/{container.pid}/task/{container.pid}/children").read_text()), signal.SIGTERM)
    container.wait().expect(128 + signal.SIGTERM)


def test_a_full_stdout(node: Ec2Node) -> None:
    node.spawn("sh", "-c", 'volinit iam-policy "$@" >/dev/full', "sh", *VOLUME).wait().expect(1, "No space")


def test_an_env_file_keeps_its_mode_and_owner(aws: Cloud, node: Ec2Node) -> None:
    aws.add_volume(TAGS)
    node.sh("install -m 640 -g 7 /dev/null /srv/env")
    node.run(*UP, "--env-file=/srv/env").ok()
    assert node.sh("stat -c %a:%g /srv/env") == "640:7"


@pytest.mark.parametrize(
    ("text", "fact"),
    [
        ('state-dir = "~/state"\n' + CONFIG, "full path"),
        ('metrics-file = "$HOME/m"\n' + CONFIG, "full path"),
        ("state-dir = true\n" + CONFIG, "wrong kind"),
        (CONFIG + "env-file = 1", "wrong kind"),
        (CONFIG + "subdir = false", "wrong kind"),
        (CONFIG + "subdir = []", "empty list"),
        (CONFIG + "mode = 0700", '"0700"'),
    ],
)
def test_a_value_that_is_surely_a_mistake(aws: Cloud, node: Ec2Node, text: str, fact: str) -> None:
    node.write("/etc/volinit.toml", text)
    node.run("up").expect(2, fact)
    assert aws.log == []


class TestMetrics:
    FILE = "/var/lib/volinit.prom"

    @pytest.fixture(autouse=True)
    def config(self, node: Ec2Node) -> None:
        wal = '[volume.wal]\ntag = "role=wal"\nmount = "/mnt/wal"\n'
        node.write("/etc/volinit.toml", f'metrics-file = "{self.FILE}"\n{CONFIG}{wal}')

    def test_one_volumes_success_does_not_erase_anothers_failure(self, aws: Cloud, node: Ec2Node) -> None:
        aws.add_volume(TAGS)
        node.run("up", "wal", "--timeout=1s").expect(3)
        for command in (("up", "data"), ("volume", "list")):
            node.run(*command).ok()
            assert {
                "volinit_exit_code 0",
                'volinit_volume_exit_code{volume="wal",mount="/mnt/wal"} 3',
                'volinit_volume_mounted{volume="data",mount="/mnt/data"} 1',
                'volinit_volume_size_bytes{volume="data",mount="/mnt/data"} 1073741824',
            } <= set(node.read(self.FILE).splitlines())
        aws.add_volume({"role": "wal"})
        node.run("up", "wal").ok()
        assert 'volinit_volume_exit_code{volume="wal",mount="/mnt/wal"} 0' in node.read(self.FILE)

    def test_the_file_says_why_up_waits(self, aws: Cloud, node: Ec2Node) -> None:
        volume = aws.add_volume(TAGS, attached_to=aws.add_instance())
        up = node.start("up", "data")
        wait_until(node.path(self.FILE).exists, "the metrics")
        assert 'waiting{volume="data",mount="/mnt/data",reason="unavailable"} 1' in node.read(self.FILE)
        aws.detach(volume)
        up.wait().ok()
        assert "waiting" not in node.read(self.FILE)

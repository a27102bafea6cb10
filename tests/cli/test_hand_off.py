"""Starting the service, and telling it about its volume."""

import signal

import pytest

from support.aws import Cloud, Ec2Node
from support.usual import CONFIG, DATA, FILES, TAGS, UP

AWKWARD = [
    "two words",
    "it's",
    '"quoted"',
    "$(touch /run/ran)",
    "`touch /run/ran`",
    "a\\nb\\",
    "%h é",
    "a\nPATH=/x",
]


def variables(listing: str) -> dict[str, str]:
    return dict(entry.split("=", 1) for entry in listing.split("\0") if entry)


def test_the_command_replaces_volinit_after_the_mount(aws: Cloud, node: Ec2Node) -> None:
    aws.add_volume(TAGS, files=FILES)
    up = node.start(*UP, "--", "sh", "-c", f'echo $$ "$@"; cat {DATA}/db; exit 42', "sh", "--json", "a b")
    assert up.wait().expect(42).stdout == f"{up.pid} --json a b\nprecious"


def test_its_environment_describes_the_volume(aws: Cloud, node: Ec2Node) -> None:
    volume = aws.add_volume(TAGS | {"k8s.io/etcd-member": "a"})
    first = variables(node.run(*UP, "--", "env", "-0", env={"MINE": "kept"}).ok().stdout)
    expected = {
        "VOLINIT_VOLUME_ID": volume.id,
        "VOLINIT_DEVICE": node.device(volume),
        "VOLINIT_MOUNT": DATA,
        "VOLINIT_FORMATTED": "1",
        "VOLINIT_TAG_CLUSTER": "prod",
        "VOLINIT_TAG_K8S_IO_ETCD_MEMBER": "a",
        "MINE": "kept",
    }
    assert first.items() >= expected.items()
    assert variables(node.run(*UP, "--", "env", "-0").ok().stdout)["VOLINIT_FORMATTED"] == "0"


def test_named_volumes_get_variables_of_their_own(aws: Cloud, node: Ec2Node) -> None:
    data, wal = aws.add_volume(TAGS), aws.add_volume({"role": "wal"})
    node.write("/etc/volinit.toml", '[volume.pg-wal]\ntag = "role=wal"\nmount = "/mnt/wal"\n' + CONFIG)
    env = variables(node.run("up", "--", "env", "-0").ok().stdout)
    assert env["VOLINIT_VOLUME_ID"] == env["VOLINIT_PG_WAL_VOLUME_ID"] == wal.id
    assert (env["VOLINIT_DATA_VOLUME_ID"], env["VOLINIT_DATA_TAG_CLUSTER"]) == (data.id, "prod")


def test_tags_set_no_variable_outside_their_prefix(aws: Cloud, node: Ec2Node) -> None:
    aws.add_volume(TAGS | {"PATH": "/x", "LD_PRELOAD": "/x", "a=b\nPATH": "/x", "é": "/x"})
    env = variables(node.run(*UP, "--", "env", "-0").ok().stdout)
    assert {
        name for name, value in env.items() if "/x" in value and not name.startswith("VOLINIT_TAG_")
    } == set()


def test_it_inherits_no_descriptor_and_no_changed_signal(aws: Cloud, node: Ec2Node) -> None:
    aws.add_volume(TAGS)
    # Each program looks at itself. A shell would not do: it blocks every signal while it forks.
    for command in (["ls", "/proc/self/fd"], ["grep", "-E", "^(Sig(Blk|Ign)|Umask)", "/proc/self/status"]):
        assert node.run(*UP, "--", *command).ok().stdout == node.spawn(*command).wait().ok().stdout


def test_it_is_not_started_when_the_mount_fails(aws: Cloud, node: Ec2Node) -> None:
    aws.add_volume(TAGS)
    result = node.run(
        *UP, "--mount-options", "no-such-option", "--env-file", "/run/env", "--", "echo", "started"
    )
    assert result.expect(7).stdout == ""
    assert not node.path("/run/env").exists()


def test_it_may_live_on_the_volume(aws: Cloud, node: Ec2Node) -> None:
    aws.add_volume(TAGS)
    node.run(*UP).ok()
    node.write(f"{DATA}/start", "#!/bin/sh\necho started\n", 0o755)
    node.reboot()
    assert node.run(*UP, "--", f"{DATA}/start").ok().stdout == "started\n"


@pytest.mark.parametrize(("command", "code"), [("no-such-program", 127), ("/etc/passwd", 126)])
def test_a_command_that_cannot_run_exits_as_in_a_shell(
    aws: Cloud, node: Ec2Node, command: str, code: int
) -> None:
    aws.add_volume(TAGS)
    node.run(*UP, "--", command).expect(code, command)


def test_a_waiting_run_stops_on_sigterm_without_starting_it(aws: Cloud, node: Ec2Node) -> None:
    up = node.start(*UP, "--", "echo", "started")
    aws.wait_for_calls("DescribeVolumes")
    result = up.kill(signal.SIGTERM)
    assert result.code != 0
    assert result.stdout == ""


class TestEnvFile:
    def test_a_shell_reads_the_same_as_the_command_gets(self, aws: Cloud, node: Ec2Node) -> None:
        aws.add_volume(TAGS | {f"k{number}": value for number, value in enumerate(AWKWARD)})
        handed = variables(node.run(*UP, "--env-file", "/run/app/env", "--", "env", "-0").ok().stdout)
        assert [handed[f"VOLINIT_TAG_K{number}"] for number in range(len(AWKWARD))] == AWKWARD

        sourced = variables(node.sh("set -a; . /run/app/env; env -0"))

        assert sourced.items() >= handed.items()
        assert not node.path("/run/ran").exists()

    def test_it_is_replaced_in_one_step(self, aws: Cloud, node: Ec2Node) -> None:
        volume = aws.add_volume(TAGS)
        node.write("/srv/app/env", "OLD=1\n")
        with node.path("/srv/app/env").open() as reader:
            node.run(*UP, "--env-file", "/srv/app/env").ok()
            assert reader.read() == "OLD=1\n"
        assert volume.id in node.read("/srv/app/env")
        assert node.sh("ls -A /srv/app") == "env"

    def test_a_failure_to_write_it_stops_the_hand_off(self, aws: Cloud, node: Ec2Node) -> None:
        aws.add_volume(TAGS)
        node.sh("mount -t tmpfs -o ro full /srv")
        assert (
            node.run(*UP, "--env-file", "/srv/env", "--", "echo", "started").expect(1, "/srv/env").stdout
            == ""
        )


def test_an_env_file_that_is_a_stream_or_a_link_stays_one(aws: Cloud, node: Ec2Node) -> None:
    volume = aws.add_volume(TAGS)
    node.sh("cp -a /dev/null /run/null; ln -s /proc/self/fd/1 /run/stdout; ln -s target /run/link")
    node.run(*UP, "--env-file", "/run/null").ok()
    assert f"VOLINIT_VOLUME_ID={volume.id}" in node.run(*UP, "--env-file", "/run/stdout").ok().stdout
    node.run(*UP, "--env-file", "/run/link").ok()
    assert volume.id in node.read("/run/target")
    node.sh("test -c /run/null -a -L /run/stdout -a -L /run/link")


def test_an_env_file_never_leads_to_a_disk_or_through_another_users_link(aws: Cloud, node: Ec2Node) -> None:
    volume = aws.add_volume(TAGS)
    node.sh("echo kept >/run/target; ln -s target /run/link; chown -h 65534 /run/link")
    node.run(*UP, "--env-file", "/run/link").ok()
    assert (node.read("/run/target"), volume.id in node.read("/run/link")) == ("kept\n", True)
    node.sh('ln -s "$1" /run/disk', node.device(volume))
    node.run(*UP, "--env-file", "/run/disk").expect(1, "block device")

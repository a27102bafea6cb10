"""docs/first-hour.md, pasted into a shell that has AWS's own CLI.

moto serves IAM, SSM, keys, groups and instances. Volumes are the test cloud's, since moto has no disks. Each
instance that moto starts becomes a node there, under the policy that moto holds for its profile.
"""

import http.client
import re
import shlex
import subprocess
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl

import pytest

from support import REPO, STATIC_BINARY, awscli, manual
from support.aws import ALWAYS, Cloud, Ec2Node
from support.aws.iam import Enforcer
from support.moto_server import Moto
from support.node import Node
from support.server import Reply, Request, Server

PAGE = "docs/first-hour.md"
OWN_ADDRESS = "198.51.100.7"
BUILT = STATIC_BINARY.relative_to(REPO)
# A host is a directory with the key that it accepts, the login's home, and a command that enters the node.
CONNECT = """#!/bin/sh -e
while getopts ni:o: flag; do [ "$flag" != i ] || key=$OPTARG; done
shift $((OPTIND - 1))
connect() {
    host=$HOSTS/$1
    test "$(stat -c %a "$key")" = 600
    test "$(cat "$key")" = "$(cat "$host/key")"
}
"""
STAND_INS = {
    "/run/bin/ssh": CONNECT + 'connect "$1"; shift; exec sh "$host/enter" "cd $host/home && $*"\n',
    "/run/bin/scp": CONNECT + 'for to; do :; done; connect "${to%:}"\n'
    'for file; do [ "$file" = "$to" ] || cp "$file" "$host/home"; done\n',
    "/run/bin/curl": f"#!/bin/sh\necho {OWN_ADDRESS}\n",
    "/srv/scripts/build": f"#!/bin/sh\ninstall -D /run/bin/volinit {BUILT}\n",
}


class Account:
    """The one endpoint that the CLI sees."""

    def __init__(self, aws: Cloud, moto: Moto, launch: Callable[..., Ec2Node], hosts: Path) -> None:
        self.aws, self.moto, self.launch, self.hosts = aws, moto, launch, hosts
        self.ec2, self.iam = moto.client("ec2"), moto.client("iam")
        self.nodes: dict[str, Ec2Node] = {}
        self.policies: list[Enforcer] = []
        self.boot_commands: list[str] = []
        self.key = ""
        self.server = Server(self._handle)

    def _handle(self, request: Request) -> Reply:
        try:
            return self._route(request)
        except Exception:
            traceback.print_exc()
            return Reply(400)

    def _route(self, request: Request) -> Reply:
        params = dict(parse_qsl(request.body.decode()))
        action = params.get("Action", "")
        if "Volume" in action:
            return self.aws.server.handle(request)
        reply = self._ask_moto(request)
        if action == "CreateKeyPair":
            [self.key] = re.findall("<keyMaterial>(.*)</keyMaterial>", reply.body.decode(), re.S)
        elif action == "RunInstances":
            [id] = re.findall("<instanceId>(.*?)<", reply.body.decode())[:1]
            self._boot(self.ec2.describe_instances(InstanceIds=[id])["Reservations"][0]["Instances"][0])
        elif action == "TerminateInstances":
            self._terminate(self.nodes[params["InstanceId.1"]])
        return reply

    def _ask_moto(self, request: Request) -> Reply:
        connection = http.client.HTTPConnection(self.moto.url.removeprefix("http://"))
        connection.request(request.method, request.target, request.body, dict(request.headers))
        with connection.getresponse() as response:
            reply = Reply(response.status, response.read())
        connection.close()
        return reply

    def _boot(self, instance: dict[str, Any]) -> None:
        node = self.launch(id=instance["InstanceId"], zone=instance["Placement"]["AvailabilityZone"])
        self.nodes[node.instance.id] = node
        policy = self._policy_of(instance["IamInstanceProfile"]["Arn"].split("/")[-1])
        enforcer = Enforcer(self.aws, policy)
        # The administrator's calls are not the role's.
        enforcer.rule.remove()
        enforcer.rule.may_stay_unused()
        self.aws.on("*", times=ALWAYS, instance=node.instance).do(enforcer.rule.effect)
        self.policies.append(enforcer)

        # The node has no volinit but the one that the page brings, and /usr/bin must not be the host's.
        node.env["PATH"] = "/run/sudo:/usr/sbin:/usr/bin"
        node.sh("mkdir /run/upper /run/work")
        node.sh("mount -t overlay -o lowerdir=/usr/bin,upperdir=/run/upper,workdir=/run/work bin /usr/bin")
        node.write("/run/sudo/sudo", '#!/bin/sh\nexec "$@"\n', 0o755)
        if self._admits_ssh(instance):
            host = self.hosts / f"ec2-user@{instance['PublicIpAddress']}"
            (host / "home").mkdir(parents=True)
            (host / "key").write_text(self.key if instance.get("KeyName") else "")
            namespace = node.path("").parent / "ns/mnt"
            env = [f"{name}={value}" for name, value in node.env.items()]
            enter = shlex.join(["nsenter", f"--mount={namespace}", "env", "-i", *env, "sh", "-c"])
            (host / "enter").write_text(f'exec {enter} "$1"')

    def _policy_of(self, profile: str) -> dict[str, Any]:
        [role] = self.iam.get_instance_profile(InstanceProfileName=profile)["InstanceProfile"]["Roles"]
        [trust] = role["AssumeRolePolicyDocument"]["Statement"]
        assert trust["Principal"] == {"Service": "ec2.amazonaws.com"}
        [name] = self.iam.list_role_policies(RoleName=role["RoleName"])["PolicyNames"]
        return self.iam.get_role_policy(RoleName=role["RoleName"], PolicyName=name)["PolicyDocument"]

    def _admits_ssh(self, instance: dict[str, Any]) -> bool:
        ids = [group["GroupId"] for group in instance["SecurityGroups"]]
        [group] = self.ec2.describe_security_groups(GroupIds=ids)["SecurityGroups"]
        rules = [(rule["FromPort"], rule["IpRanges"][0]["CidrIp"]) for rule in group["IpPermissions"]]
        return rules == [(22, f"{OWN_ADDRESS}/32")]

    def _terminate(self, node: Ec2Node) -> None:
        unit = node.read("/etc/systemd/system/volinit-data.service")
        self.boot_commands += re.findall("^ExecStart=(.*)", unit, re.M)
        node.shut_down()
        self.aws.terminate(node.instance)

    def inventory(self) -> list[Any]:
        instances = [
            one for each in self.ec2.describe_instances()["Reservations"] for one in each["Instances"]
        ]
        return [
            [one["InstanceId"] for one in instances if one["State"]["Name"] != "terminated"],
            [group["GroupName"] for group in self.ec2.describe_security_groups()["SecurityGroups"]],
            self.ec2.describe_key_pairs()["KeyPairs"],
            self.iam.list_roles()["Roles"],
            self.iam.list_instance_profiles()["InstanceProfiles"],
            [volume for volume in self.aws.volumes if volume.state != "deleting"],
        ]


@pytest.fixture
def account(aws: Cloud, launch: Callable[..., Ec2Node], scratch: Path) -> Iterator[Account]:
    moto = Moto()
    try:
        with moto.unchecked():
            account = Account(aws, moto, launch, scratch / "hosts")
            yield account
            account.server.stop()
    finally:
        moto.stop()


@pytest.fixture
def laptop(account: Account, make_node: Callable[..., Node], scratch: Path) -> Node:
    tools = scratch / "awscli"
    subprocess.run(["mount", "--bind", "--mkdir", "--read-only", awscli.directory(), tools], check=True)
    env = {"AWS_ENDPOINT_URL": account.server.url, "PYTHONPATH": str(tools), "HOSTS": str(account.hosts)}
    laptop = make_node(env=account.aws.laptop_env() | env)
    laptop.env["PATH"] = f"{tools}/bin:{laptop.env['PATH']}"
    for path, text in STAND_INS.items():
        laptop.write(path, text, 0o755)
    return laptop


def test_it_is_short_stands_alone_and_is_the_readmes_first_link() -> None:
    text = manual.read(PAGE)
    assert len(text.split()) < 600
    assert "](" not in text and "PASTE_" not in text
    assert re.findall(r"\]\((.*?)\)", manual.read("README.md"))[0] == PAGE


@pytest.mark.awscli
def test_the_data_outlives_its_instance_and_nothing_is_left(account: Account, laptop: Node) -> None:
    empty = account.inventory()
    blocks = [block.text for block in manual.blocks(PAGE)]
    # A reader may paste a block twice, and goes on after an error.
    script = "".join(f"{text}set +e\n{text}set -e\n" if "create-volume" in text else text for text in blocks)
    screen = laptop.spawn("bash", "-euxc", f"cd /srv\n{script}").wait(280).ok()

    assert screen.stdout.splitlines().count("still here") == 2
    assert (screen.stderr.count("data: formatted"), screen.stderr.count("data: mounted")) == (1, 2)
    assert "volinit: data: warning" not in screen.stderr
    assert [("ec2:AttachVolume" in each.used, each.denied) for each in account.policies] == [(True, [])] * 2
    assert [command.split()[:2] for command in account.boot_commands] == [["/usr/bin/volinit", "up"]] * 2
    assert account.inventory() == empty

"""The pages for Hetzner and Google, followed from an empty project to a replacement node.

volinit, curl and the shell are real. Scripts stand in for apt-get, systemctl, etcd, ssh and gcloud.
"""

import json
import shlex
from collections.abc import Iterator
from typing import Any

import pytest
import yaml

from support import gce as google
from support import hetzner as hcloud
from support import manual
from support.clouds import AnyCloud, LoopNode
from support.download import Download
from support.node import Node
from support.process import Process

DATA = "/var/lib/etcd"
CREDENTIAL = "/etc/credstore/hcloud-token"
ON_A_NODE = {
    # As Debian's package does, this makes the user and then starts the service.
    "apt-get": """[ "$1" = install ] || exit 0
echo etcd:x:4242:4242::/:/bin/false >>/etc/passwd
echo etcd:x:4242: >>/etc/group
systemctl start etcd.service""",
    # A unit gets none of its caller's secrets, and the service writes whether or not it has a volume.
    "systemctl": f"""[ "$1" = start ] && [ ! -e /run/started ] || exit 0
cd /etc/systemd/system
for unit in $(sed -n 's/^Requires=//p' "$2.d"/*); do
    env -u HCLOUD_TOKEN sh -c "$(sed -n 's/^ExecStart=//p' "$unit")"
done
mkdir -p {DATA}
setpriv --reuid etcd sh -c 'echo "$NODE" >>{DATA}/starts'
touch /run/started""",
}
GCLOUD = 'if [ "$1" = auth ]; then cat /root/token; else echo "$*" >>/root/gcloud.log; fi'
SSH = 'shift; exec nsenter --mount="$SERVERS_MOUNTS" sh -c "$*"'


@pytest.fixture(scope="module")
def download() -> Iterator[Download]:
    served = Download()
    yield served
    served.server.stop()


def add_programs(node: Node, programs: dict[str, str], directory: str = "/run/bin") -> None:
    for name, script in programs.items():
        node.write(f"{directory}/{name}", f"#!/bin/sh -e\n{script}\n", 0o755)


def stock_node(cloud: AnyCloud, **options: Any) -> Any:
    """It has no volinit and no token, but for those that the page brings."""
    node = cloud.launch(**options)
    path = "/usr/local/bin:/usr/sbin:/usr/bin"
    node.env |= {"PATH": path, "TMPDIR": "/run", "HCLOUD_TOKEN": None, "NODE": node.instance.id}
    add_programs(node, ON_A_NODE, "/root/bin")
    node.sh("mount --bind /root/bin /usr/local/bin")
    return node


def reboot_with_no_api(cloud: AnyCloud, node: LoopNode) -> None:
    node.reboot()
    node.sh("mount --bind /root/bin /usr/local/bin")
    with cloud.api_down():
        node.sh("systemctl start etcd.service")


def assert_has_started(cloud: AnyCloud, node: LoopNode, *starts: LoopNode) -> None:
    [volume] = cloud.volumes
    assert node.has_mounted(volume, DATA)
    assert node.read(f"{DATA}/starts").split() == [each.instance.id for each in starts]
    assert list((node.directory / DATA.lstrip("/")).iterdir()) == [], "it has written to the root disk"


def lose(cloud: AnyCloud, node: LoopNode) -> None:
    node.shut_down()
    cloud.terminate(node.instance)


def run_user_data(node: Node, text: str) -> Process:
    assert text.startswith("#cloud-config\n")
    user_data = yaml.safe_load(text)
    assert set(user_data) == {"write_files", "runcmd"}
    for file in user_data["write_files"]:
        node.write(file["path"], file["content"])
    return node.spawn("/bin/sh", "-xc", "\n".join(user_data["runcmd"]))


def test_hetzner(hetzner: hcloud.Cloud, machine: Node, download: Download) -> None:
    create, user_data, send_token = (block.text for block in manual.blocks("docs/hetzner.md"))
    machine.env |= hetzner.laptop_env()
    add_programs(machine, {"ssh": SSH})
    machine.sh(create)
    [volume] = hetzner.volumes

    def start() -> LoopNode:
        node: LoopNode = stock_node(hetzner, zone=volume.zone)
        setup = run_user_data(node, download.paste_into(user_data))
        setup.wait_for_log(r"\+ sleep")
        assert not node.path("/run/started").exists()
        machine.env["SERVERS_MOUNTS"] = str(node.path("").parent / "ns/mnt")
        machine.sh(send_token)
        setup.wait().ok()
        assert node.sh(f"stat -c %a {CREDENTIAL}") == "600"
        return node

    first = start()
    assert_has_started(hetzner, first, first)
    lose(hetzner, first)
    second = start()
    assert_has_started(hetzner, second, first, second)
    second.path(CREDENTIAL).unlink()
    reboot_with_no_api(hetzner, second)
    assert_has_started(hetzner, second, first, second, second)


def flags_of(machine: Node, command: str) -> dict[str, str]:
    """What the page has given to this command of gcloud's. Its one argument is under the command's name."""
    [line] = [line for line in machine.read("/root/gcloud.log").splitlines() if line.startswith(command)]
    words = [command, *shlex.split(line.removeprefix(command))]
    return dict(zip(words[::2], words[1::2], strict=True))


def test_google(gce: google.Cloud, machine: Node, download: Download) -> None:
    script, commands = (block.text for block in manual.blocks("docs/gce.md"))
    laptop = gce.laptop_env()
    machine.write("/root/token", laptop.pop("CLOUDSDK_AUTH_ACCESS_TOKEN"))
    machine.env |= {"project": laptop.pop("CLOUDSDK_CORE_PROJECT"), "account": gce.account.email, **laptop}
    add_programs(machine, {"gcloud": GCLOUD})
    machine.write("/root/node.sh", download.paste_into(script))
    machine.sh(f"cd /root\n{commands}")

    role = flags_of(machine, "iam roles create")
    member = f"serviceAccount:{gce.account.email}"
    on_project = flags_of(machine, "projects add-iam-policy-binding")
    assert on_project["--role"] == f"projects/{role['--project']}/roles/{role['iam roles create']}"
    on_itself = flags_of(machine, "iam service-accounts add-iam-policy-binding")
    assert list(on_itself.values()) == [gce.account.email, member, "roles/iam.serviceAccountUser"]
    assert on_project["--member"] == member
    granted = json.loads(machine.read(f"/root/{role['--file']}"))["includedPermissions"]
    gce.allow_only([*granted, "iam.serviceAccounts.actAs"])
    instance = flags_of(machine, "compute instances create")
    assert instance["--service-account"] == gce.account.email
    startup_script = machine.read(instance["--metadata-from-file"].replace("startup-script=", "/root/"))

    def start() -> LoopNode:
        name, scopes = instance["compute instances create"], (instance["--scopes"],)
        node: LoopNode = stock_node(gce, name=name, zone=instance["--zone"], scopes=scopes)
        node.sh(startup_script)
        return node

    first = start()
    assert_has_started(gce, first, first)
    lose(gce, first)
    second = start()
    assert_has_started(gce, second, first, second)

    # The script runs at every boot, and must not undo a person's changes.
    second.sh("echo '# edited' >>/etc/volinit.toml")
    reboot_with_no_api(gce, second)
    second.sh(startup_script)
    assert second.read("/etc/volinit.toml").endswith("# edited\n")
    assert_has_started(gce, second, first, second, second)
    second.sh("volinit down")
    assert gce.volumes[0].holders == []

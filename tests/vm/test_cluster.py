"""Three etcd members with peer TLS, from the user-data and the policy of the module in examples/etcd."""

import itertools
import re
import ssl
import subprocess
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from http.client import HTTPException
from pathlib import Path

import pytest

from support import etcd_module, wait_until
from support.aws import ZONE_A, ZONE_B, ZONE_C, Cloud
from support.aws.iam import Enforcer
from support.aws.model import Record
from support.etcd_module import DOMAIN, LAUNCH_HOOK, MEMBERS, NAMES, TERMINATE_HOOK
from support.vm import Ec2Machine, RootDisk
from support.vm.dns import CachingResolver
from support.vm.etcd import Etcd
from support.vm.release import Release
from support.vm.subnet import Subnet

pytestmark = [pytest.mark.full, pytest.mark.timeout(3600), pytest.mark.xdist_group("cluster")]
ZONES = dict(zip(MEMBERS, (ZONE_A, ZONE_B, ZONE_C), strict=True))
NewDisk = Callable[..., RootDisk]
Boot = Callable[..., Ec2Machine]
# An emulated CPU can stall for longer than etcd's default timeouts.
SLOW_CPU = "[Service]\nEnvironment=ETCD_HEARTBEAT_INTERVAL=1000 ETCD_ELECTION_TIMEOUT=10000\n"
CERTIFICATES = f"""
new="openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256"
$new -subj /CN=ca -keyout ca.key -out ca.pem
$new -subj /CN=etcd -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE \
    -addext subjectAltName=IP:127.0.0.1,{",".join(f"DNS:{name}" for name in NAMES)}
"""


@pytest.fixture
def subnet() -> Iterator[Subnet]:
    with closing(Subnet("vpc", "10.9.0")) as made:
        yield made


class Cluster:
    def __init__(
        self, aws: Cloud, boot: Boot, new_disk: NewDisk, subnet: Subnet, release: Release, keys: Path
    ) -> None:
        self.aws, self._boot, self._new_disk, self._subnet, self._keys = aws, boot, new_disk, subnet, keys
        self.zone = aws.add_zone(DOMAIN)
        self.zone.records = [Record(f"{name}.", "A", ["192.0.2.1"]) for name in NAMES]
        self._resolver = CachingResolver(self.zone)
        self.volumes = {
            member: aws.add_volume(self.tags(member), zone=zone) for member, zone in ZONES.items()
        }
        self.policy = Enforcer(aws, etcd_module.policy(self.zone.id))
        url = f"{release.url}/{release.name('x86_64')}"
        self._user_data = etcd_module.user_data(
            self.zone.id, url, release.checksum("x86_64"), "cp /srv/*.pem ."
        )
        subprocess.run(["sh", "-ec", CERTIFICATES], cwd=keys, check=True, capture_output=True)
        self._tls = ssl.create_default_context(cafile=keys / "ca.pem")
        self._tls.load_cert_chain(keys / "cert.pem", keys / "key.pem")
        self._tls.check_hostname = False
        self.serving: dict[str, Etcd] = {}

    def tags(self, member: str) -> dict[str, str]:
        return {"cluster": "prod", "member": member}

    def launch(self, member: str, state: str = "Pending:Wait", target: str = "InService") -> Ec2Machine:
        disk = self._new_disk()
        with disk.mounted() as root:
            root.seed(self._user_data)
            root.write("/etc/systemd/system/etcd.service.d/slow.conf", SLOW_CPU)
            for file in self._keys.glob("*.pem"):
                root.write(f"/srv/{file.name}", file)
            address, link = self._subnet.join(root)
        vm = self._boot(
            disk.guest(), self.tags(member), zone=ZONES[member], private_ip=address, qemu_arguments=link
        )
        vm.resolve = self._resolver
        name = f"etcd-prod-{member}"
        others = self.aws.groups[name].instances if name in self.aws.groups else []
        self.aws.add_group(name, [*others, vm.instance], hooks=[LAUNCH_HOOK, TERMINATE_HOOK])
        self.aws.hold_in(vm.instance, state, LAUNCH_HOOK, target)
        return vm

    def client(self, vm: Ec2Machine) -> Etcd:
        return Etcd(vm, vm.instance.private_ip, self._tls)

    def await_member(self, member: str, vm: Ec2Machine) -> None:
        vm.wait_until(lambda: not vm.instance.pending_hook, "the launch hook", pause=1)
        assert self.zone.values(f"{member}.{DOMAIN}") == [vm.instance.private_ip]
        vm.instance.group_state = None
        vm.wait_until(self.client(vm).is_healthy, f"{member} to serve", pause=2)
        assert vm.volume_at("/var/lib/etcd") == self.volumes[member].id
        self.serving[member] = self.client(vm)

    def terminate(self, vm: Ec2Machine) -> None:
        vm.cut_power()
        self.aws.terminate(vm.instance)


class Writer(threading.Thread):
    """Writes through each serving member in turn. A write that fails is not tried again."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(daemon=True)
        self._cluster, self.done = cluster, threading.Event()
        self.acknowledged: set[str] = set()

    def run(self) -> None:
        for number in itertools.count():
            serving = list(self._cluster.serving.values())
            with suppress(OSError, HTTPException):
                serving[number % len(serving)].put(f"key{number}")
                self.acknowledged.add(f"key{number}")
            if self.done.wait(0.5):
                return

    def await_more(self) -> None:
        count = len(self.acknowledged)
        wait_until(lambda: len(self.acknowledged) > count + 5, "writes to be acknowledged", 300)


def test_all_three_members_are_replaced_under_writes(
    aws: Cloud, subnet: Subnet, boot: Boot, new_disk: NewDisk, release: Release, tmp_path: Path
) -> None:
    cluster = Cluster(aws, boot, new_disk, subnet, release, tmp_path)
    nodes = {member: cluster.launch(member) for member in MEMBERS}
    for member, vm in nodes.items():
        cluster.await_member(member, vm)
    identities = {member: etcd.member_id() for member, etcd in cluster.serving.items()}
    writer = Writer(cluster)
    writer.start()

    for member in MEMBERS:
        old = nodes[member]
        if member == "c":
            # This replacement comes from a warm pool, and the old node dies without a word.
            new = cluster.launch(member, "Warmed:Pending:Wait", "Warmed:Running")
            new.wait_until(lambda new=new: not new.instance.pending_hook, "the warming hook", pause=1)
            del cluster.serving[member]
            old.cut_power()
        else:
            new = cluster.launch(member)
            new.wait_for_status("volinit-etcd", old.instance.id)
            del cluster.serving[member]
            held = aws.on("AttachVolume", instance=new.instance).hold()
            aws.hold_in(old.instance, "Terminating:Wait", TERMINATE_HOOK, "Terminated")
            old.wait_until(lambda old=old: not old.instance.pending_hook, "the termination hook", pause=1)
            assert old.instance not in cluster.volumes[member].holders
            assert old.state("etcd") == "inactive"

        # The two others are the quorum, even when both have moved.
        writer.await_more()
        if member == "c":
            aws.hold_in(new.instance, "Pending:Wait", LAUNCH_HOOK, "InService")
        else:
            wait_until(lambda held=held: held.hits, "the attach")
            held.remove()
        cluster.terminate(old)
        cluster.await_member(member, new)
        nodes[member] = new
        writer.await_more()

    writer.done.set()
    writer.join()
    for member, etcd in cluster.serving.items():
        assert etcd.member_id() == identities[member]
        assert etcd.keys() >= writer.acknowledged
    print(len(writer.acknowledged), "writes were acknowledged")
    assert cluster.policy.denied == []
    replace_a_lost_volume(cluster, nodes, identities["c"])


def replace_a_lost_volume(cluster: Cluster, nodes: dict[str, Ec2Machine], old_id: str) -> None:
    """As docs/etcd.md says. etcd refuses to start on the blank one until it is added as a new member."""
    cluster.terminate(nodes["c"])
    cluster.aws.remove_volume(cluster.volumes["c"])
    cluster.volumes["c"] = cluster.aws.add_volume(cluster.tags("c"), zone=ZONE_C)
    a, c = nodes["a"], cluster.launch("c")
    c.wait_until(lambda: c.state("etcd") == "failed", "the refusal", pause=5)
    assert re.search("already been bootstrapped|tocommit", c.check("journalctl --unit etcd --output cat"))

    etcdctl = "etcdctl --command-timeout 60s --dial-timeout 60s --endpoints https://a.etcd.internal:2379"
    etcdctl += " --cacert /etc/etcd/ca.pem --cert /etc/etcd/cert.pem --key /etc/etcd/key.pem"
    assert f"{int(old_id):x}" in a.check(f"{etcdctl} member list")
    a.check(f"{etcdctl} member remove {int(old_id):x}")
    add = f"{etcdctl} member add c --peer-urls https://c.etcd.internal:2380"
    a.wait_until(lambda: a.run(add).code == 0, "the cluster to accept a member", pause=2)
    c.check("mv /var/lib/etcd/default /var/lib/etcd/failed-start")
    c.check("echo ETCD_INITIAL_CLUSTER_STATE=existing >>/etc/default/etcd && systemctl restart etcd")
    cluster.await_member("c", c)
    assert cluster.serving["c"].keys() == cluster.serving["a"].keys()
    assert cluster.serving["c"].member_id() != old_id


def test_a_hot_plugged_interface_carries_the_service(
    aws: Cloud, subnet: Subnet, boot: Boot, installed: RootDisk, new_disk: NewDisk
) -> None:
    """Debian 12 leaves the new link without an address, so volinit has systemd-networkd configure it."""
    disk = new_disk(installed)
    with disk.mounted() as root:
        root.write(
            "/etc/volinit.toml", '[volume.etcd]\ntag = "member=a"\nmount = "/var/lib/etcd"\nowner = "etcd"\n'
        )
        root.run("""printf 'interface-tag = "member"\nbefore = "etcd.service"\n' >>/etc/volinit.toml""")
        root.run("volinit install && dpkg --install /srv/apt/etcd-server*.deb")
        root.write(
            "/etc/default/etcd",
            "ETCD_LISTEN_CLIENT_URLS=http://0.0.0.0:2379\nETCD_ADVERTISE_CLIENT_URLS=http://localhost:2379\n",
        )
        address, link = subnet.join(root)
    aws.add_volume({"member": "a"})
    interface = aws.add_interface({"member": "a"})
    interface.ip = f"{subnet.prefix}.50"
    vm = boot(disk.guest(), private_ip=address, qemu_arguments=link)
    tap = vm.taps[interface] = subnet.new_tap()

    vm.wait_until(
        lambda: vm.state("etcd") == "active" or vm.state("volinit-etcd") == "failed", "etcd", pause=2
    )
    assert "systemd-networkd gives it" in vm.check("journalctl --unit volinit-etcd --output cat")
    etcd, before = Etcd(vm, interface.ip), subnet.packets_from(tap)
    for number in range(20):
        etcd.put(f"key{number}")
    assert subnet.packets_from(tap) - before >= 40, "the replies left by another link"
    vm.check("volinit status")

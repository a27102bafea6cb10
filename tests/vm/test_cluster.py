"""etcd in guests, from the user-data and the policy of the module in examples/etcd."""

import hashlib
import json
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path

import pytest

from support import BINARY, etcd_guest, etcd_module, wait_until
from support.aws import ZONE_A, ZONE_B, ZONE_C, Cloud
from support.aws.iam import Enforcer
from support.aws.model import Credentials, Record
from support.etcd.bucket import Bucket
from support.etcd.writer import Writer
from support.etcd_module import DOMAIN, LAUNCH_HOOK, MEMBERS, TERMINATE_HOOK
from support.moto_server import Moto
from support.vm import Ec2Machine, RootDisk
from support.vm.dns import CachingResolver
from support.vm.etcd import Etcd
from support.vm.subnet import Subnet

pytestmark = [pytest.mark.full, pytest.mark.timeout(3600), pytest.mark.xdist_group("cluster")]
ZONES = dict(zip(MEMBERS, (ZONE_A, ZONE_B, ZONE_C, ZONE_A, ZONE_B), strict=True))
NewDisk = Callable[..., RootDisk]
Boot = Callable[..., Ec2Machine]
SSH_KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA"
# An emulated CPU can stall for longer than etcd's default timeouts.
SLOW_CPU = """\
[Service]
Environment=ETCD_HEARTBEAT_INTERVAL=1000 ETCD_ELECTION_TIMEOUT=10000
Environment=ETCDCTL_DIAL_TIMEOUT=20s ETCDCTL_COMMAND_TIMEOUT=20s
"""


@pytest.fixture
def subnet() -> Iterator[Subnet]:
    with closing(Subnet("vpc", "10.9.0")) as made:
        yield made


class Cluster:
    """Does what the module and Auto Scaling would."""

    def __init__(self, aws: Cloud, boot: Boot, new_disk: NewDisk, subnet: Subnet, bucket: Bucket) -> None:
        self.aws, self.bucket, self._boot, self._new_disk, self._subnet = aws, bucket, boot, new_disk, subnet
        self.zone = aws.add_zone(DOMAIN)
        self.zone.records = [Record(f"{member}.{DOMAIN}.", "A", ["192.0.2.1"]) for member in MEMBERS]
        self._resolver = CachingResolver(self.zone)
        self.policy = Enforcer(aws, etcd_module.policy(self.zone.id))
        self.volumes, self.nodes, self.serving = {}, {}, {}
        self._founders, self._tls = "", bucket.tls()
        self.uses_cloud_init = False
        bucket.put("volinit", BINARY.read_bytes())

    def add_volumes(self, members: str) -> None:
        for member in members:
            self.volumes[member] = self.aws.add_volume(etcd_module.tags(member), zone=ZONES[member])
        self._founders = self._founders or " ".join(volume.id for volume in self.volumes.values())
        self.bucket.set_members(self.volumes)

    def launch(self, member: str, state: str = "Pending:Wait", target: str = "InService") -> Ec2Machine:
        disk = self._new_disk(etcd_guest.images())
        user_data = etcd_module.user_data(
            zone_id=self.zone.id,
            bucket_url=self.bucket.url,
            founders=self._founders,
            volinit_sha256=hashlib.sha256(BINARY.read_bytes()).hexdigest(),
            ssh_keys=json.dumps([SSH_KEY]),
        )
        with disk.mounted() as root:
            if self.uses_cloud_init:
                root.seed(user_data)
            else:
                etcd_guest.install_beforehand(root, user_data)
            for unit in ("etcd", "etcd-backup"):
                root.write(f"/etc/systemd/system/{unit}.service.d/slow.conf", SLOW_CPU)
            address, link = self._subnet.join(root)
        vm = self._boot(
            disk.guest(),
            etcd_module.tags(member),
            zone=ZONES[member],
            private_ip=address,
            qemu_arguments=link,
        )
        vm.resolve = self._resolver
        self._give_keys_that_moto_knows_too(vm)
        name = f"etcd-prod-{member}"
        others = self.aws.groups[name].instances if name in self.aws.groups else []
        self.aws.add_group(name, [*others, vm.instance], hooks=[LAUNCH_HOOK, TERMINATE_HOOK])
        self.aws.hold_in(vm.instance, state, LAUNCH_HOOK, target)
        return vm

    def _give_keys_that_moto_knows_too(self, vm: Ec2Machine) -> None:
        keys = self.bucket.node_keys()
        secrets = (keys[name] for name in ("AccessKeyId", "SecretAccessKey", "SessionToken"))
        credentials = Credentials(*secrets, self.aws.now() + 86400, vm.instance.role, vm.instance)
        vm.instance.metadata.credentials = self.aws.credentials[credentials.key_id] = credentials

    def client(self, vm: Ec2Machine) -> Etcd:
        return Etcd(vm, vm.instance.private_ip, self._tls)

    def await_member(self, member: str, vm: Ec2Machine) -> None:
        etcd = self.client(vm)
        try:
            vm.wait_until(lambda: not vm.instance.pending_hook, "the launch hook", pause=1)
            assert self.zone.values(f"{member}.{DOMAIN}") == [vm.instance.private_ip]
            vm.instance.group_state = None
            vm.wait_until(etcd.is_healthy, f"{member} to serve", pause=2)
            vm.wait_until(lambda: vm.state("etcd") == "active", f"the unit of {member}", pause=2)
        except AssertionError:
            print(vm.run("tail /var/log/cloud-init-output.log; journalctl -u etcd -n 40 -o cat").stdout)
            raise
        assert vm.volume_at("/var/lib/etcd") == self.volumes[member].id
        self.nodes[member], self.serving[member] = vm, etcd
        print(member, "serves")

    def start(self, members: str) -> None:
        for member, vm in {member: self.launch(member) for member in members}.items():
            self.await_member(member, vm)

    def terminate(self, members: str) -> None:
        for member in members:
            self.serving.pop(member, None)
            vm = self.nodes.pop(member)
            vm.cut_power()
            self.aws.terminate(vm.instance)

    def writer(self) -> Writer:
        return Writer(lambda: list(self.serving.values()), 2, patience=1200)

    def assert_is_one(self, keys: set[str]) -> None:
        assert len({etcd.cluster_id() for etcd in self.serving.values()}) == 1
        for etcd in self.serving.values():
            assert etcd.keys() >= keys
            assert etcd.voters() == set(self.volumes)
        assert self.policy.denied == []
        print(len(keys), "acknowledged writes are on each of", *self.serving)


@pytest.fixture
def cluster(aws: Cloud, subnet: Subnet, boot: Boot, new_disk: NewDisk, tmp_path: Path) -> Iterator[Cluster]:
    moto = Moto(f"{subnet.prefix}.1")
    try:
        yield Cluster(aws, boot, new_disk, subnet, Bucket.as_the_module_makes_it(moto, tmp_path))
    finally:
        moto.stop()


@pytest.mark.etcd_guest
def test_the_user_data_makes_a_node_that_one_can_work_on(cluster: Cluster) -> None:
    cluster.uses_cloud_init = True
    cluster.add_volumes("a")
    cluster.start("a")
    a = cluster.nodes["a"]
    assert SSH_KEY in a.check("cat /home/*/.ssh/authorized_keys")
    a.check("sudo etcdctl --command-timeout 60s --dial-timeout 60s endpoint health --cluster")
    assert "volinit_volume_mounted" in a.check("curl --silent http://127.0.0.1:9100/metrics")
    assert "OnCalendar" in a.check("systemctl show etcd-backup.timer --property TimersCalendar")


@pytest.mark.etcd_guest
def test_it_grows_from_one_to_five_and_is_restored_under_writes(cluster: Cluster) -> None:
    cluster.add_volumes("a")
    cluster.start("a")
    with cluster.writer() as writer:
        cluster.add_volumes("bc")
        cluster.start("bc")
        writer.await_more()
        backed_up = set(writer.acknowledged)
        for vm in cluster.nodes.values():
            vm.check("systemctl start etcd-backup.service")
        writer.await_more()
    cluster.assert_is_one(writer.acknowledged)
    cluster.serving["a"].put("too late")

    # Two volumes are lost, and the quorum with them.
    cluster.terminate("abc")
    cluster.bucket.order_restore("latest.db")
    for member in "ab":
        cluster.aws.remove_volume(cluster.volumes[member])
    cluster.add_volumes("ab")
    nodes = {member: cluster.launch(member) for member in "abc"}
    # Clients write to whichever node serves first, while the others still join.
    cluster.serving = {member: cluster.client(vm) for member, vm in nodes.items()}
    with cluster.writer() as writer:
        for member, vm in nodes.items():
            cluster.await_member(member, vm)
        cluster.assert_is_one(backed_up | writer.acknowledged)
        assert cluster.serving["c"].keys().isdisjoint({"too late"})
        cluster.nodes["c"].check("ls /var/lib/etcd/set-aside-*/member/wal")

        cluster.add_volumes("de")
        cluster.start("de")
        writer.await_more()
    cluster.assert_is_one(backed_up | writer.acknowledged)


@pytest.mark.etcd_guest
def test_all_three_members_are_replaced_under_writes(aws: Cloud, cluster: Cluster) -> None:
    cluster.add_volumes("abc")
    cluster.start("abc")
    identities = {member: etcd.member_id() for member, etcd in cluster.serving.items()}

    with cluster.writer() as writer:
        for member in "abc":
            old = cluster.nodes[member]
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
            cluster.terminate(member)
            cluster.await_member(member, new)
            writer.await_more()

    cluster.assert_is_one(writer.acknowledged)
    assert {member: etcd.member_id() for member, etcd in cluster.serving.items()} == identities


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

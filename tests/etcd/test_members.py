"""How members found, join and restore a cluster: the module's node scripts, with real etcd."""

import base64
import subprocess
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import pytest

from support import etcd_module, wait_until
from support.etcd import FORMER
from support.etcd.bucket import Bucket
from support.etcd.cluster import SCRIPTS, Cluster, Instance, address
from support.etcd.writer import Writer
from support.etcd_module import DOMAIN
from support.moto_server import Moto
from support.node import NOWHERE
from support.vm.etcd import Etcd

pytestmark = pytest.mark.timeout(900)
NO_QUORUM = "no other member has a quorum"


@pytest.fixture
def cluster(moto: Moto, scratch: Path) -> Iterator[Cluster]:
    with closing(Cluster(scratch, Bucket.as_the_module_makes_it(moto, scratch))) as made:
        yield made


def apply_first(cluster: Cluster, members: str, **settings: str) -> None:
    founders = " ".join(cluster.add_volume(member) for member in members)
    cluster.configure(
        etcd_module.user_data(**{"bucket_url": cluster.bucket.url, "founders": founders} | settings)
    )
    cluster.bucket.set_members(members)


def grow(cluster: Cluster, members: str) -> None:
    for member in members:
        cluster.add_volume(member)
    cluster.bucket.set_members(cluster.volumes)


def assert_waits(instance: Instance, reason: str) -> None:
    instance.unit.wait_for_log(f"(?s){reason}.*{reason}")
    assert not instance.node.path("/run/etcd-member.env").exists()


def test_it_grows_under_writes_and_outlives_a_lost_volume(cluster: Cluster) -> None:
    apply_first(cluster, "a")
    cluster.start("a")
    with Writer(cluster.clients, 0.1) as writer:
        for new in ("bc", "de"):
            grow(cluster, new)
            cluster.start(new)
            writer.await_more()
        former = cluster.instances["a"].etcd.member_id()
        cluster.add_volume("a")
        cluster.start("a")
        writer.await_more()

    cluster.assert_is_one("abcde", writer.acknowledged)
    assert cluster.instances["a"].etcd.member_id() != former
    assert cluster.bucket.keys("founded/") == ["founded/0", "founded/0.id"]


def test_members_that_start_together_found_one_cluster_and_a_backup_restores_it(cluster: Cluster) -> None:
    apply_first(cluster, "abc")
    cluster.start("abc")
    with Writer(cluster.clients, 0.1) as writer:
        before = set(writer.acknowledged)
        runs = [each.run(f"{SCRIPTS}/backup --if-leader").ok() for each in cluster.instances.values()]
        writer.await_more()
    cluster.assert_is_one("abc", writer.acknowledged)
    [backup] = cluster.bucket.keys("backups/")
    assert [run.stdout for run in runs if run.stdout.endswith(".db\n")] == [f"{backup}\n"]
    assert cluster.bucket.get(backup) == cluster.bucket.get("latest.db")
    old = cluster.instances["a"].etcd
    old.put("too late")
    cluster_id, revision = old.cluster_id(), old.revision()

    # While any of the old cluster runs, a new node neither joins it nor founds another.
    cluster.bucket.order_restore("latest.db")
    cluster.add_volume("a")
    assert_waits(cluster.launch("a").start(), "is running")
    cluster.terminate("bc")
    cluster.instances["a"].await_vote()
    cluster.start("bc")

    cluster.assert_is_one("abc", before)
    new = cluster.instances["c"].etcd
    assert new.keys().isdisjoint({"too late"})
    assert new.cluster_id() != cluster_id
    assert new.revision() > revision
    assert list(cluster.volumes["c"].path.glob("set-aside-*/member/wal/*.wal"))

    # The order stays in the bucket, and is not carried out again.
    new.put("since")
    cluster.terminate("abc")
    cluster.start("abc")
    cluster.assert_is_one("abc", before | {"since"})


def test_a_blank_member_never_founds_a_second_cluster(cluster: Cluster) -> None:
    apply_first(cluster, "abc")
    cluster.start("a")
    cluster.instances["a"].etcd.put("precious")
    cluster.terminate("a")
    original = cluster.volumes["a"]

    # A first volume that comes late, and the founder's own with its data gone.
    assert_waits(cluster.launch("b").start(), NO_QUORUM)
    (original.path / "default").rename(original.path / "hidden")
    assert_waits(cluster.launch("a").start(), NO_QUORUM)

    # A later volume, even if the bucket has forgotten the founding.
    cluster.terminate("ab")
    cluster.bucket.delete("founded/0")
    cluster.add_volume("a")
    assert_waits(cluster.launch("a").start(), NO_QUORUM)

    (original.path / "hidden").rename(original.path / "default")
    cluster.volumes["a"] = original
    cluster.start("ab")
    cluster.assert_is_one("ab", {"precious"})


def test_a_founder_that_loses_power_goes_on_and_a_reboot_needs_no_cloud(cluster: Cluster) -> None:
    apply_first(cluster, "a")
    cluster.bucket.put("volinit", b"binary")
    cluster.launch("a").spawn(f"{SCRIPTS}/prepare").wait().ok("founds generation 0")
    cluster.start("a")
    a = cluster.instances["a"]
    a.etcd.put("precious")
    assert (
        a.run('get "volinit?versionId=$VOLINIT_OBJECT_VERSION" /run/got; cat /run/got').ok().stdout
        == "binary"
    )

    a.reboot(AWS_EC2_METADATA_SERVICE_ENDPOINT=NOWHERE)
    a.await_vote()
    assert "Cannot read members" in a.unit.stderr
    assert a.etcd.keys() == {"precious"}


def test_only_a_clients_certificate_opens_the_client_port_and_none_the_peers(cluster: Cluster) -> None:
    apply_first(cluster, "a")
    cluster.start("a")
    for tls in (None, cluster.bucket.tls(None), cluster.bucket.tls("a/peer")):
        assert not Etcd(None, address("a"), tls).is_healthy()
    a = cluster.instances["a"]
    ask = (
        f"curl -fsS --http1.1 --cacert /etc/etcd/peer-ca.pem https://a.{DOMAIN}:2380/members --cert /etc/etcd"
    )
    a.run(f"{ask}/peer.pem").ok()
    assert a.run(f"{ask}/server.pem").code != 0

    # A node cannot order a restore, or change what other nodes run.
    for key in ("restore/generation", "restore/pending", "volinit", "members"):
        a.run(f"put {key} /etc/etcd/members").expect(1, "403")


def test_each_restore_jumps_ahead_without_alarms_and_an_unused_cluster_keeps_the_latest(
    cluster: Cluster,
) -> None:
    apply_first(cluster, "a", tls="none")
    cluster.start("a")
    a, bucket = cluster.instances["a"], cluster.bucket
    bucket.put("latest.db", b"another cluster's")
    a.run(f"{SCRIPTS}/backup").ok("stays as it is")
    assert bucket.get("latest.db") == b"another cluster's"

    a.etcd.put("precious")
    a.raise_alarm()
    a.run(f"{SCRIPTS}/backup").ok()
    bucket.put("first.db", bucket.get("latest.db"))
    for backup in ("first.db", "latest.db", "first.db"):
        revision = a.etcd.revision()
        bucket.order_restore(backup)
        cluster.start("a")
        a = cluster.instances["a"]
        assert a.etcd.revision() > revision and a.etcd.keys() >= {"precious"}
        a.etcd.put("since")
        a.run(f"{SCRIPTS}/backup").ok()

    a.run("etcdctl user add root:word && etcdctl user grant-role root root && etcdctl auth enable").ok()
    a.run(f"{SCRIPTS}/backup").expect(1, "auth disable")


@pytest.mark.full
def test_a_superseded_member_saves_nothing_and_is_not_joined(cluster: Cluster) -> None:
    apply_first(cluster, "a", tls="none")
    cluster.start("a")
    a, bucket = cluster.instances["a"], cluster.bucket
    a.etcd.put("precious")
    a.run(f"{SCRIPTS}/backup").ok()
    saved = bucket.get("latest.db")
    a.etcd.put("too late")

    # b founds the next generation while a is cut off.
    bucket.order_restore("latest.db")
    grow(cluster, "bc")
    subprocess.run(["ip", "link", "set", "etcd-a", "down"], check=True)
    cluster.start("b")
    subprocess.run(["ip", "link", "set", "etcd-a", "up"], check=True)
    wait_until(
        lambda: cluster.instances["b"].run(f"curl -fsS a.{DOMAIN}:2379/health").code == 0, "a to answer"
    )
    cluster.start("c")
    assert "a is not known to be in this generation" in cluster.instances["c"].unit.stderr

    a.node.sh("echo 'echo systemctl $* >&2' >/run/bin/systemctl; chmod +x /run/bin/systemctl")
    a.run(f"{SCRIPTS}/backup --if-leader").expect(1, "superseded", "try-restart etcd.service")
    assert bucket.get("latest.db") == saved
    cluster.start("a")
    cluster.assert_is_one("abc", {"precious"})
    assert cluster.instances["a"].etcd.keys() == {"precious"}


@pytest.mark.full
def test_a_member_without_a_quorum_takes_no_backup_and_all_volumes_may_be_lost(cluster: Cluster) -> None:
    apply_first(cluster, "abc", tls="none")
    cluster.start("abc")
    a = cluster.instances["a"]
    a.etcd.put("precious")
    a.run(f"{SCRIPTS}/backup").ok()
    assert "etcd_backup_last_success" in a.node.read("/var/lib/prometheus/node-exporter/etcd-backup.prom")
    cluster.terminate("bc")
    assert a.run(f"{SCRIPTS}/backup").code != 0
    assert len(cluster.bucket.keys("backups/")) == 1

    cluster.terminate("a")
    grow(cluster, "abc")
    waiting = [cluster.launch(member).start() for member in "abc"]
    for instance in waiting:
        assert_waits(instance, NO_QUORUM)
    cluster.bucket.order_restore("latest.db")
    for instance in waiting:
        instance.await_vote()
    cluster.assert_is_one("abc", {"precious"})


@pytest.mark.full
def test_a_member_that_dies_while_joining_costs_no_quorum(cluster: Cluster) -> None:
    apply_first(cluster, "a")
    cluster.start("a")
    grow(cluster, "bc")
    cluster.launch("b").spawn(f"{SCRIPTS}/prepare").wait().ok()
    assert "true" in cluster.instances["a"].run("etcdctl member list").ok().stdout
    cluster.instances["a"].etcd.put("meanwhile")
    cluster.start("bc")
    cluster.assert_is_one("abc", {"meanwhile"})


@pytest.mark.full
@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_cluster_of_the_last_release_is_rolled_and_grown(cluster: Cluster, scheme: str) -> None:
    """That ran etcd 3.4 from a fixed list of members, and with TLS one authority served both sides."""
    fetch = (
        f"cd {cluster.directory}/made; cp client-ca.pem $OLDPWD/ca.pem; own=$VOLINIT_TAG_MEMBER/server.pem\n"
    )
    fetch += "openssl x509 -in $own -out $OLDPWD/cert.pem; openssl pkey -in $own -out $OLDPWD/key.pem"
    own = {"tls": "own", "fetch_certificates": base64.b64encode(fetch.encode()).decode()}
    apply_first(cluster, "abc", founders="", **own if scheme == "https" else {"tls": "none"})
    peers = ",".join(f"{member}={scheme}://{member}.{DOMAIN}:2380" for member in "abc")
    for member in "abc":
        flags = f"--name {member} --data-dir /var/lib/etcd/default --initial-cluster {peers}"
        flags += f" --initial-advertise-peer-urls {scheme}://{member}.{DOMAIN}:2380"
        flags += f" --advertise-client-urls {scheme}://{member}.{DOMAIN}:2379"
        flags += f" --listen-peer-urls {scheme}://0.0.0.0:2380 --listen-client-urls {scheme}://0.0.0.0:2379"
        for side in ("--", "--peer-") if scheme == "https" else ():
            flags += f" {side}client-cert-auth {side}trusted-ca-file /srv/client-ca.pem"
            flags += f" {side}cert-file /srv/server.pem {side}key-file /srv/server.pem"
        copy = f"cd {cluster.directory}/made; cp client-ca.pem {member}/server.pem /srv; cd /"
        cluster.launch(member, FORMER).spawn(f"{copy}; setpriv --reuid etcd etcd {flags}")
    wait_until(lambda: all(etcd.is_healthy() for etcd in cluster.clients()), "the old cluster")
    identities = {etcd.member_id() for etcd in cluster.clients()}

    with Writer(cluster.clients, 0.1) as writer:
        cluster.start("a")
        grow(cluster, "de")
        cluster.start("de")
        for member in "bc":
            cluster.start(member)
            writer.await_more()
    cluster.assert_is_one("abcde", writer.acknowledged)
    assert identities < {etcd.member_id() for etcd in cluster.clients()}
    assert cluster.bucket.keys("founded/") == []

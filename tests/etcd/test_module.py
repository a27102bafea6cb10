"""The OpenTofu module of examples/etcd, applied to moto."""

import hashlib
import json
import re
import subprocess
import tarfile
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import pytest
import yaml
from cryptography.hazmat.primitives import serialization

from support import REPO, etcd_module, manual, wait_until
from support.aws import REGION
from support.etcd.bucket import Bucket
from support.etcd.cluster import SCRIPTS, Cluster
from support.etcd.tofu import IMAGES, Tofu, Vpc
from support.etcd.writer import Writer
from support.etcd_module import DOMAIN, LAUNCH_HOOK, TERMINATE_HOOK
from support.moto_server import Moto

pytestmark = [pytest.mark.full, pytest.mark.tools, pytest.mark.timeout(1800)]
NewTofu = Callable[..., Tofu]


@pytest.fixture(scope="module")
def vpc(moto: Moto) -> Iterator[Vpc]:
    with moto.unchecked():
        yield Vpc(moto)


@pytest.fixture(scope="module")
def new_tofu(tmp_path_factory: pytest.TempPathFactory, moto: Moto, vpc: Vpc) -> NewTofu:
    return lambda members, **variables: Tofu(
        tmp_path_factory.mktemp("module"), moto, subnets=vpc.subnets(members), **variables
    )


@pytest.fixture(scope="module")
def prod(new_tofu: NewTofu) -> Tofu:
    tofu = new_tofu("abc").use_current_module()
    tofu.apply()
    return tofu


def settings(tofu: Tofu) -> dict[str, str]:
    files = {each["path"]: each["content"] for each in yaml.safe_load(tofu.user_data())["write_files"]}
    return dict(re.findall(r"(\w+)='?(.*?)'?\n", files["/etc/etcd/module.env"]))


def policy(tofu: Tofu) -> Any:
    found = tofu.moto.client("iam").get_role_policy(RoleName=tofu.outputs()["role"], PolicyName="volinit")
    return found["PolicyDocument"]


def volumes(tofu: Tofu) -> list[Any]:
    return tofu.moto.client("ec2").describe_volumes(VolumeIds=list(tofu.outputs()["volume_ids"].values()))[
        "Volumes"
    ]


def tags_of(volume: Any) -> dict[str, str]:
    return {each["Key"]: each["Value"] for each in volume["Tags"]}


def destroyed(plan: dict[str, Any]) -> list[str]:
    return [address for address, change in plan.items() if "delete" in change["actions"]]


def test_it_makes_what_the_guests_are_tested_with(prod: Tofu) -> None:
    prod.run("fmt", "-check", "-diff", "etcd")
    shown = re.findall(r"^ +(\w+) +=", manual.blocks("docs/etcd.md")[0].text.split("output")[0], re.M)
    assert set(shown) == {"source", "trial", "client_cidrs", *prod.variables}

    client, outputs = prod.moto.client, prod.outputs()
    [zone] = [
        each for each in client("route53").list_hosted_zones()["HostedZones"] if each["Name"] == f"{DOMAIN}."
    ]
    zone_id = zone["Id"].removeprefix("/hostedzone/")
    records = client("route53").list_resource_record_sets(HostedZoneId=zone_id)["ResourceRecordSets"]
    assert [(each["Name"], each["TTL"]) for each in records if each["Type"] == "A"] == [
        (f"{member}.{DOMAIN}.", 10) for member in "abc"
    ]
    assert outputs["endpoints"] == [f"https://{member}.{DOMAIN}:2379" for member in "abc"]
    for volume in volumes(prod):
        tags = tags_of(volume)
        assert volume["Encrypted"] and tags == etcd_module.tags(tags["member"])
    assert policy(prod) == etcd_module.policy(zone_id, "abc", outputs["bucket"], volumes(prod)[0]["KmsKeyId"])

    user_data = yaml.safe_load(prod.user_data())
    assert user_data == yaml.safe_load(
        etcd_module.user_data(
            zone_id=zone_id,
            bucket_url=f"https://{outputs['bucket']}.s3.{REGION}.amazonaws.com",
            founders=" ".join(outputs["volume_ids"].values()),
            volinit_sha256=hashlib.sha256((prod.directory / "volinit").read_bytes()).hexdigest(),
            volinit_version=client("s3").head_object(Bucket=outputs["bucket"], Key="volinit")["VersionId"],
            ssh_keys=json.dumps([public_half(outputs["ssh_private_key"])]),
        )
    )
    assert "PRIVATE KEY" not in prod.user_data()
    assert len(prod.template()["UserData"]) * 3 / 4 < 12_000, "EC2 takes 16 KB, and users add to it"
    assert prod.template()["BlockDeviceMappings"][0]["Ebs"]["Encrypted"]
    for member in "abc":
        hooks = client("autoscaling").describe_lifecycle_hooks(AutoScalingGroupName=f"etcd-prod-{member}")
        assert {each["LifecycleHookName"]: each["DefaultResult"] for each in hooks["LifecycleHooks"]} == {
            LAUNCH_HOOK: "CONTINUE",
            TERMINATE_HOOK: "CONTINUE",
        }


def public_half(private_key: str) -> str:
    public = serialization.load_ssh_private_key(private_key.encode(), None).public_key()
    return public.public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH).decode()


def test_a_new_image_changes_nothing_until_it_is_asked_for(prod: Tofu) -> None:
    other, first = IMAGES["debian-13-amd64-1"], IMAGES["debian-13-amd64-2"]
    assert prod.template()["ImageId"] == first
    # moto cannot publish one in Debian's name. This makes another the newest just as well.
    prod.moto.client("ec2").deregister_image(ImageId=first)
    assert "aws_launch_template.member" not in prod.plan()
    plan = prod.plan(ami=other, quota_gib=4, compaction_hours=0, metrics_cidrs=["10.0.0.0/8"], ssh_cidrs=[])
    assert plan["aws_launch_template.member"]["after"]["image_id"] == other
    assert destroyed(plan) == ['aws_vpc_security_group_ingress_rule.ssh["vpc"]', "terraform_data.image"]


def test_another_binary_leaves_the_version_that_a_booting_node_fetches(prod: Tofu) -> None:
    (prod.directory / "newer").write_bytes((prod.directory / "volinit").read_bytes() + b"newer")
    plan = prod.plan(volinit_binary="newer")
    assert plan["aws_s3_object.volinit"]["actions"] == ["update"]
    assert plan["aws_s3_object.volinit"]["after_unknown"]["version_id"]
    assert plan["aws_launch_template.member"]["after_unknown"]["user_data"]


def test_no_change_may_split_the_cluster_or_orphan_a_volume(prod: Tofu, vpc: Vpc) -> None:
    subnets, key = vpc.subnets("abc"), prod.moto.client("kms").create_key()["KeyMetadata"]["Arn"]
    changes = {
        'Keep cluster = "prod"': {"cluster": "other"},
        f'Keep domain = "{DOMAIN}"': {"domain": "other.internal"},
        "different TLS settings": {"plain_http": True},
        "Keep neither plain_http nor fetch_certificates": {"fetch_certificates": "true"},
        "key cannot change": {"kms_key": key},
        "cannot leave its volume's zone": {"subnets": subnets | {"a": subnets["b"], "b": subnets["a"]}},
        "different VPCs": {"subnets": Vpc(prod.moto).subnets("abc")},
        'member["b"] has lifecycle.prevent_destroy': {"subnets": vpc.subnets("a")},
        'member["c"] has lifecycle.prevent_destroy': {"subnets": vpc.subnets("ab") | {"x": subnets["c"]}},
        "prevent_destroy": {"trial": True},
    }
    for reason, variables in changes.items():
        assert reason in prod.refusal(**variables)
    assert "prevent_destroy" in prod.refusal("-destroy")
    assert destroyed(prod.plan(subnets=subnets | {"a": vpc.add_subnet("a")}, domain=DOMAIN)) == []


def test_a_first_plan_checks_the_network_the_image_and_the_binary(new_tofu: NewTofu, moto: Moto) -> None:
    vpc = Vpc(moto)
    tofu = new_tofu("abc", cluster="unfit").use_current_module()
    subnets = tofu.variables["subnets"] = vpc.subnets("abc")
    crowded = dict.fromkeys("abc", subnets["a"])
    assert "loss of one zone" in tofu.refusal(subnets=crowded)
    assert "loss of one zone" in tofu.refusal(subnets=vpc.subnets("abd"))
    assert "Debian 13" in tofu.refusal(ami=IMAGES["debian-12-amd64-1"])
    assert "not a program for x86_64" in tofu.refusal(volinit_binary="main.tf.json")

    private, isolated = vpc.add_subnet("a", public=False), vpc.add_subnet("b")
    table = vpc.ec2.create_route_table(VpcId=vpc.id)["RouteTable"]["RouteTableId"]
    vpc.ec2.associate_route_table(RouteTableId=table, SubnetId=isolated)
    vpc.use_dns("10.0.9.9")
    vpc.ec2.modify_vpc_attribute(VpcId=vpc.id, EnableDnsHostnames={"Value": False})
    refusal = tofu.refusal(subnets=subnets | {"a": private, "b": isolated})
    for reason in (
        f"Nodes in {private}, {isolated} could not",
        "DNS servers of its own",
        "enableDnsHostnames",
    ):
        assert reason in refusal
    vpc.ec2.modify_vpc_attribute(VpcId=vpc.id, EnableDnsHostnames={"Value": True})
    assert tofu.plan(subnets=crowded, allow_shared_zones=True, check_egress_and_dns=False)


def test_no_second_volume_gets_a_members_tag(prod: Tofu, new_tofu: NewTofu, vpc: Vpc) -> None:
    twin = new_tofu("a", trial=True).use_current_module()
    assert 'Another cluster is named "prod"' in twin.refusal(subnets=Vpc(prod.moto).subnets("a"))

    tags = [{"Key": key, "Value": value} for key, value in etcd_module.tags("a").items()]
    stray = vpc.ec2.create_volume(
        AvailabilityZone=f"{REGION}a", Size=1, TagSpecifications=[{"ResourceType": "volume", "Tags": tags}]
    )["VolumeId"]
    try:
        assert stray in prod.refusal()
    finally:
        vpc.ec2.delete_volume(VolumeId=stray)


def test_a_trial_shares_the_vpc_grows_and_is_torn_down(prod: Tofu, new_tofu: NewTofu, vpc: Vpc) -> None:
    key = prod.moto.client("kms").create_key()["KeyMetadata"]["Arn"]
    tofu = new_tofu("a", cluster="prod-eu", trial=True, kms_key=key, plain_http=True).use_current_module()
    tofu.apply()
    founders = settings(tofu)["FOUNDERS"]
    tofu.apply(subnets=vpc.subnets("abc"))
    outputs = tofu.outputs()
    assert settings(tofu)["FOUNDERS"] == founders == outputs["volume_ids"]["a"]
    assert Bucket(tofu.moto, outputs["bucket"], tofu.directory).get("members") == b"a\nb\nc\n"
    assert outputs["endpoints"][0] == "http://a.prod-eu.etcd.internal:2379"
    assert {volume["KmsKeyId"] for volume in volumes(tofu)} == {key}
    assert tofu.template()["BlockDeviceMappings"][0]["Ebs"]["KmsKeyId"] == key
    assert policy(tofu)["Statement"][-1]["Resource"] == [key]
    [grant] = tofu.moto.client("kms").list_grants(KeyId=key)["Grants"]
    assert grant["GranteePrincipal"].endswith("/AWSServiceRoleForAutoScaling")

    assert "cannot be removed or renamed" in tofu.refusal(subnets=vpc.subnets("a"))
    assert "Keep trial = true" in tofu.refusal(trial=False)
    assert 'Keep cluster = "prod-eu"' in tofu.refusal(cluster="other")
    refusal = tofu.refusal(plain_http=False, kms_key=None)
    assert "Keep plain_http = true" in refusal and "key cannot change" in refusal

    Bucket(tofu.moto, outputs["bucket"], tofu.directory).put("latest.db", b"a backup")
    (tofu.directory / "volinit").unlink()
    tofu.run("destroy", "-no-color", "-auto-approve")
    left = {each["VolumeId"] for each in vpc.ec2.describe_volumes()["Volumes"]}
    assert not left & set(outputs["volume_ids"].values())
    assert left >= set(prod.outputs()["volume_ids"].values())
    assert outputs["bucket"] not in str(tofu.moto.client("s3").list_buckets())


@pytest.mark.parametrize("fetch", ["", "cp /srv/*.pem ."], ids=["http", "tls"])
def test_it_takes_over_the_state_of_the_last_release(new_tofu: NewTofu, vpc: Vpc, fetch: str) -> None:
    name = "old-tls" if fetch else "old-http"
    tofu = new_tofu("abc", cluster=name, fetch_certificates=fetch, volinit_url="url", volinit_sha256="sum")
    with tarfile.open(REPO / "tests/releases/5bc114a/etcd-module.tar.xz") as archive:
        archive.extractall(tofu.directory / "etcd")
    tofu.init().apply()
    before = tofu.outputs()
    del tofu.variables["volinit_url"], tofu.variables["volinit_sha256"]
    tofu.use_current_module()

    assert "different TLS settings" in tofu.refusal(fetch_certificates="")
    assert "different TLS settings" in tofu.refusal(
        fetch_certificates="" if fetch else "true", plain_http=bool(fetch)
    )
    tofu.variables["plain_http"] = not fetch
    refusal = tofu.refusal(cluster="other", domain="other.internal")
    assert f'Keep cluster = "{name}"' in refusal and 'Keep domain = "etcd.internal"' in refusal
    assert "prevent_destroy" in tofu.refusal(trial=True)
    assert destroyed(tofu.plan(subnets=vpc.subnets("abcde"))) == []

    # moto crashes when a group uses a template's second version, so the groups' update is only planned.
    tofu.variables["subnets"] = vpc.subnets("abcde")
    tofu.run("apply", "-no-color", "-auto-approve", "-exclude=module.etcd.aws_autoscaling_group.member")
    after = tofu.outputs()
    assert after["volume_ids"].items() > before["volume_ids"].items()
    assert after["endpoints"][:3] == before["endpoints"]
    assert all(f"etcd-{name}-" in tags_of(volume)["volinit-etcd"] for volume in volumes(tofu))
    assert settings(tofu)["FOUNDERS"] == ""
    assert "aws_launch_template.member" not in tofu.plan()
    assert "different TLS settings" in tofu.refusal(fetch_certificates="", plain_http=False)


class Fleet(threading.Thread):
    """Gives each instance of moto's groups a real etcd, from the module's own user-data and bucket."""

    def __init__(self, tofu: Tofu, cluster: Cluster) -> None:
        super().__init__(daemon=True)
        self._tofu, self._cluster, self.done = tofu, cluster, threading.Event()
        self.ids: dict[str, str] = {}
        self.replaced: list[tuple[str, bool]] = []

    def run(self) -> None:
        scaling, cluster = self._tofu.moto.client("autoscaling"), self._cluster
        while not self.done.wait(0.2):
            for group in scaling.describe_auto_scaling_groups()["AutoScalingGroups"]:
                prefix, _, member = group["AutoScalingGroupName"].rpartition("-")
                ids = [each["InstanceId"] for each in group["Instances"]]
                if prefix == "etcd-prod" and ids and self.ids.get(member) != ids[0]:
                    others = [each for each in cluster.instances.values() if each.member != member]
                    if member in self.ids:
                        self.replaced.append((member, all(each.etcd.is_healthy() for each in others)))
                    cluster.launch(member).start()
                    self.ids[member] = ids[0]


@contextmanager
def running(tofu: Tofu, directory: Path) -> Iterator[tuple[Cluster, Fleet]]:
    outputs = tofu.outputs()
    with closing(Cluster(directory, Bucket(tofu.moto, outputs["bucket"], directory))) as cluster:
        cluster.configure(tofu.user_data().replace(settings(tofu)["BUCKET_URL"], cluster.bucket.url))
        for member, id in outputs["volume_ids"].items():
            cluster.add_volume(member, id)
        fleet = Fleet(tofu, cluster)
        fleet.start()
        try:
            wait_until(lambda: len(fleet.ids) == 3, "the nodes")
            for instance in cluster.instances.values():
                instance.await_vote()
            yield cluster, fleet
        finally:
            fleet.done.set()
            fleet.join()


def operate(tofu: Tofu, command: str) -> subprocess.CompletedProcess[str]:
    done = tofu.in_the_vpc("sh", "-c", f"bucket={tofu.outputs()['bucket']}; {command}")
    print(command, done.stderr)
    return done


@contextmanager
def denying(tofu: Tofu, call: str) -> Iterator[None]:
    cli = tofu.directory / "aws"
    text = cli.read_text()
    cli.write_text(
        text.replace("exec", f'case "$*" in *"{call}"*) echo AccessDenied >&2; exit 254; esac\nexec')
    )
    try:
        yield
    finally:
        cli.write_text(text)


def test_roll_and_restore_with_real_etcd(prod: Tofu, scratch: Path) -> None:
    with running(prod, scratch) as (cluster, fleet):
        for name, pem in prod.outputs()["client_tls"].items():
            (prod.directory / name).write_text(pem)
        health = f"curl -fsS --http1.1 --cacert ca --cert ./cert --key key https://b.{DOMAIN}:2379/health"
        assert '"true"' in operate(prod, health).stdout

        with Writer(cluster.clients, 0.5) as writer:
            assert operate(prod, 'etcd/roll "$bucket"').returncode == 0
        assert fleet.replaced == [("a", True), ("b", True), ("c", True)]
        cluster.assert_is_one("abc", writer.acknowledged)
        cluster.instances["a"].run(f"{SCRIPTS}/backup").ok()
        cluster.instances["a"].etcd.put("too late")

        # None of these may end an instance.
        cluster.terminate("c")
        cluster.bucket.put("backups/cut.db", cluster.bucket.get("latest.db")[:-1])
        for command, reason in {
            'ROLL_PATIENCE=0 etcd/roll "$bucket"': "c is not healthy",
            'etcd/roll "$bucket" x': "no member 'x'",
            'echo prod | etcd/restore "$bucket" backups/none.db': "cannot read",
            'echo prod | etcd/restore "$bucket" backups/cut.db': "not a whole",
            'echo no | etcd/restore "$bucket" latest.db': "nothing is changed",
        }.items():
            done = operate(prod, command)
            assert done.returncode == 1 and reason in done.stderr
        cluster.bucket.put("lock", b"")
        assert "cannot take the lock" in operate(prod, 'etcd/roll "$bucket" c').stderr
        cluster.bucket.delete("lock")
        assert len(fleet.replaced) == 3 and cluster.bucket.keys("restore/") == []

        # A full database is no obstacle.
        cluster.add_volume("c")
        cluster.instances["a"].raise_alarm()
        assert operate(prod, 'etcd/roll "$bucket" c').returncode == 0
        cluster.assert_is_one("abc", {"too late"})

        # A restore that fails leaves no order behind, even if it has ended nodes.
        restore = 'echo prod | etcd/restore "$bucket" latest.db'
        for call, reason in {
            "describe-auto-scaling-groups": "nothing is changed",
            "describe-instances": "nothing is changed",
            "terminate-instance": "called off",
            f"--instance-id {fleet.ids['c']}": "called off",
        }.items():
            with denying(prod, call):
                done = operate(prod, f"export RESTORE_PATIENCE=0; {restore}")
            assert done.returncode == 1 and "AccessDenied" in done.stderr and reason in done.stderr
            assert not {"restore/pending", "restore/generation"} & set(cluster.bucket.keys("restore/"))

        # One that is killed holds up new nodes and rolls, and undoes nothing.
        cluster.bucket.put("restore/pending", b"1\n")
        assert "a restore was cut short" in operate(prod, 'etcd/roll "$bucket"').stderr
        cluster.launch("c").start().unit.wait_for_log("a restore is ending the former nodes")
        cluster.bucket.delete("restore/pending")
        for instance in cluster.instances.values():
            instance.await_vote()
        cluster.assert_is_one("abc", {"too late"})

        # The second time, the bucket has forgotten the first.
        for _ in range(2):
            before = set(fleet.ids.values())
            done = operate(prod, restore)
            assert done.returncode == 0 and f"has {len(cluster.bucket.get('latest.db'))} bytes" in done.stderr
            wait_until(lambda before=before: not before & set(fleet.ids.values()), "new nodes")
            for instance in cluster.instances.values():
                instance.await_vote()
            cluster.assert_is_one("abc", writer.acknowledged)
            assert cluster.instances["b"].etcd.keys().isdisjoint({"too late"})
            cluster.instances["b"].etcd.put("too late")
            for key in cluster.bucket.keys("restore/") + cluster.bucket.keys("founded/"):
                cluster.bucket.delete(key)

        # c becomes a healthy cluster of its own.
        cluster.add_volume("c")
        url = f"https://c.{DOMAIN}:2380"
        alone = f"--name c --initial-cluster c={url} --initial-advertise-peer-urls {url}"
        unpack = f"etcdutl snapshot restore /run/db --data-dir $data {alone}"
        cluster.launch("c").run(f"get latest.db /run/db && {unpack} && chown -R etcd: $data").ok()
        cluster.start("c")
        done = operate(prod, 'ROLL_PATIENCE=20 etcd/roll "$bucket" c')
        assert done.returncode == 1 and "a and c are not in one cluster, so restore" in done.stderr


def test_a_volume_that_leaves_the_state_is_kept_and_its_successor_may_not_found(prod: Tofu, vpc: Vpc) -> None:
    old, founders = prod.outputs()["volume_ids"]["c"], settings(prod)["FOUNDERS"]
    prod.run("state", "rm", 'module.etcd.aws_ebs_volume.member["c"]')
    prod.apply()
    new = prod.outputs()["volume_ids"]["c"]
    selector = [{"Name": "tag:volinit-etcd", "Values": ["etcd-prod-c"]}]
    assert [each["VolumeId"] for each in vpc.ec2.describe_volumes(Filters=selector)["Volumes"]] == [new]
    assert new != old and vpc.ec2.describe_volumes(VolumeIds=[old])["Volumes"]
    assert settings(prod)["FOUNDERS"] == founders


def test_it_undoes_nothing_that_volinit_did(prod: Tofu) -> None:
    ec2, names = prod.moto.client("ec2"), prod.moto.client("route53")
    volume = prod.outputs()["volume_ids"]["a"]
    ec2.modify_volume(VolumeId=volume, Size=40)
    aside = etcd_module.tags("a")
    ec2.delete_tags(Resources=[volume], Tags=[{"Key": key} for key in aside])
    ec2.create_tags(
        Resources=[volume], Tags=[{"Key": f"volinit:aside:{k}", "Value": v} for k, v in aside.items()]
    )
    record = {"Name": f"a.{DOMAIN}", "Type": "A", "TTL": 10, "ResourceRecords": [{"Value": "10.0.0.7"}]}
    [zone] = [each["Id"] for each in names.list_hosted_zones()["HostedZones"] if each["Name"] == f"{DOMAIN}."]
    names.change_resource_record_sets(
        HostedZoneId=zone, ChangeBatch={"Changes": [{"Action": "UPSERT", "ResourceRecordSet": record}]}
    )
    kinds = ("aws_ebs_volume", "aws_ec2_tag", "aws_route53_record")
    assert not {f'{kind}.member["a"]' for kind in kinds} & set(prod.plan())


def test_production_can_be_ended_on_purpose_and_keeps_its_data(prod: Tofu, vpc: Vpc) -> None:
    outputs = prod.outputs()
    prod.run("state", "rm", "module.etcd.aws_ebs_volume.member", "module.etcd.aws_s3_bucket.cluster")
    prod.run("destroy", "-no-color", "-auto-approve")
    assert len(vpc.ec2.describe_volumes(VolumeIds=list(outputs["volume_ids"].values()))["Volumes"]) == 3
    assert Bucket(prod.moto, outputs["bucket"], prod.directory).keys("tls/") == []

"""One account: what a scenario arranges, scripts and then inspects."""

import base64
import uuid
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from support import clouds
from support.aws import api, copies, network
from support.aws.attachments import finish_attach, finish_detach
from support.aws.faults import EC2_BUCKETS, Rule
from support.aws.hypervisor import Ec2Node, Hypervisor
from support.aws.metadata import ContainerCredentials, Metadata
from support.aws.model import (
    ACCOUNT,
    Attachment,
    Credentials,
    ElasticIp,
    Group,
    Instance,
    Interface,
    Key,
    Resources,
    Role,
    Snapshot,
    TargetGroup,
    Volume,
    Zone,
)
from support.aws.volumes import grow_device
from support.aws.wire import ApiError, Call, Params, failure
from support.clouds import Bucket, Delays, Kind, Refusal, image
from support.server import Reply, Server
from support.tls import Authority

REGION, OTHER_REGION = "eu-west-1", "eu-central-1"
ZONE_A, ZONE_B, ZONE_C = (REGION + letter for letter in "abc")


class Cloud(clouds.Cloud[Volume, Instance, Call]):
    """The account, and its first region."""

    name = "aws"
    node_type = Ec2Node
    kinds: ClassVar[Mapping[Kind, str]] = {
        "list": "DescribeVolumes",
        "describe": "DescribeVolumes",
        "attach": "AttachVolume",
        "detach": "DetachVolume",
        "create": "CreateVolume",
        "delete": "DeleteVolume",
        "tag": "CreateTags|DeleteTags",
        "resize": "ModifyVolume",
    }
    refusals: ClassVar[Mapping[Refusal, tuple[str, int]]] = {
        "throttled": ("RequestLimitExceeded", 503),
        "internal": ("InternalError", 500),
        "forbidden": ("UnauthorizedOperation", 403),
    }
    lacks = frozenset({"late failures", "abrupt detaches", "lasting names"})

    def __init__(self, directory: Path, seed: str = "") -> None:
        super().__init__(directory, seed)

        # Settings that a scenario may change.
        self.skew_error = "RequestExpired"
        self.credential_lifetime = 6 * 3600.0
        self.empty_pages = False
        # Noise cannot be sparse, so scenarios with noise shrink the GiB.
        self.encrypted_reads_as_noise = False

        # Those that `add_region` has added.
        self.regions: dict[str, Cloud] = {}
        self.roles: dict[str, Role] = {}
        self.credentials: dict[str, Credentials] = {}
        self.hosted_zones: dict[str, Zone] = {}
        self.pages: dict[str, tuple[object, list[Any], bool]] = {}

        self.role = self.add_role("node")
        self.home = self
        self._open_region(REGION)
        self.server = self.listen(partial(api.handle, self))

    def _open_region(self, name: str) -> None:
        """What each region has of its own."""
        self.region = name
        self.zones = [name + letter for letter in "abc"]
        self.delays = Delays()
        self.encrypt_by_default = False
        # Its API closes every connection without an answer.
        self.is_down = False
        self.resources = Resources()
        self.keys: list[Key] = []
        self.groups: dict[str, Group] = {}
        self.interfaces: list[Interface] = []
        self.elastic_ips: list[ElasticIp] = []
        self.target_groups: list[TargetGroup] = []
        self.buckets: dict[str, Bucket] = {}
        self.client_tokens: dict[tuple[str, str], tuple[Params, Volume]] = {}
        self.add_key("alias/aws/ebs")

    # Arranging

    def add_region(self, name: str = OTHER_REGION) -> "Cloud":
        """Another region at the same URL. An instance that is added in one of its zones is in it."""
        self.regions[name] = Region(self.home, name)
        return self.regions[name]

    def add_instance(
        self,
        tags: Mapping[str, str] | None = None,
        *,
        id: str | None = None,
        zone: str | None = None,
        hypervisor: clouds.Hypervisor | None = None,
        root_tags: Mapping[str, str] | None = None,
        ipv6: bool = False,
        metadata_tags: bool = False,
        **fields: Any,
    ) -> Instance:
        """A running instance with a root disk and a metadata service. `fields` are those of `Instance`."""
        assert hypervisor is None or isinstance(hypervisor, Hypervisor)
        region = next((each for each in self.regions.values() if zone in each.zones), self)
        with self.lock:
            high, low = divmod(len(self.instances), 200)
            instance = Instance(
                id=id or self.new_id("i"),
                zone=zone or self.zones[0],
                tags=dict(tags or {}),
                private_dns=f"ip-10-1-{high}-{low + 10}.{region.region}.compute.internal",
                launched=self.now(),
                hypervisor=hypervisor or Hypervisor(),
                **{"role": self.role, "private_ip": f"10.1.{high}.{low + 10}", **fields},
            )
            instance.metadata = Metadata(region, instance, ipv6=ipv6, shows_tags=metadata_tags)
            instance.root = region.add_volume(
                root_tags, zone=instance.zone, size=8, snapshot_id=self.new_id("snap")
            )
            instance.root.attachments = [
                Attachment(instance, instance.root_device, self.now(), "attached", True)
            ]
            region.resources.instances[instance.id] = instance
            self._servers.append(instance.metadata.server)
            first = Interface(
                f"eni-{instance.id[2:]}", instance.zone, {}, instance.private_ip, "02:00:00:00:00:01"
            )
            first.holder, first.state, first.attachment_id = (
                instance,
                "attached",
                f"eni-attach-{instance.id[2:]}",
            )
            region.interfaces.append(first)
        return instance

    def add_volume(
        self,
        tags: Mapping[str, str] | None = None,
        *,
        id: str | None = None,
        zone: str | None = None,
        size: int = 1,
        fs: str | None = None,
        files: Mapping[str, str] | None = None,
        attached_to: Instance | None = None,
        **fields: Any,
    ) -> Volume:
        """Blank, or with a file system (ext4 if only `files` are given). `fields` are those of `Volume`."""
        id = id or self.new_id("vol")
        if fields.get("type", "gp3") == "gp3":
            fields = {"iops": 3000, "throughput": 125, **fields}
        volume = Volume(
            id=id,
            zone=zone or (attached_to.zone if attached_to else self.zones[0]),
            size=size,
            tags=dict(tags or {}),
            file=self.directory / f"{id}.img",
            **{"created": self.now(), "bytes_per_gib": self.bytes_per_gib, **fields},
        )
        self.fill(volume, fs, files)
        if attached_to:
            self.attach(volume, attached_to)
        with self.lock:
            self.resources.volumes[id] = volume
        return volume

    def add_snapshot(
        self, volume: Volume, tags: Mapping[str, str] | None = None, *, id: str | None = None, **fields: Any
    ) -> Snapshot:
        """A snapshot of what has reached the volume's image. `fields` are those of `Snapshot`."""
        id = id or self.new_id("snap")
        fields = {"started": self.now(), "encrypted": volume.encrypted, "kms_key": volume.kms_key, **fields}
        snapshot = Snapshot(id, volume.id, volume.size, dict(tags or {}), file=self.directory / id, **fields)
        if volume.file.exists():
            image.copy(volume.file, snapshot.file)
        with self.lock:
            self.resources.snapshots[id] = snapshot
        return snapshot

    def add_empty_snapshots(self, count: int, tags: Callable[[int], Mapping[str, str]]) -> list[Snapshot]:
        """Many at little cost: each has `tags(number)`, no image, and a volume that is gone."""
        now, nothing = self.now(), self.directory / "no-image"
        made = [
            Snapshot(self.new_id("snap"), self.new_id("vol"), 1, dict(tags(number)), now, nothing)
            for number in range(count)
        ]
        with self.lock:
            self.resources.snapshots |= {snapshot.id: snapshot for snapshot in made}
        return made

    def add_copy(self, source: Snapshot, tags: Mapping[str, str] | None = None, **fields: Any) -> Snapshot:
        """A copy in this region, as any tool makes one. By default it is given the source's tags."""
        id = self.new_id("snap")
        fields = {"started": self.now(), "file": self.directory / id, "source_id": source.id, **fields}
        copy = Snapshot(
            id, copies.NO_VOLUME, source.size, dict(source.tags if tags is None else tags), **fields
        )
        if source.file.exists():
            image.copy(source.file, copy.file)
        with self.lock:
            self.resources.snapshots[id] = copy
        return copy

    def copy_volume(self, volume: Volume, tags: Mapping[str, str]) -> Volume:
        """As a person makes one: from a new snapshot, in the same zone."""
        snapshot = self.add_snapshot(volume)
        copy = self.add_volume(tags, zone=volume.zone, size=volume.size, snapshot_id=snapshot.id)
        image.copy(snapshot.file, copy.file)
        return copy

    def add_interface(self, tags: Mapping[str, str], *, zone: str | None = None) -> Interface:
        """In a subnet of its own, since all nodes share one network namespace."""
        high, low = self._random.randrange(16, 250), self._random.randrange(256)
        ip, mac = f"10.{high}.{low}.50", f"02:00:00:00:{high:02x}:{low:02x}"
        self.interfaces.append(Interface(self.new_id("eni"), zone or self.zones[0], dict(tags), ip, mac))
        return self.interfaces[-1]

    def add_elastic_ip(self, tags: Mapping[str, str]) -> ElasticIp:
        ip = f"203.0.113.{len(self.elastic_ips) + 1}"
        self.elastic_ips.append(ElasticIp(self.new_id("eipalloc"), dict(tags), ip))
        return self.elastic_ips[-1]

    def add_zone(self, name: str, id: str = "Z0123456789ABCDEFGHIJ") -> Zone:
        self.hosted_zones[id] = Zone(id, f"{name}.")
        return self.hosted_zones[id]

    def add_target_group(self, name: str) -> TargetGroup:
        arn = f"arn:aws:elasticloadbalancing:{self.region}:{ACCOUNT}:targetgroup/{name}/0123456789abcdef"
        self.target_groups.append(TargetGroup(name, arn))
        return self.target_groups[-1]

    def add_role(self, name: str, **fields: Any) -> Role:
        role = Role(name, **fields)
        self.roles[role.arn] = role
        return role

    def add_user(self, name: str = "user", **fields: Any) -> Credentials:
        """Long-lived keys, for the environment (`.env`) or the shared files (`.ini`)."""
        return self.issue_credentials(Role(name, **fields))

    def add_key(self, alias: str | None = None, **fields: Any) -> Key:
        id = str(uuid.UUID(int=self._random.getrandbits(128), version=4))
        self.keys.append(Key(id, f"arn:aws:kms:{self.region}:{ACCOUNT}:key/{id}", alias, **fields))
        return self.keys[-1]

    def add_group(self, name: str, instances: Sequence[Instance], **fields: Any) -> Group:
        for instance in instances:
            instance.tags["aws:autoscaling:groupName"] = name
            instance.lifecycle = instance.lifecycle or "InService"
        zones = sorted({instance.zone for instance in instances}) or self.zones[:1]
        self.groups[name] = Group(name, zones, list(instances), **{"desired": len(instances), **fields})
        return self.groups[name]

    def add_container_credentials(self, role: Role | None = None) -> ContainerCredentials:
        endpoint = ContainerCredentials(self, role or self.role)
        self._servers.append(endpoint.server)
        return endpoint

    def serve_tls(self, host: str = "localhost", *, expired: bool = False) -> tuple[Server, Path]:
        """Serves the API over TLS too, as `host`. Returns the server and the file of its CA."""
        authority = Authority(self.directory, f"ca{len(self._servers)}")
        self._servers.append(Server(self.server.handle, tls=authority.server_context(host, expired=expired)))
        return self._servers[-1], authority.bundle

    def env(self, instance: Instance, host: str | None = None) -> dict[str, str]:
        """What points volinit on `instance` at this cloud. A guest reaches loopback as another `host`."""
        urls = {
            "AWS_ENDPOINT_URL": self.server.url,
            "AWS_EC2_METADATA_SERVICE_ENDPOINT": instance.metadata.server.url,
        }
        return {name: url.replace("127.0.0.1", host or "127.0.0.1") for name, url in urls.items()}

    def laptop_env(self) -> dict[str, str | None]:
        """An administrator's keys and the API's address, for a machine outside the cloud."""
        return {**self.add_user().env, "AWS_ENDPOINT_URL": self.server.url}

    # What other people do, with immediate effect

    def attach(self, volume: Volume, instance: Instance, device: str | None = None, **fields: Any) -> None:
        with self.lock:
            used = {a.device for v in self.volumes for a in v.attachments if a.instance is instance}
            free = (name for letter in "zyxwvutsrqponm" if (name := f"/dev/sd{letter}") not in used)
            attachment = Attachment(instance, device or next(free), self.now(), **fields)
            volume.attachments.append(attachment)
        finish_attach(self, volume, attachment)

    def detach(self, volume: Volume) -> None:
        for attachment in list(volume.attachments):
            finish_detach(self, volume, attachment, force=True)

    def terminate(self, instance: Instance) -> None:
        """Frees its volumes. Shut its node down first, as a real one would be."""
        instance.state = "terminated"
        for interface in [each for each in self.interfaces if each.holder is instance]:
            network.finish_detach(self, interface)
        for group in self.target_groups:
            group.targets.pop(instance.id, None)
        for volume in [instance.root, *self.attached_to(instance)]:
            for attachment in [a for a in volume.attachments if a.instance is instance]:
                finish_detach(self, volume, attachment, force=True)
                if attachment.delete_on_termination:
                    self.remove_volume(volume)

    def resize(self, volume: Volume, size: int) -> None:
        volume.size = size
        grow_device(volume)

    def remove_volume(self, volume: Volume) -> None:
        with self.lock:
            volume.status = "deleted"
            self.resources.volumes.pop(volume.id, None)

    def hold_in(self, instance: Instance, state: str, hook: str, target: str) -> None:
        """Auto Scaling moves the instance towards `target`, and waits in `state` for the hook."""
        with self.lock:
            instance.group_state, instance.pending_hook, instance.lifecycle = state, hook, target

    # Scripting

    def on(self, pattern: str, *, times: int = 1, skip: int = 0, instance: Instance | None = None) -> Rule:
        rule = Rule(self, pattern, times, skip, instance)
        self._rules.append(rule)
        return rule

    def allow_only(self, *actions: str) -> None:
        """Limits the instances' role. An action without a service is EC2's."""
        self.role.allowed = [name if ":" in name else f"ec2:{name}" for name in actions]

    def deny(self, *actions: str) -> None:
        self.role.denied = [name if ":" in name else f"ec2:{name}" for name in actions]

    def throttle(self, buckets: Mapping[str, tuple[int, float]] = EC2_BUCKETS) -> None:
        """Gives each action a burst and a refill per second; by default, EC2's."""
        self.buckets = {name: Bucket(*limits) for name, limits in buckets.items()}

    # Inspecting

    @property
    def volumes(self) -> list[Volume]:
        """All but the root disks, oldest first."""
        with self.lock:
            roots = {instance.root for instance in self.resources.instances.values()}
            return [volume for volume in self.resources.volumes.values() if volume not in roots]

    @property
    def instances(self) -> list[Instance]:
        """Those of every region."""
        return [
            one for each in (self.home, *self.regions.values()) for one in each.resources.instances.values()
        ]

    @property
    def snapshots(self) -> list[Snapshot]:
        return list(self.resources.snapshots.values())

    def view(self) -> Resources:
        """A copy of the account that no later change reaches."""
        with self.lock:
            return self.resources.frozen()

    def matches(self, call: Call, pattern: str) -> bool:
        """The account's faults and log cover every region, and a `Region`'s only that one."""
        return (self is self.home or call.region == self.region) and super().matches(call, pattern)

    # For the services

    def failure(self, call: Call, error: ApiError) -> Reply:
        return failure(call, error)

    def new_id(self, prefix: str) -> str:
        return f"{prefix}-0{self._random.getrandbits(64):016x}"

    def new_secret(self) -> str:
        self.secrets.append(base64.b64encode(self._random.randbytes(27)).decode() + "+/A=")
        return self.secrets[-1]

    def issue_credentials(
        self, role: Role, lifetime: float | None = None, instance: Instance | None = None
    ) -> Credentials:
        key_id = f"{'ASIA' if lifetime else 'AKIA'}{self._random.getrandbits(64):016X}"
        token, expires = (self.new_secret(), self.now() + lifetime) if lifetime else (None, None)
        self.credentials[key_id] = Credentials(key_id, self.new_secret(), token, expires, role, instance)
        return self.credentials[key_id]

    def find_key(self, name: str) -> Key | None:
        alias = name.removeprefix(f"arn:aws:kms:{self.region}:{ACCOUNT}:")
        return next((key for key in self.keys if name in (key.id, key.arn) or alias == key.alias), None)

    def can_use_key(self, name: str) -> bool:
        return (key := self.find_key(name)) is not None and key.usable


class Region(Cloud):
    """A further region. Whatever it does not have of its own is the account's."""

    def __init__(self, home: Cloud, name: str) -> None:
        self.home = home
        self._open_region(name)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.home, name)

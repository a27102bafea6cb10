"""What exists in the account. Tests read these objects, and may change them."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from support import clouds
from support.clouds import image

if TYPE_CHECKING:
    from support.aws.hypervisor import Hypervisor
    from support.aws.metadata import Metadata

ACCOUNT = "123456789012"
Tags = dict[str, str]


@dataclass(eq=False)
class Role:
    """An IAM principal. `allowed` and `denied` hold patterns such as "ec2:Describe*"."""

    name: str
    allowed: list[str] = field(default_factory=lambda: ["*"])
    denied: list[str] = field(default_factory=list)
    external_id: str | None = None
    web_identity_token: str | None = None

    @property
    def arn(self) -> str:
        return f"arn:aws:iam::{ACCOUNT}:role/{self.name}"


@dataclass(eq=False)
class Credentials:
    key_id: str
    secret: str
    token: str | None
    expires: float | None
    role: Role
    instance: Instance | None = None

    @property
    def env(self) -> dict[str, str | None]:
        return {
            "AWS_ACCESS_KEY_ID": self.key_id,
            "AWS_SECRET_ACCESS_KEY": self.secret,
            "AWS_SESSION_TOKEN": self.token,
        }

    @property
    def ini(self) -> str:
        """The lines of a profile in the shared files."""
        return "".join(f"{name.lower()} = {value}\n" for name, value in self.env.items() if value)


@dataclass(eq=False, repr=False, kw_only=True)
class Instance(clouds.Instance):
    private_ip: str
    private_dns: str
    launched: float
    role: Role | None
    hypervisor: Hypervisor
    state: str = "running"
    type: str = "m5.large"
    root_device: str = "/dev/xvda"
    attachment_limit: int = 28
    # Names that the AMI holds, which DescribeInstances does not show.
    hidden_devices: set[str] = field(default_factory=set)
    # Names under which an attachment is accepted and never completes.
    stuck_devices: set[str] = field(default_factory=set)
    # The target lifecycle state, for an instance of an Auto Scaling group.
    lifecycle: str | None = None
    # The state that it is in meanwhile, if that is another, and the hook that holds it there.
    group_state: str | None = None
    pending_hook: str | None = None
    metadata: Metadata = field(init=False)
    root: Volume = field(init=False)


@dataclass(eq=False)
class Attachment:
    instance: Instance
    device: str
    time: float
    state: str = "attaching"
    delete_on_termination: bool = False
    plugged: bool = False


@dataclass(frozen=True)
class Settings:
    size: int
    type: str
    iops: int | None
    throughput: int | None


@dataclass
class Modification:
    original: Settings
    target: Settings
    started: float
    state: str = "modifying"


@dataclass(eq=False, repr=False, kw_only=True)
class Volume(clouds.Volume):
    created: float
    type: str = "gp3"
    iops: int | None = None
    throughput: int | None = None
    encrypted: bool = False
    kms_key: str | None = None
    noise: bool = False
    snapshot_id: str | None = None
    source_volume_id: str | None = None
    multi_attach: bool = False
    multi_zone: bool = False
    # The state when nothing is attached.
    status: str = "available"
    attachments: list[Attachment] = field(default_factory=list)
    modifications: list[Modification] = field(default_factory=list)

    def __repr__(self) -> str:
        return f"<{self.id} {self.zone} {self.state} {self.holders} {self.tags}>"

    @property
    def state(self) -> str:
        return "in-use" if self.attachments else self.status

    @property
    def settings(self) -> Settings:
        return Settings(self.size, self.type, self.iops, self.throughput)

    @property
    def holders(self) -> list[Instance]:
        return [attachment.instance for attachment in self.attachments]

    def serial_on(self, instance: clouds.Instance) -> str:
        return self.id.replace("-", "")

    def make_image(self) -> None:
        super().make_image()
        if self.noise:
            image.write_noise(self.file)


@dataclass
class Lock:
    days: int
    # A lock on a pending snapshot has no end yet. Set it to 0 to make the lock expire.
    expires: float | None = None
    mode: str = "governance"

    def holds(self, now: float) -> bool:
        return self.expires is None or now < self.expires


@dataclass(eq=False)
class Snapshot:
    id: str
    volume_id: str
    size: int
    tags: Tags
    started: float
    file: Path
    state: str = "completed"
    owner: str = ACCOUNT
    description: str = ""
    encrypted: bool = False
    kms_key: str | None = None
    tier: str = "standard"
    # What it shows until it is complete.
    progress: str = "0%"
    # Why it failed.
    message: str | None = None
    lock: Lock | None = None
    # The snapshot that it is a copy of, which EC2 does not show.
    source_id: str | None = None


@dataclass
class Key:
    id: str
    arn: str
    alias: str | None = None
    state: str = "Enabled"
    # Whether EBS may use it on the caller's behalf, which DescribeKey does not show.
    granted: bool = True

    @property
    def usable(self) -> bool:
        return self.state == "Enabled" and self.granted


@dataclass
class Group:
    name: str
    zones: list[str]
    instances: list[Instance]
    desired: int
    min: int = 0
    max: int = 10
    hooks: list[str] = field(default_factory=list)
    # Of each hook, in seconds.
    heartbeat: int = 3600
    target_groups: list[str] = field(default_factory=list)


@dataclass(eq=False)
class Interface:
    id: str
    zone: str
    tags: Tags
    ip: str
    mac: str
    holder: Instance | None = None
    index: int = 0
    card: int = 0
    attachment_id: str | None = None
    state: str = "detached"

    @property
    def subnet(self) -> str:
        return self.ip.rpartition(".")[0] + ".0/24"


@dataclass(eq=False)
class ElasticIp:
    id: str
    tags: Tags
    ip: str
    interface: Interface | None = None
    association_id: str | None = None


@dataclass
class Record:
    name: str
    type: str
    values: list[str]
    ttl: int = 10
    # Further elements, as of an alias or a routing policy.
    extra: dict[str, object] = field(default_factory=dict)


@dataclass
class Zone:
    id: str
    name: str
    records: list[Record] = field(default_factory=list)

    def values(self, name: str, type: str = "A") -> list[str]:
        return [v for one in self.records if (one.name, one.type) == (f"{name}.", type) for v in one.values]


@dataclass
class TargetGroup:
    name: str
    arn: str
    # The health of each target.
    targets: dict[str, str] = field(default_factory=dict)
    type: str = "instance"
    family: str = "ipv4"


@dataclass
class Resources:
    """What the Describe calls can see."""

    volumes: dict[str, Volume] = field(default_factory=dict)
    instances: dict[str, Instance] = field(default_factory=dict)
    snapshots: dict[str, Snapshot] = field(default_factory=dict)

    def frozen(self) -> Resources:
        """A copy that later changes do not reach."""
        return Resources(
            {
                id: replace(
                    volume,
                    tags=dict(volume.tags),
                    attachments=[replace(each) for each in volume.attachments],
                    modifications=[replace(each) for each in volume.modifications],
                )
                for id, volume in self.volumes.items()
            },
            {id: replace(instance, tags=dict(instance.tags)) for id, instance in self.instances.items()},
            {id: replace(snapshot, tags=dict(snapshot.tags)) for id, snapshot in self.snapshots.items()},
        )

"""What exists in the project. Tests read these objects, and may change them."""

from __future__ import annotations

from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal

from support import clouds
from support.clouds import ApiError, Tags
from support.gce.errors import Document
from support.server import Server

PROJECT, PROJECT_NUMBER = "test-project", "481516234200"
SCOPE_PREFIX = "https://www.googleapis.com/auth/"
# What an instance gets unless its creator says otherwise. None of them reaches Compute Engine.
DEFAULT_SCOPES = ("devstorage.read_only", "logging.write", "monitoring.write", "trace.append")


def region_of(zone: str) -> str:
    return zone.rpartition("-")[0]


@dataclass(eq=False)
class Account:
    """A service account. `allowed` and `denied` hold patterns such as "compute.disks.*"."""

    name: str
    allowed: list[str] = field(default_factory=lambda: ["*"])
    denied: list[str] = field(default_factory=list)
    # The permissions that its calls have needed, by whether it had them.
    used: set[str] = field(default_factory=set)
    refused: set[str] = field(default_factory=set)

    @property
    def email(self) -> str:
        return f"{self.name}@{PROJECT}.iam.gserviceaccount.com"

    def has(self, permission: str) -> bool:
        allowed, denied = (
            any(fnmatchcase(permission, pattern) for pattern in each) for each in (self.allowed, self.denied)
        )
        return allowed and not denied

    def uses(self, permission: str) -> bool:
        (self.used if self.has(permission) else self.refused).add(permission)
        return self.has(permission)


@dataclass
class Token:
    text: str
    account: Account
    scopes: tuple[str, ...]
    expires: float
    instance: Instance | None


@dataclass(eq=False, repr=False, kw_only=True)
class Instance(clouds.Instance):
    """Its `id` is its name, which a later instance may have too."""

    number: str
    created: float
    account: Account | None
    scopes: tuple[str, ...] = ("cloud-platform",)
    status: str = "RUNNING"
    machine_type: str = "n2-standard-4"
    attachment_limit: int = 128
    attachments: list[Attachment] = field(default_factory=list)
    metadata: Server = field(init=False)
    root: Volume = field(init=False)

    @property
    def name(self) -> str:
        return self.id

    @property
    def private_ip(self) -> str:
        return f"10.132.0.{int(self.number) % 250 + 2}"

    @property
    def scope(self) -> str:
        return f"zones/{self.zone}"

    @property
    def path(self) -> str:
        return f"projects/{PROJECT}/{self.scope}/instances/{self.name}"


@dataclass(eq=False)
class Attachment:
    instance: Instance
    volume: Volume
    device: str
    mode: str = "READ_WRITE"
    auto_delete: bool = False
    # Until then it keeps others out, and no description shows it.
    is_shown: bool = False
    is_plugged: bool = False


@dataclass(eq=False, repr=False, kw_only=True)
class Volume(clouds.Volume):
    """A disk. Its `id` is the number, which is never used again."""

    name: str
    created: float
    status: str = "READY"
    type: str = "pd-balanced"
    access_mode: str | None = None
    # A regional disk has two, of which `zone` is the first.
    replica_zones: tuple[str, ...] = ()
    # Further fields as the API shows them, such as `sourceImage` or `provisionedIops`.
    extra: Document = field(default_factory=dict)
    # Whether lists show it yet.
    is_listed: bool = True
    attachments: list[Attachment] = field(default_factory=list)
    label_writes: int = 0
    snapshot_times: list[float] = field(default_factory=list)

    @property
    def number(self) -> str:
        return self.id

    @property
    def scope(self) -> str:
        return f"regions/{region_of(self.zone)}" if self.replica_zones else f"zones/{self.zone}"

    @property
    def path(self) -> str:
        return f"projects/{PROJECT}/{self.scope}/disks/{self.name}"

    @property
    def holders(self) -> list[Instance]:
        return [attachment.instance for attachment in self.attachments]

    @property
    def snapshot_id(self) -> str | None:
        return self.extra.get("sourceSnapshotId")

    def serial_on(self, instance: clouds.Instance) -> str:
        return next(each.device for each in self.attachments if each.instance is instance)


@dataclass(eq=False, kw_only=True)
class Snapshot:
    id: str
    name: str
    source: Volume
    size: int
    tags: Tags
    created: float
    file: Path
    status: str = "READY"
    extra: Document = field(default_factory=dict)
    label_writes: int = 0
    scope = "global"

    @property
    def state(self) -> str:
        """In EC2's words, for the scenarios that run on both."""
        return {"READY": "completed", "FAILED": "error"}.get(self.status, "pending")

    @state.setter
    def state(self, state: str) -> None:
        self.status = {"completed": "READY", "error": "FAILED", "pending": "UPLOADING"}[state]

    @property
    def volume_id(self) -> str:
        return self.source.id

    @property
    def number(self) -> str:
        return self.id

    @property
    def path(self) -> str:
        return f"projects/{PROJECT}/global/snapshots/{self.name}"


@dataclass(eq=False, kw_only=True)
class Operation:
    number: str
    name: str
    # Such as "zones/europe-west1-b", "regions/europe-west1" or "global".
    scope: str
    type: str
    target: Resource
    created: float
    user: str
    request_id: str | None
    status: Literal["PENDING", "RUNNING", "DONE"] = "RUNNING"
    ended: float | None = None
    error: ApiError | None = None

    @property
    def path(self) -> str:
        return f"projects/{PROJECT}/{self.scope}/operations/{self.name}"


Resource = Instance | Volume | Snapshot


@dataclass(repr=False)
class Call(clouds.Call):
    """Its action is the method's name in the discovery document, such as "instances.attachDisk"."""

    # Those of the path and of the query.
    params: dict[str, str] = field(default_factory=dict)
    body: Document = field(default_factory=dict)
    token: Token | None = None
    operation: Operation | None = None

    def __repr__(self) -> str:
        late = self.operation and self.operation.error
        return super().__repr__() + (f", later {late.code}" if late else "")

    @property
    def scope(self) -> str:
        for kind in ("zone", "region"):
            if kind in self.params:
                return f"{kind}s/{self.params[kind]}"
        return "global"

    @property
    def is_change(self) -> bool:
        return super().is_change and not self.action.endswith((".wait", ".testIamPermissions"))

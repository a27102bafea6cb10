"""One project: what a scenario arranges, scripts and then inspects."""

import math
import os
import threading
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import MappingProxyType
from typing import Any

from support import clouds
from support.clouds import ApiError, Hypervisor, LoopNode, image
from support.gce import api, discovery, errors, iam, instances, labels, metadata, operations
from support.gce.listing import Cursor
from support.gce.model import (
    PROJECT,
    Account,
    Attachment,
    Call,
    Instance,
    Operation,
    Snapshot,
    Token,
    Volume,
    region_of,
)
from support.server import Reply

REGION = "europe-west1"
ZONE_A, ZONE_B, ZONE_C = (f"{REGION}-{letter}" for letter in "bcd")
FAR_ZONE = "us-east1-b"


@dataclass
class Delays(clouds.Delays):
    labels: float = 0.01
    # Until an operation that changes nothing has failed.
    failure: float = 0.05
    # Until a snapshot exists, and from then until it is UPLOADING. `snapshot` is the upload's.
    pending: float = 0.02
    capture: float = 0.05


class GceNode(LoopNode):
    dmi = MappingProxyType({"sys_vendor": "Google", "product_name": "Google Compute Engine"})
    link_prefixes = ("google-", "scsi-0Google_PersistentDisk_")

    instance: Instance


class Cloud(clouds.Cloud[Volume, Instance, Call]):
    name = "gce"
    node_type = GceNode
    kinds = MappingProxyType(
        {
            "list": "disks.aggregatedList",
            "describe": "disks.get|regionDisks.get",
            "attach": "instances.attachDisk",
            "detach": "instances.detachDisk",
            "create": "disks.insert|regionDisks.insert",
            "delete": "disks.delete|regionDisks.delete",
            "tag": "disks.setLabels|regionDisks.setLabels",
            "resize": "disks.resize|regionDisks.resize",
        }
    )
    refusals = MappingProxyType(
        {
            "throttled": ("rateLimitExceeded", 403),
            "internal": ("internalError", 500),
            "forbidden": ("forbidden", 403),
        }
    )

    delays: Delays

    def __init__(self, directory: Path, seed: str = "") -> None:
        super().__init__(directory, seed)
        # The document is read now, so that the first call does not wait for it.
        discovery.methods()
        self.zones = [ZONE_A, ZONE_B, ZONE_C]
        self.all_zones = [*self.zones, FAR_ZONE]

        # Settings that a scenario may change.
        self.delays = Delays()
        # Whether an empty page comes before each page of a list.
        self.empty_pages = False
        # Zones that lists leave out, and whose own calls fail.
        self.unreachable: set[str] = set()
        # Google has been seen to refuse a held disk both at once and in the operation.
        self.refuses_held_at_once = False
        # Its documents leave these three open, so volinit must work either way.
        self.labels_only_ready_snapshots = False
        self.takes_numbers_in_links = True
        self.tests_project_permissions_on_a_resource = True
        self.quota_gib = self.quota_snapshots = math.inf
        self.snapshots_an_hour: float = 6
        self.token_lifetime = 3600.0
        self.longest_wait = operations.LONGEST_WAIT
        self.link_base = "https://www.googleapis.com/compute/v1/"

        # That of every instance which is not given another.
        self.account = Account("node")
        self.instances: list[Instance] = []
        self.disks: list[Volume] = []
        self.snapshots: list[Snapshot] = []
        self.operations: list[Operation] = []
        # The snapshots that were asked for and are not yet READY.
        self.uploads: dict[Snapshot, Operation] = {}
        self.tokens: dict[str, Token] = {}
        self.cursors: dict[str, Cursor] = {}
        # What went against the discovery document. Any entry fails the test.
        self.breaches: list[str] = []
        self.has_changed = threading.Condition(self.lock)

        self._roots: set[Volume] = set()
        self._rate, self._minute = math.inf, 60.0
        self._spent: Counter[tuple[str, float]] = Counter()
        self.server = self.listen(partial(api.handle, self))

    # Arranging

    def add_instance(
        self,
        tags: Mapping[str, str] | None = None,
        *,
        zone: str | None = None,
        hypervisor: Hypervisor | None = None,
        name: str | None = None,
        **fields: Any,
    ) -> Instance:
        """With a boot disk of its name. `fields` are those of `Instance`."""
        with self.lock:
            instance = Instance(
                id=name or f"vm-{self._random.getrandbits(32):08x}",
                number=self.new_number(),
                zone=zone or self.zones[0],
                tags=labels.checked(tags or {}),
                hypervisor=hypervisor or Hypervisor(),
                **{"account": self.account, "created": self.now(), **fields},
            )
            assert all(each.path != instance.path for each in self.instances), "the name is taken"
            origin = {"sourceImage": f"{self.link_base}projects/debian-cloud/global/images/debian-12"}
            instance.root = self.add_volume(zone=instance.zone, size=10, name=instance.name, extra=origin)
            self._roots.add(instance.root)
            instances.reserve(
                Attachment(instance, instance.root, "persistent-disk-0", auto_delete=True, is_shown=True)
            )
            instance.metadata = self.listen(partial(metadata.handle, self, instance))
            self.instances.append(instance)
        return instance

    def add_volume(
        self,
        tags: Mapping[str, str] | None = None,
        *,
        zone: str | None = None,
        size: int = 1,
        fs: str | None = None,
        files: Mapping[str, str] | None = None,
        attached_to: Instance | None = None,
        **fields: Any,
    ) -> Volume:
        """`fields` are those of `Volume`."""
        zone = zone or (attached_to.zone if attached_to else fields.get("replica_zones", self.zones)[0])
        volume = self.new_volume(labels.checked(tags or {}), zone=zone, size=size, **fields)
        self.fill(volume, fs, files)
        with self.lock:
            assert all(each.path != volume.path for each in self.disks), "the name is taken"
            self.disks.append(volume)
        if attached_to:
            self.attach(volume, attached_to)
        return volume

    def add_snapshot(self, volume: Volume, tags: Mapping[str, str] | None = None, **fields: Any) -> Snapshot:
        """Of what has reached the disk's image. `fields` are those of `Snapshot`."""
        snapshot = self.new_snapshot(volume, labels.checked(tags or {}), **fields)
        image.copy(volume.image, snapshot.file)
        self.snapshots.append(snapshot)
        return snapshot

    def copy_volume(self, volume: Volume, tags: Mapping[str, str], **fields: Any) -> Volume:
        """As a person makes one: from a new snapshot, in the same zone."""
        snapshot = self.add_snapshot(volume)
        origin = {"sourceSnapshot": self.link_base + snapshot.path, "sourceSnapshotId": snapshot.id}
        copy = self.add_volume(tags, zone=volume.zone, size=volume.size, extra=origin, **fields)
        image.copy(snapshot.file, copy.file)
        return copy

    def env(self, instance: Instance, host: str | None = None) -> dict[str, str]:
        host = host or "127.0.0.1"
        return {
            "GCE_METADATA_HOST": f"{host}:{instance.metadata.port}",
            "CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE": f"http://{host}:{self.server.port}{discovery.BASE}",
        }

    def laptop_env(self) -> dict[str, str]:
        return {
            "CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE": self.server.url + discovery.BASE,
            "CLOUDSDK_AUTH_ACCESS_TOKEN": self.issue_token(Account("administrator")).text,
            "CLOUDSDK_CORE_PROJECT": PROJECT,
        }

    # What other people do, with immediate effect

    def attach(self, volume: Volume, instance: Instance, device: str | None = None, **fields: Any) -> None:
        """`fields` are those of `Attachment`."""
        with self.lock:
            attachment = Attachment(instance, volume, device or instances.default_device(instance), **fields)
            assert all(each.device != attachment.device for each in instance.attachments), "the name is taken"
            instances.reserve(attachment)
        instances.finish_attach(self, attachment)

    def detach(self, volume: Volume) -> None:
        for attachment in list(volume.attachments):
            instances.finish_detach(self, attachment)

    def terminate(self, instance: Instance) -> None:
        """Deletes it, which frees its name."""
        for attachment in list(instance.attachments):
            instances.finish_detach(self, attachment)
            if attachment.auto_delete:
                self.remove_volume(attachment.volume)
        with self.lock:
            self.instances.remove(instance)

    def resize(self, volume: Volume, size: int) -> None:
        with volume.hardware:
            os.truncate(volume.image, size * volume.bytes_per_gib)
            volume.size = size
            for attachment in volume.attachments:
                if attachment.is_plugged:
                    attachment.instance.hypervisor.resize(volume)

    def remove_volume(self, volume: Volume) -> None:
        with self.lock:
            assert not volume.attachments, "the disk is in use"
            self.disks = [each for each in self.disks if each is not volume]

    def remove_snapshot(self, snapshot: Snapshot) -> None:
        with self.lock:
            self.snapshots = [each for each in self.snapshots if each is not snapshot]

    # Scripting

    def allow_only(self, permissions: Iterable[str]) -> None:
        """Gives the instances' account a custom role, which can have no patterns."""
        self.account.allowed = list(permissions)
        assert set(self.account.allowed) <= iam.known_permissions(), "no method needs some of these"

    def deny(self, *permissions: str) -> None:
        self.account.denied = list(permissions)

    def expire_tokens(self) -> None:
        for token in self.tokens.values():
            token.expires = 0

    def throttle(self, rate: int = 1500, minute: float = 60) -> None:
        """So many calls of each kind in a minute. None comes back until the next one begins."""
        self._rate, self._minute = rate, minute

    # Inspecting

    @property
    def volumes(self) -> list[Volume]:
        with self.lock:
            return [volume for volume in self.disks if volume not in self._roots]

    def late_failures(self) -> list[str]:
        return [each.error.code for each in self.operations if each.error]

    # For the services

    @property
    def scopes(self) -> list[str]:
        regions = {f"regions/{region_of(zone)}" for zone in self.all_zones}
        return sorted(regions) + [f"zones/{zone}" for zone in self.all_zones]

    @property
    def is_closed(self) -> bool:
        return self._closed.is_set()

    def new_number(self) -> str:
        """Half of them are past what a signed number holds, and none fits a float."""
        return str(self._random.randrange(1 << 60, 1 << 64))

    def new_volume(self, tags: dict[str, str], **fields: Any) -> Volume:
        id = self.new_number()
        usual: dict[str, Any] = {
            "name": f"disk-{id[-8:]}",
            "created": self.now(),
            "bytes_per_gib": self.bytes_per_gib,
        }
        return Volume(id=id, tags=tags, file=self.directory / f"{id}.img", **usual | fields)

    def new_snapshot(self, volume: Volume, tags: dict[str, str], **fields: Any) -> Snapshot:
        id = self.new_number()
        usual: dict[str, Any] = {"name": f"snapshot-{id[-8:]}", "created": self.now(), "size": volume.size}
        return Snapshot(id=id, source=volume, tags=tags, file=self.directory / id, **usual | fields)

    def issue_token(
        self,
        account: Account,
        scopes: tuple[str, ...] = ("cloud-platform",),
        instance: Instance | None = None,
    ) -> Token:
        text = f"ya29.c.{self._random.randbytes(96).hex()}"
        self.secrets.append(text)
        self.tokens[text] = Token(text, account, scopes, self.now() + self.token_lifetime, instance)
        return self.tokens[text]

    def is_within_rate(self, call: Call) -> bool:
        kind = "operations" if "Operations." in call.action else "changes" if call.is_change else "reads"
        key = kind, self.now() // self._minute
        self._spent[key] += 1
        return self._spent[key] <= self._rate

    def failure(self, call: Call, error: ApiError) -> Reply:
        if call.is_local:
            return Reply(errors.status_of(error), error.message.encode(), dict(metadata.HEADERS))
        return api.json_reply(errors.status_of(error), errors.show_refusal(error))

    def close(self) -> None:
        super().close()
        assert not self.breaches, "\n".join(self.breaches)

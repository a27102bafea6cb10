"""The real services behind the interface of `support.clouds`, for the scenarios that run on every cloud.

There are three servers, all in the first zone. They outlive a test, so `terminate` only frees their volumes.
"""

import json
import math
import os
import re
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any

from support import clouds, wait_until
from support.clouds import ApiError, Call, Hypervisor, Instance, LoopNode, Tags
from support.openstack import config, services
from support.openstack.client import Client
from support.openstack.cloud import DMI, Cloud
from support.openstack.config import CINDER
from support.server import Reply, Request


class NovaNode(LoopNode):
    dmi = DMI
    link_prefixes = ("virtio-",)


class Volume(clouds.Volume):
    """Cinder is asked for whatever can change."""

    def __init__(self, account: "Account", shown: Mapping[str, Any]) -> None:
        self.id, self.zone = shown["id"], shown["availability_zone"]
        self.file, self.bytes_per_gib = account.directory / f"{self.id}.img", account.bytes_per_gib
        self.hardware = threading.RLock()
        # The guest has the device a moment before Cinder shows the attachment.
        self.plugged_into: Instance | None = None
        self._account, self._share = account, account.share
        self._url = f"{CINDER}/volumes/{self.id}"

    def __repr__(self) -> str:
        return self.id

    @property
    def tags(self) -> Tags:
        return dict(self._share.show(self.id)["metadata"])

    @tags.setter
    def tags(self, tags: Tags) -> None:
        self._share.member.call("PUT", f"{self._url}/metadata", {"metadata": tags})

    @property
    def size(self) -> int:
        return int(self._share.show(self.id)["size"])

    @size.setter
    def size(self, size: int) -> None:
        self._share.member.call(
            "POST", f"{self._url}/action", {"os-extend": {"new_size": size}}, "volume 3.42"
        )
        wait_until(lambda: self.size == size, "the new size")

    @property
    def holders(self) -> list[Instance]:
        if holder := self.plugged_into:
            return [holder]
        return [self._account.instances[server] for server in self._share.holders(self.id)]

    def serial_on(self, instance: Instance) -> str:
        return self.id[:20]


class Account(clouds.Cloud[Volume, Instance, Call]):
    """Its volumes are those that were made since it was. A call's action is "METHOD /path"."""

    name = "openstack"
    lacks = frozenset({"abrupt detaches", "lasting names"})
    node_type = NovaNode
    kinds = MappingProxyType(
        {
            "list": "GET */volumes/detail",
            "describe": "GET */volumes/*-*",
            "attach": "POST */os-volume_attachments",
            "detach": "DELETE */os-volume_attachments/*",
            "create": "POST */volumes",
            "delete": "DELETE */volumes/" + "?" * 36,
            "tag": "P* */volumes/*/metadata|DELETE */volumes/*/metadata/*",
            "resize": "POST */volumes/*/action",
        }
    )
    refusals = MappingProxyType(
        {"throttled": ("overLimit", 429), "internal": ("computeFault", 500), "forbidden": ("forbidden", 403)}
    )

    def __init__(self, directory: Path, member: Client, admin: Client) -> None:
        super().__init__(directory)
        self.zones = ["az1", "az2"]
        self.share = Cloud(directory, member, admin)
        self.secrets = self.share.proxy.tokens
        self.secrets.append(services.PASSWORD)
        self.instances: dict[str, Instance] = {}
        self._volumes: dict[str, Volume] = {}
        self._earlier = {shown["id"] for shown in member.call("GET", f"{CINDER}/volumes")["volumes"]}
        # What the hypervisor is to fail next: "attach" or "detach".
        self._doomed: list[str] = []
        self.server = self.listen(self._handle)
        self.listen(self._be_the_hypervisor, port=config.HYPERVISOR_PORT)

    # Arranging

    def add_instance(
        self,
        tags: Mapping[str, str] | None = None,
        *,
        zone: str | None = None,
        hypervisor: Hypervisor | None = None,
    ) -> Instance:
        assert zone in (None, services.ZONE) and len(self.instances) < len(self.share.servers), __doc__
        id, tags = self.share.servers[len(self.instances)], dict(tags or {})
        self.share.tag_server(id, tags)
        self.instances[id] = Instance(
            id=id, zone=services.ZONE, tags=tags, hypervisor=hypervisor or Hypervisor()
        )
        return self.instances[id]

    def add_volume(
        self,
        tags: Mapping[str, str] | None = None,
        *,
        zone: str | None = None,
        size: int = 1,
        fs: str | None = None,
        files: Mapping[str, str] | None = None,
        attached_to: Instance | None = None,
    ) -> Volume:
        id = self.share.add_volume(metadata=tags or {}, size=size, availability_zone=zone or self.zones[0])
        volume = self._volume(self.share.show(id))
        self.fill(volume, fs, files)
        if attached_to:
            self.attach(volume, attached_to)
        return volume

    def env(self, instance: Instance, host: str | None = None) -> dict[str, str]:
        url = self.server.url.replace("127.0.0.1", host or "127.0.0.1")
        return self.share.metadata_env(instance.id, url) | self.share.password_env(url)

    def laptop_env(self) -> dict[str, str]:
        return self.share.password_env(self.server.url)

    # What other people do

    def attach(self, volume: Volume, instance: Instance) -> None:
        self.share.attach(volume.id, instance.id)

    def detach(self, volume: Volume) -> None:
        """It does not wait for `available`, since a waiting node may take the volume at once."""
        for holder in volume.holders:
            self.share.wait(volume.id, "in-use")
            self.share.detach(volume.id, holder.id)
            wait_until(lambda gone=holder: gone not in volume.holders, "the detach")  # type: ignore[misc]

    def terminate(self, instance: Instance) -> None:
        for volume in self.attached_to(instance):
            self.detach(volume)

    def resize(self, volume: Volume, size: int) -> None:
        volume.size = size
        os.truncate(volume.image, volume.size_bytes)

    def remove_volume(self, volume: Volume) -> None:
        self.share.wait(volume.id, "available")
        self.share.member.call("DELETE", f"{CINDER}/volumes/{volume.id}")

    def throttle(self) -> None:
        """OpenStack has no limits of its own."""

    # Inspecting

    @property
    def volumes(self) -> list[Volume]:
        return [self._volume(shown) for shown in self._newest_first() if shown["status"] != "deleting"][::-1]

    def _newest_first(self) -> Iterator[Any]:
        url: str | None = f"{CINDER}/volumes/detail"
        while url:
            page = self.share.member.call("GET", url)
            for shown in page["volumes"]:
                if shown["id"] in self._earlier:
                    return
                yield shown
            url = next((link["href"] for link in page.get("volumes_links", [])), None)

    def _volume(self, shown: Mapping[str, Any]) -> Volume:
        return self._volumes.setdefault(shown["id"], Volume(self, shown))

    # For the services

    def failure(self, call: Call, error: ApiError) -> Reply:
        body = {error.code: {"code": error.status, "message": error.message}}
        return Reply(error.status or 400, json.dumps(body).encode(), {"Content-Type": "application/json"})

    def changes(self) -> list[str]:
        return [action for action in super().changes() if not action.endswith("/auth/tokens")]

    def _handle(self, request: Request) -> Reply:
        path = request.target.partition("?")[0]
        call = Call(path.split("/")[1], f"{request.method} {path}", request)
        return self.serve(call, lambda: self._forward(call))

    def _answer(self, answer: Any) -> Any:
        """The services take calls side by side, so the lock is not held."""
        return answer()

    def _forward(self, call: Call) -> Reply:
        request = call.request
        if call.late_error:
            self._doomed.append("attach" if self.matches(call, "attach") else "detach")
        if self.page_size and self.matches(call, "list"):
            path, _, query = request.target.partition("?")
            request.target = f"{path}?limit={self.page_size}&{re.sub(r'(^|&)limit=[0-9]+', '', query)}"
        return self.share.proxy.forward(request, "http")

    def _be_the_hypervisor(self, request: Request) -> Reply:
        """Answers the hook in Nova's driver."""
        _, verb, server, id = request.target.split("/")
        if verb in self._doomed:
            self._doomed.remove(verb)
            return Reply(500)
        delay = {"attach": self.delays.attach, "detach": self.delays.detach}.get(verb, 0)
        if self._closed.wait(None if delay == math.inf else delay) or server not in self.instances:
            return Reply(500)
        volume, instance = self._volume(self.share.show(id)), self.instances[server]
        with volume.hardware:
            if verb == "attach":
                instance.hypervisor.plug(volume)
                volume.plugged_into = instance
            elif verb == "extend":
                os.truncate(volume.image, volume.size_bytes)
                instance.hypervisor.resize(volume)
            elif volume.plugged_into is instance:
                instance.hypervisor.unplug(volume)
                volume.plugged_into = None
        return Reply()

    def destroy(self) -> None:
        """The next test uses the same tags, so this one's volumes lose them."""
        try:
            super().destroy()
        finally:
            self.share.close()
            for volume in self.volumes:
                self.share.set_status(volume.id, "in-use" if self.share.holders(volume.id) else "available")
                volume.tags = {}

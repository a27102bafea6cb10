"""One test's share of the cloud: its volumes, its nodes, and the devices that attachments become."""

import json
import os
import subprocess
import traceback
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

from support import GIB
from support.loop import Loop
from support.node import Node
from support.openstack import config, services
from support.openstack.client import Client
from support.openstack.config import CINDER, NOVA
from support.openstack.proxy import ALWAYS, Proxy
from support.server import Reply, Request

DMI = {"sys_vendor": "OpenStack Foundation", "product_name": "OpenStack Nova"}


def _copy(source: Path, target: Path) -> None:
    subprocess.run(["cp", "--sparse=always", source, target], check=True)


class Hardware(Protocol):
    def plug(self, volume: str, image: Path, /) -> None: ...
    def unplug(self, volume: str, /) -> None: ...
    def resize(self, volume: str, size: int, /) -> None: ...


class Server(Node):
    """A node on one of Nova's servers. Its volumes are loop devices, with links as udev makes for virtio."""

    def __init__(self, directory: Path, server_id: str, env: Mapping[str, str]) -> None:
        super().__init__(directory, env=env, dmi=DMI | {"product_uuid": server_id})
        self.id = server_id
        self.loops: dict[str, Loop] = {}
        self.link_name: Callable[[str], str] = lambda volume: f"virtio-{volume[:20]}"

    def plug(self, volume: str, image: Path) -> None:
        self.loops[volume] = Loop(image)
        self.link(self.link_name(volume), self.loops[volume])

    def unplug(self, volume: str) -> None:
        self.unlink(self.link_name(volume))
        self.loops.pop(volume).detach()

    def resize(self, volume: str, size: int) -> None:
        os.truncate(self.loops[volume].image, size)
        self.loops[volume].resize()

    def has_mounted(self, volume: str, directory: str) -> bool:
        mount = self.mounted(directory)
        return mount is not None and volume in self.loops and mount.device == str(self.loops[volume].path)


class Cloud:
    """The services outlive a test, so each test has a tag of its own: `tags`, or `selector` as flags."""

    def __init__(self, directory: Path, member: Client, admin: Client) -> None:
        self.member, self.admin = member, admin
        self.name = uuid.uuid4().hex[:12]
        self.tags = {"test": self.name}
        self.selector = ["--tag", f"test={self.name}"]
        self.proxy = Proxy()
        # The size of an image for each GiB of its volume.
        self.gib = GIB
        self.hardware: dict[str, Hardware] = {}
        # Called with "attach", "detach" or "extend" before the hypervisor acts. False fails the operation.
        self.hypervisor_may: Callable[[str], bool] = lambda verb: True
        self._directory = directory
        self._nodes: list[Server] = []
        self._quotas = f"{CINDER}/os-quota-sets/{member.project_id}"
        self._has_own_quotas = False
        listed = member.call("GET", f"{NOVA}/servers")["servers"]
        self.servers: list[str] = [it["id"] for it in sorted(listed, key=lambda it: it["name"])]

    # Nodes

    def metadata_env(self, server: str, url: str | None = None) -> dict[str, str]:
        return {"VOLINIT_OPENSTACK_METADATA_URL": f"{url or self.proxy.server.url}/metadata/{server}"}

    def password_env(self, url: str | None = None) -> dict[str, str]:
        return {
            "OS_AUTH_URL": f"{url or self.proxy.server.url}/identity/v3",
            "OS_USERNAME": services.USER,
            "OS_PASSWORD": services.PASSWORD,
            "OS_PROJECT_NAME": services.PROJECT,
            "OS_USER_DOMAIN_NAME": "Default",
            "OS_PROJECT_DOMAIN_NAME": "Default",
            "OS_REGION_NAME": config.REGION,
        }

    def cloud_conf(self) -> str:
        return f"""[Global]
auth-url = {self.proxy.server.url}/identity/v3
username = {services.USER}
password = {json.dumps(services.PASSWORD, ensure_ascii=False)}
tenant-name = {services.PROJECT}
domain-name = Default
region = {config.REGION}
"""

    def clouds_yaml(self, password: str | None = services.PASSWORD) -> str:
        return f"""clouds:
  prod:
    region_name: {config.REGION}
    interface: public
    identity_api_version: 3
    auth:
      auth_url: {self.proxy.server.url}/identity
      username: {services.USER}
      password: {json.dumps(password)}
      project_name: {services.PROJECT}
      user_domain_name: Default
"""

    def launch(self, *, credentials: bool = True) -> Server:
        """A node on the next unused server."""
        server = self.servers[len(self._nodes)]
        env = self.metadata_env(server) | (self.password_env() if credentials else {})
        node = self.hardware[server] = Server(self._directory / server, server, env)
        self._nodes.append(node)
        return node

    def tag_server(self, server: str, tags: Mapping[str, str]) -> None:
        self.member.call("PUT", f"{NOVA}/servers/{server}/metadata", {"metadata": tags})

    @contextmanager
    def host_down(self) -> Iterator[None]:
        """Nova takes the host of all servers to be dead."""

        def force_down(is_down: bool) -> None:
            body = {"host": "hypervisor", "binary": "nova-compute", "forced_down": is_down}
            self.admin.call("PUT", f"{NOVA}/os-services/force-down", body, "compute 2.11")

        force_down(True)
        try:
            yield
        finally:
            force_down(False)

    # Volumes

    def add_volume(self, tags: Mapping[str, str] | None = None, **fields: Any) -> str:
        """A volume with the test's tag and `tags`."""
        fields = {"size": 1, "metadata": {**self.tags, **(tags or {})}, **fields}
        volume = self.member.create(CINDER, "volume", **fields)
        self.wait(volume, "available")
        return volume

    def show(self, volume: str) -> Any:
        return self.member.get(f"{CINDER}/volumes/{volume}")

    def holders(self, volume: str) -> list[str]:
        return [attachment["server_id"] for attachment in self.show(volume)["attachments"]]

    def volumes(self) -> list[str]:
        """Those with the test's tag, oldest first."""
        mine = self.member.volumes(self.tags)
        return [
            it["id"] for it in sorted(mine, key=lambda it: it["created_at"]) if it["status"] != "deleting"
        ]

    def wait(self, volume: str, status: str) -> None:
        self.member.wait(f"{CINDER}/volumes/{volume}", status)

    def set_status(self, volume: str, status: str) -> None:
        self.admin.call("POST", f"{CINDER}/volumes/{volume}/action", {"os-reset_status": {"status": status}})

    def attach(self, volume: str, server: str) -> None:
        body = {"volumeAttachment": {"volumeId": volume}}
        self.member.call("POST", f"{NOVA}/servers/{server}/os-volume_attachments", body)
        self.wait(volume, "in-use")

    def detach(self, volume: str, server: str) -> None:
        self.member.call("DELETE", f"{NOVA}/servers/{server}/os-volume_attachments/{volume}")

    def add_snapshot(self, volume: str, tags: Mapping[str, str]) -> str:
        snapshot = self.member.create(CINDER, "snapshot", volume_id=volume, metadata=tags, force=True)
        self.member.wait(f"{CINDER}/snapshots/{snapshot}", "available")
        return snapshot

    def snapshots(self, volume: str) -> list[str]:
        return [
            it["id"] for it in self.member.call("GET", f"{CINDER}/snapshots?volume_id={volume}")["snapshots"]
        ]

    def quota_used(self, name: str) -> int:
        usage = self.member.get(f"{self._quotas}?usage=true")[name]
        return int(usage["in_use"] + usage["reserved"])

    def set_quota(self, name: str, limit: int) -> None:
        """Until the test ends."""
        self._has_own_quotas = True
        self.admin.call("PUT", self._quotas, {"quota_set": {name: limit}})

    def keep_snapshot_data(self) -> None:
        """The fake storage driver copies nothing, so from now on the proxy does."""

        def copy_source(forward: Callable[[], Reply]) -> Reply:
            reply = forward()
            snapshot = json.loads(reply.body)["snapshot"]
            _copy(self.image(snapshot["volume_id"]), self._directory / f"{snapshot['id']}.img")
            return reply

        self.proxy.on("POST .*/snapshots$", copy_source, ALWAYS)

    def image(self, volume: str) -> Path:
        """What is on the volume. One from a snapshot is blank, unless `keep_snapshot_data` was called."""
        image, shown = self._directory / f"{volume}.img", self.show(volume)
        size = shown["size"] * self.gib
        source = self._directory / f"{shown['snapshot_id']}.img"
        if source.exists() and not image.exists():
            _copy(source, image)
        if not image.exists() or image.stat().st_size < size:
            image.touch()
            os.truncate(image, size)
        return image

    def hypervisor(self, request: Request) -> Reply:
        """Answers the hook in Nova's driver."""
        _, verb, server, volume = request.target.split("/")
        if not self.hypervisor_may(verb):
            return Reply(500)
        try:
            match verb, self.hardware.get(server):
                case _, None:
                    pass
                case "attach", hardware:
                    hardware.plug(volume, self.image(volume))
                case "detach", hardware:
                    hardware.unplug(volume)
                case "extend", hardware:
                    hardware.resize(volume, self.show(volume)["size"] * self.gib)
        except Exception:
            traceback.print_exc()
            return Reply(500)
        return Reply()

    def close(self) -> None:
        if self._has_own_quotas:
            self.admin.call("DELETE", self._quotas)
        self.hardware.clear()
        self.proxy.close()
        for node in self._nodes:
            node.shut_down()
            for loop in node.loops.values():
                loop.detach()

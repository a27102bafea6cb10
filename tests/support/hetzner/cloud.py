"""One project: what a scenario arranges, scripts and then inspects."""

import os
import string
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from support import clouds
from support.clouds import ApiError, Hypervisor
from support.hetzner import api, labels, metadata
from support.hetzner.errors import Breach
from support.hetzner.model import LOCATIONS, Action, Call, HetznerNode, Instance, Token, Volume
from support.hetzner.volumes import SMALLEST
from support.server import Reply

T = TypeVar("T")
KINDS: Mapping[clouds.Kind, str] = {
    "list": "list_volumes",
    "describe": "get_volume",
    "attach": "attach_volume",
    "detach": "detach_volume",
    "create": "create_volume",
    "delete": "delete_volume",
    "tag": "update_volume",
    "resize": "resize_volume",
}
REFUSALS: Mapping[clouds.Refusal, tuple[str, int]] = {
    "throttled": ("rate_limit_exceeded", 429),
    "internal": ("server_error", 500),
    "forbidden": ("forbidden", 403),
}


class Cloud(clouds.Cloud[Volume, Instance, Call]):
    name = "hetzner"
    node_type = HetznerNode
    kinds = KINDS
    refusals = REFUSALS
    lacks = frozenset({"snapshots"})
    smallest_size = SMALLEST

    def __init__(self, directory: Path, seed: str = "") -> None:
        super().__init__(directory, seed)
        self.zones = list(LOCATIONS)
        # Whether a volume's `server` changes as an attach or detach begins. Otherwise it does at the end.
        self.shows_changes_early = False
        self.allowance = api.Allowance()
        self.tokens: dict[str, Token] = {}
        # The requests that the stand-in does not know. Any that is left here fails the test.
        self.breaches: list[str] = []

        self._volumes: dict[str, Volume] = {}
        self._instances: dict[str, Instance] = {}
        self._actions: dict[str, Action] = {}
        self._last_id = 100_000_000
        self.server = self.listen(partial(api.handle, self))

    # Arranging

    def add_token(self, *, read_only: bool = False, instance: Instance | None = None) -> Token:
        secret = "".join(self._random.choices(string.ascii_letters + string.digits, k=64))
        self.secrets.append(secret)
        self.tokens[secret] = Token(secret, read_only, instance)
        return self.tokens[secret]

    def add_instance(
        self,
        tags: Mapping[str, str] | None = None,
        *,
        zone: str | None = None,
        hypervisor: Hypervisor | None = None,
    ) -> Instance:
        with self.lock:
            server = Instance(
                id=self._new_id(),
                name=f"node-{len(self._instances) + 1}",
                zone=zone or self.zones[0],
                tags=_storable(tags),
                hypervisor=hypervisor or Hypervisor(),
                created=self.now(),
            )
            server.token = self.add_token(instance=server)
            server.metadata = self.listen(partial(metadata.handle, self, server))
            self._instances[server.id] = server
        return server

    def add_volume(
        self,
        tags: Mapping[str, str] | None = None,
        *,
        zone: str | None = None,
        size: int = SMALLEST,
        fs: str | None = None,
        files: Mapping[str, str] | None = None,
        attached_to: Instance | None = None,
        **fields: Any,
    ) -> Volume:
        """`fields` are those of `Volume`."""
        id = self._new_id()
        volume = Volume(
            id=id,
            zone=zone or (attached_to.zone if attached_to else self.zones[0]),
            size=size,
            tags=_storable(tags),
            file=self.directory / f"{id}.img",
            bytes_per_gib=self.bytes_per_gib,
            **{"name": f"volume-{id}", "created": self.now(), **fields},
        )
        self.fill(volume, fs, files)
        if attached_to:
            self.attach(volume, attached_to)
        with self.lock:
            self._volumes[id] = volume
        return volume

    def env(self, instance: Instance, host: str | None = None) -> dict[str, str]:
        urls = {"HCLOUD_ENDPOINT": f"{self.server.url}/v1", "VOLINIT_METADATA_URL": instance.metadata.url}
        reachable = {name: url.replace("127.0.0.1", host or "127.0.0.1") for name, url in urls.items()}
        return {**reachable, "HCLOUD_TOKEN": instance.token.secret}

    def laptop_env(self) -> dict[str, str]:
        return {"HCLOUD_ENDPOINT": f"{self.server.url}/v1", "HCLOUD_TOKEN": self.add_token().secret}

    # What other people do, with immediate effect

    def attach(self, volume: Volume, instance: Instance) -> None:
        with volume.hardware:
            assert not volume.plugged_into, f"{volume} is held"
            volume.server = volume.plugged_into = instance
            instance.hypervisor.plug(volume)

    def detach(self, volume: Volume) -> None:
        with volume.hardware:
            self.unplug(volume)
            with self.lock:
                volume.server = None
                self._end_actions_of(volume)

    def terminate(self, instance: Instance) -> None:
        with self.lock:
            self._instances.pop(instance.id)
            arriving = [each for action in self._running_on(instance) for each in action.resources]
        for volume in self.volumes:
            if instance in volume.holders or volume in arriving:
                self.detach(volume)

    def resize(self, volume: Volume, size: int) -> None:
        with volume.hardware:
            volume.size = size
            os.truncate(volume.image, volume.size_bytes)
            if volume.plugged_into:
                volume.plugged_into.hypervisor.resize(volume)

    def remove_volume(self, volume: Volume) -> None:
        """Its name is free at once."""
        with self.lock:
            self._volumes.pop(volume.id, None)

    def begin(self, command: str, *resources: Volume | Instance) -> Action:
        """Locks the resources until `finish`, as any tool's action does."""
        with self.lock:
            action = Action(id=self._new_id(), command=command, resources=list(resources), started=self.now())
            self._actions[action.id] = action
        return action

    def finish(self, action: Action, error: ApiError | None = None) -> None:
        with self.lock:
            action.finished, action.error = self.now(), error

    def throttle(self, calls_left: int = api.CALLS_AN_HOUR) -> None:
        """The limit always applies. With fewer calls left, other tools have used the rest."""
        self.allowance = api.Allowance(calls_left)

    # Inspecting

    @property
    def volumes(self) -> list[Volume]:
        with self.lock:
            return list(self._volumes.values())

    @property
    def instances(self) -> list[Instance]:
        with self.lock:
            return list(self._instances.values())

    @property
    def history(self) -> list[Action]:
        with self.lock:
            return list(self._actions.values())

    def is_locked(self, resource: Volume | Instance) -> bool:
        return bool(self._running_on(resource))

    def losers(self) -> list[Instance]:
        """The server that each accepted detach took its volume from."""
        return [call.taken_from for call in self.calls("detach") if call.taken_from]

    # For the services

    def find_volume(self, id: str) -> Volume:
        return _find(self._volumes, "volume", id)

    def find_server(self, id: str) -> Instance:
        return _find(self._instances, "server", id)

    def find_action(self, id: str) -> Action:
        return _find(self._actions, "action", id)

    def unplug(self, volume: Volume) -> None:
        if volume.plugged_into:
            volume.plugged_into.hypervisor.unplug(volume)
            volume.plugged_into = None

    def failure(self, call: Call, error: ApiError) -> Reply:
        if isinstance(error, Breach):
            self.breaches.append(f"{error.message}: {call}")
        return api.refuse(self, call, error)

    def close(self) -> None:
        super().close()
        assert not self.breaches, "\n".join(self.breaches)

    def _running_on(self, resource: Volume | Instance) -> list[Action]:
        return [action for action in self.history if action.finished is None and resource in action.resources]

    def _end_actions_of(self, volume: Volume) -> None:
        for action in self._running_on(volume):
            overtaken = ApiError("action_failed", "the volume was detached meanwhile")
            self.finish(action, overtaken if action.command == "attach_volume" else None)

    def _new_id(self) -> str:
        with self.lock:
            self._last_id += self._random.randrange(1, 10_000)
            return str(self._last_id)


def _find(among: Mapping[str, T], kind: str, id: str) -> T:
    if id not in among:
        raise ApiError("not_found", f"{kind} with ID '{id}' not found")
    return among[id]


def _storable(tags: Mapping[str, str] | None) -> dict[str, str]:
    assert all(labels.is_valid(*label) for label in (tags or {}).items()), f"Hetzner cannot store {tags}"
    return dict(tags or {})

"""A client for a guest's etcd, through its JSON gateway."""

import base64
import json
import ssl
import urllib.request
from http.client import HTTPException
from typing import Any

from .dns import own_loopback
from .machine import Machine

CLIENT_PORT = 2379


def _encode(text: str) -> str:
    return base64.b64encode(text.encode()).decode()


class Etcd:
    def __init__(
        self, machine: Machine | None, address: str | None = None, tls: ssl.SSLContext | None = None
    ) -> None:
        """Without an address on a network that the guest shares, its port is forwarded."""
        if not address:
            assert machine
            address = own_loopback()
            machine.forward(address, CLIENT_PORT)
        self._url, self._tls = f"{'https' if tls else 'http'}://{address}:{CLIENT_PORT}/v3", tls

    def call(self, path: str, **request: str) -> Any:
        direct = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=self._tls)
        )
        with direct.open(f"{self._url}/{path}", json.dumps(request).encode(), timeout=60) as reply:
            return json.load(reply)

    def put(self, key: str) -> None:
        self.call("kv/put", key=_encode(key), value=_encode("value"))

    def keys(self) -> set[str]:
        found = self.call("kv/range", key=_encode("\0"), range_end=_encode("\0"))
        return {base64.b64decode(pair["key"]).decode() for pair in found.get("kvs", [])}

    def member_id(self) -> str:
        return str(self.call("maintenance/status")["header"]["member_id"])

    def cluster_id(self) -> str:
        return str(self.call("maintenance/status")["header"]["cluster_id"])

    def revision(self) -> int:
        return int(self.call("maintenance/status")["header"]["revision"])

    def voters(self) -> set[str]:
        members = self.call("cluster/member/list")["members"]
        return {each.get("name", "") for each in members if not each.get("isLearner")}

    def is_healthy(self) -> bool:
        try:
            self.keys()
        except (OSError, HTTPException):
            return False
        return True

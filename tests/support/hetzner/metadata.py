"""One server's metadata service."""

from __future__ import annotations

from typing import TYPE_CHECKING

from support.hetzner.errors import Breach
from support.hetzner.model import LOCATIONS, NETWORK_ZONE, Call, Instance
from support.server import Reply, Request

if TYPE_CHECKING:
    from support.hetzner.cloud import Cloud

ROOT = "/hetzner/v1/metadata"


def handle(cloud: Cloud, server: Instance, request: Request) -> Reply:
    def answer() -> Reply:
        facts = {
            "availability-zone": LOCATIONS[server.zone][1],
            "hostname": server.name,
            "instance-id": server.id,
            "public-ipv4": "203.0.113.1",
            "region": NETWORK_ZONE,
        }
        pages = {f"{ROOT}/{name}": value for name, value in facts.items()}
        pages[ROOT] = "".join(f"{name}: {value}\n" for name, value in facts.items())
        if request.method != "GET" or request.target not in pages:
            raise Breach("the metadata service has no such page")
        if "Authorization" in request.headers:
            raise Breach("the token is not for the metadata service")
        return Reply(200, pages[request.target].encode(), {"Content-Type": "text/plain"})

    return cloud.serve(Call("metadata", request.target, request, server), answer)

"""One address in front of all services, which logs each call and can spoil it."""

import re
import ssl
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from support.openstack import config
from support.openstack.client import exchange
from support.server import Reply, Request, Server

BACKENDS = {
    "identity": config.PORTS["keystone"],
    "volume": config.PORTS["cinder"],
    "compute": config.PORTS["nova"],
    "metadata": config.METADATA_PORT,
}
HOP_HEADERS = {"connection", "content-length", "host", "transfer-encoding"}
ALWAYS = -1
HANG_UP = Reply(raw=[])

# Patterns for "METHOD /path".
LOG_IN = r"POST .*/auth/tokens$"
LIST = r"GET .*/volumes/detail"
CREATE = r"POST .*/volumes$"
ATTACH = r"POST .*/os-volume_attachments$"
DETACH = r"DELETE .*/os-volume_attachments/"
METADATA = r"GET /metadata/"

# Given a function that passes the call on to the real service, returns what volinit gets.
Fault = Callable[[Callable[[], Reply]], Reply]


@dataclass
class Rule:
    pattern: str
    fault: Fault
    times: int
    hits: int = 0
    must_fire: bool = True

    def may_stay_unused(self) -> Self:
        """For a rule that is no fault, or that the scenario need not reach. Others must fire."""
        self.must_fire = False
        return self


def lose_reply(forward: Callable[[], Reply]) -> Reply:
    forward()
    return HANG_UP


class Proxy:
    def __init__(self) -> None:
        self.tokens: list[str] = []
        self._log: list[str] = []
        self._rules: list[Rule] = []
        self._lock = threading.Lock()
        self.server = Server(self._handle)
        self._servers = [self.server]

    def serve_tls(self, context: ssl.SSLContext) -> str:
        self._servers.append(Server(lambda request: self._handle(request, "https"), tls=context))
        return f"https://localhost:{self._servers[-1].port}"

    def on(self, pattern: str, fault: Fault | Reply, times: int = 1) -> Rule:
        """A `Reply` is given in place of the service's."""
        self._rules.append(Rule(pattern, (lambda _: fault) if isinstance(fault, Reply) else fault, times))
        return self._rules[-1]

    def edit(self, pattern: str, old: str, new: str) -> None:
        """Replaces the pattern `old` in every such reply, for a state that the fake drivers lack."""

        def edited(forward: Callable[[], Reply]) -> Reply:
            reply = forward()
            return Reply(reply.status, re.sub(old, new, reply.body.decode()).encode(), reply.headers)

        self.on(pattern, edited, ALWAYS)

    def calls(self, pattern: str = "") -> list[str]:
        return [line for line in self._log if re.match(pattern, line)]

    def unfired_rules(self) -> list[str]:
        return [rule.pattern for rule in self._rules if rule.must_fire and not rule.hits]

    def close(self) -> None:
        for server in self._servers:
            server.stop()

    def _handle(self, request: Request, scheme: str = "http") -> Reply:
        line = f"{request.method} {request.target}"
        with self._lock:
            self._log.append(line)
            rule = next((rule for rule in self._rules if rule.times and re.match(rule.pattern, line)), None)
            if rule:
                rule.times -= 1
                rule.hits += 1
        if rule:
            return rule.fault(lambda: self.forward(request, scheme))
        return self.forward(request, scheme)

    def forward(self, request: Request, scheme: str) -> Reply:
        _, service, path = request.target.split("/", 2)
        if service not in BACKENDS:
            return Reply(404, b"<html>Not Found</html>")
        sent = {name: value for name, value in request.headers.items() if name.lower() not in HOP_HEADERS}
        url = f"http://127.0.0.1:{BACKENDS[service]}/{path}"
        status, headers, body = exchange(request.method, url, sent, request.body)
        if token := headers["X-Subject-Token"]:
            self.tokens.append(token)
            # The catalog must lead back here. Links between pages stay wrong, as behind many a load balancer.
            for name, port in BACKENDS.items():
                public = f"{scheme}://{request.headers['Host']}/{name}"
                body = body.replace(f"http://127.0.0.1:{port}".encode(), public.encode())
        return Reply(
            status, body, {name: headers[name] for name in headers if name.lower() not in HOP_HEADERS}
        )

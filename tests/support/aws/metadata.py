"""The instance metadata service (version 2 only) and the container credentials endpoint."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING
from urllib.parse import unquote

from support.aws.model import ACCOUNT, Credentials, Instance, Role
from support.aws.wire import ApiError, Call, timestamp
from support.server import Reply, Request, Server

if TYPE_CHECKING:
    from support.aws.cloud import Cloud

TTL_HEADER = "X-aws-ec2-metadata-token-ttl-seconds"


def _http_error(status: int) -> ApiError:
    return ApiError(str(status), f"<html><title>{status}</title></html>", status)


def _credentials_document(credentials: Credentials) -> str:
    assert credentials.expires
    document = {
        "Code": "Success",
        "Type": "AWS-HMAC",
        "AccessKeyId": credentials.key_id,
        "SecretAccessKey": credentials.secret,
        "Token": credentials.token,
        "Expiration": timestamp(credentials.expires, millis=False),
    }
    return json.dumps(document, indent=2, separators=(",", " : "))


class Metadata:
    """One instance's metadata service, on a port of its own."""

    def __init__(self, cloud: Cloud, instance: Instance, *, ipv6: bool, shows_tags: bool) -> None:
        self._cloud, self._instance = cloud, instance
        self.shows_tags = shows_tags
        # Session tokens and when they expire. Clear it to make the next request a 401.
        self.tokens: dict[str, float] = {}
        self.credentials: Credentials | None = None
        # Further paths below /latest/, such as "user-data".
        self.extra: dict[str, str] = {}
        self.server = Server(self._handle, ipv6=ipv6)

    def _handle(self, request: Request) -> Reply:
        call = Call("imds", request.target, request, self._instance)
        return self._cloud.serve(call, lambda: self._answer(request))

    def _answer(self, request: Request) -> Reply:
        # Dated versions serve the same tree.
        path = unquote(request.target).strip("/").partition("/")[2]
        if request.target == "/latest/api/token":
            return self._new_token(request)
        if self.tokens.get(request.headers.get("X-aws-ec2-metadata-token", ""), 0) < self._cloud.now():
            raise _http_error(401)
        if request.method != "GET":
            raise _http_error(405)
        tree = self._tree()
        if (role := self._instance.role) and path == f"meta-data/iam/security-credentials/{role.name}":
            return Reply(body=_credentials_document(self._current_credentials(role)).encode())
        if path in tree:
            return Reply(body=tree[path].encode())
        below = [key.removeprefix(path + "/").partition("/") for key in tree if key.startswith(path + "/")]
        if not below:
            raise _http_error(404)
        return Reply(body="\n".join(sorted({name + slash for name, slash, _ in below})).encode())

    def _new_token(self, request: Request) -> Reply:
        ttl = request.headers.get(TTL_HEADER, "")
        if request.method != "PUT":
            raise _http_error(405)
        if "X-Forwarded-For" in request.headers:
            raise _http_error(403)
        if not ttl.isdigit() or not 1 <= int(ttl) <= 21600:
            raise _http_error(400)
        token = self._cloud.new_secret()
        self.tokens[token] = self._cloud.now() + int(ttl)
        return Reply(body=token.encode(), headers={TTL_HEADER: ttl})

    def _current_credentials(self, role: Role) -> Credentials:
        """New ones appear when half of the old ones' life is gone."""
        lifetime, old = self._cloud.credential_lifetime, self.credentials
        if not old or old.role is not role or (old.expires or 0) - self._cloud.now() < lifetime / 2:
            old = self.credentials = self._cloud.issue_credentials(role, lifetime, self._instance)
        return old

    def _tree(self) -> dict[str, str]:
        instance, region = self._instance, self._cloud.region
        identity = {
            "accountId": ACCOUNT,
            "architecture": "x86_64",
            "availabilityZone": instance.zone,
            "billingProducts": None,
            "imageId": "ami-0123456789abcdef0",
            "instanceId": instance.id,
            "instanceType": instance.type,
            "pendingTime": timestamp(instance.launched, millis=False),
            "privateIp": instance.private_ip,
            "region": region,
            "version": "2017-09-30",
        }
        data = {
            "instance-id": instance.id,
            "instance-type": instance.type,
            "local-ipv4": instance.private_ip,
            "local-hostname": instance.private_dns,
            "placement/availability-zone": instance.zone,
            "placement/region": region,
            "block-device-mapping/ami": instance.root_device.removeprefix("/dev/"),
            "block-device-mapping/root": instance.root_device,
        }
        for interface in self._cloud.interfaces:
            if interface.holder is instance and interface.index:
                data[f"network/interfaces/macs/{interface.mac}/subnet-ipv4-cidr-block"] = interface.subnet
        if instance.role:
            data[f"iam/security-credentials/{instance.role.name}"] = ""
        if instance.lifecycle:
            data["autoscaling/target-lifecycle-state"] = instance.lifecycle
        if self.shows_tags:
            data |= {f"tags/instance/{k}": v for k, v in instance.tags.items() if not {"/", " "} & set(k)}
        tree = {f"meta-data/{path}": value for path, value in data.items()}
        return tree | {"dynamic/instance-identity/document": json.dumps(identity, indent=2)} | self.extra


class ContainerCredentials:
    """The endpoint that ECS and EKS Pod Identity give a container. Its calls are logged as "container:"."""

    def __init__(self, cloud: Cloud, role: Role) -> None:
        self._cloud, self._role = cloud, role
        self.token = cloud.new_secret()
        self.server = Server(self._handle)
        self.env = {
            "AWS_CONTAINER_CREDENTIALS_FULL_URI": f"{self.server.url}/v1/credentials",
            "AWS_CONTAINER_AUTHORIZATION_TOKEN": self.token,
        }

    def _handle(self, request: Request) -> Reply:
        def answer() -> Reply:
            if request.headers.get("Authorization") != self.token:
                raise _http_error(401)
            if request.target != "/v1/credentials":
                raise _http_error(404)
            issued = self._cloud.issue_credentials(self._role, self._cloud.credential_lifetime)
            return Reply(body=_credentials_document(issued).encode())

        return self._cloud.serve(Call("container", request.target, request), answer)

"""OpenTofu, calling the etcd module as docs/etcd.md does, against moto."""

import base64
import gzip
import json
import shutil
import subprocess
from pathlib import Path
from typing import Any

from support import BINARY, tools
from support.aws import REGION
from support.etcd.cluster import ROUTER, hosts
from support.etcd_module import DIRECTORY, DOMAIN
from support.moto_server import Moto
from support.node import BASE_ENV

IMAGES = {
    "debian-12-amd64-1": "ami-00000121",
    "debian-13-amd64-1": "ami-00000131",
    "debian-13-amd64-2": "ami-00000132",
}


def images_for_moto() -> str:
    """Debian's, the later the newer."""
    common = {
        "owner_id": "136693071363",
        "public": True,
        "architecture": "x86_64",
        "root_device_name": "/dev/xvda",
    }
    return json.dumps(
        [
            common | {"ami_id": id, "name": name, "creation_date": f"2026-01-0{day}T00:00:00.000Z"}
            for day, (name, id) in enumerate(IMAGES.items(), 1)
        ]
    )


class Vpc:
    """It has all that the module needs, and a subnet for each member in `subnets`."""

    def __init__(self, moto: Moto) -> None:
        self.ec2 = ec2 = moto.client("ec2")
        self.id = ec2.create_vpc(CidrBlock="10.0.0.0/16")["Vpc"]["VpcId"]
        ec2.modify_vpc_attribute(VpcId=self.id, EnableDnsHostnames={"Value": True})
        self.use_dns("AmazonProvidedDNS")
        self.gateway = ec2.create_internet_gateway()["InternetGateway"]["InternetGatewayId"]
        [table] = ec2.describe_route_tables(Filters=[{"Name": "vpc-id", "Values": [self.id]}])["RouteTables"]
        ec2.create_route(
            RouteTableId=table["RouteTableId"], DestinationCidrBlock="0.0.0.0/0", GatewayId=self.gateway
        )
        self._count = 0
        self._subnets = {member: self.add_subnet(zone) for member, zone in zip("abcde", "abcab", strict=True)}

    def use_dns(self, server: str) -> None:
        options = self.ec2.create_dhcp_options(
            DhcpConfigurations=[{"Key": "domain-name-servers", "Values": [server]}]
        )
        self.ec2.associate_dhcp_options(VpcId=self.id, DhcpOptionsId=options["DhcpOptions"]["DhcpOptionsId"])

    def add_subnet(self, zone: str, *, public: bool = True) -> str:
        self._count += 1
        made = self.ec2.create_subnet(
            VpcId=self.id, CidrBlock=f"10.0.{self._count}.0/24", AvailabilityZone=REGION + zone
        )
        id = str(made["Subnet"]["SubnetId"])
        self.ec2.modify_subnet_attribute(SubnetId=id, MapPublicIpOnLaunch={"Value": public})
        return id

    def subnets(self, members: str) -> dict[str, str]:
        return {member: self._subnets[member] for member in members}


class Tofu:
    """Each method takes variables that differ from `variables`, for that run only."""

    def __init__(self, directory: Path, moto: Moto, **variables: Any) -> None:
        self.moto, self.directory, self.variables = moto, directory, variables
        self.env = BASE_ENV | moto.env | {"AWS_REGION": REGION, "HOME": str(directory)}
        self.env["PATH"] = f"{directory}:{self.env['PATH']}"
        # The cache has moved the CLI away from the interpreter that it names.
        (directory / "aws").write_text(f'#!/bin/sh\nexec {tools.directory()}/bin/python -m awscli "$@"\n')
        (directory / "aws").chmod(0o755)
        # Otherwise each command would first take the checksum of a gigabyte.
        plugins = tools.directory() / "plugins/registry.opentofu.org/hashicorp"
        places = "".join(
            f'"hashicorp/{each.name}" = "{next(each.glob("*/*"))}"\n' for each in plugins.iterdir()
        )
        (directory / ".tofurc").write_text(f"provider_installation {{\ndev_overrides {{\n{places}}}\n}}\n")
        # This service's client puts the account before the host's name, so an address will not do.
        self.env["AWS_ENDPOINT_URL_S3_CONTROL"] = moto.url.replace(ROUTER, "moto.test")
        (directory / "hosts").write_text(f"{hosts(DOMAIN)}{ROUTER} 123456789012.moto.test\n")

    def in_the_vpc(self, *command: str) -> subprocess.CompletedProcess[str]:
        enter = ["unshare", "--mount", "sh", "-c", 'mount --bind hosts /etc/hosts && exec "$@"', "sh"]
        return subprocess.run(
            [*enter, *command], cwd=self.directory, env=self.env, capture_output=True, text=True, check=False
        )

    def use_current_module(self) -> "Tofu":
        shutil.rmtree(self.directory / "etcd", ignore_errors=True)
        shutil.copytree(DIRECTORY, self.directory / "etcd")
        # Only the start matters here, and a debug build is large.
        with BINARY.open("rb") as binary:
            (self.directory / "volinit").write_bytes(binary.read(4096))
        self.variables["volinit_binary"] = "volinit"
        return self.init()

    def init(self) -> "Tofu":
        self.run("get")
        return self

    def attempt(self, *words: str, **variables: Any) -> subprocess.CompletedProcess[str]:
        root = {
            "provider": {"aws": {"s3_use_path_style": True}},
            "module": {"etcd": {"source": "./etcd", **self.variables, **variables}},
            "output": {"etcd": {"value": "${module.etcd}", "sensitive": True}},
        }
        (self.directory / "main.tf.json").write_text(json.dumps(root))
        return self.in_the_vpc(str(tools.directory() / "bin/tofu"), *words)

    def run(self, *words: str, **variables: Any) -> str:
        done = self.attempt(*words, **variables)
        assert done.returncode == 0, done.stdout[-2000:] + done.stderr
        return done.stdout

    def apply(self, **variables: Any) -> None:
        """These variables stay."""
        self.variables |= variables
        self.run("apply", "-no-color", "-auto-approve")

    def plan(self, **variables: Any) -> dict[str, Any]:
        """What would change, by address."""
        self.run("plan", "-no-color", "-out=plan", **variables)
        changes = json.loads(self.run("show", "-json", "plan", **variables))["resource_changes"]
        changed = [each for each in changes if each["change"]["actions"] != ["no-op"]]
        return {each["address"].removeprefix("module.etcd."): each["change"] for each in changed}

    def refusal(self, *flags: str, **variables: Any) -> str:
        done = self.attempt("plan", "-no-color", *flags, **variables)
        assert done.returncode != 0, f"the plan is clean with {variables}"
        return " ".join(done.stderr.split())

    def outputs(self) -> Any:
        return json.loads(self.run("output", "-json", "etcd"))

    def template(self) -> Any:
        name = f"etcd-{self.variables.get('cluster', 'prod')}"
        found = self.moto.client("ec2").describe_launch_template_versions(LaunchTemplateName=name)
        return max(found["LaunchTemplateVersions"], key=lambda each: each["VersionNumber"])[
            "LaunchTemplateData"
        ]

    def user_data(self) -> str:
        return gzip.decompress(base64.b64decode(self.template()["UserData"])).decode()

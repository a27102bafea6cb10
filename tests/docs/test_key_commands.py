"""The key commands of the LUKS page, with the AWS CLI against moto, and with a Vault server."""

import subprocess
from collections.abc import Callable
from pathlib import Path

import pytest

from support import awscli, images, manual, vault
from support.aws import Cloud, Ec2Node
from support.moto_server import Moto

VAULT = {"VAULT_ADDR": "http://127.0.0.1:18200", "VAULT_TOKEN": "root-token"}
SECRET = "correct-horse-battery"


@pytest.mark.full
@pytest.mark.awscli
@pytest.mark.vault
def test_each_command_of_the_page_opens_its_volume(
    aws: Cloud, launch: Callable[..., Ec2Node], scratch: Path, request: pytest.FixtureRequest
) -> None:
    for name, directory in {"awscli": awscli.directory(), "vault": vault.directory()}.items():
        subprocess.run(["mount", "--bind", "--mkdir", "--read-only", directory, scratch / name], check=True)
    node = launch()
    node.env["PATH"] = f"/run/first:{node.env['PATH']}:{scratch}/vault/bin"
    node.env |= VAULT | {"PYTHONPATH": f"{scratch}/awscli"}

    moto = Moto()
    request.addfinalizer(moto.stop)
    moto.client("secretsmanager").create_secret(Name="db-key", SecretString=SECRET)
    # Only the CLI is pointed at moto, since volinit's cloud is the test cloud.
    settings = " ".join(f"{name}={value}" for name, value in moto.env.items())
    wrapper = f'#!/bin/sh\n{settings} exec {scratch}/awscli/bin/aws "$@"\n'
    node.write("/run/first/aws", wrapper, 0o755)

    options = ("-dev-no-store-token", "-dev-root-token-id=root-token", "-dev-listen-address=127.0.0.1:18200")
    server = node.spawn("vault", "server", "-dev", *options)
    request.addfinalizer(server.kill)
    node.sh(f"for _ in $(seq 100); do vault kv put secret/logs key={SECRET} && exit; sleep 1; done; false")

    for app, key in {"db": f"{SECRET}\n", "logs": SECRET}.items():
        volume = aws.add_volume({"app": app})
        images.luks(2, key)(volume.image)
        aws.attach(volume, node.instance)
    node.write("/etc/volinit.toml", manual.blocks("docs/luks.md")[0].text)
    findings = node.run("check", "--json").json
    assert [(each["status"], each["message"]) for each in findings if each["check"] == "key"] == [
        ("ok", "the key command aws opens the volume"),
        ("ok", "the key command vault opens the volume"),
    ]

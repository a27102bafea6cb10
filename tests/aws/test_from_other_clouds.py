"""AWS is managed from machines that are in, or set up for, another cloud."""

from collections.abc import Callable

import pytest

from support.aws import Cloud
from support.node import Node


@pytest.mark.parametrize("variable", ["HCLOUD_TOKEN", "CLOUDSDK_AUTH_ACCESS_TOKEN"])
def test_an_aws_id_gets_an_aws_policy(make_node: Callable[..., Node], variable: str) -> None:
    laptop = make_node(env={variable: "a" * 64})
    assert "ec2:AttachVolume" in laptop.run("iam-policy", "--id", "vol-0123456789abcdef0").ok().stdout


@pytest.mark.parametrize("dmi", [{"sys_vendor": "Hetzner"}, {"product_name": "Google Compute Engine"}])
def test_the_metadata_of_aws_is_not_waited_for(
    aws: Cloud, make_node: Callable[..., Node], dmi: dict[str, str]
) -> None:
    machine = make_node(dmi=dmi, env={**aws.laptop_env(), "AWS_REGION": aws.region})
    attach = ("volume", "attach", aws.add_volume().id, "--provider", "aws", "--timeout", "3s")
    machine.run(*attach).expect(2, "--instance")

"""volinit from `cargo install`, for aarch64 under qemu-user, and with fewer clouds."""

import shutil
import subprocess
import tomllib
from collections.abc import Callable
from pathlib import Path

import pytest

from support import MIB, REPO, builds
from support.aws import Cloud, Ec2Node

pytestmark = [pytest.mark.full, pytest.mark.builds]
VOLUME = ["--tag", "cluster=prod", "--mount", "/mnt/data"]
CLOUDS = tomllib.loads((REPO / "Cargo.toml").read_text())["features"]["default"]


@pytest.mark.parametrize(
    ("binary", "runner"),
    [
        (builds.FROM_GIT, []),
        (builds.FROM_CRATE, []),
        (builds.AARCH64, ["/usr/bin/qemu-aarch64"]),
        (builds.AWS_ALONE, []),
    ],
    ids=["git", "crate", "aarch64", "aws-alone"],
)
def test_it_does_the_main_job(
    aws: Cloud, launch: Callable[..., Ec2Node], scratch: Path, binary: Path, runner: list[str]
) -> None:
    volinit = [*runner, shutil.copy(binary, scratch)]
    volume = aws.add_volume({"cluster": "prod"})
    api, authority = aws.serve_tls()
    tls = {"AWS_ENDPOINT_URL": f"https://localhost:{api.port}", "AWS_CA_BUNDLE": str(authority)}

    first, second = launch(), launch()
    first.spawn(*volinit, "up", *VOLUME, "--", "/bin/touch", "/mnt/data/file", env=tls).wait().ok()
    assert first.has_mounted(volume, "/mnt/data")
    first.spawn(*volinit, "down", *VOLUME, env=tls).wait().ok()
    second.spawn(*volinit, "up", *VOLUME, env=tls).wait().ok()
    assert second.path("/mnt/data/file").exists()


def test_the_aarch64_binary_is_static() -> None:
    headers = subprocess.check_output(["readelf", "--file-header", "--segments", builds.AARCH64], text=True)
    assert "AArch64" in headers
    assert "INTERP" not in headers


def test_the_binary_for_aws_alone_is_at_most_3_4_mib() -> None:
    size = builds.AWS_ALONE.stat().st_size
    print(f"size: {size} bytes")
    assert size <= 3.4 * MIB


@pytest.mark.timeout(900)
@pytest.mark.parametrize("cloud", [*CLOUDS, pytest.param("", id="none")])
def test_a_cloud_builds_alone_without_warnings(cloud: str) -> None:
    features = ["--no-default-features", f"--features={cloud}"]
    builds.cargo("clippy", "--frozen", "--all-targets", *features, "--", "--deny", "warnings")

"""What a release is made of."""

import subprocess

import pytest

from support import REPO, STATIC_BINARY, builds, tools

pytestmark = pytest.mark.full


@pytest.mark.builds
def test_two_builds_give_the_same_binary() -> None:
    assert builds.FROM_A_COPY.read_bytes() == STATIC_BINARY.read_bytes()


@pytest.mark.builds
def test_the_arm_rpm_holds_the_arm_binary() -> None:
    [package] = builds.PACKAGES.glob("*.rpm")
    assert subprocess.check_output(["rpm", "--query", "--queryformat", "%{ARCH}", package]) == b"aarch64"
    unpack = 'rpm2cpio "$0" | cpio --quiet --extract --to-stdout ./usr/bin/volinit'
    assert subprocess.check_output(["sh", "-c", unpack, package]) == builds.AARCH64.read_bytes()


@pytest.mark.tools
def test_the_workflows_pass_actionlint() -> None:
    workflows = sorted((REPO / ".github/workflows").iterdir())
    assert len(workflows) == 2
    subprocess.run([tools.directory() / "bin/actionlint", *workflows], check=True)

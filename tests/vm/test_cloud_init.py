"""The user-data examples, run by Debian's cloud-init on a system that has neither volinit nor etcd."""

from collections.abc import Callable

import pytest

from support import REPO
from support.aws import Cloud
from support.node import Node
from support.vm import Ec2Machine, Guest, RootDisk
from support.vm.release import Release

pytestmark = pytest.mark.timeout(1800)
Boot = Callable[..., Ec2Machine]
Seeded = Callable[..., Guest]
TAGS = {"cluster": "prod", "member": "a"}
DATA = "/var/lib/etcd"
CLOUD_CONFIG, SHELL = "cloud-init/cloud-config.yaml", "cloud-init/user-data.sh"


@pytest.fixture
def seeded(release: Release, new_disk: Callable[..., RootDisk]) -> Seeded:
    """Makes a guest whose user-data is an example, with only its URL and checksum filled in."""

    def make(example: str, checksum: str = release.checksum("x86_64")) -> Guest:
        text = (REPO / "examples" / example).read_text().replace("PASTE_THE_RELEASES_URL", release.url)
        disk = new_disk()
        with disk.mounted() as root:
            root.seed(text.replace("PASTE_FROM_SHA256SUMS", checksum))
        return disk.guest()

    return make


def cloud_init_status(vm: Ec2Machine) -> str:
    # `cloud-init status --wait` would compete with cloud-init for the emulated CPU.
    vm.wait_until(lambda: vm.run("test -e /run/cloud-init/result.json").code == 0, "cloud-init", pause=2)
    return vm.run("cloud-init status").stdout.strip().removeprefix("status: ")


def assert_etcd_runs_on(vm: Ec2Machine, volume_id: str) -> None:
    assert cloud_init_status(vm) == "done", vm.check("tail -n 40 /var/log/cloud-init-output.log")
    assert vm.check("systemctl is-active etcd") == "active"
    assert vm.volume_at(DATA) == volume_id
    assert vm.check(f"unshare --mount sh -c 'mount --bind / /mnt && ls -A /mnt{DATA}'") == ""
    assert "ordering cycle" not in vm.check("journalctl --boot --output cat _PID=1")


@pytest.mark.parametrize(
    ("example", "boots"),
    [(CLOUD_CONFIG, 1), *(pytest.param(each, 2, marks=pytest.mark.full) for each in (CLOUD_CONFIG, SHELL))],
)
def test_an_example_starts_etcd_on_the_volume(
    aws: Cloud, boot: Boot, seeded: Seeded, example: str, boots: int
) -> None:
    volume = aws.add_volume(TAGS)
    vm = boot(seeded(example))
    assert_etcd_runs_on(vm, volume.id)
    for _ in range(boots - 1):
        vm.reboot()
        assert_etcd_runs_on(vm, volume.id)


@pytest.mark.full
@pytest.mark.parametrize("example", [CLOUD_CONFIG, SHELL])
def test_a_wrong_checksum_installs_nothing(aws: Cloud, boot: Boot, seeded: Seeded, example: str) -> None:
    vm = boot(seeded(example, checksum="0" * 64))
    assert cloud_init_status(vm) == "error"
    assert "did NOT match" in vm.check("cat /var/log/cloud-init-output.log")
    assert vm.run("command -v volinit || command -v etcd").stdout == ""


@pytest.mark.full
@pytest.mark.parametrize("example", [CLOUD_CONFIG, SHELL])
def test_a_refused_volume_shows_in_the_status(aws: Cloud, boot: Boot, seeded: Seeded, example: str) -> None:
    aws.add_volume(TAGS, multi_attach=True, type="io2")
    vm = boot(seeded(example))
    assert cloud_init_status(vm) == "error"
    assert vm.check(f"ls -A {DATA}") == ""


def test_the_dnf_example_fetches_the_rpm_and_writes_the_units(release: Release, machine: Node) -> None:
    """No guest has dnf, so rpm stands in for it, and nothing is started."""
    text = (
        (REPO / "examples/cloud-init/dnf.sh")
        .read_text()
        .replace("PASTE_FROM_SHA256SUMS", release.checksum("rpm"))
    )
    machine.write("/run/bin/dnf", '#!/bin/sh\nrpm --root /srv --dbpath /rpmdb --install "$3"\n', 0o755)
    machine.write("/run/bin/systemctl", "#!/bin/sh\n", 0o755)
    machine.sh("export TMPDIR=/run\n" + text.replace("PASTE_THE_RELEASES_URL", release.server.url))
    assert machine.path("/srv/usr/bin/volinit").exists()
    assert "volinit-db.service" in machine.read("/etc/systemd/system/mariadb.service.d/volinit-db.conf")

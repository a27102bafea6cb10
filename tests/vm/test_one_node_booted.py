"""The user-data of the pages for Hetzner and Google, under real cloud-init, systemd and etcd."""

from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

from support import MIB, manual
from support.download import Download
from support.vm import RootDisk
from support.vm.machine import HOST_ADDRESS
from support.vm.scsi import ScsiMachine

pytestmark = [pytest.mark.full, pytest.mark.timeout(1800)]
DATA = "/var/lib/etcd"


@pytest.fixture
def download() -> Iterator[Download]:
    served = Download()
    yield served
    served.server.stop()


@pytest.mark.parametrize("name", ["hetzner", "gce"])
def test_etcd_starts_on_the_volume(
    request: pytest.FixtureRequest,
    tmp_path: Path,
    new_disk: Callable[..., RootDisk],
    download: Download,
    name: str,
) -> None:
    cloud, disk = request.getfixturevalue(name), new_disk()
    cloud.bytes_per_gib = 64 * MIB
    volume = cloud.add_volume({"app": "etcd"}, size=10)
    blocks = [block.text for block in manual.blocks(f"docs/{name}.md")]
    [user_data] = [text for text in blocks if "PASTE_" in text]
    with disk.mounted() as root:
        root.seed(download.paste_into(user_data, HOST_ADDRESS))

    with ScsiMachine(tmp_path / "vm", disk.guest(), cloud, withheld=("HCLOUD_TOKEN",)) as vm:
        if name == "hetzner":
            vm.wait_until(lambda: vm.run("test -x /usr/local/bin/volinit").code == 0, "the download", pause=2)
            token = cloud.env(vm.instance)["HCLOUD_TOKEN"]
            vm.check(f'ssh() {{ sh -c "$2"; }}; HCLOUD_TOKEN={token}; {blocks[-1]}')
        vm.wait_until(lambda: vm.run("test -e /run/cloud-init/result.json").code == 0, "cloud-init", pause=2)
        assert vm.run("cloud-init status").stdout.strip() == "status: done", vm.check(
            "tail -n 40 /var/log/cloud-init-output.log"
        )
        assert vm.state("etcd") == "active" and volume.holders == [vm.instance]
        vm.check(f"mountpoint {DATA} && test -s {DATA}/default/member/snap/db")
        assert vm.check(f"unshare --mount sh -c 'mount --bind / /mnt && ls -A /mnt{DATA}'") == ""

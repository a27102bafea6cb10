"""What scripts/package builds."""

import subprocess
import tarfile
from collections.abc import Callable
from pathlib import Path

from support import BINARY
from support.aws import Cloud, Ec2Node
from support.usual import DATA, FILES, TAGS, UP
from support.vm import RootDisk


def test_the_checksums_cover_every_file(dist: Path) -> None:
    checked = subprocess.check_output(["sha256sum", "--check", "SHA256SUMS"], cwd=dist, text=True)
    names = {line.removesuffix(": OK") for line in checked.splitlines()}
    assert names == {path.name for path in dist.iterdir()} - {"SHA256SUMS"}
    assert len(names) == 4


def test_the_deb_and_the_tarball_hold_the_same_but_for_settings(
    dist: Path, installed: RootDisk, new_disk: Callable[..., RootDisk]
) -> None:
    with tarfile.open(next(dist.glob("*.tar.gz"))) as tarball:
        in_tarball = {f"/{name}" for name in tarball.getnames()}
    with new_disk(installed).mounted() as root:
        in_deb = set(root.run("dpkg --listfiles volinit").split())
        assert {path for path in in_deb if path.startswith("/usr")} == in_tarball
        assert (root.path / "usr/bin/volinit").read_bytes() == BINARY.read_bytes()
        assert r"\-\-node\-tag" in root.run("zcat /usr/share/man/man8/volinit-up.8.gz")
        complete = "COMP_WORDS=(volinit up --node); COMP_CWORD=2; _volinit volinit --node up; echo $COMPREPLY"
        assert (
            root.run(f"bash -c '. /usr/share/bash-completion/completions/volinit; {complete}'")
            == "--node-tag\n"
        )

        root.run("dpkg --purge volinit")
        assert root.run("find /etc /usr -name '*volinit*'") == ""


def test_the_rpm_installs_a_volinit_that_does_the_main_job(dist: Path, aws: Cloud, node: Ec2Node) -> None:
    volume = aws.add_volume(TAGS, files=FILES)
    node.write("/run/volinit.rpm", next(dist.glob("*.rpm")).read_bytes())
    rpm = "rpm --root /srv --dbpath /rpmdb"
    node.sh(f"{rpm} --install /run/volinit.rpm 2>/dev/null && {rpm} --verify volinit")
    assert node.path("/srv/usr/lib/dracut/modules.d/90volinit/module-setup.sh").exists()

    assert node.sh('/srv/usr/bin/volinit "$@"', *UP, "--", "cat", f"{DATA}/db") == "precious"
    assert node.has_mounted(volume, DATA)
    assert node.sh(f"{rpm} --erase volinit; find /srv/usr -name '*volinit*'") == ""

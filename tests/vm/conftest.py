import itertools
import os
import subprocess
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pytest

from support import BINARY, REPO
from support.aws import Cloud
from support.vm import Ec2Machine, Guest, Kernel, RootDisk, luks, tiny, tiny_guest
from support.vm.release import Release


@pytest.fixture(scope="session")
def dist(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """What scripts/package makes of the binary under test."""
    directory = tmp_path_factory.mktemp("dist")
    settings = {"VOLINIT_BIN": str(BINARY), "VOLINIT_DIST": str(directory), "CARGO_NET_OFFLINE": "true"}
    subprocess.run([REPO / "scripts/package"], env=os.environ | settings, check=True)
    return directory


@pytest.fixture
def release(dist: Path) -> Iterator[Release]:
    served = Release(dist)
    yield served
    served.server.stop()


@pytest.fixture(scope="session")
def installed(tmp_path_factory: pytest.TempPathFactory, dist: Path) -> Iterator[RootDisk]:
    """Debian with volinit's .deb and nothing configured. Copy it; do not boot it."""
    disk = RootDisk(tmp_path_factory.mktemp("installed") / "root.img")
    with disk.mounted() as root:
        root.write("/tmp/volinit.deb", next(dist.glob("*.deb")))
        root.run("dpkg --install /tmp/volinit.deb && rm /tmp/volinit.deb")
    yield disk
    disk.image.unlink()


@pytest.fixture
def new_disk(tmp_path: Path) -> Iterator[Callable[..., RootDisk]]:
    """Makes a copy of a root disk, by default of plain Debian."""
    numbers = itertools.count(1)
    yield lambda original=None: RootDisk(tmp_path / f"root{next(numbers)}.img", original)
    for image in tmp_path.glob("root*.img"):
        image.unlink()


@pytest.fixture
def boot(aws: Cloud, tmp_path: Path, new_disk: object) -> Iterator[Callable[..., Ec2Machine]]:
    """Powers on a new instance with the tag member=a, unless `tags` says otherwise."""
    numbers = itertools.count(1)
    with ExitStack() as cleanup:

        def power_on(guest: Guest, tags: dict[str, str] | None = None, **options: Any) -> Ec2Machine:
            directory = tmp_path / f"vm{next(numbers)}"
            machine = Ec2Machine(directory, guest, aws, tags or {"member": "a"}, **options)
            cleanup.enter_context(machine)
            cleanup.callback(lambda: print(machine.console))  # pytest shows this when the test fails
            return machine

        yield power_on


@pytest.fixture(
    params=[
        pytest.param(tiny.LINUX_6_1, id="6.1"),
        pytest.param(tiny.LINUX_5_10, id="5.10", marks=[pytest.mark.full, pytest.mark.kernels]),
        pytest.param(tiny.LINUX_6_12, id="6.12", marks=[pytest.mark.full, pytest.mark.kernels]),
        pytest.param(tiny.ARM, id="arm", marks=[pytest.mark.full, pytest.mark.arm, pytest.mark.timeout(900)]),
    ]
)
def kernel(request: pytest.FixtureRequest) -> Kernel:
    return request.param


@pytest.fixture
def any_kernel(kernel: Kernel, boot: Callable[..., Ec2Machine], tmp_path: Path) -> Ec2Machine:
    """A tiny guest on each kernel. Its volumes arrive as NVMe disks, unless `use_bus` says otherwise."""
    vm = boot(tiny_guest(tmp_path, kernel=kernel), qemu_arguments=["-device", "virtio-scsi-pci"])
    vm.check("modprobe -a virtio_scsi sd_mod")
    return vm


@pytest.fixture
def boot_with_keys(boot: Callable[..., Ec2Machine], tmp_path: Path) -> Callable[..., Ec2Machine]:
    """Powers on a tiny guest that has the LUKS tests' key files, and `config`."""
    numbers = itertools.count(1)

    def power_on(config: str = luks.table(), kernel: Kernel = tiny.LINUX_6_1, **options: Any) -> Ec2Machine:
        vm = boot(tiny_guest(tmp_path / f"guest{next(numbers)}", kernel=kernel), **options)
        luks.give_keys(vm)
        luks.configure(vm, config)
        return vm

    return power_on

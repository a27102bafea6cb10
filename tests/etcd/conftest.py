from collections.abc import Iterator
from contextlib import closing

import pytest

from support.etcd.cluster import BRIDGE, PREFIX, ROUTER
from support.etcd.tofu import images_for_moto
from support.moto_server import Moto
from support.vm.subnet import Subnet


@pytest.fixture(scope="module")
def moto(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Moto]:
    """On the members' subnet."""
    (images := tmp_path_factory.mktemp("moto") / "images.json").write_text(images_for_moto())
    with closing(Subnet(BRIDGE, PREFIX)), pytest.MonkeyPatch.context() as patch:
        patch.setenv("MOTO_AMIS_PATH", str(images))
        server = Moto(ROUTER)
        yield server
        server.stop()

"""Who configures the link of an interface that arrives dead."""

import pytest

from support import wait_until
from support.aws import Ec2Node
from support.member import BY_INTERFACE, VOLUME, Member

UP = ("up", *VOLUME, *BY_INTERFACE)
AMAZONS = "/run/amazon-ec2-net-utils"


def with_networkd(node: Ec2Node) -> None:
    """It does nothing with its files, so the link stays dead."""
    node.sets_up = "nothing"
    node.write("/run/systemd/netif/state", "")
    node.sh("ln -s /bin/true /run/bin/networkctl")


def files(node: Ec2Node) -> list[str]:
    return [path.name for path in node.path("/run/systemd/network").glob("*.network")]


@pytest.mark.parametrize("has_amazons", [False, True])
def test_amazons_scripts_are_not_overtaken(member: Member, node: Ec2Node, has_amazons: bool) -> None:
    with_networkd(node)
    if has_amazons:
        node.sh(f"mkdir {AMAZONS}")
        node.run(*UP, "--timeout", "12s").expect(4, "does not have its address")
        assert files(node) == []
    else:
        run = node.start(*UP)
        assert wait_until(lambda: files(node), "volinit's file")[0] < "10-netplan"
        run.kill()


@pytest.mark.full
def test_amazons_file_wins_however_late_it_comes(member: Member, node: Ec2Node) -> None:
    with_networkd(node)
    node.sh(f"mkdir {AMAZONS}")
    run = node.start(*UP)
    [name] = wait_until(lambda: files(node), "volinit's file")
    run.kill()
    assert "70-ens6.network" < name < "80-ec2.network"


def test_the_advice_fits_networkmanager(member: Member, node: Ec2Node) -> None:
    node.sets_up = "nothing"
    node.sh("mkdir /run/NetworkManager")
    assert "networkd" not in node.run(*UP, "--timeout", "8s").expect(4, "nm-cloud-setup").stderr

"""On Google a disk shows only its attachment's name, which can pass to another disk."""

from collections.abc import Callable

import pytest

from support import MIB
from support.clouds import ALWAYS, Proceed
from support.gce import DEFAULT_SCOPES, Call, Cloud, GceNode, Volume
from support.server import Reply
from support.usual import BRIEFLY, DATA, DOWN, FILES, STATUS, TAGS, UP

OTHER = {"db": "someone else's"}
ERASE = ("format", "--erase", "--id")
# The device name under which another tool attaches the volume. With none, volinit attaches it.
ATTACHERS = pytest.mark.parametrize("device", [None, "data"], ids=["by-volinit", "by-another-tool"])


@pytest.fixture
def node(gce: Cloud) -> GceNode:
    gce.bytes_per_gib = 32 * MIB
    return gce.launch()


@pytest.fixture
def volume(gce: Cloud, node: GceNode) -> Volume:
    return gce.add_volume(TAGS, name="data", files=FILES)


@pytest.fixture
def swap(gce: Cloud, node: GceNode, volume: Volume) -> Callable[[Volume], None]:
    """Gives the volume's device name to another."""

    def for_other(other: Volume) -> None:
        name = volume.serial_on(node.instance)
        gce.detach(volume)
        gce.attach(other, node.instance, name)

    return for_other


@pytest.fixture
def served(gce: Cloud, node: GceNode, volume: Volume, device: str | None) -> None:
    if device:
        gce.attach(volume, node.instance, device)
    node.run(*UP).ok()


def mount_by_hand(node: GceNode, volume: Volume, directory: str = DATA) -> None:
    node.sh('mkdir -p "$2"; mount "$1" "$2"', node.device(volume), directory)


@ATTACHERS
@pytest.mark.usefixtures("served")
@pytest.mark.parametrize("files", [None, OTHER], ids=["blank", "used"])
def test_a_reboot_takes_the_name_only_with_the_recorded_file_system(
    gce: Cloud, node: GceNode, volume: Volume, swap: Callable[[Volume], None], files: dict[str, str] | None
) -> None:
    node.reboot()
    with gce.api_down():
        node.run(*UP).ok("record")
    assert node.has_mounted(volume, DATA)

    node.reboot()
    other = gce.add_volume(files=files)
    swap(other)
    digest = other.digest()
    with gce.api_down():
        node.run(*UP, *BRIEFLY).expect(5)
    assert not node.mounted(DATA)
    node.run(*UP).ok()
    assert node.has_mounted(volume, DATA) and other.digest() == digest


@pytest.mark.parametrize("files", [None, OTHER], ids=["blank", "used"])
@pytest.mark.parametrize("own_form", [False, True], ids=["any-name", "a-name-of-volinit"])
def test_a_name_that_passes_on_just_after_its_description(
    gce: Cloud,
    node: GceNode,
    volume: Volume,
    swap: Callable[[Volume], None],
    files: dict[str, str] | None,
    own_form: bool,
) -> None:
    gce.attach(volume, node.instance, f"volinit-{volume.id}-0" if own_form else "data")
    other = gce.add_volume(files=files)
    digest = other.digest()
    gce.on("instances.get").after(lambda _: swap(other))
    node.run(*UP).ok()
    assert node.has_mounted(volume, DATA) and other.digest() == digest


def test_a_reboot_goes_on_if_only_the_second_description_fails(
    gce: Cloud, node: GceNode, volume: Volume
) -> None:
    gce.attach(volume, node.instance, "data")
    node.run(*UP).ok()
    node.reboot()
    gce.on("describe", times=ALWAYS).refuse("internal")
    node.run(*UP, "--timeout", "30s").ok()
    assert node.has_mounted(volume, DATA)


@ATTACHERS
@pytest.mark.usefixtures("served")
@pytest.mark.parametrize("has_record", [True, False], ids=["record", "no-record"])
@pytest.mark.parametrize("form", ["labels", "name", "number", "directory"])
def test_down_finds_the_mounts(
    gce: Cloud, node: GceNode, volume: Volume, has_record: bool, form: str
) -> None:
    words = {"labels": DOWN[1:3], "name": ("--id", "data"), "number": ("--id", volume.id)}
    down = ("down", *words.get(form, ("--mount", DATA)))
    if has_record:
        with gce.api_down():
            node.run(*down, "--keep-attached").ok()
        assert not node.mounted(DATA)
        node.run(*UP).ok()
    else:
        node.sh("rm -r /var/lib/volinit")
    node.run(*STATUS).ok()
    node.run(*down).ok()
    assert not node.mounted(DATA) and volume.holders == []


@ATTACHERS
@pytest.mark.usefixtures("served")
@pytest.mark.parametrize("is_copy", [False, True], ids=["another-disk", "a-copy"])
def test_down_leaves_the_disk_that_has_taken_the_name(
    gce: Cloud, node: GceNode, volume: Volume, swap: Callable[[Volume], None], is_copy: bool
) -> None:
    node.reboot()
    other = gce.copy_volume(volume, {}) if is_copy else gce.add_volume(files=OTHER)
    swap(other)
    gce.attach(volume, node.instance, "elsewhere")
    mount_by_hand(node, other)

    node.run(*DOWN).expect(6)
    if not is_copy:
        with gce.api_down():
            for selector in (DOWN[1:], ("--id", "data"), ("--id", volume.id)):
                node.run("down", *selector, "--keep-attached", "--timeout", "1s").expect(5)
    assert node.has_mounted(other, DATA) and gce.calls("detach") == []

    node.run("down", "--id", other.id).ok()
    assert (other.holders, volume.holders) == ([], [node.instance])


@ATTACHERS
@pytest.mark.usefixtures("served")
@pytest.mark.parametrize("down", [DOWN, ("down", "--mount", DATA)], ids=["labels", "directory"])
def test_down_clears_a_dead_mount_and_leaves_the_names_new_disk(
    gce: Cloud, node: GceNode, swap: Callable[[Volume], None], down: tuple[str, ...]
) -> None:
    other = gce.add_volume(files=OTHER)
    swap(other)
    mount_by_hand(node, other, "/mnt/other")
    node.run(*down).ok("taken away")
    assert not node.mounted(DATA) and node.has_mounted(other, "/mnt/other") and gce.calls("detach") == []


def test_down_by_directory_detaches_the_disk_and_not_its_namesake(
    gce: Cloud, node: GceNode, volume: Volume
) -> None:
    gce.attach(volume, node.instance, "elsewhere")
    for name in ("data", f"volinit-{volume.id}-0"):
        other = gce.add_volume(files=OTHER)
        gce.attach(other, node.instance, name)
        mount_by_hand(node, other)
        node.run("down", "--mount", DATA).ok()
        assert (other.holders, volume.holders) == ([], [node.instance])


@ATTACHERS
@pytest.mark.usefixtures("served")
def test_a_mounted_disk_is_frozen_and_not_detached(gce: Cloud, node: GceNode, volume: Volume) -> None:
    assert node.run("snapshot", "create", *UP[1:], "--json").ok().json["frozen"]
    node.run("volume", "detach", "data").expect(4, DATA)
    assert volume.holders == [node.instance]


def test_a_pool_keeps_a_member_that_a_list_calls_free(gce: Cloud, node: GceNode) -> None:
    """A killed run has attached it, under a name of its own."""
    members = [gce.add_volume(TAGS, files=FILES) for _ in range(4)]
    for own in members[:2]:
        gce.on("list").after(lambda _, own=own: gce.attach(own, node.instance, f"volinit-{own.id}-0"))
        node.run(*UP, "--pool").ok()
        assert node.has_mounted(own, DATA) and gce.attached_to(node.instance) == [own]
        node.run(*DOWN, "--pool").ok()


def test_an_old_list_does_not_hide_what_is_mounted(gce: Cloud, node: GceNode, volume: Volume) -> None:
    def replay(_: Call, proceed: Proceed) -> Reply:
        if not replies:
            replies.append(proceed())
        return replies[0]

    replies: list[Reply] = []
    gce.on("list", times=2).do(replay)
    node.run(*UP).ok()
    node.run(*UP).ok()
    assert node.has_mounted(volume, DATA)

    gce.on("list").do(replay)
    node.run("volume", "detach", "data").expect(4, DATA)
    assert gce.calls("detach") == []


def test_an_erase_does_not_guess_between_two_meanings(gce: Cloud, node: GceNode, volume: Volume) -> None:
    decoy = gce.add_volume(files=OTHER)
    gce.attach(decoy, node.instance, "data")
    gce.attach(volume, node.instance, "elsewhere")
    digests = volume.digest(), decoy.digest()
    node.run(*ERASE, "data").expect(8, volume.id, "--no-attach")
    with gce.api_down():
        for id in ("data", volume.id):
            node.run(*ERASE, id, *BRIEFLY).expect(5)
    assert (volume.digest(), decoy.digest()) == digests

    node.run(*ERASE, volume.id).ok()
    assert volume.digest() != digests[0] and decoy.digest() == digests[1]


@ATTACHERS
@pytest.mark.usefixtures("served")
def test_an_erase_asks_again_once_the_disk_is_open(
    gce: Cloud, node: GceNode, volume: Volume, swap: Callable[[Volume], None]
) -> None:
    node.run(*DOWN, "--keep-attached").ok()
    node.run(*ERASE, "data").ok()
    assert node.run(*UP).ok() and not node.path(f"{DATA}/db").exists()

    node.reboot()
    other = gce.add_volume(files=OTHER)
    digest = other.digest()
    gce.on("instances.get", skip=1).after(lambda _: swap(other))
    node.run(*ERASE, volume.id).expect(4)
    assert other.digest() == digest


@pytest.mark.parametrize("has_scope", [True, False])
def test_an_erase_takes_a_device_name_that_can_mean_nothing_else(gce: Cloud, has_scope: bool) -> None:
    gce.bytes_per_gib = 32 * MIB
    node = gce.launch() if has_scope else gce.launch(scopes=DEFAULT_SCOPES)
    wanted, longer = (gce.add_volume(files=FILES) for _ in range(2))
    gce.attach(longer, node.instance, "vol-1-old")
    digests = wanted.digest(), longer.digest()
    assert node.run(*ERASE, "vol-1").code != 0
    gce.attach(wanted, node.instance, "vol-1")
    node.run(*ERASE, "vol-1").ok()
    assert wanted.digest() != digests[0] and longer.digest() == digests[1]

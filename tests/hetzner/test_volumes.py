"""Hetzner's labels, names, sizes and locations, and what it lacks."""

import re

import pytest

from support.hetzner import Cloud, HetznerNode
from support.node import Node
from support.usual import BRIEFLY, CONFIG, DATA, DOWN, FILES, TAGS, UP

CREATE = ("--create", "--size", "10G")
OTHERS = {"example.com/owner": "Team_A", "empty": "", "volinit": "x", "backup": "daily_03-00"}


@pytest.mark.parametrize(
    "label",
    [
        "app:name=db",
        "app=a b",
        "app=a,role!=b",
        "app=größe",
        "app=db-",
        "_app=db",
        "a/b/c=d",
        f"app={'x' * 64}",
        f"{'x' * 64}=db",
        "volinit_create=x",
    ],
)
def test_a_label_that_cannot_be_spelt_is_refused_before_any_call(
    hetzner: Cloud, node: HetznerNode, label: str
) -> None:
    volume = hetzner.add_volume(TAGS)
    for command in [
        ("up", "--tag", label, "--mount", DATA),
        (*UP, *CREATE, "--create-tag", label),
        ("volume", "create", "--size", "10G", "--tag", label),
        ("volume", "list", "--tag", label),
        ("volume", "tag", volume.id, label),
    ]:
        node.run(*command).expect(2, label.partition("=")[0])
    assert hetzner.calls() == []


def test_hetzners_own_prefix_can_be_searched_for_but_not_set(hetzner: Cloud, node: HetznerNode) -> None:
    node.run("volume", "list", "--tag", "hetzner.cloud/a=b").ok()
    node.run(*UP, *CREATE, "--create-tag", "hetzner.cloud/a=b").expect(2, "hetzner.cloud/")
    assert hetzner.changes() == []


def test_every_label_that_hetzner_can_spell_is_used_as_it_is(hetzner: Cloud, node: HetznerNode) -> None:
    labels = {**OTHERS, f"kops.k8s.io/{'K' * 63}": "V" * 63, "in": "notin"}
    up = ("up", "--mount", DATA, *(f"--tag={key}={value}" for key, value in labels.items()))
    node.run(*up, *CREATE).ok()
    [made] = hetzner.volumes
    decoy = hetzner.add_volume({**labels, "empty": "not"}, files=FILES)
    assert {key: value for key, value in made.tags.items() if not key.startswith("volinit_")} == labels
    node.reboot()
    node.run(*up).ok()
    assert node.has_mounted(made, DATA) and decoy.holders == []


def test_node_tag_reads_the_servers_labels(hetzner: Cloud) -> None:
    node = hetzner.launch({"member": "b"})
    _, own = (hetzner.add_volume({**TAGS, "member": member}, files=FILES) for member in "ab")
    node.run(*UP, "--node-tag", "member").ok()
    assert node.has_mounted(own, DATA)


def test_a_server_goes_by_its_name_too(hetzner: Cloud, node: HetznerNode) -> None:
    volume, server = hetzner.add_volume(), hetzner.add_instance()
    node.run("volume", "attach", volume.id, "--instance", server.name).ok()
    assert volume.holders == [server]


def test_other_labels_outlast_each_change(hetzner: Cloud, node: HetznerNode) -> None:
    """Hetzner replaces the whole set. A later version of volinit may have left labels too."""
    kept = {**TAGS, **OTHERS, "volinit_later": "a_b-c"}
    volume = hetzner.add_volume({**kept, "volinit_format": "allowed"})
    hetzner.on("attach").before(lambda _: volume.tags.update(meanwhile="added"))
    node.run(*UP, "--format", "tagged").ok()
    assert volume.tags == {**kept, "meanwhile": "added"}
    node.run("volume", "tag", volume.id, "meanwhile=changed").ok()
    assert volume.tags == {**kept, "meanwhile": "changed"}


def test_a_repeated_change_of_labels_reads_them_again(hetzner: Cloud, node: HetznerNode) -> None:
    volume = hetzner.add_volume(TAGS)
    hetzner.on("tag").after(lambda _: volume.tags.update(meanwhile="added"))
    hetzner.on("tag").error("conflict")
    node.run("volume", "tag", volume.id, "own=1").ok()
    assert volume.tags == {**TAGS, "meanwhile": "added", "own": "1"}


def test_a_volume_that_hetzner_formatted_is_mounted_as_it_is(hetzner: Cloud, node: HetznerNode) -> None:
    volume = hetzner.add_volume(TAGS, format="ext4", files=FILES)
    node.run(*UP).ok()
    assert node.has_mounted(volume, DATA) and node.read(f"{DATA}/db") == FILES["db"]


def test_it_is_not_formatted_again_if_it_reads_as_blank(hetzner: Cloud, node: HetznerNode) -> None:
    volume = hetzner.add_volume(TAGS, format="xfs")
    result = node.run(*UP)
    assert result.code != 0 and volume.id in result.stderr
    assert volume.is_zeros()


def test_a_create_whose_reply_is_lost_finds_its_volume_by_name(hetzner: Cloud, node: HetznerNode) -> None:
    hetzner.on("create").drop(applied=True)
    node.run(*UP, *CREATE).ok()
    [volume] = hetzner.volumes
    assert node.has_mounted(volume, DATA) and volume.format is None


@pytest.mark.parametrize("held", [False, True])
def test_a_relabelled_volume_that_still_has_the_name_is_left_alone(
    hetzner: Cloud, node: HetznerNode, held: bool
) -> None:
    first = hetzner.launch()
    first.run(*UP, *CREATE).ok()
    first.write(f"{DATA}/db", "it may be the data")
    first.run(*DOWN).ok()
    [old] = hetzner.volumes
    hetzner.retag(old, {"cluster": "archive"})
    if held:
        hetzner.attach(old, hetzner.add_instance())
    digest = old.digest()

    node.run(*UP, *CREATE).expect(6, old.id)

    assert (hetzner.volumes, hetzner.attached_to(node.instance)) == ([old], [])
    assert (old.tags, old.digest()) == ({"cluster": "archive"}, digest)


def test_a_name_that_is_free_again_is_used_again(hetzner: Cloud, node: HetznerNode) -> None:
    create = ("volume", "create", "--tag", "cluster=prod", "--size", "10G")
    first = node.run(*create).ok().stdout.strip()
    node.run("volume", "delete", "--yes", first).ok()
    second = node.run(*create).ok().stdout.strip()
    assert [volume.id for volume in hetzner.volumes] == [second] != [first]


def test_a_renamed_volume_is_not_created_again(hetzner: Cloud, node: HetznerNode) -> None:
    """Its name is then free, so a repeated create would make a twin."""
    hetzner.on("create").after(lambda _: setattr(hetzner.volumes[0], "name", "renamed"))
    node.run(*UP, *CREATE, "--list-lag", "2s").ok()
    assert [volume.name for volume in hetzner.volumes] == ["renamed"]


def test_the_same_labels_in_two_locations_get_a_name_each(hetzner: Cloud) -> None:
    for zone in hetzner.zones[:2]:
        hetzner.launch(zone=zone).run(*UP, *CREATE, "--pool", "--pool-size", "1").ok()
    assert [volume.zone for volume in hetzner.volumes] == hetzner.zones[:2]


@pytest.mark.parametrize(
    ("flags", "word"),
    [
        (("--size", "9G"), "10"),
        (("--size", "10241G"), "10,240"),
        (("--size", "10G", "--iops", "3000"), "iops"),
        (("--size", "10G", "--volume-type", "gp3"), "volume-type"),
        (("--size", "10G", "--encrypted"), "encrypted"),
    ],
)
def test_a_volume_that_hetzner_cannot_make_is_refused(
    hetzner: Cloud, node: HetznerNode, flags: tuple[str, ...], word: str
) -> None:
    node.run(*UP, "--create", *flags).expect(2, word)
    assert hetzner.volumes == []


def test_a_protected_volume_is_not_deleted(hetzner: Cloud, node: HetznerNode) -> None:
    volume = hetzner.add_volume(TAGS, protected=True)
    result = node.run("volume", "delete", "--yes", volume.id)
    assert result.code != 0 and "protected" in result.stderr
    assert (hetzner.volumes, len(hetzner.changes())) == ([volume], 1)


@pytest.mark.parametrize("id", ["data", "vol-0123456789abcdef0", "1/actions", "1?a=b"])
def test_an_id_is_a_number(hetzner: Cloud, node: HetznerNode, id: str) -> None:
    node.run("up", "--id", id, "--mount", DATA, *BRIEFLY).expect(2, id)
    node.run("volume", "show", id).expect(2, id)
    assert hetzner.calls() == []


def test_a_token_is_enough_on_a_machine_outside_the_cloud(hetzner: Cloud, machine: Node) -> None:
    machine.env |= hetzner.laptop_env()
    made = (
        machine.run("volume", "create", "--tag", "a=b", "--size", "10G", "--zone", "hel1").ok().stdout.strip()
    )
    assert made in machine.run("volume", "list", "--tag", "a=b").ok().stdout
    assert [volume.zone for volume in hetzner.volumes] == ["hel1"]


@pytest.mark.parametrize("with_token", [False, True])
def test_no_attach_makes_no_call(hetzner: Cloud, node: HetznerNode, with_token: bool) -> None:
    hetzner.add_volume(attached_to=node.instance)
    volume = hetzner.add_volume(files=FILES, attached_to=node.instance)
    if not with_token:
        node.env["HCLOUD_TOKEN"] = None
    node.write(
        "/etc/volinit.toml", f'[volume.data]\nid = "{volume.id}"\nno-attach = true\nmount = "{DATA}"\n'
    )
    for command in (("up", "--dry-run"), ("up",), ("status",), ("check",), ("watch",)):
        node.run(*command).ok()
    node.reboot()
    node.run("up").ok()
    assert node.has_mounted(volume, DATA)
    node.run("down").ok()
    assert (node.mounted(DATA), volume.holders, hetzner.log) == (None, [node.instance], [])


@pytest.mark.parametrize(
    "command",
    [
        "snapshot create",
        "snapshot list",
        "snapshot delete --yes 1",
        "restore --from-snapshot latest",
        "volume snapshot ID",
        "volume move ID --zone hel1",
        "volume create --tag a=b --size 10G --from-snapshot latest",
        "volume create --tag a=b --size 10G --from-volume ID",
        "iam-policy",
        "group show",
        "up data --create --size 10G --from-snapshot latest",
        "up data --dns-name db.example.com --dns-zone Z1",
        "up data --elastic-ip-tag cluster",
        "up data --interface-tag cluster",
        "up data --target-group db",
    ],
)
def test_what_hetzner_lacks_exits_2_and_changes_nothing(
    hetzner: Cloud, node: HetznerNode, command: str
) -> None:
    volume = hetzner.add_volume(TAGS)
    node.write("/etc/volinit.toml", CONFIG)
    result = node.run(*command.replace("ID", volume.id).split()).expect(2)
    assert re.search("Hetzner|this cloud has no|only AWS has", result.stderr)
    assert (hetzner.changes(), node.mounted(DATA)) == ([], None)


@pytest.mark.parametrize("command", ["install", "check"])
def test_a_backup_schedule_is_refused(hetzner: Cloud, node: HetznerNode, command: str) -> None:
    """Its timer would fail at every run."""
    hetzner.add_volume(TAGS)
    node.write("/etc/volinit.toml", f'{CONFIG}[backup]\nschedule = "daily"\n')
    result = node.run(command).expect(2)
    assert "no snapshots" in result.stdout + result.stderr
    assert not list(node.path("/etc/systemd/system").glob("volinit*"))

"""What cannot work on Google gets a clear error, before anything changes."""

import pytest

from support.gce import DEFAULT_SCOPES, Cloud, GceNode
from support.node import Node
from support.usual import CONFIG, CREATE, DATA, DOWN, FILES, TAGS, UP, VOLUME

# By what the instance lacks: how it was made, and what the error must say.
LACKS = {
    "scope": ({"scopes": DEFAULT_SCOPES}, ("scope", "cloud-platform")),
    "scope to write": ({"scopes": ("compute.readonly",)}, ("scope", "cloud-platform")),
    "account": ({"account": None}, ("no service account",)),
}


@pytest.mark.parametrize("lack", LACKS)
def test_an_instance_that_may_not_call_the_api(gce: Cloud, lack: str) -> None:
    fields, facts = LACKS[lack]
    node, volume = gce.launch(**fields), gce.add_volume(TAGS)
    node.run(*UP, "--timeout", "1h").expect(5, *facts)
    node.run("up", "--tag", "app=new", "--mount", DATA, *CREATE, "--timeout", "1h").expect(5, *facts)
    findings = node.run("check", *VOLUME).expect(1).stdout
    assert all(fact in findings for fact in facts)
    assert (gce.operations, gce.volumes, volume.is_zeros()) == ([], [volume], True)
    # None of these can pass, so none is tried again.
    assert len([call for call in gce.calls() if call.error and call.is_change]) <= 2


@pytest.mark.parametrize("lack", [*LACKS, pytest.param("permission", marks=pytest.mark.full)])
def test_down_leaves_the_disk_mounted_if_it_could_not_detach(gce: Cloud, node: GceNode, lack: str) -> None:
    volume = gce.add_volume(TAGS, files=FILES)
    node.run(*UP).ok()
    mount_id = node.sh(f"findmnt -no ID {DATA}")
    fields, facts = LACKS.get(lack, ({}, ("compute.instances.detachDisk",)))
    vars(node.instance).update(fields)
    gce.deny("compute.instances.detachDisk")
    node.run(*DOWN).expect(5, *facts)
    assert (node.has_mounted(volume, DATA), node.sh(f"findmnt -no ID {DATA}"), gce.calls("detach")) == (
        True,
        mount_id,
        [],
    )


@pytest.mark.parametrize("lack", LACKS)
def test_a_reboot_does_not_need_the_api(gce: Cloud, node: GceNode, lack: str) -> None:
    volume = gce.add_volume(TAGS, files=FILES)
    node.run(*UP).ok()
    vars(node.instance).update(LACKS[lack][0])
    node.reboot()
    node.run(*UP).ok()
    assert node.has_mounted(volume, DATA)


@pytest.mark.parametrize(
    "tag",
    [
        "App=db",
        "app=DB",
        "1st=a",
        "app=a.b",
        "k8s.io/role",
        "app=a:b",
        "app=a b",
        'app=a") OR (name:*',
        "volinit_create=x",
        "app=" + "a" * 64,
        "a" * 64,
    ],
    ids=lambda tag: tag[:16],
)
def test_a_label_that_cannot_be_spelt(gce: Cloud, node: GceNode, tag: str) -> None:
    key = tag.partition("=")[0]
    selector = ("--tag", tag, "--mount", DATA)
    for command in (("up", *selector), ("down", *selector), ("volume", "list", "--tag", tag)):
        node.run(*command).expect(2, key)
    assert gce.calls() == []
    assert key in node.run("check", *selector).expect(2).stdout


@pytest.mark.parametrize(
    "words",
    [
        (*UP, *CREATE, "--create-tag", "Team=blue"),
        ("up", "--node-tag", "Team", "--mount", DATA),
        ("volume", "create", "--tag", "Team=blue", "--size", "1"),
        ("volume", "tag", "data", "Team=blue"),
        ("snapshot", "create", "--tag", "Team=blue"),
        ("restore", "--tag", "Team=blue", "--from-snapshot", "latest"),
        ("iam-policy", "--tag", "Team=blue", "--mount", DATA),
    ],
    ids=lambda words: " ".join(words[:2]),
)
def test_every_way_to_give_a_label_judges_it(gce: Cloud, node: GceNode, words: tuple[str, ...]) -> None:
    gce.add_volume(name="data")
    node.run(*words).expect(2, "Team", "lower-case")
    assert gce.changes() == []


def test_labels_at_the_edge_of_what_google_takes(gce: Cloud, node: GceNode) -> None:
    tags = {"k" * 63: "v" * 63, "größe": "groß", "a_b-c": "0_-0"}
    for key in ("größe", "a_b-c"):
        gce.add_volume(tags | {key: "other"})
    selector = (*(f"--tag={key}={value}" for key, value in tags.items()), "--mount", DATA)
    for command in (("up", *selector, *CREATE), ("down", *selector), ("up", *selector)):
        node.run(*command).ok()
    assert len(gce.volumes) == 3 and node.has_mounted(gce.volumes[-1], DATA)
    assert tags.items() <= gce.volumes[-1].tags.items()


@pytest.mark.parametrize(
    "words",
    [
        ("up", "--dns-name", "db.example.com", "--dns-zone", "Z0123456789"),
        ("up", "--interface-tag", "cluster"),
        ("up", "--elastic-ip-tag", "cluster"),
        ("up", "--target-group", "db"),
        ("up", *CREATE, "--volume-type", "pd-ssd", "--iops", "3000"),
        ("up", *CREATE, "--kms-key", "alias/data"),
        ("snapshot", "create", "--lock", "7d"),
        ("snapshot", "create", "--copy-to", "us-east1"),
    ],
    ids=lambda words: words[-2],
)
def test_what_google_lacks_exits_2(gce: Cloud, node: GceNode, words: tuple[str, ...]) -> None:
    gce.add_volume(TAGS, files=FILES)
    node.run(*words, *(VOLUME if words[0] == "up" else VOLUME[:2])).expect(2)
    assert gce.changes() == []


def test_there_are_no_groups(gce: Cloud, node: GceNode) -> None:
    node.write("/etc/volinit.toml", CONFIG)
    node.run("group", "show").expect(2, "group")
    node.run("group", "ready", "--launch-hook", "ready").expect(2)
    assert gce.changes() == []


@pytest.mark.parametrize("setting", ['lock = "7d"', 'copy-to = "us-east1"'])
def test_a_timer_that_could_never_work_is_refused(node: GceNode, setting: str) -> None:
    node.write("/etc/volinit.toml", f'{CONFIG}[backup]\nschedule = "daily"\n{setting}\n')
    node.run("iam-policy").expect(2)
    assert "lock and copy-to" in node.run("check").expect(2).stdout


def test_a_zone_that_does_not_exist(gce: Cloud, laptop: Node) -> None:
    volume = gce.add_volume(TAGS)
    for words in (("create", "--tag", "app=new", "--size", "1"), ("move", volume.id)):
        laptop.run("volume", *words, "--zone", "europe-west1-a").expect(2, "europe-west1-a", volume.zone)
    assert (gce.operations, volume.tags) == ([], TAGS)

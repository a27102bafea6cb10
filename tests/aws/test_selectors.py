"""Which volume a selector names."""

from collections.abc import Callable

import pytest

from support.aws import ALWAYS, ZONE_A, Cloud, Ec2Node
from support.usual import BRIEFLY, DATA, FILES, TAGS, UP


def test_tags_are_case_sensitive(aws: Cloud, node: Ec2Node) -> None:
    aws.add_volume({"cluster": "Prod"})
    volume = aws.add_volume(TAGS)
    node.run(*UP).ok()
    assert aws.attached_to(node.instance) == [volume]


@pytest.mark.parametrize(
    ("value", "look_alike"),
    [
        ("a*b", "axxb"),
        ("a?b", "ab"),
        ("a\\*b", "a*b"),
        ("ends\\", "ends"),
        ("a[1]", "a1"),
        ("a=b,c", "a"),
        ("é +/~&%20<'\">", "é  /~& <'\">"),
        ("$(id) `id`", "id"),
        ("", "x"),
        ("*" * 256, "x"),
        ("v" * 256, "v" * 255),
    ],
    ids=lambda value: ascii(value[:12]),
)
def test_a_tag_value_is_plain_text(aws: Cloud, node: Ec2Node, value: str, look_alike: str) -> None:
    aws.add_volume({"k8s.io/a b": look_alike})
    volume = aws.add_volume({"k8s.io/a b": value})
    node.run("up", "--tag", f"k8s.io/a b={value}", "--mount", DATA, "--timeout", "20s").ok()
    assert aws.attached_to(node.instance) == [volume]


def test_a_tag_key_is_plain_text(aws: Cloud, node: Ec2Node) -> None:
    aws.add_volume({"axb": ""})
    volume = aws.add_volume({"a*b": ""})
    node.run("up", "--tag", "a*b", "--mount", DATA).ok()
    assert aws.attached_to(node.instance) == [volume]


@pytest.mark.parametrize("form", ["{}", "aws:///{}", f"aws://{ZONE_A}/{{}}"])
def test_an_id_may_be_written_as_kubernetes_does(aws: Cloud, node: Ec2Node, form: str) -> None:
    _, volume = aws.add_volume(), aws.add_volume()
    node.run("up", "--id", form.format(volume.id), "--mount", DATA).ok()
    assert node.has_mounted(volume, DATA)


def test_an_unknown_id_is_no_match(node: Ec2Node) -> None:
    node.run("up", "--id", "vol-0123456789abcdef0", "--mount", DATA, *BRIEFLY).expect(
        3, "vol-0123456789abcdef0"
    )


@pytest.mark.parametrize("status", ["deleting", "deleted"])
def test_a_deleted_volume_does_not_count(aws: Cloud, node: Ec2Node, status: str) -> None:
    aws.add_volume(TAGS, status=status)
    volume = aws.add_volume(TAGS)
    node.run(*UP).ok()
    assert node.has_mounted(volume, DATA)


def test_a_multi_attach_volume_is_refused(aws: Cloud, node: Ec2Node) -> None:
    volume = aws.add_volume(TAGS, type="io2", iops=100, multi_attach=True)
    node.run(*UP).expect(6, volume.id)
    assert aws.changes() == []


def test_a_volume_type_from_the_future_is_accepted(aws: Cloud, node: Ec2Node) -> None:
    volume = aws.add_volume(TAGS, type="gp9")
    node.run(*UP).ok()
    assert node.has_mounted(volume, DATA)


def test_every_page_is_read_even_after_an_empty_one(aws: Cloud, node: Ec2Node) -> None:
    volumes = [aws.add_volume(TAGS) for _ in range(3)]
    aws.page_size, aws.empty_pages = 1, True
    node.run(*UP).expect(8, *[volume.id for volume in volumes])


def test_ten_thousand_other_volumes_cost_no_more_calls(aws: Cloud, node: Ec2Node) -> None:
    for number in range(10_000):
        aws.add_volume({"cluster": f"other{number}"})
    aws.add_volume(TAGS)
    node.run(*UP).ok()
    assert len(aws.calls()) <= 3


class TestRootDisks:
    @pytest.mark.parametrize("root_device", ["/dev/xvda", "/dev/sda1"])
    def test_they_are_never_a_match(
        self, aws: Cloud, launch: Callable[..., Ec2Node], root_device: str
    ) -> None:
        node = launch(root_tags=TAGS, root_device=root_device)
        kept = aws.add_instance(root_tags=TAGS, root_device=root_device)
        kept.root.attachments[0].delete_on_termination = False
        volume = aws.add_volume(TAGS)
        node.run(*UP).ok()
        assert node.has_mounted(volume, DATA)

    def test_one_that_outlives_the_awaited_holder_stays_out(self, aws: Cloud, node: Ec2Node) -> None:
        old = aws.add_instance(root_tags=TAGS)
        old.root.attachments[0].delete_on_termination = False
        volume = aws.add_volume(TAGS, attached_to=old)
        up = node.start(*UP)
        up.wait_for_log(old.id)
        aws.terminate(old)
        up.wait().ok()
        assert node.has_mounted(volume, DATA)

    def test_alone_they_are_no_match(self, aws: Cloud, launch: Callable[..., Ec2Node]) -> None:
        launch(root_tags=TAGS).run(*UP, *BRIEFLY).expect(3)
        assert aws.changes() == []

    def test_a_data_volume_that_dies_with_its_instance_gets_a_warning(
        self, aws: Cloud, node: Ec2Node
    ) -> None:
        volume = aws.add_volume(TAGS)
        aws.attach(volume, node.instance, delete_on_termination=True)
        node.run(*UP, "-q").ok(volume.id, "terminat")


class TestNodeTag:
    @pytest.mark.parametrize("metadata_tags", [False, True], ids=["from-the-api", "also-in-metadata"])
    @pytest.mark.parametrize("key", ["member", "k8s.io/etcd member"])
    def test_the_volumes_tag_must_equal_the_instances(
        self, aws: Cloud, launch: Callable[..., Ec2Node], metadata_tags: bool, key: str
    ) -> None:
        volumes = {name: aws.add_volume(TAGS | {key: name}) for name in ("a", "b*", "bb")}
        node = launch({key: "b*"}, metadata_tags=metadata_tags)
        node.run(*UP, "--node-tag", key).ok()
        assert aws.attached_to(node.instance) == [volumes["b*"]]

    def test_a_late_tag_is_waited_for(self, aws: Cloud, node: Ec2Node) -> None:
        volume = aws.add_volume(TAGS | {"member": "a"})
        aws.on("DescribeInstances").after(lambda _: node.instance.tags.update(member="a"))
        node.run(*UP, "--node-tag", "member").ok("member")
        assert node.has_mounted(volume, DATA)

    def test_an_instance_too_new_for_the_api_is_waited_for(
        self, aws: Cloud, launch: Callable[..., Ec2Node]
    ) -> None:
        volume = aws.add_volume(TAGS | {"member": "a"})
        aws.on("DescribeInstances", times=2).stale()
        node = launch({"member": "a"})
        node.run(*UP, "--node-tag", "member").ok()
        assert node.has_mounted(volume, DATA)


class TestNoAttach:
    def test_it_waits_for_someone_else_to_attach_and_needs_no_rights(self, aws: Cloud, node: Ec2Node) -> None:
        volume = aws.add_volume(files=FILES)
        aws.allow_only()
        up = node.start("up", "--id", volume.id, "--no-attach", "--mount", DATA)
        up.wait_for_log(volume.id)
        aws.attach(volume, node.instance)
        up.wait().ok()
        assert node.read(f"{DATA}/db") == "precious"
        assert aws.changes() == []

    def test_zeros_are_formatted_with_no_cloud_at_all(self, aws: Cloud, node: Ec2Node) -> None:
        volume = aws.add_volume(attached_to=node.instance)
        aws.on("imds:*", times=ALWAYS).reply(503)
        node.run("up", "--id", volume.id, "--no-attach", "--mount", DATA).ok()
        assert node.has_mounted(volume, DATA)

    def test_a_device_that_never_comes_is_reported(self, aws: Cloud, node: Ec2Node) -> None:
        volume = aws.add_volume()
        node.run("up", "--id", volume.id, "--no-attach", "--mount", DATA, *BRIEFLY).expect(4, volume.id)
        assert aws.changes() == []

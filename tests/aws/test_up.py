"""The main job: from a tagged volume to a mounted file system."""

import pytest

from support import MIB
from support.aws import ZONE_A, Cloud, Ec2Node
from support.usual import BRIEFLY, CREATE, DATA, DOWN, FILES, TAGS, UP


def test_json_describes_the_volume(aws: Cloud, node: Ec2Node) -> None:
    volume = aws.add_volume(TAGS | {"Name": 'é "quoted" <&>\n'}, size=2)
    [shown] = node.run(*UP, "--json").ok().json
    expected = {
        "id": volume.id,
        "zone": ZONE_A,
        "size_gib": 2,
        "state": "in-use",
        "tags": volume.tags,
        "attached_to": [node.instance.id],
        "device": node.device(volume),
        "fs": "ext4",
        "mount": DATA,
        "formatted": True,
    }
    assert {key: shown[key] for key in expected} == expected
    assert "name" in shown


def test_quiet_prints_nothing_on_success(aws: Cloud, node: Ec2Node) -> None:
    aws.add_volume(TAGS)
    assert node.run(*UP, "-q").ok().stderr == ""


@pytest.mark.parametrize(
    ("flags", "env"), [(["-v"], {}), ([], {"RUST_LOG": "debug"})], ids=["flag", "RUST_LOG"]
)
def test_verbose_shows_each_request_with_its_id(
    aws: Cloud, node: Ec2Node, flags: list[str], env: dict
) -> None:
    aws.add_volume(TAGS)
    result = node.run(*UP, *flags, env=env).ok("DescribeVolumes", "AttachVolume")
    result.ok(*[call.request_id for call in aws.calls()])


def test_owner_and_mode_apply_to_the_top_directory_only(aws: Cloud, node: Ec2Node) -> None:
    aws.add_volume(TAGS, files=FILES)
    node.sh("echo 'db:x:4001:4002::/:/bin/false' >>/etc/passwd; echo 'db:x:4002:' >>/etc/group")
    node.run(*UP, "--owner", "db:db", "--mode", "0750").ok()
    assert node.sh(f"stat -c %u:%g:%a {DATA}; stat -c %u {DATA}/db") == "4001:4002:750\n0"


def test_another_device_at_the_mount_point_is_refused(aws: Cloud, node: Ec2Node) -> None:
    other, volume = aws.add_volume(files=FILES, attached_to=node.instance), aws.add_volume(TAGS)
    node.sh(f"mkdir {DATA}; mount $1 {DATA}", node.device(other))
    node.run(*UP).expect(6, DATA)
    assert node.has_mounted(other, DATA)
    assert volume.is_zeros()


class TestWhatTheCloudSaysOfBlankness:
    @pytest.fixture(autouse=True)
    def small_volumes(self, aws: Cloud) -> None:
        aws.bytes_per_gib = 32 * MIB

    def test_a_new_encrypted_volume_full_of_noise_is_formatted(self, aws: Cloud, node: Ec2Node) -> None:
        aws.add_volume(TAGS, encrypted=True, noise=True)
        assert node.run(*UP, "--json").ok().json[0]["formatted"] is True

    def test_a_volume_encrypted_by_the_accounts_default_is_formatted(self, aws: Cloud, node: Ec2Node) -> None:
        aws.encrypt_by_default = aws.encrypted_reads_as_noise = True
        assert node.run(*UP, *CREATE, "--json").ok().json[0]["formatted"] is True

    @pytest.mark.parametrize(
        "facts",
        [
            {"noise": True},
            {"snapshot_id": "snap-0123456789abcdef0"},
            {"source_volume_id": "vol-0123456789abcdef0"},
            {"snapshot_id": "snap-0123456789abcdef0", "encrypted": True, "noise": True},
        ],
        ids=["unencrypted-noise", "from-a-snapshot", "from-a-volume", "noise-from-a-snapshot"],
    )
    def test_anything_else_is_left_as_it_is(self, aws: Cloud, node: Ec2Node, facts: dict) -> None:
        volume = aws.add_volume(TAGS, **facts)
        before = volume.digest()
        node.run(*UP).expect(6, volume.id)
        assert volume.digest() == before

    def test_without_the_clouds_word_noise_is_not_blank(self, aws: Cloud, node: Ec2Node) -> None:
        volume = aws.add_volume(encrypted=True, noise=True, attached_to=node.instance)
        before, node.instance.role = volume.digest(), None
        node.run("up", "--id", volume.id, "--no-attach", "--mount", DATA).expect(6)
        assert volume.digest() == before


class TestFormatCommand:
    def test_it_erases_what_up_refused_even_without_the_cloud(self, aws: Cloud, node: Ec2Node) -> None:
        volume = aws.add_volume(TAGS)
        with volume.image.open("r+b") as image:
            image.write(b"raw data" * 1024)
        node.run(*UP).expect(6)
        aws.server.stop()
        node.run("format", "--id", volume.id, "--erase").ok()
        aws.server.start()
        node.run(*UP).ok()
        assert node.has_mounted(volume, DATA)

    def test_it_needs_to_be_told_to_erase(self, aws: Cloud, node: Ec2Node) -> None:
        volume = aws.add_volume(files=FILES, attached_to=node.instance)
        before = volume.digest()
        node.run("format", "--id", volume.id).expect(2, "--erase")
        assert volume.digest() == before

    def test_it_refuses_a_mounted_volume(self, aws: Cloud, node: Ec2Node) -> None:
        volume = aws.add_volume(TAGS, files=FILES)
        node.run(*UP).ok()
        assert node.run("format", "--id", volume.id, "--erase").code in (4, 6)
        node.run(*DOWN, "--keep-attached").ok()
        node.run(*UP).ok()
        assert node.read(f"{DATA}/db") == "precious"

    def test_it_attaches_nothing(self, aws: Cloud, node: Ec2Node) -> None:
        volume = aws.add_volume(files=FILES)
        node.run("format", "--id", volume.id, "--erase", *BRIEFLY).expect(4, volume.id)
        assert aws.changes() == []

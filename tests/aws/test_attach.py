"""Attaching: holders, device names, lost replies and attachments that never finish."""

import math
import os
from collections.abc import Callable

import pytest

from support import wait_until
from support.aws import ALWAYS, Call, Cloud, Ec2Node
from support.aws.attachments import finish_attach
from support.aws.hypervisor import link_name
from support.usual import BRIEFLY, DATA, FILES, TAGS, UP


class TestCallCounts:
    def test_a_first_attach_takes_at_most_three_calls_on_one_connection(
        self, aws: Cloud, node: Ec2Node
    ) -> None:
        aws.add_volume(TAGS)
        aws.allow_only("DescribeVolumes", "DescribeInstances", "AttachVolume")
        aws.delays.attach = 1.5
        node.run(*UP).ok()
        assert len(aws.calls()) <= 3
        assert aws.server.connections == 1

    def test_a_volume_that_is_already_attached_takes_one(self, aws: Cloud, node: Ec2Node) -> None:
        aws.add_volume(TAGS, files=FILES, attached_to=node.instance)
        node.run(*UP).ok()
        assert aws.actions() == ["DescribeVolumes"]

    def test_a_node_tag_adds_at_most_one(self, aws: Cloud, launch: Callable[..., Ec2Node]) -> None:
        node = launch({"member": "a"})
        aws.add_volume(TAGS | {"member": "a"}, files=FILES, attached_to=node.instance)
        node.run(*UP, "--node-tag", "member").ok()
        assert len(aws.calls()) <= 2

    def test_the_device_is_proof_enough_when_the_api_goes_away(self, aws: Cloud, node: Ec2Node) -> None:
        volume = aws.add_volume(TAGS, files=FILES)
        aws.delays.attach = math.inf

        def plug() -> None:
            finish_attach(aws, volume, volume.attachments[0])

        def go_away(_: Call) -> None:
            # The device comes only after volinit has asked about it in vain.
            aws.on("*").before(lambda _: aws.later(1, plug))
            aws.on("*", times=ALWAYS).error("Unavailable")

        aws.on("AttachVolume").after(go_away)
        node.run(*UP).ok()
        assert node.has_mounted(volume, DATA)

    def test_a_first_format_waits_to_hear_whether_there_are_sets(self, aws: Cloud, node: Ec2Node) -> None:
        volume = aws.add_volume(TAGS)
        outage = aws.on("DescribeSnapshots", times=ALWAYS).error("Unavailable")
        node.run(*UP, *BRIEFLY).expect(5, "DescribeSnapshots")
        assert not any(volume.image.read_bytes())
        outage.remove()
        node.run(*UP).ok("formatted")


class TestAnotherHolder:
    def test_a_stopped_one_is_not_robbed_or_hammered_either(self, aws: Cloud, node: Ec2Node) -> None:
        old = aws.add_instance(state="stopped")
        volume = aws.add_volume(TAGS, attached_to=old)
        node.run(*UP, *BRIEFLY).expect(4, volume.id, old.id)
        assert volume.holders == [old]
        assert aws.changes() == []
        assert len(aws.calls()) <= 6


class TestUncertainAnswers:
    def test_a_server_error_after_success_and_then_stale_reads(self, aws: Cloud, node: Ec2Node) -> None:
        volume = aws.add_volume(TAGS)
        aws.delays.attach = 1
        aws.on("DescribeVolumes", times=3).stale()
        aws.on("AttachVolume").error("InternalError", applied=True)
        node.run(*UP).ok()
        assert node.has_mounted(volume, DATA)
        assert "DetachVolume" not in aws.actions()

    def test_a_stale_read_that_says_attached_here_does_not_strand_the_node(
        self, aws: Cloud, node: Ec2Node
    ) -> None:
        volume = aws.add_volume(TAGS, attached_to=node.instance)
        aws.on("DescribeVolumes").stale()
        aws.detach(volume)
        node.run(*UP).ok()
        assert node.has_mounted(volume, DATA)

    @pytest.mark.parametrize(
        ("code", "message"),
        [
            ("IncorrectState", "Instance 'i-0123456789abcdef0' is not 'running'."),
            ("InvalidInstanceID.NotFound", "The instance ID 'i-0123456789abcdef0' does not exist."),
            ("InvalidVolume.NotFound", "The volume 'vol-0123456789abcdef0' does not exist."),
            ("OperationNotPermitted", "Cannot attach volume when it is in modification state: MODIFYING"),
        ],
        ids=lambda text: text[:20],
    )
    def test_a_refusal_that_passes_is_waited_out(
        self, aws: Cloud, node: Ec2Node, code: str, message: str
    ) -> None:
        volume = aws.add_volume(TAGS)
        aws.on("AttachVolume").error(code, message)
        node.run(*UP).ok()
        assert node.has_mounted(volume, DATA)


class TestDeviceNames:
    def test_names_that_are_taken_or_held_by_the_image_are_passed_over(
        self, aws: Cloud, node: Ec2Node
    ) -> None:
        volume = aws.add_volume(TAGS)
        aws.attach(aws.add_volume(), node.instance, "/dev/xvdf")
        aws.on("AttachVolume", times=3).before(
            lambda call: node.instance.hidden_devices.add(call.params["Device"])
        )
        node.run(*UP).ok()
        assert node.has_mounted(volume, DATA)

    def test_names_beyond_z_are_used_when_the_rest_are_taken(self, aws: Cloud, node: Ec2Node) -> None:
        volume = aws.add_volume(TAGS)
        node.instance.hidden_devices = {f"/dev/sd{chr(letter)}" for letter in range(ord("b"), ord("z") + 1)}
        node.run(*UP).ok()
        assert node.has_mounted(volume, DATA)

    def test_runs_on_one_node_pick_different_names(self, aws: Cloud, node: Ec2Node) -> None:
        volumes = [aws.add_volume({"n": str(number)}) for number in range(4)]
        aws.on("AttachVolume", times=ALWAYS).delay(0.2)
        runs = [node.start("up", "--tag", f"n={number}", "--mount", f"/mnt/{number}") for number in range(4)]
        for number, run in enumerate(runs):
            run.wait().ok()
            assert node.has_mounted(volumes[number], f"/mnt/{number}")
        assert [call.error for call in aws.calls("AttachVolume")] == [None] * 4

    def test_the_instances_attachment_limit_is_reported(self, aws: Cloud, node: Ec2Node) -> None:
        aws.add_volume(TAGS)
        node.instance.attachment_limit = 1
        node.run(*UP).expect(5, "AttachmentLimitExceeded")


def test_a_revoked_key_is_reported_as_a_kms_problem(aws: Cloud, node: Ec2Node) -> None:
    aws.add_volume(TAGS, encrypted=True, kms_key=aws.add_key(granted=False).arn)
    node.run(*UP, *BRIEFLY).expect(5, "CustomerKeyHasBeenRevoked", "KMS")


class TestDevices:
    def test_a_link_with_a_namespace_suffix_is_accepted(self, aws: Cloud, node: Ec2Node) -> None:
        volume = aws.add_volume(TAGS, files=FILES, attached_to=node.instance)
        link = node.path(f"/dev/disk/by-id/{link_name(volume)}")
        os.rename(link, f"{link}-ns-1")
        node.run(*UP).ok()
        assert node.has_mounted(volume, DATA)

    def test_the_attachments_name_is_not_trusted(self, aws: Cloud, node: Ec2Node) -> None:
        volume, other = (
            aws.add_volume(TAGS, attached_to=node.instance),
            aws.add_volume(attached_to=node.instance),
        )
        volume.attachments[0].device = node.device(other)
        node.unlink(link_name(volume))
        node.run(*UP, *BRIEFLY).expect(4, volume.id)
        assert other.is_zeros()


class TestStuckAttachments:
    def test_one_that_the_cloud_drops_is_made_again(self, aws: Cloud, node: Ec2Node) -> None:
        volume, aws.delays.attach = aws.add_volume(TAGS), math.inf

        def drop(_: Call) -> None:
            aws.detach(volume)
            aws.delays.attach = 0

        aws.on("AttachVolume").after(drop)
        node.run(*UP).ok()
        assert node.has_mounted(volume, DATA)

    @pytest.mark.parametrize("timeout", ["40s", pytest.param("never", marks=pytest.mark.full)])
    def test_it_is_cancelled_and_renamed_only_where_detaching_is_allowed(
        self, aws: Cloud, launch: Callable[..., Ec2Node], timeout: str
    ) -> None:
        """Both cases share one test, as each must wait for volinit to lose patience."""
        allowed, denied = launch(), launch(role=aws.add_role("limited", denied=["ec2:DetachVolume"]))
        volume, stuck = aws.add_volume({"n": "1"}), aws.add_volume({"n": "2"})
        for node in (allowed, denied):
            aws.on("AttachVolume", instance=node.instance).before(
                lambda call: call.instance.stuck_devices.add(call.params["Device"])
            )
        recovering = allowed.start("up", "--tag", "n=1", "--mount", DATA, "--timeout", timeout)
        waiting = denied.start("up", "--tag", "n=2", "--mount", DATA, "--timeout", timeout)

        recovering.wait(timeout=200).ok()
        first, second = [
            call.params["Device"] for call in aws.calls("AttachVolume", allowed.instance) if not call.error
        ]
        assert first != second
        assert allowed.has_mounted(volume, DATA)

        waiting.wait_for_log("DetachVolume")
        denied.plug(stuck)
        waiting.wait().ok()
        assert denied.has_mounted(stuck, DATA)


class TestFailureAfterAttaching:
    def test_the_volume_stays_attached_for_a_person_to_look_at(self, aws: Cloud, node: Ec2Node) -> None:
        volume = aws.add_volume(TAGS)
        node.run(*UP, "--format", "never").expect(6)
        assert volume.holders == [node.instance]
        assert volume.is_zeros()

    def test_detach_on_failure_works_after_the_deadline(self, aws: Cloud, node: Ec2Node) -> None:
        volume, aws.delays.attach = aws.add_volume(TAGS), math.inf
        node.run(*UP, "--detach-on-failure", *BRIEFLY).expect(4)
        wait_until(lambda: not volume.holders, "the detach")

    def test_a_refused_detach_does_not_hide_the_first_error(self, aws: Cloud, node: Ec2Node) -> None:
        aws.add_volume(TAGS)
        aws.deny("DetachVolume")
        node.run(*UP, "--format", "never", "--detach-on-failure").expect(6, "DetachVolume")

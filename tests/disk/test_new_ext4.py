"""What a new ext4 does when it finds itself damaged."""

import pytest

from support.aws import Cloud, Ec2Node
from support.usual import DATA, TAGS, UP


@pytest.mark.parametrize(
    ("flags", "behaviour"), [((), "Remount read-only"), (("--mkfs-arg=-e continue",), "Continue")]
)
def test_it_goes_read_only_unless_told_otherwise(
    aws: Cloud, node: Ec2Node, flags: tuple[str, ...], behaviour: str
) -> None:
    aws.add_volume(TAGS)
    node.run(*UP, *flags).ok()
    assert behaviour in node.sh(f"dumpe2fs -h $(findmnt -no SOURCE {DATA}) | grep 'Errors behavior'")

"""The released binary is small and needs nothing else. Only the static build can pass these."""

import struct

import pytest

from support import BINARY, KIB, MIB
from support.aws import Cloud, Ec2Node
from support.usual import FILES, TAGS, UP

pytestmark = pytest.mark.static

PT_INTERP = 3


def test_it_is_statically_linked() -> None:
    elf = BINARY.read_bytes()
    (table,), (entry_size, entries) = struct.unpack_from("<Q", elf, 32), struct.unpack_from("<HH", elf, 54)
    kinds = [struct.unpack_from("<I", elf, table + index * entry_size)[0] for index in range(entries)]
    assert kinds
    assert PT_INTERP not in kinds


def test_it_is_at_most_4_mib() -> None:
    print(f"size: {BINARY.stat().st_size} bytes")
    assert BINARY.stat().st_size <= 4 * MIB


@pytest.mark.parametrize("files", [None, FILES], ids=["first-boot", "replacement"])
def test_it_needs_at_most_6_mib_of_memory_over_tls(aws: Cloud, node: Ec2Node, files: dict | None) -> None:
    aws.add_volume(TAGS, files=files)
    server, bundle = aws.serve_tls()
    node.env |= {"AWS_ENDPOINT_URL": f"https://localhost:{server.port}", "AWS_CA_BUNDLE": str(bundle)}
    # The peak covers mkfs too, so it is an upper bound.
    node.spawn("time", "--format=%M", "--output=/run/peak", "volinit", *UP).wait().ok()
    peak = int(node.read("/run/peak")) * KIB
    print(f"peak RSS: {peak / MIB:.1f} MiB")
    assert peak <= 6 * MIB

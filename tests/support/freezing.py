"""A freeze by someone other than volinit."""

from collections.abc import Iterator
from contextlib import contextmanager

from support.node import Node


@contextmanager
def frozen(node: Node, directory: str) -> Iterator[None]:
    node.sh(f"fsfreeze --freeze {directory}")
    try:
        yield
    finally:
        node.sh(f"fsfreeze --unfreeze {directory}")

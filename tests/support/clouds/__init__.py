"""What all test clouds share, and the one interface through which a scenario drives any of them.

A stand-in for the cloud NAME is the package `support.NAME`, which exports a subclass of `Cloud` as `Cloud`.
NAME is also volinit's name for the provider. The stand-in

- subclasses `Volume`, `Instance`, `Call` and `LoopNode`, and adds what its API has;
- sets the class attributes of `Cloud` and writes its abstract methods;
- makes its servers with `Cloud.listen`, and passes every request, of the metadata too, to `Cloud.serve`;
- does what takes time in `Cloud.later`, after `Cloud.delays`. There it calls the instance's `Hypervisor`,
  with `Volume.hardware` held and `Cloud.lock` not held.

`opened` finds it by its name. tests/conftest.py makes a fixture of that name with it, and tests/clouds and
the operators' campaign run on each of `STAND_INS`.
"""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from support.clouds.cloud import AnyCloud, Cloud, Delays, Feature, Kind
from support.clouds.faults import ALWAYS, Bucket, Proceed, Refusal, Rule
from support.clouds.model import ApiError, Call, Hypervisor, Instance, Tags, Volume
from support.clouds.node import LoopNode

__all__ = [
    "ALWAYS",
    "STAND_INS",
    "AnyCloud",
    "ApiError",
    "Bucket",
    "Call",
    "Cloud",
    "Delays",
    "Feature",
    "Hypervisor",
    "Instance",
    "Kind",
    "LoopNode",
    "Proceed",
    "Refusal",
    "Rule",
    "Tags",
    "Volume",
    "judged",
    "opened",
    "stand_in",
]

STAND_INS = ("aws", "hetzner", "gce")


def stand_in(name: str) -> Any:
    """The class of that cloud."""
    return importlib.import_module(f"support.{name}").Cloud


@contextmanager
def opened(name: str, directory: Path, seed: str = "") -> Iterator[Any]:
    """An empty account of that cloud, for one test."""
    with judged(stand_in(name)(directory, seed)) as cloud:
        yield cloud


@contextmanager
def judged(cloud: AnyCloud) -> Iterator[AnyCloud]:
    """Ends the cloud and its nodes, and fails if a scripted fault has not fired."""
    try:
        yield cloud
    finally:
        print(*cloud.log[-60:], sep="\n")  # pytest shows this when the test fails
        cloud.destroy()
    assert cloud.unfired_rules() == [], "a fault that never fired proves nothing"

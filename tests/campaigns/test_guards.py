"""guards.toml stays true to the source, so that scripts/break-guards can still take each guard out."""

import tomllib

import pytest

from support import REPO

GUARDS = tomllib.loads((REPO / "tests/campaigns/guards.toml").read_text())


@pytest.mark.parametrize("name", GUARDS)
def test_the_guard_occurs_once(name: str) -> None:
    guard = GUARDS[name]
    assert (REPO / guard["file"]).read_text().count(guard["old"]) == 1
    assert guard["new"] != guard["old"]

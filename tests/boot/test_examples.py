"""The docs show the very files that the boot tests run."""

import tomllib
from pathlib import Path

import pytest
import yaml

from support import REPO

EXAMPLES = sorted(path for path in (REPO / "examples").rglob("*") if path.is_file())
# The page that shows each directory. The module and the Butane file are too long to show.
PAGES = {name: name for name in ("systemd", "cloud-init", "initramfs", "pid1")} | {"postgresql": "recipes"}


@pytest.mark.parametrize("directory", PAGES)
def test_a_page_shows_one_of_its_examples_whole_and_leads_to_the_rest(directory: str) -> None:
    examples: list[Path] = [path for path in EXAMPLES if path.parent.name == directory]
    text = (REPO / f"docs/{PAGES[directory]}.md").read_text()
    rest = [example for example in examples if f"\n{example.read_text()}```\n" not in text]
    assert len(rest) < len(examples)
    assert [example for example in rest if example.name not in text] == []


def test_the_butane_example_enables_the_services_that_its_volume_is_for() -> None:
    butane = yaml.safe_load((REPO / "examples/butane/volinit.bu").read_text())
    [config] = [each for each in butane["storage"]["files"] if each["path"] == "/etc/volinit.toml"]
    [volume] = tomllib.loads(config["contents"]["inline"])["volume"].values()
    enabled = {unit["name"] for unit in butane["systemd"]["units"] if unit.get("enabled")}
    assert set(volume["before"]) < enabled

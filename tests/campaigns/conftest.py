from collections import Counter

import pytest

from support import images
from support.campaign import SEED
from support.clouds import image


@pytest.fixture(autouse=True)
def quick_noise(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(image, "write_noise", images.fill_with_noise)


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    """Adds up what the passed campaigns counted with `record_property`."""
    totals: Counter[str] = Counter()
    for report in terminalreporter.getreports("passed"):
        if "campaigns" in report.nodeid:
            for name, count in report.user_properties:
                totals[name] += count if isinstance(count, int) else 0
    for name, count in sorted(totals.items()):
        terminalreporter.write_line(f"{name}: {count} (VOLINIT_SEED={SEED})")

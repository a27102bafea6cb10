"""The tiny guest with an Arm kernel."""

import os
import subprocess

from support import REPO
from support.vm import tiny


def prepare() -> None:
    tiny.ARM.images()
    if not os.environ.get("VOLINIT_ARM_BIN"):
        subprocess.run([REPO / "scripts/build", "aarch64"], check=True)

"""Runs a command that must succeed, and prints the CPU seconds of it and its children."""

import os
import sys

_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
if status:
    sys.exit(f"{sys.argv[1:]} failed")
print(usage.ru_utime + usage.ru_stime)

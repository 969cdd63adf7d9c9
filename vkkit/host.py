"""How much memory this machine has. Linux grants more than that, and then kills whoever uses it."""

from __future__ import annotations

import contextlib
import os
import sys
from functools import cache
from pathlib import Path

# Where a container's limit stands, under cgroups 2 and 1.
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@cache
def memory_bytes() -> int:
    if sys.platform == "win32":
        return sys.maxsize  # Windows refuses an allocation that it cannot keep
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for path in _CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):  # absent, or "max"
            limits.append(int(Path(path).read_bytes()))
    return min(limits)

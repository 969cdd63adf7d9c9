"""How much memory this machine has. Linux allocates more than that, and kills a process that uses it."""

from __future__ import annotations

import contextlib
import os
import sys
from functools import cache
from pathlib import Path

# The files that hold a container's memory limit, under cgroups version 2 and version 1.
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@cache
def memory_bytes() -> int:
    """The physical memory, or the container's limit if that is lower."""
    if sys.platform == "win32":
        return sys.maxsize  # Windows refuses an allocation that it cannot back with memory
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for path in _CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):  # absent, or "max"
            limits.append(int(Path(path).read_bytes()))
    return min(limits)

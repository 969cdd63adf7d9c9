"""Finding native libraries and programs: the Python environment's own first, then the system's."""

from __future__ import annotations

import ctypes
import ctypes.util
import os
import shutil
import sys
from pathlib import Path

# A virtual environment made from a conda one has its native files under the base prefix.
PREFIXES = tuple(
    Path(prefix, "Library" if sys.platform == "win32" else "")
    for prefix in dict.fromkeys((sys.prefix, sys.base_prefix))
)


def find_library(*stems: str) -> str | None:
    """A path or name that loads, for the first of `stems` ("vulkan", "vulkan-1") that is installed."""
    forms = ("lib/lib{}.so.1", "lib/lib{}.1.dylib", "bin/{}.dll")
    own = [prefix / form.format(stem) for prefix in PREFIXES for stem in stems for form in forms]
    for name in [*(str(path) for path in own if path.exists()), *(f"lib{stem}.so.1" for stem in stems)]:
        try:
            ctypes.CDLL(name)
        except OSError:
            continue
        return name
    return next(filter(None, map(ctypes.util.find_library, stems)), None)


def find_program(name: str) -> str | None:
    folders = [*(str(prefix / "bin") for prefix in PREFIXES), os.environ.get("PATH", os.defpath)]
    return shutil.which(name, path=os.pathsep.join(folders))

"""Settings for the tuned shaders: those that won on this kind of device, or else defaults."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from vkkit.errors import FileError

STORED = Path(__file__).with_name("stored.json")
VERSION = 1


@cache
def _devices() -> list[dict[str, Any]]:
    stored = json.loads(STORED.read_bytes())
    if stored["version"] != VERSION:
        raise FileError(f"{STORED} has the version {stored['version']}, but vkkit reads {VERSION}")
    return list(stored["devices"])


def _distance(ours: Mapping[str, int], theirs: Mapping[str, int]) -> float:
    """How far apart two shapes are, on a log scale. The number of vectors n counts four times as much."""
    return sum(
        abs(math.log(max(1, ours[name]) / size)) * (4 if name == "n" else 1) for name, size in theirs.items()
    )


def settings_for(
    device: str, shader: str, dtype: str, sizes: Mapping[str, int], defaults: Mapping[str, int]
) -> dict[str, int]:
    """The defaults, overridden by the nearest shape that was tuned for this device, shader and type."""
    found = [
        result
        for entry in _devices()
        if any(name in device for name in entry["names"])
        for result in entry["results"]
        if (result["shader"], result["dtype"]) == (shader, dtype)
    ]
    nearest = min(found, key=lambda result: _distance(sizes, result["sizes"]), default=None)
    return {**defaults, **(nearest["settings"] if nearest else {})}

"""A search space, and its points."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping
from typing import Any

from vkkit.errors import UsageError
from vkkit.tuning.knobs import Settings

MAX_KEYS, MAX_VALUES = 32, 10_000
Space = dict[str, list[Any]]
Point = tuple[int, ...]  # an index into each key's values


def as_space(given: Mapping[Any, Iterable[Any]] | None) -> Space:
    if not isinstance(given, Mapping) or not 1 <= len(given) <= MAX_KEYS:
        raise UsageError(f'a space is a dict of 1 to {MAX_KEYS} lists, as in {{"WG": [64, 128, 256]}}')
    space = {}
    for key, values in given.items():
        listed = isinstance(values, Iterable) and not isinstance(values, str)
        taken = list(itertools.islice(values, MAX_VALUES + 1)) if listed else []
        if not 1 <= len(taken) <= MAX_VALUES:
            raise UsageError(f"{key} needs a list of 1 to {MAX_VALUES:,} values")
        plain = (value.item() if hasattr(value, "item") else value for value in taken)
        space[str(key)] = list({repr(value): value for value in plain}.values())
    return space


def settings_at(space: Space, point: Point) -> Settings:
    return {key: values[i] for (key, values), i in zip(space.items(), point, strict=True)}

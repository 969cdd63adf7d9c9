"""Arguments that several verbs take, and that mean the same in each."""

from __future__ import annotations

import numbers
from typing import TypeVar

from vkkit.errors import UsageError

T = TypeVar("T")
DEFAULT_TIMEOUT = 30.0  # seconds for one dispatch


def positive(name: str, value: float) -> float:
    """`value` as a float, or an error that names the argument."""
    if not isinstance(value, numbers.Real) or not float(value) > 0:
        raise UsageError(f"{name} must be a positive number, not {value!r}")
    return float(value)


def either(cases: T | None, **older: T | None) -> T | None:
    """A verb's `cases`, which it may also take under one older name."""
    ((name, value),) = older.items()
    if cases is not None and value is not None:
        raise UsageError(f"{name}= is another name for cases=; give only one of them")
    return value if cases is None else cases

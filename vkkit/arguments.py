"""Arguments that several verbs take, and that mean the same in each."""

from __future__ import annotations

import numbers

from vkkit.errors import UsageError

DEFAULT_TIMEOUT = 30.0  # seconds for one dispatch


def positive(name: str, value: float) -> float:
    """`value` as a float, or an error that names the argument."""
    if not isinstance(value, numbers.Real) or not float(value) > 0:
        raise UsageError(f"{name} must be a positive number, not {value!r}")
    return float(value)

"""Arguments that several verbs take, and that mean the same in each."""

from __future__ import annotations

import hashlib
import numbers
from dataclasses import dataclass
from typing import TypeVar

from vkkit.errors import UsageError

T = TypeVar("T")
DEFAULT_TIMEOUT = 30.0  # seconds for one dispatch


def positive(name: str, value: float) -> float:
    """`value` as a float, or an error that names the argument."""
    if not isinstance(value, numbers.Real) or not float(value) > 0:
        raise UsageError(f"{name} must be a positive number, not {value!r}")
    return float(value)


@dataclass(frozen=True)
class Share:
    """One of `count` parts of a search, which together cover it and have nothing in common."""

    index: int = 0
    count: int = 1

    def has(self, item: object) -> bool:
        """Whether the item falls to this share. Its text decides, so all processes agree."""
        digest = hashlib.sha256(str(item).encode(errors="replace")).digest()
        return int.from_bytes(digest[:8]) % self.count == self.index


WHOLE = Share()


def as_share(given: object) -> Share:
    match given:
        case (int(index), int(count)) if 0 <= index < count:
            return Share(index, count)
    raise UsageError(f"share is (index, count) with 0 <= index < count, not {given!r}")


def either(cases: T | None, **older: T | None) -> T | None:
    """A verb's `cases`, which it may also take under one older name."""
    ((name, value),) = older.items()
    if cases is not None and value is not None:
        raise UsageError(f"{name}= is another name for cases=; give only one of them")
    return value if cases is None else cases

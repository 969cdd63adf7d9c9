"""The base of Kernel, Chain, Case and Family, whose dicts are read-only too."""

from __future__ import annotations

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, Self

from vkkit.errors import UsageError


class Frozen:
    """For frozen dataclasses that hold dicts. Each is kept behind a read-only proxy."""

    def _set(self, **fields: Any) -> None:
        """Set fields of a value that is still being made."""
        for name, value in fields.items():
            self.__dict__[name] = MappingProxyType(value) if isinstance(value, dict) else value

    def _with(self, **fields: Any) -> Self:
        """A copy with these fields replaced."""
        made = object.__new__(type(self))
        made._set(**{**vars(self), **fields})
        return made

    def __getstate__(self) -> dict[str, Any]:
        # The standard pickle refuses the proxies.
        return {name: dict(v) if isinstance(v, MappingProxyType) else v for name, v in vars(self).items()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._set(**state)


def merged(old: Mapping[Any, Any], new: Mapping[Any, Any]) -> dict[Any, Any]:
    """Both dicts' entries, with the new ones last.

    Two keys can mean one thing, as a constant's name and its id do. The later one then wins.
    """
    if not isinstance(new, Mapping):
        raise UsageError(f"expected a dict, but got {new!r}")
    return {**{key: value for key, value in old.items() if key not in new}, **new}

"""The op library. `names()` lists it, and each name is an attribute: `vkkit.ops.rms_norm`."""

from __future__ import annotations

import importlib
import pkgutil
from functools import cache

from vkkit.ops import library
from vkkit.ops.op import Op


@cache
def _declared() -> dict[str, Op]:
    """Every Op in every module of the library, so that there is no list to keep."""
    modules = (
        importlib.import_module(f"{library.__name__}.{found.name}")
        for found in pkgutil.iter_modules(library.__path__)
    )
    return {op.name: op for module in modules for op in vars(module).values() if isinstance(op, Op)}


def names() -> list[str]:
    """List the library's ops.

    Returns
    -------
    list of str
        Their names, sorted. Each is an attribute of `vkkit.ops`.

    Examples
    --------
    >>> vkkit.ops.names()[:3]
    ['add', 'add1', 'arange']
    """
    return sorted(_declared())


def __getattr__(name: str) -> Op:
    if name.startswith("_") or name not in _declared():
        raise AttributeError(f"there is no op {name!r}. The ops are {', '.join(names())}")
    return _declared()[name]


def __dir__() -> list[str]:
    return ["names", *names()]

"""A call's arguments, packed for a machine that has none of the caller's files."""

from __future__ import annotations

import contextlib
import hashlib
import pickle
import site
import sys
import sysconfig
import threading
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
import xxhash

import vkkit
from vkkit.errors import UsageError
from vkkit.tensor.types import Bytes

LARGE_BYTES = 64 << 10  # a smaller piece is not worth keeping on a worker
_PACKAGE = Path(vkkit.__file__).resolve().parent
_registering = threading.Lock()


class Piece(NamedTuple):
    """The pickle itself, or the bytes of a large array that it refers to."""

    digest: str
    data: Bytes


def pack(cargo: Any) -> list[Piece]:
    """The pickle comes first. Arrays are not copied."""
    large: list[memoryview] = []

    def stays_inside(buffer: pickle.PickleBuffer) -> bool:
        if is_large := buffer.raw().nbytes >= LARGE_BYTES:
            large.append(buffer.raw())
        return not is_large

    try:
        with _own_modules_by_value():
            head = cloudpickle.dumps(cargo, 5, stays_inside)
    except (pickle.PicklingError, TypeError) as error:
        raise UsageError(f"the kernel or its cases hold something that cannot be sent: {error}") from None
    return [Piece(xxhash.xxh3_128_hexdigest(one), np.frombuffer(one, np.uint8)) for one in (head, *large)]


def unpack(pieces: Sequence[Bytes]) -> Any:
    """The cargo, whose large arrays are read-only views of the pieces, since later calls use those too."""
    head, *large = pieces
    # Equal arrays arrive as one piece, but tensors that did not alias must not come to.
    apart = [data.copy() if any(data is one for one in large[:i]) else data for i, data in enumerate(large)]
    return pickle.loads(head.data, buffers=[data.data.toreadonly() for data in apart])


@contextlib.contextmanager
def _own_modules_by_value() -> Iterator[None]:
    """Pickle the functions of the user's own modules whole. By default only their names would go."""
    folders = [sysconfig.get_path("stdlib"), *site.getsitepackages(), str(_PACKAGE)]
    installed = [Path(folder).resolve() for folder in folders]
    with _registering:
        already = cloudpickle.list_registry_pickle_by_value()
        own = [
            module
            for name, module in list(sys.modules.items())
            if (file := getattr(module, "__dict__", {}).get("__file__"))
            and vars(module).get("__name__") == name
            and name not in already
            and _is_own(str(file), *installed)
        ]
        for module in own:
            cloudpickle.register_pickle_by_value(module)
        try:
            yield
        finally:
            for module in own:
                cloudpickle.unregister_pickle_by_value(module)


@cache
def _is_own(file: str, *installed: Path) -> bool:
    path = Path(file).resolve()
    is_package = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return path.suffix == ".py" and not is_package and not any(map(path.is_relative_to, installed))


def release() -> str:
    """All that two processes must have in common for one to read the other's pickles."""
    return f"vkkit {vkkit.__version__} (source {_source_digest()}) on Python {python_of(sys.hexversion)}"


def python_of(hexversion: int) -> str:
    return f"{hexversion >> 24}.{hexversion >> 16 & 0xFF}"


@cache
def _source_digest() -> str:
    """Two checkouts can state one version and still differ."""
    texts = (path.read_bytes().replace(b"\r\n", b"\n") for path in _PACKAGE.rglob("*.py"))
    return hashlib.sha256(b"".join(sorted(hashlib.sha256(text).digest() for text in texts))).hexdigest()[:8]

"""Packing Python values into push-constant and uniform blocks."""

from __future__ import annotations

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from vkkit.errors import UsageError
from vkkit.model.case import brief
from vkkit.spirv.interface import Array, Pointer, Scalar, Struct, Type
from vkkit.tensor.types import tensor_type


def scalar_bytes(declared: Scalar, value: Any, name: str) -> bytes:
    """A number as the declared type. `name` stands for it in errors."""
    if isinstance(value, np.ndarray | np.generic) and value.shape == ():
        value = value.item()
    if not isinstance(value, numbers.Real):
        raise UsageError(f"{name} is declared {declared}, but got {brief(value)}")
    if declared.name == "bool":
        if value not in (0, 1):
            raise UsageError(f"{name} is declared bool, but got {value}")
        return int(bool(value)).to_bytes(4, "little")
    kind = tensor_type(declared.name)
    try:
        if not kind.integer:
            with np.errstate(over="raise"):
                return np.array(float(value)).astype(kind.storage).tobytes()
        if not isinstance(value, numbers.Integral):
            raise UsageError(f"{name} is declared {declared}, but got the float {value}")
        return int(value).to_bytes(declared.size, "little", signed=kind[0] == "i")
    except (OverflowError, FloatingPointError):
        raise UsageError(f"{name} is declared {declared}, which cannot hold {value}") from None


def pack(into: bytearray, offset: int, declared: Type, value: Any, name: str) -> None:
    """Write a value at `offset`.

    A vector or array takes a sequence, a matrix takes its columns, and a struct a dict or a sequence.
    """
    match declared:
        case Scalar():
            into[offset : offset + declared.size] = scalar_bytes(declared, value, name)
        case Pointer():
            pack(into, offset, Scalar("u64", 8), getattr(value, "address", value), name)
        case Array():
            for i, item in enumerate(_items(value, declared.count or 0, declared, name)):
                pack(into, offset + i * declared.stride, declared.element, item, f"{name}[{i}]")
        case Struct():
            names = [member.name for member in declared.members]
            if isinstance(value, Mapping):
                if set(value) != set(names):
                    raise UsageError(f"{name} has the members {names}, but got {list(value)}")
                value = [value[member] for member in names]
            for member, item in zip(declared.members, _items(value, len(names), declared, name), strict=True):
                pack(into, offset + member.offset, member.type, item, f"{name}.{member.name}")


def _items(value: Any, count: int, declared: Type, name: str) -> list[Any]:
    value = getattr(value, "_values", value)  # the array behind a TensorFacts
    if (
        not isinstance(value, list | tuple | np.ndarray)
        or getattr(value, "ndim", 1) == 0
        or len(value) != count
    ):
        raise UsageError(f"{name} is declared {declared} and takes {count} values, but got {brief(value)}")
    return list(value)

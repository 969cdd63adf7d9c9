"""Tensors of structs. Each *field*, which is a member that holds numbers, is a strided tensor of its own.

A field's name is the tensor's and the members' that lead to it, joined by dots: "hits.box.corner".
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from vkkit.tensor.tensor import Layout, Shape, dense_strides
from vkkit.tensor.types import Array, tensor_type

# NumPy's arrays have no stride of their own, so an element with padding after it, such as a column of a
# mat3, is wrapped in a struct with this one member. It is left out of the field's name.
PADDED = "_"


def _joined(name: str, member: str, struct: np.dtype[Any]) -> str:
    return name if struct.names == (PADDED,) else f"{name}.{member}"


def _holds_numbers(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biuf" or dtype.name == "bfloat16"


def field_arrays(name: str, values: Array) -> dict[str, Array]:
    """A view of each field, by its name. An array of numbers is its own only field."""
    if not values.dtype.names:
        return {name: values} if _holds_numbers(values.dtype) else {}
    members = (field_arrays(_joined(name, one, values.dtype), values[one]) for one in values.dtype.names)
    return {field: array for found in members for field, array in found.items()}


def field_layouts(name: str, layout: Layout) -> dict[str, Layout]:
    """Where each field lies in the tensor's base. One that no shader could align is left out."""
    if not layout.dtype.struct:
        return {name: layout}
    size, found = layout.dtype.block_bytes, {}
    strides = tuple(stride * size for stride in layout.strides)
    for field, dtype, shape, steps, offset in _fields(name, layout.dtype.storage, layout.shape, strides, 0):
        unit = dtype.itemsize
        if not any(count % unit for count in (*steps, offset, size)):
            found[field] = replace(
                layout,
                dtype=tensor_type("u8" if dtype.kind == "b" else dtype),
                shape=shape,
                strides=tuple(step // unit for step in steps),
                offset=(layout.offset * size + offset) // unit,
            )
    return found


def _fields(
    name: str, dtype: np.dtype[Any], shape: Shape, strides: Shape, offset: int
) -> Iterator[tuple[str, np.dtype[Any], Shape, Shape, int]]:
    """Each field's name, type and shape, and its strides and offset in bytes."""
    if dtype.subdtype:
        element, counts = dtype.subdtype
        steps = (step * element.itemsize for step in dense_strides(counts))
        yield from _fields(name, element, (*shape, *counts), (*strides, *steps), offset)
    elif dtype.names and dtype.fields:
        for member in dtype.names:
            kind, start = dtype.fields[member][:2]
            yield from _fields(_joined(name, member, dtype), kind, shape, strides, offset + start)
    elif _holds_numbers(dtype):
        yield name, dtype, shape, strides, offset

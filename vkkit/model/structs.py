"""Matching NumPy's structured types with the structs that a shader declares."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from vkkit.errors import UsageError
from vkkit.spirv.interface import Array, Pointer, Scalar, Struct, Type
from vkkit.tensor.structs import PADDED, field_layouts
from vkkit.tensor.tensor import byte_span, empty
from vkkit.tensor.types import TensorType, tensor_type


def declared_struct(declared: Type) -> TensorType | None:
    """The type of the structs that fill a buffer, or None if it holds none that NumPy can describe.

    A member without a name is called by its position, as NumPy would: "f0", "f1".
    """
    element, size = declared, declared.size
    while isinstance(element, Array):
        size, element = element.stride, element.element
    try:
        return tensor_type(_numpy_type(element, size)) if isinstance(element, Struct) else None
    except ValueError:  # a row-major matrix, or an array with no length
        return None


def _numpy_type(declared: Type, size: int) -> np.dtype[Any]:
    """`size` is the bytes that a struct takes, with any padding at its end."""
    match declared:
        case Scalar():
            plain = declared.name[1:].isdigit() or declared.name == "bf16"
            return tensor_type(declared.name if plain else f"u{8 * declared.size}").storage
        case Pointer():
            return np.dtype(np.uint64)
        case Array():
            element = _numpy_type(declared.element, declared.stride)
            if element.itemsize != declared.stride:
                element = np.dtype({"names": [PADDED], "formats": [element], "itemsize": declared.stride})
            return np.dtype((element, (declared.count or -1,)))
        case Struct():
            formats = [_numpy_type(member.type, member.type.size) for member in declared.members]
            offsets = [member.offset for member in declared.members]
            ends = (offset + one.itemsize for offset, one in zip(offsets, formats, strict=True))
            names = [member.name or f"f{number}" for number, member in enumerate(declared.members)]
            return np.dtype(
                {"names": names, "formats": formats, "offsets": offsets, "itemsize": max(size, *ends)}
            )


def _spans(name: str, kind: TensorType) -> dict[str, tuple[int, int]]:
    """The bytes of one struct that each of its fields spans."""
    return {field: byte_span(one) for field, one in field_layouts(name, empty((), kind)).items()}


def stored_struct(name: str, kind: TensorType, declared: Sequence[Type], reference_only: bool) -> TensorType:
    """The type in which structs of type `kind` lie in a buffer. `elements.stored_type` has the arguments.

    A reference needs only the shader's names for its fields. Any other struct must have the shader's layout.
    """
    structs = {one: found for one in declared if (found := declared_struct(one))}
    given = _spans(name, kind)
    for struct in structs.values() if reference_only else ():
        known = _spans(name, struct)
        if given.keys() <= known.keys() or given.keys() > known.keys():  # a check warns of the difference
            return struct
    arrays = [one for one in declared if isinstance(one, Array) and isinstance(one.element, Struct)]
    sized = [one for one in arrays if one.stride == kind.block_bytes]
    declaration = "".join(f" The shader declares {structs[one]}." for one in arrays[:1] if one in structs)
    if arrays and not sized:  # NumPy does not pad, as GLSL does after a vec3
        need = f"one of {arrays[0]} has {arrays[0].stride}"
        raise UsageError(f"a record of {name} has {kind.block_bytes} bytes, but {need}.{declaration}")
    if sized and not any(one not in structs or _agree(given, _spans(name, structs[one])) for one in sized):
        raise UsageError(f"{name} is {kind}, whose members lie at other offsets.{declaration}")
    return kind


def _agree(given: dict[str, tuple[int, int]], known: dict[str, tuple[int, int]]) -> bool:
    """Whether fields of the same name start at the same byte. NumPy's "f0" names no member."""
    named = (field for field in given.keys() & known.keys() if not field.rpartition(".f")[2].isdigit())
    return all(given[field][0] == known[field][0] for field in named)


def padding_fields(name: str, kind: TensorType, declared: Sequence[Type]) -> frozenset[str]:
    """The fields that lie wholly in the padding of the shader's struct, so that it cannot write them."""
    structs = [declared_struct(one) for one in declared]
    if not structs or not all(struct and struct.block_bytes == kind.block_bytes for struct in structs):
        return frozenset()
    members = [span for struct in filter(None, structs) for span in _spans(name, struct).values()]
    return frozenset(
        field
        for field, (start, end) in _spans(name, kind).items()
        if not any(start < high and low < end for low, high in members)
    )

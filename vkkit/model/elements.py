"""Matching a tensor's type with what a buffer declares."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from vkkit.errors import UsageError
from vkkit.spirv.interface import Array, Block, Pointer, Scalar, Struct, Type
from vkkit.tensor import types
from vkkit.tensor.types import TensorType, tensor_type

_WIDE = ("f64", "i64")  # NumPy's default types, which narrow to what the shader declares


def _scalar_names(declared: Type) -> set[str]:
    match declared:
        case Scalar():
            return {declared.name}
        case Pointer():
            return {"u64"}
        case Array():
            return _scalar_names(declared.element)
        case Struct():
            return {name for member in declared.members for name in _scalar_names(member.type)}


def block_contents(block: Block) -> Type:
    """The type that a tensor fills: the block's only member, or else the whole block."""
    members = block.type.members
    return members[0].type if len(members) == 1 and not members[0].offset else block.type


def only_scalar(declared: Type) -> TensorType | None:
    """The one scalar type that `declared` is made of. 8-bit floats have no tensor type, and take bytes."""
    names = _scalar_names(declared)
    return tensor_type(name) if len(names) == 1 and not (name := names.pop()).startswith("f8") else None


def _record_bytes(declared: Type) -> int:
    """The stride of the buffer's last array, or else its whole size."""
    if isinstance(declared, Struct) and declared.members:
        return _record_bytes(declared.members[-1].type) if len(declared.members) == 1 else declared.size
    return declared.stride if isinstance(declared, Array) else declared.size


def _holds_packed(kind: TensorType, declared: Type) -> bool:
    """Whether a buffer declared so can hold packed `kind` for the shader to unpack, as uint holds f16."""
    scalar = only_scalar(declared)
    if scalar is None:
        return kind == "u8" or (kind.quantized and _record_bytes(declared) % kind.block_bytes == 0)
    if kind.quantized or kind in ("f16", "bf16"):
        return scalar[0] == "u" or (kind.quantized and scalar.integer)
    narrower = kind.integer and scalar.integer and kind.block_bytes < scalar.block_bytes
    return narrower and kind.block_bytes <= 2 and (scalar[0] == "u" or kind == "i8")


def stored_type(name: str, kind: TensorType, declared: Sequence[Type], reference_only: bool) -> TensorType:
    """The type in which a tensor of type `kind` goes to a buffer.

    Several blocks may share the binding. `declared` has the type of each, with the one that the tensor
    is named after first. `reference_only` says that the case has only a reference for the tensor, whose
    precision says nothing of the output's.
    """
    scalars = [scalar for one in declared if (scalar := only_scalar(one))]
    packed = any(_holds_packed(kind, one) for one in declared)
    if reference_only:
        if scalars and not (packed and not kind.integer and kind not in scalars):
            return scalars[0]
    elif kind in _WIDE:
        for scalar in scalars:
            if scalar.integer == kind.integer or kind == "i64":
                return scalar
    if kind in scalars or packed:
        return kind
    for scalar in scalars:
        if kind.integer and scalar.integer and scalar.block_bytes == kind.block_bytes:
            return scalar  # it differs only in sign, and `converted` checks that the values fit
    wanted = " or ".join(dict.fromkeys(map(_described, declared)))
    advice = "Give its type with vkkit.empty()." if reference_only else "Convert it, or declare another type."
    raise UsageError(f"{name} is {kind}, but the shader declares {wanted}. {advice}")


def _described(declared: Type) -> str:
    if isinstance(declared, Struct) and len(declared.members) == 1:
        declared = declared.members[0].type
    return str(declared) if only_scalar(declared) else f"{declared} of {_record_bytes(declared)} bytes"


def converted(name: str, values: types.Array, kind: TensorType) -> types.Array:
    """The values as `kind`. Floats are rounded. It is an error if an integer changes or a float overflows."""
    if values.dtype == kind.storage:
        return values
    with np.errstate(over="ignore", invalid="ignore"):
        result = values.astype(kind.storage)
        if kind.integer:
            lost = (values < np.iinfo(kind.storage).min) | (values > np.iinfo(kind.storage).max)
        else:
            lost = np.isinf(result) & ~np.isinf(values) if types.is_float(values) else result != values
    if lost.any():
        raise UsageError(f"{name} holds {values[lost].flat[0]}, which does not fit the declared type {kind}")
    return result

"""The push-constant blocks that many of ggml's shaders share, as functions of the context by member name."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from vkkit.ops.shader import shape_of

_AXES = 4
# What the shaders divide an index by: the product of this many of the fastest axes.
_DIVISORS = {"012": 3, "01": 2, "0": 1}
# The general-purpose members. An op that uses one binds it to the name of a value of the case.
PARAMETERS: Mapping[str, Any] = dict.fromkeys(("param1", "param2", "param3", "param4"), 0)


def strides_of(tensor: Any) -> list[int]:
    """ggml's `nb` divided by the type's size: in blocks, and the fastest axis first."""
    strides = [math.ceil(stride / tensor.dtype.block_size) for stride in tensor.strides[::-1]] or [1]
    blocks = shape_of(tensor)
    blocks[0] //= tensor.dtype.block_size
    while len(strides) < _AXES:
        strides.append(strides[-1] * blocks[len(strides) - 1])
    return strides


def _extent(name: str, axis: int, a: Any) -> int:
    return shape_of(getattr(a, name))[axis]


def _stride(name: str, axis: int, a: Any) -> int:
    return strides_of(getattr(a, name))[axis]


def axes(number: int, name: str) -> dict[str, Any]:
    """The members for one tensor's extents and strides: ne00 to ne03 and nb00 to nb03 for the number 0."""
    return {
        f"{stem}{number}{axis}": partial(describe, name, axis)
        for stem, describe in (("ne", _extent), ("nb", _stride))
        for axis in range(_AXES)
    }


def extents(name: str, members: str) -> dict[str, Any]:
    """Members with names of their own for a tensor's extents, from the fastest axis on."""
    return {member: partial(_extent, name, axis) for axis, member in enumerate(members.split())}


def _shift(divisor: int) -> int:
    return max(0, divisor - 1).bit_length()


def _multiplier(divisor: int) -> int:
    """n / d is (mulhi(n, multiplier) + n) >> shift: Granlund and Montgomery's division by a constant."""
    return (1 << 32) * ((1 << _shift(divisor)) - divisor) // divisor + 1


def division(stem: str, divisor: Callable[[Any], int]) -> dict[str, Any]:
    """The two members with which a shader divides by one number."""
    return {f"{stem}mp": lambda a: _multiplier(max(1, divisor(a))), f"{stem}L": lambda a: _shift(divisor(a))}


def _inner_size(name: str, fastest: int, a: Any) -> int:
    return math.prod(shape_of(getattr(a, name))[:fastest])


def _packed_shifts(name: str, a: Any) -> int:
    return int.from_bytes(
        bytes(_shift(_inner_size(name, count, a)) for count in _DIVISORS.values()), "little"
    )


def divisions(number: int, name: str) -> dict[str, Any]:
    """The members with which a shader divides an index by the extents of a tensor."""
    members: dict[str, Any] = {f"ne{number}_Ls": partial(_packed_shifts, name)}
    for digits, fastest in _DIVISORS.items():
        members |= division(f"ne{number}_{digits}", partial(_inner_size, name, fastest))
    return members


def plain(count: Any) -> dict[str, Any]:
    """The block of the simplest shaders, with a count of elements and no shapes."""
    return {"KX": count, "KY": 0, **PARAMETERS}


def unary(source: str = "x") -> dict[str, Any]:
    """The block of the shaders with one input."""
    return {
        "ne": lambda a: a.dst.size,
        "misalign_offsets": lambda a: getattr(a, source).misalignment << 16 | a.dst.misalignment,
        **axes(0, source),
        **axes(1, "dst"),
        **divisions(0, source),
        **divisions(1, "dst"),
        **PARAMETERS,
    }


def binary(first: str, second: str) -> dict[str, Any]:
    """The block of the shaders with two inputs."""

    def misalignments(a: Any) -> int:
        one, other, result = (int(getattr(a, name).misalignment) for name in (first, second, "dst"))
        return one << 16 | other << 8 | result

    return {
        "ne": lambda a: getattr(a, first).size,
        "misalign_offsets": misalignments,
        **axes(0, first),
        **axes(1, second),
        **axes(2, "dst"),
        **PARAMETERS,
    }

"""The kinds of values that every library family offers, as its size `values`.

Formulas break in a few ways: they overflow, underflow, cancel, meet a zero or a tie, or cross a threshold.
Each kind here provokes some of those, whatever the op. An op only states how large its inputs may be.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar, cast

import numpy as np

from vkkit.model.draw import Draw
from vkkit.ops.operands import choice
from vkkit.ops.precision import peak
from vkkit.tensor.tensor import Tensor
from vkkit.tensor.types import Array, float_info, tensor_type

ORDINARY = "ordinary"
WHOLE_RANGE = math.inf  # whatever the type holds
LARGEST = 1e38  # two of them can be added in f32
LARGEST_FACTOR = 1e15  # a hundred million products of two can be added in f32
_SMALLEST = 1e-36
_LARGE_WEIGHT = 1000
_COMMON_EXPONENTS = 10  # most thresholds of a formula lie between 2^-10 and 2^10
_LANDMARKS = (
    *(0, 0.5, 1, 1.5, 2, 2.5, 3, 3.5),  # ties of rounding to an integer
    *(2.0**22 + 0.5, 2.0**23, 2.0**23 + 1, 2.0**24, 2.0**31, 2.0**32, 2.0**64),  # the ends of integers
    *(11.1, 17, 20, 44.5, 87, 88, 89, 100, 104, 710),  # where exp() saturates a sum or leaves a type's range
    *(1 + odd * 2.0**-bits for bits in (11, 8) for odd in (1, 3)),  # ties of f16 and bf16, down and up
    *(2.0**-25, 3 * 2.0**-25, 2.0**-24, 2.0**-15 + 2.0**-25, 2.0**-14, 65504, 65536),  # f16's ends
)
Drawn = TypeVar("Drawn", Array, Tensor)


@dataclass(frozen=True)
class _Rows:
    """What a kind makes its values from."""

    rng: np.random.Generator
    unit: Array  # the ordinary values as rows, scaled to lie between -1 and 1
    limit: float  # the largest magnitude

    def magnitudes(self, shape: tuple[int, ...]) -> Array:
        """Spread evenly over the exponents: half over the common ones, and half over all."""
        common = self.rng.uniform(-_COMMON_EXPONENTS, _COMMON_EXPONENTS, shape)
        every = self.rng.uniform(math.log2(_SMALLEST), math.log2(self.limit), shape)
        return np.minimum(np.exp2(np.where(self.rng.random(shape) < 0.5, common, every)), self.limit)

    def for_each_row(self, *first: float) -> Array:
        """A column of magnitudes that starts with the given ones."""
        column = self.magnitudes((len(self.unit), 1))
        column[: len(first), 0] = first[: len(column)]
        return column


def _magnitudes(rows: _Rows) -> Array:
    """Each element has a magnitude of its own."""
    return np.asarray(np.copysign(rows.magnitudes(rows.unit.shape), rows.unit))


def _landmarks(rows: _Rows) -> Array:
    """Zeros, ties and the thresholds of the float types, with their neighbours in f32 and both signs."""
    marks = np.array(_LANDMARKS, np.float32)
    marks = np.concatenate([marks, np.nextafter(marks, -marks), np.nextafter(marks, 2 * marks), [rows.limit]])
    return np.asarray(np.copysign(rows.rng.choice(marks, rows.unit.shape), rows.unit))


def _scaled_rows(rows: _Rows) -> Array:
    """Each row has a magnitude of its own, and one is all zeros."""
    return np.asarray(rows.unit * rows.for_each_row(1, rows.limit, 1e-3, 0, _SMALLEST))


def _offset_rows(rows: _Rows) -> Array:
    """Each row has one sign, and lies more or less closely around its mean. Some are constant."""
    turn = np.arange(len(rows.unit))[:, None]
    spreads = np.array([1e-3, 0.5, 1e-4, 0, 1 / 32])[turn % 5]
    ends = rows.for_each_row(3, rows.limit, rows.limit, 0.1, 300) * np.where(turn % 2, 1, -1)
    return np.asarray(ends * (1 - spreads * np.abs(rows.unit)))


def _integers(rows: _Rows) -> Array:
    """Small whole numbers: many are equal, and their sums are exact."""
    return np.asarray(np.rint(4 * rows.unit))


def _sparse(rows: _Rows) -> Array:
    """Zeros, but for a few elements of each row. One of those is large: the last, the first, or any."""
    count, length = rows.unit.shape
    values = np.where(rows.rng.random((count, length)) < min(0.25, 8 / length), rows.unit, 0)
    places = np.asarray(rows.rng.integers(length, size=count))
    places[::8], places[1::8] = length - 1, 0
    values[np.arange(count), places] = np.resize([1000, 1000, -1000, 1000, 2], count)
    return values


_KINDS: dict[str, Callable[[_Rows], Array] | None] = {
    ORDINARY: None,
    "magnitudes": _magnitudes,
    "landmarks": _landmarks,
    "scaled-rows": _scaled_rows,
    "offset-rows": _offset_rows,
    "integers": _integers,
    "sparse": _sparse,
}
VALUES = list(_KINDS)


def of_kind(kind: str, draw: Draw, ordinary: Drawn, limit: float) -> Drawn:
    """Values of that kind in place of drawn ones, with their shape and type, and no larger than `limit`.

    None is subnormal. Quantized weights are random bytes already, so every kind only makes them large.
    """
    make = choice("values", kind, _KINDS)
    if make is None or not ordinary.size:
        return ordinary
    if isinstance(ordinary, Tensor):
        return cast("Tensor", draw(ordinary.shape, ordinary.dtype, -_LARGE_WEIGHT, _LARGE_WEIGHT))
    info = float_info(tensor_type(ordinary.dtype))
    limit = min(limit, float(info.max))
    rows = ordinary.astype(np.float64).reshape(-1, ordinary.shape[-1])
    values = make(_Rows(np.random.default_rng(draw(1, "u32")), rows / (peak(rows) or 1), limit))
    values = np.clip(values, -limit, limit) * (np.abs(values) >= float(info.smallest_normal))
    return np.asarray(values.astype(ordinary.dtype).reshape(ordinary.shape))

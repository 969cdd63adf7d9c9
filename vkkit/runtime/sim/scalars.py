"""Formulas on plain scalars that NumPy lacks, or defines differently from SPIR-V."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from vkkit.runtime.sim.lanes import Scalar, Value, signed, unsigned
from vkkit.runtime.sim.types import DType

Formula = Callable[..., Scalar]
# The instructions that pack floats as normalised integers, and the type of those.
NORMALISED: dict[str, DType] = {
    "PackSnorm4x8": np.dtype("i1"),
    "PackUnorm4x8": np.dtype("u1"),
    "PackSnorm2x16": np.dtype("i2"),
    "PackUnorm2x16": np.dtype("u2"),
}
_REVERSED_BYTES = np.array([int(f"{byte:08b}"[::-1], 2) for byte in range(256)], np.uint8)


def as_signed(function: Formula) -> Formula:
    def apply(*args: Scalar) -> Scalar:
        result = function(*map(signed, args))
        return result if result.dtype == bool else unsigned(result)

    return apply


def truncated_quotient(a: Scalar, b: Scalar) -> Scalar:
    return np.floor_divide(np.subtract(a, np.fmod(a, b)), b)


def float_modulo(a: Scalar, b: Scalar) -> Scalar:
    return a - b * np.floor(a / b)


def shift(function: Formula) -> Formula:
    """A count that is too large gives an undefined value. Hardware takes its low bits, and so do we."""
    return lambda base, count: function(base, (count & 8 * base.itemsize - 1).astype(base.dtype))


def _ones(count: Scalar, dtype: DType) -> Scalar:
    """A mask of the low `count` bits. NumPy shifts everything out when the count is the whole width."""
    return ~np.left_shift(~dtype.type(0), count.astype(dtype))


def bit_field_insert(base: Scalar, field: Scalar, offset: Scalar, count: Scalar) -> Scalar:
    offset = offset.astype(base.dtype)
    mask = np.left_shift(_ones(count, base.dtype), offset)
    return base & ~mask | np.left_shift(field, offset) & mask


def bit_field_extract(base: Scalar, offset: Scalar, count: Scalar) -> Scalar:
    return np.right_shift(base, offset.astype(base.dtype)) & _ones(count, base.dtype)


def signed_bit_field_extract(base: Scalar, offset: Scalar, count: Scalar) -> Scalar:
    field, mask = bit_field_extract(base, offset, count), _ones(count, base.dtype)
    return np.where(field > mask >> 1, field | ~mask, field)


def bit_reverse(base: Scalar) -> Scalar:
    octets = np.atleast_1d(base).byteswap().view(np.uint8)
    return _REVERSED_BYTES[octets].view(base.dtype).reshape(base.shape)


def highest_bit(base: Scalar) -> Scalar:
    """The index of the highest set bit, or -1. Defined for 32 bits only, which a double holds exactly."""
    return (np.frexp(base.astype(np.float64))[1] - 1).astype(base.dtype)


def lowest_bit(base: Scalar) -> Scalar:
    return highest_bit(base & np.negative(base))


def to_integer(value: Scalar, dtype: DType) -> Scalar:
    """Out of range the result is undefined. GPUs saturate and take NaN for 0, and so do we."""
    ends, wide = np.iinfo(dtype), np.nan_to_num(value.astype(np.float64))
    inside = np.clip(wide, ends.min, np.nextafter(float(ends.max + 1), 0)).astype(dtype)
    return unsigned(np.where(wide >= float(ends.max), dtype.type(ends.max), inside))


def to_float_toward_zero(value: Scalar, dtype: DType) -> Scalar:
    nearest = value.astype(dtype)
    too_far = np.abs(nearest.astype(np.float64)) > np.abs(value.astype(np.float64))
    return np.subtract(unsigned(nearest), too_far).view(dtype)


def quantize_to_half(value: Scalar) -> Scalar:
    half = value.astype(np.float16)
    return np.where(np.abs(half) < np.finfo(np.float16).smallest_normal, half * 0, half).astype(value.dtype)


def pack_normalised(name: str, value: Value, rounded: Formula) -> Scalar:
    """The word that one of the NORMALISED instructions makes, if `rounded` is how it rounds."""
    part = NORMALISED[name]
    low, word = -1 if part.kind == "i" else 0, np.uint32(0)
    for i, x in enumerate(value):
        level = rounded(np.fmin(np.fmax(x, low), 1) * np.iinfo(part).max).astype(part)
        word = word | unsigned(level).astype(np.uint32) << 8 * part.itemsize * i
    return word


def fused_multiply_add(a: Scalar, b: Scalar, c: Scalar) -> Scalar:
    return (np.multiply(a, b, dtype=np.float64) + c).astype(a.dtype)


def integer_products(a: Value, b: Value, first: str, second: str) -> list[Scalar]:
    """The terms of a dot product in 64 bits. `first` and `second` are "i" or "u". A word holds four bytes."""

    def components(value: Value, kind: str) -> list[Scalar]:
        parts = value if value[1:] else [(value[0] >> at).astype(np.uint8) for at in range(0, 32, 8)]
        return [part.view(f"{kind}{part.itemsize}") for part in parts]

    pairs = zip(components(a, first), components(b, second), strict=True)
    return [np.multiply(x, y, dtype=np.int64, casting="unsafe") for x, y in pairs]


def high_product(a: Scalar, b: Scalar) -> Scalar:
    """The upper half of the product, with the operands' own signedness."""
    if a.itemsize == 8:
        exact = np.asarray(a).astype(object) * np.asarray(b).astype(object)
        return np.asarray(exact >> 64).astype(a.dtype)
    wide = f"{a.dtype.kind}{2 * a.itemsize}"
    return (np.multiply(a, b, dtype=wide) >> 8 * a.itemsize).astype(a.dtype)

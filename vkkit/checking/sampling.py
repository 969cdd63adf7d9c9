"""Cheap estimates of an array's magnitudes."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from vkkit.tensor.types import Array

_SAMPLE = 8192


@lru_cache(maxsize=16)
def sample_indices(size: int) -> Array:
    """Flat indices, which are the same for all arrays of one size."""
    return np.arange(size) if size <= _SAMPLE else np.random.default_rng(0).integers(0, size, _SAMPLE)


def gathered(array: Array, flat: Array) -> Array:
    """The elements at these flat indices, as float64."""
    return np.asarray((array.reshape(-1) if array.flags.c_contiguous else array.flat)[flat], np.float64)


def sample_of(array: Array) -> Array:
    return gathered(array, sample_indices(array.size))


def is_wide(array: Array) -> bool:
    """Whether it was computed in float64, and not just converted to it.

    Whole numbers and halves fit a float32 too, so a converted array must also use all of that type's digits.
    """
    if array.itemsize != 8:
        return False
    sample = sample_of(array)
    with np.errstate(all="ignore"):
        narrow = sample.astype(np.float32)
    return not (np.array_equal(narrow, sample, equal_nan=True) and (narrow.view(np.uint32) & 1).any())


class Magnitudes(NamedTuple):
    """Of the distinct magnitudes in a sample, so that zeros and a mask's constant count for little."""

    median: float
    upper_quartile: float
    peak: float
    distinct: int


def magnitudes_of(sample: Array) -> Magnitudes:
    fraction, exponent = np.frexp(np.abs(sample))
    distinct = np.unique(np.ldexp(np.round(fraction * 2**14), exponent - 14))  # x - 1e9 is one value too
    distinct = distinct[np.isfinite(distinct) & (distinct > 0)]
    if not distinct.size:
        return Magnitudes(0.0, 0.0, 0.0, 0)
    last = distinct.size - 1
    return Magnitudes(
        float(distinct[last // 2]), float(distinct[3 * last // 4]), float(distinct[last]), last + 1
    )

"""The error of each element in one tile of an output."""

from __future__ import annotations

import math
import threading
from typing import Any, NamedTuple

import numpy as np

from vkkit.checking.tolerance import Bound
from vkkit.tensor.types import Array

TILE = 1 << 18  # elements; with fewer, threads spend their time passing the interpreter's lock around
_TINY = float(np.finfo(np.float64).smallest_subnormal)


class Errors(NamedTuple):
    """Each element's errors. The arrays are scratch memory, which this thread's next call overwrites."""

    absolute: Array
    magnitude: Array  # of the reference
    ulps: Array
    excess: Array  # the error over what is allowed
    non_finite: int  # how many are rightly NaN or infinite


class _Scratch(threading.local):
    """Reusable temporaries. Fresh ones would cost more in page faults than the arithmetic does."""

    def __init__(self) -> None:
        self._rows = np.empty((5, TILE * 8), np.uint8)

    def like(self, model: Array, row: int, dtype: Any) -> Array:
        return np.reshape(self._rows[row].view(dtype)[: model.size], model.shape)


_scratch = _Scratch()


def _steps_between(actual: Array, rounded: Array) -> Array:
    """How many representable values lie from one to the other."""
    signed, unsigned = f"i{actual.itemsize}", f"u{actual.itemsize}"
    steps = _scratch.like(actual, 4, signed)
    if actual.dtype.kind in "iu":
        return np.asarray(np.maximum(actual, rounded) - np.minimum(actual, rounded)).view(unsigned)
    a, b = actual.view(signed), rounded.view(signed)
    across_zero = np.bitwise_xor(a, b, out=steps) < 0
    np.abs(np.subtract(a, b, out=steps), out=steps)
    if across_zero.any():
        magnitude_bits = np.iinfo(signed).max
        steps[across_zero] = (a[across_zero] & magnitude_bits) + (b[across_zero] & magnitude_bits)
    return steps.view(unsigned)


def element_errors(
    actual: Array, expected: Array, unwritten: Array | None, bound: Bound, atols: Array | None = None
) -> Errors:
    """For at most TILE elements, with NumPy's floating-point warnings off. `atols` replaces `bound.atol`."""
    integer = actual.dtype.kind in "iu"
    rounded = _scratch.like(actual, 3, actual.dtype)
    rounded[...] = np.rint(expected) if integer and expected.dtype.kind == "f" else expected
    ulps = _steps_between(actual, rounded)
    absolute, magnitude, excess = (_scratch.like(actual, row, np.float64) for row in range(3))
    absolute[...], magnitude[...] = actual, expected
    absolute -= magnitude
    np.abs(absolute, out=absolute)
    np.abs(magnitude, out=magnitude)
    if integer:
        # float64 cannot tell neighbouring 64-bit integers apart; a reference may not fit the type.
        ulps = absolute = np.where(rounded == expected, ulps, absolute)
    non_finite = 0
    if unwritten is not None or not np.isfinite(absolute.max()):
        ulps = ulps.astype(np.float64)
        special = ~np.isfinite(absolute)
        # An infinity is right where the reference is one, or is too large for the output's type.
        agree = (actual[special] == rounded[special]) | (
            np.isnan(actual[special]) & np.isnan(expected[special])
        )
        absolute[special] = ulps[special] = np.where(agree, 0, np.inf)
        non_finite = int(np.count_nonzero(agree))
        magnitude[special & ~(np.isfinite(magnitude) & (absolute > 0))] = 0
    if math.isinf(bound.atol):
        excess = np.where(np.isinf(absolute), np.inf, 0)
    else:
        np.multiply(magnitude, bound.rtol, out=excess)
        excess += np.maximum(bound.atol if atols is None else atols, _TINY)
        np.divide(absolute, excess, out=excess)
    if bound.stated.ulp is not None:
        np.maximum(excess, ulps / max(bound.stated.ulp, 0.5), out=excess)
    if unwritten is not None:
        absolute[unwritten] = ulps[unwritten] = magnitude[unwritten] = 0
        excess[unwritten] = np.inf
    return Errors(absolute, magnitude, ulps, excess, non_finite)

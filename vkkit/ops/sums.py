"""How far a correct f32 sum may be from the exact one, in whatever order a shader adds.

An addition errs by up to one ULP of its result, because Vulkan may round it in either direction. So a sum's
error follows from the size of its partial sums. If the terms share a sign, those grow with the count. If the
terms cancel, they grow only with its square root. Adding a zero is exact.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from vkkit.ops.precision import FLUSH, ULP, Reference, peak
from vkkit.tensor.tensor import Tensor
from vkkit.tensor.types import Array

# In a row, a chain of more additions than this is taken to round to the nearest. To allow for a million
# roundings towards zero would let any sum of positive terms be 6% off.
_LONGEST_CHAIN = 8192
_PARTS = 8  # a sum is looked at after each eighth of its terms
_STRETCHES = 32  # of a long loop; errors may cancel within one, but not between them
_LANES = (2, 3, 4, 8, 32)  # invocations that take terms in turn; each may get terms of one sign
_EXACT_INTEGERS = 2.0**24


def _parts(length: int) -> list[slice]:
    return [slice(length * i // _PARTS, length * (i + 1) // _PARTS) for i in range(_PARTS)]


def _bound(total: Array, part_sums: Iterable[Array], magnitudes: Array, count: Array, chain: Array) -> Array:
    """The error of sums of `count` terms that are not zero, with up to `chain` additions in a row.

    `part_sums` gives the sum of each part of the terms in turn. `magnitudes` is the sum of their magnitudes.
    """
    # The mean partial sum, from whichever end that is larger. Of equal terms it is just over half the total.
    sizes = (np.maximum(np.abs(sums), np.abs(total - sums)) for sums in itertools.accumulate(part_sums))
    trend = 2 / 3 * sum(sizes) / _PARTS
    # Each level of a tree adds all the terms once. Beside the trend, partial sums wander as a random walk.
    levels, wander = np.log2(count + 1) + 4, np.sqrt(chain) / 2
    likely = chain * trend + (levels + wander) * magnitudes
    return np.asarray(ULP * np.minimum(likely, np.maximum(count - 1, 0) * magnitudes) + count * FLUSH)


def _serial_drift(terms: Array) -> Array:
    """What one f32 loop over each row loses when it rounds to the nearest, with no credit for luck.

    Equal terms round the same way each time, and small terms vanish beside a large sum. This shows both.
    """
    narrow = terms.astype(np.float32)
    errors = np.cumsum(narrow, axis=-1) - np.cumsum(narrow, axis=-1, dtype=np.float64)
    checkpoints = np.concatenate([errors[..., :: errors.shape[-1] // _STRETCHES], errors[..., -1:]], axis=-1)
    return np.asarray(np.abs(np.diff(checkpoints)).sum(axis=-1, keepdims=True))


def _dealt(terms: Array, lanes: int) -> Array:
    """Each row as `lanes` rows, which have taken its terms in turn."""
    padded = np.pad(terms, [*[(0, 0)] * (terms.ndim - 1), (0, -terms.shape[-1] % lanes)])
    return padded.reshape(*terms.shape[:-1], padded.shape[-1] // lanes, lanes).swapaxes(-1, -2)


def _lane_error(terms: Array, count: Array) -> Array:
    """What terms with a period add: they may cancel along the row, and yet grow within each lane."""
    totals, errors = _dealt(terms, math.lcm(*_LANES)).sum(axis=-1), []
    for lanes in _LANES:
        sizes = np.abs(_dealt(totals, lanes).sum(axis=-1)).sum(axis=-1, keepdims=True)
        opposed = sizes - np.abs(totals.sum(axis=-1, keepdims=True))
        errors.append(ULP * np.minimum(count // lanes, _LONGEST_CHAIN) * np.maximum(opposed, 0) / 2)
    return np.asarray(np.max(errors, axis=0))


def row_sums(terms: Array) -> Reference:
    """The sum of each row of float64 terms, as a last axis of 1, with a bound for each."""
    part_sums = (terms[..., part].sum(axis=-1, keepdims=True) for part in _parts(terms.shape[-1]))
    total, magnitudes = terms.sum(axis=-1, keepdims=True), np.abs(terms).sum(axis=-1, keepdims=True)
    count = np.count_nonzero(terms, axis=-1, keepdims=True)
    error = _bound(total, part_sums, magnitudes, count, np.minimum(count, _LONGEST_CHAIN))
    if terms.min(initial=0) < 0:
        error = error + _lane_error(terms, count)
    if terms.shape[-1] > _LONGEST_CHAIN:
        orders = [terms[..., None, ::-1], *(_dealt(terms, lanes) for lanes in (1, 2, 4))]
        error = error + 2 * np.max([_serial_drift(order).sum(axis=-2) for order in orders], axis=0)
    whole = (terms == np.rint(terms)).all(axis=-1, keepdims=True) & (magnitudes <= _EXACT_INTEGERS)
    return Reference(total, atol=np.where(whole, 0, error))


def relative_sum_error(terms: Array) -> Array:
    """For each row of terms that are not negative, the error bound of its sum as a share of that sum."""
    sums = row_sums(terms)
    return np.asarray(sums.atol / np.maximum(sums.values, FLUSH))


def products(w: Array, x: Array) -> Reference:
    """x @ w.T with a bound for each element, where NumPy can broadcast the batches."""
    columns = w.swapaxes(-1, -2)
    part_sums = (x[..., part] @ columns[..., part, :] for part in _parts(w.shape[-1]))
    total, magnitudes = x @ columns, np.abs(x) @ np.abs(columns)
    count = np.count_nonzero(x, axis=-1, keepdims=True)
    # Four more roundings of each term: the product, and scales that are applied in another order.
    error = _bound(total, part_sums, magnitudes, count, count) + 4 * ULP * magnitudes + count * FLUSH
    return Reference(total, atol=error)


def suits_f16(x: Tensor) -> bool:
    """Whether the largest magnitude is a normal f16, so that rounding x to f16 loses only f16's precision."""
    info = np.finfo(np.float16)
    return float(info.smallest_normal) <= peak(x.numpy()) <= float(info.max)


def products_of_halves(w: Array, x: Array) -> Reference:
    """The reference, with a tolerance that also covers rounding w, x or both to f16."""
    exact, columns = products(w, x), w.swapaxes(-1, -2)
    w_lost, x_lost = (operand.astype(np.float16) - operand for operand in (columns, x))
    effect = np.abs(x @ w_lost) + np.abs(x_lost @ columns) + np.abs(x_lost @ w_lost)
    # The matrix units may take a subnormal for zero.
    w_size, x_size = np.abs(columns), np.abs(x)
    w_small, x_small = (size * (size < np.finfo(np.float16).smallest_normal) for size in (w_size, x_size))
    return replace(exact, atol=exact.atol + effect + x_size @ w_small + x_small @ w_size)

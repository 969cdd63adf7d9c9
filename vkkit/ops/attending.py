"""The reference for attention, and how far a correct shader may be from it."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from vkkit.ops.operands import MAX_AXES
from vkkit.ops.precision import DIVISION, EXP_RANGE, FLUSH, ULP, Reference, exp_error, repeated, wide
from vkkit.ops.sums import products, products_of_halves
from vkkit.tensor.types import Array

FEW_QUERIES = 8  # up to so many are never rounded to f16
_TANH = 8 * ULP  # the absolute error of a tanh that is made from exp() and a division
_SMALLEST_TILE = 16  # keys; the sums may be rescaled once for each tile
_FEWEST_LANES = 4  # invocations among which a shader that sums in f16 is taken to share the keys
_DEVIATIONS = 4  # times the largest error, as a root of squares: about 7 standard deviations


class Coarseness(NamedTuple):
    """The relative errors of a shader that is coarser than f32."""

    operands: float = 0  # of each product of a query and a key
    logits: float = 0  # of the sums of those products, and of what is then done to a logit
    values: float = 0  # of the weights, the values and their sums
    smallest_weight: float = FLUSH  # the absolute error of a weight, where the largest is 1
    query_step: float = 0  # of an element of a query, as a share of the query's largest
    driver_tanh: bool = False  # a soft cap's error is a share of the cap, even for a small logit
    halves: bool = False  # the queries and the weights are rounded to f16, but every sum is f32


F32 = Coarseness()
HALVES = Coarseness(smallest_weight=2.0**-22, halves=True)


def slopes(heads: int, max_bias: float) -> Array:
    """ALiBi's factor of the mask for each head."""
    series, head = 1 << max(heads, 1).bit_length() - 1, np.arange(heads)
    return np.asarray(np.exp2(-max_bias * np.where(head < series, head + 1, head - series + 0.5) / series))


def attended(arguments: Mapping[str, Any], coarse: Coarseness = F32) -> Reference:
    """The reference for the arguments of `flash_attention`. It holds the logits of one head at a time."""
    shape = (*arguments["q"].shape[:-1], arguments["v"].shape[-1])
    q, k, v = (wide(arguments[name])[(None,) * (MAX_AXES - len(shape))] for name in "qkv")
    (batches, heads, queries, _), keys = q.shape, k.shape[2]
    mask = wide(arguments["mask"]) if "mask" in arguments else np.zeros(keys)
    mask = mask.reshape((1,) * (MAX_AXES - mask.ndim) + mask.shape)
    sinks = wide(arguments["sinks"]) if "sinks" in arguments else np.full(heads, -np.inf)
    slope = slopes(heads, arguments["max_bias"])
    # A shader may raise the first slope to a power, and so multiply that slope's error.
    slope_error = (2 * heads + 8 * abs(arguments["max_bias"]) + 4) * (ULP + coarse.logits)

    values, atol = np.zeros((2, batches, heads, queries, shape[-1]))
    for batch, head in np.ndindex(batches, heads):
        shared = batch // (batches // k.shape[0]), head // (heads // k.shape[1])
        logits, errors = _logits(q[batch, head], k[shared], arguments, coarse)
        bias = slope[head] * repeated(mask[batch % mask.shape[0], head % mask.shape[1]], logits.shape)
        errors = errors + np.abs(bias) * slope_error * bool(arguments["max_bias"])
        bias = np.where(bias <= np.finfo(np.float32).min, -np.inf, bias)
        # A sink is one more key, whose value is zero.
        logits = np.pad(logits + bias, [(0, 0), (0, 1)], constant_values=sinks[head])
        errors, padded = np.pad(errors, [(0, 0), (0, 1)]), np.pad(v[shared], [(0, 1), (0, 0)])
        values[batch, head], atol[batch, head] = _weighted_means(logits, errors, padded, coarse)
    return Reference(values.reshape(shape), DIVISION + 2 * ULP, atol.reshape(shape))


def _logits(q: Array, k: Array, arguments: Mapping[str, Any], coarse: Coarseness) -> tuple[Array, Array]:
    """One head's logits before the mask, and the absolute error of each."""
    scale, softcap = arguments["scale"], arguments["softcap"]
    dots = (products_of_halves if coarse.halves else products)(k, q)
    errors = dots.atol + (DIVISION + 2 * ULP) * np.abs(dots.values)
    if coarse != F32:
        # Equal terms round alike, and their errors add. Unequal ones add as a root of squares.
        size, spread = np.abs(dots.values), np.sqrt(q**2 @ k.T**2)
        errors += coarse.operands * (size + _DEVIATIONS * spread)
        errors += coarse.logits * (q.shape[-1] / 8 * size + math.sqrt(q.shape[-1]) * spread)
        steps = coarse.query_step * np.abs(q).max(axis=-1, keepdims=True, initial=0)
        errors += steps * (np.abs(k.sum(axis=-1)) + _DEVIATIONS / 2 * np.linalg.norm(k, axis=-1))
    logits, errors = dots.values * scale, errors * abs(scale)
    if not softcap:
        return logits, errors
    # tanh is steepest at the argument that is nearest to zero.
    steepest = 1 - np.tanh(np.maximum(np.abs(logits) - errors, 0) / softcap) ** 2
    reach = softcap if coarse.driver_tanh else np.minimum(softcap, 8 * (np.abs(logits) + errors))
    return softcap * np.tanh(logits / softcap), errors * steepest + reach * (_TANH + 2 * coarse.logits)


def _weighted_means(logits: Array, errors: Array, v: Array, coarse: Coarseness) -> tuple[Array, Array]:
    """softmax(logits) @ v, and the absolute error of each element."""
    keys = len(v)
    below = logits - logits.max(axis=-1, keepdims=True, initial=np.finfo(np.float32).min)
    powers = np.exp(below)
    shares = powers / np.maximum(powers.sum(axis=-1, keepdims=True), 1)  # a sum is 0, or at least 1
    sums = products(np.vstack([v.T, np.ones(keys)]), shares)  # the last column sums the shares
    means, sum_errors = sums.values[:, :-1], np.asarray(sums.atol)

    # An absolute error in a logit is a relative error in its weight, in both numerator and denominator.
    rounded = (ULP + coarse.logits) * (2 * np.abs(logits) + np.abs(below))
    rescaled = exp_error(below) + 4 * ULP * math.ceil(keys / _SMALLEST_TILE)
    errors = np.where(below > -2 * EXP_RANGE, errors + rounded + exp_error(below) + rescaled, 0)
    moved = shares * np.expm1(np.minimum(errors, EXP_RANGE))
    least_sum = np.maximum((shares * np.exp(-errors)).sum(axis=-1, keepdims=True), FLUSH)
    from_weights = (moved @ np.abs(v) + moved.sum(axis=-1, keepdims=True) * np.abs(means)) / least_sum

    atol = np.minimum(from_weights, 2 * np.abs(v).max(axis=0)) + sum_errors[:, :-1]
    atol += sum_errors[:, -1:] * np.abs(means) + coarse.smallest_weight * ((below > -np.inf) @ np.abs(v))
    if coarse.halves:
        # A weight may be rounded either way, and the matrix units may take a subnormal value for zero.
        size, half = np.abs(v), np.finfo(np.float16)
        atol += shares @ (size * np.where(size < half.smallest_normal, 1, float(half.eps)))
    if coarse.values:
        count = np.count_nonzero(shares, axis=-1, keepdims=True)
        drift = count / (2 * _FEWEST_LANES) * np.abs(means) + np.sqrt(count * (shares**2 @ v**2))
        atol += coarse.values * (4 * shares @ np.abs(v) + drift)
        atol += coarse.smallest_weight * np.sqrt(count)  # the sums have a smallest step too
    return means, atol

"""The reference for ggml's shaders that store floats as blocks: the values that those blocks must hold."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from vkkit.ggml.products import F16_ROUNDING, F16_SMALLEST
from vkkit.ops.precision import Reference
from vkkit.tensor.quantizers import IQ4_LEVELS, extreme
from vkkit.tensor.types import Array, TensorType

_NEAR_TIE = 1e-4  # in steps. Within it, f32 arithmetic may pick either level.


def _span(blocks: Array) -> Array:
    return np.asarray(np.ptp(blocks, -1, keepdims=True))


# Each type's levels, and the scale that it gives a block. Levels that start at 0 count from the least value.
_SCHEMES: dict[str, tuple[Array, Callable[[Array], Array]]] = {
    "q1_0": (np.array([-1, 1]), lambda blocks: abs(blocks).mean(-1, keepdims=True)),
    "q2_0": (np.arange(-1, 3), lambda blocks: abs(extreme(blocks))),
    "q4_0": (np.arange(-8, 8), lambda blocks: extreme(blocks) / -8),
    "q4_1": (np.arange(16), lambda blocks: _span(blocks) / 15),
    "q5_0": (np.arange(-16, 16), lambda blocks: extreme(blocks) / -16),
    "q5_1": (np.arange(32), lambda blocks: _span(blocks) / 31),
    "q8_0": (np.arange(-127, 128), lambda blocks: abs(extreme(blocks)) / 127),
    "iq4_nl": (IQ4_LEVELS, lambda blocks: extreme(blocks) / IQ4_LEVELS[0]),
}
QUANTIZED_BY_SHADERS = "|".join(_SCHEMES)


def as_blocks(x: Array, kind: TensorType) -> Reference:
    """Each value at its block's nearest level. The scale and the offset are rounded to f16, either way."""
    (levels, scale_of), blocks = _SCHEMES[kind], x.reshape(-1, kind.block_size)
    scale, offset = scale_of(blocks), blocks.min(-1, keepdims=True) * (levels[0] == 0)
    steps = np.divide(blocks - offset, scale, out=np.zeros(blocks.shape), where=scale != 0)
    midpoints = (levels[1:] + levels[:-1]) / 2
    low, high = (levels[np.searchsorted(midpoints, steps + shift)] for shift in (-_NEAR_TIE, _NEAR_TIE))
    scale_error = np.zeros(scale.shape)
    if kind == "iq4_nl":
        scale, scale_error = _refitted(blocks, low, high)
    scale_error = scale_error + 2.1 * F16_ROUNDING * abs(scale) + F16_SMALLEST
    error = abs(scale) * (high - low) + scale_error * np.maximum(abs(low), abs(high))
    error += 2.1 * F16_ROUNDING * abs(offset) + F16_SMALLEST
    return Reference((offset + scale * high).reshape(x.shape), atol=error.reshape(x.shape))


def _refitted(blocks: Array, low: Array, high: Array) -> tuple[Array, Array]:
    """The scale by least squares, in which a value weighs its square, and how far the ties may move it."""

    def total(terms: Array) -> Array:
        return np.asarray((blocks**2 * terms).sum(-1, keepdims=True))

    smallest = np.maximum(total(np.minimum(low**2, high**2)), np.finfo(float).tiny)
    scale = total(blocks * high) / np.maximum(total(high**2), smallest)
    return scale, total(abs(blocks * (high - low)) + abs(scale * (high**2 - low**2))) / smallest

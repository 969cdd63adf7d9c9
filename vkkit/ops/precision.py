"""References, and how far a correct f32 shader may be from them by Vulkan's rules of precision."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from vkkit.tensor.tensor import Shape, Tensor
from vkkit.tensor.types import Array, TensorType, float_info

ULP = 2.0**-23  # the relative error of one f32 operation, which Vulkan may round in either direction
FLUSH = 2.0**-126  # an f32 below this may become zero
DIVISION = 2.5 * ULP  # the relative error of a / b
INVERSE_ROOT = 2 * ULP  # the relative error of inversesqrt()
LOG_NEAR_ONE = 2.0**-21  # the absolute error of log() from 0.5 to 2
SINE = 2.0**-11  # the absolute error of sin() and cos() from -pi to pi
EXP_RANGE = 104.0  # beyond it, exp() is zero or infinite in f32


@dataclass(frozen=True)
class Reference:
    """An op's result in float64, with the error that an f32 shader may have.

    If both tolerances are 0, the shader must give `values` rounded to the nearest of the output's type.
    """

    values: Array
    rtol: float = 0.0
    atol: float = 0.0

    def stored_as(self, kind: TensorType) -> tuple[Array, dict[str, Any]]:
        """The expected values for an output of this type, and the tolerance as arguments of `Case.within`."""
        if not self.rtol and not self.atol:
            return self.values.astype(kind.storage, copy=False), {"atol": 0.0}
        rtol, atol = self.rtol, self.atol + FLUSH
        if kind != "f32":
            info = float_info(kind)
            rtol += float(info.eps)
            atol += float(info.smallest_subnormal)
        return self.values, {"rtol": rtol, "atol": atol}


def wide(tensor: Tensor) -> Array:
    """The tensor's values in float64."""
    return tensor.numpy().astype(np.float64)


def repeated(values: Array, shape: Shape) -> Array:
    """Broadcast to `shape` as ggml does: along each axis, the index is taken modulo the length."""
    values = values.reshape((1,) * (len(shape) - values.ndim) + values.shape)
    if not math.prod(shape):
        return np.zeros(shape)
    for axis, count in enumerate(shape):
        if values.shape[axis] != count:
            values = values.take(np.arange(count), axis, mode="wrap")
    return values


def peak(values: Array | float) -> float:
    """The largest finite magnitude."""
    return float(np.max(np.abs(values), where=np.isfinite(values), initial=0))


def sum_error(terms: int) -> float:
    """Error bound of an f32 sum of `terms` values, relative to the sum of their magnitudes.

    In the library's shaders, a value goes through `terms / lanes + log2(lanes)` additions, and
    `16 + terms / 64` covers that for certain. `sqrt(terms)` is how independent rounding errors grow, and
    covers any other order of summing with high probability. No order can lose more than `terms` ULP.
    """
    return min(terms, 16 + terms / 64 + math.sqrt(terms)) * ULP


def exp_error(largest_argument: float) -> float:
    """Relative error bound of exp(x) for |x| up to that value. Vulkan allows 3 + 2|x| ULP."""
    return (3 + 2 * min(largest_argument, EXP_RANGE)) * ULP


def gated(x: Array, gate: Array) -> Reference:
    """The reference for x * sigmoid(gate), where |gate| is at least |x|.

    The absolute tolerance stops growing at |x| = 8. Beyond that the sigmoid is flat, so an error in the
    gate, or in its exp or tanh, no longer shows.
    """
    return Reference(x / (1 + np.exp(-gate)), rtol=8 * ULP, atol=4 * ULP * min(peak(x), 8))

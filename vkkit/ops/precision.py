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
DIVISION = 2.5 * ULP
INVERSE_ROOT = 2 * ULP
LOG_NEAR_ONE = 2.0**-21  # the absolute error of log() from 0.5 to 2
SINE = 2.0**-11  # the absolute error of sin() and cos() from -pi to pi
EXP_RANGE = 104.0  # beyond it, exp() is zero or infinite in f32


@dataclass(frozen=True)
class Reference:
    """With no error allowed, the result must be `values` rounded to the nearest of the output's type."""

    values: Array
    rtol: float = 0.0
    atol: float = 0.0

    def stored_as(self, kind: TensorType) -> tuple[Array, dict[str, Any]]:
        """What to expect of an output of this type, and the arguments of `within`."""
        if not self.rtol and not self.atol:
            return self.values.astype(kind.storage, copy=False), {"atol": 0.0}
        rtol, atol = self.rtol, self.atol + FLUSH
        if kind != "f32":
            info = float_info(kind)
            rtol += float(info.eps)
            atol += float(info.smallest_subnormal)
        return self.values, {"rtol": rtol, "atol": atol}


def wide(tensor: Tensor) -> Array:
    return tensor.numpy().astype(np.float64)


def repeated(values: Array, shape: Shape) -> Array:
    """ggml's broadcasting: along each axis, the index is taken modulo the length."""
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
    """The error of a sum, as a share of the sum of its terms' magnitudes.

    A term passes through `terms / lanes + log2(lanes)` additions in the library's shaders, which the first
    two parts cover for certain. The square root is for other orders, even one long loop: it is how
    independent rounding errors grow.
    """
    return min(terms, 16 + terms / 64 + math.sqrt(terms)) * ULP


def exp_error(largest_argument: float) -> float:
    return (3 + 2 * min(largest_argument, EXP_RANGE)) * ULP


def gated(x: Array, gate: Array) -> Reference:
    """x * sigmoid(gate), for a gate that is at least as far from 0 as x is.

    An error in the gate, or in exp or tanh of it, matters only where the sigmoid still has a slope: up to
    about |x| = 8.
    """
    return Reference(x / (1 + np.exp(-gate)), rtol=8 * ULP, atol=4 * ULP * min(peak(x), 8))

"""References, and how far a correct f32 shader may be from them by Vulkan's rules of precision."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from vkkit.model.case import Judge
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

    If both tolerances are the number 0, the shader must give `values` rounded to the nearest of the output's
    type. An array as `atol` broadcasts to `values`.
    """

    values: Array
    rtol: float = 0.0
    atol: float | Array = 0.0
    nearest: bool = True  # whether a store to f16 or bf16 rounds to the nearest, and not just either way
    judge: Judge | None = None  # for `Case.judged`, if `values` is only one of several right answers

    @property
    def exact(self) -> bool:
        return not self.rtol and np.ndim(self.atol) == 0 and not self.atol

    def stored_as(self, kind: TensorType) -> tuple[Array, dict[str, Any]]:
        """The expected values for an output of this type, and the tolerance as arguments of `Case.within`."""
        if self.exact:
            return self.values.astype(kind.storage, copy=False), {"atol": 0.0}
        # A bound is not finite where an input is not. Such a result must be the reference's.
        rtol, atol = self.rtol, np.nan_to_num(self.atol, nan=0, posinf=0) + FLUSH
        if kind != "f32" and not kind.quantized:
            info, steps = float_info(kind), 0.5 if self.nearest else 1
            rounding = steps * float(info.eps)
            rtol = rtol * (1 + rounding) + rounding
            atol = atol * (1 + rounding) + steps * float(info.smallest_subnormal)
        return self.values, {"rtol": rtol, "atol": atol if np.ndim(atol) else float(atol)}


def wide(tensor: Tensor) -> Array:
    """The tensor's values in float64."""
    return tensor.numpy().astype(np.float64)


def repeated(values: Array, shape: Shape) -> Array:
    """Broadcast to `shape` as ggml does: along each axis, the index is taken modulo the length."""
    values = values.reshape((1,) * (len(shape) - values.ndim) + values.shape)
    if not math.prod(shape):
        return np.zeros(shape)
    for axis, count in enumerate(shape):
        if values.shape[axis] not in (1, count):
            values = values.take(np.arange(count) % values.shape[axis], axis)
    return np.broadcast_to(values, shape)


def peak(values: Array | float) -> float:
    """The largest finite magnitude."""
    return float(np.max(np.abs(values), where=np.isfinite(values), initial=0))


def exp_error(argument: Array) -> Array:
    """Relative error bound of exp(x) for each x. Vulkan allows 3 + 2|x| ULP."""
    return np.asarray((3 + 2 * np.minimum(np.abs(argument), EXP_RANGE)) * ULP)


def silu_of(x: Array) -> Reference:
    """The reference for x * sigmoid(x). The error is relative in the tail too, until it is flushed."""
    values = x / (1 + np.exp(-x))
    from_exp = np.abs(values) * exp_error(x) / (1 + np.exp(x))
    return Reference(values, DIVISION + 4 * ULP, from_exp + 4 * FLUSH * np.minimum(np.abs(x), EXP_RANGE))


def gated(x: Array, gate: Array) -> Reference:
    """The reference for x * sigmoid(gate), where |gate| is at least |x|.

    The sigmoid may have an absolute error, as it has when it is made from tanh. That term stops growing at
    |x| = 8. Beyond that the sigmoid is flat, so an error in the gate, or in its exp or tanh, no longer shows.
    """
    return Reference(x / (1 + np.exp(-gate)), rtol=8 * ULP, atol=4 * ULP * np.minimum(np.abs(x), 8))

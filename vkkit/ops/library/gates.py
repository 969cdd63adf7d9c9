"""The gated linear units: an activation of x, times y."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from vkkit.errors import UsageError
from vkkit.ops.library.binary import binary_op, combined
from vkkit.ops.op import Op
from vkkit.ops.operands import floats, real
from vkkit.ops.precision import FLUSH, ULP, Reference, gated, silu_of
from vkkit.ops.problem import Problem
from vkkit.ops.values import LARGEST_FACTOR
from vkkit.tensor.types import Array

_HALVES = "With no `y`, the two halves of each row of `x` are the gate and the value."
_ERF_FIT = 1.5e-7  # the error of Abramowitz and Stegun's formulas for the normal distribution
# The other gates share their indexing with swiglu, whose family tries every kind of broadcast.
_SAME_SHAPES: dict[str, Any] = {"broadcast": ["none"], "y_dtype": ["same"], "repeats": ["y"], "edges": []}


def _gate_and_value(x: Any, y: Any) -> tuple[Any, Any]:
    if y is not None:
        return x, y
    both = floats("x", x)
    if not both.ndim or both.shape[-1] % 2:
        raise UsageError(f"with no y, the rows of x {both.shape} must have an even length")
    half = both.shape[-1] // 2
    return both[..., :half], both[..., half:]


def _times(activation: Reference, value: Array) -> Reference:
    atol = (activation.atol + FLUSH) * np.abs(value)
    return Reference(activation.values * value, activation.rtol + ULP, atol)


def _gate(name: str, summary: str, activation: Callable[[Array], Reference], flops: int, **sizes: Any) -> Op:
    def problem_of(x: Any, y: Any = None) -> Problem:
        return combined(*_gate_and_value(x, y), lambda gate, value: _times(activation(gate), value), flops)

    problem_of.__doc__ = f"{summary} {_HALVES}"
    return binary_op(name, problem_of, LARGEST_FACTOR, **sizes)


def _gelu(x: Array) -> Reference:
    return gated(x, math.sqrt(8 / math.pi) * x * (1 + 0.044715 * x * x))


def _gelu_erf(x: Array) -> Reference:
    below = np.vectorize(math.erfc, "d")(-x / math.sqrt(2)) / 2
    return Reference(x * below, 8 * ULP, (_ERF_FIT + 8 * ULP) * np.minimum(np.abs(x), 8))


def _steep_silu(x: Array, steepness: float) -> Reference:
    """x * sigmoid(steepness * x). Rounding that product moves the exponent as much as exp()'s own error."""
    silu = silu_of(steepness * x)
    return Reference(silu.values / steepness, silu.rtol, 2 * silu.atol / steepness)


def _swiglu_oai(x: Any, y: Any = None, alpha: float = 1.702, limit: float = 7.0) -> Problem:
    """`g * sigmoid(alpha * g) * (clip(y, -limit, limit) + 1)` with `g = min(x, limit)`, as in gpt-oss.

    With no `y`, the two halves of each row of `x` are the gate and the value.

    Parameters
    ----------
    alpha : float
        The steepness of the sigmoid, above 0.
    limit : float
        The largest gate, and the largest magnitude of the value. It is not negative.
    """
    alpha, limit = real("alpha", alpha), real("limit", limit)
    if not (alpha > 0 and limit >= 0):
        raise UsageError(f"alpha={alpha} must be above 0, and limit={limit} at least 0")

    def formula(gate: Array, value: Array) -> Reference:
        found = _times(_steep_silu(np.minimum(gate, limit), alpha), value.clip(-limit, limit) + 1)
        return replace(found, rtol=found.rtol + ULP)

    problem = combined(*_gate_and_value(x, y), formula, 9)
    return replace(problem, arguments={**problem.arguments, "alpha": alpha, "limit": limit})


swiglu = _gate("swiglu", "`silu(x) * y`.", silu_of, 5)
reglu = _gate("reglu", "`relu(x) * y`.", lambda x: Reference(np.maximum(x, 0)), 2, **_SAME_SHAPES)
geglu = _gate("geglu", "`gelu(x) * y`, with GELU in its tanh form.", _gelu, 7, **_SAME_SHAPES)
geglu_erf = _gate("geglu_erf", "`gelu(x) * y`, by the error function.", _gelu_erf, 18, **_SAME_SHAPES)
geglu_quick = _gate(
    "geglu_quick", "`x * sigmoid(1.702 * x) * y`.", lambda x: _steep_silu(x, 1.702), 6, **_SAME_SHAPES
)
swiglu_oai = binary_op(
    "swiglu_oai",
    _swiglu_oai,
    LARGEST_FACTOR,
    parameters={"alpha": [1.702, 0.5, 3.0], "limit": [7.0, 2.0, 1000.0]},
    **_SAME_SHAPES,
)

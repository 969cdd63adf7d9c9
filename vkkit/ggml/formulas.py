"""What ggml's unary ops compute. The library's references serve where it has the op."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from vkkit import ops
from vkkit.ops.library.unary import from_formula, mapped
from vkkit.ops.op import problem_maker
from vkkit.ops.precision import (
    DIVISION,
    INVERSE_ROOT,
    LOG_NEAR_ONE,
    SINE,
    ULP,
    Reference,
    exp_error,
    gated,
    peak,
)
from vkkit.ops.problem import Problem, ProblemMaker
from vkkit.tensor.types import Array

# The absolute error of a result within [-1, 1] that is made from exp() and a division, such as tanh.
# exp() is less precise for large arguments, but there the result hardly depends on it.
_NEAR_ONE = 8 * ULP
_ERF_FIT = 1.5e-7  # the error of Abramowitz and Stegun's formula 7.1.26


class Formula(NamedTuple):
    problem_of: ProblemMaker
    domain: tuple[float, float] = (-10, 10)  # the range of the values that the family draws
    parameters: Mapping[str, float] = {}  # values for the family, in the order param1, param2, ...


def _formula(summary: str, of_x: Callable[[Array], Reference], low: float = -10, high: float = 10) -> Formula:
    return Formula(from_formula(summary, of_x), (low, high))


def _clamp(x: Any, low: float, high: float) -> Problem:
    """`x`, kept from `low` to `high`.

    Parameters
    ----------
    low : float
        The smallest result.
    high : float
        The largest result.
    """
    return mapped(x, lambda x, low, high: Reference(np.clip(x, low, high)), low=low, high=high)


def _leaky_relu(x: Any, slope: float) -> Problem:
    """`x` where it is positive, and `slope * x` elsewhere.

    Parameters
    ----------
    slope : float
        The factor of negative elements.
    """
    return mapped(x, lambda x, slope: Reference(np.where(x > 0, x, slope * x), ULP), slope=slope)


def _xielu(x: Any, alpha_n: float, alpha_p: float, beta: float, eps: float) -> Problem:
    """`beta * x`, plus `alpha_p * x * x` above 0 and `alpha_n * (expm1(min(x, eps)) - x)` elsewhere.

    Parameters
    ----------
    alpha_n : float
        The factor of the curve below 0.
    alpha_p : float
        The factor of the curve above 0.
    beta : float
        The factor of the linear term.
    eps : float
        The largest argument of expm1.
    """

    def reference(x: Array, alpha_n: float, alpha_p: float, beta: float, eps: float) -> Reference:
        curve = np.where(x > 0, alpha_p * x * x, alpha_n * (np.expm1(np.minimum(x, eps)) - x))
        cancelling = (abs(alpha_n) + abs(beta)) * peak(np.minimum(x, 0))
        return Reference(curve + beta * x, 4 * ULP, 4 * ULP * cancelling + _NEAR_ONE * abs(alpha_n))

    return mapped(x, reference, alpha_n=alpha_n, alpha_p=alpha_p, beta=beta, eps=eps)


def _gate(x: Array, gate: Array, error: float) -> Reference:
    """x times a gate from 0 to 1 with that absolute error. For a positive x the error is a relative one."""
    return Reference(x * gate, 4 * error, error * peak(np.minimum(x, 0)))


def _gelu(x: Array) -> Reference:
    return _gate(x, (1 + np.tanh(math.sqrt(2 / math.pi) * x * (1 + 0.044715 * x * x))) / 2, _NEAR_ONE)


def _gelu_erf(x: Array) -> Reference:
    return _gate(x, (1 + np.vectorize(math.erf, "d")(x / math.sqrt(2))) / 2, _ERF_FIT + _NEAR_ONE)


def _ramp(x: Array) -> Array:
    return np.asarray(np.clip((x + 3) / 6, 0, 1))


FORMULAS = {
    **{
        name: Formula(problem_maker(getattr(ops, name)))
        for name in ("ceil", "exp", "floor", "relu", "round", "silu", "softplus", "step", "trunc")
    },
    "abs": _formula("The magnitude.", lambda x: Reference(np.abs(x))),
    "sgn": _formula("-1, 0 or 1.", lambda x: Reference(np.sign(x))),
    "neg": _formula("`-x`.", lambda x: Reference(-x)),
    "sqr": _formula("`x * x`.", lambda x: Reference(x * x, ULP)),
    "sqrt": _formula("The square root.", lambda x: Reference(np.sqrt(x), INVERSE_ROOT + DIVISION), 0, 100),
    "log": _formula(
        "The natural logarithm.", lambda x: Reference(np.log(x), 3 * ULP, LOG_NEAR_ONE), 1e-3, 100
    ),
    # Vulkan states their precision only in this range.
    "sin": _formula("The sine.", lambda x: Reference(np.sin(x), atol=SINE), -math.pi, math.pi),
    "cos": _formula("The cosine.", lambda x: Reference(np.cos(x), atol=SINE), -math.pi, math.pi),
    "tanh": _formula("The hyperbolic tangent.", lambda x: Reference(np.tanh(x), atol=_NEAR_ONE)),
    "expm1": _formula("`exp(x) - 1`.", lambda x: Reference(np.expm1(x), peak(exp_error(x)), _NEAR_ONE)),
    "elu": _formula(
        "`x`, or `exp(x) - 1` below 0.", lambda x: Reference(np.where(x < 0, np.expm1(x), x), atol=_NEAR_ONE)
    ),
    "sigmoid": _formula(
        "`1 / (1 + exp(-x))`.", lambda x: Reference(1 / (1 + np.exp(-x)), peak(exp_error(x)) + DIVISION + ULP)
    ),
    "gelu": _formula("GELU in its tanh form.", _gelu),
    "gelu_erf": _formula("GELU by the error function.", _gelu_erf),
    "gelu_quick": _formula("`x * sigmoid(1.702 * x)`.", lambda x: gated(x, 1.702 * x)),
    "hardsigmoid": _formula("`(x + 3) / 6`, from 0 to 1.", lambda x: Reference(_ramp(x), atol=4 * ULP)),
    "hardswish": _formula("`x * hardsigmoid(x)`.", lambda x: _gate(x, _ramp(x), 4 * ULP)),
    "clamp": Formula(_clamp, parameters={"low": -2.5, "high": 4.0}),
    "leaky_relu": Formula(_leaky_relu, parameters={"slope": 0.1}),
    "xielu": Formula(_xielu, parameters={"alpha_n": 4.0, "alpha_p": 20.0, "beta": 0.5, "eps": -1e-6}),
}

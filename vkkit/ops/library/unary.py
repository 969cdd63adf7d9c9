"""Element-wise ops of one tensor."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from vkkit.model.case import Case
from vkkit.model.draw import Draw
from vkkit.ops.elementwise import FOUR_AXES, elementwise_op, shape_for, starting_with
from vkkit.ops.layouts import arranged, arranged_case
from vkkit.ops.op import Op
from vkkit.ops.operands import FLOATS, float_type, floats, real
from vkkit.ops.precision import LOG_NEAR_ONE, ULP, Reference, exp_error, gated, peak, silu_of, wide
from vkkit.ops.problem import Problem, ProblemMaker, like_x
from vkkit.ops.values import LARGEST, WHOLE_RANGE, of_kind
from vkkit.tensor.tensor import empty
from vkkit.tensor.types import Array

AROUND_ZERO = (0.0, -0.0, 1e-30, -1e-30, 1e-4, -1e-4)
HALVES = (0.5, -0.5, 1.5, 2.5, -2.5, 0.49999997, -0.49999997)  # ties of rounding, and near ties
AROUND_INTEGERS = (*AROUND_ZERO, *HALVES, 3, -3, 8388609, -3e9, 1e30)
SATURATING = (*AROUND_ZERO, 20.6, -20.6, 89, -89, 200, -200, 60_000, -60_000, 1e30, -1e30)
# Ties of f16 and of bf16 that go down and up, a near tie, f16's subnormals, and the end of its range.
BETWEEN_STEPS = (
    *(1 + odd * 2.0**-bits for bits in (11, 8) for odd in (1, 3)),
    *(1 + 2.0**-11 + 2.0**-23, 2.0**-25, -3 * 2.0**-25, 2.0**-14 - 2.0**-26, 65519.0),
)
# Where a store to f16 overflows, and what is not finite. Only a copy has a certain result for these.
BEYOND_THE_RANGE = (65520 - 2.0**-8, 65520, -65520, np.inf, -np.inf, np.nan)


def mapped(x: Any, formula: Callable[..., Reference], flops: int = 1, **parameters: float) -> Problem:
    """The problem of applying a formula to each element. It takes x in float64, and the parameters in f32."""
    numbers = {name: real(name, value) for name, value in parameters.items()}
    x = floats("x", x)
    return like_x({"x": x, **numbers}, lambda: formula(wide(x), **numbers), flops)


def from_formula(summary: str, formula: Callable[[Array], Reference], flops: int = 1) -> ProblemMaker:
    """The problem function of an op whose only parameter is x. `summary` becomes its docstring."""

    def problem_of(x: Any) -> Problem:
        return mapped(x, formula, flops)

    problem_of.__doc__ = summary
    return problem_of


def _unary(
    name: str,
    problem_of: ProblemMaker,
    hard_values: Sequence[float],
    reach: float,
    *,
    limit: float = LARGEST,
    highest: float | None = None,
    **parameters: Any,
) -> Op:
    """Declare an op, with the choices for each of its parameters.

    Its ordinary values go up to `reach`, and all kinds start with `hard_values`. So that results stay
    finite, no magnitude is above `limit` and no value above `highest`.
    """

    def make(draw: Draw, n: int, dtype: str, layout: str, values: str, **chosen: float) -> Case:
        x = of_kind(values, draw, draw(shape_for(n, layout), dtype, -reach, reach), limit)
        if dtype == "f16":  # or most results would be beyond its range, and check nothing
            chosen = {name: np.clip(number, -1000, 1000) for name, number in chosen.items()}
        if highest is not None:
            x[x > highest] = highest
        return arranged_case(problem_of(arranged(starting_with(hard_values, x), layout), **chosen), layout)

    return elementwise_op(name, problem_of, make, views="x dst", **parameters)


def _exact(name: str, formula: Callable[[Array], Array], summary: str) -> Op:
    """An op whose result may have no error at all."""
    problem_of = from_formula(summary, lambda x: Reference(formula(x)))
    return _unary(name, problem_of, AROUND_INTEGERS, 100, limit=WHOLE_RANGE)


def _add1(x: Any, scalar: float) -> Problem:
    """`x` plus one number.

    Parameters
    ----------
    scalar : float
        The number to add.
    """
    return mapped(x, lambda x, scalar: Reference(x + scalar, rtol=ULP), scalar=scalar)


def _scale(x: Any, factor: float, bias: float = 0.0) -> Problem:
    """`x * factor + bias`.

    Parameters
    ----------
    factor : float
        What each element is multiplied by.
    bias : float
        What is then added.
    """

    def formula(values: Array, factor: float, bias: float) -> Reference:
        return Reference(values * factor + bias, rtol=2 * ULP, atol=ULP * peak(bias))

    return mapped(x, formula, 2, factor=factor, bias=bias)


def _exp(x: Any) -> Problem:
    """e to the power `x`."""
    return mapped(x, lambda values: Reference(np.exp(values), atol=np.exp(values) * exp_error(values)))


def _softplus(x: Any) -> Problem:
    """`log(1 + exp(x))`, with no overflow."""
    # exp's relative error becomes an absolute one, of at most (3 + 2|x|) ULP times sigmoid(x).
    return mapped(x, lambda values: Reference(np.logaddexp(0, values), 6 * ULP, LOG_NEAR_ONE + 4 * ULP), 3)


def _silu(x: Any) -> Problem:
    """`x * sigmoid(x)`."""
    return mapped(x, silu_of, 4)


def _gelu(x: Any) -> Problem:
    """GELU in its tanh form, as in ggml."""

    def formula(values: Array) -> Reference:
        u = math.sqrt(2 / math.pi) * values * (1 + 0.044715 * values * values)
        return replace(gated(values, 2 * u), values=values / 2 * (1 + np.tanh(u)))

    return mapped(x, formula, 9)


def _cpy(x: Any, dtype: Any = None) -> Problem:
    """`x` as another float type, rounded to the nearest and a tie to even."""
    copy = mapped(x, Reference, 0)
    return copy if dtype is None else replace(copy, result=empty(copy.result.shape, float_type(dtype)))


def _cpy_case(draw: Draw, n: int, dtype: str, layout: str, dst_dtype: str, values: str) -> Case:
    x = of_kind(values, draw, draw(shape_for(n, layout), dtype, -100, 100), WHOLE_RANGE)
    x = starting_with(BETWEEN_STEPS, x)
    if values == "landmarks":
        with np.errstate(over="ignore"):
            x.reshape(-1)[1::97] = np.resize(BEYOND_THE_RANGE, x.reshape(-1)[1::97].shape)
    return arranged_case(_cpy(arranged(x, layout), dst_dtype), layout)


add1 = _unary("add1", _add1, AROUND_ZERO, 10, scalar=[1.7, -3e9, 1e-20])
scale = _unary(
    "scale", _scale, AROUND_ZERO, 10, limit=1e32, factor=[-1.3, 1e5, 0.0], bias=[0.25, 0.0, -300.1]
)
exp = _unary("exp", _exp, (*AROUND_ZERO, -80, 80), 10, highest=88)
softplus = _unary("softplus", _softplus, SATURATING, 25)
silu = _unary("silu", _silu, SATURATING, 10)
gelu = _unary("gelu", _gelu, SATURATING, 6)
relu = _exact("relu", lambda x: np.where(x > 0, x, 0), "`x` where it is positive, and 0 elsewhere.")
step = _exact("step", lambda x: np.where(x > 0, 1, 0), "1 where `x` is positive, and 0 elsewhere, also at 0.")
ceil = _exact("ceil", np.ceil, "Rounds up.")
floor = _exact("floor", np.floor, "Rounds down.")
trunc = _exact("trunc", np.trunc, "Rounds towards zero.")
round_ = _exact(
    "round",
    lambda x: np.copysign(np.floor(np.abs(x) + 0.5), x),  # float64 has the bits to add a half to an f32
    "The nearest integer, with halves going away from zero.",
)
cpy = elementwise_op(
    "cpy",
    _cpy,
    _cpy_case,
    views="x dst",
    edges=[
        {"n": FOUR_AXES, "dtype": source, "dst_dtype": target, "values": kind}
        for source in FLOATS
        for target in FLOATS
        for kind in ("magnitudes", "landmarks")
    ],
    dst_dtype=["f16", "f32"],
)

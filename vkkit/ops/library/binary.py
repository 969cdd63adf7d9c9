"""Element-wise ops of two tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from vkkit.errors import UsageError
from vkkit.model.case import Case
from vkkit.model.draw import Draw
from vkkit.ops.elementwise import FOUR_AXES, elementwise_op, shape_for
from vkkit.ops.layouts import arranged, arranged_case
from vkkit.ops.op import Op
from vkkit.ops.operands import choice, floats
from vkkit.ops.precision import DIVISION, ULP, Reference, gated, peak, repeated, wide
from vkkit.ops.problem import Problem, ProblemMaker
from vkkit.tensor.tensor import Shape, Tensor, empty
from vkkit.tensor.types import Array

# y's shape from x's.
BROADCASTS: dict[str, Callable[[Shape], Shape]] = {
    "none": lambda shape: shape,
    "row": lambda shape: shape[-1:],
    "column": lambda shape: (*shape[:-1], 1),
    "repeated": lambda shape: tuple(count // 2 if count % 2 == 0 else count for count in shape),
}


def _common_shape(x: Tensor, y: Tensor) -> Shape:
    axes = max(x.ndim, y.ndim)
    pairs = list(zip(*((1,) * (axes - tensor.ndim) + tensor.shape for tensor in (x, y)), strict=True))
    if any(max(pair) % min(pair) if min(pair) else max(pair) > 1 for pair in pairs):
        raise UsageError(
            f"x {x.shape} and y {y.shape} do not broadcast: on each axis one must divide the other"
        )
    return tuple(max(pair) if min(pair) else 0 for pair in pairs)


def _combined(x: Any, y: Any, formula: Callable[[Array, Array], Reference], flops: int = 1) -> Problem:
    x, y = floats("x", x), floats("y", y)
    result = empty(_common_shape(x, y), x.dtype)

    def reference() -> Reference:
        return formula(repeated(wide(x), result.shape), repeated(wide(y), result.shape))

    return Problem({"x": x, "y": y}, result, reference, flops * result.size, in_place=True)


def _draw_any(draw: Draw, shape: Shape, dtype: str) -> Array:
    return np.asarray(draw(shape, dtype, -10, 10))


def _draw_divisors(draw: Draw, shape: Shape, dtype: str) -> Array:
    values: Array = draw(shape, dtype, 1 / 64, 10)
    values.reshape(-1)[1::2] *= -1
    return values


def _binary(
    name: str,
    problem_of: ProblemMaker,
    draw_y: Callable[[Draw, Shape, str], Array] = _draw_any,
    broadcasts: tuple[str, ...] = tuple(BROADCASTS),
) -> Op:
    def make(draw: Draw, n: int, dtype: str, layout: str, broadcast: str, y_dtype: str) -> Case:
        shape = shape_for(n, layout)
        x = _draw_any(draw, shape, dtype)
        y_shape = choice("broadcast", broadcast, BROADCASTS)(shape)
        y = draw_y(draw, y_shape, dtype if y_dtype == "same" else y_dtype)
        return arranged_case(problem_of(arranged(x, layout), arranged(y, layout)), layout)

    return elementwise_op(
        name,
        problem_of,
        make,
        views="x y dst",
        shapes="x y dst",
        edges=[{"n": 8 * FOUR_AXES, "layout": "strided", "broadcast": kind} for kind in broadcasts],
        broadcast=list(broadcasts),
        y_dtype=["same", "f32"],
    )


def _arithmetic(
    name: str, sign: str, operation: Callable[[Array, Array], Array], rtol: float, **family: Any
) -> Op:
    def problem_of(x: Any, y: Any) -> Problem:
        return _combined(x, y, lambda left, right: Reference(operation(left, right), rtol))

    problem_of.__doc__ = f"`x {sign} y` in the type of `x`. Along each axis, the shorter tensor repeats."
    return _binary(name, problem_of, **family)


def _swiglu(x: Any, y: Any = None) -> Problem:
    """`silu(x) * y`. With no `y`, the two halves of each row of `x` are the gate and the value."""
    if y is None:
        both = floats("x", x)
        if not both.ndim or both.shape[-1] % 2:
            raise UsageError(f"with no y, the rows of x {both.shape} must have an even length")
        half = both.shape[-1] // 2
        x, y = both[..., :half], both[..., half:]

    def formula(gate: Array, value: Array) -> Reference:
        silu = gated(gate, gate)
        return Reference(silu.values * value, silu.rtol + ULP, silu.atol * peak(value))

    return _combined(x, y, formula, 5)


add = _arithmetic("add", "+", np.add, ULP)
sub = _arithmetic("sub", "-", np.subtract, ULP)
mul = _arithmetic("mul", "*", np.multiply, ULP)
div = _arithmetic("div", "/", np.divide, DIVISION, draw_y=_draw_divisors)
swiglu = _binary("swiglu", _swiglu, broadcasts=("none",))

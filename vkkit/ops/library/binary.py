"""Element-wise ops of two tensors."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from vkkit.errors import UsageError
from vkkit.model.case import Case
from vkkit.model.draw import Draw
from vkkit.ops.elementwise import elementwise_op, shape_for
from vkkit.ops.layouts import all_arranged, arranged_case
from vkkit.ops.op import Op
from vkkit.ops.operands import choice, floats
from vkkit.ops.precision import DIVISION, ULP, Reference, repeated, wide
from vkkit.ops.problem import Problem, ProblemMaker
from vkkit.ops.values import LARGEST, LARGEST_FACTOR, of_kind
from vkkit.tensor.tensor import Shape, Tensor, empty
from vkkit.tensor.types import Array

_EVEN_AXES = 4 * 6 * 8 * 10  # a count that `spread` gives four even axes, so that each repeats
# The shape of the tensor that repeats, from the other's.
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


def combined(x: Any, y: Any, formula: Callable[[Array, Array], Reference], flops: int = 1) -> Problem:
    x, y = floats("x", x), floats("y", y)
    result = empty(_common_shape(x, y), x.dtype)

    def reference() -> Reference:
        return formula(repeated(wide(x), result.shape), repeated(wide(y), result.shape))

    return Problem({"x": x, "y": y}, result, reference, flops * result.size, in_place=True)


def _draw_any(draw: Draw, shape: Shape, dtype: str, values: str, limit: float) -> Array:
    return of_kind(values, draw, np.asarray(draw(shape, dtype, -10, 10)), limit)


def _draw_divisors(draw: Draw, shape: Shape, dtype: str, values: str, limit: float) -> Array:
    ordinary: Array = draw(shape, dtype, 1 / 64, 10)
    ordinary.reshape(-1)[1::2] *= -1
    divisors = of_kind(values, draw, ordinary, limit)
    divisors[np.abs(divisors.astype(np.float32)) < 1 / limit] = 3
    return divisors


def binary_op(
    name: str,
    problem_of: ProblemMaker,
    limit: float,
    draw_y: Callable[..., Array] = _draw_any,
    parameters: Mapping[str, list[float]] = {},
    **family: Any,
) -> Op:
    """Declare an op whose results stay finite for magnitudes up to `limit`.

    `parameters` has the choices for each of the op's numbers. `family` replaces the usual sizes and edges.
    """

    def make(draw: Draw, n: int, dtype: str, layout: str, values: str, **chosen: Any) -> Case:
        broadcast, y_dtype, repeats = (chosen.pop(size) for size in ("broadcast", "y_dtype", "repeats"))
        shape = shape_for(n, layout, halved=broadcast == "repeated")
        short = choice("broadcast", broadcast, BROADCASTS)(shape)
        both = (*shape[:-1], short[-1]), (*short[:-1], shape[-1])  # x along the rows, and y across them
        x_shape, y_shape = choice(
            "repeats", repeats, {"y": (shape, short), "both": both, "x": (short, shape)}
        )
        x = _draw_any(draw, x_shape, dtype, values, limit)
        y = draw_y(draw, y_shape, dtype if y_dtype == "same" else y_dtype, values, limit)
        return arranged_case(problem_of(*all_arranged([x, y], layout), **chosen), layout)

    usual = {
        "edges": [
            {"n": _EVEN_AXES, "layout": "strided", "broadcast": "repeated", "repeats": shorter}
            for shorter in "xy"
        ],
        "broadcast": list(BROADCASTS),
        "y_dtype": ["same", "f32"],
        "repeats": ["y", "both", "x"],
    }
    sizes: dict[str, Any] = {**usual, **family, **parameters}
    return elementwise_op(name, problem_of, make, views="x y dst", shapes="x y dst", **sizes)


def _arithmetic(
    name: str, sign: str, operation: Callable[[Array, Array], Array], rtol: float, **family: Any
) -> Op:
    def problem_of(x: Any, y: Any) -> Problem:
        return combined(x, y, lambda left, right: Reference(operation(left, right), rtol))

    problem_of.__doc__ = f"`x {sign} y` in the type of `x`. Along each axis, the shorter tensor repeats."
    return binary_op(name, problem_of, **family)


add = _arithmetic("add", "+", np.add, ULP, limit=LARGEST)
sub = _arithmetic("sub", "-", np.subtract, ULP, limit=LARGEST)
mul = _arithmetic("mul", "*", np.multiply, ULP, limit=LARGEST_FACTOR)
div = _arithmetic("div", "/", np.divide, DIVISION, limit=LARGEST_FACTOR, draw_y=_draw_divisors)

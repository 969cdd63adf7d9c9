"""rms_norm: alone, with its fused product, and after an addition that has summed the squares for it."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

from vkkit import ops
from vkkit.errors import UsageError
from vkkit.ggml import push
from vkkit.ggml.host import ROW, Host, Needs, folded
from vkkit.ggml.op import GgmlOp, Recipe, ggml_op
from vkkit.model.case import Case
from vkkit.model.chain import Chain
from vkkit.model.draw import Draw
from vkkit.model.family import Family
from vkkit.ops.families import Sizes
from vkkit.ops.layouts import arranged, spread
from vkkit.ops.library.binary import BROADCASTS
from vkkit.ops.op import problem_maker
from vkkit.ops.operands import floats
from vkkit.ops.precision import ULP, Reference, wide
from vkkit.ops.problem import Problem
from vkkit.ops.shader import rows_of, shape_of
from vkkit.tensor.tensor import empty

_WEIGHTS = ["none", "row", "repeated"]  # whether a product is fused, and the shape of its weights
_NORMALIZED_AT_ONCE = 128  # elements, by a workgroup that has the partial sums


def _norm(x: Any, eps: float = 1e-6, y: Any = None) -> Problem:
    """`rms_norm(x, eps)`, or with `y` the fused `rms_norm_mul(x, y, eps)`.

    Parameters
    ----------
    y : array_like or Tensor, optional
        The weights, which repeat.
    """
    return problem_maker(ops.rms_norm)(x, eps) if y is None else problem_maker(ops.rms_norm_mul)(x, y, eps)


def _norm_members(source: str) -> dict[str, Any]:
    """With no product, ggml gives the shader its input again in place of the weights."""
    alone, fused = push.binary(source, source), push.binary(source, "y")

    def either(name: str) -> Any:
        return lambda a: (fused if hasattr(a, "y") else alone)[name](a)

    return {name: either(name) if callable(value) else value for name, value in alone.items()} | {
        "param1": "eps"
    }


def _draw_weights(draw: Draw, weights: str, shape: tuple[int, ...]) -> Any:
    return None if weights == "none" else draw(BROADCASTS[weights](shape), "f32", -2, 2)


def _rms_norm(host: Host) -> GgmlOp:
    fuses = host.declares("do_multiply")
    rows = Needs("f32", "rows", aligned=False)
    kernel = host.dispatch(
        buffers={"data_a": "x", "data_b": lambda a: getattr(a, "y", a.x), "data_d": "dst"},
        push=_norm_members("x"),
        tensors={"x": rows, "y": rows, "dst": Needs("f32", aligned=False)},
        groups=lambda a: shape_of(a.x)[1:],
        constants={"do_multiply": lambda a: hasattr(a, "y")} if fuses else {},
        robust=False,
    )

    def make(draw: Draw, columns: int, rows: int, padding: int, weights: str) -> Case:
        x = arranged(draw((*spread(rows, 3), padding + columns), "f32", -3, 4), "dense")[..., padding:]
        return _norm(x, y=_draw_weights(draw, weights, x.shape)).case()

    weights = _WEIGHTS if fuses else _WEIGHTS[:1]
    family = Family(make, columns=(1, 8192), rows=(1, 128), padding=[0, 3], weights=weights)
    edges: list[Sizes] = [{"rows": ROW + 1, "columns": 32}, {"rows": 32, "columns": ROW + 1}]
    edges += [{"rows": 24, "columns": 514, "weights": fused} for fused in weights[1:]]
    problem_of = _norm if fuses else problem_maker(ops.rms_norm)
    return ggml_op(host, kernel, problem_of, family, {"columns": 4096, "rows": 4096}, edges)


def _norm_of_sum(x: Any, residual: Any, eps: float = 1e-6, y: Any = None) -> Problem:
    """`rms_norm(x + residual, eps)` of one row, times `y` if that is given.

    Parameters
    ----------
    residual : array_like or Tensor
        Of the shape of `x`.
    y : array_like or Tensor, optional
        The weights, which repeat.
    """
    x, residual = floats("x", x), floats("residual", residual)
    if rows_of(x) != 1 or x.shape != residual.shape:
        raise UsageError(f"x {x.shape} and residual {residual.shape} must be one row each, of one length")
    norm = _norm(wide(x) + wide(residual), eps, y)

    def reference() -> Reference:
        found = norm.reference()
        # The shader and the reference each round the sum, which moves an element and the row's mean square.
        return replace(found, rtol=found.rtol + 3 * ULP)

    arguments = {**norm.arguments, "x": x, "residual": residual}
    return replace(norm, arguments=arguments, reference=reference, in_place=False)


def _with_partial_sums(host: Host, first: str = "f32", second: str = "f32") -> GgmlOp:
    """Both shaders make this one op, since each is of no use without the other."""

    def parts(a: Any) -> int:
        return math.ceil(int(a.x.size) / ROW)

    adding = host.sibling(f"add_rms_{first}_{second}_f32").dispatch(
        buffers={"data_a": "x", "data_b": "residual", "data_d": "sum", "partial_sums": "squares"},
        push={**push.binary("x", "residual"), "param3": 1},
        tensors={"x": Needs(first), "residual": Needs(second), "y": Needs("f32"), "dst": Needs("f32")},
        groups=lambda a: folded(a.x.size, ROW),
        constants={"norepeat": True},
    )
    normalizing = host.sibling("rms_norm_partials_f32").dispatch(
        buffers={
            "data_a": "sum",
            "data_b": lambda a: getattr(a, "y", a.sum),
            "data_d": "dst",
            "partial_sums": "squares",
        },
        push={**_norm_members("sum"), "param3": parts},
        tensors={},
        groups=lambda a: [math.ceil(a.x.size / _NORMALIZED_AT_ONCE)],
        constants={"do_multiply": lambda a: hasattr(a, "y")},
        robust=False,
    )
    scratch = {"sum": lambda a: empty(a.x.shape), "squares": lambda a: empty(parts(a))}

    def make(draw: Draw, columns: int, weights: str, eps: float) -> Case:
        x, residual = draw(columns, first, -3, 4), draw(columns, second, -3, 4)
        return _norm_of_sum(x, residual, eps, _draw_weights(draw, weights, (columns,))).case()

    # Only a large eps shows a sum that is too large by a factor, since the norm takes any factor out.
    family = Family(make, columns=(1, 16_384), weights=_WEIGHTS, eps=[1e-6, 4.0])
    edges: list[Sizes] = [{"columns": 33 * ROW + 2, "weights": "repeated", "eps": 4.0}]
    chain = Chain({"add": adding, "norm": normalizing}, scratch)
    return ggml_op(host, chain, _norm_of_sum, family, {"columns": 4096}, edges)


RECIPES: dict[str, Recipe] = {
    "rms_norm_f32": _rms_norm,
    "rms_norm_partials_f32": _with_partial_sums,
    "add_rms_(?P<first>f32|f16)_(?P<second>f32|f16)_f32": _with_partial_sums,
}

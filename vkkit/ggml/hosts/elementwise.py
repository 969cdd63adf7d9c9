"""Unary and binary element-wise ops, add1, scale, cpy, arange and fill."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from vkkit import ops
from vkkit.errors import UsageError
from vkkit.ggml import push
from vkkit.ggml.formulas import FORMULAS
from vkkit.ggml.host import PLANE, ROW, Host, Needs, folded
from vkkit.ggml.op import GgmlOp, Recipe, adapted, ggml_op, rounding_of
from vkkit.model.case import Case
from vkkit.model.draw import Draw
from vkkit.model.family import Family
from vkkit.ops.families import Sizes
from vkkit.ops.layouts import IN_PLACE, WITH_IN_PLACE, arranged, arranged_case, spread
from vkkit.ops.library.binary import BROADCASTS
from vkkit.ops.op import problem_maker
from vkkit.ops.operands import MAX_AXES, typed
from vkkit.ops.precision import Reference, wide
from vkkit.ops.problem import Problem, ProblemMaker
from vkkit.ops.shader import shape_of
from vkkit.tensor.tensor import empty
from vkkit.tensor.types import tensor_type

_COUNTS = (1, 100_000)
_TYPICAL = {"n": 1 << 24}
_EDGES = [{"n": n} for n in (ROW, ROW + 1, PLANE, PLANE + 1)]


def _per_element(a: Any) -> tuple[int, int, int]:
    return folded(a.dst.size, ROW)


def _unfolded(a: Any) -> list[int]:
    return [math.ceil(a.dst.size / ROW)]


def _mapping(
    host: Host,
    problem_of: ProblemMaker,
    source: str,
    result: str,
    *,
    domain: tuple[float, float] = (-10, 10),
    parameters: Mapping[str, float] = {},
    strided: bool = True,
) -> GgmlOp:
    """An op of one tensor. `parameters` go to param1 and onwards, and hold the values for the family."""
    needs = host.placement(source, "none" if strided else "all")
    named = {f"param{number}": name for number, name in enumerate(parameters, 1)}
    kernel = host.dispatch(
        buffers={"data_a": "x", "data_d": "dst"},
        push={**push.plain(lambda a: a.dst.size), **push.unary(), **named},
        tensors={"x": needs, "dst": needs._replace(dtype=result)},
        # The host has folded the grid of leaky_relu only since that shader took the block with shapes.
        groups=_unfolded if host.name.startswith("leaky_relu") and host.declares("KX") else _per_element,
    )

    def make(draw: Draw, n: int, layout: str) -> Case:
        x = draw(spread(n, 4), source, *domain)
        return arranged_case(problem_of(arranged(x, layout), **parameters), layout)

    return ggml_op(host, kernel, problem_of, Family(make, n=_COUNTS, layout=needs.layouts), _TYPICAL, _EDGES)


def _unary(host: Host, op: str, dtype: str) -> GgmlOp:
    formula = FORMULAS[op]
    problem_of = adapted(formula.problem_of, dtype, rounding_of(host, dtype))
    return _mapping(host, problem_of, dtype, dtype, domain=formula.domain, parameters=formula.parameters)


def _scale(host: Host) -> GgmlOp:
    parameters = {"factor": -1.3, "bias": 0.25}
    return _mapping(host, problem_maker(ops.scale), "f32", "f32", parameters=parameters, strided=False)


def _copy(host: Host, contiguous: str | None, source: str, result: str) -> GgmlOp:
    copying = adapted(problem_maker(ops.cpy), result, rounding_of(host, result))
    return _mapping(host, copying, source, result, domain=(-1000, 1000), strided=not contiguous)


def _conversion(host: Host, contiguous: str | None, source: str) -> GgmlOp:
    def problem_of(x: Any) -> Problem:
        """A copy from i32 to f32, or from f32 to i32, which rounds toward zero."""
        x = typed("x", x, (source,), (0, MAX_AXES))
        return Problem({"x": x}, empty(x.shape, result), lambda: Reference(np.trunc(wide(x))))

    result = "i32" if source == "f32" else "f32"
    return _mapping(host, problem_of, source, result, domain=(-100_000, 100_000), strided=not contiguous)


def _binary(host: Host, op: str, first: str, second: str | None, result: str | None) -> GgmlOp:
    second, result = second or first, result or first
    problem_of = adapted(problem_maker(getattr(ops, op)), result)

    def groups(a: Any) -> tuple[int, int, int]:
        if shape_of(a.x) != shape_of(a.dst):
            raise UsageError(f"in ggml only y repeats, so x {a.x.shape} must have the shape {a.dst.shape}")
        return _per_element(a)

    types = {"x": first, "y": second, "dst": result}
    kernel = host.dispatch(
        buffers={"data_a": "x", "data_b": "y", "data_d": "dst", "partial_sums": None},
        push=push.binary("x", "y"),
        tensors={name: Needs(dtype, "none", False) for name, dtype in types.items()},
        constants={"norepeat": lambda a: shape_of(a.x) == shape_of(a.y)},
        groups=groups,
    )

    def make(draw: Draw, n: int, layout: str, broadcast: str) -> Case:
        x = draw(spread(n, 4), first, -10, 10)
        y = draw(BROADCASTS[broadcast](x.shape), second, 1 / 64 if op == "div" else -10, 10)
        return arranged_case(problem_of(arranged(x, layout), arranged(y, layout)), layout)

    family = Family(make, n=_COUNTS, layout=WITH_IN_PLACE, broadcast=["none", "row", "column"])
    return ggml_op(host, kernel, problem_of, family, _TYPICAL, _EDGES)


def _add1(host: Host, dtype: str, scalar_type: str) -> GgmlOp:
    """ggml keeps the scalar in a tensor of one element."""
    storage = tensor_type(scalar_type).storage

    def problem_of(x: Any, scalar: float) -> Problem:
        """`x` plus one number, which is first rounded to the variant's type for it.

        Parameters
        ----------
        scalar : float
            The number to add.
        """
        return adapted(problem_maker(ops.add1), dtype)(x, np.asarray(scalar, storage))

    one_element = {f"{stem}1{axis}": 1 for stem in ("ne", "nb") for axis in range(4)}
    kernel = host.dispatch(
        buffers={"data_a": "x", "data_b": lambda a: np.full(1, a.scalar, storage), "data_d": "dst"},
        push={**push.binary("x", "x"), **one_element, "misalign_offsets": push.unary()["misalign_offsets"]},
        tensors=dict.fromkeys(("x", "dst"), Needs(dtype, "none", False)),
        groups=_per_element,
    )

    def make(draw: Draw, n: int, layout: str) -> Case:
        return arranged_case(problem_of(arranged(draw(spread(n, 4), dtype, -10, 10), layout), 1.7), layout)

    edges: list[Sizes] = [*_EDGES, {"n": 1000, "layout": IN_PLACE}]
    return ggml_op(host, kernel, problem_of, Family(make, n=_COUNTS, layout=WITH_IN_PLACE), _TYPICAL, edges)


def _generator(host: Host, op: str, dtype: str) -> GgmlOp:
    """arange or fill. Their shaders read only the x of their grid, so the host does not fold it."""
    library = getattr(ops, op)
    parameters = {"param1": "start", "param2": "step"} if op == "arange" else {"param1": "value"}
    kernel = host.dispatch(
        buffers={"data_d": "dst"},
        push={**push.plain(lambda a: a.dst.size), "KY": 1, **parameters},
        tensors={"dst": Needs(dtype)},
        groups=_unfolded,
    )

    make = partial(library.family.make, dtype=dtype, layout="dense")
    problem_of = adapted(problem_maker(library), dtype)
    return ggml_op(host, kernel, problem_of, Family(make, n=_COUNTS), _TYPICAL, _EDGES)


_FLOAT = "f32|f16"
RECIPES: dict[str, Recipe] = {
    rf"(?P<op>{'|'.join(FORMULAS)})_(?P<dtype>{_FLOAT})(_rte)?": _unary,
    rf"(?P<op>add|sub|mul|div)_(?P<first>{_FLOAT})"
    rf"(_(?P<second>{_FLOAT})_(?P<result>{_FLOAT}))?(_rte)?": _binary,
    rf"add1_(?P<dtype>{_FLOAT})_(?P<scalar_type>{_FLOAT})": _add1,
    r"scale_f32": _scale,
    rf"(?P<contiguous>contig_)?cpy_(?P<source>{_FLOAT}|bf16)_(?P<result>{_FLOAT}|bf16)": _copy,
    r"(?P<contiguous>contig_)?cpy_(?P<source>f32(?=_i32)|i32(?=_f32))_[fi]32": _conversion,
    rf"(?P<op>arange|fill)_(?P<dtype>{_FLOAT})": _generator,
}

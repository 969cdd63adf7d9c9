"""Ops that move elements about (transposes, tri, diag, roll, repeat), and three ops for gradients."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from vkkit.errors import UsageError
from vkkit.ggml import push
from vkkit.ggml.host import PLANE, ROW, Host, Needs, folded
from vkkit.ggml.op import GgmlOp, Recipe, ggml_op
from vkkit.model.case import Case
from vkkit.model.draw import Draw
from vkkit.model.family import Family
from vkkit.model.kernel import Kernel
from vkkit.ops.layouts import LAYOUTS, all_arranged, arranged, arranged_case, spread
from vkkit.ops.operands import MAX_AXES, choice, floats, indices, typed, whole
from vkkit.ops.precision import Reference, wide
from vkkit.ops.problem import Problem
from vkkit.ops.shader import shape_of
from vkkit.ops.sums import products, row_sums
from vkkit.tensor.tensor import Shape, empty

_TILE = 32
_SIDES: dict[str, Any] = {"columns": (1, 200), "rows": (1, 200), "batches": (1, 6)}
_TYPICAL = {"columns": 2048, "rows": 2048, "batches": 4}
# Each with ggml's number, and the test of a column less its row.
_TRIANGLES: dict[str, tuple[int, Callable[..., Any]]] = {
    "upper-and-diagonal": (0, np.greater_equal),
    "upper": (1, np.greater),
    "lower-and-diagonal": (2, np.less_equal),
    "lower": (3, np.less),
}
_SHIFT_BIAS = 0x8000  # added to each shift of a roll, which is stored in 16 bits


def _per_element(host: Host, needs: Needs, parameters: Mapping[str, Any] = {}) -> Kernel:
    return host.dispatch(
        buffers={"data_a": "x", "data_d": "dst"},
        push={**push.unary(), **parameters},
        tensors=dict.fromkeys(("x", "dst"), needs),
        groups=lambda a: folded(a.dst.size, ROW),
    )


def _as_float(bits: int) -> np.float32:
    """ggml passes integers in its float parameters."""
    return np.uint32(bits).view(np.float32)


def _transpose(host: Host, outer: str | None, bits: str) -> GgmlOp:
    """The host takes these for a source whose fastest axis is ggml's 1, or its 2 for the `outer` form."""
    dtype, axis = f"u{bits}", 2 if outer else 1

    def problem_of(x: Any) -> Problem:
        """A dense copy of a view. Its elements are unsigned integers, since only their bits are moved."""
        x = typed("x", x, (dtype,), (1, MAX_AXES))
        return Problem({"x": x}, empty(x.shape, dtype), lambda: Reference(x.numpy()))

    def groups(a: Any) -> list[int]:
        sides = shape_of(a.dst)
        tiles = math.ceil(sides[0] / _TILE), math.ceil(sides[axis] / _TILE), sides[3 - axis] * sides[3]
        return list(map(min, tiles, a.device.limits.workgroup_count))

    kernel = host.dispatch(
        buffers={"data_a": "x", "data_d": "dst"},
        push=push.unary(),
        tensors=dict.fromkeys(("x", "dst"), Needs(dtype, "none", False)),
        groups=groups,
    )

    def make(draw: Draw, columns: int, rows: int, batches: int, layout: str) -> Case:
        order, shape = [0, 1, 2, 3], [*spread(batches, 2), rows]
        order[3], order[3 - axis] = order[3 - axis], order[3]
        shape.insert(3 - axis, columns)
        return arranged_case(problem_of(arranged(draw(shape, dtype), layout).transpose(*order)), layout)

    family = Family(make, **_SIDES, layout=["dense", "misaligned"])
    return ggml_op(host, kernel, problem_of, family, _TYPICAL)


def _triangle(x: Any, part: str = "lower") -> Problem:
    """One triangle of each matrix, with zeros elsewhere.

    Parameters
    ----------
    part : str
        "upper" or "lower", with or without "-and-diagonal".
    """
    x, (number, keeps) = floats("x", x, (2, MAX_AXES)), choice("part", part, _TRIANGLES)
    rows, columns = np.indices(x.shape[-2:], sparse=True)
    return Problem(
        {"x": x, "triangle": number},
        empty(x.shape, x.dtype),
        lambda: Reference(np.where(keeps(columns, rows), wide(x), 0)),
    )


def _tri(host: Host, dtype: str) -> GgmlOp:
    kernel = _per_element(host, Needs(dtype, "none", False), {"param1": lambda a: _as_float(a.triangle)})

    def make(draw: Draw, side: int, batches: int, part: str, layout: str) -> Case:
        x = arranged(draw((*spread(batches, 2), side, side), dtype), layout)
        return arranged_case(_triangle(x, part), layout)

    family = Family(make, side=(1, 200), batches=(1, 6), part=list(_TRIANGLES), layout=LAYOUTS)
    return ggml_op(host, kernel, _triangle, family, {"side": 2048, "batches": 4})


def _diagonal(x: Any) -> Problem:
    """From (..., 1, n) to (..., n, n): a matrix with each row of `x` on its diagonal."""
    x = floats("x", x, (2, MAX_AXES))
    *batches, rows, side = x.shape
    if rows != 1:
        raise UsageError(f"x must have the shape (..., 1, n), not {x.shape}")
    result = empty((*batches, side, side), x.dtype)
    return Problem({"x": x}, result, lambda: Reference(np.where(np.eye(side), wide(x), 0)))


def _diag(host: Host, dtype: str) -> GgmlOp:
    def make(draw: Draw, side: int, batches: int, layout: str) -> Case:
        return arranged_case(_diagonal(arranged(draw((*spread(batches, 2), 1, side), dtype), layout)), layout)

    family = Family(make, side=(1, 200), batches=(1, 6), layout=LAYOUTS)
    kernel = _per_element(host, Needs(dtype, "none", False))
    return ggml_op(host, kernel, _diagonal, family, {"side": 2048, "batches": 4})


def _rolled(x: Any, shifts: Any) -> Problem:
    """NumPy's `roll` along every axis.

    Parameters
    ----------
    shifts : sequence of int
        One for each axis, and smaller in magnitude than its length.
    """
    x, shifts = floats("x", x, (1, MAX_AXES)), [whole("a shift", one, -_SHIFT_BIAS) for one in shifts]
    bounds = [min(side, _SHIFT_BIAS) for side in x.shape]
    if len(shifts) != x.ndim or any(abs(one) >= bound for one, bound in zip(shifts, bounds, strict=True)):
        raise UsageError(f"shifts {shifts} must be one for each axis, and below {bounds} in magnitude")
    return Problem(
        {"x": x, "shifts": (*shifts[::-1], 0, 0, 0)[:MAX_AXES]},
        empty(x.shape, x.dtype),
        lambda: Reference(np.roll(wide(x), shifts, range(x.ndim))),
    )


def _roll(host: Host) -> GgmlOp:
    def packed(axis: int) -> Any:
        return lambda a: _as_float((a.shifts[axis] + _SHIFT_BIAS) << 16 | a.shifts[axis + 1] + _SHIFT_BIAS)

    def make(draw: Draw, n: int, layout: str) -> Case:
        x = arranged(draw(spread(n, MAX_AXES)), layout)
        bounds = (min(side, _SHIFT_BIAS) - 1 for side in x.shape)
        return arranged_case(_rolled(x, [draw(1, "i32", -most, most)[0] for most in bounds]), layout)

    kernel = _per_element(host, Needs("f32", "none", False), {"param1": packed(0), "param2": packed(2)})
    edges = [{"n": n} for n in (2 * 3 * 5 * 7, PLANE + 1)]
    return ggml_op(host, kernel, _rolled, Family(make, n=(1, 100_000), layout=LAYOUTS), {"n": 1 << 24}, edges)


def _tiling(shape: Shape, whole_shape: Shape) -> list[int]:
    """How often a shape repeats along each axis of another."""
    if len(shape) != len(whole_shape) or 0 in shape or any(np.mod(whole_shape, shape)):
        raise UsageError(f"the shape {shape} must tile {whole_shape}")
    return [side // one for side, one in zip(whole_shape, shape, strict=True)]


def _repeat(host: Host, dtype: str) -> GgmlOp:
    def problem_of(x: Any, shape: Any) -> Problem:
        """NumPy's `tile`.

        Parameters
        ----------
        shape : tuple of int
            That of the result.
        """
        x, result = typed("x", x, (dtype,), (1, MAX_AXES)), empty(shape, dtype)
        repeats = _tiling(x.shape, result.shape)
        return Problem({"x": x}, result, lambda: Reference(np.tile(x.numpy(), repeats)))

    def make(draw: Draw, n: int, repeats: int, layout: str) -> Case:
        x = arranged(draw(spread(n, MAX_AXES), dtype), layout)
        return arranged_case(problem_of(x, np.multiply(x.shape, spread(repeats, MAX_AXES)).tolist()), layout)

    kernel = _per_element(host, Needs(dtype, "none", False))
    family = Family(make, n=(1, 4096), repeats=(1, 24), layout=LAYOUTS)
    return ggml_op(host, kernel, problem_of, family, {"n": 1 << 20}, [{"n": 210, "repeats": 120}])


def _summed_repeats(x: Any, shape: Any) -> Problem:
    """The gradient of a repeat: the sum of the copies that tile `x`.

    Parameters
    ----------
    shape : tuple of int
        That of one copy.
    """
    x, shape = floats("x", x, (1, MAX_AXES)), tuple(whole("a length", side, 1) for side in shape)
    repeats = _tiling(shape, x.shape)

    def reference() -> Reference:
        split = wide(x).reshape(np.ravel([repeats, shape], "F"))
        sums = row_sums(np.moveaxis(split, range(0, split.ndim, 2), range(-x.ndim, 0)).reshape(*shape, -1))
        return Reference(sums.values[..., 0], atol=np.asarray(sums.atol)[..., 0])

    return Problem({"x": x}, empty(shape), reference, x.size)


def _repeat_back(host: Host) -> GgmlOp:
    def make(draw: Draw, n: int, repeats: int, layout: str) -> Case:
        shape = spread(n, MAX_AXES)
        x = draw(np.multiply(shape, spread(repeats, MAX_AXES)).tolist())
        return _summed_repeats(arranged(x, layout), shape).case()

    # The shader adds no offset to the source's index, so it would misread a misaligned one.
    kernel = _per_element(host, Needs("f32", "none"))
    family = Family(make, n=(1, 4096), repeats=(1, 24), layout=["dense", "permuted"])
    return ggml_op(host, kernel, _summed_repeats, family, {"n": 1 << 20}, [{"n": 210, "repeats": 120}])


def _summed_rows(x: Any, ids: Any, rows: int) -> Problem:
    """The gradient of get_rows: each row of the result is the sum of those of `x` that have its id.

    Parameters
    ----------
    ids : array_like of int
        One for each row of `x`.
    rows : int
        How many rows the result has.
    """
    x, rows = floats("x", x, (2, 2)), whole("rows", rows, 1)
    ids = indices("ids", ids, (1, 1), rows)
    if ids.size != x.shape[0]:
        raise UsageError(f"x {x.shape} needs an id for each row, not {ids.size}")

    def reference() -> Reference:
        return products(wide(x).T, (ids.numpy() == np.arange(rows)[:, None]).astype(np.float64))

    return Problem({"x": x, "ids": ids}, empty((rows, x.shape[1])), reference, x.size)


def _get_rows_back(host: Host) -> GgmlOp:
    kernel = host.dispatch(
        buffers={"data_a": "x", "data_b": "ids", "data_d": "dst"},
        push=push.binary("x", "ids"),
        tensors={
            name: Needs("i32" if name == "ids" else "f32", "none", False) for name in ("x", "ids", "dst")
        },
        groups=lambda a: [
            math.ceil(a.dst.shape[1] / 256),
            min(a.dst.shape[0], a.device.limits.workgroup_count[1]),
        ],
        robust=False,
    )

    def make(draw: Draw, columns: int, rows: int, picks: int, layout: str) -> Case:
        x, ids = arranged(draw((picks, columns)), layout), draw(picks, "i32", 0, rows - 1)
        return arranged_case(_summed_rows(x, arranged(ids, layout, 1), rows), layout)

    family = Family(make, columns=(1, 1024), rows=(1, 50), picks=(1, 64), layout=LAYOUTS)
    return ggml_op(host, kernel, _summed_rows, family, {"columns": 4096, "rows": 1024, "picks": 512})


def _outer_products(x: Any, y: Any) -> Problem:
    """`y.T @ x` for each matrix: from (..., k, m) and (..., k, n) to (..., n, m).

    Parameters
    ----------
    y : array_like or Tensor
        Neighbouring batches of it may share a matrix of `x`.
    """
    x, y = floats("x", x, (2, MAX_AXES)), floats("y", y, (2, MAX_AXES))
    if x.ndim != y.ndim or x.shape[-2] != y.shape[-2] or not x.size or np.mod(y.shape, x.shape)[:-2].any():
        raise UsageError(
            f"x {x.shape} and y {y.shape} must have as many rows, and y whole multiples of batches"
        )

    def reference() -> Reference:
        shared = wide(x)
        for axis in range(x.ndim - 2):
            shared = shared.repeat(y.shape[axis] // x.shape[axis], axis)
        return products(shared.swapaxes(-1, -2), wide(y).swapaxes(-1, -2))

    result = empty((*y.shape[:-2], y.shape[-1], x.shape[-1]))
    return Problem({"x": x, "y": y}, result, reference, 2 * result.size * x.shape[-2])


def _out_prod(host: Host) -> GgmlOp:
    kernel = host.dispatch(
        buffers={"data_a": "x", "data_b": "y", "data_d": "dst"},
        push={**push.binary("x", "y"), "ne": lambda a: a.dst.size},
        tensors=dict.fromkeys(("x", "y", "dst"), Needs("f32", "none", False)),
        groups=lambda a: folded(a.dst.size, 256),
    )

    def make(draw: Draw, m: int, n: int, k: int, layout: str, batched: bool) -> Case:
        inputs = [draw((2, 3) * batched + (k, m)), draw((4, 6) * batched + (k, n))]
        return arranged_case(_outer_products(*all_arranged(inputs, layout)), layout)

    family = Family(make, m=(1, 128), n=(1, 100), k=(1, 64), layout=LAYOUTS, batched=[False, True])
    return ggml_op(host, kernel, _outer_products, family, {"m": 2048, "n": 2048, "k": 512})


RECIPES: dict[str, Recipe] = {
    r"cpy_transpose(?P<outer>_02)?_(?P<bits>16|32)": _transpose,
    r"tri_(?P<dtype>f32|f16)": _tri,
    r"diag_(?P<dtype>f32|f16)": _diag,
    "roll_f32": _roll,
    r"repeat_(?P<dtype>f32|i16|i32)": _repeat,
    "repeat_back_f32": _repeat_back,
    "get_rows_back_f32": _get_rows_back,
    "out_prod_f32": _out_prod,
}

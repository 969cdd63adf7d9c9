"""mul_mat_vec, mul_mat_vec_id and mul_mat."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from vkkit.errors import UsageError
from vkkit.model.case import Case
from vkkit.model.draw import Draw
from vkkit.model.family import Family
from vkkit.ops.layouts import LAYOUTS, WEIGHT_CHOICES, arranged, arranged_case, whole_blocks
from vkkit.ops.op import Op
from vkkit.ops.operands import MAX_AXES, WEIGHTS, choice, floats, weights
from vkkit.ops.precision import FLUSH, ULP, Reference, peak, sum_error, wide
from vkkit.ops.problem import Problem
from vkkit.ops.shader import GROUPS_PER_AXIS, library_kernel, shape_of
from vkkit.tensor.tensor import Tensor, empty
from vkkit.tensor.types import Array

MAX_COLUMNS = 8
# For each batch axis: how many matrices w has, and how many batches of x share each.
BATCHES = {"none": ((), ()), "batched": ((2, 3), (1, 1)), "broadcast": ((2, 2), (2, 3)), "12": ((12,), (1,))}


def _products(w: Array, x: Array) -> Reference:
    """x @ w.T, for matrices whose batches NumPy can broadcast."""
    terms, columns = w.shape[-1], w.swapaxes(-1, -2)
    magnitudes = np.abs(x) @ np.abs(columns)
    return Reference(x @ columns, atol=(sum_error(terms) + ULP) * peak(magnitudes) + (terms + 1) * FLUSH)


def _require_same_length(w: Tensor, x: Tensor) -> None:
    if w.shape[-1] != x.shape[-1]:
        raise UsageError(f"the rows of w {w.shape} and of x {x.shape} must have the same length")


def _matrix_problem(w: Tensor, x: Tensor) -> Problem:
    _require_same_length(w, x)
    w_batches = (*[1] * (x.ndim - w.ndim), *w.shape[:-2])
    if w.ndim > max(x.ndim, 2) or any(
        theirs % ours if ours else theirs for ours, theirs in zip(w_batches, x.shape, strict=False)
    ):
        raise UsageError(f"each batch axis of w {w.shape} must divide that axis of x {x.shape}")

    def reference() -> Reference:
        matrices = wide(w).reshape(*w_batches, *w.shape[-2:])
        for axis, count in enumerate(w_batches):
            if count > 1:
                matrices = matrices.repeat(x.shape[axis] // count, axis)
        return _products(matrices, wide(x))

    result = empty((*x.shape[:-1], w.shape[-2]))
    return Problem({"w": w, "x": x}, result, reference, 2 * result.size * w.shape[-1])


def _mul_mat_vec(w: Any, x: Any) -> Problem:
    """`x @ w.T` in f32, for one vector or up to 8. Neighbouring batches of `x` may share a matrix."""
    w, x = weights("w", w, (2, MAX_AXES)), floats("x", x, (1, MAX_AXES))
    if shape_of(x)[1] > MAX_COLUMNS:
        raise UsageError(f"x {x.shape} has more than {MAX_COLUMNS} vectors in a batch; use mul_mat")
    return _matrix_problem(w, x)


def _draw_operands(
    draw: Draw, m: int, k: int, n: int, dtype: str, x_dtype: str, batch: str, layout: str
) -> tuple[Tensor, Tensor]:
    matrices, sharing = choice("batch", batch, BATCHES)
    k = whole_blocks(k, dtype)
    w = draw((*matrices, m, k), dtype)
    x = draw((*map(math.prod, zip(matrices, sharing, strict=True)), n, k), x_dtype)
    return arranged(w, layout), arranged(x, layout)


def _vector_case(draw: Draw, layout: str, **sizes: Any) -> Case:
    return arranged_case(_mul_mat_vec(*_draw_operands(draw, layout=layout, **sizes)), layout)


mul_mat_vec = Op(
    library_kernel(
        "mul_mat_vec",
        views="w x dst",
        shapes="w dst",
        workgroups=lambda a: math.prod([a.w.shape[-2], *shape_of(a.dst)[2:]]) if a.dst.size else 0,
        local_size=64,
        constants={"COLUMNS": lambda a: max(1, shape_of(a.x)[1])},
    ),
    _mul_mat_vec,
    Family(
        _vector_case,
        k=(1, 4096),
        m=(1, 64),
        n=list(range(1, MAX_COLUMNS + 1)),
        dtype=WEIGHT_CHOICES,
        x_dtype=["f32", "f16"],
        batch=["none", "batched", "broadcast"],
        layout=LAYOUTS,
    ),
    WEIGHTS,
    [
        *({"dtype": "f16", "m": 1056, "k": k} for k in (67, 193)),
        *({"dtype": "f32", size: 0} for size in "mkn"),
        {"dtype": "f32", "k": 14_336, "n": 8, "x_dtype": "bf16"},
        *({"dtype": dtype, "m": 5, "n": 3, "batch": "broadcast", "layout": "strided"} for dtype in WEIGHTS),
    ],
    lambda device: [{"dtype": "f32", "m": GROUPS_PER_AXIS + 2, "k": 3}, {"m": 4096, "k": 14_336}],
)

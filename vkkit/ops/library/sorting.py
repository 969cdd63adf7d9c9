"""argsort and top_k. Ties give them several right answers, so a function judges their results."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from vkkit.errors import UsageError
from vkkit.model.case import Case
from vkkit.model.draw import Draw
from vkkit.ops.families import Sizes, library_family
from vkkit.ops.layouts import LAYOUTS, PORTABLE_FLOATS, arranged, arranged_case, spread
from vkkit.ops.op import Op, library_op
from vkkit.ops.operands import FLOATS, MAX_AXES, floats, whole
from vkkit.ops.precision import Reference, wide
from vkkit.ops.problem import Problem, ProblemMaker
from vkkit.ops.shader import GROUPS_PER_AXIS, LOCAL_SIZE, library_kernel
from vkkit.ops.values import WHOLE_RANGE, of_kind
from vkkit.tensor.tensor import Tensor, empty
from vkkit.tensor.types import Array


def _sortable(x: Any) -> Tensor:
    tensor = floats("x", x, (1, MAX_AXES))
    if np.isnan(tensor.numpy()).any():
        raise UsageError("x holds NaN, which has no place in an order")
    return tensor


def _first_uses(indices: Array) -> Array:
    """Whether each index is the first of its value in its row."""
    order = np.argsort(indices, axis=-1, kind="stable")
    first = np.empty(indices.shape, bool)
    np.put_along_axis(first, order, np.diff(np.take_along_axis(indices, order, -1), prepend=-1) != 0, -1)
    return first


def _ranked(keys: Array, count: int, in_order: bool) -> Reference:
    """The indices of each row's `count` smallest keys."""
    answer = np.argsort(keys, axis=-1, kind="stable")[..., :count]
    wanted = np.take_along_axis(keys, answer, -1)

    def judge(dst: Array) -> Array:
        inside = (dst >= 0) & (dst < keys.shape[-1])
        found = np.where(inside, np.take_along_axis(keys, np.where(inside, dst, 0), -1), np.nan)
        places = np.argsort(np.argsort(found, axis=-1), axis=-1)
        return np.asarray(
            (found == (wanted if in_order else np.take_along_axis(wanted, places, -1))) & _first_uses(dst)
        )

    return Reference(answer, judge=judge)


def _argsort(x: Any, descending: bool = False) -> Problem:
    """The i32 indices that sort each row. A check takes equal elements in any order.

    Parameters
    ----------
    descending : bool
        Whether the largest comes first.
    """
    x, sign = _sortable(x), -1 if descending else 1
    result, given = empty(x.shape, "i32"), {"descending": bool(descending)}
    return Problem({"x": x}, result, lambda: _ranked(sign * wide(x), x.shape[-1], True), given=given)


def _top_k(x: Any, k: int) -> Problem:
    """The i32 indices of each row's `k` largest elements. A check takes any order, as ggml promises none.

    Parameters
    ----------
    k : int
        How many, from 1 to the length of a row.

    Examples
    --------
    >>> vkkit.ops.top_k([0.5, 3.0, -1.0, 2.0], 2).tolist()
    [1, 3]
    """
    x, k = _sortable(x), whole("k", k, 1)
    if k > x.shape[-1]:
        raise UsageError(f"k={k} is more than the rows of x {x.shape} hold")
    return Problem({"x": x}, empty((*x.shape[:-1], k), "i32"), lambda: _ranked(-wide(x), k, False))


def _draw_rows(draw: Draw, columns: int, rows: int, dtype: str, layout: str, values: str) -> Tensor:
    return arranged(of_kind(values, draw, draw((*spread(rows, 3), columns), dtype), WHOLE_RANGE), layout)


def _argsort_case(draw: Draw, descending: bool, **sizes: Any) -> Case:
    return arranged_case(_argsort(_draw_rows(draw, **sizes), descending), sizes["layout"])


def _top_k_case(draw: Draw, share: float, **sizes: Any) -> Case:
    k = math.ceil(share * sizes["columns"])
    return arranged_case(_top_k(_draw_rows(draw, **sizes), k), sizes["layout"])


def _sorting_op(name: str, problem_of: ProblemMaker, make: Any, constants: Any = None, **sizes: Any) -> Op:
    kernel = library_kernel(
        name,
        views="x dst",
        shapes="x dst",
        types="x",
        workgroups=lambda a: math.ceil(a.x.size / a.local_size[0]),
        constants=constants,
    )
    family = library_family(
        make, columns=(1, 600), rows=(1, 12), dtype=PORTABLE_FLOATS, layout=LAYOUTS, **sizes
    )
    edges: list[Sizes] = [
        {"rows": 0},
        *({"rows": 2, "columns": n, "values": "integers"} for n in (1024, 1025)),
    ]
    large = [{"rows": LOCAL_SIZE * GROUPS_PER_AXIS // 2 + 1, "columns": 2, "dtype": "f16"}]
    probe = {"rows": 30, "columns": 67}
    return library_op(kernel, problem_of, family, FLOATS, probe=probe, edges=edges, large=large)


argsort = _sorting_op(
    "argsort",
    _argsort,
    _argsort_case,
    {"DESCENDING": lambda a: getattr(a, "descending", False)},
    descending=[False, True],
)
top_k = _sorting_op("top_k", _top_k, _top_k_case, share=[0.1, 0.001, 1.0])  # k, as a share of a row

"""What the ops that give each element to one invocation have in common."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from vkkit.model.case import Case
from vkkit.model.draw import Draw
from vkkit.model.family import Family
from vkkit.ops.layouts import PORTABLE_FLOATS, WITH_IN_PLACE, spread
from vkkit.ops.op import Op, Sizes, library_op
from vkkit.ops.operands import FLOATS, MAX_AXES
from vkkit.ops.problem import ProblemMaker
from vkkit.ops.shader import library_kernel
from vkkit.ops.tuned.flat import HUGE, flat
from vkkit.tensor.tensor import Shape
from vkkit.tensor.types import Array

FOUR_AXES = 2 * 3 * 5 * 131  # a count that `spread` gives four unequal axes
EDGE_COUNTS = (0, 1, 255, 513, 1000, 262_145)


def elementwise_op(
    name: str,
    problem_of: ProblemMaker,
    make: Callable[..., Case],
    *,
    views: str,
    shapes: str = "dst",
    edges: Sequence[Sizes] = (),
    **sizes: Any,
) -> Op:
    """Declare an op. `make` is its family's function, and takes n, dtype, layout and any further `sizes`."""
    kernel = library_kernel(name, views=views, shapes=shapes)
    family = Family(make, n=(1, 1_000_000), dtype=PORTABLE_FLOATS, layout=WITH_IN_PLACE, **sizes)
    counts = [{"n": n, "dtype": dtype} for n in EDGE_COUNTS for dtype in PORTABLE_FLOATS]
    layouts = [{"n": FOUR_AXES, "dtype": d, "layout": layout} for d in FLOATS for layout in WITH_IN_PLACE[1:]]
    edges, tuned = [*counts, *layouts, *edges], partial(flat, views.split())
    return library_op(kernel, problem_of, family, FLOATS, edges=edges, large=HUGE, tuned=tuned)


def shape_for(count: int, layout: str) -> Shape:
    """One axis for a dense tensor, and four for any other layout, so that every stride is used."""
    return (count,) if layout == "dense" else spread(count, MAX_AXES)


def draw_with(draw: Draw, shape: Shape, dtype: str, reach: float, hard_values: Sequence[float]) -> Array:
    """Random values up to `reach`, starting with those of `hard_values` that the type can hold."""
    values: Array = draw(shape, dtype, -reach, reach)
    known = np.array(hard_values, np.float32)
    with np.errstate(over="ignore"):
        known = known.astype(values.dtype)
    known = known[np.isfinite(known)]
    if values.size >= 2 * known.size:  # a small case is all drawn, so that a hunt can shrink it
        values.reshape(-1)[: known.size] = known
    return values

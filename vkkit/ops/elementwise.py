"""What the ops that give each element to one invocation have in common."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from vkkit.model.case import Case
from vkkit.ops.families import Sizes, library_family
from vkkit.ops.layouts import PORTABLE_FLOATS, WITH_IN_PLACE, spread
from vkkit.ops.op import Op, library_op
from vkkit.ops.operands import FLOATS, MAX_AXES
from vkkit.ops.problem import ProblemMaker
from vkkit.ops.shader import library_kernel
from vkkit.ops.tuned.flat import HUGE, flat
from vkkit.ops.values import ORDINARY
from vkkit.tensor.tensor import Shape
from vkkit.tensor.types import Array

FOUR_AXES = 2 * 3 * 5 * 131  # a count that `spread` gives four unequal axes
EDGE_COUNTS = (0, 1, 255, 513)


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
    """Declare an op. Its family's function `make` takes n, dtype, layout, values and `sizes`."""
    kernel = library_kernel(name, views=views, shapes=shapes)
    family = library_family(make, n=(1, 1_000_000), dtype=PORTABLE_FLOATS, layout=WITH_IN_PLACE, **sizes)
    probe = {"n": FOUR_AXES}
    counts = [{"n": n, "dtype": dtype} for n in EDGE_COUNTS for dtype in PORTABLE_FLOATS]
    bf16 = [
        {**probe, "dtype": "bf16", "layout": "strided", "values": kind} for kind in (ORDINARY, "landmarks")
    ]
    edges, tuned = [*counts, {"n": 262_145}, *bf16, *edges], partial(flat, views.split())
    return library_op(kernel, problem_of, family, FLOATS, probe=probe, edges=edges, large=HUGE, tuned=tuned)


def shape_for(count: int, layout: str, halved: bool = False) -> Shape:
    """One axis for a dense tensor, and four for any other layout, so that every stride is used."""
    return (count,) if layout == "dense" else spread(count, MAX_AXES, halved)


def starting_with(hard_values: Sequence[float], values: Array) -> Array:
    """The drawn values, with those of `hard_values` that their type can hold written over the first."""
    known = np.array(hard_values, np.float32)
    with np.errstate(over="ignore"):
        known = known.astype(values.dtype)
    known = known[np.isfinite(known)]
    if values.size >= 2 * known.size:  # a small case is all drawn, so that a hunt can shrink it
        values.reshape(-1)[: known.size] = known
    return values

"""soft_max and rope."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from vkkit.errors import UsageError
from vkkit.model.case import Case
from vkkit.model.draw import Draw
from vkkit.ops.families import library_family
from vkkit.ops.layouts import PORTABLE_FLOATS, WITH_IN_PLACE, all_arranged, arranged, arranged_case, spread
from vkkit.ops.op import library_op
from vkkit.ops.operands import FLOATS, MAX_AXES, choice, floats, integers, real, whole
from vkkit.ops.precision import (
    DIVISION,
    EXP_RANGE,
    FLUSH,
    SINE,
    ULP,
    Reference,
    exp_error,
    repeated,
    wide,
)
from vkkit.ops.problem import Problem, like_x
from vkkit.ops.rowwise import EMPTY_ROWS, FOLDED_ROWS, ROW_EDGES, ROW_PROBE, ROW_SIZES
from vkkit.ops.shader import library_kernel, per_element, rows_of, shape_of, with_optional_mask
from vkkit.ops.sums import relative_sum_error
from vkkit.ops.tuned import rows as held_rows
from vkkit.ops.values import LARGEST, of_kind
from vkkit.tensor.tensor import Layout, Shape, Tensor
from vkkit.tensor.types import Array

_MASK_TYPES = {"none": None, "f16": "f16", "f32": "f32"}
_PAIRS_HALVES = {"normal": False, "neox": True}  # whether a mode pairs the two halves of a head
_MODEL_HEADS = {"pairs": 64, "heads": 32, "tokens": 2, "batch": 3, "layout": "in-place"}
# The tolerance stops growing at this logit. Otherwise a huge one would let any result pass.
_LARGEST_LOGIT = 2.0**14
# A mask's shape before its last axis, from the batch axes and the rows of x. llama.cpp pads the rows.
_MASK_SHAPES: dict[str, Callable[[int, int, int], Shape]] = {
    "padded": lambda outer, inner, rows: (rows + 1,),
    "one-row": lambda outer, inner, rows: (1,),
    "batched": lambda outer, inner, rows: (outer, inner, rows),
    "repeated": lambda outer, inner, rows: (*(n // 2 if n % 2 == 0 else 1 for n in (outer, inner)), rows),
}
_POSITIONS = {"prompt": (0, 4095), "long": (0, 1 << 20), "shifts": (-40, 40)}


def require_mask_fits(mask: Tensor, x: Layout, name: str) -> None:
    (columns, rows, *batches), (mask_columns, mask_rows, *mask_batches) = shape_of(x), shape_of(mask)
    divides = all(ours and theirs % ours == 0 for ours, theirs in zip(mask_batches, batches, strict=True))
    if mask.ndim > x.ndim or mask_columns != columns or (mask_rows != 1 and mask_rows < rows) or not divides:
        raise UsageError(
            f"the mask {mask.shape} does not fit {name} {x.shape}: it needs rows of the same length, "
            f"one of them or at least as many, and batch axes that divide those of {name}"
        )


def _soft_max(x: Any, mask: Any = None, scale: float = 1.0) -> Problem:
    """The softmax of each row of `x * scale + mask`. A row that is -inf throughout gives zeros.

    Parameters
    ----------
    mask : array_like or Tensor, optional
        Rows as long as those of `x`: one for all, or at least as many as `x` has. Its batches repeat.
    scale : float
        What `x` is multiplied by before the mask is added.
    """
    x, scale = floats("x", x, (1, MAX_AXES)), real("scale", scale)
    arguments = {"x": x, "scale": scale}
    if mask is not None:
        mask = arguments["mask"] = floats("mask", mask, (1, MAX_AXES))
        require_mask_fits(mask, x, "x")

    def reference() -> Reference:
        scaled = wide(x) * scale
        logits = scaled if mask is None else scaled + repeated(wide(mask), x.shape)
        below = logits - logits.max(axis=-1, keepdims=True, initial=np.finfo(np.float32).min)
        powers = np.exp(below)
        sums = powers.sum(axis=-1, keepdims=True)
        # An absolute error in a logit is a relative error in its exp(), in both numerator and denominator.
        rounded = np.minimum(np.abs(scaled) + np.abs(logits), _LARGEST_LOGIT) + np.abs(below)
        errors = np.where(below > -EXP_RANGE, ULP * rounded + exp_error(below), 0)
        shares = np.where(sums == 0, 0, powers / sums)
        # exp(0) need not be exactly 1, so whole powers must not count as summing exactly.
        sum_error = (shares * errors).sum(axis=-1, keepdims=True) + relative_sum_error(powers * (1 + ULP))
        return Reference(shares, DIVISION + ULP, shares * (errors + sum_error))

    return like_x(arguments, reference, 6)


def _draw_mask(draw: Draw, shape: Shape, dtype: str, lines: int) -> Array:
    """A causal mask for `lines` rows. Of several rows, the first is masked whole."""
    values: Array = draw(shape, dtype)
    rows, columns = shape[-2:]
    visible = np.linspace(0 if min(lines, rows) > 1 else columns, columns, rows).round()
    values[..., np.arange(columns) >= visible[:, None]] = -np.inf
    return values


def _soft_max_case(
    draw: Draw, columns: int, rows: int, layout: str, masking: str, scale: float, **sizes: Any
) -> Case:
    (outer, inner, lines), mask = spread(rows, 3, halved=sizes["mask_shape"] == "repeated"), None
    mask_type = choice("masking", masking, _MASK_TYPES)
    # A logit can be huge only if it is exact. Otherwise its rounding error alone could overflow exp().
    exact = not mask_type and abs(math.frexp(scale)[0]) == 0.5
    limit = (LARGEST if exact else _LARGEST_LOGIT / 4) / max(1, abs(scale))
    x = of_kind(sizes["values"], draw, draw((outer, inner, lines, columns), sizes["dtype"], -10, 10), limit)
    if mask_type:
        shape = choice("mask_shape", sizes["mask_shape"], _MASK_SHAPES)(outer, inner, lines)
        mask = arranged(_draw_mask(draw, (*shape, columns), mask_type, lines), layout, 1)
    return arranged_case(_soft_max(arranged(x, layout), mask, scale), layout)


soft_max = library_op(
    with_optional_mask(
        library_kernel("soft_max", views="x mask dst", shapes="x mask", workgroups=lambda a: rows_of(a.x))
    ),
    _soft_max,
    library_family(
        _soft_max_case,
        **ROW_SIZES,
        masking=list(_MASK_TYPES),
        mask_shape=list(_MASK_SHAPES),
        scale=[0.7, 1.0, -8.0],
    ),
    FLOATS,
    probe={**ROW_PROBE, "rows": 4 * 6 * 3, "dtype": "f32"},
    edges=[
        EMPTY_ROWS,
        *ROW_EDGES,
        *({"rows": rows, "columns": 513, "masking": "f16"} for rows in (0, 1, 31)),
        *held_rows.HUGE_LOGITS,
    ],
    large=FOLDED_ROWS,
    tuned=held_rows.soft_max,
)


def turned(
    x: Array, positions: Array, freq_base: float, scales: Array, halves: bool, step_error: float = ULP
) -> Reference:
    """The reference for rope. `scales` has a factor of the angle for each pair that is rotated.

    `step_error` is the relative error that a frequency gains from one pair to the next.
    """
    values, pairs = x.copy(), np.arange(len(scales))
    first, second = (pairs, pairs + len(pairs)) if halves else (2 * pairs, 2 * pairs + 1)
    frequencies = freq_base ** (-pairs / len(pairs))
    angles: Array = positions[:, None, None] * scales * frequencies
    points = (values[..., first] + 1j * values[..., second]) * np.exp(1j * angles)
    values[..., first], values[..., second] = points.real, points.imag
    # pow() loses 7 ULP for each halving of its result. A running product loses one for each pair.
    angle_error = np.abs(angles) * (ULP * (12 - 7 * np.log2(frequencies)) + step_error * pairs)
    atol = np.zeros(x.shape)
    atol[..., first] = atol[..., second] = (1.5 * SINE + angle_error) * np.abs(points) + 2 * FLUSH
    return Reference(values, atol=atol)


def _rope(
    x: Any,
    positions: Any,
    dims: int | None = None,
    mode: str = "normal",
    freq_base: float = 10000.0,
    freq_scale: float = 1.0,
) -> Problem:
    """Rotary embedding of the first `dims` elements of each head. `x` is ([batch,] tokens, heads, size).

    Parameters
    ----------
    x : array_like or Tensor
        Of shape ([batch,] tokens, heads, size), with an even size.
    positions : array_like of int
        The position of each token.
    dims : int, optional
        How many elements of each head are rotated: an even number, and by default all.
    mode : str
        "normal" pairs neighbours, and "neox" pairs element i with i + dims / 2.
    freq_base : float
        Pair i is rotated by the angle `position * freq_scale * freq_base ** (-2 * i / dims)`.
    freq_scale : float
        A factor of every angle.

    Examples
    --------
    >>> print(vkkit.ops.rope([[[1.0, 0.0]]], [1]).ravel().round(2))
    [0.54 0.84]
    """
    x, positions = floats("x", x, (3, MAX_AXES)), integers("positions", positions, (1, 1))
    freq_base, freq_scale = real("freq_base", freq_base), real("freq_scale", freq_scale)
    rotated = whole("dims", x.shape[-1] if dims is None else dims, 0)
    halves = choice("mode", mode, _PAIRS_HALVES)
    if x.shape[-1] % 2 or rotated % 2 or rotated > x.shape[-1]:
        raise UsageError(f"the head size {x.shape[-1]} and dims={rotated} must be even, and dims no larger")
    if positions.shape != x.shape[-3:-2]:
        raise UsageError(f"x {x.shape} has {x.shape[-3]} tokens, but there are {positions.size} positions")
    if not freq_base >= 1:
        raise UsageError(f"freq_base must be at least 1, not {freq_base}")

    def reference() -> Reference:
        return turned(wide(x), wide(positions), freq_base, np.full(rotated // 2, freq_scale), halves)

    arguments = {"x": x, "positions": positions, "freq_base": freq_base, "freq_scale": freq_scale}
    return like_x(arguments | {"dims": rotated}, reference, 3, mode=mode)


def _rope_case(draw: Draw, pairs: int, tokens: int, layout: str, mode: str, **sizes: Any) -> Case:
    x = draw((sizes["batch"], tokens, sizes["heads"], 2 * pairs), sizes["dtype"])
    x = of_kind(sizes["values"], draw, x, 4e4 if sizes["dtype"] == "f16" else LARGEST)
    positions = draw(tokens, "i32", *choice("positions", sizes["positions"], _POSITIONS))
    dims, frequencies = 2 * round(sizes["share"] * pairs), (sizes["freq_base"], sizes["freq_scale"])
    x, positions = all_arranged([x, positions], layout)
    return arranged_case(_rope(x, positions, dims, mode, *frequencies), layout)


rope = library_op(
    library_kernel(
        "rope",
        views="x positions dst",
        shapes="x",
        workgroups=lambda a: (per_element(a) + 1) // 2,
        constants={"NEOX": lambda a: a.mode == "neox"},
    ),
    _rope,
    library_family(
        _rope_case,
        pairs=(1, 128),
        heads=(1, 32),
        tokens=(1, 32),
        batch=(1, 3),
        dtype=PORTABLE_FLOATS,
        layout=WITH_IN_PLACE,
        mode=list(_PAIRS_HALVES),
        share=[1.0, 0.5],  # the part of a head that is rotated
        positions=list(_POSITIONS),
        freq_base=[10_000.0, 1e6, 30.0, 1e8],
        freq_scale=[0.9, 1.0, 0.03, 2.5],
    ),
    FLOATS,
    probe={"pairs": 22, "heads": 4, "tokens": 6, "batch": 2},
    edges=[
        {"tokens": 0},
        *({**_MODEL_HEADS, "mode": mode, "share": share} for mode in _PAIRS_HALVES for share in (1.0, 0.5)),
    ],
    large=[{"pairs": 64, "heads": 32, "tokens": 4097, "batch": 1, "dtype": "f16"}],
)

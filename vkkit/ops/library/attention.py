"""soft_max and rope."""

from __future__ import annotations

from typing import Any

import numpy as np

from vkkit.errors import UsageError
from vkkit.model.case import Case
from vkkit.model.draw import Draw
from vkkit.model.family import Family
from vkkit.ops.layouts import PORTABLE_FLOATS, WITH_IN_PLACE, arranged, arranged_case, spread
from vkkit.ops.op import library_op
from vkkit.ops.operands import FLOATS, MAX_AXES, choice, floats, integers, real, whole
from vkkit.ops.precision import (
    DIVISION,
    EXP_RANGE,
    SINE,
    ULP,
    Reference,
    exp_error,
    peak,
    repeated,
    sum_error,
    wide,
)
from vkkit.ops.problem import Problem, like_x
from vkkit.ops.rowwise import EMPTY_ROWS, FOLDED_ROWS, ROW_EDGES, ROW_SIZES
from vkkit.ops.shader import library_kernel, per_element, rows_of, shape_of, with_optional_mask
from vkkit.ops.tuned import rows as held_rows
from vkkit.tensor.tensor import Tensor
from vkkit.tensor.types import Array

_MASK_TYPES = {"none": None, "f16": "f16", "f32": "f32"}
_PAIRS_HALVES = {"normal": False, "neox": True}  # whether a mode pairs the two halves of a head
_MODEL_HEADS = {"pairs": 64, "heads": 32, "tokens": 2, "batch": 3, "layout": "in-place"}
# The tolerance stops growing at this logit. Otherwise a huge one would let any result pass.
_LARGEST_LOGIT = 2.0**14


def _require_mask_fits(x: Tensor, mask: Tensor) -> None:
    (columns, rows, *batches), (mask_columns, mask_rows, *mask_batches) = shape_of(x), shape_of(mask)
    divides = all(ours and theirs % ours == 0 for ours, theirs in zip(mask_batches, batches, strict=True))
    if mask.ndim > x.ndim or mask_columns != columns or (mask_rows != 1 and mask_rows < rows) or not divides:
        raise UsageError(
            f"the mask {mask.shape} does not fit x {x.shape}: it needs rows of the same length, "
            "one of them or at least as many, and batch axes that divide those of x"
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
        _require_mask_fits(x, mask)

    def reference() -> Reference:
        scaled = wide(x) * scale
        logits = scaled if mask is None else scaled + repeated(wide(mask), x.shape)
        below = logits - logits.max(axis=-1, keepdims=True, initial=np.finfo(np.float32).min)
        powers = np.exp(below)
        sums = powers.sum(axis=-1, keepdims=True)
        # An absolute error in a logit is a relative error in its exp(), in both numerator and denominator.
        nonzero = below > -EXP_RANGE
        logit_error = ULP * (
            min(peak(scaled[nonzero]) + peak(logits[nonzero]), _LARGEST_LOGIT) + peak(below[nonzero])
        )
        power_error = logit_error + exp_error(peak(below[nonzero]))
        rtol = 2 * power_error + sum_error(x.shape[-1]) + DIVISION
        return Reference(np.where(sums == 0, 0, powers / sums), rtol)

    return like_x(arguments, reference, 6)


def _soft_max_case(draw: Draw, columns: int, rows: int, dtype: str, layout: str, masking: str) -> Case:
    batch, lines = spread(rows, 2)
    x = draw((*spread(batch, 2), lines, columns), dtype, -10, 10)
    mask = None
    if mask_type := choice("masking", masking, _MASK_TYPES):
        # Causal, with a spare row as llama.cpp pads it. Of several rows, the first is masked whole.
        values = draw((lines + 1, columns), mask_type)
        visible = np.linspace(0 if lines > 1 else columns, columns, lines + 1).round()
        values[np.arange(columns) >= visible[:, None]] = -np.inf
        mask = arranged(values, layout)
    return arranged_case(_soft_max(arranged(x, layout), mask, 0.7), layout)


soft_max = library_op(
    with_optional_mask(
        library_kernel("soft_max", views="x mask dst", shapes="x mask", workgroups=lambda a: rows_of(a.x))
    ),
    _soft_max,
    Family(_soft_max_case, **ROW_SIZES, masking=list(_MASK_TYPES)),
    FLOATS,
    edges=[
        EMPTY_ROWS,
        *({**sizes, "masking": masking} for sizes in ROW_EDGES for masking in ("none", "f16")),
    ],
    large=FOLDED_ROWS,
    tuned=held_rows.soft_max,
)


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
        values, pairs = wide(x), np.arange(rotated // 2)
        first, second = (pairs, pairs + rotated // 2) if halves else (2 * pairs, 2 * pairs + 1)
        angles: Array = wide(positions)[:, None, None] * freq_scale * freq_base ** (-2 * pairs / rotated)
        points = (values[..., first] + 1j * values[..., second]) * np.exp(1j * angles)
        values[..., first], values[..., second] = points.real, points.imag
        # pow() is less precise at low frequencies, but their angles are so small that the largest angle
        # still bounds the error.
        turn_error = SINE + 12 * ULP * peak(angles)
        return Reference(values, rtol=ULP, atol=2 * turn_error * peak(np.abs(points)))

    arguments = {"x": x, "positions": positions, "freq_base": freq_base, "freq_scale": freq_scale}
    return like_x(arguments | {"dims": rotated}, reference, 3, mode=mode)


def _rope_case(draw: Draw, pairs: int, tokens: int, layout: str, mode: str, **sizes: Any) -> Case:
    x = arranged(draw((sizes["batch"], tokens, sizes["heads"], 2 * pairs), sizes["dtype"]), layout)
    positions = arranged(draw(tokens, "i32", 0, 4095), layout)
    dims = 2 * round(sizes["share"] * pairs)
    return arranged_case(_rope(x, positions, dims, mode, freq_scale=0.9), layout)


rope = library_op(
    library_kernel(
        "rope",
        views="x positions dst",
        shapes="x",
        workgroups=lambda a: (per_element(a) + 1) // 2,
        constants={"NEOX": lambda a: a.mode == "neox"},
    ),
    _rope,
    Family(
        _rope_case,
        pairs=(1, 128),
        heads=(1, 32),
        tokens=(1, 32),
        batch=(1, 3),
        dtype=PORTABLE_FLOATS,
        layout=WITH_IN_PLACE,
        mode=list(_PAIRS_HALVES),
        share=[1.0, 0.5],  # the part of a head that is rotated
    ),
    FLOATS,
    edges=[
        {"tokens": 0},
        *({**_MODEL_HEADS, "mode": mode, "share": share} for mode in _PAIRS_HALVES for share in (1.0, 0.5)),
    ],
    large=[{"pairs": 64, "heads": 32, "tokens": 4097, "batch": 1, "dtype": "f16"}],
)

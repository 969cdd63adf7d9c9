"""soft_max and rope."""

from __future__ import annotations

from typing import Any

import numpy as np

from vkkit.errors import UsageError
from vkkit.model.case import Case
from vkkit.model.draw import Draw
from vkkit.model.family import Family
from vkkit.ops.layouts import PORTABLE_FLOATS, WITH_IN_PLACE, arranged, arranged_case, spread
from vkkit.ops.op import Op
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
from vkkit.ops.problem import Problem
from vkkit.ops.rowwise import EMPTY_ROWS, ROW_EDGES, ROW_SIZES, folded_rows
from vkkit.ops.shader import library_kernel, per_element, rows_of, shape_of
from vkkit.ops.tuned import rows as held_rows
from vkkit.tensor.tensor import Tensor, empty
from vkkit.tensor.types import Array

_MASK_TYPES = {"none": None, "f16": "f16", "f32": "f32"}
_PAIRS_HALVES = {"normal": False, "neox": True}
# Logits far beyond this are too coarse in f32 to give a result, and must not excuse a wrong one.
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
    """The softmax of each row of `x * scale + mask`. A row that is -inf throughout gives zeros."""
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
        # A logit's absolute error is a relative one of its power, above the line and below it.
        counts = below > -EXP_RANGE
        logit_error = ULP * (
            min(peak(scaled[counts]) + peak(logits[counts]), _LARGEST_LOGIT) + peak(below[counts])
        )
        power_error = logit_error + exp_error(peak(below[counts]))
        rtol = 2 * power_error + sum_error(x.shape[-1]) + DIVISION
        return Reference(np.where(sums == 0, 0, powers / sums), rtol)

    return Problem(arguments, empty(x.shape, x.dtype), reference, 6 * x.size, in_place=True)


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


soft_max = Op(
    library_kernel(
        "soft_max",
        views="x mask dst",
        shapes="x mask",
        workgroups=lambda a: rows_of(a.x),
        constants={"MASKED": lambda a: hasattr(a, "mask")},
    ).bind(mask=lambda a: getattr(a, "mask", None)),
    _soft_max,
    Family(_soft_max_case, **ROW_SIZES, masking=list(_MASK_TYPES)),
    FLOATS,
    [EMPTY_ROWS, *({**sizes, "masking": masking} for sizes in ROW_EDGES for masking in ("none", "f16"))],
    folded_rows,
    held_rows.soft_max,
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

    The mode "normal" pairs neighbours, and "neox" pairs element i with i + dims / 2.
    """
    x, positions = floats("x", x, (3, MAX_AXES)), integers("positions", positions, (1, 1))
    freq_base, freq_scale = real("freq_base", freq_base), real("freq_scale", freq_scale)
    turning = whole("dims", x.shape[-1] if dims is None else dims, 0)
    halves = choice("mode", mode, _PAIRS_HALVES)
    if x.shape[-1] % 2 or turning % 2 or turning > x.shape[-1]:
        raise UsageError(f"the head size {x.shape[-1]} and dims={turning} must be even, and dims no larger")
    if positions.shape != x.shape[-3:-2]:
        raise UsageError(f"x {x.shape} has {x.shape[-3]} tokens, but there are {positions.size} positions")
    if not freq_base >= 1:
        raise UsageError(f"freq_base must be at least 1, not {freq_base}")

    def reference() -> Reference:
        values, pairs = wide(x), np.arange(turning // 2)
        first, second = (pairs, pairs + turning // 2) if halves else (2 * pairs, 2 * pairs + 1)
        angles: Array = wide(positions)[:, None, None] * freq_scale * freq_base ** (-2 * pairs / turning)
        points = (values[..., first] + 1j * values[..., second]) * np.exp(1j * angles)
        values[..., first], values[..., second] = points.real, points.imag
        # pow loses more at low frequencies, but their angles are smaller by more than that.
        turn_error = SINE + 12 * ULP * peak(angles)
        return Reference(values, rtol=ULP, atol=2 * turn_error * peak(np.abs(points)))

    arguments = {
        "x": x,
        "positions": positions,
        "dims": turning,
        "freq_base": freq_base,
        "freq_scale": freq_scale,
    }
    return Problem(
        arguments, empty(x.shape, x.dtype), reference, 3 * x.size, given={"mode": mode}, in_place=True
    )


def _rope_case(
    draw: Draw,
    pairs: int,
    heads: int,
    tokens: int,
    batch: int,
    dtype: str,
    layout: str,
    mode: str,
    share: float,
) -> Case:
    x = arranged(draw((batch, tokens, heads, 2 * pairs), dtype), layout)
    positions = arranged(draw(tokens, "i32", 0, 4095), layout)
    return arranged_case(_rope(x, positions, 2 * round(share * pairs), mode, freq_scale=0.9), layout)


rope = Op(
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
        share=[1.0, 0.5],  # of a head that turns
    ),
    FLOATS,
    [
        {"tokens": 0},
        *(
            {
                "pairs": 64,
                "heads": 32,
                "tokens": 2,
                "batch": 3,
                "layout": "in-place",
                "mode": mode,
                "share": share,
            }
            for mode in _PAIRS_HALVES
            for share in (1.0, 0.5)
        ),
    ],
    lambda device: [{"pairs": 64, "heads": 32, "tokens": 4097, "batch": 1, "dtype": "f16"}],
)

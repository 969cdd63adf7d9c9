"""rms_norm, norm and group_norm."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from vkkit.model.case import Case
from vkkit.model.draw import Draw
from vkkit.model.family import Family
from vkkit.ops.layouts import PORTABLE_FLOATS, WITH_IN_PLACE, arranged, arranged_case
from vkkit.ops.op import library_op
from vkkit.ops.operands import FLOATS, MAX_AXES, floats, real, whole
from vkkit.ops.precision import DIVISION, FLUSH, INVERSE_ROOT, ULP, Reference, peak, sum_error, wide
from vkkit.ops.problem import Problem, like_x
from vkkit.ops.rowwise import EMPTY_ROWS, row_op
from vkkit.ops.shader import GROUPS_PER_AXIS, library_kernel, shape_of
from vkkit.ops.tuned import rows as held_rows
from vkkit.tensor.types import Array

EPS = 1e-6


def _row_means(values: Array) -> Array:
    return np.asarray(values.sum(axis=-1, keepdims=True) / values.shape[-1])


def _scaling_error(count: int) -> float:
    """Relative error bound of x / sqrt(mean(x * x) + eps), for a row of `count` elements."""
    under_the_root = ULP + sum_error(count) + DIVISION + ULP  # the squares, their sum, the mean, and + eps
    # A square root halves a relative error. Vulkan's sqrt() is as precise as 1 / inversesqrt().
    return under_the_root / 2 + INVERSE_ROOT + DIVISION + ULP


def _rms_norm(x: Any, eps: float = EPS) -> Problem:
    """Each row divided by `sqrt(mean(x * x) + eps)`."""
    x, eps = floats("x", x, (1, MAX_AXES)), real("eps", eps)

    def reference() -> Reference:
        values = wide(x)
        return Reference(values / np.sqrt(_row_means(values**2) + eps), rtol=_scaling_error(x.shape[-1]))

    return like_x({"x": x, "eps": eps}, reference, 3)


def _standardized(rows: Array, eps: float) -> Reference:
    """The reference for (x - mean) / sqrt(variance + eps) along each row."""
    count = rows.shape[-1]
    deviations = rows - _row_means(rows)
    divisors = np.sqrt(_row_means(deviations**2) + eps)
    values = deviations / divisors
    # The mean's rounding error shifts every result of its row by up to `shifts`. It also adds its square to
    # the variance, which changes each result by a further value * shift ** 2 / 2.
    shifts = ((sum_error(count) + DIVISION) * _row_means(np.abs(rows)) + FLUSH) / divisors
    return Reference(values, _scaling_error(count) + 2 * ULP, peak(shifts + np.abs(values) * shifts**2 / 2))


def _norm(x: Any, eps: float = EPS) -> Problem:
    """Each row as `(x - mean) / sqrt(variance + eps)`: layer norm without its weights."""
    x, eps = floats("x", x, (1, MAX_AXES)), real("eps", eps)
    return like_x({"x": x, "eps": eps}, lambda: _standardized(wide(x), eps), 5)


def _group_norm(x: Any, groups: int, eps: float = EPS) -> Problem:
    """`norm` over each group of `ceil(channels / groups)` channels of ([images,] channels, height, width).

    Parameters
    ----------
    x : array_like or Tensor
        Of shape ([images,] channels, height, width).
    groups : int
        How many groups the channels form. The last group may be short.

    Examples
    --------
    >>> print(vkkit.ops.group_norm([[[1, 3]], [[10, 30]]], 2).ravel().round(3))
    [-1.  1. -1.  1.]
    """
    x, groups, eps = floats("x", x, (3, MAX_AXES)), whole("groups", groups, 1), real("eps", eps)

    def reference() -> Reference:
        values, channels = wide(x), x.shape[-3]
        group_size = max(1, math.ceil(channels / groups))
        rtol = atol = 0.0
        for first in range(0, channels, group_size):
            group = values[..., first : first + group_size, :, :]
            found = _standardized(group.reshape(*x.shape[:-3], math.prod(group.shape[-3:])), eps)
            group[...] = found.values.reshape(group.shape)
            rtol, atol = max(rtol, found.rtol), max(atol, found.atol)
        return Reference(values, rtol, atol)

    return like_x({"x": x, "groups": groups, "eps": eps}, reference, 5)


def _group_norm_case(
    draw: Draw, channels: int, height: int, width: int, images: int, groups: int, dtype: str, layout: str
) -> Case:
    x = draw((images, channels, height, width), dtype, -3, 4)
    return arranged_case(_group_norm(arranged(x, layout), groups), layout)


rms_norm = row_op("rms_norm", _rms_norm, [EMPTY_ROWS], held_rows.rms_norm)
norm = row_op("norm", _norm, [EMPTY_ROWS])
group_norm = library_op(
    library_kernel("group_norm", views="x dst", shapes="x", workgroups=lambda a: a.groups * shape_of(a.x)[3]),
    _group_norm,
    Family(
        _group_norm_case,
        channels=(1, 320),
        height=(1, 16),
        width=(1, 16),
        images=(1, 3),
        groups=(1, 32),
        dtype=PORTABLE_FLOATS,
        layout=WITH_IN_PLACE,
    ),
    FLOATS,
    edges=[
        *({size: 0} for size in ("channels", "width", "images")),
        *({"channels": 1280, "height": 9, "width": 9, "images": 1, "groups": groups} for groups in (32, 27)),
        {"channels": 9, "groups": 8},  # five groups take all the channels
    ],
    large=[
        {"channels": 4, "height": 1, "width": 2, "images": GROUPS_PER_AXIS // 2 + 2, "groups": 2},
        {"channels": 8, "height": 512, "width": 512, "images": 1, "groups": 2},
    ],
)

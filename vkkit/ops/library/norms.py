"""rms_norm, rms_norm_mul, norm and group_norm."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from vkkit.errors import UsageError
from vkkit.model.case import Case
from vkkit.model.draw import Draw
from vkkit.ops.families import library_family
from vkkit.ops.layouts import PORTABLE_FLOATS, WITH_IN_PLACE, all_arranged, arranged, arranged_case, spread
from vkkit.ops.library.binary import BROADCASTS
from vkkit.ops.op import library_op
from vkkit.ops.operands import FLOATS, MAX_AXES, choice, floats, real, whole
from vkkit.ops.precision import DIVISION, FLUSH, INVERSE_ROOT, ULP, Reference, repeated, wide
from vkkit.ops.problem import Problem, like_x
from vkkit.ops.rowwise import EMPTY_ROWS, FOLDED_ROWS, ROW_EDGES, ROW_SIZES, row_op
from vkkit.ops.shader import GROUPS_PER_AXIS, library_kernel, rows_of, shape_of
from vkkit.ops.sums import relative_sum_error, row_sums
from vkkit.ops.tuned import rows as held_rows
from vkkit.ops.values import LARGEST_FACTOR, of_kind
from vkkit.tensor.types import Array

EPS = 1e-6
_EPS_CHOICES = [EPS, 1e-12, 0.5, 1e-24]


def _row_means(values: Array) -> Array:
    return np.asarray(values.sum(axis=-1, keepdims=True) / values.shape[-1])


def _scaling_error(squares: Array) -> Array:
    """Relative error bound of x / sqrt(mean(x * x) + eps), for each row of x * x."""
    # The squares, their sum, the mean, and + eps.
    under_the_root = ULP + np.minimum(relative_sum_error(squares), 1) + DIVISION + ULP
    # A square root halves a relative error. Vulkan's sqrt() is as precise as 1 / inversesqrt().
    return np.asarray(under_the_root / 2 + INVERSE_ROOT + DIVISION + ULP)


def _rms_norm(x: Any, eps: float = EPS) -> Problem:
    """Each row divided by `sqrt(mean(x * x) + eps)`."""
    x, eps = floats("x", x, (1, MAX_AXES)), real("eps", eps)

    def reference() -> Reference:
        values = wide(x)
        squares = values**2
        values /= np.sqrt(_row_means(squares) + eps)
        return Reference(values, atol=np.abs(values) * _scaling_error(squares))

    return like_x({"x": x, "eps": eps}, reference, 3)


def _rms_norm_mul(x: Any, y: Any, eps: float = EPS) -> Problem:
    """`rms_norm(x) * y` in one pass.

    Parameters
    ----------
    y : array_like or Tensor
        The weights, usually one row. They repeat, so each axis must divide that of `x`.
    """
    plain, y = _rms_norm(x, eps), floats("y", y, (1, MAX_AXES))
    x = plain.arguments["x"]
    if y.ndim > x.ndim or any(n % m if m else n for m, n in zip(shape_of(y), shape_of(x), strict=True)):
        raise UsageError(f"each axis of y {y.shape} must divide that of x {x.shape}")

    def reference() -> Reference:
        normalized, weights = plain.reference(), repeated(wide(y), x.shape)
        return Reference(normalized.values * weights, ULP, (normalized.atol + FLUSH) * np.abs(weights))

    return like_x({**plain.arguments, "y": y}, reference, 4)


def _rms_norm_mul_case(
    draw: Draw, columns: int, rows: int, dtype: str, layout: str, values: str, broadcast: str, eps: float
) -> Case:
    shape = (*spread(rows, 3, halved=broadcast == "repeated"), columns)
    x = of_kind(values, draw, draw(shape, dtype, -3, 4), LARGEST_FACTOR)
    y = draw(choice("broadcast", broadcast, BROADCASTS)(shape), "f32", -2, 2)
    x, y = all_arranged([x, y], layout)
    return arranged_case(_rms_norm_mul(x, y, eps), layout)


def _standardized(rows: Array, eps: float) -> Reference:
    """The reference for (x - mean) / sqrt(variance + eps) along each row."""
    count, sums = rows.shape[-1], row_sums(rows)
    deviations = rows - sums.values / count
    divisors = np.sqrt(_row_means(deviations**2) + eps)
    values = deviations / divisors
    # The mean's rounding error shifts every result of its row by up to `shifts`. It also adds its square to
    # the variance, which changes each result by a further value * shift ** 2 / 2.
    shifts = ((sums.atol + DIVISION * np.abs(sums.values)) / count + FLUSH) / divisors
    # A shift makes the squares other numbers, so whole ones must not count as summing exactly.
    relative = _scaling_error(deviations**2 * (1 + ULP)) + 2 * ULP + shifts**2 / 2
    return Reference(values, atol=shifts + np.abs(values) * relative)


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
        atol = np.empty(x.shape)
        for first in range(0, channels, group_size):
            group = values[..., first : first + group_size, :, :]
            found = _standardized(group.reshape(*x.shape[:-3], math.prod(group.shape[-3:])), eps)
            group[...] = found.values.reshape(group.shape)
            atol[..., first : first + group_size, :, :] = np.reshape(found.atol, group.shape)
        return Reference(values, atol=atol)

    return like_x({"x": x, "groups": groups, "eps": eps}, reference, 5)


def _group_norm_case(
    draw: Draw, channels: int, images: int, groups: int, layout: str, eps: float, **sizes: Any
) -> Case:
    plane = sizes["height"], sizes["width"]
    x = draw((images, channels, *plane), sizes["dtype"], -3, 4)
    # The kinds of values work on rows, so each group is made one, with a short last group filled up.
    share = math.ceil(channels / groups)
    filled = np.pad(x, [(0, 0), (0, share * groups - channels), (0, 0), (0, 0)])
    rows = filled.reshape(images * groups, share * math.prod(plane))
    x = of_kind(sizes["values"], draw, rows, LARGEST_FACTOR).reshape(filled.shape)[:, :channels]
    return arranged_case(_group_norm(arranged(x, layout), groups, eps), layout)


rms_norm = row_op("rms_norm", _rms_norm, LARGEST_FACTOR, [EMPTY_ROWS], held_rows.rms_norm, eps=_EPS_CHOICES)
norm = row_op("norm", _norm, LARGEST_FACTOR, [EMPTY_ROWS], eps=_EPS_CHOICES)
group_norm = library_op(
    library_kernel("group_norm", views="x dst", shapes="x", workgroups=lambda a: a.groups * shape_of(a.x)[3]),
    _group_norm,
    library_family(
        _group_norm_case,
        channels=(1, 320),
        height=(1, 16),
        width=(1, 16),
        images=(1, 3),
        groups=(1, 32),
        dtype=PORTABLE_FLOATS,
        layout=WITH_IN_PLACE,
        eps=_EPS_CHOICES,
    ),
    FLOATS,
    probe={"channels": 46, "height": 5, "width": 9, "images": 3, "groups": 12},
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
rms_norm_mul = library_op(
    library_kernel("rms_norm_mul", views="x y dst", shapes="x y", workgroups=lambda a: rows_of(a.x)),
    _rms_norm_mul,
    library_family(_rms_norm_mul_case, **ROW_SIZES, broadcast=["row", "none", "repeated"], eps=_EPS_CHOICES),
    FLOATS,
    probe={"rows": 4 * 6 * 2, "columns": 134, "dtype": "f32"},
    edges=[EMPTY_ROWS, *ROW_EDGES],
    large=FOLDED_ROWS,
)

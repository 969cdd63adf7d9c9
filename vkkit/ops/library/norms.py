"""rms_norm, norm and group_norm."""

from __future__ import annotations

from typing import Any

import numpy as np

from vkkit.ops.operands import MAX_AXES, floats, real
from vkkit.ops.precision import DIVISION, INVERSE_ROOT, ULP, Reference, sum_error, wide
from vkkit.ops.problem import Problem
from vkkit.ops.rowwise import row_op
from vkkit.tensor.tensor import empty
from vkkit.tensor.types import Array

EPS = 1e-6


def _row_means(values: Array) -> Array:
    return np.asarray(values.sum(axis=-1, keepdims=True) / values.shape[-1])


def _scaling_error(count: int) -> float:
    """Of multiplying by 1 / sqrt(mean of squares + eps). The root halves the error of what is under it."""
    return (ULP + sum_error(count) + DIVISION + ULP) / 2 + INVERSE_ROOT + DIVISION + ULP


def _rms_norm(x: Any, eps: float = EPS) -> Problem:
    """Each row divided by `sqrt(mean(x * x) + eps)`."""
    x, eps = floats("x", x, (1, MAX_AXES)), real("eps", eps)

    def reference() -> Reference:
        values = wide(x)
        return Reference(values / np.sqrt(_row_means(values**2) + eps), rtol=_scaling_error(x.shape[-1]))

    return Problem({"x": x, "eps": eps}, empty(x.shape, x.dtype), reference, 3 * x.size, in_place=True)


rms_norm = row_op("rms_norm", _rms_norm, [{"rows": 3, "columns": 0}])

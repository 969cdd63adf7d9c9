"""sum_rows and argmax."""

from __future__ import annotations

from typing import Any

import numpy as np

from vkkit.errors import UsageError
from vkkit.ops.operands import MAX_AXES, floats
from vkkit.ops.precision import Reference, wide
from vkkit.ops.problem import Problem
from vkkit.ops.rowwise import EMPTY_ROWS, row_op
from vkkit.ops.sums import row_sums
from vkkit.ops.values import WHOLE_RANGE
from vkkit.tensor.tensor import empty


def _sum_rows(x: Any) -> Problem:
    """The sum of each row, which leaves a last axis of 1."""
    x = floats("x", x, (1, MAX_AXES))
    return Problem({"x": x}, empty((*x.shape[:-1], 1), x.dtype), lambda: row_sums(wide(x)), x.size)


def _argmax(x: Any) -> Problem:
    """The i32 index of each row's largest element. Among equals it is the last, as on ggml's CPU back end."""
    x = floats("x", x, (1, MAX_AXES))
    if not x.shape[-1]:
        raise UsageError(f"the rows of x {x.shape} are empty")

    def reference() -> Reference:
        return Reference(np.asarray(x.shape[-1] - 1 - wide(x)[..., ::-1].argmax(axis=-1)))

    return Problem({"x": x}, empty(x.shape[:-1], "i32"), reference, x.size)


sum_rows = row_op("sum_rows", _sum_rows, 1e30, [EMPTY_ROWS], f16_limit=200)
argmax = row_op("argmax", _argmax, WHOLE_RANGE)

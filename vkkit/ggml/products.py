"""What ggml's matrix products share: batches, and the error of arithmetic that is coarser than f32."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from vkkit.ggml.op import Allowance
from vkkit.ops.precision import Reference, peak
from vkkit.ops.problem import Problem
from vkkit.ops.shader import shape_of

F16_ROUNDING = 2.0**-11  # the largest relative error of rounding to the nearest f16


def _batch_ratio(axis: int) -> Callable[[Any], int]:
    return lambda a: shape_of(a.x)[axis] // shape_of(a.w)[axis]


BATCH_MEMBERS = {
    "ne02": lambda a: shape_of(a.w)[2],
    "ne12": lambda a: shape_of(a.x)[2],
    "broadcast2": _batch_ratio(2),
    "broadcast3": _batch_ratio(3),
}
ROW_STRIDES = {
    "stride_a": lambda a: a.w.shape[-1],
    "stride_b": lambda a: a.w.shape[-1],
    "stride_d": lambda a: a.w.shape[-2],
}


def batches(a: Any) -> int:
    return math.prod(shape_of(a.x)[2:])


def matrix_size(tensor: Any) -> int:
    return math.prod(shape_of(tensor)[:2])


def rounded(operands: float, sums: float = 0) -> Allowance:
    """A wider tolerance, for operands and running sums that are rounded with up to these relative errors.

    The errors of different terms are independent, so they add as a root of squares. A uniform error of up to
    u has a standard deviation of u / sqrt(3), so the 4 u that is allowed is about 7 deviations.
    """

    def allowance(reference: Reference, problem: Problem) -> Reference:
        w, x = (problem.arguments[name].numpy().astype(np.float32, copy=False) for name in "wx")
        terms = peak(np.linalg.norm(w, axis=-1)) * peak(x)
        # The 3: a running sum is on average half its final size, and most values round with under the
        # largest relative error.
        drift = sums * math.sqrt(w.shape[-1]) * max(terms, peak(reference.values)) / 3
        return replace(reference, atol=reference.atol + 4 * (operands * terms + drift))

    return allowance

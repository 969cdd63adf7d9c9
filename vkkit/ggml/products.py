"""What ggml's matrix products share: batches, and the error of arithmetic that is coarser than f32."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import Any

import numpy as np

from vkkit.ggml.op import Allowance
from vkkit.ops.library.products import Q8_BLOCK, products_of_q8, q8_blocks
from vkkit.ops.precision import Reference, peak
from vkkit.ops.problem import Problem, ProblemMaker
from vkkit.ops.shader import shape_of
from vkkit.tensor.types import Array

F16_ROUNDING = 2.0**-11  # the largest relative error of rounding to the nearest f16
F16_SMALLEST = 2.0**-24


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


def with_q8_1(library: ProblemMaker, problem_with: ProblemMaker) -> ProblemMaker:
    """The library's op with x rounded to q8_1. `problem_with` is its problem for any reference product."""

    @wraps(library)
    def problem(*arguments: Any, **named: Any) -> Problem:
        return problem_with(*arguments, **named, multiply=_products_of_q8_1)

    return problem


def _products_of_q8_1(w: Array, x: Array) -> Reference:
    """The reference rounds x to 8 bits as the quantizer must, so that any other rounding fails.

    What is left to allow for is that q8_1 keeps each block's step and sum as f16, rounded either way. The
    step multiplies the block's codes of w. The sum multiplies their offset, which is at most about the
    largest weight, and which the codes include as well.
    """
    if x.ndim == 1:
        found = _products_of_q8_1(w, x[None])
        return Reference(found.values[0], atol=np.asarray(found.atol)[0])
    exact, (blocks, steps, _) = products_of_q8(0.0, w, x), q8_blocks(x)
    step_errors = 2 * F16_ROUNDING + F16_SMALLEST / np.maximum(steps, F16_SMALLEST)
    largest = np.abs(w).max(axis=-1, initial=0)[..., None, :]
    dots, offsets, squares = np.zeros((3, *exact.values.shape))
    for i in range(blocks.shape[-2]):
        lost = blocks[..., i, :] * step_errors[..., i, :]
        dot = lost @ w[..., i * Q8_BLOCK : (i + 1) * Q8_BLOCK].swapaxes(-1, -2)
        offset = lost.sum(axis=-1, keepdims=True) * largest
        dots, offsets, squares = dots + dot, offsets + offset, squares + dot**2 + 2 * offset**2
    # Equal blocks round alike, and their errors add. Unequal ones add as a root of squares: an error of up to
    # u has a deviation of at most u / 2, so 2.5 u is five deviations even if every offset is the largest.
    return replace(exact, atol=exact.atol + np.abs(dots) + np.abs(offsets) + 2.5 * np.sqrt(squares))

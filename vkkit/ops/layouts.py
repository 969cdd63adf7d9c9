"""The shapes and the memory layouts in which families offer their tensors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from vkkit.errors import UsageError
from vkkit.model.case import Case
from vkkit.ops.operands import WEIGHTS
from vkkit.ops.problem import Problem
from vkkit.tensor.tensor import Empty, Layout, Shape, Tensor, blocks_in, blocks_of, byte_span, dense
from vkkit.tensor.types import tensor_type

LAYOUTS = ["dense", "misaligned", "strided", "permuted"]
IN_PLACE = "in-place"  # strided, and the result overwrites x
WITH_IN_PLACE = [*LAYOUTS, IN_PLACE]
PADDED = "padded"  # contiguous rows, with gaps that keep them aligned
OVERWRITTEN = "overwritten"  # dense, and the result overwrites x
_ALL = [*WITH_IN_PLACE, PADDED, OVERWRITTEN]
PORTABLE_FLOATS = ["f32", "f16"]  # wgpu has no 16-bit integers to hold bf16, and a family should run anywhere
WEIGHT_CHOICES = ["q4_0", *(dtype for dtype in WEIGHTS if dtype != "q4_0")]  # the first is the default
_GAP_BYTE = 0xC2  # makes a finite, nonzero value in every float type, so reading a gap changes the result
_RESULT = 3  # the position of the result, after up to three inputs


def spread(count: int, axes: int, halved: bool = False) -> Shape:
    """A shape of `count` elements whose outer axes are small, unequal factors of it, or else 1.

    `halved` prefers axes of 4 or more, so that a tensor half as long repeats and is not merely broadcast.
    """
    outer: list[int] = []
    candidates = [*((4, 6, 8) if halved else ()), *range(2, 32)]
    for _ in range(axes - 1):
        factors = (factor for factor in candidates if count > factor and count % factor == 0)
        outer.append(next((factor for factor in factors if factor not in outer), 1))
        count //= outer[-1]
    return (*outer, count)


def _placed(model: Layout, layout: str, position: int) -> Empty:
    """The shape and type of `model`, with the strides and offset of the named layout.

    Gaps grow with the tensor's position in the call, so that no tensor can be read through another's view.
    """
    if layout not in _ALL:
        raise UsageError(f"layout is one of {', '.join(_ALL)}, not {layout!r}")
    block = model.dtype.block_size
    gap = {"strided": 1, IN_PLACE: 1, PADDED: 8 if block == 1 else 2}.get(layout, 0)  # in blocks
    fastest_first = list(range(model.ndim))[::-1]
    if layout == "permuted":
        fixed = int(model.dtype.quantized)  # blocks lie along rows
        fastest_first[fixed:] = fastest_first[fixed:][::-1]
    strides = [0] * model.ndim
    step = 1 if gap != 1 or block > 1 else 3 if position == _RESULT else 2
    gap *= 1 + position
    for axis in fastest_first:
        strides[axis] = step
        step = step * model.shape[axis] + gap * block
    offset = 3 * gap if gap else layout == "misaligned"
    return Empty(model.dtype, model.shape, tuple(strides), offset * block)


def arranged(values: Any, layout: str, position: int = 0) -> Tensor:
    """The same values in the named layout. Gaps between them hold _GAP_BYTE."""
    tensor = values if isinstance(values, Tensor) else dense(values)
    if layout in ("dense", OVERWRITTEN):
        return tensor
    place = _placed(tensor, layout, position)
    first, end = byte_span(place)
    data = np.full(end, _GAP_BYTE, np.uint8)
    blocks_in(place, data, first)[...] = blocks_of(tensor)
    return Tensor.from_bytes(data, place.dtype, place.shape, place.strides, place.offset)


def all_arranged(inputs: Sequence[Any], layout: str) -> list[Tensor]:
    """A call's inputs in the named layout, each with its own gaps."""
    return [arranged(values, layout, position) for position, values in enumerate(inputs)]


def arranged_case(problem: Problem, layout: str) -> Case:
    """The problem's case, with its result in that layout."""
    x = problem.arguments.get("x")
    fits = x is not None and (x.shape, x.dtype) == (problem.result.shape, problem.result.dtype)
    if layout in (IN_PLACE, OVERWRITTEN) and problem.in_place and fits:
        return problem.case(x)
    return problem.case(_placed(problem.result, layout, _RESULT))


def whole_blocks(length: int, dtype: str) -> int:
    """A row's length, rounded up to what the type can hold."""
    block = tensor_type(dtype).block_size
    return math.ceil(length / block) * block

"""Element-wise ops with no input."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from vkkit.errors import UsageError
from vkkit.model.case import Case
from vkkit.model.draw import Draw
from vkkit.ops.elementwise import elementwise_op, shape_for
from vkkit.ops.layouts import arranged_case
from vkkit.ops.operands import MAX_AXES, float_type, real
from vkkit.ops.precision import ULP, Reference
from vkkit.ops.problem import Problem
from vkkit.ops.values import WHOLE_RANGE, of_kind
from vkkit.tensor.tensor import empty

_LARGEST_COUNT = 2**32 - 1


def _fill(shape: Any, value: float, dtype: Any = "f32") -> Problem:
    """A tensor with `value` in every element.

    Parameters
    ----------
    shape : int or tuple of int
        Up to four axes.
    value : float
        It is rounded to f32, and then to `dtype`.
    dtype : str
        "f32", "f16" or "bf16".

    Examples
    --------
    >>> vkkit.ops.fill(3, 1.5).tolist()
    [1.5, 1.5, 1.5]
    """
    result, value = empty(shape, float_type(dtype)), real("value", value)
    if result.ndim > MAX_AXES:
        raise UsageError(f"the shape {result.shape} has more than {MAX_AXES} axes")
    return Problem({"value": value}, result, lambda: Reference(np.full(result.shape, value, np.float32)))


def _fill_case(draw: Draw, n: int, dtype: str, layout: str, value: Any, values: str) -> Case:
    if value == "drawn":
        value = of_kind(values, draw, draw(1, "f32", -100, 100), WHOLE_RANGE)
    elif dtype == "f16":
        value = np.clip(value, -65_000, 65_000)
    return arranged_case(_fill(shape_for(n, layout), value, dtype), layout)


def _arange(start: float, stop: float, step: float = 1.0, dtype: Any = "f32") -> Problem:
    """`start`, `start + step`, and so on before `stop`: as many values as NumPy's arange gives.

    Parameters
    ----------
    start : float
        The first value.
    stop : float
        The end, which is not included.
    step : float
        The difference between neighbours. It must not be 0.
    dtype : str
        "f32", "f16" or "bf16".

    Examples
    --------
    >>> vkkit.ops.arange(0, 2, 0.5).tolist()
    [0.0, 0.5, 1.0, 1.5]
    """
    first, last, stride = real("start", start), real("stop", stop), real("step", step)
    if not stride or not all(map(math.isfinite, (first, last, stride))):
        raise UsageError("start, stop and step must be finite, and step must not be 0")
    count = max(0, math.ceil((float(stop) - float(start)) / float(step)))
    if count > _LARGEST_COUNT:
        raise UsageError(f"that makes {count:.3g} values; the limit is {_LARGEST_COUNT:,}")

    def reference() -> Reference:
        # i rounds as a float, and so does the product, which is at most |start| + |result|.
        return Reference(first + np.arange(count) * stride, rtol=3 * ULP, atol=2 * ULP * abs(first))

    return Problem({"start": first, "step": stride}, empty(count, float_type(dtype)), reference, 2 * count)


def _arange_case(draw: Draw, n: int, dtype: str, layout: str, step: float, values: str) -> Case:
    start = float(of_kind(values, draw, draw(1, "f32", -10, 10), 5000)[0])
    step = math.copysign(min(abs(step), 60_000 / max(n, 1)), step)  # the last value fits f16
    return arranged_case(_arange(start, start + (n - 0.5) * step, step, dtype), layout)


fill = elementwise_op("fill", _fill, _fill_case, views="dst", value=["drawn", -3e38, 1e-30])
arange = elementwise_op("arange", _arange, _arange_case, views="dst", step=[0.75, -3.3, 1e-4])

"""Running a family on a model's values in place of random ones."""

from __future__ import annotations

from typing import Any

import numpy as np

import vkkit
from vkkit.errors import UsageError
from vkkit.tensor.types import Array


def with_real_tensor(family: vkkit.Family, tensor: Any) -> vkkit.Family:
    """A copy of the family in which the first floating-point or quantized draw takes `tensor`'s values."""

    def make(draw: Any, **sizes: Any) -> vkkit.Case:
        unused = [np.asarray(tensor, np.float32)]

        def real_draw(shape: Any, dtype: Any = "f32", low: Any = None, high: Any = None, **more: Any) -> Any:
            layout = vkkit.empty(shape, dtype)
            if not unused or layout.dtype.integer:
                return draw(shape, dtype, low, high, **more)
            # A stated range may be the op's domain, as for a logarithm.
            values = np.clip(_fitted(unused.pop(), layout.shape), low, high)
            if layout.dtype.quantized:
                return vkkit.quantize(values, dtype)
            return values.astype(layout.dtype.storage)

        case = family.make(real_draw, **sizes)
        if unused:
            raise UsageError(
                "the family draws no floating-point or quantized tensor for a real one to replace"
            )
        return case

    return vkkit.Family(make, **family.sizes)


def _fitted(values: Array, shape: tuple[int, ...]) -> Array:
    """Cut or repeat the values to fill `shape`, by axis, so that outliers and pictures stay in place."""
    for axis in range(-1, -min(len(shape), values.ndim), -1) if values.size else ():
        values = values.take(np.arange(shape[axis]) % values.shape[axis], axis=axis)
    return np.resize(values, shape)

"""Running a family on a model's values in place of random ones."""

from __future__ import annotations

from typing import Any

import numpy as np

import vkkit
from vkkit.errors import UsageError
from vkkit.tensor.types import Array


def fed_from(family: vkkit.Family, tensor: Any) -> vkkit.Family:
    """The first tensor that `make` draws, integers aside, takes its values from `tensor`."""

    def make(draw: Any, **sizes: Any) -> vkkit.Case:
        waiting = [np.asarray(tensor, np.float32)]

        def real_draw(
            shape: Any,
            dtype: Any = "f32",
            low: float | None = None,
            high: float | None = None,
            **options: Any,
        ) -> Any:
            layout = vkkit.empty(shape, dtype)
            if not waiting or layout.dtype.integer:
                return draw(shape, dtype, low, high, **options)
            # A stated range may be the op's domain, as for a logarithm.
            values = np.clip(_fitted(waiting.pop(), layout.shape), low, high)
            return (
                vkkit.quantize(values, dtype)
                if layout.dtype.quantized
                else values.astype(layout.dtype.storage)
            )

        case = family.make(real_draw, **sizes)
        if waiting:
            raise UsageError(
                "the family draws no floating-point or quantized tensor for a real one to replace"
            )
        return case

    return vkkit.Family(make, **family.sizes)


def _fitted(values: Array, shape: tuple[int, ...]) -> Array:
    """Cut or repeat. Rows stay rows, so that a model's outlying columns stay columns."""
    if len(shape) > 1 and values.ndim > 1 and values.size:
        values = values.take(np.arange(shape[-1]), axis=-1, mode="wrap")
    return np.resize(values, shape)

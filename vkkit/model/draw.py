"""Seeded values for a family's cases."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from vkkit.errors import UsageError
from vkkit.tensor.blocks import random_blocks
from vkkit.tensor.tensor import Shape, Tensor, empty
from vkkit.tensor.types import Array, TensorType, float_info


class Draw:
    """The first argument of a family's `make`."""

    def __init__(self, seed: int) -> None:
        self._rng = np.random.default_rng(seed)

    def __call__(
        self,
        shape: int | Sequence[int],
        dtype: Any = "f32",
        low: float | None = None,
        high: float | None = None,
        *,
        special: bool = False,
    ) -> Any:
        """Uniform values from `low` to `high`, both included: an ndarray, or a Tensor for a block type.

        The range is -1 to 1 for floats and the type's own for integers. `special` mixes in infinities,
        NaN and subnormals.
        """
        layout = empty(shape, dtype)
        kind = layout.dtype
        ends = (np.iinfo(kind.storage).min, np.iinfo(kind.storage).max) if kind.integer else (-1.0, 1.0)
        low, high = ends[0] if low is None else low, ends[1] if high is None else high
        largest = math.inf if kind.quantized or kind.integer else float(float_info(kind).max)
        if not -largest <= low <= high <= largest or (kind.integer and (low < ends[0] or high > ends[1])):
            raise UsageError(f"cannot draw {kind} values from {low} to {high}")
        if kind.quantized:
            blocks = random_blocks(self._rng, layout.size // kind.block_size, kind, max(abs(low), abs(high)))
            return Tensor.from_bytes(blocks, kind, layout.shape)
        if kind.integer:
            return self._rng.integers(
                math.ceil(low), math.floor(high), layout.shape, kind.storage, endpoint=True
            )
        return self._floats(layout.shape, kind, low, high, special)

    def _floats(self, shape: Shape, kind: TensorType, low: float, high: float, special: bool) -> Array:
        share = self._rng.random(math.prod(shape))
        values: Array = (low * (1 - share) + high * share).astype(kind.storage)
        info = float_info(kind)
        values[np.abs(values) < info.smallest_normal] = 0
        if special and values.size:
            odd = np.array([np.inf, -np.inf, np.nan, info.smallest_subnormal, -info.smallest_normal / 2])
            places = self._rng.permutation(values.size)[: max(odd.size, values.size // 16)]
            values[places] = np.resize(odd, places.size)
        return values.reshape(shape)

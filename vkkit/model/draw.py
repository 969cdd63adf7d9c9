"""Seeded values for a family's cases."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from vkkit import host
from vkkit.errors import UsageError
from vkkit.model.edges import EDGES, PATTERNS, edge_blocks, edge_values
from vkkit.tensor.blocks import random_blocks
from vkkit.tensor.tensor import Shape, Tensor, empty
from vkkit.tensor.types import Array, TensorType, float_info


class TooLarge(UsageError, MemoryError):
    """Linux would grant the memory, and then kill the process that uses it."""


class Draw:
    """The first argument of a family's `make`."""

    def __init__(self, seed: int, edge: str | None = None) -> None:
        if edge is not None and edge not in EDGES:
            raise UsageError(f"edge is one of {', '.join(EDGES)}, not {edge!r}")
        self._rng, self._edge = np.random.default_rng(seed), edge

    def __call__(
        self,
        shape: int | Sequence[int],
        dtype: Any = "f32",
        low: float | None = None,
        high: float | None = None,
        *,
        special: bool = False,
    ) -> Any:
        """Values from `low` to `high`, both included: an ndarray, or a Tensor for a block type.

        The range is -1 to 1 for floats and the type's own for integers. `special` mixes in infinities,
        NaN and subnormals. The values are uniform, except where `hunt` picks awkward ones from the range.
        """
        layout = empty(shape, dtype)
        kind = layout.dtype
        if (need := layout.nbytes if kind.quantized else 8 * layout.size) > host.memory_bytes():
            raise TooLarge(
                f"drawing {layout.shape} needs {need:,} bytes; this machine has {host.memory_bytes():,}"
            )
        ends = (np.iinfo(kind.storage).min, np.iinfo(kind.storage).max) if kind.integer else (-1.0, 1.0)
        low, high = ends[0] if low is None else low, ends[1] if high is None else high
        largest = math.inf if kind.quantized or kind.integer else float(float_info(kind).max)
        if not -largest <= low <= high <= largest or (kind.integer and (low < ends[0] or high > ends[1])):
            raise UsageError(f"cannot draw {kind} values from {low} to {high}")
        edge = self._edge
        if edge == "mixed":
            edge = [None, *PATTERNS][self._rng.integers(len(PATTERNS) + 1)]
        if kind.quantized:
            blocks = random_blocks(self._rng, layout.size // kind.block_size, kind, max(abs(low), abs(high)))
            return Tensor.from_bytes(edge_blocks(edge, blocks), kind, layout.shape)
        if kind.integer:
            low, high = math.ceil(low), math.floor(high)
            values = self._rng.integers(low, high, layout.shape, kind.storage, endpoint=True)
        else:
            values = self._floats(layout.shape, kind, low, high)
        if edge and values.size:
            values = edge_values(edge, self._rng, values, low, high)
        if not kind.integer:
            values[np.abs(values) < float_info(kind).smallest_normal] *= 0
        if special and not kind.integer and values.size:
            self._add_special(values, kind, whole_rows=edge == "constant-rows")
        return values

    def _floats(self, shape: Shape, kind: TensorType, low: float, high: float) -> Array:
        share = self._rng.random(math.prod(shape))
        values: Array = (low * (1 - share) + high * share).astype(kind.storage)
        return values.reshape(shape)

    def _add_special(self, values: Array, kind: TensorType, whole_rows: bool) -> None:
        info = float_info(kind)
        odd = np.array([np.inf, -np.inf, np.nan, info.smallest_subnormal, -info.smallest_normal / 2])
        if whole_rows:  # the first of them as a mask leaves it
            rows = values.reshape(-1, values.shape[-1] if values.ndim else 1)[::2]
            rows[...] = np.resize(np.roll(odd, -1), len(rows))[:, None]
        else:
            places = self._rng.permutation(values.size)[: max(odd.size, values.size // 16)]
            values.reshape(-1)[places] = np.resize(odd, places.size)

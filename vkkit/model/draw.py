"""Seeded values for a family's cases."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from vkkit import host
from vkkit.errors import UsageError
from vkkit.model.edges import EDGES, MIXED, edge_blocks, edge_values
from vkkit.tensor.blocks import random_blocks
from vkkit.tensor.tensor import Shape, Tensor, empty
from vkkit.tensor.types import Array, TensorType, float_info


class TooLarge(UsageError, MemoryError):
    """A draw needs more memory than there is. Linux would grant it, and later kill the process."""


class Draw:
    """The `draw` that a family's `make` is given. Call it for each tensor of random values.

    Examples
    --------
    >>> vkkit.Family(lambda draw: vkkit.Case(x=draw((2, 3), "f16"))).at()
    Case(x=float16[2, 3])
    """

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
        """Draw seeded values. They are uniform, except when `hunt` picks awkward ones from the same range.

        Parameters
        ----------
        shape : int or tuple of int
            The tensor's shape.
        dtype : str or NumPy type
            A plain type, or a block type such as "q4_0".
        low, high : float, optional
            The range, with both ends included. It is -1 to 1 for floats, and the type's own for integers.
        special : bool
            Whether to mix in infinities, NaN and subnormals, which Vulkan need not preserve.

        Returns
        -------
        ndarray or Tensor
            A Tensor of valid blocks for a block type, whose values are bounded only in magnitude.

        Raises
        ------
        UsageError
            If the type cannot hold the range, or the tensor would not fit in memory.

        Examples
        --------
        >>> dice = vkkit.Family(lambda draw: vkkit.Case(x=draw(100, "u8", low=1, high=6)))
        >>> np.unique(dice.at().arguments["x"]).tolist()
        [1, 2, 3, 4, 5, 6]
        """
        layout = empty(shape, dtype)
        kind = layout.dtype
        if kind.struct:
            raise UsageError("draw() gives numbers, not structs; draw each field of a structured array")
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
            edge = [None, *MIXED][self._rng.integers(len(MIXED) + 1)]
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
            values[np.abs(values) < float_info(kind).smallest_normal] *= (
                0  # flushes subnormals, keeping signs
            )
        if special and not kind.integer and values.size:
            self._add_special(values, kind, whole_rows=edge == "constant-rows")
        return values

    def _floats(self, shape: Shape, kind: TensorType, low: float, high: float) -> Array:
        share = self._rng.random(math.prod(shape))
        values: Array = (low * (1 - share) + high * share).astype(kind.storage)
        return values.reshape(shape)

    def _add_special(self, values: Array, kind: TensorType, whole_rows: bool) -> None:
        info = float_info(kind)
        special = np.array([np.inf, -np.inf, np.nan, info.smallest_subnormal, -info.smallest_normal / 2])
        if whole_rows:  # every other row, starting with one of -inf, as an attention mask gives
            rows = values.reshape(-1, values.shape[-1] if values.ndim else 1)[::2]
            rows[...] = np.resize(np.roll(special, -1), len(rows))[:, None]
        else:
            places = self._rng.permutation(values.size)[: max(special.size, values.size // 16)]
            values.reshape(-1)[places] = np.resize(special, places.size)

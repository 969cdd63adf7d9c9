"""The awkward values that `hunt` draws in place of uniform ones. All stay inside the stated range."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from vkkit.tensor.types import Array, Bytes

_TINY = 1e-12  # its cube is still a normal f32, so a sound formula need not guard against underflow


@dataclass(frozen=True)
class _Draft:
    """Uniform values as rows, to be replaced."""

    rng: np.random.Generator
    rows: Array
    low: Any
    high: Any

    def among(self, *choices: Any, shape: tuple[int, ...] | None = None) -> Array:
        options = np.array(choices, self.rows.dtype)
        return options[self.rng.integers(len(options), size=shape or self.rows.shape)]

    def magnitudes(self, smallest: float, largest: float) -> Array:
        """Spread evenly over the orders of magnitude, with the signs of the uniform values."""
        exponents = self.rng.uniform(np.log(min(smallest, largest)), np.log(largest), self.rows.shape)
        return np.copysign(np.exp(exponents), self.rows.astype(np.float64))

    @property
    def peak(self) -> float:
        return max(abs(float(self.low)), abs(float(self.high)), _TINY)

    @property
    def zero(self) -> Any:
        return min(max(0, self.low), self.high)


def _constant_rows(draft: _Draft) -> Array:
    levels = draft.rows[:, :1].copy()
    for start, level in enumerate((draft.high, draft.low, draft.zero), 1):
        levels[start::5] = level
    return levels


def _one_peak(draft: _Draft) -> Array:
    """Each row's largest value stands alone: last, first, or anywhere."""
    count, length = draft.rows.shape
    places = np.asarray(draft.rng.integers(length, size=count))
    places[::3], places[1::3] = length - 1, 0
    rows = np.full_like(draft.rows, draft.low)
    rows[np.arange(count), places] = draft.high
    return rows


def _halves(draft: _Draft) -> Array:
    """Whole numbers, the ties between them, and the neighbours of both."""
    small = np.where(draft.among(0, 1), draft.rows, draft.among(-2.5, -1.5, -0.5, 0.5, 1.5, 2.5))
    halves = (np.round(small.astype(np.float64) * 2) / 2).astype(draft.rows.dtype)
    return np.where(draft.among(0, 0, 1), np.nextafter(halves, draft.among(-np.inf, np.inf)), halves)


def _midpoints(draft: _Draft) -> Array:
    """Exactly between two neighbouring f16 or bf16 values, where only the rounding mode decides."""
    fraction, exponent = np.frexp(draft.rows.astype(np.float64))
    steps = draft.rng.choice([2.0**11, 2.0**8], draft.rows.shape)
    return np.asarray(np.ldexp((np.floor(fraction * steps) + 0.5) / steps, exponent))


def _low_part(draft: _Draft) -> Array:
    """The lower part of the range, below the zero that a maximum wrongly starts from."""
    return np.asarray(draft.low + (draft.rows.astype(np.float64) - draft.low) / 8)


Pattern = Callable[[_Draft], Array]
_FOR_ANY_TYPE: dict[str, Pattern] = {
    "ends": lambda draft: draft.among(draft.low, draft.high),
    "constant-rows": _constant_rows,
    "zeros": lambda draft: draft.among(draft.zero, draft.zero or -0.0),
    "highest": lambda draft: draft.among(draft.high),
    "lowest": lambda draft: draft.among(draft.low),
    "ties": lambda draft: draft.among(*draft.rows.flat[:3]),
    "one-peak": _one_peak,
    "sparse": lambda draft: np.where(draft.among(0, 0, 0, 1), draft.rows, draft.among(draft.zero)),
}
_FOR_FLOATS: dict[str, Pattern] = {
    "halves": _halves,
    "magnitudes": lambda draft: draft.magnitudes(_TINY, draft.peak),
    "large": lambda draft: draft.magnitudes(min(1.0, draft.peak / 16), draft.peak),
    "tiny": lambda draft: draft.magnitudes(_TINY, min(1e-4, draft.peak)),
    "low-part": _low_part,
    "midpoints": _midpoints,
}
PATTERNS = {**_FOR_ANY_TYPE, **_FOR_FLOATS}
EDGES = (*PATTERNS, "mixed")  # which is another pattern, or none, for each tensor


def edge_values(edge: str, rng: np.random.Generator, uniform: Array, low: Any, high: Any) -> Array:
    integers = uniform.dtype.kind in "iu"
    if integers and edge not in _FOR_ANY_TYPE:
        return uniform
    rows = uniform.reshape(-1, uniform.shape[-1] if uniform.ndim else 1)
    with np.errstate(all="ignore"):
        values = np.broadcast_to(PATTERNS[edge](_Draft(rng, rows, low, high)), rows.shape)
        if not integers:
            wide = values.astype(np.float64)
            values = np.where((low <= wide) & (wide <= high), wide, np.clip(wide, low, high))
    return values.astype(uniform.dtype, "C").reshape(uniform.shape)


def edge_blocks(edge: str | None, blocks: Bytes) -> Bytes:
    """Without knowing a block's layout: bytes of zero give a scale of zero, and any block may repeat."""
    if edge in ("zeros", "sparse"):
        blocks[:: 1 if edge == "zeros" else 2] = 0
    elif edge in ("ties", "constant-rows"):
        blocks[:] = blocks[:1]
    return blocks

"""The awkward values that `hunt` draws in place of uniform ones. All stay inside the stated range."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from vkkit.tensor.types import Array, Bytes

_TINY = 1e-12  # its cube is still a normal f32, so a sound formula need not guard against underflow


@dataclass(frozen=True)
class _UniformRows:
    """A tensor's uniform values as rows, with their range. A pattern makes its own values from them."""

    rng: np.random.Generator
    rows: Array
    low: Any
    high: Any

    def among(self, *choices: Any) -> Array:
        """A random one of the choices for each element."""
        options = np.array(choices, self.rows.dtype)
        return options[self.rng.integers(len(options), size=self.rows.shape)]

    def magnitudes(self, smallest: float, largest: float) -> Array:
        """Spread evenly over the orders of magnitude, with the signs of the uniform values."""
        exponents = self.rng.uniform(np.log(min(smallest, largest)), np.log(largest), self.rows.shape)
        return np.copysign(np.exp(exponents), self.rows.astype(np.float64))

    @property
    def peak(self) -> float:
        return max(abs(float(self.low)), abs(float(self.high)), _TINY)

    @property
    def zero(self) -> Any:
        """The value in the range that is nearest to zero."""
        return min(max(0, self.low), self.high)


def _constant_rows(drawn: _UniformRows) -> Array:
    """One value throughout each row. In every five rows, three have the highest, the lowest and zero."""
    levels = drawn.rows[:, :1].copy()
    for start, level in enumerate((drawn.high, drawn.low, drawn.zero), 1):
        levels[start::5] = level
    return levels


def _one_peak(drawn: _UniformRows) -> Array:
    """Each row's largest value stands alone: last, first, or anywhere."""
    count, length = drawn.rows.shape
    places = np.asarray(drawn.rng.integers(length, size=count))
    places[::3], places[1::3] = length - 1, 0
    rows = np.full_like(drawn.rows, drawn.low)
    rows[np.arange(count), places] = drawn.high
    return rows


def _halves(drawn: _UniformRows) -> Array:
    """Whole numbers, the ties between them, and the neighbours of both."""
    small = np.where(drawn.among(0, 1), drawn.rows, drawn.among(-2.5, -1.5, -0.5, 0.5, 1.5, 2.5))
    halves = (np.round(small.astype(np.float64) * 2) / 2).astype(drawn.rows.dtype)
    return np.where(drawn.among(0, 0, 1), np.nextafter(halves, drawn.among(-np.inf, np.inf)), halves)


def _fractions(drawn: _UniformRows) -> Array:
    """Odd multiples of 1/4, 1/8 and so on. Some become ties when they are scaled by a whole number."""
    steps = 2.0 ** drawn.rng.integers(1, 16, drawn.rows.shape)
    return np.asarray((np.floor(drawn.rows * steps) + 0.5) / steps)


def _midpoints(drawn: _UniformRows) -> Array:
    """Exactly between two neighbouring f16 or bf16 values, where only the rounding mode decides."""
    fraction, exponent = np.frexp(drawn.rows.astype(np.float64))
    steps = drawn.rng.choice([2.0**11, 2.0**8], drawn.rows.shape)
    return np.asarray(np.ldexp((np.floor(fraction * steps) + 0.5) / steps, exponent))


def _low_part(drawn: _UniformRows) -> Array:
    """The lowest eighth of the range. If that is negative, it shows a maximum that starts from zero."""
    return np.asarray(drawn.low + (drawn.rows.astype(np.float64) - drawn.low) / 8)


def _constant(drawn: _UniformRows) -> Array:
    """One value throughout, in the outer half of the range. The ends are round, and so add up exactly."""
    end = max(drawn.low, drawn.high, key=abs)
    return np.asarray(end + (drawn.zero - end) * drawn.rng.uniform(0.05, 0.5))


Pattern = Callable[[_UniformRows], Array]
_FOR_ANY_TYPE: dict[str, Pattern] = {
    "ends": lambda drawn: drawn.among(drawn.low, drawn.high),
    "constant-rows": _constant_rows,
    "zeros": lambda drawn: drawn.among(drawn.zero, drawn.zero or -0.0),
    "highest": lambda drawn: drawn.among(drawn.high),
    "lowest": lambda drawn: drawn.among(drawn.low),
    "ties": lambda drawn: drawn.among(*drawn.rows.flat[:3]),
    "one-peak": _one_peak,
    "sparse": lambda drawn: np.where(drawn.among(0, 0, 0, 1), drawn.rows, drawn.among(drawn.zero)),
}
_FOR_FLOATS: dict[str, Pattern] = {
    "halves": _halves,
    "magnitudes": lambda drawn: drawn.magnitudes(_TINY, drawn.peak),
    "large": lambda drawn: drawn.magnitudes(min(1.0, drawn.peak / 16), drawn.peak),
    "tiny": lambda drawn: drawn.magnitudes(_TINY, min(1e-4, drawn.peak)),
    "low-part": _low_part,
    "midpoints": _midpoints,
}
# "mixed" picks one of these, or none, for each tensor. A longer list would change the cases of old seeds.
MIXED = (*_FOR_ANY_TYPE, *_FOR_FLOATS)
PATTERNS = {**_FOR_ANY_TYPE, **_FOR_FLOATS, "constant": _constant, "fractions": _fractions}
EDGES = (*PATTERNS, "mixed")


def edge_values(edge: str, rng: np.random.Generator, uniform: Array, low: Any, high: Any) -> Array:
    """The pattern `edge` in place of uniform values. A pattern for floats leaves integers as they are."""
    integers = uniform.dtype.kind in "iu"
    if integers and edge not in _FOR_ANY_TYPE:
        return uniform
    rows = uniform.reshape(-1, uniform.shape[-1] if uniform.ndim else 1)
    with np.errstate(all="ignore"):
        values = np.broadcast_to(PATTERNS[edge](_UniformRows(rng, rows, low, high)), rows.shape)
        if not integers:
            wide = values.astype(np.float64)
            values = np.where((low <= wide) & (wide <= high), wide, np.clip(wide, low, high))
    return values.astype(uniform.dtype, "C").reshape(uniform.shape)


def edge_blocks(edge: str | None, blocks: Bytes) -> Bytes:
    """The patterns that need no knowledge of a block's layout: blocks of zeros, and repeated blocks."""
    if edge in ("zeros", "sparse"):
        blocks[:: 1 if edge == "zeros" else 2] = 0
    elif edge in ("ties", "constant-rows", "constant"):
        blocks[:] = blocks[:1]
    return blocks

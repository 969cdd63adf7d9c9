"""Values across the lanes of a batch, and masks of the lanes that are active."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property, reduce
from typing import Any

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]
# One scalar in every lane: an array, a NumPy scalar if all lanes agree, or a Tainted. Never changed in place.
Leaf = Any
Value = tuple[Leaf, ...]  # a composite's scalars in order

# The origin of memory that nothing has read yet either. Origins are positive, and merge by their maximum.
NEVER_WRITTEN = np.int64(1)


class Tainted:
    """A leaf that is undefined in the lanes where `origin` is not 0. It is a fault only once it is used."""

    __slots__ = ("data", "origin")

    def __init__(self, data: Leaf, origin: Leaf) -> None:
        self.data, self.origin = data, origin


def data_of(leaf: Leaf) -> Leaf:
    return leaf.data if type(leaf) is Tainted else leaf


def origin_of(leaf: Leaf) -> Leaf:
    return leaf.origin if type(leaf) is Tainted else np.int64(0)


def tainted(data: Leaf, origin: Leaf) -> Leaf:
    return Tainted(data, origin) if origin.any() else data


def origin_among(leaves: Sequence[Leaf]) -> Leaf:
    return reduce(np.maximum, map(origin_of, leaves))


def lifted(function: Callable[..., Leaf]) -> Callable[..., Leaf]:
    """`function`, with a result that is undefined wherever an argument is."""

    def apply(*leaves: Leaf) -> Leaf:
        if Tainted not in map(type, leaves):
            return function(*leaves)
        result = function(*map(data_of, leaves))
        return Tainted(data_of(result), origin_among((*leaves, result)))

    return apply


def moved(function: Callable[[Leaf], Leaf], leaf: Leaf) -> Leaf:
    """Apply a function that only moves data between lanes."""
    return tainted(function(leaf.data), function(leaf.origin)) if type(leaf) is Tainted else function(leaf)


def select(condition: Leaf, chosen: Leaf, other: Leaf) -> Leaf:
    if Tainted not in (type(condition), type(chosen), type(other)):
        return np.where(condition, chosen, other) if condition.ndim else chosen if condition else other
    bits = data_of(condition)
    origin = np.maximum(np.where(bits, origin_of(chosen), origin_of(other)), origin_of(condition))
    return tainted(np.where(bits, data_of(chosen), data_of(other)), origin)


def in_lane(leaf: Leaf, lane: int) -> Any:
    return leaf[lane] if leaf.ndim else leaf[()]


def signed(leaf: Leaf) -> Leaf:
    return leaf.view(f"i{leaf.itemsize}")


def unsigned(leaf: Leaf) -> Leaf:
    """The bits of any scalar."""
    return leaf.view(f"u{leaf.itemsize}")


class Mask:
    """A set of lanes, never empty. It knows what it was split from, so subsets are told without NumPy."""

    def __init__(self, bits: Array, count: int, parent: Mask | None = None) -> None:
        self.bits, self.count, self.parent = bits, count, parent
        self.depth: int = parent.depth + 1 if parent else 0
        self.full = count == bits.size

    @cached_property
    def lanes(self) -> Array:
        return np.flatnonzero(self.bits)

    def within(self, other: Mask) -> bool:
        """True only if this is a subset of `other`; False may also mean that it is not known."""
        mask = self
        while mask.parent and mask.depth > other.depth:
            mask = mask.parent
        return mask is other

    def split(self, condition: Leaf) -> tuple[Mask | None, Mask | None]:
        """The lanes in which `condition` holds, and the others."""
        if not condition.ndim:
            return (self, None) if condition else (None, self)
        bits = condition if self.full else condition & self.bits
        count = int(np.count_nonzero(bits))
        if count in (0, self.count):
            return (self, None) if count else (None, self)
        return Mask(bits, count, self), Mask(bits ^ self.bits, self.count - count, self)

    def join(self, other: Mask) -> Mask:
        """The union with a disjoint mask. Lanes that meet again get back the mask that they had."""
        common, rest = self, other
        while common is not rest:
            if common.depth < rest.depth:
                common, rest = rest, common
            assert common.parent
            common = common.parent
        count = self.count + other.count
        return common if count == common.count else Mask(self.bits | other.bits, count, common)

    def pack(self, leaf: Leaf) -> Array:
        """The values of the active lanes alone."""
        if not leaf.ndim:
            return np.full(self.count, leaf)
        packed: Array = leaf if self.full else leaf[self.lanes]
        return packed

    def unpack(self, packed: Array) -> Array:
        if self.full:
            return packed
        spread = np.zeros(self.bits.size, packed.dtype)
        spread[self.lanes] = packed
        return spread

    def first(self, condition: Leaf) -> int | None:
        """The first active lane in which `condition` holds."""
        bits = self.bits & condition
        lane = int(bits.argmax())
        return lane if bits[lane] else None

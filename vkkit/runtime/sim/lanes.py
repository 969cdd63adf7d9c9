"""Values across the lanes of a batch, and masks of the lanes that are active."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property, reduce
from typing import Any

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]
Scalar = Any  # an Array, a NumPy scalar or an Undefined; never changed in place
Value = tuple[Scalar, ...]

# The origin of what has never been written, until a load replaces it with one that names the load.
# Origins are positive. Where two meet in one lane, the larger is kept.
NEVER_WRITTEN = np.int64(1)


class Undefined:
    """A scalar that is undefined in the lanes where `origin` is not 0. That is a fault only if it is used."""

    __slots__ = ("data", "origin")

    def __init__(self, data: Scalar, origin: Scalar) -> None:
        self.data, self.origin = data, origin


def data_of(scalar: Scalar) -> Scalar:
    return scalar.data if type(scalar) is Undefined else scalar


def origin_of(scalar: Scalar) -> Scalar:
    return scalar.origin if type(scalar) is Undefined else np.int64(0)


def with_origin(data: Scalar, origin: Scalar) -> Scalar:
    """An Undefined, or plain `data` if every lane is defined."""
    return Undefined(data, origin) if origin.any() else data


def merged_origin(scalars: Sequence[Scalar]) -> Scalar:
    return reduce(np.maximum, map(origin_of, scalars))


def propagating(function: Callable[..., Scalar]) -> Callable[..., Scalar]:
    """Wrap a function of plain data, so that its result is undefined wherever an argument is."""

    def apply(*args: Scalar) -> Scalar:
        if Undefined not in map(type, args):
            return function(*args)
        result = function(*map(data_of, args))
        return Undefined(data_of(result), merged_origin((*args, result)))

    return apply


def rearranged(function: Callable[[Scalar], Scalar], scalar: Scalar) -> Scalar:
    """Apply a function that only moves data between lanes, to a scalar's data and to its origin."""
    if type(scalar) is not Undefined:
        return function(scalar)
    return with_origin(function(scalar.data), function(scalar.origin))


def select(condition: Scalar, chosen: Scalar, other: Scalar) -> Scalar:
    """Choose lane by lane. What is not chosen may be undefined without harm."""
    if Undefined not in (type(condition), type(chosen), type(other)):
        return np.where(condition, chosen, other) if condition.ndim else chosen if condition else other
    bits = data_of(condition)
    origin = np.maximum(np.where(bits, origin_of(chosen), origin_of(other)), origin_of(condition))
    return with_origin(np.where(bits, data_of(chosen), data_of(other)), origin)


def in_lane(scalar: Scalar, lane: int) -> Any:
    return scalar[lane] if scalar.ndim else scalar[()]


def signed(scalar: Scalar) -> Scalar:
    return scalar.view(f"i{scalar.itemsize}")


def unsigned(scalar: Scalar) -> Scalar:
    """The bits of any scalar."""
    return scalar.view(f"u{scalar.itemsize}")


class Mask:
    """A set of lanes, never empty. `parent` is a superset, so most subset tests need no array operation."""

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

    def split(self, condition: Scalar) -> tuple[Mask | None, Mask | None]:
        """The lanes in which `condition` holds, and the others."""
        if not condition.ndim:
            return (self, None) if condition else (None, self)
        bits = condition if self.full else condition & self.bits
        count = int(np.count_nonzero(bits))
        if count in (0, self.count):
            return (self, None) if count else (None, self)
        return Mask(bits, count, self), Mask(bits ^ self.bits, self.count - count, self)

    def join(self, other: Mask) -> Mask:
        """The union with a disjoint mask. Lanes that reconverge get back the very mask that they had."""
        common, rest = self, other
        while common is not rest:
            if common.depth < rest.depth:
                common, rest = rest, common
            assert common.parent
            common = common.parent
        count = self.count + other.count
        return common if count == common.count else Mask(self.bits | other.bits, count, common)

    def pack(self, scalar: Scalar) -> Array:
        """The values of the active lanes alone."""
        if not scalar.ndim:
            return np.full(self.count, scalar)
        packed: Array = scalar if self.full else scalar[self.lanes]
        return packed

    def unpack(self, packed: Array) -> Array:
        """The inverse of `pack`, with zeros in the inactive lanes."""
        if self.full:
            return packed
        spread = np.zeros(self.bits.size, packed.dtype)
        spread[self.lanes] = packed
        return spread

    def first(self, condition: Scalar) -> int | None:
        """The first active lane in which `condition` holds."""
        bits = self.bits & condition
        lane = int(bits.argmax())
        return lane if bits[lane] else None

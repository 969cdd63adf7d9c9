"""What each origin stands for: where a value became undefined or left its type's range, and from what.

An origin's highest byte is its `Rank`, its lowest 32 bits are a number, and those between stand for a site
and a text. So where two origins meet in one lane and the larger is kept, the graver one is kept.
Above the rank is a bit that only an accepted fault's origin lacks, so that it gives way to any other.
"""

from __future__ import annotations

import bisect
import enum
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from vkkit.runtime.observation import Site
from vkkit.runtime.sim.lanes import Array, Scalar, Undefined, in_lane, with_origin

_RANK_SHIFT = 56
_RANK_BITS, _NOT_ACCEPTED = 0xF, 1 << 60
_BELOW_RANK = (1 << _RANK_SHIFT) - 1
# Operands are kept until their batch ends. Past either of these, a message goes without them.
_MOST_LANES, _MOST_EXECUTIONS = 1 << 22, 1 << 16


class Rank(enum.IntEnum):
    """The first three mark values that are defined, and arise only under `Watch.follows_range`."""

    HALF_UNDERFLOW = 1
    UNDERFLOW = 2
    OUT_OF_RANGE = 3  # an infinity, a NaN, a tie, or an underflow that has been divided by
    EITHER_OPERAND = 4  # the device chooses between a number and a NaN; the data is the number
    UNUSED_LANE = 5  # of a packed texel; it holds any value, so only a result that depends on it is wrong
    UNWRITTEN = 6
    STRAY = 7  # read from outside an image
    UNDEFINED = 8


KINDS = {
    Rank.UNUSED_LANE: "uninitialised",
    Rank.UNWRITTEN: "uninitialised",
    Rank.STRAY: "out-of-bounds-read",
}


def kind_of(rank: Rank) -> str:
    """The kind of the fault that it is to use such a value."""
    return KINDS.get(rank, "undefined")


class Provenance(NamedTuple):
    rank: Rank
    site: Site
    text: str
    operands: tuple[Any, ...] = ()
    texel: Mapping[str, Any] | None = None  # a finding's figures, if the operands are coordinates in an image


def rank_of(origin: Scalar) -> Scalar:
    return origin >> _RANK_SHIFT & _RANK_BITS


def ranked(origin: Scalar, rank: Rank) -> Scalar:
    """The same origin with another rank."""
    return origin & (_NOT_ACCEPTED | _BELOW_RANK) | rank << _RANK_SHIFT


def cleared(scalar: Undefined, where: Scalar) -> Scalar:
    """The scalar, with no origin in these lanes."""
    return with_origin(scalar.data, scalar.origin * ~where)


def number_text(number: Any) -> str:
    """The shortest digits that name a NumPy scalar in its own type. An f16's whole part is given in full."""
    if isinstance(number, np.float16) and 1000 <= abs(number) < np.inf:
        number = float(number)
    return str(number).removesuffix(".0").replace("nan", "NaN")


class Origins:
    def __init__(self, accepted: Collection[tuple[str, Site]]) -> None:
        self._accepted = accepted
        self._entries: dict[tuple[Site, str, int | None], int] = {}  # each with its count of operands
        self._texels: dict[tuple[Site, str], Mapping[str, Any]] = {}
        self.forget_operands()

    def forget_operands(self) -> None:
        """For when none of the origins so far will be used again."""
        self._firsts, self._lanes = list[int](), 0
        self._operands: list[list[Array]] = []  # packed; the lanes are numbered on from `_firsts`

    def _origin(self, key: tuple[Site, str, int | None], rank: Rank, number: Scalar) -> Scalar:
        entry = self._entries.setdefault(key, len(self._entries))
        priority = 0 if (kind_of(rank), key[0]) in self._accepted else _NOT_ACCEPTED
        return np.int64(priority | rank << _RANK_SHIFT | entry << 32) | np.asarray(number).astype(np.uint32)

    def unwritten(self, site: Site, text: str, number: Scalar) -> Scalar:
        """The origin of a value that came from nowhere. `text` has at most one {}, for `number`."""
        return self._origin((site, text, None), Rank.UNWRITTEN, number)

    def computed(
        self,
        site: Site,
        text: str,
        rank: Rank,
        where: Array,
        operands: Sequence[Scalar],
        texel: Mapping[str, Any] | None = None,
    ) -> Array:
        """The origin of a result in the lanes of `where`, and 0 in others. `text` has {} for each operand."""
        if texel:
            self._texels[site, text] = texel
        lanes, numbers = np.flatnonzero(where), np.zeros(where.size, np.uint32)
        if self._lanes < _MOST_LANES and len(self._firsts) < _MOST_EXECUTIONS:
            self._firsts.append(self._lanes + 1)
            self._operands.append([scalar[lanes] if scalar.ndim else scalar for scalar in operands])
            numbers[lanes] = np.arange(lanes.size) + self._firsts[-1]
            self._lanes += lanes.size
        return np.asarray(self._origin((site, text, len(operands)), rank, numbers) * where)

    def cause(self, origin: int) -> Provenance:
        entry, number = divmod(origin & _BELOW_RANK, 1 << 32)
        rank, (site, text, count) = Rank(rank_of(origin)), list(self._entries)[entry]
        if count is None:
            return Provenance(rank, site, text.format(number))
        texel = self._texels.get((site, text))
        if not number:
            return Provenance(rank, site, text.format(*["..."] * count), (), texel)
        at = bisect.bisect_right(self._firsts, number) - 1
        operands = [in_lane(packed, number - self._firsts[at]) for packed in self._operands[at]]
        shown = text.format(*map(number_text, operands))
        return Provenance(rank, site, shown, tuple(operand.item() for operand in operands), texel)

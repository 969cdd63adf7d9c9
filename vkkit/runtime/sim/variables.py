"""Variables that each invocation has to itself."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from vkkit.runtime.observation import Site
from vkkit.runtime.sim.access import Access
from vkkit.runtime.sim.code import Place
from vkkit.runtime.sim.lanes import NEVER_WRITTEN, Leaf, Mask, Tainted, Value, select
from vkkit.runtime.sim.types import Type

if TYPE_CHECKING:
    from vkkit.runtime.sim.machine import Machine


class _Overlay:
    """A store by some lanes, not merged yet. While only they look, a loop counter stays one number."""

    __slots__ = ("below", "mask", "top")

    def __init__(self, top: Leaf, mask: Mask, below: Leaf) -> None:
        self.top, self.mask, self.below = top, mask, below

    def merged(self) -> Leaf:
        return select(self.mask.bits, self.top, self.below)


def zeros(declared: Type) -> Value:
    return tuple(dtype.type(0) for dtype in declared.dtypes)


def never_written(declared: Type) -> Value:
    blank = {dtype: Tainted(dtype.type(0), NEVER_WRITTEN) for dtype in set(declared.dtypes)}
    return tuple(map(blank.__getitem__, declared.dtypes))


class Variable:
    def __init__(self, initial: Sequence[Leaf]) -> None:
        """A cell that is None has no value that any lane could ask for."""
        self._cells = list(initial)
        self._table: Value | None = None
        self._fresh = True

    def get(self, at: int, mask: Mask) -> Leaf:
        cell = self._cells[at]
        if type(cell) is not _Overlay:
            return cell
        if mask is cell.mask or mask.within(cell.mask):
            return cell.top
        merged = self._cells[at] = cell.merged()
        return merged

    def whole(self, mask: Mask) -> Value:
        return tuple([self.get(at, mask) for at in range(len(self._cells))])

    def put(self, at: int, mask: Mask, leaf: Leaf) -> None:
        below = self._cells[at]
        if not mask.depth or below is None or below is leaf:
            self._cells[at] = leaf
            return
        if type(below) is _Overlay:
            below = below.below if mask is below.mask or below.mask.within(mask) else below.merged()
        self._cells[at] = _Overlay(leaf, mask, below)

    def fill(self, table: Value) -> bool:
        """Take a constant array for all lanes at once, if no lane has stored anything else.

        glslang copies a whole table into a variable each time that one element is looked up.
        """
        if self._fresh:
            self._cells, self._table, self._fresh = list(table), table, False
        return self._table is table

    def _defined(self, machine: Machine, site: Site, place: Place, at: int, mask: Mask) -> Leaf:
        """A cell, with this load named as the origin of what was never written."""
        leaf = self.get(at, mask)
        if type(leaf) is not Tainted:
            return leaf
        if mask.first(leaf.origin != 0) is None:
            return leaf.data
        name = place.path.partition("[")[0]
        what = f"scalar {{}} of {name}" if "[" in place.path or not place.type.dtype else name
        here = machine.recorder.origin(site, f"{what} is read before it is written", at)
        return Tainted(leaf.data, np.where(leaf.origin == NEVER_WRITTEN, here, leaf.origin))

    def _targets(self, access: Access) -> list[tuple[int, Mask]]:
        """Each first scalar that some lanes point to, with those lanes."""
        offset, rest = access.offset(in_bytes=False), access.mask
        if isinstance(offset, int):
            return [(offset, rest)] if rest else []
        found = []
        while rest:
            at = int(offset[rest.lanes[0]])
            same, rest = rest.split(offset == at)
            assert same
            found.append((at, same))
        return found

    def load(self, machine: Machine, site: Site, place: Place, indices: Value) -> Value:
        width = place.type.width
        if not indices:
            span = range(place.scalar, place.scalar + width)
            return tuple([self._defined(machine, site, place, at, machine.mask) for at in span])
        access = Access(machine, site, place, indices, writes=False)
        if self._table is not None and access.mask:
            return self._look_up(access.mask, np.asarray(access.offset(in_bytes=False)), width)
        value = None
        for first, mask in self._targets(access):
            part = [self._defined(machine, site, place, at, mask) for at in range(first, first + width)]
            value = part if value is None else list(map(select, [mask.bits] * width, part, value))
        return zeros(place.type) if value is None else tuple(value)

    def _look_up(self, mask: Mask, offset: Leaf, width: int) -> Value:
        if not offset.ndim:
            return tuple(self._cells[offset : offset + width])
        firsts, inverse = np.unique(mask.pack(offset), return_inverse=True)
        columns = (np.array([self._cells[first + i] for first in firsts.tolist()]) for i in range(width))
        return tuple(mask.unpack(column[inverse]) for column in columns)

    def store(self, machine: Machine, site: Site, place: Place, indices: Value, value: Value) -> None:
        self._table, self._fresh = None, False
        targets = [(place.scalar, machine.mask)]
        if indices:
            targets = self._targets(Access(machine, site, place, indices, writes=True))
        for first, mask in targets:
            for at, leaf in enumerate(value, first):
                self.put(at, mask, leaf)

"""Finding accesses to one cell that nothing orders, whatever order the simulator happened to use.

Throughout, `cells` and `who` are parallel arrays: a cell, and the number of the invocation that accesses it.
A fence is any barrier or atomic whose memory semantics cover buffers.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from vkkit.runtime.observation import Site
from vkkit.runtime.sim.grid import Batch, DispatchGrid
from vkkit.runtime.sim.lanes import Array, Mask

MAX_INVOCATIONS = (1 << 31) - 1
_TIME = (1 << 32) - 1  # the bits of a stamp that hold the time
_DEFERRED_READS = 1 << 22  # the most cells whose reads may wait to be entered


class HappensBefore:
    """Which accesses of one dispatch are ordered. Time is the count of loads, stores and atomics so far."""

    def __init__(self, grid: DispatchGrid) -> None:
        self._grid = grid
        self.sites: list[Site] = []  # by time
        # For each workgroup, the time of its latest barrier, fence, atomic after a fence, and atomic.
        self._barrier, self._fence, self._release, self._atomic = np.zeros((4, math.prod(grid.groups)), int)
        self._any_fence = False
        self._subgroup_barrier: Array | None = None  # for each lane of the batch, the time of its latest

    def begin(self, batch: Batch) -> None:
        self._batch, self._subgroup_barrier = batch, None

    def tick(self, site: Site) -> int:
        """Return the time of a new access."""
        self.sites.append(site)
        return len(self.sites) - 1

    def _groups(self, mask: Mask) -> Array:
        return np.flatnonzero(mask.bits.reshape(self._batch.groups, -1).any(axis=1)) + self._batch.first_group

    def barrier(self, mask: Mask) -> None:
        self._barrier[self._groups(mask)] = len(self.sites)

    def subgroup_barrier(self, mask: Mask) -> None:
        if self._subgroup_barrier is None:
            self._subgroup_barrier = np.zeros(self._batch.size, int)
        self._subgroup_barrier[mask.bits] = len(self.sites)

    def fence(self, mask: Mask) -> None:
        self._fence[self._groups(mask)] = len(self.sites) + 1
        self._any_fence = True

    def atomic(self, mask: Mask) -> None:
        """Note an atomic on a buffer. After a fence it releases to every workgroup with a later atomic."""
        groups = self._groups(mask)
        self._atomic[groups] = len(self.sites)
        self._release[groups[self._fence[groups] > 0]] = len(self.sites)

    def precedes(self, earlier: Array, time: Array, later: Array) -> Array:
        """Whether what the invocations `earlier` did at `time` happens before what `later` do now."""
        group, later_group = earlier // self._grid.stride, later // self._grid.stride
        ordered: Array = (earlier == later) | (group == later_group) & (self._barrier[group] > time)
        if (latest := self._subgroup_barrier) is not None:
            size, first = self._grid.subgroup_size, self._batch.first
            met = np.minimum(*(latest.take(who - first, mode="clip") for who in (earlier, later)))
            ordered |= (earlier // size == later // size) & (met > time)
        if self._any_fence:
            ordered |= (self._release[group] > time) & (self._atomic[later_group] > time)
        return ordered


class DataRace(NamedTuple):
    position: int  # among the accesses that were checked
    other: int  # the other invocation
    site: Site
    verb: str  # what the other invocation did


class _EarlierAccesses(NamedTuple):
    """Earlier accesses to the cells that are being accessed now."""

    positions: Array  # among the present accesses
    who: Array
    times: Array
    ordered: Array  # whether each happens before the present access


class _AccessHistory:
    """For one kind of access to each cell: the lowest and the highest invocation that made one, and when.

    These two are enough. A subgroup or workgroup is a range of numbers, so if any access came from outside
    it, one of these did.
    """

    def __init__(self, cells: int, order: HappensBefore, verb: str) -> None:
        self._order, self._verb = order, verb
        # Side 0 keeps the lowest invocation and side 1 the highest. A stamp is (rank + 1) << 32 | time, or 0.
        self._stamps = np.zeros((2, cells), np.int64)
        self.recent = False  # False if a barrier has ordered every access that is kept

    @staticmethod
    def _rank(side: int, who: Array) -> Array:
        """Turn an invocation into a rank, or back. On either side, the highest rank is the one to keep."""
        return who if side else MAX_INVOCATIONS - 1 - who

    def _earlier(self, side: int, cells: Array, who: Array) -> _EarlierAccesses | None:
        """The accesses that one side keeps for `cells`, or None if there are none."""
        stamps = self._stamps[side][cells]
        at = np.flatnonzero(stamps)
        if not at.size:
            return None
        other, time = self._rank(side, (stamps[at] >> 32) - 1), stamps[at] & _TIME
        return _EarlierAccesses(at, other, time, self._order.precedes(other, time, who[at]))

    def add(self, cells: Array, who: Array, time: int, replace: bool = False) -> None:
        """Enter accesses. They replace the earlier ones that precede them, or with `replace` all."""
        for side, stamps in enumerate(self._stamps):
            if replace:
                stamps[cells] = 0
            elif earlier := self._earlier(side, cells, who):
                stamps[cells[earlier.positions[earlier.ordered]]] = 0
            np.maximum.at(stamps, cells, (self._rank(side, who) + 1) << 32 | time)
        self.recent = True

    def unordered(self, cells: Array, who: Array) -> Iterator[tuple[Array, Array, Array]]:
        """For each side: the positions, invocations and times of accesses that do not precede these."""
        for side in (0, 1) if self.recent else ():
            if (earlier := self._earlier(side, cells, who)) and (unordered := ~earlier.ordered).any():
                yield earlier.positions[unordered], earlier.who[unordered], earlier.times[unordered]

    def race(self, cells: Array, who: Array, matters: Array | None = None) -> DataRace | None:
        """The first race with an access that is kept here, among the positions where `matters` holds."""
        for positions, others, times in self.unordered(cells, who):
            i = 0 if matters is None else matters[positions].argmax()
            if matters is None or matters[positions[i]]:
                return DataRace(int(positions[i]), int(others[i]), self._order.sites[times[i]], self._verb)
        return None

    def excludes(self, cells: Array, who: Array) -> Array:
        """Whether `who` is outside the range of the two kept invocations, and is ordered after neither."""
        low, high = (self._rank(side, (self._stamps[side][cells] >> 32) - 1) for side in (0, 1))
        outside: Array = (who < low) | (who > high)
        for side in (0, 1):
            if earlier := self._earlier(side, cells, who):
                outside[earlier.positions[earlier.ordered]] = False
        return outside


class RaceDetector:
    """Checks and records the accesses to one memory. A write that changes nothing races with nothing."""

    def __init__(self, cells: int, order: HappensBefore) -> None:
        self._reads = _AccessHistory(cells, order, "reads")
        self._writes = _AccessHistory(cells, order, "writes")  # several, if they wrote the same value
        self._atomics = _AccessHistory(cells, order, "atomically changes")
        # Most reads of shared memory meet a barrier before any write, and need never be entered.
        self._deferred: list[tuple[Array, Array, int]] = []
        self._deferred_cells = 0

    def forget_all(self) -> None:
        """Stop checking against earlier accesses: a barrier has ordered them before every later one."""
        self._deferred, self._deferred_cells = [], 0
        self._reads.recent = self._writes.recent = self._atomics.recent = False

    def _enter_reads(self) -> None:
        for read in self._deferred:
            self._reads.add(*read)
        self._deferred, self._deferred_cells = [], 0

    def _race_with_write(self, cells: Array, who: Array) -> DataRace | None:
        """A read's race with a write. If several invocations wrote one value, each of them may read it."""
        writes = self._writes
        return writes.race(cells, who) and writes.race(cells, who, writes.excludes(cells, who))

    def read(self, cells: Array, who: Array, time: int) -> DataRace | None:
        self._deferred.append((cells, who, time))
        self._deferred_cells += cells.size
        if self._deferred_cells > _DEFERRED_READS:
            self._enter_reads()
        return self._race_with_write(cells, who) or self._atomics.race(cells, who)

    def write(self, cells: Array, who: Array, time: int, changes: Array) -> DataRace | None:
        self._enter_reads()
        kinds = self._reads, self._writes, self._atomics
        race = next(filter(None, (kind.race(cells, who, changes) for kind in kinds)), None)
        if not changes.all():
            # Writing the same value as an unordered earlier write makes `who` one of its writers.
            if rivals := [positions for positions, _, _ in self._writes.unordered(cells, who)]:
                positions = np.concatenate(rivals)
                agreeing = positions[~changes[positions]]
                self._writes.add(cells[agreeing], who[agreeing], time)
            cells, who = cells[changes], who[changes]
        self._writes.add(cells, who, time, replace=True)
        return race

    def atomic(self, cells: Array, who: Array, time: int, tolerant: bool) -> DataRace | None:
        """A `tolerant` atomic races only with plain writes: a compare-and-swap loop starts with a read."""
        race = self._writes.race(cells, who)
        if tolerant:
            return race
        self._enter_reads()
        self._atomics.add(cells, who, time)
        return race or self._reads.race(cells, who)

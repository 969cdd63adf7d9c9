"""Finding accesses to one place that nothing orders, whatever order the simulator happened to use."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from vkkit.runtime.observation import Site
from vkkit.runtime.sim.grid import Batch, Grid
from vkkit.runtime.sim.lanes import Array, Mask

MAX_INVOCATIONS = (1 << 31) - 1
_TIME = (1 << 32) - 1
_DEFERRED_READS = 1 << 22  # cells


class Order:
    """Which accesses of one dispatch happen before which. Time counts accesses, so it also names each."""

    def __init__(self, grid: Grid) -> None:
        self._grid = grid
        self.sites: list[Site] = []  # by time
        # For each workgroup, the time of its latest...
        self._barrier, self._fence, self._release, self._atomic = np.zeros((4, math.prod(grid.groups)), int)
        self._hands_over = False
        self._subgroup_barrier: Array | None = None  # ...and for each lane of the batch

    def begin(self, batch: Batch) -> None:
        self._batch, self._subgroup_barrier = batch, None

    def tick(self, site: Site) -> int:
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
        self._hands_over = True

    def atomic(self, mask: Mask) -> None:
        """A fence and then an atomic on a buffer hand a workgroup's work to those whose atomic follows."""
        groups = self._groups(mask)
        self._atomic[groups] = len(self.sites)
        self._release[groups[self._fence[groups] > 0]] = len(self.sites)

    def precedes(self, earlier: Array, time: Array, later: Array) -> Array:
        """Whether what the invocations `earlier` did at `time` is sure to be over for `later` now."""
        group, later_group = earlier // self._grid.stride, later // self._grid.stride
        over: Array = (earlier == later) | (group == later_group) & (self._barrier[group] > time)
        if self._subgroup_barrier is not None:
            size, first = self._grid.subgroup_size, self._batch.first
            met = np.minimum(
                *(self._subgroup_barrier.take(who - first, mode="clip") for who in (earlier, later))
            )
            over |= (earlier // size == later // size) & (met > time)
        if self._hands_over:
            over |= (self._release[group] > time) & (self._atomic[later_group] > time)
        return over


class Race(NamedTuple):
    position: int  # among the accesses that were checked
    other: int  # the other invocation
    site: Site
    verb: str


class _Witnesses:
    """For each cell, the lowest and the highest invocation that accessed it, and when.

    Subgroups and workgroups are runs of numbers, so if any access came from outside one, one of these did.
    """

    def __init__(self, cells: int, order: Order, verb: str) -> None:
        self._order, self._verb = order, verb
        self._stamps = np.zeros((2, cells), np.int64)  # a rank and then a time; 0 for nobody
        self.recent = False  # whether any may be unordered still

    @staticmethod
    def _rank(side: int, who: Array) -> Array:
        """Its own inverse, but for the 1 that keeps a stamp from being 0."""
        return who if side else MAX_INVOCATIONS - 1 - who

    def _seen(self, side: int, cells: Array, who: Array) -> tuple[Array, Array, Array, Array] | None:
        """Where there is a witness: the positions, the witness, its time, and whether it precedes `who`."""
        stamps = self._stamps[side][cells]
        at = np.flatnonzero(stamps)
        if not at.size:
            return None
        witness, time = self._rank(side, (stamps[at] >> 32) - 1), stamps[at] & _TIME
        return at, witness, time, self._order.precedes(witness, time, who[at])

    def add(self, cells: Array, who: Array, time: int, alone: bool = False) -> None:
        """With `alone`, earlier accesses are forgotten; otherwise only those that precede these."""
        for side, stamps in enumerate(self._stamps):
            if alone:
                stamps[cells] = 0
            elif seen := self._seen(side, cells, who):
                stamps[cells[seen[0][seen[3]]]] = 0
            np.maximum.at(stamps, cells, (self._rank(side, who) + 1) << 32 | time)
        self.recent = True

    def unordered(self, cells: Array, who: Array) -> tuple[Array, Array, Array] | None:
        """Positions, witnesses and times of accesses that do not precede these."""
        found = [
            (seen[0][loose], seen[1][loose], seen[2][loose])
            for side in (0, 1)
            if self.recent and (seen := self._seen(side, cells, who)) and (loose := ~seen[3]).any()
        ]
        if not found:
            return None
        positions, witnesses, times = map(np.concatenate, zip(*found, strict=True))
        return positions, witnesses, times

    def race(self, cells: Array, who: Array, matters: Array | None = None) -> Race | None:
        found = self.unordered(cells, who)
        if found is None:
            return None
        positions, witnesses, times = found
        for i in np.flatnonzero(np.ones(positions.size) if matters is None else matters[positions])[:1]:
            return Race(int(positions[i]), int(witnesses[i]), self._order.sites[times[i]], self._verb)
        return None

    def excludes(self, cells: Array, who: Array) -> Array:
        """Whether `who` lies outside the witnesses, and follows neither."""
        low, high = (self._rank(side, (self._stamps[side][cells] >> 32) - 1) for side in (0, 1))
        outside: Array = (who < low) | (who > high)
        for side in (0, 1):
            if seen := self._seen(side, cells, who):
                outside[seen[0][seen[3]]] = False
        return outside


class Races:
    """The accesses to one memory. A write that leaves the value as it was races with nothing."""

    def __init__(self, cells: int, order: Order) -> None:
        self._reads = _Witnesses(cells, order, "reads")
        self._writes = _Witnesses(cells, order, "writes")  # several, if they wrote the same value
        self._atomics = _Witnesses(cells, order, "atomically changes")
        # Most reads of shared memory meet a barrier before any write, and need never be entered.
        self._deferred: list[tuple[Array, Array, int]] = []
        self._deferred_cells = 0

    def settle(self) -> None:
        """Every access so far precedes every later one."""
        self._deferred, self._deferred_cells = [], 0
        self._reads.recent = self._writes.recent = self._atomics.recent = False

    def _enter_reads(self) -> None:
        for read in self._deferred:
            self._reads.add(*read)
        self._deferred, self._deferred_cells = [], 0

    def _unseen_write(self, cells: Array, who: Array) -> Race | None:
        """If many wrote one value, each of them may rely on it."""
        return self._writes.race(cells, who) and self._writes.race(
            cells, who, self._writes.excludes(cells, who)
        )

    def read(self, cells: Array, who: Array, time: int) -> Race | None:
        self._deferred.append((cells, who, time))
        self._deferred_cells += cells.size
        if self._deferred_cells > _DEFERRED_READS:
            self._enter_reads()
        return self._unseen_write(cells, who) or self._atomics.race(cells, who)

    def write(self, cells: Array, who: Array, time: int, changes: Array) -> Race | None:
        self._enter_reads()
        kinds = self._reads, self._writes, self._atomics
        race = next(filter(None, (kind.race(cells, who, changes) for kind in kinds)), None)
        if not changes.all():
            if rivals := self._writes.unordered(cells, who):
                agreeing = rivals[0][~changes[rivals[0]]]
                self._writes.add(cells[agreeing], who[agreeing], time)
            cells, who = cells[changes], who[changes]
        self._writes.add(cells, who, time, alone=True)
        return race

    def atomic(self, cells: Array, who: Array, time: int, tolerant: bool) -> Race | None:
        """A `tolerant` one does not race with plain reads: a compare-and-swap loop starts from one."""
        race = self._writes.race(cells, who)
        if tolerant:
            return race
        self._enter_reads()
        self._atomics.add(cells, who, time)
        return race or self._reads.race(cells, who)

"""Finding accesses to one cell that nothing orders, whatever order the simulator happened to use.

Throughout, `cells` and `who` are parallel arrays: a cell, and the number of the invocation that accesses it.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from vkkit.runtime.observation import Site
from vkkit.runtime.sim.lanes import Array
from vkkit.runtime.sim.ordering import Moment, OrderGap, Ordering

MAX_INVOCATIONS = (1 << 31) - 1
_TIME = (1 << 32) - 1  # the bits of a stamp that hold the time
_DEFERRED_READS = 1 << 22  # the most cells whose reads may wait to be entered


class DataRace(NamedTuple):
    position: int  # among the accesses that were checked
    other: int  # the other invocation
    site: Site
    verb: str  # what the other invocation did
    gap: OrderGap = OrderGap.UNORDERED


def _worst(*races: DataRace | None) -> DataRace | None:
    return max(filter(None, races), key=lambda race: race.gap, default=None)


class _EarlierAccesses(NamedTuple):
    """Earlier accesses to the cells that are being accessed now."""

    positions: Array  # among the present accesses
    who: Array
    times: Array


class _AccessHistory:
    """For one kind of access to each cell: the lowest and the highest invocation that made one, and when.

    A subgroup or workgroup is a range of numbers, so if any access came from outside it, one of these did.
    """

    def __init__(self, cells: int, order: Ordering, verb: str, writes: bool = True) -> None:
        self._order, self._verb, self._writes = order, verb, writes
        # Side 0 keeps the lowest invocation and side 1 the highest. A stamp is (rank + 1) << 32 | time, or 0.
        self._stamps = np.zeros((2, cells), np.int64)
        self.recent = False  # False if a barrier has ordered every access that is kept
        self._forgotten = 0  # the time of the latest such barrier

    def forget(self) -> None:
        self.recent, self._forgotten = False, len(self._order.sites)

    @staticmethod
    def _rank(side: int, who: Array) -> Array:
        """Turn an invocation into a rank, or back. On either side, the highest rank is the one to keep."""
        return who if side else MAX_INVOCATIONS - 1 - who

    def _earlier(self, side: int, cells: Array) -> _EarlierAccesses | None:
        """The accesses that one side keeps for `cells`, or None if there are none."""
        stamps = self._stamps[side][cells]
        at = np.flatnonzero(stamps & _TIME >= self._forgotten if self._forgotten else stamps)
        if not at.size:
            return None
        return _EarlierAccesses(at, self._rank(side, (stamps[at] >> 32) - 1), stamps[at] & _TIME)

    def add(self, cells: Array, who: Array, time: int, replace: bool = False) -> None:
        """Enter accesses. They replace the earlier ones that precede them, or with `replace` all."""
        for side, stamps in enumerate(self._stamps):
            if replace or not self.recent:
                stamps[cells] = 0
            else:
                if self._forgotten:
                    stamps[cells[stamps[cells] & _TIME < self._forgotten]] = 0
                if earlier := self._earlier(side, cells):
                    ordered = self._order.precedes(earlier.who, earlier.times, who[earlier.positions])
                    stamps[cells[earlier.positions[ordered]]] = 0
            np.maximum.at(stamps, cells, (self._rank(side, who) + 1) << 32 | time)
        self.recent = True

    def gaps(
        self, cells: Array, who: Array, now: Moment, atomics: bool = False
    ) -> Iterator[tuple[_EarlierAccesses, Array]]:
        """For each side: the accesses that it keeps, and what is missing between them and these."""
        for side in (0, 1) if self.recent else ():
            if earlier := self._earlier(side, cells):
                later = who[earlier.positions]
                yield earlier, self._order.gaps(earlier.who, earlier.times, self._writes, later, now, atomics)

    def race(
        self, cells: Array, who: Array, now: Moment, matters: Array | None = None, atomics: bool = False
    ) -> DataRace | None:
        """The first of the worst races with a kept access, among the positions where `matters` holds."""
        found = []
        for (positions, others, times), gaps in self.gaps(cells, who, now, atomics):
            counted = gaps if matters is None else gaps * matters[positions]
            if counted[i := counted.argmax()]:
                site = self._order.sites[times[i]]
                found.append(
                    DataRace(int(positions[i]), int(others[i]), site, self._verb, OrderGap(counted[i]))
                )
        return _worst(*found)

    def excludes(self, cells: Array, who: Array, now: Moment) -> Array:
        """Whether `who` is outside the range of the two kept invocations, and is ordered after neither."""
        low, high = (self._rank(side, (self._stamps[side][cells] >> 32) - 1) for side in (0, 1))
        outside: Array = (who < low) | (who > high) | now.collective
        for earlier, gaps in self.gaps(cells, who, now):
            outside[earlier.positions[gaps == OrderGap.NONE]] = False
        return outside


class RaceDetector:
    """Checks and records the accesses to one memory. A write that changes nothing races with nothing."""

    def __init__(self, cells: int, order: Ordering) -> None:
        self.order = order
        self._reads = _AccessHistory(cells, order, "reads", writes=False)
        self._writes = _AccessHistory(cells, order, "writes")  # several, if they wrote the same value
        self._atomics = _AccessHistory(cells, order, "atomically changes")
        self._narrow = False  # whether the scope of an atomic has left out some who share the memory
        # Most reads of shared memory meet a barrier before any write, and need never be entered.
        self._deferred: list[tuple[Array, Array, int]] = []
        self._deferred_cells = 0

    def forget_all(self) -> None:
        """Stop checking against earlier accesses: a barrier has ordered them before every later one."""
        self._deferred, self._deferred_cells = [], 0
        for history in (self._reads, self._writes, self._atomics):
            history.forget()

    def _enter_reads(self) -> None:
        for read in self._deferred:
            self._reads.add(*read)
        self._deferred, self._deferred_cells = [], 0

    def _race_with_write(self, cells: Array, who: Array, now: Moment) -> DataRace | None:
        """A read's race with a write. If several invocations wrote one value, each of them may read it."""
        writes = self._writes
        return writes.race(cells, who, now) and writes.race(cells, who, now, writes.excludes(cells, who, now))

    def read(self, cells: Array, who: Array, now: Moment) -> DataRace | None:
        self._deferred.append((cells, who, now.time))
        self._deferred_cells += cells.size
        if self._deferred_cells > _DEFERRED_READS:
            self._enter_reads()
        return _worst(self._race_with_write(cells, who, now), self._atomics.race(cells, who, now))

    def write(self, cells: Array, who: Array, now: Moment, changes: Array) -> DataRace | None:
        self._enter_reads()
        kinds = self._reads, self._writes, self._atomics
        race = _worst(*(kind.race(cells, who, now, changes) for kind in kinds))
        if not changes.all():
            # Writing the same value as an unordered earlier write makes `who` one of its writers.
            if rivals := [one.positions[gaps > 0] for one, gaps in self._writes.gaps(cells, who, now)]:
                positions = np.concatenate(rivals)
                agreeing = positions[~changes[positions]]
                self._writes.add(cells[agreeing], who[agreeing], now.time)
            cells, who = cells[changes], who[changes]
        self._writes.add(cells, who, now.time, replace=True)
        return race

    def atomic(self, cells: Array, who: Array, now: Moment, tolerant: bool, writes: bool) -> DataRace | None:
        """A `tolerant` atomic races with no plain read: a compare-and-swap loop starts with one."""
        races = [self._writes.race(cells, who, now)]
        self._narrow |= now.reach < self.order.widest
        if not tolerant or (writes and self._narrow):
            self._atomics.add(cells, who, now.time)
        if not tolerant:
            self._enter_reads()
            races.append(self._reads.race(cells, who, now))
        if self._narrow:
            races.append(self._atomics.race(cells, who, now, atomics=True))
        return _worst(*races)

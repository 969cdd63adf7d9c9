"""Vulkan's memory model: which accesses happen before which, and whether a write can then be seen.

An access is ordered before another invocation's if its own invocation *releases* it with a fence, the two
then meet at a barrier or through an atomic, and the other *acquires*. A write must also be made *available*,
and a read of it needs it made *visible*. `coherent` does both for each access, and shared memory always is.

Two of GLSL's idioms are taken as ordered, since GLSL promises it, though Vulkan's model does not. In
`memoryBarrierBuffer(); barrier();` the fence acquires too early. And one invocation's atomic may stand for
its workgroup, if barriers join it to the fences of the others.

Time is the count of accesses to one storage class so far. A table of times has a row for each scope and a
column for each lane, and says that what came before that time is covered.
"""

from __future__ import annotations

import enum
import itertools
from typing import NamedTuple

import numpy as np

from vkkit.runtime.observation import Site
from vkkit.runtime.sim.grid import Batch, DispatchGrid
from vkkit.runtime.sim.handoffs import AtomicAccess, Handoffs
from vkkit.runtime.sim.lanes import Array, Mask
from vkkit.runtime.sim.semantics import DEVICE, PRIVATE, SCOPES, SUBGROUP, WORKGROUP, Fence


class OrderGap(enum.IntEnum):
    """What is missing between two accesses. The worst has the highest number."""

    NONE = 0
    UNACQUIRED = 1  # an atomic has handed the first over, but no acquire followed
    INVISIBLE = 2
    UNAVAILABLE = 3
    PRIVATE = 4
    NARROW = 5  # both are atomic, but the scope of one does not hold both invocations
    UNFENCED = 6  # a barrier lies between them, which does not order this memory
    UNORDERED = 7


class Moment(NamedTuple):
    """One execution of a load, store or atomic."""

    time: int
    reach: int
    reads: bool
    collective: bool = False  # a cooperative matrix's load, which any invocation of its scope may make


class Ordering:
    """Which accesses of one dispatch to one storage class are ordered."""

    def __init__(self, grid: DispatchGrid, widest: int, explicit: bool) -> None:
        """The memory is shared within the scope `widest`. `explicit`: the module declares Vulkan's model."""
        self._grid, self.widest, self.explicit = grid, widest, explicit
        self.sites: list[Site] = []  # by time
        self._reaches = np.zeros(64, np.int8)  # by time
        self._handoffs: Handoffs | None = None  # until the first release through an atomic
        self._available = np.zeros((len(SCOPES), 0), np.uint32)  # by invocation, as later batches need it

    def begin(self, batch: Batch) -> None:
        self._batch = batch
        tables = np.zeros((6, len(SCOPES), batch.size), np.uint32)
        self._released, self._acquired, self._visible, self._met = tables[:4]  # `_met`: at a barrier
        self._carried = tables[4:]  # `_released` as it was at the latest subgroup and workgroup barrier
        self._any_release = self._any_visible = False
        if self._handoffs:
            self._handoffs.begin(batch)

    def tick(self, site: Site, reach: int) -> int:
        """Return the time of a new access."""
        time = len(self.sites)
        if time == self._reaches.size:
            self._reaches = np.tile(self._reaches, 2)
        self.sites.append(site)
        self._reaches[time] = reach
        return time

    def _mark(self, rows: Array, mask: Mask) -> None:
        np.copyto(rows, len(self.sites), where=True if mask.full else mask.bits)

    def _beside(self, mask: Mask, scope: int) -> Array:
        """For each lane, whether its subgroup or workgroup has a lane in `mask`."""
        instances = self._batch.instances(scope == WORKGROUP)
        found: Array = np.bincount(instances[mask.lanes], minlength=instances[-1] + 1)[instances] > 0
        return found

    def release(self, mask: Mask, fence: Fence) -> None:
        """Besides a lane's own accesses, this covers those that a barrier has ordered before it."""
        rows = slice(min(fence.scope, self.widest) + 1)
        tables = [self._released[rows]]
        if fence.makes_available:
            first, end = self._batch.first, self._batch.first + self._batch.size
            self._available = np.pad(self._available, ((0, 0), (0, max(0, end - self._available.shape[1]))))
            tables.append(self._available[rows, first:end])
        for table in tables:
            self._mark(table, mask)
        self._any_release = True
        for inner in range(rows.stop - 1) if mask is not self._batch.everyone else ():
            inherited = self._carried[inner, inner] * self._beside(mask, inner)
            for table in (self._carried[inner, rows], *tables[1:]):
                np.maximum(table, inherited, out=table)

    def acquire(self, mask: Mask, fence: Fence) -> None:
        self._mark(self._acquired[: fence.scope + 1], mask)
        if fence.makes_visible:
            self._mark(self._visible[: fence.scope + 1], mask)
            self._any_visible = True
        if self._handoffs:
            self._handoffs.acquire(mask, fence.scope)

    def barrier(self, mask: Mask, scope: int) -> None:
        """The lanes of each subgroup or workgroup wait for each other."""
        self._mark(self._met[: scope + 1], mask)
        if self._any_release:
            where = True if mask.full else mask.bits
            np.maximum(self._carried[SUBGROUP], self._released, out=self._carried[SUBGROUP], where=where)
            if scope == WORKGROUP:
                by_subgroup, by_workgroup = self._carried
                np.maximum(by_subgroup, by_workgroup, out=by_workgroup, where=where)
        if self._handoffs:
            self._handoffs.share(mask, self._batch.instances(scope == WORKGROUP))
        if self._any_visible:  # what one lane has made visible from a wider scope, the others can see in turn
            instances = self._batch.instances(scope == WORKGROUP)[mask.lanes]
            for row in self._visible[scope + 1 :]:
                latest = np.zeros(instances[-1] + 1, row.dtype)
                np.maximum.at(latest, instances, row[mask.lanes])
                row[mask.lanes] = latest[instances]

    def atomic(self, atomic: AtomicAccess, own: bool) -> None:
        """Note an atomic, which is the latest access to this storage class if it is its `own`."""
        released = {}
        for lane in self._releasing(atomic.mask) if atomic.writes and self._any_release else ():
            if not self._handoffs:
                self._handoffs = Handoffs(self._grid)
                self._handoffs.begin(self._batch)
            covered = self._covered_by(lane)[: atomic.scope + 1]
            released[lane] = self._handoffs.release(lane, covered, len(self.sites) - 1 if own else None)
        if self._handoffs:
            self._handoffs.exchange(atomic, released)

    def _releasing(self, mask: Mask) -> list[int]:
        """The lanes whose atomic can order something that barriers have not."""
        beyond_workgroup = np.maximum(self._released[DEVICE], self._carried[:, DEVICE].max(axis=0))
        since_barrier = self._released[SUBGROUP] > self._carried[WORKGROUP, WORKGROUP]
        by_group = ((beyond_workgroup > 0) | since_barrier).reshape(self._batch.groups, -1).any(axis=1)
        lanes: list[int] = mask.lanes[by_group[self._batch.group[mask.lanes]]].tolist()
        return lanes

    def _covered_by(self, lane: int) -> Array:
        """The table of times, for its workgroup alone, of what a lane's atomic hands over."""
        stride, size = self._grid.stride, self._grid.subgroup_size
        local = lane % stride
        by_subgroup, by_workgroup = self._carried[:, :, lane - local : lane - local + stride]
        covered: Array = by_workgroup.copy()
        near = slice(local - local % size, local - local % size + size)
        covered[:, near] = np.maximum(covered[:, near], by_subgroup[:, near])
        covered[:, local] = np.maximum(covered[:, local], self._released[:, lane])
        return covered

    def _distance(self, one: Array, other: Array) -> Array:
        (group, local), (other_group, other_local) = (
            np.divmod(who, self._grid.stride) for who in (one, other)
        )
        size = self._grid.subgroup_size
        return np.where(group == other_group, local // size != other_local // size, DEVICE)

    def _lanes(self, who: Array) -> Array:
        """An invocation of an earlier batch gets any lane, since no barrier joins it to this batch."""
        lanes: Array = np.clip(who - self._batch.first, 0, self._batch.size - 1)
        return lanes

    def _order_gaps(self, earlier: Array, time: Array, later: Array, distance: Array) -> Array:
        """What keeps each earlier access from happening before the one that `later` makes now."""
        first, second = self._lanes(earlier), self._lanes(later)
        gaps = np.full(earlier.size, OrderGap.UNORDERED, np.int8)
        for scope in (WORKGROUP, SUBGROUP):
            met = (distance <= scope) & (self._met[scope, first] > time) & (self._met[scope, second] > time)
            if met.any():
                fenced = self._carried[scope][distance, first] > time
                if self.explicit:
                    fenced &= self._acquired[distance, second] > time
                gaps[met] = np.minimum(gaps, np.where(fenced, OrderGap.NONE, OrderGap.UNFENCED))[met]
        if self._handoffs and (at := np.flatnonzero(gaps)).size:
            read, acquired = self._handoffs.cover(earlier[at], time[at], later[at], distance[at])
            gaps[at[read]] = OrderGap.UNACQUIRED
            gaps[at[acquired]] = OrderGap.NONE
        return gaps

    def _coherence_gaps(
        self, earlier: Array, time: Array, wrote: bool, later: Array, now: Moment, distance: Array
    ) -> Array:
        """What else is missing, if the earlier access does happen before the later."""
        reach, gaps = self._reaches[time], np.zeros(earlier.size, np.int8)
        if wrote and now.reads:
            gaps[(now.reach < distance) & (self._visible[distance, self._lanes(later)] <= time)] = (
                OrderGap.INVISIBLE
            )
        if wrote:
            available = reach >= distance
            known = earlier < self._available.shape[1]
            available[known] |= self._available[distance[known], earlier[known]] > time[known]
            gaps[~available] = OrderGap.UNAVAILABLE
        gaps[np.minimum(reach, now.reach) == PRIVATE] = OrderGap.PRIVATE
        return gaps

    def precedes(self, earlier: Array, time: Array, later: Array) -> Array:
        """Whether what the invocations `earlier` did at `time` happens before what `later` do now."""
        ordered: Array = earlier == later
        if self._any_release or self._handoffs:
            ordered |= self._order_gaps(earlier, time, later, self._distance(earlier, later)) == OrderGap.NONE
        return ordered

    def gaps(
        self, earlier: Array, time: Array, wrote: bool, later: Array, now: Moment, atomics: bool = False
    ) -> Array:
        """The gap between each access at `time`, which `wrote` or read, and that of `later` at `now`."""
        gaps = np.zeros(earlier.size, np.int8)
        at = np.flatnonzero((earlier != later) | now.collective)
        if at.size:
            earlier, time, later = earlier[at], time[at], later[at]
            distance = self._distance(earlier, later)
            found = self._order_gaps(earlier, time, later, distance)
            if self.widest == DEVICE and found.min() <= OrderGap.UNACQUIRED:
                found = np.maximum(found, self._coherence_gaps(earlier, time, wrote, later, now, distance))
            if atomics:
                narrow = np.minimum(self._reaches[time], now.reach) < distance
                found = np.where(narrow & (found > 0), OrderGap.NARROW, OrderGap.NONE)
            gaps[at] = found
        return gaps


class MemoryOrder:
    """The ordering of buffers, of shared memory and of images. A fence says which of them it orders."""

    def __init__(self, grid: DispatchGrid, explicit: bool, writes_images: bool) -> None:
        self.buffers, self.shared = Ordering(grid, DEVICE, explicit), Ordering(grid, WORKGROUP, explicit)
        self.images = Ordering(grid, DEVICE, explicit)
        self._kept = [self.buffers, self.shared, *[self.images] * writes_images]

    def begin(self, batch: Batch) -> None:
        for ordering in self._kept:
            ordering.begin(batch)

    def _fenced(self, fence: Fence) -> list[Ordering]:
        named = fence.buffers, fence.shared, fence.images
        return list(itertools.compress(self._kept, named)) if fence.scope >= 0 else []

    def release(self, mask: Mask, fence: Fence) -> None:
        for ordering in self._fenced(fence) if fence.releases else ():
            ordering.release(mask, fence)

    def acquire(self, mask: Mask, fence: Fence) -> None:
        for ordering in self._fenced(fence) if fence.acquires else ():
            ordering.acquire(mask, fence)

    def barrier(self, mask: Mask, scope: int) -> None:
        for ordering in self._kept:
            ordering.barrier(mask, scope)

    def atomic(self, atomic: AtomicAccess, own: Ordering) -> None:
        """A flag in any storage class can hand over data in all."""
        for ordering in self._kept:
            ordering.atomic(atomic, ordering is own)

"""Handing data over through atomics: one invocation releases and then changes a flag, and another reads it.

A *release* is one such change. It covers accesses of its own workgroup. A set of releases is an integer with
a bit for each. A flag holds the set of those in its release sequence, and a lane the set that it has read.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from vkkit.runtime.sim.grid import Batch, DispatchGrid
from vkkit.runtime.sim.lanes import Array, Mask
from vkkit.runtime.sim.semantics import SCOPES

_DISTINCT_RELEASES = 4096  # later ones share the last bit, so that whoever has read one has read them all
_FLAG_ROW = len(SCOPES)


class AtomicAccess(NamedTuple):
    """One execution of an atomic instruction."""

    mask: Mask
    flags: Sequence[Hashable]  # the place that each lane of `mask` accesses
    scope: int
    reads: bool
    writes: bool


class Handoffs:
    """The releases of one dispatch for one storage class, and which of them each lane of the batch knows."""

    def __init__(self, grid: DispatchGrid) -> None:
        self._grid, self._count = grid, 0
        # By workgroup and then by bit: for each scope and local index, the time before which accesses are
        # covered. One more row has the time just after the atomic itself.
        self._releases: dict[int, dict[int, Array]] = defaultdict(dict)
        self._in_flags: dict[Hashable, int] = {}

    def begin(self, batch: Batch) -> None:
        self._batch = batch
        self._read = np.zeros((len(SCOPES), batch.size), object)  # by the scope of the atomic
        self._acquired = self._read.copy()  # those that an acquire has followed, by its scope

    def release(self, lane: int, covered: Array, time: int | None) -> int:
        """Return the set of a new release. `covered` is by scope and local index. `time` is the atomic's."""
        group, local = divmod(self._batch.first + lane, self._grid.stride)
        bit, self._count = min(self._count, _DISTINCT_RELEASES), self._count + 1
        if bit not in self._releases[group]:
            self._releases[group][bit] = np.zeros((_FLAG_ROW + 1, self._grid.stride), np.uint32)
        times = self._releases[group][bit]
        np.maximum(times[: len(covered)], covered, out=times[: len(covered)])
        if time is not None:
            times[_FLAG_ROW, local] = time + 1
        passed_on: int = self._acquired[0, lane]
        return 1 << bit | passed_on

    def exchange(self, atomic: AtomicAccess, released: dict[int, int]) -> None:
        """Pass sets through the flags, in the order of the lanes. `released` is by lane."""
        for lane, flag in zip(atomic.mask.lanes.tolist(), atomic.flags, strict=True):
            held = self._in_flags.get(flag, 0) if atomic.reads else 0  # a store ends a release sequence
            for scope in range(atomic.scope + 1) if held else ():
                self._read[scope, lane] |= held
            if atomic.writes:
                self._in_flags[flag] = held | released.get(lane, 0)

    def acquire(self, mask: Mask, scope: int) -> None:
        self._acquired[: scope + 1, mask.lanes] = self._read[: scope + 1, mask.lanes]

    def share(self, mask: Mask, instances: Array) -> None:
        """At a barrier, each lane learns what any knows that has the same number in `instances`."""
        meeting = instances[mask.lanes]
        for sets in (*self._read, *self._acquired):
            pooled = np.zeros(instances[-1] + 1, object)
            np.bitwise_or.at(pooled, meeting, sets[mask.lanes])
            sets[mask.lanes] = pooled[meeting]

    def cover(self, earlier: Array, time: Array, later: Array, distance: Array) -> tuple[Array, Array]:
        """Whether each `later` has read, and has acquired, a release of what `earlier` did at `time`."""
        lanes = (later - self._batch.first).clip(0, self._batch.size - 1)
        groups, local = np.divmod(earlier, self._grid.stride)
        found = np.zeros((2, earlier.size), bool)
        for acquired, sets in enumerate((self._read, self._acquired)):
            alike = defaultdict(list)
            for at, key in enumerate(zip(sets[distance, lanes].tolist(), groups.tolist(), strict=True)):
                alike[key].append(at)
            for (known, group), positions in alike.items():
                if releases := [one for bit, one in self._releases[group].items() if known >> bit & 1]:
                    times, who = np.max(releases, axis=0), local[positions]
                    found[acquired, positions] |= times[distance[positions], who] > time[positions]
                    # The flag's own changes need no acquire, as when the last workgroup sets it back.
                    found[:, positions] |= times[_FLAG_ROW, who] == time[positions] + 1
        return found[0], found[1]

"""Noticing that a workgroup spins on a flag which another must set.

In lockstep that never ends, since the lanes that have left a loop wait for those still in it. The dispatch is
then run again with one workgroup in each batch, which serves whoever waits for an earlier workgroup.
"""

from __future__ import annotations

from collections import Counter

from vkkit.runtime.observation import Site
from vkkit.runtime.sim.grid import Batch
from vkkit.runtime.sim.lanes import Array, Mask

_POLLS = 64  # taking a loop for a spin by mistake costs only time


class WaitsForWorkgroup(Exception):
    """Some lanes keep reading what does not change, while a whole workgroup of their batch stands still."""


class Polls:
    """How often each line has read the same places of one buffer, since that last changed."""

    def __init__(self) -> None:
        self._counts: Counter[tuple[object, ...]] = Counter()

    def changed(self) -> None:
        self._counts.clear()

    def read(self, site: Site, batch: Batch, mask: Mask, at: Array) -> None:
        if mask.count > batch.everyone.count - batch.grid.workgroup_size:
            return
        key = site, batch.first, mask.count, int(at[0]), int(at[-1])
        self._counts[key] += 1
        if self._counts[key] == _POLLS and not mask.bits.reshape(batch.groups, -1).any(axis=1).all():
            raise WaitsForWorkgroup

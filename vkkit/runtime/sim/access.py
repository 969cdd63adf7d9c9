"""One execution of a load, store or atomic: where each lane points, and whether it may."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from vkkit.runtime.observation import Site
from vkkit.runtime.sim.code import Place
from vkkit.runtime.sim.lanes import Leaf, Mask, Tainted, Value, signed
from vkkit.runtime.sim.recorder import index_in, path_text

if TYPE_CHECKING:
    from vkkit.runtime.sim.machine import Machine


class Access:
    """`mask` starts as the active lanes and loses those that are out of bounds; None if all are."""

    def __init__(self, machine: Machine, site: Site, place: Place, indices: Value, writes: bool) -> None:
        self.machine, self.site, self.place, self.writes = machine, site, place, writes
        self.mask: Mask | None = machine.mask
        if Tainted in map(type, indices):
            use = machine.recorder.use
            indices = tuple(use(site, machine.mask, index, "uses it as an index") for index in indices)
        self.indices = indices
        for index, level in zip(indices, place.levels, strict=False):
            if level.length and (lane := self.exclude(index >= level.length)) is not None:
                self.out_of_bounds(
                    lane, f"the index {index_in(index, lane):,} is outside 0 to {level.length - 1:,}"
                )

    def offset(self, in_bytes: bool) -> Leaf:
        """From the start of the variable, in bytes or in scalars. An int if all lanes agree."""
        total = self.place.byte if in_bytes else self.place.scalar
        for index, level in zip(self.indices, self.place.levels, strict=True):
            unit = level.stride if in_bytes else level.scalars
            total = total + (signed(index) * np.int64(unit) if index.ndim else int(signed(index)) * unit)
        return total

    def exclude(self, outside: Leaf) -> int | None:
        """Drop the lanes in which `outside` holds, and return the first of them."""
        if self.mask is None:
            return None
        stray, self.mask = self.mask.split(np.asarray(outside))
        return int(stray.lanes[0]) if stray else None

    def text(self, lane: int) -> str:
        return f"{'writes' if self.writes else 'reads'} {path_text(self.place, self.indices, lane)}"

    def out_of_bounds(self, lane: int, why: str) -> None:
        kind = "out-of-bounds-write" if self.writes else "out-of-bounds-read"
        self.machine.recorder.fault(kind, self.site, lane, f"{self.text(lane)}, but {why}")

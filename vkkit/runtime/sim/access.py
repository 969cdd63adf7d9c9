"""One execution of a load, store or atomic: where each lane points, and whether that is in bounds."""

from __future__ import annotations

from typing import Any

import numpy as np

from vkkit.runtime.observation import Site
from vkkit.runtime.sim.lanes import Mask, Scalar, Undefined, Value, signed
from vkkit.runtime.sim.pointee import Pointee, index_in
from vkkit.runtime.sim.state import RunState


class PointerAccess:
    """Checks the indices on creation. `mask` has the active lanes still in bounds, or is None."""

    def __init__(self, state: RunState, site: Site, pointee: Pointee, indices: Value, writes: bool) -> None:
        self.state, self.site, self.pointee, self.writes = state, site, pointee, writes
        self.mask: Mask | None = state.mask
        if Undefined in map(type, indices):
            use = state.recorder.use
            indices = tuple(use(site, state.mask, index, "uses it as an index") for index in indices)
        self.indices = indices
        for index, axis in zip(indices, pointee.axes, strict=False):
            if axis.length and (lane := self.exclude(index >= axis.length)) is not None:
                last = axis.length - 1
                self.out_of_bounds(lane, f"the index {index_in(index, lane):,} is outside 0 to {last:,}")

    def offset(self, in_bytes: bool) -> Scalar:
        """Each lane's offset into the variable, in bytes or in scalars. An int if all lanes agree."""
        total = self.pointee.first_byte if in_bytes else self.pointee.first_scalar
        for index, axis in zip(self.indices, self.pointee.axes, strict=True):
            unit = axis.stride if in_bytes else axis.width
            total = total + (signed(index) * np.int64(unit) if index.ndim else int(signed(index)) * unit)
        return total

    def exclude(self, outside: Scalar) -> int | None:
        """Drop the lanes in which `outside` holds, and return the first of them."""
        if self.mask is None:
            return None
        stray, self.mask = self.mask.split(np.asarray(outside))
        return int(stray.lanes[0]) if stray else None

    def text(self, lane: int) -> str:
        return f"{'writes' if self.writes else 'reads'} {self.pointee.text(self.indices, lane)}"

    def figures(self, lane: int) -> dict[str, Any]:
        """What one lane accesses, as data for a finding."""
        index = tuple(index_in(index, lane) for index in self.indices)
        return {"variable": self.pointee.variable, "index": index}

    def out_of_bounds(self, lane: int, why: str) -> None:
        kind = "out-of-bounds-write" if self.writes else "out-of-bounds-read"
        self.state.recorder.fault(
            kind, self.site, lane, f"{self.text(lane)}, but {why}", **self.figures(lane)
        )

    def misaligned(self, lane: int, excess: int, alignment: int, why: str) -> None:
        """`why` is the words before the alignment."""
        text = f"{self.text(lane)}, at {excess} bytes past a multiple of {alignment}, but {why} {alignment}"
        self.state.recorder.fault(
            "misaligned", self.site, lane, text, alignment=alignment, **self.figures(lane)
        )

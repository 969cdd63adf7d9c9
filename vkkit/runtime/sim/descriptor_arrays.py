"""Arrays of descriptors: each lane's access goes through the descriptor that its index chooses."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from vkkit.runtime.observation import Site
from vkkit.runtime.sim.access import PointerAccess
from vkkit.runtime.sim.lanes import Scalar, Value, data_of, in_lane, origin_of, select, signed
from vkkit.runtime.sim.memory import Update
from vkkit.runtime.sim.pointee import Pointee
from vkkit.runtime.sim.regions import MemoryRegion
from vkkit.runtime.sim.state import RunState


def require_uniform(state: RunState, site: Site, name: str, index: Scalar) -> None:
    """Vulkan lets an index that is not marked NonUniform differ between subgroups, but not within one."""
    lanes = state.mask.split(np.asarray(origin_of(index) == 0))[0]
    if not lanes or not data_of(index).ndim:
        return
    chosen, subgroups = lanes.pack(signed(data_of(index))), lanes.pack(state.batch.instances(False))
    differs = (chosen[1:] != chosen[:-1]) & (subgroups[1:] == subgroups[:-1])
    if differs.any():
        at = int(differs.argmax())
        other, own = chosen[at : at + 2].tolist()
        text = (
            f"uses {name}[{own}] while another of its subgroup uses {name}[{other}]. That is undefined, and "
            "a device may give them the same descriptor: wrap the index in nonuniformEXT()"
        )
        lane = int(lanes.lanes[at + 1])
        state.recorder.fault("undefined", site, lane, text, variable=name, operands=(own, other))


class Choice:
    """One execution of an access through an array of `count` descriptors. It checks the index on creation."""

    def __init__(self, state: RunState, site: Site, name: str, count: int, index: Scalar, writes: bool):
        self._state = state
        self._index = signed(state.recorder.use(site, state.mask, index, "chooses a descriptor with it"))
        stray, self._lanes = state.mask.split(np.asarray((self._index < 0) | (self._index >= count)))
        if stray:  # robust access does not cover this
            lane = int(stray.lanes[0])
            at, (kind, verb) = (
                int(in_lane(self._index, lane)),
                ("write", "writes") if writes else ("read", "reads"),
            )
            text = f"{verb} {name}[{at}], but that array has {count:,} descriptor{'s' * (count != 1)}"
            state.recorder.fault(f"out-of-bounds-{kind}", site, lane, text, variable=name, index=(at,))

    def each(self, access: Callable[[int], Value | None], zeros: Value) -> Value:
        """Call `access` with each index, in just the lanes that chose it, and merge what it returns."""
        rest, value = self._lanes, None
        while rest:
            at = int(in_lane(self._index, int(rest.lanes[0])))
            same, rest = rest.split(np.asarray(self._index == at))
            assert same
            with self._state.only(same):
                part = access(at) or ()
            value = part if value is None else tuple(map(select, [same.bits] * len(part), part, value))
        return zeros if value is None else value


class RegionArray:
    """What a pointer into an array of descriptors points into. Its first index chooses the region."""

    def __init__(self, regions: Sequence[MemoryRegion]) -> None:
        self.regions = regions

    def _chosen(self, pointee: Pointee, at: int) -> Pointee:
        """What the pointer is within the region `at`."""
        return pointee._replace(path=pointee.path.replace("{}", str(at), 1), axes=pointee.axes[1:])

    def _each(self, access: PointerAccess, through: Callable[[MemoryRegion, Pointee], Value | None]) -> Value:
        pointee, index = access.pointee, access.indices[0]
        choice = Choice(access.state, access.site, pointee.variable, len(self.regions), index, access.writes)
        return choice.each(
            lambda at: through(self.regions[at], self._chosen(pointee, at)), pointee.type.zeros
        )

    def load(self, state: RunState, site: Site, pointee: Pointee, indices: Value) -> Value:
        access = PointerAccess(state, site, pointee, indices, writes=False)
        return self._each(access, lambda region, inner: region.load(state, site, inner, indices[1:]))

    def store(self, state: RunState, site: Site, pointee: Pointee, indices: Value, value: Value) -> None:
        access = PointerAccess(state, site, pointee, indices, writes=True)
        self._each(access, lambda region, inner: region.store(state, site, inner, indices[1:], value))

    def atomic(
        self, access: PointerAccess, update: Update | None, operands: Value, reads: bool, defines: bool
    ) -> Value:
        def through(region: MemoryRegion, inner: Pointee) -> Value:
            own = PointerAccess(access.state, access.site, inner, access.indices[1:], access.writes)
            return region.atomic(own, update, operands, reads, defines)

        return self._each(access, through)

"""Running one dispatch, a batch of workgroups at a time."""

from __future__ import annotations

import math
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from vkkit.runtime.job import Program, Range
from vkkit.runtime.observation import Observed, Site, Watch
from vkkit.runtime.seam import Launch
from vkkit.runtime.sim.code import Function
from vkkit.runtime.sim.grid import Batch, Grid
from vkkit.runtime.sim.lanes import NEVER_WRITTEN, Array, Mask
from vkkit.runtime.sim.memory import Memory
from vkkit.runtime.sim.races import MAX_INVOCATIONS, Order, Races
from vkkit.runtime.sim.recorder import Recorder
from vkkit.runtime.sim.types import refuse
from vkkit.runtime.sim.windows import Addresses, Binding, Shared

if TYPE_CHECKING:
    from vkkit.runtime.sim.shader import Shader

_BATCH_LANES = 1 << 15  # enough to hide Python's cost for each step, and few enough to stay in the cache
_BATCH_SHARED_BYTES = 4 << 20
_STEP_WORK, _LANE_WORK = 4e-6, 2e-9


class Stop(Exception):
    """The run ends early: its time is up, or the invocation that it follows is done."""


def in_words(size: int) -> int:
    """Rounded up, so that the bytes can be viewed as any scalar."""
    return -(-size // 8) * 8


class Machine:
    """The state that steps work on."""

    batch: Batch
    mask: Mask
    values: dict[int, Any]  # by id

    def __init__(
        self,
        shader: Shader,
        launch: Launch,
        step: int,
        buffers: Mapping[int, Array],
        watch: Watch,
        observed: Observed,
    ) -> None:
        program = shader.program
        self._shader, self._observed = shader, observed
        size = program.subgroup_size or watch.subgroup_size
        self._grid = Grid(
            step, launch.groups, program.local_size, size, shader.uses_subgroups or watch.profile
        )
        if program.full_subgroups and program.local_size[0] % size:
            raise refuse(
                f"full_subgroups with a local size of {program.local_size[0]} and subgroups of {size}"
            )
        if math.prod(launch.groups) * self._grid.stride > MAX_INVOCATIONS:
            raise refuse(f"more than {MAX_INVOCATIONS:,} invocations in a dispatch")
        self.order = Order(self._grid)
        self.recorder = Recorder(self._grid, watch, observed)
        self.hidden: dict[tuple[str, int], Any] = {}  # variables that the module does not declare
        self.float_exception = False  # NumPy has seen an overflow or an invalid operation
        self.push = Binding(
            Memory(np.frombuffer(launch.push.ljust(in_words(len(launch.push))), np.uint8)),
            0,
            len(launch.push),
        )
        self._bind(program, launch, buffers, watch)

    def _bind(self, program: Program, launch: Launch, buffers: Mapping[int, Array], watch: Watch) -> None:
        shader, descriptors = self._shader, [descriptor for (descriptor,) in launch.bindings]
        slots = list(zip(program.slots, descriptors, strict=True))
        tensors = watch.tensors or [Range(handle, 0, data.size) for handle, data in buffers.items()]
        tensors = tensors if shader.address_granule else []
        memories = {}
        for handle in {d.buffer for d in descriptors} | {tensor.buffer for tensor in tensors}:
            own = [slot for slot, bound in slots if bound.buffer == handle]
            granule = min([shader.address_granule or 8, *(shader.granules.get(slot[:2], 8) for slot in own)])
            changes = shader.writes_by_address or any(slot.writable for slot in own)
            races = Races(buffers[handle].size // granule, self.order) if changes else None
            memories[handle] = memory = Memory(buffers[handle], granule, races)
            memory.poison = watch.poison.get(handle)
            if watch.element and watch.element.buffer == handle:
                memory.watched = watch.element.offset, watch.element.offset + watch.element.size
        self.addresses = Addresses(memories, tensors)
        self.bindings = {
            slot[:2]: Binding(memories[bound.buffer], bound.offset, bound.extent, program.robust)
            for slot, bound in slots
        }

    def shared(self, variable: int | None, zeroed: bool) -> Shared:
        """The batch's memory for a workgroup variable."""
        types = self._shader.shared_types[variable]
        size, granule = in_words(max(found.size for found in types)), min(found.granule for found in types)
        if variable not in self._shared:
            cells = self.batch.groups * size // granule
            memory = Memory(np.zeros(self.batch.groups * size, np.uint8), granule, Races(cells, self.order))
            memory.origins = np.full(cells, 0 if zeroed else NEVER_WRITTEN)
            self._shared[variable] = memory
        return Shared(self._shared[variable], size)

    def settle_shared_memory(self) -> None:
        for memory in self._shared.values():
            assert memory.races
            memory.races.settle()

    def run(self, deadline: float) -> None:
        grid, self._deadline = self._grid, deadline
        total = math.prod(grid.groups)
        most = max(
            1,
            min(
                _BATCH_LANES // grid.stride, _BATCH_SHARED_BYTES // max(self._shader.program.shared_bytes, 1)
            ),
        )
        try:
            with np.errstate(all="call", under="ignore", call=self._note_float_exception):
                for first in range(0, total, most):
                    self._run_batch(Batch(grid, first, min(most, total - first)))
        finally:
            self.recorder.end()

    def _note_float_exception(self, *_: object) -> None:
        self.float_exception = True

    def _run_batch(self, batch: Batch) -> None:
        self.batch, self.mask = batch, batch.everyone
        self.values = dict(self._shader.known.literals)
        self._shared: dict[int | None, Memory] = {}
        self.order.begin(batch)
        self.recorder.begin(batch)
        for result, step in self._shader.prologue:
            self.values[result] = step(self)
        self.call(self._shader.entry)
        if self.recorder.followed is not None:
            raise Stop

    def call(self, function: Function) -> None:
        """Always run the earliest block that has lanes waiting, so that lanes that part meet at the merge."""
        entered, values, profile = self.mask, self.values, self.recorder.watch.profile
        waiting, observed, step_work = {0: entered}, self._observed, _STEP_WORK + _LANE_WORK * self.batch.size
        while waiting:
            at = min(waiting)
            block, self.mask = function.blocks[at], waiting.pop(at)
            observed.blocks += 1
            observed.work += step_work * (len(block.steps) + 1)
            if observed.work > self.recorder.watch.work or time.monotonic() > self._deadline:
                site, where = (block.loop, "in this loop") if block.loop else (Site(), "running")
                self.recorder.fault(
                    "timeout", site, int(self.mask.lanes[0]), f"was still {where} when the time was up"
                )
                raise Stop
            if profile:
                self.recorder.ran(block, self.mask)
            for result, step in block.steps:
                values[result] = step(self)
            for target, lanes in block.exit(self):
                if lanes:
                    waiting[target] = waiting[target].join(lanes) if target in waiting else lanes
        self.mask = entered

"""Everything that an instruction can read or change while one batch runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from vkkit.runtime.sim.lanes import NEVER_WRITTEN
from vkkit.runtime.sim.lineage import Lineage
from vkkit.runtime.sim.memory import TrackedMemory
from vkkit.runtime.sim.regions import AddressRegion, BufferRegion, PointedRegion, SharedRegion
from vkkit.runtime.sim.state import RunState
from vkkit.runtime.sim.types import Type, aligned
from vkkit.runtime.sim.variables import Variable


@dataclass
class Machine(RunState):
    values: dict[int, Any]  # the Value or pointer of each result id
    push: BufferRegion
    bindings: Mapping[
        tuple[int, int], Sequence[Any]
    ]  # by set and binding: each descriptor's region or Sampler
    addresses: AddressRegion
    deadline: float  # by `time.monotonic`
    shared: dict[int | None, TrackedMemory] = field(default_factory=dict)  # by `pointers.shared_key`
    pointed: PointedRegion = field(default_factory=PointedRegion)
    hidden: dict[tuple[str, int], Variable] = field(default_factory=dict)  # see `flow.HiddenKey`
    lineage: Lineage = field(default_factory=Lineage)  # kept only under `Watch.liberties`
    float_exception: bool = False  # NumPy has seen an overflow or an invalid operation

    def note_float_exception(self, *_: object) -> None:
        self.float_exception = True

    def shared_region(self, key: int | None, types: Sequence[Type], zeroed: bool) -> SharedRegion:
        """The memory of a workgroup variable. `types` are those of all the variables that alias it."""
        size = aligned(max(found.size for found in types))
        if key not in self.shared:
            cell_size = min(found.smallest_scalar for found in types)
            data = np.zeros(self.batch.groups * size, np.uint8)
            self.shared[key] = memory = TrackedMemory(data, cell_size, self.order.shared)
            memory.origins = np.full(data.size // cell_size, 0 if zeroed else NEVER_WRITTEN)
        return SharedRegion(self.shared[key], size)

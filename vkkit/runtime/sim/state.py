"""The part of a running batch that a load or store needs."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from vkkit.runtime.sim.grid import Batch
from vkkit.runtime.sim.lanes import Mask
from vkkit.runtime.sim.ordering import MemoryOrder
from vkkit.runtime.sim.recorder import Recorder


@dataclass
class RunState:
    batch: Batch
    mask: Mask  # the lanes that execute the current instruction
    order: MemoryOrder
    recorder: Recorder

    @contextmanager
    def only(self, lanes: Mask) -> Iterator[None]:
        """Leave only these of the active lanes active, until the block ends."""
        active, self.mask = self.mask, lanes
        yield
        self.mask = active
